"""Cgroup v2 with its controllers: through cgroupfs and through systemd, as root and rootless."""

import os

import pytest
from guest_engines import USER

from lab import OFF, ROOT, cgroups, execute, wait_until
from lab.cgroups import EAT_64_MIB, FORK_12, MIB, PROBE, directory, limit, stats, value


def under_systemd(bundle):
    bundle.flags = ["--systemd-cgroup"]
    bundle.spec["linux"]["cgroupsPath"] = f"tests-cgroups.slice:t{os.getpid()}:{bundle.id}"
    return bundle


def unit(bundle):
    return f"t{os.getpid()}-{bundle.id}.scope"


def systemctl(bundle, *arguments):
    return execute(["systemctl", *(["--user"] if bundle.user.uid else []), *arguments], user=bundle.user).out


def shown(bundle, name):
    return systemctl(bundle, "show", "--value", f"--property={name}", unit(bundle))


@pytest.fixture(params=["cgroupfs", "systemd", "rootless-systemd"])
def box(request, make_bundle):
    bundle = make_bundle(user=USER if "rootless" in request.param else ROOT)
    return under_systemd(bundle) if "systemd" in request.param else bundle


@pytest.fixture(params=["cgroupfs", "systemd"])
def unhardened(request, make_bundle):
    bundle = make_bundle(runtime=OFF)
    return under_systemd(bundle) if request.param == "systemd" else bundle


@pytest.fixture(params=[ROOT, USER], ids=["root", "rootless"])
def scoped(request, make_bundle):
    return under_systemd(make_bundle(user=request.param, runtime=OFF))


@pytest.mark.slow
class TestLimits(cgroups.LimitChecks):
    pass


@pytest.mark.slow
class TestDevices(cgroups.DeviceChecks):
    pass


def test_limits_outlast_a_reload_and_the_unit_ends_with_the_container(scoped):
    limit(scoped, memory={"limit": 64 * MIB, "swap": 64 * MIB}, cpu={"quota": 50_000, "shares": 2048}, pids={"limit": 20})
    limit(scoped, unified={"memory.oom.group": "1"})
    scoped.annotate("org.systemd.property.TimeoutStopSec", "7")
    scoped.start()
    # Engines do not repeat the flag.
    scoped.flags = []
    scoped.cli("update", "--pids-limit=25", scoped.id)
    systemctl(scoped, "daemon-reload")
    expected = {"memory.max": str(64 * MIB), "memory.swap.max": "0", "cpu.max": "50000 100000", "cpu.weight": "174", "pids.max": "25"}
    expected["memory.oom.group"] = "1"
    assert {file: value(scoped, file) for file in expected} == expected
    assert [shown(scoped, name) for name in ("TasksMax", "MemorySwapMax", "TimeoutStopUSec")] == ["25", "0", "7s"]
    scoped.cli("delete", "--force", scoped.id)
    assert shown(scoped, "LoadState") == "not-found"


@pytest.mark.parametrize("default", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["allow-list", "deny-list"])
def test_device_rules_outlast_a_reload(make_bundle, default):
    box = under_systemd(make_bundle(runtime=OFF))
    box.spec["linux"]["devices"] = [{"path": "/dev/probe", **PROBE}]
    limit(box, devices=[{"allow": default, "access": "rwm"}, PROBE | {"allow": not default, "access": "w" if default else "r"}])
    box.start()
    systemctl(box, "daemon-reload")
    box.exec(": </dev/probe >/dev/null")
    assert "not permitted" in box.exec(": >/dev/probe", check=False).err


@pytest.mark.slow
def test_a_unit_name_that_is_taken_is_refused_and_its_owner_left_alone(scoped):
    scoped.start()
    scoped.spec["linux"]["cgroupsPath"] = scoped.spec["linux"]["cgroupsPath"].replace("tests-cgroups", "tests-other")
    scoped.save()
    failed = scoped.cli("create", "second", check=False)
    assert failed.code == 1 and unit(scoped) in failed.err
    assert scoped.state()["status"] == "running"


@pytest.mark.slow
def test_deleting_a_stopped_container_spares_the_next_user_of_its_unit(scoped):
    scoped.save("true")
    scoped.cli("run", "--keep", "earlier")
    wait_until(lambda: shown(scoped, "LoadState") == "not-found", "systemd to drop the empty scope")
    scoped.start()
    scoped.cli("delete", "--force", "earlier")
    assert scoped.state()["status"] == "running"


@pytest.mark.slow
def test_a_property_that_systemd_refuses_is_named(scoped):
    scoped.flags += ["--set", "trust_annotations=true"]
    scoped.annotate("org.systemd.property.NoSuchThing", "true")
    failed = scoped.run("echo ran", check=False)
    assert failed.code == 1 and "NoSuchThing" in failed.err and failed.out == ""


@pytest.mark.slow
def test_the_session_bus_serves_when_the_private_socket_is_unknown(make_bundle):
    box = under_systemd(make_bundle(user=USER))
    box.save(["sleep", "3600"])
    bus = f"DBUS_SESSION_BUS_ADDRESS=unix:path=/run/user/{USER.uid}/bus"
    execute(["env", "-u", "XDG_RUNTIME_DIR", bus, *box.argv("run", "--detach", box.id)], user=USER, cwd=box.path)
    assert directory(box.state()["pid"], "pids").name == unit(box)
    box.cli("delete", "--force", box.id)
    assert shown(box, "LoadState") == "not-found"


@pytest.mark.slow
def test_unified_values_and_check_before_update(box):
    limit(box, pids={"limit": 5}, unified={"pids.max": "50", "memory.high": "64M", "memory.oom.group": "1"})
    box.start()
    assert [value(box, file) for file in ("pids.max", "memory.high", "memory.oom.group")] == ["50", str(64 * MIB), "1"]
    too_low = '{"memory": {"limit": 4096, "checkBeforeUpdate": true}}'
    assert "rejecting memory limit" in box.cli("update", "-r", "-", box.id, stdin=too_low, check=False).err
    assert box.state()["status"] == "running"
    assert set(stats(box)["cpu"]["psi"]["some"]) == {"avg10", "avg60", "avg300", "total"}


def test_limits_bite_through_engines(engine):
    container = engine.start(("sleep", "3600"), "--memory=32m", "--memory-swap=32m", "--pids-limit=10", "--cpus=0.9")
    own = directory(container.inspect("State.Pid"), "cpu")
    assert own.name.endswith(".scope") and (own / "cpu.max").read_text() == "90000 100000\n"
    assert "can't fork" in container.exec(FORK_12, check=False).err
    engine.cli("update", "--pids-limit=100", container.name)
    container.exec(FORK_12)
    assert container.exec(EAT_64_MIB, check=False).code == 137


@pytest.mark.slow
@pytest.mark.parametrize("mode, lingers", [(None, False), ("'inactive'", True)])
def test_a_unit_that_failed_is_gone_after_delete(scoped, mode, lingers):
    limit(scoped, memory={"limit": 32 * MIB, "swap": 32 * MIB}, unified={"memory.oom.group": "1"})
    if mode:
        scoped.annotate("org.systemd.property.CollectMode", mode)
    assert scoped.run(EAT_64_MIB, "--keep", check=False).code == 137
    wait_until(lambda: shown(scoped, "ActiveState") == ("failed" if lingers else "inactive"), "the unit to end")
    scoped.cli("delete", scoped.id)
    assert shown(scoped, "LoadState") == "not-found"


@pytest.mark.slow
def test_leaving_idle_outlasts_a_reload(scoped):
    limit(scoped, cpu={"idle": 1})
    scoped.start()
    scoped.cli("update", "--cpu-idle=0", scoped.id)
    systemctl(scoped, "daemon-reload")
    assert [value(scoped, file) for file in ("cpu.idle", "cpu.weight")] == ["0", "100"]
