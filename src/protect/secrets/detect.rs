//! Runs the finders that suit a file, and puts what they find in order.
//!
//! The finders are lexers, not parsers: a secret must also be found in a comment, and in a file
//! that its own program would reject.

use super::findings::{Findings, Span};
use super::format::{Format, Syntax};
use super::known::Known;
use super::values::Care;
use super::{flow, inline, lines, tokens};

const BOM: &[u8] = b"\xef\xbb\xbf";

/// The secrets in a file, unless they are too many. `known` matches the secrets of other files.
pub fn in_file(text: &[u8], format: Format, known: Option<&Known>) -> Option<Vec<Span>> {
    let mut found = Findings::new(text, format.care);
    let all = if text.starts_with(BOM) { BOM.len() } else { 0 }..text.len();
    match format.syntax {
        Syntax::Text | Syntax::Shell => {}
        Syntax::Dotenv | Syntax::Ini | Syntax::Yaml => lines::find(&mut found, all, format.syntax),
        Syntax::Json | Syntax::Toml => flow::find(&mut found, all, format.syntax, in_comment),
        Syntax::Xml => inline::xml_elements(&mut found),
        Syntax::Netrc => inline::netrc(&mut found),
        Syntax::Pgpass => inline::pgpass(&mut found),
        Syntax::Bare => {
            inline::lone_word(&mut found, all.clone());
            lines::find(&mut found, all, Syntax::Dotenv);
        }
    }
    if format.syntax != Syntax::Text {
        inline::assignments(&mut found, format.syntax);
    }
    tokens::find(&mut found);
    if let Some(known) = known {
        known.find(text, |copy| {
            found.add(Span::new(copy, "a secret of another file"));
        });
    }
    found.finish()
}

/// The secrets inside the value of an environment variable whose name is innocent.
pub fn in_variable(text: &[u8]) -> Option<Vec<Span>> {
    let mut found = Findings::new(text, Care::Normal);
    if text.starts_with(b"{") {
        flow::find(&mut found, 0..text.len(), Syntax::Json, in_comment);
    }
    inline::assignments(&mut found, Syntax::Dotenv);
    tokens::find(&mut found);
    found.finish()
}

/// A comment may hold a setting that was switched off.
fn in_comment(found: &mut Findings, body: std::ops::Range<usize>) {
    lines::find(found, body, Syntax::Dotenv);
}
