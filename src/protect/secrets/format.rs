//! What a file's name says about its contents.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::names::Strength;
use super::values::Care;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// Source code and prose, where only a secret's shape gives it away.
    Text,
    Dotenv,
    Ini,
    Yaml,
    Json,
    Toml,
    Xml,
    Shell,
    Netrc,
    Pgpass,
    /// Perhaps nothing but one secret, as in `master.key` or `secrets/db_password`.
    Bare,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    pub syntax: Syntax,
    pub care: Care,
}

impl Format {
    pub fn of(path: &Path) -> Format {
        let name = file_name(path);
        let name = without_backup_marks(&name);
        let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
        let in_directory = |test: fn(&[u8]) -> bool| {
            let mut directories = path.parent().into_iter().flatten();
            directories.any(|directory| test(directory.as_bytes()))
        };
        let syntax = match syntax_of(name, stem, extension) {
            Syntax::Text if matches!(extension, "" | "txt") || stem.is_empty() => {
                let named = if stem.is_empty() { extension } else { stem };
                if in_directory(|name| name == b".kube") {
                    Syntax::Yaml
                } else if name == "config" && in_directory(|name| matches!(name, b".git" | b".aws"))
                {
                    Syntax::Ini
                } else if Strength::of(named.as_bytes()) >= Strength::Weak || in_directory(is_store)
                {
                    Syntax::Bare
                } else {
                    Syntax::Text
                }
            }
            syntax => syntax,
        };
        let care = match syntax {
            Syntax::Dotenv | Syntax::Netrc | Syntax::Pgpass => Care::Eager,
            Syntax::Text | Syntax::Shell => Care::Wary,
            _ if is_manifest(name) || in_directory(holds_translations) => Care::Wary,
            _ if is_credentials(name) => Care::Eager,
            _ => Care::Normal,
        };
        Format { syntax, care }
    }

    /// For a file that the user says holds secrets.
    pub fn suspected(self) -> Format {
        let syntax = match self.syntax {
            Syntax::Text | Syntax::Shell => Syntax::Bare,
            syntax => syntax,
        };
        let care = Care::Eager;
        Format { syntax, care }
    }
}

/// Binary files that exist to hold keys.
pub fn is_key_store(path: &Path) -> bool {
    let name = file_name(path);
    let extension = name.rsplit_once('.').map(|(_, extension)| extension);
    matches!(
        extension,
        Some("p12" | "pfx" | "jks" | "keystore" | "kdbx" | "ppk" | "keytab")
    )
}

fn file_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().to_ascii_lowercase()
}

/// The name of the file that this one is a copy or a variant of.
#[rustfmt::skip]
fn without_backup_marks(name: &str) -> &str {
    let mut name = name.trim_start_matches('#').trim_end_matches(['~', '#']);
    loop {
        name = match name.rsplit_once('.') {
            Some((stem, "bak" | "backup" | "old" | "orig" | "save" | "swp" | "swo" | "tmp" | "local"
                | "dist" | "example" | "sample" | "prod" | "dev")) if !stem.is_empty() => stem,
            _ => return name,
        };
    }
}

#[rustfmt::skip]
fn syntax_of(name: &str, stem: &str, extension: &str) -> Syntax {
    match (name, extension) {
        (".netrc" | "_netrc" | "netrc" | ".authinfo", _) => Syntax::Netrc,
        (".pgpass" | "pgpass.conf", _) => Syntax::Pgpass,
        (".npmrc" | ".yarnrc" | ".pypirc" | ".s3cfg" | ".boto" | ".gitconfig" | ".git-credentials"
            | "credentials", _) => Syntax::Ini,
        ("kubeconfig", _) | (_, "yaml" | "yml" | "kubeconfig") => Syntax::Yaml,
        (".dockercfg" | ".dockerconfigjson", _) | (_, "json" | "jsonc" | "json5" | "tfstate") => Syntax::Json,
        (".terraformrc", _) | (_, "toml" | "tfvars") => Syntax::Toml,
        (_, "ini" | "cfg" | "conf" | "cnf" | "properties") => Syntax::Ini,
        (_, "xml" | "config") => Syntax::Xml,
        (_, "js" | "cjs" | "mjs" | "ts" | "py" | "rb" | "php" | "rs" | "go" | "md") => Syntax::Text,
        (".envrc" | ".flaskenv" | ".dev.vars" | ".secrets", _) | (_, "env") => Syntax::Dotenv,
        _ if name.strip_prefix(".env").is_some_and(|rest| !rest.starts_with(char::is_alphabetic))
            || stem.ends_with(".env") => Syntax::Dotenv,
        ("dockerfile" | "containerfile" | "makefile" | ".bashrc" | ".zshrc" | ".profile" | ".bash_profile"
            | ".bash_history" | ".zsh_history", _) | (_, "sh" | "bash" | "zsh" | "service") => Syntax::Shell,
        (_, "key" | "secret" | "token") => Syntax::Bare,
        _ => Syntax::Text,
    }
}

/// Files whose keys are the names of packages.
#[rustfmt::skip]
fn is_manifest(name: &str) -> bool {
    matches!(name,
        "package.json" | "package-lock.json" | ".package-lock.json" | "npm-shrinkwrap.json" | "pnpm-lock.yaml"
        | "composer.json" | "cargo.toml" | ".cargo-checksum.json" | "pyproject.toml" | "libs.versions.toml")
}

fn is_credentials(name: &str) -> bool {
    let first = name.trim_start_matches('.').split('.').next();
    matches!(
        first,
        Some("secret" | "secrets" | "credentials" | "git-credentials" | "npmrc" | "pypirc")
    )
}

fn is_store(directory: &[u8]) -> bool {
    matches!(directory, b"secrets" | b".secrets")
}

fn holds_translations(directory: &[u8]) -> bool {
    matches!(
        directory,
        b"locale" | b"locales" | b"i18n" | b"l10n" | b"lang" | b"translations" | b"messages"
    )
}

/// `.env.example` and its kind, whose made-up values also appear in tests and documentation.
pub fn is_template(path: &Path) -> bool {
    let name = file_name(path);
    name.split('.')
        .any(|part| matches!(part, "example" | "sample" | "template" | "dist" | "test"))
}
