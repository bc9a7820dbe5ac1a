//! Asks the kernel what the threads of a process are doing.
//!
//! CUDA's calls do not show that a host function waits for another thread. Its futex does.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use crate::record::{Activity, Thread};

/// Where glibc keeps a mutex's owner, after its futex.
const MUTEX_OWNER: u64 = 8;

pub fn tasks(pid: u32) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(format!("/proc/{pid}/task"));
    entries.into_iter().flatten().flatten().map(|e| e.path())
}

fn id_of(task: &Path) -> Option<Thread> {
    task.file_name()?.to_str()?.parse().ok()
}

/// The ids and names of a process's threads.
pub fn named(pid: u32) -> Vec<(Thread, String)> {
    let name = |task: &Path| fs::read(task.join("comm")).unwrap_or_default();
    let named = |task: PathBuf| {
        Some((
            id_of(&task)?,
            String::from_utf8_lossy(&name(&task)).trim_end().into(),
        ))
    };
    let mut threads = Vec::from_iter(tasks(pid).filter_map(named));
    threads.sort();
    threads
}

/// Sends `signal` to a thread that has a handler for it and has not blocked it, and tells if it did.
pub fn interrupt(pid: u32, thread: Thread, signal: i32) -> bool {
    let status = fs::read(format!("/proc/{pid}/task/{thread}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let is_in = |set| {
        let mask = status.lines().find_map(|line| line.strip_prefix(set))?;
        let bit = u32::try_from(signal).ok()?.checked_sub(1)?;
        Some(
            u64::from_str_radix(mask.trim(), 16)
                .ok()?
                .checked_shr(bit)?
                & 1
                == 1,
        )
    };
    // SAFETY: `tgkill` touches no memory.
    let send = || unsafe { libc::syscall(libc::SYS_tgkill, pid, thread, signal) == 0 };
    is_in("SigCgt:") == Some(true) && is_in("SigBlk:") == Some(false) && send()
}

/// Compares each look at a process with the one before.
#[derive(Debug, Default)]
pub struct Observer {
    switches: FxHashMap<Thread, String>,
}

impl Observer {
    /// `gil` is where Python's interpreter lock lies.
    pub fn look(&mut self, pid: u32, gil: &Range<u64>) -> Vec<(Thread, Activity)> {
        let earlier = std::mem::take(&mut self.switches);
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap_or_default();
        let mut threads = Vec::new();
        for task in tasks(pid) {
            let read = |name| fs::read_to_string(task.join(name)).unwrap_or_default();
            let Some(id) = id_of(&task) else {
                continue;
            };
            let status = read("status");
            let switches: String = status.lines().filter(|l| l.contains("ctxt_")).collect();
            let syscall = read("syscall");
            let activity = match Futex::awaited_by(&syscall) {
                // That wait is made again every few milliseconds.
                Some(futex) if gil.contains(&futex.address) => Activity::WantsGil,
                Some(futex) if !futex.timed && earlier.get(&id) == Some(&switches) => {
                    blocked(&task, id, futex)
                }
                _ => Activity::Awake,
            };
            self.switches.insert(id, switches);
            let polls =
                || read("comm").starts_with("cuda") || sleeps_in_cupti(&task, &syscall, &maps);
            if activity != Activity::Awake || !polls() {
                threads.push((id, activity));
            }
        }
        threads.sort_by_key(|(id, _)| *id);
        threads
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Futex {
    address: u64,
    /// The one that is expected there.
    value: u32,
    timed: bool,
}

impl Futex {
    fn awaited_by(syscall: &str) -> Option<Self> {
        let mut words = syscall.split_whitespace();
        let number: libc::c_long = words.next()?.parse().ok()?;
        let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        let (address, operation, value, limit) =
            (argument()?, argument()?, argument()?, argument()?);
        let operation = operation as i32 & libc::FUTEX_CMD_MASK;
        let waits = [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET].contains(&operation);
        (number == libc::SYS_futex && waits).then_some(Self {
            address,
            value: value as u32,
            timed: limit != 0,
        })
    }
}

fn read_memory<const N: usize>(task: &Path, address: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    let memory = File::open(task.join("mem")).ok()?;
    memory.read_exact_at(&mut bytes, address).ok()?;
    Some(bytes)
}

/// CUPTI's worker has no name of its own, but the first return address on its stack that is not
/// the C library's is CUPTI's.
fn sleeps_in_cupti(task: &Path, syscall: &str, maps: &str) -> bool {
    let hex = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok();
    let code = maps.lines().filter(|line| line.contains(" r-xp "));
    let code = code.filter(|line| !line.contains("/libc.so") && !line.contains("/libpthread"));
    let ranges = code.filter_map(|line| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        Some((hex(start)?..hex(end)?, line.contains("/libcupti")))
    });
    let ranges: Vec<_> = ranges.collect();
    let pointer = syscall.split_whitespace().nth_back(1).and_then(hex);
    let stack = pointer.and_then(|pointer| read_memory::<512>(task, pointer));
    let words = stack.iter().flat_map(|bytes| bytes.as_chunks().0);
    let mut owners = words.filter_map(|&word| {
        let address = u64::from_ne_bytes(word);
        ranges.iter().find(|(range, _)| range.contains(&address))
    });
    owners.next().is_some_and(|(_, cupti)| *cupti)
}

fn blocked(task: &Path, id: Thread, Futex { address, value, .. }: Futex) -> Activity {
    let owner = || read_memory(task, address.checked_add(MUTEX_OWNER)?).map(u32::from_ne_bytes);
    // A join expects the other thread's id, and a contended mutex expects 2.
    let other = match value {
        0 | 1 => None,
        2 => owner(),
        id => Some(id),
    };
    other
        .map(Thread::from)
        .filter(|&other| other != id && task.with_file_name(other.to_string()).exists())
        .map_or(Activity::Blocked, Activity::BlockedBy)
}

#[test]
fn only_a_wait_on_a_futex_counts() {
    let futex = |rest| {
        let futex = Futex::awaited_by(&format!("{} {rest} 0x0 0x0", libc::SYS_futex))?;
        Some((futex.address, futex.value, futex.timed))
    };
    assert_eq!(futex("0x1000 0x109 0x2a 0x0"), Some((0x1000, 42, false)));
    assert_eq!(
        futex("0x1000 0x189 0x0 0x7ffc0000"),
        Some((0x1000, 0, true))
    );
    assert_eq!(futex("0x1000 0x81 0x1 0x0"), None);
    assert_eq!(Futex::awaited_by("running"), None);
}
