//! An OCI runtime that hardens every container it starts.

pub mod cgroup;
pub mod changes;
pub mod network;
pub mod seccomp;
pub mod secrets;
pub mod sys;
