"""`install` and `uninstall` on real engines, and the packages that hack/test-release makes."""

import json
import os
import re
import signal
import tomllib
from pathlib import Path

import pytest
from lab import AGENT, BIN, OWNER, ROOT, SERVICE, STRICT, execute, wait_until

DAEMON_JSON = Path("/etc/docker/daemon.json")
CONTAINERS_CONF = Path("/etc/containers/containers.conf")
CAPABILITIES = "grep CapEff /proc/self/status | cut -f 2"
NONE = "0" * 16
CRI = "io.containerd.grpc.v1.cri"


@pytest.fixture(autouse=True)
def private_usr_local():
    """The lab shares /usr with the machine, and `install` copies the program there."""
    execute("mount -t tmpfs -o mode=755 tmpfs /usr/local/bin")
    yield
    execute("umount --lazy /usr/local/bin")


@pytest.fixture
def reload_docker(docker):
    """Gives Docker a config without us, and returns a function that has it read the config again."""

    def reload(expected):
        os.kill(int(Path("/run/docker.pid").read_text()), signal.SIGHUP)
        known = lambda: json.loads(docker.cli("info", "--format={{json .Runtimes}}").out).get(AGENT, {}).get("path")
        wait_until(lambda: known() == expected, f"Docker to have {expected}")

    saved = DAEMON_JSON.read_text()
    DAEMON_JSON.write_text(json.dumps(json.loads(saved) | {"runtimes": {"other": {"path": "/usr/sbin/runc"}}}))
    reload(None)
    yield reload
    DAEMON_JSON.write_text(saved)
    reload(str(BIN / AGENT))


@pytest.mark.parametrize("start", ["no config", "other settings"])
def test_docker(docker, reload_docker, project, start):
    original = DAEMON_JSON.read_text()
    if start == "no config":
        DAEMON_JSON.unlink()
    execute([AGENT, "install", "docker"])
    reload_docker(f"/usr/local/bin/{AGENT}")
    project.expect("new")
    assert docker.run(f"touch new; {CAPABILITIES}", project=project).out == NONE
    assert docker.run(CAPABILITIES, runtime=SERVICE).out != NONE
    assert docker.run("unshare -U true", runtime=STRICT, check=False).code == 1

    execute([AGENT, "uninstall", "docker"])
    assert DAEMON_JSON.read_text() == ("{}\n" if start == "no config" else original)
    if start == "other settings":
        reload_docker(None)
        assert docker.run(CAPABILITIES, runtime="other").out != NONE


def test_a_user_without_rootless_docker_is_told_to_use_sudo(reload_docker):
    refused = execute([AGENT, "install", "docker"], user=OWNER, check=False)
    assert refused.code == 1 and "sudo" in refused.err
    assert not (OWNER.home / ".config/docker").exists()


def test_rootless_docker_is_set_up_in_the_users_own_files(project):
    project.write(".config/systemd/user/docker.service", "")
    project.expect(".config/docker*", ".local*")
    said = execute([AGENT, "install", "docker"], user=OWNER, env={"HOME": str(project.path)}).out
    assert "systemctl --user reload docker" in said
    runtimes = json.loads((project / ".config/docker/daemon.json").read_text())["runtimes"]
    assert runtimes[STRICT]["path"] == str(project / ".local/bin" / STRICT)
    execute([runtimes[STRICT]["path"], "--version"], user=OWNER)


@pytest.mark.parametrize("fixture,installer", [("podman", ROOT), ("rootless", ROOT), ("rootless", OWNER)])
def test_podman(request, project, make_project, fixture, installer):
    podman = request.getfixturevalue(fixture)
    podman.image("busybox")
    saved = CONTAINERS_CONF.read_text()
    request.addfinalizer(lambda: CONTAINERS_CONF.write_text(saved))
    CONTAINERS_CONF.write_text(re.sub(r"(?m)^(runtime|construct-runc).*\n", "", saved))
    assert podman.run("true", check=False).code == 125

    # The program goes beneath HOME, so that its path has a space and a quote.
    home = make_project("it's mine")
    home.expect("*")
    env = {"HOME": str(home.path), "XDG_CONFIG_HOME": str(installer.home / ".config")}
    request.addfinalizer(lambda: execute([AGENT, "uninstall", "podman"], user=installer))
    execute(f"umask 077; {AGENT} install podman", user=installer, env=env)
    project.expect("new")
    assert podman.run(f"touch new; {CAPABILITIES}", project=project).out == NONE
    assert podman.run(CAPABILITIES, runtime=SERVICE).out != NONE
    assert podman.run(CAPABILITIES, runtime="runc").out != NONE
    assert "trust_annotations" in podman.run("true", "--annotation=construct.image=writable", check=False).err

    execute([AGENT, "uninstall", "podman"], user=installer)
    assert podman.run("true", check=False).code == 125


@pytest.mark.parametrize("start", ["debian", "default", "empty", "version 1", "import"])
def test_containerd_reads_the_handlers_and_keeps_the_rest(workdir, start):
    config = workdir / "config.toml"
    imported = workdir / "conf.d/cri.toml"
    imported.parent.mkdir()
    imported.write_text(f'version = 2\n[plugins."{CRI}"]\nsandbox_image = "mine"\n')
    texts = {
        "debian": Path("/etc/containerd/config.toml").read_text(),
        "default": execute("containerd config default").out.replace("SystemdCgroup = false", "SystemdCgroup = true"),
        "empty": "",
        "version 1": '[plugins.cri]\nsandbox_image = "mine"\n',
        "import": f'version = 2\nimports = ["{imported.parent}/*.toml"]\n[plugins."{CRI}"]\nsandbox_image = "replaced"\n',
    }
    config.write_text(texts[start])
    dump = lambda: tomllib.loads(execute(["containerd", "--config", config, "config", "dump"]).out)["plugins"]
    before = dump()

    execute([AGENT, "install", "containerd", "--file", config])
    after = dump()
    handlers = after[CRI]["containerd"].pop("runtimes")
    assert handlers[STRICT]["options"] == {"BinaryName": f"/usr/local/bin/{STRICT}", "SystemdCgroup": start == "default"}
    assert handlers["runc"]["runtime_type"] == handlers[STRICT]["runtime_type"] == "io.containerd.runc.v2"

    execute([AGENT, "uninstall", "containerd", "--file", config])
    assert dump() == before
    del before[CRI]["containerd"]["runtimes"]
    assert after == before


@pytest.fixture
def shipped():
    if "SHIPPED" not in os.environ:
        pytest.skip("hack/test-release makes the packages")
    return Path(os.environ["SHIPPED"])


def test_shipped_packages_are_reproducible(shipped):
    sums = (shipped / "dist/SHA256SUMS").read_text()
    assert len(sums.splitlines()) == 2
    assert (shipped / "again/SHA256SUMS").read_text() == sums
    for build in ["dist", "again"]:
        execute("sha256sum --check SHA256SUMS", cwd=shipped / build)


@pytest.fixture(params=["deb", "tarball", "crate", "git"])
def program(request, shipped, workdir):
    if request.param == "deb":
        execute(f"mkdir upper work; mount -t overlay -o lowerdir=/usr,upperdir={workdir}/upper,workdir={workdir}/work x /usr", cwd=workdir)
        request.addfinalizer(lambda: execute("umount --lazy /usr"))
        dpkg = ["dpkg", "--no-triggers", "--log=/dev/null"]
        execute([*dpkg, "--install", *shipped.glob("dist/*.deb")])
        yield Path("/usr/bin", AGENT)
        execute([*dpkg, "--purge", AGENT])
        assert not Path("/usr/bin", STRICT).is_symlink()
    elif request.param == "tarball":
        execute(["tar", "-xf", *shipped.glob("dist/*.tar.gz"), "--strip-components=1"], cwd=workdir)
        assert "statically linked" in execute(["ldd", workdir / "bin" / AGENT], check=False).out
        assert "commit: unknown" not in execute([workdir / "bin" / AGENT, "--version"]).out
        assert json.loads((workdir / "share" / AGENT / "chrome.json").read_text())["syscalls"]
        assert (workdir / f"share/man/man1/{AGENT}-install.1.gz").is_file()
        execute(["bash", "-n", workdir / "share/bash-completion/completions" / AGENT])
        yield workdir / "bin" / AGENT
    else:
        yield shipped / request.param / "bin" / AGENT


def test_shipped_program_runs_a_sandbox_and_a_docker_container(program, docker, reload_docker, project):
    for user in [OWNER, ROOT]:
        assert execute([program, "sandbox", "sh", "-c", CAPABILITIES], user=user, cwd=project).out == NONE
    execute([program, "install", "docker"])
    reload_docker(str(program) if program.is_relative_to("/usr") else f"/usr/local/bin/{AGENT}")
    assert docker.run(CAPABILITIES).out == NONE
