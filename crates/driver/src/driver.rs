//! Opening libcuda, and the one way to call it.

use std::{
    env,
    ffi::{CStr, OsStr, c_char, c_int},
    fmt,
    mem::ManuallyDrop,
    ptr,
    sync::Arc,
};

use kerngraph_plan::features::Feature;
use libloading::{Library, Symbol};

use crate::{
    Error, Result, Version,
    error::text_before_nul,
    log, sys,
    table::{DriverGetVersion, EntryPoint, EntryPoints, GetProcAddress},
};

/// Calls an entry point and returns its code, for the callers that expect some failures. It is an
/// error only if the entry point is missing.
macro_rules! status {
    ($driver:expr, $name:ident($($argument:expr),* $(,)?)) => {{
        let driver: &$crate::Driver = $driver;
        driver.function(driver.table.$name).map(|function| function($($argument),*))
    }};
}

/// Calls an entry point, and makes an error of any code but success.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),* $(,)?)) => {{
        let driver: &$crate::Driver = $driver;
        $crate::driver::status!(driver, $name($($argument),*))
            .and_then(|code| driver.check(stringify!($name), code))
    }};
}

pub(crate) use {call, status};

/// The initialised CUDA driver, perhaps capped at an earlier version.
pub struct Driver {
    pub(crate) table: EntryPoints,
    version: Version,
    real_version: Version,
}

impl Driver {
    /// Opens the file that `KERNGRAPH_LIBCUDA` names, or else the system's driver.
    ///
    /// With a `cap`, no entry point of a later version is resolved or called.
    pub fn load(cap: Option<Version>) -> Result<Arc<Self>> {
        let named = env::var_os("KERNGRAPH_LIBCUDA").filter(|path| !path.is_empty());
        // SAFETY: the library is the system's driver, or one that the user gave as such.
        unsafe { Self::load_from(named.unwrap_or_else(|| "libcuda.so.1".into()), cap) }
    }

    /// As [`Driver::load`], from the given file.
    ///
    /// # Safety
    /// If the file is a library, its CUDA entry points behave as NVIDIA's do.
    pub unsafe fn load_from(path: impl AsRef<OsStr>, cap: Option<Version>) -> Result<Arc<Self>> {
        if let Some(cap) = cap.filter(|&cap| cap < Version::MINIMUM) {
            return Err(Error::InvalidInput(format!(
                "the driver cannot be capped at {cap}: choose {} or later",
                Version::MINIMUM
            )));
        }
        // SAFETY: the caller vouches for the library. It is never closed, since the driver runs
        // threads of its own and the table points into it.
        let library = ManuallyDrop::new(unsafe { Library::new(path) }.map_err(no_driver)?);

        // SAFETY: the type is the header's for this symbol.
        let get_version = unsafe { library.get::<DriverGetVersion>(b"cuDriverGetVersion") };
        let get_version = exported(get_version)?;
        let mut number = 0;
        // SAFETY: it writes one integer, and may be called before `cuInit`.
        let real_version = match unsafe { get_version(&mut number) } {
            sys::CUDA_SUCCESS => Version::from_number(number.unsigned_abs()),
            sys::CUDA_ERROR_STUB_LIBRARY => return Err(Error::StubDriver),
            code => return Err(no_driver(format!("cuDriverGetVersion gave code {code}"))),
        };
        if real_version < Version::MINIMUM {
            return Err(Error::DriverTooOld {
                found: real_version,
            });
        }
        let version = cap.map_or(real_version, |cap| cap.min(real_version));

        // SAFETY: the type is the header's for this symbol.
        let get_address = unsafe { library.get::<GetProcAddress>(b"cuGetProcAddress") };
        let get_address = exported(get_address)?;
        let lookup = |name: &CStr, since: Version| {
            let mut address = ptr::null_mut();
            let flags = sys::CU_GET_PROC_ADDRESS_LEGACY_STREAM.into();
            // SAFETY: the name is a C string, and one pointer is written.
            match unsafe {
                get_address(name.as_ptr(), &mut address, since.number() as c_int, flags)
            } {
                sys::CUDA_SUCCESS => address,
                _ => ptr::null_mut(),
            }
        };
        let driver = Self {
            // SAFETY: `cuGetProcAddress` returns the ABI of the version that it is asked for.
            table: unsafe { EntryPoints::resolve(version, lookup) },
            version,
            real_version,
        };
        // SAFETY: it takes no pointers.
        unsafe { call!(&driver, cuInit(0)) }?;
        Ok(Arc::new(driver))
    }

    /// The version that the driver is used as: the lesser of its own and the cap.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The driver's own version, whatever the cap.
    pub fn real_version(&self) -> Version {
        self.real_version
    }

    /// Each entry point that can be called, with the version at which it was resolved.
    pub fn resolved(&self) -> Vec<(&'static str, Version)> {
        self.table.resolved()
    }

    /// The number of visible GPUs.
    pub fn device_count(&self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(self, cuDeviceGetCount(&mut count)) }?;
        Ok(count as usize)
    }

    /// The point that every call passes.
    #[inline]
    pub(crate) fn function<F>(&self, entry: EntryPoint<Option<F>>) -> Result<F> {
        entry
            .function
            .ok_or_else(|| self.unsupported(entry.name, entry.since))
    }

    /// Whether the version that the driver is used as has a feature.
    pub fn has(&self, feature: Feature) -> bool {
        feature.is_in(self.version.into())
    }

    /// Fails unless the driver [has](Self::has) the feature that `what` needs.
    pub(crate) fn require(&self, what: &'static str, feature: Feature) -> Result<()> {
        if !self.has(feature) {
            return Err(self.unsupported(what, feature.since().into()));
        }
        Ok(())
    }

    #[cold]
    fn unsupported(&self, what: &'static str, needs: Version) -> Error {
        let found = self.version;
        Error::Unsupported { what, needs, found }
    }

    #[inline]
    pub(crate) fn check(&self, call: &'static str, code: sys::CUresult) -> Result<()> {
        match code {
            sys::CUDA_SUCCESS => Ok(()),
            _ => Err(self.error(call, code)),
        }
    }

    /// As `check`, where the code `no` is an answer and not a failure.
    #[inline]
    pub(crate) fn answer(
        &self,
        call: &'static str,
        code: sys::CUresult,
        no: sys::CUresult,
    ) -> Result<bool> {
        if code == no {
            return Ok(false);
        }
        self.check(call, code).map(|()| true)
    }

    /// The error for the call that has just failed on this thread.
    #[cold]
    pub(crate) fn error(&self, call: &'static str, code: sys::CUresult) -> Error {
        match code {
            sys::CUDA_ERROR_STUB_LIBRARY => return Error::StubDriver,
            sys::CUDA_ERROR_NO_DEVICE => return Error::NoDevice,
            _ => {}
        }
        let reason = log::reason(&self.log(None), log::thread(), code);
        let (mut name, mut text) = (ptr::null(), ptr::null());
        // SAFETY: each call leaves its pointer null or points it at a static string.
        let (name, text) = unsafe {
            let _ = status!(self, cuGetErrorName(code, &mut name));
            let _ = status!(self, cuGetErrorString(code, &mut text));
            (owned_text(name), owned_text(text))
        };
        Error::Call {
            call,
            code,
            name: name.unwrap_or_else(|| "an unknown code".into()),
            text: text.unwrap_or_else(|| "the driver does not describe it".into()),
            reason,
        }
    }

    /// The driver's log, whole or from a place on. It is empty before 12.9.
    pub(crate) fn log(&self, from: Option<&mut sys::CUlogIterator>) -> String {
        let mut buffer = vec![0_u8; log::CAPACITY + 1];
        let (start, mut size) = (buffer.as_mut_ptr().cast(), log::CAPACITY);
        let from = from.map_or(ptr::null_mut(), ptr::from_mut);
        // SAFETY: the buffer holds `size` bytes and a NUL. If the call fails it stays empty.
        let _ = unsafe { status!(self, cuLogsDumpToMemory(from, start, &mut size, 0)) };
        text_before_nul(&buffer)
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver")
            .field("version", &self.version)
            .field("real_version", &self.real_version)
            .finish_non_exhaustive()
    }
}

fn no_driver(reason: impl ToString) -> Error {
    let reason = reason.to_string();
    Error::NoDriver { reason }
}

fn exported<F: Copy>(symbol: Result<Symbol<Option<F>>, libloading::Error>) -> Result<F> {
    (*symbol.map_err(no_driver)?).ok_or_else(|| no_driver("an exported function is null"))
}

/// A copy of a string that a library owns.
///
/// # Safety
/// `text` is null or points at a C string.
pub(crate) unsafe fn owned_text(text: *const c_char) -> Option<String> {
    // SAFETY: it is not null, so it is a C string.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })?;
    Some(text.to_string_lossy().into_owned())
}
