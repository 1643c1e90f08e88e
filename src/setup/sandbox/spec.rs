//! Writes a view down as a spec, and makes the links and mount points that it needs.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::stat::{Mode, umask};
use serde_json::{Value, json};

use super::bundle::Bundle;
use super::home::Home;
use super::system::HOSTNAME;
use super::user::User;
use super::view::{Item, View};
use crate::plan::{Access, Origin};
use crate::settings::{Provided, Settings};
use crate::spec::{self, Config, Mount};
use crate::support::files;

const COVER: Provided = Provided {
    origin: Origin::Image,
    access: Access::ReadOnly,
    reason: "it may hold a credential, so an empty one stands in",
};
const CACHE: Provided = Provided {
    origin: Origin::Volume,
    access: Access::Writable,
    reason: "a private copy of your cache, in memory",
};
/// A tmpfs for what is written to the caches. Overlayfs needs it at a path.
const LAYERS: &str = "/run/caches";

pub struct Draft<'a> {
    pub view: &'a View,
    pub bundle: &'a Bundle,
    pub user: &'a User,
    pub has_hosts_network: bool,
}

fn bind(source: &Path, destination: &Path, is_writable: bool) -> Mount {
    let options = ["rbind", "rnodev", if is_writable { "rbind" } else { "rro" }];
    Mount::with_options("bind", source, destination, &options)
}

/// Returns the caller's mask, and puts one in its place under which the inner user can read what we make.
pub fn replace_umask() -> u32 {
    umask(Mode::from_bits_truncate(0o022)).bits()
}

impl Draft<'_> {
    /// Where a path of the container is before anything is mounted.
    pub fn in_rootfs(bundle: &Bundle, path: &Path) -> PathBuf {
        bundle.rootfs().join(path.strip_prefix("/").unwrap_or(path))
    }

    fn tmpfs(&self, destination: &Path, options: &str) -> Mount {
        let User { uid, gid, .. } = self.user;
        let options = format!("nosuid,nodev,uid={uid},gid={gid},{options}");
        Mount::tmpfs(destination, &options.split(',').collect::<Vec<_>>())
    }

    /// `home` is the directory that becomes the home. If it `lasts`, anything may be in the way there.
    pub fn furnish(&self, home: &Home, lasts: bool) -> Result<()> {
        for (path, target) in self.view.missing_links() {
            let make = || -> Result<()> {
                if let Ok(within) = path.strip_prefix(&self.user.home) {
                    return Ok(home.link(within, target)?);
                }
                let link = Self::in_rootfs(self.bundle, path);
                fs::create_dir_all(link.parent().unwrap_or(&link))?;
                Ok(symlink(target, link)?)
            };
            make().with_context(|| format!("make the link {}", path.display()))?;
        }
        // The runtime would make mount points itself, but as root they would not be the user's.
        if !lasts && self.user.is_the_caller {
            return Ok(());
        }
        for (destination, item) in &self.view.items {
            let above = destination
                .ancestors()
                .skip(1)
                .find(|it| self.view.items.contains_key(*it));
            let (true, Ok(within)) = (
                above == Some(&self.user.home),
                destination.strip_prefix(&self.user.home),
            ) else {
                continue;
            };
            let made = match item {
                Item::System(source) | Item::Bind { source, .. } if !source.is_dir() => {
                    home.touch(within)
                }
                _ => home.directory(within).map(drop).map_err(Into::into),
            };
            made.with_context(|| format!("make room for {}", destination.display()))?;
        }
        Ok(())
    }

    /// Also tells `settings` what each mount is.
    fn mounts(&self, settings: &mut Settings) -> Result<Vec<Mount>> {
        let (mut mounts, mut caches) = (Vec::new(), 0);
        let mut empty: BTreeMap<bool, PathBuf> = BTreeMap::new();
        for (destination, item) in &self.view.items {
            let (mount, terms) = match item {
                Item::System(source) => {
                    settings.system_mounts.push(destination.clone());
                    (bind(source, destination, false), None)
                }
                Item::Tmpfs(options) => (self.tmpfs(destination, options), None),
                Item::Bind {
                    source,
                    is_writable,
                    terms,
                } => (bind(source, destination, *is_writable), *terms),
                // A program that is shown lies within it, so it is that program's own directory.
                Item::Cover { .. } if self.view.holds_items(destination) => continue,
                Item::Cover { is_directory } => {
                    if !empty.contains_key(is_directory) {
                        let made = if *is_directory {
                            self.bundle.directory("nothing")
                        } else {
                            self.bundle.write("empty", b"")
                        };
                        empty.insert(*is_directory, made?);
                    }
                    (bind(&empty[is_directory], destination, false), Some(COVER))
                }
                Item::Cache(lower) => {
                    caches += 1;
                    (self.overlay(lower, destination, caches)?, Some(CACHE))
                }
            };
            mounts.push(mount);
            settings
                .provided
                .extend(terms.map(|terms| (destination.clone(), terms)));
        }
        if caches > 0 {
            mounts.insert(0, self.tmpfs(Path::new(LAYERS), "tmpcopyup,mode=700"));
        }
        Ok(mounts)
    }

    fn overlay(&self, lower: &Path, destination: &Path, number: usize) -> Result<Mount> {
        let escaped = |path: &Path| {
            path.to_string_lossy()
                .replace('\\', "\\\\")
                .replace(',', "\\,")
                .replace(':', "\\:")
        };
        let mut options = vec![
            "nosuid".into(),
            "nodev".into(),
            format!("lowerdir={}", escaped(lower)),
        ];
        for kind in ["upper", "work"] {
            let layer =
                Self::in_rootfs(self.bundle, Path::new(LAYERS)).join(format!("{kind}{number}"));
            fs::create_dir_all(&layer)?;
            fs::set_permissions(&layer, fs::Permissions::from_mode(0o755))?;
            self.user.give(files::handle(&layer)?, "")?;
            options.push(format!("{kind}dir={}", escaped(&layer)));
        }
        options.extend(self.user.is_the_caller.then(|| "userxattr".into()));
        let options: Vec<&str> = options.iter().map(String::as_str).collect();
        Ok(Mount::with_options(
            "overlay",
            Path::new("overlay"),
            destination,
            &options,
        ))
    }

    pub fn config(&self, process: Value, settings: &mut Settings) -> Result<Config> {
        let user = self.user;
        let mut spec = spec::example(user.is_the_caller);
        spec["process"] = process;
        spec["hostname"] = HOSTNAME.into();
        if let Some(standard) = spec["mounts"].as_array_mut() {
            standard.retain(|mount| mount["type"] != "cgroup" && mount["destination"] != "/sys");
            standard.push(json!({"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["nosuid", "noexec", "nodev", "ro"]}));
        }
        let optional = [
            ("network", !self.has_hosts_network),
            ("user", user.is_the_caller),
        ];
        let optional = optional
            .into_iter()
            .filter_map(|(kind, wanted)| wanted.then_some(kind));
        let kinds = ["pid", "ipc", "uts", "mount", "cgroup"]
            .into_iter()
            .chain(optional);
        spec["linux"]["namespaces"] = kinds.map(|kind| json!({"type": kind})).collect();
        // It makes no device nodes, and its mounts let none work, so it needs no cgroup's rules.
        spec["linux"]["resources"] = Value::Null;
        if user.is_the_caller {
            spec["linux"]["uidMappings"][0]["containerID"] = user.uid.into();
            spec["linux"]["gidMappings"][0]["containerID"] = user.gid.into();
        }
        let mut config = Config::new(serde_json::from_value(spec)?, &self.bundle.path)?;
        config.mounts.append(&mut self.mounts(settings)?);
        Ok(config)
    }
}
