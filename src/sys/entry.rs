//! The program's entry, without the standard library's set-up.
//!
//! That reads `/proc/self/maps` and maps a signal stack, only to word the message for a
//! stack overflow. A container's life starts this program three times.

use std::os::fd::IntoRawFd;
use std::process::ExitCode;

use nix::sys::signal::{SigHandler, Signal, signal};
use rustix::fs::{Mode, OFlags};

/// Defines the C `main` of a `#![no_main]` binary.
#[macro_export]
macro_rules! entry_point {
    ($main:path) => {
        // SAFETY: under `no_main`, nothing else in the binary has this name.
        #[unsafe(no_mangle)]
        extern "C" fn main() -> std::ffi::c_int {
            $crate::sys::entry::run($main)
        }
    };
}

/// Does the part of the usual set-up that the program relies on, and runs it.
pub fn run(main: fn() -> ExitCode) -> i32 {
    // A closed standard stream would be taken by the next file that we open.
    for _ in (0..3).filter(|stream| !super::descriptors::is_inherited(*stream)) {
        match rustix::fs::open("/dev/null", OFlags::RDWR, Mode::empty()) {
            Ok(null) => _ = null.into_raw_fd(),
            Err(_) => return 1,
        }
    }
    // SAFETY: no handler is installed.
    if unsafe { signal(Signal::SIGPIPE, SigHandler::SigIgn) }.is_err() {
        return 1;
    }
    let code = main();
    let _ = std::io::Write::flush(&mut std::io::stdout());
    // `ExitCode` does not give its number back.
    (0..=u8::MAX)
        .find(|number| ExitCode::from(*number) == code)
        .map_or(1, i32::from)
}
