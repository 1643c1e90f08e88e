//! Reads `/etc/passwd`. A static binary has no NSS, and an image's file is not the host's.

use std::fs;

pub struct User<'a> {
    pub name: &'a str,
    pub uid: u32,
    pub home: &'a str,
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
