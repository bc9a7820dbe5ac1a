//! Memory and kernels that another library owns.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;

use kerngraph_driver::{Foreign, Function, MemoryKind};
use kerngraph_plan::target::Space;

use super::Device;
use super::buffer::Buffer;
use super::kernel::{Code, Kernel};
use super::memory::Allocation;
use super::recover::Recovery;
use crate::element::Element;
use crate::error::{Error, MapDriverError, Result};

/// What other libraries own. See also [`borrow_stream`](Self::borrow_stream).
impl Device {
    /// Uses `len` elements of device or pinned memory as a buffer; on the reference device, of any
    /// host memory. `owner` is dropped after the last clone, graph, executable and run that uses it.
    ///
    /// It may overlap other buffers. Steps, runs and transfers are then ordered as if they used
    /// ranges of one buffer.
    ///
    /// # Errors
    /// The pointer is null or misaligned, or the driver does not know that memory. Or it is another
    /// GPU's with no peer access, or pinned memory for which host and device have different addresses.
    ///
    /// # Safety
    /// This GPU's kernels can use the elements at this address until `owner` is dropped. You order
    /// other libraries' work on them with kerngraph's, for instance by
    /// [launching](crate::Executable::launch) on the same stream. No reference to them is live while a
    /// run or a transfer uses them.
    pub unsafe fn borrow_buffer<T: Element>(
        &self,
        elements: *mut T,
        len: usize,
        owner: impl Any + Send + Sync,
    ) -> Result<Buffer<T>> {
        let address = elements.expose_provenance() as u64;
        let refuse = |why: &str| {
            Error::invalid(format!(
                "{len} elements at {address:#x} cannot be a buffer: {why}"
            ))
        };
        let end = len
            .checked_mul(size_of::<T>())
            .filter(|&bytes| isize::try_from(bytes).is_ok());
        let end = end
            .and_then(|bytes| address.checked_add(bytes as u64))
            .ok_or_else(|| refuse("no memory is that long; check the length"))?;
        if end == address {
            return self.zeros(0);
        } else if elements.is_null() || !elements.is_aligned() {
            return Err(refuse(&format!(
                "the address must be a multiple of {}, and not null",
                align_of::<T>()
            )));
        }
        let kind = |address| {
            self.gpu()
                .map_or(Ok(MemoryKind::Device), |gpu| {
                    gpu.context.memory_kind(address)
                })
                .driver_err()
        };
        let space = match (kind(address)?, kind(end - 1)?) {
            (MemoryKind::Device, MemoryKind::Device) => Space::Device,
            (MemoryKind::Pinned, MemoryKind::Pinned) => Space::Pinned,
            (MemoryKind::Pageable, _) => {
                return Err(refuse(
                    "that is neither device nor pinned memory; `upload` it",
                ));
            }
            (MemoryKind::OtherGpu(ordinal), _) => {
                return Err(refuse(&format!(
                    "they are on GPU {ordinal}, which this one cannot reach; copy them, or enable peer access"
                )));
            }
            (MemoryKind::Disjoint, _) => {
                return Err(refuse(
                    "the GPU does not have the host's address for that memory; copy them to a `pinned` buffer",
                ));
            }
            _ => {
                return Err(refuse(
                    "they reach past the end of their allocation; check the length",
                ));
            }
        };
        Buffer::over(
            self,
            Allocation::wrap(
                self,
                space,
                address,
                end - address,
                Box::new(Foreign::new(owner)),
            ),
        )
    }

    /// Uses a `CUfunction` as a kernel. A mangled name is demangled.
    ///
    /// If nvcc has built it into the running program or one of its libraries, its PTX is found there,
    /// and it gets all that a kernel from source gets. Otherwise it is launched as it is.
    ///
    /// # Errors
    /// The handle is null, or this is the reference device.
    ///
    /// # Safety
    /// `function` is null, or a function of this GPU's primary context that stays loaded for as long
    /// as any graph or executable has the kernel, or a direct launch of it runs.
    pub unsafe fn borrow_kernel(&self, name: &str, function: *mut c_void) -> Result<Kernel> {
        // SAFETY: the caller vouches for the same.
        unsafe { self.borrow(name, function, None) }
    }

    /// [`borrow_kernel`](Self::borrow_kernel), for a function that another compiler has made from this PTX.
    ///
    /// # Safety
    /// As for `borrow_kernel`. The function's module was made from `ptx`, with no option that changes
    /// what it computes.
    pub unsafe fn borrow_kernel_with_ptx(
        &self,
        name: &str,
        function: *mut c_void,
        ptx: &str,
    ) -> Result<Kernel> {
        // SAFETY: the caller vouches for the same.
        unsafe { self.borrow(name, function, Some(ptx)) }
    }

    /// # Safety
    /// As for the two above.
    unsafe fn borrow(
        &self,
        name: &str,
        function: *mut c_void,
        ptx: Option<&str>,
    ) -> Result<Kernel> {
        if function.is_null() {
            return Err(Error::invalid(format!(
                "the function for `{name}` is null: pass a `CUfunction`"
            )));
        }
        // SAFETY: the caller vouches for the handle.
        let function =
            unsafe { Function::borrow(self.context("run a native function")?, function) };
        let symbol = function.symbol().or(ptx.map(|_| name.into()));
        let mut code = match Recovery::new(self).kernel(&function, symbol.as_deref(), ptx)? {
            Ok(recovered) => Code::clone(&recovered),
            Err(why) => {
                let mut code = Code::of_function(self, name, function, false)?;
                code.facts.variant = Err(why);
                code
            }
        };
        code.facts.name = kerngraph_ptx::display_name(name);
        Ok(Kernel(Arc::new(code)))
    }
}
