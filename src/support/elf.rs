//! Tells from a program's first bytes which processor it is for.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Architecture {
    Native,
    /// The 32-bit twin of the native one.
    Compat,
    /// It runs only through an emulator that is registered with binfmt_misc.
    Foreign,
}

/// The values of `e_machine` for this processor and for its 32-bit twin.
const MACHINES: [u16; 2] = if cfg!(target_arch = "x86_64") {
    [libc::EM_X86_64, libc::EM_386]
} else {
    [libc::EM_AARCH64, libc::EM_ARM]
};

/// Of the program at `path`, or of its interpreter if it is a script. `open` finds the files.
pub fn architecture(path: &Path, open: impl Fn(&Path) -> Option<File>) -> Option<Architecture> {
    let head = |path: &Path| {
        // The kernel reads no more of a script's first line.
        let mut bytes = [0; 256];
        open(path)?.read(&mut bytes).ok().map(|_| bytes)
    };
    let mut bytes = head(path)?;
    if let Some(line) = bytes.strip_prefix(b"#!") {
        let interpreter = line
            .trim_ascii_start()
            .split(u8::is_ascii_whitespace)
            .next()?;
        bytes = head(Path::new(OsStr::from_bytes(interpreter)))?;
    }
    if !bytes.starts_with(b"\x7fELF") {
        return None;
    }
    Some(match u16::from_le_bytes([bytes[18], bytes[19]]) {
        machine if machine == MACHINES[0] => Architecture::Native,
        machine if machine == MACHINES[1] => Architecture::Compat,
        _ => Architecture::Foreign,
    })
}
