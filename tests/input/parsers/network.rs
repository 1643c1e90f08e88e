//! What the network helper reads from a container and from a resolver, and the entries of the lists.

#[path = "../../network_support/mod.rs"]
mod support;

use construct_runc::tested::network::Query;
use construct_runc::tested::network::{Mode, Rules};
use simple_dns::rdata::RData;
use simple_dns::{Packet, RCODE};
use support::{BY_NAME, LISTED, hello, query, relay, response};

pub fn streams() -> Vec<Vec<u8>> {
    let mut all = super::texts(&[
        "PUT / HTTP/1.1\r\nHost: good.test\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nA: b\r\n\r\n\
         GET http://bad.test/ HTTP/1.1\r\n\r\n",
        "PUT / HTTP/1.1\r\nHost: good.test:80\r\nContent-Length: 18446744073709551\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: good.test\r\nUpgrade: websocket\r\n\r\n\x01é",
        "CONNECT good.test:22 HTTP/1.1\r\n\r\nSSH-2.0-a\r\n",
    ]);
    all.extend([
        hello(&["good.test"], 1000),
        hello(&["good.test", "Good.Test"], 40),
    ]);
    all
}

pub fn check_stream(stream: &[u8]) -> bool {
    let (passed, _) = relay(BY_NAME, 443, stream, stream.len());
    for piece in [1 + stream.len() / 100, 50] {
        assert_eq!(
            relay(BY_NAME, 443, stream, piece).0,
            passed,
            "in pieces of {piece}"
        );
    }
    let mut plain = stream[..passed].to_ascii_lowercase();
    if let [22, ..] = stream {
        plain.clear();
        let mut rest = &stream[..passed];
        while let [22, _, _, high, low, tail @ ..] = rest {
            let length = tail.len().min(u16::from_be_bytes([*high, *low]).into());
            plain.extend(tail[..length].to_ascii_lowercase());
            rest = &tail[length..];
        }
    }
    let plain = String::from_utf8_lossy(&plain);
    // The listed address may also be written as IPv6.
    let is_named = ["good.test", LISTED, "c000:"]
        .iter()
        .any(|host| plain.contains(host));
    assert!(passed == 0 || is_named || plain.starts_with("ssh-2.0-"));
    passed > 0
}

pub fn messages() -> Vec<Vec<u8>> {
    let asked = query(&["good", "test"]);
    vec![response(&asked, 2), asked]
}

/// The message is read as a container's query, and as a resolver's answer.
pub fn check_message(message: &[u8]) -> bool {
    let as_query = Query::parse(message).inspect(|asked| {
        assert_eq!(asked.reply_with_code(RCODE::NameError)[..2], message[..2]);
        if let Ok(upstream) = asked.upstream(1, Some(&[0; 16])) {
            let sent = Packet::parse(&upstream).unwrap();
            assert_eq!(Some(sent.questions[0].qname.to_string()), asked.name());
            assert!(sent.answers.is_empty() && sent.additional_records.is_empty());
        }
    });
    let asked = Query::parse(&query(&["good", "test"])).unwrap();
    let Ok(mut answer) = asked.response(u16::from_be_bytes(*b"id"), message) else {
        return as_query.is_some();
    };
    answer.aliases().for_each(drop);
    answer.retain_addresses(|_| false);
    let reply = asked.reply_with(answer, true);
    assert!(reply.starts_with(b"id") && reply.len() <= 512);
    let records = Packet::parse(&reply)
        .map(|reply| reply.answers)
        .unwrap_or_default();
    assert!(
        !records
            .iter()
            .any(|it| matches!(it.rdata, RData::A(_) | RData::AAAA(_)))
    );
    true
}

pub fn entries() -> Vec<Vec<u8>> {
    super::texts(&[
        "a.Example.test.\n*.example.test:443\n192.0.2.0/24",
        "[::ffff:192.0.2.7]\nexample.test\n::ffff:192.0.2.0/120",
        "user@[2001:db8::1]\nxn--a.test:80\n2001:db8::/32",
    ])
}

/// The lines are a host to ask about, a domain and a range.
pub fn check_entries(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let mut lines = text.lines().map(String::from);
    let [host, domain, range] = [(); 3].map(|()| lines.next().unwrap_or_default());
    let (url, mut domains, mut ranges) = (format!("https://{host}/"), vec![domain], vec![range]);
    let why = |rules: anyhow::Result<Option<Rules>>| {
        // The helper gets them as JSON.
        let sent = serde_json::to_vec(&rules.ok()??).unwrap();
        serde_json::from_slice::<Rules>(&sent)
            .unwrap()
            .why(&url)
            .ok()
    };
    let Some(answer) = why(Rules::parse(Mode::Strict, &domains, &ranges, &[], &[])) else {
        return false;
    };
    let is_loopback = why(Rules::parse(Mode::Offline, &[], &[], &[], &[]))
        .unwrap()
        .allowed;
    if let Some(blocking) = why(Rules::parse(Mode::Permissive, &[], &[], &domains, &ranges)) {
        assert!(
            is_loopback || blocking.allowed != answer.allowed,
            "both lists cover the same"
        );
    }
    match answer
        .remedy
        .clone()
        .map(String::from)
        .as_ref()
        .and_then(|it| it.split_once('='))
    {
        Some(("allowed_domains", entry)) => domains.push(entry.into()),
        Some((_, entry)) => ranges.push(entry.into()),
        None => {}
    }
    let remedied = why(Rules::parse(Mode::Strict, &domains, &ranges, &[], &[]));
    assert!(remedied.is_some_and(|it| it.allowed), "{answer:?}");
    true
}
