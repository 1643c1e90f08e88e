//! The network modes.
