//! Recognises the profile that an engine sends when its user chose none.
//!
//! Engines do not mark it, and it varies with their version and the container's capabilities.
//! A stock profile allows nearly every call, so each family is described by its exceptions.
//! Whatever does not fit counts as the user's own, and is never loosened.

use oci_spec::runtime::{LinuxSeccomp, LinuxSeccompAction};

use super::calls::{Abi, Call, CallSet};
use super::rules::Operator::{Above, Below, Equal, MaskedEqual, NotEqual};
use super::rules::{Condition, Operator, Rules};
use super::verdict::Verdict;

/// Lifted from a stock profile where ours allows them by name: what browsers and bubblewrap need.
pub const LIFTED: CallSet = CallSet::of(
    "clone unshare chroot mount umount2 pivot_root open_tree move_mount mount_setattr
     fsopen fsconfig fsmount fspick sethostname",
);

/// The calls before Linux 6.5. Engines keep adding later ones, so allowing those proves nothing.
const SETTLED: [CallSet; 2] = [
    CallSet::numbered_below(Abi::X86_64, 451),
    CallSet::numbered_below(Abi::X86, 451),
];

/// Later calls that x86-64 numbered among those.
const LATE: CallSet = CallSet::of("uprobe uretprobe");

/// Named by no stock profile.
const UNNAMED: CallSet = CallSet::of(
    "_sysctl add_key afs_syscall break create_module ftime get_kernel_syms getpmsg gtty idle lock
     mpx prof profil putpmsg request_key security stty tuxcall ulimit vserver",
);
/// Denied by all: Podman lists them, and Docker leaves them to its default.
const DENIED: CallSet = CallSet::of(
    "bdflush kexec_file_load kexec_load migrate_pages move_pages nfsservctl nice oldfstat oldlstat
     oldolduname oldstat olduname sgetmask ssetmask swapoff swapon sysfs uselib userfaultfd ustat
     vm86 vm86old",
);
/// Allowed by all with some capability, and otherwise not.
const BY_CAPABILITY: CallSet = CallSet::of(
    "acct bpf chroot clock_settime clock_settime64 delete_module fanotify_init finit_module
     init_module ioperm iopl kcmp lookup_dcookie open_by_handle_at perf_event_open process_madvise
     quotactl quotactl_fd setdomainname sethostname settimeofday stime vhangup",
);
const X86_ONLY: CallSet = CallSet::of("arch_prctl modify_ldt");

/// One way of writing the rules on a call's arguments. None at all means that it is just allowed.
type Variant = &'static [(Verdict, &'static [Condition])];

struct Family {
    default: Verdict,
    /// The one verdict of its unconditional denials, and the calls that may have one.
    denial: Verdict,
    deniable: CallSet,
    /// Besides the shared lists: never allowed, and allowed by some versions or capabilities.
    withheld: CallSet,
    optional: CallSet,
    /// Calls that arrive together or not at all.
    groups: &'static [CallSet],
    socket: &'static [Variant],
    clone: &'static [Variant],
}

const fn when(argument: u8, operator: Operator, value: u64) -> Condition {
    Condition::new(argument, operator, value)
}

const ALLOW: Verdict = Verdict::Allow;
const NETLINK: Condition = when(0, Equal, 16);
const NOT_VSOCK: (Verdict, &[Condition]) = (ALLOW, &[when(0, NotEqual, 40)]);
const PERSONALITIES: Variant = &[
    (ALLOW, &[when(0, Equal, 0)]),
    (ALLOW, &[when(0, Equal, 8)]),
    (ALLOW, &[when(0, Equal, 0x2_0000)]),
    (ALLOW, &[when(0, Equal, 0x2_0008)]),
    (ALLOW, &[when(0, Equal, 0xffff_ffff)]),
];

/// Docker from 20.10, and containerd (Kubernetes' RuntimeDefault) from 1.6.7.
const DOCKER: Family = Family {
    default: Verdict::EPERM,
    denial: Verdict::ENOSYS,
    deniable: CallSet::of("clone3 socketcall"),
    withheld: CallSet::of(
        "keyctl pivot_root query_module readdir sigaction signal sigpending sigsuspend",
    ),
    optional: CallSet::of(
        "clone3 close_range epoll_pwait2 fsconfig fsmount fsopen fspick futex_waitv get_mempolicy
         io_uring_enter io_uring_register io_uring_setup landlock_add_rule landlock_create_ruleset
         landlock_restrict_self mbind memfd_secret mount mount_setattr move_mount name_to_handle_at
         open_tree pidfd_getfd pkey_alloc pkey_free pkey_mprotect process_mrelease process_vm_readv
         process_vm_writev reboot set_mempolicy set_mempolicy_home_node setns socketcall syslog
         umount umount2 unshare",
    ),
    groups: &[
        CallSet::of("mount umount umount2 unshare setns sethostname setdomainname"),
        CallSet::of("io_uring_enter io_uring_register io_uring_setup"),
        CallSet::of("landlock_add_rule landlock_create_ruleset landlock_restrict_self"),
        CallSet::of("pkey_alloc pkey_free pkey_mprotect"),
        CallSet::of("process_vm_readv process_vm_writev"),
    ],
    socket: &[
        &[],
        &[NOT_VSOCK],
        &[
            (ALLOW, &[when(0, Below, 38)]),
            (ALLOW, &[when(0, Equal, 39)]),
            (ALLOW, &[when(0, Above, 40)]),
        ],
    ],
    clone: &[&[], &[(ALLOW, &[when(0, MaskedEqual(0x7e02_0000), 0)])]],
};

const NO_AUDIT: (Verdict, &[Condition]) = (Verdict::Errno(22), &[NETLINK, when(2, Equal, 9)]);
const NO_VSOCK: (Verdict, &[Condition]) = (Verdict::EPERM, &[when(0, Equal, 40)]);
const NOT_NETLINK: (Verdict, &[Condition]) = (ALLOW, &[when(0, NotEqual, 16)]);

/// Podman from 4.3.
const PODMAN: Family = Family {
    default: Verdict::ENOSYS,
    denial: Verdict::EPERM,
    deniable: CallSet::of(
        "cachestat futex_requeue futex_wait futex_waitv futex_wake io_pgetevents
         io_pgetevents_time64 map_shadow_stack pciconfig_iobase pciconfig_read pciconfig_write
         query_module setns vmsplice",
    ),
    withheld: CallSet::of(
        "io_pgetevents io_pgetevents_time64 io_uring_enter io_uring_register io_uring_setup
         set_mempolicy_home_node vmsplice",
    ),
    optional: CallSet::of("futex_waitv query_module readdir sigaction sigpending sigsuspend"),
    groups: &[],
    socket: &[
        &[],
        &[NO_AUDIT, NOT_NETLINK, (ALLOW, &[when(2, NotEqual, 9)])],
        &[
            NO_VSOCK,
            NO_AUDIT,
            NOT_NETLINK,
            (ALLOW, &[NETLINK, when(2, NotEqual, 9)]),
        ],
        &[NO_VSOCK, NOT_VSOCK],
    ],
    clone: &[&[]],
};

pub fn matches(profile: &LinuxSeccomp, rules: &Rules, native: Abi) -> bool {
    let listed = profile.architectures().as_deref().unwrap_or_default();
    native
        .family()
        .iter()
        .all(|abi| listed.contains(&abi.arch()))
        && [DOCKER, PODMAN].iter().any(|family| {
            rules.default == family.default
                && family.has_names(rules, native)
                && family.has_denials(profile, rules)
                && family.has_conditions(rules)
        })
}

const SOCKET: Call = Call::named("socket");
const CLONE: Call = Call::named("clone");
const PERSONALITY: Call = Call::named("personality");
const WITH_CONDITIONS: CallSet = CallSet::of("socket clone personality");

impl Family {
    fn has_names(&self, rules: &Rules, native: Abi) -> bool {
        let withheld = UNNAMED.union(DENIED).union(self.withheld);
        let mut required = SETTLED[0].union(SETTLED[1]).without(LATE);
        required = required
            .without(withheld)
            .without(BY_CAPABILITY)
            .without(self.optional);
        if native != Abi::X86_64 {
            required = required.without(X86_ONLY);
        }
        required.without(rules.allowing).is_empty()
            && withheld.intersection(rules.allowing).is_empty()
            && self.groups.iter().all(|&group| {
                let present = group.intersection(rules.allowing);
                present.is_empty() || present == group
            })
    }

    fn has_denials(&self, profile: &LinuxSeccomp, rules: &Rules) -> bool {
        let mut deniable = self.deniable;
        // Only a family whose default is ENOSYS has to spell out its EPERM.
        if self.default == Verdict::ENOSYS {
            deniable = deniable.union(DENIED).union(BY_CAPABILITY);
            deniable.insert(SOCKET);
        }
        let mut others = profile.syscalls().iter().flatten();
        rules.restricting.without(deniable).is_empty()
            && others.all(|rule| {
                let conditional = rule.args().as_ref().is_some_and(|args| !args.is_empty());
                let verdict = Verdict::of(rule.action(), rule.errno_ret()).ok();
                let on_socket = rule.names().iter().any(|name| name == "socket");
                rule.action() == LinuxSeccompAction::ScmpActAllow
                    || (on_socket && conditional && rules.conditional().contains(SOCKET))
                    || (!on_socket && !conditional && verdict == Some(self.denial))
            })
    }

    fn has_conditions(&self, rules: &Rules) -> bool {
        let written_as = |call, variants: &[Variant]| {
            let clauses = rules.clauses(call);
            variants.iter().any(|variant| {
                variant.len() == clauses.len()
                    && clauses.iter().all(|clause| {
                        let same = |&(verdict, conditions): &(Verdict, &[Condition])| {
                            verdict == clause.verdict && conditions == clause.conditions
                        };
                        variant.iter().any(same)
                    })
            })
        };
        rules.conditional().without(WITH_CONDITIONS).is_empty()
            && written_as(SOCKET, self.socket)
            && written_as(CLONE, self.clone)
            && written_as(PERSONALITY, &[PERSONALITIES])
    }
}
