//! The one error type.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use kerngraph_driver::{CallErrorKind, Error as DriverError};
use kerngraph_plan::Layout;
use kerngraph_plan::diagnostic::{Diagnostic, Location, StepDiagnostic};
use kerngraph_plan::ids::OriginId;

/// The result of a call into kerngraph.
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no usable NVIDIA driver: none at all, the toolkit's stub, or one that is too old.
    NoDriver,
    /// The driver sees no GPU, or none with that number.
    NoDevice,
    /// NVRTC was not found.
    NoCompiler,
    /// CUDA C++ does not compile, or this GPU and driver cannot load the code.
    Compile,
    /// The graph has [mistakes](Error::mistakes).
    Graph,
    /// An argument, a parameter's value or a binding was refused.
    InvalidInput,
    /// Device or pinned memory ran out.
    OutOfMemory,
    /// A buffer is in use by a run that is calling the host, so waiting for it could deadlock.
    Busy,
    /// One of your closures failed or panicked. Its error is the [source](std::error::Error::source).
    Callback,
    /// A library's work could not be captured or imported, or holds something that is refused.
    Capture,
    /// The run was cancelled or passed its time limit. Its outputs are unspecified.
    Cancelled,
    /// A call to the driver or the operating system failed, or a kernel faulted.
    Driver,
    /// A file could not be written. The [source](std::error::Error::source) is a [`std::io::Error`].
    Io,
}

/// A failure. Its text names the step, the value, the limit and the way out.
///
/// `Debug` prints the same text, so that it reads well when `main` returns it.
pub struct Error(Box<Details>);

struct Details {
    kind: ErrorKind,
    /// Empty if the mistakes say it all.
    message: String,
    mistakes: Vec<Mistake>,
    cause: Option<Cause>,
}

/// Something wrong with one step, and where that step was written.
#[derive(Clone, Debug)]
pub struct Mistake(pub(crate) StepDiagnostic);

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The steps at fault. It is empty for an error that is not about a step.
    pub fn mistakes(&self) -> &[Mistake] {
        &self.0.mistakes
    }

    /// An error of your own, for a [twin](crate::Kernel::with_twin) to fail with. It is of kind
    /// [`Callback`](ErrorKind::Callback), and has yours as its source.
    pub fn custom(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        let cause = cause.into();
        let mut error = Self::new(ErrorKind::Callback, cause.to_string());
        error.0.cause = Some(cause);
        error
    }

    /// Gives this place in another language's source to the mistakes that have a Rust line, as
    /// [`Graph::at`](crate::Graph::at) does for a step.
    #[must_use]
    pub fn at(mut self, file: &str, line: u32, column: u32) -> Self {
        for Mistake(diagnostic) in &mut self.0.mistakes {
            if let Location::Rust(_) = diagnostic.location {
                diagnostic.location = Location::Given(Arc::new((file.into(), line, column)));
            }
        }
        self
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            mistakes: Vec::new(),
            cause: None,
        }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn io(message: String, cause: std::io::Error) -> Self {
        let mut error = Self::new(ErrorKind::Io, message);
        error.0.cause = Some(cause.into());
        error
    }

    pub(crate) fn of_diagnostics(kind: ErrorKind, diagnostics: Vec<StepDiagnostic>) -> Self {
        let mut error = Self::new(kind, "");
        error.0.mistakes = diagnostics.into_iter().map(Mistake).collect();
        error
    }

    pub(crate) fn of_step(
        kind: ErrorKind,
        layout: &Layout,
        origin: OriginId,
        diagnostic: Diagnostic,
    ) -> Self {
        Self::of_diagnostics(kind, vec![layout.diagnostic_at(origin, diagnostic)])
    }

    /// Joins the mistakes of two errors about steps. The first one's kind and cause stand.
    pub(crate) fn and(mut self, other: Self) -> Self {
        let told = |mistake: &Mistake| mistake.to_string();
        let known: Vec<_> = self.0.mistakes.iter().map(told).collect();
        self.0.mistakes.extend(
            other
                .0
                .mistakes
                .into_iter()
                .filter(|new| !known.contains(&told(new))),
        );
        self
    }

    /// Adds facts to what it says of a step.
    pub(crate) fn noting(mut self, notes: impl Iterator<Item = String>) -> Self {
        if let Some(Mistake(diagnostic)) = self.0.mistakes.first_mut() {
            diagnostic.diagnostic.notes.extend(notes);
        }
        self
    }

    /// Takes over the source of another error.
    pub(crate) fn caused_like(mut self, other: Option<Self>) -> Self {
        self.0.cause = other.and_then(|other| other.0.cause);
        self
    }

    /// Gives its mistakes another way out.
    pub(crate) fn with_help(mut self, help: &str) -> Self {
        for mistake in &mut self.0.mistakes {
            mistake.0.diagnostic.help = help.into();
        }
        self
    }

    /// What went wrong, with no place and no help.
    pub(crate) fn headline(&self) -> &str {
        self.0
            .mistakes
            .first()
            .map_or(&self.0.message, |first| first.message())
    }

    /// Says at which step it happened, unless it does already.
    pub(crate) fn at_step(self, layout: &Layout, origin: OriginId) -> Self {
        if !self.0.mistakes.is_empty() {
            return self;
        }
        let diagnostic = Diagnostic::new(
            self.0.message.replace('\n', "; "),
            "check this step's launch and its buffers",
        );
        Self::of_step(self.0.kind, layout, origin, diagnostic)
    }
}

/// Runs a user's closure for a step, and makes an error of its failure or its panic.
pub(crate) fn call_user<T>(
    layout: &Layout,
    origin: OriginId,
    what: &str,
    call: impl FnOnce() -> Result<T, Cause>,
) -> Result<T> {
    let (how, cause): (_, Cause) = match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(cause)) => ("failed", cause),
        Err(panic) => {
            let text = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref::<&str>().copied());
            (
                "panicked",
                text.unwrap_or("with a value that is not text").into(),
            )
        }
    };
    let headline = cause
        .to_string()
        .lines()
        .next()
        .unwrap_or_default()
        .to_owned();
    let message = format!("{what} `{}` {how}: {headline}", layout.label(origin));
    let diagnostic = Diagnostic::new(
        message,
        "the run has ended, and the executable can run again",
    );
    let mut error = Error::of_step(ErrorKind::Callback, layout, origin, diagnostic);
    error.0.cause = Some(cause);
    Err(error)
}

/// Converts the driver crate's error to ours. A `From` would make that type part of the public API.
pub(crate) trait MapDriverError<T> {
    fn driver_err(self) -> Result<T>;
}

impl<T> MapDriverError<T> for Result<T, DriverError> {
    #[inline]
    fn driver_err(self) -> Result<T> {
        self.map_err(from_driver)
    }
}

#[cold]
fn from_driver(error: DriverError) -> Error {
    let kind = match error {
        DriverError::NoDriver { .. }
        | DriverError::StubDriver
        | DriverError::DriverTooOld { .. } => ErrorKind::NoDriver,
        DriverError::NoDevice | DriverError::NoSuchDevice { .. } => ErrorKind::NoDevice,
        DriverError::NoNvrtc { .. } => ErrorKind::NoCompiler,
        DriverError::Compile { .. }
        | DriverError::PtxTooNew { .. }
        | DriverError::Jit { .. }
        | DriverError::NoBinary { .. } => ErrorKind::Compile,
        DriverError::OutOfMemory { .. } | DriverError::OutOfPinnedMemory { .. } => {
            ErrorKind::OutOfMemory
        }
        _ if error.call_kind() == Some(CallErrorKind::OutOfMemory) => ErrorKind::OutOfMemory,
        DriverError::InvalidInput(_) => ErrorKind::InvalidInput,
        DriverError::Unsupported { .. } | DriverError::Call { .. } => ErrorKind::Driver,
    };
    Error::new(kind, error.to_string())
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.mistakes[..] {
            [] => f.write_str(&self.0.message),
            [only] => only.fmt(f),
            all => {
                write!(f, "{} mistakes", all.len())?;
                all.iter()
                    .try_for_each(|mistake| write!(f, "\n\nerror: {mistake}"))
            }
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.cause.as_deref().map(|cause| cause as _)
    }
}

impl Mistake {
    /// What kind of mistake it is, such as `undeclared-write`. Every [warning](crate::Executable::warnings)
    /// has a code, and few errors do. `docs/decisions.md` lists them, and each keeps its meaning.
    pub fn code(&self) -> Option<&'static str> {
        self.0.diagnostic.code
    }

    /// What is wrong.
    pub fn message(&self) -> &str {
        &self.0.diagnostic.message
    }

    /// The facts behind it, such as a limit and the nearest launch that keeps within it.
    pub fn notes(&self) -> impl Iterator<Item = &str> {
        self.0.diagnostic.notes.iter().map(String::as_str)
    }

    /// The way out.
    pub fn help(&self) -> &str {
        &self.0.diagnostic.help
    }

    /// The label of the step, region or declaration.
    pub fn label(&self) -> &str {
        &self.0.label
    }

    /// The source file in which it was written.
    pub fn file(&self) -> &str {
        self.0.location.parts().0
    }

    /// Its line in that file, from 1.
    pub fn line(&self) -> u32 {
        self.0.location.parts().1
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
