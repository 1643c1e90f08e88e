//! Reads audit records, and picks those of one container.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};

use crate::plan::seccomp::Abi;
use crate::runtime::state::audit::Mark;

pub const SECCOMP: u16 = 1326;
pub const LANDLOCK_ACCESS: u16 = 1423;
pub const LANDLOCK_DOMAIN: u16 = 1424;
/// The container decides how many different things it is refused.
const MOST_KINDS: usize = 1000;
const MOST_UNCLAIMED: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub kind: u16,
    /// In seconds since 1970.
    pub time: i64,
    /// Shared by the records of one event.
    pub serial: u64,
    pub body: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Refused {
    Access { blockers: String, object: String },
    Call { name: &'static str, program: String },
    ForeignCall { program: String },
}

impl Record {
    pub fn is_wanted(kind: u16) -> bool {
        matches!(kind, SECCOMP | LANDLOCK_ACCESS | LANDLOCK_DOMAIN)
    }

    /// From the kernel's `audit(SECONDS.MILLISECONDS:SERIAL): BODY`.
    pub fn parse(kind: u16, text: &str) -> Option<Self> {
        let (stamp, body) = text.strip_prefix("audit(")?.split_once("): ")?;
        // auditd appends its own reading of the fields after this byte.
        let body = body
            .split('\x1d')
            .next()?
            .trim_end_matches(['\0', '\n', ' ']);
        Self::is_wanted(kind).then_some(Self {
            kind,
            time: stamp.split_once('.')?.0.parse().ok()?,
            serial: stamp.split_once(':')?.1.parse().ok()?,
            body: body.into(),
        })
    }

    fn field(&self, name: &str) -> Option<&str> {
        let mut fields = self.body.split(' ');
        fields.find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
    }

    /// The kernel quotes a plain name, and writes any other in hexadecimal.
    fn name(&self, field: &str) -> Option<String> {
        let text = self.field(field)?;
        if text.starts_with('"') {
            return Some(text.trim_matches('"').into());
        }
        let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
        let bytes: Vec<u8> = text.as_bytes().chunks(2).map(byte).collect::<Option<_>>()?;
        Some(String::from_utf8_lossy(&bytes).into())
    }

    fn call(&self) -> Option<Refused> {
        let action = u32::from_str_radix(self.field("code")?.trim_start_matches("0x"), 16).ok()?;
        let refusals = [
            libc::SECCOMP_RET_KILL_PROCESS,
            libc::SECCOMP_RET_KILL_THREAD,
            libc::SECCOMP_RET_ERRNO,
            libc::SECCOMP_RET_TRAP,
        ];
        if !refusals.contains(&action) {
            return None;
        }
        let program = self.name("comm")?;
        let number = self.field("syscall")?.parse().ok();
        let is_native =
            u32::from_str_radix(self.field("arch")?, 16) == Ok(Abi::NATIVE.audit_arch());
        let call = Abi::NATIVE
            .calls()
            .find(|(_, known)| is_native && Some(*known) == number);
        Some(match call {
            Some((name, _)) => Refused::Call { name, program },
            None => Refused::ForeignCall { program },
        })
    }

    fn access(&self) -> Option<Refused> {
        let object = ["path", "name", "ocomm"]
            .iter()
            .find_map(|field| self.name(field));
        Some(Refused::Access {
            blockers: self.field("blockers")?.into(),
            object: object.unwrap_or_default(),
        })
    }
}

/// Counts one container's refusals, each once though several logs may hold it.
#[derive(Default)]
pub struct Tally {
    pub marks: Vec<Mark>,
    /// When the container was deleted.
    pub until: Option<i64>,
    pub counts: BTreeMap<Refused, u64>,
    /// How many refusals came after the limit on their kinds.
    pub uncounted: u64,
    domains: HashSet<String>,
    /// A domain's first refusal comes shortly before the record that says whose it is.
    unclaimed: VecDeque<Record>,
    seen: HashSet<u64>,
    hasher: RandomState,
}

impl Tally {
    pub fn new(marks: Vec<Mark>, until: Option<i64>) -> Self {
        Self {
            marks,
            until,
            ..Self::default()
        }
    }

    fn is_ours(&self, record: &Record) -> bool {
        let number = |name| record.field(name)?.parse::<i64>().ok();
        let (pid, session) = (number("pid"), number("ses"));
        // Records are stamped by a coarse clock, when the call begins.
        let mut started = self
            .marks
            .iter()
            .filter(|mark| mark.since - 1 <= record.time);
        self.until.is_none_or(|until| record.time <= until)
            && started.any(|mark| match (mark.session, session) {
                (Some(ours), Some(its)) => i64::from(ours) == its,
                _ => pid == Some(mark.pid.into()),
            })
    }

    /// Returns a refusal that is the first of its kind.
    pub fn add(&mut self, record: Record) -> Option<Refused> {
        let domain = record.field("domain").unwrap_or_default().to_owned();
        let (refused, record) = match record.kind {
            SECCOMP if self.is_ours(&record) => (record.call()?, record),
            LANDLOCK_ACCESS if self.domains.contains(&domain) => (record.access()?, record),
            LANDLOCK_ACCESS => {
                self.unclaimed.push_front(record);
                self.unclaimed.truncate(MOST_UNCLAIMED);
                return None;
            }
            LANDLOCK_DOMAIN if self.is_ours(&record) => {
                let is_its = |earlier: &&Record| earlier.field("domain") == Some(&domain);
                let first = self.unclaimed.iter().rfind(is_its).cloned();
                self.domains.insert(domain);
                return self.add(first?);
            }
            _ => return None,
        };
        if !self
            .seen
            .insert(self.hasher.hash_one((record.serial, &refused)))
        {
            return None;
        }
        if self.counts.len() >= MOST_KINDS && !self.counts.contains_key(&refused) {
            self.uncounted += 1;
            return None;
        }
        let count = self.counts.entry(refused.clone()).or_default();
        *count += 1;
        (*count == 1).then_some(refused)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tally(records: &[(u16, &str)]) -> Vec<(Refused, u64)> {
        let mark = Mark {
            pid: 40,
            session: Some(7),
            since: 100,
        };
        let mut tally = Tally::new(vec![mark], Some(200));
        for (kind, text) in records {
            tally.add(Record::parse(*kind, text).unwrap());
        }
        tally.counts.into_iter().collect()
    }

    #[test]
    fn a_domain_belongs_to_the_process_that_made_it_while_the_container_lived() {
        let found = tally(&[
            (
                LANDLOCK_ACCESS,
                "audit(150.1:1): domain=a blockers=fs.make_reg path=2F6120620A dev=\"x\" ino=2",
            ),
            (
                LANDLOCK_DOMAIN,
                "audit(150.1:1): domain=a status=allocated mode=enforcing pid=40 uid=0",
            ),
            (
                LANDLOCK_ACCESS,
                "audit(150.1:1): domain=a blockers=fs.make_reg path=2F6120620A dev=\"x\" ino=2",
            ),
            (
                LANDLOCK_ACCESS,
                "audit(151.1:2): domain=a blockers=fs.make_reg path=2F6120620A dev=\"x\" ino=2",
            ),
            (
                LANDLOCK_ACCESS,
                "audit(152.1:3): domain=b blockers=fs.make_reg path=\"/another\"",
            ),
            (
                LANDLOCK_DOMAIN,
                "audit(152.1:3): domain=b status=allocated mode=enforcing pid=41 uid=0",
            ),
            (
                LANDLOCK_ACCESS,
                "audit(300.1:4): domain=c blockers=fs.make_reg path=\"/later\"",
            ),
            (
                LANDLOCK_DOMAIN,
                "audit(300.1:4): domain=c status=allocated mode=enforcing pid=40 uid=0",
            ),
        ]);
        let refused = Refused::Access {
            blockers: "fs.make_reg".into(),
            object: "/a b\n".into(),
        };
        assert_eq!(found, [(refused, 2)]);
    }

    #[test]
    fn a_call_belongs_to_its_session_and_counts_only_if_it_was_refused() {
        let (arch, number) = (Abi::NATIVE.audit_arch(), Abi::NATIVE.number("bpf").unwrap());
        let call = |serial, session, code| {
            format!(
                "audit(150.1:{serial}): ses={session} pid=99 comm=\"a\" arch={arch:x} syscall={number} code={code}\x1dAUID=\"root\""
            )
        };
        let found = tally(&[
            (SECCOMP, &call(1, 7, "0x50000")),
            (SECCOMP, &call(2, 8, "0x50000")),
            (SECCOMP, &call(3, 7, "0x7ffc0000")),
        ]);
        assert_eq!(
            found,
            [(
                Refused::Call {
                    name: "bpf",
                    program: "a".into()
                },
                1
            )]
        );
    }
}
