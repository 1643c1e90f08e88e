"""What lab/fixtures.py needs inside hack/lab."""

import os
from functools import cache

import pytest

pytest.register_assert_rewrite("lab")
pytest_plugins = ["lab.fixtures"]

from lab import OWNER, Ctr, Docker, Podman, runtimes


@pytest.fixture(scope="session", autouse=True)
def inside_the_lab():
    if "LAB_CGROUP" not in os.environ:
        pytest.exit("these tests start engines; run them with hack/test --only", returncode=2)
    runtimes.install()


@pytest.fixture(scope="session")
def engines():
    return {"docker": cache(Docker), "podman": cache(Podman), "rootless": cache(lambda: Podman(OWNER))}


@pytest.fixture(scope="session")
def project_owner():
    return OWNER


@pytest.fixture
def ctr():
    return Ctr()
