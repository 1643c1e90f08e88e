//! An OCI runtime that hardens every container it starts.
//!
//! The flow is one-way: `cli` → `spec` → `policy` → `plan` → `launch` → `init`.

pub mod cli;
pub mod inspect;
pub mod plan;
pub mod policy;
pub mod protect;
pub mod runtime;
pub mod settings;
pub mod setup;
pub mod spec;
pub mod supervisor;
pub mod support;
pub mod sys;

pub const NAME: &str = "construct-runc";
