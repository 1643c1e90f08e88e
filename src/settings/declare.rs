//! What a declaration of a setting consists of. The settings themselves are in `table.rs`.

use std::collections::HashSet;
use std::hash::Hash;
use std::path::PathBuf;

use anyhow::Result;
use oci_spec::runtime::Capability;

use super::value::Value;

/// What a layer's value does to the value of the layers before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Merge {
    Replace,
    Add,
}

/// One row of the table, with its type erased. `S` is the structure that holds the values.
pub struct Setting<S> {
    pub key: &'static str,
    pub help: &'static str,
    pub merge: Merge,
    /// Whether some value asks for no more than the profile `off` gives.
    pub(super) has_value_when_off: fn() -> bool,
    pub(super) set: fn(&mut S, &Value) -> Result<()>,
    pub(super) is_looser: fn(&S, &S) -> bool,
    pub(super) entries: fn(&S) -> Option<Vec<String>>,
}

/// One setting's values in two sets of settings, for deciding whether the new one allows more.
pub(super) struct Change<'a, T, S> {
    pub new: &'a T,
    pub old: &'a T,
    pub new_settings: &'a S,
    pub old_settings: &'a S,
}

impl<T, S> Change<'_, T, S> {
    /// Gives the closures of the table the type of their argument.
    pub fn judge(self, is_looser: impl FnOnce(Self) -> bool) -> bool {
        is_looser(self)
    }
}

impl<T: PartialOrd, S> Change<'_, T, S> {
    pub fn rises(&self) -> bool {
        self.new > self.old
    }

    pub fn falls(&self) -> bool {
        self.new < self.old
    }
}

impl<T: Eq + Hash, S> Change<'_, Vec<T>, S> {
    pub fn gains_entries(&self) -> bool {
        has_more(self.new, self.old)
    }

    pub fn loses_entries(&self) -> bool {
        has_more(self.old, self.new)
    }
}

fn has_more<T: Eq + Hash>(list: &[T], than: &[T]) -> bool {
    let than: HashSet<&T> = than.iter().collect();
    list.iter().any(|entry| !than.contains(entry))
}

/// The type of a setting's value.
pub(super) trait Stored {
    /// A list's entries as a user would write them.
    fn entries(&self) -> Option<Vec<String>> {
        None
    }
}

impl Stored for bool {}
impl<T> Stored for Option<T> {}

impl Stored for Vec<String> {
    fn entries(&self) -> Option<Vec<String>> {
        Some(self.clone())
    }
}

impl Stored for Vec<PathBuf> {
    fn entries(&self) -> Option<Vec<String>> {
        Some(self.iter().map(|it| it.display().to_string()).collect())
    }
}

impl Stored for Vec<Capability> {
    fn entries(&self) -> Option<Vec<String>> {
        Some(self.iter().map(ToString::to_string).collect())
    }
}

/// Defines `Settings` and `SETTINGS` from one list. A declaration that lacks a part matches no rule.
macro_rules! settings {
    (@Replace $stored:expr, $new:expr) => { $stored = $new };
    (@Add $stored:expr, $new:expr) => { $stored.extend($new) };
    (
        derived { $($(#[$attribute:meta])* $derived:ident: $derived_type:ty,)* }
        $(
            #[doc = $help:literal]
            $key:literal => $field:ident: $type:ty {
                read: $read:expr,
                merge: $merge:ident,
                looser: $looser:expr,
                off: $off:expr,
            }
        )*
    ) => {
        /// A stored container may be older than a setting, so a missing one takes its default.
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        pub struct Settings {
            $($(#[$attribute])* pub $derived: $derived_type,)*
            $(#[doc = $help] pub $field: $type,)*
        }

        pub static SETTINGS: &[Setting<Settings>] = &[$(Setting {
            key: $key,
            help: $help.trim_ascii(),
            merge: Merge::$merge,
            has_value_when_off: || Option::<$type>::is_some(&$off),
            set: |settings, value| {
                let read: fn(&Value) -> anyhow::Result<$type> = $read;
                settings!(@$merge settings.$field, read(value)?);
                Ok(())
            },
            is_looser: |new_settings, old_settings| {
                let (new, old) = (&new_settings.$field, &old_settings.$field);
                Change { new, old, new_settings, old_settings }.judge($looser)
            },
            entries: |settings| Stored::entries(&settings.$field),
        },)*];

        impl Settings {
            /// What a container under the profile `off` has, as far as settings can say it.
            pub fn unconfined() -> Self {
                let mut settings = Self::default();
                $(if let Some(value) = $off {
                    settings.$field = value;
                })*
                settings
            }
        }
    };
}
pub(super) use settings;
