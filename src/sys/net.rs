//! What the network helper needs of the kernel and our libraries lack.

use std::io;

/// Closes every descriptor above standard error. For the start of a process, before it opens any.
pub fn close_inherited() -> io::Result<()> {
    // SAFETY: the call takes no pointer, and the caller owns no descriptor above 2 yet.
    let result = unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
    if result == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}
