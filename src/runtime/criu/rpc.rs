//! One request to a `criu swrk` process.
//!
//! rust-criu gives us the messages. Its client cannot pre-dump, take our streams or join a cgroup.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use protobuf::Message;
use rust_criu::rust_criu_protobuf::rpc::{
    Criu_notify, Criu_opts, Criu_req, Criu_req_type, Criu_resp,
};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType};

use crate::support::{channel, files};
use crate::sys;

const LARGEST_REPLY: usize = 64 * 1024;
const LARGEST_LOG: u64 = 256 * 1024 * 1024;
const SHOWN_ERRORS: usize = 3;

/// It does nothing until it is sent a request, and exits when we go away.
pub struct Criu {
    process: Child,
    socket: OwnedFd,
}

impl Criu {
    /// CRIU gets each of `passed` under its present number.
    pub fn start([input, output, errors]: [Stdio; 3], passed: Vec<OwnedFd>) -> Result<Self> {
        let (socket, theirs) = rustix::net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        for descriptor in passed.iter().chain([&theirs]) {
            fcntl_setfd(descriptor, FdFlags::empty())?;
        }
        let mut command = Command::new("criu");
        command.args(["swrk", &theirs.as_raw_fd().to_string()]);
        command.stdin(input).stdout(output).stderr(errors);
        let process = sys::process::with_signals_unblocked(&mut command)
            .spawn()
            .context("run criu (is it installed, and in PATH?)")?;
        Ok(Self { process, socket })
    }

    pub fn pid(&self) -> i32 {
        self.process.id() as i32
    }

    /// Has CRIU do `task`, and calls `notified` at each of its stages. CRIU logs into `work`.
    pub fn call(
        mut self,
        task: Criu_req_type,
        mut options: Criu_opts,
        work: &Path,
        notified: impl FnMut(&Criu_notify, Option<OwnedFd>) -> Result<()>,
    ) -> Result<()> {
        let name = match task {
            Criu_req_type::RESTORE => "restore.log",
            _ => "dump.log",
        };
        options.log_file = Some(name.into());
        let mut request = Criu_req::new();
        request.set_type(task);
        request.opts = Some(options).into();
        let reply = self.converse(&request, notified);
        // CRIU undoes unfinished work when we hang up. After a pre-dump, that makes it exit with 1.
        let _ = rustix::net::shutdown(&self.socket, Shutdown::Both);
        let status = self.process.wait()?;
        let reply = reply?;
        let has_ended_well = status.success() || task == Criu_req_type::PRE_DUMP;
        if has_ended_well && reply.as_ref().is_some_and(Criu_resp::success) {
            return Ok(());
        }
        let log = work.join(name);
        let cause = first_errors(&log)
            .or(reply.and_then(|reply| reply.cr_errmsg))
            .unwrap_or_else(|| status.to_string());
        bail!(
            "criu failed: {}; its log is {}",
            cause.trim(),
            log.display()
        )
    }

    /// The last reply, unless CRIU died first.
    fn converse(
        &self,
        request: &Criu_req,
        mut notified: impl FnMut(&Criu_notify, Option<OwnedFd>) -> Result<()>,
    ) -> Result<Option<Criu_resp>> {
        self.send(request)?;
        while let Some((reply, attached)) = self.receive()? {
            if reply.type_() != Criu_req_type::NOTIFY || !reply.success() {
                return Ok(Some(reply));
            }
            log::debug!("criu: {}", reply.notify.script());
            let result = notified(&reply.notify, attached);
            let mut answer = Criu_req::new();
            answer.set_type(Criu_req_type::NOTIFY);
            answer.set_notify_success(result.is_ok());
            let sent = self.send(&answer);
            result.and(sent)?;
        }
        Ok(None)
    }

    fn send(&self, request: &Criu_req) -> Result<()> {
        let bytes = request.write_to_bytes()?;
        rustix::net::send(&self.socket, &bytes, SendFlags::NOSIGNAL).context("write to criu")?;
        Ok(())
    }

    fn receive(&self) -> Result<Option<(Criu_resp, Option<OwnedFd>)>> {
        let mut bytes = vec![0; LARGEST_REPLY];
        let received = channel::receive_with(&self.socket, &mut bytes, RecvFlags::empty());
        let (length, attached) = received.context("read from criu")?;
        if length == 0 {
            return Ok(None);
        }
        ensure!(length < LARGEST_REPLY, "criu's reply is too long");
        let reply = Criu_resp::parse_from_bytes(&bytes[..length]).context("criu's reply")?;
        Ok(Some((reply, attached)))
    }
}

/// Engines show our last line only, so it has to hold the cause.
fn first_errors(log: &Path) -> Option<String> {
    let bytes = files::read(log, LARGEST_LOG).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let errors: Vec<&str> = text
        .lines()
        .filter_map(|line| Some(line.split_once("Error (")?.1.split_once("): ")?.1))
        .take(SHOWN_ERRORS)
        .collect();
    (!errors.is_empty()).then(|| errors.join("; "))
}
