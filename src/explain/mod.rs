//! Shows the policy that is enforced, and what it refused.

pub mod audit;
