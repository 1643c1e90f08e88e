"""What Landlock adds to the mounts, and kernels with an older Landlock or none."""

import ctypes
import socket
import sys

import pytest
from lab import AGENT, BIN, OFF, SOURCE, runtime_with, wrapper

KERNEL_ABI = ctypes.CDLL(None).syscall(444, None, 0, 1)


def with_abi(abi, *flags, runtime=AGENT):
    return wrapper(sys.executable, SOURCE / "integration/data/landlock_abi.py", abi, BIN / runtime, *flags)


def test_landlock_confines_the_first_process_and_exec(engine):
    # /dev is a writable mount, so only Landlock stops this.
    script = "if touch /dev/new; then echo written; else echo denied; fi"
    for runtime, outcome in ((AGENT, "denied"), (runtime_with("--set", "landlock=off"), "written")):
        container = engine.start(f"{script}; exec sleep 600", runtime=runtime)
        container.wait_for(outcome)
        assert container.exec(script).out == outcome


@pytest.mark.skipif(KERNEL_ABI < 9, reason="Landlock controls sockets from ABI 9")
def test_a_socket_works_only_when_mounted_by_itself(docker, project, make_project):
    data = make_project("data")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(data / "socket"))
        server.listen()
        connect = ["socat", "-u", "/dev/null", "UNIX:/data/socket"]
        how = {"image": "debian", "project": project}
        docker.run(connect, "-v", f"{data}/socket:/data/socket", **how)
        assert "Permission denied" in docker.run(connect, "-v", f"{data}:/data:ro", check=False, **how).err
        docker.run(connect, "-v", f"{data}:/data:ro", runtime=OFF, **how)


@pytest.mark.parametrize("abi", [0, 1])
def test_without_a_usable_landlock_the_container_is_refused(docker, project, abi):
    refused = docker.run("touch new", project=project, runtime=with_abi(abi), check=False)
    assert refused.code == 125
    assert "Landlock" in refused.err and "best-effort" in refused.err


def test_best_effort_says_what_is_missing_and_keeps_the_mounts(docker, project, make_project):
    data = make_project("data")
    data.path.chmod(0o777)
    project.expect("new")
    runtime = with_abi(0, "--set", "landlock=best-effort")
    result = docker.run("touch new; ! touch /data/new", "-v", f"{data}:/data", project=project, runtime=runtime)
    assert "Landlock" in result.err
    assert project.changes() == ["new"]


def test_off_needs_no_landlock(docker):
    assert docker.run("echo ran", runtime=with_abi(0, runtime=OFF)).out == "ran"


RULES = """
import os, pty, socket

def denied(act):
    try:
        act()
    except OSError:
        return True

os.mkdir("d"); open("f", "w").write("text"); os.link("f", "d/f"); os.rename("f", "d/g"); os.truncate("d/f", 0)
os.get_terminal_size(pty.openpty()[1])
server = socket.socket(socket.AF_UNIX); server.bind("/tmp/socket"); server.listen()
socket.socket(socket.AF_UNIX).connect("/tmp/socket")
server = socket.create_server(("127.0.0.1", 80)); socket.create_connection(("127.0.0.1", 80))
assert denied(lambda: open("/etc/new", "w"))
assert denied(lambda: open("/dev/new", "w"))
assert denied(lambda: os.truncate("/etc/passwd", 0))
assert denied(lambda: os.rename("/etc/passwd", "/tmp/passwd"))
print("right", file=open("/dev/stdout", "w"))
"""


@pytest.mark.parametrize("abi", range(2, KERNEL_ABI + 1))
def test_rules_are_right_for_each_abi(make_bundle, project, abi):
    project.expect("d", "d/f", "d/g")
    bundle = make_bundle(image="debian", runtime=with_abi(abi))
    bundle.use_project(project)
    assert bundle.run(["python3", "-c", RULES]).out == "right"
