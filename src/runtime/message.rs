//! What a child tells the runtime while it sets itself up.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::plan::CarriedOut;

/// The runtime answers those that the child sends with `Channel::ask`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// The helper that joined namespaces has made the real child.
    Forked(i32),
    SetTimeOffsets,
    /// Open a path that the container's root user may not reach.
    Open(PathBuf),
    /// Id-map the attached tree, as the mount with this index says.
    MapIds(usize),
    /// The mounts are in place, and the root is not yet changed.
    Mounted,
    /// The master of the container's terminal is attached.
    Terminal,
    Warning(String),
    /// The process is confined, but for its filter.
    Ready(CarriedOut),
    /// The number of the seccomp listener's descriptor.
    Listener(i32),
    Failed(String),
}
