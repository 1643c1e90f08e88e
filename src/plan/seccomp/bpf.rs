//! Classic BPF: writes a decision graph as a program, and runs one.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD,
    BPF_RET, BPF_W,
};
use seccompiler::sock_filter;

use super::graph::{Branch, Node, Test};
use super::verdict::Verdict;

const MAX_INSTRUCTIONS: usize = libc::BPF_MAXINSNS as usize;
/// A conditional jump skips at most 255 instructions, and its other target may need a relay.
const REACH: usize = 254;

const LOAD: u16 = (BPF_LD | BPF_W | BPF_ABS) as u16;
const AND: u16 = (BPF_ALU | BPF_AND) as u16;
const JUMP: u16 = (BPF_JMP | BPF_JA) as u16;
const IF_EQUAL: u16 = (BPF_JMP | BPF_JEQ) as u16;
const IF_ABOVE: u16 = (BPF_JMP | BPF_JGT) as u16;
const IF_AT_LEAST: u16 = (BPF_JMP | BPF_JGE) as u16;
const IF_ANY_BIT: u16 = (BPF_JMP | BPF_JSET) as u16;
const RETURN: u16 = BPF_RET as u16;

/// A branch as instructions: load `word`, perhaps mask it, and jump.
struct Steps {
    word: u8,
    mask: Option<u32>,
    code: u16,
    operand: u32,
    targets: [Node; 2],
}

impl Steps {
    fn of(&Branch { test, yes, no }: &Branch) -> Steps {
        let (word, mask, code, operand, targets) = match test {
            Test::AtLeast { word, value } => (word, None, IF_AT_LEAST, value, [yes, no]),
            Test::Equal {
                word,
                mask: u32::MAX,
                value,
            } => (word, None, IF_EQUAL, value, [yes, no]),
            Test::Equal {
                word,
                mask,
                value: 0,
            } => (word, None, IF_ANY_BIT, mask, [no, yes]),
            Test::Equal { word, mask, .. } if mask.is_power_of_two() => {
                (word, None, IF_ANY_BIT, mask, [yes, no])
            }
            Test::Equal { word, mask, value } => (word, Some(mask), IF_EQUAL, value, [yes, no]),
        };
        Steps {
            word,
            mask,
            code,
            operand,
            targets,
        }
    }

    /// How many instructions must run before the jump, given what `previous` left loaded.
    fn lead_in(&self, previous: Option<&Steps>) -> usize {
        let masking = usize::from(self.mask.is_some());
        match previous.filter(|previous| previous.word == self.word) {
            Some(previous) if previous.mask == self.mask => 0,
            Some(previous) if previous.mask.is_none() => masking,
            _ => masking + 1,
        }
    }
}

/// Writes the program last instruction first, so that every target is placed before its jump.
/// A position counts from the end.
#[derive(Default)]
struct Writer {
    reversed: Vec<sock_filter>,
    returns: BTreeMap<Verdict, usize>,
    /// For a distant position, the latest unconditional jump to it.
    relays: BTreeMap<usize, usize>,
}

impl Writer {
    fn put(&mut self, code: u16, k: u32) -> usize {
        self.reversed.push(sock_filter {
            code,
            jt: 0,
            jf: 0,
            k,
        });
        self.reversed.len() - 1
    }

    fn distance(&self, position: usize) -> usize {
        self.reversed.len() - position - 1
    }

    fn nearby_return(&mut self, verdict: Verdict) -> usize {
        match self.returns.get(&verdict) {
            Some(&position) if self.distance(position) <= REACH => position,
            _ => {
                let position = self.put(RETURN, verdict.to_bits());
                self.returns.insert(verdict, position);
                position
            }
        }
    }

    fn nearby(&mut self, position: usize) -> usize {
        let nearest = self.relays.get(&position).copied().unwrap_or(position);
        if self.distance(nearest) <= REACH {
            return nearest;
        }
        let relay = self.put(JUMP, self.distance(position) as u32);
        self.relays.insert(position, relay);
        relay
    }
}

pub fn assemble(branches: &[Branch], root: Node) -> Result<Vec<sock_filter>> {
    let mut writer = Writer {
        reversed: Vec::with_capacity(256),
        ..Writer::default()
    };
    let root = match root {
        Node::Branch(index) => index as usize,
        Node::Return(verdict) => {
            writer.nearby_return(verdict);
            return Ok(writer.reversed);
        }
    };
    let steps: Vec<Steps> = branches[..=root].iter().map(Steps::of).collect();

    // The longest lead-in that any way into a branch needs; none if nothing leads there.
    let mut lead_ins = vec![None; steps.len()];
    lead_ins[root] = Some(steps[root].lead_in(None));
    for (index, from) in steps.iter().enumerate().rev() {
        for target in from.targets {
            if let (Node::Branch(to), Some(_)) = (target, lead_ins[index]) {
                let to = to as usize;
                lead_ins[to] = lead_ins[to].max(Some(steps[to].lead_in(Some(from))));
            }
        }
    }

    let mut jumps = vec![0; steps.len()];
    for (index, from) in steps.iter().enumerate() {
        let Some(lead_in) = lead_ins[index] else {
            continue;
        };
        let targets = from.targets.map(|target| match target {
            Node::Return(verdict) => writer.nearby_return(verdict),
            Node::Branch(to) => {
                writer.nearby(jumps[to as usize] + steps[to as usize].lead_in(Some(from)))
            }
        });
        let [jt, jf] = targets.map(|position| writer.distance(position) as u8);
        jumps[index] = writer.reversed.len();
        writer.reversed.push(sock_filter {
            code: from.code,
            jt,
            jf,
            k: from.operand,
        });
        let mask = from.mask.map(|mask| (AND, mask));
        for (code, operand) in mask
            .into_iter()
            .chain([(LOAD, from.word.into())])
            .take(lead_in)
        {
            writer.put(code, operand);
        }
        ensure!(
            writer.reversed.len() <= MAX_INSTRUCTIONS,
            "the profile is too large: the kernel takes {MAX_INSTRUCTIONS} instructions; \
             use fewer rules on arguments"
        );
    }
    writer.reversed.reverse();
    Ok(writer.reversed)
}

/// Runs a filter on one call. `None` if it ends without a verdict, or uses an instruction
/// beyond the loads, masks and comparisons with constants that seccomp compilers write.
pub fn run(program: &[sock_filter], arch: u32, number: u32, args: [u64; 6]) -> Option<Verdict> {
    let (mut next, mut accumulator) = (0, 0);
    loop {
        let &sock_filter { code, jt, jf, k } = program.get(next)?;
        let skip = |taken: bool| usize::from(if taken { jt } else { jf });
        next += 1;
        match code {
            LOAD if k == 0 => accumulator = number,
            LOAD if k == 4 => accumulator = arch,
            LOAD => {
                let argument = args.get(k.checked_sub(16)? as usize / 8)?;
                accumulator = (argument >> (k % 8 * 8)) as u32;
            }
            AND => accumulator &= k,
            JUMP => next += k as usize,
            IF_EQUAL => next += skip(accumulator == k),
            IF_ABOVE => next += skip(accumulator > k),
            IF_AT_LEAST => next += skip(accumulator >= k),
            IF_ANY_BIT => next += skip(accumulator & k != 0),
            RETURN => return Some(Verdict::from_bits(k)),
            _ => return None,
        }
    }
}
