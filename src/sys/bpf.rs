//! `bpf(2)`, as far as cgroup device programs need it.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

const PROG_LOAD: libc::c_int = 5;
const PROG_ATTACH: libc::c_int = 8;
const PROG_DETACH: libc::c_int = 9;
const PROG_GET_FD_BY_ID: libc::c_int = 13;
const PROG_QUERY: libc::c_int = 16;

const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const ATTACH_CGROUP_DEVICE: u32 = 6;
/// Programs of nested cgroups run in addition to ours, never in its place.
const F_ALLOW_MULTI: u32 = 2;
/// The kernel attaches no more to one cgroup.
const MAX_ATTACHED: usize = 64;

/// `struct bpf_insn`, on a little-endian machine.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Instruction {
    pub code: u8,
    /// The destination in the low half, the source in the high half.
    pub registers: u8,
    pub offset: i16,
    pub immediate: u32,
}

#[repr(C)]
struct Load {
    program_type: u32,
    length: u32,
    instructions: u64,
    license: u64,
}

#[repr(C)]
struct Attach {
    target: i32,
    program: i32,
    attach_type: u32,
    flags: u32,
}

/// The kernel writes to fields after `count` too, so they need room.
#[repr(C)]
#[derive(Default)]
struct Query {
    target: i32,
    attach_type: u32,
    query_flags: u32,
    attach_flags: u32,
    ids: u64,
    count: u32,
    rest: [u32; 25],
}

/// # Safety
///
/// `attributes` is the member of `union bpf_attr` that `command` takes, and its pointers are valid.
unsafe fn bpf<T>(command: libc::c_int, attributes: &mut T) -> io::Result<i32> {
    let attributes = std::ptr::from_mut(attributes);
    // SAFETY: the pointer covers `size_of::<T>()` bytes; the caller vouches for their meaning.
    match unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>()) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// Has the kernel verify a device program.
pub fn load_device_program(instructions: &[Instruction]) -> io::Result<OwnedFd> {
    let mut load = Load {
        program_type: PROG_TYPE_CGROUP_DEVICE,
        length: u32::try_from(instructions.len()).map_err(io::Error::other)?,
        instructions: instructions.as_ptr() as u64,
        license: c"Apache-2.0".as_ptr() as u64,
    };
    // SAFETY: both pointers outlive the call, which returns a new descriptor.
    unsafe { bpf(PROG_LOAD, &mut load).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// The program stays attached until the cgroup is removed.
pub fn attach_device_program(cgroup: BorrowedFd, program: BorrowedFd) -> io::Result<()> {
    change_attachment(PROG_ATTACH, cgroup, program, F_ALLOW_MULTI)
}

pub fn detach_device_program(cgroup: BorrowedFd, program: BorrowedFd) -> io::Result<()> {
    change_attachment(PROG_DETACH, cgroup, program, 0)
}

fn change_attachment(
    command: libc::c_int,
    cgroup: BorrowedFd,
    program: BorrowedFd,
    flags: u32,
) -> io::Result<()> {
    let mut attach = Attach {
        target: cgroup.as_raw_fd(),
        program: program.as_raw_fd(),
        attach_type: ATTACH_CGROUP_DEVICE,
        flags,
    };
    // SAFETY: attaching and detaching both take this layout, which has no pointers.
    unsafe { bpf(command, &mut attach) }.map(drop)
}

/// The device programs of this cgroup itself, without those of its ancestors.
pub fn attached_device_programs(cgroup: BorrowedFd) -> io::Result<Vec<OwnedFd>> {
    let mut ids = [0u32; MAX_ATTACHED];
    let mut query = Query {
        target: cgroup.as_raw_fd(),
        attach_type: ATTACH_CGROUP_DEVICE,
        ids: ids.as_mut_ptr() as u64,
        count: MAX_ATTACHED as u32,
        ..Query::default()
    };
    // SAFETY: `ids` has room for `count` entries and outlives the call.
    unsafe { bpf(PROG_QUERY, &mut query) }?;
    let open = |mut id: u32| {
        // SAFETY: the command takes just the id, and returns a new descriptor.
        unsafe { bpf(PROG_GET_FD_BY_ID, &mut id).map(|fd| OwnedFd::from_raw_fd(fd)) }
    };
    ids.into_iter()
        .take(query.count as usize)
        .map(open)
        .collect()
}
