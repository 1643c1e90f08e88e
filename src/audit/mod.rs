//! The kernel's audit records of what Landlock and seccomp refused.

mod logs;
mod mark;
mod netlink;
mod record;

pub use logs::History;
pub use mark::{Mark, is_on};
pub use netlink::{Listener, Status, status};
pub use record::{Record, Refused, Tally};
