//! System call names and their numbers in each ABI.
//!
//! The tables are built at compile time and hold no pointers, so they cost nothing at start-up.

use oci_spec::runtime::Arch;

/// A way of making system calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    X86_64,
    X32,
    X86,
    Aarch64,
    Arm,
}

/// Marks an x32 call; x32 shares its audit architecture with x86-64.
pub const X32_BIT: u32 = 0x4000_0000;
/// The first row that is private to an ABI. Below it, a higher number means a newer call.
pub const FIRST_PRIVATE_ROW: usize = 512;
/// ARM's private calls start at 0xf0000, and are kept from this row on.
const ARM_PRIVATE_ROW: usize = 552;
/// Rows in an ABI's table. The last is empty, and stands for every higher number.
const ROWS: usize = 560;

impl Abi {
    #[cfg(target_arch = "x86_64")]
    pub const NATIVE: Abi = Abi::X86_64;
    #[cfg(target_arch = "aarch64")]
    pub const NATIVE: Abi = Abi::Aarch64;

    /// The ABIs that a kernel of this one can run, itself first.
    pub fn family(self) -> &'static [Abi] {
        match self {
            Abi::X86_64 | Abi::X32 | Abi::X86 => &[Abi::X86_64, Abi::X32, Abi::X86],
            Abi::Aarch64 | Abi::Arm => &[Abi::Aarch64, Abi::Arm],
        }
    }

    /// The ABI of this one's 32-bit programs.
    pub fn compat(self) -> Abi {
        match self {
            Abi::X86_64 | Abi::X32 | Abi::X86 => Abi::X86,
            Abi::Aarch64 | Abi::Arm => Abi::Arm,
        }
    }

    /// Its name in an OCI profile.
    pub fn arch(self) -> Arch {
        match self {
            Abi::X86_64 => Arch::ScmpArchX86_64,
            Abi::X32 => Arch::ScmpArchX32,
            Abi::X86 => Arch::ScmpArchX86,
            Abi::Aarch64 => Arch::ScmpArchAarch64,
            Abi::Arm => Arch::ScmpArchArm,
        }
    }

    /// What the kernel puts in `seccomp_data.arch`.
    pub fn audit_arch(self) -> u32 {
        match self {
            Abi::X32 => Arch::ScmpArchX86_64 as u32,
            other => other.arch() as u32,
        }
    }

    /// The number of the call named `name`, if this ABI has it.
    pub fn number(self, name: &str) -> Option<u32> {
        self.row(Call::find(name)?)
            .map(|row| self.number_of_row(row))
    }

    /// The names and numbers of its calls, in ascending order.
    pub fn calls(self) -> impl Iterator<Item = (&'static str, u32)> {
        self.rows()
            .filter_map(move |(row, call)| Some((call?.name(), self.number_of_row(row))))
    }

    pub(super) fn has_wide_arguments(self) -> bool {
        matches!(self, Abi::X86_64 | Abi::Aarch64)
    }

    pub(super) fn rows(self) -> impl DoubleEndedIterator<Item = (usize, Option<Call>)> {
        let column = TABLE.columns[self as usize].iter();
        column
            .map(|&entry| entry.checked_sub(1).map(Call))
            .enumerate()
    }

    pub(super) fn row(self, call: Call) -> Option<usize> {
        self.rows().position(|(_, found)| found == Some(call))
    }

    pub(super) fn number_of_row(self, row: usize) -> u32 {
        match self {
            Abi::X32 => X32_BIT | row as u32,
            Abi::Arm if row >= ARM_PRIVATE_ROW => 0xf_0000 + (row - ARM_PRIVATE_ROW) as u32,
            _ => row as u32,
        }
    }
}

/// A system call that some ABI has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call(u16);

impl Call {
    /// Above every `index`.
    pub const LIMIT: usize = 512;

    pub fn find(name: &str) -> Option<Call> {
        TABLE.find(name.as_bytes())
    }

    /// For constants, where a misspelt name fails the build.
    pub const fn named(name: &str) -> Call {
        TABLE.find(name.as_bytes()).expect("no such system call")
    }

    pub fn name(self) -> &'static str {
        str::from_utf8(TABLE.name(self.index())).unwrap_or_default()
    }

    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallSet([u64; Call::LIMIT / 64]);

impl CallSet {
    /// For constants: the calls in a list separated by white space.
    pub const fn of(names: &str) -> CallSet {
        let mut set = CallSet([0; Call::LIMIT / 64]);
        let mut rest = names.trim_ascii_start();
        while !rest.is_empty() {
            let mut end = 0;
            while end < rest.len() && !rest.as_bytes()[end].is_ascii_whitespace() {
                end += 1;
            }
            let (name, tail) = rest.split_at(end);
            set.insert(Call::named(name));
            rest = tail.trim_ascii_start();
        }
        set
    }

    pub const fn insert(&mut self, call: Call) {
        self.0[call.index() / 64] |= 1 << (call.index() % 64);
    }

    pub fn contains(&self, call: Call) -> bool {
        self.0[call.index() / 64] >> (call.index() % 64) & 1 == 1
    }

    pub fn union(self, other: CallSet) -> CallSet {
        CallSet(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }

    pub fn intersection(self, other: CallSet) -> CallSet {
        CallSet(std::array::from_fn(|word| self.0[word] & other.0[word]))
    }

    pub fn iter(self) -> impl Iterator<Item = Call> {
        (0..Call::LIMIT as u16)
            .map(Call)
            .filter(move |&call| self.contains(call))
    }
}

impl FromIterator<Call> for CallSet {
    fn from_iter<T: IntoIterator<Item = Call>>(calls: T) -> CallSet {
        let mut set = CallSet::default();
        calls.into_iter().for_each(|call| set.insert(call));
        set
    }
}

const SLOTS: usize = 2048;

/// `slots` and `columns` hold a call's index plus one, and zero for none.
struct Table {
    text: [u8; 6144],
    /// Call `i` is named by `text[starts[i]..starts[i + 1]]`.
    starts: [u16; Call::LIMIT + 1],
    count: usize,
    /// A hash table of names, with linear probing.
    slots: [u16; SLOTS],
    columns: [[u16; ROWS]; 5],
}

static TABLE: Table = Table::build();

/// Calls with their own x32 number, from 512 up.
#[rustfmt::skip]
const X32_PRIVATE: [&str; 36] = [
    "rt_sigaction", "rt_sigreturn", "ioctl", "readv", "writev", "recvfrom", "sendmsg", "recvmsg",
    "execve", "ptrace", "rt_sigpending", "rt_sigtimedwait", "rt_sigqueueinfo", "sigaltstack",
    "timer_create", "mq_notify", "kexec_load", "waitid", "set_robust_list", "get_robust_list",
    "vmsplice", "move_pages", "preadv", "pwritev", "rt_tgsigqueueinfo", "recvmmsg", "sendmmsg",
    "process_vm_readv", "process_vm_writev", "setsockopt", "getsockopt", "io_setup", "io_submit",
    "execveat", "preadv2", "pwritev2",
];
/// Obsolete x86-64 numbers that x32 never had.
const NOT_IN_X32: [usize; 11] = [134, 156, 174, 177, 178, 180, 205, 211, 214, 215, 236];
const ARM_PRIVATE: [&str; 6] = [
    "breakpoint",
    "cacheflush",
    "usr26",
    "usr32",
    "set_tls",
    "get_tls",
];
/// Newer than the `syscalls` crate, from 470 up in every ABI.
const NEWEST: [&str; 3] = ["listns", "rseq_slice_yield", "fchroot"];

impl Table {
    const fn build() -> Table {
        let mut table = Table {
            text: [0; _],
            starts: [0; _],
            count: 0,
            slots: [0; _],
            columns: [[0; ROWS]; _],
        };
        let mut row = 0;
        while row < FIRST_PRIVATE_ROW {
            if let Some(call) = syscalls::x86_64::Sysno::new(row) {
                table.add(Abi::X86_64, row, &[call.name()]);
            }
            // The crate spells `break` as a raw identifier.
            if let Some(call) = syscalls::x86::Sysno::new(row) {
                table.add(
                    Abi::X86,
                    row,
                    &[if row == 17 { "break" } else { call.name() }],
                );
            }
            if let Some(call) = syscalls::arm::Sysno::new(row) {
                table.add(Abi::Arm, row, &[call.name()]);
            }
            match (row, syscalls::aarch64::Sysno::new(row)) {
                (79, _) => table.add(Abi::Aarch64, row, &["newfstatat"]),
                // The time64 calls exist only in 32-bit ABIs.
                (403..=423, _) | (_, None) => {}
                (_, Some(call)) => table.add(Abi::Aarch64, row, &[call.name()]),
            }
            row += 1;
        }
        table.add(Abi::X86_64, 470, &NEWEST);
        table.add(Abi::X86, 470, &NEWEST);
        table.add(Abi::Aarch64, 470, &NEWEST);
        table.add(Abi::Arm, 470, &NEWEST);
        table.add(Abi::Arm, ARM_PRIVATE_ROW + 1, &ARM_PRIVATE);
        table.derive_x32();
        table
    }

    const fn derive_x32(&mut self) {
        self.columns[Abi::X32 as usize] = self.columns[Abi::X86_64 as usize];
        self.add(Abi::X32, FIRST_PRIVATE_ROW, &X32_PRIVATE);
        let x32 = &mut self.columns[Abi::X32 as usize];
        let mut private = FIRST_PRIVATE_ROW;
        while x32[private] != 0 {
            let mut row = 0;
            while x32[row] != x32[private] {
                row += 1;
            }
            x32[row] = 0;
            private += 1;
        }
        let mut obsolete = 0;
        while obsolete < NOT_IN_X32.len() {
            x32[NOT_IN_X32[obsolete]] = 0;
            obsolete += 1;
        }
    }

    /// Puts `names` in consecutive rows.
    const fn add(&mut self, abi: Abi, first_row: usize, names: &[&str]) {
        let mut next = 0;
        while next < names.len() {
            let name = names[next].as_bytes();
            let slot = self.slot(name);
            if self.slots[slot] == 0 {
                let start = self.starts[self.count];
                let free = self.text.split_at_mut(start as usize).1;
                free.split_at_mut(name.len()).0.copy_from_slice(name);
                self.count += 1;
                self.starts[self.count] = start + name.len() as u16;
                self.slots[slot] = self.count as u16;
            }
            self.columns[abi as usize][first_row + next] = self.slots[slot];
            next += 1;
        }
    }

    const fn name(&self, index: usize) -> &[u8] {
        let up_to_end = self.text.split_at(self.starts[index + 1] as usize).0;
        up_to_end.split_at(self.starts[index] as usize).1
    }

    const fn find(&self, name: &[u8]) -> Option<Call> {
        match self.slots[self.slot(name)] {
            0 => None,
            entry => Some(Call(entry - 1)),
        }
    }

    /// The slot that holds `name`, or the empty one where it belongs.
    const fn slot(&self, name: &[u8]) -> usize {
        let mut slot = hash(name) % SLOTS;
        while self.slots[slot] != 0 && !same(self.name(self.slots[slot] as usize - 1), name) {
            slot = (slot + 1) % SLOTS;
        }
        slot
    }
}

/// Reads only the two ends of a name, which is enough to spread the known ones.
const fn hash(name: &[u8]) -> usize {
    let ends = match (name.first_chunk(), name.last_chunk(), name) {
        (Some(&head), Some(&tail), _) => {
            (u32::from_le_bytes(head) as u64) << 32 | u32::from_le_bytes(tail) as u64
        }
        (_, _, [first, ..]) => *first as u64,
        _ => 0,
    };
    ((ends ^ name.len() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 53) as usize
}

/// `==`, which constants cannot use.
const fn same(left: &[u8], right: &[u8]) -> bool {
    if left.len() != right.len() {
        return false;
    }
    let mut at = 0;
    while at < left.len() && left[at] == right[at] {
        at += 1;
    }
    at == left.len()
}
