//! The project root, its owner and its git directory.

use construct_runc::tested::plan::Access::{Hidden, ReadOnly, Writable};
use construct_runc::tested::policy::Kind;
use serde_json::json;

use crate::support::{Case, DATA, HOME, OWNER, PROJECT, VOLUME, docker, workspace};

#[test]
fn the_setting_comes_first_and_narrows_its_mount() {
    let decided = workspace().set("project=/workspace/src").decide();
    assert_eq!(
        (
            decided.access("/workspace/src"),
            decided.access("/workspace/other")
        ),
        (Writable, Hidden)
    );
    decided.has_one_notice("narrowed to the project");
    workspace()
        .set("project=/workspace/missing")
        .is_refused_with("not a directory");
    workspace()
        .set("project=/etc-link")
        .is_refused_with("system directory");
}

#[test]
fn then_the_whole_mount_or_volume_that_holds_the_working_directory() {
    assert_eq!(
        workspace().cwd("/workspace/src").decide().project(),
        Some("/workspace")
    );
    assert_eq!(
        docker()
            .mount(DATA, "/data")
            .mount(VOLUME, "/v")
            .cwd("/v/a")
            .decide()
            .project(),
        Some("/v")
    );
}

#[test]
fn in_a_broad_mount_the_outermost_work_tree_or_the_working_directory() {
    let home = docker().mount(HOME, "/host").on(|host| {
        host.add_repository("/home/me/.git");
        host.add_repository("/home/me/project/src/.git");
    });
    let decided = home.clone().cwd("/host/project/src").decide();
    assert_eq!(decided.project(), Some("/host/project"));
    assert_eq!(decided.access("/host/.ssh"), Hidden);
    assert!(!decided.mount("/host").is_bind() && decided.is_locked("/host"));
    assert_eq!(
        home.clone().cwd("/host/data/cache").decide().project(),
        Some("/host/data/cache")
    );
    home.cwd("/host")
        .is_refused_with("work in a project directory beneath it");
}

#[test]
fn a_working_directory_cannot_pick_the_hosts_configuration_from_a_broad_mount() {
    let in_keys = || docker().mount(HOME, "/host").cwd("/host/.ssh");
    in_keys().is_refused_with("configures the host");
    assert_eq!(
        in_keys().set("project=/host/.ssh").decide().project(),
        Some("/host/.ssh")
    );
}

#[test]
fn then_the_only_writable_host_directory_unless_it_is_a_dot_or_system_directory() {
    let only = docker().mount(DATA, "/data").bind(PROJECT, "/code", "ro");
    assert_eq!(only.clone().cwd("/app").decide().project(), Some("/data"));
    assert_eq!(only.mount(PROJECT, "/more").decide().project(), None);
    for source in ["/home/me/.ssh", "/etc/ssl"] {
        let decided = docker().mount(source, "/mnt").decide();
        assert_eq!(
            (decided.project(), decided.access("/mnt")),
            (None, ReadOnly)
        );
    }
}

#[test]
fn then_the_working_directory_in_the_image_or_none() {
    assert_eq!(docker().cwd("/app").decide().access("/app"), Writable);
    for cwd in ["/", "/etc", "/usr/bin", "/etc-link"] {
        assert_eq!(docker().cwd(cwd).decide().project(), None, "{cwd}");
    }
}

#[test]
fn an_annotation_may_only_narrow_the_project() {
    let narrow = |case: Case, path| case.annotate("construct.project", path);
    assert_eq!(
        narrow(workspace(), "/workspace/src").decide().project(),
        Some("/workspace/src")
    );
    let beside = narrow(workspace().mount(DATA, "/data"), "/data");
    beside.is_refused_with("outside the project");
    assert_eq!(
        beside.set("trust_annotations=true").decide().project(),
        Some("/data")
    );
    narrow(
        workspace().mount(HOME, "/workspace/home"),
        "/workspace/home/.ssh",
    )
    .is_refused_with("outside the project");
    let linked = docker()
        .mount(HOME, "/host")
        .cwd("/host/project")
        .on(|host| host.link("/home/me/project/keys", "/home/me/.ssh"));
    narrow(linked, "/host/project/keys").is_refused_with("outside the project");
}

fn is_mapped(case: &Case) -> bool {
    case.decide().mount("/workspace").id_map.is_some()
}

#[test]
fn auto_maps_the_owner_only_for_root_that_the_engine_meant_to_write() {
    let decided = workspace().decide();
    let uids = &decided.mount("/workspace").id_map.as_ref().unwrap().uids;
    assert!(
        uids.iter()
            .any(|range| (range.container_id(), range.host_id(), range.size()) == (OWNER, 0, 1))
    );
    assert!(uids.iter().all(|range| range.container_id() != 0));

    assert!(!is_mapped(&workspace().set("map_owner=false")));
    assert!(!is_mapped(&workspace().user(65534)));
    assert!(is_mapped(&workspace().user(65534).set("map_owner=true")));
    assert!(!is_mapped(
        &docker()
            .mount("/srv/roots", "/workspace")
            .user(65534)
            .set("map_owner=true")
    ));
    let pod = Case::real("kubernetes-app");
    assert!(is_mapped(&pod));
    assert!(!is_mapped(
        &pod.edit(|spec| spec["process"]["capabilities"] = json!({}))
    ));
    assert!(
        workspace()
            .mount(DATA, "/data")
            .decide()
            .mount("/data")
            .id_map
            .is_none()
    );
}

#[test]
fn a_project_that_cannot_be_written_gets_a_notice_with_the_remedy() {
    workspace()
        .user(65534)
        .decide()
        .has_one_notice("--user 1000:1000");
    workspace()
        .on(|host| host.is_real_root = false)
        .decide()
        .has_one_notice("--userns=keep-id");
    assert_eq!(workspace().user(OWNER).decide().plan.notices, [""; 0]);
    assert_eq!(
        workspace().profile("service").decide().plan.notices,
        [""; 0]
    );
}

#[test]
fn gits_control_files_are_read_only_through_every_mount() {
    let case = workspace()
        .mount(PROJECT, "/again")
        .mount("/home/me/project/.git/hooks", "/workspace/hooks")
        .set("writable=/again");
    let decided = case.decide();
    for path in [
        "/workspace/.git/hooks/x",
        "/workspace/.git/config",
        "/again/.git/config",
        "/workspace/hooks",
    ] {
        assert_eq!(decided.access(path), ReadOnly, "{path}");
        assert_eq!(
            case.clone().set("protect_git=false").decide().access(path),
            Writable,
            "{path}"
        );
    }
    assert_eq!(decided.access("/workspace/.git/objects"), Writable);
    assert!(
        decided
            .planned("/workspace")
            .pinned
            .contains(&".git".into())
    );
    let inside = workspace()
        .annotate("construct.project", "/workspace/.git/hooks")
        .decide();
    assert_eq!(inside.access("/workspace/.git/hooks"), ReadOnly);
    let second = workspace()
        .mount(DATA, "/workspace/lib")
        .on(|host| host.add_repository("/home/me/data/.git"));
    assert_eq!(
        second.decide().access("/workspace/lib/.git/config"),
        ReadOnly
    );
}

#[test]
fn a_linked_worktrees_git_directory_counts_only_if_mounted_and_pointing_back() {
    let linked = |back: &str| {
        docker().mount(DATA, DATA).cwd(DATA).on(|host| {
            host.add_line(
                "/home/me/data/.git",
                "gitdir: /home/me/project/.git/worktrees/data",
            );
            host.add("/home/me/project/.git/worktrees/data", Kind::Directory);
            host.add_line("/home/me/project/.git/worktrees/data/gitdir", back);
        })
    };
    let ours = linked("/home/me/data/.git");
    ours.decide()
        .has_one_notice("add -v /home/me/project/.git:/home/me/project/.git");
    let decided = ours.mount(PROJECT, PROJECT).decide();
    assert_eq!(decided.access("/home/me/project/.git/objects"), Writable);
    for path in [
        "/home/me/project/src",
        "/home/me/project/.git/hooks",
        "/home/me/data/.git",
    ] {
        assert_eq!(decided.access(path), ReadOnly, "{path}");
    }
    let anothers = linked("/home/me/elsewhere/.git")
        .mount(PROJECT, PROJECT)
        .decide();
    assert_eq!(anothers.access("/home/me/project/.git/objects"), ReadOnly);
}
