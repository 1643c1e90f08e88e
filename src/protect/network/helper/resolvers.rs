//! Which resolvers the helper asks: those that the engine gave the container, else the host's.

use std::fs::{self, File};
use std::net::IpAddr;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use rustix::fs::{
    self as at, AtFlags, Mode, OFlags, ResolveFlags, StatVfsMountFlags, StatxAttributes, StatxFlags,
};

use crate::protect::network::query::DOCKER_RESOLVER;

const MAX_FILE: usize = 16 * 1024;

#[derive(Clone, Default)]
pub struct Config {
    pub servers: Vec<IpAddr>,
    pub search: Vec<String>,
}

pub enum Resolvers {
    /// A file that the container cannot write. Some engines fill it in only after `create`.
    Followed(File),
    Fixed(Config),
}

impl Resolvers {
    pub fn open(init: i32, upstream_is_ours: bool) -> Result<Self> {
        let hosts = || Config::parse(&fs::read("/etc/resolv.conf").unwrap_or_default());
        if upstream_is_ours {
            let mut config = hosts();
            if config.servers.is_empty() {
                config.servers.push([127, 0, 0, 1].into());
            }
            return Ok(Self::Fixed(config));
        }
        let Some(file) = engines_file(init).context("open the container's /etc/resolv.conf")?
        else {
            return Ok(Self::Fixed(hosts().outside_container()));
        };
        if at::fstatvfs(&file)?
            .f_flag
            .contains(StatVfsMountFlags::RDONLY)
        {
            return Ok(Self::Followed(file));
        }
        Ok(Self::Fixed(Self::Followed(file).current()))
    }

    pub fn current(&self) -> Config {
        match self {
            Self::Fixed(config) => config.clone(),
            Self::Followed(file) => {
                let mut text = vec![0; MAX_FILE];
                let length = file.read_at(&mut text, 0).unwrap_or(0);
                Config::parse(&text[..length]).outside_container()
            }
        }
    }
}

/// The file if it is mounted. One from the image would let the image choose who answers.
fn engines_file(init: i32) -> Result<Option<File>> {
    let root = at::open(
        format!("/proc/{init}/root"),
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let inside = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    let Ok(path) = at::openat2(&root, "etc/resolv.conf", flags, Mode::empty(), inside) else {
        return Ok(None);
    };
    let status = at::statx(&path, "", AtFlags::EMPTY_PATH, StatxFlags::TYPE)?;
    if !status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
        || at::FileType::from_raw_mode(status.stx_mode.into()) != at::FileType::RegularFile
    {
        return Ok(None);
    }
    let again = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&path));
    Ok(Some(File::open(again)?))
}

impl Config {
    fn parse(text: &[u8]) -> Self {
        let mut config = Self::default();
        for line in String::from_utf8_lossy(text).lines() {
            let mut words = line.split_whitespace();
            match words.next() {
                Some("nameserver") => config
                    .servers
                    .extend(words.next().and_then(|w| w.parse::<IpAddr>().ok())),
                Some("search" | "domain") => {
                    config.search = words
                        .map(|w| w.trim_end_matches('.').to_ascii_lowercase())
                        .collect();
                }
                _ => {}
            }
        }
        config
    }

    /// A resolver on the container's loopback could be the container, answering as it likes.
    fn outside_container(mut self) -> Self {
        let inside = |server: IpAddr| server.is_loopback() || server.is_unspecified();
        self.servers
            .retain(|&server| server == DOCKER_RESOLVER || !inside(server.to_canonical()));
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_resolvers_outside_the_container_are_believed() {
        let text = b"# x\r\nnameserver 127.0.0.1\r\nnameserver\t127.0.0.11\r\nnameserver ::ffff:127.0.0.1\n\
                     nameserver 0.0.0.0\nnameserver 2001:db8::1 # note\nnameserver\nsearch A.test. b.test\n";
        let config = Config::parse(text).outside_container();
        assert_eq!(
            config.servers,
            [DOCKER_RESOLVER, "2001:db8::1".parse().unwrap()]
        );
        assert_eq!(config.search, ["a.test", "b.test"]);
    }
}
