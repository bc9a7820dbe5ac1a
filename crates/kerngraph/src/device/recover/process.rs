//! Searches the running program and its shared libraries for the PTX of a module.
//!
//! A file is read only for the addresses of its sections. The fat binaries are read from memory, since
//! the file may have been replaced. What is kept of an object is 16 bytes for each fat binary.

use std::collections::HashMap;
use std::fs::File;
use std::sync::{Arc, LazyLock};

use kerngraph_driver::HostObject;
use kerngraph_fatbin::{FatBinary, Index, Kind, RunningCode, Sections, Unusable, one_of};
use memchr::memmem;
use parking_lot::Mutex;

/// NVIDIA's libraries hold hundreds of MiB of code, some of which waits for other kernels or other GPUs.
const NVIDIA_LIBRARIES: [&str; 11] = [
    "libcublas",
    "libcudnn",
    "libcufft",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcutensor",
    "libnccl",
    "libnpp",
    "libnvjpeg",
    "libnvshmem",
];
/// An object with no PTX for the GPU is searched only to say so. That is left out if it has more bytes
/// of constants than this, as PyTorch has.
const MOST_CONSTANTS_WITHOUT_PTX: u64 = 4 << 20;

/// By object and compute capability. An object that is not worth searching has `None`.
type Known = HashMap<(HostObject, u32), Option<Arc<DeviceCode>>>;
static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);

/// The device code of one object.
struct DeviceCode {
    sections: Sections,
    index: Index,
}

impl DeviceCode {
    fn of(object: &HostObject, sm: u32) -> Option<Self> {
        let name = object.path().file_name()?.as_encoded_bytes();
        if (NVIDIA_LIBRARIES.iter()).any(|library| name.starts_with(library.as_bytes())) {
            return None;
        }
        let sections = Sections::read(File::open(object.path()).ok()?)?;
        if sections.segments != object.segments() {
            return None;
        }
        let held = object.hold()?;
        // SAFETY: the segments are those of the file, in which this section is read-only.
        let binaries = Vec::from_iter(FatBinary::read_all(unsafe {
            held.bytes(sections.fat_binaries.clone())
        }?));
        let has_ptx = binaries.iter().any(|it| it.best(Kind::Ptx, sm).is_some());
        let constants = sections.constants.end - sections.constants.start;
        (has_ptx || constants <= MOST_CONSTANTS_WITHOUT_PTX).then(|| Self {
            index: Index::new(&binaries),
            sections,
        })
    }
}

/// The objects that have device code.
pub(super) struct Process(Vec<Object>);

type Object = (HostObject, Arc<DeviceCode>);

impl Process {
    /// As it is now, for a GPU of this compute capability.
    pub fn new(sm: u32) -> Self {
        let objects = HostObject::all();
        KNOWN.lock().retain(|(it, _), _| objects.contains(it));
        let with_code = objects.into_iter().filter_map(|object| {
            let key = (object, sm);
            // The loader's lock is taken to read an object, so ours must not be held then.
            let known = KNOWN.lock().get(&key).cloned();
            let code = known.unwrap_or_else(|| {
                let code = DeviceCode::of(&key.0, sm).map(Arc::new);
                KNOWN.lock().insert(key.clone(), code.clone());
                code
            });
            Some((key.0, code?))
        });
        Self(with_code.collect())
    }

    /// Calls `visit` for each object whose host code names this symbol, as it does to register a
    /// kernel or a variable with the CUDA runtime.
    fn each_naming(&self, symbol: &str, mut visit: impl FnMut(&Object, &[u8])) {
        let needle = [symbol.as_bytes(), b"\0"].concat();
        for both @ (object, code) in &self.0 {
            let Some(held) = object.hold() else { continue };
            let sections = [&code.sections.constants, &code.sections.fat_binaries];
            // SAFETY: as in `DeviceCode::of`.
            let bytes = sections.map(|section| unsafe { held.bytes(section.clone()) });
            if let [Some(constants), Some(fat_binaries)] = bytes
                && memmem::find(constants, &needle).is_some()
            {
                visit(both, fat_binaries);
            }
        }
    }

    /// The PTX of the module that has the kernel `symbol`, or `None` if the module is not the
    /// program's. `kernels` lists all of the module's, and is called only if some object has the symbol.
    pub fn find(
        &self,
        symbol: &str,
        mut kernels: impl FnMut() -> Vec<String>,
        running: RunningCode,
    ) -> Option<Result<String, Unusable>> {
        let (mut found, mut listed) = (None, None);
        self.each_naming(symbol, |(_, code), fat_binaries| {
            let binaries = Vec::from_iter(FatBinary::read_all(fat_binaries));
            let kernels = listed.get_or_insert_with(&mut kernels);
            if let Some(next) = code.index.search(&binaries, kernels, running) {
                let next = next.map_err(|why| match why {
                    Unusable::MachineCodeOnly(_) if code.sections.has_relocatable => {
                        Unusable::Relocatable
                    }
                    why => why,
                });
                found = Some(one_of(found.take(), next));
            }
        });
        found
    }

    /// Those of these variables that an object with this kernel has too.
    pub fn variables_beside(&self, kernel: &str, mut variables: Vec<String>) -> Vec<String> {
        let mut with_kernel = Self(Vec::new());
        self.each_naming(kernel, |it, _| with_kernel.0.push(it.clone()));
        variables.retain(|variable| {
            let mut is_named = false;
            with_kernel.each_naming(variable, |_, _| is_named = true);
            is_named
        });
        variables
    }
}

#[cfg(test)]
mod tests {
    use std::path::{Path, PathBuf};
    use std::process::Command;

    use super::*;

    const H100: RunningCode = RunningCode { sm: 90, ptx_sm: 90 };

    /// Builds a shared library with nvcc, and loads it.
    fn load(folder: &Path, name: &str, source: &str, options: &[&str]) -> libloading::Library {
        let home = std::env::var_os("CUDA_HOME").expect(
            "set CUDA_HOME to a CUDA 13 toolkit, or run `cargo xtask test`, which fetches one",
        );
        let (home, file) = (PathBuf::from(home), folder.join(name));
        std::fs::write(file.with_extension("cu"), source).unwrap();
        let status = Command::new(home.join("bin/nvcc"))
            .env("LIBRARY_PATH", home.join("lib"))
            .args(["-shared", "-Xcompiler=-fPIC", "-Xlinker=--strip-all", "-o"])
            .args([file.clone(), file.with_extension("cu")])
            .args(options)
            .status();
        assert!(status.unwrap().success());
        // SAFETY: its constructors only register its kernels with its own copy of the CUDA runtime.
        unsafe { libloading::Library::new(file) }.unwrap()
    }

    #[test]
    fn the_ptx_of_loaded_libraries_is_found_in_memory() {
        let folder = tempfile::tempdir().unwrap();
        let find = |symbol: &str| Process::new(90).find(symbol, || vec![symbol.into()], H100);
        let source = |name: &str, value: u32| {
            format!(
                "__constant__ int {name}_step; extern \"C\" __global__ void {name}(int* x) {{ *x = {value} + {name}_step; }}"
            )
        };
        assert_eq!(find("found"), None);

        let _first = load(
            folder.path(),
            "a.so",
            &source("found", 4711),
            &["-arch=sm_90"],
        );
        // A rebuild replaces the file of a running program.
        assert!(find("found").unwrap().unwrap().contains("4711"));
        std::fs::remove_file(folder.path().join("a.so")).unwrap();
        assert!(find("found").unwrap().unwrap().contains("4711"));
        let variables = ["found_step", "no_such_variable"].map(String::from);
        let shared = Process::new(90).variables_beside("found", variables.to_vec());
        assert_eq!(shared, ["found_step"]);
        let other_module = || vec!["found".into(), "other".into()];
        assert_eq!(Process::new(90).find("found", other_module, H100), None);

        let real = ["-gencode=arch=compute_90,code=sm_90"];
        let _second = load(folder.path(), "b.so", &source("found", 12), &real);
        assert_eq!(find("found"), Some(Err(Unusable::Ambiguous)));

        let separate = ["-arch=sm_90", "-rdc=true"];
        let _third = load(folder.path(), "c.so", &source("linked", 1), &separate);
        assert_eq!(find("linked"), Some(Err(Unusable::Relocatable)));
    }
}
