//! What only the first process does: it makes the namespaces and the file tree.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use oci_spec::runtime::{ContainerState, LinuxNamespaceType};

use super::procfs::Procfs;
use super::{First, Steps, console, identity, namespaces, network, own_state};
use crate::runtime::child::rootfs::mask::Masks;
use crate::runtime::child::rootfs::{Rootfs, target};
use crate::runtime::hooks;
use crate::spec::{Namespace, items, non_empty};
use crate::support::channel::{Channel, Message};

/// Returns the new root, and the notices that came up on the way.
pub fn build_container(
    steps: &Steps,
    first: &First,
    runtime: &Channel,
) -> Result<(OwnedFd, Vec<String>)> {
    let Steps {
        config,
        policy,
        plan,
        ..
    } = *steps;

    // Here and not in the clone, so that the runtime can do its part meanwhile.
    namespaces::unshare(config, runtime)?;
    if first.new_keyring {
        identity::join_keyring(steps)?;
    }
    if let Some(name) = non_empty(&config.hostname) {
        rustix::system::sethostname(name.as_bytes()).context("set the hostname")?;
    }
    if let Some(name) = non_empty(&config.domainname) {
        rustix::system::setdomainname(name.as_bytes()).context("set the domain name")?;
    }

    let enter_network = || match first.network {
        Some(awaited) => awaited.join(),
        None if config.namespace(LinuxNamespaceType::Network) == Namespace::New => network::make(),
        None => Ok(()),
    };
    let mut rootfs = Rootfs::build(first.blueprint, runtime, enter_network)?;
    if first.pauses_when_mounted {
        runtime.ask(&Message::Mounted, None)?;
    }
    let create_hooks = items(config.hooks.create_container());
    if !create_hooks.is_empty() {
        nix::unistd::fchdir(&rootfs.root)?;
        let state = own_state(steps, ContainerState::Creating);
        hooks::run(
            "createContainer",
            create_hooks,
            &state,
            hooks::Setting::default(),
        )?;
    }
    rootfs.enter()?;

    // These write to the tree, so they come before it is locked.
    let cwd = plan.process.cwd();
    target::ensure(&rootfs.root, cwd, true)
        .with_context(|| format!("create the working directory {}", cwd.display()))?;
    identity::make_scratch_home(&rootfs.root, plan, runtime)?;
    console::connect(steps, &rootfs.root, runtime)?;
    set_sysctls(steps, &rootfs.root)?;
    rootfs.lock()?;

    let mut masks = Masks::new(&rootfs.root, config);
    masks.apply_specs(|_| true)?;
    if let Some(policy) = policy {
        let mut covered = BTreeSet::new();
        for path in &policy.hidden {
            if masks.hide(path)? {
                covered.insert(path.clone());
            }
        }
        rootfs.notices.extend(policy.notice_of_uncovered(&covered));
    }
    // The policy has pinned what lies above its own.
    for path in &plan.terms.hidden {
        if masks.hide(path)? {
            masks.pin_above(path)?;
        }
    }
    drop(masks);
    Ok((rootfs.root, rootfs.notices))
}

fn set_sysctls(steps: &Steps, root: &OwnedFd) -> Result<()> {
    let procfs = Procfs::new(root);
    for (name, value) in steps
        .policy
        .iter()
        .flat_map(|policy| &policy.optional_sysctls)
    {
        // Refused in a namespace that another user namespace owns, which only costs a convenience.
        let _ = procfs.set_sysctl(name, value);
    }
    let mut asked = steps.config.linux.sysctl().iter().flatten();
    asked.try_for_each(|(name, value)| {
        procfs
            .set_sysctl(name, value)
            .with_context(|| format!("set the sysctl {name}"))
    })
}
