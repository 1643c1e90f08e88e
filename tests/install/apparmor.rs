use crate::{BINARY, Machine};

const ABI: &str = "etc/apparmor.d/abi/4.0";
const PROFILE: &str = "etc/apparmor.d/construct-runc";

#[test]
fn the_profile_comes_with_any_engine_and_goes_by_itself() {
    for subject in ["apparmor", "docker"] {
        let machine = Machine::with(ABI, "");
        machine.install_twice(subject);
        assert!(machine.read(PROFILE).contains("userns,"));
        machine.uninstall("docker");
        assert!(machine.path(PROFILE).exists());
        machine.uninstall("apparmor");
        // AppArmor would load a backup as a profile.
        assert_eq!(
            machine.path("etc/apparmor.d").read_dir().unwrap().count(),
            1
        );
    }
}

#[test]
fn an_older_apparmor_gets_no_profile_that_it_cannot_parse() {
    let machine = Machine::with("etc/apparmor.d/abi/3.0", "");
    machine.install_twice("docker");
    assert!(
        machine
            .install("apparmor")
            .unwrap_err()
            .contains("needs no profile")
    );
    assert!(!machine.path(PROFILE).exists());
}

#[test]
fn an_edited_profile_is_neither_replaced_nor_removed() {
    let machine = Machine::with(ABI, "");
    machine.write(PROFILE, "# mine\n");
    machine.install_twice("apparmor");
    assert!(
        machine
            .run(&["uninstall", "apparmor"])
            .unwrap()
            .contains("was edited")
    );
    assert_eq!(machine.read(PROFILE), "# mine\n");
}

#[test]
fn no_profile_is_made_for_a_program_that_a_user_could_replace() {
    let (machine, elsewhere) = (Machine::with(ABI, ""), BINARY.replace("usr", "home/me"));
    machine.write(&elsewhere[1..], "");
    let refusal = machine
        .run(&["install", "apparmor", "--binary", &elsewhere])
        .unwrap_err();
    assert!(refusal.contains("attaches only"), "{refusal}");
    assert!(!machine.path(PROFILE).exists());
}
