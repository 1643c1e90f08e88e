"""The runtime under test, under each name that the engines know it by."""

import shlex
import shutil

from lab.host import BIN, Word, words

AGENT = "construct-runc"
STRICT = "construct-runc-strict"
SERVICE = "construct-runc-service"
NESTED = "construct-runc-nested"
OFF = "construct-runc-off"
RUNC = "runc"

PROFILES = [AGENT, STRICT, SERVICE, NESTED, OFF]
# Docker learns its runtimes when it starts, so these are registered before they are written.
POOL = [f"wrapper-{number}" for number in range(256)]

_wrappers: dict[str, str] = {}


def install() -> None:
    for name, target in {**dict.fromkeys(PROFILES[1:], AGENT), RUNC: shutil.which(RUNC)}.items():
        assert target, f"{name} is not installed"
        if not (BIN / name).exists():
            (BIN / name).symlink_to(target)


def wrapper(*argv: Word) -> str:
    """The name of a runtime that runs `argv`, followed by the engine's arguments."""
    line = shlex.join(words(argv))
    if line not in _wrappers:
        _wrappers[line] = POOL[len(_wrappers)]
        script = BIN / _wrappers[line]
        script.write_text(f'#!/bin/sh\nexec {line} "$@"\n')
        script.chmod(0o755)
    return _wrappers[line]


def runtime_with(*flags: Word) -> str:
    """The name of a runtime that is construct-runc with these global flags."""
    return wrapper(BIN / AGENT, *flags)
