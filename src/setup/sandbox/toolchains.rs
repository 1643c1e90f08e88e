//! The usual toolchains, of which only the parts that hold software are shown.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::user::User;
use super::view::{Item, Reached, TOOL, View};
use crate::support::caller;

struct Toolchain {
    /// Names another place for it.
    variable: Option<&'static str>,
    /// From the home. The first is its default.
    places: &'static [&'static str],
    /// A part that ends with `/*` holds one installation in each of its directories.
    parts: &'static [&'static str],
    /// What it has downloaded, and must be able to add to.
    caches: &'static [&'static str],
}

const fn toolchain(
    variable: &'static str,
    places: &'static [&'static str],
    parts: &'static [&'static str],
) -> Toolchain {
    let variable = if variable.is_empty() {
        None
    } else {
        Some(variable)
    };
    Toolchain {
        variable,
        places,
        parts,
        caches: &[],
    }
}

#[rustfmt::skip]
const TOOLCHAINS: [Toolchain; 18] = [
    toolchain("NVM_DIR", &[".nvm", ".config/nvm"], &["versions/node/*", "alias", "nvm.sh", "nvm-exec"]),
    toolchain("VOLTA_HOME", &[".volta"], &["bin", "tools", "layout.v3", "layout.v4"]),
    toolchain("BUN_INSTALL", &[".bun"], &["bin", "install/global/node_modules"]),
    toolchain("PNPM_HOME", &[".local/share/pnpm"], &["global", ".tools"]),
    toolchain("RUSTUP_HOME", &[".rustup"], &["toolchains", "settings.toml"]),
    Toolchain { caches: &["registry"], ..toolchain("CARGO_HOME", &[".cargo"], &["bin"]) },
    Toolchain { caches: &["pkg/mod"], ..toolchain("GOPATH", &["go"], &["bin"]) },
    Toolchain { caches: &["ms-playwright"], ..toolchain("XDG_CACHE_HOME", &[".cache"], &[]) },
    toolchain("PYENV_ROOT", &[".pyenv"], &["bin", "libexec", "plugins/*", "pyenv.d", "shims", "version", "versions/*"]),
    toolchain("RBENV_ROOT", &[".rbenv"], &["bin", "libexec", "plugins/*", "rbenv.d", "shims", "version", "versions/*"]),
    toolchain("", &[".local/share/uv"], &["python/*", "tools/*"]),
    toolchain("UV_PYTHON_INSTALL_DIR", &[], &["./*"]),
    toolchain("PIPX_HOME", &[".local/share/pipx", ".local/pipx"], &["shared", "venvs/*"]),
    toolchain("ASDF_DATA_DIR", &[".asdf"], &["bin", "lib", "libexec", "installs/*/*", "plugins/*", "shims", "../.tool-versions"]),
    toolchain("MISE_DATA_DIR", &[".local/share/mise"], &["installs/*/*", "shims"]),
    toolchain("SDKMAN_DIR", &[".sdkman"], &["candidates/*/*"]),
    toolchain("HOMEBREW_PREFIX", &["/home/linuxbrew/.linuxbrew", ".linuxbrew"], &[
        "bin", "sbin", "lib", "libexec", "include", "share", "opt", "Cellar", "Homebrew/bin", "Homebrew/Library",
        "etc/ca-certificates", "etc/fonts", "etc/openssl@3/cert.pem", "etc/openssl@3/openssl.cnf",
    ]),
    toolchain("", &["."], &[".nix-profile", ".local/state/nix/profile"]),
];

/// Where tools keep tokens and history within an installation.
const TOKEN_PLACES: [&str; 12] = [
    "etc/npmrc",
    "etc/pip.conf",
    "lib/node_modules/npm/npmrc",
    "pip.conf",
    "condarc",
    "condarc.d",
    "pkgs",
    "conda-meta/history",
    "conda-meta/state",
    "conf/settings.xml",
    "uv-receipt.toml",
    "pipx_metadata.json",
];

/// Returns the variables that tell the tools inside where they are.
pub fn add_all(view: &mut View, user: &User) -> Vec<&'static str> {
    let mut variables = Vec::new();
    for toolchain in &TOOLCHAINS {
        let named = toolchain.variable.and_then(caller::path_from_env);
        // One with a cache keeps its default place, since it must be able to write beside that.
        if toolchain.caches.is_empty() {
            variables.extend(toolchain.variable);
        }
        let usual = toolchain.places.iter().map(|place| {
            match (
                place.strip_prefix(".local/share/"),
                caller::path_from_env("XDG_DATA_HOME"),
            ) {
                (Some(name), Some(data)) => data.join(name),
                _ => user.home.join(place),
            }
        });
        let Some(root) = named
            .into_iter()
            .chain(usual)
            .find_map(|place| view.reach(&place))
        else {
            continue;
        };
        view.keep_links(&root);
        if root.path != user.home && !toolchain.parts.is_empty() {
            view.trust.toolchains.push(root.path.clone());
        }
        toolchain
            .parts
            .iter()
            .for_each(|part| add_part(view, &root.path, part));
        for (cache, place) in toolchain.caches.iter().zip(toolchain.places) {
            let downloads = view.reach(&root.path.join(cache));
            // Another user's files could not be added to.
            if let Some(downloads) =
                downloads.filter(|it| it.is_directory() && it.stat.st_uid == user.uid)
            {
                add_cache(view, &user.home.join(place).join(cache), downloads.path);
            }
        }
    }
    variables
}

/// Go and Cargo keep git clones there, whose remotes may have a password in them.
fn add_cache(view: &mut View, destination: &Path, source: PathBuf) {
    let indexes = fs::read_dir(source.join("index"))
        .into_iter()
        .flatten()
        .flatten();
    let clones = indexes.map(|index| Path::new("index").join(index.file_name()).join(".git"));
    for clone in clones.chain(["cache/vcs".into()]) {
        if source.join(&clone).is_dir() {
            view.add(&destination.join(clone), Item::EMPTY);
        }
    }
    view.add(destination, Item::Cache(source));
}

fn add_part(view: &mut View, root: &Path, part: &str) {
    let holder = part.trim_end_matches("/*");
    let Some(reached) = view.reach(&root.join(holder)) else {
        return;
    };
    if view.show(&reached, TOOL) {
        cover_tokens_beneath(view, &reached.path, part.matches("/*").count());
    }
}

fn cover_tokens_beneath(view: &mut View, directory: &Path, depth: usize) {
    let Some(deeper) = depth.checked_sub(1) else {
        return;
    };
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let Some(reached) = view.reach(&entry.path()) else {
            continue;
        };
        if !reached.is_directory() {
            view.cover(&entry.path());
        } else if reached.path != entry.path() {
            // An alias, or an installation that lies elsewhere.
            if is_installation(&reached.path) {
                add_installation(view, &reached);
            }
        } else if deeper == 0 {
            cover_tokens(view, &reached.path);
        } else {
            cover_tokens_beneath(view, &reached.path, deeper);
        }
    }
}

/// Whether all of it is one piece of software: a virtual environment, conda, Python, Go or a JDK.
pub fn is_installation(directory: &Path) -> bool {
    let marks = [
        "pyvenv.cfg",
        "conda-meta",
        "bin/python3-config",
        "pkg/tool",
        "lib/modules",
    ];
    let has = |mark: &&str| fs::symlink_metadata(directory.join(mark)).is_ok();
    // A home, ~/.local or a project can hold one of these among much else.
    marks.iter().any(has)
        && !directory.ends_with(".local")
        && ![".local", ".ssh", ".git"].iter().any(has)
}

pub fn add_installation(view: &mut View, root: &Reached) {
    if view.show(root, TOOL) {
        cover_tokens(view, &root.path);
        cover_tokens_beneath(view, &root.path.join("envs"), 1);
    }
}

fn cover_tokens(view: &mut View, root: &Path) {
    let mut places: Vec<PathBuf> = Vec::new();
    for entry in fs::read_dir(root).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let is_private = || {
            entry
                .metadata()
                .is_ok_and(|found| found.is_file() && found.mode() & 0o115 == 0)
        };
        if (name.as_encoded_bytes().starts_with(b".") || suggests_a_secret(&name) || is_private())
            && name != "pyvenv.cfg"
        {
            places.push(entry.path());
        }
        let within = TOKEN_PLACES
            .iter()
            .map(Path::new)
            .filter(|place| place.starts_with(&name));
        places.extend(within.map(|place| root.join(place)));
    }
    places.iter().for_each(|place| view.cover(place));
}

pub fn suggests_a_secret(name: &std::ffi::OsStr) -> bool {
    const WORDS: [&str; 8] = [
        "token",
        "secret",
        "credential",
        "password",
        "history",
        "auth",
        ".env",
        ".key",
    ];
    let name = name.to_string_lossy().to_ascii_lowercase();
    WORDS.iter().any(|word| name.contains(word)) && !name.starts_with("author")
}
