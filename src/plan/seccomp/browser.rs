//! Whether a browser can build its sandbox under a filter.

use anyhow::Result;
use libc::{CLONE_NEWIPC, CLONE_NEWNET, CLONE_NEWPID, CLONE_NEWUSER, SIGCHLD};
use oci_spec::runtime::LinuxSeccomp;

use super::calls::Call;
use super::layers::Layers;
use super::rules::Rules;
use super::{Abi, Filter, Hardening, Kept, Verdict};

const CLONE: Call = Call::named("clone");
const CLONE3: Call = Call::named("clone3");

/// The calls, with their first argument, that Chromium and Firefox make on the way into a sandbox.
const NEEDED: [(Call, i32); 9] = [
    (CLONE, CLONE_NEWUSER | SIGCHLD),
    (CLONE, CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET | SIGCHLD),
    (CLONE, CLONE_NEWUSER | CLONE_NEWIPC | CLONE_NEWNET | SIGCHLD),
    (CLONE3, 0),
    (Call::named("unshare"), CLONE_NEWUSER),
    (Call::named("chroot"), 0),
    (Call::named("capset"), 0),
    (Call::named("prctl"), libc::PR_SET_NO_NEW_PRIVS),
    (Call::named("seccomp"), libc::SECCOMP_SET_MODE_FILTER as i32),
];

/// The calls of a browser's sandbox that each side of a filter denies.
#[derive(Debug, Default, PartialEq)]
pub struct BrowserDenials {
    pub ours: Vec<&'static str>,
    pub engine: Vec<&'static str>,
    /// Why the engine's profile did not yield.
    pub kept: Option<Kept>,
}

/// libc tries `clone3` first, and falls back to `clone` only on ENOSYS.
fn stops_browser(call: Call, verdict: Verdict) -> bool {
    verdict.denies() && (call, verdict) != (CLONE3, Verdict::ENOSYS)
}

impl BrowserDenials {
    /// `filter` is what `engine` and `ours` compile to.
    pub fn find(filter: &Filter, engine: Option<&LinuxSeccomp>, ours: &Hardening) -> Result<Self> {
        let mut denied = NEEDED
            .map(|(call, first)| (call, [first as u64, 0, 0, 0, 0, 0]))
            .to_vec();
        denied.retain(|&(call, args)| {
            let verdict = filter.verdict(call.name(), args);
            verdict.is_some_and(|verdict| stops_browser(call, verdict))
        });
        let mut denials = Self::default();
        if denied.is_empty() {
            return Ok(denials);
        }
        let layers = Layers::new(engine, Some(ours), Abi::NATIVE)?;
        for (call, args) in denied {
            let stops = |rules: &Option<Rules>| {
                let verdict = rules.as_ref().map(|rules| rules.verdict(call, args));
                verdict.is_some_and(|verdict| stops_browser(call, verdict))
            };
            let is_ours = stops(&layers.profile) || stops(&layers.guards);
            if is_ours {
                denials.ours.push(call.name());
            }
            // A profile that yields would leave this call to ours, if ours allowed it.
            if !is_ours || (layers.kept.is_some() && stops(&layers.engine)) {
                denials.engine.push(call.name());
            }
        }
        denials.ours.dedup();
        denials.engine.dedup();
        denials.kept = layers.kept;
        Ok(denials)
    }
}
