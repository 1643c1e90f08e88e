"""`sandbox` behaves as a command prefix."""

import os
import signal
import subprocess

import pytest
from lab import AGENT, OWNER, ROOT, Project, Terminal, execute, wait_until

SANDBOX = f"{AGENT} sandbox"


def processes(pattern):
    """The states of the processes whose command line is exactly this."""
    lines = execute(["ps", "-eo", "stat=,args="]).lines
    return [line[0] for line in lines if line.split(None, 1)[1] == pattern]


class Shell(Terminal):
    def __init__(self, project, user):
        Project.watch_all()
        super().__init__(["env", "PS1=host> ", "HISTFILE=", "bash", "--norc", "-i"], user=user, cwd=project)
        self.until("host> ")

    def until(self, text):
        """Gives the output up to there, and forgets it."""
        self.expect(text, timeout=20)
        before, _, self.text = self.text.partition(text)
        return before

    def status(self):
        self.until("host> ")
        self.send("echo status=$?=")
        self.until("status=$?=")
        self.until("status=")
        status = int(self.until("="))
        self.until("host> ")
        return status


@pytest.fixture(params=[OWNER, ROOT], ids=lambda user: user.name)
def shell(project, request):
    shell = Shell(project, request.param)
    yield shell
    shell.hang_up()


def test_ctrl_c_ends_the_command_and_the_script_around_it(shell):
    shell.send(f"bash -c 'for i in 1 2; do {SANDBOX} sleep 611; done'")
    wait_until(lambda: processes("sleep 611"), "the command")
    shell.press("\x03")
    assert shell.status() == 130
    assert processes("sleep 611") == []


def test_ctrl_z_bg_and_fg(shell):
    shell.send(f"{SANDBOX} sed -n s/a/b/p")
    wait_until(lambda: processes("sed -n s/a/b/p"), "the command")
    shell.press("\x1a")
    assert shell.status() == 148
    assert processes("sed -n s/a/b/p") == ["T"]
    shell.send("bg; sleep .5; jobs")
    shell.until("Stopped")
    shell.send("fg")
    wait_until(lambda: processes("sed -n s/a/b/p") == ["S"], "it to go on")
    shell.send("cat")
    shell.until("cbt")
    shell.press("\x04")
    assert shell.status() == 0


def test_closing_the_terminal_ends_the_command(project):
    shell = Shell(project, OWNER)
    shell.send(f"{SANDBOX} sh -c 'sleep 612 & wait'")
    wait_until(lambda: processes("sleep 612"), "the command")
    shell.hang_up()
    wait_until(lambda: not processes("sleep 612"), "its end")


def test_an_inner_shell_has_job_control_and_the_windows_size(shell):
    shell.resize(31, 97)
    shell.send(f"{SANDBOX} --env 'PS1=inner> ' bash --norc -i")
    shell.until("--norc -i")
    shell.until("inner> ")
    shell.send("stty size; sleep 613")
    shell.until("31 97")
    wait_until(lambda: processes("sleep 613"), "the job")
    shell.press("\x1a")
    shell.until("inner> ")
    shell.resize(40, 120)
    shell.send("kill -9 %1; sleep .3; stty size; exit 7")
    shell.until("40 120")
    assert shell.status() == 7


def test_a_background_job_runs_and_cannot_read_what_is_typed(shell, project):
    project.expect("out", "stolen")
    shell.send(f"{SANDBOX} sh -c 'echo done' >out 2>&1 &")
    wait_until(lambda: (project / "out").exists() and (project / "out").read_text() == "done\n", "the job")
    project.write("thief.py", "import os, signal\nsignal.signal(signal.SIGTTOU, signal.SIG_IGN)\n"
                  "os.tcsetpgrp(0, os.getpgrp())\nlog = open('stolen', 'w')\nlog.write(input())\n")  # fmt: skip
    project.expect("thief.py")
    shell.send(f"{SANDBOX} /usr/bin/python3 thief.py &")
    wait_until((project / "stolen").exists, "the job")
    shell.send("echo $((6 * 7))")
    shell.until("42")
    assert (project / "stolen").read_text() == ""
    shell.send("fg")
    shell.until("thief.py")
    shell.send("mine")
    wait_until(lambda: (project / "stolen").read_text() == "mine", "the line")


def test_nothing_inside_can_type_into_the_callers_terminal(project):
    """Even the profile off gives it a terminal of its own, so the control is the bare command."""
    if open("/proc/sys/dev/tty/legacy_tiocsti").read().strip() == "0":
        user = ROOT  # only CAP_SYS_ADMIN may do it there
    else:
        user = OWNER
    project.write("type.py", "import fcntl, termios\nfor key in b'echo $((6 * 7))\\n': fcntl.ioctl(0, termios.TIOCSTI, bytes([key]))\n")
    shell = Shell(project, user)
    shell.send("/usr/bin/python3 type.py")
    shell.until("42")
    for flags in ("", "--profile off"):
        shell.send(f"{SANDBOX} {flags} /usr/bin/python3 type.py; echo end$((1 + 1))")
        shell.until("end2")
        shell.send("echo after$((1 + 2))")
        assert "42" not in shell.until("after3").replace(str(project), "").replace("4242", "")
    shell.hang_up()


@pytest.mark.parametrize("reader", ["read line", "python3 -c 'import select; select.select([0], [], [])'; read line"])
def test_in_a_pipeline_the_command_gets_the_keyboard_when_it_wants_it(shell, reader):
    shell.send(f'{SANDBOX} sh -c "echo re""ady; {reader}; echo \\$line" | sed -u s/a/b/')
    shell.until("rebdy")
    shell.send("cat")
    shell.until("cbt")
    assert shell.status() == 0


def test_in_a_pipeline_another_program_keeps_the_keyboard(shell):
    shell.send(f"{SANDBOX} sh -c 'echo go; sleep 2' | (read go; echo re''ady; read -s word </dev/tty; echo $word$word)")
    shell.until("ready")
    shell.send("ab")
    shell.until("abab")
    assert shell.status() == 0


def test_each_stream_goes_where_it_was_sent(shell, project):
    project.expect("errors")
    shell.send(f"{SANDBOX} sh -c 'test -t 0 -a -t 1 && echo o\"\"ut; echo err >&2' 2>errors")
    shell.until("out\r\n")
    assert shell.status() == 0
    assert (project / "errors").read_text() == "err\n"


def test_pipes_and_files_are_inherited(desk):
    desk.project.expect("log", "three")
    script = f"""printf 'a\\nb\\n' | while read word; do {SANDBOX} echo $word; done
        {SANDBOX} sh -c 'for i in $(seq 300); do echo $((2 * i)); echo $((2 * i + 1)) >&2; done' >log 2>&1; sort -nC log
        {SANDBOX} cat <(echo substituted)
        {SANDBOX} sh -c 'echo third >&3' 3>three; cat three
        {SANDBOX} sh -c 'ls /proc/self/fd | xargs' 4</ 5<>/dev/null 20<log
        yes | {SANDBOX} cat | head -n 1
        ! {SANDBOX} echo lost >/dev/full"""
    assert desk.host(["bash", "-ec", script]).lines == ["a", "b", "substituted", "third", "0 1 2 3", "y"]
    assert "is a directory" in desk.host(f"{SANDBOX} true </", check=False).err


@pytest.mark.parametrize("profile", ["agent", "nested"])
def test_a_file_that_is_given_for_reading_cannot_be_written(desk, profile):
    file = desk.home.write("notes", "mine\n")
    desk.home.expect("notes")
    line = lambda name: f"{SANDBOX} --profile {name} sh -c 'cat; echo theirs >/proc/self/fd/0' <{file}"
    assert desk.host(line(profile), check=False).out == "mine"
    assert file.read_text() == "mine\n"
    desk.host(line("off"))
    assert file.read_text() == "theirs\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1])
def test_a_signal_reaches_the_command_and_its_end_is_ours(project, number):
    command = [AGENT, "sandbox", "sleep", "614"]
    with subprocess.Popen(command, user=OWNER.uid, group=OWNER.uid, cwd=project, env=OWNER.env, start_new_session=True) as job:
        wait_until(lambda: processes("sleep 614"), "the command")
        job.send_signal(number)
        assert job.wait(20) == -number


def test_exit_statuses_are_a_prefixs(desk):
    desk.project.write("text", "")
    codes = [desk.run(command, check=False).code for command in ("kill -TERM $$", ["no-such-program"], ["./text"], "exit 3")]
    assert codes == [-signal.SIGTERM, 127, 126, 3]


def test_orphans_are_reaped(desk):
    assert "Z" not in desk.run("for i in 1 2 3; do (true &); done; sleep .3; ps -eo stat=").out


def test_the_callers_context_carries_over(desk):
    show = "umask; ulimit -n; nice; grep SigIgn /proc/self/status; grep SigBlk /proc/self/status; id -un; pwd"
    before = "umask 027; ulimit -n 555; trap '' HUP; nice -n 3"
    assert desk.host(f"{before} {SANDBOX} sh -c '{show}'").lines == desk.host(f"{before} sh -c '{show}'").lines


def test_it_stays_in_the_callers_cgroup(project):
    with subprocess.Popen([AGENT, "sandbox", "sleep", "615"], cwd=project) as job:
        wait_until(lambda: processes("sleep 615"), "the command")
        pid = execute(["pgrep", "-xf", "sleep 615"]).out
        assert open(f"/proc/{pid}/cgroup").read() == open("/proc/self/cgroup").read()
        job.terminate()


@pytest.mark.parametrize("profile", ["agent", "nested", "strict"])
def test_init_holds_the_callers_environment_out_of_reach(desk, profile):
    desk.env["MY_KEY"] = "planted-value"
    found = desk.run("cat /proc/[0-9]*/environ", "--profile", profile, check=False)
    assert found.code != 0 and "HOME=" in found.out and "planted-value" not in found.out
    assert desk.run("head -c 1 /proc/1/maps || echo closed; grep Seccomp: /proc/1/status", "--profile", profile).lines == ["closed", "Seccomp:\t2"]


def test_the_next_sandbox_removes_a_killed_one_and_no_other(project):
    start = lambda seconds: subprocess.Popen([AGENT, "sandbox", "sleep", seconds], user=OWNER.uid, group=OWNER.uid, cwd=project, env=OWNER.env)
    listing = lambda: {name for name in os.listdir(f"/run/user/{OWNER.uid}/{AGENT}") if name != "@index"}
    with start("616") as living:
        wait_until(lambda: processes("sleep 616"), "the first")
        before = listing()
        with start("617") as killed:
            wait_until(lambda: processes("sleep 617"), "the second")
            killed.kill()
        wait_until(lambda: not processes("sleep 617"), "its end")
        assert listing() > before
        execute([AGENT, "sandbox", "true"], user=OWNER, cwd=project)
        assert listing() == before and processes("sleep 616")
        living.terminate()


def test_line_ends_are_translated_for_others_unless_the_command_turns_that_off(shell):
    shell.send(f"(sleep .5; echo o''ther) & {SANDBOX} sh -c 'echo o\"\"urs; sleep 1; stty -opost; printf \"b\"are\\\\nend; sleep .3'")
    for text in ("ours\r\n", "other\r\n", "bare\nend"):
        shell.until(text)
