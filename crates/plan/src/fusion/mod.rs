//! Fusion as data: what the runtime tells the planner, what a fused launch is made of, and what a plan
//! asks for. The [fuse pass](crate::pass::Pass::Fuse) makes the groups.
//!
//! A proof is about the real addresses and sizes. So a plan is fused only once those are known, and a
//! group is [proved again](Plan::fusion_holds) when one that it depends on changes.

pub(crate) mod build;
pub(crate) mod geometry;
pub(crate) mod prover;
pub(crate) mod transfers;

use std::sync::Arc;

use kerngraph_ptx::fuse::FusedKernel;
use rustc_hash::FxHashMap;

pub use self::transfers::OwnKernels;
use self::{geometry::Geometry, prover::Prover};
use crate::ids::OriginId;
use crate::ir::Plan;
use crate::pass::Context;
use crate::program::{Choice, Layout, Span};
use crate::reason::NotFused;
use crate::size::Size;
use crate::step::{Input, Launch, Test};
use crate::target::{Kernel, KernelId};
use crate::value::Value;

/// The most bodies that are pasted into one kernel.
pub(crate) const MOST_CALLS: u64 = 64;

/// The bytes that the builder at an address has made for these addresses and lengths.
pub type BuiltArguments = FxHashMap<(usize, Vec<(u64, usize)>), Vec<u8>>;

/// What an executable's parameters and slots are at one time.
#[derive(Clone, Debug, Default)]
pub struct InputValues {
    pub values: Vec<Value>,
    /// By root.
    pub addresses: Vec<u64>,
    pub built: BuiltArguments,
}

/// What the runtime tells the fuse pass.
#[derive(Clone, Debug)]
pub struct FusionFacts {
    pub inputs: Arc<InputValues>,
    pub own_kernels: Arc<OwnKernels>,
    compiled: FxHashMap<FusedCode, Result<Arc<dyn Kernel>, NotFused>>,
    /// The loops and branches that were to go inside a kernel, and could not.
    refused_regions: FxHashMap<OriginId, NotFused>,
}

/// All that the text of a fused kernel depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FusedCode {
    pub kernel: FusedKernel,
    pub members: Vec<SharedKernel>,
}

/// A kernel that is compared by its identity.
#[derive(Clone, Debug)]
pub struct SharedKernel(pub Arc<dyn Kernel>);

impl PartialEq for SharedKernel {
    fn eq(&self, other: &Self) -> bool {
        KernelId::of(&self.0) == KernelId::of(&other.0)
    }
}

impl Eq for SharedKernel {}

impl std::hash::Hash for SharedKernel {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        KernelId::of(&self.0).hash(state);
    }
}

/// Work inside a fused kernel.
#[derive(Clone, Debug)]
pub enum FusedStep {
    Launch(OriginId, Arc<Launch<Span>>),
    /// The same launches so many times.
    Repeat(u64, Vec<FusedStep>),
    Loop(OriginId, Arc<KernelLoop>),
    Branch(OriginId, Arc<KernelBranch>),
}

/// A loop inside a kernel of one block.
#[derive(Debug)]
pub struct KernelLoop {
    /// A copy of the body for each turn of the rotations, with the test that comes before it.
    pub copies: Vec<(Option<Test<Span>>, Vec<FusedStep>)>,
    pub test_last: bool,
    pub limit: Option<Size>,
    /// The word that holds the trip index, if the body reads it.
    pub index: Option<Span>,
    /// The word that gets the number of trips.
    pub count: Span,
}

/// An if or a switch inside a kernel of one block.
#[derive(Debug)]
pub struct KernelBranch {
    pub choice: Choice,
    pub arms: Vec<Vec<FusedStep>>,
}

/// What a fused launch does.
#[derive(Debug)]
pub struct FusedGroup {
    pub steps: Vec<FusedStep>,
    pub(crate) geometry: Geometry,
    /// `None` for a region that the fuse pass has yet to make a kernel of.
    pub(crate) code: Option<FusedCode>,
    /// The inputs that its proof depends on.
    pub(crate) proved_for: Vec<Input>,
}

/// What the fuse pass has done, and what it needs.
#[derive(Debug, Default)]
pub struct Fusion {
    /// Each different group once.
    pub groups: Vec<Arc<FusedGroup>>,
    /// Why these neighbours are not fused. A region that is not inside a kernel is both.
    pub obstacles: Vec<([OriginId; 2], NotFused)>,
    /// Kernels that have not been compiled. The plan cannot run until it is made again with them.
    pub wanted: Vec<FusedCode>,
    /// The same for regions that the plan has put inside a kernel in vain.
    pub(crate) refused_regions: Vec<(OriginId, NotFused)>,
}

impl FusedStep {
    /// Calls `visit` for each launch in it, and tells whether that can run more than once.
    pub fn each_launch<'a>(
        &'a self,
        visit: &mut impl FnMut(OriginId, &'a Arc<Launch<Span>>, bool),
    ) {
        self.launches_within(false, visit);
    }

    fn launches_within<'a>(
        &'a self,
        repeats: bool,
        visit: &mut impl FnMut(OriginId, &'a Arc<Launch<Span>>, bool),
    ) {
        let mut within = |steps: &'a [Self], repeats| {
            (steps.iter()).for_each(|step| step.launches_within(repeats, visit))
        };
        match self {
            Self::Launch(origin, launch) => visit(*origin, launch, repeats),
            Self::Repeat(_, body) => within(body, true),
            Self::Loop(_, l) => l.copies.iter().for_each(|(_, body)| within(body, true)),
            Self::Branch(_, branch) => branch.arms.iter().for_each(|arm| within(arm, repeats)),
        }
    }
}

impl FusionFacts {
    pub fn new(inputs: Arc<InputValues>, own_kernels: Arc<OwnKernels>) -> Self {
        Self {
            inputs,
            own_kernels,
            compiled: FxHashMap::default(),
            refused_regions: FxHashMap::default(),
        }
    }

    /// Gives a plan the kernels that it wants. `compile` makes one, or says why that cannot be done.
    pub fn provide<E>(
        &mut self,
        plan: &Plan,
        mut compile: impl FnMut(&FusedCode) -> Result<Result<Arc<dyn Kernel>, NotFused>, E>,
    ) -> Result<(), E> {
        (self.refused_regions).extend(plan.fusion.refused_regions.iter().cloned());
        for code in &plan.fusion.wanted {
            self.compiled.insert(code.clone(), compile(code)?);
        }
        Ok(())
    }

    pub(crate) fn compiled(&self, code: &FusedCode) -> Option<&Result<Arc<dyn Kernel>, NotFused>> {
        self.compiled.get(code)
    }

    pub(crate) fn refusal(&self, region: OriginId) -> Option<&NotFused> {
        self.refused_regions.get(&region)
    }
}

impl<'a> Context<'a> {
    /// What the fuse pass needs, if the plan is to be fused.
    pub(crate) fn fusion(&self) -> Option<&'a FusionFacts> {
        (self.facts.fusion.as_ref())
            .filter(|_| self.facts.strategy.fusion && self.layout.may_fuse())
    }
}

impl Plan {
    /// The groups whose proof depends on some of these inputs.
    pub fn groups_to_prove<'a>(
        &'a self,
        changed: &'a [Input],
    ) -> impl Iterator<Item = &'a Arc<FusedGroup>> {
        let depends = |group: &&Arc<FusedGroup>| {
            (changed.iter()).any(|input| group.proved_for.binary_search(input).is_ok())
        };
        self.fusion.groups.iter().filter(depends)
    }

    /// Whether its fused kernels are still right, now that these inputs have changed.
    pub fn fusion_holds(&self, layout: &Layout, changed: &[Input], inputs: &InputValues) -> bool {
        let mut prover = Prover::new(layout, inputs, &self.captures);
        self.groups_to_prove(changed).all(|group| {
            let built = build::build(&mut prover, &group.steps, &group.geometry);
            built.is_ok_and(|built| Some(built.code) == group.code)
        })
    }
}
