//! An OCI runtime that hardens every container it starts.
//!
//! The flow is one-way: `cli` → `spec` → `policy` → `plan` → `launch` → `init`.

pub mod apparmor;
pub mod audit;
pub mod caller;
pub mod capabilities;
pub mod cgroup;
pub mod changes;
pub mod channel;
pub mod cli;
pub mod commands;
pub mod criu;
pub mod dirs;
pub mod doctor;
pub mod elf;
pub mod error;
pub mod escape;
pub mod explain;
pub mod files;
pub mod hooks;
pub mod host;
pub mod id;
pub mod init;
pub mod install;
pub mod kernel;
pub mod launch;
pub mod logging;
pub mod mount_tree;
pub mod network;
pub mod options;
pub mod passwd;
pub mod plan;
pub mod policy;
pub mod process;
pub mod report;
pub mod rootfs;
pub mod sandbox;
pub mod seccomp;
pub mod secrets;
pub mod settings;
pub mod spec;
pub mod state;
pub mod sys;
pub mod table;

pub const NAME: &str = "construct-runc";
