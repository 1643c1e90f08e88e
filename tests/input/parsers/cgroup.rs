//! systemd's properties in annotations, and sizes, durations and CPU lists.

use construct_runc::tested::runtime::parse_property;
use construct_runc::tested::spec::notation::{parse_cpu_list, parse_duration, parse_size};

pub fn properties() -> Vec<Vec<u8>> {
    super::texts(&[
        "true",
        "uint64 0x10",
        "-1.5",
        r#"['it\'s', "b"]"#,
        "@a(st) [('a', 1)]",
        "@as []",
    ])
}

/// The D-Bus library prints the same notation.
pub fn check_property(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let _ = parse_property("TimeoutSec", &text);
    let Ok((_, value)) = parse_property("Name", &text) else {
        return false;
    };
    if let Ok((_, again)) = parse_property("Name", &value.to_string()) {
        assert_eq!(again, value);
    }
    true
}

pub fn notations() -> Vec<Vec<u8>> {
    super::texts(&["512", "1.5 GiB", "1h30m.5s", "100µs", "4, 0-2,1"])
}

pub fn check_notation(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let size = parse_size(&text).inspect(|&bytes| {
        assert_eq!(parse_size(&text.to_ascii_uppercase()).unwrap(), bytes);
        assert_eq!(
            parse_size(&format!("{bytes}k")).ok(),
            bytes.checked_mul(1024)
        );
    });
    let duration = parse_duration(&text).inspect(|&once| {
        assert!(parse_duration(&format!("1s{text}")).map_or(true, |longer| longer >= once));
    });
    let cpus = parse_cpu_list(&text).inspect(|cpus| {
        assert!(cpus.is_sorted_by(|a, b| a < b));
        let mut written = text
            .split([',', '-'])
            .filter_map(|it| it.trim().parse().ok());
        assert!(written.all(|cpu| cpus.binary_search(&cpu).is_ok()));
    });
    size.is_ok() || duration.is_ok() || cpus.is_ok()
}
