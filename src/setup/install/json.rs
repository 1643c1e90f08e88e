//! Edits one member of a JSON object, and leaves every other byte as it is.

use std::fmt;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// The members in the order of the text, which a map would lose.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

/// Where an object and its values lie in the text.
struct Object {
    /// Between the braces.
    inside: Range<usize>,
    values: Vec<(String, Range<usize>)>,
}

impl Object {
    fn at(text: &str, keys: &[&str]) -> Result<Self> {
        let mut object = Self::parse(text, serde_json::from_str::<&RawValue>(text)?.get())?;
        for key in keys {
            let (_, value) = object
                .find(key)?
                .with_context(|| format!("`{key}` is missing"))?;
            object = Self::parse(text, &text[value]).with_context(|| format!("`{key}`"))?;
        }
        Ok(object)
    }

    fn parse(text: &str, part: &str) -> Result<Self> {
        ensure!(part.starts_with('{'), "expected an object in braces");
        let span = |part: &str| {
            let start = part.as_ptr().addr() - text.as_ptr().addr();
            start..start + part.len()
        };
        let Members(members) = serde_json::from_str(part)?;
        Ok(Self {
            inside: span(&part[1..part.len() - 1]),
            values: members
                .into_iter()
                .map(|(key, value)| (key, span(value.get())))
                .collect(),
        })
    }

    fn find(&self, key: &str) -> Result<Option<(usize, Range<usize>)>> {
        let mut found = self
            .values
            .iter()
            .enumerate()
            .filter(|(_, (name, _))| name == key);
        let first = found
            .next()
            .map(|(index, (_, value))| (index, value.clone()));
        ensure!(found.next().is_none(), "`{key}` is set twice");
        Ok(first)
    }
}

/// The text of `key`'s value in the object that `parents` lead to.
pub fn get<'a>(text: &'a str, parents: &[&str], key: &str) -> Result<Option<&'a str>> {
    let found = Object::at(text, parents)?.find(key)?;
    Ok(found.map(|(_, value)| &text[value]))
}

/// `value` is JSON text. A new member goes last, on its own line.
pub fn set(text: &mut String, parents: &[&str], key: &str, value: &str) -> Result<()> {
    let object = Object::at(text, parents)?;
    if let Some((_, old)) = object.find(key)? {
        text.replace_range(old, value);
        return Ok(());
    }
    let step = indentation(text);
    let outer = format!("\n{}", step.repeat(parents.len()));
    let member = format!("{outer}{step}{}: {value}", serde_json::to_string(key)?);
    match object.values.last() {
        Some((_, last)) => text.insert_str(last.end, &format!(",{member}")),
        None => text.replace_range(object.inside, &format!("{member}{outer}")),
    }
    Ok(())
}

/// Returns whether the member was the object's last one left.
pub fn remove(text: &mut String, parents: &[&str], key: &str) -> Result<bool> {
    let object = Object::at(text, parents)?;
    let Some((index, value)) = object.find(key)? else {
        return Ok(false);
    };
    let is_alone = object.values.len() == 1;
    let member = match index.checked_sub(1) {
        Some(previous) => object.values[previous].1.end..value.end,
        None if is_alone => object.inside,
        None => {
            object.inside.start
                ..value.end + text[value.end..].find(',').map_or(0, |comma| comma + 1)
        }
    };
    text.replace_range(member, "");
    Ok(is_alone)
}

fn indentation(text: &str) -> String {
    let indents = text
        .lines()
        .filter_map(|line| Some(line.split_once('"')?.0));
    let mut indents = indents.filter(|indent| !indent.is_empty() && indent.trim().is_empty());
    indents.next().unwrap_or("  ").to_owned()
}
