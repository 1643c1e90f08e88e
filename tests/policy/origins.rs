//! Telling volumes, inits and drivers from the host's files, in the shapes that engines give them.

use construct_runc::tested::plan::{Access, Origin};
use construct_runc::tested::policy::Kind;
use serde_json::json;

use crate::support::*;

const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
const CLAIM: &str = "pvc-0f8fad5b-d9cb-469f-a165-70867728950e";
const POD: &str = "/var/lib/kubelet/pods/7c9e6679-7425-40de-944b-e07fc1f90ae7";

fn with_directory(source: &str) -> Case {
    workspace()
        .on(|host| _ = host.add(source, Kind::Directory))
        .mount(source, "/data")
}

fn bound(source: &str, real: &str) -> Case {
    with_directory(source).on(|host| drop(host.binds.insert(source.into(), real.into())))
}

fn origin(case: Case) -> Origin {
    let decided = case.decide();
    let origin = decided.place("/data").origin;
    assert_eq!(
        decided.access("/data") == Access::Writable,
        origin == Origin::Volume
    );
    origin
}

#[test]
fn each_engines_volumes_are_writable() {
    for source in [
        "/var/lib/nerdctl/1935db59/volumes/default/cache/_data".into(),
        format!("/var/lib/docker/plugins/{ID}/propagated-mount/cache"),
        format!("/run/containerd/io.containerd.grpc.v1.cri/image-volumes/{ID}/{ID}"),
        format!("/var/local-path-provisioner/{CLAIM}_default_cache"),
        format!("/var/snap/microk8s/common/default-storage/default-cache-{CLAIM}"),
    ] {
        assert_eq!(origin(with_directory(&source)), Origin::Volume, "{source}");
    }
}

#[test]
fn a_persons_directory_that_is_named_like_a_volume_is_none() {
    for name in [
        "volumes/site/_data",
        "volumes/a/b/_data",
        CLAIM,
        "pvc-notes",
    ] {
        let source = format!("{HOME}/{name}");
        assert_eq!(origin(with_directory(&source)), Origin::Host, "{source}");
    }
}

#[test]
fn a_subpath_is_what_it_is_a_part_of() {
    let dockers = "/var/lib/docker/tmp/safe-mount123";
    assert_eq!(
        origin(bound(dockers, &format!("{VOLUME}/sub"))),
        Origin::Volume
    );
    assert_eq!(origin(bound(dockers, DATA)), Origin::Host);

    let kubelets = format!("{POD}/volume-subpaths/cache/main/0");
    let of = |real: &str| {
        bound(&kubelets, real).on(|host| host.host_path_subpaths.push((&kubelets).into()))
    };
    assert_eq!(
        origin(of(&format!("/opt/local-path-provisioner/{CLAIM}_a_b/sub"))),
        Origin::Volume
    );
    assert_eq!(origin(of(DATA)), Origin::Host);
}

#[test]
fn a_plugin_that_binds_a_host_directory_makes_no_volume() {
    let source = format!("/var/lib/docker/plugins/{ID}/propagated-mount/cache");
    assert_eq!(origin(bound(&source, DATA)), Origin::Host);
}

#[test]
fn the_store_may_be_a_link_but_a_volume_may_not() {
    let asked = "/srv/docker/volumes/cache/_data";
    let leading_to = |real: &'static str| {
        let case = workspace().on(|host| {
            host.add("/mnt/large", Kind::Directory);
            host.add(real, Kind::Directory);
            host.link("/srv/docker/volumes", "/mnt/large");
            host.link(asked, real);
        });
        case.mount(asked, "/data")
    };
    assert_eq!(origin(leading_to("/mnt/large/cache/_data")), Origin::Volume);
    assert_eq!(origin(leading_to(DATA)), Origin::Host);
}

fn strict_with_file(source: &str, destination: &str, mode: u32) -> Case {
    workspace()
        .profile("strict")
        .on(|host| host.add(source, Kind::File).mode = mode)
        .bind(source, destination, "ro")
}

#[test]
fn strict_keeps_an_init_of_any_name() {
    let case = strict_with_file("/opt/engine/reaper", "/run/reaper", 0o755);
    assert_eq!(case.decide().access("/run/reaper"), Access::Hidden);
    let decided = case
        .edit(|spec| spec["process"]["args"] = json!(["/run/reaper", "--", "sh"]))
        .decide();
    assert_eq!(decided.access("/run/reaper"), Access::ReadOnly);
    assert_eq!(decided.plan.notices, [""; 0]);
}

#[test]
fn strict_keeps_a_devices_driver_and_hides_what_is_private() {
    let library = "/usr/lib/x86_64-linux-gnu/libcuda.so.580.65";
    let in_a_driver_container = format!("/run/nvidia/driver{library}");
    for (source, destination, mode, access) in [
        (library, library, 0o644, Access::ReadOnly),
        (&in_a_driver_container, library, 0o755, Access::ReadOnly),
        (
            "/usr/share/vulkan/icd.d/a.json",
            "/etc/vulkan/icd.d/a.json",
            0o644,
            Access::ReadOnly,
        ),
        (library, library, 0o640, Access::Hidden),
        ("/home/me/notes", "/notes", 0o644, Access::Hidden),
    ] {
        let decided = strict_with_file(source, destination, mode).decide();
        assert_eq!(decided.access(destination), access, "{source} {mode:o}");
    }
}

#[test]
fn the_pipes_for_sharing_a_gpu_stay_writable() {
    assert_eq!(
        with_directory("/tmp/nvidia-mps").decide().access("/data"),
        Access::Writable
    );
    let elsewhere = with_directory("/run/pipes");
    assert_eq!(elsewhere.decide().access("/data"), Access::ReadOnly);
    let with_daemon =
        elsewhere.on(|host| _ = host.add("/run/pipes/nvidia-cuda-mps-control.pid", Kind::File));
    assert_eq!(with_daemon.decide().access("/data"), Access::Writable);
}
