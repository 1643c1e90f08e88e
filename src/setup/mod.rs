//! Gets a user going: registering with engines, checking the machine, and `sandbox`.

pub mod doctor;
pub mod install;
pub mod sandbox;
