//! Which devices a container may use.

mod program;

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, bail};
use oci_spec::runtime::{LinuxDeviceCgroup, LinuxDeviceType};

use super::layout::Version;
use super::{Cgroup, CgroupSpec, files};
use crate::spec::non_empty;
use crate::sys::bpf;

/// The values are the kernel's `BPF_DEVCG_DEV_*`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Block = 1,
    Char = 2,
}

/// A set of the kernel's `BPF_DEVCG_ACC_*` bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Access(u32);

impl Access {
    const LETTERS: [(char, u32); 3] = [('r', 2), ('w', 4), ('m', 1)];
    const MKNOD: Access = Access(1);
    const ALL: Access = Access(7);

    /// Like runc, it skips other letters.
    fn parse(text: &str) -> Access {
        let given = Self::LETTERS.iter().filter(|it| text.contains(it.0));
        Access(given.map(|it| it.1).sum())
    }
}

impl fmt::Display for Access {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut given = Self::LETTERS.iter().filter(|it| self.0 & it.1 != 0);
        given.try_for_each(|it| write!(out, "{}", it.0))
    }
}

/// Devices of one kind. `None` is any number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern {
    pub kind: Kind,
    pub major: Option<u32>,
    pub minor: Option<u32>,
}

impl Pattern {
    /// The other patterns that match all that this one does.
    fn wider(self) -> impl Iterator<Item = Pattern> {
        [(None, None), (self.major, None), (None, self.minor)]
            .into_iter()
            .map(move |(major, minor)| Pattern {
                major,
                minor,
                ..self
            })
            .filter(move |wider| *wider != self)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let number = |it: Option<u32>| it.map_or("*".into(), |it| it.to_string());
        let kind = if self.kind == Kind::Block { 'b' } else { 'c' };
        write!(out, "{kind} {}:{}", number(self.major), number(self.minor))
    }
}

/// The character devices that runc allows every container. A device of the spec's own at the same
/// path takes the allowance away.
const ALWAYS_ALLOWED: [(Option<&str>, u32, Option<u32>); 9] = [
    (Some("/dev/null"), 1, Some(3)),
    (Some("/dev/zero"), 1, Some(5)),
    (Some("/dev/full"), 1, Some(7)),
    (Some("/dev/random"), 1, Some(8)),
    (Some("/dev/urandom"), 1, Some(9)),
    (Some("/dev/tty"), 5, Some(0)),
    (None, 5, Some(2)),    // ptmx
    (None, 10, Some(200)), // tun
    (None, 136, None),     // pts
];

/// The outcome of a list of rules, in the model of cgroup v1: a default, and exceptions to it.
#[derive(Debug, Default)]
pub struct DeviceRules {
    pub allow_by_default: bool,
    exceptions: BTreeMap<Pattern, Access>,
}

impl DeviceRules {
    pub fn new(spec: &CgroupSpec) -> Result<DeviceRules> {
        let mut rules = DeviceRules::default();
        let given = spec.resources.and_then(|it| it.devices().as_deref());
        for (index, rule) in given.unwrap_or_default().iter().enumerate() {
            rules
                .apply_spec(rule)
                .with_context(|| format!("linux.resources.devices[{index}]"))?;
        }
        for kind in [Kind::Char, Kind::Block] {
            let (major, minor) = (None, None);
            rules.apply(true, Pattern { kind, major, minor }, Access::MKNOD)?;
        }
        for (path, major, minor) in ALWAYS_ALLOWED {
            let mut own = spec.devices.iter().map(|it| it.path().to_str());
            if path.is_none() || !own.any(|own| own == path) {
                let (kind, major) = (Kind::Char, Some(major));
                rules.apply(true, Pattern { kind, major, minor }, Access::ALL)?;
            }
        }
        Ok(rules)
    }

    fn apply_spec(&mut self, rule: &LinuxDeviceCgroup) -> Result<()> {
        // The spec lets a rule leave it out, and gives that no meaning. Only a denial can take "all".
        let access = non_empty(rule.access()).or((!rule.allow()).then_some("rwm"));
        let access = access.context("device access cannot be empty")?;
        let kind = match rule.typ().unwrap_or_default() {
            LinuxDeviceType::B => Kind::Block,
            LinuxDeviceType::C => Kind::Char,
            // As in the kernel, this starts afresh whatever its numbers and access are.
            LinuxDeviceType::A => {
                self.allow_by_default = rule.allow();
                self.exceptions.clear();
                return Ok(());
            }
            other => bail!("invalid cgroup device type {:?}", other.as_str()),
        };
        let number = |given: Option<i64>| {
            let number = given.filter(|&it| it != -1);
            number
                .map(|it| u32::try_from(it).with_context(|| format!("invalid device number {it}")))
                .transpose()
        };
        let (major, minor) = (number(rule.major())?, number(rule.minor())?);
        self.apply(
            rule.allow(),
            Pattern { kind, major, minor },
            Access::parse(access),
        )
    }

    fn apply(&mut self, allow: bool, pattern: Pattern, access: Access) -> Result<()> {
        let before = self.excepted(pattern);
        let after = if allow == self.allow_by_default {
            // The kernel would accept such a rule and ignore it.
            if let Some(wider) = pattern
                .wider()
                .find(|&it| self.excepted(it) & access.0 != 0)
            {
                bail!(
                    "rule \"{pattern} {access}\" cannot punch a hole in the wildcard rule \"{wider}\""
                );
            }
            before & !access.0
        } else {
            before | access.0
        };
        self.exceptions.insert(pattern, Access(after));
        Ok(())
    }

    fn excepted(&self, pattern: Pattern) -> u32 {
        self.exceptions.get(&pattern).map_or(0, |access| access.0)
    }

    /// The exceptions that make a difference, sorted by kind.
    pub fn exceptions(&self) -> impl Iterator<Item = (Pattern, Access)> {
        let all = self
            .exceptions
            .iter()
            .map(|(pattern, access)| (*pattern, *access));
        all.filter(|(pattern, access)| {
            access.0 != 0 && pattern.wider().all(|it| access.0 & !self.excepted(it) != 0)
        })
    }

    pub fn may_forbid_mknod(&self) -> bool {
        self.allow_by_default && self.exceptions().any(|it| it.1.0 & Access::MKNOD.0 != 0)
    }

    fn write_v1(&self, dir: &Path) -> Result<()> {
        let (mut default, mut other) = ("devices.deny", "devices.allow");
        if self.allow_by_default {
            (default, other) = (other, default);
        }
        files::write(&dir.join(default), "a")?;
        let lines = self
            .exceptions()
            .map(|(pattern, access)| format!("{pattern} {access}\n"));
        files::write(&dir.join(other), &lines.collect::<String>())
    }

    fn attach_v2(&self, dir: &Path, replace: bool) -> Result<()> {
        let cgroup = File::open(dir)?;
        let mut stale = Vec::new();
        if replace {
            stale = bpf::attached_device_programs(cgroup.as_fd()).context("list BPF programs")?;
        }
        if !self.allow_by_default || self.exceptions().next().is_some() {
            let program = bpf::load_device_program(&program::compile(self)?);
            let program = program.context("load the BPF program")?;
            bpf::attach_device_program(cgroup.as_fd(), program.as_fd())
                .context("attach the BPF program")?;
        }
        for program in stale {
            bpf::detach_device_program(cgroup.as_fd(), program.as_fd())
                .context("detach an earlier BPF program")?;
        }
        Ok(())
    }
}

impl Cgroup {
    pub(super) fn restrict_devices(&self, rules: &DeviceRules) -> Result<()> {
        let Some(dir) = self.dir("devices") else {
            return Ok(());
        };
        let result = match self.version {
            Version::V1 => rules.write_v1(dir),
            Version::V2 => rules.attach_v2(dir, self.reused && self.unit.is_none()),
        };
        match result {
            // Only the host's root may set device rules, and only it can make device nodes.
            Err(error) if files::is_denied(&error) && !is_host_root() => {
                log::debug!("going without device rules: {error:#}");
                Ok(())
            }
            result => result.with_context(|| format!("set device rules on {}", dir.display())),
        }
    }
}

fn is_host_root() -> bool {
    let is_whole = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
    crate::support::caller::is_root()
        && files::read("/proc/self/uid_map".as_ref()).map_or(true, is_whole)
}

#[cfg(test)]
mod tests;
