//! Work of other libraries: captured, imported or run eagerly.
//!
//! A [`CapturedGraph`](captured_graph::CapturedGraph) is one native graph of theirs, checked and made
//! ready to be copied into ours. An executable's [`CaptureCache`](cache::CaptureCache) has one for
//! each library step of its plan, and gives the planner their nodes as data. [`Lane`](lane::Lane)s keep
//! steps that share hidden memory from overlapping.

pub mod cache;
pub mod captured_graph;
pub mod communicator;
pub mod import;
pub mod lane;
pub mod launches;
pub mod options;
mod record;
pub mod record_again;
mod unchecked;

use std::fmt;
use std::sync::Arc;

use kerngraph_plan::Layout;
use kerngraph_plan::ids::OriginId;
use kerngraph_plan::program::Span;
use kerngraph_plan::step::LibraryStep;
use rustc_hash::FxHashSet;

use self::communicator::Communicator;
use self::options::CaptureOptions;
use crate::Stream;
use crate::args::host::Places;
use crate::args::resolve::{Resolved, Resolver};
use crate::error::{Cause, Result, call_user};

/// The closure of a library step, which queues its work on a stream.
pub(crate) type Enqueue = dyn Fn(&Stream, Places<'_>) -> Result<(), Cause> + Send + Sync;

/// What the planner holds of a library step.
pub(crate) struct LibraryCall {
    pub work: LibraryWork,
    pub options: CaptureOptions,
}

/// Where a library step's work comes from.
pub(crate) enum LibraryWork {
    Closure(Box<Enqueue>),
    Imported(Arc<captured_graph::CapturedGraph>),
}

/// A library step, with its arguments as they are now.
pub(crate) struct ResolvedCall<'a> {
    pub resolver: &'a Resolver<'a>,
    pub origin: OriginId,
    pub step: &'a LibraryStep<Span>,
    pub call: Arc<LibraryCall>,
    pub args: Resolved,
}

impl<'a> ResolvedCall<'a> {
    pub fn new(resolver: &'a Resolver<'a>, origin: OriginId, step: &'a LibraryStep<Span>) -> Self {
        Self {
            resolver,
            origin,
            step,
            call: step
                .call
                .clone()
                .downcast()
                .expect("a library step holds a call"),
            args: resolver.resolve(&step.args),
        }
    }

    /// What tells its closure from others.
    pub fn closure_id(&self) -> usize {
        Arc::as_ptr(&self.call).addr()
    }

    /// Whether its closure is to be called for real first. `warmed_up` has the closures that have been.
    ///
    /// Ranks do not all record again at the same time, so collectives are warmed up only once.
    pub fn needs_warm_up(&self, warmed_up: &FxHashSet<usize>) -> bool {
        let options = &self.call.options;
        options.warm_up
            && !(options.communicator.is_some() && warmed_up.contains(&self.closure_id()))
    }

    /// Calls the closure, if there is one.
    pub fn enqueue(&self, stream: &Stream) -> Result<()> {
        let LibraryWork::Closure(enqueue) = &self.call.work else {
            return Ok(());
        };
        let communicator = self.call.options.communicator.as_ref();
        let _in_use = (communicator.map(Communicator::enter).transpose())
            .map_err(|error| error.at_step(self.resolver.layout, self.origin))?;
        call_user(self.resolver.layout, self.origin, "library step", || {
            enqueue(stream, Places::new(&self.args))
        })
        .map_err(|error| error.with_help("mend the closure; the next call tries the step again"))
    }
}

/// The communicators that a graph's steps use, each once.
pub(crate) fn communicators(layout: &Layout) -> Vec<Communicator> {
    let calls = (layout.library_calls.iter()).filter_map(|it| it.downcast_ref::<LibraryCall>());
    let mut seen = FxHashSet::default();
    let all = calls.filter_map(|call| call.options.communicator.clone());
    all.filter(|it| seen.insert(it.order().id())).collect()
}

impl fmt::Debug for LibraryCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.options.fmt(f)
    }
}
