"""This build manages a live container whose stored files an earlier build wrote."""

import json

import pytest
from lab import CGROUP, OWNER, SOURCE
from stress import formats, probe

BUILDS = sorted((SOURCE / "tests/fixtures/formats").iterdir())


def adopt(subject, build):
    """Replaces the container's files with the fixtures, but for the numbers that only the kernel can give."""
    live = json.loads((subject.state / "state.json").read_text())
    for file in subject.state.glob("*.json"):
        file.unlink()
    for file in (build / "state" / formats.ID).iterdir():
        (subject.state / file.name).write_text(file.read_text().replace(formats.PARENT_CGROUP, CGROUP))
    state = json.loads((subject.state / "state.json").read_text())
    state["init"] |= {key: live["init"][key] for key in ("pid", "start_time")}
    state["cgroup"] |= {key: live["cgroup"][key] for key in ("version", "hierarchies")}
    (subject.state / "state.json").write_text(json.dumps(state))


@pytest.mark.parametrize("build", BUILDS, ids=lambda build: build.name)
def test_a_container_from_an_earlier_build(build):
    subject = formats.make_subject()
    status = lambda: json.loads(subject.must("state", subject.id))["status"]
    try:
        subject.must(*subject.create)
        adopt(subject, build)
        assert status() == "created"
        subject.must("start", subject.id)
        report = subject.must("exec", subject.id, *probe.PROBE)
        assert probe.gaps(report, report) == []
        assert "/workspace" in subject.must("explain", subject.id)
        subject.must("update", "--pids-limit", 99, subject.id)
        assert "99" in subject.must("exec", subject.id, "sh", "-c", "cat /sys/fs/cgroup/pids.max /sys/fs/cgroup/*/pids.max; :")
        subject.must("pause", subject.id)
        assert status() == "paused"
        subject.must("resume", subject.id)
    finally:
        assert subject.remove() == []
    assert (OWNER.home / formats.ID / "poststop").exists()
    assert "deleted" in subject.must("report", subject.id)
