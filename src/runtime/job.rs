//! What the runtime and a sandbox's init say to each other while the command runs.

use serde::{Deserialize, Serialize};

/// From the runtime.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Start or continue the command, in the foreground of its own terminal or in the background.
    Run {
        in_foreground: bool,
    },
    Signal(i32),
}

/// From init.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Event {
    /// The master of the container's terminal is attached.
    Terminal,
    Stopped(i32),
    Ended(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Exited(u8),
    Killed(i32),
}
