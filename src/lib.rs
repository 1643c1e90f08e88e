//! An OCI runtime that hardens every container it starts.
//!
//! The flow is one-way: `cli` → `spec` and `settings` → `policy` → `plan` → `runtime`.

mod cli;
mod inspect;
mod plan;
mod policy;
mod protect;
mod runtime;
mod settings;
mod setup;
mod spec;
mod supervisor;
mod support;
mod sys;

pub use cli::main;

const NAME: &str = "construct-runc";

/// What the tests call, which is no interface for others. All else is private, so that the compiler
/// finds dead code.
#[doc(hidden)]
pub mod tested {
    pub mod audit {
        pub use crate::inspect::audit::{Record, Tally};
        pub use crate::runtime::state::audit::Mark;
    }
    pub mod plan {
        pub use crate::inspect::summary::Summary;
        pub use crate::plan::{
            Access, Action, Confinement, Grant, Key, MountPlan, Origin, Place, Plan,
        };
        pub use crate::plan::{browser::Obstacle, git::GitScan};
    }
    pub mod seccomp {
        pub use crate::plan::seccomp::{
            Abi, BUILTIN_PROFILES, BrowserDenials, Filter, Hardening, Kept, Profile, ProfileName,
            Verdict, admits_netfilter, explain, features, is_call, run,
        };
        pub use crate::runtime::parent::seccomp_agent::send_listener;
    }
    pub mod policy {
        pub use crate::policy::facts::{ImageFile, Kind, Source};
        pub use crate::policy::{Host, decide, granted_capabilities, host::Machine, plan_exec};
        pub use crate::protect::git::{config as git_config, rule::Repositories};
        pub use crate::protect::rules;
    }
    pub mod ephemeral {
        pub use crate::protect::ephemeral::{
            Applied, Obstacle, Overlay, OverlayOptions, Review, Selection, Set, Store,
        };
    }
    pub mod network {
        pub use crate::plan::network::{Mode, Rules};
        pub use crate::protect::network::inspect::{Inspector, MAX_HEAD, Step};
        pub use crate::protect::network::{Answer, query::PASS_OFFSET, query::Query};
    }
    pub mod secrets {
        pub use crate::protect::secrets::{
            Format, MAX_TEXT_BYTES, MaskStyle, Masker, Options, PLACEHOLDER, Reason, Scan, in_file,
        };
    }
    pub mod runtime {
        pub use crate::runtime::{cgroup::parse_property, state::Container};
    }
    pub mod settings {
        pub use crate::settings::{
            Choice, ConfigFile, Merge, NetworkMode, OtherMounts, SETTINGS, Settings, Value, resolve,
        };
    }
    pub mod install {
        pub use crate::setup::install::{Change, Edits, Engine, NAMES, Site};
    }
    pub mod spec {
        pub use crate::spec::{
            Config, Mount, Namespace, example, items, lenient, notation, process,
        };
    }
    pub mod support {
        pub use crate::support::apparmor::{Examined, StandIn};
        pub use crate::support::files::{FileId, clean, handle};
        pub use crate::support::kernel::{KernelVersion, NamespaceLimit};
        pub use crate::support::{caller::in_user_namespace, elf::Architecture};
    }
}
