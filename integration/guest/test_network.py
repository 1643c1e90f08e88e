"""Network modes on cgroup v2 and an older kernel, with newer engines, and in a Pod."""

import pytest

from lab import AGENT, runtime_with
from world import build
from world.servers import OTHER, RESOLVER

STRICT = ("--set", "network=strict", "--set", "allowed_domains=allowed.test")
OFFLINE = ("--set", "network=offline")

# Prints the name of each request that succeeds.
REQUESTS = f"""
    try() {{ name=$1; shift; if wget -qO /dev/null "$@" 2>/dev/null; then echo $name; fi; }}
    try allowed http://allowed.test/
    try other http://other.test/
    try direct http://{OTHER}/
    try renamed --header 'Host: neighbour.test' http://allowed.test/
"""
ALL = ["allowed", "other", "direct", "renamed"]


@pytest.fixture(scope="module")
def world():
    with build.create(plain=True) as world:
        yield world


def check_modes(run, world):
    assert run(runtime_with(*OFFLINE)) == [] == world.seen()
    assert run(runtime_with(*STRICT)) == ["allowed"]
    assert all("allowed.test" in line for line in world.seen())
    assert run(AGENT) == ALL
    world.seen()


@pytest.mark.slow
def test_dockers_own_resolver(docker, world):
    docker.cli("network", "create", "tests")
    try:
        check_modes(lambda runtime: docker.run(REQUESTS, "--network=tests", runtime=runtime).lines, world)
    finally:
        docker.cli("network", "rm", "tests")


@pytest.mark.slow
def test_podman_which_prepares_the_namespace(podman, world):
    check_modes(lambda runtime: podman.run(REQUESTS, "--network=bridge", runtime=runtime).lines, world)


@pytest.mark.slow
def test_rootless_podman_with_pasta(rootless, world):
    options = ["--network=pasta:-i,world0,-a,10.0.2.100,-n,24,-g,10.0.2.2,-4", f"--dns={RESOLVER}"]
    check_modes(lambda runtime: rootless.run(REQUESTS, *options, runtime=runtime).lines, world)
