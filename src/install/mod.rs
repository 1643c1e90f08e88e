//! Registers the runtime with container engines.
