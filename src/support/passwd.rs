//! Reads `/etc/passwd`. A static binary has no NSS, and an image's file is not the host's.

use std::fs;
use std::os::fd::OwnedFd;

use anyhow::Result;

use super::files;

pub struct User<'a> {
    pub name: &'a str,
    pub uid: u32,
    pub home: &'a str,
}

/// Far above any real `/etc/passwd`.
const SIZE_LIMIT: u64 = 16 * 1024 * 1024;

/// The text of the passwd file that `handle` names.
pub fn read(handle: rustix::io::Result<OwnedFd>) -> Result<String> {
    let bytes = files::read_handle(handle?, SIZE_LIMIT)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn of_host() -> String {
    String::from_utf8_lossy(&fs::read("/etc/passwd").unwrap_or_default()).into_owned()
}

pub fn users(text: &str) -> impl Iterator<Item = User<'_>> {
    text.lines().filter_map(|line| {
        let mut fields = line.trim().split(':');
        Some(User {
            name: fields.next()?,
            uid: fields.nth(1)?.parse().ok()?,
            home: fields.nth(2)?,
        })
    })
}

pub fn find(text: &str, uid: u32) -> Option<User<'_>> {
    users(text).find(|user| user.uid == uid)
}
