"""The fixtures of docs/testing.md, for the lab and the guest. Each of those supplies `engines` and `project_owner`."""

import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from lab.bundle import Bundle
from lab.engines import Engine
from lab.host import User
from lab.project import Project
from lab.sandbox import Desk

# Functions, so that each engine starts when a test first asks for it.
Engines = dict[str, Callable[[], Engine]]


@pytest.fixture(autouse=True)
def projects_hold_only_what_was_written() -> Iterator[None]:
    # Set up first, so checked last: after the test's containers are gone.
    yield
    Project.check_all()


def _use(engine: Engine) -> Iterator[Engine]:
    yield engine
    engine.remove_containers()


@pytest.fixture
def docker(engines: Engines) -> Iterator[Engine]:
    yield from _use(engines["docker"]())


@pytest.fixture
def podman(engines: Engines) -> Iterator[Engine]:
    yield from _use(engines["podman"]())


@pytest.fixture
def rootless(engines: Engines) -> Iterator[Engine]:
    yield from _use(engines["rootless"]())


@pytest.fixture(params=["docker", "podman", "rootless"])
def engine(engines: Engines, request: pytest.FixtureRequest) -> Iterator[Engine]:
    yield from _use(engines[request.param]())


@pytest.fixture
def workdir(project_owner: User) -> Path:
    path = Path(tempfile.mkdtemp(prefix="test-", dir=project_owner.home))
    path.chmod(0o755)
    os.chown(path, project_owner.uid, project_owner.uid)
    return path


@pytest.fixture
def make_project(workdir: Path, project_owner: User) -> Callable[..., Project]:
    return lambda name, owner=project_owner: Project(workdir / name, owner)


@pytest.fixture
def project(make_project: Callable[..., Project]) -> Project:
    return make_project("project")


@pytest.fixture
def make_bundle(workdir: Path) -> Iterator[Callable[..., Bundle]]:
    bundles: list[Bundle] = []

    def make(**how: Any) -> Bundle:
        bundles.append(Bundle(workdir, **how))
        return bundles[-1]

    yield make
    for bundle in bundles:
        bundle.remove()


@pytest.fixture
def bundle(make_bundle: Callable[..., Bundle]) -> Bundle:
    return make_bundle()


@pytest.fixture
def desk(workdir: Path) -> Desk:
    return Desk(workdir)
