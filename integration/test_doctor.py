"""`doctor` on this machine, and on one with each fault that can be made in a namespace."""

import json
import re
import sys
from pathlib import Path

import pytest
from lab import AGENT, BIN, OWNER, ROOT, SOURCE, execute


def doctor(*flags, before=(), **how):
    """The exit status, and the checks by name."""
    result = execute([*before, BIN / AGENT, *flags, "doctor", "--json"], check=False, **how)
    report = json.loads(result.out)
    assert result.code == (0 if report["can_run"] else 1)
    for check in report["checks"]:
        assert bool(check["remedy"]) == (check["status"] in ("warning", "failure")), check
    return result.code, {check["name"]: check for check in report["checks"]}


def in_private_mounts(script):
    return ["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh"]


@pytest.mark.parametrize("user", [ROOT, OWNER], ids=lambda user: user.name)
def test_it_runs_a_container_and_leaves_nothing(user, project):
    code, checks = doctor(user=user, cwd=project, env={"TMPDIR": str(project.path), "PATH": "/nowhere"})
    assert code == 0
    assert checks["container"]["status"] == checks["browser sandbox"]["status"] == "ok"
    assert checks["id-mapped mounts"]["status"] == ("ok" if user == ROOT else "skipped")
    assert execute([AGENT, "list", "--quiet"], user=user).out == ""
    assert "construct-runc-doctor-" not in execute([AGENT, "report"], user=user).out
    assert execute([AGENT, "doctor"], user=user).lines[-1] == "Hardened containers can run here."


def test_a_noexec_temporary_directory_is_passed_over(workdir):
    noexec = in_private_mounts(f"mount -t tmpfs -o noexec tmpfs {workdir}")
    assert doctor(before=noexec, env={"TMPDIR": str(workdir)})[0] == 0


def test_a_file_system_without_id_mapping_is_named():
    code, checks = doctor(cwd="/proc")
    assert (code, checks["id-mapped mounts"]["status"]) == (0, "warning")
    assert "--user" in checks["id-mapped mounts"]["remedy"]


def test_strict_is_named_as_the_reason_why_a_browser_fails():
    code, checks = doctor("--profile", "strict")
    assert code == 0
    assert "create a user namespace" in checks["browser sandbox"]["detail"]
    assert "strict" in checks["browser sandbox"]["remedy"]


def test_without_landlock_it_fails_until_the_remedy_is_applied(workdir):
    abi = lambda number: [sys.executable, SOURCE / "integration/data/landlock_abi.py", number]
    code, checks = doctor(before=abi(0))
    assert (code, checks["landlock"]["status"], checks["container"]["status"]) == (1, "failure", "failure")

    (workdir / "config.toml").write_text(re.search("`(landlock = .*?)`", checks["landlock"]["remedy"])[1])
    code, checks = doctor("--config", "config.toml", before=abi(0), cwd=workdir)
    assert (code, checks["landlock"]["status"]) == (0, "warning")

    detail = doctor(before=abi(4))[1]["landlock"]["detail"]
    assert "ioctls" in detail and "truncation" not in detail


@pytest.mark.parametrize("text,cause", [("landlok = 1", "landlok"), ("[", "line 1"), ('profile = "off"', "nothing is hardened")])
def test_a_config_that_does_not_harden_fails(workdir, text, cause):
    (workdir / "config.toml").write_text(text)
    code, checks = doctor("--config", workdir / "config.toml")
    assert (code, checks["config"]["status"], checks["container"]["status"]) == (1, "failure", "skipped")
    assert cause in checks["config"]["detail"]


def test_a_limit_on_user_namespaces_is_named():
    # Each user namespace has limits of its own, so the machine's stay as they are.
    limited = ["unshare", "--map-root-user", "sh", "-ec", 'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"', "sh"]
    code, checks = doctor(before=limited, user=OWNER)
    assert (code, checks["container"]["status"]) == (1, "failure")
    assert "sysctl user.max_user_namespaces=" in checks["user namespaces"]["remedy"]


def test_an_engines_registration_is_checked(workdir):
    Path("/etc/docker").mkdir(exist_ok=True)
    for name in ["etc", "bin"]:
        (workdir / name).mkdir()
    private = in_private_mounts(f"mount --bind {workdir}/etc /etc/docker; mount --bind {workdir}/bin /usr/local/bin")
    docker = lambda: doctor(before=private)[1]["docker"]

    assert "construct-runc install docker" in docker()["remedy"]
    execute([*private, AGENT, "install", "docker"])
    assert docker()["status"] == "ok"
    (workdir / "bin" / f"{AGENT}-strict").unlink()
    assert "does not exist" in docker()["detail"]
    (workdir / "bin" / AGENT).write_text("an older release")
    assert "another build" in docker()["detail"]
    execute([*private, AGENT, "install", "docker"])
    assert docker()["status"] == "ok"
    (workdir / "etc/daemon.json").write_text("{,}")
    assert "line 1" in docker()["detail"]


@pytest.fixture
def docker_with_profile(docker, workdir):
    """A `docker` on PATH that gives its containers a profile, as `seccomp-profile` in daemon.json does."""

    def make(profile):
        (workdir / "seccomp.json").write_text(json.dumps(profile))
        option = f"--security-opt=seccomp={workdir}/seccomp.json"
        (workdir / "docker").write_text(f'#!/bin/sh\n[ "$1" != run ] || {{ shift; set -- run {option} "$@"; }}\nexec /usr/bin/docker "$@"\n')
        (workdir / "docker").chmod(0o755)
        return {"PATH": f"{workdir}:{ROOT.env['PATH']}"}

    return make


def test_it_tries_dockers_own_profile_and_leaves_nothing(docker, docker_with_profile):
    inventory = lambda: execute("docker images -aq; docker ps -aq").out
    before = inventory()
    assert doctor()[1]["docker browser"]["status"] == "ok"

    denying = {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["unshare"], "action": "SCMP_ACT_ERRNO"}]}
    code, checks = doctor(env=docker_with_profile(denying))
    assert (code, checks["docker browser"]["status"]) == (0, "warning")
    assert "the engine's seccomp profile denies unshare" in checks["docker browser"]["remedy"]
    assert inventory() == before


def test_it_tries_podmans_own_profile(rootless):
    assert doctor(user=OWNER)[1]["podman browser"]["status"] == "ok"
    assert rootless.cli("ps", "-aq").out == ""


def test_it_tries_containerds_own_profile(ctr, workdir):
    Path("/etc/containerd").mkdir(exist_ok=True)
    private = in_private_mounts(f"mount --bind {workdir} /etc/containerd; mount -t tmpfs tmpfs /usr/local/bin")
    execute([*private, AGENT, "install", "containerd", "--binary", BIN / AGENT])
    check = doctor(before=private)[1]["containerd browser"]
    assert check["status"] == "ok", check["detail"]
    assert execute("ctr containers list -q").out == ""
