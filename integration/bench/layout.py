"""Prints or checks the linker script for hack/layout: runs a copy of the binary with a breakpoint on every function."""

import bisect
import ctypes
import json
import os
import re
import signal
import struct
import sys
from pathlib import Path

from bench import machine
from bench.container import Container
from lab import AGENT, BIN, OWNER, execute

TRACEME, CONTINUE, PEEK_USER, POKE_USER, SET_OPTIONS = 0, 7, 3, 6, 0x4200
FOLLOW_ALL = 0x1E  # fork, vfork, clone and exec
ANY_CHILD = 0x4000_0000
INSTRUCTION_POINTER = 16 * 8
ENTRY_POINT = 9  # in the auxiliary vector
BREAKPOINT = 0xCC
SHORTEST_PATTERN = 24
# Code outside the list costs up to 64 KB of memory for each place where it lies.
MOST_STRAYS = 0.02
# The short commands come first, so that they map none of the code that only the others run.
GROUPS = [{"start"}, {"delete"}, {"create"}]

_ptrace = ctypes.CDLL(None).ptrace
_ptrace.argtypes = [ctypes.c_long] * 4
_ptrace.restype = ctypes.c_long

SCRIPT = """/* Written by hack/layout. */
SECTIONS {{
  .init : {{ KEEP(*(SORT_NONE(.init))) }}
  .fini : {{ KEEP(*(SORT_NONE(.fini))) }}
  .iplt : {{ *(.iplt) }}
  .text.start_path : {{
{}
  }}
  /* Never read. As a mapping of its own, it keeps a page fault on the code above from mapping the rest. */
  .eh_frame : {{ KEEP(*(.eh_frame)) }}
}} INSERT BEFORE .text;"""


def exercise(runtime: machine.Runtime) -> None:
    """What engines do, on each kind of cgroup."""
    machine.adopt_orphans()
    for view in ("v1", "v2") if machine.HAS_V1 else ("v2",):
        machine.enter_view(view)
        for fixture, user_namespace in (("docker26-workspace", False), ("docker26-workspace", True), ("podman5-workspace", False)):
            container = Container(runtime, fixture=fixture, user_namespace=user_namespace)
            container.run()
            container.spec["hooks"] = {"prestart": [{"path": "/bin/true"}]}
            if not user_namespace:
                container.spec["process"]["user"] = {"uid": OWNER.uid, "gid": OWNER.uid}
            if view == "v1":
                container.spec["linux"]["resources"] |= {"memory": {"limit": 1 << 28}, "pids": {"limit": 100}}
            container.save("/bin/sleep", "60")
            pid = container.start()
            process = container.bundle / "process.json"
            process.write_text(json.dumps(container.spec["process"] | {"args": ["/bin/true"]}))
            for command in (f"exec --process {process}", "state", "ps --format json", "kill --all"):
                container.call("--log", "/dev/null", "--log-format", "json", *command.split(), container.id)
            container.call("list")
            container.stop(pid)
            container.call("delete", "--force", container.id)


def trace(runtime: machine.Runtime, first_bytes: dict[int, int], entry: int) -> dict[int, int]:
    """The address of each function that ran in any descendant, and the first of GROUPS that ran it."""
    if not (top := os.fork()):
        _ptrace(TRACEME, 0, 0, 0)
        os.kill(os.getpid(), signal.SIGSTOP)
        exercise(runtime)
        os._exit(0)
    os.waitpid(top, 0)
    _ptrace(SET_OPTIONS, top, 0, FOLLOW_ALL)
    _ptrace(CONTINUE, top, 0, 0)
    reached: dict[int, int] = {}
    while True:
        pid, status = os.waitpid(-1, ANY_CHILD)
        if not os.WIFSTOPPED(status):
            if pid != top:
                continue
            return reached if status == 0 else sys.exit("the containers did not run")
        cause = os.WSTOPSIG(status)
        if cause == signal.SIGTRAP and not status >> 16:
            base = dict(struct.iter_unpack("QQ", Path(f"/proc/{pid}/auxv").read_bytes()))[ENTRY_POINT] - entry
            address = _ptrace(PEEK_USER, pid, INSTRUCTION_POINTER, 0) - 1
            words = set(Path(f"/proc/{pid}/cmdline").read_text().split("\0"))
            group = next((number for number, verbs in enumerate(GROUPS) if verbs & words), len(GROUPS))
            reached[address - base] = min(group, reached.get(address - base, group))
            with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
                os.pwrite(memory.fileno(), bytes([first_bytes[address - base]]), address)
            _ptrace(POKE_USER, pid, INSTRUCTION_POINTER, address)
        _ptrace(CONTINUE, pid, 0, 0 if cause in (signal.SIGTRAP, signal.SIGSTOP) else cause)


def stable(name: str) -> str:
    """A pattern for the function in another build too, where the crates' hashes and so the back references differ."""
    return re.sub(r"(?<=Cs)[0-9A-Za-z]{8,11}_|(?<=B)[0-9A-Za-z]{1,2}_|\.\d+$", "*", name)


def beginnings(wanted: set[str], others: set[str]) -> set[str]:
    """For each wanted name, enough of its start to tell it from all the others."""
    ordered = sorted(others - wanted)

    def beginning(name: str) -> str:
        place = bisect.bisect(ordered, name)
        shared = (len(os.path.commonprefix([name, other])) for other in ordered[max(0, place - 1) : place + 1])
        return name[: max(*shared, SHORTEST_PATTERN) + 1].rstrip("*")

    return set(map(beginning, wanted))


def check(binary: Path, reached: dict[int, int]) -> None:
    [section] = re.findall(r"\.text\.start_path +\S+ +(\S+) \S+ (\S+)", execute(["readelf", "-SW", binary]).out)
    start, size = (int(number, 16) for number in section)
    strays = sum(not start <= address < start + size for address in reached)
    print(f"{strays} of the {len(reached)} functions that a start runs lie outside hack/layout.ld")
    if strays > MOST_STRAYS * len(reached):
        sys.exit("the list is stale; run hack/layout")


def main() -> None:
    binary = BIN / AGENT
    image = bytearray(binary.read_bytes())
    symbols = (line.split() for line in execute(["nm", "--defined-only", binary]).lines)
    functions = [(int(address, 16), name) for address, kind, name in symbols if kind in "tT"]
    segments = re.findall(r"LOAD +(\S+) (\S+) \S+ (\S+) \S+ R E", execute(["readelf", "-lW", binary]).out)
    first_bytes = {}
    for offset, start, size in ([int(number, 16) for number in segment] for segment in segments):
        for address in {address for address, _ in functions if start <= address < start + size}:
            first_bytes[address] = image[address - start + offset]
            image[address - start + offset] = BREAKPOINT
    copy = Path("/home") / AGENT
    copy.write_bytes(image)
    copy.chmod(0o755)

    reached = trace(machine.Runtime(AGENT, "", str(copy)), first_bytes, entry=struct.unpack_from("Q", image, 24)[0])
    if sys.argv[1] == "--check":
        return check(binary, reached)
    members = re.findall(r":(\S+\.o):\w+ [tT] (\S+)", execute(["nm", "-A", "--quiet", sys.argv[1]]).out)
    libc_members = {name: member for member, name in members}
    lines = ["*crt*.o(.text .text.*)"]
    for group in range(len(GROUPS) + 1):
        ran = {name for address, name in functions if reached.get(address) == group}
        later = {name for address, name in functions if reached.get(address, sys.maxsize) > group}
        starts = beginnings(*({stable(name) for name in names - libc_members.keys()} for names in (ran, later)))
        patterns = {f"*(.text*.{start}*)" for start in starts}
        for member in {libc_members[name] for name in ran & libc_members.keys()}:
            # The string functions come in one variant for each kind of processor.
            patterns.add(f"*libc.a:{re.sub(r'-(sse|ssse|avx|evex).*', '-*', member)}(.text .text.*)")
        lines += sorted(patterns.difference(lines))
    print(SCRIPT.format("\n".join(f"    {line}" for line in lines)))


main()
