//! Finds a container, a report or a set of changes by the start of its id.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use crate::support::escape::quoted;

const MOST_LISTED: usize = 5;

/// The id that is `prefix`, or else the only one that starts with it.
pub fn complete<'a>(
    prefix: &str,
    ids: impl IntoIterator<Item = &'a str>,
) -> Result<Option<&'a str>> {
    let matches = |id: &&str| !prefix.is_empty() && id.starts_with(prefix);
    let found: BTreeSet<&str> = ids.into_iter().filter(matches).collect();
    ensure!(
        found.len() < 2 || found.contains(prefix),
        "{} is ambiguous: {} ids start with it, such as {}",
        quoted(prefix),
        found.len(),
        quoted(Vec::from_iter(found.iter().copied().take(MOST_LISTED)).join(", "))
    );
    // A prefix sorts before all that start with it.
    Ok(found.first().copied())
}

#[cfg(test)]
mod tests {
    use super::complete;

    #[test]
    fn a_whole_id_wins_and_a_shared_prefix_is_refused() {
        let find = |prefix| complete(prefix, ["web2", "web", "db", "db", "dc"]);
        assert_eq!(find("web").unwrap(), Some("web"));
        assert_eq!(find("db").unwrap(), Some("db"));
        assert_eq!(find("x").unwrap(), None);
        assert_eq!(find("").unwrap(), None);
        assert!(find("d").unwrap_err().to_string().contains("db, dc"));
    }
}
