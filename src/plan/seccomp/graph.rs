//! A decision graph over the 32-bit words of `seccomp_data`, in which equal tails are one node.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, DefaultHasher};

use super::rules::{Condition, Operator};
use super::verdict::Verdict;

/// Byte offsets in `seccomp_data`.
pub const NUMBER: u8 = 0;
pub const ARCH: u8 = 4;
const ARGUMENTS: u8 = 16;

/// How many settled tests one jump may skip. Any limit is correct; this one keeps the work linear.
const MAX_SKIPS: usize = 32;
/// How many single numbers are tested one after another before the search splits a range.
const MAX_EXCEPTIONS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Return(Verdict),
    /// An index into `Graph::branches`.
    Branch(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Test {
    Equal { word: u8, mask: u32, value: u32 },
    AtLeast { word: u8, value: u32 },
}

impl Test {
    pub fn equal(word: u8, value: u32) -> Test {
        Test::Equal {
            word,
            mask: u32::MAX,
            value,
        }
    }

    /// Its outcome, where `fact` is known to have come out as `held`.
    fn given(self, (fact, held): (Test, bool)) -> Option<bool> {
        if self == fact {
            return Some(held);
        }
        let (
            Test::Equal {
                word: known_word,
                mask: known,
                value: bits,
            },
            true,
        ) = (fact, held)
        else {
            return None;
        };
        match self {
            Test::Equal { word, mask, value } if word == known_word => {
                if (value ^ bits) & mask & known != 0 {
                    Some(false)
                } else {
                    (mask & !known == 0).then_some(true)
                }
            }
            Test::AtLeast { word, value } if word == known_word && known == u32::MAX => {
                Some(bits >= value)
            }
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Branch {
    pub test: Test,
    pub yes: Node,
    pub no: Node,
}

#[derive(Default)]
pub struct Graph {
    /// A branch comes after the branches that it leads to.
    pub branches: Vec<Branch>,
    shared: HashMap<Branch, Node, BuildHasherDefault<DefaultHasher>>,
    /// Tests that hold wherever the node under construction is reached.
    facts: Vec<Test>,
}

impl Graph {
    pub fn push(&mut self, test: Test, yes: Node, no: Node) -> Node {
        self.branches.push(Branch { test, yes, no });
        Node::Branch(self.branches.len() as u32 - 1)
    }

    /// Goes to `yes` if all conditions hold. Unless `wide`, only their low halves count.
    pub fn all(&mut self, conditions: &[Condition], wide: bool, yes: Node, no: Node) -> Node {
        let Some((condition, rest)) = conditions.split_first() else {
            return yes;
        };
        let width = if wide { u64::MAX } else { u32::MAX.into() };
        let word = ARGUMENTS + 8 * condition.argument;
        let value = condition.value & width;
        let mask = match condition.operator {
            Operator::MaskedEqual(mask) => mask & width,
            _ => width,
        };
        // The low half goes first: it tells values apart, so the test of the high half is shared.
        let low = Test::Equal {
            word,
            mask: mask as u32,
            value: value as u32,
        };
        let high = Test::Equal {
            word: word + 4,
            mask: high_half(mask),
            value: high_half(value),
        };

        if let Operator::Equal | Operator::MaskedEqual(_) = condition.operator {
            self.facts.extend([low, high]);
            let rest = self.all(rest, wide, yes, no);
            self.facts.pop();
            let rest = self.branch(high, rest, no);
            self.facts.pop();
            return self.branch(low, rest, no);
        }
        let yes = self.all(rest, wide, yes, no);
        match condition.operator {
            Operator::Above if value == width => no,
            Operator::AtMost if value == width => yes,
            Operator::AtLeast => self.at_least(word, value, wide, yes, no),
            Operator::Below => self.at_least(word, value, wide, no, yes),
            Operator::Above => self.at_least(word, value + 1, wide, yes, no),
            Operator::AtMost => self.at_least(word, value + 1, wide, no, yes),
            _ => {
                let low_is_equal = self.branch(high, no, yes);
                self.branch(low, low_is_equal, yes)
            }
        }
    }

    fn at_least(&mut self, word: u8, value: u64, wide: bool, yes: Node, no: Node) -> Node {
        let mut high_at_least = |value| match value {
            Some(value) if wide || value == 0 => self.branch(
                Test::AtLeast {
                    word: word + 4,
                    value,
                },
                yes,
                no,
            ),
            _ => no,
        };
        let low_reaches = high_at_least(Some(high_half(value)));
        if value as u32 == 0 {
            return low_reaches;
        }
        let low_falls_short = high_at_least(high_half(value).checked_add(1));
        self.branch(
            Test::AtLeast {
                word,
                value: value as u32,
            },
            low_reaches,
            low_falls_short,
        )
    }

    fn branch(&mut self, test: Test, yes: Node, no: Node) -> Node {
        if let Test::Equal { mask: 0, .. } | Test::AtLeast { value: 0, .. } = test {
            return yes;
        }
        let yes = self.skip_settled(yes, (test, true));
        let no = self.skip_settled(no, (test, false));
        if yes == no {
            return yes;
        }
        let branch = Branch { test, yes, no };
        *self.shared.entry(branch).or_insert_with(|| {
            self.branches.push(branch);
            Node::Branch(self.branches.len() as u32 - 1)
        })
    }

    /// Follows `node` past the tests whose outcome is already known.
    fn skip_settled(&self, mut node: Node, latest: (Test, bool)) -> Node {
        for _ in 0..MAX_SKIPS {
            let Node::Branch(index) = node else { break };
            let Branch { test, yes, no } = self.branches[index as usize];
            let earlier = || self.facts.iter().find_map(|&fact| test.given((fact, true)));
            match test.given(latest).or_else(earlier) {
                Some(outcome) => node = if outcome { yes } else { no },
                None => break,
            }
        }
        node
    }

    /// Searches for the call's number among `runs`, which start at zero and ascend.
    ///
    /// It only compares the number with constants. The kernel can evaluate that ahead of time,
    /// and then never runs the program for a call that is always allowed.
    pub fn search(&mut self, runs: &[Run]) -> Node {
        let mut spans = Vec::with_capacity(runs.len());
        let mut rest = runs;
        while !rest.is_empty() {
            let (span, tail) = rest.split_at(span_length(rest));
            spans.push(span);
            rest = tail;
        }
        self.bisect(&spans)
    }

    fn bisect(&mut self, spans: &[&[Run]]) -> Node {
        match spans {
            [] => Node::Return(Verdict::KillProcess),
            [span] => {
                let usual = span[0].node;
                span.iter()
                    .filter(|run| run.node != usual)
                    .fold(usual, |others, run| {
                        self.push(Test::equal(NUMBER, run.start), run.node, others)
                    })
            }
            _ => {
                let (lower, upper) = spans.split_at(spans.len() / 2);
                let test = Test::AtLeast {
                    word: NUMBER,
                    value: upper[0][0].start,
                };
                let (yes, no) = (self.bisect(upper), self.bisect(lower));
                self.push(test, yes, no)
            }
        }
    }
}

/// The numbers from `start` up to the next run, which all lead to `node`.
#[derive(Clone, Copy)]
pub struct Run {
    pub start: u32,
    pub node: Node,
}

/// How many runs count as the first one with exceptions.
/// A single number inside a range takes one instruction that way, and two as a range of its own.
fn span_length(runs: &[Run]) -> usize {
    let (mut length, mut exceptions) = (1, 0);
    for (at, run) in runs.iter().enumerate().skip(1) {
        if run.node == runs[0].node {
            length = at + 1;
            continue;
        }
        exceptions += 1;
        let single = runs
            .get(at + 1)
            .is_some_and(|next| next.start - run.start == 1);
        if !single || exceptions > MAX_EXCEPTIONS {
            break;
        }
    }
    length
}

fn high_half(value: u64) -> u32 {
    (value >> 32) as u32
}
