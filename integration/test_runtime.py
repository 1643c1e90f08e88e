"""What runc does and other runtimes have got wrong, under the profile off unless a test says otherwise."""

import json
import os
import shlex
import socket
import subprocess
import threading
from pathlib import Path

import pytest
from lab import AGENT, OFF, OWNER, RUNC, Terminal, execute, wait_until


@pytest.fixture
def box(make_bundle):
    return make_bundle(runtime=OFF)


def without(box, *kinds):
    linux = box.spec["linux"]
    linux["namespaces"] = [namespace for namespace in linux["namespaces"] if namespace["type"] not in kinds]


def test_a_read_only_bind_keeps_the_flags_that_a_user_namespace_locks(make_bundle, workdir):
    source = workdir / "locked"
    execute(f"mkdir {source}; mount -t tmpfs -o nosuid,nodev tmpfs {source}")
    try:
        box = make_bundle(user=OWNER, runtime=OFF)
        box.mount(source, "/data", "ro")
        options = box.run("grep ' /data ' /proc/mounts").out.split()[3].split(",")
        assert {"ro", "nosuid", "nodev"} <= set(options)
    finally:
        execute(["umount", source])


def test_sysfs_without_a_network_namespace_is_the_hosts_read_only(make_bundle):
    box = make_bundle(user=OWNER, runtime=OFF)
    next(mount for mount in box.spec["mounts"] if mount["destination"] == "/sys").update(
        type="sysfs", source="sysfs", options=["nosuid", "noexec", "nodev"]
    )
    assert box.run("test -d /sys/kernel; grep '^sysfs /sys ' /proc/mounts").out.split()[3].startswith("ro,")


@pytest.mark.parametrize(
    ("uid", "env", "home"), [(0, None, "/root"), (1000, ["HOME="], "/home/dev"), (777, [], "/"), (0, ["HOME=/x"], "/x")]
)
def test_exec_finds_a_home(box, uid, env, home):
    box.start()
    process = {"args": ["/bin/sh", "-c", "echo $HOME"], "cwd": "/", "user": {"uid": uid, "gid": 0}, "env": env}
    (box.path / "process.json").write_text(json.dumps(process))
    assert box.cli("exec", "--process", "process.json", box.id).out == home


@pytest.mark.parametrize("runtime", [AGENT, OFF])
def test_exec_starts_from_the_spec_as_it_was_at_create(make_bundle, runtime):
    box = make_bundle(runtime=runtime)
    box.spec["process"]["env"].append("WHEN=created")
    box.start()
    box.spec["process"]["env"].append("WHEN=later")
    box.save()
    assert box.exec("echo $WHEN $MORE", "--env", "MORE=too").out == "created too"


def test_a_capability_that_the_runtime_lacks_is_a_warning(box):
    for kind in ("bounding", "effective", "permitted"):
        box.spec["process"]["capabilities"][kind] = ["CAP_KILL", "CAP_SYS_BOOT", "CAP_UNHEARD_OF"]
    box.save("grep CapEff /proc/self/status")
    result = execute(["setpriv", "--bounding-set=-sys_boot", *box.argv("run", box.id)], cwd=box.path)
    assert result.out.split() == ["CapEff:", "0000000000000020"]
    assert "CAP_SYS_BOOT" in result.err and "CAP_UNHEARD_OF" in result.err


def test_a_foreground_terminal_is_relayed(box):
    box.spec["process"]["terminal"] = True
    box.save("tty; read -r line; echo got $line; exit 3")
    terminal = Terminal(box.argv("run", box.id), cwd=box.path)
    terminal.expect("/dev/pts/0\r\n")
    terminal.send("this")
    terminal.expect("got this")
    assert terminal.wait() == 3


@pytest.mark.parametrize(("terminal", "options"), [(True, ["-d"]), (False, ["-d", "--console-socket=x"]), (True, ["--console-socket=x"])])
def test_a_console_socket_goes_with_a_detached_terminal_only(box, terminal, options):
    box.spec["process"]["terminal"] = terminal
    result = box.run("true", *options, check=False)
    assert result.code == 1 and "console socket" in result.err


def test_delete_kills_what_outlived_the_first_process(box):
    without(box, "pid")
    box.start()
    box.exec(["sleep", "3600"], "--detach", "--pid-file", "left")
    left = Path("/proc") / (box.path / "left").read_text()
    box.cli("kill", box.id, "TERM")
    box.wait()
    assert left.exists()
    box.cli("delete", "--force", box.id)
    wait_until(lambda: not left.exists(), "the process to end")


def test_a_created_container_ends_on_sigterm_without_running(box):
    box.save("touch /ran")
    box.cli("create", box.id)
    box.cli("kill", box.id)
    box.wait()
    assert not (box.rootfs / "ran").exists()


@pytest.mark.parametrize("runtime", [AGENT, OFF])
def test_activated_and_preserved_descriptors_arrive_and_no_others(make_bundle, workdir, runtime):
    box = make_bundle(runtime=runtime)
    box.save("echo $LISTEN_PID $LISTEN_FDS; cat <&3; cat <&4; test ! -e /proc/1/fd/5")
    for name in "abc":
        (workdir / name).write_text(name)
    script = 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<a 4<b 5<c'
    run = box.argv("run", "--bundle", box.path, "--preserve-fds", "1", box.id)
    assert execute(["sh", "-c", script, "sh", *run], cwd=workdir).lines == ["1 1", "ab"]


@pytest.mark.parametrize("runtime", [AGENT, OFF])
def test_readiness_reaches_systemds_socket(make_bundle, workdir, runtime):
    box = make_bundle(runtime=runtime)
    source = workdir / "notify.c"
    source.write_text("""#include <stdlib.h>
        #include <string.h>
        #include <sys/socket.h>
        #include <sys/un.h>
        #include <unistd.h>
        int main(void) {
            struct sockaddr_un to = {AF_UNIX};
            strcpy(to.sun_path, getenv("NOTIFY_SOCKET"));
            return sendto(socket(AF_UNIX, SOCK_DGRAM, 0), "MAINPID=1\\nREADY=1", 17, 0, (void *)&to, sizeof to) < 0 || pause();
        }""")
    subprocess.run(["cc", "-static", "-o", box.rootfs / "notify", source], check=True)
    heard = []
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(os.fspath(workdir / "systemd"))
        systemd.settimeout(30)
        listener = threading.Thread(target=lambda: heard.extend(systemd.recv(100) for _ in range(2)))
        listener.start()
        box.run(["/notify"], "--detach", env={"NOTIFY_SOCKET": os.fspath(workdir / "systemd")})
        listener.join()
    assert heard == [f"READY=1\nMAINPID={box.state()['pid']}\n".encode(), b"BARRIER=1"]


def test_the_runtime_returns_from_the_network_namespace_that_it_makes(box, workdir):
    execute("ip link add outside type veth peer outside2")
    try:
        hook = ["sh", "-c", f"readlink /proc/self/ns/net >{workdir}/hook"]
        box.spec["hooks"] = {"createRuntime": [{"path": "/bin/sh", "args": hook}]}
        inside = box.run("ls /sys/class/net; cat /sys/class/net/lo/flags; readlink /proc/self/ns/net").lines
    finally:
        execute("ip link del outside")
    assert "outside" not in inside and "lo" in inside
    assert int(inside[-2], 16) & 1, "the loopback interface is down"
    assert (workdir / "hook").read_text().strip() == os.readlink("/proc/self/ns/net") != inside[-1]


def test_no_link_in_dev_dangles(box):
    assert box.run("cd /dev; for link in *; do test -e $link || echo $link; done").out == ""


@pytest.mark.parametrize("runtime", [AGENT, RUNC])
def test_a_log_that_cannot_be_written_fails_before_anything_is_made(make_bundle, runtime):
    bundle = make_bundle(runtime=runtime)
    bundle.flags = ["--log", "/nowhere/log"]
    refused = bundle.run("true", check=False)
    assert refused.code == 1 and "/nowhere/log: no such file or directory" in refused.err
    assert not (bundle.state_root / bundle.id).exists()


@pytest.mark.parametrize("runtime", [AGENT, RUNC])
def test_a_container_does_not_exist_until_it_is_created(make_bundle, workdir, runtime):
    bundle = make_bundle(runtime=runtime)
    ask = f"{shlex.join(bundle.argv('state', bundle.id))} >{workdir}/answer 2>&1; echo $? >>{workdir}/answer"
    bundle.spec["hooks"] = {"createRuntime": [{"path": "/bin/sh", "args": ["sh", "-c", ask]}]}
    bundle.start()
    answer = (workdir / "answer").read_text()
    assert "does not exist" in answer and answer.endswith("\n1\n")
    assert bundle.state()["status"] == "running"


def test_a_failed_poststart_hook_destroys_the_container(bundle, workdir):
    hook = lambda script: [{"path": "/bin/sh", "args": ["sh", "-c", script]}]
    bundle.spec["hooks"] = {"poststart": hook("echo broken; exit 3"), "poststop": hook(f"echo ran >{workdir}/poststop")}
    bundle.save(["sleep", "3600"])
    bundle.cli("create", bundle.id)
    failed = bundle.cli("start", bundle.id, check=False)
    assert failed.code == 1 and "poststart hook" in failed.err and "broken" in failed.err
    assert (workdir / "poststop").read_text() == "ran\n"
    assert list(bundle.state_root.iterdir()) == []


def test_the_counts_of_interrupts_are_masked_whatever_the_spec_says(make_bundle):
    assert make_bundle().run("cat /proc/interrupts").out == ""
    assert "CPU0" in make_bundle(runtime=OFF).run("cat /proc/interrupts").out
