"""Prints the table of hack/bench-sandbox."""

import os
import statistics
import time
from pathlib import Path

from bench import machine
from lab import AGENT, BIN, OWNER, Project, execute

ROUNDS = 200
SYSTEM_PATH = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"]
TOOLCHAINS = [".local/bin", "bin", ".cargo/bin", "go/bin", ".nvm/versions/node/v22/bin", ".pyenv/shims", ".pyenv/bin", ".bun/bin"]
TOOLS = TOOLCHAINS + [f"tools/{number}/bin" for number in range(30 - len(SYSTEM_PATH) - len(TOOLCHAINS))]
# What bubblewrap is given of the home, to show the same.
SHOWN = [".local/bin", "bin", ".cargo/bin", "go/bin", ".nvm/versions/node", ".pyenv/shims", ".pyenv/bin", ".bun/bin", *TOOLS[8:]]


def furnish(name: str, files: int) -> Path:
    home = Project(OWNER.home / name)
    for directory in TOOLS:
        for number in range(10):
            home.write(f"{directory}/tool{number}", "#!/bin/sh\n", mode=0o755)
    home.write(".gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n")
    Project(home / "project").git_init()
    for number in range(files):
        crowd = home / f"{['.cache', '.local/share', 'documents', '.nvm/versions/node/v22/lib'][number % 4]}/{number // 400}"
        if number % 400 < 4:
            home.mkdir(str(crowd.relative_to(home)))
        (crowd / str(number)).touch()
    return home.path


def bubblewrap(home: Path, shown: list[str]) -> list[str]:
    words = "/usr/bin/bwrap --unshare-all --new-session --die-with-parent --ro-bind /usr /usr --ro-bind /etc /etc".split()
    for name in ("bin", "sbin", "lib", "lib64"):
        words += ["--symlink", f"usr/{name}", f"/{name}"]
    words += f"--proc /proc --dev /dev --tmpfs /tmp --tmpfs /var/tmp --tmpfs {home} --bind {home}/project {home}/project".split()
    for name in shown:
        words += ["--ro-bind", f"{home}/{name}", f"{home}/{name}"]
    return [*words, "true"]


def sample(argv: list[str], home: Path) -> float:
    env = OWNER.env | {"HOME": str(home), "PATH": ":".join([*(f"{home}/{name}" for name in TOOLS), *SYSTEM_PATH])}
    os.chdir(home / "project")
    began = time.perf_counter()
    assert os.waitpid(os.posix_spawn(argv[0], argv, env), 0)[1] == 0, argv
    return (time.perf_counter() - began) * 1000


def main() -> None:
    homes = {"Only the tools": furnish("small", 0), "200,000 more files": furnish("large", 200_000)}
    execute("sync")
    machine.become(OWNER)
    runs = [
        (argv, home)
        for home in homes.values()
        for argv in ([str(BIN / AGENT), "sandbox", "--", "true"], bubblewrap(home, SHOWN), bubblewrap(home, []))
    ]
    rounds = [[sample(*run) for run in runs] for _ in range(ROUNDS + 1)][1:]
    medians = [statistics.median(column) for column in zip(*rounds)]
    print(machine.describe())
    print("| The home | sandbox | bubblewrap, same mounts | Ratio | bubblewrap, no tools | Ratio |\n|---|--:|--:|--:|--:|--:|")
    for index, title in enumerate(homes):
        ours, same, bare = medians[3 * index : 3 * index + 3]
        print(f"| {title} | {ours:.1f} ms | {same:.1f} ms | {ours / same:.2f}x | {bare:.1f} ms | {ours / bare:.2f}x |")


main()
