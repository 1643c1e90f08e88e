//! What only the first process does: it makes the namespaces and the file tree.

use anyhow::{Context, Result};
use oci_spec::runtime::{ContainerState, LinuxNamespaceType};

use super::procfs::Procfs;
use super::rootfs::{self, Root, Rootfs};
use super::{First, Init, console, identity, namespaces, network, own_state};
use crate::plan::{Attempt, CarriedOut, Plan};
use crate::runtime::hooks;
use crate::runtime::message::Message;
use crate::spec::{Namespace, items, non_empty};
use crate::support::channel::Channel;

pub fn build_container(
    init: &Init,
    first: &First,
    runtime: &Channel,
) -> Result<(Root, CarriedOut)> {
    let (plan, config) = (init.plan, &init.plan.spec);
    // Here and not in the clone, so that the runtime can do its part meanwhile.
    namespaces::unshare(config, runtime)?;
    if first.new_keyring {
        identity::join_keyring(init)?;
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
    let mut rootfs = Rootfs::build(plan, first, runtime, enter_network)?;
    if first.pauses_when_mounted {
        runtime.ask(&Message::Mounted, None)?;
    }
    let create_hooks = items(config.hooks.create_container());
    if !create_hooks.is_empty() {
        nix::unistd::fchdir(&rootfs.root)?;
        let state = own_state(init, ContainerState::Creating);
        hooks::run(
            "createContainer",
            create_hooks,
            &state,
            hooks::Options::default(),
        )?;
    }
    rootfs.enter()?;

    // These write to the tree, so they come before it is locked.
    let cwd = init.process().cwd();
    let made = rootfs.root.ensure(cwd, true);
    made.with_context(|| format!("create the working directory {}", cwd.display()))?;
    console::connect(init, &rootfs.root, runtime)?;
    set_sysctls(plan, &rootfs.root, &mut rootfs.carried_out)?;
    let (root, mut record) = rootfs.lock()?;
    let rest = plan.confinement.steps.iter().skip(record.steps.len());
    rootfs::finish(rest, &root, init, &mut record)?;
    Ok((root, record))
}

fn set_sysctls(plan: &Plan, root: &Root, record: &mut CarriedOut) -> Result<()> {
    let procfs = Procfs::new(root);
    for (name, value) in &plan.confinement.optional_sysctls {
        // The kernel refuses them in a namespace that another user namespace owns.
        if procfs.set_sysctl(name, value).is_err() {
            record.failed.push(Attempt::OptionalSysctls);
        }
    }
    for (name, value) in plan.spec.linux.sysctl().iter().flatten() {
        procfs
            .set_sysctl(name, value)
            .with_context(|| format!("set the sysctl {name}"))?;
    }
    Ok(())
}
