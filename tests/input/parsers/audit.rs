//! The kernel's audit records, whose names a container chooses.

use construct_runc::tested::audit::Mark;
use construct_runc::tested::audit::{Record, Tally};

pub fn examples() -> Vec<Vec<u8>> {
    super::texts(&[
        "1423 audit(150.1:1): domain=a blockers=fs.make_reg path=2F6120620A dev=\"x\" ino=2\n\
         1424 audit(150.1:1): domain=a status=allocated mode=enforcing pid=40 uid=0",
        "1326 audit(151.2:2): ses=7 pid=41 comm=\"sh\" arch=c000003e syscall=165 code=0x50000\x1dARCH=x86_64",
    ])
}

/// Each line is a record's type and its text.
pub fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let parse = |line: &str| {
        let (kind, text) = line.split_once(' ')?;
        Record::parse(kind.parse().ok()?, text)
    };
    let records: Vec<_> = text.lines().filter_map(parse).collect();
    // As if several logs held them.
    let count = |pid, session| {
        let mut tally = Tally::new(
            vec![Mark {
                pid,
                session,
                since: 100,
            }],
            Some(200),
        );
        for record in records.iter().cycle().take(3 * records.len()) {
            tally.add(record.clone());
        }
        tally.counts.values().sum::<u64>()
    };
    let ours = count(40, Some(7));
    assert!(ours <= records.len() as u64);
    assert!(count(987, None) == 0 || text.contains("987"));
    ours > 0
}
