"""The settings, and the policy's rules on mounts and privileges, as a user of an engine meets them."""

from pathlib import Path

import pytest
from lab import OFF, OTHER, OWNER, execute, runtime_with

CAPABILITIES = "grep CapEff /proc/self/status | cut -f 2"


def setting(*pairs):
    return runtime_with(*(word for pair in pairs for word in ("--set", pair)))


def writable(engine, paths, *options, **what):
    """Those of `paths` in which the container can make a file."""
    script = f"for path in {' '.join(paths)}; do if touch $path/probe; then rm $path/probe; echo $path; fi; done"
    return engine.run(script, *options, **what).lines


def test_scratch_places_and_volumes_are_writable(engine, project):
    scratch = ["/tmp", "/var/tmp", "/run", "/dev/shm", "/scratch", "/volume"]
    options = ["--tmpfs=/scratch", "-v", "/volume"]
    assert writable(engine, [*scratch, "/", "/bin", "/usr"], *options, project=project) == scratch


@pytest.mark.parametrize("home", ["", "/", "/usr", "/no/such/home", "/workspace"])
def test_an_unusable_home_is_replaced(docker, project, home):
    result = docker.run("touch ~/file; echo ~", "-e", f"HOME={home}", f"--user={OWNER.ids}", project=project)
    assert result.out not in ("/", "/usr", "/workspace")


def test_a_notice_reaches_stderr_or_the_terminal(docker, project, make_project):
    mount = ["-v", f"{make_project('data')}:/data"]
    notice = docker.run("true", *mount, project=project).err
    assert len(notice.splitlines()) == 1 and "/data" in notice and "read-only" in notice
    terminal = docker.terminal("true", *mount, project=project)
    assert terminal.wait() == 0 and notice in terminal.text
    assert docker.run("true", mount[0], mount[1] + ":ro", project=project).err == ""


def test_the_only_writable_host_mount_is_the_project(docker, project):
    assert writable(docker, ["/src"], "-v", f"{project}:/src") == ["/src"]


def test_the_whole_mount_around_the_working_directory_is_the_project(docker, project):
    project.mkdir("deep")
    assert writable(docker, ["/src"], "-v", f"{project}:/src", "-w", "/src/deep") == ["/src"]


def test_the_project_setting_narrows_a_mount(docker, project):
    project.write("outer", "")
    project.mkdir("inner")
    runtime = setting("project=/workspace/inner")
    assert docker.run("touch inner/probe; rm inner/probe; ls", project=project, runtime=runtime).out == "inner"


def test_writable_opens_a_mount_but_not_one_that_the_engine_made_read_only(docker, project, make_project):
    data = make_project("data")
    options = ["-v", f"{data}:/a", "-v", f"{data}:/b:ro", "-v", f"{data}:/c"]
    assert writable(docker, ["/a", "/b", "/c"], *options, project=project, runtime=setting("writable=/a,/b")) == ["/a"]


def test_hidden_paths(docker, project):
    project.write("notes/private", "text")
    project.write("key", "text")
    script = "cat notes/private key 2>/dev/null || true"
    assert docker.run(script, project=project).out == "texttext"
    runtime = setting("hidden=/workspace/notes,/workspace/key,/workspace/absent")
    assert docker.run(script, project=project, runtime=runtime).out == ""


def test_deny_exec(docker):
    script = "for program in 'curl -V' 'ssh -V' 'git -v'; do if $program >&2; then echo $program; fi; done"
    assert len(docker.run(script, image="debian").lines) == 3
    assert docker.run(script, image="debian", runtime=setting("deny_exec=curl,/usr/bin/ssh")).lines == ["git -v"]
    refused = docker.run("true", runtime=setting("deny_exec=wget"), check=False)
    assert refused.code == 125 and "busybox" in refused.err


def test_capabilities_are_kept_only_where_the_engine_grants_them(docker):
    runtime = setting("capabilities=chown,SYS_ADMIN")
    assert int(docker.run(CAPABILITIES, runtime=runtime).out, 16) == 1
    assert int(docker.run(CAPABILITIES, "--cap-drop=ALL", runtime=runtime).out, 16) == 0


def test_an_added_capability_is_dropped_with_a_notice(docker):
    result = docker.run(CAPABILITIES, "--cap-add=SYS_PTRACE")
    assert int(result.out, 16) == 0 and "SYS_PTRACE" in result.err


def test_net_admin_is_refused(docker):
    refused = docker.run("true", "--cap-add=NET_ADMIN", check=False)
    assert refused.code == 125 and "NET_ADMIN" in refused.err
    docker.run("true", "--cap-add=NET_ADMIN", runtime=OFF)


def test_privileged_is_refused(engine):
    refused = engine.run("true", "--privileged", check=False)
    assert refused.code != 0 and "privileged" in refused.err, refused


def test_the_hosts_ipc_becomes_private(docker):
    Path("/dev/shm/marker").touch()
    script = "readlink /proc/self/ns/ipc; ls /dev/shm"
    host = [str(Path("/proc/self/ns/ipc").readlink()), "marker"]
    assert set(host) <= set(docker.run(script, "--ipc=host", runtime=OFF).lines)
    result = docker.run(script, "--ipc=host")
    assert not set(host) & set(result.lines)
    assert "IPC" in result.err


@pytest.mark.parametrize("source", ["/etc", "/home", OTHER.home])
def test_a_broad_mount_is_refused_however_it_is_spelled(docker, project, workdir, source):
    (workdir / "link").symlink_to(source)
    mount = ["-v", f"{workdir}/link:/host:ro"]
    refused = docker.run("true", *mount, project=project, check=False)
    assert refused.code == 125 and "/host" in refused.err, refused
    docker.run("true", *mount, project=project, runtime=OFF)


def test_an_agents_state_directory_is_refused_with_both_remedies(docker, project, make_project):
    mount = ["-v", f"{make_project('.claude')}:/root/.claude"]
    refused = docker.run("true", *mount, project=project, check=False)
    assert refused.code == 125 and "volume" in refused.err and "writable" in refused.err
    runtime = setting("writable=/root/.claude")
    assert writable(docker, ["/root/.claude"], *mount, project=project, runtime=runtime) == ["/root/.claude"]


def test_a_host_directory_that_is_the_containers_home_is_writable(docker, project, make_project):
    assert writable(docker, ["/root"], "-v", f"{make_project('agent-home')}:/root", project=project) == ["/root"]


def test_another_user_is_mapped_only_on_request(docker, project):
    result = docker.run("! touch new", "--user=65534", project=project)
    assert "Permission denied" in result.err
    project.expect("new")
    docker.run("touch new", "--user=65534", project=project, runtime=setting("map_owner=true"))
    assert (project / "new").stat().st_uid == OWNER.uid


def test_protect_git_can_be_turned_off(docker, project):
    project.git_init()
    project.expect(".git/config")
    docker.run("git remote add origin /tmp", image="debian", project=project, runtime=setting("protect_git=false"))
    assert project.git("remote") == "origin"


def test_a_tightening_annotation_is_honoured(podman):
    podman.run("unshare -U true")
    assert "not permitted" in podman.run("unshare -U true", "--annotation=construct.profile=strict", check=False).err


def test_the_profile_comes_from_the_flag_then_the_name_then_the_file(make_bundle):
    def image_is_writable(runtime, *flags):
        bundle = make_bundle(runtime=runtime)
        config = bundle.path / "settings.toml"
        config.write_bytes(b'\xef\xbb\xbfprofile = " Mine "\r\n[profiles.mine]\r\nextends = "agent"\r\nimage = "WRITABLE"\r\n')
        bundle.flags = ["--config", config, *flags]
        return bundle.run("if touch /etc/new; then echo yes; fi").out == "yes"

    assert image_is_writable("construct-runc")
    assert not image_is_writable("construct-runc-strict")
    assert image_is_writable("construct-runc-strict", "--profile", "service")


def test_exec_keeps_the_policy_of_create(bundle):
    config = bundle.path / "settings.toml"
    config.write_text("")
    bundle.flags = ["--config", config]
    bundle.start()
    config.write_text('profile = "off"')
    bundle.annotate("construct.image", "writable")
    bundle.save()
    result = bundle.exec(f"{CAPABILITIES}; ! touch /etc/new", "--cap", "CAP_CHOWN")
    assert int(result.out, 16) == 0


def test_start_up_does_not_grow_with_the_project(make_bundle, make_project):
    def calls_on_files(count):
        project, bundle = make_project(f"of-{count}"), make_bundle()
        project.host(f"seq {count} | xargs mkdir")
        project.git_init()
        bundle.use_project(project)
        bundle.save(["true"])
        trace = bundle.path / "trace"
        # -D, since the container outlives `create` and strace would wait for it.
        strace = ["strace", "-Df", "-o", trace, "-e", "trace=%file,getdents64"]
        execute([*strace, *bundle.argv("create", bundle.id)], cwd=bundle.path)
        return len(trace.read_text().splitlines())

    small, large = calls_on_files(1), calls_on_files(5000)
    assert small > 50 and large < small * 1.2
