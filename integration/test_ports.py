"""Ports between the host's loopback and a container's."""

import hashlib
import os
import socket
import subprocess
import threading

import pytest
from lab import AGENT, OWNER, ROOT, runtime_with, wait_until
from world.build import helpers

MODES = [[], ["--allow", "a.test"], ["--network", "public"]]
# Answers with the digest of all that it was sent, followed by a megabyte.
SERVER = """import hashlib, socket
server = socket.create_server((%r, 3000), family=socket.AF_INET6 if ':' in %r else socket.AF_INET)
open('up', 'w')
client, _ = server.accept()
client.sendall(hashlib.sha1(client.makefile('rb').read()).digest() + bytes(1 << 20))"""


@pytest.fixture
def database():
    """The port of a server on the host's loopback that says hello."""

    def serve():
        while True:
            try:
                with server.accept()[0] as client:
                    client.sendall(b"hello\n")
            except OSError:
                return

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield server.getsockname()[1]
        server.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("user", [OWNER, ROOT], ids=lambda user: user.name)
@pytest.mark.parametrize("flags", MODES, ids=" ".join)
def test_a_host_port_comes_in_and_no_other(desk, database, flags, user):
    read = lambda port, *more: desk.run(["bash", "-c", f"cat </dev/tcp/localhost/{port}"], *flags, *more, user=user, check=False).out
    assert read(database) == ""
    assert read(database, "--host-port", database) == "hello"
    assert read(80, "--host-port", f"{database}:80") == "hello"
    assert read(database, "--host-port", 9) == ""
    wait_until(lambda: not helpers(), "the relays to end")


def test_host_ports_under_an_engine(engine, database):
    read = f"nc 127.0.0.1 {database} </dev/null"
    assert engine.run(read, check=False).out == ""
    for more in ([], ["--set", "network=offline"]):
        assert engine.run(read, runtime=runtime_with("--set", f"host_ports={database}", *more)).out == "hello"


@pytest.mark.parametrize(("user", "address"), [(OWNER, "127.0.0.1"), (OWNER, "::1"), (ROOT, "127.0.0.1")], ids=str)
@pytest.mark.parametrize("flags", MODES, ids=" ".join)
def test_a_published_port_goes_out_whole_also_after_the_servers_end(project, flags, user, address):
    project.expect("up")
    command = [AGENT, "sandbox", *flags, "--publish", "3100:3000", "/usr/bin/python3", "-c", SERVER % (address, address)]
    sent = os.urandom(5 << 20)
    with subprocess.Popen(command, user=user.uid, group=user.uid, cwd=project, env=user.env) as job:
        wait_until((project / "up").exists, "the server")
        with socket.create_connection(("127.0.0.1", 3100), timeout=20) as client:
            client.sendall(sent)
            client.shutdown(socket.SHUT_WR)
            assert client.makefile("rb").read() == hashlib.sha1(sent).digest() + bytes(1 << 20)
        assert job.wait(20) == 0


def test_a_taken_or_bad_port_is_refused_by_name(desk, database):
    for flags, cause in [
        (["--publish", database], f"port {database} of the host is taken"),
        (["--publish", "80"], "port 80 of the host: permission denied"),
        (["--network", "host", "--publish", "1:2"], "1:2 cannot"),
        (["--publish", "70000"], "not a port"),
        (["--publish", "3000", "--host-port", "3000"], "port 3000 cannot both"),
    ]:
        refused = desk.run("echo started", *flags, check=False)
        assert refused.out == "" and cause in refused.err and "went away" not in refused.err
    assert desk.cli("list", "-q").out == ""
