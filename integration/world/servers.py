"""DNS, HTTP, TLS and echo servers for the network tests. Each request is appended to ./seen.

Usage: servers.py [ADDRESS]..., in a network namespace that has those addresses and no route out.
It serves ./www, and needs only the standard library, so that it also runs in the guest.
"""

import ipaddress
import socket
import socketserver
import ssl
import struct
import sys
import threading
from collections.abc import Callable
from http.server import SimpleHTTPRequestHandler
from pathlib import Path
from typing import Any

# Documentation ranges stand in for the internet.
HOST, HOST6 = "203.0.113.1", "2001:db8:1::1"
ALLOWED, ALLOWED6 = "203.0.113.10", "2001:db8:1::10"
OTHER, OTHER6 = "203.0.113.20", "2001:db8:1::20"
RESOLVER, OTHER_RESOLVER = "203.0.113.53", "203.0.113.54"
PRIVATE = "10.55.0.10"
ADDRESSES = [ALLOWED, ALLOWED6, OTHER, OTHER6, RESOLVER, OTHER_RESOLVER, PRIVATE]
ECHO, GREETER = 7, 25
# The size of /long.
LONG = 50_000_001

ZONE = {
    "allowed.test": [ALLOWED],
    "six.wild.test": [ALLOWED6],
    "private.wild.test": [PRIVATE],
    "host.wild.test": [HOST],
    "many.wild.test": [f"203.0.113.{number}" for number in range(100, 200)],
    "other.test": [OTHER],
    "neighbour.test": [ALLOWED],
    "ported.test": [OTHER],
}
ALIASES = {"alias.wild.test": "other.test"}

Serve = Callable[[Any, str], None]


def seen(kind: str, server: str, detail: str = "") -> None:
    with open("seen", "a") as log:
        log.write(f"{kind} {server} {detail}".strip() + "\n")


def answer(query: bytes, server: str, limit: int) -> bytes:
    labels, end = [], 12
    while query[end]:
        labels.append(query[end + 1 : end + 1 + query[end]].decode())
        end += 1 + query[end]
    name, kind = ".".join(labels).lower(), int.from_bytes(query[end + 1 : end + 3], "big")
    seen("dns", server, name)

    def wire(name: str) -> bytes:
        return b"".join(bytes([len(label)]) + label.encode() for label in name.split(".")) + b"\0"

    owner, records = b"\xc0\x0c", []
    if name in ALIASES:
        name = ALIASES[name]
        records.append(owner + struct.pack("!HHIH", 5, 1, 60, len(wire(name))) + wire(name))
        owner = wire(name)
    addresses = ZONE.get(name, [ALLOWED] if name.endswith(".wild.test") else [])
    for packed in (ipaddress.ip_address(address).packed for address in addresses):
        if (kind, len(packed)) in ((1, 4), (28, 16)):
            records.append(owner + struct.pack("!HHIH", kind, 1, 60, len(packed)) + packed)
    flags = 0x8180 if addresses else 0x8183
    if end + 5 + sum(map(len, records)) > limit:
        flags, records = flags | 0x200, []
    return query[:2] + struct.pack("!5H", flags, 1, len(records), 0, 0) + query[12 : end + 5] + b"".join(records)


def dns_over_tcp(client: socket.socket, server: str) -> None:
    with client.makefile("rb") as stream:
        while length := stream.read(2):
            reply = answer(stream.read(int.from_bytes(length, "big")), server, 65535)
            client.sendall(len(reply).to_bytes(2, "big") + reply)


class Web(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        seen("http", self.connection.getsockname()[0], f"{self.headers['Host']} {self.path}")

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def skip(self, size: int) -> int:
        """Reads so many bytes of the request, and says how many there were."""
        left = size
        while left and (part := self.rfile.read(min(left, 1 << 16))):
            left -= len(part)
        return size - left

    def do_POST(self) -> None:
        """Answers with the size of the body."""
        size = self.skip(int(self.headers.get("Content-Length", 0)))
        while self.headers["Transfer-Encoding"]:
            chunk = self.skip(int(self.rfile.readline(), 16))
            size += chunk
            if self.rfile.readline() != b"\r\n" or not chunk:
                break
        self.send_response(200)
        self.send_header("Content-Length", str(len(str(size))))
        self.end_headers()
        self.wfile.write(str(size).encode())


def http(client: socket.socket, server: str) -> None:
    Web(client, ("", 0), socketserver.BaseServer(("", 0), Web), directory="www")


def https(context: ssl.SSLContext) -> Serve:
    def serve(client: socket.socket, server: str) -> None:
        with context.wrap_socket(client, server_side=True) as secured:
            http(secured, server)

    return serve


def echo(client: socket.socket, server: str) -> None:
    seen("tcp", server)
    while data := client.recv(1 << 16):
        client.sendall(data)


def greet(client: socket.socket, server: str) -> None:
    client.sendall(b"220 hello\r\n")
    echo(client, server)


def datagram(reply: Callable[[bytes, str], bytes]) -> Serve:
    def serve(request: tuple[bytes, socket.socket, Any], server: str) -> None:
        data, endpoint, client = request
        endpoint.sendto(reply(data, server), client)

    return serve


def echo_datagram(data: bytes, server: str) -> bytes:
    seen("udp", server)
    return data


def listen(address: str, port: int, kind: int, serve: Serve) -> None:
    endpoint = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind)
    endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    endpoint.bind((address, port))

    def serve_client(client: socket.socket) -> None:
        with client:
            try:
                serve(client, address)
            except OSError:
                pass

    def loop() -> None:
        while kind == socket.SOCK_DGRAM:
            data, client = endpoint.recvfrom(4096)
            serve((data, endpoint, client), address)
        while True:
            threading.Thread(target=serve_client, args=(endpoint.accept()[0],), daemon=True).start()

    if kind == socket.SOCK_STREAM:
        endpoint.listen(2048)
    threading.Thread(target=loop, daemon=True).start()


def main(addresses: list[str]) -> None:
    context = None
    if Path("key.pem").exists():
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain("www/ca.pem", "key.pem")
        context.sni_callback = lambda client, name, _: seen("tls", str(name))
    for address in addresses:
        if address in (RESOLVER, OTHER_RESOLVER):
            listen(address, 53, socket.SOCK_DGRAM, datagram(lambda query, server: answer(query, server, 1232)))
            listen(address, 53, socket.SOCK_STREAM, dns_over_tcp)
            continue
        listen(address, ECHO, socket.SOCK_DGRAM, datagram(echo_datagram))
        for port, serve in {80: http, ECHO: echo, GREETER: greet, **({443: https(context)} if context else {})}.items():
            listen(address, port, socket.SOCK_STREAM, serve)
    print("ready", flush=True)
    threading.Event().wait()


if __name__ == "__main__":
    main(sys.argv[1:] or ADDRESSES)
