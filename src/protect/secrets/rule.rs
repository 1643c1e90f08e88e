//! Masks the environment, and hides the mounts that hold credentials.

use anyhow::{Result, bail, ensure};
use oci_spec::runtime::Process;

use crate::plan::secrets::Masker;
use crate::plan::{Access, IfAbsent, Origin, Place, Plan, Remedy};
use crate::policy::entry::{CREDENTIAL_STORES, Entry};
use crate::policy::{Host, Policy, Protection, Survey};
use crate::spec::Config;

pub struct Rule;

fn mask_environment(process: &mut Process, masker: &Masker) {
    masker.mask_env(process.env_mut().get_or_insert_default());
}

impl Protection for Rule {
    fn begin(&self, spec: &mut Config, policy: &mut Policy, _: &dyn Host) -> Result<()> {
        if policy.settings.hide_secrets {
            let masker = Masker::new(policy.settings.secrets_options())?;
            mask_environment(&mut spec.process, policy.masker.insert(masker));
        }
        Ok(())
    }

    fn judge(&self, entry: &Entry, policy: &mut Policy) -> Option<Place> {
        const REASON: &str = "it holds credentials, and hide_secrets is on";
        if !policy.settings.hide_secrets || entry.origin == Origin::Tmpfs || entry.is_named_writable
        {
            return None;
        }
        let destination = &entry.mount.destination;
        if entry.holds_credentials() {
            return Some(
                entry
                    .place(REASON)
                    .limited_to(Access::Hidden, Remedy::writable(destination)),
            );
        }
        if entry.source.is_some() && entry.is_directory() {
            for store in CREDENTIAL_STORES {
                policy
                    .hidden
                    .entry(destination.join(store))
                    .or_insert((REASON, IfAbsent::Ignore));
            }
        }
        None
    }

    fn tighten(
        &self,
        survey: &Survey,
        _: &mut [(Entry, Place)],
        policy: &mut Policy,
    ) -> Result<()> {
        let is_unscanned = |entry: &&Entry| {
            entry.origin == Origin::Host && entry.is_directory() && !entry.holds_credentials()
        };
        match survey.project {
            _ if !policy.settings.hide_secrets => {}
            Some(project) => ensure!(
                project.source.is_some(),
                "hide_secrets needs a project mounted from the host or a volume, and this one is in the image"
            ),
            // Without a project nothing is redacted, though one of the mounts was surely meant to be.
            None => {
                if let Some(entry) = survey.entries.iter().find(is_unscanned) {
                    let path = entry.mount.destination.display();
                    bail!(
                        "hide_secrets redacts the project, and none was found; \
                     make {path} the working directory, or set project={path}"
                    );
                }
            }
        }
        Ok(())
    }

    fn on_exec(&self, process: &mut Process, plan: &Plan) {
        if let Some(masker) = &plan.masker {
            mask_environment(process, masker);
        }
    }
}
