//! What a kernel's Rust twin sees of its launch.

use std::fmt;
use std::sync::Arc;

use kerngraph_plan::program::{RootKind, Span};
use kerngraph_plan::step::{Access, Arg, Operands, Shape};

use super::memory::pointer;
use crate::args::kernel::Placed;
use crate::args::resolve::{Arguments, Resolver};
use crate::element::{Element, bytes_of, bytes_of_mut, from_bytes, zeroed};
use crate::error::{Error, Result};

type TwinFn = dyn Fn(&Twin<'_>) -> Result<()> + Send + Sync;

#[derive(Clone)]
pub(crate) struct TwinCall(pub Arc<TwinFn>);

/// One launch of a kernel on the [reference device](crate::Device::reference).
///
/// Arguments are numbered from 0. Memory is read and written by copy, and only as the step has
/// declared: anything else is an error, where on a GPU it would be a race.
///
/// ```
/// # use kerngraph::*;
/// // __global__ void axpy(float a, const float* x, float* y)
/// fn axpy(k: &Twin<'_>) -> Result<()> {
///     let (a, x, y) = (k.value::<f32>(0)?, k.read::<f32>(1)?, k.read::<f32>(2)?);
///     k.write(2, &x.iter().zip(y).map(|(x, y)| a * x + y).collect::<Vec<_>>())
/// }
/// ```
pub struct Twin<'a> {
    pub(crate) resolver: &'a Resolver<'a>,
    pub(crate) operands: Operands<'a, Span>,
    pub(crate) arguments: &'a Arguments,
    pub(crate) shape: Shape<usize>,
}

impl Twin<'_> {
    /// The sides of the grid, in blocks.
    pub fn grid(&self) -> [usize; 3] {
        self.shape.grid
    }

    /// The sides of a block, in threads.
    pub fn block(&self) -> [usize; 3] {
        self.shape.block
    }

    /// An argument's own bytes, if there is such an argument.
    pub fn bytes(&self, index: usize) -> Option<&[u8]> {
        self.arguments.iter().nth(index)
    }

    /// An argument's own bytes as a `T`: a number, a struct, or for a pointer its address as a `u64`.
    pub fn value<T: Element>(&self, index: usize) -> Result<T> {
        let bytes = self
            .bytes(index)
            .filter(|bytes| bytes.len() == size_of::<T>());
        let value = bytes
            .map(from_bytes)
            .transpose()?
            .and_then(|mut values| values.pop());
        value.ok_or_else(|| {
            Error::invalid(format!(
                "argument {index} is missing or does not have {} bytes",
                size_of::<T>()
            ))
        })
    }

    /// All elements of a buffer argument.
    pub fn read<T: Element>(&self, index: usize) -> Result<Vec<T>> {
        let at = self.resolver.place(&self.buffer(index)?.at);
        self.read_at(
            at.address,
            at.bytes.checked_div(size_of::<T>()).unwrap_or(0),
        )
    }

    /// Replaces the first elements of a buffer argument.
    pub fn write<T: Element>(&self, index: usize, elements: &[T]) -> Result<()> {
        let access = self.buffer(index)?;
        let (at, bytes) = (self.resolver.place(&access.at), size_of_val(elements));
        if !access.mode.writes() || at.bytes < bytes {
            let declared = if access.mode.writes() { at.bytes } else { 0 };
            return Err(Error::invalid(format!(
                "{bytes} bytes are written to argument {index}, of which {declared} are declared as written"
            )));
        }
        self.write_at(at.address, elements)
    }

    /// Elements at an address, which a [built](crate::Arg::built) argument or other memory held.
    pub fn read_at<T: Element>(&self, address: u64, len: usize) -> Result<Vec<T>> {
        self.declared(address, len.saturating_mul(size_of::<T>()), false)?;
        let mut elements = zeroed(len)?;
        let to = bytes_of_mut(&mut elements);
        if !to.is_empty() {
            // SAFETY: the range lies in one that the step declares, which is host memory of this run's.
            unsafe { pointer::<u8>(address).copy_to_nonoverlapping(to.as_mut_ptr(), to.len()) };
        }
        Ok(elements)
    }

    /// Replaces elements at an address.
    pub fn write_at<T: Element>(&self, address: u64, elements: &[T]) -> Result<()> {
        let from = bytes_of(elements);
        self.declared(address, from.len(), true)?;
        if !from.is_empty() {
            // SAFETY: the range lies in one that the step declares as written, which is host memory
            // that only this run touches.
            unsafe {
                from.as_ptr()
                    .copy_to_nonoverlapping(pointer(address), from.len())
            };
        }
        Ok(())
    }

    /// The address of what the step declared with its `index`th [`uses`](crate::Step::uses), such as
    /// a module's variable.
    pub fn used(&self, index: usize) -> Result<Placed> {
        let access = self
            .operands
            .indirect
            .iter()
            .filter(|access| self.is_memory(access))
            .nth(index);
        access
            .map(|access| self.resolver.place(&access.at))
            .ok_or_else(|| Error::invalid(format!("the step has no `uses` number {index}")))
    }

    fn is_memory(&self, access: &Access<Span>) -> bool {
        !matches!(
            self.resolver.layout.root(access.at.root).kind,
            RootKind::Token
        )
    }

    fn buffer(&self, index: usize) -> Result<&Access<Span>> {
        match self.operands.args.get(index) {
            Some(Arg::Pointer(access)) => Ok(access),
            _ => Err(Error::invalid(format!(
                "argument {index} is missing or is not a buffer"
            ))),
        }
    }

    fn declared(&self, address: u64, bytes: usize, writes: bool) -> Result<()> {
        let allowed = self
            .operands
            .accesses()
            .filter(|access| self.is_memory(access) && (access.mode.writes() || !writes));
        let holds = |at: Placed| {
            at.address <= address
                && address.saturating_add(bytes as u64) <= at.address + at.bytes as u64
        };
        if bytes == 0
            || allowed
                .map(|access| self.resolver.place(&access.at))
                .any(holds)
        {
            return Ok(());
        }
        let verb = if writes { "written" } else { "read" };
        Err(Error::invalid(format!(
            "{bytes} bytes at {address:#x} are {verb}, which the step does not declare"
        )))
    }
}

impl fmt::Debug for Twin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Twin")
            .field("grid", &self.grid())
            .field("block", &self.block())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for TwinCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TwinCall")
    }
}
