//! `--mount`: one more directory or file of the host's, at its own path.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::project::SHARED;
use super::view::{Item, View, trace};
use crate::plan::{Access, Origin};
use crate::policy::Host;
use crate::policy::entry::{AGENT_STATE, CREDENTIAL_STORES, is_in_a_credential_store};
use crate::policy::facts::Kind;
use crate::policy::host::Machine;
use crate::policy::system::is_system_directory;
use crate::settings::Provided;
use crate::support::dirs;

const TERMS: Provided = Provided {
    origin: Origin::Host,
    access: Access::Writable,
    reason: "--mount names it",
};

/// `entry` is `PATH`, `PATH:ro` or `PATH:rw`.
pub fn add(view: &mut View, entry: &str, home: &Path, machine: &Machine) -> Result<()> {
    let (spelt, is_writable) = match entry.rsplit_once(':') {
        Some((path, mode)) if mode.eq_ignore_ascii_case("rw") => (path, true),
        Some((path, mode)) if mode.eq_ignore_ascii_case("ro") => (path, false),
        _ => (entry, false),
    };
    let path: PathBuf = match Path::new(spelt).strip_prefix("~") {
        Ok(rest) => home.join(rest),
        Err(_) => std::path::absolute(spelt)?,
    };
    let source = match machine.source(&path) {
        Err(_) if spelt.contains(':') => {
            bail!("it does not exist; a mount keeps its own path, so write PATH or PATH:rw")
        }
        found => found?,
    };
    let real = &source.path;
    ensure!(
        real.to_str().is_some(),
        "its real path is not UTF-8, which a spec cannot hold"
    );
    let reached = trace(&path, |link| {
        link.parent().is_some_and(|it| view.trust.holds(it))
    });
    let reached = reached.with_context(|| {
        format!(
            "a container could have written the link that leads to {}; if you mean that, name it",
            real.display()
        )
    })?;
    ensure!(
        source.kind != Kind::Device,
        "it is a device, and sandbox passes none"
    );

    let own = [dirs::data(), dirs::runtime()]
        .into_iter()
        .chain(dirs::config_files());
    let mut kept_out = CREDENTIAL_STORES
        .iter()
        .map(|store| home.join(store))
        .filter(|store| store != real)
        .chain(own);
    let broad = source.broad.clone().or_else(|| {
        let held = kept_out.find(|it| it.starts_with(real) && it.exists())?;
        Some(format!("the directory that holds {}", held.display()))
    });
    let is_temporary = source.kind == Kind::Directory && source.mode & SHARED == SHARED;
    let broad = broad
        .or_else(|| home.starts_with(real).then(|| "your whole home".into()))
        .or_else(|| {
            is_temporary.then(|| "where other programs keep their sockets and files".into())
        })
        .or_else(|| {
            (is_writable && is_system_directory(real)).then(|| "a system directory".into())
        });
    if let Some(what) = broad {
        bail!(
            "{} is {what}, too much of the host; mount only what the command needs",
            real.display()
        );
    }
    let is_agent_state = real
        .strip_prefix(home)
        .is_ok_and(|rest| AGENT_STATE.iter().any(|it| rest.starts_with(it)));
    ensure!(
        !(is_writable && is_agent_state),
        "it is an agent's own state, whose hooks run on the host; leave out :rw, or use --keep-home"
    );

    ensure!(
        !(is_writable && is_in_a_credential_store(real)),
        "it holds credentials, beside settings that run commands on the host; leave out :rw"
    );

    view.keep_links(&reached);
    if is_writable {
        view.distrust(real);
    }
    // It may be in the project, or have been named with :rw before.
    let is_there = view.is_writable(real) && (is_writable || view.items.contains_key(real));
    if !is_there {
        view.add(
            real,
            Item::Bind {
                source: real.clone(),
                is_writable,
                terms: Some(TERMS),
            },
        );
    }
    Ok(())
}
