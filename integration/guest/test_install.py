"""`install` and `doctor` on Debian's own configs, following what they print."""

import json
import re
from pathlib import Path

import pytest
from guest_engines import USER
from lab import AGENT, ROOT, execute, wait_until

CAPABILITIES = ["localhost/busybox", "/bin/grep", "CapEff", "/proc/self/status"]
NONE = "CapEff:\t" + "0" * 16


@pytest.fixture
def set_aside():
    """Takes a file of the other tests away until this test ends."""
    saved = {}

    def take(path):
        saved[path] = path.read_text() if path.exists() else None
        path.unlink(missing_ok=True)

    yield take
    for path, text in saved.items():
        path.unlink(missing_ok=True)
        if text is not None:
            path.write_text(text)


def checks(user=ROOT):
    report = json.loads(execute([AGENT, "doctor", "--json"], user=user, check=False).out)
    return {check["name"]: check for check in report["checks"]}


@pytest.fixture
def restarted_docker():
    yield
    execute("systemctl reset-failed docker; systemctl restart docker")


@pytest.mark.slow
def test_docker(restarted_docker, set_aside):
    def follow(verb):
        execute(re.search("Now run: sudo (.*)", execute([AGENT, verb, "docker"]).out)[1])

    is_known = lambda: AGENT in execute("docker info").out
    set_aside(Path("/etc/docker/daemon.json"))
    execute("systemctl restart docker")
    assert not is_known()

    follow("install")
    wait_until(is_known, "Docker to reload")
    assert checks()["docker"]["status"] == "ok"
    run = ["docker", "run", "--rm", f"--runtime={AGENT}"]
    assert execute([*run, *CAPABILITIES]).out == NONE
    execute([*run, "--annotation=construct.image=writable", "localhost/busybox", "/bin/touch", "/etc/new"])

    # A reload does not notice that the last runtime has gone.
    follow("uninstall")
    execute("systemctl restart docker")
    assert not is_known()


@pytest.mark.slow
@pytest.mark.parametrize("user", [ROOT, USER], ids=lambda user: user.name)
def test_podman(set_aside, user):
    set_aside(Path("/etc/containers/containers.conf.d/tests.conf"))
    run = ["podman", f"--runtime={AGENT}-strict", "run", "--rm", "--network=none", *CAPABILITIES]
    execute([AGENT, "install", "podman"], user=user)
    assert execute(run, user=user).out == NONE
    assert checks(user)["podman"]["status"] == "ok"
    execute([AGENT, "uninstall", "podman"], user=user)
    assert checks(user)["podman"]["status"] == "warning"


def test_doctor_names_what_an_older_landlock_lacks():
    found = checks()
    assert found["container"]["status"] == found["browser sandbox"]["status"] == found["cgroups"]["status"] == "ok"
    assert "ABI 6" in found["landlock"]["detail"] and "denials" in found["landlock"]["detail"]


@pytest.mark.slow
def test_doctors_remedy_lifts_a_restriction_on_user_namespaces(request):
    switch = Path("/proc/sys/kernel/unprivileged_userns_clone")
    request.addfinalizer(lambda: switch.write_text("1"))
    switch.write_text("0")
    assert checks(USER)["container"]["status"] == "failure"
    found = checks()
    assert (found["container"]["status"], found["browser sandbox"]["status"]) == ("ok", "warning")

    execute(re.search("`sudo (.*?)`", found["browser sandbox"]["remedy"])[1])
    assert checks(USER)["browser sandbox"]["status"] == "ok"
