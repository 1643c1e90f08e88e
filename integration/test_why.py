"""For random specs and settings, what `why` says of a path is what a process in the container finds.

A case is a function of its seed. Set WHY_CASES to try more of them.
"""

import json
import os
import random
import shutil

import pytest
from lab import OTHER, OWNER, ROOT, wait_until

# Every tree has these names, so that mounts, settings and links often meet at the same path.
DIRECTORIES = ["a", "a/b", "c"]
FILES = ["f", "a/f", "a/b/f", "c/f"]
ABSENT = ["new", "a/new", "a/b/new", "c/new", "c/not/yet"]
TOPS = ["/workspace", "/data", "/srv", "/tmp"]
LINKS = ["link", "a/link"]
GIT = ["/workspace/.git/config", "/workspace/.git/hooks/new", "/workspace/.git/new", "/workspace/.git/HEAD"]
ELSEWHERE = ["/new", "/etc/passwd", "/etc/new", "/root/new", "/home/new", "/dev/null", "/dev/new", "/dev/shm/new"]

# Prints what each path holds, and then whether each can be written. Nothing is written before all is read.
READ = 'for path; do echo "$(cat "$path" 2>/dev/null | head -n 1)"; done'
WRITE = """for path; do
    [ -d "$path" ] && path=$path/made
    if [ -L "${path%/*}" ] && [ ! -e "${path%/*}" ]; then echo dangling
    elif (mkdir -p "${path%/*}/"; true >>"$path") 2>/dev/null; then echo yes
    else echo no; fi
done"""


def beneath(tops, names):
    return [f"{top}/{name}" for top in tops for name in names]


class Case:
    def __init__(self, seed, bundle, make_project):
        self.random = random.Random(seed)
        self.bundle = bundle
        self.make_project = make_project
        self.trees = 0
        self.settings = {}

    def chance(self, share):
        return self.random.random() < share

    def some(self, choices, most):
        return self.random.sample(choices, self.random.randint(0, most))

    def fill(self, top, owner):
        """Each file holds its own path on the host. A few have another owner or mode."""
        for name in DIRECTORIES:
            (top / name).mkdir(parents=True, exist_ok=True)
        for name in FILES:
            (top / name).write_text(f"{top / name}\n")
        for name in DIRECTORIES + FILES:
            uid = self.random.choice([ROOT, OWNER, OTHER]).uid if self.chance(0.15) else owner.uid
            os.chown(top / name, uid, uid)
            if self.chance(0.2):
                (top / name).chmod(self.random.choice([0o777, 0o777, 0o700]) if name in DIRECTORIES else 0o666)
        for name in LINKS:
            target = self.random.choice(beneath(TOPS, DIRECTORIES))
            (top / name).symlink_to(target if self.chance(0.5) else f"../../../..{target}")

    def host_tree(self):
        self.trees += 1
        tree = self.make_project(f"tree{self.trees}")
        tree.expect("*")
        self.fill(tree.path, OWNER)
        return tree

    def choose_spec(self):
        bundle, spec = self.bundle, self.bundle.spec
        for top in ("srv", "data", "tmp"):
            self.fill(bundle.rootfs / top, ROOT)
        project = self.host_tree()
        if self.chance(0.5):
            project.host("git init -q")
        bundle.use_project(project)
        if self.chance(0.1):
            spec["mounts"][-1]["options"].append("ro")
        for destination in self.some(TOPS[1:] + beneath(TOPS, DIRECTORIES), 4):
            options = ["ro"] if self.chance(0.25) else []
            if self.chance(0.3):
                spec["mounts"].append({"type": "tmpfs", "source": "tmpfs", "destination": destination, "options": options})
            else:
                bundle.mount(self.host_tree(), destination, *options)
        for destination in self.some(beneath(TOPS, FILES), 1):
            bundle.mount(self.host_tree() / "f", destination)
        spec["root"]["readonly"] = self.chance(0.15)
        for key in ("readonlyPaths", "maskedPaths"):
            spec["linux"][key] += self.some(beneath(TOPS, DIRECTORIES + FILES + LINKS + ["new"]), 1)
        uid = self.random.choice([ROOT, ROOT, OWNER, OTHER]).uid
        spec["process"]["user"] = {"uid": uid, "gid": uid}

    def choose_settings(self):
        paths = TOPS[1:] + beneath(TOPS, DIRECTORIES + FILES + ["new"])
        choices = {
            "image": ["read-only", "writable"],
            "other_mounts": ["hidden", "read-only", "as-is"],
            "landlock": ["required", "off"],
            "protect_git": ["true", "false"],
            "map_owner": ["auto", "false"],
            "ephemeral": ["true", "false"],
            "hide_git_dir": ["true", "false"],
        }
        self.settings = {key: self.random.choice(values) for key, values in choices.items() if self.chance(0.35)}
        for key, more in (("writable", []), ("hidden", beneath(TOPS, LINKS)), ("tool_dirs", [])):
            if chosen := self.some(paths + more, 2):
                self.settings[key] = ",".join(chosen)
        profile = self.random.choice(["agent", "agent", "strict", "service", "nested"])
        flags = [word for key, value in self.settings.items() for word in ("--set", f"{key}={value}")]
        return ["--profile", profile, *flags]

    def __str__(self):
        spec = self.bundle.spec
        mounts = [it for it in spec["mounts"] if not it["destination"].startswith(("/proc", "/dev", "/sys"))]
        masks = {key: spec["linux"][key][-1] for key in ("readonlyPaths", "maskedPaths")}
        return "\n".join(map(str, [self.bundle.flags, *mounts, masks, spec["root"], spec["process"]["user"]]))


def probe(bundle, paths, as_first_process):
    """What a process reads at each path, and whether it can write there."""
    if as_first_process:
        bundle.cli("start", bundle.id)
        wait_until(lambda: bundle.exec("test -e /dev/shm/found", check=False).code == 0, "the probe")
        found = bundle.exec("cat /dev/shm/found").lines
    else:
        found = bundle.exec(["sh", "-c", f"echo begin; {READ}; {WRITE}", "probe", *paths]).lines
    return found[1 : len(paths) + 1], found[len(paths) + 1 :]


def run_case(case, store):
    """Gives the verdicts and what is wrong with them. There are none if the runtime refuses the case."""
    bundle, env = case.bundle, {"CONSTRUCT_RUNC_DATA": str(store)}
    case.choose_spec()
    flags = case.choose_settings()
    through_links = [f"{link}/{name}" for link in LINKS for name in ("f", "new")]
    paths = beneath(TOPS, FILES + ABSENT + through_links) + GIT + ELSEWHERE

    bundle.flags = ["--profile", "off"]
    unconfined = bundle.run(["sh", "-c", f"echo begin; {READ}; echo end", "probe", *paths], check=False)
    bundle.flags = flags
    script = f"(echo begin; {READ}; {WRITE}) >/dev/shm/finding; mv /dev/shm/finding /dev/shm/found; exec sleep 600"
    bundle.save(["sh", "-c", script, "probe", *paths])
    if unconfined.code or bundle.cli("create", bundle.id, check=False, env=env).code:
        return [], []

    said = [json.loads(bundle.cli("why", "--json", bundle.id, path, env=env).out) for path in paths]
    read, written = probe(bundle, paths, as_first_process=case.chance(0.5))
    wrong = []
    for answer, there, seen, wrote in zip(said, unconfined.lines[1:-1], read, written, strict=True):
        is_hidden = answer["verdict"] == "hidden"
        # A write to a masked file goes to /dev/null, and one to an omitted file stays in the container.
        loses_writes = is_hidden and any(words in str(answer["reasons"]) for words in ("maskedPaths", "is left out"))
        # mkdir cannot make the directory that a dangling link names.
        if wrote != "dangling" and answer["allowed"] != (wrote == "yes") and not loses_writes:
            wrong.append(f"could it be written? {wrote}: {answer}")
        is_unreadable = is_hidden or answer["verdict"].startswith("out of reach")
        if is_unreadable and seen:
            wrong.append(f"it can be read: {answer}")
        if there and seen != there and not is_unreadable and "is left out" not in str(answer["reasons"]):
            wrong.append(f"it holds {seen!r}, not {there!r}: {answer}")
    return [answer["verdict"] for answer in said], wrong


@pytest.mark.timeout(0)
def test_why_says_what_a_process_finds(make_bundle, make_project, workdir):
    seeds = range(int(os.environ.get("WHY_CASES", "30")))
    checked, failures = [], []
    for seed in seeds:
        bundle = make_bundle()
        case = Case(seed, bundle, lambda name: make_project(f"{seed}/{name}"))
        verdicts, wrong = run_case(case, workdir / "store")
        checked.append(verdicts)
        if wrong:
            failures.append("\n".join([f"seed {seed}: {case}", *wrong[:4]]))
        bundle.cli("delete", "--force", bundle.id, env={"CONSTRUCT_RUNC_DATA": str(workdir / "store")})
        shutil.rmtree(bundle.rootfs)
    if failures:
        pytest.fail(f"{len(failures)} cases disagree\n" + "\n\n".join(failures[:8]), pytrace=False)
    print(f"{sum(map(len, checked))} answers in {sum(map(bool, checked))} containers")
    assert sum(map(bool, checked)) > len(seeds) / 2, "the runtime refused most cases"
    assert {"writable", "read-only", "hidden", "read-only, for its mode"} <= {it for case in checked for it in case}
