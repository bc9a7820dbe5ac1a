//! The user's functions, and how each kind of step hands them its arguments.

use std::ffi::c_void;
use std::ptr;

use kerngraph::{ErrorKind, Param, Read, Twin, Write};

use crate::arg::{Declared, bits, each, kg_arg};
use crate::device::CUstream_st;
use crate::pointer::null;
use crate::status::{KG_CALLBACK, KG_OK, Report, Result, kg_status, swap_latest};
use crate::types::{Number, kg_type};

/// What a `kg_function` is called with. It is good until the function returns.
#[repr(C)]
#[derive(Debug)]
pub struct kg_call {
    struct_size: usize,
    /// The number of `args`.
    count: usize,
    /// In the order declared: a buffer's elements, or a parameter's value. They are on the host,
    /// except that a library step and a built argument get device addresses for buffers.
    args: *const *mut c_void,
    /// The length of each, in bytes.
    bytes: *const usize,
    /// For a condition to set: not 0 if it holds, or the number of a switch's arm.
    result: usize,
    /// For a library step: the stream to queue its work on.
    pub(crate) stream: *mut CUstream_st,
    /// For a built argument: the zeroed bytes to fill, aligned to 128.
    pub(crate) output: *mut c_void,
    /// For a twin: the sides of the grid in blocks, and of a block in threads.
    grid: [usize; 3],
    block: [usize; 3],
}

/// A function of yours. It returns `KG_OK`; or `kg_fail(...)`, or the status of a call that has
/// just failed, which ends the run with `KG_CALLBACK`. It must not throw or `longjmp` out.
pub type kg_function =
    Option<unsafe extern "C" fn(data: *mut c_void, call: *mut kg_call) -> kg_status>;

/// Frees your `data`; it may be null. It is called exactly once, on any thread, when nothing needs
/// the data any more: at once if the call that takes it fails.
pub type kg_destructor = Option<unsafe extern "C" fn(data: *mut c_void)>;

/// The user's data.
#[derive(Debug)]
pub(crate) struct Owned(*mut c_void, kg_destructor);

// SAFETY: the header says that functions and destructors are called on any thread.
unsafe impl Send for Owned {}
// SAFETY: as above; the data is only handed back to its owner's functions.
unsafe impl Sync for Owned {}

impl Owned {
    pub fn new(data: *mut c_void, destroy: kg_destructor) -> Self {
        Self(data, destroy)
    }

    pub fn with_destructor(mut self, destroy: kg_destructor) -> Self {
        self.1 = destroy;
        self
    }

    pub fn data_if(&self, destroy: kg_destructor) -> Option<*mut c_void> {
        let address = |destroy: kg_destructor| destroy.map(|function| function as usize);
        (address(self.1) == address(destroy)).then_some(self.0)
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if let Some(destroy) = self.1 {
            // SAFETY: the two were given together, for this.
            unsafe { destroy(self.0) }
        }
    }
}

/// The start of an argument, and its length in bytes.
pub(crate) type Place = (*mut c_void, usize);
pub(crate) type Outcome<T> = std::result::Result<T, Report>;

#[derive(Debug)]
pub(crate) struct Callback {
    function: unsafe extern "C" fn(*mut c_void, *mut kg_call) -> kg_status,
    data: Owned,
}

impl Callback {
    /// Entry points call this first, so that the data is destroyed whatever else fails.
    pub fn new(function: kg_function, data: *mut c_void, destroy: kg_destructor) -> Result<Self> {
        let data = Owned::new(data, destroy);
        let function = function.ok_or_else(|| null("function", "a kg_function"))?;
        Ok(Self { function, data })
    }

    /// Calls it, and returns its result.
    pub fn call(
        &self,
        places: impl IntoIterator<Item = Place>,
        complete: impl FnOnce(&mut kg_call),
    ) -> Outcome<usize> {
        let (args, bytes): (Vec<_>, Vec<_>) = places.into_iter().unzip();
        let mut call = kg_call {
            struct_size: size_of::<kg_call>(),
            count: args.len(),
            args: args.as_ptr(),
            bytes: bytes.as_ptr(),
            result: 0,
            stream: ptr::null_mut(),
            output: ptr::null_mut(),
            grid: [0; 3],
            block: [0; 3],
        };
        complete(&mut call);
        let outer = swap_latest(None);
        // SAFETY: the function was given with this data, and the call outlives it.
        let status = unsafe { (self.function)(self.data.0, &mut call) };
        match swap_latest(outer) {
            _ if status == KG_OK => Ok(call.result),
            Some(report) if report.status == status => Err(report),
            _ => Err(Report::plain(KG_CALLBACK, &format!("it returned {status}"))),
        }
    }

    /// Calls it with a copy of some elements.
    pub fn receive(&self, bytes: &[u8]) -> Outcome<()> {
        self.call([Aligned::new(bytes).place()], |_| {}).map(drop)
    }

    /// Calls it for a launch, with copies of the buffers, and stores the bytes that it changed. So
    /// a write that the step does not declare is an error.
    pub fn stand_in(&self, launch: &Twin<'_>) -> kerngraph::Result<()> {
        let mut inputs = Vec::new();
        for (index, own) in (0..).map_while(|index| Some((index, launch.bytes(index)?))) {
            inputs.push(match launch.read::<u8>(index) {
                Ok(elements) => (Some(launch.value::<u64>(index)?), elements),
                Err(error) if error.kind() == ErrorKind::InvalidInput => (None, own.to_vec()),
                Err(error) => return Err(error),
            });
        }
        for at in (0..).map_while(|index| launch.used(index).ok()) {
            inputs.push((Some(at.address), launch.read_at(at.address, at.bytes)?));
        }
        let mut copies: Vec<_> = inputs
            .iter()
            .map(|(_, bytes)| Aligned::new(bytes))
            .collect();
        let shape = |call: &mut kg_call| (call.grid, call.block) = (launch.grid(), launch.block());
        let called = self.call(copies.iter_mut().map(Aligned::place), shape);
        called.map_err(kerngraph::Error::custom)?;
        for ((address, before), copy) in inputs.iter().zip(&copies) {
            let (Some(address), after) = (address, copy.bytes()) else {
                continue;
            };
            let differs = |&at: &usize| before[at] != after[at];
            let mut end = 0;
            while let Some(start) = (end..after.len()).find(differs) {
                end = (start..after.len())
                    .find(|at| !differs(at))
                    .unwrap_or(after.len());
                launch.write_at(address + start as u64, &after[start..end])?;
            }
        }
        Ok(())
    }
}

#[repr(C, align(256))]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
struct Block([u8; 256]);

/// Bytes that are aligned for any element.
struct Aligned(Vec<Block>, usize);

impl Aligned {
    fn new(bytes: &[u8]) -> Self {
        let mut blocks = vec![Block([0; 256]); bytes.len().div_ceil(256)];
        bytemuck::cast_slice_mut(&mut blocks)[..bytes.len()].copy_from_slice(bytes);
        Self(blocks, bytes.len())
    }

    fn place(&mut self) -> Place {
        (self.0.as_mut_ptr().cast(), self.1)
    }

    fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.0)[..self.1]
    }
}

/// Where each argument, in the user's order, is among the lists that the library takes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Order(Vec<(List, usize)>);

#[derive(Clone, Copy, Debug)]
enum List {
    Reads,
    Writes,
    Params(kg_type),
}

macro_rules! lists_of_params {
    ($($ty:ident $field:tt),*) => {
        type Params = ($(Vec<Param<$ty>>,)*);
        type Values = ($(Vec<$ty>,)*);

        fn add_param(params: &mut Params, param: &crate::size::kg_param) -> usize {
            $(if let Ok(param) = param.typed::<$ty>("") {
                params.$field.push(param);
                return params.$field.len();
            })*
            unreachable!("a parameter is a number")
        }

        /// A value's bits, and how many bytes of them count.
        fn value(values: &Values, ty: kg_type, index: usize) -> (u64, usize) {
            match ty {
                $(<$ty>::TYPE => (bits(values.$field[index]), size_of::<$ty>()),)*
                _ => unreachable!("a parameter is a number"),
            }
        }
    };
}
lists_of_params!(u8 0, u16 1, u32 2, u64 3, i8 4, i16 5, i32 6, i64 7, f32 8, f64 9);

pub(crate) type Lists = (Vec<Read<u8>>, Vec<Write<u8>>, Params);

/// Sorts the arguments of a host or library step into lists of one type each.
///
/// # Safety
/// As for [`each`].
pub(crate) unsafe fn sort(args: *const kg_arg, count: usize) -> Result<(Lists, Order)> {
    let (mut lists, mut order) = (Lists::default(), Order::default());
    // SAFETY: the caller vouches for the array.
    for declared in unsafe { each(args, count, kg_arg::declared) }? {
        let (list, len) = match declared {
            Declared::Read(read) => {
                lists.0.push(read);
                (List::Reads, lists.0.len())
            }
            Declared::Write(write) => {
                lists.1.push(write);
                (List::Writes, lists.1.len())
            }
            Declared::Param(param) => (List::Params(param.ty), add_param(&mut lists.2, &param)),
        };
        order.0.push((list, len - 1));
    }
    Ok((lists, order))
}

impl Order {
    /// Calls a host step's function.
    pub fn on_host(
        &self,
        callback: &Callback,
        (reads, writes, values): (Vec<&[u8]>, Vec<&mut [u8]>, Values),
    ) -> Outcome<usize> {
        let reads = reads.into_iter().map(ptr::from_ref).collect();
        let writes = writes.into_iter().map(ptr::from_mut).collect();
        self.call(callback, (reads, writes, values), ptr::null_mut())
    }

    pub fn call(
        &self,
        callback: &Callback,
        (reads, writes, values): (Vec<*const [u8]>, Vec<*mut [u8]>, Values),
        stream: *mut CUstream_st,
    ) -> Outcome<usize> {
        let mut words = vec![0; self.0.len()];
        let memory = |bytes: *mut [u8]| match bytes.len() {
            0 => (ptr::null_mut(), 0),
            len => (bytes.cast(), len),
        };
        let places = self
            .0
            .iter()
            .zip(&mut words)
            .map(|(&(list, index), word)| match list {
                List::Reads => memory(reads[index].cast_mut()),
                List::Writes => memory(writes[index]),
                List::Params(ty) => {
                    let (bits, bytes) = value(&values, ty, index);
                    *word = bits;
                    (ptr::from_mut(word).cast(), bytes)
                }
            });
        callback.call(places, |call| call.stream = stream)
    }
}
