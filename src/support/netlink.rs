//! Netlink requests and their answers.

use std::io;
use std::os::fd::OwnedFd;

use netlink_packet_core::{
    DefaultNla, Emitable, ErrorBuffer, NLA_F_NESTED, NLM_F_REQUEST, NLMSG_ERROR, NetlinkBuffer,
    NetlinkHeader,
};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

/// No single datagram from the kernel is larger than this.
const DATAGRAM: usize = 32 * 1024;

/// A list of attributes. Numbers are big-endian, as netfilter has them.
#[derive(Clone, Default)]
pub struct Attributes(Vec<u8>);

impl Attributes {
    pub fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        append(&mut self.0, &DefaultNla::new(kind, value.to_vec()));
        self
    }

    pub fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), &[0]].concat())
    }

    pub fn number(self, kind: u16, value: u32) -> Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    pub fn nested(self, kind: u16, inner: &Self) -> Self {
        self.bytes(kind | NLA_F_NESTED, &inner.0)
    }

    /// The payload of a netfilter message with these attributes.
    pub fn for_netfilter(&self, family: u8, resource: u16) -> Vec<u8> {
        [&[family, 0], &resource.to_be_bytes(), self.0.as_slice()].concat()
    }
}

pub fn append(bytes: &mut Vec<u8>, item: &impl Emitable) {
    let start = bytes.len();
    bytes.resize(start + item.buffer_len(), 0);
    item.emit(&mut bytes[start..]);
}

/// Messages that are sent together.
#[derive(Default)]
pub struct Messages(Vec<u8>);

impl Messages {
    pub fn push(&mut self, kind: u16, flags: u16, payload: &[u8]) {
        let mut header = NetlinkHeader::default();
        header.length = (header.buffer_len() + payload.len()) as u32;
        header.message_type = kind;
        header.flags = flags | NLM_F_REQUEST;
        append(&mut self.0, &header);
        self.0.extend_from_slice(payload);
    }
}

/// It stays with the network namespace in which it was opened.
pub struct Socket(pub OwnedFd);

impl Socket {
    pub fn route() -> io::Result<Self> {
        Self::open(None)
    }

    pub fn netfilter() -> io::Result<Self> {
        Self::open(Some(net::netlink::NETFILTER))
    }

    pub fn sock_diag() -> io::Result<Self> {
        Self::open(Some(net::netlink::SOCK_DIAG))
    }

    fn open(protocol: Option<Protocol>) -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, protocol)?;
        Ok(Self(socket))
    }

    /// The kernel answers within the call that sends, so there is never anything to wait for.
    pub fn ask(&self, request: &Messages, each: impl FnMut(u16, &[u8])) -> io::Result<()> {
        if request.0.len() > DATAGRAM {
            net::sockopt::set_socket_send_buffer_size(&self.0, request.0.len())?;
        }
        net::send(&self.0, &request.0, SendFlags::empty())?;
        self.drain(each)
    }

    pub fn tell(&self, request: &Messages) -> io::Result<()> {
        self.ask(request, |_, _| {})
    }

    /// Hands over the type and payload of each waiting message; returns the first error among them.
    pub fn drain(&self, mut each: impl FnMut(u16, &[u8])) -> io::Result<()> {
        let mut outcome = Ok(());
        let mut datagram = Vec::with_capacity(DATAGRAM);
        loop {
            datagram.clear();
            let room = rustix::buffer::spare_capacity(&mut datagram);
            match net::recv(&self.0, room, RecvFlags::empty()) {
                Err(Errno::AGAIN) => return outcome,
                Err(error) => return outcome.and(Err(error.into())),
                Ok(_) => {}
            }
            let mut rest = datagram.as_slice();
            while !rest.is_empty() {
                // It could be an error that did not fit, which must not pass for success.
                let message = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?;
                if message.message_type() != NLMSG_ERROR {
                    each(message.message_type(), message.payload());
                } else if let Ok(Some(code)) =
                    ErrorBuffer::new_checked(message.payload()).map(|e| e.code())
                {
                    outcome = outcome.and(Err(io::Error::from_raw_os_error(-code.get())));
                }
                let length = (message.length() as usize).next_multiple_of(4);
                rest = rest.get(length..).unwrap_or_default();
            }
        }
    }
}
