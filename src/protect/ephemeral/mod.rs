//! Ephemeral projects: a container writes to an overlay, and its changes are kept for review.
//!
//! `overlay` and `mount` give a container its set of changes; `set` stores it. Afterwards `walk` reads
//! the upper layer, `review` judges each change against `baseline`, `git` and `restore`, and `diff`
//! or `apply` acts on the verdicts. The layer and the project are both untrusted: see `files::tree`.

mod apply;
mod baseline;
mod diff;
mod flatten;
mod git;
mod mount;
mod overlay;
mod remove;
mod restore;
mod review;
pub mod rule;
mod set;
mod walk;
mod write;

pub use apply::{Applied, Selection};
pub use overlay::{Overlay, OverlayOptions};
pub use review::{Obstacle, Review};
pub use set::{Set, Store, short_id};
