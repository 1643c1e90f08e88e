//! Denials that follow from a container's settings, whichever profile is in use.

use anyhow::Result;

use super::Hardening;
use super::calls::{Call, CallSet};
use super::rules::{Condition, Operator, Rules};
use super::verdict::Verdict;

/// Calls, and the position of their mode.
const TAKE_A_MODE: [(Call, u8); 7] = [
    (Call::named("chmod"), 1),
    (Call::named("fchmod"), 1),
    (Call::named("fchmodat"), 2),
    (Call::named("fchmodat2"), 2),
    (Call::named("creat"), 1),
    (Call::named("mknod"), 1),
    (Call::named("mknodat"), 2),
];
/// Calls, and the position of their flags. The mode follows, and counts only if they create a file.
const OPEN: [(Call, u8); 2] = [(Call::named("open"), 1), (Call::named("openat"), 2)];
const CREATING_FLAGS: [i32; 2] = [libc::O_CREAT, libc::O_TMPFILE & !libc::O_DIRECTORY];
/// These pass a mode in memory, where a filter cannot see it.
const HIDE_THE_MODE: CallSet =
    CallSet::of("openat2 io_uring_setup io_uring_enter io_uring_register");
/// io_uring can also set extended attributes.
const IO_URING: CallSet = CallSet::of("io_uring_setup io_uring_enter io_uring_register");
/// A user namespace lets anyone set `security.capability`, and a filter cannot see the name.
const SET_ATTRIBUTES: CallSet = CallSet::of("setxattr lsetxattr fsetxattr setxattrat");
const UNSHARE: Call = Call::named("unshare");
const CLONE: Call = Call::named("clone");

/// Looks at one bit alone, so that bits which the kernel ignores change nothing.
fn has_bit(argument: u8, bit: u64) -> Condition {
    Condition::new(argument, Operator::MaskedEqual(bit), bit)
}

pub fn rules(hardening: &Hardening) -> Result<Rules> {
    let mut rules = Rules::new(Verdict::Allow);
    if hardening.deny_setuid_files {
        let setuid = |mode| has_bit(mode, libc::S_ISUID.into());
        for (call, mode) in TAKE_A_MODE {
            rules.add_clause(call, &[setuid(mode)], Verdict::EPERM)?;
        }
        for (call, flags) in OPEN {
            for flag in CREATING_FLAGS {
                let creates = has_bit(flags, flag as u64);
                rules.add_clause(call, &[creates, setuid(flags + 1)], Verdict::EPERM)?;
            }
        }
        if !hardening.writes_clear_setuid {
            rules.add(HIDE_THE_MODE.iter(), &[], Verdict::ENOSYS)?;
        }
        if hardening.owns_roots_files {
            rules.add(IO_URING.iter(), &[], Verdict::ENOSYS)?;
            let unsupported = Verdict::Errno(libc::EOPNOTSUPP as u16);
            rules.add(SET_ATTRIBUTES.iter(), &[], unsupported)?;
        }
    }
    if hardening.root_without_setfcap {
        rules.add_clause(
            UNSHARE,
            &[has_bit(0, libc::CLONE_NEWPID as u64)],
            Verdict::EPERM,
        )?;
        for call in [CLONE, UNSHARE] {
            rules.add_clause(
                call,
                &[has_bit(0, libc::CLONE_NEWCGROUP as u64)],
                Verdict::EPERM,
            )?;
        }
    }
    rules.finish()
}

/// Why `rules` restricts `call`, given that it does.
pub fn reason(call: Call, hardening: &Hardening) -> &'static str {
    if call == CLONE {
        "In a cgroup namespace of its own, root could mount its cgroup and raise its limits."
    } else if call == UNSHARE {
        "Root without CAP_SETFCAP cannot map itself into a user namespace, and Firefox would hang \
         there. Refusing a new PID namespace makes it fall back. \
         In a new cgroup namespace, root could mount its cgroup and raise its limits."
    } else if HIDE_THE_MODE.contains(call) && !hardening.writes_clear_setuid {
        "This call could create a set-uid file without the filter seeing the mode, and here a \
         write may leave the bit: FSETID is kept, a writable mount is on NFS or 9p, or the kernel \
         is older than Linux 6.1. Set setuid_files = true to allow it."
    } else if SET_ATTRIBUTES.union(IO_URING).contains(call) {
        "The project is root's, so a file capability left in it would be one on the host too. \
         Set setuid_files = true to allow extended attributes."
    } else {
        "A set-uid file left in the project would be one on the host too. \
         Set setuid_files = true to allow the bit."
    }
}
