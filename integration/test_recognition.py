"""An engine's socket, a home, a volume and an init are known by what they are, whatever they are called."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from lab import AGENT, OFF, OWNER, ROOT, STRICT, execute, runtime_with, wait_until

SERVER = """
import socket, sys
server = socket.socket(socket.AF_UNIX)
server.bind(sys.argv[1])
server.listen(512)
while True:
    with server.accept()[0] as client:
        if client.recv(4096):
            client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\nOK")
"""


@pytest.fixture
def scratch():
    """A directory of root's outside every home, which the lab's end removes."""
    path = Path(tempfile.mkdtemp(dir="/run"))
    path.chmod(0o755)
    return path


def is_listening(pid, path):
    rows = (line.split() for line in Path(f"/proc/{pid}/net/unix").read_text().splitlines())
    return any(row[3] == "00010000" and row[-1] in (str(path), path.name) for row in rows)


@pytest.fixture
def listen():
    """Starts a command, and waits until it has made its socket."""
    with contextlib.ExitStack() as stack:

        def start(path, *argv):
            path.parent.mkdir(parents=True, exist_ok=True)
            process = stack.enter_context(subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
            stack.callback(process.terminate)
            wait_until(lambda: path.is_socket() and is_listening(process.pid, path), f"{argv[0]} to listen")
            return path

        yield start


def serve(listen, path, *arguments):
    return listen(path, sys.executable, "-c", SERVER, path, *arguments)


def assert_refused(docker, mount, socket_inside, *options):
    ping = ["curl", "-sf", "--unix-socket", socket_inside, "http://engine/_ping"]
    assert docker.run(ping, f"--volume={mount}", *options, image="debian", runtime=OFF).out == "OK"
    refused = docker.run(ping, f"--volume={mount}", *options, image="debian", check=False)
    assert refused.code == 125 and "a container engine's socket" in refused.err, refused


@pytest.mark.parametrize("by_itself", [True, False], ids=["by-itself", "in-a-directory"])
@pytest.mark.parametrize("kind", ["proxy", "relay", "relay-to-a-link"])
def test_a_way_to_the_engine_is_known_by_its_listener(docker, listen, scratch, kind, by_itself):
    path, target = scratch / "deep/down/api", Path("/run/docker.sock")
    if kind == "relay-to-a-link":
        (link := Path(tempfile.mkdtemp(dir="/run")) / "link").symlink_to(target)
        target = link
    if kind == "proxy":
        serve(listen, path, f"--upstream={target}")
    else:
        listen(path, "socat", f"UNIX-LISTEN:{path},fork", f"UNIX-CONNECT:{target}")
    if by_itself:
        assert_refused(docker, f"{path}:/tmp/api", "/tmp/api")
    else:
        assert_refused(docker, f"{scratch}:/run/ci:ro", "/run/ci/deep/down/api")


def test_a_relay_is_known_by_a_relative_path_after_a_rename_and_in_another_network(docker, listen, scratch):
    engine = "UNIX-CONNECT:/run/docker.sock"
    listen(scratch / "near", "env", "-C", scratch, "socat", "UNIX-LISTEN:near,fork", engine)
    assert_refused(docker, f"{scratch}:/run/ci:ro", "/run/ci/near")
    renamed = (scratch / "near").rename(scratch / "renamed")
    assert_refused(docker, f"{renamed}:/tmp/api", "/tmp/api")
    far = listen(scratch / "far", "unshare", "-n", "socat", f"UNIX-LISTEN:{scratch}/far,fork", engine)
    assert_refused(docker, f"{far}:/tmp/api", "/tmp/api")


def test_a_second_containerd_is_known_by_its_listener(docker, listen, scratch):
    path, config = scratch / "api/grpc", scratch / "config.toml"
    config.write_text('version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n')
    listen(path, "containerd", "-c", config, "-a", path, "--root", scratch / "root", "--state", scratch / "state")
    for mount in [f"{path}:/tmp/api", f"{path.parent}:/api:ro"]:
        assert "a container engine's socket" in docker.run("true", "-v", mount, check=False).err
    docker.run("true", "-v", f"{path}:/tmp/api", runtime=runtime_with("--set", "writable=/tmp/api"))


def test_an_engines_socket_is_known_by_where_its_clients_look(docker, listen, scratch):
    path = serve(listen, scratch / "api")
    assert_refused(docker, f"{path}:/var/run/docker.sock", "/var/run/docker.sock")
    assert_refused(docker, f"{scratch}:/run/ci:ro", "/run/ci/api", "--env=DOCKER_HOST=unix:///run/ci/api")


def test_an_engines_socket_in_the_project_is_refused(docker, listen, project):
    project.expect("*")
    serve(listen, project / "tmp/engine/docker.sock")
    assert "tmp/engine/docker.sock, which is a container engine's" in docker.run("true", project=project, check=False).err


def test_other_sockets_work_and_only_the_container_connects_to_them(docker, listen, scratch):
    web = serve(listen, scratch / "web")
    ping = ["curl", "-sf", "--unix-socket", "/tmp/web", "http://web/"]
    assert docker.run(ping, f"--volume={web}:/tmp/web", image="debian").out == "OK"

    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(scratch / "console"))
        server.listen(511)
        docker.run("true", f"--volume={scratch}:/workspace", "--workdir=/workspace")
        docker.run("echo first | socat -u - UNIX:/tmp/console", f"--volume={scratch}/console:/tmp/console", image="debian")
        assert server.accept()[0].recv(100) == b"first\n"


def make_home(path, *traces, owner=OWNER):
    for name in [*traces, "work"]:
        (path / name).mkdir(parents=True)
    execute(["chown", "-R", owner.ids, path])
    return path


@pytest.mark.parametrize(
    ("place", "trace", "owner"),
    [
        ("c/Users/name", "AppData", ROOT),
        ("Users/name", "Library/Keychains", OWNER),
        ("home/DOMAIN/name", ".bashrc", OWNER),
        ("people/name", ".ssh", OWNER),
    ],
    ids=["windows", "mac", "domain", "anywhere"],
)
def test_a_whole_home_is_refused_wherever_it_is(docker, scratch, place, trace, owner):
    home = make_home(scratch / place, trace, owner=owner)
    plant = f"touch /host/{trace}/planted"
    refused = docker.run(plant, "-v", f"{home}:/host", "-w", "/host", check=False)
    assert refused.code == 125 and "whole home" in refused.err
    assert "whole home" in execute([AGENT, "sandbox", "true"], cwd=home, check=False).err

    narrowed = docker.run(f"touch new; {plant}", "-v", f"{home}:/host", "-w", "/host/work", check=False)
    assert narrowed.code and (home / "work/new").exists() and not (home / trace / "planted").exists()
    docker.run(plant, "-v", f"{home}:/host", runtime=OFF)


def test_a_drive_of_homes_is_refused(docker, scratch):
    make_home(scratch / "c/Users/name", "AppData")
    for name in ["one", "two"]:
        make_home(scratch / "people" / name, ".ssh")
    make_home(scratch / "export/home/name", ".ssh")
    for directory in ["c", "c/Users", "people", "export"]:
        assert "a directory of homes" in docker.run("true", "-v", f"{scratch / directory}:/host", check=False).err


@pytest.mark.parametrize("place", ["dotfiles", "home/dotfiles", "Users/dotfiles"])
def test_a_repository_of_dotfiles_is_no_home(docker, scratch, place):
    dotfiles = make_home(scratch / place, ".ssh", ".bashrc", "AppData", ".git")
    docker.run("touch new", "-v", f"{dotfiles}:/workspace", "-w", "/workspace")
    make_home(dotfiles / "home/bash", ".bashrc")
    docker.run("touch new", "-v", f"{dotfiles}/home/bash:/workspace", "-w", "/workspace")


def test_a_home_that_is_kept_for_containers_stays_usable(docker, scratch):
    kept = make_home(scratch / "agent", ".ssh", ".bashrc")
    docker.run("touch /root/new", "-v", f"{kept}:/root")
    assert "by its .ssh and .bashrc" in docker.run("true", "-v", f"{kept}:/data", "-e", "HOME=/data", check=False).err
    mine = make_home(scratch / "mine", "home/dev/.ssh", "home/dev/.bash_history")
    docker.run("touch /root/new", "-v", f"{mine}/home/dev:/root")


@pytest.mark.parametrize("name", ["home", "home-like"])
def test_a_volume_is_no_home(docker, name):
    docker.run("mkdir /data/.ssh /data/.bashrc; chown -R 1000 /data", "-v", f"{name}:/data", runtime=OFF)
    docker.run("touch /data/new", "--user=1000", "-v", f"{name}:/data")
    docker.cli("volume", "rm", name)


@pytest.mark.parametrize(("name", "is_repository", "cause"), [
    (".ssh", True, "credentials"), (".aws/sso", False, "credentials"), (".mozilla", False, "settings"), (".dotfiles", True, None),
])  # fmt: skip
def test_sandbox_takes_no_store_of_the_home_for_a_project(scratch, name, is_repository, cause):
    home = make_home(scratch / "home/name", ".bashrc", f"{name}/.git" if is_repository else name)
    result = execute([AGENT, "sandbox", "touch", "new"], user=OWNER, cwd=home / name, check=False)
    assert (home / name / "new").exists() == (cause is None)
    assert cause is None or cause in result.err


@contextlib.contextmanager
def bound(source, target):
    target.mkdir(parents=True)
    execute(["mount", "--bind", source, target])
    try:
        yield target
    finally:
        execute(["umount", target])


def can_write(bundle, source):
    bundle.mount(source, "/data")
    # With two host directories, neither is taken for the project.
    bundle.mount(bundle.path, "/other")
    result = bundle.run("touch /data/new", check=False)
    del bundle.spec["mounts"][-2:]
    assert result.code == 0 or "Read-only file system" in result.err, result
    return result.code == 0


def test_a_volume_is_known_through_a_subpath_and_a_moved_store(bundle, scratch):
    for name in ["large disk/volumes/cache/_data/sub", "host/sub", "moved/cache/_data", "root"]:
        (scratch / name).mkdir(parents=True)
    with bound(scratch / "large disk/volumes/cache/_data/sub", scratch / "tmp/safe-mount1") as subpath:
        assert can_write(bundle, subpath)
    with bound(scratch / "host", scratch / "large disk/volumes/bound/_data") as disguised:
        assert not can_write(bundle, disguised)
        with bound(disguised / "sub", scratch / "tmp/safe-mount2") as subpath:
            assert not can_write(bundle, subpath)

    (scratch / "root/volumes").symlink_to(scratch / "moved")
    assert can_write(bundle, scratch / "root/volumes/cache/_data")
    os.chown(scratch / "moved", OWNER.uid, OWNER.uid)
    assert not can_write(bundle, scratch / "root/volumes/cache/_data")


def test_strict_runs_an_init_that_is_mounted_anywhere(make_bundle, scratch):
    bundle = make_bundle(runtime=STRICT)
    shutil.copy("/usr/bin/tini-static", scratch / "tini")
    bundle.mount(scratch / "tini", "/opt/tini", "ro")
    assert bundle.run(["/opt/tini", "--", "sh", "-c", "cat /proc/1/comm"]).out == "tini"
    assert "is hidden" in bundle.run("test ! -s /opt/tini").err
