//! The kernel's audit records of what Landlock and seccomp refused.

mod mark;

pub use mark::{Mark, is_on};
