//! Tells TLS and HTTP from other protocols by a client's first bytes, however few have come.

const METHODS: [&str; 9] = [
    "GET ", "HEAD ", "POST ", "PUT ", "PATCH ", "DELETE ", "OPTIONS ", "TRACE ", "CONNECT ",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Opening {
    Tls,
    /// HTTP if it parses as such.
    Other,
    /// Too little of what is probably TLS or HTTP.
    Unfinished,
    /// A line that could still become a request, but whose sender may be waiting for an answer.
    Unclear,
}

impl Opening {
    /// Where nothing but TLS, HTTP and SSH may pass.
    pub fn on_web_port(bytes: &[u8]) -> Self {
        match bytes {
            [22, ..] => Self::Tls,
            _ => Self::Other,
        }
    }

    pub fn elsewhere(bytes: &[u8]) -> Self {
        match bytes {
            // Some servers skip an alert before the hello, and some take any low version. Other
            // protocols start with a length, which may look like the type of a record.
            [20..=23, 3, ..] | [22, 0..16, _, _, _, 1, ..] => Self::Tls,
            [20..=23] => Self::Unfinished,
            [22, 0..16, ..] if bytes.len() < 6 => Self::Unfinished,
            _ if !is_unfinished_request_line(bytes) => Self::Other,
            _ if starts_like_a_method(bytes.trim_ascii_start()) => Self::Unfinished,
            _ => Self::Unclear,
        }
    }
}

/// Whether the first line names a version of HTTP.
pub fn mentions_http(bytes: &[u8]) -> bool {
    let mut lines = bytes.trim_ascii_start().split(|&byte| byte == b'\n');
    let mut words = lines.next().unwrap_or_default().windows(5);
    words.any(|word| word.eq_ignore_ascii_case(b"HTTP/"))
}

/// Servers accept more than the standard does, such as two spaces after the method.
fn is_unfinished_request_line(bytes: &[u8]) -> bool {
    let line = bytes.trim_ascii_start();
    if line.contains(&b'\n') || line.contains(&0) || mentions_http(line) {
        return false;
    }
    let mut method = line.iter().take_while(|byte| !byte.is_ascii_whitespace());
    method.all(|byte| byte.is_ascii_alphabetic() || b"-_".contains(byte))
        || httparse::Request::new(&mut []).parse(bytes).is_ok()
}

fn starts_like_a_method(line: &[u8]) -> bool {
    let agrees = |method: &&str| method.bytes().zip(line).all(|(ours, &byte)| ours == byte);
    !line.is_empty() && METHODS.iter().any(agrees)
}
