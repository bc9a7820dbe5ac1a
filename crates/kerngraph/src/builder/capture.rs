//! Steps whose work comes from other libraries.

use std::sync::Arc;

use kerngraph_driver::Foreign;
use kerngraph_plan::describe;
use kerngraph_plan::step::{self, LibraryStep};

use super::graph::{Graph, Step};
use crate::args::host::{HostArgs, HostResult, Places};
use crate::library::options::CaptureOptions;
use crate::library::{LibraryCall, LibraryWork};
use crate::{Imported, Stream};

/// Other libraries' work. It can go wherever a step can.
impl Graph {
    /// Records what a closure queues on a stream: calls to cuBLAS, cuSOLVER, NCCL or any other
    /// library, with no workspace set.
    ///
    /// The closure gets the stream, and for each of `args` a device pointer (`*const [T]` or
    /// `*mut [T]`) or a parameter's value. It must not wait, copy synchronously or `cudaMalloc`.
    /// `cudaMallocAsync` is fine, and what it leaves unfreed lives as long as the executable. While
    /// it runs, no thread may wait for the whole device, or use the
    /// [default stream](CaptureOptions::allow_default_stream).
    ///
    /// # When the closure runs
    /// Not here, and not at each run. It is called by `compile`, or before the first run if a
    /// parameter or slot has nothing yet, once for each set of pointers and values that the step
    /// meets: calls and rotating buffers can make several. If it allocates, it may be called twice for
    /// each. Before a later run it is called again if a parameter or a binding gives it a set that is
    /// not among the recent ones.
    /// If it breaks its capture and fails, it is called once more.
    ///
    /// On the reference device it is called each time the step runs, with host pointers.
    ///
    /// ```no_run
    /// # use kerngraph::*;
    /// # unsafe fn cublas_dot(_: *mut std::ffi::c_void, _: usize, _: *const f64, _: *mut f64) -> Result<()> { Ok(()) }
    /// # let device = Device::cuda(0)?;
    /// # let (x, norm) = (device.zeros::<f64>(64)?, device.zeros::<f64>(1)?);
    /// # let mut g = Graph::new("norm");
    /// // SAFETY: the call reads `x` and writes one element.
    /// unsafe {
    ///     g.capture("dot", (read(&x), write(&norm)), |stream, (x, norm)| {
    ///         cublas_dot(stream.raw(), x.len(), x.cast(), norm.cast())
    ///     })
    /// };
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Safety
    /// As for [`launch`](Self::launch), the work touches only what the step declares, apart from
    /// memory that its library holds and that only steps of its [lane](CaptureOptions::lane) use
    /// during a run. That memory, and the library's kernels, live as long as the closure.
    #[track_caller]
    pub unsafe fn capture<A: HostArgs, R: HostResult<()>>(
        &mut self,
        label: &str,
        args: A,
        enqueue: impl Fn(&Stream, A::Pointers) -> R + Send + Sync + 'static,
    ) -> Step<'_> {
        // SAFETY: the caller vouches for the same.
        unsafe { self.capture_with(label, CaptureOptions::default(), args, enqueue) }
    }

    /// [`capture`](Self::capture) with options.
    ///
    /// # Safety
    /// As for `capture`, and as the [`Pageable`](crate::Pageable) policy says.
    #[track_caller]
    pub unsafe fn capture_with<A: HostArgs, R: HostResult<()>>(
        &mut self,
        label: &str,
        options: CaptureOptions,
        args: A,
        enqueue: impl Fn(&Stream, A::Pointers) -> R + Send + Sync + 'static,
    ) -> Step<'_> {
        let mut declared = Vec::new();
        args.declare(&mut declared);
        let enqueue = Foreign::new(enqueue);
        let enqueue = move |stream: &Stream, mut places: Places<'_>| {
            enqueue(stream, args.point(&mut places)).into_result()
        };
        self.library_step(LibraryStep {
            indirect: Vec::new(),
            lane: options.lane_id(),
            eager: options.eager,
            device: None,
            args: declared.into_iter().map(|arg| arg.inner).collect(),
            call: Arc::new(LibraryCall {
                work: LibraryWork::Closure(Box::new(enqueue)),
                options,
            }),
        })
        .label(label)
    }

    #[track_caller]
    fn library_step(&mut self, step: LibraryStep<describe::View>) -> Step<'_> {
        let call = step.call.downcast_ref::<LibraryCall>();
        let order = call.and_then(|it| Some(it.options.communicator.as_ref()?.order()));
        let added = self.step(step::Step::Library(Arc::new(step)));
        order.into_iter().fold(added, Step::token)
    }

    /// Runs a `CUgraph` that was built elsewhere. Declare what it touches with [`Step::uses`].
    ///
    /// # Safety
    /// As for [`capture`](Self::capture).
    #[track_caller]
    pub unsafe fn import(&mut self, label: &str, graph: &Imported) -> Step<'_> {
        self.library_step(LibraryStep {
            indirect: Vec::new(),
            lane: graph.call.options.lane_id(),
            eager: false,
            device: Some(graph.device),
            args: Vec::new(),
            call: graph.call.clone(),
        })
        .label(label)
    }
}
