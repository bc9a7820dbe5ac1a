//! Turns one node of a plan into the function, shape and argument bytes that the driver takes.

use std::ffi::c_void;

use bytemuck::{Pod, Zeroable};
use kerngraph_driver::{Function, KernelLaunch};
use kerngraph_plan::launch;
use kerngraph_plan::limits::RING;
use kerngraph_plan::plan::{self, Driver, Guard, Helper, LoopEnd, Node, Op, Sink, Trips};
use kerngraph_plan::program::{CONTROL, MAILBOX, Span, control, mailbox};
use kerngraph_plan::step::{Shape, Step, Test, Work};
use kerngraph_plan::value::{Class, Window};
use kerngraph_ptx::Prologue;
use smallvec::SmallVec;

use crate::args::resolve::{Arguments, Resolver};
use crate::device::Gpu;
use crate::device::builtins::Builtin;
use crate::device::kernel::Code;
use crate::error::{MapDriverError, Result};
use crate::exec::timer_storage::TimerBuffers;

/// `Latch` in `device/builtins/steering.cuh`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct LatchArgs {
    counters: u64,
    flags: u64,
    indices: u64,
    history: u64,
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
    Empty,
}

pub(super) struct Encoder<'a> {
    gpu: &'a Gpu,
    timers: &'a TimerBuffers,
    pub resolver: &'a Resolver<'a>,
    arguments: Arguments,
    pointers: SmallVec<[*mut c_void; 16]>,
}

impl<'a> Encoder<'a> {
    pub fn new(gpu: &'a Gpu, timers: &'a TimerBuffers, resolver: &'a Resolver<'a>) -> Self {
        Self {
            gpu,
            timers,
            resolver,
            arguments: Arguments::default(),
            pointers: SmallVec::new(),
        }
    }

    /// Encodes a node, or for a region the kernel that sets its handle. `handle` is the one that a
    /// helper's sink means.
    pub fn encode<'e>(&'e mut self, node: &'e Node, handle: u64) -> Result<Encoded<'e>> {
        self.arguments.clear();
        let resolver = self.resolver;
        let (function, shape) = match &node.op {
            Op::Join => return Ok(Encoded::Empty),
            Op::Library(_) => unreachable!("a library's nodes are copied, not encoded"),
            Op::Native(step) => return Ok(native(resolver, step)),
            Op::Step(step) => self.step(node, step)?,
            Op::Helper(helper) => self.helper(node, helper, handle)?,
            Op::Region(region) => match &region.driver {
                Driver::Device(setter) => self.helper(node, setter, handle)?,
                Driver::Host { .. } => unreachable!("the split leaves no host region in a segment"),
            },
        };
        if node.has_prologue() {
            let mut prologue = node
                .guard
                .as_ref()
                .map_or(Prologue::default(), |guard| self.guard(guard));
            let overlap = node.overlap;
            let wanted = [
                (overlap.triggers, Prologue::TRIGGER),
                (overlap.early, Prologue::EARLY),
                (node.stamp.is_some(), Prologue::TIMESTAMP),
                (node.guard.is_some(), Prologue::GUARDED),
            ];
            prologue.flags |= wanted
                .iter()
                .filter(|(on, _)| *on)
                .map(|(_, flag)| flag)
                .sum::<u64>();
            prologue.timestamp = node.stamp.map_or(0, |slot| self.timers.slot(slot));
            self.arguments.push(prologue);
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

    fn builtin(
        &self,
        node: &Node,
        builtin: Builtin,
        sets_handle: bool,
    ) -> Result<(&'a Function, Shape<u32>)> {
        let layout = self.resolver.layout;
        let overlap = layout.target.programmatic_edges();
        let function = self.gpu.builtins.get(
            &self.gpu.context,
            overlap,
            builtin,
            sets_handle,
            node.has_prologue(),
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

    fn step<'e>(&mut self, node: &Node, step: &'e Step<Span>) -> Result<(&'e Function, Shape<u32>)>
    where
        'a: 'e,
    {
        let resolver = self.resolver;
        let builtin = match &step.work {
            Work::Launch {
                kernel,
                shape,
                args,
            } => {
                let shape = shape.map(|size| resolver.count(size) as u32);
                // The arguments are resolved even for an empty grid, so that the node is known to
                // depend on them when the grid grows.
                self.arguments.extend(resolver, node.origin, args)?;
                let code = Code::of(&**kernel);
                let shape = launch::for_driver(&code.facts, shape);
                if shape.grid.contains(&0) {
                    // The driver takes no empty grid, and the node's guard may have a flag to store.
                    self.arguments.clear();
                    let (grid, block) = (shape.cluster.unwrap_or([1; 3]), [1; 3]);
                    let function = self.builtin(node, Builtin::Nothing, false)?.0;
                    let shape = Shape {
                        grid,
                        block,
                        shared_bytes: 0,
                        ..shape
                    };
                    return Ok((function, code.opt_in(function, shape).driver_err()?));
                }
                let function = code
                    .function(node.has_prologue())
                    .expect("the plan uses only the forms that a kernel has");
                return Ok((function, code.opt_in(function, shape).driver_err()?));
            }
            Work::Copy { to, from } => {
                self.arguments
                    .push(resolver.address(&to.at))
                    .push(resolver.address(&from.at))
                    .push(resolver.count(&to.at.bytes));
                Builtin::Copy
            }
            Work::Fill { to, value } => {
                let value = resolver.value(value);
                let pattern = (0..64)
                    .step_by(8 * usize::from(value.ty.bytes))
                    .fold(0, |pattern, shift| pattern | value.bits << shift);
                self.arguments
                    .push(resolver.address(&to.at))
                    .push(pattern)
                    .push(resolver.count(&to.at.bytes));
                Builtin::Fill
            }
            Work::Emit { from, .. } => {
                let (ring, from) = (
                    resolver.layout.ring.clone().unwrap_or_default(),
                    resolver.place(&from.at),
                );
                let [start, put, taken] = [ring.start, mailbox::PUT, mailbox::TAKEN]
                    .map(|offset| resolver.fixed(MAILBOX, offset));
                self.arguments
                    .push(start)
                    .push(ring.end - ring.start)
                    .push(resolver.fixed(CONTROL, control::RING));
                self.arguments
                    .push(put)
                    .push(taken)
                    .push(from.address)
                    .push(from.bytes as u32)
                    .push(node.origin);
                Builtin::Emit
            }
            Work::Host { .. } | Work::Library { .. } => {
                unreachable!("no kernel of ours does these")
            }
        };
        self.builtin(node, builtin, false)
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
            Helper::Nothing | Helper::Mark(_) | Helper::Trip { .. } => Builtin::Nothing,
            Helper::Collect(intervals) => {
                let jobs = intervals.chunk_by(|a, b| a.timer == b.timer).count() as u32;
                let (table, slots) = (self.timers.table(intervals), self.timers.slot(0));
                self.arguments
                    .push(table)
                    .push(jobs)
                    .push(slots)
                    .push(node.stamp.unwrap_or(u32::MAX))
                    .push(self.timers.mark_cost);
                Builtin::Collect
            }
            Helper::Tally(timer, trips) => {
                let ((block, mask), (counted, known)) =
                    (self.timers.blocks[*timer as usize], self.trips(trips));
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
            Helper::Rotate { ring, trips } => {
                let members: [u64; RING] = std::array::from_fn(|at| self.address(ring.get(at)));
                let (counted, known) = self.trips(trips);
                self.arguments
                    .push(members)
                    .push(ring.len() as u32)
                    .push(resolver.count(&ring[0].bytes))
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

    fn latch(&self, latch: &plan::Latch) -> LatchArgs {
        let (resolver, memory) = (self.resolver, &latch.memory);
        LatchArgs {
            counters: resolver.address(&memory.count()),
            flags: resolver.address(&memory.flag(0)),
            indices: memory
                .indices
                .map_or(0, |offset| resolver.fixed(CONTROL, offset)),
            history: if latch.records {
                resolver.fixed(MAILBOX, memory.history)
            } else {
                0
            },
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
                u64::from(ty.bytes)
                    | if ty.class == Class::Float {
                        Prologue::FLOAT
                    } else {
                        0
                    },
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
            parent_predicate: self.address(guard.gate.as_ref()),
            store: self.address(guard.store.as_ref()),
            flags,
            ..test
        }
    }
}

fn native(resolver: &Resolver<'_>, step: &Step<Span>) -> Encoded<'static> {
    match &step.work {
        Work::Copy { to, from } => {
            let to = resolver.place(&to.at);
            Encoded::Copy {
                to: to.address,
                from: resolver.address(&from.at),
                bytes: to.bytes,
            }
        }
        Work::Fill { to, value } => {
            let (to, value) = (resolver.place(&to.at), resolver.value(value));
            Encoded::Fill {
                to: to.address,
                value: value.bits as u32,
                element: value.ty.bytes.into(),
                count: to.bytes / usize::from(value.ty.bytes),
            }
        }
        _ => unreachable!("only copies and fills are native"),
    }
}
