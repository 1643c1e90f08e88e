//! Asks the kernel whether audit is on, and listens to its records. Neither changes its set-up.

use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Context, Result};
use netlink_packet_core::{NLM_F_REQUEST, NetlinkBuffer};
use rustix::io::Errno;
use rustix::net::netlink::{self, SocketAddrNetlink};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};

use super::record::Record;

const AUDIT_GET: u16 = 1000;
/// The group on which the kernel copies every record to those who only read.
const READERS: u32 = 1;
const HEADER: usize = 16;
/// Above the kernel's longest record, which holds a path in hexadecimal.
const DATAGRAM: usize = 16 * 1024;

pub enum Status {
    On,
    Off,
    /// Only root, in the host's user and PID namespaces, may ask.
    OutOfReach,
    Absent,
}

fn open(patience: Duration) -> rustix::io::Result<OwnedFd> {
    let (family, flags) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
    let socket = net::socket_with(family, SocketType::RAW, flags, Some(netlink::AUDIT))?;
    sockopt::set_socket_timeout(&socket, sockopt::Timeout::Recv, Some(patience))?;
    Ok(socket)
}

/// The type and the payload. The length in an audit header is not to be relied on.
fn split(message: &[u8]) -> Option<(u16, &[u8])> {
    let payload = message.get(HEADER..)?;
    Some((NetlinkBuffer::new(message).message_type(), payload))
}

pub fn status() -> Status {
    let ask = || -> rustix::io::Result<Option<bool>> {
        let socket = open(Duration::from_secs(2))?;
        let mut request = NetlinkBuffer::new([0; HEADER]);
        request.set_length(HEADER as u32);
        request.set_message_type(AUDIT_GET);
        request.set_flags(NLM_F_REQUEST);
        net::send(&socket, &request.into_inner(), SendFlags::empty())?;
        let mut reply = [0; 256];
        let (length, _) = net::recv(&socket, &mut reply[..], RecvFlags::empty())?;
        // `enabled` is the second number of `struct audit_status`.
        let status = split(&reply[..length]).filter(|(kind, _)| *kind == AUDIT_GET);
        Ok(status.and_then(|(_, status)| Some(status.get(4..8)? != [0; 4])))
    };
    match ask() {
        Ok(Some(true)) => Status::On,
        Ok(Some(false)) => Status::Off,
        Err(Errno::PROTONOSUPPORT) => Status::Absent,
        _ => Status::OutOfReach,
    }
}

pub struct Listener(OwnedFd);

impl Listener {
    /// `receive` waits for `patience` at most.
    pub fn open(patience: Duration) -> Result<Self> {
        let listen = || -> rustix::io::Result<Self> {
            let socket = open(patience)?;
            net::bind(&socket, &SocketAddrNetlink::new(0, READERS))?;
            Ok(Self(socket))
        };
        listen().context("listen to the kernel's audit records")
    }

    /// `None` if nothing came, or a record of another kind.
    pub fn receive(&self) -> Result<Option<Record>> {
        let mut message = [0; DATAGRAM];
        let length = match net::recv(&self.0, &mut message[..], RecvFlags::empty()) {
            Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
            Err(Errno::NOBUFS) => {
                log::warn!("records came faster than they were read, and some are lost");
                0
            }
            received => received.context("read an audit record")?.0,
        };
        let parse = |(kind, text)| Record::parse(kind, &String::from_utf8_lossy(text));
        Ok(split(&message[..length]).and_then(parse))
    }
}
