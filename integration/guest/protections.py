"""Asking a container of the `debian` image what confines it."""

import json
from pathlib import Path

PROBE = ["/usr/bin/python3", "-ISc", Path(__file__).with_name("probe.py").read_text()]
HARDENED = {"no_capabilities", "no_new_privileges", "seccomp", "landlock", "read_only_image"}


def protections(output: str) -> set[str]:
    """Reads what PROBE printed."""
    return set(json.loads(output.splitlines()[-1]))
