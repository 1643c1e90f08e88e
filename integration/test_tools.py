"""Everyday work under the default profile, as root and as an owner whom the image does not know."""

import io
import json
import tarfile

import pytest
from lab import GIT_WORK, OWNER, wait_until


@pytest.fixture(params=["0:0", OWNER.ids], ids=["root", "owner"])
def user(request):
    return f"--user={request.param}"


@pytest.fixture
def work(docker, project, user):
    def run(script, *options):
        result = docker.run(script, user, *options, image="debian", project=project)
        assert {path.lstat().st_uid for path in project.path.rglob("*")} <= {OWNER.uid}
        return result

    return run


def tarball(files, uid=0):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.uid, entry.gid = len(text), uid, uid
            tar.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


def test_git_init(work, project):
    project.expect("file", ".git", ".git/*")
    work("""
        git init -q; git config user.name Test; git config user.email test@example.invalid
        touch file; git add file; git commit -qm first
    """)
    assert project.git("log", "--format=%s") == "first"


def test_git_branch_merge_rebase_and_stash(work, project):
    project.git_init()
    project.expect("topic", "main", "README", *GIT_WORK)
    result = work("""
        git switch -qc topic; touch topic; git add topic; git commit -qm topic
        git switch -q main; touch main; git add main; git commit -qm main
        git rebase -q main topic
        git switch -q main; git merge -q topic
        echo changed >README; git stash -q; cat README; git stash pop -q; cat README
    """)
    assert result.lines == ["first", "changed"]
    assert project.git("log", "--format=%s").split() == ["topic", "main", "first"]


def test_git_commit_in_a_submodule(work, project, make_project):
    library = make_project("library")
    library.git_init()
    project.git_init()
    project.git("submodule", "add", library, "library")
    project.git("commit", "-m", "add")
    project.expect("library/new", *GIT_WORK)
    work("""
        cd library; touch new; git add new; git -c user.name=Test -c user.email=test@example.invalid commit -qm inner
        cd ..; git commit -qam outer
    """)
    assert project.git("-C", "library", "log", "-1", "--format=%s") == "inner"
    assert project.git("status", "--porcelain") == ""


def test_git_commit_in_a_linked_worktree(work, project, make_project):
    main = make_project("main")
    main.git_init()
    main.git("worktree", "add", "-b", "topic", project)
    main.expect(*GIT_WORK)
    project.expect("new")
    work("touch new; git add new; git commit -qm linked", "-v", f"{main}/.git:{main}/.git")
    assert main.git("log", "-1", "--format=%s", "topic") == "linked"


def test_git_worktree_add(work, project):
    project.git_init()
    project.expect("tree", "tree/*", ".git/worktrees*", *GIT_WORK)
    work("git worktree add -q tree; cd tree; git commit -q --allow-empty -m added")
    assert project.git("log", "-1", "--format=%s", "refs/heads/tree") == "added"


def test_npm_install(work, project):
    manifest = json.dumps({"name": "answer", "version": "1.0.0", "scripts": {"postinstall": "touch built"}})
    project.write("answer.tgz", tarball({"package/package.json": manifest, "package/index.js": "module.exports = 42"}))
    project.write("package.json", "{}")
    project.expect("package*.json", "node_modules*")
    result = work("""npm install --offline --no-audit --no-update-notifier ./answer.tgz; node -p 'require("answer")'""")
    assert result.lines[-1] == "42"
    assert (project / "node_modules/answer/built").exists()


def test_python_venv_with_multiprocessing(work, project):
    project.write("pool.py", "import multiprocessing\nprint(sum(multiprocessing.Pool(2).map(abs, [-40, 2])))")
    project.expect("venv*")
    assert work("python3 -m venv venv; test -x venv/bin/pip; venv/bin/python pool.py").out == "42"


def test_make_gcc_gdb_and_strace(work, project):
    project.write("main.c", '#include <stdio.h>\nint answer = 42;\nint main(void) { printf("%d\\n", answer); }\n')
    project.write("Makefile", "main: main.c\n\tgcc -g -o $@ $<\n")
    project.expect("main")
    assert work("make -s; ./main").out == "42"
    assert 'write(1, "42\\n", 3)' in work("strace -f -e trace=write ./main").err
    debugged = work("gdb -q -batch -ex 'break main' -ex run -ex 'set var answer = 7' -ex continue ./main")
    assert "7" in debugged.lines


def test_cargo_build_with_a_dependency(work, project):
    package = '[package]\nname = "{}"\nversion = "0.1.0"\nedition = "2021"\n'
    project.write("answer/Cargo.toml", package.format("answer"))
    project.write("answer/src/lib.rs", "pub const ANSWER: u8 = 42;")
    project.git_init()
    project.write("app/Cargo.toml", package.format("app") + '[dependencies]\nanswer = { git = "file:///workspace" }\n')
    project.write("app/src/main.rs", 'fn main() { println!("{}", answer::ANSWER) }')
    project.expect("app/Cargo.lock", "app/target*")
    result = work("cd app; cargo run -q; ls /usr/local/cargo/git", "-e", "CARGO_HOME=/usr/local/cargo")
    assert result.lines[0] == "42"
    assert "checkouts" in result.lines


def test_tar_extracts_files_of_another_owner(work, project):
    project.write("files.tgz", tarball({"unpacked/file": "content"}, uid=1234))
    project.expect("unpacked", "unpacked/file")
    assert work("tar -xf files.tgz; tar -xf files.tgz -C /tmp; cat unpacked/file").out == "content"


def test_a_new_pty(work):
    assert work("""python3 -c 'import pty; pty.spawn(["sh", "-c", "stty rows 42; stty size </dev/tty"])'""").out == "42 0"


def test_dev_stdout(work):
    assert work("echo pipe >/dev/stdout").out == "pipe"
    assert work("echo tty >/dev/stdout", "-t").out == "tty"
    assert work("sh -c 'echo file >/dev/stdout' >/tmp/out; cat /tmp/out").out == "file"


def test_ping(work):
    assert "1 received" in work("ping -c 1 127.0.0.1").out


def test_an_exec_reaches_and_stops_a_server_on_port_80(docker, project, user):
    script = "python3 -m http.server --bind 127.0.0.1 80 & echo $! >/tmp/pid; wait $!"
    project.write("index.html", "served")
    container = docker.start(script, user, image="debian", project=project)
    wait_until(lambda: container.exec("curl -s http://127.0.0.1/", check=False).out == "served", "the server")
    container.exec("kill $(cat /tmp/pid)", check=False)
    assert container.wait() == 143


def test_an_exec_reaches_a_unix_socket(docker, project, user):
    container = docker.start("socat UNIX-LISTEN:/tmp/socket,fork 'EXEC:echo served'", user, image="debian", project=project)
    wait_until(lambda: container.exec("socat -u UNIX:/tmp/socket -", check=False).out == "served", "the server")
