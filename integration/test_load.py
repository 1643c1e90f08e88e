"""A light version of the load that hack/stress applies."""

import pytest
from lab import wait_until
from stress import crashes, load
from stress.subject import Call, Subject, await_exit


@pytest.mark.parametrize("scenario", load.SCENARIOS, ids=lambda scenario: scenario.name)
def test_no_failure_hang_or_leak(bundle, workdir, scenario):
    template = crashes.make_template(bundle, workdir)
    assert scenario.play(load.Load(template), scenario.short) == load.Tally()


def test_of_many_creates_with_one_id_one_wins(bundle):
    subject = Subject(bundle, ["sleep", "3600"])
    outcomes = [call.wait() for call in [subject.begin(*subject.create) for _ in range(16)]]
    assert sum(outcome.code == 0 for outcome in outcomes) == 1
    assert all("already exists" in outcome.text for outcome in outcomes if outcome.code)
    assert subject.members() == {subject.pid()}
    assert len(subject.leftovers(look_at_processes=False)) >= 3
    assert subject.remove() == []


def test_delete_releases_an_exec_that_froze_as_the_container_died(bundle):
    subject = Subject(bundle, ["sleep", "3600"])
    pid = subject.start()
    subject.must("kill", subject.id, "KILL")
    await_exit(pid, "sleep")
    switches = [(cgroup / name, value) for name, value in [("freezer.state", "FROZEN"), ("cgroup.freeze", "1")] for cgroup in subject.cgroups()]
    switch, value = next(pair for pair in switches if pair[0].exists())
    switch.write_text(value)
    late = Call(["sh", "-c", f"echo 0 >{switch.parent}/cgroup.procs"], subject.env)
    wait_until(subject.members, "it to join")
    assert subject.remove() == []
    assert late.wait().code == 0
