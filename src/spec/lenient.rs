//! Accepts what runc accepts and oci-spec's types do not.

use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};
use oci_spec::runtime::{
    Capability, LinuxResources, MemoryPolicyFlagType, MemoryPolicyModeType, Process, Spec,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::support::files;

pub trait Mend: DeserializeOwned {
    fn mend(document: &mut Value) -> Result<()>;

    /// Whether the strict types may have misread the document rather than refused it.
    fn is_ambiguous(&self) -> bool {
        false
    }
}

/// What engines send parses at once. Anything else is mended and parsed again.
pub fn parse<T: Mend>(json: &[u8]) -> Result<T> {
    /// Each takes some 600 bytes of memory. Engines send about 200.
    const MOST_NODES: usize = 100_000;
    let json = files::without_bom(json);
    ensure!(
        memchr::memchr2_iter(b'{', b'[', json).count() <= MOST_NODES,
        "more than the limit of {MOST_NODES} objects and lists"
    );
    if !keys(json).any(is_in_another_case)
        && let Ok(parsed) = serde_json::from_slice::<T>(json)
        && !parsed.is_ambiguous()
    {
        return Ok(parsed);
    }
    let mut document: Value = serde_json::from_slice(json)?;
    normalise(&mut document);
    T::mend(&mut document)?;
    // From text again: a second kind of deserializer would double the code of every type.
    let mended = serde_json::to_vec(&document)?;
    serde_json::from_slice(&mended).map_err(|error| {
        let text = error.to_string();
        let cause = text
            .rsplit_once(" at line ")
            .map_or(&*text, |(cause, _)| cause);
        match keys(mended.get(..error.column()).unwrap_or_default()).last() {
            Some(key) if !cause.starts_with("missing field") => {
                anyhow!("`{}`: {cause}", String::from_utf8_lossy(key))
            }
            _ => anyhow!("{cause}"),
        }
    })
}

/// Every key, and now and then a piece of a string that looks like one.
fn keys(json: &[u8]) -> impl Iterator<Item = &[u8]> {
    memchr::memchr_iter(b':', json).filter_map(|colon| {
        let quoted = json[..colon].trim_ascii_end().strip_suffix(b"\"")?;
        Some(&quoted[memchr::memrchr(b'"', quoted)? + 1..])
    })
}

fn spelling(key: &[u8]) -> Option<&'static str> {
    static KNOWN: LazyLock<Vec<&str>> = LazyLock::new(|| KEYS.split(' ').collect());
    KNOWN
        .iter()
        .copied()
        .find(|known| known.as_bytes().eq_ignore_ascii_case(key))
}

fn is_in_another_case(key: &[u8]) -> bool {
    spelling(key).is_some_and(|known| known.as_bytes() != key)
}

/// The keys of runtime-spec's Linux objects.
const KEYS: &str = "access action additionalGids allow ambient annotations apparmorProfile \
    architectures args blockIO bounding burst capabilities cgroupsPath checkBeforeUpdate class \
    classID closID consoleSize containerID cpu cpus createContainer createRuntime cwd deadline \
    defaultAction defaultErrnoRet destination devices disableOOMKiller domain domainname effective \
    enableMonitoring env errnoRet execCPUAffinity fileMode final flags gid gidMappings hard \
    hcaHandles hcaObjects height hooks hostID hostname hugepageLimits idle index inheritable initial \
    intelRdt ioPriority kernel kernelTCP l3CacheSchema leafWeight limit linux listenerMetadata \
    listenerPath major maskedPaths memBwSchema memory memoryPolicy mems minor mode mountLabel mounts \
    name names namespaces nanosecs netDevices network nice noNewPrivileges nodes ociVersion \
    oomScoreAdj op options pageSize path period permitted personality pids policy poststart \
    poststop prestart priorities priority process quota rate rdma readonly readonlyPaths \
    realtimePeriod realtimeRuntime reservation resources rlimits root rootfsPropagation runtime \
    scheduler schemata seccomp secs selinuxLabel shares size soft source startContainer swap \
    swappiness syscalls sysctl terminal throttleReadBpsDevice throttleReadIOPSDevice \
    throttleWriteBpsDevice throttleWriteIOPSDevice timeOffsets timeout type uid uidMappings umask \
    unified useHierarchy user value valueTwo weight weightDevice width";

/// Objects whose keys are the user's.
const MAPS: [&str; 6] = [
    "annotations",
    "netDevices",
    "rdma",
    "sysctl",
    "timeOffsets",
    "unified",
];

/// To Go, `null` is an absent field, and a key matches in any letter case.
fn normalise(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            for (key, mut field) in std::mem::take(fields)
                .into_iter()
                .filter(|(_, field)| !field.is_null())
            {
                let key = spelling(key.as_bytes()).map_or(key, Into::into);
                if !MAPS.contains(&key.as_str()) {
                    normalise(&mut field);
                }
                match (fields.get_mut(&key), field) {
                    (Some(Value::Object(earlier)), Value::Object(more)) => earlier.extend(more),
                    (_, field) => drop(fields.insert(key, field)),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(normalise),
        _ => {}
    }
}

fn list<'a>(document: &'a mut Value, pointer: &str) -> Option<&'a mut Vec<Value>> {
    document.pointer_mut(pointer)?.as_array_mut()
}

/// With neither a default action nor a rule, there is no filter.
fn is_blank_profile(seccomp: &Value) -> bool {
    seccomp.is_object()
        && seccomp
            .get("defaultAction")
            .is_none_or(|action| action == "")
        && seccomp
            .get("syscalls")
            .is_none_or(|rules| *rules == json!([]))
}

impl Mend for Spec {
    fn mend(spec: &mut Value) -> Result<()> {
        if let Some(process) = spec.get_mut("process") {
            Process::mend(process)?;
        }
        if let Some(resources) = spec.pointer_mut("/linux/resources") {
            LinuxResources::mend(resources)?;
        }
        if let Some(Value::Object(linux)) = spec.get_mut("linux")
            && linux.get("seccomp").is_some_and(is_blank_profile)
        {
            linux.remove("seccomp");
        }
        if let Some(policy) = spec.pointer("/linux/memoryPolicy") {
            MemoryPolicyModeType::deserialize(&policy["mode"])
                .context("invalid memory policy mode")?;
            Option::<Vec<MemoryPolicyFlagType>>::deserialize(&policy["flags"])
                .context("invalid memory policy flag")?;
        }
        Ok(())
    }

    fn is_ambiguous(&self) -> bool {
        self.linux()
            .iter()
            .flat_map(|linux| linux.resources())
            .any(Mend::is_ambiguous)
    }
}

impl Mend for LinuxResources {
    fn mend(resources: &mut Value) -> Result<()> {
        if let Value::Object(fields) = resources
            && fields
                .get("pids")
                .is_some_and(|pids| pids.get("limit").is_none())
        {
            fields.remove("pids");
        }
        for limit in list(resources, "/hugepageLimits").into_iter().flatten() {
            if let Some(bytes) = limit
                .get_mut("limit")
                .filter(|bytes| bytes.is_u64() && !bytes.is_i64())
            {
                *bytes = i64::MAX.into();
            }
        }
        for rule in list(resources, "/devices").into_iter().flatten() {
            if let Some(kind) = rule.get_mut("type").filter(|kind| *kind == "") {
                *kind = "a".into();
            }
        }
        Ok(())
    }

    /// A missing `pids.limit` reads as 0, which is also a limit.
    fn is_ambiguous(&self) -> bool {
        self.pids().is_some_and(|pids| pids.limit() == 0)
    }
}

impl Mend for Process {
    fn mend(process: &mut Value) -> Result<()> {
        let Value::Object(fields) = process else {
            return Ok(());
        };
        fields.entry("user").or_insert(json!({}));
        let sets = fields
            .get_mut("capabilities")
            .and_then(Value::as_object_mut);
        for set in sets.into_iter().flat_map(|sets| sets.values_mut()) {
            if let Value::Array(names) = set {
                names.retain(|name| {
                    Capability::deserialize(name)
                        .inspect_err(|_| log::warn!("ignoring the unknown capability {name}"))
                        .is_ok()
                });
            }
        }
        // oci-spec spells two flags in a way of its own.
        for flag in list(process, "/scheduler/flags").into_iter().flatten() {
            match flag.as_str() {
                Some("SCHED_FLAG_RESET_ON_FORK") => *flag = "SCHED_RESET_ON_FORK".into(),
                Some("SCHED_FLAG_DL_OVERRUN") => *flag = "SCHED_FLAG_D_L_OVERRUN".into(),
                _ => {}
            }
        }
        Ok(())
    }
}
