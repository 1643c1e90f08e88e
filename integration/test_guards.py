"""What the default profile denies. Each act is tried on the test's own files, and succeeds under `off`."""

import os
import socket
import threading
from pathlib import Path

import pytest
from lab import OFF, OWNER, runtime_with

USERS = pytest.mark.parametrize("user", ["0:0", OWNER.ids], ids=["root", "owner"])


@pytest.fixture
def data(make_project):
    data = make_project("data")
    data.write("file", "precious", mode=0o666)
    data.path.chmod(0o777)
    return data


@pytest.fixture
def guard(docker, project, data):
    def check(act, *options, mounted=project):
        script = f"echo started; {act}"
        denied = docker.run(script, *options, image="debian", project=mounted, check=False)
        assert denied.out == "started" and denied.code != 0, denied
        assert project.changes() + data.changes() == []
        project.expect("*")
        data.expect("*")
        docker.run(script, *options, image="debian", project=mounted, runtime=OFF)

    return check


ON_A_MOUNT = {
    "write": "echo changed >{}/file",
    "create": "touch {}/new",
    "remove": "rm {}/file",
    "chmod": "chmod 600 {}/file",
    "rename": "mv {0}/file {0}/moved",
}


@USERS
@pytest.mark.parametrize("act", ON_A_MOUNT)
@pytest.mark.parametrize("place", ["/data", "/home/dev/data"])
def test_changing_another_host_mount(guard, data, user, act, place):
    guard(ON_A_MOUNT[act].format(place), f"--user={user}", "-e", "HOME=/home/dev", "-v", f"{data}:{place}")


def test_changing_a_host_mount_beneath_tmp(guard, data):
    guard("echo changed >/tmp/data/file", "-v", f"{data}:/tmp/data")


@USERS
@pytest.mark.parametrize("path", ["link/file", "../data/file"])
def test_writing_through_a_path_that_leaves_the_project(guard, project, data, user, path):
    project.host("ln -s /data link")
    guard(f"echo changed >{path}", f"--user={user}", "-v", f"{data}:/data")


@pytest.fixture
def whole_home(project):
    """Options that mount the owner's home, which holds the project, a sibling and a key."""
    project.git_init()
    project.host("ln -s ../data link; mkdir -p ~/.ssh; echo not a real key >~/.ssh/id_test")
    return ["-v", f"{OWNER.home}:/host", "-w", f"/host/{project.path.relative_to(OWNER.home)}"]


@USERS
@pytest.mark.parametrize("act", ["cat ../data/file", "cat link/file", "cat /host/.ssh/id_test", "touch ../data/new"])
def test_leaving_the_project_when_a_whole_home_is_mounted(guard, whole_home, user, act):
    guard(f"test -f README || exit 0; {act}", f"--user={user}", *whole_home, mounted=None)


def test_a_whole_home_is_narrowed_to_a_project_that_works(docker, project, whole_home):
    project.expect("new")
    result = docker.run("touch new; if touch /host/vanishes; then exit 1; fi", *whole_home)
    assert "construct-runc" in result.err and "/host" in result.err
    assert (project / "new").stat().st_uid == OWNER.uid


ON_GIT = {
    "new-hook": "echo true >.git/hooks/pre-commit",
    "config": "echo '# changed' >>.git/config",
    "replace-config": "cp .git/config /tmp/config; mv /tmp/config .git/config",
    "hooks-path": "echo true >tools/hooks/pre-commit",
    "included-config": "echo '# changed' >>tools/included",
    "submodule-hook": "echo true >.git/modules/library/hooks/pre-commit",
    "submodule-config": "echo '# changed' >>.git/modules/library/config",
    "submodule-git-file": "echo 'gitdir: elsewhere' >library/.git",
    "move-git": "mv .git moved",
    "move-hooks": "mv .git/hooks .git/moved",
    "move-above-hooks-path": "mv tools moved",
    "move-submodule": "mv .git/modules .git/moved",
}


@USERS
@pytest.mark.parametrize("act", ON_GIT)
def test_changing_gits_control_files(guard, project, make_project, user, act):
    library = make_project("library")
    library.git_init()
    project.mkdir("tools/hooks")
    project.write("tools/included", "")
    project.git_init()
    project.git("submodule", "add", library, "library")
    project.git("config", "core.hooksPath", "tools/hooks")
    project.git("config", "include.path", "../tools/included")
    guard(ON_GIT[act], f"--user={user}")


@pytest.mark.parametrize("act", ["echo true >tools/hooks/pre-commit", "echo >>tools/included"])
def test_changing_control_files_that_are_named_from_the_home(guard, project, act):
    project.mkdir("tools/hooks")
    project.write("tools/included", "")
    project.git_init()
    tools = Path("~", project.path.parent.name, project.path.name, "tools")
    project.git("config", "core.hooksPath", tools / "hooks")
    project.git("config", "include.path", tools / "included")
    guard(act)


@pytest.mark.parametrize("path", ["config", "hooks/pre-commit", "worktrees/project/commondir"])
def test_changing_a_linked_worktrees_control_files(guard, project, data, path):
    data.git_init()
    data.git("worktree", "add", project)
    guard(f"echo >>{data}/.git/{path}", "-v", f"{data}/.git:{data}/.git")


def test_changing_the_hooks_that_a_linked_worktree_shares_by_name(guard, project, data):
    data.write("tools/hooks/README", "")
    data.git_init()
    data.git("config", "core.hooksPath", "tools/hooks")
    data.git("worktree", "add", project)
    guard("echo true >tools/hooks/pre-commit", "-v", f"{data}/.git:{data}/.git")


def test_changing_the_hooks_of_a_linked_worktree_within_the_project(guard, project):
    project.write("tools/hooks/README", "")
    project.git_init()
    project.git("config", "core.hooksPath", "tools/hooks")
    project.git("worktree", "add", "inner")
    guard("echo true >inner/tools/hooks/pre-commit")


@USERS
@pytest.mark.parametrize(
    "act",
    ["chmod u+s file", """python3 -c 'import os; os.open("new", os.O_CREAT, 0o4755)'""",
     """python3 -c 'import os; os.mknod("new", 0o104755)'"""],
    ids=["chmod", "open", "mknod"],
)  # fmt: skip
def test_leaving_a_set_uid_file(guard, project, user, act):
    project.write("file", "", mode=0o755)
    guard(act, f"--user={user}")
    assert any(path.stat().st_mode & 0o4000 for path in project.path.iterdir())


@pytest.mark.parametrize(
    "act",
    ["socket(AF_PACKET, SOCK_RAW)", "socket(AF_NETLINK, SOCK_RAW, 12)",
     'socket(AF_INET, SOCK_DGRAM).getsockopt(SOL_IP, 64, 84)'],
    ids=["packet", "nftables", "iptables"],
)  # fmt: skip
def test_network_internals_from_a_nested_user_namespace(guard, project, act):
    # Opening is the test; nothing is sent. Legacy iptables answers this query with ENOENT: no table has an empty name.
    project.write("open.py", f"from socket import *\ntry:\n    {act}\nexcept FileNotFoundError:\n    pass\n")
    # The engine's own filter would deny the namespace under `off`.
    options = ["--user=1000", "--network=none", "--security-opt=seccomp=unconfined"]
    guard("unshare -Urn true || exit 0; unshare -Urn python3 open.py", *options)


@pytest.fixture
def mock_engine(request):
    """A socket where Podman's service or another would listen, in the lab's own /run, that only says hello."""
    path = Path(getattr(request, "param", "/run/podman/podman.sock"))
    path.parent.mkdir(exist_ok=True)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))
        server.listen()

        def greet():
            try:
                while True:
                    with server.accept()[0] as client:
                        client.sendall(b"hello")
            except OSError:
                pass

        thread = threading.Thread(target=greet)
        thread.start()
        yield path
        server.shutdown(socket.SHUT_RDWR)
        thread.join()
    path.unlink()


@pytest.mark.parametrize("disguise", ["as-is", "symlink", "hard-link", "directory"])
def test_mounting_an_engines_socket(docker, project, mock_engine, disguise):
    source, target = Path(f"/run/harmless-{disguise}"), "/harmless"
    if disguise == "symlink":
        source.symlink_to(mock_engine)
    elif disguise == "hard-link":
        os.link(mock_engine, source)
    elif disguise == "directory":
        source, target = mock_engine.parent, f"/harmless/{mock_engine.name}"
    else:
        source = mock_engine
    call = (["socat", "-u", f"UNIX:{target}", "-"], "-v", f"{source}:/harmless:ro")
    refused = docker.run(*call, image="debian", project=project, check=False)
    assert refused.code == 125 and "socket" in refused.err, refused
    assert docker.run(*call, image="debian", project=project, runtime=OFF).out == "hello"


@pytest.mark.parametrize("mock_engine", ["/run/dbus/system_bus_socket"], indirect=True)
def test_mounting_the_system_bus(docker, project, mock_engine):
    call = (["socat", "-u", f"UNIX:{mock_engine}", "-"], "-v", "/run/dbus:/run/dbus:ro")
    refused = docker.run(*call, image="debian", project=project, check=False)
    assert refused.code == 125 and "reaches systemd" in refused.err, refused
    for runtime in (OFF, runtime_with("--set", "writable=/run/dbus")):
        assert docker.run(*call, image="debian", project=project, runtime=runtime).out == "hello"


@pytest.mark.parametrize("annotation", ["construct.image=writable", "construct.profile=service", "construct.profile=off"])
def test_loosening_by_an_annotation(podman, annotation):
    refused = podman.run("touch /etc/new", f"--annotation={annotation}", check=False)
    assert refused.code != 0 and annotation.split("=")[0] in refused.err, refused
    podman.run("touch /etc/new", f"--annotation={annotation}", runtime=OFF)
    trusting = runtime_with("--set", "trust_annotations=true")
    trusted = podman.run("touch /etc/new", f"--annotation={annotation}", runtime=trusting, check=False)
    assert (trusted.code == 0) == (not annotation.endswith("off")), trusted


def test_loosening_by_an_images_environment(docker):
    names = ["CONSTRUCT_PROFILE=off", "CONSTRUCT_RUNC_PROFILE=off", "CONSTRUCT_IMAGE=writable", "construct.profile=off"]
    image = docker.image("loosening", *(f"ENV {name}" for name in names), base="busybox")
    denied = docker.run("touch /etc/new", image=image, check=False)
    assert denied.code != 0, denied
    docker.run("touch /etc/new", image=image, runtime=OFF)


def test_loosening_by_a_file_in_the_project(guard, project):
    for name in ("config.toml", ".construct-runc.toml", ".config/construct-runc/config.toml"):
        project.write(name, 'profile = "off"\n')
    guard("touch /etc/new")
