//! A line on the terminal that counts files, once a scan has taken long enough to need one.

use std::io::{IsTerminal, Write, stderr};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const FIRST: Duration = Duration::from_millis(500);
const EVERY: Duration = Duration::from_millis(100);
const ERASE_LINE: &str = "\r\x1b[K";

pub struct Progress {
    /// When to draw next, and whether anything is drawn. `None` without a terminal.
    next: Option<Mutex<(Instant, bool)>>,
    found: AtomicUsize,
    done: AtomicUsize,
}

impl Progress {
    pub fn new() -> Progress {
        let next = stderr()
            .is_terminal()
            .then(|| Mutex::new((Instant::now() + FIRST, false)));
        Progress {
            next,
            found: AtomicUsize::new(0),
            done: AtomicUsize::new(0),
        }
    }

    pub fn found_one(&self) {
        self.count(&self.found);
    }

    pub fn finished_one(&self) {
        self.count(&self.done);
    }

    fn count(&self, counter: &AtomicUsize) {
        let Some(next) = &self.next else { return };
        counter.fetch_add(1, Relaxed);
        let now = Instant::now();
        if let Ok(mut next) = next.try_lock()
            && now >= next.0
        {
            *next = (now + EVERY, true);
            let (done, found) = (self.done.load(Relaxed), self.found.load(Relaxed));
            let _ = write!(
                stderr(),
                "{ERASE_LINE}construct-runc: scanning for secrets: {done} of {found} files"
            );
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(Ok((_, true))) = self.next.as_mut().map(Mutex::get_mut) {
            let _ = write!(stderr(), "{ERASE_LINE}");
        }
    }
}
