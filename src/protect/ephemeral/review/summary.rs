//! A review in words.

use std::collections::BTreeMap;

use super::{Item, Obstacle, Review};
use crate::support::escape::quoted;
use crate::support::files::tree::is_directory;

/// One change, or all of those to a repository's history.
pub struct Line<'a> {
    pub text: String,
    pub is_history: bool,
    pub obstacle: Option<&'a Obstacle>,
}

impl Review {
    /// As `git status` would put it: `M src/main.rs`.
    pub fn lines(&self) -> Vec<Line<'_>> {
        let mut lines = Vec::new();
        let mut histories: BTreeMap<_, (usize, Option<&Obstacle>)> = BTreeMap::new();
        for item in self.items() {
            let obstacle = item.obstacle.as_ref();
            match item.repository() {
                Some(repository)
                    if obstacle.is_none_or(|obstacle| *obstacle == Obstacle::RestOfHistory) =>
                {
                    let (count, held) = histories.entry(repository).or_default();
                    *count += 1;
                    *held = held.or(obstacle);
                }
                _ => lines.push(Line {
                    text: format!("{} {}", item.letter(), item.name()),
                    is_history: false,
                    obstacle,
                }),
            }
        }
        lines.extend(
            histories
                .into_iter()
                .map(|(repository, (count, obstacle))| Line {
                    text: format!("M {}/ (git history, {count} paths)", quoted(repository)),
                    is_history: true,
                    obstacle,
                }),
        );
        lines
    }
}

impl std::fmt::Display for Line<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.text)?;
        self.obstacle
            .map_or(Ok(()), |obstacle| write!(f, ": {obstacle}"))
    }
}

impl Item {
    /// `A`dded, `D`eleted, `M`odified, `R`enamed, or changed in `T`ype.
    fn letter(&self) -> char {
        match (self.change.old, self.change.new) {
            _ if self.partner.is_some() => 'R',
            (None, None) => '?',
            (None, _) => 'A',
            (_, None) => 'D',
            (Some(old), Some(new)) if old.kind != new.kind => 'T',
            _ => 'M',
        }
    }

    /// A directory's ends in a slash, and a rename's has both names.
    fn name(&self) -> String {
        let slash = if is_directory(self.change.new.or(self.change.old)) {
            "/"
        } else {
            ""
        };
        let own = quoted(self.path());
        match &self.partner {
            Some(from) if self.change.new.is_some() => format!("{} -> {own}", quoted(from)),
            Some(to) => format!("{own} -> {}", quoted(to)),
            None => format!("{own}{slash}"),
        }
    }
}
