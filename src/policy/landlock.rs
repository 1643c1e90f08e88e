//! How much of Landlock the kernel lets a container have.

use std::path::Path;

use anyhow::{Result, ensure};

use super::{Host, Policy, image};
use crate::plan::{self, Key};
use crate::settings::Landlock;
use crate::spec::Config;
use crate::support::elf::Architecture;
use crate::support::kernel::KernelVersion;

pub fn decide(config: &Config, policy: &mut Policy, host: &dyn Host) -> Result<()> {
    let abi = host.landlock_abi();
    let wanted = policy.settings.landlock;
    let lack = match abi {
        plan::Landlock::OLDEST_ABI.. => None,
        1 => Some("this kernel's Landlock is too old (ABI 1)"),
        _ => Some("Landlock is not available"),
    };
    policy.plan.landlock.abi = abi;
    policy.plan.landlock.files = lack.is_none() && wanted != Landlock::Off;
    match lack {
        _ if wanted == Landlock::Off => {
            policy.plan.note(
                "Landlock",
                "none",
                "no file rules",
                "landlock = off: mounts alone confine",
            );
        }
        Some(lack) => {
            ensure!(
                wanted == Landlock::BestEffort,
                "{lack}; boot Linux 5.19 or later with landlock in its lsm= list, \
                 or set landlock = \"best-effort\" to confine by mounts alone"
            );
            policy
                .plan
                .notices
                .push(format!("{lack}; only mounts confine this container"));
            policy.plan.note("Landlock", "none", "no file rules", lack);
        }
        // These kernels open the host's emulator anew at each `execve`, and no rule can name it.
        None if host.kernel() < KernelVersion(6, 9) && needs_emulator(config, host) => {
            policy.plan.landlock.ignores_reading = true;
            policy.plan.note(
                "Landlock",
                "none",
                format!("ABI {abi}, on writing only"),
                "before Linux 6.9, rules on reading would deny the emulator of a foreign image",
            );
        }
        None => {
            let decision = policy.plan.note(
                "Landlock",
                "none",
                format!("ABI {abi}"),
                "a second layer behind the mounts",
            );
            decision.remedy = Some(Key::Landlock.to("off"));
        }
    }
    Ok(())
}

fn needs_emulator(config: &Config, host: &dyn Host) -> bool {
    let command = crate::spec::items(config.process.args()).iter();
    // An engine's init is native and comes first, and the command may be in a mount.
    let mut programs = command
        .take(3)
        .flat_map(|word| image::candidates(word, config));
    let is_foreign = |path: &Path| host.image_architecture(path) == Some(Architecture::Foreign);
    is_foreign(Path::new("/bin/sh")) || programs.any(|path| is_foreign(&path))
}
