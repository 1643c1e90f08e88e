//! Turns a process's rules into a Landlock domain.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope,
};
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use rustix::stdio;

use super::rootfs::Root;
use crate::plan::{Grant, LandlockRule, ProcessPlan};
use crate::support::files;

/// Each process gets a domain of its own, so none can trace another's or look into its `/proc`.
pub fn confine(root: &Root, plan: &ProcessPlan, passed: &[OwnedFd]) -> Result<()> {
    let wanted = plan.landlock;
    let abi = ABI::from(wanted.abi);
    if !(wanted.files || wanted.abstract_sockets) {
        return Ok(());
    }
    let mut handled = AccessFs::from_all(abi);
    if wanted.ignores_reading {
        handled.remove(AccessFs::Execute | AccessFs::ReadFile);
    }
    let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    if wanted.files {
        ruleset = ruleset.handle_access(handled)?;
    }
    if wanted.abstract_sockets {
        ruleset = ruleset
            .scope(Scope::AbstractUnixSocket)
            .context("hiding paths without file rules takes Linux 6.12")?;
    }
    let mut ruleset = ruleset.create()?;
    if wanted.files {
        grant_places(&mut ruleset, root, &plan.landlock_rules, abi, handled)?;
        grant_streams(&mut ruleset, passed, abi, handled)?;
    }
    if abi >= ABI::V7 {
        // For `denials`. The kernel records nothing while audit is off.
        ruleset = ruleset.log_new_exec(true)?;
    }
    let status = ruleset.restrict_self()?;
    ensure!(
        status.ruleset == RulesetStatus::FullyEnforced,
        "the kernel enforces only part of the rules"
    );
    Ok(())
}

fn rights(grant: Option<Grant>, is_directory: bool, abi: ABI) -> BitFlags<AccessFs> {
    use AccessFs::*;
    let wanted = match grant {
        None => AccessFs::from_read(abi),
        Some(Grant::Connect) => ResolveUnix.into(),
        Some(Grant::Use) => WriteFile | Truncate | IoctlDev,
        Some(Grant::Write) => AccessFs::from_all(abi) & !(MakeChar | MakeBlock),
    };
    wanted
        & if is_directory {
            AccessFs::from_all(abi)
        } else {
            AccessFs::from_file(abi)
        }
}

fn grant_places(
    ruleset: &mut RulesetCreated,
    root: &Root,
    rules: &[LandlockRule],
    abi: ABI,
    handled: BitFlags<AccessFs>,
) -> Result<()> {
    ruleset.add_rule(PathBeneath::new(root, rights(None, true, abi) & handled))?;
    let mut add = |rule: &LandlockRule| -> Result<()> {
        let found = if rule.follows_links {
            files::in_root(root, &rule.path)
        } else {
            files::in_root_literally(root, &rule.path)
        };
        let file = match found {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS) => return Ok(()),
            found => found?,
        };
        let kind = files::kind(&rustix::fs::fstat(&file)?);
        let rights = rights(Some(rule.grant), kind == FileType::Directory, abi) & handled;
        if kind != FileType::Symlink && !rights.is_empty() {
            ruleset.add_rule(PathBeneath::new(file, rights))?;
        }
        Ok(())
    };
    rules
        .iter()
        .try_for_each(|rule| add(rule).with_context(|| rule.path.display().to_string()))
}

/// `> /dev/stdout` opens the stream's file anew, and that may lie outside the container.
fn grant_streams(
    ruleset: &mut RulesetCreated,
    passed: &[OwnedFd],
    abi: ABI,
    handled: BitFlags<AccessFs>,
) -> Result<()> {
    let standard = [stdio::stdin(), stdio::stdout(), stdio::stderr()];
    for stream in standard.into_iter().chain(passed.iter().map(AsFd::as_fd)) {
        let kind = files::kind(&rustix::fs::fstat(stream)?);
        if !matches!(
            kind,
            FileType::RegularFile | FileType::CharacterDevice | FileType::Fifo
        ) {
            continue;
        }
        let writing = rights(Some(Grant::Use), false, abi);
        let as_opened = match rustix::fs::fcntl_getfl(stream)? & OFlags::RWMODE {
            OFlags::WRONLY => writing,
            OFlags::RDWR => writing | AccessFs::ReadFile,
            _ => AccessFs::ReadFile.into(),
        };
        if as_opened.intersects(handled) {
            // The kernel takes no rule for a pipe or a memfd, and needs none.
            let _ = ruleset.add_rule(PathBeneath::new(stream.as_fd(), as_opened & handled));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_abi_gets_rules_that_it_knows_and_that_keep_renames_working() {
        for abi in (crate::plan::Landlock::OLDEST_ABI..=12).map(ABI::from) {
            let handled = AccessFs::from_all(abi);
            let write = rights(Some(Grant::Write), true, abi);
            assert_eq!(
                handled & !write,
                AccessFs::MakeChar | AccessFs::MakeBlock,
                "ABI {abi}"
            );
            assert!(write.contains(AccessFs::Refer), "ABI {abi}");
            assert_eq!(
                rights(None, true, abi),
                AccessFs::Execute | AccessFs::ReadFile | AccessFs::ReadDir
            );
            assert_eq!(
                rights(Some(Grant::Use), true, abi).contains(AccessFs::IoctlDev),
                abi >= ABI::V5
            );
            assert_eq!(
                rights(Some(Grant::Connect), false, abi).is_empty(),
                abi < ABI::V9
            );
            assert!(AccessFs::from_file(abi).contains(rights(Some(Grant::Write), false, abi)));
        }
    }
}
