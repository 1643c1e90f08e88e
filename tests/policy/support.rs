//! A container to decide about, and what was decided.

use std::path::Path;

use anyhow::{Context, Result};
use construct_runc::tested::plan::{Access, Action, Confinement, MountPlan, Place, Plan};
use construct_runc::tested::policy;
use construct_runc::tested::policy::Kind;
use construct_runc::tested::settings::{self, Choice, ConfigFile, Settings};
use construct_runc::tested::spec::{self, Config, Mount};
use oci_spec::runtime::Process;
use serde_json::{Value, json};

pub use crate::table::{DATA, HOME, OWNER, PROJECT, Table, VOLUME};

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
    pub plan: Confinement,
    pub settings: Settings,
    pub process: Process,
    pub whole: Plan,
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
                host.host_path_subpaths.push(source.into());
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
        let settings = settings.context("not hardened")?;
        let (whole, first) = policy::decide(
            asked.clone(),
            Some(settings.clone()),
            None,
            &policy::rules(&self.host),
            &self.host,
        )?;
        Ok(Decided {
            asked,
            config: whole.spec.clone(),
            plan: whole.confinement.clone(),
            settings,
            process: first.process,
            whole,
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
        &self.plan.step_for(Path::new(path)).unwrap().place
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

    pub fn planned(&self, destination: &str) -> &MountPlan {
        self.whole
            .mounts()
            .rfind(|(mount, ..)| mount.destination == Path::new(destination))
            .unwrap()
            .1
    }

    /// Whether the runtime will make the mount read-only.
    pub fn is_locked(&self, destination: &str) -> bool {
        let (mount, _, place) = self
            .whole
            .mounts()
            .rfind(|(mount, ..)| mount.destination == Path::new(destination))
            .unwrap();
        if mount.is_bind() {
            mount.is_read_only()
        } else {
            place.access != Access::Writable
        }
    }

    pub fn paths(&self, is_wanted: fn(&Action) -> bool) -> Vec<&str> {
        let steps = self
            .plan
            .steps
            .iter()
            .filter(|step| is_wanted(&step.action));
        steps
            .map(|step| step.place.path.to_str().unwrap())
            .collect()
    }

    pub fn hidden(&self) -> Vec<&str> {
        self.paths(|action| matches!(action, Action::Hide { .. }))
    }

    pub fn project(&self) -> Option<&str> {
        self.plan.project.as_ref()?.path.to_str()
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
        let notices = &self.plan.notices;
        assert!(
            matches!(&notices[..], [only] if only.contains(words)),
            "{notices:?}"
        );
    }
}
