//! Puts an overlay on the project, and closes every other way to it.

use anyhow::Result;

use crate::plan::{Access, Origin, Place, Remedy};
use crate::policy::entry::Entry;
use crate::policy::project::Found;
use crate::policy::{Policy, Protection, Survey};

pub struct Rule;

impl Protection for Rule {
    fn tighten(
        &self,
        survey: &Survey,
        ruled: &mut [(Entry, Place)],
        policy: &mut Policy,
    ) -> Result<()> {
        let settings = &policy.settings;
        let (
            Some(Found {
                path,
                source: Some(project),
                ..
            }),
            true,
        ) = (survey.project, settings.is_ephemeral())
        else {
            return Ok(());
        };
        let limit = if settings.hide_secrets {
            Access::Hidden
        } else {
            Access::ReadOnly
        };
        for (entry, place) in ruled {
            let Some(source) = &entry.source else {
                continue;
            };
            let overlaps =
                source.path.starts_with(&project.path) || project.path.starts_with(&source.path);
            let is_unscanned = settings.hide_secrets
                && entry.origin == Origin::Host
                && place.path.starts_with(path);
            if entry.is_project {
                entry.planned.overlay = true;
                place.reason = "the project; changes are kept apart until they are applied".into();
            } else if place.access > limit
                && (overlaps || (is_unscanned && !entry.is_named_writable))
            {
                let remedy = (!overlaps).then(|| Remedy::writable(&place.path));
                *place = entry
                    .place("it would go round the ephemeral project")
                    .limited_to(limit, remedy);
            }
        }
        Ok(())
    }
}
