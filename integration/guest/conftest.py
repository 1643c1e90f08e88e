"""Fixtures in the guest; docs/guest.md describes them. Each engine starts when a test first asks for it."""

import os
import socket
import tempfile
from functools import cache
from pathlib import Path

import pytest

pytest.register_assert_rewrite("lab")
os.environ |= {"LAB_CGROUP": "tests", "LAB_BUSYBOX": "/var/lib/images/busybox"}

from guest_engines import USER, Docker, Podman
from lab import AGENT, BIN, Bundle, Project, execute, images, runtimes
from node import Node

ENGINES = {
    "docker": cache(Docker),
    "podman": cache(Podman),
    "rootless": cache(lambda: Podman(USER)),
}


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
        images.tree("busybox").mkdir(parents=True)
        execute(["tar", "-xf", "/var/lib/images/busybox.tar", "-C", images.tree("busybox")])
    runtimes.install()


@pytest.fixture(autouse=True)
def projects_hold_only_what_was_written():
    yield
    Project.check_all()


@pytest.fixture(params=ENGINES)
def engine(request):
    yield (engine := ENGINES[request.param]())
    engine.remove_containers()


def engine_fixture(name):
    @pytest.fixture(name=name)
    def fixture():
        yield (engine := ENGINES[name]())
        engine.remove_containers()

    return fixture


docker, podman, rootless = map(engine_fixture, ENGINES)


@pytest.fixture(scope="session")
def cluster():
    yield (cluster := Node())
    if not Path("/run/keep-node").exists():
        cluster.stop()


@pytest.fixture
def node(cluster):
    yield (node := Node())
    node.remove_pods()


@pytest.fixture
def workdir():
    path = Path(tempfile.mkdtemp(prefix="test-", dir=USER.home))
    path.chmod(0o755)
    os.chown(path, USER.uid, USER.uid)
    return path


@pytest.fixture
def project(workdir):
    return Project(workdir / "project", USER)


@pytest.fixture
def make_bundle(workdir):
    bundles = []
    yield lambda **how: bundles.append(Bundle(workdir, **how)) or bundles[-1]
    for bundle in bundles:
        bundle.remove()


@pytest.fixture
def bundle(make_bundle):
    return make_bundle()
