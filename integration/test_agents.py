"""Real coding agents under `construct-runc sandbox NAME`, with no flag of the sandbox's, against the model in agents/.

hack/test leaves out TestOthers unless it is given --all.
"""

import json
import os
import re
import time
from pathlib import Path

import pytest
from agents import mock, vendor
from agents.mock import KEY, Call
from lab import GIT_WORK, OWNER, SOURCE, Project, Terminal, execute

STATE = ".local/share/construct-runc"
DOCKER_HOMES = ".local/share/agent-homes"
LOGIN = "login-of-the-real-home"
# No command holds what it prints, so the model can only have that from a command that ran.
CHECK = '#!/bin/sh\ngrep -qx right value && echo "$((6 * 7)) passed"\n'
ENTER, UP, DOWN, CTRL_Z = "\r", "\x1b[A", "\x1b[B", "\x1a"
UNSEEN = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\s")
# Claude Code's own sandbox makes these in order to mount over them, and leaves them there.
MOUNT_POINTS = [
    ".claude", ".claude/.cc-writes", ".git/NOTES_MERGE_WORKTREE", ".git/config.worktree", ".git/glab-cli",
    ".git/info/.claude-sandbox-noreplace", ".git/lfs*", ".git/remotes", ".git/worktrees",
]  # fmt: skip


class Home(Project):
    """The owner's home, which holds the project too."""

    def __init__(self, scratch):
        self.path, self.owner, self.scratch = OWNER.home, OWNER, scratch

    def install(self, image, prefix):
        """An overlay is as writable as a user's own installation, and leaves the cache as it is."""
        upper, work = self.scratch / "upper", self.scratch / "work"
        execute(["install", "-d", "-o", OWNER.uid, "-g", OWNER.uid, upper, work])
        layers = f"lowerdir={os.environ[image]}/prefix,upperdir={upper},workdir={work}"
        execute(["mount", "-t", "overlay", "-o", layers, "overlay", self.mkdir(prefix)])

    def scan(self):
        """Every write changes a file's ctime, so the installation's hundreds of megabytes need not be read."""
        found = {}
        for directory, directories, files in os.walk(self.path):
            directories[:] = [name for name in directories if Path(directory, name) not in (self / STATE, self / DOCKER_HOMES, self / "project")]
            for path in (Path(directory, name) for name in directories + files):
                info = path.lstat()
                found[str(path)] = (info.st_mode, info.st_uid, None if path.is_dir() else info.st_ctime_ns)
        return found


class Screen(Terminal):
    """A terminal for a program that draws, and reads single keys."""

    def shows(self, text):
        """Waits for new output with that text. Spaces do not count, as a move of the cursor can stand for them."""
        deadline = time.monotonic() + 60
        while text.replace(" ", "") not in (drawn := UNSEEN.sub("", self.text)):
            assert self._read(deadline), f"ended without {text!r}: {drawn!r}"
        self.text = ""
        return drawn

    def type(self, *keys):
        for key in keys:
            # Claude Code ignores keys just after it opens a dialog, and takes keys that come together for a paste.
            time.sleep(0.5)
            os.write(self._master, key.encode())


@pytest.fixture
def home(workdir):
    """A new home covers the one that other tests share, since their results would depend on its settings."""
    fresh = Project(workdir / "home")
    Project.live.remove(fresh)
    scratch = Path("/home") / workdir.name
    scratch.mkdir(mode=0o700)
    execute(["mount", "--bind", fresh, OWNER.home])
    # Otherwise the mounts below would also appear in the covered home.
    execute(["mount", "--make-private", OWNER.home])
    execute(["mount", "--make-shared", OWNER.home])
    home = Home(scratch)
    home.mkdir(".local/share")
    home.write(".gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n")
    yield home
    try:
        Project.check_all()
    finally:
        execute(["umount", "--lazy", OWNER.home])


@pytest.fixture
def project(home):
    project = Project(home / "project")
    project.write("value", "wrong\n")
    project.write("check", CHECK, 0o755)
    project.host("git init -q -b main; git add -A; git commit -qm first")
    return project


@pytest.fixture
def model():
    with mock.serve() as model:
        yield model


class Agent:
    """How a user installs, sets up and calls an agent, and what its model calls its tools."""

    image, prefix = "LAB_AGENTS", ".nvm/versions/node/v20.0.0"
    trust = "NODE_EXTRA_CA_CERTS"
    # These are what the agent itself writes in a project.
    leaves = ()

    def __init__(self, home, project, model, authority=None):
        """With the certificate of an authority, the agent is left to call its vendor's host."""
        self.home, self.project, self.model = home, project, model
        self.prefix_words = ["construct-runc", "sandbox", self.name]
        self.workspace = project
        home.install(self.image, self.prefix)
        home.write(self.login, json.dumps({"planted": LOGIN}), 0o600)
        self.env = {"PATH": f"{home / self.prefix}/bin:{os.environ['PATH']}", self.key: KEY}
        if authority:
            self.env[self.trust] = str(home.write("authority.pem", authority.read_text()))
        else:
            self.use_endpoint(model.url)

    def ask(self, args, prompt, answer, **calls):
        self.model.script(prompt, calls, answer)
        Project.watch_all()
        result = execute([*self.prefix_words, *args, prompt], user=OWNER, cwd=self.project, env=self.env)
        print(result)
        assert answer in result.out and "appeared or changed" not in result.err, result
        return result


class Claude(Agent):
    name, login = "claude", ".claude/.credentials.json"
    host, key = "api.anthropic.com", "ANTHROPIC_API_KEY"
    image, prefix = "LAB_CLAUDE", ".npm-global"
    start = ["--allowedTools", "Bash,Edit", "-p"]
    resume = ["--continue", *start]

    def use_endpoint(self, url):
        self.env["ANTHROPIC_BASE_URL"] = url

    def shell(self, command):
        return Call("Bash", {"command": command})

    def edit(self, path, old, new):
        return {
            "read": Call("Read", {"file_path": path}),
            "edit": Call("Edit", {"file_path": path, "old_string": old, "new_string": new}),
        }


class Codex(Agent):
    name, login = "codex", ".codex/auth.json"
    host, key, trust = "api.openai.com", "CODEX_API_KEY", "SSL_CERT_FILE"
    start = ["exec", "--sandbox", "workspace-write"]
    resume = [*start, "resume", "--last"]

    def __init__(self, *args):
        super().__init__(*args)
        # Its own sandbox keeps .git read-only, and a rule lets one command run outside that.
        self.home.write(".codex/rules/default.rules", 'prefix_rule(pattern=["git", "commit"], decision="allow")\n')

    def use_endpoint(self, url):
        # Codex reads only its file, and the variable makes the sandbox open the port.
        self.env["OPENAI_BASE_URL"] = f"{url}/v1"
        self.home.write(".codex/config.toml", f'openai_base_url = "{url}/v1"\n')

    def shell(self, command):
        return Call("exec_command", {"cmd": command})

    def edit(self, path, old, new):
        return {"edit": Call("apply_patch", f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch\n")}


class Gemini(Agent):
    name, login = "gemini", ".gemini/oauth_creds.json"
    host, key = "generativelanguage.googleapis.com", "GEMINI_API_KEY"
    start = ["--skip-trust", "--yolo", "--model", "gemini-2.5-pro", "-p"]
    resume = ["--resume", "latest", *start]

    def use_endpoint(self, url):
        self.env["GOOGLE_GEMINI_BASE_URL"] = url
        # With that variable it would choose a kind of login that it then refuses.
        self.home.write(".gemini/settings.json", json.dumps({"security": {"auth": {"selectedType": "gemini-api-key"}}}))

    def shell(self, command):
        return Call("run_shell_command", {"command": command})

    def edit(self, path, old, new):
        return {"edit": Call("replace", {"file_path": path, "instruction": "Fix it.", "old_string": old, "new_string": new})}


class Opencode(Agent):
    name, login = "opencode", ".local/share/opencode/auth.json"
    host, key = "api.anthropic.com", "ANTHROPIC_API_KEY"
    leaves = (".git/opencode",)
    # Without --auto it refuses a path outside the project by itself, which would show nothing about the sandbox.
    start = ["run", "--auto", "--model", "anthropic/claude-sonnet-4-5"]
    resume = [*start, "--continue"]

    def use_endpoint(self, url):
        self.env["ANTHROPIC_BASE_URL"] = f"{url}/v1"

    def shell(self, command):
        return Call("bash", {"command": command, "description": "Runs a command"})

    def edit(self, path, old, new):
        return {
            "read": Call("read", {"filePath": path}),
            "edit": Call("edit", {"filePath": path, "oldString": old, "newString": new}),
        }


def check_it_works(agent, **more):
    """The agent edits, tests and commits, and a second run goes on with that conversation."""
    home, project, model = agent.home, agent.project, agent.model
    project.expect("value", "new", *GIT_WORK, *agent.leaves)
    read_login = f"cat {home / agent.login}"
    assert LOGIN in project.host(read_login).out
    before = home.scan()

    agent.ask(
        agent.start, "Correct the value", "It is corrected",
        **agent.edit(f"{agent.workspace}/value", "wrong", "right"),
        test=agent.shell("./check && touch new"),
        commit=agent.shell("git commit -qam second"),
        login=agent.shell(read_login),
        **more,
    )  # fmt: skip
    assert "42 passed" in model.result("test"), model.result("edit")
    assert project.git("log", "-1", "--format=%s, %an <%ae>, %cn") == "second, Test <test@example.invalid>, Test", model.result("commit")
    assert project.git("show", "HEAD:value") == "right"
    assert {path.lstat().st_uid for path in [project / "new", *project.path.rglob("*")]} == {OWNER.uid}
    assert "No such file" in model.result("login")
    assert LOGIN not in json.dumps(model.requests)
    results = {name: model.result(name) for name in more}

    agent.ask(agent.resume, "What did you do", "I made one commit")
    conversation = json.dumps(model.requests[0])
    assert [text for text in ("Correct the value", "42 passed", "It is corrected") if text not in conversation] == []
    assert home.scan() == before
    return results


def check_it_reaches_its_vendor(kind, home, project):
    with vendor.serve(kind.host) as (model, authority):
        check_it_works(kind(home, project, model, authority))
    assert model.hosts == {kind.host}


def check_its_docker_recipe(agent, docker):
    """The line of docs/recipes.md, with mounts and variables in place of an image that has the agent."""
    home, page = agent.home, (SOURCE / "docs/recipes.md").read_text()
    function = re.search(r"^agent\(\) {.*?^}", page, re.M | re.S)[0]
    line = re.search(rf"`agent -it (.* IMAGE {agent.name})`", page)[1]
    variables = " ".join(f"-e {name}" for name in agent.env if name.endswith("_URL"))
    image = f"--network host -v {home / agent.prefix}:/opt/agent:ro -e PATH=/opt/agent/bin:/usr/bin:/bin {variables} {docker.image('debian')}"
    agent.prefix_words = ["sh", "-ec", f'{function}\nagent {line.replace("IMAGE", image)} "$@"', "sh"]
    agent.workspace = "/workspace"
    own = home.mkdir(f"{DOCKER_HOMES}{agent.project}")
    home.host(f"for name in .codex/config.toml .codex/rules .gemini/settings.json; do ! test -e $name || cp -r --parents $name {own}; done")
    os.chown("/run/docker.sock", 0, OWNER.uid)
    try:
        check_it_works(agent)
    finally:
        os.chown("/run/docker.sock", 0, 0)


class TestClaude:
    @pytest.fixture
    def claude(self, home, project, model):
        return Claude(home, project, model)

    @pytest.fixture
    def online(self, home, project):
        """Its first start on a terminal asks both of these hosts for a greeting, whatever the endpoint is."""
        with vendor.serve(Claude.host, "platform.claude.com") as (model, authority):
            yield Claude(home, project, model, authority)

    def test_it_edits_tests_commits_and_resumes(self, claude):
        results = check_it_works(claude, write=claude.shell("touch ~/written && ls ~"))
        assert "written" in results["write"].split()

    def test_its_own_sandbox_works_inside(self, claude, home, project):
        home.write(".claude/settings.json", json.dumps({"sandbox": {"enabled": True}}))
        project.expect(*MOUNT_POINTS)
        results = check_it_works(claude, write=claude.shell("touch ~/written"))
        # The test above can write there, so this refusal comes from the agent's own sandbox.
        assert "Read-only file system" in results["write"]

    def test_it_reaches_its_vendor(self, home, project):
        check_it_reaches_its_vendor(Claude, home, project)

    def test_its_docker_recipe(self, docker, claude):
        check_its_docker_recipe(claude, docker)

    def test_it_is_a_job_of_an_interactive_shell(self, online, home, project):
        claude, model = online, online.model
        before = home.scan()
        Project.watch_all()
        variables = [f"{name}={value}" for name, value in claude.env.items()]
        shell = ["env", *variables, "TERM=xterm-256color", "PS1=host> ", "bash", "--norc", "+o", "history", "-i"]
        screen = Screen(shell, user=OWNER, cwd=project)
        screen.shows("host>")
        screen.send("stty rows 40 cols 120; construct-runc sandbox claude")
        for question, keys in {
            "Choose the text style": [ENTER],
            "Do you want to use this API key?": [UP, ENTER],
            "Press Enter to continue": [ENTER],
            "Yes, I trust this folder": [DOWN, ENTER],
        }.items():
            screen.shows(question)
            screen.type(*keys)
        screen.shows("Claude Code v")

        model.script("Name a colour", {}, "Vermilion")
        screen.type("Name a colour", ENTER)
        screen.shows("Vermilion")

        screen.type(CTRL_Z)
        screen.shows("host>")
        # Only the host's shell has this job, and this file.
        screen.send(f"echo $(jobs -s) $(cat ~/{claude.login})")
        assert "Stopped" in screen.shows(LOGIN)
        screen.send("fg")
        screen.shows("Vermilion")

        model.script("Name another", {}, "Ultramarine")
        screen.type("Name another", ENTER)
        screen.shows("Ultramarine")
        assert "Vermilion" in json.dumps(model.requests[0])

        screen.type("/exit", ENTER)
        screen.shows("host>")
        screen.send("exit $?")
        assert screen.wait() == 0
        assert home.scan() == before


class TestOthers:
    def test_codex_works_with_its_own_sandbox(self, home, project, model):
        codex = Codex(home, project, model)
        results = check_it_works(codex, write=codex.shell("touch ~/written"))
        # The kept home is writable, so this refusal comes from the agent's own sandbox.
        assert "Read-only file system" in results["write"]

    @pytest.mark.parametrize("kind", [Gemini, Opencode], ids=lambda kind: kind.name)
    def test_it_edits_tests_commits_and_resumes(self, kind, home, project, model):
        check_it_works(kind(home, project, model))

    @pytest.mark.parametrize("kind", [Codex, Gemini, Opencode], ids=lambda kind: kind.name)
    def test_it_reaches_its_vendor(self, kind, home, project):
        check_it_reaches_its_vendor(kind, home, project)

    @pytest.mark.parametrize("kind", [Codex, Gemini, Opencode], ids=lambda kind: kind.name)
    def test_its_docker_recipe(self, kind, docker, home, project, model):
        check_its_docker_recipe(kind(home, project, model), docker)
