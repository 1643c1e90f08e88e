//! A blocking connection to systemd's manager.
//!
//! zbus encodes and decodes the messages. Its own connection would start threads, which a process
//! that is about to clone must not have.

use std::cell::Cell;
use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fmt};

use anyhow::{Context, Result, bail, ensure};
use rustix::net::SendFlags;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zbus::address::transport::{Transport, UnixSocket};
use zbus::message::PrimaryHeader;
use zbus::wire::serialized::{self, Data};
use zbus::{Address, DynamicType, Message, OwnedObjectPath, OwnedVariant};

const PATIENCE: Duration = Duration::from_secs(30);
const SYSTEMD: &str = "org.freedesktop.systemd1";
const OBJECT: &str = "/org/freedesktop/systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";

/// How to reach a manager.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Endpoint {
    /// Its own socket, which saves the hop through a bus.
    Private(PathBuf),
    /// A D-Bus address.
    Bus(String),
}

impl Endpoint {
    pub fn system() -> Option<Endpoint> {
        Endpoint::under("/run".as_ref(), "dbus/system_bus_socket", None)
    }

    pub fn user() -> Option<Endpoint> {
        let address = env::var("DBUS_SESSION_BUS_ADDRESS")
            .ok()
            .filter(|it| !it.is_empty());
        match env::var_os("XDG_RUNTIME_DIR") {
            Some(dir) => Endpoint::under(dir.as_ref(), "bus", address),
            None => address.map(Endpoint::Bus),
        }
    }

    fn under(dir: &Path, bus: &str, address: Option<String>) -> Option<Endpoint> {
        let (private, bus) = (dir.join("systemd/private"), dir.join(bus));
        if private.exists() {
            return Some(Endpoint::Private(private));
        }
        let found = || bus.exists().then(|| format!("unix:path={}", bus.display()));
        address.or_else(found).map(Endpoint::Bus)
    }

    fn socket(&self) -> Result<SocketAddr> {
        let address: Address = match self {
            Endpoint::Private(path) => return Ok(SocketAddr::from_pathname(path)?),
            Endpoint::Bus(address) => address.parse()?,
        };
        let Transport::Unix(unix) = address.transport() else {
            bail!("not a Unix socket");
        };
        Ok(match unix.path() {
            UnixSocket::File(path) => SocketAddr::from_pathname(path)?,
            UnixSocket::Abstract(name) => SocketAddr::from_abstract_name(name.as_bytes())?,
            _ => bail!("not a socket to connect to"),
        })
    }
}

/// An error that systemd answered with.
#[derive(Debug)]
pub struct Refusal {
    name: String,
    text: String,
}

impl Refusal {
    /// Whether `error` is systemd's error `name`, such as `NoSuchUnit`.
    pub fn is(error: &anyhow::Error, name: &str) -> bool {
        let refusal = error.downcast_ref::<Refusal>();
        refusal.is_some_and(|it| it.name.rsplit('.').next() == Some(name))
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} ({})", self.text, self.name)
    }
}

impl std::error::Error for Refusal {}

const MEMBER: u8 = 3;
const ERROR_NAME: u8 = 4;
const REPLY_SERIAL: u8 = 5;

/// A reply or a signal. It is no `zbus::Message`, which demands a unique name as the sender: on its
/// own socket systemd signs with its well-known name.
pub struct Received {
    fields: HashMap<u8, OwnedVariant>,
    body: Data<'static, 'static>,
}

impl Received {
    fn decode(mut bytes: Vec<u8>, header: &PrimaryHeader) -> Result<Received> {
        let context = serialized::Context::new(header.endian_sig().into(), 0);
        let body = bytes.split_off(bytes.len().saturating_sub(header.body_len() as usize));
        let ((_, _, _, fields), _): ((u32, u32, u32, _), _) =
            Data::new(bytes, context).deserialize()?;
        let body = Data::new(body, context);
        Ok(Received { fields, body })
    }

    fn field<T: TryFrom<OwnedVariant>>(&self, code: u8) -> Option<T> {
        self.fields.get(&code)?.try_clone().ok()?.try_into().ok()
    }

    fn body<T: DeserializeOwned + zbus::Type>(&self) -> Result<T> {
        Ok(self.body.deserialize()?.0)
    }
}

pub type Job = OwnedObjectPath;

pub struct Manager {
    endpoint: Endpoint,
    stream: BufReader<UnixStream>,
    /// The peer's answer to our greeting has been read.
    is_accepted: bool,
    /// Each job that ended while we waited for something else, and its result.
    finished: Vec<(Job, String)>,
}

thread_local! {
    /// Accepting a connection takes systemd a third as long as starting a unit does.
    static SPARE: Cell<Option<Manager>> = const { Cell::new(None) };
}

impl Manager {
    pub fn connect(endpoint: &Endpoint) -> Result<Manager> {
        let place = match endpoint {
            Endpoint::Private(path) => path.to_string_lossy(),
            Endpoint::Bus(address) => address.into(),
        };
        let spare = SPARE.take().filter(|spare| spare.endpoint == *endpoint);
        spare
            .map_or_else(|| Manager::greet(endpoint), Ok)
            .and_then(Manager::await_acceptance)
            .with_context(|| format!("connect to systemd at {place}"))
    }

    /// Leaves the connection for the next [`Manager::connect`]. That has to come soon, since
    /// systemd queues its signals for it meanwhile.
    pub fn keep(self) {
        SPARE.set(Some(self));
    }

    /// The half of connecting that does not wait.
    pub fn greet(endpoint: &Endpoint) -> Result<Manager> {
        let stream = UnixStream::connect_addr(&endpoint.socket()?)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let manager = Manager {
            endpoint: endpoint.clone(),
            stream: BufReader::new(stream),
            is_accepted: false,
            finished: Vec::new(),
        };
        // Claiming no uid lets the peer use the socket's, which is right in a user namespace too.
        manager.send(b"\0AUTH EXTERNAL\r\nDATA\r\nBEGIN\r\n")?;
        Ok(manager)
    }

    fn await_acceptance(mut self) -> Result<Manager> {
        if std::mem::replace(&mut self.is_accepted, true) {
            return Ok(self);
        }
        for expected in ["DATA", "OK"] {
            let mut line = String::new();
            self.stream.read_line(&mut line)?;
            ensure!(
                line.starts_with(expected),
                "authentication failed: {line:?}"
            );
        }
        if let Endpoint::Bus(_) = self.endpoint {
            let to_bus = |method| {
                let call = Message::method_call("/org/freedesktop/DBus", method);
                call.destination("org.freedesktop.DBus")
                    .interface("org.freedesktop.DBus")
            };
            let rule = format!("type='signal',sender='{SYSTEMD}',member='JobRemoved'");
            self.exchange(&to_bus("Hello").build(&())?)?;
            self.exchange(&to_bus("AddMatch").build(&rule)?)?;
        }
        Ok(self)
    }

    pub fn call(
        &mut self,
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> Result<Received> {
        self.call_on(MANAGER, method, body)
    }

    fn call_on(
        &mut self,
        interface: &str,
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> Result<Received> {
        let call = Message::method_call(OBJECT, method).destination(SYSTEMD);
        self.exchange(&call.interface(interface).build(body)?)
    }

    /// A property of the manager that is a string.
    pub fn property(&mut self, name: &str) -> Result<String> {
        let reply = self.call_on("org.freedesktop.DBus.Properties", "Get", &(MANAGER, name))?;
        Ok(reply.body::<OwnedVariant>()?.try_into()?)
    }

    /// Calls a method that queues a job.
    pub fn queue(&mut self, method: &str, body: &(impl Serialize + DynamicType)) -> Result<Job> {
        self.call(method, body)?.body()
    }

    /// Waits for the job's result, such as `done`.
    pub fn await_job(&mut self, job: &Job) -> Result<String> {
        loop {
            if let Some((_, result)) = self.finished.drain(..).find(|it| it.0 == *job) {
                return Ok(result);
            }
            self.receive()?;
        }
    }

    fn exchange(&mut self, call: &Message) -> Result<Received> {
        self.send(call.data())?;
        loop {
            let message = self.receive()?;
            if message.field(REPLY_SERIAL) != Some(call.primary_header().serial_num().get()) {
                continue;
            }
            if let Some(name) = message.field(ERROR_NAME) {
                let text = message.body().unwrap_or_default();
                bail!(Refusal { name, text });
            }
            return Ok(message);
        }
    }

    fn send(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let send = || rustix::net::send(self.stream.get_ref(), bytes, SendFlags::NOSIGNAL);
            bytes = &bytes[rustix::io::retry_on_intr(send)?..];
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<Received> {
        const FIXED_HEADER: usize = 16;
        let mut bytes = vec![0; FIXED_HEADER];
        self.read(&mut bytes)?;
        let (header, length) = PrimaryHeader::parse_with_len(&bytes)?;
        bytes.resize(length.max(FIXED_HEADER), 0);
        self.read(&mut bytes[FIXED_HEADER..])?;
        let message = Received::decode(bytes, &header)?;
        if message
            .field::<String>(MEMBER)
            .is_some_and(|it| it == "JobRemoved")
        {
            let (_, job, _, result): (u32, _, String, _) = message.body()?;
            self.finished.push((job, result));
        }
        Ok(message)
    }

    fn read(&mut self, buffer: &mut [u8]) -> Result<()> {
        match self.stream.read_exact(buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                bail!("systemd did not answer within {PATIENCE:?}")
            }
            result => result.context("read systemd's answer"),
        }
    }
}
