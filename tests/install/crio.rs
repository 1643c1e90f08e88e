use std::fs;

use crate::{CRIO, Machine};

#[test]
fn crio_gets_the_monitor_of_its_default_runtime_and_no_backup_among_its_drop_ins() {
    let machine = Machine::with(
        "etc/crio/crio.conf.d/10-crio.conf",
        "[crio.runtime.runtimes.crun]\nmonitor_path = '/m'\n",
    );
    machine.install_twice("crio");
    let handler = &machine.toml(CRIO)["crio"]["runtime"]["runtimes"]["construct-runc-nested"];
    assert_eq!(handler["monitor_path"].as_str(), Some("/m"));
    machine.uninstall("crio");
    assert_eq!(
        fs::read_dir(machine.path("etc/crio/crio.conf.d"))
            .unwrap()
            .count(),
        1
    );
}
