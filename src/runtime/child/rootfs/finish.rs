//! The steps that come after the change of root.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use oci_spec::runtime::Process;
use rustix::fs::{AtFlags, Gid, Mode, Uid};
use rustix::io::Errno;

use super::Root;
use super::mask::Masks;
use crate::plan::{Action, CarriedOut, IfAbsent, Outcome, Step};
use crate::runtime::child::Init;
use crate::support::escape::quoted;
use crate::support::{error, paths};

/// Carries out `steps`, and adds them to `record`.
pub fn finish<'a>(
    steps: impl IntoIterator<Item = &'a Step>,
    root: &Root,
    init: &Init,
    record: &mut CarriedOut,
) -> Result<()> {
    let mut masks = Masks::new(root, &init.plan.spec);
    let (mut hidden, mut not_hidden) = (BTreeSet::new(), Vec::new());
    for Step { action, place } in steps {
        let (path, shown) = (place.path.as_path(), place.path.display());
        let outcome = match *action {
            Action::Omit => Outcome::Done,
            Action::MakeReadOnly => masks
                .make_read_only(path)
                .with_context(|| format!("make {shown} read-only"))?,
            Action::Mask => masks
                .cover(path, false)
                .with_context(|| format!("mask {shown}"))?,
            Action::Hide { if_absent, pins } => {
                let outcome = masks
                    .cover(path, true)
                    .with_context(|| format!("hide {shown}"))?;
                if outcome != Outcome::Skipped {
                    hidden.insert(path);
                    if pins {
                        masks.pin_above(path)?;
                    }
                } else if !paths::covers(&hidden, path) {
                    ensure!(
                        if_absent != IfAbsent::Fail,
                        "{shown} does not exist, and {}",
                        place.reason
                    );
                    not_hidden.extend((if_absent == IfAbsent::Tell).then_some(path));
                }
                outcome
            }
            // Most programs need no home, so the lack of one does not stop the container.
            Action::Home { creates: true } => {
                make_home(root, path, init.process()).unwrap_or_else(|failure| {
                    record.notices.push(format!(
                        "create the home {shown}: {}",
                        error::describe(&failure)
                    ));
                    Outcome::Skipped
                })
            }
            // Landlock's rule comes later, and only for what exists.
            Action::Grant | Action::Home { .. } => match root.find_literally(path) {
                Ok(Some(_)) => Outcome::Done,
                _ => Outcome::Skipped,
            },
            _ => bail!("the step for {shown} is out of order"),
        };
        record.steps.push(outcome);
    }
    record.notices.extend(notice_of(&not_hidden));
    Ok(())
}

fn notice_of(not_hidden: &[&Path]) -> Option<String> {
    const MOST_NAMED: usize = 5;
    let mut names: Vec<String> = not_hidden.iter().take(MOST_NAMED).map(quoted).collect();
    if not_hidden.len() > MOST_NAMED {
        names.push(format!("and {} more", not_hidden.len() - MOST_NAMED));
    }
    let names = names.join(", ");
    (!names.is_empty()).then(|| {
        format!("not hidden: {names}; only what exists when the container starts can be covered")
    })
}

fn make_home(root: &Root, home: &Path, process: &Process) -> Result<Outcome> {
    let (parent, name) = home
        .parent()
        .zip(home.file_name())
        .context("it has no name")?;
    let homes = root.ensure(parent, true)?.file;
    match rustix::fs::mkdirat(&homes, name, Mode::from(0o700)) {
        Err(Errno::EXIST) => {}
        made => {
            made?;
            let (uid, gid) = (
                Uid::from_raw(process.user().uid()),
                Gid::from_raw(process.user().gid()),
            );
            rustix::fs::chownat(homes, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
        }
    }
    Ok(root
        .find_literally(home)?
        .map_or(Outcome::Skipped, |_| Outcome::Done))
}
