//! Ranges for a profiler that listens to NVTX.
//!
//! NVTX has no library to link. A tool names its own in `NVTX_INJECTION64_PATH`, and that library
//! writes its functions into tables that the program gives it.

use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::marker::PhantomData;
use std::sync::LazyLock;
use std::{env, fmt, mem, ptr};

/// More than NVTX has: its modules, and the functions of each. Both are numbered from 1.
const MODULES: usize = 16;
const FUNCTIONS: usize = 64;
const CORE_MODULE: usize = 1;
const RANGE_PUSH: usize = 9;
const RANGE_POP: usize = 11;
const CALLBACKS_TABLE: u32 = 1;

/// For each module its functions, and the array of pointers to them that a tool asks for.
static mut SLOTS: [[*mut c_void; FUNCTIONS]; MODULES] = [[ptr::null_mut(); FUNCTIONS]; MODULES];
static mut TABLES: [[*mut *mut c_void; FUNCTIONS]; MODULES] =
    [[ptr::null_mut(); FUNCTIONS]; MODULES];

type Push = unsafe extern "C" fn(*const c_char) -> c_int;
type Pop = unsafe extern "C" fn() -> c_int;
type GetExportTable = extern "C" fn(u32) -> *const Callbacks;

#[repr(C)]
struct Callbacks {
    size: usize,
    table_of: unsafe extern "C" fn(c_uint, *mut *mut *mut *mut c_void, *mut c_uint) -> c_int,
}

static TOOL: LazyLock<Option<(Push, Pop)>> = LazyLock::new(attach);

/// # Safety
/// Only the tool calls it, while [`attach`] runs, with pointers that are null or can be written.
unsafe extern "C" fn table_of(
    module: c_uint,
    table: *mut *mut *mut *mut c_void,
    size: *mut c_uint,
) -> c_int {
    let module = module as usize;
    if !(1..MODULES).contains(&module) {
        return 0;
    }
    // SAFETY: `attach` runs once, so nothing else uses the statics, and the indices are in range.
    unsafe {
        for at in 1..FUNCTIONS {
            TABLES[module][at] = &raw mut SLOTS[module][at];
        }
        if let Some(table) = table.as_mut() {
            *table = (&raw mut TABLES[module]).cast();
        }
        if let Some(size) = size.as_mut() {
            *size = FUNCTIONS as c_uint - 1;
        }
    }
    1
}

extern "C" fn export_table(id: u32) -> *const Callbacks {
    static CALLBACKS: Callbacks = Callbacks {
        size: size_of::<Callbacks>(),
        table_of,
    };
    match id {
        CALLBACKS_TABLE => &CALLBACKS,
        _ => ptr::null(),
    }
}

fn attach() -> Option<(Push, Pop)> {
    let path = env::var_os("NVTX_INJECTION64_PATH").filter(|path| !path.is_empty())?;
    // SAFETY: whoever set the variable wants this library in the process, and it is never unloaded.
    // NVTX fixes the types of its entry point and of the two functions.
    unsafe {
        let tool = Box::leak(Box::new(libloading::Library::new(path).ok()?));
        let initialize =
            tool.get::<unsafe extern "C" fn(GetExportTable) -> c_int>(b"InitializeInjectionNvtx2");
        if initialize.ok()?(export_table) == 0 {
            return None;
        }
        let push = mem::transmute::<*mut c_void, Option<Push>>(SLOTS[CORE_MODULE][RANGE_PUSH]);
        push.zip(mem::transmute::<*mut c_void, Option<Pop>>(
            SLOTS[CORE_MODULE][RANGE_POP],
        ))
    }
}

/// A range of the calling thread's, which ends when this is dropped.
#[derive(Debug)]
pub struct NvtxRange(Pop, PhantomData<*const ()>);

impl NvtxRange {
    /// `None`, and the name is not formatted, unless a tool listens.
    #[inline]
    pub fn begin(name: fmt::Arguments<'_>) -> Option<Self> {
        Self::push((*TOOL)?, name)
    }

    #[cold]
    fn push((push, pop): (Push, Pop), name: fmt::Arguments<'_>) -> Option<Self> {
        let name = CString::new(name.to_string()).ok()?;
        // SAFETY: it takes a string that ends in NUL, and keeps no pointer to it.
        unsafe { push(name.as_ptr()) };
        Some(Self(pop, PhantomData))
    }
}

impl Drop for NvtxRange {
    fn drop(&mut self) {
        // SAFETY: this thread has begun a range.
        unsafe { self.0() };
    }
}
