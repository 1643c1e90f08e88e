//! What only the program itself does: reading its name and the config file.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

/// What `explain --bundle` says when the program has this name and the config file this text and mode.
fn explained(name: &str, config: &str, mode: u32, flags: &[&str]) -> Result<String, String> {
    let directory = tempfile::tempdir().unwrap();
    let (program, file) = (
        directory.path().join(name),
        directory.path().join("config.toml"),
    );
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_construct-runc"), &program).unwrap();
    fs::write(&file, format!("landlock = 'best-effort'\n{config}")).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(mode)).unwrap();
    fs::create_dir(directory.path().join("rootfs")).unwrap();
    let run = |words: &[&str]| {
        Command::new(&program)
            .current_dir(&directory)
            .args(words)
            .output()
            .unwrap()
    };
    assert!(run(&["spec", "--rootless"]).status.success());
    let output = run(&[
        &["--config", "config.toml"],
        flags,
        &["explain", "--bundle", "."],
    ]
    .concat());
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() {
        Ok(text(output.stdout))
    } else {
        Err(text(output.stderr))
    }
}

#[test]
fn the_flag_picks_the_profile_before_the_programs_name_and_that_before_the_file() {
    for (name, flags, expected) in [
        ("construct-runc", &[][..], "service"),
        ("construct-runc-strict", &[], "strict"),
        ("construct-runc-strict", &["--profile", "nested"], "nested"),
    ] {
        let text = explained(name, "profile = 'service'", 0o644, flags).unwrap();
        assert!(
            text.starts_with(&format!("profile    {expected}\n")),
            "{text}"
        );
    }
}

#[test]
fn a_file_that_is_missing_too_large_or_open_to_others_is_refused_by_name() {
    let huge = "#".repeat(1 << 20);
    for (config, mode, flags, words) in [
        (
            "",
            0o664,
            &[][..],
            "config file config.toml: others can write it",
        ),
        ("", 0o646, &[], "chmod go-w"),
        (
            &huge,
            0o644,
            &[],
            "config file config.toml: larger than the limit",
        ),
        (
            "image = 'rw'",
            0o644,
            &[],
            "config file config.toml: image: unknown value",
        ),
        (
            "",
            0o644,
            &["--config", "absent.toml"],
            "config file absent.toml: no such file",
        ),
        (
            "seccomp = '/absent.json'",
            0o644,
            &[],
            "config file config.toml: profile agent: seccomp: /absent.json: no such file",
        ),
    ] {
        let message = explained("construct-runc", config, mode, flags).unwrap_err();
        assert!(message.contains(words), "{message}");
    }
}
