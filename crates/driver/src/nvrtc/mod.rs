//! NVIDIA's run-time compiler for CUDA C++.
//!
//! It is no part of the driver, and only users who hand us source need it, so it is looked for at
//! first use. Code from a later major version than the driver's does not load, so the search
//! prefers a version that fits.

mod compile;

use std::{
    collections::BTreeMap,
    ffi::{CStr, OsStr, c_void},
    fmt, mem,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

pub use compile::{Compiled, Program};
use libloading::Library;

use crate::{
    Error, Result, Version,
    sys::nvrtc::{NVRTC_SUCCESS, NvrtcLibrary},
    toolkit,
};

/// The library's file name in each major version, the latest first.
const FILES: [(u32, &str); 3] = [
    (13, "libnvrtc.so.13"),
    (12, "libnvrtc.so.12"),
    (11, "libnvrtc.so.11.2"),
];

/// A loaded NVRTC.
pub struct Nvrtc {
    library: NvrtcLibrary,
    /// NVRTC opens this by name, which fails outside the loader's path unless it is already open.
    _builtins: Option<Library>,
    version: Version,
    path: PathBuf,
    archs: Vec<u32>,
    include_dirs: Vec<PathBuf>,
}

impl Nvrtc {
    /// Finds NVRTC, once for each major version of `driver`.
    ///
    /// If `KERNGRAPH_NVRTC` names a file, only that is tried. Otherwise the toolkit's
    /// [folders](toolkit::library_folders) are, and then the loader's path.
    /// A version too new for `driver` is taken only if there is no other.
    pub fn find(driver: Option<Version>) -> Result<Arc<Self>> {
        static FOUND: Mutex<BTreeMap<u32, Arc<Nvrtc>>> = Mutex::new(BTreeMap::new());
        let newest = driver.map_or(u32::MAX, |version| version.major);
        let mut found = FOUND.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(nvrtc) = found.get(&newest) {
            return Ok(nvrtc.clone());
        }
        let nvrtc = Arc::new(match toolkit::variable("KERNGRAPH_NVRTC") {
            Some(path) => Self::open(&path).map_err(|reason| Error::NoNvrtc {
                searched: vec![format!("KERNGRAPH_NVRTC: {reason}")],
            })?,
            None => Self::first_in(toolkit::library_folders().chain([PathBuf::new()]), newest)?,
        });
        found.insert(newest, nvrtc.clone());
        Ok(nvrtc)
    }

    /// An empty folder name leaves the search to the loader.
    fn first_in(folders: impl Iterator<Item = PathBuf>, newest: u32) -> Result<Self> {
        let (mut searched, mut refused, mut too_new) = (Vec::new(), Vec::new(), Vec::new());
        let mut open = |path: &Path| Self::open(path).map_err(|why| refused.push(why)).ok();
        for folder in folders {
            let by_loader = folder.as_os_str().is_empty();
            for (major, file) in FILES {
                let path = folder.join(file);
                if !by_loader && !path.exists() {
                    continue;
                }
                if major > newest {
                    too_new.push(path);
                } else if let Some(nvrtc) = open(&path) {
                    return Ok(nvrtc);
                }
            }
            if !by_loader {
                searched.push(folder.display().to_string());
            }
        }
        let last_resort = too_new.iter().find_map(|path| open(path));
        searched.extend(refused);
        last_resort.ok_or(Error::NoNvrtc { searched })
    }

    /// The error is the reason in words, and names the file.
    fn open(path: &Path) -> Result<Self, String> {
        // SAFETY: the file is installed as NVRTC, or the user gave it as such.
        let library = unsafe { NvrtcLibrary::new(path) }.map_err(|error| error.to_string())?;
        let failed = |call| format!("{}: {call} failed", path.display());

        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: it writes two integers.
        if unsafe { library.nvrtcVersion(&mut major, &mut minor) } != NVRTC_SUCCESS {
            return Err(failed("nvrtcVersion"));
        }
        let version = Version::new(major as u32, minor as u32);
        let path = file_of(library.nvrtcVersion as *const c_void).unwrap_or_else(|| path.into());
        let builtins = path.with_file_name(format!("libnvrtc-builtins.so.{version}"));
        // SAFETY: it is the part of NVRTC that lies beside it. If it is missing, NVRTC may still
        // find it elsewhere, and says so in a compilation's log if it does not.
        let builtins = unsafe { Library::new(builtins) }.ok();

        // SAFETY: it writes one integer.
        if unsafe { library.nvrtcGetNumSupportedArchs(&mut count) } != NVRTC_SUCCESS {
            return Err(failed("nvrtcGetNumSupportedArchs"));
        }
        let mut archs = vec![0_u32; count as usize];
        // SAFETY: there is room for as many integers as it said.
        if unsafe { library.nvrtcGetSupportedArchs(archs.as_mut_ptr().cast()) } != NVRTC_SUCCESS {
            return Err(failed("nvrtcGetSupportedArchs"));
        }
        Ok(Self {
            library,
            _builtins: builtins,
            version,
            include_dirs: toolkit::include_dirs(&path),
            path,
            archs,
        })
    }

    /// Its version.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The file that it was loaded from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The architectures that it compiles for, in rising order: 90 stands for `sm_90`.
    pub fn supported_archs(&self) -> &[u32] {
        &self.archs
    }

    /// The folders of CUDA's headers beside it, which every compilation searches last.
    pub fn include_dirs(&self) -> &[PathBuf] {
        &self.include_dirs
    }
}

impl fmt::Debug for Nvrtc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Nvrtc")
            .field("version", &self.version)
            .field("path", &self.path)
            .finish_non_exhaustive()
    }
}

/// The real path of the loaded library that holds `address`.
fn file_of(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: `Dl_info` is pointers, so zero is valid. On success `dli_fname` is a C string that
    // lasts while the library is loaded.
    let name = unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        (libc::dladdr(address, &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname))
    }?;
    Path::new(OsStr::from_bytes(name.to_bytes()))
        .canonicalize()
        .ok()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_failed_search_lists_the_places_and_the_files_it_refused() {
        let (empty, broken) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(broken.path().join("libnvrtc.so.12"), "no library").unwrap();
        let folders = [&empty, &broken].map(|dir| dir.path().to_owned());
        let error = Nvrtc::first_in(folders.into_iter(), 13).unwrap_err();
        assert!(matches!(error, Error::NoNvrtc { .. }));
        let message = error.to_string();
        for part in [
            "pip install",
            empty.path().to_str().unwrap(),
            "libnvrtc.so.12: ",
        ] {
            assert!(message.contains(part), "{message}");
        }
    }

    #[test]
    fn a_version_that_fits_the_driver_beats_an_earlier_folder() {
        let real = Nvrtc::find(None).expect("run the tests with `cargo xtask test`");
        let (new, old) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        std::os::unix::fs::symlink(real.path(), old.path().join("libnvrtc.so.12")).unwrap();
        std::os::unix::fs::symlink(real.path(), new.path().join("libnvrtc.so.13")).unwrap();
        let visited = |newest| {
            let mut count = 0;
            let folders = [&new, &old, &old].map(|dir| dir.path().to_owned());
            Nvrtc::first_in(folders.into_iter().inspect(|_| count += 1), newest).unwrap();
            count
        };
        assert_eq!([visited(13), visited(12), visited(11)], [1, 2, 3]);
    }
}
