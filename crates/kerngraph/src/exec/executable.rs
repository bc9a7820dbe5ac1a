//! A compiled graph.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kerngraph_plan::Context;

use super::compiler::Compiler;
use super::embed::Embeddings;
use super::options::Options;
use super::run::{Canceller, Run};
use super::runner::Runner;
use crate::element::{Element, Scalar, value_of};
use crate::error::{Mistake, Result};
use crate::{AsView, Device, Graph, Param, Slot, Stream};

/// A graph that is ready to run on one device.
///
/// It holds every buffer, module and closure that it uses. Each run follows the one before,
/// whatever their streams. Dropping it waits for its runs.
#[derive(Debug)]
pub struct Executable {
    /// For [`run`](Self::run).
    stream: Stream,
    // The runner is dropped first, since it waits for the runs that use what the compiler owns.
    pub(super) runner: Runner,
    pub(super) compiler: Compiler,
    pub(super) embeddings: Embeddings,
}

/// How an executable runs, and why: print it.
///
/// It gives the reason for the form of each region, then the nodes with their edges and guards.
/// `#24` is a flag of kerngraph's own, and `x[8; 16]` is 16 bytes of `x` from offset 8. Long lists
/// are shortened unless printed with `{:#}`. The text is for people, and its wording may change.
#[derive(Clone, Copy, Debug)]
pub struct Plan<'a>(&'a Compiler);

/// Compiling.
impl Graph {
    /// Checks the graph, and makes it ready to run on a device.
    ///
    /// # Errors
    /// All [mistakes](crate::Error::mistakes) in the graph; or the device is out of memory.
    pub fn compile(&self, device: &Device) -> Result<Executable> {
        self.compile_with(device, &Options::default())
    }

    /// [`compile`](Self::compile) with options.
    pub fn compile_with(&self, device: &Device, options: &Options) -> Result<Executable> {
        let options = &options.with_environment();
        let mut compiler = Compiler::new(&self.description, device, options)?;
        let runner = Runner::new(&compiler, options)?;
        compiler.prepare_early(&runner.registry)?;
        Ok(Executable {
            stream: device.stream()?,
            runner,
            compiler,
            embeddings: Embeddings::default(),
        })
    }
}

impl Executable {
    /// Keeps a native graph until the executable and all that is exported from it are gone.
    pub(crate) fn keeping(mut self, graph: Option<kerngraph_driver::Graph>) -> Self {
        self.compiler.kept = graph.map(|graph| Arc::new(graph.into()));
        self
    }

    /// Changes a parameter for the runs launched from now on. Only the nodes that use it are updated.
    ///
    /// # Errors
    /// The value is out of the parameter's range. What it means together with the other parameters,
    /// such as a range of a buffer, is checked before the next run.
    pub fn set<T: Scalar>(&mut self, param: Param<T>, value: T) -> Result<()> {
        self.compiler.inputs.set(param.id, value_of(value))
    }

    /// Gives a slot a buffer, or a fixed range of one, for the runs launched from now on.
    ///
    /// # Errors
    /// It has another length or is another device's. If it overlaps another slot or a buffer of the
    /// graph, and one of the two is written, the next run is refused.
    pub fn bind<T: Element>(&mut self, slot: &Slot<T>, to: &impl AsView<T>) -> Result<()> {
        self.compiler.inputs.bind(&slot.0.0, &to.as_view().0)
    }

    /// Runs it on a stream of its own, and waits until it has finished.
    ///
    /// That stream is not ordered with other libraries' work; [`launch`](Self::launch) can be.
    ///
    /// # Errors
    /// A parameter or slot has nothing, or breaks a rule, and nothing has run. Or a closure failed, a
    /// kernel faulted or the run was cancelled, and the outputs are unspecified.
    pub fn run(&mut self) -> Result<()> {
        self.runner.run(&mut self.compiler, &self.stream, None)
    }

    /// [`run`](Self::run), but [cancels](Canceller::cancel) the run if it has not finished after `limit`.
    pub fn run_within(&mut self, limit: Duration) -> Result<()> {
        self.runner.run(
            &mut self.compiler,
            &self.stream,
            Some((Instant::now(), limit)),
        )
    }

    /// [`run`](Self::run), or with a limit [`run_within`](Self::run_within), after the work that is
    /// queued on a stream.
    pub fn run_on(&mut self, stream: &Stream, limit: Option<Duration>) -> Result<()> {
        stream.accept(&self.compiler.device)?;
        let limit = limit.map(|limit| (Instant::now(), limit));
        self.runner.run(&mut self.compiler, stream, limit)
    }

    /// Queues a run on a stream.
    ///
    /// A plan of one segment returns at once. If the host has a part in it, this does that part and
    /// returns when the last segment is queued: so with host steps, and for loops on a driver before
    /// CUDA 12.4.
    ///
    /// If the stream is being captured, nothing runs. Its nodes join the capture, as
    /// [`add_to_graph`](Self::add_to_graph) describes, and the result cannot be waited for.
    ///
    /// # Errors
    /// As for [`run`](Self::run), or the stream is another device's. Or it is being captured, and the
    /// plan needs the host.
    pub fn launch(&mut self, stream: &Stream) -> Result<Run> {
        stream.belongs_to(&self.compiler.device)?;
        if stream.is_capturing()? {
            return self.add_to_capture(stream);
        }
        self.runner.start(&mut self.compiler, stream, false, None)
    }

    /// What may be wrong with the graph and does not stop it from running, such as an argument that is
    /// declared as read and that its kernel writes. The plan prints these too.
    ///
    /// A run that records a library step can add to the end of the list.
    pub fn warnings(&self) -> Vec<Mistake> {
        let warnings = self.compiler.layout.warnings.iter();
        let warnings = warnings.chain(&self.compiler.warnings.list);
        warnings.cloned().map(Mistake).collect()
    }

    /// A handle with which any thread can stop its runs.
    pub fn canceller(&self) -> Canceller {
        Canceller(Arc::downgrade(&self.runner.registry))
    }

    /// How its latest run went, or its first will. Unless it was
    /// [tuned at compile time](Options::tune_at_compile), a later run may take a better plan.
    pub fn plan(&self) -> Plan<'_> {
        Plan(&self.compiler)
    }
}

impl Plan<'_> {
    /// The plan in Graphviz's dot language: the host's actions, and each segment's nodes and edges.
    /// A bold edge is programmatic, and a dotted one leads from what starts a list to its first nodes.
    pub fn dot(&self) -> String {
        self.0.active.loaded.plan.dot(self.0.context()).to_string()
    }
}

impl fmt::Display for Plan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (layout, facts) = (&*self.0.layout, &self.0.latest_facts());
        let plan = &self.0.active.loaded.plan;
        plan.display(Context { layout, facts }).fmt(f)
    }
}
