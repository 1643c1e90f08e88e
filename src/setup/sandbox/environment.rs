//! The command's variables. The caller's own may hold keys, so only those are passed that are known not to.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::view::{TOOL, View};
use crate::settings::Provided;

#[rustfmt::skip]
const PASSED: [&str; 33] = [
    "TERM", "COLORTERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR", "CLICOLOR",
    "CLICOLOR_FORCE", "LS_COLORS", "LANG", "LANGUAGE", "TZ", "EDITOR", "VISUAL", "PAGER", "LESS", "CI", "SOURCE_DATE_EPOCH",
    "EMAIL", "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_DATE", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL",
    "GIT_COMMITTER_DATE", "GIT_EDITOR", "RUSTUP_TOOLCHAIN", "PYENV_VERSION", "RBENV_VERSION", "CONDA_DEFAULT_ENV", "NODE_ENV",
];
/// Each is passed if the path that it holds is there inside.
const PATHS: [&str; 8] = [
    "SHELL",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "CONDA_EXE",
    "JAVA_HOME",
    "GOROOT",
    "LOCALE_ARCHIVE",
    "TERMINFO",
];
/// Each names a file of trusted certificates, which is shown.
const CERTIFICATES: [&str; 5] = [
    "SSL_CERT_FILE",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
];

#[derive(Default)]
pub struct Environment(BTreeMap<String, String>);

impl Environment {
    pub fn of_caller(view: &mut View, shows_home: bool, has_hosts_network: bool) -> Self {
        let texts = env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let mut is_passed = |name: &str, value: &str| {
            let path = Path::new(value);
            if shows_home
                && CERTIFICATES.contains(&name)
                && path.is_absolute()
                && let Some(file) = view.reach(path).filter(|it| !it.is_directory())
            {
                view.show(
                    &file,
                    Provided {
                        reason: "the certificates that you trust",
                        ..TOOL
                    },
                );
            }
            PASSED.contains(&name)
                || name.starts_with("LC_")
                || (has_hosts_network && name.to_ascii_lowercase().ends_with("_proxy"))
                || ((PATHS.contains(&name) || CERTIFICATES.contains(&name))
                    && path.is_absolute()
                    && view.leads_inside(path))
        };
        Self(
            texts
                .filter(|(name, value)| is_passed(name, value))
                .collect(),
        )
    }

    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.0.insert(name.into(), value.to_string());
    }

    /// `entry` is `NAME=VALUE`, or a `NAME` whose value is the caller's. Returns whether it has one.
    pub fn add(&mut self, entry: &str) -> Result<bool> {
        let name = entry.split('=').next().unwrap_or_default();
        // The text may be a key that was pasted in the wrong place, so it is not repeated.
        ensure!(
            !name.is_empty() && !name.contains(|it: char| it.is_whitespace() || it == '\0'),
            "--env takes NAME or NAME=VALUE, with no space in the name"
        );
        match (entry.split_once('='), env::var(name)) {
            (Some((_, value)), _) => self.set(name, value),
            (None, Ok(value)) => self.set(name, value),
            (None, Err(env::VarError::NotPresent)) => return Ok(false),
            (None, Err(_)) => bail!("the value of {name} is not UTF-8, which a spec cannot hold"),
        }
        Ok(true)
    }

    pub fn entries(&self) -> Vec<String> {
        self.0
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect()
    }
}
