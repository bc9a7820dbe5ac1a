//! A graph, a target and a pretended driver, read from text. `tests/README.md` has the format.

use std::any::Any;
use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use kerngraph_plan::capture::{CaptureInfo, MemoryPlan, Ownership, memory_plan};
use kerngraph_plan::diagnostic::StepDiagnostic;
use kerngraph_plan::fusion::{FusionFacts, InputValues};
use kerngraph_plan::ids::LoopId;
use kerngraph_plan::native::NativeGraph;
use kerngraph_plan::occupancy::{Occupancy, OccupancyQuery};
use kerngraph_plan::pass::Observer;
use kerngraph_plan::reason::{KeptAllocations, NoVariant, NotDisabled, Standalone};
use kerngraph_plan::target::{Kernel, KernelFacts};
use kerngraph_plan::tuning::TripPrior;
use kerngraph_plan::*;
use kerngraph_ptx::CannotWait;

use crate::graph::GraphReader;
use crate::words::Words;
use crate::{native, ptx};

/// A kernel, with what the driver would say of it.
#[derive(Debug)]
pub struct TestKernel {
    facts: KernelFacts,
    compiled: Result<u32, NoVariant>,
    resident: u64,
    variant_resident: u64,
}

impl Kernel for TestKernel {
    fn facts(&self) -> &KernelFacts {
        &self.facts
    }
}

impl TestKernel {
    pub fn read(name: &str, mut words: Words<'_>) -> Arc<dyn Kernel> {
        let facts = KernelFacts {
            max_threads: 1024,
            variant: if words.has("no-ptx") {
                Err(NoVariant::NoPtx)
            } else {
                Ok(())
            },
            wait: if words.has("cached-reads") {
                Err(CannotWait::CachedReads)
            } else {
                Ok(())
            },
            ..KernelFacts::new(name, 0)
        };
        let compiled = match words.has("variant-refused") {
            true => Err(NoVariant::DriverRefused),
            false => Ok(words.option("variant-threads").unwrap_or(1024)),
        };
        let resident = words.option("resident").unwrap_or(1000);
        let variant_resident = words.option("variant-resident").unwrap_or(resident);
        words.end();
        Arc::new(Self {
            facts,
            compiled,
            resident,
            variant_resident,
        })
    }

    /// A kernel whose variants all compile and fit.
    pub fn with_facts(facts: KernelFacts) -> Arc<dyn Kernel> {
        Arc::new(Self {
            facts,
            compiled: Ok(1024),
            resident: 1000,
            variant_resident: 1000,
        })
    }

    fn of(kernel: &Arc<dyn Kernel>) -> &Self {
        (&**kernel as &dyn Any).downcast_ref().unwrap()
    }
}

fn resident_blocks(query: &OccupancyQuery) -> Option<u64> {
    let kernel = TestKernel::of(&query.kernel);
    Some(match query.form {
        None => kernel.resident,
        Some(_) => kernel.variant_resident,
    })
}

/// What a library step is captured as.
pub struct Recording {
    pub graph: NativeGraph,
    ownership: Ownership,
    hoisting_fails: bool,
}

pub struct Case {
    graph: Description,
    target: Target,
    options: PassOptions,
    pub facts: Facts,
    /// By the label of the step.
    pub recordings: HashMap<String, Recording>,
    /// What a step's captures after its first one are, if they differ from that.
    later_recordings: HashMap<String, Recording>,
    kernels: HashMap<String, Arc<dyn Kernel>>,
    fuses: bool,
    pub first_address: u64,
}

impl Case {
    pub fn read(text: &str) -> Self {
        let mut reader = GraphReader::new();
        let (mut target, mut options) = (Target::h100(0, (13, 0)), PassOptions::all(true));
        let (mut facts, mut recordings) = (Facts::default(), HashMap::new());
        let (mut later_recordings, mut fuses) = (HashMap::new(), false);
        let mut lines = text
            .lines()
            .map(|line| line.split(';').next().unwrap())
            .zip(1..);
        while let Some((line, number)) = lines.next() {
            let mut words = Words::new(line);
            reader.line = number;
            if words.has("cuda") {
                let (major, minor) = words.word().split_once('.').unwrap();
                target.driver = (words.parse(major), words.parse(minor));
            } else if words.has("option") {
                match words.has("fuse") {
                    true => fuses = true,
                    false => set_option(&mut options, words),
                }
            } else if words.has("watchdog") {
                target.has_watchdog = true;
            } else if words.has("ptx") {
                while !words.is_empty() {
                    let name = words.word();
                    reader.kernels.insert(name.into(), ptx::kernel(name));
                }
            } else if words.has("kernel") {
                let name = words.word();
                reader
                    .kernels
                    .insert(name.into(), TestKernel::read(name, words));
            } else if words.has("trips") {
                let id = LoopId::new(words.number::<usize>() - 1);
                let counts = std::iter::from_fn(|| (!words.is_empty()).then(|| words.number()));
                facts.trip_counts.insert(id, counts.collect());
            } else if words.has("assume") {
                facts.prior = match words.word() {
                    "one-or-many" => TripPrior::OneOrMany,
                    "few" => TripPrior::Few,
                    _ => words.fail(),
                };
            } else if words.has("measured-slower") {
                facts.strategy.guards = !words.has("guards");
                facts.strategy.dependent_launch = !words.has("dependent-launch");
                words.end();
            } else if words.has("conditionals-refused") {
                facts.conditional_refusal = Some("not supported".into());
            } else if words.has("disabling-refused") {
                facts.no_disabling = Some(NotDisabled::DriverRefused);
            } else if words.has("capture") {
                let label = words.word().to_owned();
                let recordings = match words.has("later") {
                    true => &mut later_recordings,
                    false => &mut recordings,
                };
                let ownership = if words.has("borrowed") {
                    Ownership::Borrowed
                } else {
                    Ownership::Owned
                };
                let nodes = lines.by_ref().take_while(|(line, _)| line.trim() != "end");
                let graph = native::graph(&Vec::from_iter(nodes.map(|(line, _)| line)).join("\n"));
                recordings.insert(
                    label,
                    Recording {
                        graph,
                        ownership,
                        hoisting_fails: words.has("hoisting-fails"),
                    },
                );
            } else if let Some((count, line)) = line.split_once('*') {
                (0..words.parse(count.trim())).for_each(|_: u32| reader.read(Words::new(line)));
            } else if !words.is_empty() {
                reader.read(words);
            }
        }
        Self {
            graph: reader.graph,
            target,
            options,
            facts,
            recordings,
            later_recordings,
            kernels: reader.kernels,
            fuses,
            first_address: 1 << 40,
        }
    }

    pub fn inputs(&self, layout: &Layout) -> InputValues {
        ptx::inputs(layout, self.first_address).0
    }

    pub fn layout(&self, observer: Observer<'_>) -> Result<Layout, Vec<StepDiagnostic>> {
        let (mut occupancy, provided) = (Occupancy::default(), Provided::default());
        loop {
            let layout = layout_observed(
                &self.graph,
                &self.target,
                self.options,
                &provided,
                &mut occupancy,
                observer,
            );
            if !occupancy.answer(resident_blocks) {
                return layout;
            }
        }
    }

    /// Plans as the runtime does: again and again, until what a plan asks for changes nothing.
    /// Also returns how often it has planned.
    pub fn plan(&mut self, layout: &Layout, observer: Observer<'_>) -> (Plan, usize) {
        if self.fuses && self.facts.fusion.is_none() {
            self.settle(layout, observer);
            let inputs = Arc::new(self.inputs(layout));
            self.facts.fusion = Some(FusionFacts::new(inputs, ptx::own_kernels()));
            self.facts.strategy.fusion = true;
        }
        self.settle(layout, observer)
    }

    fn settle(&mut self, layout: &Layout, observer: Observer<'_>) -> (Plan, usize) {
        for rounds in 1..10 {
            let mut plan = lower_observed(
                Context {
                    layout,
                    facts: &self.facts,
                },
                observer,
            );
            if self.provide(layout, &mut plan) {
                return (plan, rounds);
            }
        }
        panic!("the plan does not settle")
    }

    /// Records the facts that a plan asks for, and returns whether it still stands.
    pub fn provide(&mut self, layout: &Layout, plan: &mut Plan) -> bool {
        if let Some(fusion) = &mut self.facts.fusion {
            let Ok(()) = fusion.provide::<Infallible>(plan, |code| Ok(ptx::compile(code)));
        }
        let requests = plan.kernel_requests(layout);
        for request in &requests {
            self.facts
                .record_variant(request, TestKernel::of(&request.kernel).compiled.clone());
        }
        self.facts.occupancy.answer(resident_blocks);
        let inputs = self.inputs(layout);
        for (at, capture) in plan.captures.iter().enumerate() {
            let label = layout.label(capture.origin);
            let is_later = (plan.captures.iter().take(at)).any(|it| it.origin == capture.origin);
            let later = self.later_recordings.get(label).filter(|_| is_later);
            let Some(Recording {
                graph,
                ownership,
                hoisting_fails,
            }) = later.or(self.recordings.get(label))
            else {
                continue;
            };
            let memory = match memory_plan(
                graph,
                *ownership,
                self.options.hoist_allocations,
                &self.target,
            ) {
                Ok(MemoryPlan::Hoist) if *hoisting_fails => Err(Standalone::Allocates(
                    KeptAllocations::Failed("other addresses".into()),
                )),
                memory => memory,
            };
            let mut info = CaptureInfo::new(graph, memory, &self.target);
            let find = |symbol: &str| self.kernels.get(symbol).cloned();
            info.launches = (info.nodes.as_ref())
                .and_then(|nodes| ptx::recorded_launches(nodes, &capture.step, &inputs, find));
            let addresses = |span: &_| ptx::addresses(&inputs, span);
            self.facts.record_capture(layout, capture, &info, addresses);
        }
        plan.refresh(&self.facts, &requests)
    }

    /// The case with its layout and its final plan.
    pub fn planned(text: &str) -> (Self, Layout, Plan) {
        let mut case = Self::read(text);
        let layout = case.layout(&mut |_, _, _| {}).unwrap();
        let (plan, _) = case.plan(&layout, &mut |_, _, _| {});
        (case, layout, plan)
    }
}

fn set_option(options: &mut PassOptions, mut words: Words<'_>) {
    match words.word() {
        "profile" => options.profile = true,
        "stepwise" => *options = options.stepwise(),
        "no-sharing" => options.share_temporaries = false,
        "no-guards" => options.guard_branches = false,
        "no-unrolling" => options.unroll_loops = false,
        "no-parallel" => options.parallel = false,
        "no-dependent-launch" => options.dependent_launch = false,
        "no-lifting" => options.recover_ptx = false,
        "no-hoisting" => options.hoist_allocations = false,
        _ => words.fail(),
    }
}
