//! Sits between kerngraph and the driver, or a [mock](crate::mock) of it. It keeps a book of the live
//! handles, and makes chosen calls fail.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{CStr, CString, c_char, c_void};
use std::process::Command;
use std::sync::{LazyLock, OnceLock};
use std::{env, fs};

use anyhow::Result;
use libloading::Library;
use parking_lot::{Mutex, MutexGuard};

use crate::process::{Child, output_of};

pub type Arguments = [u64; 12];
type Forward = unsafe extern "C" fn(*mut c_void, &Arguments) -> u32;
type Intercept = extern "C" fn(*const c_char, *mut c_void, &Arguments) -> u32;

const DRIVER: &str = "KERNGRAPH_STRESS_DRIVER";
static FORWARD: OnceLock<Forward> = OnceLock::new();

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Behind {
    Mock,
    Gpu,
}

/// Each call that makes a handle, the argument that it writes it through, and the call that ends it.
pub const HANDLES: [(&str, usize, &str); 10] = [
    ("cuDevicePrimaryCtxRetain", 0, "cuDevicePrimaryCtxRelease"),
    ("cuMemAlloc", 0, "cuMemFree"),
    ("cuMemHostAlloc", 0, "cuMemFreeHost"),
    ("cuStreamCreate", 0, "cuStreamDestroy"),
    ("cuEventCreate", 0, "cuEventDestroy"),
    ("cuModuleLoadDataEx", 0, "cuModuleUnload"),
    ("cuGraphCreate", 0, "cuGraphDestroy"),
    ("cuGraphClone", 0, "cuGraphDestroy"),
    ("cuStreamEndCapture", 1, "cuGraphDestroy"),
    ("cuGraphInstantiateWithFlags", 0, "cuGraphExecDestroy"),
];

/// A call to fail, as its name and the number of such calls before it.
#[derive(Clone, Copy, Debug)]
pub struct Failure {
    pub call: &'static str,
    pub after: usize,
    pub code: u32,
    /// Later calls fail too, as they do when a kernel has faulted.
    pub lasts: bool,
}

#[derive(Default)]
pub struct Book {
    pub calls: BTreeMap<&'static str, usize>,
    pub failure: Option<Failure>,
    pub has_failed: bool,
    /// Handles that were ended but not live.
    pub strays: Vec<&'static str>,
    /// Frees and unloads that came after a launch, with no wait between.
    pub hasty: Vec<&'static str>,
    /// There has been no wait since the last launch.
    pub in_flight: bool,
    /// By the call that ends each.
    live: HashMap<(&'static str, u64), usize>,
    /// Contexts pushed, and captures begun.
    open: [isize; 2],
}

pub fn book() -> MutexGuard<'static, Book> {
    static BOOK: LazyLock<Mutex<Book>> = LazyLock::new(Mutex::default);
    BOOK.lock()
}

impl Book {
    /// How many of each call are still owed.
    pub fn owed(&self) -> BTreeMap<&'static str, isize> {
        let ends = ["cuCtxPopCurrent", "cuStreamEndCapture"];
        let mut owed: BTreeMap<_, _> = ends.into_iter().zip(self.open).collect();
        for (&(end, _), &count) in &self.live {
            *owed.entry(end).or_default() += count as isize;
        }
        owed.retain(|_, count| *count != 0);
        owed
    }

    pub fn arm(&mut self, failure: Option<Failure>) {
        self.calls.clear();
        (self.failure, self.has_failed) = (failure, false);
    }

    /// Counts a call, and gives the code that it is to fail with.
    fn verdict(&mut self, name: &'static str) -> Option<u32> {
        // These only put an error into words.
        if name.starts_with("cuGetError") || name.starts_with("cuLogs") {
            return None;
        }
        let count = self.calls.entry(name).or_default();
        *count += 1;
        let failure = self.failure?;
        let first = failure.call == name && failure.after + 1 == *count;
        let later = self.has_failed && failure.lasts && !name.ends_with("Current");
        // Memory that has run out is asked for once more.
        let again = (failure.call, name, failure.code) == ("cuMemAlloc", "cuMemAlloc", 2)
            && failure.after + 2 == *count;
        self.has_failed |= first;
        (first || again || later).then_some(failure.code)
    }

    fn end(&mut self, name: &'static str, handle: u64) {
        if self.in_flight && (name.starts_with("cuMemFree") || name == "cuModuleUnload") {
            self.hasty.push(name);
        }
        match self.live.remove(&(name, handle)) {
            Some(1) => {}
            Some(count) => drop(self.live.insert((name, handle), count - 1)),
            // Hoisted memory is allocated by a launch.
            None if name == "cuMemFree" && self.calls.contains_key("cuGraphGetNodes") => {}
            None => self.strays.push(name),
        }
    }

    fn succeeded(&mut self, name: &'static str) {
        match name {
            "cuCtxPushCurrent" => self.open[0] += 1,
            "cuCtxPopCurrent" => self.open[0] -= 1,
            "cuStreamBeginCapture" => self.open[1] += 1,
            _ if name.contains("Launch") => self.in_flight = true,
            _ if is_wait(name) => self.in_flight = false,
            _ => {}
        }
    }
}

pub fn is_wait(name: &str) -> bool {
    name.ends_with("Synchronize") || name.ends_with("Query")
}

/// A wait fails only when the device runs nothing any more, and nothing can be done about a release
/// that is refused. So those calls take effect before they fail. The others have none.
extern "C" fn intercept(name: *const c_char, target: *mut c_void, arguments: &Arguments) -> u32 {
    // SAFETY: the shim never frees its names.
    let name: &'static str = unsafe { CStr::from_ptr(name) }.to_str().unwrap();
    let ends = HANDLES.iter().any(|&(.., end)| end == name);
    let failure = book().verdict(name);
    let takes_effect = ends
        || is_wait(name)
        || [
            "cuCtxPopCurrent",
            "cuStreamEndCapture",
            "cuUserObjectRelease",
        ]
        .contains(&name);
    if let Some(code) = failure.filter(|_| !takes_effect) {
        return code;
    }
    // A context is made as a handle, and ended by its device's number.
    let key = |name: &str, handle| if name.contains("Ctx") { 0 } else { handle };
    if ends {
        book().end(name, key(name, arguments[0]));
    }
    let code = match target.is_null() {
        // SAFETY: these are the arguments of a call of that name.
        true => unsafe { crate::mock::call(name, arguments) },
        // SAFETY: as above, and the target is the driver's entry point for it.
        false => unsafe { FORWARD.wait()(target, arguments) },
    };
    let mut book = book();
    book.open[1] -= isize::from(name == "cuStreamEndCapture");
    if code == 0 {
        book.succeeded(name);
        let made = HANDLES.iter().find(|&&(make, ..)| make == name);
        if let Some(&(_, at, end)) = made.filter(|_| failure.is_none()) {
            // SAFETY: the call has written a handle there.
            let handle = unsafe { *(arguments[at] as *const u64) };
            *book.live.entry((end, key(name, handle))).or_default() += 1;
        }
    }
    failure.unwrap_or(code)
}

/// Runs `body` in a process whose driver is the shim.
pub fn with_shim(case: &str, behind: Behind, body: impl FnOnce() -> Result<()>) {
    shimmed(Child::new(case), behind, body);
}

pub fn shimmed(mut child: Child, behind: Behind, body: impl FnOnce() -> Result<()>) {
    let folder = tempfile::tempdir().unwrap();
    if !Child::is_this_process() {
        let (source, shim) = (folder.path().join("shim.c"), folder.path().join("shim.so"));
        fs::write(&source, include_str!("shim.c")).unwrap();
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-o"]).args([&shim, &source]);
        output_of(cc.arg("-ldl"));
        let driver = match behind {
            Behind::Mock => "".into(),
            Behind::Gpu => env::var_os("KERNGRAPH_LIBCUDA").unwrap_or("libcuda.so.1".into()),
        };
        child
            .variables
            .extend([("KERNGRAPH_LIBCUDA", shim.into()), (DRIVER, driver)]);
    }
    child.run(|| {
        let driver = CString::new(env::var(DRIVER)?)?;
        // SAFETY: it is the library built above, which has these two functions and is never closed.
        unsafe {
            let shim = Box::leak(Box::new(Library::new(env::var("KERNGRAPH_LIBCUDA")?)?));
            let forward = *shim.get::<Forward>(b"shim_forward")?;
            FORWARD.get_or_init(|| forward);
            let start =
                shim.get::<unsafe extern "C" fn(Intercept, *const c_char)>(b"shim_start")?;
            start(intercept, driver.as_ptr());
        }
        body()?;
        assert_eq!(book().strays, [""; 0], "handles were ended twice");
        Ok(())
    });
}
