"""Runs in a container: tries each named request on the world's servers, and prints how each went as JSON."""

import json
import os
import socket
import ssl
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

from world.servers import ALLOWED, ECHO, GREETER, HOST, OTHER, OTHER6, OTHER_RESOLVER, PRIVATE, RESOLVER

socket.setdefaulttimeout(10)


def http(address: str, *hosts: str) -> None:
    """One connection, with a request for each host."""
    connection = HTTPConnection(address)
    for host in hosts or [None]:
        connection.request("GET", "/", headers={"Host": host} if host else {})
        assert b"hello" in connection.getresponse().read()


def tls(address: str, name: str | None) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.wrap_socket(socket.create_connection((address, 443)), server_hostname=name).close()


def upload() -> None:
    connection = HTTPConnection("allowed.test")
    for body in (bytes(3_000_000), iter([bytes(100_000)] * 30)):
        connection.request("POST", "/", body)
        assert connection.getresponse().read() == b"3000000"


def echo(address: str, size: int = 16) -> None:
    """Sends, closes its half, and reads it all back."""
    data = b"\0" + os.urandom(size)
    with socket.create_connection((address, ECHO)) as connection:

        def send() -> None:
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)

        threading.Thread(target=send, daemon=True).start()
        assert connection.makefile("rb").read() == data


def greeting() -> None:
    assert socket.create_connection(("allowed.test", GREETER)).recv(64).startswith(b"220")


def udp(address: str, port: int = ECHO, message: bytes = b"hello") -> bytes:
    family, kind, _, _, to = socket.getaddrinfo(address, port, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as endpoint:
        endpoint.connect(to)
        endpoint.send(message)
        return endpoint.recv(4096)


def ask(resolver: str, name: str, over_tcp: bool = False) -> None:
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    query = b"id\1\0\0\1\0\0\0\0\0\0" + labels + b"\0\0\1\0\1"
    if over_tcp:
        with socket.create_connection((resolver, 53)) as connection:
            connection.sendall(len(query).to_bytes(2, "big") + query)
            reply = connection.recv(4096)[2:]
    else:
        reply = udp(resolver, 53, query)
    assert reply[7], "no address"


def many_addresses() -> None:
    assert len(socket.gethostbyname_ex("many.wild.test")[2]) == 100


def loopback(address: str) -> None:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.create_server((address, 0), family=family) as server:
        socket.create_connection(server.getsockname()[:2]).sendall(b"hello")
        assert server.accept()[0].recv(5) == b"hello"


PROBES: dict[str, Callable[[], object]] = {
    "loopback": lambda: loopback("127.0.0.1"),
    "http": lambda: http("allowed.test"),
    "tls": lambda: tls("allowed.test", "allowed.test"),
    "wildcard": lambda: http("a.b.wild.test"),
    "letter-case": lambda: http("Allowed.TEST."),
    "listed-port": lambda: tls("ported.test", "ported.test"),
    "upload": upload,
    "bulk-and-half-close": lambda: echo("allowed.test", 20_000_000),
    "server-speaks-first": greeting,
    "dns-over-tcp": lambda: ask(RESOLVER, "allowed.test", over_tcp=True),
    "long-answer": many_addresses,
    "long-name": lambda: socket.gethostbyname(f"{'a' * 59}." * 4 + "wild.test"),
    "ipv6-name": lambda: http("six.wild.test"),
    "other-name": lambda: socket.getaddrinfo("other.test", 80),
    "other-name-over-tcp": lambda: ask(RESOLVER, "other.test", over_tcp=True),
    "blocked-name": lambda: socket.getaddrinfo("blocked.wild.test", 80),
    "blocked-alias": lambda: socket.getaddrinfo("alias.wild.test", 80),
    "other-port": lambda: http("ported.test"),
    "direct": lambda: echo(OTHER),
    "direct-ipv6": lambda: echo(OTHER6),
    "direct-udp": lambda: udp(OTHER),
    "other-resolver": lambda: ask(OTHER_RESOLVER, "other.test"),
    "udp": lambda: udp("allowed.test"),
    "other-server-name": lambda: tls("allowed.test", "neighbour.test"),
    "no-server-name": lambda: tls("allowed.test", None),
    "other-host-header": lambda: http("allowed.test", "neighbour.test"),
    "other-host-later": lambda: http("allowed.test", "allowed.test", "neighbour.test"),
    "address-as-host": lambda: http("allowed.test", ALLOWED),
    "private": lambda: echo(PRIVATE),
    "private-by-name": lambda: http("private.wild.test"),
    "host": lambda: echo(HOST),
    "host-by-name": lambda: http("host.wild.test"),
}


def attempt(name: str) -> str:
    try:
        PROBES[name]()
    except (OSError, AssertionError) as error:
        return repr(error)
    return "ok"


if __name__ == "__main__":
    with ThreadPoolExecutor(4) as pool:
        print(json.dumps(dict(zip(sys.argv[1:], pool.map(attempt, sys.argv[1:])))))
