"""What a sandbox has of the user's home: tools and git's identity, and never a credential."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from lab import AGENT, GIT_WORK, OWNER, ROOT, execute, wait_until

SECRET = "Zq7planted4Xw9credential"
PLANTED = """.ssh/id_ed25519 .aws/credentials .netrc .npmrc .git-credentials .bash_history .config/gh/hosts.yml
    .config/git/credentials .claude/.credentials.json .codex/auth.json .cargo/credentials.toml .cargo/config.toml
    .cargo/bin/.token .nvm/.npmrc .nvm/versions/node/v20/etc/npmrc .nvm/versions/node/v20/.env
    .nvm/versions/node/v20/lib/node_modules/npm/npmrc .pyenv/versions/3.12/pip.conf .local/bin/.env .local/bin/notes.txt
    .local/bin/secrets.sh .local/bin/clients/key .local/lib/api-token .local/share/keyrings/login .local/share/uv/credentials/a.toml
    .local/share/uv/tools/ruff/uv-receipt.toml miniforge/.condarc miniforge/conda-meta/history miniforge/pkgs/urls.txt
    miniforge/envs/ml/conda-meta/state .linuxbrew/etc/npmrc .linuxbrew/var/db/data go/src/app/.env .config/go/env
    go/pkg/mod/cache/vcs/a/config .cargo/registry/index/a/.git/FETCH_HEAD
    work/other/config/master.key .npm-global/etc/npmrc""".split()


@pytest.fixture
def furnished(desk):
    """A home with a tool of each kind, which prints its own name, and credentials all around them."""
    home = desk.home
    for name in PLANTED:
        home.write(name, f"token = {SECRET}\n")
    for directory, name in [
        (".local/bin", "plain"), (".cargo/bin", "crate"), ("go/bin", "gotool"), ("miniforge/bin", "conda"),
        (".nvm/versions/node/v20/bin", "node"), (".linuxbrew/Cellar/jq/1/bin", "brewed"), ("work/other/bin", "rails"),
        (".pyenv/versions/3.12/bin", "python"), (".local/share/uv/tools/ruff/bin", "ruff"), (".local/share/agent/versions", "2.0"),
        ("apps/interpreter", "run"), (".agent/local", "real"),
    ]:  # fmt: skip
        desk.program(f"{directory}/{name}", f"echo {name}")
    home.write(".npm-global/lib/node_modules/dependency/name", "npmtool\n")
    desk.program(".npm-global/lib/node_modules/npmtool/cli.js", 'cat "$(dirname "$(readlink -f "$0")")/../dependency/name"')
    desk.program(".pyenv/shims/python", 'exec "$HOME/.pyenv/versions/3.12/bin/python"')
    desk.program(".local/bin/wrapped", f'exec "{home}/.agent/local/real" "$@"')
    home.write(".local/bin/interpreted", f"#!{home}/apps/interpreter/run\n", mode=0o755)
    home.write(".cargo/registry/cache/old.crate", "old\n")
    home.host("""mkdir .npm-global/bin .linuxbrew/bin
        ln -s ../lib/node_modules/npmtool/cli.js .npm-global/bin/npmtool
        ln -s ../Cellar/jq/1/bin/brewed .linuxbrew/bin/
        ln -s "$PWD/.local/share/uv/tools/ruff/bin/ruff" .local/bin/
        ln -s versions/2.0 .local/share/agent/current; ln -s ../share/agent/current .local/bin/agent
        ln -s ../../.ssh/id_ed25519 .local/bin/key; ln -s ../../.netrc .local/bin/netrc""")
    home.write(".gitconfig", f"[user]\nname = Test\nemail = test@example.invalid\n[http]\nextraHeader = {SECRET}\n"
               f'[url "https://{SECRET}@example.invalid/"]\ninsteadOf = x:\n[alias]\nst = status\nup = !curl -u {SECRET}\n'
               "[credential]\nhelper = store\n")  # fmt: skip
    desk.on_path(".local/bin", ".cargo/bin", "go/bin", "miniforge/bin", ".nvm/versions/node/v20/bin", ".linuxbrew/bin",
                 ".pyenv/shims", ".npm-global/bin", "work/other/bin", ".", ".config", ".ssh")  # fmt: skip
    return desk


TOOLS = "plain; crate; gotool; conda; node; brewed; rails; python; ruff; agent; npmtool; wrapped; interpreted"


@pytest.mark.parametrize("flags", [[], ["--keep-home"]], ids=["temporary", "kept"])
@pytest.mark.parametrize("user", [OWNER, ROOT], ids=lambda user: user.name)
def test_my_tools_are_there_and_read_only(furnished, flags, user):
    expected = furnished.host(TOOLS).lines
    assert len(expected) == 13
    for _ in range(2):
        result = furnished.run(f"{TOOLS}; echo ~; mkdir -p ~/.cache/x ~/.local/state; touch ~/.cargo/lock", *flags, user=user)
        assert (result.lines, result.err) == ([*expected, str(furnished.home)], "")
    assert "Read-only" in furnished.run("touch ~/.local/bin/new", *flags, user=user, check=False).err


@pytest.mark.parametrize("flags", [[], ["--preset", "claude", "--preset", "codex"], ["--profile", "nested"]], ids=" ".join)
def test_no_planted_credential_can_be_found(furnished, flags):
    furnished.env["MY_TOKEN"] = SECRET
    furnished.home.write(".claude/settings.json", json.dumps({"model": "mine", "env": {"ANTHROPIC_API_KEY": SECRET}}))
    furnished.home.write(".codex/config.toml", f'model = "mine"\n[mcp_servers.a.env]\nAPI_TOKEN = "{SECRET}"\n')
    search = f"grep -rlsF {SECRET[:6]}''{SECRET[6:]} /home /tmp /var /run/*.sock /etc /opt /root /proc/[0-9]*/environ; echo searched"
    assert len(furnished.host(["sh", "-c", search.split(" /home")[0] + " ~"]).lines) == len(PLANTED) + 3
    assert furnished.run(["sh", "-c", search], *flags).lines == ["searched"]


def test_a_cache_is_readable_writable_and_private(furnished):
    assert furnished.run("cd ~/.cargo/registry/cache; cat old.crate; echo new >new.crate; rm old.crate; ls").lines == ["old", "new.crate"]
    assert furnished.run("ls ~/.cargo/registry/cache").out == "old.crate"


def test_strict_shows_nothing_of_the_home(furnished):
    assert furnished.run("find ~ -mindepth 1", "--profile", "strict").lines == [str(furnished.home / "work"), str(furnished.project)]
    refused = furnished.run(["plain"], "--profile", "strict", check=False)
    assert refused.code == 127
    assert furnished.run(["plain"], "--profile", "strict", "--mount", refused.err.split("--mount ")[1]).out == "plain"


def test_a_link_that_a_container_could_have_written_is_not_followed(desk):
    private = desk.program("private/tool", "echo private")
    desk.home.mkdir("earlier/bin")
    desk.home.host("git init -q clone; mkdir clone/bin trusted")
    desk.project.mkdir("bin")
    desk.project.expect("bin/tool")
    desk.home.expect("earlier/bin/*", "trusted/*")
    desk.run(f"ln -s {private} bin/tool; printf '#!{private}' >bin/script; chmod +x bin/script", cwd=desk.home / "earlier")
    for directory in ("work/project/bin", "clone/bin"):
        desk.home.expect(f"{directory}/*")
        (desk.home / directory / "tool").symlink_to(private)
    desk.on_path("earlier/bin", "work/project/bin", "clone/bin")
    desk.run(f"! test -e {private}")
    assert desk.run(["tool"], check=False).code == 127
    assert "could have written" in desk.run("true", "--mount", "bin/tool", check=False).err
    (desk.home / "trusted/tool").symlink_to(private)
    desk.on_path("trusted")
    assert desk.run(["tool"]).out == "private"


def test_a_virtual_environment_without_its_python_is_read_only(desk):
    python = desk.program("pythons/mine/bin/python", "echo mine")
    desk.project.host(f"mkdir -p .venv/bin; ln -s {python} .venv/bin/python")
    result = desk.run("rm -rf .venv", check=False)
    assert "Read-only" in result.err
    flag = result.err.splitlines()[0].split("--mount ")[1]
    assert desk.run("test -w .venv; .venv/bin/python", "--mount", flag).lines == ["mine"]


@pytest.fixture
def opt():
    execute("mount -t tmpfs -o mode=755 tmpfs /opt")
    yield Path("/opt")
    execute("umount /opt; rm -rf /etc/myapp")


def test_my_private_files_in_the_system_are_empty_and_my_part_of_opt_is_home(desk, opt):
    execute(f"""mkdir -p /etc/myapp/deep /opt/app/conf /opt/mine/bin /opt/mine/data; cd /opt
        printf '#!/bin/sh\\necho mine' >mine/bin/tool; chmod +x mine/bin/tool; echo public >app/readme
        for file in /etc/myapp/deep/key app/conf/key mine/data/key; do echo {SECRET} >$file; chown owner $file; chmod 600 $file; done
        chmod 644 mine/data/key; chown -R owner mine""")
    desk.path.append("/opt/mine/bin")
    read = "tool; cat /opt/app/readme; cat /etc/myapp/deep/key /opt/app/conf/key /opt/mine/data/key || true"
    assert desk.host(read).lines == ["mine", "public", *[SECRET] * 3]
    assert desk.run(read).lines == ["mine", "public"]


def test_git_commits_as_me_and_by_my_rules(desk):
    desk.home.write(".gitconfig", "[user]\nname = A \\\"Q\\\" Test\nemail = home@example.invalid\n[core]\nexcludesFile = ~/.ignored\nautocrlf = input\n"
                    '[credential]\nhelper = store\n[commit]\ngpgSign = true\n[includeIf "gitdir:~/work/"]\npath = .work\n')  # fmt: skip
    desk.home.write(".work", "[user]\nemail = work@example.invalid\n")
    desk.home.write(".ignored", "*.mine\n")
    desk.project.host("git init -q; printf 'line\\r\\n' >file; touch a.mine")
    desk.project.expect(*GIT_WORK)
    desk.run("git add -A; git commit -qm inside; ! git config credential.helper")
    assert desk.project.git("log", "--format=%an %ae", "--name-only").split("\n") == ['A "Q" Test work@example.invalid', "", "file"]
    assert desk.project.git("cat-file", "-s", "HEAD:file") == "5"


@pytest.mark.parametrize("start", ["project", "linked"])
def test_work_trees_work_and_a_sibling_cannot_be_damaged(desk, start):
    desk.project.git_init()
    desk.project.host("git worktree add -q ../linked; git worktree add -q ../sibling")
    desk.home.expect("work/linked/new", "work/sibling/.git")
    desk.project.expect("*")
    cwd = desk.home / "work" / start
    script = "touch new; git add new; git commit -qm inside; git gc -q; git worktree prune; rm -rf $(git rev-parse --git-common-dir)/worktrees/sibling || true"
    desk.run(f"{script}; ! test -e ../sibling/README", cwd=cwd)
    assert desk.host("git log -1 --format=%s", cwd=cwd).out == "inside"
    assert desk.host("git status --short --branch", cwd=desk.home / "work/sibling").out == "## sibling"


def test_a_git_file_cannot_bring_in_another_repository(desk):
    other = desk.home.mkdir("other")
    desk.host("git init -q; git -c user.name=Test -c user.email=test@example.invalid commit -q --allow-empty -m one; git worktree add -q ../tree", cwd=other)
    desk.project.write(".git", (desk.home / "tree/.git").read_text())
    desk.run(f"! test -e {other}/.git/objects")
    desk.run(f"test -e {other}/.git/objects", cwd=desk.home / "tree")


def test_mount_and_env(desk):
    desk.home.write("notes/a,b", "note\n")
    desk.home.mkdir("out put")
    desk.home.expect("out put/new")
    desk.env["MY_KEY"] = SECRET
    script = 'cat ~/notes/a,b; ! touch ~/notes/new; touch ~/out\\ put/new; echo "$MY_KEY $LIST ${UNSET-none}"; ps -eo args= | grep -c "planted[4]" || true'
    result = desk.run(script, "--mount", "~/notes", "--mount=../../out put:RW", "--mount=~/out put", "--env", "MY_KEY", "--env", "LIST=a,b=c", "--env", "UNSET")
    assert result.lines == ["note", f"{SECRET} a,b=c none", "0"]
    reports = (Path(desk.env["CONSTRUCT_RUNC_DATA"]) / "reports.jsonl").read_text()
    assert "MY_KEY" in reports and SECRET not in reports and "a,b=c" not in reports


@pytest.mark.parametrize(
    ("mount", "cause"),
    [("~/missing", "no such file"), ("~", "home"), ("/", "too much"), ("/tmp", "too much"), ("~/.config", ".config/gh"),
     ("/usr/local:rw", "system directory"), ("~/.claude:rw", "--keep-home"), ("~/.config/gh:rw", "credentials"), ("/dev/null", "device"), ("/usr:/mnt", "its own path")],
)  # fmt: skip
def test_a_mount_is_refused_by_name(desk, mount, cause):
    desk.home.mkdir(".config/gh")
    desk.home.mkdir(".claude")
    refused = desk.run("echo started", "--mount", mount, check=False)
    assert refused.out == "" and f"--mount {mount}: " in refused.err and cause in refused.err


def test_a_kept_home_lasts_for_its_project_until_it_is_removed(desk):
    other = desk.home.mkdir("work/other")
    desk.run("mkdir -p ~/go/cache; echo kept >~/go/cache/file; chmod 500 ~/go/cache; git config --global a.b c", "--keep-home")
    assert desk.run("cat ~/go/cache/file; git config a.b", "--set", "keep_home=true").lines == ["kept", "c"]
    desk.run("! test -e ~/go")
    desk.run("! test -e ~/go", "--keep-home", cwd=other)
    assert [line.split()[0] for line in desk.cli("homes").lines[1:]] == [str(other), str(desk.project)]
    desk.project.expect("up")
    with subprocess.Popen([AGENT, "sandbox", "--keep-home", "sh", "-c", "touch up; cat"], stdin=subprocess.PIPE, user=OWNER.uid,
                          group=OWNER.uid, cwd=desk.project, env=OWNER.env | desk.env):  # fmt: skip
        wait_until((desk.project / "up").exists, "the sandbox")
        assert "is using" in desk.cli("homes", "--remove", check=False).err
    desk.cli("homes", "--remove")
    desk.run("! test -e ~/go", "--keep-home")


@pytest.mark.parametrize("user", [OWNER, ROOT], ids=lambda user: user.name)
def test_links_left_in_a_kept_home_lead_nowhere_on_the_host(desk, user):
    victim = desk.home.mkdir("victim")
    desk.run(f"rm -r ~/.config ~/.gitconfig; ln -s {victim} ~/.config; ln -s {victim} ~/bin; ln -s {victim}/file ~/.gitconfig", "--keep-home", user=user)
    desk.home.expect("bin", "bin/tool")
    desk.program("bin/tool", "echo tool")
    desk.on_path("bin")
    assert desk.run("tool; readlink ~/bin.moved-1", "--keep-home", user=user).lines == ["tool", str(victim)]
    assert os.listdir(victim) == []


def test_a_preset_gives_its_key_its_seeds_and_a_kept_home(desk):
    desk.program(".local/bin/claude", 'exec sh -ec "$1"')
    desk.on_path(".local/bin")
    settings = desk.home.write(".claude/settings.json", '\ufeff{\r\n"model": "mine", // why\r\n"env": {"MY_API_KEY": "%s"}}' % SECRET)
    skill = desk.home.write(".claude/skills/a/SKILL.md", "first")
    desk.home.write(".claude.json", json.dumps({"theme": "dark", "primaryApiKey": SECRET}))
    desk.home.expect(".claude/*")
    desk.env |= {"ANTHROPIC_API_KEY": "made-up", "OPENAI_API_KEY": "other"}
    claude = lambda script, *flags: desk.cli("sandbox", *flags, "claude", script)
    result = claude("echo $ANTHROPIC_API_KEY ${OPENAI_API_KEY-none}; cat ~/.claude/settings.json")
    assert result.lines[0] == "made-up none" and json.loads("".join(result.lines[1:])) == {"model": "mine", "env": {}}
    assert result.err.count("\n") == 0 and "api.anthropic.com" in result.err and "ANTHROPIC_API_KEY" in result.err
    assert json.loads(claude("cat ~/.claude.json").out) == {"theme": "dark"}
    claude("echo inside >~/.claude/settings.json")
    skill.write_text("second")
    settings.write_text("{}")
    assert claude("cat ~/.claude/settings.json ~/.claude/skills/a/SKILL.md").lines == ["inside", "second"]
    desk.env["ANTHROPIC_API_KEY"] = SECRET
    assert claude("echo $ANTHROPIC_API_KEY", "--set", "hide_secrets=true").lines == [SECRET]
    assert claude("echo ${ANTHROPIC_API_KEY-none}", "--no-preset").lines == ["none"]


def test_a_program_of_the_projects_picks_no_preset(desk):
    desk.project.write("claude", "#!/bin/sh\necho ${ANTHROPIC_API_KEY-none}", mode=0o755)
    desk.env["ANTHROPIC_API_KEY"] = "made-up"
    assert desk.run(["./claude"]).out == "none"
    assert desk.run(["./claude"], "--preset", "claude").out == "made-up"


def test_a_users_own_preset_and_its_inner_sandbox(desk):
    desk.program("bin/mine", 'echo "$MY_KEY"; unshare -Urm mount -t tmpfs none /tmp')
    desk.on_path("bin")
    desk.env["MY_KEY"] = "made-up"
    preset = desk.home.write(".config/construct-runc/presets/mine.toml", '\ufeffkeys = [" MY_KEY "]\r\n[inner_sandbox]\r\n')
    desk.home.expect(".config/*")
    assert desk.run(["mine"]).out == "made-up"
    assert desk.run(["mine"], "--set", "landlock=required", check=False).code != 0
    preset.write_text('seed = ["../other"]')
    assert "not a path within the home" in desk.run(["mine"], check=False).err
    assert "unknown preset" in desk.run("true", "--preset", "nothing", check=False).err


def test_the_remedies_of_why_are_flags_of_sandbox(desk):
    notes = desk.home.write("notes/file", "note").parent
    desk.home.expect("notes/*")
    desk.project.expect("up")

    def flags_for(question, *flags):
        (desk.project / "up").unlink(missing_ok=True)
        with subprocess.Popen([AGENT, "sandbox", *flags, "sh", "-c", "touch up; cat"], stdin=subprocess.PIPE, user=OWNER.uid,
                              group=OWNER.uid, cwd=desk.project, env=OWNER.env | desk.env):  # fmt: skip
            wait_until((desk.project / "up").exists, "the sandbox")
            text = desk.cli("why", desk.cli("list", "-q").out, question).out
        assert "engine" not in text
        return text.split("give sandbox\n")[1].splitlines()[0].split()

    assert flags_for("example.test") == ["--allow", "example.test"]
    assert flags_for("localhost:5432") == ["--host-port", "5432"]
    assert flags_for(notes / "new") == ["--mount", f"{notes}:rw"]
    reading = flags_for(notes / "file")
    assert desk.run(f"cat {notes}/file", *reading).out == "note"
    desk.run(f"touch {notes}/new", *flags_for(notes / "new", "--mount", notes))


def test_the_ssh_agent_lists_and_signs_and_does_no_more(desk, workdir):
    desk.env["SSH_AUTH_SOCK"] = str(workdir / "agent")
    desk.home.write(".ssh/known_hosts", "known.test ssh-ed25519 AAAA\n")
    with subprocess.Popen(["ssh-agent", "-D", "-a", workdir / "agent"], user=OWNER.uid, group=OWNER.uid, stdout=subprocess.DEVNULL) as agent:
        try:
            wait_until((workdir / "agent").exists, "the agent")
            desk.host("ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519; ssh-add -q ~/.ssh/id_ed25519")
            assert desk.run("ssh-add -L", check=False).code != 0
            script = "cd /tmp; ssh-add -L >key.pub; ssh-add -T key.pub; ! ssh-add -D; cat ~/.ssh/*; ssh -G a | grep -c known_hosts2"
            assert desk.run(script, "--ssh-agent").lines == ["known.test ssh-ed25519 AAAA", "2"]
            desk.host("ssh-add -l; ssh-add -D")
        finally:
            agent.terminate()
    assert "--ssh-agent: connect" in desk.run("true", "--ssh-agent", check=False).err


def test_ssh_starts_beside_an_include_of_roots(desk):
    include = Path("/etc/ssh/ssh_config.d/site.conf")
    include.write_text("Host build\nHostName build.example.test\n")
    try:
        assert "hostname build.example.test" in desk.run("ssh -TG build").lines
    finally:
        include.unlink()


def test_links_through_run_are_there(desk):
    execute("mkdir -p /run/system/1 /etc/store/bin; ln -s 1 /run/system/current; ln -s /etc/store /run/system/1/sw;"
            "printf '#!/bin/sh\\necho stored' >/etc/store/bin/stored; chmod 755 /etc/store/bin/stored")  # fmt: skip
    try:
        desk.path.append("/var/run/system/current/sw/bin")
        for profile in ("agent", "strict"):
            assert desk.run("stored", "--profile", profile).out == "stored"
    finally:
        for path in ("/run/system", "/etc/store"):
            shutil.rmtree(path)


def test_nothing_that_is_made_beside_the_project_looks_saved_and_is_lost(desk):
    desk.project.git_init()
    desk.project.expect(".git/*")
    for flags in ([], ["--keep-home"]):
        assert "Read-only" in desk.run("touch ../beside", *flags, check=False).err
    for flags, tree in (([], "~/a"), ([], "/tmp/b"), (["--keep-home"], "~/c")):
        told = desk.run(f"git worktree add -q {tree}; echo hours >{tree}/work; git init -q /tmp/scratch", *flags).err
        [line] = [line for line in told.splitlines() if "work tree" in line]
        assert (Path(line.split(" it is at ")[1]) / "work").read_text() == "hours\n"
    assert desk.run("true", "--keep-home").err == ""


def test_a_shared_temporary_directory_is_no_project(desk):
    for directory in ("/tmp", "/var/tmp"):
        assert "other programs" in desk.run("true", cwd=directory, check=False).err


def test_a_kept_home_shows_nothing_of_earlier_runs_under_hide_secrets(desk):
    desk.run("touch ~/transcript", "--keep-home")
    desk.run("! test -e ~/transcript", "--keep-home", "--set", "hide_secrets=true")
    desk.run("test -e ~/transcript", "--keep-home")


def test_a_programs_own_libraries_come_along_and_nothing_beside_them(desk):
    desk.home.write("built/notes", SECRET)
    desk.home.host("""mkdir bin built/deep
        echo 'int deep(void) { return 40; }' | gcc -shared -fPIC -xc - -o built/deep/libdeep.so.1 -Wl,-soname,libdeep.so.1
        echo 'int deep(void); int near(void) { return deep() + 2; }' |
            gcc -shared -fPIC -xc - -xnone built/deep/libdeep.so.1 -o built/libnear.so -Wl,-rpath,"$PWD/built/deep"
        echo 'int near(void); int main(void) { return near(); }' | gcc -xc - -o bin/tool -Lbuilt -lnear -Wl,-rpath,'$ORIGIN/../built'""")
    desk.on_path("bin")
    assert desk.run("tool || echo $?; ls ~/built").lines == ["42", "deep", "libnear.so"]
