//! What may be done in the image and in each kind of mount.

use std::path::Path;

use construct_runc::tested::plan::Access::{Hidden, ReadOnly, Writable};
use construct_runc::tested::plan::Grant;
use serde_json::json;

use crate::support::{DATA, HOME, VOLUME, docker, workspace};

#[test]
fn the_image_is_read_only_but_for_temporary_and_tool_directories() {
    let decided = workspace().decide();
    for path in [
        "/tmp",
        "/var/tmp",
        "/run",
        "/dev/shm",
        "/usr/local/cargo",
        "/go",
        "/workspace",
    ] {
        assert_eq!(decided.access(path), Writable, "{path}");
    }
    for path in [
        "/",
        "/etc/hosts",
        "/usr/local/bin",
        "/var/lib",
        "/tmpx",
        "/sys",
    ] {
        assert_eq!(decided.access(path), ReadOnly, "{path}");
    }
    let decided = workspace().set("image=writable").decide();
    assert_eq!(
        (decided.access("/usr"), decided.access("/etc/hosts")),
        (Writable, Writable)
    );
}

#[test]
fn no_setting_opens_what_the_engine_made_read_only() {
    let case = workspace()
        .bind(DATA, "/data", "ro")
        .edit(|spec| spec["root"]["readonly"] = true.into());
    let decided = case
        .set("image=writable")
        .set("other_mounts=as-is")
        .set("writable=/data,/data/cache,/etc")
        .decide();
    for path in ["/data", "/data/cache", "/etc", "/tmp"] {
        assert_eq!(decided.access(path), ReadOnly, "{path}");
    }
}

#[test]
fn another_host_mount_is_read_only_wherever_it_lies() {
    for destination in ["/data", "/tmp/data", "/root/data"] {
        let decided = workspace().mount(DATA, destination).decide();
        assert!(decided.is_locked(destination));
        decided.has_one_notice(&format!("set writable={destination}"));
    }
    assert_eq!(
        workspace().bind(DATA, "/data", "ro").decide().plan.notices,
        [""; 0]
    );
    assert_eq!(
        workspace()
            .mount(DATA, "/workspace/data")
            .decide()
            .access("/workspace/data"),
        Writable
    );
}

#[test]
fn other_mounts_and_writable_change_that() {
    let case = workspace().mount(DATA, "/data");
    let hidden = case.clone().set("other_mounts=hidden").decide();
    assert_eq!(hidden.access("/data"), Hidden);
    assert!(!hidden.mount("/data").is_bind() && hidden.is_locked("/data"));
    for setting in ["other_mounts=as-is", "writable=/data"] {
        assert!(!case.clone().set(setting).decide().is_locked("/data"));
    }
    let part = case.clone().set("writable=/data/cache").decide();
    assert_eq!(
        (part.access("/data"), part.access("/data/cache")),
        (ReadOnly, Writable)
    );
    assert_eq!(case.set("writable=/").decide().access("/data"), ReadOnly);
}

#[test]
fn a_volume_is_as_the_engine_asks_unless_it_is_a_host_directory_in_disguise() {
    let case = workspace().mount(VOLUME, "/volume").profile("strict");
    assert_eq!(case.decide().access("/volume"), Writable);
    assert_eq!(
        case.on(|host| drop(host.binds.insert(VOLUME.into(), DATA.into())))
            .decide()
            .access("/volume"),
        Hidden
    );
}

#[test]
fn a_socket_mounted_by_itself_can_be_connected_to_and_one_in_a_directory_cannot() {
    let decided = workspace()
        .mount("/home/me/agent.sock", "/agent")
        .mount(DATA, "/data")
        .decide();
    assert_eq!(decided.place("/agent").grant, Some(Grant::Connect));
    assert_eq!(decided.place("/data").grant, None);
}

#[test]
fn a_host_directory_at_the_containers_home_is_writable_unless_it_is_a_real_home() {
    for home in ["/root", "/home/dev"] {
        assert_eq!(
            workspace()
                .mount("/home/me/agent-home", home)
                .decide()
                .access(home),
            Writable
        );
        workspace()
            .mount(HOME, home)
            .is_refused_with("too much of the host");
    }
    assert_eq!(
        workspace()
            .mount("/home/me/agent-home", "/home/nobody")
            .decide()
            .access("/home/nobody"),
        ReadOnly
    );
}

#[test]
fn an_agents_state_is_refused_until_writable_names_it() {
    let case = workspace().mount("/home/me/.claude", "/root/.claude");
    case.is_refused_with("use a named volume for /root/.claude, or set writable=/root/.claude");
    case.clone()
        .set("writable=/root")
        .is_refused_with("state directory");
    case.clone()
        .set("other_mounts=as-is")
        .is_refused_with("state directory");
    assert_eq!(
        case.set("writable=/root/.claude")
            .decide()
            .access("/root/.claude"),
        Writable
    );
    workspace()
        .mount("/home/me/.claude", "/state")
        .is_refused_with("state directory");
    workspace()
        .bind("/home/me/.claude", "/root/.claude", "ro")
        .decide();
    workspace().mount(VOLUME, "/root/.claude").decide();
}

#[test]
fn a_broad_mount_or_an_engines_socket_is_refused_until_writable_names_it() {
    for (source, cause) in [
        ("/etc", "too much of the host"),
        (HOME, "too much of the host"),
        ("/run/docker.sock", "engine's socket"),
        ("/run", "engine's socket"),
    ] {
        for (destination, option) in [("/mnt", "rw"), ("/mnt", "ro"), ("/workspace/mnt", "rw")] {
            let case = workspace()
                .bind(source, destination, option)
                .set("other_mounts=as-is");
            case.is_refused_with(cause);
            assert!(
                case.set(&format!("writable={destination}"))
                    .decide()
                    .mount(destination)
                    .is_bind()
            );
        }
    }
}

#[test]
fn a_missing_source_is_named() {
    workspace()
        .mount("/missing", "/data")
        .is_refused_with("mount /missing at /data");
}

#[test]
fn mount_events_never_travel_to_the_host() {
    let case = workspace()
        .bind(DATA, "/workspace/data", "rshared")
        .bind(DATA, "/data", "rshared");
    let decided = case
        .edit(|spec| spec["linux"]["rootfsPropagation"] = json!("rshared"))
        .decide();
    assert_eq!(
        decided.mount("/workspace/data").propagation,
        [libc::MS_SLAVE | libc::MS_REC]
    );
    assert_eq!(
        decided.mount("/data").propagation,
        [libc::MS_PRIVATE | libc::MS_REC]
    );
    assert_eq!(
        decided.config.linux.rootfs_propagation().as_deref(),
        Some("rslave")
    );
}

#[test]
fn hidden_wins_over_writable_and_pins_the_way_to_it() {
    let decided = workspace()
        .set("hidden=/workspace/a/b,/opt")
        .set("writable=/opt/x")
        .decide();
    assert_eq!(
        (decided.access("/workspace/a/b/c"), decided.access("/opt/x")),
        (Hidden, Hidden)
    );
    assert!(decided.planned("/workspace").pinned.contains(&"a".into()));
}

#[test]
fn a_path_is_beneath_a_mount_by_its_components_and_not_its_spelling() {
    let decided = workspace()
        .mount(DATA, "/data")
        .set("hidden=/workspace-x/a/b,/workspace/c/d,/workspace.y/e/f")
        .set("writable=/data-x/cache,/data/cache")
        .decide();
    let pinned = &decided.planned("/workspace").pinned;
    assert_eq!(*pinned, [".git", "c"].map(Path::new));
    assert_eq!(decided.access("/data/cache"), Writable);
}

#[test]
fn deny_exec_masks_the_real_file_and_refuses_a_multi_call_binary() {
    let decided = docker().set("deny_exec=curl,absent").decide();
    assert_eq!(decided.hidden(), ["/usr/bin/curl"]);
    docker()
        .set("deny_exec=wget")
        .is_refused_with("multi-call binary busybox");
}

#[test]
fn hide_secrets_hides_credentials_and_other_ways_to_the_project() {
    let case = workspace()
        .mount("/home/me/.ssh", "/root/.ssh")
        .mount("/home/me/project/src", "/src");
    let decided = case.clone().set("hide_secrets=true").decide();
    assert_eq!(
        (decided.access("/root/.ssh"), decided.access("/src")),
        (Hidden, Hidden)
    );
    let decided = case.set("ephemeral=true").set("writable=/src").decide();
    assert!(decided.planned("/workspace").overlay);
    assert_eq!(
        (decided.access("/root/.ssh"), decided.access("/src")),
        (ReadOnly, ReadOnly)
    );
    docker()
        .cwd("/app")
        .set("hide_secrets=true")
        .is_refused_with("in the image");
    docker()
        .bind(DATA, "/src", "ro")
        .set("hide_secrets=true")
        .is_refused_with("set project=/src");
    docker().set("hide_secrets=true").decide();
    let home = workspace().mount("/home/me/agent-home", "/root");
    let decided = home.set("hide_secrets=true").decide();
    assert_eq!(decided.planned("/root").pinned, [Path::new(".config")]);
}
