//! Calls closures under a capture, and makes captured graphs of what they queued.
//!
//! Each is first captured alone, so that a failure has one cause. The driver holds 32 MiB for each
//! graph whose allocations are hoisted, so those that use scratch memory are then captured again,
//! together. They are in one lane and never overlap, and so can have the same scratch addresses.
//! Whenever a closure is recorded twice, the two recordings are compared.

use std::any::Any;
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use kerngraph_driver::{self as driver, CallErrorKind, DeviceMemory, PinnedMemory};
use kerngraph_plan::capture::Placement;
use kerngraph_plan::diagnostic::{Diagnostic, StepDiagnostic};
use kerngraph_plan::difference::Difference;
use kerngraph_plan::native::NativeGraph;
use kerngraph_plan::program::RootKind;
use rustc_hash::FxHashSet;

use super::ResolvedCall;
use super::captured_graph::CapturedGraph;
use super::lane::Lane;
use super::options::CaptureOptions;
use super::unchecked::UncheckedCapture;
use crate::error::{Error, ErrorKind, MapDriverError, Result};
use crate::{Device, Stream};

/// The most steps that are captured together.
const BATCH: usize = 256;

pub(super) struct Recorder<'a> {
    pub device: &'a Device,
    pub context: &'a driver::Context,
    pub lane: &'a Arc<Lane>,
    pub hoist: bool,
    pub records_twice: bool,
    pub warmed_up: &'a RefCell<FxHashSet<usize>>,
    pub warnings: &'a RefCell<Vec<StepDiagnostic>>,
}

impl Recorder<'_> {
    /// A captured graph for each request of the lane. If one asks for a warm-up, its memory has
    /// been claimed and is idle.
    pub fn record(&self, requests: &[&ResolvedCall<'_>]) -> Vec<Result<CapturedGraph>> {
        // A library finds the GPU by the thread's context. If this fails, so does each capture.
        let (_turn, _current) = (self.lane.lock(), self.context.enter());
        let own = self.lane.stream(self.device);
        let stream_of = |at: usize| requests[at].call.options.stream.as_deref().unwrap_or(&own);
        let recorded: Vec<_> = (0..requests.len())
            .map(|at| self.alone(requests[at], stream_of(at)))
            .collect();

        let (target, all_recorded) = (&self.device.0.target, recorded.iter().all(Result::is_ok));
        let can_share = |at: &usize| {
            recorded[*at]
                .as_ref()
                .is_ok_and(|it| it.has_plain_scratch(self.hoist, target))
        };
        let mut sharing = Vec::from_iter(
            (0..recorded.len())
                .filter(|_| all_recorded)
                .filter(can_share),
        );
        sharing.sort_by_key(|&at| stream_of(at).raw());
        let mut shared = HashMap::new();
        let groups = sharing.chunk_by(|&a, &b| stream_of(a).raw() == stream_of(b).raw());
        for batch in groups
            .flat_map(|group| group.chunks(BATCH))
            .filter(|batch| batch.len() > 1)
        {
            let with_nodes = |&at: &usize| Some((requests[at], &recorded[at].as_ref().ok()?.nodes));
            match self.together(
                &Vec::from_iter(batch.iter().filter_map(with_nodes)),
                stream_of(batch[0]),
                &own,
            ) {
                Ok(captures) => shared.extend(batch.iter().copied().zip(captures)),
                Err(error) => {
                    tracing::info!(%error, "library steps cannot share their scratch memory")
                }
            }
        }
        let prepare = |(at, unchecked): (usize, Result<UncheckedCapture>)| match shared.remove(&at)
        {
            Some(captured) => Ok(captured),
            None => unchecked?.prepare(self.hoist, target, own.cuda()?),
        };
        let captures = recorded.into_iter().enumerate().map(prepare);
        captures
            .zip(requests)
            .map(|(captured, request)| {
                captured.map_err(|error| error.at_step(request.resolver.layout, request.origin))
            })
            .collect()
    }

    fn alone(&self, request: &ResolvedCall<'_>, stream: &Stream) -> Result<UncheckedCapture> {
        let options = &request.call.options;
        let queue = stream.accept(self.device).and_then(|()| stream.cuda())?;
        if request.needs_warm_up(&self.warmed_up.borrow()) {
            self.warm_up(request, stream, queue)?;
            self.warmed_up.borrow_mut().insert(request.closure_id());
        }
        let may_be_empty = request.args.places.iter().any(|place| place.bytes == 0);
        let first = UncheckedCapture::new(
            self.context,
            capture(request, stream)?,
            options,
            may_be_empty,
        )?
        .map_err(|diagnostic| refusal(request, diagnostic))?;
        // A library that keeps what it allocates would be left with pointers into the discarded graph.
        if self.records_twice && !options.records_itself() && first.nodes.unfreed().is_empty() {
            let second = capture(request, stream)?.describe().driver_err()?;
            let scratch = Vec::from_iter(first.nodes.allocations().chain(second.allocations()));
            self.warn(
                request,
                Difference::between(&first.nodes, &second, &scratch),
            );
        }
        Ok(first)
    }

    fn warn(&self, request: &ResolvedCall<'_>, difference: Option<Difference>) {
        let (layout, origin) = (request.resolver.layout, request.origin);
        let warning =
            |it: Difference| layout.diagnostic_at(origin, it.diagnostic(layout.label(origin)));
        self.warnings.borrow_mut().extend(difference.map(warning));
    }

    /// Each request comes with the nodes that it recorded alone.
    fn together(
        &self,
        requests: &[(&ResolvedCall<'_>, &NativeGraph)],
        stream: &Stream,
        own: &Stream,
    ) -> Result<Vec<CapturedGraph>> {
        let capture = stream.cuda()?.capture().driver_err()?;
        let (mut owners, mut count, mut options) = (HashMap::new(), 0, CaptureOptions::default());
        for (request, _) in requests {
            request.enqueue(stream)?;
            for node in capture.nodes().driver_err()? {
                owners.entry(node.handle()).or_insert(count);
            }
            options = options.pageable(request.call.options.pageable);
            count += 1;
        }
        let differs = || Error::invalid("a second capture recorded other nodes than the first");
        let unchecked =
            UncheckedCapture::new(self.context, capture.end().driver_err()?, &options, false)?
                .map_err(|_| differs())?;
        let (described, target) = (unchecked.nodes.clone(), &self.device.0.target);
        let all_have_owners = described
            .nodes
            .iter()
            .all(|node| owners.contains_key(&node.handle));
        if !unchecked.has_plain_scratch(self.hoist, target) || !all_have_owners {
            return Err(differs());
        }
        let whole = unchecked.prepare(self.hoist, target, own.cuda()?)?;
        let shared_scratch = Vec::from_iter(described.allocations());
        let of_step = |at: usize| {
            let (request, first) = requests[at];
            let second = described.device_work(|node| owners[&node.handle] == at);
            let scratch = Vec::from_iter(first.allocations().chain(shared_scratch.iter().cloned()));
            // Nobody has asked for this check, so it reports only what is unlikely to be harmless.
            let difference = Difference::between(first, &second, &scratch);
            self.warn(request, difference.filter(|it| it.doubt.is_none()));
            whole.with_nodes(second)
        };
        match &whole.info.placement {
            Placement::Anywhere => Ok((0..count).map(of_step).collect()),
            limited => Err(Error::invalid(limited.to_string())),
        }
    }

    /// Runs a closure for real, and then puts back what it may have written.
    fn warm_up(
        &self,
        request: &ResolvedCall<'_>,
        stream: &Stream,
        queue: &driver::Stream,
    ) -> Result<()> {
        let (resolver, mut saved) = (request.resolver, Vec::new());
        self.lane.wait()?;
        let mut save = || {
            for access in request.step.operands().accesses() {
                let at = resolver.place(&access.at);
                match resolver.layout.root(access.at.root).kind {
                    // SAFETY: the range is in the arena, which is claimed and idle.
                    RootKind::Temp { .. } => unsafe { queue.memset8(at.address, 0, at.bytes) }?,
                    _ if request.call.options.undoes_itself => {}
                    RootKind::Buffer(_) | RootKind::Slot { .. } if access.mode.writes() => {
                        let (copy, memory) = self.allocate_copy(at.bytes)?;
                        // SAFETY: the range is claimed and idle, and the copy is kept until the wait below.
                        unsafe { queue.copy(copy, at.address, at.bytes) }?;
                        saved.push((at, copy, memory));
                    }
                    _ => {}
                }
            }
            Ok(())
        };
        let called = save().driver_err().and_then(|()| request.enqueue(stream));
        // SAFETY: as for the copies above.
        let restored = saved
            .iter()
            .try_for_each(|(at, copy, _)| unsafe { queue.copy(at.address, *copy, at.bytes) });
        called.and(restored.and(queue.synchronize()).driver_err())
    }

    /// The address and the owner of memory for a copy: on the device, or on the host if that is full.
    fn allocate_copy(&self, bytes: usize) -> driver::Result<(u64, Box<dyn Any>)> {
        match DeviceMemory::new(self.context, bytes) {
            Ok(memory) => Ok((memory.address(), Box::new(memory))),
            Err(full @ driver::Error::OutOfMemory { .. }) => {
                let memory = PinnedMemory::new(self.context, bytes).map_err(|_| full)?;
                Ok((memory.address(), Box::new(memory)))
            }
            Err(error) => Err(error),
        }
    }
}

fn refusal(request: &ResolvedCall<'_>, mut diagnostic: Diagnostic) -> Error {
    let (layout, origin) = (request.resolver.layout, request.origin);
    diagnostic.message = format!(
        "the capture of `{}` {}",
        layout.label(origin),
        diagnostic.message
    );
    Error::of_step(ErrorKind::Capture, layout, origin, diagnostic)
}

/// The graph of what one call of a closure queues.
fn capture(request: &ResolvedCall<'_>, stream: &Stream) -> Result<driver::Graph> {
    let mut capture = match stream.cuda()?.capture() {
        Err(error) if is_about_capture(&error) => {
            let help = "give `on_stream` a stream that is not the default one";
            let diagnostic = Diagnostic::new(format!("cannot begin: {error}"), help);
            return Err(refusal(request, diagnostic));
        }
        begun => begun.driver_err()?,
    };
    if !request.call.options.allow_default_stream {
        capture.close_default_stream().driver_err()?;
    }
    let enqueued = request.enqueue(stream);
    end_capture(request, stream, capture, enqueued)
}

/// Ends a capture in which this closure was the last to be called, and takes it to be at fault for a failure.
pub(super) fn end_capture(
    request: &ResolvedCall<'_>,
    stream: &Stream,
    capture: driver::Capture<'_>,
    enqueued: Result<()>,
) -> Result<driver::Graph> {
    match capture.end() {
        Ok(graph) => enqueued.map(|()| graph),
        Err(error) if !is_about_capture(&error) => Err(error)
            .driver_err()
            .map_err(|error| error.at_step(request.resolver.layout, request.origin)),
        Err(error) => {
            if enqueued.is_err() {
                // A library's own CUDA runtime remembers the refusal, and fails its next launch
                // on this thread. This call takes that failure in place of one of the user's.
                drop((stream.cuda()?.capture()).map(|_discarded| request.enqueue(stream)));
            }
            let mut diagnostic = broken(&error);
            let told = enqueued.as_ref().err().map(Error::headline);
            diagnostic.notes.extend(told.map(Into::into));
            Err(refusal(request, diagnostic).caused_like(enqueued.err()))
        }
    }
}

/// Whether the closure or its stream can be at fault, and not a lack of memory or a lost device.
fn is_about_capture(error: &driver::Error) -> bool {
    !matches!(
        error.call_kind(),
        Some(CallErrorKind::OutOfMemory | CallErrorKind::DeviceFault)
    )
}

/// Why a capture could not be ended.
fn broken(error: &driver::Error) -> Diagnostic {
    let text = error.to_string();
    let mut lines = text.lines();
    let message = format!("failed: {}", lines.next().unwrap_or_default());
    let help = match error.call_kind() {
        Some(CallErrorKind::CaptureUnjoined) => {
            "make the closure's stream wait for each stream that it gave work to, before it returns"
        }
        _ => {
            "a capture cannot wait, copy synchronously, call `cudaMalloc` or use the default stream: check \
             that the library is on the closure's stream. If it does that only at its first call, use \
             `CaptureOptions::warm_up`; otherwise `CaptureOptions::eager`. If another thread used the \
             default stream, use `CaptureOptions::allow_default_stream`. Thrust waits unless it is \
             given `thrust::cuda::par_nosync.on(stream)`; for an algorithm that allocates or returns \
             a value, use CUB's"
        }
    };
    let mut diagnostic = Diagnostic::new(message, help);
    diagnostic.notes.extend(lines.map(Into::into));
    diagnostic
}
