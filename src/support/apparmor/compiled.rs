//! A profile as `apparmor_parser` hands it to the kernel: a stream of tagged values, which
//! `security/apparmor/policy_unpack.c` reads.

use super::dfa::Dfa;

const U8: u8 = 0;
const U16: u8 = 1;
const U32: u8 = 2;
const U64: u8 = 3;
const NAME: u8 = 4;
const STRING: u8 = 5;
const BLOB: u8 = 6;
const STRUCT: u8 = 7;
const LIST_END: u8 = 10;
const ARRAY: u8 = 11;
const ARRAY_END: u8 = 12;

enum Item<'a> {
    /// The rules on files, or those of all other classes.
    Rules(Box<Dfa>),
    /// Ubuntu's rules on one address family, as masks of socket types.
    Family { allow: u16, audit: u16, quiet: u16 },
    /// Such as the profile's mode, its capabilities and its resource limits.
    Other(u8, &'a [u8]),
}

pub struct Compiled<'a>(Vec<Item<'a>>);

impl<'a> Compiled<'a> {
    /// `None` for anything that is not understood in full.
    pub fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let mut items = Vec::new();
        let mut is_in_policydb = false;
        while let Some(&tag) = bytes.split_off_first() {
            let length = match tag {
                U8 => 1,
                ARRAY => 2,
                U32 => 4,
                U64 => 8,
                NAME | STRING => take_u16(&mut bytes)?.into(),
                BLOB => u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?) as usize,
                STRUCT..=LIST_END | ARRAY_END => 0,
                // Only the table of address families has these, three for each.
                U16 => {
                    let allow = take_u16(&mut bytes)?;
                    let mut next = || {
                        bytes = bytes.strip_prefix(&[U16])?;
                        take_u16(&mut bytes)
                    };
                    let (audit, quiet) = (next()?, next()?);
                    items.push(Item::Family {
                        allow,
                        audit,
                        quiet,
                    });
                    continue;
                }
                _ => return None,
            };
            let value = bytes.split_off(..length)?;
            match (tag, value) {
                // With such a table, an automaton's states hold indexes instead of permissions.
                (NAME, b"perms\0") => return None,
                (NAME, b"policydb\0") => is_in_policydb = true,
                _ => {}
            }
            items.push(match tag {
                BLOB => Item::Rules(Dfa::parse(value, std::mem::take(&mut is_in_policydb))?.into()),
                _ => Item::Other(tag, value),
            });
        }
        Some(Self(items))
    }

    /// Whether this allows nothing that `other` does not, and has all of its `deny` and `audit` rules.
    pub fn is_as_strict_as(&self, other: &Self) -> bool {
        let is_as_strict = |pair: (&Item, &Item)| match pair {
            (Item::Rules(ours), Item::Rules(theirs)) => Dfa::is_as_strict_as(ours, theirs),
            (
                &Item::Family {
                    allow,
                    audit,
                    quiet,
                },
                &Item::Family {
                    allow: their_allow,
                    audit: their_audit,
                    quiet: their_quiet,
                },
            ) => allow & !their_allow == 0 && (their_audit & !audit) | (their_quiet & !quiet) == 0,
            (Item::Other(tag, value), Item::Other(their_tag, their_value)) => {
                (tag, value) == (their_tag, their_value)
            }
            _ => false,
        };
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(is_as_strict)
    }
}

fn take_u16(bytes: &mut &[u8]) -> Option<u16> {
    Some(u16::from_le_bytes(bytes.split_off(..2)?.try_into().ok()?))
}
