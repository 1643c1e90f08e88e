//! The built-in profiles, Docker's file format, and explanations.

mod seccomp_support;

use construct_runc::tested::seccomp::{
    Abi, BUILTIN_PROFILES, Filter, Hardening, Profile, Verdict, admits_netfilter, explain, run,
};
use libc::{CLONE_NEWIPC, CLONE_NEWNET, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWUSER};
use seccomp_support::*;
use serde_json::{Value, json};

const HIGH: u64 = 0xdead_0000_0000;
const NEW_USER: [u64; 1] = [CLONE_NEWUSER as u64];

/// No engine profile, and each stock one.
fn engines() -> impl Iterator<Item = Option<Value>> {
    STOCK
        .into_iter()
        .map(|name| Some(fixture(name)))
        .chain([None])
}

fn under(name: &str, engine: Option<&Value>) -> Filter {
    hardened(engine, &Hardening::new(&builtin(name)))
}

fn ask_ints(filter: &Filter, call: &str, args: [i32; 3]) -> Verdict {
    ask(filter, call, &args.map(|arg| arg as u64))
}

#[test]
fn builtin_profiles_name_real_calls_give_reasons_and_can_be_saved() {
    for name in BUILTIN_PROFILES {
        let saved = serde_json::to_value(builtin(name)).unwrap();
        assert_eq!(
            Profile::parse(saved.to_string().as_bytes()).unwrap(),
            builtin(name)
        );
        for rule in rules(&saved) {
            assert!(rule["comment"].is_string(), "{rule}");
            assert_eq!(
                names(rule).find(|name| !construct_runc::tested::seccomp::is_call(name)),
                None
            );
        }
    }
    assert!(Profile::builtin("other").is_none());
}

#[test]
fn browsers_get_their_namespaces_under_every_stock_profile() {
    for engine in engines() {
        let filter = under("chrome", engine.as_ref());
        let all = CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC;
        for call in ["clone", "unshare"] {
            assert_eq!(ask(&filter, call, &[all as u64]), Verdict::Allow);
            assert_eq!(
                ask(&filter, call, &[(all | CLONE_NEWNS) as u64]),
                Verdict::EPERM
            );
        }
        // Every other bit, so that a flag which a later kernel adds is refused too.
        let harmless = libc::CLONE_FILES | libc::CLONE_FS | libc::CLONE_SYSVSEM;
        let harmless = harmless | libc::CLONE_VM | libc::CLONE_SIGHAND | libc::CLONE_THREAD;
        for flag in (0..64).map(|bit| 1 << bit) {
            let is_known = flag & (all | harmless) as u64 != 0;
            assert_eq!(
                ask(&filter, "unshare", &[flag]).allows(),
                is_known,
                "{flag:#x}"
            );
        }
        assert_eq!(ask(&filter, "chroot", &[]), Verdict::Allow);
        assert_eq!(ask(&filter, "clone3", &[]), Verdict::ENOSYS);
        assert_eq!(ask(&filter, "mount", &[]), Verdict::EPERM);
        assert_eq!(ask(&filter, "setns", &[]), Verdict::EPERM);
        assert_eq!(ask(&filter, "io_uring_setup", &[]), Verdict::ENOSYS);
    }
}

#[test]
fn strict_and_nested_differ_from_chrome_as_documented() {
    for engine in engines() {
        let [strict, nested] = ["strict", "nested"].map(|name| under(name, engine.as_ref()));
        for call in [
            "clone",
            "unshare",
            "ptrace",
            "chroot",
            "mount",
            "pivot_root",
            "umount2",
        ] {
            assert_eq!(ask(&strict, call, &NEW_USER), Verdict::EPERM, "{call}");
            assert_eq!(
                ask(&nested, call, &[CLONE_NEWNS as u64]),
                Verdict::Allow,
                "{call}"
            );
        }
        assert_eq!(
            ask(&strict, "clone", &[libc::SIGCHLD as u64]),
            Verdict::Allow
        );
    }
}

#[test]
fn sockets_and_terminals_ignore_high_bits() {
    let filter = under("chrome", None);
    for high in [0, HIGH] {
        assert_eq!(
            ask(&filter, "ioctl", &[0, high | libc::TIOCSTI]),
            Verdict::EPERM
        );
        assert_eq!(
            ask(&filter, "ioctl", &[0, high | libc::TIOCLINUX]),
            Verdict::EPERM
        );
        assert_eq!(
            ask(&filter, "ioctl", &[0, high | libc::TIOCGWINSZ]),
            Verdict::Allow
        );
        assert_eq!(ask(&filter, "socket", &[high | 17, 3]), Verdict::EPERM);
        assert_eq!(
            ask(&filter, "socket", &[high | 16, 3, high | 12]),
            errno(93)
        );
        assert_eq!(ask(&filter, "setsockopt", &[3, high, high | 64]), errno(92));
    }
}

#[test]
fn everyday_sockets_work_under_every_stock_profile() {
    use libc::*;
    for engine in engines() {
        let filter = under("chrome", engine.as_ref());
        for (call, args) in [
            ("socketpair", [AF_UNIX, SOCK_SEQPACKET, 0]),
            (
                "socket",
                [AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0],
            ),
            ("socket", [AF_INET6, SOCK_DGRAM, IPPROTO_UDP]),
            ("socket", [AF_INET, SOCK_DGRAM, IPPROTO_ICMP]),
            ("socket", [AF_NETLINK, SOCK_RAW, NETLINK_ROUTE]),
            ("setsockopt", [3, SOL_UDP, UDP_GRO]),
            ("setsockopt", [3, SOL_IPV6, IPV6_TCLASS]),
            ("getsockopt", [3, SOL_SOCKET, 77]),
        ] {
            assert_eq!(
                ask_ints(&filter, call, args),
                Verdict::Allow,
                "{call}{args:?}"
            );
        }
        let audit = ask_ints(&filter, "socket", [AF_NETLINK, SOCK_RAW, NETLINK_AUDIT]);
        assert_eq!(audit, errno(EPROTONOSUPPORT));
        for args in [
            [AF_INET, SOCK_RAW, 1],
            [AF_INET, SOCK_STREAM, 132],
            [AF_VSOCK, 1, 0],
        ] {
            assert_eq!(
                ask_ints(&filter, "socket", args),
                Verdict::EPERM,
                "{args:?}"
            );
        }
    }
}

#[test]
fn only_the_native_architecture_runs() {
    let open = Profile::parse(br#"{"defaultAction": "SCMP_ACT_ALLOW"}"#).unwrap();
    for (abi, expected) in [
        (Abi::X86, Verdict::KillProcess),
        (Abi::Arm, Verdict::KillProcess),
        (Abi::X32, Verdict::ENOSYS),
        (Abi::Aarch64, Verdict::Allow),
    ] {
        let filter = Filter::compile_for(abi.family()[0], None, Some(&Hardening::new(&open)));
        let (filter, read) = (filter.unwrap().unwrap(), abi.number("read").unwrap());
        assert_eq!(
            run(filter.program(), abi.audit_arch(), read, [0; 6]),
            Some(expected)
        );
    }
}

#[test]
fn guards_hold_whatever_the_profile_allows() {
    let open = Profile::parse(br#"{"defaultAction": "SCMP_ACT_ALLOW"}"#).unwrap();
    let guards = Hardening {
        deny_setuid_files: true,
        root_without_setfcap: true,
        ..Hardening::new(&open)
    };
    let filter = hardened(None, &guards);
    let (creating, temporary) = (libc::O_CREAT as u64, libc::O_TMPFILE as u64);
    for (call, before) in [
        ("chmod", &[0][..]),
        ("fchmod", &[0]),
        ("fchmodat", &[0, 0]),
        ("fchmodat2", &[0, 0]),
        ("creat", &[0]),
        ("mknod", &[0]),
        ("mknodat", &[0, 0]),
        ("open", &[0, creating]),
        ("openat", &[0, 0, creating]),
        ("openat", &[0, 0, temporary]),
    ] {
        if Abi::NATIVE.number(call).is_some() {
            assert_eq!(
                ask(&filter, call, &[before, &[HIGH | 0o4755]].concat()),
                Verdict::EPERM
            );
            assert_eq!(
                ask(&filter, call, &[before, &[0o3777]].concat()),
                Verdict::Allow
            );
        }
    }
    let reading = libc::O_DIRECTORY as u64;
    assert_eq!(
        ask(&filter, "openat", &[0, 0, reading, 0o4755]),
        Verdict::Allow
    );
    assert_eq!(ask(&filter, "openat2", &[]), Verdict::ENOSYS);
    assert_eq!(ask(&filter, "io_uring_setup", &[]), Verdict::ENOSYS);
    assert_eq!(
        ask(&filter, "unshare", &[CLONE_NEWPID as u64]),
        Verdict::EPERM
    );
    for call in ["clone", "unshare"] {
        let cgroup = (CLONE_NEWUSER | libc::CLONE_NEWCGROUP) as u64;
        assert_eq!(ask(&filter, call, &[cgroup]), Verdict::EPERM);
        assert_eq!(ask(&filter, call, &NEW_USER), Verdict::Allow);
    }
}

#[test]
fn the_default_program_stays_short() {
    let chrome = builtin("chrome");
    let ours = Hardening {
        deny_setuid_files: true,
        ..Hardening::new(&chrome)
    };
    for engine in engines() {
        let length = hardened(engine.as_ref(), &ours).program().len();
        assert!(length <= 170, "{length} instructions");
    }
}

#[test]
fn netfilter_takes_the_capability() {
    let chrome = builtin("chrome");
    let with = |capability: &str| {
        admits_netfilter(&Hardening {
            capabilities: &[capability.into()],
            ..Hardening::new(&chrome)
        })
    };
    assert!(!with("CAP_NET_RAW"));
    assert!(with("CAP_NET_ADMIN"));
}

#[test]
fn openat2_passes_where_a_write_clears_the_setuid_bit() {
    let chrome = builtin("chrome");
    let ours = Hardening {
        deny_setuid_files: true,
        writes_clear_setuid: true,
        allowed_calls: &["io_uring_setup".into()],
        ..Hardening::new(&chrome)
    };
    let filter = hardened(None, &ours);
    assert_eq!(ask(&filter, "openat2", &[]), Verdict::Allow);
    assert_eq!(ask(&filter, "io_uring_setup", &[]), Verdict::Allow);
    assert_eq!(ask(&filter, "fchmod", &[0, 0o4755]), Verdict::EPERM);
    // io_uring could set a file capability.
    let filter = hardened(
        None,
        &Hardening {
            owns_roots_files: true,
            ..ours
        },
    );
    assert_eq!(ask(&filter, "io_uring_setup", &[]), Verdict::ENOSYS);
}

#[test]
fn allowed_calls_open_our_profile_and_not_the_engines() {
    let (chrome, docker) = (builtin("chrome"), fixture("docker26-workspace"));
    let ours = Hardening {
        allowed_calls: &["msgget".into(), "keyctl".into(), "fchmod".into()],
        deny_setuid_files: true,
        ..Hardening::new(&chrome)
    };
    let filter = hardened(Some(&docker), &ours);
    assert_eq!(ask(&filter, "msgget", &[]), Verdict::Allow);
    assert_eq!(ask(&filter, "msgsnd", &[]), Verdict::ENOSYS);
    assert_eq!(ask(&filter, "keyctl", &[]), Verdict::EPERM);
    assert_eq!(ask(&filter, "fchmod", &[0, 0o4755]), Verdict::EPERM);
}

#[test]
fn a_32bit_program_is_held_to_the_same_rules() {
    let chrome = builtin("chrome");
    let ours = Hardening {
        allow_32bit: true,
        deny_setuid_files: true,
        ..Hardening::new(&chrome)
    };
    for native in [Abi::X86_64, Abi::Aarch64] {
        let (filter, abi) = (
            Filter::compile_for(native, None, Some(&ours)),
            native.compat(),
        );
        let filter = filter.unwrap().unwrap();
        let ask =
            |abi: Abi, call, args| run(filter.program(), abi.audit_arch(), abi.number(call)?, args);
        let tiocsti = [0, 0x5412, 0, 0, 0, 0];
        let packet_socket = [libc::AF_PACKET as u64, 0, 0, 0, 0, 0];
        let new_mounts = [libc::CLONE_NEWNS as u64, 0, 0, 0, 0, 0];
        for (call, _) in abi
            .calls()
            .filter(|(call, _)| native.number(call).is_some())
        {
            for args in [[0; 6], [0o4755; 6], tiocsti, packet_socket, new_mounts] {
                assert_eq!(ask(abi, call, args), ask(native, call, args), "{call}");
            }
        }
        for call in ["mmap2", "fstat64", "futex_time64", "getuid32"] {
            assert_eq!(ask(abi, call, [0; 6]), Some(Verdict::Allow), "{call}");
        }
        assert_eq!(ask(abi, "clock_settime64", [0; 6]), Some(Verdict::ENOSYS));
    }
}

#[test]
fn socketcall_does_not_go_round_the_rules_on_sockets() {
    let (socket, connect, setsockopt, msgget, shmget) = (1, 3, 14, 13, 23);
    let deny_list = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [
        {"names": ["socket", "setsockopt"], "action": "SCMP_ACT_ERRNO", "args": [{"index": 1, "op": "SCMP_CMP_EQ", "value": 3}]},
        {"names": ["msgget"], "action": "SCMP_ACT_ERRNO", "errnoRet": 38},
    ]});
    for profile in [
        builtin("chrome"),
        Profile::parse(deny_list.to_string().as_bytes()).unwrap(),
    ] {
        let ask = |allowed_calls: &[String], call, operation| {
            let ours = Hardening {
                allow_32bit: true,
                allowed_calls,
                ..Hardening::new(&profile)
            };
            let filter = Filter::compile_for(Abi::X86_64, None, Some(&ours))
                .unwrap()
                .unwrap();
            let number = Abi::X86.number(call).unwrap();
            run(
                filter.program(),
                Abi::X86.audit_arch(),
                number,
                [operation, 1, 0, 0, 0, 0],
            )
            .unwrap()
        };
        assert_eq!(ask(&[], "socketcall", socket), Verdict::ENOSYS);
        assert_eq!(ask(&[], "socketcall", setsockopt), Verdict::ENOSYS);
        assert_eq!(ask(&[], "socketcall", connect), Verdict::Allow);
        assert_eq!(ask(&[], "ipc", msgget), Verdict::ENOSYS);
        assert_eq!(ask(&[], "ipc", shmget), Verdict::Allow);
        assert_eq!(
            ask(&["socketcall".into()], "socketcall", socket),
            Verdict::Allow
        );
    }
}

#[test]
fn dockers_format_is_read_with_its_conditions() {
    let allow = "SCMP_ACT_ALLOW";
    let json = json!({
        "defaultAction": "SCMP_ACT_ERRNO",
        "defaultErrno": "EACCES",
        "archMap": [{"architecture": "SCMP_ARCH_RISCV64", "subArchitectures": null}],
        "syscalls": [
            {"name": "mseal", "action": allow, "args": null, "includes": {}, "comment": ""},
            {"names": ["read"], "action": allow, "includes": {"minKernel": "4.8"}},
            {"names": ["write"], "action": allow, "includes": {"minKernel": "99.0"}},
            {"names": ["close"], "action": allow, "includes": {"arches": ["amd64", "arm64"]}},
            {"names": ["dup"], "action": allow, "includes": {"arches": ["s390x"]}},
            {"names": ["kill"], "action": allow, "includes": {"caps": ["CAP_KILL"]}},
            {"names": ["tkill"], "action": allow, "includes": {"caps": ["CAP_KILL", "CAP_BPF"]}},
            {"names": ["bpf"], "action": allow, "excludes": {"caps": ["CAP_KILL", "CAP_BPF"]}},
        ],
    });
    let saved_on_windows = format!("\u{feff}{json:#}").replace('\n', "\r\n");
    let profile = Profile::parse(saved_on_windows.as_bytes()).unwrap();
    let kept = ["CAP_KILL".to_string()];
    let filter = hardened(
        None,
        &Hardening {
            capabilities: &kept,
            ..Hardening::new(&profile)
        },
    );
    for call in ["mseal", "read", "close", "kill"] {
        assert_eq!(ask(&filter, call, &[]), Verdict::Allow, "{call}");
    }
    for call in ["write", "dup", "tkill", "bpf"] {
        assert_eq!(ask(&filter, call, &[]), errno(libc::EACCES), "{call}");
    }
}

#[test]
fn mistakes_in_a_file_are_named() {
    let rule = |rest: &str| {
        format!(r#"{{"extends": "chrome", "syscalls": [{{"action": "SCMP_ACT_ERRNO"{rest}}}]}}"#)
    };
    for (json, cause) in [
        ("{}".into(), "defaultAction is missing"),
        (
            r#"{"extends": "chrom"}"#.into(),
            "not one of chrome, strict, nested",
        ),
        (
            r#"{"defaultAction": "SCMP_ACT_NOTIFY"}"#.into(),
            "needs a listener",
        ),
        (rule(""), "rule 1: it names no call"),
        (rule(r#", "name": "Ptrace""#), "in lower case"),
        (
            rule(r#", "name": "read", "arg": []"#),
            "unknown field `arg`",
        ),
        (
            rule(r#", "name": "read", "errno": "EWHAT""#),
            "rule 1: \"EWHAT\" is not an errno",
        ),
        (
            rule(r#", "name": "read", "includes": {"minKernel": "new"}"#),
            "minKernel",
        ),
    ] {
        let error = format!("{:#}", Profile::parse(json.as_bytes()).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn explanations_agree_with_the_program() {
    let (chrome, engine) = (builtin("chrome"), fixture("docker26-workspace"));
    let ours = Hardening {
        deny_setuid_files: true,
        ..Hardening::new(&chrome)
    };
    let (filter, sent) = (hardened(Some(&engine), &ours), oci(&engine));
    let why = |call| explain(Some(&sent), Some(&ours), call).unwrap();
    for (call, _) in Abi::NATIVE.calls() {
        let outcome = why(call).unwrap().outcome;
        for args in probes(&[&engine], call) {
            assert!(outcome.0.contains(&ask(&filter, call, &args)), "{call}");
        }
    }
    assert!(why("no_such_call").is_none());
    assert!(why("read").unwrap().outcome.always_allowed());
    assert!(why("unshare").unwrap().lifted);
    assert_eq!(
        why("fchmod").unwrap().lines(),
        [
            "the engine's profile: allowed",
            "construct-runc's profile: allowed or denied with EPERM, depending on its arguments",
            "  Ordinary use of files.",
            "  A set-uid file left in the project would be one on the host too. \
             Set setuid_files = true to allow the bit.",
        ]
    );
}
