//! Shows the policy that is enforced, and what it refused.
//!
//! Every answer comes from what `create` saved, never from the bundle or today's config file.

mod answer;
pub mod audit;
mod browser;
mod call;
pub mod denials;
mod path;
mod remedy;
mod subject;
pub mod summary;
pub mod why;

pub use subject::Subject;

use crate::support::escape::printable;

/// Lines that hold a container's names, made safe for a terminal.
pub fn join(lines: impl IntoIterator<Item = String>) -> String {
    let lines: Vec<String> = lines.into_iter().map(|line| printable(&line)).collect();
    lines.join("\n")
}

/// JSON may hold some control characters as they are, and a terminal would act on them.
pub fn json(value: &impl serde::Serialize) -> anyhow::Result<String> {
    let text = serde_json::to_string_pretty(value)?;
    let escape = |character: char| match character {
        '\u{7f}'..='\u{9f}' => format!("\\u{:04x}", u32::from(character)),
        _ => character.into(),
    };
    Ok(text.chars().map(escape).collect())
}
