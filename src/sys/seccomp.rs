//! `seccomp(2)`.

use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use seccompiler::sock_filter;

/// Installs `program` on the calling thread, with exactly one system call.
/// Returns the listener if `flags` asks for one.
pub fn install(program: &[sock_filter], flags: libc::c_ulong) -> nix::Result<Option<OwnedFd>> {
    let program = libc::sock_fprog {
        len: program.len().try_into().map_err(|_| Errno::EINVAL)?,
        filter: program.as_ptr().cast_mut().cast(),
    };
    // SAFETY: `program` points at `len` instructions in the kernel's layout, which it only reads.
    let result = Errno::result(unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &raw const program,
        )
    })?;
    if flags & libc::SECCOMP_FILTER_FLAG_NEW_LISTENER == 0 {
        return Ok(None);
    }
    // SAFETY: with NEW_LISTENER, the result is a new descriptor that nothing else owns.
    Ok(Some(unsafe { OwnedFd::from_raw_fd(result as RawFd) }))
}

/// Whether the kernel knows `flags`. It checks them before it reads the program.
pub fn knows_flags(flags: libc::c_ulong) -> bool {
    let no_program = std::ptr::null::<libc::sock_fprog>();
    // SAFETY: the kernel answers a null program with EFAULT and installs nothing.
    let result = unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            no_program,
        )
    };
    Errno::result(result) == Err(Errno::EFAULT)
}
