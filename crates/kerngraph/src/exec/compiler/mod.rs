//! The compiler's driver. It lays a graph out, allocates its memory, captures its library steps,
//! plans it, and has a backend build the plan. [`prepare`] repeats the last three when they are out
//! of date.

mod arguments;
mod prepare;
mod proofs;

use std::sync::Arc;

use kerngraph_plan::tuning::TripPrior;
use kerngraph_plan::{Context, Description, Facts, Layout, Provided};
use parking_lot::Mutex;

use super::backend::{Backend, LoadedPlan};
use super::calibrate;
use super::cuda::CudaBackend;
use super::inputs::Inputs;
use super::launch_costs::launch_costs;
use super::options::Options;
use super::reference::ReferenceBackend;
use super::timer_storage::{TimerBuffers, TimerStorage};
use super::tune::{self, Tuner};
use super::warnings::Warnings;
use crate::device::Device;
use crate::device::usage::Fence;
use crate::error::{Error, ErrorKind, Result};
use crate::library::cache::CaptureCache;
use crate::library::captured_graph::{CaptureStorage, CapturedGraph};
use crate::timing::host_times::{HostTimes, add_time};

/// One graph's plans for one device, and all that is needed to plan it again.
///
/// Its runs must have ended before it is dropped.
#[derive(Debug)]
pub(super) struct Compiler {
    // The plans and the cache are dropped first, because their graphs use kernels that the device,
    // the layout and the closures keep loaded.
    /// `None` until the first plan has been built, and if that plan is to be kept.
    tuner: Option<Box<Tuner>>,
    /// The plan in use.
    pub active: BuiltPlan,
    cache: CaptureCache,
    retired_recordings: Vec<(Arc<CaptureStorage>, Arc<Fence>)>,
    pub device: Device,
    pub layout: Arc<Layout>,
    /// The timer buffers of earlier plans, each with the end of the last run that uses them.
    retired: Vec<(TimerBuffers, Arc<Fence>)>,
    pub timer_storage: Arc<Mutex<TimerStorage>>,
    pub host_times: HostTimes,
    pub inputs: Inputs,
    /// A copy of the native graph that this one was made from, for what its user objects own.
    pub kept: Option<Arc<Mutex<kerngraph_driver::Graph>>>,
    pub warnings: Warnings,
    pub forbids_host_regions: bool,
    /// Whether it has a tuner, or is to get one when its first plan is built.
    retunes: bool,
    /// With no tuner to do it, the plan is still to be fused.
    fuses_at_once: bool,
    proofs: proofs::Proofs,
    /// A fused plan has been given up since the tuner last looked.
    pub lost_fusion: Option<LostFusion>,
}

/// Why a fused plan has been given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LostFusion {
    /// It does not hold for the inputs or the captures as they are now.
    Outdated,
    ProofsTooCostly,
}

/// A plan, with its backend.
#[derive(Debug)]
pub(super) struct BuiltPlan {
    pub backend: Box<dyn Backend>,
    pub loaded: LoadedPlan,
    /// What it was planned for, and what the driver has told of it.
    pub facts: Facts,
    pub newer_arguments: Option<arguments::NewerArguments>,
}

impl Compiler {
    /// Checks the graph, allocates its memory and makes a first plan. Nothing is captured or built
    /// until [`prepare`](Self::prepare).
    pub fn new(graph: &Description, device: &Device, options: &Options) -> Result<Self> {
        let mut host_times = HostTimes::default();
        let provided = Provided {
            steering: device.steering_kernels(&graph.needs)?,
            ..Provided::default()
        };
        let layout = add_time(&mut host_times.layout, || {
            device.lay_out(graph, options.passes(), provided)
        });
        let layout = Arc::new(
            layout.map_err(|diagnostics| Error::of_diagnostics(ErrorKind::Graph, diagnostics))?,
        );
        for warning in &layout.warnings {
            tracing::warn!("{warning}");
        }
        let mut timer_storage = TimerStorage::default();
        if layout.has_timers() && !options.raw_timers {
            // Measuring the clock waits for the whole device, which reading the timers should not.
            timer_storage.mark_cost = calibrate::clock(device)?.mark_cost;
        }
        let inputs = add_time(&mut host_times.instantiate, || Inputs::new(&layout, device))?;
        let (mut facts, retunes) = (Facts::default(), options.retune && !options.tune_at_compile);
        if options.tune_at_compile {
            (facts.costs, facts.prior) = (launch_costs(device)?, TripPrior::Few);
        } else if retunes {
            let (layout, known) = (&*layout, &facts);
            facts.prior = add_time(&mut host_times.lower, || {
                tune::first_prior(Context {
                    layout,
                    facts: known,
                })
            });
        }
        let plan = add_time(&mut host_times.lower, || {
            kerngraph_plan::lower(Context {
                layout: &layout,
                facts: &facts,
            })
        });
        let timers = timer_storage.allocate(device, &plan)?;
        Ok(Self {
            tuner: None,
            active: BuiltPlan {
                backend: match &device.0.gpu {
                    Some(gpu) => Box::new(CudaBackend::new(device, gpu)),
                    None => Box::new(ReferenceBackend::new(device)),
                },
                loaded: LoadedPlan { plan, timers },
                facts,
                newer_arguments: None,
            },
            cache: CaptureCache::new(options.check_captures),
            device: device.clone(),
            layout,
            retired: Vec::new(),
            retired_recordings: Vec::new(),
            timer_storage: Arc::new(Mutex::new(timer_storage)),
            host_times,
            inputs,
            kept: None,
            warnings: Warnings::default(),
            forbids_host_regions: options.forbids_host_regions(),
            retunes,
            fuses_at_once: !retunes,
            proofs: proofs::Proofs::default(),
            lost_fusion: None,
        })
    }

    pub fn context(&self) -> Context<'_> {
        Context {
            layout: &self.layout,
            facts: &self.active.facts,
        }
    }

    /// The captured graphs whose memory or nodes the plan in use may need.
    pub fn captures_in_use(&self) -> Vec<Arc<CapturedGraph>> {
        let built = self.active.backend.captures().iter();
        let built = built.filter_map(|it| it.captured.as_ref());
        built.chain(self.cache.leaking()).cloned().collect()
    }

    /// The facts to print the plan in use with, which include the latest measurements.
    pub fn latest_facts(&self) -> Facts {
        let mut facts = match &self.tuner {
            Some(tuner) => tuner.facts(self),
            None => self.active.facts.clone(),
        };
        facts.warnings = self.warnings.list.clone();
        facts
    }
}
