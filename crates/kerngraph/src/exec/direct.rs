//! One kernel on a stream, with no graph.
//!
//! The launch is laid out as a graph of one step, so it meets exactly a step's checks.

use kerngraph_driver::KernelLaunch;
use kerngraph_plan::program::{RootKind, Statement};
use kerngraph_plan::step::{Launch, Step};
use kerngraph_plan::{Layout, PassOptions, Provided, launch};
use smallvec::SmallVec;

use crate::args::resolve::{Arguments, Resolver};
use crate::device::kernel::Code;
use crate::device::memory::Allocation;
use crate::device::residency::with_occupancy;
use crate::device::usage::Claim;
use crate::error::{Error, ErrorKind, MapDriverError, Result};
use crate::{Args, Device, Graph, Kernel, Options, Shape, Stream};

impl Device {
    /// Queues one kernel on a stream, under the same rules and opt-ins as [`Graph::launch`].
    ///
    /// It follows earlier work on the buffers that it declares, whatever the stream, and later
    /// work follows it. Dropping one of them, or the last handle to the kernel, waits for it.
    ///
    /// ```
    /// # use kerngraph::*;
    /// # let device = Device::reference();
    /// # let double = device.twin_kernel("double", |k| k.write(0, &[k.read::<u32>(0)?[0] * 2]))?;
    /// let (stream, x) = (device.stream()?, device.upload(&[21_u32])?);
    /// // SAFETY: the kernel touches one integer, which is all of `x`.
    /// unsafe { device.launch(&stream, &double, Shape::single(), update(&x)) }?;
    /// assert_eq!(x.download()?, [42]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Safety
    /// The kernel touches no memory but what `args` declare, writes none that they only read, and
    /// takes arguments of their types.
    ///
    /// # Errors
    /// [`InvalidInput`](ErrorKind::InvalidInput), with a [mistake](Error::mistakes) for each broken
    /// rule. Parameters, slots and temporaries belong to a graph, and are refused here.
    #[track_caller]
    pub unsafe fn launch(
        &self,
        stream: &Stream,
        kernel: &Kernel,
        shape: Shape,
        args: impl Args,
    ) -> Result<()> {
        stream.accept(self)?;
        if shape.1.is_some() {
            return Err(Error::invalid(
                "a direct launch cannot take its grid from the device: add it to a graph",
            ));
        }
        let mut graph = Graph::new("a direct launch");
        // SAFETY: the caller vouches for the same.
        unsafe { graph.launch(kernel, shape, args) };
        let (options, provided) = (PassOptions::all(false), Provided::default());
        let layout = with_occupancy(|occupancy| {
            kerngraph_plan::layout(
                &graph.description,
                &self.0.target,
                options,
                &provided,
                occupancy,
            )
        })
        .map_err(|diagnostics| Error::of_diagnostics(ErrorKind::InvalidInput, diagnostics))?;
        match stream.native() {
            // SAFETY: the caller vouches for the launch.
            Some(queue) => unsafe { enqueue(&layout, queue) },
            None => graph.compile_with(self, &Options::unoptimized())?.run(),
        }
    }
}

/// # Safety
/// As for [`Device::launch`].
unsafe fn enqueue(layout: &Layout, queue: &kerngraph_driver::Stream) -> Result<()> {
    let [Statement::Step(origin, Step::Launch(launch))] = &layout.body[..] else {
        unreachable!("the graph is one launch");
    };
    let Launch {
        kernel,
        shape,
        args,
        ..
    } = &**launch;
    let code = Code::of(&**kernel);
    let Some(function) = &code.plain else {
        unreachable!("a GPU's kernels have code");
    };

    // The module counts as memory that is read, so that it stays loaded under the kernel.
    // A borrowed kernel has none.
    let mut uses: SmallVec<[_; 8]> = code
        .module
        .iter()
        .map(|code| (code.clone(), false))
        .collect();
    let mut addresses = vec![0; layout.roots.len()];
    for (root, address) in layout.roots.iter().zip(&mut addresses) {
        if let RootKind::Buffer(memory) = &root.kind {
            let memory = Allocation::of(memory);
            *address = memory.address;
            match uses.iter_mut().find(|(m, _)| m.facts.id == memory.facts.id) {
                Some((_, writes)) => *writes |= root.written,
                None => uses.push((memory, root.written)),
            }
        }
    }
    let resolver = Resolver::new(layout, &[], &addresses);
    let shape = shape.map(|size| resolver.count(size) as u32);
    let shape = launch::for_driver(&code.facts, shape);
    if shape.grid.contains(&0) {
        return Ok(());
    }
    let mut arguments = Arguments::default();
    arguments.extend(&resolver, *origin, args)?;
    let pointer = |bytes: &[u8]| bytes.as_ptr().cast_mut().cast();
    let params: SmallVec<[_; 16]> = arguments.iter().map(pointer).collect();

    let _current = queue.context().enter().driver_err()?;
    let shape = code.opt_in(function, shape).driver_err()?;
    let launch = KernelLaunch {
        function,
        grid: shape.grid,
        block: shape.block,
        shared_bytes: shape.shared_bytes,
        cluster: shape.cluster,
        cooperative: shape.cooperative,
        params: &params,
    };
    uses.iter().for_each(|(memory, _)| Claim::prune(memory));
    let mut claim = Claim::new(None, false, uses.iter().map(|(m, writes)| (&**m, *writes)))?;
    claim.order(queue)?;
    // SAFETY: there is a pointer for each argument, and the caller vouches for what they hold. The
    // claim's fence keeps the module and the buffers alive, and other work off them, until the end.
    unsafe { queue.launch(&launch) }
        .driver_err()
        .map_err(|error| error.at_step(layout, *origin))?;
    claim.queued()
}
