//! Small helpers that know nothing of containers.

pub mod apparmor;
pub mod caller;
pub mod capabilities;
pub mod channel;
pub mod dirs;
pub mod elf;
pub mod error;
pub mod escape;
pub mod files;
pub mod id;
pub mod kernel;
pub mod links;
pub mod logging;
pub mod lookups;
pub mod mount_tree;
pub mod netlink;
pub mod passwd;
pub mod paths;
pub mod process;
pub mod table;
pub mod thread;
