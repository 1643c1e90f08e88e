//! One folder for each protection: its rule, what it prepares and releases, and its part of the report.
//!
//! Only a `rule.rs` sees the settings and the policy. The rest works from the plan.

pub mod ephemeral;
pub mod git;
pub mod network;
pub mod secrets;

use crate::policy::Protection;
use git::rule::Repositories;

/// Git's rule comes last, as it guards only what the others leave writable.
pub fn rules(repositories: &dyn Repositories) -> [Box<dyn Protection + '_>; 4] {
    [
        Box::new(network::rule::Rule),
        Box::new(secrets::rule::Rule),
        Box::new(ephemeral::rule::Rule),
        Box::new(git::rule::Rule::new(repositories)),
    ]
}
