//! The only `unsafe` code: thin, safe wrappers for system calls that our libraries lack.
#![allow(unsafe_code)]

pub mod bpf;
pub mod descriptors;
pub mod executable;
pub mod mount;
pub mod net;
pub mod process;
pub mod seccomp;

fn checked(result: libc::c_long) -> nix::Result<libc::c_long> {
    nix::errno::Errno::result(result)
}
