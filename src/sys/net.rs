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

/// Brings up the loopback interface of the caller's network namespace.
pub fn raise_loopback() -> io::Result<()> {
    use std::os::fd::AsRawFd;
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru {
            ifru_flags: libc::IFF_UP as libc::c_short,
        },
    };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    // SAFETY: the call reads one `ifreq`, of which it uses the name and the flags.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &raw const request) };
    Ok(nix::errno::Errno::result(result).map(drop)?)
}
