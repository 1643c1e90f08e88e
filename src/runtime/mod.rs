//! Carries a plan out. It decides nothing, and knows neither the settings nor the policy.

pub mod cgroup;
pub mod child;
pub mod criu;
mod hooks;
mod job;
mod message;
pub mod parent;
pub mod state;
