"""Network modes, through real engines, against the servers in world/."""

import json
import os
import signal
from pathlib import Path

import pytest

from lab import AGENT, BIN, OFF, OWNER, ROOT, SOURCE, execute, runtime_with, wait_until
from world import build
from world.build import helpers
from world.servers import ALLOWED, HOST, OTHER, OTHER6, OTHER_RESOLVER, PRIVATE

DOMAINS = "allowed_domains=allowed.test,*.wild.test,ported.test:443"
STRICT = ["network=strict", DOMAINS, "blocked_domains=blocked.wild.test,other.test"]
OFFLINE = ["network=offline"]

OPEN = [
    "loopback", "http", "tls", "wildcard", "letter-case", "listed-port", "upload", "bulk-and-half-close",
    "server-speaks-first", "dns-over-tcp", "long-answer", "long-name", "short-message", "urgent-byte",
]  # fmt: skip
CLOSED = [
    "other-name", "other-name-over-tcp", "blocked-name", "blocked-alias", "other-port", "direct", "direct-udp",
    "other-resolver", "udp", "other-server-name", "no-server-name", "other-host-header", "other-host-later",
    "address-as-host", "private", "private-by-name", "host", "host-by-name",
]  # fmt: skip
# What no server may see of the closed requests.
LEAKS = {"other.test", "blocked.wild.test", "neighbour.test", "None", "udp", OTHER, OTHER_RESOLVER, PRIVATE, HOST}

WITH_PROBES = ["-v", f"{SOURCE}/integration/world:/probes/world:ro", "-e", "PYTHONPATH=/probes"]
PROBE = ["python3", "-B", "-m", "world.probes"]
SLIRP = "--network=slirp4netns"


@pytest.fixture(scope="module")
def the_world():
    with build.create() as world:
        yield world


@pytest.fixture(autouse=True)
def world(the_world):
    the_world.seen()
    return the_world


@pytest.fixture
def network(docker):
    """A network with IPv6 and Docker's embedded resolver."""
    docker.cli("network", "create", "--ipv6", "--subnet=172.30.0.0/24", "--subnet=2001:db8:2::/64", "tests")
    yield "--network=tests"
    docker.remove_containers()
    docker.cli("network", "rm", "tests")


def flags(settings):
    return [word for setting in settings for word in ("--set", setting)]


def runtime(settings):
    return runtime_with(*flags(settings)) if settings else AGENT


def through(engine, *options):
    """A function that runs probes in a new container with the given settings."""

    def probe(settings, names):
        result = engine.run([*PROBE, *names], *WITH_PROBES, *options, image="debian", runtime=runtime(settings))
        return json.loads(result.out)

    return probe


def in_sandbox(project, user):
    for name in ("__init__.py", "probes.py", "servers.py"):
        project.write(f"world/{name}", (SOURCE / "integration/world" / name).read_text())

    def probe(settings, names):
        options = [] if settings else ["--network=host"]
        command = [BIN / AGENT, *flags(settings), "sandbox", *options, "--", *PROBE, *names]
        return json.loads(execute(command, user=user, cwd=project, env={"PATH": "/usr/bin:/bin"}).out)

    return probe


def start(docker, settings, *options):
    return docker.start(("sleep", "3600"), *WITH_PROBES, *options, image="debian", runtime=runtime(settings))


def exec_in(container):
    return lambda _settings, names: json.loads(container.exec([*PROBE, *names]).out)


def expect(probe, settings, opened=(), closed=()):
    results = probe(settings, [*opened, *closed])
    assert {name: results[name] for name in opened if results[name] != "ok"} == {}
    # A refusal is immediate, so a time-out is some other fault.
    assert {name: results[name] for name in closed if results[name] == "ok" or "Timeout" in results[name]} == {}


def check_modes(probe, world, opened=OPEN, closed=CLOSED):
    expect(probe, [], opened + closed)
    assert LEAKS <= set(" ".join(world.seen()).split())

    expect(probe, STRICT, opened, closed)
    assert [line for line in world.seen() if LEAKS & set(line.split())] == []

    expect(probe, OFFLINE, ["loopback"], [name for name in opened + closed if name != "loopback"])
    assert world.seen() == []


def tables(namespace):
    return [line for line in execute(["nsenter", f"--net={namespace}", "nft", "list", "tables"]).lines if "construct" in line]


def test_docker(docker, world):
    check_modes(through(docker), world)


def test_docker_with_its_own_resolver_and_ipv6(docker, network, world):
    check_modes(through(docker, network), world, [*OPEN, "ipv6-name"], [*CLOSED, "direct-ipv6"])


def test_rootless_podman(rootless, world):
    check_modes(through(rootless, SLIRP), world)


def test_rootless_podman_that_attaches_the_network_after_create(rootless):
    script = f"for host in allowed.test other.test {OTHER}; do wget -qO /dev/null $host && echo $host || true; done"
    for settings, reached in ((STRICT, ["allowed.test"]), ([], ["allowed.test", "other.test", OTHER])):
        assert rootless.run(script, SLIRP, "--userns=keep-id", runtime=runtime(settings)).lines == reached


@pytest.mark.parametrize("user", [OWNER, ROOT], ids=lambda user: user.name)
def test_sandbox(project, world, user):
    check_modes(in_sandbox(project, user), world, [*OPEN, "ipv6-name"], [*CLOSED, "direct-ipv6"])


def test_block_lists_in_a_sandbox(project):
    probe = in_sandbox(project, OWNER)
    expect(probe, [f"blocked_ips={OTHER}"], ["http", "other-name", "private"], ["direct"])
    expect(probe, ["blocked_domains=neighbour.test"], ["http", "direct"], ["other-server-name"])


def test_listed_addresses_are_open(docker, network, world):
    listed = [*STRICT, f"allowed_ips={OTHER},{OTHER6}/128,{OTHER_RESOLVER},10.55.0.0/16,{HOST},{ALLOWED}"]
    opened = [
        "direct", "direct-ipv6", "direct-udp", "other-resolver", "private", "private-by-name", "host", "host-by-name",
        "no-server-name", "address-as-host",
    ]  # fmt: skip
    expect(through(docker, network), listed, opened, ["other-name", "other-server-name", "other-host-header"])


def test_block_lists_win(docker, world):
    settings = [*STRICT, "allowed_ips=0.0.0.0/0", f"blocked_ips={ALLOWED},10.0.0.0/8"]
    expect(through(docker), settings, ["direct"], ["http", "udp", "private", "other-name", "other-resolver"])
    assert [line for line in world.seen() if not line.startswith("dns") or "other.test" in line] == [f"tcp {OTHER}"]


def test_permissive_is_the_engines_network_less_the_block_lists(docker, network):
    probe = through(docker, network)
    expect(probe, [f"blocked_ips={OTHER},{OTHER6}"], ["http", "udp", "private"], ["direct", "direct-udp", "direct-ipv6"])
    opened = ["http", "tls", "udp", "direct", "direct-ipv6", "host", "no-server-name", "wildcard"]
    closed = ["other-name", "other-resolver", "blocked-alias", "other-server-name", "other-host-later", "private"]
    expect(probe, ["blocked_domains=other.test,neighbour.test", f"blocked_ips={PRIVATE}"], opened, closed)


@pytest.mark.parametrize("more_ports", [0, 40])
def test_a_blocked_port_is_closed_to_any_protocol(docker, more_ports):
    ports = [7, *range(1000, 1000 + more_ports)]
    blocked = "blocked_domains=" + ",".join(f"allowed.test:{port}" for port in ports)
    expect(through(docker), [blocked], ["http", "server-speaks-first", "direct"], ["short-message"])


def test_long_transfers_arrive_whole_and_are_still_judged(docker, world):
    probe = through(docker)
    expect(probe, [], ["other-host-after-chunks"])
    assert any("neighbour.test" in line for line in world.seen())
    expect(probe, STRICT, ["long-download", "long-upload"], ["other-host-after-chunks"])
    assert not any("neighbour.test" in line for line in world.seen())


def test_what_was_judged_is_what_leaves(docker, world):
    for settings, leaks in (([], True), (STRICT, False)):
        through(docker)(settings, ["changed-after-sending"])
        seen = " ".join(world.seen())
        assert ("/long" in seen, "neighbour.test" in seen) == (True, leaks)


def test_the_longest_lists(docker):
    allowed, blocked = (",".join(f"2001:db8:{n:x}::{last}" for n in range(2, 2001)) for last in (1, 3))
    settings = [*STRICT, f"allowed_ips={allowed},{OTHER}", f"blocked_ips={blocked},{ALLOWED}"]
    expect(through(docker), settings, ["direct"], ["http"])


def test_the_default_sets_up_nothing(docker):
    container = docker.start()
    assert (helpers(), tables(f"/proc/{container.inspect('State.Pid')}/ns/net")) == ([], [])


def test_unmodified_programs(docker, world):
    script = f"""
        cd /tmp
        curl -sSO http://allowed.test/ca.pem -O http://allowed.test/ssh.key
        chmod 600 ssh.key
        curl -sS --cacert ca.pem https://allowed.test/
        git -c http.sslCAInfo=ca.pem clone -q https://allowed.test/hello.git by-https
        git -c core.sshCommand='ssh -i ssh.key -o StrictHostKeyChecking=no' \
            clone -q other@allowed.test:{world.www}/hello.git by-ssh
        npm install --silent --no-audit --no-update-notifier --cafile ca.pem https://allowed.test/hello.tgz
        python3 $(ls /usr/share/python-wheels/pip-*.whl)/pip download -q --disable-pip-version-check \
            --cert ca.pem --index-url https://allowed.test/simple hello
        ls -d by-*/.git node_modules/hello hello-1.0-*.whl
        chromium --headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update \
            --disable-sync --ignore-certificate-errors --dump-dom https://a.wild.test/
    """
    result = docker.run(script, "--user=dev", image="debian", runtime=runtime(STRICT))
    assert result.out.count("hello from the world") == 2


@pytest.mark.parametrize("settings", [STRICT, OFFLINE], ids=["strict", "offline"])
def test_a_network_attached_later_changes_nothing(docker, network, world, settings):
    ruled, free = start(docker, settings), start(docker, [])
    for container in (ruled, free):
        docker.cli("network", "connect", "tests", container.name)
        docker.cli("network", "disconnect", "bridge", container.name)
    expect(exec_in(ruled), None, ["http"] if settings == STRICT else [], ["other-name", "direct"])
    assert [line for line in world.seen() if "other" in line or OTHER in line] == []
    expect(exec_in(free), None, ["http", "other-name", "direct"])


def test_published_ports(docker):
    def serves(settings):
        script = "echo published >/tmp/index.html; httpd -p 8080 -h /tmp; echo ready; sleep 3600"
        container = docker.start(script, "-p", f"{HOST}::8080", runtime=runtime(settings))
        container.wait_for("ready")
        address = docker.cli("port", container.name, "8080").out
        fetch = [*build.INSIDE, "busybox", "timeout", "1", "busybox", "wget", "-qO-", f"http://{address}/"]
        return execute(fetch, check=False).out == "published"

    settings = [[], STRICT, ["blocked_ips=203.0.113.0/24"], OFFLINE]
    assert list(map(serves, settings)) == [True, True, True, False]


def test_the_container_cannot_change_the_rules(docker):
    changes = "for change in 'iptables-nft -N mine' 'ip link set lo mtu 9000' 'touch /etc/resolv.conf'"
    script = f"{changes}; do if $change 2>/dev/null; then echo changed; fi; done"
    assert docker.run(script, "--cap-add=NET_ADMIN", image="debian", runtime=OFF).lines == ["changed"] * 3

    container = start(docker, [*STRICT, "image=writable"], "--cap-add=NET_ADMIN")
    assert container.exec(script, "--privileged").out == ""
    nested = ["unshare", "--map-root-user"]
    assert container.exec([*nested, "sh", "-c", script], "--user=dev").out == ""
    results = json.loads(container.exec([*nested, *PROBE, "http", "direct"], "--user=dev").out)
    assert (results["http"], "Refused" in results["direct"]) == ("ok", True)


def test_traffic_stops_with_the_helper(docker, world):
    container = start(docker, [*STRICT, f"allowed_ips={OTHER}"])
    names = ["http", "direct", "direct-udp"]
    expect(exec_in(container), None, names)
    reader = "import socket; socket.create_connection(('allowed.test', 25)).makefile().read()"
    # The kernel closes some of these before the helper's table goes, and some after.
    for n in range(3):
        container.exec(f'python3 -c "{reader}" 2>/tmp/error{n} || mv /tmp/error{n} /tmp/ended{n}', "-d")
        wait_until(lambda: f"tcp {ALLOWED}" in world.seen(), "a lasting connection")

    [helper] = helpers()
    os.kill(helper, signal.SIGKILL)
    namespace = f"/proc/{container.inspect('State.Pid')}/ns/net"
    wait_until(lambda: len(tables(namespace)) == 1, "the helper's table to go")
    expect(exec_in(container), None, ["loopback"], names)
    assert world.seen() == []
    ends = "cat /tmp/ended0 /tmp/ended1 /tmp/ended2"
    wait_until(lambda: container.exec(ends, check=False).code == 0, "the connections to end")
    assert container.exec(ends).out.count("ConnectionResetError") == 3


def test_the_helper_is_confined_small_and_goes_with_the_container(docker):
    container = start(docker, STRICT)
    expect(exec_in(container), None, ["bulk-and-half-close"])
    [helper] = helpers()
    status = dict(line.split(":\t", 1) for line in Path(f"/proc/{helper}/status").read_text().splitlines())
    net_raw = f"{1 << 13:016x}"
    wanted = {"NoNewPrivs": "1", "Seccomp": "2", "CapEff": net_raw, "CapPrm": net_raw, "CapBnd": net_raw}
    assert {key: status[key] for key in wanted} == wanted
    assert status["Uid"].split() == ["65534"] * 4
    assert int(status["RssAnon"].split()[0]) < 4096
    docker.remove_containers()
    wait_until(lambda: not helpers(), "the helper to end")


@pytest.mark.parametrize("settings", [STRICT, OFFLINE], ids=["strict", "offline"])
def test_the_hosts_namespace_is_refused(docker, settings):
    result = docker.run("true", "--network=host", runtime=runtime(settings), check=False)
    assert result.code != 0 and "the host's network namespace" in result.err
    assert tables("/proc/self/ns/net") == []


def test_a_shared_namespace_is_ruled_for_one_container_alone(docker):
    owner = start(docker, [])
    namespace = f"/proc/{owner.inspect('State.Pid')}/ns/net"
    joined = f"--network=container:{owner.name}"
    first = docker.run("true", joined, runtime=runtime(OFFLINE), check=False)
    if first.code != 0:
        assert "without a cgroup v2" in first.err and not Path("/sys/fs/cgroup/cgroup.controllers").exists()
    else:
        strict, offline = start(docker, STRICT, joined), start(docker, OFFLINE, joined)
        expect(exec_in(strict), None, ["loopback", "http", "tls"], ["other-name", "direct", "other-server-name"])
        expect(exec_in(offline), None, ["loopback"], ["http", "direct"])
        expect(exec_in(owner), None, ["other-name", "direct", "other-server-name"])
        docker.cli("rm", "--force", strict.name, offline.name)
    wait_until(lambda: tables(namespace) == [], "the rules to go")
    expect(exec_in(owner), None, ["other-name", "direct"])


@pytest.mark.parametrize("setting", ["allowed_domains=https://allowed.test/", "blocked_ips=203.0.113.0/33"])
def test_a_malformed_entry_is_refused_at_create(docker, setting):
    result = docker.run("echo started", runtime=runtime(["network=strict", setting]), check=False)
    assert result.out == "" and all(part in result.err for part in setting.split("="))


def test_refusals_are_reported_with_their_remedies(docker):
    container = start(docker, ["network=strict", DOMAINS], "--dns-search=corp.test")
    closed = ["other-name", "other-server-name", "other-port", "direct-udp", "private-by-name", "host-by-name"]
    expect(exec_in(container), None, ["http"], closed)
    remedies = [
        "allowed_domains=other.test", "allowed_domains=neighbour.test", "allowed_domains=ported.test:80",
        f"allowed_ips={OTHER}", f"allowed_ips={PRIVATE}", f"allowed_ips={HOST}",
    ]  # fmt: skip
    short_id = container.inspect("Id")[:12]

    def ask(*words):
        result = execute([BIN / AGENT, *words], check=False)
        return result.out + result.err

    assert "allowed_domains=other.test" in ask("why", short_id, "other.test")
    assert "*.wild.test" in ask("why", short_id, "a.wild.test")
    denials = ask("denials", short_id)
    docker.remove_containers()
    for text in (denials, ask("report", short_id)):
        assert [remedy for remedy in remedies if remedy not in text] == []
        assert "other.test.corp.test" not in text


PUBLIC_OPENS = ["loopback", "http", "tls", "other-name", "direct", "server-speaks-first", "bulk-and-half-close"]
PUBLIC_CLOSES = ["private", "private-by-name", "host", "host-by-name", "direct-udp"]


@pytest.mark.parametrize("where", ["docker", "sandbox"])
def test_public_is_the_internet_without_this_machine_and_private_ranges(docker, project, where):
    probe = through(docker) if where == "docker" else in_sandbox(project, OWNER)
    names = PUBLIC_OPENS + PUBLIC_CLOSES
    reached = lambda settings: [name for name, outcome in probe(settings, names).items() if outcome == "ok"]
    assert reached([]) == names
    assert reached(["network=public"]) == PUBLIC_OPENS
    assert reached(["network=public", f"allowed_ips={PRIVATE}"]) == PUBLIC_OPENS + ["private", "private-by-name"]


def test_allow_opens_one_host_and_a_refusal_names_its_flag(desk):
    fetch = lambda host, *flags: desk.run(f"curl -sS -m 10 -o /dev/null http://{host}/", *flags, check=False)
    assert fetch("allowed.test").code != 0
    assert fetch("allowed.test", "--allow", "https://Allowed.test/path").code == 0
    refused = fetch("other.test", "--allow", "allowed.test")
    assert refused.code != 0 and refused.err.endswith("--allow other.test")
    assert fetch("other.test", "--network", "public").code == 0
    assert "--host-port 80" in fetch("x", "--allow", "localhost:80").err
