//! The running kernel's version, its limits on user namespaces, and whether it audits.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::caller;

/// The major and the minor number.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct KernelVersion(pub u32, pub u32);

impl KernelVersion {
    /// Reads the start of a release such as `6.1.0-28-amd64`.
    pub fn parse(release: &str) -> Option<Self> {
        let mut numbers = release.split(|c: char| !c.is_ascii_digit());
        let mut next = || numbers.next()?.parse().ok();
        Some(Self(next()?, next()?))
    }

    pub fn running() -> Self {
        Self::parse(&rustix::system::uname().release().to_string_lossy()).unwrap_or_default()
    }
}

/// A sysctl whose value keeps ordinary users from the namespaces that a sandbox is made of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamespaceLimit {
    pub sysctl: String,
    /// A value that lifts the limit.
    lifted: String,
}

impl NamespaceLimit {
    pub fn find() -> Option<Self> {
        const SYSCTLS: [(&str, &str); 4] = [
            ("user.max_user_namespaces", "15000"),
            ("user.max_pid_namespaces", "15000"),
            ("user.max_net_namespaces", "15000"),
            ("kernel.unprivileged_userns_clone", "1"),
        ];
        let is_zero = |(name, _): &(&str, &str)| sysctl(name).as_deref() == Some("0");
        SYSCTLS
            .into_iter()
            .find(is_zero)
            .map(|(name, lifted)| Self {
                sysctl: name.into(),
                lifted: lifted.into(),
            })
    }

    pub fn remedy(&self) -> String {
        format!(
            "run `sudo sysctl {}={}`, and put that in /etc/sysctl.d to keep it",
            self.sysctl, self.lifted
        )
    }
}

pub fn sysctl(name: &str) -> Option<String> {
    let value = fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).ok()?;
    Some(value.trim().into())
}

/// Asking the kernel would start a kernel thread, so this looks for the usual two causes.
pub fn audit_is_on() -> bool {
    static ON: LazyLock<bool> = LazyLock::new(|| {
        let has_daemon = ["/run/auditd.pid", "/run/audit/auditd.pid"]
            .iter()
            .any(|path| Path::new(path).exists());
        (has_daemon || audits_since_boot()) && caller::is_root() && !caller::in_user_namespace()
    });
    *ON
}

fn audits_since_boot() -> bool {
    let mut line = [0; 4096];
    let read = File::open("/proc/cmdline").and_then(|mut file| file.read(&mut line));
    line[..read.unwrap_or(0)]
        .split(u8::is_ascii_whitespace)
        .any(|word| matches!(word, b"audit=1" | b"audit=on"))
}
