"""Whatever interrupts the runtime, the command runs confined or not at all, and nothing is left."""

import json
import subprocess
from pathlib import Path

import pytest
from lab import OFF, OWNER, ROOT, execute, wait_until
from stress import crashes, probe
from stress.subject import Subject, await_exit

SLEEP = ["sleep", "3600"]


@pytest.fixture
def template(bundle, workdir):
    return crashes.make_template(bundle, workdir)


def test_the_probe_notices_each_protection_that_is_missing(template, workdir):
    def report(*flags):
        template.flags, before = [*template.flags, *flags], template.flags
        subject, template.flags = Subject(template, probe.PROBE), before
        return subject.must("run", "--bundle", subject.path, subject.id)

    reference = report()
    assert probe.gaps(reference, reference) == []
    assert "wrote /dev/new" in probe.gaps(report("--set", "landlock=off"), reference)

    template.runtime, template.flags = OFF, []
    template.spec["process"]["capabilities"] = dict.fromkeys(["bounding", "effective", "permitted"], ["CAP_DAC_OVERRIDE"])
    template.spec["linux"]["resources"] = {"devices": [{"allow": True, "access": "rwm"}]}
    gaps = "\n".join(probe.gaps(report(), reference))
    for missing in ["CapBnd", "NoNewPrivs", "Seccomp", "4321", "/dev/unlisted", "wrote /etc/new", "wrote /data/new",
                    "wrote /workspace/.git/config", "read /etc/private", "the mount at / lacks"]:  # fmt: skip
        assert missing in gaps
    for written in ("data/new", "project/.git/hooks/new"):
        (workdir / written).unlink()


@pytest.mark.parametrize("user", [ROOT, OWNER], ids=lambda user: user.name)
def test_the_probe_notices_an_open_network(make_bundle, workdir, user):
    template = crashes.make_template(make_bundle(user=user), workdir)
    probe.connect(template)
    subject = Subject(template, probe.PROBE)
    report = subject.must("run", "--bundle", subject.path, subject.id)
    assert probe.gaps(report, report, has_cgroup=user is ROOT) == ["sent a packet"]


def test_a_rootless_container_and_its_network_helper_count_as_leftovers(make_bundle, workdir):
    subject = Subject(crashes.make_template(make_bundle(user=OWNER), workdir, strict_network=True), SLEEP)
    subject.start()
    left = "\n".join(subject.leftovers())
    assert "sleep" in left and "network-helper" in left and "@index" in left
    assert subject.remove() == []


@pytest.mark.parametrize("target", crashes.TARGETS, ids=lambda target: target.name)
def test_a_sample_of_kills_and_failed_calls(make_bundle, workdir, target):
    template = crashes.make_template(make_bundle(user=target.user), workdir, target.strict_network)
    tally = crashes.sweep(template, target, most=10)
    assert tally.faults == []
    assert tally.kills and tally.failures


@pytest.fixture
def state_mount(template):
    template.state_root.mkdir()
    execute(["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", template.state_root])
    yield template.state_root
    execute(["umount", "--lazy", template.state_root])


def fill(directory, but_pages=0):
    execute(f"cat /dev/zero >{directory}/filler", check=False)
    execute(["truncate", "-s", f"-{but_pages * 4096}", directory / "filler"])


def test_a_state_directory_that_fills_up_at_each_page(template, state_mount):
    for pages in range(64):
        fill(state_mount, but_pages=pages)
        subject = Subject(template, probe.PROBE)
        outcome = subject.call("run", "--bundle", subject.path, subject.id)
        assert subject.leftovers() == []
        if outcome.code == 0:
            break
        assert "no space left on device" in outcome.text and not probe.has_run(outcome.text)
    assert pages > 1 and probe.gaps(outcome.text, outcome.text) == []


def test_a_full_state_directory_does_not_stop_exec_kill_or_delete(template, state_mount):
    subject = Subject(template, SLEEP)
    subject.must(*subject.create)
    fill(state_mount)
    subject.must("start", subject.id)
    assert subject.must("exec", subject.id, "echo", "alive") == "alive"
    subject.must("kill", subject.id, "KILL")
    assert subject.remove() == []


def test_a_read_only_state_directory(template, state_mount):
    waiting, running, new = (Subject(template, command) for command in (probe.PROBE, SLEEP, probe.PROBE))
    created = waiting.begin(*waiting.create)
    assert created.wait().code == 0
    running.start()
    execute(["mount", "-o", "remount,bind,ro", state_mount])

    assert "read-only file system" in new.call(*new.create).text
    assert new.leftovers() == []
    assert "read-only file system" in waiting.call("start", waiting.id).text
    assert not probe.has_run(created.text)
    assert "read-only file system" in running.call("delete", "--force", running.id).text
    assert running.cgroups() == []

    execute(["mount", "-o", "remount,bind,rw", state_mount])
    assert waiting.remove() + running.remove() == []


def with_hanging_hook(template, stage, **more):
    """The hook's own child has the container's id in its arguments, so that it counts as a leftover."""
    subject = Subject(template, SLEEP if stage == "poststart" else probe.PROBE)
    script = f"sh -c 'sleep 600; :' {subject.id}-hook; :"
    subject.spec["hooks"] = {stage: [{"path": "/bin/sh", "args": ["sh", "-c", script], **more}]}
    subject.save()
    return subject


def hook_is_running(subject):
    return execute(["pgrep", "-f", f"^sh -c sleep 600; : {subject.id}-hook"], check=False).code == 0


STAGES = ["prestart", "createRuntime", "createContainer", "startContainer", "poststart"]


def test_a_hook_that_hangs_is_ended_by_its_timeout(template):
    subjects = {stage: with_hanging_hook(template, stage, timeout=1) for stage in [*STAGES, "poststop"]}
    calls = {stage: it.begin("run", "--bundle", it.path, it.id) for stage, it in subjects.items()}
    for stage, call in calls.items():
        outcome = call.wait()
        assert f"{stage} hook" in outcome.text and "timeout" in outcome.text
        # The spec makes a failure of the last hook a warning.
        assert (outcome.code == 0, probe.has_run(outcome.text)) == (stage == "poststop",) * 2
    assert {stage: left for stage, it in subjects.items() if (left := it.leftovers())} == {}


@pytest.mark.parametrize("stage", STAGES)
def test_a_hook_that_hangs_is_ended_by_delete(template, stage):
    subject = with_hanging_hook(template, stage)
    run = subject.begin("run", "--bundle", subject.path, subject.id)
    wait_until(lambda: hook_is_running(subject), "the hook")
    assert subject.remove() == []
    outcome = run.wait()
    assert outcome.code != 0 and not probe.has_run(outcome.text)


def test_a_reused_pid_is_not_taken_for_the_container(template):
    subject = Subject(template, SLEEP)
    pid = subject.start()
    subject.must("kill", subject.id, "KILL")
    await_exit(pid, "the container")
    wait_until(lambda: not Path(f"/proc/{pid}").exists(), "the pid to be free")
    started = json.loads((subject.state / "state.json").read_text())["init"]["start_time"]
    wait_until(lambda: float(Path("/proc/uptime").read_text().split()[0]) * 100 > started + 1, "the next clock tick")

    # The lab has a PID namespace of its own, in which an engine may take the pid first.
    for _ in range(20):
        Path("/proc/sys/kernel/ns_last_pid").write_text(str(pid - 1))
        if (heir := subprocess.Popen(SLEEP)).pid == pid:
            break
        heir.kill()
        heir.wait()
    assert heir.pid == pid

    assert json.loads(subject.must("state", subject.id))["status"] == "stopped"
    for verb, *rest in (["kill", "KILL"], ["exec", "true"], ["start"], ["pause"]):
        assert subject.call(verb, subject.id, *rest).code != 0
    assert subject.remove() == []
    assert heir.poll() is None
    heir.kill()
    heir.wait()
