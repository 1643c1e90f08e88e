"""`ephemeral`: the container's changes wait for review. tests/changes_*.rs cover `apply` in depth."""

import os
import signal

import pytest

from lab import AGENT, BIN, OTHER, OWNER, ROOT, SERVICE, Project, execute, wait_until, wrapper


class Sets:
    """One user's kept changes, in a data directory of the test's own."""

    def __init__(self, workdir, user):
        self.user = user
        self.data = workdir / f"data-{user.name}"
        self.argv = ["env", f"CONSTRUCT_RUNC_DATA={self.data}", BIN / AGENT]

    def runtime(self, *settings):
        return wrapper(*self.argv, *(f"--set={setting}" for setting in settings))

    def cli(self, *args, **how):
        Project.watch_all()
        return execute([*self.argv, *args], user=self.user, **how)

    def sandbox(self, setting, project, script, **how):
        return self.cli("--set", setting, "sandbox", "--", "sh", "-ec", script, cwd=project, **how)

    def ids(self):
        return [line.split()[0] for line in self.cli("changes").lines[1:]]

    def only(self):
        # An engine may delete the container after its client has returned.
        wait_until(lambda: "running" not in self.cli("changes").out, "the container's end")
        [one] = self.ids()
        return one


def test_the_project_changes_only_on_apply(engine, project, workdir):
    project.write("old", "old\n")
    project.write("src/main", "main\n")
    sets = Sets(workdir, engine.user)
    script = "mv src lib; cat lib/main; rm -rf ./old; mkdir -p a/b; echo new >a/b/new"
    assert engine.run(script, project=project, runtime=sets.runtime("ephemeral=true")).out == "main"
    assert project.changes() == []

    kept = sets.only()
    assert sets.cli("changes", kept[:6]).lines == [
        "A a/", "A a/b/", "A a/b/new", "A lib/", "R src/main -> lib/main", "D old", "D src/",
    ]  # fmt: skip
    assert "+++ b/a/b/new\n@@ -0,0 +1 @@\n+new" in sets.cli("diff", kept).out
    project.expect("a*", "old", "src*", "lib*")
    sets.cli("apply", kept)
    assert project.host("find . -type f | sort").lines == ["./a/b/new", "./lib/main"]
    assert project.host(f"find . ! -uid {OWNER.uid}").out == ""
    assert sets.ids() == []


@pytest.mark.parametrize("name", ["docker", "rootless"])
def test_rm_rf_reaches_the_host_only_without_it(request, name, project, workdir):
    engine = request.getfixturevalue(name)
    project.git_init()
    sets = Sets(workdir, engine.user)
    wreck = "rm -rf ./* .git 2>/dev/null || :; ls -A"
    assert engine.run(wreck, project=project, runtime=sets.runtime("ephemeral=true")).out == ""
    assert project.changes() == []
    sets.cli("discard", sets.only())
    assert os.listdir(sets.data / "changes") == []

    project.expect("*")
    engine.run(wreck, project=project)
    assert "README" in project.changes()


def test_a_restart_continues_and_a_running_container_keeps_its_set(docker, project, workdir):
    sets = Sets(workdir, ROOT)
    container = docker.start(project=project, runtime=sets.runtime("ephemeral=true"))
    container.exec("echo first >f")
    [kept] = sets.ids()
    assert container.inspect("ID").startswith(kept)
    assert "+first" in sets.cli("diff", kept).out
    for verb in ("apply", "discard"):
        assert "still running" in sets.cli(verb, kept, check=False).err
    docker.cli("restart", "--time=0", container.name)
    assert container.exec("cat f").out == "first"


def test_a_container_that_writes_nothing_leaves_nothing(docker, project, workdir):
    sets = Sets(workdir, ROOT)
    runtime = sets.runtime("ephemeral=true")
    docker.run("ls", project=project, runtime=runtime)
    assert docker.run(["/missing"], project=project, runtime=runtime, check=False).code != 0
    assert os.listdir(sets.data / "changes") == []


@pytest.mark.parametrize(
    ("name", "options", "settings"),
    [
        ("docker", ["--user", OWNER.ids], []),
        ("docker", ["--user", "1000:1000"], ["map_owner=true"]),
        ("rootless", ["--userns=keep-id"], []),
    ],
)
def test_other_users(request, project, workdir, name, options, settings):
    engine = request.getfixturevalue(name)
    project.write("d/f", "old\n")
    project.write("gone", "")
    project.expect("d/*", "gone")
    sets = Sets(workdir, engine.user)
    runtime = sets.runtime("ephemeral=true", *settings)
    engine.run("echo more >>d/f; echo new >d/g; rm gone", *options, project=project, runtime=runtime)
    sets.cli("apply", sets.only())
    assert project.host("cat d/f d/g; stat -c %u d/f d/g").lines == ["old", "more", "new", "4242", "4242"]


def test_a_conflict_loses_neither_side(project, workdir):
    project.write("both", "old\n")
    project.expect("both", "calm")
    sets = Sets(workdir, OWNER)
    ran = sets.sandbox("ephemeral=true", project, "echo inside >both; echo inside >calm")
    kept = sets.only()
    assert kept in ran.err
    project.write("both", "host\n")

    refused = sets.cli("apply", kept, check=False)
    assert refused.code == 1 and "M both: changed on the host too" in refused.err
    assert project.host("cat both calm").lines == ["host", "inside"]
    assert "-host\n+inside" in sets.cli("diff", kept).out
    sets.cli("apply", "--force", kept, "both")
    assert (project / "both").read_text() == "inside\n"


def test_commits_land_and_hooks_do_not(project, workdir):
    project.git_init()
    project.expect("README", ".git/*")
    sets = Sets(workdir, OWNER)
    script = "echo more >>README; git commit -qam second; git config core.pager x; echo x >.git/hooks/pre-push"
    sets.sandbox("ephemeral=true", project, script)
    applied = sets.cli("apply", sets.only())
    assert ".git/hooks/pre-push: controls what git runs" in applied.err
    assert project.git("log", "--format=%s") == "second\nfirst"
    assert not {".git/config", ".git/hooks/pre-push"} & set(project.changes())


def test_closed_directories_without_root(project, workdir):
    project.write("locked/f", "old\n")
    (project / "locked").chmod(0o555)
    project.expect("locked/*", "cache*")
    sets = Sets(workdir, OWNER)
    script = "echo new >locked/f; mkdir -p cache/a; touch cache/a/f; chmod -R a-w cache"
    sets.sandbox("ephemeral=true", project, script)
    sets.cli("apply", sets.only())
    assert project.host("cat locked/f; stat -c %a locked cache/a cache/a/f").lines == ["new", "555", "555", "444"]
    assert os.listdir(sets.data / "changes") == []


def test_a_killed_apply_can_be_run_again(docker, project, workdir):
    for name in ("old/a", "old/b", "old/c/d", "file", "directory/f"):
        project.write(name, name)
    project.expect("*")
    sets = Sets(workdir, ROOT)
    script = "mv old new; rm -r file directory; mkdir file; printf inner >file/f; printf flat >directory"
    docker.run(script, project=project, runtime=sets.runtime("ephemeral=true"))
    kept = sets.only()

    # Each run gets a step or two further: first through the writes, then through the deletions.
    for call, turn, runs in (("renameat2", 3, 5), ("unlinkat", 2, 1), ("unlinkat", 3, 1), ("unlinkat", 4, 1)):
        for _ in range(runs):
            killer = ["strace", "-o/dev/null", f"-einject={call}:signal=KILL:when={turn}"]
            assert execute([*killer, *sets.argv, "apply", kept], check=False).code == -signal.SIGKILL
    sets.cli("apply", kept)
    assert project.host("grep -r '' . | sort; ls -A | xargs").lines == [
        "./directory:flat", "./file/f:inner", "./new/a:old/a", "./new/b:old/b", "./new/c/d:old/c/d", "directory file new",
    ]  # fmt: skip


def test_sets_are_private_and_in_the_users_data_directory(rootless, project):
    script = "mkdir d; touch d/f; chown -R 5 d"
    rootless.run(script, "--annotation=construct.ephemeral=true", project=project, runtime=SERVICE)
    [kept] = (OWNER.home / ".local/share/construct-runc/changes").iterdir()
    assert "denied" in execute(["ls", kept], user=OTHER, check=False).err

    # Files of the container's other users are beyond the owner's reach outside Podman's namespace.
    discard = [AGENT, "discard", kept.name[:12]]
    assert "podman unshare" in execute(discard, user=OWNER, check=False).err
    execute(["podman", "unshare", *discard], user=OWNER)
    assert not kept.exists()


@pytest.mark.parametrize("setting", ["ephemeral=true", "hide_secrets=true"])
def test_a_user_namespace_made_by_root(make_bundle, project, workdir, setting):
    project.write("f", "old\n")
    project.expect("f")
    sets = Sets(workdir, ROOT)
    bundle = make_bundle(runtime=sets.runtime(setting))
    execute(["chown", "-hR", OWNER.ids, bundle.rootfs])
    bundle.spec["linux"]["namespaces"].append({"type": "user"})
    for kind in ("uidMappings", "gidMappings"):
        bundle.spec["linux"][kind] = [{"containerID": 0, "hostID": OWNER.uid, "size": 10}]
    bundle.use_project(project)
    bundle.run("echo more >>f")
    sets.cli("apply", bundle.id)
    assert (project / "f").read_text() == "old\nmore\n"


@pytest.mark.parametrize("setting", ["ephemeral=true", "hide_secrets=true"])
def test_a_pod_with_its_own_users_works_on_a_volume_of_roots(make_bundle, make_project, workdir, setting):
    """With `hostUsers: false`, containerd id-maps each volume with the Pod's own mappings."""
    project, sets = make_project("volume", owner=ROOT), Sets(workdir, ROOT)
    project.write("old", "old\n")
    project.write("directory/file", "kept\n")
    bundle = make_bundle(runtime=sets.runtime(setting))
    ids = [{"containerID": 0, "hostID": 300000, "size": 65536}]
    bundle.spec["linux"]["namespaces"].append({"type": "user"})
    bundle.spec["linux"] |= {"uidMappings": ids, "gidMappings": ids}
    execute(["chown", "-R", "300000:300000", bundle.rootfs])
    bundle.use_project(project)
    bundle.spec["mounts"][-1] |= {"uidMappings": ids, "gidMappings": ids}

    assert bundle.run("stat -c %u old; echo more >>old; rm -r directory; echo new >new").out == "0"
    assert project.changes() == []
    project.expect("old", "new", "directory*")
    sets.cli("apply", sets.only())
    assert {file.name: (file.read_text(), file.stat().st_uid) for file in project.path.iterdir()} == {
        "old": ("old\nmore\n", 0),
        "new": ("new\n", 0),
    }
