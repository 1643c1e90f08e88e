//! Typed messages between the runtime and a process that it starts, with descriptors attached.

use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// From the runtime: go on, or this errno.
pub type Answer = Result<(), i32>;

pub struct Channel(UnixStream);

impl From<UnixStream> for Channel {
    fn from(stream: UnixStream) -> Self {
        Self(stream)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Sends `bytes` with a descriptor attached.
pub fn send_with(
    socket: impl AsFd,
    bytes: &[u8],
    attached: BorrowedFd,
) -> rustix::io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    let descriptors = [attached];
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    rustix::net::sendmsg(
        socket,
        &[IoSlice::new(bytes)],
        &mut control,
        SendFlags::NOSIGNAL,
    )
}

/// The number of bytes received, and the descriptor that came with them.
pub fn receive_with(
    socket: impl AsFd,
    bytes: &mut [u8],
    flags: RecvFlags,
) -> rustix::io::Result<(usize, Option<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let (parts, flags) = (
        &mut [IoSliceMut::new(bytes)],
        flags | RecvFlags::CMSG_CLOEXEC,
    );
    let received = retry_on_intr(|| rustix::net::recvmsg(&socket, parts, &mut control, flags))?;
    let attached = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok((received.bytes, attached))
}

impl Channel {
    pub fn pair() -> Result<(Self, Self)> {
        let (one, other) = UnixStream::pair().context("create a socket pair")?;
        Ok((Self(one), Self(other)))
    }

    /// Without a descriptor this is a plain `write`, which every seccomp profile must allow.
    pub fn send(&self, message: &impl Serialize, attached: Option<BorrowedFd>) -> Result<()> {
        let body = serde_json::to_vec(message)?;
        let frame = [&u32::try_from(body.len())?.to_ne_bytes()[..], &body].concat();
        let mut rest = &frame[..];
        if let Some(attached) = attached {
            rest = &rest[send_with(self, rest, attached)?..];
        }
        Ok(Plain(self.as_fd()).write_all(rest)?)
    }

    /// `None` once the other end has closed.
    pub fn receive<T: DeserializeOwned>(&self) -> Result<Option<(T, Option<OwnedFd>)>> {
        let mut length = [0; 4];
        let attached = match receive_with(self, &mut length, RecvFlags::WAITALL) {
            Ok((0, _)) | Err(Errno::CONNRESET) => return Ok(None),
            received => received?.1,
        };
        let mut body = Vec::new();
        (&self.0)
            .take(u32::from_ne_bytes(length).into())
            .read_to_end(&mut body)?;
        Ok(Some((serde_json::from_slice(&body)?, attached)))
    }

    /// Whether [`Channel::receive`] would return at once.
    pub fn has_message(&self) -> bool {
        poll(
            &mut [PollFd::new(self, PollFlags::IN)],
            Some(&Default::default()),
        ) == Ok(1)
    }

    pub fn proceed(&self) -> Result<()> {
        self.send(&Answer::Ok(()), None)
    }

    /// If the runtime has died, this fails, and the child goes no further.
    pub fn wait(&self) -> Result<Option<OwnedFd>> {
        match self.receive::<Answer>()? {
            Some((Ok(()), attached)) => Ok(attached),
            Some((Err(errno), _)) => Err(Errno::from_raw_os_error(errno).into()),
            None => bail!("the runtime went away"),
        }
    }

    pub fn ask(
        &self,
        message: &impl Serialize,
        attached: Option<BorrowedFd>,
    ) -> Result<Option<OwnedFd>> {
        self.send(message, attached)?;
        self.wait()
    }

    pub fn ask_for_descriptor(&self, message: &impl Serialize) -> Result<OwnedFd> {
        self.ask(message, None)?
            .context("the runtime sent no descriptor")
    }

    /// [`Channel::wait`] with a plain `read`, for a child that is under its filter.
    pub fn wait_plainly(&self) -> Result<()> {
        match rustix::io::read(self, &mut [0; 64])? {
            0 => bail!("the runtime went away"),
            _ => Ok(()),
        }
    }
}

/// The standard library writes to a socket with `sendto`.
struct Plain<'a>(BorrowedFd<'a>);

impl Write for Plain<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        Ok(rustix::io::write(self.0, bytes)?)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
