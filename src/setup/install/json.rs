//! Edits one member of a JSON object, and leaves every other byte as it is.
//!
//! jsonc-parser's own editor would spread an object of the user's over several lines.

use anyhow::{Context, Result, bail, ensure};
use jsonc_parser::ast::{Object, Value};
use jsonc_parser::common::Ranged;

fn object_at<'a>(text: &'a str, keys: &[&str]) -> Result<Object<'a>> {
    let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default())?;
    let Some(Value::Object(mut object)) = parsed.value else {
        bail!("expected an object in braces");
    };
    for key in keys {
        let index = position(&object, key)?.with_context(|| format!("`{key}` is missing"))?;
        object = match object.properties.swap_remove(index).value {
            Value::Object(inner) => inner,
            _ => bail!("`{key}`: expected an object in braces"),
        };
    }
    Ok(object)
}

fn position(object: &Object, key: &str) -> Result<Option<usize>> {
    let names = object.properties.iter().map(|it| it.name.as_str());
    let mut found = names.enumerate().filter(|(_, name)| *name == key);
    let first = found.next().map(|(index, _)| index);
    ensure!(found.next().is_none(), "`{key}` is set twice");
    Ok(first)
}

/// Whether the object that `parents` lead to has `key`.
pub fn has(text: &str, parents: &[&str], key: &str) -> Result<bool> {
    Ok(position(&object_at(text, parents)?, key)?.is_some())
}

/// `value` is JSON text. A new member goes last, on its own line.
pub fn set(text: &mut String, parents: &[&str], key: &str, value: &str) -> Result<()> {
    let object = object_at(text, parents)?;
    let step = indentation(text);
    let outer = format!("\n{}", step.repeat(parents.len()));
    let member = format!("{outer}{step}{}: {value}", serde_json::to_string(key)?);
    let (range, new) = match (position(&object, key)?, object.properties.last()) {
        (Some(index), _) => {
            let old = &object.properties[index].value;
            (old.start()..old.end(), value.to_owned())
        }
        (None, Some(last)) => (last.end()..last.end(), format!(",{member}")),
        (None, None) => (object.start() + 1..object.end() - 1, member + &outer),
    };
    text.replace_range(range, &new);
    Ok(())
}

/// Returns whether the member was the object's last one left.
pub fn remove(text: &mut String, parents: &[&str], key: &str) -> Result<bool> {
    let object = object_at(text, parents)?;
    let Some(index) = position(&object, key)? else {
        return Ok(false);
    };
    let members = &object.properties;
    let is_alone = members.len() == 1;
    let range = match index {
        0 if is_alone => object.start() + 1..object.end() - 1,
        0 => members[0].start()..members[1].start(),
        _ => members[index - 1].end()..members[index].end(),
    };
    text.replace_range(range, "");
    Ok(is_alone)
}

fn indentation(text: &str) -> String {
    let indents = text
        .lines()
        .filter_map(|line| Some(line.split_once('"')?.0));
    let mut indents = indents.filter(|indent| !indent.is_empty() && indent.trim().is_empty());
    indents.next().unwrap_or("  ").to_owned()
}
