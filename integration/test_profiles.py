"""What `service`, `nested` and `strict` change."""

import pytest
from lab import AGENT, CGROUP, NESTED, OFF, SERVICE, STRICT


def test_service_installs_a_local_package(docker, project):
    control = "Package: answer\nVersion: 1\nArchitecture: all\nMaintainer: Test <test@example.invalid>\nDescription: test\n"
    project.write("package/DEBIAN/control", control)
    project.write("package/DEBIAN/postinst", "#!/bin/sh\nuseradd --system answer\n", mode=0o755)
    project.write("package/usr/bin/answer", "#!/bin/sh\necho 42\n", mode=0o755)
    project.host("dpkg-deb --root-owner-group --build package answer.deb")
    script = "apt-get install -y ./answer.deb; id answer; answer"
    assert docker.run(script, image="debian", project=project, runtime=SERVICE).lines[-1] == "42"
    assert docker.run(script, image="debian", project=project, check=False).code != 0


def test_service_runs_nginx(docker):
    script = "nginx; curl -s http://127.0.0.1/; ps -o user= -C nginx; nginx -s stop"
    result = docker.run(script, image="debian", runtime=SERVICE)
    assert "Welcome to nginx" in result.out
    assert "www-data" in result.lines


def test_service_runs_postgresql_as_its_official_entrypoint_does(docker):
    script = """
        PATH=$PATH:$(echo /usr/lib/postgresql/*/bin); export PGDATA=/data
        mkdir -p /var/run/postgresql; chown postgres /data /var/run/postgresql; chmod 700 /data
        gosu postgres initdb --no-sync >&2; gosu postgres pg_ctl start >&2
        gosu postgres psql -Atc 'create table t as select 6 * 7 as n' -c 'select n from t'
        gosu postgres pg_ctl stop >&2
    """
    assert docker.run(script, "-v", "/data", image="debian", runtime=SERVICE).lines[-1] == "42"


def test_service_builds_an_image(podman, project):
    steps = "echo built >/etc/built && chown dev /etc/built && grep NoNewPrivs /proc/self/status >>/etc/built"
    project.write("Containerfile", f"FROM {podman.image('busybox')}\nRUN {steps}\n")
    options = ["--pull=never", "--network=none", f"--cgroup-parent={CGROUP}/build", "--tag=built"]
    podman.cli(f"--runtime={SERVICE}", "build", *options, project)
    assert podman.run("cat /etc/built; stat -c %U /etc/built", image="built").lines == ["built", "NoNewPrivs:\t1", "dev"]


@pytest.mark.parametrize("runtime", [SERVICE, NESTED])
def test_host_mounts_are_still_confined(docker, project, make_project, runtime):
    project.git_init()
    project.host("chmod -R a+w .")
    data = make_project("data")
    data.path.chmod(0o777)
    project.expect("new")
    script = "for path in new /data/new .git/hooks/new; do if touch $path; then echo $path; fi; done"
    assert docker.run(script, "-v", f"{data}:/data", project=project, runtime=runtime).lines == ["new"]
    assert project.changes() + data.changes() == ["new"]
    project.expect(".git/hooks/new")
    data.expect("new")
    assert len(docker.run(script, "-v", f"{data}:/data", project=project, runtime=OFF).lines) == 3


def test_nested_runs_bubblewrap(docker, project):
    script = "bwrap --unshare-all --ro-bind / / --dev /dev --tmpfs /workspace sh -c 'touch /workspace/inner; ls /workspace'"
    assert docker.run(script, "--user=1000", image="debian", project=project, runtime=NESTED).out == "inner"
    assert "bwrap:" in docker.run(script, "--user=1000", image="debian", project=project, check=False).err


def test_nested_cannot_remount_a_host_mount_writable(docker, project, make_project):
    data = make_project("data")
    data.path.chmod(0o777)
    script = "unshare -Urm sh -c 'echo nested; mount -o remount,bind,rw /data; umount /data; touch /data/new'"
    result = docker.run(script, "--user=1000", "-v", f"{data}:/data", project=project, runtime=NESTED, check=False)
    assert result.out == "nested" and "Read-only" in result.err


@pytest.mark.parametrize("runtime", [NESTED, OFF])
def test_nested_root_cannot_enter_the_namespace_in_which_it_could_mount_its_cgroup(docker, runtime):
    script = "unshare --user true; echo started; unshare --user --cgroup true"
    result = docker.run(script, "--security-opt=seccomp=unconfined", image="debian", runtime=runtime, check=False)
    assert (result.out, result.code == 0) == ("started", runtime == OFF), result


@pytest.mark.parametrize("act", ["unshare -U true", "strace -o /dev/null true", "cat /data/file"])
def test_strict_denies_more(docker, project, make_project, act):
    data = make_project("data")
    data.write("file", "readable")
    call = (f"echo started; {act}", "-v", f"{data}:/data:ro")
    docker.run(*call, image="debian", project=project, runtime=AGENT)
    denied = docker.run(*call, image="debian", project=project, runtime=STRICT, check=False)
    assert denied.out == "started" and denied.code != 0
