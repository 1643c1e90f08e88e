"""Cgroups on this machine, through the cgroupfs driver. The guest suite has systemd and v2's controllers."""

import json
import os
from pathlib import Path

import pytest

from lab import BIN, CGROUP, OFF, OWNER, cgroups, wrapper
from lab.cgroups import MIB, PROBE, device_access, directory, is_v2, limit, stats, value

only_v1 = pytest.mark.skipif(is_v2(), reason="this machine has cgroup v2")


@pytest.fixture
def box(bundle):
    return bundle


@pytest.fixture(params=["host", "v2-view"])
def unhardened(request, make_bundle):
    if request.param == "host":
        return make_bundle(runtime=OFF)
    if is_v2():
        pytest.skip("this machine has cgroup v2 already")
    view = 'umount -R /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup && exec "$0" "$@"'
    return make_bundle(runtime=wrapper("unshare", "--mount", "sh", "-c", view, BIN / OFF))


class TestLimits(cgroups.LimitChecks):
    pass


class TestDevices(cgroups.DeviceChecks):
    def test_rules_of_an_earlier_container_in_the_same_cgroup_do_not_linger(self, unhardened):
        unhardened.save("true")
        unhardened.cli("run", "--keep", "earlier")
        limit(unhardened, devices=[PROBE | {"allow": True, "access": "rw"}])
        assert device_access(unhardened) == "rw+"
        unhardened.cli("delete", "earlier")


def test_dots_in_the_path_stay_inside_the_hierarchy(box):
    box.spec["linux"]["cgroupsPath"] = f"/../../..{CGROUP}/x/../{box.id}"
    box.start()
    assert str(directory(box.state()["pid"], "pids")).endswith(f"{CGROUP}/{box.id}")


@only_v1
def test_a_relative_path_starts_from_the_runtimes_cgroup(make_bundle):
    anchor = make_bundle()
    anchor.start()
    join = f'for dir in /sys/fs/cgroup/*{CGROUP}/{anchor.id}; do echo $$ >$dir/cgroup.procs; done; exec "$0" "$@"'
    box = make_bundle()
    box.spec["linux"]["cgroupsPath"] = "below"
    box.runtime, plain = wrapper("sh", "-c", join, BIN / box.runtime), box.runtime
    box.start()
    box.runtime = plain
    assert directory(box.state()["pid"], "memory") == directory(anchor.state()["pid"], "memory") / "below"
    box.remove()


@only_v1
def test_v1_limits_reach_their_files(box):
    limit(
        box,
        memory={"limit": 64 * MIB, "swappiness": 7, "disableOOMKiller": True},
        cpu={"shares": 300, "quota": 40_000, "period": 50_000, "cpus": "0"},
        pids={"limit": 0},
    )
    box.start()
    expected = {
        "memory.limit_in_bytes": 64 * MIB, "memory.swappiness": 7,
        "cpu.shares": 300, "cpu.cfs_quota_us": 40_000, "cpu.cfs_period_us": 50_000, "cpuset.cpus": 0, "pids.max": 1,
    }  # fmt: skip
    assert {file: int(value(box, file)) for file in expected} == expected
    assert "oom_kill_disable 1" in value(box, "memory.oom_control")
    assert stats(box)["cpuset"]["cpus"] == [0]


def test_pids_without_a_limit_is_unlimited(box):
    limit(box, pids={})
    box.start()
    box.cli("update", "--resources=-", box.id, stdin='{"pids": {}}')
    assert value(box, "pids.max") == "max"


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        (["--memory=lots"], "", "lots"),
        (["--memory=64M", "--memory-swap=32M"], "", "memory+swap"),
        (["--resources=-"], "{", "standard input"),
        (["--resources=/no/such/file"], "", "/no/such/file"),
        (["--resources=-"], '{"unified": {"../x": "1"}}', "../x"),
        (["--l3-cache-schema=L3:0=1"], "", "Intel RDT"),
    ],
)
def test_a_bad_update_names_its_cause(box, arguments, stdin, cause):
    box.start()
    failed = box.cli("update", *arguments, box.id, stdin=stdin, check=False)
    assert failed.code == 1 and cause in failed.err


def test_a_stopped_container_has_no_events_updates_or_pause(box):
    box.start("true")
    box.wait()
    for command in (["events", "--stats"], ["update", "--pids-limit=5"], ["pause"]):
        failed = box.cli(*command, box.id, check=False)
        assert failed.code == 1 and "not running" in failed.err


def test_rootless_goes_without_a_cgroup_unless_a_limit_needs_one(make_bundle):
    if directory(os.getpid(), "pids").stat().st_uid == OWNER.uid:
        pytest.skip("the test user may make cgroups here")
    box = make_bundle(user=OWNER)
    assert box.run("echo ran").out == "ran"
    limit(box, pids={"limit": 9})
    failed = box.run("echo ran", check=False)
    assert failed.code == 1 and "pids limit" in failed.err and failed.out == ""


def test_docker_updates_pauses_and_measures(docker):
    container = docker.start(("sleep", "3600"), "--memory=64m", "--pids-limit=20")
    docker.cli("update", "--cpus=0.5", "--memory=96m", "--memory-swap=96m", container.name)
    quota = directory(container.inspect("State.Pid"), "cpu") / ("cpu.max" if is_v2() else "cpu.cfs_quota_us")
    assert Path(quota).read_text().split()[0] == "50000"
    docker.cli("pause", container.name)
    assert container.inspect("State.Status") == "paused"
    docker.cli("unpause", container.name)
    measured = json.loads(docker.cli("stats", "--no-stream", "--format={{json .}}", container.name).out)
    assert measured["MemUsage"].endswith("/ 96MiB") and measured["PIDs"] == "1"
    assert "sleep 3600" in docker.cli("top", container.name).out
