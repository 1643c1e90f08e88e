//! Profiles in Docker's JSON format.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use oci_spec::runtime::{LinuxSeccompAction, LinuxSeccompArg, LinuxSeccompFilterFlag};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::calls::{Abi, Call, CallSet};
use super::rules::Rules;
use super::verdict::Verdict;
use crate::support::files;
use crate::support::kernel::KernelVersion;

pub const BUILTIN_PROFILES: &[&str] = &["chrome", "strict", "nested"];

/// Unknown keys are refused throughout: a misspelt `args` would silently widen its rule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Profile {
    #[serde(skip_serializing_if = "Option::is_none")]
    comment: Option<String>,
    /// A built-in profile whose rules apply to the calls that this one does not name.
    #[serde(skip_serializing_if = "Option::is_none")]
    extends: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    default_action: Option<LinuxSeccompAction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    default_errno_ret: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    default_errno: Option<String>,
    /// Kept but unused, like `arch_map`: the setting `allow_32bit` chooses the architectures.
    #[serde(skip_serializing_if = "Option::is_none")]
    architectures: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    arch_map: Option<Vec<ArchMapping>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) flags: Option<Vec<LinuxSeccompFilterFlag>>,
    #[serde(default, deserialize_with = "or_empty")]
    syscalls: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ArchMapping {
    architecture: String,
    #[serde(default, deserialize_with = "or_empty")]
    sub_architectures: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Rule {
    #[serde(skip_serializing_if = "Option::is_none")]
    comment: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<Name>,
    #[serde(
        default,
        deserialize_with = "or_empty",
        skip_serializing_if = "Vec::is_empty"
    )]
    names: Vec<Name>,
    action: LinuxSeccompAction,
    #[serde(skip_serializing_if = "Option::is_none")]
    errno_ret: Option<u32>,
    /// Podman's way of giving the errno, by name.
    #[serde(skip_serializing_if = "Option::is_none")]
    errno: Option<String>,
    #[serde(
        default,
        deserialize_with = "or_empty",
        skip_serializing_if = "Vec::is_empty"
    )]
    args: Vec<LinuxSeccompArg>,
    #[serde(skip_serializing_if = "Option::is_none")]
    includes: Option<Box<Circumstances>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    excludes: Option<Box<Circumstances>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Circumstances {
    #[serde(
        default,
        deserialize_with = "or_empty",
        skip_serializing_if = "Vec::is_empty"
    )]
    caps: Vec<String>,
    #[serde(
        default,
        deserialize_with = "or_empty",
        skip_serializing_if = "Vec::is_empty"
    )]
    arches: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    min_kernel: Option<String>,
}

/// The value of the `seccomp` setting. Each built-in profile allows all that the one before it does.
#[derive(Clone, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProfileName {
    #[default]
    Strict,
    Chrome,
    Nested,
    #[serde(untagged)]
    File(PathBuf),
}

impl ProfileName {
    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            _ => None,
        }
    }

    pub fn builtin(&self) -> Result<Profile> {
        Profile::builtin(&self.to_string())
            .with_context(|| format!("the seccomp profile {self} was not kept"))
    }
}

impl fmt::Display for ProfileName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl Profile {
    pub fn builtin(name: &str) -> Option<Profile> {
        let json = match name {
            "chrome" => include_str!("../../../profiles/chrome.json"),
            "strict" => include_str!("../../../profiles/strict.json"),
            "nested" => include_str!("../../../profiles/nested.json"),
            _ => return None,
        };
        serde_json::from_str::<Profile>(json).ok()?.flattened().ok()
    }

    pub fn parse(json: &[u8]) -> Result<Profile> {
        let json =
            str::from_utf8(files::without_bom(json)).context("the profile is not UTF-8 text")?;
        let written = serde_json::from_str::<Profile>(json)?;
        // Before rules are inherited, so that an error counts rules as the file does.
        written.add_rules(&mut Rules::new(Verdict::Allow), &[], Abi::NATIVE)?;
        let profile = written.flattened()?;
        // Reports now what would otherwise fail when a container starts.
        profile.rules(&[], Abi::NATIVE)?;
        Ok(profile)
    }

    /// Resolves `extends`, so that the result stands alone when it is saved.
    fn flattened(mut self) -> Result<Profile> {
        let Some(name) = self.extends.take() else {
            return Ok(self);
        };
        let mut base = Profile::builtin(&name).with_context(|| {
            format!(
                "extends {name:?}, which is not one of {}",
                BUILTIN_PROFILES.join(", ")
            )
        })?;
        ensure!(
            self.default_action.is_none()
                && self.default_errno_ret.is_none()
                && self.default_errno.is_none(),
            "a profile that extends another keeps its default action; remove one of the two"
        );
        let replaced: CallSet = self.syscalls.iter().flat_map(Rule::calls).collect();
        base.syscalls.retain_mut(|rule| {
            rule.names
                .retain(|name| name.call().is_none_or(|call| !replaced.contains(call)));
            !rule.names.is_empty()
        });
        base.syscalls.append(&mut self.syscalls);
        Ok(Profile {
            comment: self.comment,
            flags: self.flags,
            ..base
        })
    }

    pub(super) fn rules(&self, capabilities: &[String], native: Abi) -> Result<Rules> {
        let action = self.default_action.context("defaultAction is missing")?;
        let mut rules = Rules::new(verdict(
            action,
            self.default_errno_ret,
            &self.default_errno,
        )?);
        self.add_rules(&mut rules, capabilities, native)?;
        rules.finish()
    }

    fn add_rules(&self, rules: &mut Rules, capabilities: &[String], native: Abi) -> Result<()> {
        for (position, rule) in self.syscalls.iter().enumerate() {
            let mut add = || {
                ensure!(
                    rule.name.is_some() || !rule.names.is_empty(),
                    "it names no call"
                );
                let verdict = verdict(rule.action, rule.errno_ret, &rule.errno)?;
                if rule.applies(capabilities, native)? {
                    rules.add(rule.calls(), &rule.args, verdict)?;
                }
                Ok(())
            };
            add().with_context(|| format!("rule {}", position + 1))?;
        }
        Ok(())
    }

    /// The comments of the rules in force that name `call`.
    pub(super) fn reasons(&self, call: Call, capabilities: &[String]) -> Vec<String> {
        self.syscalls
            .iter()
            .filter(|rule| rule.calls().any(|named| named == call))
            .filter(|rule| rule.applies(capabilities, Abi::NATIVE).unwrap_or(false))
            .filter_map(|rule| rule.comment.clone().filter(|comment| !comment.is_empty()))
            .collect()
    }
}

impl Rule {
    fn calls(&self) -> impl Iterator<Item = Call> {
        self.name.iter().chain(&self.names).filter_map(Name::call)
    }

    /// Docker's test: everything under `includes` holds, and nothing under `excludes` does.
    fn applies(&self, capabilities: &[String], native: Abi) -> Result<bool> {
        let arch = if native == Abi::X86_64 {
            "amd64"
        } else {
            "arm64"
        };
        let kept = |capability| capabilities.contains(capability);
        let on_arch = |arches: &[String]| arches.iter().any(|listed| listed == arch);
        let mut applies = true;
        if let Some(includes) = &self.includes {
            applies &= includes.kernel_is_recent()?.unwrap_or(true)
                && includes.caps.iter().all(kept)
                && (includes.arches.is_empty() || on_arch(&includes.arches));
        }
        if let Some(excludes) = &self.excludes {
            applies &= !(excludes.kernel_is_recent()?.unwrap_or(false)
                || excludes.caps.iter().any(kept)
                || on_arch(&excludes.arches));
        }
        Ok(applies)
    }
}

impl Circumstances {
    fn kernel_is_recent(&self) -> Result<Option<bool>> {
        let Some(minimum) = self.min_kernel.as_deref().filter(|text| !text.is_empty()) else {
            return Ok(None);
        };
        let minimum = KernelVersion::parse(minimum)
            .with_context(|| format!("minKernel: {minimum:?} is not a version such as \"5.13\""))?;
        Ok(Some(KernelVersion::running() >= minimum))
    }
}

fn verdict(
    action: LinuxSeccompAction,
    number: Option<u32>,
    name: &Option<String>,
) -> Result<Verdict> {
    ensure!(
        action != LinuxSeccompAction::ScmpActNotify,
        "SCMP_ACT_NOTIFY needs a listener; give this profile to the engine instead"
    );
    let Some(name) = name.as_deref().filter(|name| !name.is_empty()) else {
        return Verdict::of(action, number);
    };
    let by_name =
        || (1..=libc::EHWPOISON).find(|&errno| format!("{:?}", Errno::from_raw(errno)) == name);
    let errno = name
        .parse()
        .ok()
        .or_else(|| by_name().map(i32::unsigned_abs));
    Verdict::of(
        action,
        Some(errno.with_context(|| format!("{name:?} is not an errno"))?),
    )
}

/// Go writes an empty list as `null`.
fn or_empty<'de, D, T>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// A call's name, looked up as it is read, which saves an allocation for each.
#[derive(Clone, Debug, PartialEq)]
enum Name {
    Known(Call),
    /// From another architecture, or a newer kernel.
    Unknown(Box<str>),
}

impl Name {
    fn call(&self) -> Option<Call> {
        match self {
            Name::Known(call) => Some(*call),
            Name::Unknown(_) => None,
        }
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(match self {
            Name::Known(call) => call.name(),
            Name::Unknown(name) => name,
        })
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Name, D::Error> {
        deserializer.deserialize_str(NameVisitor)
    }
}

struct NameVisitor;

impl de::Visitor<'_> for NameVisitor {
    type Value = Name;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a system call's name, in lower case and without spaces")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<Name, E> {
        if let Some(call) = Call::find(name) {
            return Ok(Name::Known(call));
        }
        // Skipping "Ptrace" as unknown would leave ptrace open without a word.
        if !name
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        {
            return Err(E::invalid_value(de::Unexpected::Str(name), &self));
        }
        Ok(Name::Unknown(name.into()))
    }
}
