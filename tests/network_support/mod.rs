//! What a container sends, and the helper's way of reading it.

use construct_runc::tested::network::{Inspector, MAX_HEAD, Step};
use construct_runc::tested::network::{Mode, Rules};
use simple_dns::rdata::{A, RData};
use simple_dns::{CLASS, Name, Packet, ResourceRecord};

pub const BY_NAME: &str = "192.0.2.1";
pub const LISTED: &str = "192.0.2.2";

/// How many bytes get through when they arrive in pieces of this size, and what was refused.
pub fn relay(address: &str, port: u16, stream: &[u8], piece: usize) -> (usize, Option<String>) {
    let rules = Rules::parse(
        Mode::Strict,
        &["good.test".into(), "narrow.test:8080".into()],
        &[LISTED.into()],
        &[],
        &[],
    );
    let rules = rules.unwrap().unwrap();
    let mut inspector = Inspector::new(format!("{address}:{port}").parse().unwrap());
    let (mut passed, mut arrived) = (0_usize, 0);
    while arrived < stream.len() {
        arrived = stream.len().min(arrived + piece);
        while passed < arrived {
            match inspector.step(&rules, &stream[passed..arrived.min(passed + MAX_HEAD)]) {
                Step::Wait => break,
                Step::Pass(length) => {
                    assert_ne!(length, 0);
                    passed = passed.saturating_add(length as usize);
                }
                Step::Open => return (stream.len(), None),
                Step::Refuse { what, answer } => {
                    return (passed, Some(format!("{what}: {}", answer.rule)));
                }
            }
        }
    }
    (passed.min(stream.len()), None)
}

fn sized(width: usize, body: &[u8]) -> Vec<u8> {
    [
        &body.len().to_be_bytes()[size_of::<usize>() - width..],
        body,
    ]
    .concat()
}

/// A client's hello with one extension for each name, in records of at most this size.
pub fn hello(names: &[&str], record: usize) -> Vec<u8> {
    let mut extensions = [&[0x4a, 0x4a][..], &sized(2, &[0; 300])].concat();
    for name in names {
        let entry = [&[0][..], &sized(2, name.as_bytes())].concat();
        extensions.extend([&[0, 0][..], &sized(2, &sized(2, &entry))].concat());
    }
    let body = [
        &[3, 3][..],
        &[0; 33],
        &sized(2, &[0x13, 1]),
        &[1, 0],
        &sized(2, &extensions),
    ]
    .concat();
    let message = [&[1][..], &sized(3, &body)].concat();
    message
        .chunks(record)
        .flat_map(|part| [&[22, 3, 1][..], &sized(2, part)].concat())
        .collect()
}

/// A query for an address, with something of the client's own after the question.
pub fn query(labels: &[&str]) -> Vec<u8> {
    let name: Vec<u8> = labels
        .iter()
        .flat_map(|label| sized(1, label.as_bytes()))
        .collect();
    let extra = [
        &[0, 0, 16, 0, 1, 0, 0, 0, 0][..],
        &sized(2, &sized(1, b"smuggled")),
    ]
    .concat();
    [
        &b"id\x01\0\0\x01\0\0\0\0\0\x01"[..],
        &name,
        &[0, 0, 1, 0, 1],
        &extra,
    ]
    .concat()
}

pub fn response(request: &[u8], addresses: u32) -> Vec<u8> {
    let mut packet = Packet::parse(request).unwrap().into_reply();
    let record = |address| {
        ResourceRecord::new(
            Name::new_unchecked("good.test"),
            CLASS::IN,
            60,
            RData::A(A { address }),
        )
    };
    packet.answers.extend((0..addresses).map(record));
    packet.build_bytes_vec().unwrap()
}
