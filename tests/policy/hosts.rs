//! What depends on the host's kernel, its AppArmor and its filesystems.

use construct_runc::tested::plan::Obstacle;
use construct_runc::tested::spec::items;
use construct_runc::tested::support::KernelVersion;
use construct_runc::tested::support::{Examined, StandIn};

use crate::support::*;

fn under(denies_namespaces: bool, is_stock: bool) -> Case {
    let examined = Examined {
        denies_namespaces,
        denies_mounting: true,
        is_stock,
    };
    workspace()
        .user(OWNER)
        .on(|host| host.apparmor = Some(examined))
        .edit(|spec| spec["process"]["apparmorProfile"] = "docker-default".into())
}

fn apparmor(decided: &Decided) -> &str {
    decided.process.apparmor_profile().as_deref().unwrap()
}

#[test]
fn an_apparmor_profile_is_replaced_only_if_it_is_stock_and_in_the_way() {
    let replaced = under(true, true).decide();
    assert_eq!(apparmor(&replaced), "construct-runc");
    assert_eq!(replaced.plan.apparmor, Some(StandIn::WithNamespaces));
    assert_eq!(
        apparmor(&under(false, true).profile("nested").decide()),
        "construct-runc-nested"
    );
    for case in [under(false, true), under(false, false)] {
        let decided = case.decide();
        assert_eq!(apparmor(&decided), "docker-default");
        assert_eq!(decided.plan.browser_obstacles, Some(Vec::new()));
    }
    let strict = under(true, true).profile("strict").decide();
    assert_eq!(apparmor(&strict), "docker-default");
}

#[test]
fn an_administrators_apparmor_profile_stays_and_is_named() {
    let decided = under(true, false).decide();
    assert_eq!(apparmor(&decided), "docker-default");
    let obstacle = Obstacle::AppArmor {
        profile: "docker-default".into(),
    };
    assert_eq!(decided.plan.browser_obstacles, Some(vec![obstacle]));

    let nested = under(false, false).profile("nested").decide();
    assert_eq!(apparmor(&nested), "docker-default");
    nested.has_one_notice("bubblewrap will not work");
}

#[test]
fn on_ubuntu_a_container_without_a_profile_gets_no_browser() {
    let case = workspace()
        .user(OWNER)
        .on(|host| host.restricts_unconfined = true);
    let decided = case
        .edit(|spec| spec["process"]["apparmorProfile"] = "unconfined".into())
        .decide();
    let obstacle = Obstacle::NoAppArmorProfile { is_asked_for: true };
    assert_eq!(decided.plan.browser_obstacles, Some(vec![obstacle]));
}

#[test]
fn openat2_stays_closed_where_a_write_may_leave_the_setuid_bit() {
    let clears = |case: Case| case.decide().plan.seccomp.writes_clear_setuid;
    let remote_data = |case: Case| {
        case.on(|host| host.remote.push(DATA.into()))
            .mount(DATA, "/data")
    };
    assert!(clears(workspace()));
    assert!(clears(remote_data(workspace())));
    assert!(!clears(remote_data(workspace().set("writable=/data"))));
    assert!(!clears(workspace().set("capabilities=FSETID")));
    assert!(!clears(
        workspace().on(|host| host.kernel = KernelVersion(5, 19))
    ));
}

#[test]
fn landlock_leaves_reading_alone_only_for_a_foreign_image_on_an_old_kernel() {
    let ignores_reading = |kernel, foreign: &[&str]| {
        let case = workspace().on(|host| {
            host.kernel = kernel;
            host.foreign = foreign.iter().map(Into::into).collect();
        });
        let case = case
            .edit(|spec| spec["process"]["args"] = ["/sbin/docker-init", "--", "server"].into());
        case.decide().plan.landlock.ignores_reading
    };
    assert!(ignores_reading(KernelVersion(6, 8), &["/bin/sh"]));
    assert!(ignores_reading(KernelVersion(6, 1), &["/usr/bin/server"]));
    assert!(!ignores_reading(KernelVersion(6, 1), &[]));
    assert!(!ignores_reading(KernelVersion(6, 9), &["/bin/sh"]));
}

#[test]
fn the_side_channels_that_docker_masks_are_masked() {
    let decided = Case::real("kubernetes-app").decide();
    for path in [
        "/proc/interrupts",
        "/sys/devices/virtual/powercap",
        "/sys/devices/system/cpu/cpu0/thermal_throttle",
    ] {
        assert!(
            items(decided.config.linux.masked_paths()).contains(&path.into()),
            "{path}"
        );
    }
}
