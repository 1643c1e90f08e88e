pub mod ephemeral;
pub mod git;
pub mod network;
pub mod secrets;
