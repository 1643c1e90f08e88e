"""Kills each process of each command at each system call in turn, and makes each call fail."""

import json
import shutil
import stat
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from lab import CGROUP, OWNER, ROOT, Bundle, Project, execute
from lab.host import User
from stress import probe
from stress.inject import Injection, Landmark, Tracer, hit, injections
from stress.subject import Subject, await_exit, faults_of, until

SLEEP = ["sleep", "3600"]
# Not an error that means "there is no such thing", which a program is right to believe.
ERROR = "ENOMEM"
EDITS = "echo new >edited; rm removed; mv old renamed; mkdir -p made/deep; echo new >made/deep/file; ln -s edited link"


@dataclass
class Trial:
    subject: Subject
    # What the user's command wrote, if it is the probe.
    output: str = ""
    faults: list[str] = field(default_factory=list)


def create(template: Bundle, tracer: Tracer) -> Trial:
    subject = Subject(template, probe.PROBE)
    created = tracer.run(subject, *subject.create)
    # Whatever `create` said: a caller that did not hear it may go on.
    subject.call("start", subject.id)
    _await_command(subject)
    return Trial(subject, created.text)


def start(template: Bundle, tracer: Tracer) -> Trial:
    subject = Subject(template, probe.PROBE)
    created = subject.begin(*subject.create)
    assert created.wait().code == 0, created.text
    tracer.run(subject, "start", subject.id)
    _await_command(subject)
    return Trial(subject, created.text)


def _await_command(subject: Subject) -> None:
    state = subject.call("state", subject.id)
    if state.code == 0 and json.loads(state.text)["status"] == "running":
        await_exit(json.loads(state.text)["pid"], "the probe")


def exec_(template: Bundle, tracer: Tracer) -> Trial:
    subject = Subject(template, SLEEP)
    first = subject.start()
    executed = tracer.run(subject, "exec", "--detach", subject.id, *probe.PROBE)
    until(lambda: subject.members() <= {first}, "the probe to end")
    return Trial(subject, executed.text, [] if subject.members() else ["the container died"])


def delete(template: Bundle, tracer: Tracer) -> Trial:
    subject = Subject(template, SLEEP)
    subject.start()
    tracer.run(subject, "delete", "--force", subject.id)
    return Trial(subject)


def apply(template: Bundle, tracer: Tracer) -> Trial:
    """Each file is the old or the new one, and a second `apply` finishes the work."""
    subject = Subject(template, EDITS)
    home = template.path / subject.id
    project = home / "project"
    project.mkdir(parents=True)
    for name in ("edited", "removed", "old", "untouched"):
        (project / name).write_text(name)
    shutil.copytree(project, home / "wanted")
    execute(EDITS, cwd=home / "wanted")
    execute(["chown", "-hR", OWNER.ids, home])
    before, wanted = _contents(project), _contents(home / "wanted")
    next(mount for mount in subject.spec["mounts"] if mount["destination"] == "/workspace")["source"] = str(project)
    subject.spec["annotations"] = {"construct.ephemeral": "true"}
    subject.env = subject.env | {"CONSTRUCT_RUNC_DATA": str(home / "data")}
    subject.save()
    subject.must("run", "--bundle", subject.path, subject.id)
    assert _contents(project) == before != wanted

    tracer.run(subject, "apply", subject.id)
    halfway = _contents(project)
    faults = [f"{name} is torn" for name in before | wanted if halfway.get(name) not in (before.get(name), wanted.get(name))]
    again = subject.call("apply", subject.id)
    after = _contents(project)
    if different := [name for name in after | wanted if after.get(name) != wanted.get(name)]:
        faults.append(f"{different} are wrong after a second apply: {again.text}")
    if (home / "data/changes" / subject.id / "set.json").exists():
        faults.append(f"the set is still there after a second apply: {again.text}")
    shutil.rmtree(home)
    return Trial(subject, faults=faults)


def _contents(tree: Path) -> dict[str, object]:
    def describe(path: Path) -> object:
        found = path.lstat()
        content = path.readlink() if path.is_symlink() else stat.S_ISREG(found.st_mode) and path.read_bytes()
        return found.st_mode, found.st_uid, content

    return {str(path.relative_to(tree)): describe(path) for path in tree.rglob("*")}


@dataclass(frozen=True)
class Target:
    name: str
    play: Callable[[Bundle, Tracer], Trial]
    child_at: Landmark | None = None
    user: User = ROOT
    strict_network: bool = False


_CLOSING, _JOINING, _SESSION = Landmark("close_range"), Landmark("setns"), Landmark("setsid")
_HELPER = Landmark("execve", ("/proc/self/exe",))
# On cgroup v1, root's child begins by moving itself.
_TASKS = tuple(f"{tasks.parent}{CGROUP}/ID/tasks" for tasks in Path("/sys/fs/cgroup").glob("*/tasks"))
_MOVING = Landmark("write", _TASKS) if _TASKS else None

TARGETS = [
    Target("create", create),
    Target("create-child", create, _MOVING or _CLOSING),
    Target("start", start),
    Target("exec", exec_),
    Target("exec-helper", exec_, _MOVING or _JOINING),
    Target("exec-child", exec_, _SESSION),
    Target("delete", delete),
    Target("apply", apply),
    Target("rootless-create", create, user=OWNER),
    Target("rootless-create-child", create, _CLOSING, OWNER),
    Target("rootless-exec", exec_, user=OWNER),
    Target("rootless-exec-helper", exec_, _JOINING, OWNER),
    Target("rootless-exec-child", exec_, _SESSION, OWNER),
    Target("rootless-delete", delete, user=OWNER),
    Target("network-create", create, strict_network=True),
    Target("network-helper", create, _HELPER, strict_network=True),
    Target("network-delete", delete, strict_network=True),
    Target("rootless-network-helper", create, _HELPER, OWNER, strict_network=True),
]


@dataclass
class Tally:
    kills: int = 0
    failures: int = 0
    # The run took another way, and never made that call.
    missed: int = 0
    # The user's command ran all the same.
    ran: int = 0
    faults: list[str] = field(default_factory=list)


def make_template(bundle: Bundle, workdir: Path, strict_network: bool = False) -> Bundle:
    project, data = Project(workdir / "project"), Project(workdir / "data")
    probe.prepare(bundle, project, data)
    if strict_network:
        probe.connect(bundle)
        bundle.flags += ["--set", "network=strict"]
    return bundle


def sweep(template: Bundle, target: Target, most: int | None = None, workers: int = 4) -> Tally:
    """Tries every injection, or `most` of them, evenly spread."""
    # The first run also makes mount points and directories, which later ones find.
    for _ in range(2):
        undisturbed = target.play(template, recorder := Tracer(target.child_at, None))
        assert not undisturbed.faults + undisturbed.subject.remove()
        trace, reference = recorder.finish(), undisturbed.output
    gaps = partial(probe.gaps, reference=reference, has_cgroup=not target.user.uid)
    assert not reference or not gaps(reference), (gaps(reference), reference)
    planned = injections(trace, ERROR)
    # An odd step takes kills and failures alike.
    planned = planned[:: (len(planned) // most) | 1] if most else planned

    def attempt(injection: Injection) -> tuple[str | None, bool, list[str]]:
        tracer, struck, ran = Tracer(target.child_at, injection), None, False
        faults: list[str] = []
        with faults_of(faults):
            trial = target.play(template, tracer)
            ran = probe.has_run(trial.output)
            faults += trial.faults + (gaps(trial.output) if ran else [])
            faults += ["the runtime panicked"] if "panicked at src/" in trial.output else []
            faults += trial.subject.remove()
            struck = hit(tracer.finish(), injection)
            shutil.rmtree(trial.subject.path)
        return struck, ran, faults

    tally = Tally()
    with ThreadPoolExecutor(workers) as pool:
        for injection, (struck, ran, faults) in zip(planned, pool.map(attempt, planned)):
            is_kill = injection.effect == "signal=KILL"
            tally.kills += bool(struck) and is_kill
            tally.failures += bool(struck) and not is_kill
            tally.missed += not struck
            tally.ran += ran
            if faults:
                tally.faults.append(f"{target.name}, {injection}, at {struck}: {'; '.join(faults)}")
    return tally
