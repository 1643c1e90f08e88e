//! Compiles seccomp profiles into one BPF program.
//!
//! Each profile becomes `rules`; `layers` picks those that apply; `merge` joins them in one
//! decision `graph`, which `bpf` writes out.

mod bpf;
mod browser;
mod calls;
mod explain;
mod graph;
mod guards;
mod layers;
mod lifting;
mod merge;
mod profile;
mod rules;
mod verdict;

use std::os::fd::OwnedFd;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use oci_spec::runtime::{
    LinuxSeccomp, LinuxSeccompAction as Action, LinuxSeccompFilterFlag as Flag,
    LinuxSeccompOperator as Operator, Seccomp,
};
use seccompiler::sock_filter;

use self::layers::Layers;
use crate::sys;

pub use self::bpf::run;
pub use self::browser::BrowserDenials;
pub use self::calls::Abi;
pub use self::explain::{Explanation, Outcome, explain};
pub use self::lifting::Kept;
pub use self::profile::{BUILTIN_PROFILES, Profile, ProfileName};
pub use self::verdict::Verdict;

/// Our side of a container's filter.
#[derive(Clone, Copy, Debug)]
pub struct Hardening<'a> {
    pub profile: &'a Profile,
    /// The capabilities that the container keeps (`CAP_KILL`), for `includes` and `excludes`.
    pub capabilities: &'a [String],
    /// The bounding set that the engine asked for, from which it derived its stock profile.
    pub granted_capabilities: &'a [String],
    /// The `allow_syscalls` setting: allowed with any arguments, whatever `profile` says.
    pub allowed_calls: &'a [String],
    pub allow_32bit: bool,
    /// Denies the set-uid bit in file modes.
    pub deny_setuid_files: bool,
    /// A file that was created with the bit loses it as it gets content. Otherwise
    /// `deny_setuid_files` also denies the calls that would hide a new file's mode from the filter.
    pub writes_clear_setuid: bool,
    /// The process stands for the host's root in some mount, where a file capability would be
    /// as good as the set-uid bit. So `deny_setuid_files` denies extended attributes too.
    pub owns_roots_files: bool,
    /// Denies `unshare(CLONE_NEWPID)`, so that Firefox falls back instead of hanging,
    /// and new cgroup namespaces. No sandbox that such a process starts could work anyway.
    pub root_without_setfcap: bool,
    /// The engine said that its profile is the user's, so nothing is lifted from it.
    pub engine_profile_is_custom: bool,
    /// Has the kernel record every denial. Without an audit daemon the records go to the kernel's
    /// log, and libc's probe of `clone3` makes one for each new thread.
    pub log_denials: bool,
}

impl<'a> Hardening<'a> {
    /// `profile` alone: no capabilities, and every option off.
    pub fn new(profile: &'a Profile) -> Self {
        Hardening {
            profile,
            capabilities: &[],
            granted_capabilities: &[],
            allowed_calls: &[],
            allow_32bit: false,
            deny_setuid_files: false,
            writes_clear_setuid: false,
            owns_roots_files: false,
            root_without_setfcap: false,
            engine_profile_is_custom: false,
            log_denials: false,
        }
    }
}

/// A program that is ready to install.
#[derive(Clone, Debug)]
pub struct Filter {
    program: Vec<sock_filter>,
    flags: libc::c_ulong,
    native: Abi,
}

impl Filter {
    /// One program that lets a call through only if both sides do. `None` if there is neither.
    pub fn compile(
        engine: Option<&LinuxSeccomp>,
        ours: Option<&Hardening>,
    ) -> Result<Option<Filter>> {
        Filter::compile_for(Abi::NATIVE, engine, ours)
    }

    /// As `compile`, for a machine whose own ABI is `native`.
    pub fn compile_for(
        native: Abi,
        engine: Option<&LinuxSeccomp>,
        ours: Option<&Hardening>,
    ) -> Result<Option<Filter>> {
        let layers = Layers::new(engine, ours, native)?;
        let program = match (ours, engine.zip(layers.engine.as_ref())) {
            (Some(ours), _) => {
                let with_32bit = ours.allow_32bit && admits(engine, native.compat());
                merge::hardened(&layers.in_order(), native, with_32bit)
            }
            (None, Some((engine, rules))) => {
                let mut abis = native.family().to_vec();
                abis.retain(|&abi| abi == native || admits(Some(engine), abi));
                merge::plain(rules, &abis)
            }
            (None, None) => return Ok(None),
        };
        let program = program.context("compile the seccomp filter")?;
        let flags = flags(engine, ours)?;
        Ok(Some(Filter {
            program,
            flags,
            native,
        }))
    }

    /// Installs the filter with a single system call, and returns the listener if it `notifies`.
    /// The caller must have set no-new-privileges, or hold CAP_SYS_ADMIN.
    pub fn install(&self) -> Result<Option<OwnedFd>> {
        sys::seccomp::install(&self.program, self.flags).map_err(|errno| {
            let advice = match errno {
                Errno::EACCES => " without no-new-privileges or CAP_SYS_ADMIN",
                Errno::EBUSY => " with a listener, under a filter that already has one",
                Errno::EINVAL => " with flags that this kernel may be too old for",
                _ => "",
            };
            anyhow::Error::new(errno).context(format!("install the seccomp filter{advice}"))
        })
    }

    pub fn notifies(&self) -> bool {
        self.flags & libc::SECCOMP_FILTER_FLAG_NEW_LISTENER != 0
    }

    /// Runs the program on a native call. `None` if there is no call of that name.
    pub fn verdict(&self, syscall: &str, args: [u64; 6]) -> Option<Verdict> {
        run(
            &self.program,
            self.native.audit_arch(),
            self.native.number(syscall)?,
            args,
        )
    }

    pub fn program(&self) -> &[sock_filter] {
        &self.program
    }

    /// The `SECCOMP_FILTER_FLAG_*` bits that `install` passes.
    pub fn flags(&self) -> libc::c_ulong {
        self.flags
    }
}

/// An engine's profile kills the programs of any ABI that it does not list, but for the native one.
pub fn admits(engine: Option<&LinuxSeccomp>, abi: Abi) -> bool {
    engine.is_none_or(|engine| {
        engine
            .architectures()
            .iter()
            .flatten()
            .any(|it| *it == abi.arch())
    })
}

/// Whether some architecture that we know has a system call of this name.
pub fn is_call(name: &str) -> bool {
    calls::Call::find(name).is_some()
}

fn flags(engine: Option<&LinuxSeccomp>, ours: Option<&Hardening>) -> Result<libc::c_ulong> {
    let engines = engine.and_then(|engine| engine.flags().as_deref());
    // As in runc. Kernels before 5.16 otherwise slow every filtered process with Spectre defences.
    let engines = engines.unwrap_or(&[Flag::SeccompFilterFlagSpecAllow]);
    let profiles = ours
        .and_then(|ours| ours.profile.flags.as_deref())
        .unwrap_or_default();
    let mut flags = engines
        .iter()
        .chain(profiles)
        .fold(0, |flags, &flag| flags | flag_bits(flag));
    if ours.is_some_and(|ours| ours.log_denials) {
        flags |= libc::SECCOMP_FILTER_FLAG_LOG;
    }

    let notifying = engine.filter(|engine| {
        engine
            .syscalls()
            .iter()
            .flatten()
            .any(|rule| rule.action() == Action::ScmpActNotify)
    });
    let Some(engine) = notifying else {
        // The kernel refuses this flag without a listener.
        return Ok(flags & !libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
    };
    ensure!(
        engine
            .listener_path()
            .as_ref()
            .is_some_and(|path| !path.as_os_str().is_empty()),
        "the seccomp profile uses SCMP_ACT_NOTIFY, but its listenerPath is not set"
    );
    Ok(flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER)
}

fn flag_bits(flag: Flag) -> libc::c_ulong {
    match flag {
        Flag::SeccompFilterFlagLog => libc::SECCOMP_FILTER_FLAG_LOG,
        Flag::SeccompFilterFlagSpecAllow => libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW,
        Flag::SeccompFilterFlagWaitKillableRecv => libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
        // The process that installs the filter has no other thread.
        Flag::SeccompFilterFlagTsync => 0,
    }
}

/// Whether both nftables and legacy iptables can work under `ours`.
pub fn admits_netfilter(ours: &Hardening) -> bool {
    /// `IPT_SO_SET_REPLACE` and `IPT_SO_GET_INFO`.
    const IPTABLES: i32 = 64;
    let Ok(Some(filter)) = Filter::compile(None, Some(ours)) else {
        return false;
    };
    let needed = [
        (
            "socket",
            [libc::AF_NETLINK, libc::SOCK_RAW, libc::NETLINK_NETFILTER],
        ),
        ("socket", [libc::AF_INET, libc::SOCK_RAW, libc::IPPROTO_RAW]),
        ("getsockopt", [3, libc::SOL_IP, IPTABLES]),
        ("setsockopt", [3, libc::SOL_IP, IPTABLES]),
    ];
    needed.into_iter().all(|(call, args)| {
        let [first, second, third] = args.map(|arg| arg as u64);
        filter
            .verdict(call, [first, second, third, 0, 0, 0])
            .is_some_and(Verdict::allows)
    })
}

/// What this build and the running kernel support.
pub fn features() -> Seccomp {
    let flags = [
        Flag::SeccompFilterFlagTsync,
        Flag::SeccompFilterFlagSpecAllow,
        Flag::SeccompFilterFlagLog,
        Flag::SeccompFilterFlagWaitKillableRecv,
    ];
    let supported = flags.iter().filter(|&&flag| {
        sys::seccomp::knows_flags(flag_bits(flag) | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER)
    });
    let operators = [
        Operator::ScmpCmpEq,
        Operator::ScmpCmpGe,
        Operator::ScmpCmpGt,
        Operator::ScmpCmpLe,
        Operator::ScmpCmpLt,
        Operator::ScmpCmpMaskedEq,
        Operator::ScmpCmpNe,
    ];
    let mut features = Seccomp::default();
    features
        .set_enabled(Some(true))
        .set_actions(Some(vec![
            Action::ScmpActAllow,
            Action::ScmpActErrno,
            Action::ScmpActKill,
            Action::ScmpActKillProcess,
            Action::ScmpActKillThread,
            Action::ScmpActLog,
            Action::ScmpActNotify,
            Action::ScmpActTrace,
            Action::ScmpActTrap,
        ]))
        .set_operators(Some(operators.iter().map(Operator::to_string).collect()))
        .set_archs(Some(
            Abi::NATIVE.family().iter().map(|abi| abi.arch()).collect(),
        ))
        .set_known_flags(Some(flags.iter().map(Flag::to_string).collect()))
        .set_supported_flags(Some(supported.map(Flag::to_string).collect()));
    features
}
