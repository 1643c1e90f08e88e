//! Tells of a program which processor it is for, and which libraries of its own it loads.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use elf::abi::{DT_NEEDED, DT_RPATH, DT_RUNPATH, SHT_DYNAMIC};
use elf::endian::NativeEndian;

pub const MAGIC: &[u8] = b"\x7fELF";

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
    if !bytes.starts_with(MAGIC) {
        return None;
    }
    Some(match u16::from_le_bytes([bytes[18], bytes[19]]) {
        machine if machine == MACHINES[0] => Architecture::Native,
        machine if machine == MACHINES[1] => Architecture::Compat,
        _ => Architecture::Foreign,
    })
}

/// Each path at which the loader looks for a library of `file` because of its `RUNPATH`.
/// `origin` is the directory that holds it.
pub fn own_libraries(file: File, origin: &Path) -> Option<Vec<PathBuf>> {
    let mut file = elf::ElfStream::<NativeEndian, _>::open_stream(file).ok()?;
    let entries: Vec<_> = file.dynamic().ok()??.iter().collect();
    let offsets = |tags: &'static [i64]| {
        let tagged = entries.iter().filter(|entry| tags.contains(&entry.d_tag));
        tagged.map(|entry| entry.d_val() as usize)
    };
    let search_path = offsets(&[DT_RUNPATH, DT_RPATH]).next()?;
    let sections = file.section_headers();
    let dynamic = sections
        .iter()
        .find(|section| section.sh_type == SHT_DYNAMIC)?;
    let strings = *sections.get(dynamic.sh_link as usize)?;
    let strings = file.section_data_as_strtab(&strings).ok()?;
    let origin = origin.to_str()?;
    let directories = strings
        .get(search_path)
        .ok()?
        .replace("${ORIGIN}", origin)
        .replace("$ORIGIN", origin);
    let names = offsets(&[DT_NEEDED]).filter_map(|offset| strings.get(offset).ok());
    let places = names.flat_map(|name| {
        directories
            .split(':')
            .map(move |it| Path::new(it).join(name))
    });
    Some(places.filter(|place| place.is_absolute()).collect())
}
