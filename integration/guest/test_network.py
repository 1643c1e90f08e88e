"""Network modes on cgroup v2 and an older kernel, with newer engines, and in a Pod."""

from pathlib import Path

import pytest
from lab import execute
from node import container
from world import build
from world.servers import OTHER, RESOLVER

# Prints the name of each request that succeeds.
REQUESTS = f"""
    try() {{ name=$1; shift; if wget -qO /dev/null "$@" 2>/dev/null; then echo $name; fi; }}
    try allowed http://allowed.test/
    try other http://other.test/
    try direct http://{OTHER}/
    try renamed --header 'Host: neighbour.test' http://allowed.test/
"""
SUCCEED = {"offline": [], "strict": ["allowed"], "permissive": ["allowed", "other", "direct", "renamed"]}


@pytest.fixture
def world():
    """The host lists what is allowed, and an annotation chooses the mode."""
    config = Path("/etc/construct-runc/config.toml")
    config.parent.mkdir(exist_ok=True)
    config.write_text('allowed_domains = ["allowed.test"]\n')
    # Docker, if it has run, forwards for its own bridges only.
    forward = "for way in -i -o; do iptables {} FORWARD $way world0 -j ACCEPT; done"
    with build.create(plain=True) as world:
        execute(forward.format("-I"))
        yield world
        execute(forward.format("-D"))
    config.unlink()


def check_modes(run, world):
    for mode, succeed in SUCCEED.items():
        assert run(mode) == succeed
        seen = world.seen()
        assert bool(seen) == bool(succeed)
        assert mode != "strict" or all("allowed.test" in line for line in seen)


def through(engine, *options):
    return lambda mode: engine.run(REQUESTS, f"--annotation=construct.network={mode}", *options).lines


@pytest.mark.slow
def test_dockers_own_resolver(docker, world):
    docker.cli("network", "create", "tests")
    try:
        check_modes(through(docker, "--network=tests"), world)
    finally:
        docker.cli("network", "rm", "tests")


@pytest.mark.slow
def test_podman_which_prepares_the_namespace(podman, world):
    check_modes(through(podman, "--network=bridge"), world)


@pytest.mark.slow
def test_rootless_podman_with_pasta(rootless, world):
    pasta = "--network=pasta:-i,world0,-a,10.0.2.100,-n,24,-g,10.0.2.2,-4"
    check_modes(through(rootless, pasta, f"--dns={RESOLVER}"), world)


def test_pod(node, world):
    def run(mode):
        sidecar = container("sidecar", "exec httpd -f -p 8080 -h /etc", restartPolicy="Always")
        main = container("main", f"until wget -qO /dev/null 127.0.0.1:8080/passwd; do sleep 1; done 2>/dev/null{REQUESTS}")
        dns = {"dnsPolicy": "None", "dnsConfig": {"nameservers": [RESOLVER]}}
        pod = node.pod(main, initContainers=[sidecar], annotations={"construct.network": mode}, **dns)
        assert pod.wait_ended()["phase"] == "Succeeded"
        return pod.logs("--container=main").splitlines()

    check_modes(run, world)
