//! Turns an error into the one line that users see.

use std::io;

use crate::support::escape::printable;

/// The whole chain of causes, outermost first.
///
/// System errors are in lower case, since Docker picks its exit status by
/// looking for "permission denied" and "no such file or directory".
pub fn describe(error: &anyhow::Error) -> String {
    let mut line = String::new();
    for cause in error.chain() {
        let text = system_error(cause).unwrap_or_else(|| cause.to_string());
        // Some libraries repeat their source in their own message.
        if line.ends_with(&text) {
            continue;
        }
        if !line.is_empty() {
            line.push_str(": ");
        }
        line.push_str(&text);
    }
    printable(&line)
}

fn system_error(cause: &(dyn std::error::Error + 'static)) -> Option<String> {
    let code = if let Some(error) = cause.downcast_ref::<io::Error>() {
        error.raw_os_error()?
    } else if let Some(error) = cause.downcast_ref::<rustix::io::Errno>() {
        error.raw_os_error()
    } else {
        *cause.downcast_ref::<nix::errno::Errno>()? as i32
    };
    Some(nix::errno::Errno::from_raw(code).desc().to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_is_one_line_with_the_system_error_last() {
        let error = anyhow::Error::new(rustix::io::Errno::NOENT).context("mount /a\n\x1b[2J at /b");
        assert_eq!(
            describe(&error),
            "mount /a\\n\\u{1b}[2J at /b: no such file or directory"
        );
    }
}
