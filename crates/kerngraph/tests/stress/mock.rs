//! A driver with handles and memory. Its graphs do nothing but signal the host, and that only once
//! they are waited for.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::shim::{Arguments, HANDLES, is_wait};

static NEXT: AtomicU64 = AtomicU64::new(2);
static MEMORY: Mutex<BTreeMap<u64, Vec<u8>>> = Mutex::new(BTreeMap::new());
thread_local!(static CONTEXTS: RefCell<Vec<u64>> = RefCell::default());

/// By the handle that holds each: its own, or a graph's.
static HELD: Mutex<BTreeMap<u64, Vec<Arc<UserObject>>>> = Mutex::new(BTreeMap::new());

/// By a graph or an executable that signals behind an ordinary edge: the address of the ticket.
static TICKETS: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());
/// The tickets of the launches since the last wait.
static QUEUED: Mutex<Vec<u64>> = Mutex::new(Vec::new());

const SIGNAL: u64 = 1;
const CONDITIONAL: u32 = 13;

type Destroy = extern "C" fn(u64);
struct UserObject(Destroy, u64);

impl Drop for UserObject {
    fn drop(&mut self) {
        self.0(self.1);
    }
}

pub fn fresh() -> u64 {
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub fn is_allocated(address: u64) -> bool {
    MEMORY.lock().contains_key(&address)
}

fn allocate(bytes: u64) -> u64 {
    let mut memory = vec![0_u8; bytes as usize + 256];
    let address = (memory.as_mut_ptr() as u64).next_multiple_of(256);
    MEMORY.lock().insert(address, memory);
    address
}

fn finish_launches() {
    let mut all = MEMORY.lock();
    for ticket in QUEUED.lock().drain(..) {
        let (_, memory) = all.range_mut(..=ticket).next_back().unwrap();
        let at = (ticket - memory.as_ptr() as u64) as usize;
        let word = memory[at..].first_chunk_mut().unwrap();
        *word = (u64::from_ne_bytes(*word) + 1).to_ne_bytes();
    }
}

/// # Safety
/// They are the arguments of a call of that name.
pub unsafe fn call(name: &str, a: &Arguments) -> u32 {
    // SAFETY: each arm writes only what the driver's call of that name does.
    unsafe {
        let word = |at: usize, value| *(a[at] as *mut u64) = value;
        let int = |at: usize, value| *(a[at] as *mut u32) = value;
        match name {
            "cuDeviceGetCount" | "cuOccupancyMaxActiveBlocksPerMultiprocessor" => int(0, 1),
            // Compute capability 9.0, and limits that admit a small launch.
            "cuDeviceGetAttribute" if a[1] as u32 == 75 => int(0, 9),
            "cuDeviceGetAttribute" if a[1] as u32 != 76 => int(0, 1024),
            "cuFuncGetAttribute" if a[1] as u32 == 0 => int(0, 1024),
            "cuDevicePrimaryCtxRetain" => word(0, 1),
            "cuCtxGetCurrent" => word(0, CONTEXTS.with_borrow(|all| *all.last().unwrap_or(&0))),
            "cuCtxPushCurrent" => CONTEXTS.with_borrow_mut(|all| all.push(a[0])),
            "cuCtxPopCurrent" => drop(CONTEXTS.with_borrow_mut(Vec::pop)),
            "cuMemAlloc" | "cuMemHostAlloc" => word(0, allocate(a[1])),
            "cuMemFree" | "cuMemFreeHost" => drop(MEMORY.lock().remove(&a[0])),
            "cuMemHostGetDevicePointer" => word(0, a[1]),
            "cuMemcpyAsync" => ptr::copy(a[1] as *const u8, a[0] as *mut u8, a[2] as usize),
            "cuMemsetD8Async" => ptr::write_bytes(a[0] as *mut u8, a[1] as u8, a[2] as usize),
            "cuModuleGetGlobal" => {
                word(0, allocate(4));
                word(1, 4);
            }
            // Every capture has recorded one kernel.
            "cuGraphGetNodes" => {
                word(2, 1);
                if a[1] != 0 {
                    word(1, 1);
                }
            }
            "cuGraphAddNode" => {
                let params = &mut *(a[5] as *mut cudarc::driver::sys::CUgraphNodeParams);
                if params.type_ as u32 == CONDITIONAL {
                    let conditional = &mut params.__bindgen_anon_1.conditional;
                    let bodies = (0..conditional.size).map(|_| fresh() as _);
                    conditional.phGraph_out = Vec::from_iter(bodies).leak().as_mut_ptr();
                }
                word(0, fresh());
            }
            "cuModuleGetFunction" => {
                let name = CStr::from_ptr(a[2] as _).to_bytes();
                word(0, SIGNAL * u64::from(name.starts_with(b"kg_signal")));
            }
            "cuGraphAddKernelNode" => {
                // The oldest form of the parameters begins as this one does.
                let params = a[4] as *const cudarc::driver::sys::CUDA_KERNEL_NODE_PARAMS;
                if (*params).func as u64 == SIGNAL {
                    let ticket = *(*params).kernelParams.add(1);
                    TICKETS
                        .lock()
                        .insert(a[1], ticket.cast::<u64>().read_unaligned());
                }
                word(0, fresh());
            }
            "cuGraphInstantiateWithFlags" => {
                let (mut tickets, executable) = (TICKETS.lock(), fresh());
                let ticket = tickets.get(&a[1]).copied();
                tickets.extend(ticket.map(|ticket| (executable, ticket)));
                word(0, executable);
            }
            "cuGraphLaunch" => QUEUED.lock().extend(TICKETS.lock().get(&a[0])),
            _ if is_wait(name) => finish_launches(),
            "cuUserObjectCreate" => {
                let (object, destroy) = (fresh(), std::mem::transmute::<u64, Destroy>(a[2]));
                HELD.lock()
                    .insert(object, vec![Arc::new(UserObject(destroy, a[1]))]);
                word(0, object);
            }
            "cuGraphRetainUserObject" => {
                let mut held = HELD.lock();
                let object = held.remove(&a[1]).unwrap_or_default();
                held.entry(a[0]).or_default().extend(object);
            }
            "cuGraphClone" => {
                let (mut held, copy) = (HELD.lock(), fresh());
                let object = held.get(&a[1]).cloned();
                held.extend(object.map(|object| (copy, object)));
                word(0, copy);
            }
            "cuGraphDestroy" | "cuGraphExecDestroy" | "cuUserObjectRelease" => {
                TICKETS.lock().remove(&a[0]);
                drop(HELD.lock().remove(&a[0]));
            }
            _ if name.starts_with("cuGraphAdd") && name.ends_with("Node") => word(0, fresh()),
            _ => {
                let made = HANDLES.iter().filter(|&&(make, ..)| make == name);
                made.for_each(|&(_, at, _)| word(at, fresh()));
            }
        }
        crate::graph_mock::amend(name, a)
    }
}
