//! The network rules: what they accept as entries, and what they decide.

use construct_runc::tested::network::Answer;
use construct_runc::tested::network::{Mode, Rules};
use construct_runc::tested::plan::Key;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The four lists, each written with commas.
fn parse(mode: Mode, lists: [&str; 4]) -> anyhow::Result<Option<Rules>> {
    let [a, b, c, d] = lists.map(|list| list.split(',').map(String::from).collect::<Vec<_>>());
    Rules::parse(mode, &a, &b, &c, &d)
}

fn strict(lists: [&str; 4]) -> Rules {
    parse(Mode::Strict, lists).unwrap().unwrap()
}

fn assert_allows(rules: &Rules, allowed: &[&str], refused: &[&str]) {
    for (hosts, expected) in [(allowed, true), (refused, false)] {
        for host in hosts {
            assert_eq!(rules.why(host).unwrap().allowed, expected, "{host}");
        }
    }
}

/// The decision on a connection to an address that `example.com` resolved to.
fn by_name(rules: &Rules, address: &str, of_host: bool) -> Answer {
    let to = (address.parse::<std::net::IpAddr>().unwrap(), 443).into();
    rules.connection(to, &["example.com".into()], of_host)
}

#[test]
fn permissive_without_block_lists_has_nothing_to_enforce() {
    assert!(
        parse(Mode::Permissive, ["example.com", "192.0.2.1", "", " "])
            .unwrap()
            .is_none()
    );
}

#[test]
fn a_name_covers_itself_and_a_wildcard_what_is_beneath() {
    assert_allows(
        &strict(["example.com,*.example.org", "", "", ""]),
        &[
            "example.com",
            "example.com:22",
            "a.example.org",
            "a.b.example.org",
            "https://me@example.com/x@y",
        ],
        &[
            "www.example.com",
            "badexample.com",
            "example.org",
            "badexample.org",
            "example.com.evil.test",
        ],
    );
}

#[test]
fn a_port_narrows_an_entry() {
    let rules = strict(["example.com:443,*.example.org", "", "a.example.org:22", ""]);
    assert_allows(
        &rules,
        &[
            "example.com",
            "example.com:443",
            "https://example.com",
            "a.example.org",
            "a.example.org:443",
        ],
        &["example.com:80", "http://example.com/", "a.example.org:22"],
    );
    let remedy = rules.why("example.com:80").unwrap().remedy;
    assert_eq!(remedy, Some(Key::AllowedDomains.to("example.com:80")));
}

#[test]
fn a_blocked_port_closes_an_address_unless_another_name_leads_there() {
    for mode in [Mode::Permissive, Mode::Strict] {
        let rules = parse(mode, ["*.test", "0.0.0.0/0", "a.test:22", ""]);
        let rules = rules.unwrap().unwrap();
        let allows = |to: &str, names: &[String]| {
            rules.connection(to.parse().unwrap(), names, false).allowed
        };
        let names = ["a.test".into(), "b.test".into()];
        assert!(!allows("192.0.2.1:22", &names[..1]));
        assert!(allows("192.0.2.1:23", &names[..1]));
        assert!(allows("192.0.2.1:22", &names));
        assert!(allows("192.0.2.1:22", &[]));
    }
}

#[test]
fn spelling_does_not_matter() {
    assert_allows(
        &strict([
            " Example.COM.\r,\t*.EXAMPLE.org ",
            " 2001:DB8::/32 ,::ffff:192.0.2.0/120",
            "",
            "",
        ]),
        &[
            "eXample.com.",
            "A.example.ORG",
            "[2001:db8::1]:443",
            "192.0.2.9",
            "::ffff:192.0.2.9",
        ],
        &["2001:db9::1", "192.0.3.9"],
    );
}

#[test]
fn block_lists_win_and_have_no_remedy() {
    let rules = strict([
        "example.com,*.example.com",
        "0.0.0.0/0",
        "bad.example.com",
        "192.0.2.0/24",
    ]);
    assert_allows(
        &rules,
        &["good.example.com", "198.51.100.1"],
        &["bad.example.com", "192.0.2.1", "::ffff:192.0.2.1"],
    );
    let answer = by_name(&rules, "192.0.2.1", false);
    assert_eq!(
        (answer.rule.as_str(), answer.remedy),
        ("blocked_ips has 192.0.2.0/24", None)
    );
}

#[test]
fn permissive_allows_all_but_the_block_lists() {
    let rules = parse(Mode::Permissive, ["", "", "*.example.com", "10.0.0.0/8"])
        .unwrap()
        .unwrap();
    assert_allows(
        &rules,
        &["example.com", "192.168.0.1"],
        &["a.example.com", "10.1.2.3"],
    );
}

#[test]
fn offline_allows_loopback_whatever_is_listed() {
    let rules = parse(Mode::Offline, ["example.com", "0.0.0.0/0", "", ""])
        .unwrap()
        .unwrap();
    assert_allows(
        &rules,
        &["localhost:3000", "127.0.0.1", "::1"],
        &["example.com", "192.0.2.1"],
    );
}

#[test]
fn an_allowed_name_opens_public_addresses_only() {
    let rules = strict(["example.com", "", "", ""]);
    for address in [
        "192.0.2.1",
        "172.32.0.1",
        "100.128.0.1",
        "2001:db8::1",
        "64:ff9b::192.0.2.1",
    ] {
        assert!(by_name(&rules, address, false).allowed, "{address}");
        assert!(
            !by_name(&rules, address, true).allowed,
            "{address} of the host"
        );
        assert!(
            !rules.why(address).unwrap().allowed,
            "{address} with no name"
        );
    }
    for (kind, addresses) in [
        (
            "link-local",
            "169.254.169.254 169.254.0.1 fe80::1 febf::1 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe::1",
        ),
        (
            "private",
            "10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 100.100.100.200 fd00:ec2::254 fc00::1",
        ),
        ("loopback", "127.0.0.1 127.1.2.3 ::1"),
        (
            "reserved",
            "0.0.0.0 224.0.0.1 255.255.255.255 192.0.0.192 :: ff02::1 fec0::1 64:ff9b:1::1",
        ),
        ("cloud", "168.63.129.16"),
    ] {
        for address in addresses.split(' ') {
            let answer = by_name(&rules, address, false);
            assert!(
                !answer.allowed && answer.rule.contains(kind),
                "{address}: {answer:?}"
            );
            let remedy = answer.remedy.unwrap().to_string();
            let listed = strict(["", remedy.strip_prefix("allowed_ips=").unwrap(), "", ""]);
            assert!(
                by_name(&listed, address, true).allowed,
                "{address} once listed"
            );
        }
    }
}

#[test]
fn a_malformed_entry_is_refused_by_name_with_the_cause() {
    let long = format!("{}.com", "a".repeat(64));
    for (list, entry, cause) in [
        (0, "https://example.com", "no scheme"),
        (0, "*", "wildcard"),
        (0, "a.*.com", "wildcard"),
        (0, ".example.com", "write *.example.com"),
        (0, "example..com", "1 to 63"),
        (0, &long, "1 to 63"),
        (0, "example.com:0", "port"),
        (0, "example.com:65536", "port"),
        (0, "a.com b.com", "' '"),
        (0, "\u{feff}example.com", "feff"),
        (0, "bücher.example", "xn--"),
        (2, "192.0.2.1", "blocked_ips"),
        (2, "192.0.2", "neither a name"),
        (1, "example.com", "expected an address"),
        (1, "192.0.2.1:443", "expected an address"),
        (1, "192.0.02.1", "expected an address"),
        (3, "192.0.2.0/33", "expected an address"),
        (3, "192.0.2.1/24", "write 192.0.2.0/24"),
    ] {
        let mut lists = [""; 4];
        lists[list] = entry;
        let key = [
            "allowed_domains",
            "allowed_ips",
            "blocked_domains",
            "blocked_ips",
        ][list];
        let message = format!("{:#}", parse(Mode::Permissive, lists).unwrap_err());
        assert!(
            message.starts_with(&format!("{key}: {entry:?}: ")) && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn a_list_past_its_limit_is_refused() {
    let error = parse(Mode::Strict, ["", &["192.0.2.1"; 2001].join(","), "", ""]).unwrap_err();
    assert_eq!(
        error.to_string(),
        "allowed_ips has 2001 entries; the limit is 2000"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_text_panics_and_every_remedy_works(text in r"\PC{0,20}|[a-f0-9*.:/\[\]@ ]{0,16}|[a-c.]{1,8}(:[0-9]{1,5})?") {
        for list in 0..4 {
            let mut lists = [""; 4];
            lists[list] = &text;
            let _ = parse(Mode::Strict, lists);
        }
        if let Ok(Answer { remedy: Some(remedy), .. }) = strict([""; 4]).why(&text) {
            let fixed = match remedy.to_string().split_once('=').unwrap() {
                ("allowed_domains", entry) => strict([entry, "", "", ""]),
                (_, entry) => strict(["", entry, "", ""]),
            };
            prop_assert!(fixed.why(&text).unwrap().allowed);
        }
    }
}
