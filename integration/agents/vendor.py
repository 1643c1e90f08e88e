"""The mock under a vendor's own host name, in the world of the network tests, which has no route out."""

import socketserver
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from agents import mock
from lab import execute
from world import build, servers
from world.servers import ALLOWED, HOST


class _Resolver(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        query, endpoint = self.request
        endpoint.sendto(servers.answer(query, HOST, 1232), self.client_address)


@contextmanager
def serve(*names: str) -> Iterator[tuple[mock.Model, Path]]:
    """Gives the model that answers over HTTPS under those names, and the certificate of the authority that vouches for it."""
    with ExitStack() as stack:
        world = stack.enter_context(build.create(plain=True))
        model = stack.enter_context(mock.serve(HOST))
        # Some TLS libraries refuse a server whose own certificate is an authority's, so there are two.
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        execute(
            f"""
            {request} -subj /CN=authority -keyout ca.key -out ca.pem
            {request} -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
                -addext subjectAltName=DNS:{',DNS:'.join(names)} -addext basicConstraints=CA:FALSE
            """,
            cwd=world.path,
        )
        tls = f"OPENSSL-LISTEN:443,bind={ALLOWED},fork,cert=server.pem,key=server.key,verify=0"
        relay = [*build.INSIDE, "socat", "-d", "-d", tls, model.url.replace("http://", "TCP:")]
        stack.enter_context(build.running(relay, world.path, "listening on"))

        # The world's own resolver is another process, whose names are fixed. The world restores resolv.conf.
        stack.enter_context(patch.multiple(servers, ZONE={name: [ALLOWED] for name in names}, seen=lambda *_: None))
        resolver = stack.enter_context(socketserver.UDPServer((HOST, 53), _Resolver))
        threading.Thread(target=resolver.serve_forever, args=(0.05,), daemon=True).start()
        stack.callback(resolver.shutdown)
        build.RESOLV_CONF.write_text(f"nameserver {HOST}\n")
        yield model, world.path / "ca.pem"
