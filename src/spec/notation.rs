//! How sizes, durations and CPU lists are written.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

/// Bytes, from the likes of `512`, `50M`, `1.5 gb` and `2GiB`. Every unit is a power of 1024.
pub fn parse_size(text: &str) -> Result<u64> {
    let (number, unit) = split_number(text.trim());
    let unit = unit.trim_start().to_ascii_lowercase();
    let shift = match unit.as_str() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        "t" | "tb" | "tib" => 40,
        "p" | "pb" | "pib" => 50,
        _ => bail!("invalid size {text:?}: write it like 512M"),
    };
    let bytes = match number.parse::<u64>() {
        Ok(whole) => u128::from(whole) << shift,
        Err(_) => {
            let fraction: f64 = number
                .parse()
                .with_context(|| format!("invalid size {text:?}"))?;
            (fraction * 2f64.powi(shift)) as u128
        }
    };
    u64::try_from(bytes)
        .ok()
        .with_context(|| format!("size {text:?} is too large"))
}

/// A duration as Go writes it, such as `5s`, `100ms` or `1m30s`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let invalid = || format!("invalid duration {text:?}: write it like 5s or 100ms");
    let mut seconds = 0.0;
    let mut rest = if text == "0" { "0s" } else { text };
    loop {
        let (number, tail) = split_number(rest);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let scale = match unit {
            "ns" => 1e-9,
            "us" | "µs" | "μs" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            _ => bail!(invalid()),
        };
        seconds += scale * number.parse::<f64>().ok().with_context(invalid)?;
        rest = tail;
        if rest.is_empty() {
            break;
        }
    }
    Duration::try_from_secs_f64(seconds)
        .ok()
        .with_context(invalid)
}

fn is_numeric(character: char) -> bool {
    character.is_ascii_digit() || character == '.'
}

fn split_number(text: &str) -> (&str, &str) {
    text.split_at(text.find(|it| !is_numeric(it)).unwrap_or(text.len()))
}

/// The numbers in a list such as `0-3,8`.
pub fn parse_cpu_list(list: &str) -> Result<Vec<u16>> {
    let mut numbers = std::collections::BTreeSet::new();
    for range in list.split(',').map(str::trim).filter(|it| !it.is_empty()) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (u16, u16) = (first.parse()?, last.parse()?);
        ensure!(first <= last, "the range {range} runs backwards");
        numbers.extend(first..=last);
    }
    Ok(numbers.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for (text, bytes) in [
            ("512", 512),
            ("50M", 50 << 20),
            ("1.5 kb", 1536),
            ("2GiB", 2 << 30),
        ] {
            assert_eq!(parse_size(text).unwrap(), bytes);
        }
        for bad in ["", "M", "-5", "1x", "1.2.3", "99999999P"] {
            assert!(parse_size(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn durations() {
        for (text, millis) in [("0", 0), ("100ms", 100), ("1m30s", 90_000), (".5s", 500)] {
            assert_eq!(parse_duration(text).unwrap().as_millis(), millis);
        }
        for bad in ["", "5", "s", "-1s", "1s0", "1 s", "99999999999999999999h"] {
            assert!(parse_duration(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn cpu_lists() {
        assert_eq!(parse_cpu_list("4, 0-2,1\n").unwrap(), [0, 1, 2, 4]);
        for bad in ["3-1", "a", "0-99999999"] {
            assert!(parse_cpu_list(bad).is_err(), "{bad}");
        }
    }
}
