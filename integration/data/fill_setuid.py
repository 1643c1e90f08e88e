"""Creates set-uid files through openat2, gives each content in another way, and prints whether the bit stayed."""

import ctypes
import fcntl
import mmap
import os
import stat
import struct
from collections.abc import Callable

OPENAT2, AT_FDCWD, FICLONE, SIZE = 437, -100, 0x40049409, 4096


def create(name: str) -> int:
    how = struct.pack("QQQ", os.O_CREAT | os.O_RDWR, 0o4755, 0)
    file: int = ctypes.CDLL(None).syscall(OPENAT2, AT_FDCWD, name.encode(), how, len(how))
    assert file >= 0, "openat2 failed"
    return file


def through_a_pipe(file: int) -> None:
    out, into = os.pipe()
    os.write(into, b"x")
    os.splice(out, file, 1)


def through_memory(file: int, grow: Callable[[], None]) -> None:
    grow()
    mmap.mmap(file, SIZE)[:1] = b"x"


source = os.open("source", os.O_CREAT | os.O_RDWR)
os.write(source, b"x" * SIZE)
WAYS: dict[str, Callable[[int], object]] = {
    "write": lambda file: os.write(file, b"x"),
    "pwritev": lambda file: os.pwritev(file, [b"x"], 0, os.RWF_APPEND),
    "sendfile": lambda file: os.sendfile(file, source, 0, 1),
    "splice": through_a_pipe,
    "copy_file_range": lambda file: os.copy_file_range(source, file, SIZE, 0),
    "reflink": lambda file: fcntl.ioctl(file, FICLONE, source),
    "ftruncate": lambda file: through_memory(file, lambda: os.ftruncate(file, SIZE)),
    "fallocate": lambda file: through_memory(file, lambda: os.posix_fallocate(file, 0, SIZE)),
}
for name, fill in WAYS.items():
    file = create(name)
    try:
        fill(file)
    except OSError:
        # Few filesystems have reflinks.
        assert name == "reflink"
        continue
    print(name, "setuid" if os.fstat(file).st_mode & stat.S_ISUID else "plain")
