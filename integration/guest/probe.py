"""Runs inside a container, as `python3 -c`, and prints what confines it."""

import ctypes
import json
import os
import socket
from collections.abc import Callable

LANDLOCK_CREATE_RULESET, LANDLOCK_RESTRICT_SELF, LANDLOCK_MAX_LAYERS = 444, 446, 16
LANDLOCK_ACCESS_FS_MAKE_BLOCK, PR_SET_NO_NEW_PRIVS, NETLINK_KOBJECT_UEVENT = 1 << 11, 38, 15


def works(act: Callable[[], object]) -> bool:
    try:
        act()
    except OSError:
        return False
    return True


def landlock_layers() -> int:
    """The kernel does not show them, but limits them: so add layers until it refuses."""
    libc = ctypes.CDLL(None)
    assert libc.prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    handled = ctypes.c_uint64(LANDLOCK_ACCESS_FS_MAKE_BLOCK)
    ruleset = libc.syscall(LANDLOCK_CREATE_RULESET, ctypes.byref(handled), ctypes.c_size_t(8), 0)
    assert ruleset >= 0
    added = sum(libc.syscall(LANDLOCK_RESTRICT_SELF, ruleset, 0) == 0 for _ in range(LANDLOCK_MAX_LAYERS))
    assert added > 0
    return LANDLOCK_MAX_LAYERS - added


with open("/proc/self/status") as lines:
    status = {name: value.strip() for name, value in (line.split(":", 1) for line in lines)}
found = {
    "no_capabilities": all(int(status[f"Cap{name}"], 16) == 0 for name in ("Inh", "Prm", "Eff", "Bnd", "Amb")),
    "no_new_privileges": status["NoNewPrivs"] == "1",
    # The engines' own filters allow this socket.
    "seccomp": not works(lambda: socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_KOBJECT_UEVENT)),
    "read_only_image": not works(lambda: os.mkdir(f"/etc/probe-{os.getpid()}")),
    "landlock": landlock_layers() > 0,
}
print(json.dumps(sorted(name for name, present in found.items() if present)))
