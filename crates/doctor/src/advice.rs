//! Fits a finding to the library that made its call. The rules cannot, since they see no frames.

use crate::finding::{Code, Finding};
use crate::stack::{Frame, Place, file_name};

/// The help of a rule for a wait that broke a capture, whoever made it.
pub const DO_NOT_WAIT: &str = "captured work has not run, so the host cannot wait for it or read \
     its results: keep the value on the device, and wait after the launch";

/// The subject of a finding for a call that no capture allows on its own thread.
pub const FORBIDDEN_CALL: &str = "forbidden call";

/// The subject of a finding for a copy or a memset that is left out of a capture.
pub const NOT_A_KERNEL: &str = "not a kernel";

fn mentions(frame: &Frame, word: &str) -> bool {
    let [module, file] = [&frame.module, &frame.file].map(|path| path.as_deref().map(file_name));
    let mut names = [module, file, frame.function.as_deref()]
        .into_iter()
        .flatten();
    names.any(|name| name.to_lowercase().contains(word))
}

/// The way out of a call that is not allowed in a capture, where it depends on who made the call.
fn way_out(site: &Place, waits: bool) -> Option<&'static str> {
    let inside = |wanted: &dyn Fn(&Frame) -> bool| site.callees().iter().any(wanted);
    let python = site.frame.module.is_none() && site.frame.file.is_some();
    let is_thrust = |frame: &Frame| {
        mentions(frame, "thrust::") || frame.file.as_ref().is_some_and(|f| f.contains("/thrust/"))
    };
    Some(if inside(&|frame| mentions(frame, "fft")) {
        "making an FFT plan allocates and waits: make the plan before the capture, or run a \
         transform of the same shape and type once, so that its plan is cached"
    } else if !python && inside(&is_thrust) {
        "Thrust waits for its work and allocates: pass thrust::cuda::par_nosync(allocator).on(stream) \
         with memory from before the capture, and for a result that comes back to the host, as \
         reduce's does, use CUB's device-wide algorithm"
    } else if waits && inside(&|frame| frame.module_is(&["libcublas", "libcusparse"])) {
        "the library waits when it returns a result to the host: set its pointer mode to device \
         (cublasSetPointerMode), keep the value there, and create its handle before the capture"
    } else if inside(&Frame::is_nvidia_library) {
        "the library may be setting itself up: make the same call once before the capture; if it \
         fails even then, it cannot be captured"
    } else if waits && python {
        "captured work has not run, so the host cannot wait for it or read its results: keep the \
         value on the device (no .item(), .cpu(), .get(), print, or shape that depends on data), \
         and wait after the launch"
    } else {
        return None;
    })
}

/// Whether the code in `frames` is known to do on purpose what a finding says.
pub fn is_intended(code: Code, subject: &str, frames: &[Frame]) -> bool {
    match code {
        // torch.compile releases its graphs' inputs into their private pool, and checks for itself
        // that nothing else has them.
        Code::ReleasedMemory => frames
            .iter()
            .any(|frame| mentions(frame, "cudagraph_trees.py")),
        // A library fills its tables on a stream of its own when it is first called.
        Code::WorkLeftOut => subject == NOT_A_KERNEL && frames.iter().any(Frame::is_nvidia_library),
        _ => false,
    }
}

pub fn fit(finding: &mut Finding) {
    let waits = finding.help.first().is_some_and(|help| help == DO_NOT_WAIT);
    if finding.code == Code::CaptureBroken
        && finding.subject == FORBIDDEN_CALL
        && let Some(help) = way_out(&finding.site, waits)
    {
        finding.help = vec![help.into()];
    }
}
