//! The container that a question is about, whether it still exists or only its record does.

use std::path::Path;

use anyhow::{Context, Result, bail};
use oci_spec::runtime::Capability;

use super::view::View;
use crate::plan::Hardening;
use crate::policy::Policy;
use crate::runtime::state::report::Record;
use crate::runtime::state::{Container, Missing};
use crate::support::caller;

pub struct Subject {
    pub record: Record,
    pub policy: Policy,
    /// `None` once it is deleted.
    pub container: Option<Container>,
    pub(super) view: View,
}

impl Subject {
    /// By the start of its id, under any engine.
    pub fn find(root: &Path, prefix: &str) -> Result<Self> {
        let container = match Container::find(root, prefix) {
            Err(failure) if failure.is::<Missing>() => None,
            found => Some(found?),
        };
        let record = match &container {
            Some(container) => Record::of(container)?.with_context(|| {
                format!(
                    "container {prefix} runs under the profile off: only the engine's own limits apply"
                )
            })?,
            None => match Record::find(prefix)? {
                Some(record) => record,
                None => bail!(
                    "no container or report has an id that starts with {prefix}; give the id that \
                     the engine shows, not the name, and ask as {}",
                    if caller::is_root() {
                        "the user whose container it is, if it is rootless"
                    } else {
                        "root, unless the container is rootless"
                    }
                ),
            },
        };
        let policy: Policy = serde_json::from_str(record.policy.get())?;
        Ok(Self {
            view: View::of(record.first_process.clone(), container.as_ref())?,
            record,
            policy,
            container,
        })
    }

    pub(super) fn granted(&self) -> Result<Vec<Capability>> {
        Ok(serde_json::from_str(
            self.record.granted_capabilities.get(),
        )?)
    }

    /// `None` if it had a seccomp file of its own, which no record keeps.
    pub(super) fn hardening(&self) -> Result<Option<Hardening>> {
        match &self.container {
            Some(container) if !container.is_removed() => container.hardening(),
            _ if self.has_own_seccomp() => Ok(None),
            _ => Ok(Some(serde_json::from_value(serde_json::json!({
                "policy": self.policy,
                "granted": self.granted()?,
            }))?)),
        }
    }

    pub(super) fn has_own_seccomp(&self) -> bool {
        Path::new(&self.policy.settings.seccomp).is_absolute()
    }

    /// Such as `running`, or `deleted`.
    pub fn status(&self) -> Result<String> {
        Ok(match &self.container {
            Some(container) => container.status()?.to_string(),
            None => "deleted".into(),
        })
    }
}
