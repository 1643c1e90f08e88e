"""Records what this build stores, as fixtures that later builds must still read.

    CONSTRUCT_RUNC=BINARY hack/lab python -m stress.formats tests/fixtures/formats/NAME
"""

import shutil
import sys
from pathlib import Path

from lab import CGROUP, OWNER, Bundle, Project, runtimes
from stress import probe
from stress.subject import Subject

ID = "kept-running"
# Stands for the lab's parent cgroup, whose name is random.
PARENT_CGROUP = "/parent-cgroup"


def make_subject() -> Subject:
    """The same container at the same paths, in every lab."""
    shutil.rmtree(home := OWNER.home / ID, ignore_errors=True)
    home.mkdir()
    template = Bundle(home)
    probe.prepare(template, Project(home / "project"), Project(home / "data"))
    template.rootfs = template.rootfs.rename(home / "rootfs")
    template.state_root = Path("/run/upgrades")
    subject = Subject(template, ["sleep", "3600"], name=ID)
    subject.spec["hooks"] = {"poststop": [{"path": "/bin/touch", "args": ["touch", str(home / "poststop")]}]}
    subject.env = subject.env | {"CONSTRUCT_RUNC_DATA": str(home / "kept")}
    subject.save()
    return subject


def record(target: Path) -> None:
    runtimes.install()
    subject = make_subject()
    subject.start()
    (target / "state" / ID).mkdir(parents=True)
    for file in subject.state.glob("*.json"):
        (target / "state" / ID / file.name).write_text(file.read_text().replace(CGROUP, PARENT_CGROUP))
    assert not (left := subject.remove()), left

    subject.spec["process"]["args"] = ["sh", "-c", "echo second >>README; mkdir made; echo new >made/file"]
    subject.save()
    subject.must("--set", "ephemeral=true", "run", "--bundle", subject.path, "ephemeral")
    kept = Path(subject.env["CONSTRUCT_RUNC_DATA"])
    shutil.copytree(kept, target / "data", ignore=shutil.ignore_patterns("work"))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
