"""What lab/fixtures.py needs in the guest, and the cluster; docs/guest.md describes them."""

import os
import socket
from functools import cache
from pathlib import Path

import pytest

pytest.register_assert_rewrite("lab")
pytest_plugins = ["lab.fixtures"]
os.environ["LAB_CGROUP"] = "tests"

from guest_engines import USER, Docker, Podman
from lab import AGENT, BIN, execute, images, runtimes
from node import Node


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "cluster" in item.fixturenames:
            item.add_marker("kubernetes")
    # Last, since the cluster slows down everything else and containerd is restarted for it.
    items.sort(key=lambda item: "cluster" in item.fixturenames)


@pytest.fixture(scope="session", autouse=True)
def inside_the_guest():
    if socket.gethostname() != "guest" or not Path("/usr/local/sbin/guest-run").exists():
        pytest.exit("these tests reconfigure the machine; run them with hack/guest test", returncode=2)
    if not BIN.exists():
        # The guest's /run is noexec, and `runtime_with` writes scripts here.
        execute(["mount", "--mkdir", "-t", "tmpfs", "-o", "mode=755", "tmpfs", BIN])
        (BIN / AGENT).symlink_to(os.environ["CONSTRUCT_RUNC"])
    images.use_guest_busybox()
    runtimes.install()


@pytest.fixture(scope="session")
def engines():
    return {"docker": cache(Docker), "podman": cache(Podman), "rootless": cache(lambda: Podman(USER))}


@pytest.fixture(scope="session")
def project_owner():
    return USER


@pytest.fixture(scope="session")
def cluster():
    yield (cluster := Node())
    if not Path("/run/keep-node").exists():
        cluster.stop()


@pytest.fixture
def node(cluster):
    yield (node := Node())
    node.remove_pods()
