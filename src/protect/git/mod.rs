//! Keeps a container from writing what git on the host would run.

pub mod config;
pub mod report;
pub mod rule;
pub mod scan;
