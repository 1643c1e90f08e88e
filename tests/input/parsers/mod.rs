//! For each parser that we wrote: valid input, and what must hold for any input.

mod audit;
mod cgroup;
mod git;
mod install;
pub mod mutate;
mod network;
mod seccomp;
mod secrets;
pub mod settings;
mod spec;

pub struct Parser {
    pub name: &'static str,
    pub examples: fn() -> Vec<Vec<u8>>,
    /// Panics if a promise is broken, and tells whether the input was accepted.
    pub check: fn(&[u8]) -> bool,
}

#[rustfmt::skip]
pub const PARSERS: &[Parser] = &[
    Parser { name: "spec", examples: spec::examples, check: spec::check },
    Parser { name: "settings", examples: settings::examples, check: settings::check },
    Parser { name: "seccomp", examples: seccomp::examples, check: seccomp::check },
    Parser { name: "git", examples: git::examples, check: git::check },
    Parser { name: "secrets", examples: secrets::examples, check: secrets::check },
    Parser { name: "stream", examples: network::streams, check: network::check_stream },
    Parser { name: "dns", examples: network::messages, check: network::check_message },
    Parser { name: "rules", examples: network::entries, check: network::check_entries },
    Parser { name: "audit", examples: audit::examples, check: audit::check },
    Parser { name: "install", examples: install::examples, check: install::check },
    Parser { name: "systemd", examples: cgroup::properties, check: cgroup::check_property },
    Parser { name: "notation", examples: cgroup::notations, check: cgroup::check_notation },
];

fn texts(all: &[&str]) -> Vec<Vec<u8>> {
    all.iter().map(|text| text.as_bytes().into()).collect()
}
