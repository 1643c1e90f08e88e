"""`denials` reads the kernel's audit records, which only the guest may turn on."""

import json
import re
import socket
import struct
import subprocess
from pathlib import Path

import pytest
from lab import AGENT, BIN, ROOT, SERVICE, STRICT, execute, wait_until

# Each is refused to a child that has ended by the time anyone asks.
REFUSED = "mkdir /home/other; touch /tmp/f; chmod u+s /tmp/f; unshare -U true"
TRY_ALL = ["sh", "-c", f"{REFUSED}; unshare -U true; true"]


def ask(*words, user=ROOT, check=True):
    return execute([BIN / AGENT, *words], user=user, check=check)


def counts(text):
    return {denial["what"]: denial["count"] for denial in json.loads(text)["denials"]}


def bundle_counts(bundle):
    return counts(bundle.cli("denials", "--json", bundle.id).out)


@pytest.fixture(autouse=True)
def kernel_log_keeps_every_record():
    limit = Path("/proc/sys/kernel/printk_ratelimit")
    before = limit.read_text()
    limit.write_text("0")
    yield
    limit.write_text(before)


@pytest.mark.backports
def test_denials_of_a_removed_container_are_counted_and_the_suggestion_works(docker, bundle, workdir):
    container = docker.start(TRY_ALL, runtime=STRICT)
    short = container.inspect("Id")[:12]
    container.wait()
    docker.remove_containers()
    assert counts(ask("denials", "--json", short).out) == {
        "fs.make_dir /home": 1, "chmod by chmod": 1, "unshare by unshare": 2,
    }  # fmt: skip
    assert re.search(r"^2 +seccomp +unshare by unshare +seccomp=chrome$", ask("denials", short).out, re.MULTILINE)

    (config := workdir / "config.toml").write_text(ask("denials", "--suggest", short).out)
    bundle.flags = ["--config", config, "--profile", "suggested"]
    bundle.run(REFUSED)


@pytest.mark.backports
def test_each_container_gets_its_own_denials_and_those_of_its_execs(make_bundle):
    one, other, quiet = bundles = [make_bundle() for _ in range(3)]
    for bundle in bundles:
        bundle.runtime = STRICT
        bundle.start()
    one.exec("unshare -U true || true")
    other.exec("mkdir /home/new || true; touch '/dev/a b' || true")
    assert bundle_counts(one) == {"unshare by unshare": 1}
    assert bundle_counts(other) == {"fs.make_dir /home": 1, "fs.make_reg /dev": 1}
    result = quiet.cli("denials", quiet.id)
    assert result.out == "" and "no denial is on record" in result.err and "read-only mount" in result.err


@pytest.mark.backports
def test_follow_prints_denials_as_they_come_and_ends_with_the_container(bundle, workdir):
    bundle.runtime = STRICT
    bundle.start()
    bundle.exec("mkdir /home/new || true")
    with open(output := workdir / "output", "w") as file:
        follower = subprocess.Popen(bundle.argv("denials", "--follow", bundle.id), stdout=file)
    try:
        wait_until(lambda: "fs.make_dir /home" in output.read_text(), "the earlier denial")
        # From here on the kernel's log drops them, so only listening can count them all.
        Path("/proc/sys/kernel/printk_ratelimit").write_text("60")
        bundle.exec("for n in $(seq 30); do unshare -U true || true; done")
        wait_until(lambda: "seccomp: unshare by unshare" in output.read_text(), "the new denial")
        bundle.remove()
        assert follower.wait(60) == 0
    finally:
        follower.kill()
    assert re.search(r"^30 +seccomp +unshare", output.read_text(), re.MULTILINE)


@pytest.mark.backports
def test_the_journal_has_what_the_kernels_log_dropped(bundle):
    Path("/proc/sys/kernel/printk_ratelimit").write_text("60")
    bundle.runtime = STRICT
    execute("systemctl stop systemd-journald; systemctl start systemd-journald-audit.socket systemd-journald")
    try:
        bundle.start()
        bundle.exec("for n in $(seq 30); do unshare -U true || true; done; mkdir /home/new || true")
        wait_until(lambda: bundle_counts(bundle) == {"unshare by unshare": 30, "fs.make_dir /home": 1}, "every record")
        assert "drops" not in bundle.cli("denials", bundle.id).err
    finally:
        execute("systemctl stop systemd-journald-audit.socket systemd-journald; systemctl start systemd-journald")


@pytest.mark.backports
def test_a_container_that_may_log_users_in_keeps_its_login_uid(docker):
    login = "cat /proc/self/loginuid"
    assert docker.run(login).out == "0"
    container = docker.start(runtime=SERVICE)
    assert container.exec(login).out == str(2**32 - 1)
    assert "no audit session of its own" in ask("denials", container.inspect("Id")[:12]).err


@pytest.mark.backports
def test_rootless_cannot_report_even_with_audit_on(rootless):
    result = ask("denials", rootless.start().inspect("ID")[:12], user=rootless.user, check=False)
    assert (result.code, result.out) == (1, "") and "rootless" in result.err


@pytest.mark.slow
def test_with_audit_off_nothing_is_logged_and_denials_says_so(bundle):
    # The kernel logs a kill even with auditing off, and an earlier test may have caused one.
    execute(["dmesg", "--clear"])
    bundle.runtime = STRICT
    bundle.start()
    bundle.exec(TRY_ALL)
    result = bundle.cli("denials", bundle.id, check=False)
    assert (result.code, result.out) == (1, "") and "audit was off" in result.err
    assert "type=1326" not in execute(["dmesg"]).out


@pytest.fixture
def audit_on():
    """What starting auditd does, which the guest lacks. The records go to the kernel's log."""

    def enable(value):
        audit_set, request, enabled_field, netlink_audit = 1001, 1, 1, 9
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, netlink_audit) as kernel:
            kernel.send(struct.pack("IHHIIII", 24, audit_set, request, 0, 0, enabled_field, value))

    enable(1)
    (pid_file := Path("/run/auditd.pid")).touch()
    yield
    pid_file.unlink()
    enable(0)
    execute(["dmesg", "--clear"])


# On the default kernel: CRIU 4.1 cannot dump a network namespace on the recent one, which has no UDP-Lite.
@pytest.mark.slow
def test_a_restored_container_gets_its_denials(audit_on, bundle):
    bundle.runtime = STRICT
    bundle.flags = ["--set", "landlock=off", "--set", "map_owner=false"]
    bundle.save("until [ -e /tmp/go ]; do sleep 0.1; done; unshare -U true || sleep 3600")
    null = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    for words in ["run", "--detach"], ["checkpoint"], ["restore", "--detach"]:
        subprocess.run(bundle.argv(*words, bundle.id), cwd=bundle.path, check=True, **null)
    (bundle.rootfs / "tmp/go").touch()
    wait_until(lambda: bundle_counts(bundle) == {"unshare by unshare": 1}, "the denial")
