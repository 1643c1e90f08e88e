//! Owner mapping: root without capabilities cannot write what an ordinary user owns,
//! so that user's directories are mounted to look like its own.

use oci_spec::runtime::{Capability, LinuxIdMapping, LinuxIdMappingBuilder, LinuxNamespaceType};

use super::entry::Entry;
use super::facts::{Host, Source};
use super::{Policy, engine, privileges};
use crate::plan::{Access, Attempt, Confinement, Key, Origin, Place};
use crate::settings::MapOwner;
use crate::spec::mount::IdMap;
use crate::spec::{Config, Namespace, items, outside_id};

pub fn map(
    entry: &mut Entry,
    place: &Place,
    is_wanted: bool,
    config: &Config,
    policy: &mut Policy,
    host: &dyn Host,
) {
    let is_candidate = place.access == Access::Writable
        && matches!(entry.origin, Origin::Host | Origin::Volume)
        && entry.mount.id_map.is_none();
    let (true, Some(source)) = (is_candidate, &entry.source) else {
        return;
    };
    let user = config.process.user();
    // An ordinary user's sandbox can write what that user can, by any group or ACL.
    let is_the_caller = policy.settings.is_sandbox() && !host.can_map_ids();
    let notice =
        (entry.is_project && !is_the_caller && !can_write(source, config, policy)).then(|| {
            let remedy = if policy.settings.is_sandbox() {
                "an owner other than root, or on a filesystem that can map ids".into()
            } else if host.can_map_ids() {
                format!("--user {}:{}", source.uid, source.gid)
            } else {
                "--userns=keep-id, as its owner".into()
            };
            format!(
                "uid {} cannot write the project {}, which belongs to another; run with {remedy}",
                user.uid(),
                place.path.display()
            )
        });
    // Only `sandbox`, which chooses the inner user itself, may show root's files as that user's.
    let is_mappable_owner = source.uid != 0 || policy.settings.is_sandbox();
    if source.uid == user.uid() || !is_mappable_owner || !is_wanted {
        policy.plan.notices.extend(notice);
        return;
    }
    let is_mappable_group = source.gid != 0 || source.uid == 0 || user.gid() == 0;
    entry.mount.id_map = Some(IdMap {
        uids: swapped(source.uid, user.uid()),
        gids: swapped(source.gid, if is_mappable_group { user.gid() } else { 0 }),
        recursive: true,
    });
    entry.planned.owner_mapped = true;
    entry.planned.unmapped_notice = notice;
    policy.plan.seccomp.owns_roots_files |= source.uid == 0;
    let decision = policy.plan.note(
        &format!("owner of {}", place.path.display()),
        format!("{}:{}", source.uid, source.gid),
        format!("shown as {}:{}", user.uid(), user.gid()),
        "new files then belong to the owner; those of host root cannot be changed (EOVERFLOW)",
    );
    decision.remedy = Some(Key::MapOwner.to(false));
    decision.rests_on = Some(Attempt::OwnerMapping(place.path.clone()));
}

pub fn is_wanted(config: &Config, policy: &Policy, host: &dyn Host) -> bool {
    let is_possible = host.can_map_ids() && !config.has_namespace(LinuxNamespaceType::User);
    is_possible
        && match policy.settings.map_owner {
            MapOwner::Never => false,
            MapOwner::Always => true,
            // Mapping must give no more than the engine meant to: root that overrides permissions.
            MapOwner::Auto => {
                config.process.user().uid() == 0
                    && (!engine::is_kubernetes(config)
                        || privileges::granted(&config.process).contains(&Capability::DacOverride))
            }
        }
}

/// Shows `owner` as `user`. Other ids keep their numbers, but for root and the one displaced.
fn swapped(owner: u32, user: u32) -> Vec<LinuxIdMapping> {
    let range = |on_disk: u32, shown: u32, size: u32| {
        LinuxIdMappingBuilder::default()
            .container_id(on_disk)
            .host_id(shown)
            .size(size)
            .build()
            .ok()
    };
    let mut taken = [0, owner, user, u32::MAX];
    taken.sort_unstable();
    let gaps = taken.array_windows().filter(|[low, high]| high - low > 1);
    let unchanged = gaps.map(|[low, high]| range(low + 1, low + 1, high - low - 1));
    unchanged.chain([range(owner, user, 1)]).flatten().collect()
}

fn can_write(directory: &Source, config: &Config, policy: &Policy) -> bool {
    let ids_are_unknown = matches!(
        config.namespace(LinuxNamespaceType::User),
        Namespace::Joined(_)
    );
    let Source { mode, uid, gid, .. } = *directory;
    let write = rustix::fs::Access::WRITE_OK;
    ids_are_unknown || mode_lets(write, config, &policy.plan, mode, (uid, gid))
}

/// Whether a file of this mode and of these host ids lets the container's first process do what is `wanted`.
pub fn mode_lets(
    wanted: rustix::fs::Access,
    config: &Config,
    plan: &Confinement,
    mode: u32,
    (owner, group): (u32, u32),
) -> bool {
    let user = config.process.user();
    let mut groups = items(user.additional_gids())
        .iter()
        .copied()
        .chain([user.gid()]);
    let shift = if outside_id(user.uid(), config.linux.uid_mappings()) == owner {
        6
    } else if groups.any(|gid| outside_id(gid, config.linux.gid_mappings()) == group) {
        3
    } else {
        0
    };
    let overrides = user.uid() == 0 && plan.capabilities.contains(&Capability::DacOverride);
    (mode >> shift) & wanted.bits() == wanted.bits() || overrides
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(owner: u32, user: u32) -> Vec<(u32, u32, u32)> {
        let ranges = swapped(owner, user);
        ranges
            .iter()
            .map(|range| (range.container_id(), range.host_id(), range.size()))
            .collect()
    }

    #[test]
    fn the_owner_becomes_root_and_root_is_left_out() {
        assert_eq!(
            lines(1000, 0),
            [(1, 1, 999), (1001, 1001, u32::MAX - 1001), (1000, 0, 1)]
        );
    }

    #[test]
    fn the_displaced_id_is_left_out() {
        assert_eq!(lines(1, 3), [(2, 2, 1), (4, 4, u32::MAX - 4), (1, 3, 1)]);
    }
}
