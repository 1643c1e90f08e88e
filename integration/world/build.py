"""A small internet for the network tests: servers in a namespace behind the lab, with no route further."""

import io
import json
import os
import stat
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lab import OTHER as SSH_USER
from lab import execute, wait_until
from lab.host import LAB
from world import servers
from world.servers import ADDRESSES, ALLOWED, HOST, HOST6, RESOLVER

NAMESPACE = "world"
INSIDE = ["ip", "netns", "exec", NAMESPACE]
RESOLV_CONF = Path("/etc/resolv.conf")


class World:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.www = path / "www"

    def seen(self) -> list[str]:
        """What the servers have received since the last call."""
        lines = (self.path / "seen").read_text().splitlines()
        os.truncate(self.path / "seen", 0)
        return lines


def helpers() -> list[int]:
    """The pids of the live helpers in the lab."""
    lines = execute(["ps", "-eo", "pid=,stat=,args="]).lines
    return [int(line.split()[0]) for line in lines if line.endswith(" network-helper") and "Z" not in line.split()[1]]


def _connect() -> None:
    addresses = "\n".join(f"address add {a}/{'64 nodad' if ':' in a else 24} dev eth0" for a in ADDRESSES)
    execute(f"""
        ip netns add {NAMESPACE}
        ip link add world0 type veth peer eth0 netns {NAMESPACE}
        ip address add {HOST}/24 dev world0
        ip address add {HOST6}/64 dev world0 nodad
        ip link set world0 up
        ip route add {servers.PRIVATE} dev world0
        echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
    """)
    routes = f"route add default via {HOST}\nroute add default via {HOST6}"
    execute(["ip", "-n", NAMESPACE, "-batch", "-"], stdin=f"link set lo up\nlink set eth0 up\n{addresses}\n{routes}\n")


def _publish(world: World) -> None:
    """A git repository, an npm package and a wheel, with a certificate and a key for SSH."""
    (world.www / "simple/hello").mkdir(parents=True)
    names = ",".join(f"DNS:{name}" for name in ("allowed.test", "*.wild.test", "other.test", "neighbour.test", "ported.test"))
    execute(
        f"""
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=world \
            -addext 'subjectAltName={names}' -keyout key.pem -out www/ca.pem
        dropbearkey -t ed25519 -f host.key
        dropbearkey -t ed25519 -f user.key | grep ^ssh- >authorized_keys
        install -D -o {SSH_USER.uid} -m 600 authorized_keys {SSH_USER.home}/.ssh/authorized_keys
        dropbearconvert dropbear openssh user.key www/ssh.key
        chmod 644 www/ssh.key
        git init -q source
        git -C source -c user.name=test -c user.email=test@example.com commit -q --allow-empty -m hello
        git clone -q --bare source www/hello.git
        git -C www/hello.git update-server-info
        chown -R {SSH_USER.uid} www/hello.git
        """,
        cwd=world.path,
    )
    with tarfile.open(world.www / "hello.tgz", "w:gz") as package:
        manifest = json.dumps({"name": "hello", "version": "1.0.0"}).encode()
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(manifest)
        package.addfile(entry, io.BytesIO(manifest))
    with zipfile.ZipFile(world.www / "simple/hello/hello-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("hello-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: hello\nVersion: 1.0\n")
        wheel.writestr("hello-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("hello-1.0.dist-info/RECORD", "")


@contextmanager
def running(argv: list[str], cwd: Path, ready: str = "ready") -> Iterator[None]:
    """Runs a server, from when it prints `ready`."""
    with tempfile.TemporaryFile("a+") as log, subprocess.Popen(argv, cwd=cwd, stdout=log, stderr=log) as server:

        def is_ready() -> bool:
            printed = os.pread(log.fileno(), 4096, 0).decode()
            assert server.poll() is None, printed
            return ready in printed

        try:
            wait_until(is_ready, argv[-1])
            yield
        finally:
            server.kill()


@contextmanager
def _usable_tun() -> Iterator[None]:
    """slirp4netns needs the mode that udev gives the device. Only the lab's mount namespace sees this."""
    os.mknod(LAB / "tun", stat.S_IFCHR, os.makedev(10, 200))
    (LAB / "tun").chmod(0o666)
    execute(["mount", "--bind", LAB / "tun", "/dev/net/tun"])
    yield
    execute(f"umount --lazy /dev/net/tun; rm {LAB}/tun")


@contextmanager
def create(plain: bool = False) -> Iterator[World]:
    """While it exists, the lab's own resolver is the world's, and the lab serves on HOST.

    A plain world has no TLS, SSH or packages, and needs no program but Python and iproute2.
    """
    with ExitStack() as stack:
        world = World(Path(stack.enter_context(tempfile.TemporaryDirectory(dir=LAB))))
        world.path.chmod(0o755)
        world.www.mkdir()
        (world.www / "index.html").write_text("<p>hello from the world</p>")
        with (world.www / "long").open("wb") as file:
            file.truncate(servers.LONG)
        (world.path / "seen").touch()
        _connect()
        stack.callback(execute, f"ip link delete world0; ip netns delete {NAMESPACE}")
        if not plain:
            _publish(world)
            stack.enter_context(_usable_tun())
            dropbear = ["dropbear", "-FEs", "-r", "host.key", "-P", str(world.path / "pid"), "-p", f"{ALLOWED}:22"]
            stack.enter_context(running([*INSIDE, *dropbear], world.path, "Not backgrounding"))
        stack.enter_context(running([*INSIDE, sys.executable, servers.__file__], world.path))
        stack.enter_context(running([sys.executable, servers.__file__, HOST], world.path))
        RESOLV_CONF.touch()
        stack.callback(RESOLV_CONF.write_text, RESOLV_CONF.read_text())
        RESOLV_CONF.write_text(f"nameserver {RESOLVER}\n")
        yield world
