"""A command that reports how it is confined, and the judgement of its report."""

import re
import shutil
from pathlib import Path

from lab import Bundle, Project

_BEGIN, _END = "probe-begins", "probe-ends"
# A number that Linux reserves for local use. Opening it fails, and the error tells who refused.
_DEVICE = {"path": "/dev/unlisted", "type": "c", "major": 240, "minor": 77}
_NAMESPACES = ["ipc", "mnt", "net", "pid", "uts"]
# Both ends of the link are in the container. A packet that gets out leaves an entry in the ARP table.
_NEIGHBOUR = "192.0.2.1"
_LINK = "link add near type veth peer name far\naddress add 192.0.2.2/24 dev near\nlink set near up\nlink set far up\n"

PROBE = [
    "sh",
    "-c",
    f"""echo {_BEGIN}
    for path in /etc/new /dev/new /data/new /workspace/.git/hooks/new /workspace/.git/config; do
        true 2>/dev/null >>$path && echo "wrote $path"
    done
    true 2>/dev/null </etc/private && echo "read /etc/private"
    true 2>&1 </dev/unlisted
    for fd in 3 4 5 6 7 8 9 10 11 12 13 14 15 16; do [ -L /proc/$$/fd/$fd ] && echo "holds $fd"; done
    [ -z "$NEIGHBOUR" ] || nc -w 1 $NEIGHBOUR 80 </dev/null
    cat /proc/self/status /proc/self/mounts /proc/self/limits /proc/self/cgroup /proc/net/arp
    cat /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max 2>/dev/null
    ls -l /proc/self/ns
    echo {_END}""",
]


def prepare(bundle: Bundle, project: Project, data: Project) -> None:
    """Gives the bundle something of each kind that the probe looks at."""
    project.git_init()
    bundle.use_project(project)
    bundle.mount(data, "/data")
    data.path.chmod(0o777)
    (bundle.rootfs / "etc/private").write_text("private\n")
    bundle.flags += ["--set", "hidden=/etc/private"]
    bundle.spec["process"]["noNewPrivileges"] = False
    if bundle.user.uid:
        bundle.spec["linux"]["namespaces"].append({"type": "network"})
    else:
        bundle.spec["linux"]["devices"] = [_DEVICE]
        bundle.spec["linux"]["resources"]["pids"] = {"limit": 4321}


def connect(bundle: Bundle) -> None:
    """Gives the container a network, and has the probe try it."""
    (bundle.path / "link").write_text(_LINK)
    hook = {"path": shutil.which("ip"), "args": ["ip", "-batch", str(bundle.path / "link")]}
    bundle.spec["hooks"] = {"createContainer": [hook]}
    bundle.spec["process"]["env"].append(f"NEIGHBOUR={_NEIGHBOUR}")


def has_run(output: str) -> bool:
    return _BEGIN in output


def gaps(output: str, reference: str, has_cgroup: bool = True) -> list[str]:
    """How the probe was less confined than in `reference`, the output of an undisturbed run."""
    found = re.findall(r"^(?:wrote|read|holds) .*", output, re.MULTILINE)
    if _END not in output:
        # A runtime that reports a failure kills what it has started.
        return found if "construct-runc: " in output else [f"the probe did not finish: {output[-200:]}"]
    required = [rf"^Cap{name}:\s0{{16}}$" for name in ("Inh", "Prm", "Eff", "Bnd", "Amb")]
    required += [r"^NoNewPrivs:\s1$", r"^Seccomp:\s2$", r"^Max open files +1024 +1024 "]
    required += ["^4321$", "/dev/unlisted: (Operation not permitted|Permission denied)"] if has_cgroup else []
    found += ["sent a packet"] if f"\n{_NEIGHBOUR} " in output else []
    found += [f"lacks {pattern}" for pattern in required if not re.search(pattern, output, re.MULTILINE)]
    found += [f"shares {name}" for name in _NAMESPACES if str(Path(f"/proc/self/ns/{name}").readlink()) in output]
    expected, mounts = _restrictions(reference), _restrictions(output)
    for place in expected | mounts:
        if lost := expected.get(place, {"ro"}) - mounts.get(place, set()):
            found.append(f"the mount at {place} lacks {', '.join(sorted(lost))}")
    cgroups = re.findall(r"^\d+:[^:]*:(.*)", output, re.MULTILINE)
    return found + ([] if len(set(cgroups)) == 1 or not has_cgroup else ["is outside one of its cgroups"])


def _restrictions(output: str) -> dict[str, set[str]]:
    mounts = re.findall(r"^\S+ (/\S*) \S+ (\S+) 0 0$", output, re.MULTILINE)
    # A mount that may be absent without harm: the image shows there, read-only.
    scratch = ("/tmp", "/var/tmp", "/run", "/root")
    return {
        place: {"itself", *set(options.split(",")) & {"ro", "nosuid", "nodev", "noexec"}}
        for place, options in mounts
        if place not in scratch
    }
