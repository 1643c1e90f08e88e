"""Fixtures; docs/testing.md describes them. Each engine starts when a test first asks for it."""

import os
import tempfile
from functools import cache
from pathlib import Path

import pytest

pytest.register_assert_rewrite("lab")

from lab import OWNER, Bundle, Ctr, Docker, Podman, Project, runtimes

ENGINES = {
    "docker": cache(Docker),
    "podman": cache(Podman),
    "rootless": cache(lambda: Podman(OWNER)),
}


@pytest.fixture(scope="session", autouse=True)
def inside_the_lab():
    if "LAB_CGROUP" not in os.environ:
        pytest.exit("these tests start engines; run them with hack/test --only", returncode=2)
    runtimes.install()


@pytest.fixture(autouse=True)
def projects_hold_only_what_was_written():
    # Set up first, so checked last: after the test's containers are gone.
    yield
    Project.check_all()


def use_engine(name):
    engine = ENGINES[name]()
    yield engine
    engine.remove_containers()


@pytest.fixture
def docker():
    yield from use_engine("docker")


@pytest.fixture
def podman():
    yield from use_engine("podman")


@pytest.fixture
def rootless():
    yield from use_engine("rootless")


@pytest.fixture(params=ENGINES)
def engine(request):
    yield from use_engine(request.param)


@pytest.fixture
def ctr():
    return Ctr()


@pytest.fixture
def workdir():
    path = Path(tempfile.mkdtemp(prefix="test-", dir=OWNER.home))
    path.chmod(0o755)
    os.chown(path, OWNER.uid, OWNER.uid)
    return path


@pytest.fixture
def make_project(workdir):
    return lambda name, owner=OWNER: Project(workdir / name, owner)


@pytest.fixture
def project(make_project):
    return make_project("project")


@pytest.fixture
def make_bundle(workdir):
    bundles = []

    def make(**how):
        bundles.append(Bundle(workdir, **how))
        return bundles[-1]

    yield make
    for bundle in bundles:
        bundle.remove()


@pytest.fixture
def bundle(make_bundle):
    return make_bundle()
