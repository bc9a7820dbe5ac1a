//! What can go wrong, each case with what to do about it.

use std::ffi::CString;

use crate::{Version, sys};

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of the driver or of NVRTC. The variant is its kind.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// libcuda could not be opened.
    #[error(
        "no NVIDIA driver was found ({reason}): install one for CUDA 11.4 or later, or set \
         KERNGRAPH_LIBCUDA to its libcuda.so.1; in a container, pass the GPU through"
    )]
    NoDriver {
        /// What the loader said.
        reason: String,
    },

    /// libcuda is the toolkit's stub, which is only good for linking.
    #[error(
        "the libcuda that was loaded is the toolkit's stub, not a driver: take its `stubs` folder \
         out of LD_LIBRARY_PATH, and install the NVIDIA driver if there is none"
    )]
    StubDriver,

    /// The driver is older than [`Version::MINIMUM`].
    #[error("the NVIDIA driver supports CUDA {found}, and 11.4 is needed: update the driver")]
    DriverTooOld {
        /// The driver's version.
        found: Version,
    },

    /// The driver, or the cap on it, lacks a feature.
    #[error(
        "{what} needs a driver for CUDA {needs}, and this one is used as {found}: update the \
         driver, or raise the cap on its version if there is one"
    )]
    Unsupported {
        /// The entry point or feature.
        what: &'static str,
        /// The version that brought it.
        needs: Version,
        /// The driver's version, after the cap.
        found: Version,
    },

    /// The driver sees no GPU.
    #[error(
        "the NVIDIA driver sees no GPU: check that `nvidia-smi` lists one, and that \
         CUDA_VISIBLE_DEVICES does not hide it"
    )]
    NoDevice,

    /// There is no GPU of that number.
    #[error(
        "there is no GPU {ordinal}: the driver sees {count}, numbered from 0; pick one of those, \
         or check CUDA_VISIBLE_DEVICES"
    )]
    NoSuchDevice {
        /// The number asked for.
        ordinal: usize,
        /// How many GPUs there are.
        count: usize,
    },

    /// No usable NVRTC was found.
    #[error(
        "NVRTC, which compiles CUDA C++, was not found: install a CUDA toolkit (11.2 to 13) or run \
         `pip install nvidia-cuda-nvrtc` (`nvidia-cuda-nvrtc-cu12` for a CUDA 12 driver), or set \
         KERNGRAPH_NVRTC to a libnvrtc.so. Looked in:\n  {}",
        searched.join("\n  ")
    )]
    NoNvrtc {
        /// Each place that was tried, with the reason if a library there was refused.
        searched: Vec<String>,
    },

    /// NVRTC refused a program or its options.
    #[error("{file_name} does not compile ({status}){}", below(log))]
    Compile {
        /// The program's name.
        file_name: String,
        /// NVRTC's name for the failure.
        status: String,
        /// The compiler's messages.
        log: String,
    },

    /// The PTX is of a later version than the driver knows.
    #[error(
        "the PTX is too new for this driver (CUDA {driver}): update the driver, compile with a \
         toolkit no later than {driver}, or load a cubin{}",
        below(log)
    )]
    PtxTooNew {
        /// The driver's real version.
        driver: Version,
        /// The messages of the driver's compiler.
        log: String,
    },

    /// The driver could not compile PTX.
    #[error(
        "the driver cannot compile the PTX: mend it, or compile its source again for this GPU{}",
        below(log)
    )]
    Jit {
        /// The messages of the driver's compiler.
        log: String,
    },

    /// The module holds no code that this GPU can run.
    #[error(
        "the module holds no code for this GPU: compile it with -arch=sm_{}{}, or include PTX \
         for that or an earlier architecture{}",
        compute_capability.0, compute_capability.1, below(log)
    )]
    NoBinary {
        /// The GPU's major and minor compute capability.
        compute_capability: (u32, u32),
        /// The messages of the driver's compiler.
        log: String,
    },

    /// An allocation of device memory failed.
    #[error(
        "out of GPU memory: {requested} bytes were asked for and {free} are free; use smaller \
         buffers, drop some, or stop other programs on this GPU"
    )]
    OutOfMemory {
        /// The size of the allocation.
        requested: usize,
        /// The free bytes just after the failure.
        free: usize,
    },

    /// An allocation of pinned host memory failed.
    #[error(
        "out of pinned host memory: {requested} bytes were asked for; use smaller pinned buffers, \
         or drop some"
    )]
    OutOfPinnedMemory {
        /// The size of the allocation.
        requested: usize,
    },

    /// An argument was refused before the driver saw it.
    #[error("{0}")]
    InvalidInput(String),

    /// Any other failure of a driver call.
    #[error("{call} failed with {name} ({code}): {text}{}{}", advice(*code), below(reason))]
    Call {
        /// The entry point.
        call: &'static str,
        /// The `CUresult`.
        code: u32,
        /// The code's name, such as `CUDA_ERROR_INVALID_VALUE`.
        name: String,
        /// The driver's description of the code.
        text: String,
        /// Why this call failed, in the driver's words, if it keeps a log (12.9). Else empty.
        reason: String,
    },
}

/// What the code of a failed driver call means, for the callers that act on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallErrorKind {
    /// An argument is out of range.
    InvalidValue,
    /// The driver could not allocate what the call needs.
    OutOfMemory,
    /// The driver or the GPU cannot do this.
    NotSupported,
    /// A launch needs more resources or blocks than the GPU has, or has a cluster size that it refuses.
    LaunchRefused,
    /// A capture ended while another stream that it gave work to had not been joined.
    CaptureUnjoined,
    /// A kernel, the context or the driver itself has failed. The call is not the cause.
    DeviceFault,
    /// Any other code.
    Other,
}

impl Error {
    /// What the code of a [`Call`](Self::Call) means. It is `None` for the other variants.
    pub fn call_kind(&self) -> Option<CallErrorKind> {
        let &Self::Call { code, .. } = self else {
            return None;
        };
        Some(match code {
            sys::CUDA_ERROR_INVALID_VALUE => CallErrorKind::InvalidValue,
            sys::CUDA_ERROR_OUT_OF_MEMORY => CallErrorKind::OutOfMemory,
            sys::CUDA_ERROR_NOT_SUPPORTED => CallErrorKind::NotSupported,
            sys::CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
            | sys::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE
            | sys::CUDA_ERROR_INVALID_CLUSTER_SIZE => CallErrorKind::LaunchRefused,
            sys::CUDA_ERROR_STREAM_CAPTURE_UNJOINED => CallErrorKind::CaptureUnjoined,
            sys::CUDA_ERROR_ILLEGAL_ADDRESS
            | sys::CUDA_ERROR_LAUNCH_TIMEOUT
            | sys::CUDA_ERROR_CONTEXT_IS_DESTROYED
            | sys::CUDA_ERROR_ASSERT
            | sys::CUDA_ERROR_HARDWARE_STACK_ERROR..=sys::CUDA_ERROR_LAUNCH_FAILED
            | sys::CUDA_ERROR_TENSOR_MEMORY_LEAK
            | sys::CUDA_ERROR_UNKNOWN => CallErrorKind::DeviceFault,
            _ => CallErrorKind::Other,
        })
    }
}

/// What to do about the codes whose cause is not in the call that returned them.
fn advice(code: sys::CUresult) -> &'static str {
    match code {
        sys::CUDA_ERROR_OUT_OF_MEMORY => "; drop some buffers, or stop other programs on this GPU",
        sys::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH | sys::CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE => {
            "; libcuda does not match the kernel's driver: restart the machine after an update, \
             and check LD_LIBRARY_PATH for another libcuda"
        }
        // The GPU's scheduler reports its own faults with this code too.
        sys::CUDA_ERROR_LAUNCH_FAILED => {
            "; a kernel has faulted, or the GPU itself, and this process cannot use the GPU again: \
             run it under compute-sanitizer to find the kernel, and if none is found, look for an \
             Xid line in `dmesg`"
        }
        sys::CUDA_ERROR_ILLEGAL_ADDRESS
        | sys::CUDA_ERROR_ASSERT
        | sys::CUDA_ERROR_HARDWARE_STACK_ERROR..=sys::CUDA_ERROR_INVALID_PC => {
            "; a kernel has faulted, and this process cannot use the GPU again: run it under \
             compute-sanitizer to find the kernel"
        }
        _ => "",
    }
}

/// Sets `details` on lines of their own under a message.
fn below(details: &str) -> String {
    match details.trim_end() {
        "" => String::new(),
        details => format!("\n{details}"),
    }
}

/// `text` as a C string; `what` names it in the error.
pub(crate) fn c_string(what: &str, text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| {
        let at = error.nul_position();
        Error::InvalidInput(format!("{what} holds a NUL at byte {at}: remove it"))
    })
}

/// The text that a C function left in `buffer`.
pub(crate) fn text_before_nul(buffer: &[u8]) -> String {
    let text = buffer.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).into_owned()
}
