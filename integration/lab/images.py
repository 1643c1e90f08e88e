"""The cached root file systems, and how engines get them without a copy."""

import ctypes
import os
import struct
import subprocess
from functools import cache
from pathlib import Path

from lab.host import LAB, User, execute

PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_AT_FDCWD, _AT_EMPTY_PATH = -100, 0x1000
_OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH = 1, 4
_MOUNT_ATTR_RDONLY, _MOUNT_ATTR_IDMAP = 1, 0x100000


def tree(image: str) -> Path:
    return Path(os.environ[f"LAB_{image.upper()}"]) / "rootfs"


def use_guest_busybox() -> None:
    """Gives the guest what hack/lab takes from its cache."""
    os.environ["LAB_BUSYBOX"] = "/var/lib/images/busybox"
    if not tree("busybox").exists():
        tree("busybox").mkdir(parents=True)
        execute(["tar", "-xf", "/var/lib/images/busybox.tar", "-C", tree("busybox")])


def unpack(image: str, target: Path, user: User) -> None:
    """Makes `target` a writable root file system that belongs to `user`."""
    if image != "busybox":
        overlay(image, target, user)
        return
    execute(["cp", "-a", tree(image), target])
    if user.uid:
        execute(["chown", "-hR", user.ids, target])


def overlay(image: str, target: Path, user: User) -> None:
    lower, upper, work = view(image, user), target.with_suffix(".upper"), target.with_suffix(".work")
    for directory in (upper, work, target):
        directory.mkdir()
        os.chown(directory, user.uid, user.uid)
    execute(["mount", "-t", "overlay", "-o", f"lowerdir={lower},upperdir={upper},workdir={work}", "overlay", target])


@cache
def view(image: str, user: User) -> Path:
    """A read-only mount of the image, with the owners it would have if `user` had unpacked it."""
    target = LAB / "images" / f"{image}-{user.name}"
    target.mkdir(parents=True, exist_ok=True)
    if not user.uid:
        execute(["mount", "--bind", "-o", "ro", tree(image), target])
        return target
    ranges = dict(line.split(":", 1) for line in Path("/etc/subuid").read_text().split())
    id_map = f"0 {user.uid} 1\n1 {ranges[user.name].replace(':', ' ')}\n"
    argv = ["unshare", "--user", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout
        holder.stdout.readline()
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{holder.pid}/{name}").write_text(id_map)
        with open(f"/proc/{holder.pid}/ns/user", "rb") as namespace:
            _bind_mapped(tree(image), target, namespace.fileno())
    return target


def _bind_mapped(source: Path, target: Path, namespace: int) -> None:
    # Debian 12's mount(8) cannot make id-mapped mounts.
    mount = _syscall(_OPEN_TREE, _AT_FDCWD, bytes(source), _OPEN_TREE_CLONE)
    attributes = struct.pack("4Q", _MOUNT_ATTR_RDONLY | _MOUNT_ATTR_IDMAP, 0, 0, namespace)
    _syscall(_MOUNT_SETATTR, mount, b"", _AT_EMPTY_PATH, attributes, len(attributes))
    _syscall(_MOVE_MOUNT, mount, b"", _AT_FDCWD, bytes(target), _MOVE_MOUNT_F_EMPTY_PATH)
    os.close(mount)


def _syscall(*args: int | bytes) -> int:
    call = ctypes.CDLL(None, use_errno=True).syscall
    result: int = call(*(ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"system call {args[0]!r}: {os.strerror(ctypes.get_errno())}")
    return result
