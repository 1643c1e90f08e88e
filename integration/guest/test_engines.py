"""Hardened containers under Docker 26 and Podman 5, with systemd, AppArmor and Landlock ABI 6."""

import pytest
from guest_engines import USER
from lab import GIT_WORK, NESTED, OFF, STRICT, runtime_with
from protections import HARDENED, PROBE, protections

slow = pytest.mark.slow


def test_container_is_hardened(engine):
    assert protections(engine.run(PROBE, image="debian").out) == HARDENED


def test_profile_off_has_none_of_the_protections(engine):
    assert protections(engine.run(PROBE, image="debian", runtime=OFF).out) == set()


def test_exec_is_hardened_even_if_privileged(engine):
    container = engine.start(image="debian")
    assert protections(container.exec(PROBE, "--privileged").out) == HARDENED


def test_apparmor_confines_the_container_and_exec(docker):
    container = docker.start()
    labels = container.exec("cat /proc/1/attr/current /proc/self/attr/current").lines
    assert labels == ["construct-runc (enforce)"] * 2
    assert docker.run("cat /proc/self/attr/current", runtime=STRICT).out == "docker-default (enforce)"


def test_only_the_nested_apparmor_profile_lets_a_sandbox_mount(docker):
    script = "unshare -Urm mount -t tmpfs tmpfs /tmp"
    docker.run(script, "--user=1000", runtime=NESTED)
    assert docker.run(script, "--user=1000", check=False).code


def test_container_gets_a_systemd_scope(engine):
    container = engine.start()
    with open(f"/proc/{container.inspect('State.Pid')}/cgroup") as cgroup:
        assert f"-{container.inspect('ID')}.scope" in cgroup.read()


def test_only_the_project_is_writable_and_its_files_belong_to_its_owner(engine, project, workdir):
    other = workdir / "other"
    other.mkdir()
    other.chmod(0o777)
    project.expect("new")
    options = ("echo new >new; touch /other/new", f"--volume={other}:/other")
    result = engine.run(*options, project=project, check=False)
    assert "Read-only file system" in result.err
    assert (project / "new").stat().st_uid == USER.uid
    assert not (other / "new").exists()
    engine.run(*options, project=project, runtime=OFF)


@slow
def test_git_commits_but_cannot_install_a_hook(engine, project):
    project.git_init()
    project.expect("README", *GIT_WORK)
    hook = "echo true >.git/hooks/pre-commit"
    result = engine.run(f"echo more >>README; git commit -qam second; {hook}", project=project, image="debian", check=False)
    assert "Read-only file system" in result.err
    assert project.git("log", "--format=%s").split() == ["second", "first"]
    project.expect(".git/hooks/pre-commit")
    engine.run(hook, project=project, runtime=OFF)


def test_annotation_tightens(docker):
    namespace = ["unshare", "--user", "true"]
    docker.run(namespace)
    result = docker.run(namespace, "--annotation=construct.profile=strict", check=False)
    assert "Operation not permitted" in result.err


def test_annotation_loosens_only_where_the_host_trusts_it(docker):
    options = ("touch /etc/new", "--annotation=construct.image=writable")
    refused = docker.run(*options, check=False)
    assert refused.code == 125 and "trust_annotations" in refused.err
    docker.run(*options, runtime=runtime_with("--set", "trust_annotations=true"))


@slow
def test_no_annotation_selects_off(docker):
    trusting = runtime_with("--set", "trust_annotations=true")
    refused = docker.run("true", "--annotation=construct.profile=off", runtime=trusting, check=False)
    assert refused.code == 125 and "construct.profile" in refused.err


def test_privileged_is_refused(docker):
    refused = docker.run("true", "--privileged", check=False)
    assert refused.code == 125 and "privileged" in refused.err
    docker.run("true", "--privileged", runtime=OFF)


@slow
def test_privileged_is_refused_under_podman(podman, rootless):
    for engine in (podman, rootless):
        refused = engine.run("true", "--privileged", check=False)
        assert refused.code and "privileged" in refused.err
        engine.run("true", "--privileged", runtime=OFF)


@slow
def test_pause_top_stats_and_restart(engine):
    container = engine.start("trap exit TERM; sleep 3600 & wait")
    engine.cli("pause", container.name)
    assert container.inspect("State.Status") == "paused"
    engine.cli("unpause", container.name)
    assert "sleep 3600" in engine.cli("top", container.name).out
    assert engine.cli("stats", "--no-stream", "--format={{.PIDs}}", container.name).out == "2"
    first = container.inspect("State.Pid")
    engine.cli("restart", container.name)
    assert container.inspect("State.Pid") not in (0, first)
    assert container.exec("grep NoNewPrivs /proc/1/status").out == "NoNewPrivs:\t1"


@slow
def test_terminal_and_init(engine):
    assert engine.run("tty; echo ok >/dev/stdout", "--tty", "--init").out.split() == ["/dev/pts/0", "ok"]


@slow
def test_rootless_keep_id(rootless, project):
    project.expect("new")
    assert rootless.run("touch new; id -u", "--userns=keep-id", project=project).out == str(USER.uid)
    assert (project / "new").stat().st_uid == USER.uid


@slow
def test_rootless_pod_shares_its_network(rootless):
    rootless.cli("--runtime=construct-runc", "pod", "create", "--replace", "--network=none", "shared")
    try:
        server = rootless.start("echo served >/tmp/page; httpd -p 80 -h /tmp; echo up; exec sleep 3600", "--pod=shared")
        server.wait_for("up")
        assert rootless.run("wget -qO- http://127.0.0.1/page", "--pod=shared").out == "served"
    finally:
        rootless.cli("pod", "rm", "--force", "--time=0", "shared")


@slow
def test_a_subpath_of_a_volume_is_writable_and_one_of_a_host_directory_is_not(docker, project, make_project):
    host = make_project("host")
    host.mkdir("sub").chmod(0o777)
    docker.cli("volume", "create", "--opt=type=none", "--opt=o=bind", f"--opt=device={host}", "bound")
    docker.run("mkdir -p /data/sub", "--volume=plain:/data")
    touch = lambda name: docker.run("touch /data/new", f"--mount=src={name},dst=/data,volume-subpath=sub", project=project, check=False)
    assert touch("plain").code == 0
    assert "Read-only file system" in touch("bound").err
    docker.cli("volume", "rm", "plain", "bound")


@slow
def test_bubblewrap_runs_under_nested(docker):
    """Debian 13's opens its mounts with openat2."""
    bwrap = ["bwrap", "--unshare-user", "--bind", "/", "/", "true"]
    docker.run(bwrap, "--user=1000", image="debian", runtime=NESTED)
    assert docker.run(bwrap, "--user=1000", image="debian", check=False).code
