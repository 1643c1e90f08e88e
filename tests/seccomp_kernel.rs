//! Filters installed in the real kernel. Each goes on a thread of its own, whose children inherit it.

mod seccomp_support;

use std::fs::{self, OpenOptions, Permissions};
use std::io::{IoSliceMut, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::thread;

use construct_runc::tested::seccomp::send_listener;
use construct_runc::tested::seccomp::{BUILTIN_PROFILES, Filter, Hardening};
use nix::sys::prctl;
use oci_spec::runtime::ContainerProcessState;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use seccomp_support::*;
use serde_json::json;

fn under<T: Send>(filter: &Filter, work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let confined = scope.spawn(|| {
            prctl::set_no_new_privs().unwrap();
            assert!(filter.install().unwrap().is_none());
            work()
        });
        confined.join().unwrap()
    })
}

fn succeeds(script: &str) -> bool {
    Command::new("sh")
        .args(["-c", script])
        .output()
        .unwrap()
        .status
        .success()
}

fn under_docker(profile: &str) -> Filter {
    let profile = builtin(profile);
    let ours = Hardening {
        deny_setuid_files: true,
        ..Hardening::new(&profile)
    };
    hardened(Some(&fixture("docker26-workspace")), &ours)
}

#[test]
fn the_kernel_takes_every_combination_and_threads_still_start() {
    for engine in STOCK.map(fixture) {
        let profiles = BUILTIN_PROFILES.iter().map(|name| builtin(name));
        let merged = profiles.map(|profile| hardened(Some(&engine), &Hardening::new(&profile)));
        for filter in merged.chain([plain(&engine)]) {
            assert_eq!(under(&filter, || thread::spawn(|| 7).join().unwrap()), 7);
            assert!(under(&filter, || succeeds(
                "test -r /etc/passwd && ls / | wc -l"
            )));
        }
    }
}

#[test]
fn set_uid_files_cannot_be_made() {
    let directory = tempfile::tempdir().unwrap();
    let attempts = |name: &str| {
        let [created, changed] =
            ["created", "changed"].map(|it| directory.path().join(it.to_owned() + name));
        fs::write(&changed, "").unwrap();
        [
            OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(0o4600)
                .open(created)
                .map(drop),
            fs::set_permissions(changed, Permissions::from_mode(0o4600)),
        ]
        .map(|result| result.err().and_then(|error| error.raw_os_error()))
    };
    assert_eq!(attempts("free"), [None; 2]);
    assert_eq!(
        under(&under_docker("chrome"), || attempts("confined")),
        [Some(libc::EPERM); 2]
    );
}

#[test]
fn each_profile_allows_its_own_namespaces() {
    let (browser, mounting) = (
        "unshare -Urnpf chroot / true",
        "unshare -Urm mount -t tmpfs none /tmp",
    );
    let both = || [browser, mounting].map(|it| succeeds(&format!("PATH=$PATH:/usr/sbin {it}")));
    assert_eq!(both(), [true; 2], "this test needs user namespaces");
    assert_eq!(
        under(&plain(&fixture("docker26-workspace")), both),
        [false, false]
    );
    assert_eq!(under(&under_docker("strict"), both), [false, false]);
    assert_eq!(under(&under_docker("chrome"), both), [true, false]);
    assert_eq!(under(&under_docker("nested"), both), [true, true]);
}

#[test]
fn bubblewrap_works_under_nested() {
    let bwrap = || succeeds("bwrap --unshare-all --hostname box --ro-bind / / --dev /dev true");
    assert!(bwrap(), "this test needs bubblewrap and user namespaces");
    let docker = fixture("docker26-workspace");
    let filter = |name| hardened(Some(&docker), &Hardening::new(&builtin(name)));
    assert!(under(&filter("nested"), bwrap));
    assert!(!under(&filter("chrome"), bwrap));
}

#[test]
fn a_killing_rule_ends_the_process_with_sigsys() {
    let rule = json!({"names": ["sync", "syncfs"], "action": "SCMP_ACT_KILL_PROCESS"});
    let filter = plain(&json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}));
    let script = ["-c", "ulimit -c 0; exec sync -f /proc"];
    let sync = || Command::new("sh").args(script).status().unwrap();
    assert!(sync().success());
    assert_eq!(under(&filter, sync).signal(), Some(libc::SIGSYS));
}

#[test]
fn the_agent_receives_a_working_listener_and_the_state() {
    let directory = tempfile::tempdir().unwrap();
    let (socket, made) = (
        directory.path().join("agent"),
        directory.path().join("made"),
    );
    let agent = UnixListener::bind(&socket).unwrap();
    let filter = plain(&json!({
        "defaultAction": "SCMP_ACT_ALLOW",
        "listenerPath": socket,
        "syscalls": [{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_NOTIFY"}],
    }));
    let mut state = ContainerProcessState::default();
    state.set_metadata(Some("for the agent".into()));
    let sent = state.clone();
    let container = thread::spawn(move || {
        prctl::set_no_new_privs().unwrap();
        let listener = filter.install().unwrap().unwrap();
        let nowhere = send_listener(&made, listener.as_fd(), &sent).unwrap_err();
        send_listener(&socket, listener.as_fd(), &sent).unwrap();
        drop(listener);
        (nowhere, fs::create_dir(made).unwrap_err())
    });

    let (mut stream, _) = agent.accept().unwrap();
    let mut space = [std::mem::MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, mut json) = (RecvAncillaryBuffer::new(&mut space), vec![0]);
    recvmsg(
        &stream,
        &mut [IoSliceMut::new(&mut json)],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    )
    .unwrap();
    stream.read_to_end(&mut json).unwrap();
    assert_eq!(
        serde_json::from_slice::<ContainerProcessState>(&json).unwrap(),
        state
    );
    let Some(RecvAncillaryMessage::ScmRights(mut received)) = control.drain().next() else {
        panic!("no descriptor came");
    };
    let listener = received.next().unwrap();
    let mut waiting = [PollFd::new(&listener, PollFlags::IN)];
    poll(&mut waiting, None).unwrap();
    assert!(waiting[0].revents().contains(PollFlags::IN));

    // With the last listener gone, the kernel fails the waiting call.
    drop(listener);
    let (nowhere, mkdir) = container.join().unwrap();
    assert_eq!(mkdir.raw_os_error(), Some(libc::ENOSYS));
    assert!(nowhere.to_string().contains("seccomp agent at"));
}
