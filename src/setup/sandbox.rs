//! The bundle for `sandbox`: this machine's system directories in place of an image.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use rustix::process::{getegid, geteuid};
use rustix::{stdio, termios};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::policy::facts::Source;
use crate::policy::host::Machine;
use crate::policy::{self, Host, project};
use crate::settings::{MapOwner, Settings};
use crate::spec;
use crate::spec::process::STANDARD_PATH;
use crate::support::{caller, dirs, files};

const SYSTEM: [&str; 10] = [
    "/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/opt", "/nix",
];

/// Caches that programs in the system directories rely on.
const SYSTEM_DATA: [&str; 3] = [
    "/var/cache/fontconfig",
    "/var/lib/dpkg",
    "/var/lib/ca-certificates",
];

/// The inner user cannot read these. But it keeps the caller's groups, which may.
const SECRETS: [&str; 14] = [
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/security/opasswd",
    "/etc/sudoers",
    "/etc/sudoers.d",
    "/etc/krb5.keytab",
    "/etc/ssl/private",
    "/etc/pki/tls/private",
    "/etc/NetworkManager/system-connections",
    "/etc/wireguard",
    "/etc/apt/auth.conf",
    "/etc/apt/auth.conf.d",
];

/// Only what describes the terminal and the language: the rest may hold keys.
const PASSED_VARIABLES: [&str; 6] = ["TERM", "COLORTERM", "NO_COLOR", "LANG", "LANGUAGE", "TZ"];
const NAME: &str = "sandbox";
/// The inner user when root runs it on a project of root's. No distribution gives this id out.
const STAND_IN_FOR_ROOT: u32 = 65532;

pub struct Sandbox {
    pub id: String,
    bundle: TempDir,
}

struct User {
    uid: u32,
    gid: u32,
    home: PathBuf,
}

impl Sandbox {
    pub fn bundle(&self) -> &Path {
        self.bundle.path()
    }

    /// Writes the bundle, and tells `settings` what in it stands for the image.
    pub fn prepare(
        command: Vec<String>,
        host_network: bool,
        settings: Option<&mut Settings>,
    ) -> Result<Self> {
        let cwd = env::current_dir().context("find the working directory")?;
        let machine = Machine::default();
        let project = find_project(&cwd, &machine);
        let project = machine.ensure_certain().and(project)?;
        let needs_user_namespace = !caller::is_root() || caller::in_user_namespace();
        let user = User::choose(&project, needs_user_namespace);

        files::private_directory(&dirs::runtime())?;
        let mut random = [0; 6];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
        let sandbox = Self {
            id: random.iter().map(|byte| format!("{byte:02x}")).collect(),
            bundle: tempfile::Builder::new()
                .prefix("@bundle-")
                .tempdir_in(dirs::runtime())
                .context("create the bundle")?,
        };
        let (mut mounts, system_mounts) = sandbox.system(&user).context("create the bundle")?;
        let scratch = |path: &Path, mode: &str| {
            let owner = [format!("uid={}", user.uid), format!("gid={}", user.gid)];
            json!({"destination": path, "type": "tmpfs", "source": "tmpfs", "options": ["nosuid", "nodev", mode, owner[0], owner[1]]})
        };
        mounts.extend(["/tmp", "/var/tmp"].map(|path| scratch(Path::new(path), "mode=1777")));
        mounts.push(scratch(&user.home, "mode=700"));
        mounts.push(bind(&project.path, &project.path, "rbind"));

        let mut spec = spec::example(needs_user_namespace);
        let mut process = user.process(command, &cwd, &project.path, host_network);
        process["terminal"] =
            (termios::isatty(stdio::stdin()) && termios::isatty(stdio::stdout())).into();
        spec["process"] = process;
        spec["hostname"] = NAME.into();
        if let Some(standard) = spec["mounts"].as_array_mut() {
            standard.retain(|mount| mount["type"] != "cgroup" && mount["destination"] != "/sys");
            standard.push(json!({"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["nosuid", "noexec", "nodev", "ro"]}));
            standard.append(&mut mounts);
        }
        let optional = [("network", !host_network), ("user", needs_user_namespace)];
        let kinds = ["pid", "ipc", "uts", "mount", "cgroup"].into_iter().chain(
            optional
                .into_iter()
                .filter_map(|(kind, wanted)| wanted.then_some(kind)),
        );
        spec["linux"]["namespaces"] = kinds.map(|kind| json!({"type": kind})).collect();
        if needs_user_namespace {
            spec["linux"]["uidMappings"][0]["containerID"] = user.uid.into();
            spec["linux"]["gidMappings"][0]["containerID"] = user.gid.into();
        }
        fs::write(
            sandbox.bundle().join(spec::FILE_NAME),
            serde_json::to_vec(&spec)?,
        )?;

        if let Some(settings) = settings {
            settings.system_mounts = system_mounts;
            let secrets = SECRETS.into_iter().map(PathBuf::from);
            let may_exist = |path: &PathBuf| path.try_exists().unwrap_or(true);
            settings.hidden.extend(secrets.filter(may_exist));
            settings.project.get_or_insert(project.path);
            if settings.map_owner == MapOwner::Auto {
                settings.map_owner = MapOwner::Always;
            }
        }
        Ok(sandbox)
    }

    /// Makes the root directory, and returns the mounts that fill it and their destinations.
    fn system(&self, user: &User) -> Result<(Vec<Value>, Vec<PathBuf>)> {
        let rootfs = self.bundle().join("rootfs");
        fs::create_dir(&rootfs)?;
        fs::set_permissions(&rootfs, fs::Permissions::from_mode(0o755))?;
        let mut binds: Vec<(PathBuf, PathBuf)> = Vec::new();
        for path in SYSTEM.map(Path::new) {
            match fs::read_link(path) {
                Ok(target) => symlink(target, rootfs.join(path.strip_prefix("/")?))?,
                Err(_) if path.is_dir() => binds.push((path.into(), path.into())),
                Err(_) => {}
            }
        }
        // resolv.conf is often a link into /run, which the container does not have.
        let resolver = fs::canonicalize("/etc/resolv.conf")
            .ok()
            .filter(|real| !real.starts_with("/etc"));
        let data = SYSTEM_DATA
            .map(PathBuf::from)
            .into_iter()
            .filter(|path| path.is_dir());
        binds.extend(data.chain(resolver).map(|path| (path.clone(), path)));

        let User { uid, gid, home } = user;
        let home = home.display();
        let files = [
            (
                "passwd",
                format!(
                    "root:x:0:0::/root:/bin/sh\n{NAME}:x:{uid}:{gid}::{home}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"
                ),
            ),
            (
                "group",
                format!("root:x:0:\n{NAME}:x:{gid}:\nnogroup:x:65534:\n"),
            ),
            (
                "hosts",
                format!(
                    "127.0.0.1 localhost {NAME}\n::1 localhost\n{}",
                    fs::read_to_string("/etc/hosts").unwrap_or_default()
                ),
            ),
        ];
        for (name, text) in files {
            let (ours, hosts) = (self.bundle().join(name), Path::new("/etc").join(name));
            if hosts.is_file() {
                fs::write(&ours, text)?;
                fs::set_permissions(&ours, fs::Permissions::from_mode(0o644))?;
                binds.push((ours, hosts));
            }
        }
        Ok(binds
            .into_iter()
            .map(|(source, destination)| (bind(&source, &destination, "rro"), destination))
            .unzip())
    }
}

fn bind(source: &Path, destination: &Path, option: &str) -> Value {
    json!({"destination": destination.to_string_lossy(), "type": "bind", "source": source.to_string_lossy(), "options": ["rbind", option]})
}

/// The git work tree around `cwd`, or else `cwd`.
fn find_project(cwd: &Path, machine: &Machine) -> Result<Source> {
    let root = machine.source(Path::new("/"))?;
    let work_tree = project::outermost_work_tree(&root, cwd.strip_prefix("/")?, machine);
    let project = machine.source(&work_tree.map_or_else(|| cwd.into(), files::clean))?;
    let is_system = crate::policy::system::is_system_directory(&project.path)
        .then(|| "a system directory".to_owned());
    // A repository of dotfiles is worked on like any other, but a store of credentials never is.
    let is_settings = || {
        let is_hidden = project
            .path
            .file_name()?
            .as_encoded_bytes()
            .starts_with(b".");
        let is_in_a_home =
            is_hidden && machine.source(project.path.parent()?).ok()?.broad.is_some();
        (is_in_a_home && work_tree.is_none())
            .then(|| "where programs keep their settings".to_owned())
    };
    let has_credentials = policy::entry::is_in_a_credential_store(&project.path)
        .then(|| "where credentials are kept".to_owned());
    if let Some(what) = project
        .broad
        .clone()
        .or(is_system)
        .or(has_credentials)
        .or_else(is_settings)
    {
        bail!(
            "the project would be {}, which is {what}; run sandbox in a project directory",
            project.path.display()
        );
    }
    anyhow::ensure!(
        cwd.to_str().is_some(),
        "the path of the working directory is not UTF-8, which a spec cannot hold"
    );
    Ok(project)
}

impl User {
    /// The caller, or for root the project's owner, so that new files belong to the right person.
    fn choose(project: &Source, needs_user_namespace: bool) -> Self {
        let (uid, gid) = if needs_user_namespace {
            (geteuid().as_raw(), getegid().as_raw())
        } else {
            (project.uid, project.gid)
        };
        let not_root = |id| if id == 0 { STAND_IN_FOR_ROOT } else { id };
        let usual = Path::new("/home").join(NAME);
        let home = if project.path.starts_with(&usual) {
            "/home/sandbox-home".into()
        } else {
            usual
        };
        Self {
            uid: not_root(uid),
            gid: not_root(gid),
            home,
        }
    }

    fn process(
        &self,
        mut command: Vec<String>,
        cwd: &Path,
        project: &Path,
        host_network: bool,
    ) -> Value {
        let is_visible = |path: &Path| {
            path.starts_with(project) || SYSTEM.iter().any(|system| path.starts_with(system))
        };
        if command.is_empty() {
            let shell = env::var("SHELL")
                .ok()
                .filter(|shell| is_visible(Path::new(shell)) && Path::new(shell).is_file());
            command.push(shell.unwrap_or_else(|| "/bin/sh".into()));
        }
        let callers_path = env::var("PATH").unwrap_or_default();
        let mut directories: Vec<&str> = callers_path
            .split(':')
            .filter(|directory| is_visible(Path::new(directory)))
            .collect();
        directories.extend(
            STANDARD_PATH
                .split(':')
                .filter(|standard| !callers_path.split(':').any(|known| known == *standard)),
        );

        let is_passed = |name: &str| {
            PASSED_VARIABLES.contains(&name)
                || name.starts_with("LC_")
                || (host_network && name.to_ascii_lowercase().ends_with("_proxy"))
        };
        let texts = env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let mut env: Vec<String> = texts
            .filter(|(name, _)| is_passed(name))
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        env.extend([
            format!("PATH={}", directories.join(":")),
            format!("HOME={}", self.home.display()),
        ]);
        env.extend(["USER", "LOGNAME"].map(|name| format!("{name}={NAME}")));
        json!({"user": {"uid": self.uid, "gid": self.gid}, "args": command, "env": env, "cwd": cwd.to_string_lossy(), "noNewPrivileges": true})
    }
}
