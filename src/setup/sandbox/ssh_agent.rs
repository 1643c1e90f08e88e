//! Stands between the sandbox and the user's SSH agent, and lets through only listing and signing.

use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};

use super::bundle::Bundle;
use super::user::User;
use super::view::{Item, View};
use crate::plan::{Access, Origin};
use crate::settings::Provided;
use crate::support::{caller, files};

pub const VARIABLE: &str = "SSH_AUTH_SOCK";
pub const SOCKET: &str = "/run/ssh-agent.sock";

// The numbers and the limit are OpenSSH's.
const SSH_AGENT_FAILURE: u8 = 5;
const SSH_AGENTC_REQUEST_IDENTITIES: u8 = 11;
const SSH_AGENTC_SIGN_REQUEST: u8 = 13;
const LONGEST_MESSAGE: u32 = 256 * 1024;
const MOST_CLIENTS: usize = 64;

pub struct SshAgent {
    listener: UnixListener,
    real: PathBuf,
}

impl SshAgent {
    pub fn prepare(view: &mut View, bundle: &Bundle, user: &User) -> Result<Self> {
        let real = caller::path_from_env(VARIABLE).with_context(|| {
            format!(
                "--ssh-agent: {VARIABLE} is not set; start an agent, and add your key with ssh-add"
            )
        })?;
        UnixStream::connect(&real)
            .with_context(|| format!("--ssh-agent: connect to {}", real.display()))?;
        const NAME: &str = "ssh-agent.sock";
        // The bundle's own path may be too long for a socket's address.
        let listener = UnixListener::bind(Path::new(&files::link_to(&bundle.handle)).join(NAME))?;
        user.give(&bundle.handle, NAME)?;
        let terms = Provided {
            origin: Origin::Engine,
            access: Access::ReadOnly,
            reason: "your SSH agent, for listing keys and signing",
        };
        view.add(
            Path::new(SOCKET),
            Item::read_only(&bundle.path.join(NAME), terms),
        );
        Ok(Self { listener, real })
    }

    /// Serves until the process ends.
    pub fn serve(self) -> io::Result<()> {
        let real = Arc::new(self.real);
        let accept = move || {
            for client in self.listener.incoming().map_while(Result::ok) {
                let real = Arc::clone(&real);
                if Arc::strong_count(&real) <= MOST_CLIENTS {
                    let _ = thread::Builder::new().spawn(move || converse(&client, &real));
                }
            }
        };
        thread::Builder::new().spawn(accept).map(drop)
    }
}

fn converse(client: &UnixStream, real: &Path) -> io::Result<()> {
    let agent = UnixStream::connect(real)?;
    loop {
        let request = receive(client)?;
        let reply = match request.first() {
            Some(&(SSH_AGENTC_REQUEST_IDENTITIES | SSH_AGENTC_SIGN_REQUEST)) => {
                send(&agent, &request)?;
                receive(&agent)?
            }
            _ => vec![SSH_AGENT_FAILURE],
        };
        send(client, &reply)?;
    }
}

fn receive(mut from: &UnixStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let length = u32::from_be_bytes(length);
    if length > LONGEST_MESSAGE {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut message = vec![0; length as usize];
    from.read_exact(&mut message)?;
    Ok(message)
}

fn send(mut to: &UnixStream, message: &[u8]) -> io::Result<()> {
    to.write_all(&[&(message.len() as u32).to_be_bytes(), message].concat())
}
