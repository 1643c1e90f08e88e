"""Usage: landlock_abi.py ABI COMMAND...

Runs COMMAND under a seccomp filter that makes the kernel report an older Landlock ABI, or with ABI 0, none at all.
Rule sets are still the kernel's own to enforce.
"""

import ctypes
import errno
import fcntl
import os
import select
import struct
import sys

SECCOMP = {"x86_64": 317, "aarch64": 277}[os.uname().machine]
CREATE_RULESET, ASK_FOR_VERSION = 444, 1
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
NUMBER, THIRD_ARGUMENT = 0, 32
ALLOW, ERRNO, NOTIFY = 0x7FFF0000, 0x00050000, 0x7FC00000
SET_MODE_FILTER, NEW_LISTENER = 1, 8
RECEIVE, SEND = 0xC0502100, 0xC0182101


def install(flags: int, *program: tuple[int, int, int, int]) -> int:
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    result: int = ctypes.CDLL(None).syscall(SECCOMP, SET_MODE_FILTER, flags, header)
    assert result >= 0, "the filter was refused"
    return result


abi, command = int(sys.argv[1]), sys.argv[2:]
if abi == 0:
    install(0, (LOAD, 0, 0, NUMBER), (JUMP_IF_EQUAL, 0, 1, CREATE_RULESET),
            (RETURN, 0, 0, ERRNO | errno.ENOSYS), (RETURN, 0, 0, ALLOW))  # fmt: skip
    os.execv(command[0], command)

listener = install(
    NEW_LISTENER, (LOAD, 0, 0, NUMBER), (JUMP_IF_EQUAL, 0, 3, CREATE_RULESET), (LOAD, 0, 0, THIRD_ARGUMENT),
    (JUMP_IF_EQUAL, 0, 1, ASK_FOR_VERSION), (RETURN, 0, 0, NOTIFY), (RETURN, 0, 0, ALLOW),
)  # fmt: skip
child = os.posix_spawn(command[0], command, os.environ)
ended = os.pidfd_open(child)
while listener in select.select([listener, ended], [], [])[0]:
    request = fcntl.ioctl(listener, RECEIVE, bytes(80))
    fcntl.ioctl(listener, SEND, request[:8] + struct.pack("qiI", abi, 0, 0))
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
