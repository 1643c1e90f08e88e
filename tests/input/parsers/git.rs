//! Git's config files, compared with git's own reading.

use std::io::{Seek, Write};
use std::process::{Command, Stdio};

use construct_runc::tested::policy::git_config;

pub fn examples() -> Vec<Vec<u8>> {
    super::texts(&[
        "\u{feff}[Core]\r\n\tHooksPath = \"my hooks \" # why\r\n\tbare\r\n",
        "[includeIf \"gitdir:a]b\"] path = ../ex\\\ntra ; note\n[include]\npath=a\\\\b\\t\n",
        "; first\n[a.b]\n# c = d\ne = \"f\\\"\" g\n[core]\nfsmonitor = x\n",
    ])
}

/// We may see more than git does, which guards a file too many, but never less.
pub fn check(input: &[u8]) -> bool {
    let ours = git_config::entries(&String::from_utf8_lossy(input));
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input).and_then(|()| file.rewind()).unwrap();
    let listed = Command::new("git")
        .args(["config", "--no-includes", "--file", "-", "--null", "--list"])
        .current_dir("/")
        .stdin(file)
        .stderr(Stdio::null())
        .output()
        .expect("git is installed");
    if !listed.status.success() {
        return false;
    }
    let listed = String::from_utf8_lossy(&listed.stdout);
    for (name, value) in listed
        .split('\0')
        .filter_map(|entry| entry.split_once('\n'))
    {
        // A NUL in a subsection cuts git's name short.
        let Some((front, key)) = name.rsplit_once('.').filter(|_| !input.contains(&0)) else {
            continue;
        };
        let section = front.split('.').next().unwrap();
        // Git before 2.45 turns a tab inside a value into a space.
        let spaced = |text: &str| text.replace(['\t', '\r'], " ");
        let is_it = |it: &(String, String, String)| {
            it.0 == section && it.1 == key && spaced(&it.2) == spaced(value)
        };
        assert!(
            ours.iter().any(is_it),
            "{name}={value:?} is not in {ours:?}"
        );
    }
    true
}
