//! What the network helper makes of the bytes that a container sends.

mod network_support;

use construct_runc::tested::network::MAX_HEAD;
use construct_runc::tested::network::{PASS_OFFSET, Query};
use network_support::{BY_NAME, LISTED, hello, query, relay, response};
use simple_dns::{Packet, PacketFlag};

const GET: &str = "GET / HTTP/1.1\r\nHost: good.test\r\n\r\n";
const BAD: &str = "GET / HTTP/1.1\r\nHost: bad.test\r\n\r\n";

fn assert_passes(address: &str, port: u16, stream: impl AsRef<[u8]>) {
    let stream = stream.as_ref();
    for piece in [1, 7, stream.len()] {
        assert_eq!(
            relay(address, port, stream, piece),
            (stream.len(), None),
            "{}",
            stream.escape_ascii()
        );
    }
}

/// `allowed` passes, and nothing of `rest`.
fn assert_stops(address: &str, port: u16, allowed: &str, rest: impl AsRef<[u8]>, cause: &str) {
    let stream = [allowed.as_bytes(), rest.as_ref()].concat();
    for piece in [1 + stream.len() / 1000, stream.len()] {
        let (passed, refusal) = relay(address, port, &stream, piece);
        let stopped =
            passed == allowed.len() && refusal.as_ref().is_some_and(|text| text.contains(cause));
        assert!(
            stopped,
            "{}: {passed} passed, {refusal:?}",
            stream.escape_ascii()
        );
    }
}

#[test]
fn every_name_in_a_tls_hello_is_judged_however_it_is_split() {
    for (port, record) in [(443, 1000), (443, 3), (8443, 100)] {
        assert_passes(BY_NAME, port, hello(&["Good.Test"], record));
        assert_stops(BY_NAME, port, "", hello(&["bad.test"], record), "bad.test");
        assert_stops(
            BY_NAME,
            port,
            "",
            hello(&["good.test", "bad.test"], record),
            "bad.test",
        );
        assert_stops(
            BY_NAME,
            port,
            "",
            hello(&["good.test\0"], record),
            "malformed",
        );
        assert_stops(BY_NAME, port, "", hello(&[], record), "no server name");
    }
}

#[test]
fn a_listed_address_needs_no_name_but_takes_no_other() {
    assert_passes(LISTED, 443, hello(&[], 1000));
    assert_passes(LISTED, 80, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
    assert_passes(LISTED, 80, GET.replace("good.test", LISTED));
    assert_stops(LISTED, 443, "", hello(&["bad.test"], 1000), "bad.test");
    assert_stops(LISTED, 80, GET, BAD, "bad.test");
}

#[test]
fn each_request_on_a_connection_is_judged() {
    let post = "POST / HTTP/1.1\r\nHost: good.test\r\n";
    for first in [
        GET.to_owned(),
        format!("{post}Content-Length: {}\r\n\r\n{BAD}", BAD.len()),
        format!(
            "{post}Transfer-Encoding: chunked\r\n\r\n{:x};a=b\r\n{BAD}\r\n0\r\nSum: 1\r\n\r\n",
            BAD.len()
        ),
        format!("{post}Upgrade: websocket\r\n\r\n"),
        "CONNECT good.test:443 HTTP/1.1\r\n\r\n".to_owned(),
    ] {
        assert_passes(BY_NAME, 80, format!("{first}{GET}"));
        assert_stops(BY_NAME, 8080, &first, BAD, "bad.test");
    }
}

#[test]
fn a_request_cannot_name_or_hide_another_host() {
    let good = "Host: good.test\r\n";
    for (request, cause) in [
        (
            format!("GET http://bad.test/ HTTP/1.1\r\n{good}"),
            "bad.test",
        ),
        (
            format!("GET http://good.test@bad.test/ HTTP/1.1\r\n{good}"),
            "malformed",
        ),
        (
            format!("CONNECT bad.test:443 HTTP/1.1\r\n{good}"),
            "bad.test",
        ),
        (
            format!("GET / HTTP/1.1\r\n{good}hOsT:bad.test\r\n"),
            "bad.test",
        ),
        ("\r\nget / HTTP/1.1\nHost: bad.test\n".into(), "bad.test"),
        (
            format!("GET / HTTP/1.1\r\n{good} bad.test\r\n"),
            "malformed",
        ),
        ("GET / HTTP/1.0\r\n".into(), "no Host"),
        ("PRI * HTTP/2.0\r\n".into(), "HTTP/2"),
        (
            format!("PUT / HTTP/1.1\r\n{good}Content-Length: 1\r\nContent-Length: 9\r\n"),
            "ambiguous",
        ),
        (
            format!("PUT / HTTP/1.1\r\n{good}Content-Length: +9\r\n"),
            "ambiguous",
        ),
        (
            format!("PUT / HTTP/1.1\r\n{good}Content-Length: 9\r\nTransfer-Encoding: chunked\r\n"),
            "ambiguous",
        ),
        (
            format!("GET / HTTP/1.1\r\n{good}Long: {}\r\n", "a".repeat(MAX_HEAD)),
            "32 KiB",
        ),
    ] {
        assert_stops(BY_NAME, 80, "", format!("{request}\r\n"), cause);
    }
}

#[test]
fn websocket_frames_and_tunnels_pass() {
    let upgrade = b"GET / HTTP/1.1\r\nHost: good.test\r\nUpgrade: WebSocket\r\n\r\n";
    assert_passes(BY_NAME, 80, [upgrade, &b"\x81\x80mask"[..]].concat());
    let tunnel = "CONNECT good.test:443 HTTP/1.1\r\n\r\n";
    assert_passes(
        LISTED,
        3128,
        [tunnel.as_bytes(), &hello(&["good.test"], 1000)].concat(),
    );
    assert_stops(LISTED, 3128, tunnel, hello(&["bad.test"], 1000), "bad.test");
}

#[test]
fn naming_an_allowed_port_opens_no_other() {
    let request = "GET / HTTP/1.1\r\nHost: narrow.test:8080\r\n\r\n";
    assert_passes(BY_NAME, 8080, request);
    assert_stops(BY_NAME, 80, "", request, "narrow.test");
}

#[test]
fn other_protocols_pass_except_on_web_ports() {
    for port in [22, 443] {
        assert_passes(BY_NAME, port, "SSH-2.0-OpenSSH_9.2p1 Debian-2\r\n");
    }
    for stream in [
        "EHLO me\r\n",
        "\0\0\0\x08postgres",
        "*1\r\n$4\r\nPING\r\n",
        "0020git-upload-pack /a\0host=b\0",
    ] {
        assert_passes(BY_NAME, 5432, stream);
        assert_stops(BY_NAME, 443, "", stream, "neither");
    }
}

#[test]
fn a_first_message_needs_no_line_end() {
    for stream in [
        "hello",
        "hello there",
        "\r\n",
        "12 <34>1 - - -",
        r#"{"id": 1}"#,
        // A length of 278, as MongoDB writes it.
        "\x16\x01\0\0\x01\0\0\0",
    ] {
        assert_passes(BY_NAME, 9000, stream);
    }
}

#[test]
fn a_request_in_pieces_does_not_pass_for_another_protocol() {
    for start in ["GET  /", "GET\t/", " GET /", "get  /", "PURGE /", "1 /"] {
        let request = BAD.replace("GET /", start);
        for piece in [1, start.len(), request.len()] {
            let (passed, refusal) = relay(BY_NAME, 8080, request.as_bytes(), piece);
            assert!(
                refusal.is_some() && passed <= request.find("/1.1").unwrap(),
                "{request:?} in pieces of {piece}: {passed} passed"
            );
        }
    }
    let purge = GET.replace("GET", "PURGE");
    assert_passes(BY_NAME, 8080, format!("{purge}{GET}"));
    assert_stops(BY_NAME, 8080, &purge, BAD, "bad.test");
}

#[test]
fn a_disguised_hello_does_not_pass_for_another_protocol() {
    let mut hello = hello(&["bad.test"], 1000);
    let after_alert = [&[21, 3, 1, 0, 2, 1, 90][..], &hello].concat();
    assert_stops(BY_NAME, 8443, "", after_alert, "malformed");
    hello[1] = 1;
    assert_stops(BY_NAME, 8443, "", hello, "bad.test");
}

#[test]
fn only_the_name_and_type_of_a_query_go_upstream() {
    let upstream = |labels| {
        Query::parse(&query(labels))
            .unwrap()
            .upstream(1, None)
            .unwrap()
    };
    let sent = upstream(&["gOOd", "TEST"]);
    assert_eq!(sent, upstream(&["good", "test"]));
    assert!(!sent.escape_ascii().to_string().contains("smuggled"));
}

#[test]
fn a_label_with_a_dot_is_not_the_name_that_it_spells() {
    assert_eq!(
        Query::parse(&query(&["good", "test"]))
            .unwrap()
            .name()
            .as_deref(),
        Some("good.test")
    );
    assert_eq!(Query::parse(&query(&["good.test"])).unwrap().name(), None);
}

#[test]
fn the_pass_is_where_the_firewall_looks_for_names_of_ordinary_length() {
    let label = "a".repeat(63);
    for labels in [&["a"][..], &[&label, &label, &label, &label[..20]]] {
        let sent = Query::parse(&query(labels))
            .unwrap()
            .upstream(1, Some(&[7; 16]))
            .unwrap();
        assert_eq!(sent[PASS_OFFSET..], [7; 16]);
    }
}

#[test]
fn a_reply_fits_the_client_and_answers_its_own_query() {
    let asked = Query::parse(&query(&["gOOd", "test"])).unwrap();
    let answered = response(&asked.upstream(1, None).unwrap(), 100);
    assert!(asked.response(2, &answered).is_err());
    assert!(
        Query::parse(&query(&["bad", "test"]))
            .unwrap()
            .response(1, &answered)
            .is_err()
    );
    for (over_udp, answers) in [(true, 0), (false, 100)] {
        let reply = asked.reply_with(asked.response(1, &answered).unwrap(), over_udp);
        let packet = Packet::parse(&reply).unwrap();
        assert_eq!(
            (&reply[..2], packet.questions[0].qname.to_string()),
            (&b"id"[..], "gOOd.test".into())
        );
        assert_eq!(
            (
                packet.has_flags(PacketFlag::TRUNCATION),
                packet.answers.len()
            ),
            (over_udp, answers)
        );
    }
}
