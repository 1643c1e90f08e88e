//! Makes another view of the running binary the process's executable, without starting over.
//!
//! The kernel changes `/proc/self/exe` only once nothing is mapped from the old file. So each
//! segment is first replaced, in place, by the same bytes from elsewhere.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;

use libc::{Elf64_Phdr, PF_W, PF_X, PT_GNU_RELRO, PT_LOAD};
use procfs_core::FromRead;
use procfs_core::process::Stat;
use rustix::io::{Errno, Result};
use rustix::mm::{self, MapFlags, MprotectFlags, MremapFlags, ProtFlags};
use rustix::param::page_size;
use rustix::process::{PrctlMmMap, configure_virtual_memory_map};

/// It refuses a `view` that is not the same file as `/proc/self/exe`, and takes CAP_SYS_ADMIN in
/// the user namespace. After a failure the program runs on as before.
pub fn switch_to(view: BorrowedFd) -> Result<()> {
    let identity = |file: rustix::fs::Stat| (file.st_dev, file.st_ino);
    if identity(rustix::fs::fstat(view)?) != identity(rustix::fs::stat("/proc/self/exe")?) {
        return Err(Errno::NOTSUP);
    }
    let own = &Stat::from_file("/proc/self/stat").map_err(|_| Errno::NOTSUP)?;
    let (base, headers) = own_headers();
    let start = |header: &Elf64_Phdr| base + header.p_vaddr as usize;
    let segments = || headers.iter().filter(|header| header.p_type == PT_LOAD);
    // Under a loader or an emulator, /proc/self/exe is that program and not this one.
    let is_kernels_executable = segments()
        .find(|segment| segment.p_flags & PF_X != 0)
        .is_some_and(|code| start(code) as u64 == own.startcode);
    if own.num_threads != 1 || !is_kernels_executable {
        return Err(Errno::NOTSUP);
    }
    // Any other answer means that the work below would be for nothing.
    match declare(view, own) {
        Err(Errno::BUSY) => {}
        other => return other,
    }

    for segment in segments().filter(|segment| segment.p_filesz > 0) {
        let first = page_of(start(segment));
        let length = start(segment) + segment.p_filesz as usize - first;
        if segment.p_flags & PF_W != 0 {
            // SAFETY: the pages are this program's data, and there is no other thread.
            unsafe { replace_with_copy(first as *mut c_void, length)? };
            continue;
        }
        let mut access = ProtFlags::READ;
        access.set(ProtFlags::EXEC, segment.p_flags & PF_X != 0);
        let flags = MapFlags::PRIVATE | MapFlags::FIXED;
        let offset = page_of(segment.p_offset as usize) as u64;
        // SAFETY: nothing has written to these pages, so the new ones hold the same bytes.
        unsafe { mm::mmap(first as *mut c_void, length, access, flags, view, offset)? };
    }
    for relocated in headers.iter().filter(|it| it.p_type == PT_GNU_RELRO) {
        let first = page_of(start(relocated));
        let length = page_of(start(relocated) + relocated.p_memsz as usize) - first;
        // SAFETY: libc had made the same pages read-only.
        unsafe { mm::mprotect(first as *mut c_void, length, MprotectFlags::READ)? };
    }
    declare(view, own)
}

fn page_of(address: usize) -> usize {
    address & !(page_size() - 1)
}

/// Where the program was loaded, and its ELF program headers.
fn own_headers() -> (usize, Vec<Elf64_Phdr>) {
    type Found = (usize, Vec<Elf64_Phdr>);
    extern "C" fn first(info: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: libc passes a valid description, and the pointer that it was given below.
        unsafe {
            let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            *found.cast::<Found>() = ((*info).dlpi_addr as usize, headers.to_vec());
        }
        1
    }
    let mut found = Found::default();
    // SAFETY: the callback stops at the first object, which is the program, and `found` outlives it.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut found).cast()) };
    found
}

/// # Safety
///
/// The pages must be readable, and nothing else may write to them meanwhile.
unsafe fn replace_with_copy(pages: *mut c_void, length: usize) -> Result<()> {
    let length = length.next_multiple_of(page_size());
    let access = ProtFlags::READ | ProtFlags::WRITE;
    let flags = MapFlags::PRIVATE | MapFlags::POPULATE;
    // SAFETY: the copy is new memory, and only the stack changes between filling and moving it.
    unsafe {
        let copy = mm::mmap_anonymous(ptr::null_mut(), length, access, flags)?;
        ptr::copy_nonoverlapping(pages.cast::<u8>(), copy.cast(), length);
        mm::mremap_fixed(copy, length, length, MremapFlags::MAYMOVE, pages).map(drop)
    }
}

/// `PR_SET_MM_EXE_FILE` would need CAP_SYS_RESOURCE on the host. This call wants the whole layout.
fn declare(executable: BorrowedFd, own: &Stat) -> Result<()> {
    let known = |field: Option<u64>| field.ok_or(Errno::NOTSUP);
    let layout = PrctlMmMap {
        start_code: own.startcode,
        end_code: own.endcode,
        start_data: known(own.start_data)?,
        end_data: known(own.end_data)?,
        start_brk: known(own.start_brk)?,
        // SAFETY: with 0 it only tells where the heap ends.
        brk: unsafe { libc::sbrk(0) } as u64,
        start_stack: own.startstack,
        arg_start: known(own.arg_start)?,
        arg_end: known(own.arg_end)?,
        env_start: known(own.env_start)?,
        env_end: known(own.env_end)?,
        auxv: ptr::null_mut(),
        auxv_size: 0,
        exe_fd: executable.as_raw_fd(),
    };
    // SAFETY: every address is the one that the kernel has already.
    unsafe { configure_virtual_memory_map(&layout) }
}
