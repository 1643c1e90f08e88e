//! One profile, sorted by call, with the meaning that runc and libseccomp give it.

use std::borrow::Cow;
use std::cmp::Reverse;

use anyhow::{Context, Result, bail, ensure};
use oci_spec::runtime::{LinuxSeccomp, LinuxSeccompArg, LinuxSeccompOperator};

use super::calls::{Abi, Call, CallSet, FIRST_PRIVATE_ROW};
use super::verdict::Verdict;

/// Bounds the work spent on a profile that cannot fit the kernel anyway.
const MAX_CLAUSES: usize = 32_768;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operator {
    Equal,
    NotEqual,
    MaskedEqual(u64),
    Below,
    AtMost,
    AtLeast,
    Above,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Condition {
    pub argument: u8,
    pub operator: Operator,
    pub value: u64,
}

impl Condition {
    pub const fn new(argument: u8, operator: Operator, value: u64) -> Condition {
        Condition {
            argument,
            operator,
            value,
        }
    }

    fn parse(arg: &LinuxSeccompArg) -> Result<Condition> {
        ensure!(
            arg.index() < 6,
            "argument index {} is not between 0 and 5",
            arg.index()
        );
        let (operator, value) = match arg.op() {
            LinuxSeccompOperator::ScmpCmpEq => (Operator::Equal, arg.value()),
            LinuxSeccompOperator::ScmpCmpNe => (Operator::NotEqual, arg.value()),
            LinuxSeccompOperator::ScmpCmpLt => (Operator::Below, arg.value()),
            LinuxSeccompOperator::ScmpCmpLe => (Operator::AtMost, arg.value()),
            LinuxSeccompOperator::ScmpCmpGe => (Operator::AtLeast, arg.value()),
            LinuxSeccompOperator::ScmpCmpGt => (Operator::Above, arg.value()),
            LinuxSeccompOperator::ScmpCmpMaskedEq => {
                let mask = arg.value();
                (
                    Operator::MaskedEqual(mask),
                    arg.value_two().unwrap_or(0) & mask,
                )
            }
        };
        Ok(Condition::new(arg.index() as u8, operator, value))
    }

    fn holds(&self, args: [u64; 6]) -> bool {
        let argument = args[usize::from(self.argument)];
        match self.operator {
            Operator::Equal => argument == self.value,
            Operator::NotEqual => argument != self.value,
            Operator::MaskedEqual(mask) => argument & mask == self.value,
            Operator::Below => argument < self.value,
            Operator::AtMost => argument <= self.value,
            Operator::AtLeast => argument >= self.value,
            Operator::Above => argument > self.value,
        }
    }

    /// libseccomp tries later arguments first, equality before ranges, and tighter ranges first.
    fn precedence(&self) -> impl Ord + use<> {
        let (kind, value) = match self.operator {
            Operator::Equal | Operator::NotEqual | Operator::MaskedEqual(_) => (0, !self.value),
            Operator::Below | Operator::AtMost => (1, self.value),
            Operator::AtLeast | Operator::Above => (2, !self.value),
        };
        (Reverse(self.argument), kind, value, self.operator)
    }
}

/// A verdict for one call when all of the conditions hold.
#[derive(Clone, Debug)]
pub struct Clause {
    pub call: Call,
    /// In the order of the arguments, at most one for each.
    pub conditions: Vec<Condition>,
    pub verdict: Verdict,
}

impl Clause {
    fn holds(&self, args: [u64; 6]) -> bool {
        self.conditions
            .iter()
            .all(|condition| condition.holds(args))
    }
}

/// What a profile does with one call: the first clause that matches, or else `otherwise`.
pub struct Decision<'a> {
    pub clauses: Cow<'a, [Clause]>,
    pub otherwise: Verdict,
}

pub struct Rules {
    pub default: Verdict,
    /// The calls in rules that allow, and in all other rules, whether or not they have an effect.
    pub allowing: CallSet,
    pub restricting: CallSet,
    /// A call that has rules on its arguments cannot be reached through `socketcall` or `ipc`,
    /// where those are in memory. libseccomp lets it through unchecked.
    pub closes_multiplexers: bool,
    unconditional: [Option<Verdict>; Call::LIMIT],
    conditional: CallSet,
    clauses: Vec<Clause>,
    /// Every rule that does not allow, as it was written, whether or not it has an effect.
    restrictions: Vec<Clause>,
}

impl Rules {
    /// Follow with `add` for each rule, then `finish`.
    pub fn new(default: Verdict) -> Rules {
        Rules {
            default,
            allowing: CallSet::default(),
            restricting: CallSet::default(),
            closes_multiplexers: false,
            unconditional: [None; _],
            conditional: CallSet::default(),
            clauses: Vec::new(),
            restrictions: Vec::new(),
        }
    }

    pub fn from_oci(profile: &LinuxSeccomp) -> Result<Rules> {
        let default = Verdict::of(profile.default_action(), profile.default_errno_ret())?;
        // The listener's number reaches the runtime by a write, which nobody could answer yet.
        ensure!(
            default != Verdict::Notify,
            "SCMP_ACT_NOTIFY cannot be used as default action"
        );
        let mut rules = Rules::new(default);
        for (position, rule) in profile.syscalls().iter().flatten().enumerate() {
            let place = || format!("rule {}", position + 1);
            let verdict = Verdict::of(rule.action(), rule.errno_ret()).with_context(place)?;
            if verdict == Verdict::Notify && rule.names().iter().any(|name| name == "write") {
                bail!("SCMP_ACT_NOTIFY cannot be used for the write syscall");
            }
            ensure!(
                !rule.names().iter().any(String::is_empty),
                "{} has an empty name",
                place()
            );
            let calls = rule.names().iter().filter_map(|name| Call::find(name));
            let args = rule.args().as_deref().unwrap_or_default();
            rules.add(calls, args, verdict).with_context(place)?;
        }
        rules.finish()
    }

    pub fn add(
        &mut self,
        calls: impl Iterator<Item = Call>,
        args: &[LinuxSeccompArg],
        verdict: Verdict,
    ) -> Result<()> {
        let mut conditions = args
            .iter()
            .map(Condition::parse)
            .collect::<Result<Vec<_>>>()?;
        conditions.sort_by_key(|condition| condition.argument);
        // If an argument comes twice, runc takes every condition as a rule of its own.
        let repeats = conditions
            .windows(2)
            .any(|pair| pair[0].argument == pair[1].argument);
        if !repeats {
            // To libseccomp an empty mask is no condition, which can leave the rule without any.
            conditions.retain(|condition| condition.operator != Operator::MaskedEqual(0));
        }
        for call in calls {
            if repeats {
                conditions
                    .chunks(1)
                    .try_for_each(|one| self.add_clause(call, one, verdict))?;
            } else {
                self.add_clause(call, &conditions, verdict)?;
            }
        }
        Ok(())
    }

    pub fn add_clause(&mut self, call: Call, when: &[Condition], verdict: Verdict) -> Result<()> {
        let clause = || Clause {
            call,
            conditions: when.to_vec(),
            verdict,
        };
        if verdict.allows() {
            self.allowing.insert(call);
        } else {
            self.restricting.insert(call);
            self.restrictions.push(clause());
        }
        // The first rule without conditions overrides all others for its call, earlier or later.
        if when.is_empty() {
            if verdict != self.default {
                self.unconditional[call.index()].get_or_insert(verdict);
            }
            return Ok(());
        }
        ensure!(
            self.clauses.len() < MAX_CLAUSES,
            "the profile is too large: it has more than {MAX_CLAUSES} rules on arguments"
        );
        self.clauses.push(clause());
        Ok(())
    }

    pub fn finish(mut self) -> Result<Rules> {
        // runc drops a rule that repeats the default, so it makes no exception to another rule.
        self.clauses.retain(|clause| {
            clause.verdict != self.default && self.unconditional[clause.call.index()].is_none()
        });
        sort(&mut self.clauses);
        let same_case = |a: &Clause, b: &Clause| a.call == b.call && a.conditions == b.conditions;
        self.clauses
            .dedup_by(|a, b| same_case(a, b) && a.verdict == b.verdict);
        if let Some(pair) = self
            .clauses
            .windows(2)
            .find(|pair| same_case(&pair[0], &pair[1]))
        {
            let name = pair[0].call.name();
            bail!(
                "two rules for {name} have the same conditions and different actions; remove one"
            );
        }
        self.clauses
            .iter()
            .for_each(|clause| self.conditional.insert(clause.call));
        Ok(self)
    }

    /// Allows `call`, whatever the profile said.
    pub fn lift(&mut self, call: Call) {
        self.unconditional[call.index()] = Some(Verdict::Allow);
    }

    /// Judges `call` as if `flags` were clear in its first argument.
    pub fn ignore_flags(&mut self, call: Call, flags: u64) {
        self.clauses
            .retain_mut(|clause| match clause.conditions.first_mut() {
                Some(Condition {
                    argument: 0,
                    operator: Operator::MaskedEqual(mask),
                    value,
                }) if clause.call == call => {
                    *mask &= !flags;
                    *value & flags == 0
                }
                _ => true,
            });
    }

    /// What the rules say, for a call that is not newer than the profile.
    pub fn verdict(&self, call: Call, args: [u64; 6]) -> Verdict {
        self.unconditional[call.index()]
            .or_else(|| Some(self.clauses(call).iter().find(|it| it.holds(args))?.verdict))
            .unwrap_or(self.default)
    }

    /// The verdicts of the written rules that restrict this use of `call`, even if only as the default does.
    pub fn restrictions(&self, call: Call, args: [u64; 6]) -> impl Iterator<Item = Verdict> {
        let matching = self
            .restrictions
            .iter()
            .filter(move |it| it.call == call && it.holds(args));
        matching.map(|clause| clause.verdict)
    }

    /// Whether some rule in force allows `call`, if only with certain arguments.
    pub fn may_allow(&self, call: Call) -> bool {
        match self.unconditional[call.index()] {
            Some(verdict) => verdict.allows(),
            None => self.clauses(call).iter().any(|it| it.verdict.allows()),
        }
    }

    fn clauses(&self, call: Call) -> &[Clause] {
        if !self.conditional.contains(call) {
            return &[];
        }
        let start = self.clauses.partition_point(|clause| clause.call < call);
        let end = self.clauses.partition_point(|clause| clause.call <= call);
        &self.clauses[start..end]
    }

    pub fn for_abi(&self, abi: Abi) -> AbiRules<'_> {
        let named = self.allowing.union(self.restricting);
        let newest = abi.rows().rev().find(|&(row, call)| {
            (1..FIRST_PRIVATE_ROW).contains(&row) && call.is_some_and(|call| named.contains(call))
        });
        let permissive = matches!(
            self.default,
            Verdict::Allow | Verdict::Log | Verdict::Trace(_)
        );
        let first_unknown_row = match newest {
            Some((row, _)) if !permissive => row + 1,
            _ => usize::MAX,
        };
        AbiRules {
            rules: self,
            abi,
            first_unknown_row,
        }
    }

    /// i386 also reaches these calls through one call whose first argument picks the operation.
    fn multiplexed(&self, call: Call, operations: &[(u64, Call)]) -> Vec<Clause> {
        let mut clauses = self.clauses(call).to_vec();
        for &(number, operation) in operations {
            let conditional = self.clauses(operation);
            let cases = match self.unconditional[operation.index()] {
                Some(verdict) => vec![(&[][..], verdict)],
                None if self.closes_multiplexers && !conditional.is_empty() => {
                    vec![(&[][..], Verdict::ENOSYS)]
                }
                None => conditional
                    .iter()
                    .map(|clause| (&clause.conditions[..], clause.verdict))
                    .collect(),
            };
            for (conditions, verdict) in cases {
                let others = conditions.iter().copied().filter(|it| it.argument != 0);
                let picks = Condition::new(0, Operator::Equal, number);
                let conditions = [picks].into_iter().chain(others).collect();
                clauses.push(Clause {
                    call,
                    conditions,
                    verdict,
                });
            }
        }
        sort(&mut clauses);
        clauses
    }
}

fn sort(clauses: &mut [Clause]) {
    fn order(clause: &Clause) -> impl Iterator<Item = impl Ord> {
        clause.conditions.iter().map(Condition::precedence)
    }
    clauses.sort_unstable_by(|a, b| {
        a.call
            .cmp(&b.call)
            .then_with(|| order(a).cmp(order(b)))
            .then(a.verdict.cmp(&b.verdict))
    });
}

/// A profile as it applies to one ABI.
pub struct AbiRules<'a> {
    rules: &'a Rules,
    abi: Abi,
    /// Calls from here on are newer than the profile, and get ENOSYS so that programs fall back.
    first_unknown_row: usize,
}

impl<'a> AbiRules<'a> {
    /// The verdict on a row, unless it may depend on arguments.
    pub fn constant(&self, row: usize, call: Option<Call>) -> Option<Verdict> {
        let Some(call) = call else {
            return Some(self.unlisted(row, None));
        };
        self.rules.unconditional[call.index()].or_else(|| {
            let depends = self.rules.conditional.contains(call) || self.operations(call).is_some();
            let verdict = self.unlisted(row, Some(call));
            (!depends || verdict != self.rules.default).then_some(verdict)
        })
    }

    pub fn decide(&self, row: usize, call: Option<Call>) -> Decision<'a> {
        let (clauses, otherwise) = match (self.constant(row, call), call) {
            (None, Some(call)) => match self.operations(call) {
                Some(operations) => (self.rules.multiplexed(call, operations).into(), None),
                None => (self.rules.clauses(call).into(), None),
            },
            (constant, _) => (Cow::default(), constant),
        };
        Decision {
            clauses,
            otherwise: otherwise.unwrap_or(self.rules.default),
        }
    }

    fn unlisted(&self, row: usize, call: Option<Call>) -> Verdict {
        let private = row >= FIRST_PRIVATE_ROW && call.is_some();
        if row >= self.first_unknown_row && !private {
            Verdict::ENOSYS
        } else {
            self.rules.default
        }
    }

    fn operations(&self, call: Call) -> Option<&'static [(u64, Call)]> {
        match (self.abi, call) {
            (Abi::X86, SOCKETCALL) => Some(&SOCKET_OPERATIONS),
            (Abi::X86, IPC) => Some(&IPC_OPERATIONS),
            _ => None,
        }
    }
}

macro_rules! operations {
    ($($number:literal $name:ident),*) => { [$(($number, Call::named(stringify!($name)))),*] };
}

const SOCKETCALL: Call = Call::named("socketcall");
const SOCKET_OPERATIONS: [(u64, Call); 20] = operations![
    1 socket, 2 bind, 3 connect, 4 listen, 5 accept, 6 getsockname, 7 getpeername, 8 socketpair,
    9 send, 10 recv, 11 sendto, 12 recvfrom, 13 shutdown, 14 setsockopt, 15 getsockopt,
    16 sendmsg, 17 recvmsg, 18 accept4, 19 recvmmsg, 20 sendmmsg
];
const IPC: Call = Call::named("ipc");
const IPC_OPERATIONS: [(u64, Call); 12] = operations![
    1 semop, 2 semget, 3 semctl, 4 semtimedop, 11 msgsnd, 12 msgrcv, 13 msgget, 14 msgctl,
    21 shmat, 22 shmdt, 23 shmget, 24 shmctl
];
