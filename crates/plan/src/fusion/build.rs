//! Proves that some steps can be one kernel, and describes that kernel and its launch.
//!
//! The description depends on the inputs only through the proof: where barriers stand, and which
//! launches keep their read-only loads. So a group is still right for other inputs if it gets the same
//! description with them.

use std::sync::Arc;

use kerngraph_ptx::fuse::{
    Call, Condition, FusedBranch, FusedKernel, FusedLoop, FusedParam, Instruction, Selector,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::geometry::{Geometry, fusable};
use super::prover::{AnalysedLaunch, Prover};
use super::{FusedCode, FusedStep, KernelLoop, MOST_CALLS, SharedKernel};
use crate::ids::OriginId;
use crate::program::{CONTROL, Choice, MAILBOX, RootKind, Span, mailbox};
use crate::reason::NotFused;
use crate::size::Size;
use crate::step::{Access, Arg, Derived, Input, Launch, Mode, Operand, Test, TestField};
use crate::value::{Type, Window};

/// The most PTX instructions in a fused kernel.
const MOST_INSTRUCTIONS: usize = 12_000;
/// Every driver takes 4,096 bytes of parameters, and the prologue needs some.
const MOST_PARAMETER_BYTES: usize = 3800;
/// What the parameters of a loop or a branch take at most.
const REGION_PARAMETER_BYTES: usize = 32;

pub(crate) struct Built {
    pub code: FusedCode,
    pub args: Vec<Arg<Span>>,
    /// All that the steps touch besides what `args` declare.
    pub indirect: Vec<Access<Span>>,
    /// Sorted.
    pub proved_for: Vec<Input>,
}

/// Two arguments with one key have the same bytes, whatever the inputs are.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum ArgKey {
    Scalar(Operand),
    Bytes(Arc<[u8]>),
    Pointer(Span),
    Built(usize, Vec<Span>),
    Derived(Derived),
}

impl ArgKey {
    pub fn of(arg: &Arg<Span>) -> Self {
        match arg {
            Arg::Scalar(operand) => Self::Scalar(operand.clone()),
            Arg::Bytes(bytes) => Self::Bytes(bytes.clone()),
            Arg::Pointer(access) => Self::Pointer(access.at.clone()),
            Arg::Built { uses, build, .. } => Self::Built(
                Arc::as_ptr(build).addr(),
                uses.iter().map(|access| access.at.clone()).collect(),
            ),
            Arg::Derived(derived) => Self::Derived(derived.clone()),
        }
    }
}

/// How much of a fused kernel's limits some steps take.
#[derive(Default)]
pub(crate) struct CodeSize {
    calls: u64,
    instructions: usize,
    parameter_bytes: usize,
    arguments: FxHashSet<ArgKey>,
}

impl CodeSize {
    /// Adds a step, and returns whether all still fit.
    pub fn add(&mut self, step: &FusedStep) -> bool {
        step.each_launch(&mut |origin, launch, _| {
            self.calls += 1;
            self.instructions += fusable(origin, launch).map_or(0, |it| it.instructions);
            let new = (launch.args.iter()).filter(|arg| self.arguments.insert(ArgKey::of(arg)));
            self.parameter_bytes += new
                .map(|arg| arg.bytes().next_multiple_of(8))
                .sum::<usize>();
        });
        self.parameter_bytes += REGION_PARAMETER_BYTES * regions_in(std::slice::from_ref(step));
        self.calls <= MOST_CALLS
            && self.instructions <= MOST_INSTRUCTIONS
            && self.parameter_bytes <= MOST_PARAMETER_BYTES
    }
}

/// Each copy of a loop's body counts as one.
fn regions_in(steps: &[FusedStep]) -> usize {
    let of_step = |step: &FusedStep| match step {
        FusedStep::Launch(..) => 0,
        FusedStep::Repeat(_, body) => 1 + regions_in(body),
        FusedStep::Loop(_, l) => (l.copies.iter()).fold(1, |sum, (_, it)| sum + 1 + regions_in(it)),
        FusedStep::Branch(_, it) => it.arms.iter().fold(1, |sum, arm| sum + regions_in(arm)),
    };
    steps.iter().map(of_step).sum()
}

struct KernelBuilder<'p, 'a> {
    prover: &'p mut Prover<'a>,
    /// All launches in the order of the text, and how many of them have been written.
    launches: Vec<AnalysedLaunch>,
    written: usize,
    /// The launches since the last barrier.
    unordered: Vec<usize>,
    members: Vec<SharedKernel>,
    params: Vec<FusedParam>,
    args: Vec<Arg<Span>>,
    positions: FxHashMap<(ArgKey, FusedParam), usize>,
    accesses: Vec<Access<Span>>,
    proved_for: Vec<Input>,
}

pub(crate) fn build(
    prover: &mut Prover<'_>,
    steps: &[FusedStep],
    geometry: &Geometry,
) -> Result<Built, NotFused> {
    let (mut listed, mut size) = (Vec::new(), CodeSize::default());
    for step in steps {
        step.each_launch(&mut |origin, launch, repeats| listed.push((origin, launch, repeats)));
        if !size.add(step) {
            return Err(NotFused::TooLarge);
        }
    }
    let mut launches = Vec::<AnalysedLaunch>::new();
    for (origin, launch, repeats) in listed {
        let next = prover.analyse(origin, launch)?;
        if !geometry.is_one_block() {
            let mut others = launches.iter().chain(repeats.then_some(&next));
            others.try_for_each(|other| prover.check_pair(other, &next))?;
        }
        launches.push(next);
    }
    let mut builder = KernelBuilder {
        prover,
        launches,
        written: 0,
        unordered: Vec::new(),
        members: Vec::new(),
        params: Vec::new(),
        args: Vec::new(),
        positions: FxHashMap::default(),
        accesses: Vec::new(),
        proved_for: Vec::new(),
    };
    let body = builder.list(steps);
    Ok(builder.finish(geometry.block, body))
}

impl KernelBuilder<'_, '_> {
    fn finish(mut self, block: [u32; 3], body: Vec<Instruction>) -> Built {
        let key = |access: &Access<Span>| (access.at.clone(), access.mode.writes());
        let mut declared = FxHashSet::from_iter(self.args.iter().flat_map(Arg::accesses).map(key));
        self.accesses.retain(|access| declared.insert(key(access)));
        self.proved_for.sort_unstable();
        self.proved_for.dedup();
        let (params, members) = (self.params, self.members);
        Built {
            code: FusedCode {
                kernel: FusedKernel {
                    block,
                    params,
                    body,
                },
                members,
            },
            args: self.args,
            indirect: self.accesses,
            proved_for: self.proved_for,
        }
    }

    fn param(&mut self, arg: Arg<Span>, param: FusedParam) -> usize {
        self.accesses.extend_from_slice(arg.accesses());
        let entry = self.positions.entry((ArgKey::of(&arg), param));
        *entry.or_insert_with(|| {
            self.params.push(param);
            self.args.push(arg);
            self.args.len() - 1
        })
    }

    fn word(&mut self, arg: Arg<Span>) -> usize {
        self.param(arg, FusedParam { bytes: 8, align: 8 })
    }

    fn address(&mut self, span: &Span, mode: Mode) -> usize {
        self.word(Arg::Pointer(Access::new(span.clone(), mode)))
    }

    fn limit(&mut self, limit: Option<Size>) -> usize {
        let unlimited = || Operand::Value(Type::U64.integer(u64::MAX.into()));
        let limit = limit.map_or_else(unlimited, |limit| Operand::Size(limit, Type::U64));
        self.word(Arg::Scalar(limit))
    }

    fn condition(&mut self, test: &Test<Span>) -> Condition {
        self.accesses.push(Access::new(test.at.clone(), Mode::Read));
        let (ty, test) = (test.operand.ty(), Arc::new(test.clone()));
        let mut field = |field| self.word(Arg::Derived(Derived::Test(test.clone(), field)));
        let (low, span) = (field(TestField::Low), field(TestField::Span));
        // With the parameter that a member stores through, the assembler can forward the value.
        let can_hold =
            matches!(test.operand, Operand::Value(_)) && test.window(&[]) != Window::Nothing;
        let address = match ty.bytes < 8 || can_hold {
            true => self.address(&test.at, Mode::Read),
            false => field(TestField::Address),
        };
        Condition {
            address,
            low,
            span,
            bytes: ty.bytes,
            is_float: ty.is_float(),
        }
    }

    fn barrier(&mut self, out: &mut Vec<Instruction>) {
        if !std::mem::take(&mut self.unordered).is_empty() {
            out.push(Instruction::Barrier);
        }
    }

    /// Whether a launch must wait for any of these others.
    fn waits_for(&mut self, others: &[usize], at: usize) -> bool {
        let (launches, prover) = (&self.launches, &mut *self.prover);
        (others.iter()).any(|&other| prover.needs_barrier(&launches[other], &launches[at]))
    }

    fn list(&mut self, steps: &[FusedStep]) -> Vec<Instruction> {
        let mut out = Vec::new();
        for step in steps {
            match step {
                FusedStep::Launch(origin, launch) => self.call(*origin, launch, &mut out),
                FusedStep::Repeat(trips, body) => self.repeat(*trips, body, &mut out),
                FusedStep::Loop(_, l) => {
                    self.barrier(&mut out);
                    out.extend([self.kernel_loop(l), Instruction::Barrier]);
                }
                FusedStep::Branch(_, branch) => {
                    self.barrier(&mut out);
                    let selector = match &branch.choice {
                        Choice::If(test) => Selector::If(self.condition(test)),
                        Choice::Switch(span, ty) => Selector::Switch {
                            address: self.address(span, Mode::Read),
                            bytes: ty.bytes,
                        },
                    };
                    let arms = branch
                        .arms
                        .iter()
                        .map(|arm| self.closed_list(arm))
                        .collect();
                    out.push(Instruction::Branch(FusedBranch { selector, arms }));
                }
            }
        }
        out
    }

    /// The same, with a barrier at the end.
    fn closed_list(&mut self, steps: &[FusedStep]) -> Vec<Instruction> {
        let mut out = self.list(steps);
        self.barrier(&mut out);
        out
    }

    fn repeat(&mut self, trips: u64, body: &[FusedStep], out: &mut Vec<Instruction>) {
        let inside = Vec::from_iter(self.written..self.written + body.len());
        let before = self.unordered.clone();
        if inside.iter().any(|&at| self.waits_for(&before, at)) {
            self.barrier(out);
        }
        let mut body = self.list(body);
        let last = self.unordered.clone();
        if inside.iter().any(|&at| self.waits_for(&last, at)) {
            self.barrier(&mut body);
        }
        out.push(Instruction::Loop(FusedLoop {
            limit: self.limit(Some(Size::of(trips))),
            copies: vec![(None, body)],
            first_is_untested: false,
            index: None,
            count: None,
            cancel: None,
        }));
    }

    fn kernel_loop(&mut self, l: &KernelLoop) -> Instruction {
        let copy = |(test, body): &(Option<Test<Span>>, Vec<FusedStep>)| {
            let condition = test.as_ref().map(|test| self.condition(test));
            (condition, self.closed_list(body))
        };
        let copies = l.copies.iter().map(copy).collect();
        // As for a latch, the order of the nodes does not depend on the cancel word.
        let cancel = self.address(&Span::fixed(MAILBOX, mailbox::CANCEL, 4), Mode::Read);
        Instruction::Loop(FusedLoop {
            limit: self.limit(l.limit.clone()),
            copies,
            first_is_untested: l.test_last,
            index: (l.index.as_ref()).map(|index| self.address(index, Mode::Write)),
            count: Some(self.address(&l.count, Mode::Write)),
            cancel: Some(cancel),
        })
    }

    fn call(&mut self, origin: OriginId, launch: &Launch<Span>, out: &mut Vec<Instruction>) {
        let (at, before) = (self.written, self.unordered.clone());
        if self.waits_for(&before, at) {
            self.barrier(out);
        }
        self.unordered.push(at);
        self.written += 1;
        debug_assert_eq!(self.launches[at].origin, origin);

        let kernel = SharedKernel(launch.kernel.clone());
        let member = (self.members.iter().position(|it| *it == kernel)).unwrap_or_else(|| {
            self.members.push(kernel);
            self.members.len() - 1
        });
        let ptx = launch.kernel.facts().ptx.iter();
        let params = ptx.flat_map(|ptx| &ptx.signature().params);
        let args = (launch.args.iter().zip(params)).map(|(arg, param)| {
            let (bytes, align) = (param.bytes, param.align);
            self.param(arg.clone(), FusedParam { bytes, align })
        });
        let args = args.collect();
        self.accesses.extend_from_slice(&launch.indirect);
        self.note_inputs(launch);

        // A loop inside the kernel writes its trip index and its count, which no footprint shows.
        let reads_control = (launch.operands().accesses()).any(|it| it.at.root == CONTROL);
        let own = &self.launches[at].footprint;
        let is_stale = |other: &AnalysedLaunch| own.cached_read_of(&other.footprint).is_some();
        let block = launch.shape.block.each_ref();
        out.push(Instruction::Call(Call {
            member,
            args,
            block: block.map(|size| size.constant().unwrap_or(1) as u32),
            keeps_read_only_loads: !reads_control && !self.launches.iter().any(is_stale),
        }));
    }

    /// Notes the inputs that a launch's footprint depends on.
    fn note_inputs(&mut self, launch: &Launch<Span>) {
        let (layout, inputs) = (self.prover.layout, &mut self.proved_for);
        let mut params = Vec::new();
        let mut note = |param| params.push(Input::Param(param));
        (launch.shape.sizes()).for_each(|size| size.each_param(&mut note));
        for (position, arg) in launch.args.iter().enumerate() {
            let ptx = launch.kernel.facts().ptx.as_ref();
            let matters = ptx.is_some_and(|ptx| ptx.depends_on(position, arg.bytes()));
            match arg {
                Arg::Scalar(operand) | Arg::Derived(Derived::Bits(operand)) if matters => {
                    operand.each_param(&mut note)
                }
                Arg::Derived(Derived::Recorded { capture, .. }) if matters => {
                    inputs.push(Input::Capture(*capture))
                }
                _ => {}
            }
            for Access { at, .. } in arg.accesses() {
                at.each_param(&mut note);
                if let RootKind::Slot { bytes, .. } = &layout.root(at.root).kind {
                    bytes.each_param(&mut note);
                    inputs.push(Input::Slot(at.root));
                }
            }
        }
        inputs.append(&mut params);
    }
}
