//! Turns one node of a plan into the function, shape and argument bytes that the driver takes.

use std::ffi::c_void;

use bytemuck::{Pod, Zeroable};
use index_vec::IndexSlice;
use kerngraph_driver::{Function, KernelLaunch};
use kerngraph_plan::features::Feature;
use kerngraph_plan::ids::{CaptureId, NativeId, NodeId, TimestampId};
use kerngraph_plan::ir::{
    self, Guard, Helper, LoopEnd, Node, NodeList, Op, PlannedCapture, Sink, Trips,
};
use kerngraph_plan::launch;
use kerngraph_plan::limits::ROTATION;
use kerngraph_plan::program::{CONTROL, MAILBOX, Span, control, mailbox};
use kerngraph_plan::step::{
    Arg, Derived, Emit, Input, Launch, Shape, Test, Transfer, TransferInput,
};
use kerngraph_plan::value::Window;
use kerngraph_ptx::Prologue;
use smallvec::SmallVec;

use crate::args::kernel::Placed;
use crate::args::resolve::{Arguments, Resolver};
use crate::device::Gpu;
use crate::device::builtins::Builtin;
use crate::device::kernel::Code;
use crate::error::{Error, MapDriverError, Result};
use crate::exec::backend::LoadedPlan;
use crate::exec::timer_storage::TimerBuffers;

/// `Latch` in `device/builtins/steering.cuh`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct LatchArgs {
    counters: u64,
    flags: u64,
    indices: u64,
    history: u64,
    work: u64,
    trip_work: u64,
    cancel: u64,
    limit: u64,
    first: u32,
    test_last: u32,
    copies: u32,
    sure: u32,
    next: u32,
    history_len: u32,
}

/// A node as the driver takes it.
pub(super) enum Encoded<'a> {
    Kernel(KernelLaunch<'a>),
    Copy {
        to: u64,
        from: u64,
        bytes: usize,
    },
    Fill {
        to: u64,
        value: u32,
        element: u32,
        count: usize,
    },
    /// One node of a capture, or with `None` all of it as a child graph.
    Capture(CaptureId, Option<NativeId>),
    Empty,
}

pub(super) struct Encoder<'a> {
    gpu: &'a Gpu,
    timers: &'a TimerBuffers,
    captures: &'a IndexSlice<CaptureId, [PlannedCapture]>,
    pub resolver: &'a Resolver<'a>,
    arguments: Arguments,
    pointers: SmallVec<[*mut c_void; 16]>,
}

impl<'a> Encoder<'a> {
    pub fn new(gpu: &'a Gpu, loaded: &'a LoadedPlan, resolver: &'a Resolver<'a>) -> Self {
        Self {
            gpu,
            timers: &loaded.timers,
            captures: &loaded.plan.captures,
            resolver,
            arguments: Arguments::default(),
            pointers: SmallVec::new(),
        }
    }

    /// Encodes a node, or for a region the kernel that sets its handle. `handle` is the one that the
    /// sink of its helper or of its epilogue means, or the address of an enabler's nodes.
    pub fn encode<'e>(
        &'e mut self,
        nodes: &'e NodeList,
        at: NodeId,
        handle: u64,
    ) -> Result<Encoded<'e>> {
        self.arguments.clear();
        let (resolver, node) = (self.resolver, &nodes[at]);
        let (function, shape) = match &node.op {
            Op::Join => return Ok(Encoded::Empty),
            Op::ChildGraph(capture) => return Ok(Encoded::Capture(capture.id, None)),
            Op::Captured(captured) => {
                return Ok(Encoded::Capture(captured.capture.id, Some(captured.node)));
            }
            Op::TransferNode(transfer) => return Ok(transfer_node(resolver, transfer)),
            Op::Launch(launch) => self.launch(node, launch)?,
            Op::TransferKernel(transfer) => self.transfer_kernel(node, transfer)?,
            Op::Emit(emit) => self.emit(node, emit)?,
            Op::Helper(helper) => self.helper(node, helper, handle)?,
            Op::Conditional(conditional) => self.helper(node, &conditional.setter, handle)?,
        };
        if node.has_prologue() {
            let mut prologue = node
                .guard
                .as_ref()
                .map_or(Prologue::default(), |guard| self.guard(guard));
            let wanted = [
                (node.triggers, Prologue::TRIGGER),
                (node.reads_guard_early, Prologue::EARLY),
                (node.timestamp.is_some(), Prologue::TIMESTAMP),
                (node.guard.is_some(), Prologue::GUARDED),
            ];
            prologue.flags |= wanted
                .iter()
                .filter(|(on, _)| *on)
                .map(|(_, flag)| flag)
                .sum::<u64>();
            prologue.timestamp = node.timestamp.map_or(0, |id| self.timers.timestamp(id));
            self.arguments.push(prologue);
        }
        if node.has_epilogue {
            self.epilogue(&nodes[at + 1].op, handle)?;
        }
        self.pointers.clear();
        self.pointers.extend(
            self.arguments
                .iter()
                .map(|bytes| bytes.as_ptr().cast_mut().cast()),
        );
        let Shape {
            grid,
            block,
            shared_bytes,
            cluster,
            cooperative,
        } = shape;
        Ok(Encoded::Kernel(KernelLaunch {
            function,
            grid,
            block,
            shared_bytes,
            cluster,
            cooperative,
            params: &self.pointers,
        }))
    }

    /// Adds the arguments with which a kernel does the work of `next`.
    fn epilogue(&mut self, next: &Op, handle: u64) -> Result<()> {
        let (latch, guard) = match next.setter().or(next.helper()) {
            Some(Helper::Latch(latch)) => {
                (Some(self.latch(latch)), self.test(latch.end.test.as_ref()))
            }
            Some(Helper::Decide(guard, _)) => (Some(LatchArgs::zeroed()), self.guard(guard)),
            Some(Helper::Enable(guard)) => (None, self.guard(guard)),
            _ => return Err(Error::invalid("its epilogue has no code")),
        };
        if let Some(latch) = latch {
            self.arguments.push(latch);
        }
        self.arguments.push(guard).push(handle);
        Ok(())
    }

    fn builtin(
        &self,
        node: &Node,
        builtin: Builtin,
        sets_handle: bool,
    ) -> Result<(&'a Function, Shape<u32>)> {
        let layout = self.resolver.layout;
        let dependent_launch = layout.target.has(Feature::ProgrammaticEdges);
        let function = self.gpu.builtins.get(
            &self.gpu.context,
            dependent_launch,
            builtin,
            sets_handle,
            node.form.is_some(),
        )?;
        let (blocks, threads) = node.op.extent(layout).unwrap_or((1, 1));
        let (grid, block) = ([blocks as u32, 1, 1], [threads as u32, 1, 1]);
        Ok((
            function,
            Shape {
                grid,
                block,
                shared_bytes: 0,
                cluster: None,
                cooperative: false,
            },
        ))
    }

    fn launch<'e>(
        &mut self,
        node: &Node,
        launch: &'e Launch<Span>,
    ) -> Result<(&'e Function, Shape<u32>)>
    where
        'a: 'e,
    {
        let (resolver, code) = (self.resolver, Code::of(&*launch.kernel));
        let shape = launch::for_driver(
            &code.facts,
            launch.shape.map(|size| resolver.count(size) as u32),
        );
        // The arguments are resolved even for an empty grid, so that the node is known to depend on
        // them when the grid grows.
        for arg in &launch.args {
            match self.recorded(arg) {
                Some(bytes) => self.arguments.push_bytes(bytes),
                None => {
                    (self.arguments).extend(resolver, node.origin, std::slice::from_ref(arg))?
                }
            }
        }
        launch.each_capture(&mut |capture| resolver.note(Input::Capture(capture)));
        let (function, shape) = if shape.grid.contains(&0) {
            // The driver takes no empty grid, and the node's guard may have a flag to store.
            self.arguments.clear();
            let (grid, block) = (shape.cluster.unwrap_or([1; 3]), [1; 3]);
            (
                self.builtin(node, Builtin::Nothing, false)?.0,
                Shape {
                    grid,
                    block,
                    shared_bytes: 0,
                    ..shape
                },
            )
        } else {
            let missing = || {
                Error::invalid(format!(
                    "kernel `{}` has no code for this device",
                    code.facts.name
                ))
            };
            (code.function(node.form).ok_or_else(missing)?, shape)
        };
        Ok((function, code.opt_in(function, shape).driver_err()?))
    }

    /// The bytes of an argument of a lifted node.
    fn recorded(&self, arg: &Arg<Span>) -> Option<&'a [u8]> {
        match *arg {
            Arg::Derived(Derived::Recorded {
                capture,
                node,
                position,
                ..
            }) => self.captures[capture].argument(node, position),
            _ => None,
        }
    }

    fn transfer_kernel(
        &mut self,
        node: &Node,
        transfer: &Transfer<Span>,
    ) -> Result<(&'a Function, Shape<u32>)> {
        let (resolver, to) = (self.resolver, &transfer.to.at);
        let (builtin, input) = match &transfer.from {
            TransferInput::Copy(from) => (Builtin::Copy, resolver.address(&from.at)),
            TransferInput::Fill(value) => {
                let value = resolver.value(value);
                let shifts = (0..64).step_by(8 * usize::from(value.ty.bytes));
                (
                    Builtin::Fill,
                    shifts.fold(0, |pattern, shift| pattern | value.bits << shift),
                )
            }
        };
        self.arguments
            .push(resolver.address(to))
            .push(input)
            .push(resolver.count(&to.bytes));
        self.builtin(node, builtin, false)
    }

    fn emit(&mut self, node: &Node, emit: &Emit<Span>) -> Result<(&'a Function, Shape<u32>)> {
        let resolver = self.resolver;
        let (ring, from) = (
            resolver.layout.emit_ring.clone().unwrap_or_default(),
            resolver.place(&emit.from.at),
        );
        let [start, put, taken] = [ring.start, mailbox::PUT, mailbox::TAKEN]
            .map(|offset| resolver.fixed(MAILBOX, offset));
        self.arguments
            .push(start)
            .push(ring.end - ring.start)
            .push(resolver.fixed(CONTROL, control::EMIT_RING));
        self.arguments
            .push(put)
            .push(taken)
            .push(from.address)
            .push(from.bytes as u32)
            .push(node.origin.raw());
        self.builtin(node, Builtin::Emit, false)
    }

    fn helper(
        &mut self,
        node: &Node,
        helper: &Helper,
        handle: u64,
    ) -> Result<(&'a Function, Shape<u32>)> {
        let resolver = self.resolver;
        let sink = match helper.sink() {
            Sink::Nowhere => 0,
            Sink::Handle => handle,
            Sink::Word(word) => resolver.address(word),
        };
        let builtin = match helper {
            Helper::Pad | Helper::StorePredicate | Helper::Mark(_) | Helper::Trip { .. } => {
                Builtin::Nothing
            }
            Helper::Collect(intervals) => {
                let jobs = intervals.chunk_by(|a, b| a.timer == b.timer).count() as u32;
                let (table, timestamps) = (
                    self.timers.table(intervals),
                    self.timers.timestamp(TimestampId::new(0)),
                );
                self.arguments
                    .push(table)
                    .push(jobs)
                    .push(timestamps)
                    .push(node.timestamp.map_or(u32::MAX, TimestampId::raw))
                    .push(self.timers.mark_cost);
                Builtin::Collect
            }
            Helper::Tally(timer, trips) => {
                let ((block, mask), (counted, known)) =
                    (self.timers.blocks[timer.index()], self.trips(trips));
                self.arguments
                    .push(block)
                    .push(mask)
                    .push(counted)
                    .push(known);
                Builtin::Tally
            }
            Helper::Decide(guard, _) => {
                let guard = self.guard(guard);
                self.arguments.push(guard).push(sink);
                Builtin::Decide
            }
            Helper::Enable(guard) => {
                let guard = self.guard(guard);
                self.arguments.push(guard).push(handle);
                Builtin::Enable
            }
            Helper::Select(span, ty, _) => {
                self.arguments
                    .push(resolver.address(span))
                    .push(u32::from(ty.bytes))
                    .push(sink);
                Builtin::Select
            }
            Helper::Latch(latch) => {
                let (test, latch) = (self.test(latch.end.test.as_ref()), self.latch(latch));
                self.arguments.push(latch).push(test).push(sink);
                Builtin::Latch
            }
            Helper::Rotate { members, trips } => {
                let addresses: [u64; ROTATION] =
                    std::array::from_fn(|at| self.address(members.get(at)));
                let (counted, known) = self.trips(trips);
                self.arguments
                    .push(addresses)
                    .push(members.len() as u32)
                    .push(resolver.count(&members[0].bytes))
                    .push(counted)
                    .push(known);
                Builtin::Rotate
            }
            Helper::Finish {
                trips,
                end,
                count_into,
                hit_limit_into,
            } => {
                let (test, limit, (counted, known)) = (
                    self.test(end.test.as_ref()),
                    self.limit(end),
                    self.trips(trips),
                );
                let [count_into, hit_limit_into] =
                    [count_into, hit_limit_into].map(|into| self.address(into.as_ref()));
                self.arguments
                    .push(test)
                    .push(u32::from(end.test_last))
                    .push(limit)
                    .push(counted)
                    .push(known);
                self.arguments.push(count_into).push(hit_limit_into);
                Builtin::Finish
            }
            &Helper::Signal { flush } => {
                self.arguments
                    .push(resolver.fixed(CONTROL, control::TICKET))
                    .push(resolver.fixed(MAILBOX, mailbox::TICKET))
                    .push(u32::from(flush));
                Builtin::Signal
            }
        };
        self.builtin(node, builtin, matches!(helper.sink(), Sink::Handle))
    }

    /// Null for no span.
    fn address(&self, span: Option<&Span>) -> u64 {
        span.map_or(0, |span| self.resolver.address(span))
    }

    /// Where the count is, or else what it is.
    fn trips(&self, trips: &Trips) -> (u64, u64) {
        match trips {
            Trips::Counted(count) => (self.resolver.address(count), 0),
            Trips::Known(trips) => (0, *trips),
        }
    }

    fn limit(&self, end: &LoopEnd) -> u64 {
        end.limit
            .as_ref()
            .map_or(u64::MAX, |limit| self.resolver.count(limit))
    }

    fn latch(&self, latch: &ir::Latch) -> LatchArgs {
        let (resolver, memory) = (self.resolver, &latch.memory);
        LatchArgs {
            counters: resolver.address(&memory.count()),
            flags: resolver.address(&memory.flag(0)),
            indices: memory
                .indices
                .map_or(0, |offset| resolver.fixed(CONTROL, offset)),
            history: (latch.records).map_or(0, |_| resolver.fixed(MAILBOX, memory.history)),
            work: resolver.fixed(CONTROL, control::WORK),
            trip_work: latch.records.unwrap_or(0).into(),
            cancel: resolver.fixed(MAILBOX, mailbox::CANCEL),
            limit: self.limit(&latch.end),
            first: latch.first.into(),
            test_last: latch.end.test_last.into(),
            copies: latch.copies,
            sure: latch.sure,
            next: latch.next,
            history_len: mailbox::HISTORY as u32,
        }
    }

    fn test(&self, test: Option<&Test<Span>>) -> Prologue {
        let Some(test) = test else {
            return Prologue::default();
        };
        let (value, ty) = (self.resolver.address(&test.at), test.operand.ty());
        let (low, span, flags) = match self.resolver.window(test) {
            Window::All => (0, 0, 0),
            // A byte moved to the top of a word is never 1.
            Window::Nothing => (1, 0, 1),
            Window::Keys { low, span } => (
                low,
                span,
                u64::from(ty.bytes) | if ty.is_float() { Prologue::FLOAT } else { 0 },
            ),
        };
        Prologue {
            value,
            low,
            span,
            flags,
            ..Prologue::default()
        }
    }

    fn guard(&self, guard: &Guard) -> Prologue {
        let test = self.test(guard.test.as_ref());
        let flags = test.flags
            | if guard.decrement {
                Prologue::DECREMENT
            } else {
                0
            };
        Prologue {
            parent_predicate: self.address(guard.parent.as_ref()),
            store: self.address(guard.store.as_ref()),
            flags,
            ..test
        }
    }
}

fn transfer_node(resolver: &Resolver<'_>, transfer: &Transfer<Span>) -> Encoded<'static> {
    let Placed { address: to, bytes } = resolver.place(&transfer.to.at);
    match &transfer.from {
        TransferInput::Copy(from) => Encoded::Copy {
            to,
            from: resolver.address(&from.at),
            bytes,
        },
        TransferInput::Fill(value) => {
            let value = resolver.value(value);
            let element = value.ty.bytes;
            Encoded::Fill {
                to,
                value: value.bits as u32,
                element: element.into(),
                count: bytes / usize::from(element),
            }
        }
    }
}
