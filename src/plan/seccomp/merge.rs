//! Merges profiles into one program that answers as the kernel would with all of them installed.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use seccompiler::sock_filter;

use super::bpf;
use super::calls::{Abi, X32_BIT};
use super::graph::{ARCH, Graph, Node, Run, Test};
use super::rules::{Decision, Rules};
use super::verdict::Verdict;

/// Bounds the work on profiles whose rules multiply when merged.
const MAX_STEPS: usize = 200_000;

/// Our profile over the engine's, if any. Where two deny with an errno, the first one's is used.
pub fn hardened(layers: &[&Rules], native: Abi, with_32bit: bool) -> Result<Vec<sock_filter>> {
    let mut merger = Merger::default();
    // With an errno, a 32-bit program could not even exit. SIGSYS tells its user what happened.
    let mut foreign = Node::Return(Verdict::KillProcess);
    if with_32bit {
        let (mut runs, compat) = (Vec::with_capacity(128), native.compat());
        merger.add_runs(&mut runs, layers, compat)?;
        let search = merger.graph.search(&runs);
        let test = Test::equal(ARCH, compat.audit_arch());
        foreign = merger.graph.push(test, search, foreign);
    }
    let mut runs = Vec::with_capacity(128);
    merger.add_runs(&mut runs, layers, native)?;
    // The same answer as from a kernel that was built without x32.
    extend(&mut runs, X32_BIT, Node::Return(Verdict::ENOSYS));
    let search = merger.graph.search(&runs);
    let root = merger
        .graph
        .push(Test::equal(ARCH, native.audit_arch()), search, foreign);
    bpf::assemble(&merger.graph.branches, root)
}

/// The engine's profile alone, for `abis`, as runc would enforce it.
pub fn plain(rules: &Rules, abis: &[Abi]) -> Result<Vec<sock_filter>> {
    let mut merger = Merger::default();
    let foreign = Node::Return(Verdict::KillThread);
    let mut searches = Vec::new();
    for &abi in abis.iter().filter(|&&abi| abi != Abi::X32).rev() {
        let mut runs = Vec::with_capacity(128);
        merger.add_runs(&mut runs, &[rules], abi)?;
        if abi == Abi::X86_64 && abis.contains(&Abi::X32) {
            merger.add_runs(&mut runs, &[rules], Abi::X32)?;
        } else if abi == Abi::X86_64 {
            extend(&mut runs, X32_BIT, foreign);
            // A tracer skips a call by changing its number to -1.
            extend(&mut runs, u32::MAX, Node::Return(rules.default));
        }
        searches.push((abi, merger.graph.search(&runs)));
    }
    let root = searches.into_iter().fold(foreign, |others, (abi, search)| {
        merger
            .graph
            .push(Test::equal(ARCH, abi.audit_arch()), search, others)
    });
    bpf::assemble(&merger.graph.branches, root)
}

/// Every verdict that `decisions` together can give on one call.
pub fn verdicts(decisions: &[Decision], abi: Abi) -> Result<Vec<Verdict>> {
    let mut merger = Merger::default();
    let mut pending = vec![merger.merge(decisions, Verdict::Allow, abi)?];
    let mut seen = vec![false; merger.graph.branches.len()];
    let mut verdicts = Vec::new();
    while let Some(node) = pending.pop() {
        match node {
            Node::Return(verdict) => verdicts.push(verdict),
            Node::Branch(index) if !std::mem::replace(&mut seen[index as usize], true) => {
                let branch = merger.graph.branches[index as usize];
                pending.extend([branch.yes, branch.no]);
            }
            Node::Branch(_) => {}
        }
    }
    verdicts.sort_unstable_by(|a, b| b.cmp(a));
    verdicts.dedup();
    Ok(verdicts)
}

fn extend(runs: &mut Vec<Run>, start: u32, node: Node) {
    if runs.last().is_none_or(|last| last.node != node) {
        runs.push(Run { start, node });
    }
}

#[derive(Default)]
struct Merger {
    graph: Graph,
    steps: usize,
}

impl Merger {
    fn add_runs(&mut self, runs: &mut Vec<Run>, layers: &[&Rules], abi: Abi) -> Result<()> {
        let layers: Vec<_> = layers.iter().map(|rules| rules.for_abi(abi)).collect();
        for (row, call) in abi.rows() {
            let constant = layers.iter().try_fold(Verdict::Allow, |verdict, layer| {
                Some(verdict.stricter(layer.constant(row, call)?))
            });
            let node = match constant {
                Some(verdict) => Node::Return(verdict),
                None => {
                    let decisions: Vec<_> = layers.iter().map(|it| it.decide(row, call)).collect();
                    self.merge(&decisions, Verdict::Allow, abi)?
                }
            };
            extend(runs, abi.number_of_row(row), node);
        }
        Ok(())
    }

    /// The first decision, with each of its verdicts leading on to the remaining decisions.
    fn merge(&mut self, decisions: &[Decision], so_far: Verdict, abi: Abi) -> Result<Node> {
        let Some((first, rest)) = decisions.split_first() else {
            return Ok(Node::Return(so_far));
        };
        self.steps += first.clauses.len() + 1;
        ensure!(
            self.steps <= MAX_STEPS,
            "the profile is too large; use fewer rules on arguments"
        );
        let mut tails = BTreeMap::new();
        let mut node = self.merge(rest, so_far.stricter(first.otherwise), abi)?;
        for clause in first.clauses.iter().rev() {
            let verdict = so_far.stricter(clause.verdict);
            let matched = match tails.get(&verdict) {
                Some(&tail) => tail,
                None => self.merge(rest, verdict, abi)?,
            };
            tails.insert(verdict, matched);
            node = self
                .graph
                .all(&clause.conditions, abi.has_wide_arguments(), matched, node);
        }
        Ok(node)
    }
}
