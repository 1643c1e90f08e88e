//! This machine's system directories, which stand in for an image.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::bundle::Bundle;
use super::user::User;
use super::view::{Item, View, trace};
use crate::support::files;

const DIRECTORIES: [&str; 12] = [
    "/usr",
    "/etc",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix",
    // Caches that programs rely on.
    "/var/cache/fontconfig",
    "/var/lib/dpkg",
    "/var/lib/ca-certificates",
];
/// These are often links into /run or a store.
const LINKED_FILES: [&str; 2] = ["/etc/resolv.conf", "/etc/localtime"];
const SSH_INCLUDES: &str = "/etc/ssh/ssh_config.d";
pub const HOSTNAME: &str = "sandbox";

fn add(view: &mut View, path: &Path) {
    // Only root can write a link on the way to these.
    if let Some(reached) = trace(path, |_| true) {
        view.keep_links(&reached);
        if !view.shows(&reached.path) {
            view.add(&reached.path, Item::System(reached.path.clone()));
        }
    }
}

/// Returns the directories of /opt that it added.
pub fn add_all(view: &mut View, user: &User, bundle: &Bundle) -> Result<Vec<PathBuf>> {
    for path in DIRECTORIES.into_iter().chain(LINKED_FILES) {
        add(view, Path::new(path));
    }
    add_accounts(view, user, bundle)?;
    if user.is_the_caller {
        copy_ssh_includes(view, bundle)?;
    }
    Ok(add_opt(view, user))
}

/// What the user owns there, or can write, counts as part of the home.
fn add_opt(view: &mut View, user: &User) -> Vec<PathBuf> {
    let entries = fs::read_dir("/opt").into_iter().flatten().flatten();
    let mut added = Vec::new();
    for path in entries.map(|entry| entry.path()) {
        let (Some(reached), Ok(found)) = (view.reach(&path), fs::metadata(&path)) else {
            continue;
        };
        let is_writable = match user.is_the_caller {
            true => rustix::fs::access(&path, rustix::fs::Access::WRITE_OK).is_ok(),
            false => found.mode() & 0o002 != 0,
        };
        let is_elsewhere = !reached
            .path
            .components()
            .any(|part| part.as_os_str() == "opt");
        let is_in_the_way = user.home.starts_with(&reached.path) || view.is_writable(&reached.path);
        if found.uid() != user.uid && !is_writable && !is_elsewhere && !is_in_the_way {
            add(view, &path);
            added.push(reached.path);
        }
    }
    added
}

fn add_accounts(view: &mut View, user: &User, bundle: &Bundle) -> Result<()> {
    let User { uid, gid, name, .. } = user;
    let home = user.spelt_home.display();
    let hosts = fs::read_to_string("/etc/hosts").unwrap_or_default();
    let contents = [
        (
            "passwd",
            format!(
                "root:x:0:0::/root:/bin/sh\n{name}:x:{uid}:{gid}::{home}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"
            ),
        ),
        (
            "group",
            format!("root:x:0:\n{name}:x:{gid}:\nnogroup:x:65534:\n"),
        ),
        (
            "hosts",
            format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n{hosts}"),
        ),
    ];
    for (file, text) in contents {
        let destination = Path::new("/etc").join(file);
        if let Some(reached) = trace(&destination, |_| true) {
            view.keep_links(&reached);
            view.add(
                &reached.path,
                Item::System(bundle.write(file, text.as_bytes())?),
            );
        }
    }
    Ok(())
}

/// In a user namespace root's files look like nobody's, and ssh refuses to include those.
fn copy_ssh_includes(view: &mut View, bundle: &Bundle) -> Result<()> {
    let entries = fs::read_dir(SSH_INCLUDES).into_iter().flatten().flatten();
    let is_public = |path: &PathBuf| {
        fs::metadata(path).is_ok_and(|found| found.is_file() && found.mode() & 0o004 != 0)
    };
    let includes: Vec<PathBuf> = entries
        .map(|entry| entry.path())
        .filter(is_public)
        .collect();
    let (false, Some(directory)) = (
        includes.is_empty(),
        trace(Path::new(SSH_INCLUDES), |_| true),
    ) else {
        return Ok(());
    };
    let copies = bundle.directory("ssh")?;
    for path in includes {
        bundle.write(
            copies.join(path.file_name().unwrap_or_default()),
            &files::read(&path, 1 << 20)?,
        )?;
    }
    view.add(&directory.path, Item::System(copies));
    Ok(())
}
