//! Arguments: small values that C makes in place and never releases.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use kerngraph::{Access, Arg, Operand, Read, Write, read, update, write};

use crate::buffer::kg_buffer;
use crate::callback::{Callback, kg_destructor, kg_function};
use crate::handle::{get, make};
use crate::pointer::items;
use crate::probe::kg_probe;
use crate::size::{kg_param, kg_size, size};
use crate::status::{Failure, Result, invalid, kg_site, kg_status};
use crate::types::{Number, kg_type, same_type, typed, wrong_type};

/// An argument of a step, or a value. Make one with `kg_read`, `kg_f32` and their kin. It owns
/// nothing: what it names must live until the call that takes it returns.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct kg_arg {
    opaque: [u64; 4],
}

/// An argument that holds addresses.
#[derive(Debug)]
pub struct kg_built(Arg);

const NONE: u64 = 0;
const READ: u64 = 1;
const WRITE: u64 = 2;
const UPDATE: u64 = 3;
const NUMBER: u64 = 4;
const PARAM: u64 = 5;
const SIZE: u64 = 6;
const BYTES: u64 = 7;
const BUILT: u64 = 8;
const PROBE: u64 = 9;
const INFERRED: u64 = 10;

/// What a function of the user's can be given.
pub(crate) enum Declared {
    Read(Read<u8>),
    Write(Write<u8>),
    Param(Arc<kg_param>),
}

impl kg_arg {
    /// The detail is a type, or a length.
    fn new(kind: u64, value: u64, detail: u64) -> Self {
        Self {
            opaque: [kind, value, detail, 0],
        }
    }

    fn naming<T>(kind: u64, handle: *mut T) -> Self {
        Self::new(kind, handle.addr() as u64, 0)
    }

    fn of<T: Number>(value: T) -> Self {
        Self::new(NUMBER, bits(value), T::TYPE)
    }

    fn object<T: Send + Sync + 'static>(self, name: &str) -> Result<Arc<T>> {
        get(ptr::without_provenance_mut(self.opaque[1] as usize), name)
    }

    fn refuse(self, name: &str, wanted: &str) -> Failure {
        let kind = match self.opaque[0] {
            NONE => "empty",
            READ | WRITE | UPDATE => "a buffer",
            NUMBER => "a number",
            PARAM => "a parameter",
            SIZE => "a size",
            BYTES | BUILT | PROBE | INFERRED => "for kernels only",
            _ => "not initialised",
        };
        invalid(format!("`{name}` is {kind}: pass {wanted}"))
    }

    pub(crate) fn number<T: Number>(self, name: &str) -> Result<T> {
        let [NUMBER, bits, ty, _] = self.opaque else {
            return Err(self.refuse(name, "a number, such as `kg_f32(1)`"));
        };
        same_type(name, ty, T::TYPE)?;
        Ok(bytemuck::pod_read_unaligned(
            &bits.to_le_bytes()[..size_of::<T>()],
        ))
    }

    pub(crate) fn optional<T: Number>(self, name: &str) -> Result<Option<T>> {
        (self.opaque[0] != NONE)
            .then(|| self.number(name))
            .transpose()
    }

    pub(crate) fn operand<T: Number>(self, name: &str) -> Result<Operand<T>> {
        match self.opaque {
            [NUMBER, ..] => Ok(self.number::<T>(name)?.into()),
            [PARAM, ..] => Ok(self.object::<kg_param>(name)?.typed::<T>(name)?.into()),
            [SIZE, value, ty, _] => {
                same_type(name, ty, T::TYPE)?;
                T::of_size(size(value, name)?).ok_or_else(|| wrong_type(name, ty, "an integer"))
            }
            _ => Err(self.refuse(name, "a number, a parameter or a size")),
        }
    }

    pub(crate) fn declared(self, name: &str) -> Result<Declared> {
        let buffer = || self.object::<kg_buffer>(name);
        Ok(match self.opaque[0] {
            READ => Declared::Read(read(&buffer()?.view)),
            WRITE => Declared::Write(write(&buffer()?.view)),
            UPDATE => Declared::Write(update(&buffer()?.view)),
            PARAM => Declared::Param(self.object(name)?),
            _ => return Err(self.refuse(name, "a buffer or a parameter; constants go in `data`")),
        })
    }

    pub(crate) fn access(self, name: &str) -> Result<Access> {
        let is_buffer = matches!(self.opaque[0], READ | WRITE | UPDATE);
        match is_buffer.then(|| self.declared(name)).transpose()? {
            Some(Declared::Read(read)) => Ok(read.into()),
            Some(Declared::Write(write)) => Ok(write.into()),
            _ => Err(self.refuse(name, "`kg_read`, `kg_write` or `kg_update` of a buffer")),
        }
    }

    pub(crate) fn for_kernel(self, name: &str) -> Result<Arg> {
        let ty = match self.opaque {
            [NUMBER | SIZE, _, ty, _] => ty,
            [PARAM, ..] => self.object::<kg_param>(name)?.ty,
            [READ | WRITE | UPDATE, ..] => return Ok(self.access(name)?.into()),
            [INFERRED, ..] => return Ok((&self.object::<kg_buffer>(name)?.view).into()),
            [BUILT, ..] => return Ok(self.object::<kg_built>(name)?.0.clone()),
            [PROBE, ..] => return Ok((&self.object::<kg_probe>(name)?.0).into()),
            [BYTES, start, len, _] => {
                let start = ptr::with_exposed_provenance(start as usize);
                // SAFETY: only `kg_bytes` makes this kind, and its caller vouches for the bytes.
                return Ok(Arg::bytes(unsafe { items(start, len as usize, name) }?));
            }
            _ => return Err(self.refuse(name, "one such as `kg_read(x)` or `kg_f32(1)`")),
        };
        typed!(number ty, T => self.operand::<T>(name)?.into())
            .ok_or_else(|| wrong_type(name, ty, "a number"))
    }
}

pub(crate) fn bits<T: Number>(value: T) -> u64 {
    let mut bits = [0; 8];
    bits[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
    u64::from_le_bytes(bits)
}

/// Converts each of an array of arguments.
///
/// # Safety
/// As for [`items`].
pub(crate) unsafe fn each<T>(
    args: *const kg_arg,
    count: usize,
    convert: fn(kg_arg, &str) -> Result<T>,
) -> Result<Vec<T>> {
    // SAFETY: the caller vouches for the array.
    let args = unsafe { items(args, count, "args") }?.iter().enumerate();
    args.map(|(index, &arg)| convert(arg, &format!("args[{index}]")))
        .collect()
}

/// No value.
#[unsafe(no_mangle)]
pub extern "C" fn kg_none() -> kg_arg {
    kg_arg::new(NONE, 0, 0)
}

/// The step reads this memory. A kernel gets a pointer to its first element.
#[unsafe(no_mangle)]
pub extern "C" fn kg_read(buffer: *mut kg_buffer) -> kg_arg {
    kg_arg::naming(READ, buffer)
}

/// The step writes this memory, or a part of it; the rest keeps its contents.
#[unsafe(no_mangle)]
pub extern "C" fn kg_write(buffer: *mut kg_buffer) -> kg_arg {
    kg_arg::naming(WRITE, buffer)
}

/// The step reads this memory and writes it.
#[unsafe(no_mangle)]
pub extern "C" fn kg_update(buffer: *mut kg_buffer) -> kg_arg {
    kg_arg::naming(UPDATE, buffer)
}

/// For a kernel only. It counts as `kg_read` if the kernel's PTX proves that the kernel does not write
/// it, and otherwise as `kg_write`.
#[unsafe(no_mangle)]
pub extern "C" fn kg_buffer_arg(buffer: *mut kg_buffer) -> kg_arg {
    kg_arg::naming(INFERRED, buffer)
}

#[unsafe(no_mangle)]
pub extern "C" fn kg_i32(value: i32) -> kg_arg {
    kg_arg::of(value)
}

#[unsafe(no_mangle)]
pub extern "C" fn kg_u32(value: u32) -> kg_arg {
    kg_arg::of(value)
}

#[unsafe(no_mangle)]
pub extern "C" fn kg_i64(value: i64) -> kg_arg {
    kg_arg::of(value)
}

#[unsafe(no_mangle)]
pub extern "C" fn kg_u64(value: u64) -> kg_arg {
    kg_arg::of(value)
}

#[unsafe(no_mangle)]
pub extern "C" fn kg_f32(value: f32) -> kg_arg {
    kg_arg::of(value)
}

#[unsafe(no_mangle)]
pub extern "C" fn kg_f64(value: f64) -> kg_arg {
    kg_arg::of(value)
}

/// A number of any type, which is read at once. It is empty if `value` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_number(ty: kg_type, value: *const c_void) -> kg_arg {
    if value.is_null() {
        return kg_none();
    }
    // SAFETY: the caller vouches that it points to a number of that type.
    let number = typed!(number ty, T => kg_arg::of(unsafe { value.cast::<T>().read_unaligned() }));
    number.unwrap_or(kg_arg::new(NUMBER, 0, ty))
}

/// A struct or an array, by value. The call that takes the argument copies the bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_bytes(start: *const c_void, bytes: usize) -> kg_arg {
    kg_arg::new(BYTES, start.expose_provenance() as u64, bytes as u64)
}

/// A parameter's value in each run.
#[unsafe(no_mangle)]
pub extern "C" fn kg_param_arg(param: *mut kg_param) -> kg_arg {
    kg_arg::naming(PARAM, param)
}

/// A size as an integer of the type that a kernel takes. A value that does not fit is refused.
#[unsafe(no_mangle)]
pub extern "C" fn kg_size_arg(size: kg_size, ty: kg_type) -> kg_arg {
    kg_arg::new(SIZE, size, ty)
}

/// For a kernel's parameter of type `kerngraph::Probe`.
#[unsafe(no_mangle)]
pub extern "C" fn kg_probe_arg(probe: *mut kg_probe) -> kg_arg {
    kg_arg::naming(PROBE, probe)
}

#[unsafe(no_mangle)]
pub extern "C" fn kg_built_arg(built: *mut kg_built) -> kg_arg {
    kg_arg::naming(BUILT, built)
}

/// An argument of `bytes` bytes that holds addresses: a struct of pointers, or a `CUtensorMap`.
///
/// `build` gets the device addresses of the buffers in `args`, and fills `call->output`. It is
/// called again wherever those addresses can differ, so it should do nothing else.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_built_new_at(
    at: kg_site,
    bytes: usize,
    args: *const kg_arg,
    count: usize,
    build: kg_function,
    data: *mut c_void,
    destroy: kg_destructor,
    out: Option<&mut *mut kg_built>,
) -> kg_status {
    let build = Callback::new(build, data, destroy);
    make(at, out, || {
        // SAFETY: the caller vouches for the array.
        let (build, uses) = (build?, unsafe { each(args, count, kg_arg::access) }?);
        Ok(kg_built(Arg::built(bytes, uses, move |places, output| {
            let places = places.iter().map(|at| {
                (
                    ptr::with_exposed_provenance_mut(at.address as usize),
                    at.bytes,
                )
            });
            build
                .call(places, |call| call.output = output.as_mut_ptr().cast())
                .map(drop)
        })))
    })
}
