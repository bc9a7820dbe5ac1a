//! The private folder that holds the recorder and the rings, and how the program learns of it.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::mem::MaybeUninit;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::ptr::NonNull;
use std::{env, io};

use memmap2::MmapOptions;
use tempfile::TempDir;

use super::ring::try_lock;
use crate::stack::RECORDER;

pub const INJECTION: &str = "CUDA_INJECTION64_PATH";
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/recorder.so"));
/// The latest first. A CUPTI that is too new for the driver refuses, and the next is tried.
const CUPTI_FILES: [&str; 7] = [
    "libcupti.so.13",
    "libcupti.so.12",
    "libcupti.so.11.8",
    "libcupti.so.11.7",
    "libcupti.so.11.6",
    "libcupti.so.11.5",
    "libcupti.so.11.4",
];

#[derive(Debug)]
pub struct Folder {
    dir: TempDir,
    /// Tells a recorder whose ring is full that it is still worth waiting.
    _lock: File,
}

impl Folder {
    pub fn new() -> io::Result<Self> {
        let dir = tempfile::Builder::new()
            .prefix("kerngraph-doctor-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        let library = dir.path().join(RECORDER);
        fs::write(&library, LIBRARY)?;
        // SAFETY: the mapping is never read. It fails where the folder is mounted `noexec`, which
        // the driver would not tell.
        unsafe { MmapOptions::new().map_exec(&File::open(library)?) }?;
        let lock = File::create(dir.path().join("lock"))?;
        if !try_lock(&lock) {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { dir, _lock: lock })
    }

    pub fn recorder(&self) -> PathBuf {
        self.dir.path().join(RECORDER)
    }

    pub fn announce_to(&self, command: &mut Command) {
        command
            .env(INJECTION, self.recorder())
            .env("KERNGRAPH_DOCTOR_FOLDER", self.dir.path())
            .env(
                "KERNGRAPH_DOCTOR_CUPTI",
                cupti_candidates().join("\n".as_ref()),
            );
    }

    /// Each process that starts the driver adds one file, which is a draft until it is a `.ring`.
    pub fn files_of_processes(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.dir.path()).into_iter().flatten();
        let paths = entries.flatten().map(|entry| entry.path());
        let ours = |path: &PathBuf| path.ends_with(RECORDER) || path.ends_with("lock");
        paths.filter(|path| !ours(path)).collect()
    }
}

/// The first CUPTI that can be loaded, which is the first to be tried in a program that has none.
pub fn find_cupti() -> Option<PathBuf> {
    cupti_candidates().into_iter().find_map(|candidate| {
        let name = CString::new(candidate.into_vec()).ok()?;
        let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
        // SAFETY: the strings end in NUL, and a `dladdr` that succeeds fills in `info`. The library
        // is the one that the user has installed or named, and stays loaded, as does its name.
        let path = unsafe {
            let library = NonNull::new(libc::dlopen(name.as_ptr(), libc::RTLD_LAZY))?;
            let symbol = libc::dlsym(library.as_ptr(), c"cuptiSubscribe".as_ptr());
            let found = libc::dladdr(symbol, info.as_mut_ptr()) != 0;
            found.then(|| CStr::from_ptr(info.assume_init().dli_fname))?
        };
        Some(OsStr::from_bytes(path.to_bytes()).into())
    })
}

/// Those with no folder are left to the loader.
fn cupti_candidates() -> Vec<OsString> {
    if let Some(chosen) = env::var_os("KERNGRAPH_CUPTI").filter(|path| !path.is_empty()) {
        return vec![std::path::absolute(&chosen).map_or(chosen, Into::into)];
    }
    let mut found = Vec::new();
    for folder in kerngraph_driver::toolkit::library_folders() {
        let files = CUPTI_FILES.map(|file| folder.join(file).canonicalize());
        for path in files.into_iter().flatten().map(PathBuf::into_os_string) {
            if !found.contains(&path) {
                found.push(path);
            }
        }
    }
    found.extend(CUPTI_FILES.map(OsString::from));
    found
}
