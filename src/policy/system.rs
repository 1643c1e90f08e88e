//! The directories that belong to the system, and so can be neither a project nor a home.

use std::path::Path;

pub fn is_system_directory(path: &Path) -> bool {
    const EXACTLY: [&str; 11] = [
        "/",
        "/home",
        "/opt",
        "/usr",
        "/usr/local",
        "/usr/local/lib",
        "/usr/local/share",
        "/usr/share",
        "/usr/include",
        "/var",
        "/var/lib",
    ];
    const WITH_ALL_BENEATH: [&str; 16] = [
        "/bin",
        "/boot",
        "/dev",
        "/etc",
        "/lib",
        "/lib64",
        "/proc",
        "/sbin",
        "/sys",
        "/usr/bin",
        "/usr/lib",
        "/usr/lib64",
        "/usr/libexec",
        "/usr/local/bin",
        "/usr/local/sbin",
        "/usr/sbin",
    ];
    EXACTLY.iter().any(|system| path == Path::new(system))
        || WITH_ALL_BENEATH
            .iter()
            .any(|system| path.starts_with(system))
}
