//! Reads the host names in what a client sends: a TLS hello, or each request of plain HTTP.

use std::mem::take;
use std::net::SocketAddr;

use httparse::Status;
use tls_parser::{
    TlsExtension, TlsExtensionType, TlsMessage, TlsMessageHandshake,
    parse_tls_extension_sni_content, parse_tls_extension_unknown, parse_tls_message_handshake,
    parse_tls_raw_record,
};

use super::opening::{Opening, mentions_http};
use super::{Answer, Rules};
use crate::plan::network::entry::{self, Host};

/// A hello or the head of a request must fit in this many bytes.
pub const MAX_HEAD: usize = 32 * 1024;
const TLS_HANDSHAKE: u8 = 22;

/// What may happen to the bytes that are waiting.
#[derive(Debug, PartialEq)]
pub enum Step {
    /// Nothing, until there are more.
    Wait,
    /// This many may pass, which can be more than have come. What follows is inspected again.
    Pass(u64),
    /// They may pass, and all that follows.
    Open,
    Refuse {
        what: String,
        answer: Answer,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Expect {
    Anything,
    Request,
    /// Frames if the server agreed to a WebSocket, and another request if not.
    FramesOrRequest,
    Chunk,
    ChunkEnd,
    Trailers,
}

/// Follows one connection to an address that has been allowed.
pub struct Inspector {
    to: SocketAddr,
    /// The port that a name is judged for. A tunnel through a proxy changes it.
    port: u16,
    expect: Expect,
    /// The start of a first line that has passed while its protocol was unclear.
    passed: Vec<u8>,
}

/// A step that ends the inspection of these bytes early.
type Early<T> = Result<T, Step>;

impl Inspector {
    pub fn new(to: SocketAddr) -> Self {
        Self {
            to,
            port: to.port(),
            expect: Expect::Anything,
            passed: Vec::new(),
        }
    }

    /// `waiting` is what the client has sent and what has not been passed yet.
    pub fn step(&mut self, rules: &Rules, waiting: &[u8]) -> Step {
        let step = match (self.expect, waiting.first()) {
            (_, None) => Ok(Step::Wait),
            (Expect::Anything, _) => self.opening(rules, waiting),
            // No request starts with these bytes, and each first frame does.
            (Expect::FramesOrRequest, Some(0x01 | 0x02 | 0x41 | 0x42 | 0x81..))
                if is_masked(waiting) =>
            {
                Ok(Step::Open)
            }
            (Expect::FramesOrRequest, Some(_)) if waiting.len() < 2 => Ok(Step::Wait),
            (Expect::Request | Expect::FramesOrRequest, _) => self.request(rules, waiting),
            (Expect::Chunk, _) => self.chunk(rules, waiting),
            (Expect::ChunkEnd | Expect::Trailers, _) => self.chunk_end(rules, waiting),
        };
        match step.unwrap_or_else(|early| early) {
            Step::Wait if self.passed.len() + waiting.len() >= MAX_HEAD => {
                self.nameless(rules, "a head of more than 32 KiB")
            }
            step => step,
        }
    }

    fn is_web_port(&self) -> bool {
        matches!(self.to.port(), 80 | 443)
    }

    fn opening(&mut self, rules: &Rules, waiting: &[u8]) -> Early<Step> {
        let start = [&self.passed, waiting].concat();
        let opening = if self.is_web_port() {
            Opening::on_web_port(&start)
        } else {
            Opening::elsewhere(&start)
        };
        match opening {
            Opening::Tls => self.hello(rules, &start),
            Opening::Unclear if start.len() < MAX_HEAD => {
                self.passed = start;
                Ok(Step::Pass(waiting.len() as u64))
            }
            Opening::Unclear | Opening::Unfinished => Ok(Step::Wait),
            Opening::Other => Ok(match self.request(rules, &start)? {
                Step::Pass(length) => Step::Pass(length - take(&mut self.passed).len() as u64),
                step => step,
            }),
        }
    }

    fn authority(&self, rules: &Rules, text: &[u8]) -> Early<(Host, Option<u16>)> {
        let parsed = str::from_utf8(text)
            .ok()
            .and_then(|text| entry::authority(text).ok());
        parsed.ok_or_else(|| self.nameless(rules, "a malformed host name"))
    }

    /// Returns the port that was judged.
    fn judge(&self, rules: &Rules, authority: &[u8]) -> Early<u16> {
        let (host, port) = self.authority(rules, authority)?;
        let port = port.unwrap_or(self.port);
        judge_at(rules, &host, port).map(|()| port)
    }

    /// What names no host that we can read needs an address that is open by itself.
    fn nameless(&self, rules: &Rules, seen: &str) -> Step {
        if rules.address(self.to.ip()).allowed {
            return Step::Open;
        }
        Step::Refuse {
            what: format!("{}/tcp", self.to),
            answer: Answer::needs_listing(
                self.to.ip(),
                format!("{seen}, to an address not in allowed_ips"),
            ),
        }
    }

    fn hello(&self, rules: &Rules, mut waiting: &[u8]) -> Early<Step> {
        let malformed = || self.nameless(rules, "a malformed TLS hello");
        // A hello may be spread over any number of records.
        let mut handshake = Vec::new();
        while !is_whole_message(&handshake) {
            match parse_tls_raw_record(waiting) {
                Ok((rest, record)) if record.hdr.record_type.0 == TLS_HANDSHAKE => {
                    handshake.extend_from_slice(record.data);
                    waiting = rest;
                }
                Err(tls_parser::Err::Incomplete(_)) => return Ok(Step::Wait),
                _ => return Err(malformed()),
            }
        }
        let names = server_names(&handshake).ok_or_else(malformed)?;
        if names.is_empty() {
            return Err(self.nameless(rules, "TLS with no server name"));
        }
        for name in names {
            self.judge(rules, name)?;
        }
        Ok(Step::Open)
    }

    fn request(&mut self, rules: &Rules, waiting: &[u8]) -> Early<Step> {
        let mut headers = [httparse::EMPTY_HEADER; 256];
        let mut request = httparse::Request::new(&mut headers);
        let head = match request.parse(waiting) {
            Ok(Status::Complete(length)) => length as u64,
            Ok(Status::Partial) => return Ok(Step::Wait),
            Err(_) => return Ok(self.not_a_request(rules, waiting)),
        };
        let values = |name: &'static str| {
            let named = request
                .headers
                .iter()
                .filter(move |h| h.name.eq_ignore_ascii_case(name));
            named.map(|header| header.value.trim_ascii())
        };
        let target = request.path.unwrap_or_default();
        if request.method == Some("CONNECT") {
            self.port = self.judge(rules, target.as_bytes())?;
        } else if !target.starts_with('/') && target != "*" {
            // A server goes by the host in an absolute target, whatever the header says.
            let rest = target.split_once("://").map_or("", |(_, rest)| rest);
            self.judge(
                rules,
                rest.split(['/', '?']).next().unwrap_or(rest).as_bytes(),
            )?;
        } else {
            let host = values("host").next();
            let host = host.ok_or_else(|| self.nameless(rules, "HTTP with no Host header"))?;
            // With no proxy between, it reaches this port whichever it names.
            judge_at(rules, &self.authority(rules, host)?.0, self.port)?;
        }
        for host in values("host") {
            self.judge(rules, host)?;
        }

        // If a server could disagree with us on where the body ends, a request could hide in it.
        let lengths: Vec<_> = values("content-length").collect();
        let codings: Vec<_> = values("transfer-encoding").collect();
        let body = match (&lengths[..], &codings[..]) {
            ([], []) => Some(0),
            ([length], []) if length.iter().all(u8::is_ascii_digit) => str::from_utf8(length)
                .ok()
                .and_then(|digits| digits.parse::<u64>().ok()),
            ([], [coding])
                if coding.eq_ignore_ascii_case(b"chunked") && request.version == Some(1) =>
            {
                self.expect = Expect::Chunk;
                return Ok(Step::Pass(head));
            }
            _ => None,
        };
        let length = body.and_then(|body| body.checked_add(head));
        self.expect = match request.method {
            Some("CONNECT") => Expect::Anything,
            _ if values("upgrade").any(|to| to.eq_ignore_ascii_case(b"websocket")) => {
                Expect::FramesOrRequest
            }
            _ => Expect::Request,
        };
        length
            .map(Step::Pass)
            .ok_or_else(|| self.nameless(rules, "HTTP of ambiguous length"))
    }

    /// Other protocols name no host and may pass, but not where a lenient web server could be listening.
    fn not_a_request(&self, rules: &Rules, waiting: &[u8]) -> Step {
        let like_http = mentions_http(waiting);
        let is_ssh = waiting.starts_with(b"SSH-2.0-");
        match self.expect {
            Expect::Anything if is_ssh && !waiting.contains(&b'\n') => Step::Wait,
            Expect::Anything if !like_http && (is_ssh || !self.is_web_port()) => Step::Open,
            _ if like_http => self.nameless(rules, "malformed HTTP, or HTTP/2 without TLS"),
            _ => self.nameless(rules, "neither TLS, HTTP nor SSH"),
        }
    }

    fn chunk(&mut self, rules: &Rules, waiting: &[u8]) -> Early<Step> {
        let malformed = || self.nameless(rules, "a malformed HTTP chunk");
        let Status::Complete((line, size)) =
            httparse::parse_chunk_size(waiting).map_err(|_| malformed())?
        else {
            return Ok(Step::Wait);
        };
        let length = size.checked_add(line as u64).ok_or_else(malformed)?;
        // Some servers end the line at a bare line feed.
        if waiting.iter().position(|&byte| byte == b'\n') != line.checked_sub(1) {
            return Err(malformed());
        }
        self.expect = if size == 0 {
            Expect::Trailers
        } else {
            Expect::ChunkEnd
        };
        Ok(Step::Pass(length))
    }

    /// The line break after a chunk's data, or the trailers after the last chunk.
    fn chunk_end(&mut self, rules: &Rules, waiting: &[u8]) -> Early<Step> {
        let mut trailers = [httparse::EMPTY_HEADER; 32];
        let (room, next) = match self.expect {
            Expect::Trailers => (&mut trailers[..], Expect::Request),
            _ => (&mut [][..], Expect::Chunk),
        };
        match httparse::parse_headers(waiting, room) {
            Ok(Status::Partial) => Ok(Step::Wait),
            Ok(Status::Complete((length, _))) => {
                self.expect = next;
                Ok(Step::Pass(length as u64))
            }
            Err(_) => Err(self.nameless(rules, "a malformed HTTP chunk")),
        }
    }
}

fn judge_at(rules: &Rules, host: &Host, port: u16) -> Early<()> {
    let answer = rules.host(host, Some(port));
    if answer.allowed {
        return Ok(());
    }
    let what = host.to_string();
    Err(Step::Refuse { what, answer })
}

/// A client's WebSocket frames have the top bit of their second byte set, which no method has.
fn is_masked(frame: &[u8]) -> bool {
    frame.get(1).is_some_and(|byte| byte & 0x80 != 0)
}

fn is_whole_message(handshake: &[u8]) -> bool {
    match *handshake {
        [_, a, b, c, ref body @ ..] => body.len() >= u32::from_be_bytes([0, a, b, c]) as usize,
        _ => false,
    }
}

/// Every server name in a client's hello, or `None` if it is no such thing.
fn server_names(handshake: &[u8]) -> Option<Vec<&[u8]>> {
    let (_, TlsMessage::Handshake(TlsMessageHandshake::ClientHello(hello))) =
        parse_tls_message_handshake(handshake).ok()?
    else {
        return None;
    };
    let mut names = Vec::new();
    let mut extensions = hello.ext.unwrap_or_default();
    // One by one and unread, so that an extension that the library dislikes cannot hide a later name.
    while !extensions.is_empty() {
        let (rest, extension) = parse_tls_extension_unknown(extensions).ok()?;
        if let TlsExtension::Unknown(TlsExtensionType::ServerName, content) = extension {
            let (_, TlsExtension::SNI(list)) = parse_tls_extension_sni_content(content).ok()?
            else {
                return None;
            };
            names.extend(list.into_iter().map(|(_, name)| name));
        }
        extensions = rest;
    }
    Some(names)
}
