//! Compiles seccomp profiles into one BPF program.
