//! Communicators that are tied to the executables which use them.

use std::ffi::c_void;
use std::sync::Arc;

use kerngraph::Communicator;
use parking_lot::Mutex;

use crate::callback::{Owned, kg_destructor};
use crate::handle::{get, make};
use crate::status::{guard, kg_site, kg_status};

/// The owner of a communicator, such as an `ncclComm_t`. Put it in the `kg_capture_options` of each step
/// that uses the communicator.
#[derive(Debug)]
pub struct kg_communicator(pub(crate) Communicator);

/// Exactly one of the two functions is called. `destroy(data)` comes when this handle and the last graph,
/// executable and run that has such a step are gone. `abort(data)` comes in its place, on a thread of its
/// own, if such a run is cancelled, passes its time limit or fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_communicator_new_at(
    at: kg_site,
    data: *mut c_void,
    destroy: kg_destructor,
    abort: kg_destructor,
    out: Option<&mut *mut kg_communicator>,
) -> kg_status {
    let owned = Arc::new(Mutex::new(Some(Owned::new(data, destroy))));
    let ending = |function| {
        let owned = owned.clone();
        move || drop(owned.lock().take().map(|it| it.with_destructor(function)))
    };
    let communicator = Communicator::new(ending(destroy), ending(abort));
    make(at, out, || Ok(kg_communicator(communicator)))
}

/// Cancels the runs that use it, and has its `abort` called. It returns at once. No step that uses it
/// can run afterwards.
#[unsafe(no_mangle)]
pub extern "C" fn kg_communicator_abort_at(
    at: kg_site,
    communicator: *mut kg_communicator,
) -> kg_status {
    guard(at, || {
        get(communicator, "communicator")?.0.abort();
        Ok(())
    })
}
