//! A host that is a table, and a container to decide about.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use construct_runc::files::{self, FileId};
use construct_runc::policy::facts::{GitScan, ImageFile, Kind, Source};
use construct_runc::policy::{self, Access, Host, Place, Policy, ProcessTerms};
use construct_runc::settings::{self, Choice, ConfigFile};
use construct_runc::spec::{self, Config, Mount};
use oci_spec::runtime::{LinuxNamespaceType, Process};
use serde_json::{Value, json};

pub const HOME: &str = "/home/me";
pub const PROJECT: &str = "/home/me/project";
pub const DATA: &str = "/home/me/data";
pub const VOLUME: &str = "/var/lib/docker/volumes/named/_data";
pub const OWNER: u32 = 1000;

/// What lies under `/home/me` is `OWNER`'s, and all else is root's.
#[derive(Clone, Debug)]
pub struct Table {
    pub files: BTreeMap<PathBuf, Source>,
    pub lines: BTreeMap<PathBuf, String>,
    pub image: BTreeMap<PathBuf, ImageFile>,
    pub disguised: Vec<PathBuf>,
    pub landlock_abi: i32,
    pub is_real_root: bool,
    pub admits_netfilter: bool,
}

impl Table {
    pub fn add(&mut self, path: &str, kind: Kind) -> &mut Source {
        let owner = if path.starts_with(HOME) { OWNER } else { 0 };
        let id = FileId {
            device: 1,
            inode: self.files.len() as u64,
        };
        let source = Source {
            path: path.into(),
            id,
            kind,
            uid: owner,
            gid: owner,
            mode: 0o755,
            ..Source::default()
        };
        self.files.entry(path.into()).or_insert(source)
    }

    pub fn add_repository(&mut self, git_directory: &str) {
        for name in ["", "/hooks", "/objects"] {
            self.add(&format!("{git_directory}{name}"), Kind::Directory);
        }
        self.add(&format!("{git_directory}/config"), Kind::File);
    }

    pub fn add_line(&mut self, path: &str, line: &str) {
        self.add(path, Kind::File);
        self.lines.insert(path.into(), line.into());
    }

    pub fn link(&mut self, path: &str, target: &str) {
        self.files
            .insert(path.into(), self.files[Path::new(target)].clone());
    }

    fn add_to_image(&mut self, path: &str, real: &str, kind: Kind) {
        let id = FileId {
            device: 2,
            inode: self.image.len() as u64,
        };
        let file = self
            .image
            .entry(real.into())
            .or_insert(ImageFile {
                path: real.into(),
                id,
                kind,
            })
            .clone();
        self.image.insert(path.into(), file);
    }

    fn usual() -> Self {
        let mut host = Self {
            files: BTreeMap::new(),
            lines: BTreeMap::new(),
            image: BTreeMap::new(),
            disguised: Vec::new(),
            landlock_abi: 7,
            is_real_root: true,
            admits_netfilter: false,
        };
        for path in ["/", "/etc", "/run", HOME] {
            host.add(path, Kind::Directory).broad = Some(format!("the host's {path}"));
        }
        for name in [
            "project",
            "project/src",
            "data",
            "data/cache",
            "agent-home",
            ".ssh",
            ".claude",
        ] {
            host.add(&format!("{HOME}/{name}"), Kind::Directory);
        }
        for path in [VOLUME, "/dev/shm", "/etc/ssl", "/srv/roots"] {
            host.add(path, Kind::Directory);
        }
        host.add_repository("/home/me/project/.git");
        host.add("/home/me/.gitconfig", Kind::File);
        host.add("/home/me/agent.sock", Kind::Socket);
        host.add("/run/docker.sock", Kind::Socket);
        for path in ["/", "/run", "/run/docker.sock"] {
            host.add(path, Kind::Directory).engine_socket = Some("/run/docker.sock".into());
        }
        for path in [
            "/",
            "/app",
            "/etc",
            "/home",
            "/home/dev",
            "/opt/home",
            "/root",
            "/usr/bin",
        ] {
            host.add_to_image(path, path, Kind::Directory);
        }
        host.add_to_image("/etc-link", "/etc", Kind::Directory);
        host.add_to_image("/bin/curl", "/usr/bin/curl", Kind::File);
        host.add_to_image("/bin/wget", "/bin/busybox", Kind::File);
        host
    }
}

impl Host for Table {
    fn source(&self, path: &Path) -> Result<Source> {
        self.files
            .get(path)
            .cloned()
            .context("no such file or directory")
    }

    fn beneath(&self, directory: &Source, relative: &Path) -> Option<Source> {
        let found = self
            .source(&files::clean(directory.path.join(relative)))
            .ok();
        found.filter(|found| found.path.starts_with(&directory.path))
    }

    fn is_disguised_host_path(&self, volume: &Source) -> bool {
        self.disguised.contains(&volume.path)
    }

    fn scan_git(&self, boundary: &Path, starts: &[PathBuf]) -> Result<GitScan> {
        let mut scan = GitScan {
            boundary: boundary.into(),
            starts: starts.into(),
            ..GitScan::default()
        };
        for found in starts.iter().filter_map(|start| self.files.get(start)) {
            if found.kind == Kind::Directory {
                scan.approaches.insert(found.path.clone());
                scan.controls
                    .extend(["config", "hooks"].map(|name| found.path.join(name)));
            } else {
                scan.controls.insert(found.path.clone());
            }
        }
        Ok(scan)
    }

    fn first_line(&self, directory: &Source, relative: &Path) -> Option<String> {
        self.lines
            .get(&self.beneath(directory, relative)?.path)
            .cloned()
    }

    fn image_file(&self, path: &Path) -> Option<ImageFile> {
        self.image.get(path).cloned()
    }

    fn passwd(&self) -> &str {
        "root:x:0:0::/root:/bin/sh\ndev:x:1000:1000::/home/dev:/bin/sh\n"
    }

    fn landlock_abi(&self) -> i32 {
        self.landlock_abi
    }

    fn is_own_namespace(&self, _: LinuxNamespaceType, path: &Path) -> bool {
        path.starts_with("/proc/1/ns")
    }

    fn can_map_ids(&self) -> bool {
        self.is_real_root
    }

    fn seccomp_admits_netfilter(&self) -> bool {
        self.admits_netfilter
    }
}

pub fn fixture(name: &str) -> Value {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/specs/{name}.json"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

#[derive(Clone, Debug)]
pub struct Case {
    pub spec: Value,
    pub host: Table,
    pub profile: &'static str,
    pub assignments: Vec<String>,
}

pub struct Decided {
    pub asked: Config,
    pub config: Config,
    pub policy: Policy,
    pub process: Process,
    pub terms: ProcessTerms,
}

/// `docker run IMAGE`.
pub fn docker() -> Case {
    let mut case = Case::real("docker26-workspace").cwd("/");
    let mounts = case.spec["mounts"].as_array_mut().unwrap();
    mounts.retain(|mount| mount["destination"] != "/workspace" && mount["destination"] != "/data");
    case
}

/// `docker run -v "$PWD":/workspace -w /workspace IMAGE`.
pub fn workspace() -> Case {
    docker().mount(PROJECT, "/workspace").cwd("/workspace")
}

impl Case {
    /// A spec that an engine sent, on a host that has all its sources.
    pub fn real(name: &str) -> Self {
        const FILES: [&str; 7] = [
            "hosts",
            "hostname",
            "resolv.conf",
            "init",
            "containerenv",
            "termination-log",
            "/sub",
        ];
        let (mut spec, mut host) = (fixture(name), Table::usual());
        // The Pod was recorded with made-up keys, to see which annotations arrive.
        if let Some(Value::Object(annotations)) = spec.get_mut("annotations") {
            annotations.retain(|key, _| !key.starts_with("construct."));
        }
        for mount in spec["mounts"].as_array().unwrap() {
            let (source, destination) = (
                mount["source"].as_str().unwrap(),
                mount["destination"].as_str().unwrap(),
            );
            let is_file = FILES.iter().any(|name| destination.ends_with(name));
            host.add(source, if is_file { Kind::File } else { Kind::Directory });
            if source.contains("volume-subpaths") {
                host.disguised.push(source.into());
            }
        }
        Self {
            spec,
            host,
            profile: "agent",
            assignments: Vec::new(),
        }
    }

    pub fn profile(self, profile: &'static str) -> Self {
        Self { profile, ..self }
    }

    pub fn set(mut self, assignment: &str) -> Self {
        self.assignments.push(assignment.into());
        self
    }

    pub fn annotate(mut self, key: &str, value: &str) -> Self {
        self.spec["annotations"][key] = value.into();
        self
    }

    pub fn on(mut self, change: impl FnOnce(&mut Table)) -> Self {
        change(&mut self.host);
        self
    }

    pub fn edit(mut self, change: impl FnOnce(&mut Value)) -> Self {
        change(&mut self.spec);
        self
    }

    pub fn push(mut self, list: &str, item: Value) -> Self {
        self.spec
            .pointer_mut(list)
            .unwrap()
            .as_array_mut()
            .unwrap()
            .push(item);
        self
    }

    pub fn bind(self, source: &str, destination: &str, option: &str) -> Self {
        let mount = json!({"type": "bind", "source": source, "destination": destination, "options": ["rbind", option]});
        self.push("/mounts", mount)
    }

    pub fn mount(self, source: &str, destination: &str) -> Self {
        self.bind(source, destination, "rw")
    }

    pub fn cwd(self, path: &str) -> Self {
        self.edit(|spec| spec["process"]["cwd"] = path.into())
    }

    pub fn user(self, uid: u32) -> Self {
        self.edit(|spec| spec["process"]["user"] = json!({"uid": uid, "gid": uid}))
    }

    pub fn env(self, assignment: &str) -> Self {
        self.push("/process/env", assignment.into())
    }

    pub fn grant(self, capability: &str) -> Self {
        let add =
            |case: Self, set| case.push(&format!("/process/capabilities/{set}"), capability.into());
        ["bounding", "permitted", "effective"]
            .into_iter()
            .fold(self, add)
    }

    pub fn without_namespace(self, kind: &str) -> Self {
        self.edit(|spec| {
            spec["linux"]["namespaces"]
                .as_array_mut()
                .unwrap()
                .retain(|one| one["type"] != kind)
        })
    }

    pub fn try_decide(&self) -> Result<Decided> {
        let mut spec = self.spec.clone();
        // Loading a spec compares these with the real machine.
        let linux = spec["linux"].as_object_mut().unwrap();
        let (namespaces, sysctl) = (linux.remove("namespaces").unwrap(), linux.remove("sysctl"));
        let mappings =
            ["uidMappings", "gidMappings"].map(|key| linux.remove(key).unwrap_or_default());
        linux.insert(
            "namespaces".into(),
            json!([{"type": "mount"}, {"type": "uts"}]),
        );
        let mut asked = Config::new(
            spec::lenient::parse(spec.to_string().as_bytes())?,
            Path::new("/bundle"),
        )?;
        let [uids, gids] = mappings.map(|ranges| serde_json::from_value(ranges).unwrap());
        asked
            .linux
            .set_namespaces(serde_json::from_value(namespaces)?)
            .set_sysctl(serde_json::from_value(sysctl.unwrap_or_default())?)
            .set_uid_mappings(uids)
            .set_gid_mappings(gids);

        let choice = Choice {
            profile: Some(self.profile),
            assignments: &self.assignments,
        };
        let settings = settings::resolve(&ConfigFile::default(), &choice, &asked.annotations)?;
        let mut config = asked.clone();
        let policy = policy::decide(&mut config, settings.context("not hardened")?, &self.host)?;
        let mut process = config.process.clone();
        let terms = policy.confine(&mut process, &self.host)?;
        Ok(Decided {
            asked,
            config,
            policy,
            process,
            terms,
        })
    }

    #[track_caller]
    pub fn decide(&self) -> Decided {
        self.try_decide().unwrap()
    }

    #[track_caller]
    pub fn is_refused_with(&self, words: &str) {
        let message = format!("{:#}", self.try_decide().err().expect("it is accepted"));
        assert!(message.contains(words), "{message}");
    }
}

impl Decided {
    pub fn place(&self, path: &str) -> &Place {
        self.policy.place_of(Path::new(path)).unwrap()
    }

    pub fn access(&self, path: &str) -> Access {
        self.place(path).access
    }

    pub fn mount(&self, destination: &str) -> &Mount {
        self.config
            .mounts
            .iter()
            .rfind(|mount| mount.destination == Path::new(destination))
            .unwrap()
    }

    pub fn project(&self) -> Option<&str> {
        self.policy.project.as_ref()?.path.to_str()
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        spec::process::variable(&self.process, name)
    }

    pub fn capabilities(&self) -> Vec<String> {
        policy::granted_capabilities(&self.process)
            .iter()
            .map(ToString::to_string)
            .collect()
    }

    #[track_caller]
    pub fn has_one_notice(&self, words: &str) {
        let notices = &self.policy.notices;
        assert!(
            matches!(&notices[..], [only] if only.contains(words)),
            "{notices:?}"
        );
    }
}
