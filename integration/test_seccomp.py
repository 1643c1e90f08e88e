"""What an engine's seccomp profile yields, and the settings that open ours."""

import json
import re
import signal

import pytest
from lab import AGENT, NESTED, OFF, OWNER, SOURCE, STRICT, execute, runtime_with
from test_browsers import DIRECTLY, SANDBOXED, site  # noqa: F401

FIXTURES = SOURCE / "tests/fixtures"
SHAPES = json.loads((FIXTURES / "seccomp/shapes.json").read_text())
FILL_A_SETUID_FILE = (SOURCE / "integration/data/fill_setuid.py").read_text()
NO_SANDBOX = "a browser's sandbox will not work"
NEW_USER = ["unshare", "--user", "true"]


def sent_by(name):
    return json.loads((FIXTURES / f"specs/{name}.json").read_text())["linux"]["seccomp"]


def edited(profile, replaces=(), syscalls=()):
    kept = [{**rule, "names": [name for name in rule["names"] if name not in replaces]} for rule in profile["syscalls"]]
    return {**profile, "syscalls": [rule for rule in kept if rule["names"]] + list(syscalls)}


def as_option(profile, workdir):
    (workdir / "seccomp.json").write_text(json.dumps(profile))
    return f"--security-opt=seccomp={workdir}/seccomp.json"


def why(container, question, engine):
    return json.loads(execute([AGENT, "why", "--json", container.inspect("ID"), question], user=engine.user).out)


@pytest.mark.parametrize("name", SHAPES)
def test_chromium_is_sandboxed_under_the_profile_of_a_later_engine(docker, site, workdir, name):
    shape = SHAPES[name]
    profile = edited(sent_by(shape["base"]), shape["replaces"], shape["syscalls"])
    options = ["--user=1000", "--cap-drop=ALL", as_option(profile, workdir)]
    result = docker.run(DIRECTLY, *options, image="debian", project=site)
    assert "rendered 42" in result.out and SANDBOXED in result.out
    assert NO_SANDBOX not in result.err
    alone = docker.run("unshare -Ur chroot / true", *options, runtime=OFF, check=False)
    assert "not permitted" in alone.err or "not implemented" in alone.err


def test_all_else_that_the_engine_denies_stays_denied(docker, workdir):
    option = as_option(edited(sent_by("docker26-workspace"), replaces=["sysinfo"]), workdir)
    script = "unshare -U true; python3 -c 'import ctypes; exit(ctypes.CDLL(None).sysinfo(bytes(512)) != -1)'"
    docker.run(script, "--user=1000", option, image="debian")
    assert docker.run(script, "--user=1000", image="debian", check=False).code == 1


def test_a_denial_by_name_stays_and_the_remedy_works(docker, site, workdir):
    rule = {"names": ["unshare"], "action": "SCMP_ACT_ERRNO"}
    option = as_option(edited(sent_by("docker26-workspace"), syscalls=[rule]), workdir)
    refused = docker.run(DIRECTLY, "--user=1000", option, image="debian", project=site, check=False)
    assert "No usable sandbox" in refused.err
    [notice] = [line for line in refused.err.splitlines() if NO_SANDBOX in line]
    assert "denies unshare by name" in notice

    container = docker.start(["sleep", "3600"], "--user=1000", option)
    assert "will not work" in execute([AGENT, "explain", container.inspect("ID")]).out
    for question in ["browser", "unshare", "clone"]:
        answer = why(container, question, docker)
        assert not answer["allowed"] and answer["remedy"]["set"] == []
        assert answer["remedy"]["advice"][0] in notice

    remedy = re.search(r"--security-opt \S+?(?=,)", notice)[0].split()
    assert SANDBOXED in docker.run(DIRECTLY, "--user=1000", *remedy, image="debian", project=site).out


def test_a_profile_that_podman_marks_as_custom_stays(podman, workdir):
    option = as_option(edited(sent_by("podman5-workspace"), replaces=["unshare"]), workdir)
    refused = podman.run(NEW_USER, "--user=1000", option, check=False)
    assert refused.code and "marks it as custom" in refused.err and "--security-opt seccomp=unconfined" in refused.err
    assert podman.run(NEW_USER, "--user=1000").err == ""


@pytest.mark.parametrize(("reference", "yields"), [("RuntimeDefault", True), ("/var/lib/kubelet/seccomp/mine.json", False)])
def test_crio_marks_a_localhost_profile(bundle, reference, yields):
    shape = SHAPES["cri-o"]
    bundle.spec["linux"]["seccomp"] = edited(sent_by(shape["base"]), shape["replaces"], shape["syscalls"])
    bundle.annotate("io.kubernetes.cri-o.SeccompProfilePath", reference)
    result = bundle.run(NEW_USER, check=False)
    assert (result.code == 0, "seccompProfile.type: Unconfined" in result.err) == (yields, not yields)
    assert ("marks it as custom" in bundle.cli("explain", "--bundle", ".").out) == (not yields)


@pytest.mark.parametrize(
    ("runtime", "user", "remedy"),
    [(AGENT, 1000, None), (STRICT, 1000, "seccomp=chrome"), (AGENT, 0, "--user")],
    ids=["works", "strict", "root"],
)
def test_why_answers_for_the_browser_and_a_chosen_limit_is_no_notice(docker, runtime, user, remedy):
    container = docker.start(["sleep", "3600"], f"--user={user}", runtime=runtime)
    answer = why(container, "Chromium", docker)
    assert answer["allowed"] == (remedy is None)
    assert remedy is None or remedy in json.dumps(answer["remedy"])
    assert container.logs().err == ""


def test_a_host_without_user_namespaces_is_named(make_bundle):
    bundle = make_bundle(user=OWNER)
    bundle.spec["linux"]["namespaces"].remove({"type": "user"})
    del bundle.spec["linux"]["uidMappings"], bundle.spec["linux"]["gidMappings"]
    bundle.save(["true"])
    # Each user namespace has limits of its own, so the machine's stay as they are.
    limit = 'echo $0 >/proc/sys/user/max_user_namespaces; exec "$@"'
    run = lambda most: execute(["unshare", "-Urm", "sh", "-ec", limit, most, *bundle.argv("run", bundle.id)], user=OWNER, cwd=bundle.path)
    assert f"{NO_SANDBOX}: user.max_user_namespaces is 0; run `sudo sysctl" in run(0).err
    assert run(100).err == ""


@pytest.mark.parametrize("place", ["/workspace", "/tmp", "/dev/shm"], ids=["project", "overlayfs", "tmpfs"])
def test_openat2_works_and_leaves_no_setuid_program(docker, make_project, place):
    def run(name, **how):
        project = make_project(name)
        project.expect("*")
        command = ["env", "-C", place, "python3", "-c", FILL_A_SETUID_FILE]
        return {line.split()[1] for line in docker.run(command, image="debian", project=project, **how).lines}

    assert run("hardened") == {"plain"}
    assert run("off", runtime=OFF) == {"setuid"}


def test_openat2_stays_closed_beside_fsetid(docker):
    command = ["env", "-C", "/tmp", "python3", "-c", FILL_A_SETUID_FILE]
    refused = docker.run(command, image="debian", runtime=runtime_with("--set", "capabilities=FSETID"), check=False)
    assert "openat2 failed" in refused.err


def test_nested_runs_bubblewrap_and_makes_no_setuid_file(docker):
    script = "bwrap --bind / / --unshare-user true; touch /tmp/file; chmod u+s /tmp/file"
    refused = docker.run(script, "--user=1000", image="debian", runtime=NESTED, check=False)
    assert "chmod: changing permissions of '/tmp/file': Operation not permitted" in refused.err
    docker.run("touch /tmp/file; chmod u+s /tmp/file", "--user=1000", runtime=OFF)


def sandbox(project, *command, flags=()):
    return execute([AGENT, *flags, "sandbox", "--", *command], user=OWNER, cwd=project, check=False)


def test_one_line_lets_fakeroot_run(docker, project):
    assert sandbox(project, "fakeroot-sysv", "id", "-u").code
    [setting] = why(docker.start(), "msgget", docker)["remedy"]["set"]
    assert setting.startswith("allow_syscalls=")
    assert sandbox(project, "fakeroot-sysv", "id", "-u", flags=["--set", setting]).out == "0"


def test_an_allowed_call_that_the_engine_denies_gets_a_notice(docker):
    runtime = runtime_with("--set", "allow_syscalls= MQ_OPEN ,keyctl")
    assert "allow_syscalls names keyctl, which another rule still denies" in docker.run("true", runtime=runtime).err


def test_an_image_cannot_allow_a_call_and_a_misspelt_one_is_refused(bundle):
    bundle.annotate("construct.allow_syscalls", "bpf")
    assert "allow_syscalls loosens the policy" in bundle.run("true", check=False).err
    bundle.flags = ["--set", "allow_syscalls=msgget,mgsnd"]
    refused = bundle.run("true", check=False)
    assert refused.code == 1 and refused.err.startswith('construct-runc: --set allow_syscalls: unknown system call "mgsnd"')
    assert not bundle.state_root.exists()


def test_a_32bit_program_is_told_its_setting(project):
    # The C library is also a program, which prints its version.
    refused = sandbox(project, "/usr/lib32/libc.so.6")
    assert refused.code == -signal.SIGSYS
    setting = re.search(r"is a 32-bit program; to let it run, set (\S+)", refused.err)[1]
    allowed = sandbox(project, "/usr/lib32/libc.so.6", flags=["--set", setting])
    assert (allowed.code, allowed.err) == (0, "") and "GNU C Library" in allowed.out


def test_a_32bit_program_runs_under_an_engine_and_meets_the_same_denials(docker, project):
    project.write("setuid.c", r"""
        static int call(int number, int first, int second) {
            int result;
            __asm__ volatile("int $0x80" : "=a"(result) : "a"(number), "b"(first), "c"(second) : "memory");
            return result;
        }
        void _start(void) { call(1, -call(15, (int)"/tmp/setuid", 04755), 0); }
    """)
    script = "gcc -m32 -static -nostdlib -fno-pie -o /tmp/setuid setuid.c; /tmp/setuid"
    status = lambda runtime: docker.run(script, image="debian", project=project, runtime=runtime, check=False).code
    eperm, sigsys = 1, 128 + 31
    assert [status(it) for it in (AGENT, runtime_with("--set", "allow_32bit=true"), OFF)] == [sigsys, eperm, 0]
