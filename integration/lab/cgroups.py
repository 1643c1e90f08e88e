"""Checks that hold for every cgroup version and driver. A suite subclasses them and provides `box`."""

import json
import subprocess
import time
from pathlib import Path
from typing import Any

import pytest

from lab.bundle import Bundle
from lab.host import execute, wait_until

ROOT = Path("/sys/fs/cgroup")
MIB = 1 << 20
EAT_64_MIB = "dd if=/dev/zero of=/dev/null bs=64M count=1"
FORK_12 = "for i in $(seq 12); do sleep 5 & done"
SPIN = "while :; do :; done"
# Opening /dev/loop-control needs no capability and changes nothing.
PROBE = {"type": "c", "major": 10, "minor": 237}


def is_v2() -> bool:
    return (ROOT / "cgroup.controllers").exists()


def limit(box: Bundle, **resources: Any) -> None:
    box.spec["linux"].setdefault("resources", {}).update(resources)


def directory(pid: int, controller: str) -> Path:
    """The cgroup of a process in which the controller's files are."""
    for row in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
        _, controllers, path = row.split(":", 2)
        if not controllers if is_v2() else controller in controllers.split(","):
            return ROOT / controllers / path.lstrip("/")
    raise LookupError(f"no hierarchy has {controller}")


def value(box: Bundle, file: str) -> str:
    return (directory(box.state()["pid"], file.split(".")[0]) / file).read_text().strip()


def stats(box: Bundle) -> Any:
    return json.loads(box.cli("events", "--stats", box.id).out)["data"]


def cpu_share(box: Bundle) -> float:
    """How much of one CPU the container uses."""
    began, before = time.monotonic(), stats(box)["cpu"]["usage"]["total"]
    time.sleep(1)
    used: int = stats(box)["cpu"]["usage"]["total"] - before
    return used / 1e9 / (time.monotonic() - began)


def device_access(box: Bundle) -> str:
    """The modes in which the container can open the probe."""
    box.spec["linux"]["devices"] = [{"path": "/dev/probe", **PROBE}]
    script = "(: </dev/probe) && printf r; (: >/dev/probe) && printf w; (: <>/dev/probe) && printf +; : >/dev/null"
    return box.run(["sh", "-c", script]).out


class LimitChecks:
    def test_memory_limit_kills_until_it_is_raised(self, box: Bundle) -> None:
        limit(box, memory={"limit": 32 * MIB, "swap": 32 * MIB})
        # Otherwise systemd may stop the whole unit at the first kill.
        box.annotate("org.systemd.property.OOMPolicy", "'continue'")
        box.start()
        log = box.path / "events"
        with log.open("w") as out:
            events = subprocess.Popen(box.argv("events", "--interval=200ms", box.id), stdout=out, user=box.user.uid)
        wait_until(lambda: '"stats"' in log.read_text(), "the first statistics")
        assert '"oom"' not in log.read_text()
        assert box.exec(EAT_64_MIB, check=False).code == 137
        wait_until(lambda: f'{{"type":"oom","id":"{box.id}"}}' in log.read_text(), "the OOM event")
        box.cli("update", "--memory=128M", "--memory-swap=128M", box.id)
        box.exec(EAT_64_MIB)
        assert stats(box)["memory"]["usage"]["limit"] == 128 * MIB
        box.cli("delete", "--force", box.id)
        assert events.wait(timeout=30) == 0

    def test_pids_limit_stops_forks_until_it_is_lifted(self, box: Bundle) -> None:
        limit(box, pids={"limit": 8})
        box.start()
        assert "can't fork" in box.exec(FORK_12, check=False).err
        box.cli("update", "--resources=-", box.id, stdin='{"pids": {"limit": -1}}')
        box.exec(FORK_12)

    def test_cpu_quota_throttles(self, box: Bundle) -> None:
        limit(box, cpu={"quota": 10_000, "period": 100_000})
        box.start(SPIN)
        assert 0 < cpu_share(box) < 0.13
        assert stats(box)["cpu"]["throttling"]["throttledPeriods"] > 0
        box.cli("update", "--cpu-quota=-1", box.id)
        wait_until(lambda: cpu_share(box) > 0.15, "the container to speed up")

    def test_pause_stops_the_container_and_resume_continues_it(self, box: Bundle) -> None:
        limit(box, cpu={"shares": 1024})
        box.start(SPIN)
        assert "not paused" in box.cli("resume", box.id, check=False).err
        box.cli("pause", box.id)
        assert box.state()["status"] == "paused"
        assert cpu_share(box) < 0.01
        box.cli("resume", box.id)
        assert box.state()["status"] == "running"
        assert cpu_share(box) > 0.01

    def test_a_paused_container_can_be_killed_and_leaves_no_cgroup(self, box: Bundle) -> None:
        box.start()
        own = directory(box.state()["pid"], "pids")
        execute(["mkdir", "-p", own / "a/b"], user=box.user)
        box.cli("pause", box.id)
        box.cli("kill", box.id, "KILL")
        box.wait()
        box.cli("delete", box.id)
        assert not own.exists()

    def test_zeros_from_docker_leave_limits_alone(self, box: Bundle) -> None:
        limit(box, memory={"limit": 64 * MIB}, cpu={"quota": 50_000}, pids={"limit": 30})
        box.start()
        zeros = {"memory": {"limit": 0, "kernel": 0}, "cpu": {"shares": 0, "quota": 0, "period": 0}, "blockIO": {"weight": 0}}
        assert box.cli("update", "--resources", "-", box.id, stdin=json.dumps(zeros)).err == ""
        assert stats(box)["memory"]["usage"]["limit"] == 64 * MIB
        assert value(box, "cpu.max" if is_v2() else "cpu.cfs_quota_us").split()[0] == "50000"
        assert value(box, "pids.max") == "30"

    def test_a_failed_update_changes_nothing(self, box: Bundle) -> None:
        limit(box, pids={"limit": 30})
        box.start()
        failed = box.cli("update", "--pids-limit=40", "--cpu-idle=7", box.id, check=False)
        assert failed.code == 1 and "cpu.idle" in failed.err
        assert value(box, "pids.max") == "30"

    def test_a_limit_that_cannot_be_applied_is_named_and_nothing_is_left(self, box: Bundle) -> None:
        box.start()
        own = directory(box.state()["pid"], "pids")
        box.cli("delete", "--force", box.id)
        limit(box, hugepageLimits=[{"pageSize": "3MB", "limit": 0}])
        failed = box.run("true", check=False)
        assert failed.code == 1 and "hugetlb" in failed.err
        assert not own.exists()
        assert box.cli("list", "-q").out == ""

    def test_a_cgroup_in_use_is_refused_and_left_alone(self, box: Bundle) -> None:
        box.start()
        failed = box.cli("create", "second", check=False)
        assert failed.code == 1 and "not empty" in failed.err
        box.cli("delete", "--force", "second")
        assert box.state()["status"] == "running"

    def test_exec_joins_the_cgroup(self, box: Bundle) -> None:
        box.start()
        init = box.state()["pid"]
        box.exec(["sleep", "60"], "--detach", f"--pid-file={box.path / 'pid'}")
        other = int((box.path / "pid").read_text())
        assert execute(["cat", f"/proc/{other}/cgroup"]).out == execute(["cat", f"/proc/{init}/cgroup"]).out
        assert json.loads(box.cli("ps", "--format=json", box.id).out) == sorted([init, other])


class DeviceChecks:
    @pytest.mark.parametrize(
        ("default", "exception", "expected"),
        [
            (True, None, "rw+"),
            (False, None, ""),
            (False, PROBE | {"access": "r"}, "r"),
            (False, PROBE | {"access": "rw"}, "rw+"),
            (False, PROBE | {"access": "rw", "type": "b"}, ""),
            (False, {"type": "c", "major": 10, "access": "w"}, "w"),
            (False, {"type": "c", "minor": 237, "access": "r"}, "r"),
            (True, PROBE | {"access": "w"}, "r"),
            (True, PROBE | {"access": "rwm"}, ""),
        ],
    )
    def test_device_rules(self, unhardened: Bundle, default: bool, exception: dict[str, Any] | None, expected: str) -> None:
        exceptions = [exception | {"allow": not default}] if exception else []
        limit(unhardened, devices=[{"allow": default, "access": "rwm"}, *exceptions])
        assert device_access(unhardened) == expected
