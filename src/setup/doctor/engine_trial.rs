//! Starts a container through an engine, to see what its own profiles do to a browser's sandbox.

use std::fs::{self, File, Permissions};
use std::io::Seek;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Finding;
use super::probe::Seen;
use super::trial::scratch_project;
use crate::NAME;
use crate::setup::install::Engine;
use crate::support::error::describe;
use crate::support::process::Running;
use crate::support::{dirs, files};

const PATIENCE: Duration = Duration::from_secs(120);
/// Chromium refuses its sandbox to root.
const USER: &str = "65534:65534";
/// The container has no image, so a program that is linked dynamically needs the host's libraries.
const LIBRARIES: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];

/// `runtime` is the registered program.
pub fn run(engine: Engine, runtime: &str) -> Finding {
    let client = match engine {
        Engine::Docker => "docker",
        Engine::Podman => "podman",
        Engine::Containerd => "ctr",
        Engine::Crio => {
            return Finding::skipped(
                "only a kubelet starts CRI-O's containers; for a Pod, ask `why ID browser`",
            );
        }
    };
    if let Err(failure) = ask(Command::new(client).arg("version")) {
        return Finding::skipped(format!("{client} does not answer: {}", describe(&failure)));
    }
    match start(engine, client, runtime) {
        Ok((
            Seen {
                browser_error: None,
                ..
            },
            _,
        )) => Finding::ok("a browser keeps its sandbox under the engine's own profiles"),
        Ok((
            Seen {
                browser_error: Some(error),
                ..
            },
            notices,
        )) => {
            let remedy = notices
                .lines()
                .find_map(|line| line.split_once("sandbox will not work: "));
            Finding::warning(
                format!("{error}; Chromium and Firefox cannot keep their own sandbox"),
                remedy.map_or(
                    "start a container, and ask `why ID browser`",
                    |(_, rest)| rest,
                ),
            )
        }
        Err(failure) => Finding::warning(
            format!("a trial container failed: {}", describe(&failure)),
            "reload the engine if you have not since `install`, or else correct that",
        ),
    }
}

/// What the probe saw, and the runtime's notices.
fn start(engine: Engine, client: &str, runtime: &str) -> Result<(Seen, String)> {
    let project = scratch_project().context("make a scratch project")?;
    // The container's user must be able to enter it, and `tempdir` follows the umask.
    let rootfs = tempfile::tempdir_in(project.path())?;
    fs::set_permissions(&rootfs, Permissions::from_mode(0o755))?;
    let name = project
        .path()
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let libraries = LIBRARIES
        .iter()
        .filter(|path| !cfg!(target_feature = "crt-static") && Path::new(path).is_dir());
    let probe = project.path().join(NAME);
    let probe = probe.to_str().filter(|path| !path.contains([',', '"']));
    let mounts = libraries
        .map(|path| (*path, *path))
        .chain([(probe.context("set TMPDIR to a plainer path")?, "/bin/probe")]);

    let mut command = Command::new(client);
    command.args(["run", "--rm"]);
    for (source, target) in mounts {
        let read_only = if engine == Engine::Containerd {
            "options=rbind:ro"
        } else {
            "readonly"
        };
        command.arg(format!(
            "--mount=type=bind,src={source},dst={target},{read_only}"
        ));
    }
    let mut image = None;
    match engine {
        Engine::Docker => {
            image = Some(EmptyImage::import(&name)?);
            command.args([
                "--pull=never",
                "--network=none",
                "--user",
                USER,
                "--runtime",
                NAME,
                &name,
            ]);
        }
        Engine::Podman => {
            command.args([
                "--network=none",
                "--userns=host",
                "--user",
                USER,
                "--runtime",
                NAME,
                "--rootfs",
            ]);
            command.arg(rootfs.path());
            // Podman passes its environment on, and this container's report is nobody's concern.
            command.env(dirs::DATA_VARIABLE, project.path().join("reports"));
        }
        // With these, ctr makes the profiles that a Pod with RuntimeDefault gets.
        _ => {
            command.args(["--seccomp", "--cgroup=", "--runc-binary", runtime]);
            if crate::support::apparmor::is_enabled() {
                command.arg("--apparmor-default-profile=cri-containerd.apparmor.d");
            }
            command.arg("--rootfs").arg(rootfs.path()).arg(&name);
        }
    }
    let (answer, notices) = ask(command.args(["/bin/probe", "doctor", "--probe"]))?;
    drop(image);
    Ok((
        serde_json::from_str(&answer).context("read the container's answer")?,
        notices,
    ))
}

/// Docker starts no container without an image.
struct EmptyImage<'a>(&'a str);

impl<'a> EmptyImage<'a> {
    fn import(name: &'a str) -> Result<Self> {
        // Two blocks of zeros are an archive with nothing in it.
        let archive = tempfile::NamedTempFile::new()?;
        archive.as_file().set_len(1024)?;
        ask(Command::new("docker")
            .arg("import")
            .arg(archive.path())
            .arg(name))?;
        Ok(Self(name))
    }
}

impl Drop for EmptyImage<'_> {
    fn drop(&mut self) {
        let _ = ask(Command::new("docker").args(["image", "rm", "--force", self.0]));
    }
}

/// Runs an engine's client, and returns its two streams.
fn ask(command: &mut Command) -> Result<(String, String)> {
    // Files, not pipes: a helper that the client leaves behind would hold a pipe open.
    let (out, err) = (tempfile::tempfile()?, tempfile::tempfile()?);
    command
        .stdin(Stdio::null())
        .stdout(out.try_clone()?)
        .stderr(err.try_clone()?);
    let mut client = command.spawn()?;
    let has_ended = Running::open(client.id() as i32)?.ends_within(PATIENCE)?;
    if !has_ended {
        client.kill()?;
    }
    let status = client.wait()?;
    ensure!(has_ended, "no answer within {} s", PATIENCE.as_secs());
    let read = |mut file: File| {
        file.rewind()?;
        anyhow::Ok(String::from_utf8_lossy(&files::read_all(file, 1 << 20)?).into_owned())
    };
    let (out, err) = (read(out)?, read(err)?);
    ensure!(
        status.success(),
        "{}",
        err.lines().next().unwrap_or(&status.to_string())
    );
    Ok((out, err))
}
