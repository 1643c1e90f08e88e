"""Runs in a container: tries each named request on the world's servers, and prints how each went as JSON."""

import json
import os
import socket
import ssl
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

from world.servers import ALLOWED, ECHO, GREETER, HOST, LONG, OTHER, OTHER6, OTHER_RESOLVER, PRIVATE, RESOLVER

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


def upload(size: int = 3_000_000) -> None:
    connection = HTTPConnection("allowed.test")
    for body in (bytes(size), iter([bytes(100_000)] * (size // 100_000)), iter([bytes(1000)] * (size // 1000))):
        connection.request("POST", "/", body)
        assert connection.getresponse().read() == str(size).encode()


def download() -> None:
    """Long enough for the helper to let it gather. Its last bytes must not be left waiting."""
    connection = HTTPConnection("allowed.test")
    for _ in range(3):
        connection.request("GET", "/long")
        response = connection.getresponse()
        assert sum(map(len, iter(lambda: response.read(1 << 20), b""))) == LONG


def other_host_after_chunks() -> None:
    post = b"POST / HTTP/1.1\r\nHost: allowed.test\r\nTransfer-Encoding: chunked\r\n\r\n"
    body = (b"1000\r\n" + bytes(4096) + b"\r\n") * 4000 + b"0\r\n\r\n"
    with socket.create_connection(("allowed.test", 80)) as connection:
        connection.sendall(post + body + b"GET / HTTP/1.1\r\nHost: neighbour.test\r\nConnection: close\r\n\r\n")
        assert b"hello" in connection.makefile("rb").read()


def changed_after_sending() -> None:
    """Sends a request from a file while the server is busy, then changes the file's page."""
    # The kernel may copy a short segment.
    request = b"GET / HTTP/1.1\r\nConnection: close\r\nPadding: " + b"a" * 1200 + b"\r\nHost: %s\r\n\r\n"
    with socket.create_connection(("allowed.test", 80)) as connection, tempfile.TemporaryFile(buffering=0) as file:
        connection.sendall(b"GET /long HTTP/1.1\r\nHost: allowed.test\r\n\r\n")
        connection.recv(1)
        file.write(request % b"abcd.wild.test")
        os.sendfile(connection.fileno(), file.fileno(), 0, file.tell())
        time.sleep(0.3)
        os.pwrite(file.fileno(), request % b"neighbour.test", 0)
        while connection.recv(1 << 20):
            pass


def echo(address: str, size: int = 16) -> None:
    """Sends, closes its half, and reads it all back."""
    data = b"\0" + os.urandom(size)
    with socket.create_connection((address, ECHO)) as connection:

        def send() -> None:
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)

        threading.Thread(target=send, daemon=True).start()
        assert connection.makefile("rb").read() == data


def short_message() -> None:
    with socket.create_connection(("allowed.test", ECHO)) as connection:
        connection.sendall(b"hello")
        assert connection.recv(5) == b"hello"


def urgent_byte() -> None:
    with socket.create_connection(("allowed.test", ECHO)) as connection, connection.makefile("rb") as echoed:
        connection.sendall(b"\0")
        assert echoed.read(1) == b"\0"
        connection.send(b"!", socket.MSG_OOB)
        connection.sendall(b"after")
        assert echoed.read(5) == b"after"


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
    "long-upload": lambda: upload(40_000_000),
    "long-download": download,
    "changed-after-sending": changed_after_sending,
    "other-host-after-chunks": other_host_after_chunks,
    "bulk-and-half-close": lambda: echo("allowed.test", 20_000_000),
    "short-message": short_message,
    "urgent-byte": urgent_byte,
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
