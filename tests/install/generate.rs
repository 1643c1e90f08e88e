use crate::{Machine, cli};

#[test]
fn completions_and_man_pages_know_each_commands_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(
            cli(&["generate", "completions", shell])
                .unwrap()
                .contains("dry-run"),
            "{shell}"
        );
    }
    let machine = Machine::empty();
    cli(&["generate", "man", machine.path("man").to_str().unwrap()]).unwrap();
    assert!(
        machine
            .read("man/construct-runc-install.1")
            .contains(r"dry\-run")
    );
    assert!(!machine.path("man/construct-runc-network-helper.1").exists());
}
