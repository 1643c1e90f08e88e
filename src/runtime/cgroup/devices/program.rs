//! Compiles device rules into a cgroup v2 BPF program.
//!
//! The kernel verifies and compiles it at every start, so it is short: a device's two numbers are
//! packed as in `dev_t`, which makes the usual exception one instruction.

use anyhow::{Context, Result};

use super::{Access, DeviceRules, Kind, Pattern};
use crate::sys::bpf::Instruction;

pub const LOAD_WORD: u8 = 0x61;
pub const MOVE: u8 = 0xb4;
pub const MOVE_REGISTER: u8 = 0xbc;
pub const AND: u8 = 0x54;
pub const OR_REGISTER: u8 = 0x4c;
pub const SHIFT_LEFT: u8 = 0x64;
pub const JUMP: u8 = 0x05;
pub const JUMP_IF_EQUAL: u8 = 0x16;
pub const JUMP_UNLESS_EQUAL: u8 = 0x56;
pub const JUMP_IF_ANY_BIT: u8 = 0x46;
pub const EXIT: u8 = 0x95;

const VERDICT: u8 = 0;
/// Points to `struct bpf_cgroup_dev_ctx`: the access and kind, the major, the minor.
const CONTEXT: u8 = 1;
/// The access is in the upper half.
const ACCESS: u8 = 2;
const KIND: u8 = 3;
const MAJOR: u8 = 4;
const MINOR: u8 = 5;
const DEVICE: u8 = 6;

const MAJOR_BITS: u32 = 12;
const MINOR_BITS: u32 = 20;

fn op(code: u8, target: u8, source: u8, offset: i16, immediate: u32) -> Instruction {
    Instruction {
        code,
        registers: source << 4 | target,
        offset,
        immediate,
    }
}

pub fn compile(rules: &DeviceRules) -> Result<Vec<Instruction>> {
    let mut code = vec![
        op(LOAD_WORD, ACCESS, CONTEXT, 0, 0),
        op(LOAD_WORD, MAJOR, CONTEXT, 4, 0),
        op(LOAD_WORD, MINOR, CONTEXT, 8, 0),
        op(MOVE_REGISTER, KIND, ACCESS, 0, 0),
        op(AND, KIND, 0, 0, 0xffff),
        op(MOVE_REGISTER, DEVICE, MAJOR, 0, 0),
        op(SHIFT_LEFT, DEVICE, 0, 0, MINOR_BITS),
        op(OR_REGISTER, DEVICE, MINOR, 0, 0),
    ];
    let mut matches = Vec::new();
    for kind in [Kind::Char, Kind::Block] {
        let guard = code.len();
        code.push(op(JUMP_UNLESS_EQUAL, KIND, 0, 0, kind as u32));
        for (pattern, access) in rules.exceptions().filter(|it| it.0.kind == kind) {
            if let Some((register, value)) = comparison(pattern) {
                code.extend(skip_other_access(access, rules.allow_by_default));
                matches.push(code.len());
                code.push(op(JUMP_IF_EQUAL, register, 0, 0, value));
            }
        }
        land_here(&mut code, guard)?;
    }
    let verdict = |allow: bool| [op(MOVE, VERDICT, 0, 0, allow.into()), op(EXIT, 0, 0, 0, 0)];
    code.extend(verdict(rules.allow_by_default));
    // The verifier refuses code that nothing leads to.
    if !matches.is_empty() {
        for jump in matches {
            land_here(&mut code, jump)?;
        }
        code.extend(verdict(!rules.allow_by_default));
    }
    Ok(code)
}

/// The register and value that select the pattern's devices, unless no device can have its numbers.
fn comparison(Pattern { kind, major, minor }: Pattern) -> Option<(u8, u32)> {
    let possible = major.unwrap_or(0) >> MAJOR_BITS == 0 && minor.unwrap_or(0) >> MINOR_BITS == 0;
    possible.then_some(match (major, minor) {
        (Some(major), Some(minor)) => (DEVICE, major << MINOR_BITS | minor),
        (Some(major), None) => (MAJOR, major),
        (None, Some(minor)) => (MINOR, minor),
        (None, None) => (KIND, kind as u32),
    })
}

/// Jumps over the next instruction unless the exception concerns the request. As on v1, an
/// allowance must cover the whole request, and a denial need only touch it.
fn skip_other_access(access: Access, is_denial: bool) -> Vec<Instruction> {
    let skip_if_any = |bits: u32| op(JUMP_IF_ANY_BIT, ACCESS, 0, 1, bits << 16);
    match access {
        _ if is_denial => vec![skip_if_any(access.0), op(JUMP, 0, 0, 1, 0)],
        Access::ALL => Vec::new(),
        _ => vec![skip_if_any(Access::ALL.0 & !access.0)],
    }
}

/// Aims the jump at index `jump` at the next instruction to be added.
fn land_here(code: &mut [Instruction], jump: usize) -> Result<()> {
    let distance = i16::try_from(code.len() - jump - 1).ok();
    code[jump].offset = distance.context("too many device rules for one BPF program")?;
    Ok(())
}
