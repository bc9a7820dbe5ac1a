//! Picks out of a stack the line that the user wrote, and the library call that it made.

use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Frame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The program or library. A Python frame has none.
    pub module: Option<String>,
    /// The address in the module's file, as `addr2line` takes it.
    pub offset: Option<u64>,
}

/// A call, and where it was made.
#[derive(Clone, Debug, Serialize)]
pub struct Place {
    pub call: Option<String>,
    /// The user's own frame.
    #[serde(flatten)]
    pub frame: Frame,
    /// The way into the library that made the call, if one did.
    pub library: Option<Frame>,
    /// The frames from the call outwards.
    pub stack: Vec<Frame>,
}

pub const RECORDER: &str = "libkerngraph-recorder.so";

/// The parts of a path that mark source which the user did not write.
pub const FOREIGN: [&str; 16] = [
    "site-packages/",
    "dist-packages/",
    "/lib/python3",
    "<frozen ",
    "/usr/include/",
    "/include/c++/",
    "/include/cccl/",
    "/include/crt/",
    "/include/cub/",
    "/include/cuda/",
    "/include/thrust/",
    "/include/ATen/",
    "/include/c10/",
    "/include/torch/",
    "/rustc/",
    "/.cargo/registry/",
];

pub fn file_name(path: &str) -> &str {
    let name = Path::new(path).file_name().and_then(|name| name.to_str());
    name.unwrap_or(path)
}

impl Frame {
    pub(crate) fn module_is(&self, prefixes: &[&str]) -> bool {
        let name = self.module.as_deref().map_or("", file_name);
        prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    /// It belongs to the recorder, the driver or the runtime, which may be linked statically.
    pub(crate) fn is_cuda(&self) -> bool {
        let runtime = |name: &str| {
            let call = name.trim_start_matches('_').strip_prefix("cuda");
            name.starts_with("libcudart_static")
                || call.is_some_and(|rest| {
                    rest.starts_with("rt") || rest.starts_with(char::is_uppercase)
                })
        };
        self.module_is(&[RECORDER, "libcupti", "libcuda.so", "libcudart"])
            || self.file.is_none() && self.function.as_deref().is_some_and(runtime)
    }

    pub(crate) fn is_nvidia_library(&self) -> bool {
        self.module_is(&[
            "libcublas",
            "libcudnn",
            "libcufft",
            "libcurand",
            "libcusolver",
            "libcusparse",
            "libcutensor",
            "libnccl",
            "libnpp",
            "libnv",
        ])
    }

    /// The kernel's mangled name, if this is the stub that nvcc writes to launch it.
    fn stub_of(&self) -> Option<&str> {
        Some(self.function.as_ref()?.split_once("__device_stub_")?.1)
    }

    fn is_foreign(&self) -> bool {
        let source = |file: &str| {
            FOREIGN.iter().any(|part| file.contains(part))
                || file.ends_with(".stub.c")
                || ["cuda_runtime.h", "device_functions.h"].contains(&file_name(file))
        };
        self.is_nvidia_library()
            || self.module_is(&["libc.so", "libstdc++", "libpthread"])
            || self.stub_of().is_some()
            || self.file.as_deref().is_some_and(source)
    }
}

/// nvcc gives the host function that calls a kernel's stub the name and line of the kernel itself.
fn is_kernel_wrapper(frames: &[Frame], at: usize) -> bool {
    let stub = at.checked_sub(1).and_then(|inner| frames[inner].stub_of());
    let Some((stub, function)) = stub.zip(frames[at].function.as_deref()) else {
        return false;
    };
    let path = function.split(['<', '(']).next().unwrap_or(function);
    let name = path.rsplit([':', ' ']).next().unwrap_or(path);
    !name.is_empty()
        && (stub.contains(&format!("{}{name}", name.len()))
            || stub.split(['<', '(']).next() == Some(name))
}

/// The index of the frame to blame. Python's frames come after the native ones, and win over them.
pub fn blamed(frames: &[Frame]) -> Option<usize> {
    let own = |at: usize| !frames[at].is_foreign() && !is_kernel_wrapper(frames, at);
    let python = |at: usize| frames[at].module.is_none();
    let first = |wanted: &dyn Fn(usize) -> bool| (0..frames.len()).find(|&at| wanted(at));
    first(&|at| python(at) && own(at))
        .or_else(|| first(&python))
        .or_else(|| first(&|at| own(at) && frames[at].line.is_some()))
        .or_else(|| first(&own))
        .or_else(|| first(&|_| true))
}

impl Place {
    /// The frames outside the blamed one that the user wrote, and whose lines are known.
    pub(crate) fn callers(&self) -> impl Iterator<Item = &Frame> {
        let outer = self
            .stack
            .iter()
            .skip(blamed(&self.stack).map_or(0, |at| at + 1));
        outer.filter(|frame| frame.line.is_some() && !frame.is_foreign())
    }

    /// The frames between the call and the blamed one.
    pub(crate) fn callees(&self) -> &[Frame] {
        &self.stack[..blamed(&self.stack).unwrap_or(0)]
    }

    pub(crate) fn new(call: Option<&str>, frames: &[Frame]) -> Self {
        let at = blamed(frames);
        let frame = at.map(|at| frames[at].clone()).unwrap_or_default();
        let mut inner = frames[..at.unwrap_or(0)].iter().rev();
        let library = match &frame.module {
            None => inner.find(|inner| inner.is_nvidia_library()),
            module => inner.find(|inner| inner.module != *module),
        };
        Self {
            call: call.map(str::to_owned),
            library: library.cloned(),
            frame,
            stack: frames.to_vec(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn native(function: &str, file: Option<&str>, module: &str) -> Frame {
        Frame {
            function: Some(function.into()),
            file: file.map(Into::into),
            line: file.map(|_| 1),
            module: Some(module.into()),
            offset: Some(0),
        }
    }

    #[test]
    fn a_launch_is_blamed_on_the_caller_whether_or_not_the_wrapper_was_optimised_away() {
        let stub = native("__device_stub__Z5scalePf", Some("/tmp/a.stub.c"), "app");
        let wrapper = native("ns::scale", Some("app.cu"), "app");
        let caller = native("cal", Some("app.cu"), "app");
        assert_eq!(blamed(&[stub.clone(), wrapper, caller.clone()]), Some(2));
        assert_eq!(blamed(&[stub, caller]), Some(1));
    }

    #[test]
    fn with_no_debug_information_the_first_frame_outside_the_library_is_blamed() {
        let frames = [
            native("inner", None, "/opt/libcublas.so.13"),
            native("cublasDdot_v2", None, "/opt/libcublas.so.13"),
            native("solve", None, "app"),
        ];
        let place = Place::new(Some("cudaMallocAsync"), &frames);
        assert_eq!(place.frame, frames[2]);
        assert_eq!(place.library.as_ref(), Some(&frames[1]));
    }
}
