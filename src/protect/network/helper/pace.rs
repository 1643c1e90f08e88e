//! Lets a fast one-way flow gather between the helper's turns.
//!
//! Woken for each segment, the helper spends more on wake-ups and acknowledgements than on the
//! data, and the scheduler draws it onto the sender's processor.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::io::Result;

use super::watermarks;

/// How long gathered bytes wait for the next turn.
pub const TICK: Duration = Duration::from_micros(150);
/// A flow is fast while it carries this many bytes in this time, with none going the other way.
const STRETCH: usize = 4 << 20;
const STRETCH_TIME: Duration = Duration::from_millis(16);
/// More than arrives in a tick.
const GATHERED: usize = 2 << 20;

pub struct Pace {
    since: Instant,
    bytes: usize,
    gathers: bool,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self {
            since: now,
            bytes: 0,
            gathers: false,
        }
    }

    /// If so, the socket does not tell of new bytes, and must be read at each tick. Reading on
    /// after a short read would only fetch the few segments that came meanwhile, again and again.
    pub fn gathers(&self) -> bool {
        self.gathers
    }

    /// Notes a turn that read `bytes` from the socket. If the receiver `spoke`, it may be waiting.
    pub fn note(
        &mut self,
        from: BorrowedFd,
        bytes: usize,
        spoke: bool,
        now: Instant,
    ) -> Result<()> {
        self.bytes += bytes;
        let fast = !spoke && now.duration_since(self.since) <= STRETCH_TIME;
        if fast && self.bytes < STRETCH {
            return Ok(());
        }
        (self.since, self.bytes) = (now, 0);
        if fast == std::mem::replace(&mut self.gathers, fast) {
            return Ok(());
        }
        watermarks::wake_at(from, if fast { GATHERED } else { 1 })
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::os::fd::AsFd;

    use super::*;

    /// Whether a flow gathers after 100 turns, each of so many bytes and microseconds.
    fn gathers_after(pace: &mut Pace, bytes: usize, micros: u64, spoke: bool) -> bool {
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut now = pace.since;
        for _ in 0..100 {
            now += Duration::from_micros(micros);
            pace.note(socket.as_fd(), bytes, spoke, now).unwrap();
        }
        pace.gathers()
    }

    #[test]
    fn only_a_long_fast_one_way_flow_gathers() {
        let fresh = || Pace::new(Instant::now());
        assert!(gathers_after(&mut fresh(), 65_536, 50, false));
        assert!(!gathers_after(&mut fresh(), 32_768, 10, false), "short");
        assert!(!gathers_after(&mut fresh(), 65_536, 500, false), "slow");
        assert!(!gathers_after(&mut fresh(), 65_536, 50, true), "two-way");
    }

    #[test]
    fn a_pause_or_a_reply_ends_it() {
        for (micros, spoke) in [(200, false), (0, true)] {
            let mut pace = Pace::new(Instant::now());
            assert!(gathers_after(&mut pace, STRETCH, 50, false));
            assert!(!gathers_after(&mut pace, 0, micros, spoke));
        }
    }
}
