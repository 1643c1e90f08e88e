//! The only `unsafe` code: thin, safe wrappers for system calls that our libraries lack.
#![allow(unsafe_code)]

pub mod bpf;
pub mod kill;
pub mod net;
pub mod seccomp;
