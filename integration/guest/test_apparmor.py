"""Which AppArmor profiles are replaced, and the profile that gives the program user namespaces."""

import json
import re
from pathlib import Path

import pytest
from guest_engines import USER
from lab import AGENT, NESTED, OFF, STRICT, execute

slow = pytest.mark.slow
LABEL = "cat /proc/self/attr/current"
PINNED = "abi <abi/3.0>,"
PROGRAM = "construct-runc-program (unconfined)"


def load(text, *options):
    execute(["apparmor_parser", "--replace", "--skip-cache", *options], stdin=text)


def loaded():
    return Path("/sys/kernel/security/apparmor/profiles").read_text().splitlines()


@pytest.fixture
def docker_default(docker, workdir):
    """Loads a profile under Docker's name, as an administrator's template does. Docker's own comes back after."""
    docker.run("true", runtime=OFF)
    [stock] = Path("/sys/kernel/security/apparmor/policy/profiles").glob("docker-default.*")
    (workdir / "stock").write_bytes((stock / "raw_data").read_bytes())

    def replace(rules="", abi="", everything="file, network, capability,"):
        load(f"""
            {abi}
            profile docker-default flags=(attach_disconnected,mediate_deleted) {{
              {everything} umount, signal, ptrace, deny mount, deny /proc/sysrq-trigger rwklx, {rules}
            }}""")

    yield replace
    execute(["apparmor_parser", "--replace", "--binary", workdir / "stock"])


def test_an_administrators_denial_holds_and_the_remedy_gives_the_browser_its_namespaces(docker, docker_default):
    script = f"{LABEL}; cat /etc/passwd >/dev/null || echo denied; unshare -U true || echo no namespace"
    assert docker.run(script, "--user=1000").lines == ["construct-runc (enforce)"]

    docker_default("deny /etc/passwd r,")
    kept = docker.run(script, "--user=1000")
    assert kept.lines == ["docker-default (enforce)", "denied", "no namespace"]
    assert "a browser's sandbox will not work: the AppArmor profile docker-default" in kept.err

    docker_default("deny /etc/passwd r, " + " ".join(re.findall("`(.*?)`", kept.err)))
    mended = docker.run(script, "--user=1000")
    assert mended.lines == ["docker-default (enforce)", "denied"] and "will not work" not in mended.err


@slow
@pytest.mark.parametrize(
    "change",
    [
        {"rules": "audit deny /srv/secret r,"},
        {"rules": "audit /etc/** r,"},
        {"rules": "deny network inet6,"},
        {"rules": "deny capability sys_ptrace,"},
        {"rules": "deny userns,"},
        {"rules": "set rlimit nproc <= 500,"},
        {"everything": "/{,**} rmix, /{dev,tmp}/** w, network, capability,"},
        {"everything": "file, network inet, network unix, network netlink, capability,"},
    ],
    ids=lambda change: next(iter(change.values())),
)
def test_every_kind_of_added_rule_keeps_the_profile(docker, docker_default, change):
    docker_default()
    assert docker.run(LABEL).out == "construct-runc (enforce)"
    docker_default(**change)
    assert docker.run(LABEL).out == "docker-default (enforce)"


@slow
def test_a_profile_that_pins_abi_3_is_replaced_only_for_mounting(docker, docker_default):
    mount = "unshare -Urm mount -t tmpfs tmpfs /tmp"
    docker_default(abi=PINNED)
    plain = docker.run(f"{LABEL}; unshare -U true", "--user=1000")
    assert (plain.out, plain.err) == ("docker-default (enforce)", "")
    assert docker.run(f"{LABEL}; {mount}", "--user=1000", runtime=NESTED).out == "construct-runc-nested (enforce)"

    docker_default("deny /etc/passwd r,", abi=PINNED)
    kept = docker.run(f"{LABEL}; {mount}", "--user=1000", runtime=NESTED, check=False)
    assert kept.code and kept.out == "docker-default (enforce)" and "bubblewrap will not work" in kept.err


@slow
def test_a_profile_of_another_name_is_never_replaced(docker):
    load("profile mine flags=(attach_disconnected,mediate_deleted) { file, network, capability, umount, signal, ptrace, }")
    container = docker.start(["sleep", "3600"], "--user=1000", "--security-opt=apparmor=mine")
    assert container.exec(LABEL).out == "mine (enforce)"
    assert "the AppArmor profile mine denies" in execute([AGENT, "why", container.inspect("ID"), "browser"]).out


def test_containerds_stock_denials_are_among_ours(docker, docker_default):
    docker_default("deny /proc/{mem,kmem,kcore} rwklx,")
    assert docker.run(f"{LABEL}; unshare -U true", "--user=1000").out == "construct-runc (enforce)"


@slow
def test_podmans_stock_profile_is_replaced(podman):
    assert podman.run(f"{LABEL}; unshare -U true", "--user=1000").out == "construct-runc (enforce)"


@pytest.fixture
def uninstall():
    yield
    execute([AGENT, "uninstall", "apparmor"])
    assert PROGRAM not in loaded()


def test_a_sandbox_that_apparmor_denies_names_the_remedy(project, uninstall):
    # Debian's kernel lacks Ubuntu's sysctl. This profile does what that does: a user namespace can be made, its
    # capabilities are denied, and a program that has a profile of its own runs under that one.
    load("""abi <abi/4.0>,
        profile restricted flags=(attach_disconnected) {
          /{,**} rwlkm, /** pix, network, unix, signal, ptrace, mqueue, userns, mount, umount, pivot_root,
        }""")
    restricted = lambda *args: execute(["aa-exec", "-p", "restricted", "env", AGENT, *args], user=USER, cwd=project, check=False)
    sandbox = ["sandbox", "--", "sh", "-c", "unshare -Ur true && cat /proc/self/attr/current"]

    refused = restricted(*sandbox)
    assert refused.code == 1 and len(refused.err.splitlines()) == 1, refused
    assert "AppArmor keeps this program from using user namespaces" in refused.err
    checks = {check["name"]: check for check in json.loads(restricted("doctor", "--json").out)["checks"]}
    assert "install apparmor" in checks["user namespaces"]["remedy"]

    execute(re.search("`sudo (.*?)`", refused.err)[1])
    assert restricted(*sandbox).out == PROGRAM
    assert execute(["aa-exec", "-p", "restricted", "env", "unshare", "-Urm", "true"], user=USER, check=False).code


@slow
def test_with_its_profile_the_program_still_signals_a_container_under_dockers(docker, uninstall):
    execute([AGENT, "install", "apparmor"])
    assert PROGRAM in loaded()
    container = docker.start("trap 'exit 7' TERM; echo ready; sleep 3600 & wait", runtime=STRICT)
    container.wait_for("ready")
    assert container.exec(LABEL).out == "docker-default (enforce)"
    docker.cli("stop", container.name)
    assert container.inspect("State.ExitCode") == 7
