//! A new network namespace, which takes the kernel as long as a third of the child's other work.
//! So where the runtime can, it makes the namespace while the child begins to mount.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns, unshare};
use oci_spec::runtime::LinuxNamespaceType as Kind;

use crate::spec::{Config, Namespace};
use crate::support::channel::{Answer, Channel};
use crate::sys;

const NETWORK: CloneFlags = CloneFlags::CLONE_NEWNET;
const CURRENT: &str = "/proc/thread-self/ns/net";

/// Moves the caller into a new one.
pub(super) fn make() -> Result<()> {
    unshare(NETWORK).context("create the network namespace")?;
    sys::net::raise_loopback().context("bring up the loopback interface")
}

/// The runtime's end of the hand-over.
pub struct Maker {
    own: File,
    child: Channel,
}

/// The child's end.
pub struct Awaited(Channel);

/// `None` where the child has to make it.
pub fn hand_over(config: &Config) -> Result<Option<(Maker, Awaited)>> {
    // A user namespace must own it, so then it has to be made from within.
    if config.namespace(Kind::Network) != Namespace::New || config.has_namespace(Kind::User) {
        return Ok(None);
    }
    let own = File::open(CURRENT).context("open our network namespace")?;
    // A rootless engine's runtime could not come back.
    if setns(&own, NETWORK).is_err() {
        return Ok(None);
    }
    let (child, runtime) = Channel::pair()?;
    Ok(Some((Maker { own, child }, Awaited(runtime))))
}

impl Maker {
    pub fn make_and_send(self) -> Result<()> {
        let made = make().and_then(|()| Ok(File::open(CURRENT)?));
        setns(&self.own, NETWORK).context("return to our network namespace")?;
        self.child.send(&Answer::Ok(()), Some(made?.as_fd()))
    }
}

impl Awaited {
    pub fn join(&self) -> Result<()> {
        let made = self.0.wait()?.context("the runtime sent no namespace")?;
        setns(made, NETWORK).context("join the new network namespace")
    }
}

impl AsFd for Awaited {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
