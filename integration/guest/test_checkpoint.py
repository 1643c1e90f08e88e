"""Checkpoint and restore through CRIU, and the protections that must survive them."""

import os
import subprocess
from pathlib import Path

import pytest
from lab import OFF, runtime_with, wait_until

KEEPABLE = ["--set", "landlock=off", "--set", "map_owner=false"]
# The count is in the shell's memory only, and each step waits for the test.
COUNTER = "n=0; while :; do until rm /tmp/step 2>/dev/null; do sleep 0.1; done; n=$((n + 1)); echo $n >/tmp/count; done"
CONFINEMENT = ("Cap", "NoNewPrivs", "Seccomp", "Uid", "Gid")


def detached(bundle, *args):
    """CRIU cannot dump a stream that is a file of the host's."""
    argv = bundle.argv("--log", bundle.path / "log", *args, "--detach", bundle.id)
    null = subprocess.DEVNULL
    code = subprocess.run(argv, cwd=bundle.path, stdin=null, stdout=null, stderr=null).returncode
    assert code == 0, (bundle.path / "log").read_text()


def start(bundle, *flags):
    bundle.flags = list(flags)
    bundle.save(COUNTER)
    detached(bundle, "run")


def process(bundle):
    return Path(f"/proc/{bundle.state()['pid']}")


def step(bundle, expected):
    tmp = process(bundle) / "root/tmp"
    (tmp / "step").touch()
    wait_until(lambda: (tmp / "count").exists() and (tmp / "count").read_text() == f"{expected}\n", f"count {expected}")


def confinement(bundle):
    status = (process(bundle) / "status").read_text().splitlines()
    mounts = [line.split()[4:6] for line in (process(bundle) / "mountinfo").read_text().splitlines()]
    return [line for line in status if line.startswith(CONFINEMENT)], sorted(mounts)


def assert_nothing_is_left(bundle):
    assert not (bundle.state_root / bundle.id).exists()
    assert not Path("/sys/fs/cgroup" + bundle.spec["linux"]["cgroupsPath"]).exists()
    assert str(bundle.path) not in Path("/proc/self/mountinfo").read_text()


def refused(bundle, *flags):
    bundle.flags = list(flags)
    result = bundle.cli("restore", "--detach", bundle.id, check=False)
    assert result.code == 1
    assert_nothing_is_left(bundle)
    return result.err


def test_a_hardened_container_comes_back_with_all_it_had(bundle, project):
    project.git_init()
    bundle.use_project(project)
    bundle.spec["linux"]["resources"]["pids"] = {"limit": 77}
    start(bundle, *KEEPABLE)
    step(bundle, 1)
    before = confinement(bundle)
    assert {"CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"} <= set(before[0])
    assert any(place == "/workspace/.git/hooks" and flags.startswith("ro") for place, flags in before[1])

    bundle.cli("checkpoint", bundle.id)
    assert_nothing_is_left(bundle)

    assert "restored with less" in refused(bundle, "--profile", "off")
    assert "image is looser" in refused(bundle, *KEEPABLE, "--set", "image=writable")
    assert "hidden is tighter" in refused(bundle, *KEEPABLE, "--set", "hidden=/etc")
    assert "Landlock" in refused(bundle)
    (project / ".git").rename(project / "moved")
    assert "differ in the mount at /workspace" in refused(bundle, *KEEPABLE)
    (project / "moved").rename(project / ".git")

    bundle.flags = KEEPABLE
    detached(bundle, "restore")
    step(bundle, 2)
    assert confinement(bundle)[0] == before[0]
    assert confinement(bundle)[1] == before[1]
    assert Path(f"/sys/fs/cgroup{bundle.spec['linux']['cgroupsPath']}/pids.max").read_text() == "77\n"
    later = bundle.exec("cat /proc/self/status /proc/sys/net/ipv4/ip_unprivileged_port_start").lines
    assert [line for line in later if line.startswith(CONFINEMENT)] == before[0]
    assert later[-1] == "0"


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags, protection",
    [
        (["--set", "map_owner=false"], "Landlock rules"),
        (["--set", "landlock=off"], "id mapping of /workspace"),
        ([*KEEPABLE, "--set", "ephemeral=true"], "overlay"),
        ([*KEEPABLE, "--set", "network=offline"], "network rules"),
    ],
)
def test_what_criu_cannot_keep_is_named_and_the_container_goes_on(bundle, project, flags, protection):
    bundle.use_project(project)
    start(bundle, *flags)
    assert protection in bundle.cli("checkpoint", bundle.id, check=False).err
    assert not (bundle.path / "checkpoint").exists()
    step(bundle, 1)


@pytest.mark.slow
@pytest.mark.parametrize("maker", [OFF, "runc"])
def test_a_checkpoint_without_hardening_is_restored_only_without(bundle, maker):
    ours, bundle.runtime = bundle.runtime, maker
    start(bundle)
    step(bundle, 1)
    bundle.cli("checkpoint", bundle.id)
    bundle.runtime = ours
    assert "lack the hardening of the profile agent" in refused(bundle, *KEEPABLE)
    bundle.flags = ["--profile", "off"]
    detached(bundle, "restore")
    step(bundle, 2)


@pytest.mark.slow
def test_a_failed_checkpoint_names_the_cause_and_the_container_goes_on(bundle):
    bundle.flags = KEEPABLE
    bundle.start(COUNTER)
    failed = bundle.cli("checkpoint", bundle.id, check=False)
    assert "criu failed: " in failed.err and "checkpoint/dump.log" in failed.err
    step(bundle, 1)


@pytest.mark.slow
def test_a_failed_restore_leaves_nothing(bundle):
    start(bundle, *KEEPABLE)
    bundle.cli("checkpoint", "--leave-running", bundle.id)
    step(bundle, 1)
    bundle.cli("delete", "--force", bundle.id)
    bundle.spec["hooks"] = {"createRuntime": [{"path": "/bin/false"}]}
    bundle.save()
    assert "createRuntime hook" in refused(bundle, *KEEPABLE)
    del bundle.spec["hooks"]
    bundle.annotate("org.criu.config", "/etc/criu/other.conf")
    bundle.save()
    assert "trust_annotations" in refused(bundle, *KEEPABLE)
    del bundle.spec["annotations"]
    bundle.save()
    (bundle.path / "checkpoint/pstree.img").write_bytes(b"")
    assert "criu failed: " in refused(bundle, *KEEPABLE)


@pytest.mark.slow
def test_a_foreground_restore_relays_output_and_status(bundle):
    bundle.flags = KEEPABLE
    bundle.save("echo before; until [ -e /tmp/go ]; do sleep 0.1; done; echo after; exit 7")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(bundle.argv("run", bundle.id), cwd=bundle.path, **pipes) as run:
        assert run.stdout.readline() == b"before\n"
        bundle.cli("checkpoint", bundle.id)
    (bundle.rootfs / "tmp/go").touch()
    restored = bundle.cli("restore", bundle.id, check=False)
    assert (restored.code, restored.out) == (7, "after"), restored
    assert_nothing_is_left(bundle)


@pytest.mark.slow
def test_a_lazy_restore_takes_the_memory_from_the_checkpoint_on_demand(bundle):
    start(bundle, *KEEPABLE)
    step(bundle, 1)
    lazily = ["--lazy-pages", "--manage-cgroups-mode=ignore"]
    ready, status = os.pipe()
    dump = bundle.argv("checkpoint", *lazily, "--page-server=127.0.0.1:27277", "--status-fd", status, bundle.id)
    source = subprocess.Popen(dump, cwd=bundle.path, pass_fds=[status])
    os.close(status)
    assert os.read(ready, 1) == b"\0"
    daemon = "criu lazy-pages --page-server --address 127.0.0.1 --port 27277 -D checkpoint"
    pages = subprocess.Popen(daemon.split(), cwd=bundle.path)
    wait_until((bundle.path / "checkpoint/lazy-pages.socket").exists, "the page daemon")
    # The first container lasts until its last page has moved.
    bundle.id += "-moved"
    bundle.spec["linux"]["cgroupsPath"] += "-moved"
    bundle.save()
    detached(bundle, "restore", *lazily)
    assert (source.wait(120), pages.wait(120)) == (0, 0)
    step(bundle, 2)


@pytest.mark.slow
def test_podman_checkpoints_and_restores(podman):
    container = podman.start(COUNTER, runtime=runtime_with(*KEEPABLE))
    container.exec("touch /tmp/step; until grep 1 /tmp/count; do sleep 0.1; done")
    podman.cli("container", "checkpoint", container.name)
    podman.cli("container", "restore", container.name)
    container.exec("touch /tmp/step; until grep 2 /tmp/count; do sleep 0.1; done")


@pytest.mark.slow
def test_podman_leaves_a_checkpointed_container_running(podman):
    container = podman.start(COUNTER, runtime=runtime_with(*KEEPABLE))
    podman.cli("container", "checkpoint", "--leave-running", container.name)
    container.exec("touch /tmp/step; until grep 1 /tmp/count; do sleep 0.1; done")
