//! Compiles baselines with the host's nvcc, and calls them in this process.
//!
//! The other side of the interface is `cuda/baseline.cuh`.

use std::ffi::{CStr, CString, c_char, c_void};
use std::marker::PhantomData;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use bytemuck::Pod;
use kerngraph::{Device, Kernel};
use kerngraph_driver::toolkit;

use crate::sources::Sources;

/// Null, or a message.
type Failure = *const c_char;

#[repr(C)]
struct Bytes {
    data: *mut u8,
    size: usize,
}

/// A loaded shared library of baselines.
pub struct Library {
    /// Never unloaded: the CUDA runtime inside it cleans up when the process exits.
    symbols: &'static libloading::Library,
    run: unsafe extern "C" fn(*mut c_void, u32) -> Failure,
    read: unsafe extern "C" fn(*mut c_void, u32, Bytes) -> Failure,
    close: unsafe extern "C" fn(*mut c_void),
    free_memory: unsafe extern "C" fn(*mut usize) -> Failure,
    /// Its file, whose headers kerngraph reads to find its PTX.
    _sources: Sources,
    /// The last message is in a static variable.
    one_thread: PhantomData<*const ()>,
}

/// An object of one of its classes.
pub struct Baseline<'a> {
    library: &'a Library,
    object: *mut c_void,
}

impl Library {
    /// Compiles for a compute capability. `arguments` are a file in `cuda/` and its libraries.
    pub fn compile((major, minor): (u32, u32), arguments: &[&str]) -> Result<Self> {
        let sources = Sources::unpack()?;
        let output = sources.folder().join("baselines.so");
        let nvcc = toolkit::program("nvcc")
            .context("the baselines need nvcc: set CUDA_HOME to a CUDA toolkit")?;
        let mut command = Command::new(&nvcc);
        command
            .current_dir(sources.folder())
            .args(["-std=c++17", "-O2", "-shared", "-Xcompiler=-fPIC"])
            .arg(format!("-arch=sm_{major}{minor}"))
            .args(["-o", "baselines.so"])
            .args(arguments);
        // NVIDIA's wheels keep their libraries where nvcc does not look.
        command.arg("-L").arg(nvcc.with_file_name("../lib"));
        let compiled =
            (command.output()).with_context(|| format!("cannot run {}", nvcc.display()))?;
        ensure!(
            compiled.status.success(),
            "the baselines, which need CUDA 12.4 or later, do not compile:\n{}",
            String::from_utf8_lossy(&compiled.stderr)
        );
        // SAFETY: the library was just made of our sources, in which the functions have these types.
        unsafe {
            let symbols = &*Box::leak(Box::new(libloading::Library::new(output)?));
            Ok(Self {
                run: *symbols.get(b"baseline_run")?,
                read: *symbols.get(b"baseline_read")?,
                close: *symbols.get(b"baseline_close")?,
                free_memory: *symbols.get(b"free_device_memory")?,
                symbols,
                _sources: sources,
                one_thread: PhantomData,
            })
        }
    }

    /// Makes an object of an exported class.
    ///
    /// # Safety
    /// The inputs are those that its constructor reads, in number, order and type.
    pub unsafe fn open(&self, class: &str, inputs: &[&[u8]]) -> Result<Baseline<'_>> {
        type Open = unsafe extern "C" fn(*const Bytes, *mut *mut c_void) -> Failure;
        let bytes = |input: &&[u8]| Bytes {
            data: input.as_ptr().cast_mut(),
            size: input.len(),
        };
        let inputs: Vec<_> = inputs.iter().map(bytes).collect();
        let mut object = std::ptr::null_mut();
        // SAFETY: `EXPORT` gives the function this type, and it only reads the inputs.
        unsafe {
            let open = self
                .symbols
                .get::<Open>(format!("open_{class}").as_bytes())?;
            succeeded(open(inputs.as_ptr(), &mut object))?;
        }
        Ok(Baseline {
            library: self,
            object,
        })
    }

    /// One of its `__global__` functions, as a program would hand it to kerngraph.
    pub fn kernel(&self, device: &Device, name: &str) -> Result<Kernel> {
        type Find = unsafe extern "C" fn(*const c_char, *mut *mut c_void) -> Failure;
        let (text, mut function) = (CString::new(name)?, std::ptr::null_mut());
        // SAFETY: `EXPORT_KERNELS` gives the function this type. The library is never unloaded.
        unsafe {
            let find = self.symbols.get::<Find>(b"kernel_function")?;
            succeeded(find(text.as_ptr(), &mut function))?;
            Ok(device.borrow_kernel(name, function)?)
        }
    }

    /// One of its C functions. The library is never unloaded.
    ///
    /// # Safety
    /// `F` is a pointer to a function of its type.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller vouches for the type.
        Ok(*unsafe { self.symbols.get::<F>(name.as_bytes()) }?)
    }

    /// The bytes of device memory that the driver reports as free.
    pub fn free_memory(&self) -> Result<usize> {
        let mut free = 0;
        // SAFETY: it writes one `size_t`.
        unsafe { succeeded((self.free_memory)(&mut free)) }.map(|()| free)
    }
}

impl Baseline<'_> {
    pub fn run(&mut self, input: u32) -> Result<()> {
        // SAFETY: the object is live, and is this library's.
        unsafe { succeeded((self.library.run)(self.object, input)) }
    }

    /// Its graph, the latest conditional node in that, and the node's parameters.
    pub fn native_graph(&mut self) -> Result<[*mut c_void; 3]> {
        type Get = unsafe extern "C" fn(*mut c_void, *mut [*mut c_void; 3]) -> Failure;
        let mut three = [std::ptr::null_mut(); 3];
        // SAFETY: the function has this type, and the object is live.
        unsafe {
            let get = self.library.symbols.get::<Get>(b"baseline_native_graph")?;
            succeeded(get(self.object, &mut three)).map(|()| three)
        }
    }

    /// The first `len` elements of an output.
    pub fn read<T: Pod>(&mut self, output: u32, len: usize) -> Result<Vec<T>> {
        let mut elements = vec![T::zeroed(); len];
        let to = Bytes {
            data: elements.as_mut_ptr().cast(),
            size: size_of_val(&elements[..]),
        };
        // SAFETY: the object is live, and it has written at most `size` bytes when it returns.
        unsafe { succeeded((self.library.read)(self.object, output, to)) }.map(|()| elements)
    }
}

impl Drop for Baseline<'_> {
    fn drop(&mut self) {
        // SAFETY: the object is live, and is not used again.
        unsafe { (self.library.close)(self.object) }
    }
}

/// # Safety
/// `failure` is what the library's latest call returned.
unsafe fn succeeded(failure: Failure) -> Result<()> {
    if failure.is_null() {
        return Ok(());
    }
    // SAFETY: it is a C string until the next call.
    let message = unsafe { CStr::from_ptr(failure) };
    bail!("the baseline failed: {}", message.to_string_lossy())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_baselines_compile_and_load() {
        let library = Library::compile((9, 0), &["plain.cu"]).unwrap();
        // SAFETY: the symbol is not used.
        let found = unsafe { library.symbols.get::<*const ()>(b"open_WhileNode") };
        assert!(found.is_ok());
    }
}
