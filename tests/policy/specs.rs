//! Snapshots of the whole decision, on what real engines sent.

use construct_runc::tested::plan::Summary;
use construct_runc::tested::plan::{Access, Action, MountPlan, Place};
use construct_runc::tested::spec::Mount;

use crate::support::{Case, DATA, Decided, fixture};

fn terms(mount: &Mount, planned: &MountPlan, place: &Place) -> Option<String> {
    let mut words = Vec::new();
    words.extend((place.access != Access::Writable).then(|| "read-only".to_owned()));
    words.extend(planned.owner_mapped.then(|| "owner mapped".to_owned()));
    words.extend(
        planned
            .pinned
            .iter()
            .map(|path| format!("pins {}", path.display())),
    );
    let kind = if mount.is_bind() {
        "bind"
    } else {
        &mount.filesystem
    };
    (!words.is_empty()).then(|| {
        format!(
            "  {} ({kind}): {}\n",
            mount.destination.display(),
            words.join(", ")
        )
    })
}

fn rendered(case: &Case) -> String {
    let decided: Decided = match case.try_decide() {
        Ok(decided) => decided,
        Err(refusal) => return format!("refused: {refusal:#}"),
    };
    let Decided { plan, process, .. } = &decided;
    format!(
        "{}\n\nMounts\n{}\nProcess\n  capabilities: {:?}\n  no-new-privileges: {:?}\n  HOME: {:?}\n  \
         TAR_OPTIONS: {:?}\n  sysctls: {:?}\n  unlocked: {:?}\n  protected: {:?}",
        Summary::new(plan, None, &decided.settings).text(),
        decided
            .whole
            .mounts()
            .filter_map(|(mount, planned, place)| terms(mount, planned, place))
            .collect::<String>(),
        decided.capabilities(),
        process.no_new_privileges(),
        decided.variable("HOME"),
        decided.variable("TAR_OPTIONS"),
        plan.optional_sysctls,
        decided.paths(|action| matches!(action, Action::Unlock { .. })),
        decided.paths(|action| *action == Action::Protect),
    )
}

fn check(name: &str, case: &Case) {
    insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(name, rendered(case));
    });
}

#[test]
fn every_real_spec() {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/specs");
    let files = std::fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    let files: Vec<String> = files.map(|name| name.into_string().unwrap()).collect();
    let names: Vec<&str> = files
        .iter()
        .filter_map(|file| file.strip_suffix(".json"))
        .filter(|name| !name.ends_with(".process"))
        .collect();
    assert!(names.len() >= 9);
    for name in names {
        let mut case = Case::real(name);
        if name.contains("rootless") {
            case.host.is_real_root = false;
            // The engine's user namespace shows the user as root.
            case.host
                .files
                .values_mut()
                .for_each(|file| (file.uid, file.gid) = (0, 0));
        }
        check(name, &case);
    }
}

#[test]
fn every_profile() {
    for profile in ["agent", "strict", "service", "nested"] {
        let case = Case::real("docker26-workspace")
            .mount(DATA, "/other")
            .profile(profile);
        check(&format!("profile-{profile}"), &case);
    }
}

#[test]
fn a_privileged_exec_gets_no_more_than_the_container() {
    for (profile, expected) in [("agent", 0), ("service", 8)] {
        let case = Case::real("docker26-workspace").profile(profile);
        let json = fixture("docker26-exec-privileged.process").to_string();
        let process = construct_runc::tested::spec::lenient::parse(json.as_bytes()).unwrap();
        assert!(construct_runc::tested::policy::granted_capabilities(&process).len() >= 38);
        let decided = case.decide();
        let process =
            construct_runc::tested::policy::plan_exec(&decided.whole, process, &[], &case.host)
                .unwrap()
                .process;
        let decided = Decided { process, ..decided };
        assert_eq!(decided.capabilities().len(), expected);
        assert_eq!(decided.process.no_new_privileges(), Some(true));
    }
}
