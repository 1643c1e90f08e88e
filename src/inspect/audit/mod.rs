//! The kernel's audit records of what Landlock and seccomp refused.

mod logs;
mod netlink;
mod record;

pub use logs::History;
pub use netlink::{Listener, Status, status};
pub use record::{Record, Refused, Tally};
