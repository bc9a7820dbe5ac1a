//! Status codes, and each thread's latest error.

use std::any::type_name;
use std::cell::RefCell;
use std::error::Error as _;
use std::ffi::{CString, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fmt, iter, ptr};

use kerngraph::ErrorKind;

use crate::callback::{Owned, kg_destructor};
use crate::pointer::{Text, c_string, write_sized};

/// `KG_OK`, or what kind of thing went wrong. Later versions may add codes.
pub type kg_status = i32;

pub const KG_OK: kg_status = 0;
/// A handle, pointer, value or binding was refused.
pub const KG_INVALID_INPUT: kg_status = 1;
/// There is no usable NVIDIA driver.
pub const KG_NO_DRIVER: kg_status = 2;
/// The driver sees no GPU with that number.
pub const KG_NO_DEVICE: kg_status = 3;
/// NVRTC was not found.
pub const KG_NO_COMPILER: kg_status = 4;
/// CUDA C++ does not compile, or this GPU and driver cannot load the code.
pub const KG_COMPILE: kg_status = 5;
/// The graph has mistakes.
pub const KG_GRAPH: kg_status = 6;
/// Device or pinned memory ran out.
pub const KG_OUT_OF_MEMORY: kg_status = 7;
/// A buffer or a handle is in use, and waiting for it could deadlock.
pub const KG_BUSY: kg_status = 8;
/// One of your functions failed.
pub const KG_CALLBACK: kg_status = 9;
/// A library's work could not be captured or imported.
pub const KG_CAPTURE: kg_status = 10;
/// The run was cancelled or passed its time limit.
pub const KG_CANCELLED: kg_status = 11;
/// A call to the driver or the operating system failed, or a kernel faulted.
pub const KG_DRIVER: kg_status = 12;
/// A bug in kerngraph.
pub const KG_INTERNAL: kg_status = 13;
/// A file could not be written.
pub const KG_IO: kg_status = 14;

/// A place in your source. The macros pass `KG_HERE`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kg_site {
    file: Text,
    line: u32,
    /// 0 if it is not known.
    column: u32,
}

impl kg_site {
    pub(crate) fn parts(self) -> (String, u32, u32) {
        let file = self.file.optional().unwrap_or_else(|| "?".into());
        (file, self.line, self.column)
    }
}

/// Something wrong with one step. The strings last as long as the error's message.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kg_mistake {
    struct_size: usize,
    message: *const c_char,
    /// The way out.
    help: *const c_char,
    label: *const c_char,
    file: *const c_char,
    line: usize,
    /// What kind of mistake it is, such as "undeclared-write", or "". Every warning has a code.
    code: *const c_char,
}

/// What a `kg_mistake` points into.
#[derive(Debug)]
pub(crate) struct MistakeTexts([CString; 5], u32);

impl MistakeTexts {
    pub fn of(it: &kerngraph::Mistake) -> Self {
        let code = it.code().unwrap_or_default();
        let texts = [it.message(), it.help(), it.label(), it.file(), code];
        Self(texts.map(c_string), it.line())
    }

    pub fn view(&self) -> kg_mistake {
        let [message, help, label, file, code] = self.0.each_ref().map(|text| text.as_ptr());
        kg_mistake {
            struct_size: 0,
            message,
            help,
            label,
            file,
            line: self.1 as usize,
            code,
        }
    }
}

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub(crate) enum Failure {
    Library(kerngraph::Error),
    Front(kg_status, String),
}

impl From<kerngraph::Error> for Failure {
    fn from(error: kerngraph::Error) -> Self {
        Self::Library(error)
    }
}

pub(crate) fn invalid(message: impl Into<String>) -> Failure {
    Failure::Front(KG_INVALID_INPUT, message.into())
}

/// A failure as C sees it. It is also the error with which a C function fails a step.
#[derive(Debug, Default)]
pub(crate) struct Report {
    pub status: kg_status,
    text: CString,
    mistakes: Vec<MistakeTexts>,
    error: Option<kerngraph::Error>,
    cause: Option<Owned>,
}

thread_local! {
    static LATEST: RefCell<Option<Report>> = const { RefCell::new(None) };
}

impl Report {
    pub fn plain(status: kg_status, text: &str) -> Self {
        Self {
            status,
            text: c_string(text),
            ..Self::default()
        }
    }

    fn new(failure: Failure, at: kg_site, function: &str) -> Self {
        let (file, line, column) = at.parts();
        let placed = |text| {
            format!(
                "{text}\n  --> {}:{line}, in {function}",
                file.escape_debug()
            )
        };
        let error = match failure {
            Failure::Front(status, message) => return Self::plain(status, &placed(message)),
            Failure::Library(error) => error.at(&file, line, column),
        };
        let text = match error.mistakes() {
            [] => placed(error.to_string()),
            _ => error.to_string(),
        };
        let mistakes = error.mistakes().iter().map(MistakeTexts::of);
        Self {
            status: status_of(error.kind()),
            text: c_string(&text),
            mistakes: mistakes.collect(),
            error: Some(error),
            cause: None,
        }
    }

    /// What the function that failed gave to `kg_fail_with`.
    fn cause(&self) -> Option<&Owned> {
        let mut sources = iter::successors(self.error.as_ref().and_then(|e| e.source()), |&e| {
            e.source()
        });
        let inner = sources.find_map(|source| source.downcast_ref::<Self>());
        self.cause.as_ref().or_else(|| inner?.cause())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text.to_string_lossy())
    }
}

impl std::error::Error for Report {}

fn status_of(kind: ErrorKind) -> kg_status {
    match kind {
        ErrorKind::InvalidInput => KG_INVALID_INPUT,
        ErrorKind::NoDriver => KG_NO_DRIVER,
        ErrorKind::NoDevice => KG_NO_DEVICE,
        ErrorKind::NoCompiler => KG_NO_COMPILER,
        ErrorKind::Compile => KG_COMPILE,
        ErrorKind::Graph => KG_GRAPH,
        ErrorKind::OutOfMemory => KG_OUT_OF_MEMORY,
        ErrorKind::Busy => KG_BUSY,
        ErrorKind::Callback => KG_CALLBACK,
        ErrorKind::Capture => KG_CAPTURE,
        ErrorKind::Cancelled => KG_CANCELLED,
        ErrorKind::Io => KG_IO,
        _ => KG_DRIVER,
    }
}

/// Swaps the thread's latest error. A thread that is ending has none.
pub(crate) fn swap_latest(report: Option<Report>) -> Option<Report> {
    LATEST.try_with(|latest| latest.replace(report)).ok()?
}

fn read_latest<T>(read: impl FnOnce(&Report) -> Option<T>) -> Option<T> {
    LATEST
        .try_with(|latest| read(latest.borrow().as_ref()?))
        .ok()?
}

pub(crate) fn latest_text() -> String {
    read_latest(|report| Some(report.to_string())).unwrap_or_default()
}

fn record(report: Report) -> kg_status {
    let status = report.status;
    swap_latest(Some(report));
    status
}

/// Runs the body of an entry point, and makes a status of its failure or its panic.
pub(crate) fn guard<F: FnOnce() -> Result>(at: kg_site, body: F) -> kg_status {
    guard_as::<F>(at, body)
}

/// [`guard`] for the entry point in which the closure `F` is written.
pub(crate) fn guard_as<F>(at: kg_site, body: impl FnOnce() -> Result) -> kg_status {
    let failure = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return KG_OK,
        Ok(Err(failure)) => failure,
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref().copied()).unwrap_or("a panic");
            Failure::Front(
                KG_INTERNAL,
                format!("a bug in kerngraph, please report it: {text}"),
            )
        }
    };
    let function = type_name::<F>()
        .split("::")
        .find_map(|name| name.strip_suffix("_at"));
    record(Report::new(failure, at, function.unwrap_or("kerngraph")))
}

/// The text of this thread's latest failure, or "". It lasts until the next, or `kg_error_clear`.
#[unsafe(no_mangle)]
pub extern "C" fn kg_error_message() -> *const c_char {
    read_latest(|report| Some(report.text.as_ptr())).unwrap_or(c"".as_ptr())
}

/// Fills in one of the steps at fault in that failure, from 0. Returns false if there is no such.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_error_mistake(index: usize, mistake: *mut kg_mistake) -> bool {
    let found = read_latest(|report| Some(report.mistakes.get(index)?.view()));
    // SAFETY: the caller vouches for the pointer.
    found.is_some_and(|found| unsafe { write_sized(mistake, found, "mistake") }.is_ok())
}

/// The `cause` that the failed function gave to `kg_fail_with`, if it gave this destructor with
/// it, or else null. The destructor thus tells one program's causes from another's.
#[unsafe(no_mangle)]
pub extern "C" fn kg_error_cause(destroy: kg_destructor) -> *mut c_void {
    read_latest(|report| report.cause()?.data_if(destroy)).unwrap_or(ptr::null_mut())
}

/// Forgets this thread's latest failure, and destroys its cause.
#[unsafe(no_mangle)]
pub extern "C" fn kg_error_clear() {
    swap_latest(None);
}

/// For a `kg_function` to fail with: `return kg_fail("the file is full");`.
#[unsafe(no_mangle)]
pub extern "C" fn kg_fail(message: Text) -> kg_status {
    kg_fail_with(message, ptr::null_mut(), None)
}

/// `kg_fail` with a value of yours, which `kg_error_cause` gives back after the run has failed.
#[unsafe(no_mangle)]
pub extern "C" fn kg_fail_with(
    message: Text,
    cause: *mut c_void,
    destroy: kg_destructor,
) -> kg_status {
    let message = message
        .optional()
        .unwrap_or_else(|| "with no message".into());
    record(Report {
        cause: Some(Owned::new(cause, destroy)),
        ..Report::plain(KG_CALLBACK, &message)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_a_status_that_names_the_entry_point() {
        fn kg_broken_at(at: kg_site) -> kg_status {
            guard(at, || panic!("no such node"))
        }
        let at = kg_site {
            file: c"main.c".into(),
            line: 7,
            column: 0,
        };
        assert_eq!(kg_broken_at(at), KG_INTERNAL);
        assert!(latest_text().ends_with("no such node\n  --> main.c:7, in kg_broken"));
    }
}
