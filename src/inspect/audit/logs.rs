//! The places that keep past audit records: auditd's log, the journal and the kernel's own log.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::process::{Command, Stdio};

use serde::Deserialize;

use super::Tally;
use super::record::{LANDLOCK_ACCESS, LANDLOCK_DOMAIN, Record, SECCOMP};

const AUDITD_LOG: &str = "/var/log/audit/audit.log";

/// Which logs could be read.
pub struct History {
    /// One of them gets every record.
    is_whole: bool,
    has_kernel_log: bool,
}

impl History {
    /// Adds the records from `since` on to `tally`.
    pub fn read(since: i64, tally: &mut Tally) -> Self {
        let mut add = |record| drop(tally.add(record));
        let is_whole = auditd(since, &mut add) | journal(since, &mut add).unwrap_or(false);
        Self {
            is_whole,
            has_kernel_log: kernel_log(&mut add).is_some(),
        }
    }

    pub fn is_readable(&self) -> bool {
        self.is_whole || self.has_kernel_log
    }

    pub fn caveat(&self) -> Option<&'static str> {
        (!self.is_whole).then_some(
            "only the kernel's own log has records, and it drops all but a few a second; \
             use --follow, or run auditd",
        )
    }
}

/// From `type=SECCOMP msg=audit(…): …`, which may follow a `node=`.
fn auditd_record(line: &str) -> Option<Record> {
    let (start, text) = line.split_once(" msg=")?;
    let kind = match start.rsplit_once("type=")?.1 {
        "SECCOMP" => SECCOMP,
        "LANDLOCK_ACCESS" | "UNKNOWN[1423]" => LANDLOCK_ACCESS,
        "LANDLOCK_DOMAIN" | "UNKNOWN[1424]" => LANDLOCK_DOMAIN,
        _ => return None,
    };
    Record::parse(kind, text)
}

/// Whether auditd has written since then.
fn auditd(since: i64, add: &mut impl FnMut(Record)) -> bool {
    let rotated = (1..).map(|number| format!("{AUDITD_LOG}.{number}"));
    let is_recent = |file: &File| file.metadata().is_ok_and(|found| found.mtime() >= since);
    let recent: Vec<File> = std::iter::once(AUDITD_LOG.to_owned())
        .chain(rotated)
        .map_while(|path| File::open(path).ok().filter(is_recent))
        .collect();
    for file in recent.iter().rev() {
        let lines = BufReader::new(file).split(b'\n').map_while(Result::ok);
        lines
            .filter_map(|line| auditd_record(&String::from_utf8_lossy(&line)))
            .for_each(&mut *add);
    }
    !recent.is_empty()
}

/// Fields that begin with `_` are journald's own, which no program can send.
#[derive(Deserialize)]
struct JournalEntry {
    #[serde(rename = "_AUDIT_TYPE")]
    kind: String,
    #[serde(rename = "_AUDIT_ID")]
    serial: String,
    #[serde(rename = "_SOURCE_REALTIME_TIMESTAMP")]
    microseconds: String,
    #[serde(rename = "MESSAGE")]
    message: String,
}

fn journal_record(line: &str) -> Option<Record> {
    let entry: JournalEntry = serde_json::from_str(line).ok()?;
    Some(Record {
        kind: entry
            .kind
            .parse()
            .ok()
            .filter(|kind| Record::is_wanted(*kind))?,
        time: entry.microseconds.parse::<i64>().ok()? / 1_000_000,
        serial: entry.serial.parse().ok()?,
        body: entry.message,
    })
}

/// Whether the journal has collected audit records since then.
fn journal(since: i64, add: &mut impl FnMut(Record)) -> Option<bool> {
    let mut child = Command::new("journalctl")
        .args(["--quiet", "--all", "--output=json", "_TRANSPORT=audit"])
        .arg("--output-fields=_AUDIT_TYPE,_AUDIT_ID,_SOURCE_REALTIME_TIMESTAMP,MESSAGE")
        .arg(format!("--since=@{since}"))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .ok()?;
    let mut has_any = false;
    for line in BufReader::new(child.stdout.take()?)
        .lines()
        .map_while(Result::ok)
    {
        has_any = true;
        journal_record(&line).into_iter().for_each(&mut *add);
    }
    Some(child.wait().ok()?.success() && has_any)
}

/// From `PRIORITY,SEQUENCE,TIME,FLAGS;audit: type=1326 audit(…): …`.
fn kernel_record(line: &str) -> Option<Record> {
    let (heading, message) = line.split_once(';')?;
    // What a program writes there gets a facility, which makes the priority 8 or more.
    heading
        .split(',')
        .next()?
        .parse::<u32>()
        .ok()
        .filter(|priority| *priority < 8)?;
    let (kind, text) = message.strip_prefix("audit: type=")?.split_once(' ')?;
    Record::parse(kind.parse().ok()?, text.lines().next()?)
}

fn kernel_log(add: &mut impl FnMut(Record)) -> Option<()> {
    let mut log = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open("/dev/kmsg")
        .ok()?;
    let mut line = [0; 8192];
    loop {
        match log.read(&mut line) {
            // The oldest were overwritten meanwhile.
            Err(failure) if failure.kind() == ErrorKind::BrokenPipe => {}
            Ok(0) | Err(_) => return Some(()),
            Ok(length) => kernel_record(&String::from_utf8_lossy(&line[..length]))
                .into_iter()
                .for_each(&mut *add),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_log_gives_the_same_record() {
        let expected = Record::parse(LANDLOCK_ACCESS, "audit(17.250:9): domain=a blockers=ptrace");
        assert!(expected.is_some());
        for line in [
            "type=UNKNOWN[1423] msg=audit(17.250:9): domain=a blockers=ptrace",
            "node=host type=LANDLOCK_ACCESS msg=audit(17.250:9): domain=a blockers=ptrace\x1dUID=\"root\"",
        ] {
            assert_eq!(auditd_record(line), expected);
        }
        let logged = "5,1,2,-;audit: type=1423 audit(17.250:9): domain=a blockers=ptrace\n";
        assert_eq!(kernel_record(logged), expected);
        let entry = r#"{"_AUDIT_TYPE":"1423","_AUDIT_ID":"9","_SOURCE_REALTIME_TIMESTAMP":"17250000","MESSAGE":"domain=a blockers=ptrace"}"#;
        assert_eq!(journal_record(entry), expected);
    }

    #[test]
    fn a_program_cannot_pass_its_text_off_as_a_record() {
        assert_eq!(
            kernel_record("12,1,2,-;audit: type=1423 audit(17.250:9): domain=a"),
            None
        );
        let sent = "type=USER msg=audit(1.0:1): msg='type=SECCOMP msg=audit(1.0:2): ses=7'";
        assert_eq!(auditd_record(sent), None);
    }
}
