//! Checks whether this machine can run hardened containers.
