//! `seccomp(2)`.
