//! Unit properties from `org.systemd.property.NAME` annotations.
//!
//! The values are in GVariant's text format, as for runc: `true`, `'text'`, `uint64 5`,
//! `['a', 'b']`, `[('a', 1)]`, `@as []`.

use anyhow::{Context, Result, bail, ensure};
use zbus::wire::StructureBuilder;
use zbus::{Array, Signature, Variant};

use super::Property;
use crate::runtime::cgroup::CgroupSpec;

const PREFIX: &str = "org.systemd.property.";
const MAX_DEPTH: usize = 16;

const TYPE_NAMES: [(&str, Signature); 10] = [
    ("boolean", Signature::Bool),
    ("byte", Signature::U8),
    ("int16", Signature::I16),
    ("uint16", Signature::U16),
    ("int32", Signature::I32),
    ("uint32", Signature::U32),
    ("int64", Signature::I64),
    ("uint64", Signature::U64),
    ("double", Signature::F64),
    ("string", Signature::Str),
];

pub fn properties(spec: &CgroupSpec) -> Result<Vec<Property>> {
    let all = spec.annotations.into_iter().flatten();
    let mut ours: Vec<_> = all
        .filter_map(|(key, text)| Some((key.strip_prefix(PREFIX)?, text)))
        .collect();
    ours.sort();
    let parse = |(name, text): (&str, &String)| {
        parse_property(name, text)
            .with_context(|| format!("annotation {:?}", format!("{PREFIX}{name}")))
    };
    ours.into_iter().map(parse).collect()
}

pub fn parse_property(name: &str, text: &str) -> Result<Property> {
    ensure!(
        name.len() >= 3 && name.chars().all(|it| it.is_ascii_alphabetic()),
        "a property's name has three or more letters and nothing else"
    );
    let mut parser = Parser { rest: text };
    let value = parser.value(None, 0)?;
    ensure!(
        parser.rest.trim().is_empty(),
        "unexpected {:?}",
        parser.rest
    );
    // Unit files say TimeoutStopSec where D-Bus has only TimeoutStopUSec.
    match name.strip_suffix("Sec") {
        Some(stem) if stem.ends_with(|it: char| it.is_ascii_lowercase()) => {
            Ok((format!("{stem}USec"), microseconds(&value)?.into()))
        }
        _ => Ok((name.to_owned(), value)),
    }
}

fn microseconds(seconds: &Variant) -> Result<u64> {
    let seconds = match *seconds {
        Variant::U8(it) => it.into(),
        Variant::I16(it) => it.into(),
        Variant::U16(it) => it.into(),
        Variant::I32(it) => it.into(),
        Variant::U32(it) => it.into(),
        Variant::I64(it) => it as f64,
        Variant::U64(it) => it as f64,
        Variant::F64(it) => it,
        _ => bail!("not a number of seconds"),
    };
    ensure!(seconds >= 0.0, "a time cannot be negative");
    Ok((seconds * 1e6) as u64)
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, symbol: char) -> bool {
        let rest = self.rest.trim_start().strip_prefix(symbol);
        rest.map(|rest| self.rest = rest).is_some()
    }

    fn until(&mut self, is_end: impl Fn(char) -> bool) -> &'a str {
        let text = self.rest.trim_start();
        let (word, rest) = text.split_at(text.find(is_end).unwrap_or(text.len()));
        self.rest = rest;
        word
    }

    fn value(&mut self, kind: Option<&Signature>, depth: usize) -> Result<Variant<'static>> {
        ensure!(depth < MAX_DEPTH, "nested more than {MAX_DEPTH} deep");
        if self.eat('@') {
            let name = self.until(char::is_whitespace);
            let kind = name
                .parse()
                .ok()
                .with_context(|| format!("unknown type {name:?}"))?;
            return self.value(Some(&kind), depth + 1);
        }
        if self.eat('[') {
            return self.array(kind, depth + 1);
        }
        if self.eat('(') {
            return self.tuple(kind, depth + 1);
        }
        if let Some(quote) = ['\'', '"'].into_iter().find(|&it| self.eat(it)) {
            return Ok(self.string(quote)?.into());
        }
        let word = self.until(|it| it.is_whitespace() || ",])".contains(it));
        match TYPE_NAMES.iter().find(|it| it.0 == word) {
            Some((_, kind)) => self.value(Some(kind), depth + 1),
            None => scalar(word, kind).with_context(|| {
                format!("cannot read {word:?}: write values like true, uint64 5 or 'text'")
            }),
        }
    }

    /// Whether another item follows, after `count` of them.
    fn has_item(&mut self, count: usize, close: char) -> Result<bool> {
        let separated = count == 0 || self.eat(',');
        if self.eat(close) {
            return Ok(false);
        }
        ensure!(separated, "expected ',' or {close:?}");
        Ok(true)
    }

    fn array(&mut self, kind: Option<&Signature>, depth: usize) -> Result<Variant<'static>> {
        let mut element = match kind {
            Some(Signature::Array(element)) => Some(element.signature().clone()),
            _ => None,
        };
        let mut items = Vec::new();
        while self.has_item(items.len(), ']')? {
            let item = self.value(element.as_ref(), depth)?;
            element.get_or_insert_with(|| item.value_signature().clone());
            items.push(item);
        }
        let mut array = Array::new(&element.context("give an empty array a type, as in @as []")?);
        for item in items {
            array.append(item)?;
        }
        Ok(array.into())
    }

    fn tuple(&mut self, kind: Option<&Signature>, depth: usize) -> Result<Variant<'static>> {
        let mut fields = StructureBuilder::new();
        let mut count = 0;
        while self.has_item(count, ')')? {
            let field = match kind {
                Some(Signature::Structure(kinds)) => kinds.iter().nth(count),
                _ => None,
            };
            fields = fields.append_field(self.value(field, depth)?);
            count += 1;
        }
        Ok(fields.build()?.into())
    }

    fn string(&mut self, quote: char) -> Result<String> {
        let mut text = String::new();
        let mut characters = self.rest.chars();
        loop {
            let mut next = || {
                characters
                    .next()
                    .context("a string lacks its closing quote")
            };
            text.push(match next()? {
                '\\' => match next()? {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    literal @ ('\\' | '\'' | '"') => literal,
                    other => bail!("unsupported escape \\{other}"),
                },
                '\0' => bail!("a string cannot hold NUL"),
                end if end == quote => break,
                other => other,
            });
        }
        self.rest = characters.as_str();
        Ok(text)
    }
}

fn scalar(word: &str, kind: Option<&Signature>) -> Option<Variant<'static>> {
    let integer = match word.strip_prefix("0x") {
        Some(digits) => i128::from_str_radix(digits, 16).ok(),
        None => word.parse().ok(),
    };
    Some(match (kind, integer) {
        (None | Some(Signature::Bool), None) if word == "true" || word == "false" => {
            (word == "true").into()
        }
        (None, None) | (Some(Signature::F64), _) => {
            word.parse().ok().filter(|it: &f64| it.is_finite())?.into()
        }
        (None | Some(Signature::I32), Some(it)) => i32::try_from(it).ok()?.into(),
        (Some(Signature::U8), Some(it)) => u8::try_from(it).ok()?.into(),
        (Some(Signature::I16), Some(it)) => i16::try_from(it).ok()?.into(),
        (Some(Signature::U16), Some(it)) => u16::try_from(it).ok()?.into(),
        (Some(Signature::U32), Some(it)) => u32::try_from(it).ok()?.into(),
        (Some(Signature::I64), Some(it)) => i64::try_from(it).ok()?.into(),
        (Some(Signature::U64), Some(it)) => u64::try_from(it).ok()?.into(),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::super::property;
    use super::*;

    #[test]
    fn values_keep_their_types() {
        let parse = |text| parse_property("Name", text).unwrap().1;
        assert_eq!(parse("true"), true.into());
        assert_eq!(parse(" -5 "), (-5i32).into());
        assert_eq!(parse("uint64 0x10"), 16u64.into());
        assert_eq!(parse(r"'it\'s, [ok]'"), "it's, [ok]".into());
        assert_eq!(parse("['a', \"b\"]"), vec!["a", "b"].into());
        assert_eq!(parse("[byte 1, 2]"), vec![1u8, 2].into());
        assert_eq!(parse("@as []"), Vec::<String>::new().into());
        assert_eq!(parse("@a(st) [('a', 1)]"), vec![("a", 1u64)].into());
    }

    #[test]
    fn seconds_become_microseconds() {
        let parse = |name, text| parse_property(name, text).unwrap();
        assert_eq!(
            parse("TimeoutStopSec", "1.5"),
            property("TimeoutStopUSec", 1_500_000u64)
        );
        assert_eq!(
            parse("TimeoutStopUSec", "@t 7"),
            property("TimeoutStopUSec", 7u64)
        );
    }

    #[test]
    fn malformed_values_are_refused() {
        let deep = "[".repeat(100_000);
        for bad in [
            "", "text", "'open", "1 2", "[]", "[1, 'a']", "[1 2]", "byte 256", "()", &deep,
        ] {
            assert!(parse_property("Name", bad).is_err(), "{bad}");
        }
        assert!(parse_property("No.Dots", "1").is_err());
        assert!(parse_property("RuntimeMaxSec", "'long'").is_err());
    }
}
