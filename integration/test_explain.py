"""`explain`, `why`, `denials` and `report` agree with what is enforced, and their remedies work as printed."""

import json
import os
import re
import shlex
import stat
from pathlib import Path

import pytest
from lab import AGENT, BIN, NESTED, OFF, OWNER, ROOT, SERVICE, STRICT, execute, runtime_with, wrapper

MOUNT = "unshare -Urm mount -t tmpfs none /tmp"
REPORTS = Path("/var/lib/construct-runc/reports.jsonl")


def ask(*words, user=ROOT, check=True):
    return execute([BIN / AGENT, *words], user=user, check=check)


def short_id(container):
    return container.engine.cli("ps", "--all", "--quiet", f"--filter=name=^{container.name}$").out


def why(container, question):
    return json.loads(ask("why", "--json", short_id(container), question, user=container.engine.user).out)


def printed_flags(text):
    (line,) = (line for line in text.splitlines() if line.strip().startswith(("--set", "--annotation")))
    return shlex.split(line)


def printed_config(text):
    return "\n".join(re.findall(r"^    (\w+ = .*)$", text, re.MULTILINE))


@pytest.fixture
def data(make_project):
    data = make_project("data")
    data.write("cache/old", "")
    return data


def test_explain_finds_a_container_by_its_short_id_also_after_it_is_removed(engine, project, data):
    container = engine.start(("sleep", "3600"), f"--volume={data}:/data", project=project)
    short = short_id(container)
    running = ask("explain", short, user=engine.user).out
    engine.remove_containers()
    for text in (running, ask("explain", short, user=engine.user).out):
        assert re.search(r"^/data +writable +read-only +a host mount outside the project$", text, re.MULTILINE)
        assert re.search(r"^/workspace +writable +writable +the project$", text, re.MULTILINE)
        assert re.search(r"^capabilities +[A-Z_, ]+ none ", text, re.MULTILINE)


def test_explaining_a_bundle_starts_nothing_and_gives_what_create_then_saves(bundle, project):
    bundle.use_project(project)
    bundle.flags = ["--set", "hidden=/etc/passwd"]
    bundle.save(["sleep", "3600"])
    before = json.loads(bundle.cli("explain", "--json", "--bundle", ".").out)
    assert not bundle.state_root.exists()
    bundle.start()
    bundle.flags = []
    (bundle.path / "config.json").unlink()
    assert json.loads(bundle.cli("explain", "--json", bundle.id).out) == before | {"id": bundle.id}


def test_a_path_to_hide_that_is_absent_gets_a_notice_and_is_not_shown_as_hidden(bundle, project):
    project.write("notes/private", "text")
    project.expect("later")
    bundle.use_project(project)
    bundle.flags = ["--set", "hidden=/workspace/notes,/workspace/notes/private,/workspace/later"]
    told = bundle.run("true").err
    assert "not hidden" in told and "/workspace/later" in told and "notes" not in told

    bundle.start()
    assert bundle.exec("echo made > /workspace/later; cat /workspace/later").out == "made"
    summary = json.loads(bundle.cli("explain", "--json", bundle.id).out)
    hidden = [place["path"] for place in summary["places"] if place["access"] == "hidden"]
    assert "/workspace/notes" in hidden and "/workspace/later" not in hidden
    assert any("/workspace/later" in notice for notice in summary["notices"])
    assert json.loads(bundle.cli("why", "--json", bundle.id, "/workspace/later").out)["allowed"]
    assert not json.loads(bundle.cli("why", "--json", bundle.id, "/workspace/notes/private", check=False).out)["allowed"]


def test_a_very_long_value_is_explained(bundle):
    bundle.spec["annotations"] = {"construct.hidden": "/" + "/".join(["x" * 99] * 700)}
    bundle.save(["true"])
    assert "x" * 99 in bundle.cli("explain", "--bundle", ".").out


@pytest.mark.parametrize("runtime", [AGENT, STRICT, SERVICE, NESTED])
def test_why_agrees_with_what_a_write_does(docker, project, data, runtime):
    project.git_init()
    project.host("ln -s /etc etc; ln -s /tmp/missing dangling; ln -s ../data/cache up")
    project.expect("new", ".git/new", ".git/hooks/new")
    options = [f"--volume={data}:/data", f"--volume={data}:/tmp/data", "--tmpfs=/scratch", "--env=CONSTRUCT_HIDDEN=/var/tmp"]
    container = docker.start(("sleep", "3600"), *options, project=project, runtime=runtime)
    paths = """./new /workspace/.git/new .git/hooks/new .git/config ./etc/new ./dangling ./up/new ./etc/../tmp/new /new
        /etc/passwd /etc/hosts /tmp/new /tmp/data/new /data/new /scratch/new /var/tmp/new /root/new /home/new
        /go /dev/null /dev/new /dev/shm/new /proc/sys/kernel/domainname""".split()
    said = {path: why(container, path)["allowed"] for path in paths}
    done = {path: container.exec(f"true >>{path}", check=False).code == 0 for path in paths}
    assert said == done
    assert set(said.values()) == {True, False}


def test_why_knows_the_scratch_home(docker):
    container = docker.start(("sleep", "3600"), "--user=5000")
    home = container.exec("echo $HOME").out
    assert why(container, f"{home}/file") | {"reasons": []} == {
        "kind": "path", "subject": f"{home}/file", "allowed": True, "verdict": "writable", "reasons": [], "remedy": None,
    }  # fmt: skip
    assert not why(container, "/root/file")["allowed"]


@pytest.mark.parametrize(
    ("path", "narrowest"),
    [
        ("/etc/passwd", "writable=/etc/passwd"),
        ("/opt/my tool's/new", "writable=/opt/my tool's"),
        ("/new", "image=writable"),
        ("/data/cache/new", "writable=/data/cache"),
        ("/data/missing/new", "writable=/data"),
        ("/workspace/.git/config", "protect_git=false"),
        ("/etc/hosts", "writable=/etc/hosts"),
    ],
)
def test_the_remedy_for_a_write_works_as_a_flag_and_in_the_config(docker, project, data, workdir, path, narrowest):
    project.git_init()
    data.expect("cache/new", "missing", "missing/new")
    write = ["sh", "-ec", 'mkdir -p "$(dirname "$0")"; true >>"$0"', path]
    container = docker.start(("sleep", "3600"), f"--volume={data}:/data", project=project)
    assert container.exec(write, check=False).code != 0
    text = ask("why", short_id(container), path).out
    assert printed_flags(text) == ["--set", narrowest]
    (config := workdir / "config.toml").write_text(printed_config(text))
    for flags in (printed_flags(text), ["--config", config]):
        docker.run(write, f"--volume={data}:/data", project=project, runtime=runtime_with(*flags))


def test_the_remedy_within_a_narrowed_home_opens_only_that_directory(docker):
    home = OWNER.home
    execute("mkdir -p why/project why/notes", user=OWNER, cwd=home)
    options = [f"--volume={home}:/host", "--workdir=/host/why/project"]
    container = docker.start(("sleep", "3600"), *options)
    flags = printed_flags(ask("why", short_id(container), "/host/why/notes/new").out)
    assert flags == ["--set", "writable=/host/why/notes"]
    assert container.exec("touch /host/why/notes/new", check=False).code != 0
    docker.run("touch /host/why/notes/new", *options, runtime=runtime_with(*flags))


@pytest.mark.parametrize(
    ("profile", "uid", "call", "command", "expected"),
    [
        ("strict", 1000, "unshare", "unshare -U true", ["seccomp=chrome"]),
        ("strict", 1000, "ptrace", "strace -o /dev/null true", ["seccomp=chrome"]),
        ("agent", 1000, "fchmodat", "touch /tmp/f; chmod u+s /tmp/f", ["setuid_files=true"]),
        ("agent", 1000, "mount", MOUNT, ["landlock=off", "seccomp=nested"]),
        ("agent", 0, "mount", MOUNT, ["capabilities=SETFCAP", "landlock=off", "seccomp=nested"]),
    ],
)
def test_the_remedy_for_a_system_call_works(docker, profile, uid, call, command, expected):
    container = docker.start(("sleep", "3600"), f"--user={uid}", image="debian", runtime=runtime_with("--profile", profile))
    assert container.exec(command, check=False).code != 0
    flags = printed_flags(ask("why", short_id(container), call).out)
    assert flags[1::2] == expected
    docker.run(command, f"--user={uid}", image="debian", runtime=runtime_with("--profile", profile, *flags))


def test_a_call_that_no_profile_allows_gets_one_line(docker):
    container = docker.start(image="debian")
    assert container.exec("ipcmk -Q", check=False).code != 0
    text = ask("why", short_id(container), "msgget").out
    assert printed_config(text).startswith("allow_syscalls = [")
    docker.run("ipcmk -Q", image="debian", runtime=runtime_with(*printed_flags(text)))


def test_why_names_the_engines_profile_when_that_is_what_denies(docker, workdir):
    profile = workdir / "seccomp.json"
    profile.write_text(json.dumps({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["sync"], "action": "SCMP_ACT_ERRNO"}]}))
    container = docker.start(("sleep", "3600"), f"--security-opt=seccomp={profile}")
    answer = why(container, "sync")
    assert (answer["allowed"], answer["remedy"]["set"]) == (False, [])
    assert "the engine's profile" in answer["remedy"]["advice"][0]
    assert why(container, "read")["allowed"]


def test_the_remedy_for_a_capability_keeps_those_that_the_profile_has(docker):
    container = docker.start(runtime=SERVICE)
    command = "chroot / true; touch /tmp/f; chown 1 /tmp/f"
    assert container.exec(command, check=False).code != 0
    assert why(container, "CHOWN")["kind"] == "capability" and why(container, "chown")["kind"] == "system call"
    assert "--cap-add=SYS_TIME" in why(container, "cap_sys_time")["remedy"]["advice"][0]
    text = ask("why", short_id(container), "SYS_CHROOT").out
    assert 'extends = "service"' in text
    docker.run(command, runtime=runtime_with("--profile", "service", *printed_flags(text)))


def test_the_remedy_for_a_refused_mount_works(docker, project, make_project):
    state = make_project(".claude")
    state.expect("login")
    options = ["touch /root/.claude/login", f"--volume={state}:/root/.claude"]
    refused = docker.run(*options, project=project, check=False)
    setting = re.search(r"or set (writable=[\w/.]+)", refused.err).group(1)
    docker.run(*options, project=project, runtime=runtime_with("--set", setting))


def test_a_setting_that_an_annotation_gave_is_changed_there(bundle):
    bundle.annotate("construct.seccomp", "strict")
    bundle.start()
    assert bundle.exec("unshare -U true", check=False).code != 0
    flag, assignment = printed_flags(bundle.cli("why", bundle.id, "unshare").out)
    assert flag == "--annotation"
    bundle.remove()
    bundle.annotate(*assignment.split("="))
    bundle.run("unshare -U true")


def test_the_remedy_for_a_host_leaves_offline_and_keeps_the_list(docker):
    offline = ["--set", "network=offline", "--set", "allowed_domains=kept.test"]
    container = docker.start(runtime=runtime_with(*offline))
    flags = printed_flags(ask("why", short_id(container), "https://new.test/x").out)
    container = docker.start(runtime=runtime_with(*offline, *flags))
    assert [why(container, host)["allowed"] for host in ("new.test", "kept.test", "other.test")] == [True, True, False]


def test_why_explains_eoverflow_under_owner_mapping(docker, project):
    project.write("by root", "")
    os.chown(project / "by root", 0, 0)
    project.expect("by root")
    container = docker.start(project=project)
    assert "too large" in container.exec("rm -f 'by root'", check=False).err
    text = ask("why", short_id(container), "./by root").out
    assert "EOVERFLOW" in text
    execute(text.split("run sudo ")[1])
    container.exec("rm -f 'by root'")


def test_names_from_the_container_cannot_drive_the_terminal(docker, project):
    project.git_init()
    project.expect("*")
    container = docker.start(project=project)
    container.exec(["sh", "-ec", 'ln -s "/etc/$0/x" link; mkdir -p "$0/.git"; touch "$0/.git/config"', "a\x1b[2J\x9b\nforged"])
    for words in (["why", short_id(container), "./link"], ["report", short_id(container)]):
        for text in (ask(*words).out, ask(*words, "--json").out):
            assert "forged" in text and not re.search("[\x1b\x9b]|^forged", text, re.MULTILINE)


def test_a_report_outlives_the_container_and_finds_what_delete_had_no_time_for(docker, project, data):
    project.git_init()
    project.host("mkdir -p deep/er; cd deep; seq 400 | xargs touch")
    project.expect("*")
    command = "mkdir -p deep/er/still/.git; echo >deep/er/still/.git/config; echo .. >.git/commondir"
    container = docker.start(command, f"--volume={data}:/data", project=project)
    short = short_id(container)
    container.wait()
    docker.remove_containers()
    project.host("mkdir -p later/.git; echo >later/.git/config")

    report = json.loads(ask("report", "--json", short).out)
    assert report["git"]["changed"] == [str(project / ".git/commondir"), str(project / "deep/er/still/.git/config")]
    assert report["status"] == "deleted" and report["created"] < report["deleted"]
    assert "/data is read-only" in ask("report", short).out
    assert re.search(rf"^{short} .* agent +{project} +git control files, notices$", ask("report").out, re.MULTILINE)
    assert stat.S_IMODE(REPORTS.stat().st_mode) == 0o600
    assert ask("report", short, user=OWNER, check=False).code != 0


def test_a_report_names_secrets_and_keeps_no_value_or_key(docker, project, workdir):
    project.write(".env", "DATABASE_PASSWORD=correct-horse-battery\n")
    # The lab's /var/lib is an overlay, on which no changes can be kept.
    program = ["env", f"CONSTRUCT_RUNC_DATA={workdir / 'store'}", BIN / AGENT]
    runtime = wrapper(*program, "--set", "hide_secrets=true")
    container = docker.start(("sleep", "3600"), "--env=API_TOKEN=staple-staple", project=project, runtime=runtime)
    short = short_id(container)
    placeholder = container.exec("cat .env").out.split("=")[1]
    assert "redacts DATABASE_PASSWORD" in execute([*program, "why", short, "./.env"]).out
    docker.remove_containers()
    assert ".env: DATABASE_PASSWORD" in execute([*program, "report", short]).out
    stored = (workdir / "store/reports.jsonl").read_text()
    assert short in stored
    assert [text for text in ("correct-horse", "staple", placeholder, "masker") if text in stored] == []


def test_the_store_is_bounded_and_survives_damage(bundle, workdir):
    store = workdir / "store"
    env = {"CONSTRUCT_RUNC_DATA": str(store)}
    bundle.run("true", env=env)
    record = (store / "reports.jsonl").read_text()
    newer = json.dumps({"format": 99, "id": "newer"})
    (store / "reports.jsonl").write_text(f"{record[:50]}\n{newer}\n" + "x" * (8 << 20) + "\n")
    bundle.run("true", env=env)
    assert [path.name for path in store.iterdir()] == ["reports.old.jsonl"]
    assert bundle.id in bundle.cli("report", bundle.id, env=env).out
    assert "upgrade construct-runc" in bundle.cli("report", "newer", env=env, check=False).err


def test_denials_says_that_the_kernel_cannot_report_instead_of_an_empty_list(engine):
    result = ask("denials", short_id(engine.start()), user=engine.user, check=False)
    assert (result.code, result.out) == (1, "")
    assert "the kernel cannot report" in result.err


def test_questions_without_an_answer_name_the_cause(docker):
    assert "no container or report" in ask("explain", "ffffffffffff", check=False).err
    assert "profile off" in ask("explain", short_id(docker.start(runtime=OFF)), check=False).err
    container = docker.start()
    assert "neither a system call nor a capability" in ask("why", short_id(container), "ptrac", check=False).err
    container.exec("ln -s loop /tmp/loop")
    assert "too many levels" in ask("why", short_id(container), "/tmp/loop", check=False).err
