//! The compiler's driver. It lays a graph out, allocates its memory, captures its library steps,
//! plans it, and has a backend build the plan. [`prepare`] repeats the last three when they are out
//! of date.

mod prepare;

use std::sync::Arc;

use kerngraph_plan::{Context, Description, Facts, Layout};

use super::backend::{Backend, LoadedPlan};
use super::calibrate;
use super::cuda::CudaBackend;
use super::inputs::Inputs;
use super::options::Options;
use super::reference::ReferenceBackend;
use super::timer_storage::{TimerBuffers, TimerStorage};
use super::tune::Tuner;
use crate::device::Device;
use crate::device::usage::Fence;
use crate::error::{Error, ErrorKind, Result};
use crate::library::cache::CaptureCache;
use crate::timing::host_times::{HostTimes, add_time};

/// One graph's plan for one device, and all that is needed to plan it again.
///
/// Its runs must have ended before it is dropped.
#[derive(Debug)]
pub(super) struct Compiler {
    // The backend and the cache are dropped first, because their graphs use kernels that the device,
    // the layout and the closures keep loaded.
    pub backend: Box<dyn Backend>,
    cache: CaptureCache,
    pub device: Device,
    pub layout: Arc<Layout>,
    pub loaded: LoadedPlan,
    /// The timer buffers of earlier plans, each with the end of the last run that uses them.
    retired: Vec<(TimerBuffers, Arc<Fence>)>,
    pub timer_storage: TimerStorage,
    pub host_times: HostTimes,
    pub inputs: Inputs,
    /// `None` if retuning is switched off.
    tuner: Option<Tuner>,
    /// What the driver and the runs have told of the plans so far.
    facts: Facts,
}

impl Compiler {
    /// Checks the graph, allocates its memory and makes a first plan. Nothing is captured or built
    /// until [`prepare`](Self::prepare).
    pub fn new(graph: &Description, device: &Device, options: &Options) -> Result<Self> {
        let mut host_times = HostTimes::default();
        let layout = add_time(&mut host_times.layout, || {
            device.lay_out(graph, options.passes())
        });
        let layout = Arc::new(
            layout.map_err(|diagnostics| Error::of_diagnostics(ErrorKind::Graph, diagnostics))?,
        );
        let mut timer_storage = TimerStorage::default();
        if layout.has_timers() && !options.raw_timers {
            // Measuring the clock waits for the whole device, which reading the timers should not.
            timer_storage.mark_cost = calibrate::clock(device)?.mark_cost;
        }
        let inputs = add_time(&mut host_times.instantiate, || Inputs::new(&layout, device))?;
        let facts = Facts::default();
        let plan = add_time(&mut host_times.lower, || {
            kerngraph_plan::lower(Context {
                layout: &layout,
                facts: &facts,
            })
        });
        let timers = timer_storage.allocate(device, &plan)?;
        Ok(Self {
            backend: match &device.0.gpu {
                Some(gpu) => Box::new(CudaBackend::new(device, gpu)),
                None => Box::new(ReferenceBackend::new(device)),
            },
            cache: CaptureCache::default(),
            device: device.clone(),
            layout,
            loaded: LoadedPlan { plan, timers },
            retired: Vec::new(),
            timer_storage,
            host_times,
            inputs,
            tuner: options.retune.then(Tuner::default),
            facts,
        })
    }

    pub fn context(&self) -> Context<'_> {
        Context {
            layout: &self.layout,
            facts: &self.facts,
        }
    }
}
