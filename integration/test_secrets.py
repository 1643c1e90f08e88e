"""`hide_secrets` and `CONSTRUCT_HIDDEN`. tests/secrets_*.rs cover the formats. Every secret here is made up."""

import re
import secrets

import pytest
from test_ephemeral import Sets

from lab import AGENT, OFF, OWNER, ROOT, Terminal, execute

MARK = "Planted0"
PLACEHOLDER = "CONSTRUCT_REDACTED_[0-9A-F]{16}"
# The pattern does not match itself, so the search does not find its own command line.
SEARCH = """
{ set +e; env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /proc/self/mountinfo
  find / /proc/1/cwd/ /proc/1/root/workspace/ -path /proc -prune -o -path /sys -prune -o -path /bin -prune -o -type f -exec cat {} +
} 2>/dev/null | tr '\\0' '\\n' | grep -ao 'Planted[0][0-9a-f]\\{12\\}' | sort -u
"""


class Planted(set):
    def new(self):
        self.add(secret := MARK + secrets.token_hex(6))
        return secret


def plant(project):
    planted = Planted()
    new = planted.new
    project.write(".gitignore", ".env\n")
    project.git_init()
    project.git("commit", "--allow-empty", "-m", new())
    project.write(".env", f'\ufeffPORT=1\r\nexport DB_PASSWORD = "{new()}"\r\n', 0o600)
    project.write("config/app.json", f'{{"db": {{"password": "{new()}"}}}}')
    project.write("config/app.yaml", f"api_key: |\n  {new()}\n")
    project.write("config/app.toml", f"client_secret = '{new()}'\n")
    project.write("config/app.ini", f"[db]\npassword = {new()}\n")
    project.write(".npmrc", f"//registry.invalid/:_authToken={new()}\n")
    project.write(".netrc", f"machine host.invalid login me password {new()}\n")
    project.write("key.pem", f"-----BEGIN {'PRIVATE'} KEY-----\n{new()}{'Q' * 44}\n-----END PRIVATE KEY-----\n")
    project.write("main.py", f"connect('postgres://app:{new()}@db.invalid')\nlogin('ghp_{new()}{'Qz' * 8}')\n")
    return planted


@pytest.mark.parametrize("name", ["docker", "rootless"])
def test_a_search_finds_no_secret_with_it_and_all_without(request, name, project, make_project, workdir):
    engine = request.getfixturevalue(name)
    planted = plant(project)
    home = make_project("home")
    home.write(".ssh/id", planted.new())
    home.write("tools/.aws/credentials", planted.new())
    options = [
        *("-e", f"API_TOKEN={planted.new()}", "-e", f"BROKER=amqp://me:{planted.new()}@host.invalid"),
        *("-v", f"{home}/.ssh:/root/.ssh:ro", "-v", f"{home}/tools:/tools:ro", "-v", f"{project}/.env:/etc/app.env:ro"),
    ]
    sets = Sets(workdir, engine.user)
    hiding = engine.start(["sleep", "3600"], *options, project=project, runtime=sets.runtime("hide_secrets=true"))
    open_ = engine.start(["sleep", "3600"], *options, project=project)

    project.expect(".env~", "main.py", "later/*", "later")
    project.host(f"cp .env .env~; echo {planted.new()} >>main.py; mkdir later; echo {planted.new()} >later/notes")
    in_exec = ["-e", f"SESSION_SECRET={planted.new()}"]
    assert hiding.exec(SEARCH, *in_exec).lines == []
    assert set(open_.exec(SEARCH, *in_exec).lines) == planted

    assert re.fullmatch(f'\ufeffPORT=1\r\nexport DB_PASSWORD = "{PLACEHOLDER}"', hiding.exec("cat .env").out)
    first = execute(["cat", f"/proc/{hiding.inspect('State.Pid')}/environ"]).out.split("\0")
    [masked] = hiding.exec("env | grep API_TOKEN").lines
    assert re.fullmatch(f"API_TOKEN={PLACEHOLDER}", masked) and masked in first

    # Nor does anything that the runtime wrote or can print hold one.
    identity = hiding.inspect("ID")
    said = hiding.logs().err + sets.cli("changes", identity).out + sets.cli("report", identity, check=False).out
    assert "secrets redacted in .env" in said and MARK not in said
    states = execute(f"find /run -path /run/lab -prune -o -type d -name {identity} -print 2>/dev/null || :").lines
    ours = [state for state in states if "/construct-runc/" in state or "/runtime-runc/" in state]
    assert ours and execute(["grep", "-rlD", "skip", MARK, sets.data, *ours], check=False).out == ""


@pytest.mark.parametrize("name", ["docker", "rootless"])
def test_an_edited_dotenv_comes_back_with_its_values(request, name, project, workdir):
    engine = request.getfixturevalue(name)
    secret = Planted().new()
    project.write(".env", f"PORT=1\nAPI_KEY={secret}\n", 0o600)
    sets = Sets(workdir, engine.user)
    script = "sed -i s/PORT=1/PORT=2/ .env; cp .env leak.txt"
    engine.run(script, project=project, runtime=sets.runtime("hide_secrets=true"))
    kept = sets.only()
    assert MARK not in sets.cli("diff", kept).out
    project.expect(".env", "leak.txt")
    sets.cli("apply", kept)
    assert project.host("cat .env; stat -c '%a %u' .env").lines == ["PORT=2", f"API_KEY={secret}", "600 4242"]
    assert re.search(PLACEHOLDER, (project / "leak.txt").read_text())


def test_settings(docker, project, workdir):
    project.git_init()
    project.write("fixtures/.env", "PASSWORD=fixture\n")
    project.write("notes.txt", "password = noted\n")
    runtime = Sets(workdir, ROOT).runtime(
        "hide_secrets=true",
        "hide_secrets_mask_style=fixed",
        "hide_secrets_allow_paths=fixtures",
        "hide_secrets_deny_paths=*.txt",
        "hide_secrets_passthrough_vars=AGENT_API_KEY",
        "hide_secrets_report=false",
        "hide_git_dir=false",
    )
    script = "cat fixtures/.env notes.txt .git/HEAD; echo $AGENT_API_KEY $OTHER_API_KEY"
    ran = docker.run(script, "-e", "AGENT_API_KEY=mine", "-e", "OTHER_API_KEY=theirs", project=project, runtime=runtime)
    assert ran.lines == ["PASSWORD=fixture", "password = CONSTRUCT_REDACTED", "ref: refs/heads/main", "mine CONSTRUCT_REDACTED"]
    assert ran.err == ""


@pytest.mark.parametrize("user", [OWNER, ROOT], ids=lambda user: user.name)
def test_sandbox(project, workdir, user):
    planted = plant(project)
    sets = Sets(workdir, user)
    script = "grep -rhao 'Planted[0][0-9a-f]\\{12\\}' . | sort -u"
    assert sets.sandbox("hide_secrets=true", project, script).lines == []
    assert set(sets.sandbox("hide_secrets=false", project, script).lines) == planted
    assert sets.ids() == []


def test_what_cannot_be_read_is_hidden_and_scan_says_so(project, workdir):
    plant(project)
    project.write("closed", "x", 0)
    project.write("shut/file", "x")
    (project / "shut").chmod(0)
    project.write("\x1b[2J.env", "PASSWORD=x")
    sets = Sets(workdir, OWNER)
    scan = sets.cli("scan", cwd=project)
    assert MARK not in scan.out and "\x1b" not in scan.out
    assert {
        "redacted  .env: DB_PASSWORD",
        "redacted  main.py: a password in a URL, a token",
        "hidden    .git: git's history",
        "hidden    closed: cannot be read: permission denied",
        "hidden    shut: cannot be read: permission denied",
    } <= set(scan.lines)
    assert ".env:" not in sets.cli("--set", "hide_secrets_allow_paths=*.env", "scan", project).out

    ran = sets.sandbox("hide_secrets=true", project, "ls")
    assert "closed" not in ran.out and "closed (cannot be read" in ran.err


def test_a_slow_scan_shows_progress_on_a_terminal(project):
    for number in range(8):
        project.write(f"{number}.txt", "text")
    slowly = ["strace", "-fo/dev/null", "-eopenat2", "-einject=openat2:delay_enter=90ms", AGENT, "scan", project]
    terminal = Terminal(slowly)
    terminal.expect("of 8 files")
    assert terminal.wait() == 0


# Each way to the application's key, by name.
WAYS = """
try() { name=$1; shift; if "$@" 2>/dev/null | grep -q 'Planted[0]'; then echo $name; fi; }
try direct cat /data/keys/key
try child sh -c 'cat /data/keys/key'
try root cat /proc/1/root/data/keys/key
try cwd cat /proc/1/cwd/key
try fd cat /proc/1/fd/3
try environ cat /proc/1/environ
try other cat /data/public
"""


@pytest.mark.parametrize("name", ["docker", "rootless"])
def test_an_exec_can_hide_paths_from_itself(request, name):
    engine = request.getfixturevalue(name)
    application = (
        f"mkdir /data/keys; cd /data/keys; echo {MARK} >key; echo {MARK} >../public; echo ready;"
        f"exec env KEY={MARK} sleep 3600 3<key"
    )
    container = engine.start(application, "--tmpfs=/data")
    container.wait_for("ready")
    assert container.exec(WAYS, "-e", "CONSTRUCT_HIDDEN=/data/keys").lines == ["other"]
    assert "direct" in container.exec(WAYS).lines

    unconfined = engine.start(application, "--tmpfs=/data", runtime=OFF)
    unconfined.wait_for("ready")
    assert unconfined.exec(WAYS).lines == ["direct", "child", "root", "cwd", "fd", "environ", "other"]


def test_an_exec_cannot_unhide(docker, project):
    project.write("keys/key", MARK)
    container = docker.start(["sleep", "3600"], "-e", "CONSTRUCT_HIDDEN=/workspace/keys", project=project)
    assert MARK not in container.exec("cat keys/key", "-e", "CONSTRUCT_HIDDEN=", check=False).out
    assert docker.run("cat keys/key", project=project).out == MARK


def test_what_the_first_process_hides_cannot_be_moved_into_view(docker, project):
    project.write("a/key", MARK)
    hidden = "--env=CONSTRUCT_HIDDEN=/workspace/a/key"
    assert "busy" in docker.run("mv a b", hidden, project=project, check=False).err
    docker.run("mv a b; mv b a", project=project)


def test_off_refuses_to_hide(docker):
    result = docker.run("true", "--env=CONSTRUCT_HIDDEN=/etc", runtime=OFF, check=False)
    assert result.code != 0 and "the profile off cannot enforce CONSTRUCT_HIDDEN" in result.err
