//! Id mappings: of the container's user namespace, and of id-mapped mounts.

use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use oci_spec::runtime::LinuxIdMapping;
use rustix::process::{getegid, geteuid};

use crate::plan::Plan;
use crate::spec::mount::IdMap;
use crate::support::caller;
use crate::sys;

pub fn write(pid: i32, uids: &[LinuxIdMapping], gids: &[LinuxIdMapping]) -> Result<()> {
    write_one(pid, "uid", uids, geteuid().as_raw())?;
    write_one(pid, "gid", gids, getegid().as_raw())
}

fn write_one(pid: i32, kind: &str, ranges: &[LinuxIdMapping], own_id: u32) -> Result<()> {
    let lines = ranges.iter().map(|range| {
        format!(
            "{} {} {}\n",
            range.container_id(),
            range.host_id(),
            range.size()
        )
    });
    let text: String = lines.collect();
    let is_only_own = matches!(ranges, [range] if range.host_id() == own_id && range.size() == 1);
    if caller::is_root() || is_only_own {
        if !caller::is_root() && kind == "gid" {
            fs::write(format!("/proc/{pid}/setgroups"), "deny").context("deny setgroups")?;
        }
        return fs::write(format!("/proc/{pid}/{kind}_map"), text)
            .with_context(|| format!("write the {kind} mappings"));
    }
    let tool = format!("new{kind}map");
    let output = Command::new(&tool)
        .arg(pid.to_string())
        .args(text.split_whitespace())
        .output();
    let output = output.with_context(|| format!("run {tool}, from the package uidmap"))?;
    ensure!(
        output.status.success(),
        "{tool}: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}

/// One user namespace for each distinct id map among a container's mounts.
pub struct UserNamespaces<'a>(Vec<(&'a IdMap, OwnedFd)>);

impl<'a> UserNamespaces<'a> {
    pub fn new(plan: &'a Plan, init: i32) -> Result<Self> {
        let mut made: Vec<(&IdMap, OwnedFd)> = Vec::new();
        for (mount, planned, _) in plan.mounts() {
            let Some(map) = mount
                .id_map
                .as_ref()
                .filter(|map| made.iter().all(|(known, _)| known != map))
            else {
                continue;
            };
            match if map.uids.is_empty() {
                open(init)
            } else {
                create(map)
            } {
                Ok(namespace) => made.push((map, namespace)),
                // The host may have turned user namespaces off. The child then gives its notice.
                Err(_) if planned.owner_mapped => {}
                Err(error) => {
                    return Err(
                        error.context(format!("map ids for {}", mount.destination.display()))
                    );
                }
            }
        }
        Ok(Self(made))
    }

    pub fn get(&self, map: &IdMap) -> Option<BorrowedFd<'_>> {
        self.0
            .iter()
            .find(|(known, _)| *known == map)
            .map(|(_, namespace)| namespace.as_fd())
    }
}

fn open(pid: i32) -> Result<OwnedFd> {
    Ok(File::open(format!("/proc/{pid}/ns/user"))?.into())
}

fn create(map: &IdMap) -> Result<OwnedFd> {
    let holder = sys::process::zombie_in_user_namespace().context("create a user namespace")?;
    let namespace =
        write(holder.as_raw(), &map.uids, &map.gids).and_then(|()| open(holder.as_raw()));
    nix::sys::wait::waitpid(holder, None)?;
    namespace
}
