//! Capabilities and seccomp.

use anyhow::{Result, ensure};
use oci_spec::runtime::{Capabilities, Capability, LinuxCapabilities, Process};

use super::engine::{self, DEFAULT_CAPABILITIES};
use super::{Host, Policy};
use crate::plan::seccomp::{self, Abi, Hardening};
use crate::plan::{Key, Seccomp};
use crate::settings::NetworkMode;
use crate::spec::{Config, items};
use crate::support::kernel::KernelVersion;

/// `--privileged` grants all there are: 38 on the oldest kernels that engines know.
const ALL_CAPABILITIES: usize = 38;

pub fn granted(process: &Process) -> Vec<Capability> {
    let sets = process.capabilities().iter();
    let sets = sets
        .flat_map(|sets| [sets.bounding(), sets.permitted()])
        .flatten();
    let mut granted: Vec<Capability> = sets.flatten().copied().collect();
    granted.sort_by_key(|capability| *capability as u8);
    granted.dedup();
    granted
}

fn names(capabilities: &[Capability]) -> String {
    if capabilities.is_empty() {
        return "none".into();
    }
    capabilities
        .iter()
        .map(Capability::to_string)
        .collect::<Vec<_>>()
        .join(", ")
}

pub fn decide(config: &Config, policy: &mut Policy, host: &dyn Host) -> Result<()> {
    let settings = &policy.settings;
    let granted = granted(&config.process);
    let file = settings.seccomp.file();
    policy.seccomp_file = file.map(|path| host.seccomp_file(path)).transpose()?;
    ensure!(
        granted.len() < ALL_CAPABILITIES || !items(config.linux.masked_paths()).is_empty(),
        "a privileged container gives control of the host and cannot be hardened; \
         remove --privileged (privileged: true), or use another runtime"
    );
    // With these the container could undo or go round the network rules.
    let filters_network = policy.plan.network.is_some();
    let is_kept = |capability: &Capability| {
        settings.capabilities.contains(capability)
            && !(filters_network && matches!(capability, Capability::NetAdmin | Capability::NetRaw))
    };
    let (kept, dropped): (Vec<_>, Vec<_>) = granted.iter().copied().partition(is_kept);

    policy.plan.seccomp = Seccomp {
        profile: settings.seccomp.clone(),
        allowed_calls: settings.allow_syscalls.clone(),
        allow_32bit: settings.allow_32bit,
        deny_setuid_files: !settings.setuid_files,
        // Before Linux 6.1, `fallocate` on tmpfs and overlayfs leaves the bit, and `mmap` fills the file.
        writes_clear_setuid: !kept.contains(&Capability::Fsetid)
            && host.kernel() >= KernelVersion(6, 1),
        engine_profile_is_custom: engine::says_seccomp_is_custom(config),
        ..Seccomp::default()
    };
    policy.plan.capabilities = kept.clone();
    policy.plan.granted_capabilities = granted.clone();

    if granted.contains(&Capability::NetAdmin) && settings.network == NetworkMode::Permissive {
        let admits_netfilter = |ours: Hardening| Ok(seccomp::admits_netfilter(&ours));
        ensure!(
            config.process.user().uid() == 0
                && kept.contains(&Capability::NetAdmin)
                && policy
                    .plan
                    .with_seccomp(policy.seccomp_file.as_ref(), admits_netfilter)?,
            "this container asks for NET_ADMIN, most likely to set a firewall, which would fail and \
             leave it open; set network = \"strict\" or \"offline\" to have the runtime enforce one, \
             or remove the capability"
        );
    }
    let added: Vec<_> = dropped
        .into_iter()
        .filter(|c| !DEFAULT_CAPABILITIES.contains(c))
        .collect();
    if !added.is_empty() {
        policy.plan.notices.push(format!(
            "dropped the added capabilities {}; only those in the `capabilities` setting are kept",
            names(&added)
        ));
    }
    let reason = "only those that both the engine and the `capabilities` setting name";
    policy
        .plan
        .note("capabilities", names(&granted), names(&kept), reason);

    let asked = config.process.no_new_privileges().unwrap_or(false);
    let reason = "no program gains privileges by being run";
    policy.plan.note(
        "no-new-privileges",
        if asked { "on" } else { "off" },
        "on",
        reason,
    );

    let ours = policy.settings.seccomp.clone();
    match config.linux.seccomp() {
        Some(_) => {
            let reason =
                "a call must pass both; a broad allow list yields what the browser's sandbox needs";
            policy.plan.note(
                "seccomp",
                "the engine's profile",
                format!("that and {ours}"),
                reason,
            )
        }
        None => policy.plan.note(
            "seccomp",
            "none",
            ours,
            "it applies whatever the engine sends",
        ),
    };
    if !policy.settings.allow_syscalls.is_empty() {
        let calls = policy.settings.allow_syscalls.join(", ");
        let reason = "allow_syscalls names them; the engine's profile must allow them too";
        policy.plan.note("further system calls", "", calls, reason);
    }
    if policy.settings.allow_32bit {
        if seccomp::admits(config.linux.seccomp().as_ref(), Abi::NATIVE.compat()) {
            policy.plan.note(
                "32-bit programs",
                "",
                "run, under the same rules",
                "allow_32bit is on",
            );
        } else {
            policy.plan.notices.push(format!(
                "allow_32bit has no effect, as the engine's seccomp profile does not list {}; add that to its architectures",
                Abi::NATIVE.compat().arch()
            ));
        }
    }
    if !policy.settings.setuid_files {
        let reason = "a set-uid file in the project would be one on the host; see setuid_files";
        policy
            .plan
            .note("set-uid files", "allowed", "cannot be made", reason)
            .remedy = Some(Key::SetuidFiles.to(true));
    }
    Ok(())
}

/// Writes all five sets, each cut down to `kept`.
pub fn limit(process: &mut Process, kept: &[Capability]) {
    let cut = |set: &Option<Capabilities>| -> Option<Capabilities> {
        Some(
            set.iter()
                .flatten()
                .filter(|held| kept.contains(held))
                .copied()
                .collect(),
        )
    };
    let limited = process.capabilities().as_ref().map(|sets| {
        let mut limited: LinuxCapabilities = sets.clone();
        limited
            .set_bounding(cut(sets.bounding()))
            .set_effective(cut(sets.effective()))
            .set_permitted(cut(sets.permitted()))
            .set_inheritable(cut(sets.inheritable()))
            .set_ambient(cut(sets.ambient()));
        limited
    });
    process
        .set_capabilities(limited)
        .set_no_new_privileges(Some(true));
}
