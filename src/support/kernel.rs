//! The running kernel's version, and the sysctls by which it restricts user namespaces.

use std::fs;

use serde::{Deserialize, Serialize};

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
