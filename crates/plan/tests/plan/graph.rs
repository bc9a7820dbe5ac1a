//! Reads the lines of a test file that describe the graph. `tests/README.md` lists them.

use std::collections::HashMap;
use std::sync::Arc;

use kerngraph_plan::Description;
use kerngraph_plan::describe::*;
use kerngraph_plan::diagnostic::Location;
use kerngraph_plan::size::{ParamId, Size};
use kerngraph_plan::step::*;
use kerngraph_plan::target::{Kernel, Memory, MemoryFacts, Space};
use kerngraph_plan::value::{Comparison, Type};

use crate::case::TestKernel;
use crate::words::Words;

#[derive(Debug)]
struct TestMemory(MemoryFacts);

impl Memory for TestMemory {
    fn facts(&self) -> &MemoryFacts {
        &self.0
    }
}

pub struct GraphReader {
    pub graph: Description,
    pub kernels: HashMap<String, Arc<dyn Kernel>>,
    pub line: u32,
    /// The graphs whose reading is interrupted by a `define`.
    outer: Vec<Description>,
    defined: HashMap<String, Arc<Description>>,
    views: HashMap<String, View>,
}

fn location(line: u32) -> Location {
    Location::Given(Arc::new(("test".into(), line, 0)))
}

/// All memory holds `u32` elements.
fn whole(base: Base, bytes: u64) -> View {
    View::whole(base, Size::of(bytes), 4, 4)
}

impl GraphReader {
    pub fn new() -> Self {
        let (kernels, line, outer, defined, views) = Default::default();
        let graph = Description::new("test".into(), location(0));
        Self {
            graph,
            kernels,
            line,
            outer,
            defined,
            views,
        }
    }

    pub fn read(&mut self, mut words: Words<'_>) {
        let (mut label, call) = (None, || Arc::new(()) as Callback);
        let item = match words.word() {
            "buffer" => return self.buffer(words),
            "param" => return self.param(words),
            "slot" => {
                let slot = self.slot(&mut words);
                return self.graph.slots.push(slot);
            }
            "define" => return self.define(words),
            "defined" => {
                let graph = std::mem::replace(&mut self.graph, self.outer.pop().unwrap());
                return drop(self.defined.insert(graph.name.to_string(), Arc::new(graph)));
            }
            "temp" => {
                let (name, id) = (*label.insert(words.word()), fresh_id());
                let view = whole(Base::Local(id), 4 * words.number::<u64>());
                let bytes = view.bytes.clone();
                self.views.insert(name.into(), view);
                Item::Temp { id, bytes }
            }
            "launch" => Item::Step(self.launch(&mut words)),
            kind @ ("copy" | "fill") => {
                let to = Access::new(self.view(&mut words), Mode::Write);
                let from = match kind {
                    "copy" => TransferInput::Copy(Access::new(self.view(&mut words), Mode::Read)),
                    _ => TransferInput::Fill(Operand::Value(Type::U32.integer(words.number()))),
                };
                Item::Step(Step::Transfer(Arc::new(Transfer::new(to, from))))
            }
            "emit" => {
                let from = Access::new(self.view(&mut words), Mode::Read);
                Item::Step(Step::Emit(Arc::new(Emit {
                    call: call(),
                    from,
                    indirect: Vec::new(),
                })))
            }
            "host" => {
                label = Some(words.word());
                Item::Step(self.host_step(&mut words))
            }
            "library" => {
                label = Some(words.word());
                let (eager, args) = (words.has("eager"), self.args(&mut words));
                let step = LibraryStep {
                    call: call(),
                    args,
                    eager,
                    lane: 0,
                    device: None,
                    indirect: Vec::new(),
                };
                Item::Step(Step::Library(Arc::new(step)))
            }
            "call" => {
                let graph = self.defined[words.word()].clone();
                let bind = |slot: &Slot| Binding::Slot {
                    slot: View::whole(Base::Local(slot.id), slot.bytes.clone(), 4, 4),
                    to: self.view(&mut words),
                };
                Item::Call {
                    bindings: graph.slots.iter().map(bind).collect(),
                    graph,
                }
            }
            "if" => Item::Begin(Box::new(Region::If(self.condition(&mut words)))),
            "switch" => Item::Begin(Box::new(Region::Switch(Selector::Element(
                self.view(&mut words),
                Type::U32,
            )))),
            "loop" => Item::Begin(Box::new(Region::Loop(
                Box::new(self.repetition(&mut words)),
                fresh_id(),
            ))),
            "timed" => {
                label = Some(words.word());
                Item::Begin(Box::new(Region::Timed))
            }
            "else" | "next" => Item::NextArm,
            "end" => Item::End,
            _ => words.fail(),
        };
        words.end();
        let label = label.map(Arc::from);
        self.graph.push(Entry {
            label,
            ..Entry::new(location(self.line), item)
        });
    }

    fn buffer(&mut self, mut words: Words<'_>) {
        let (name, bytes) = (words.word().to_owned(), 4 * words.number::<u64>());
        let space = match (words.has("pinned"), words.has("variable")) {
            (true, _) => Space::Pinned,
            (_, true) => Space::Variable,
            _ => Space::Device,
        };
        words.end();
        let facts = MemoryFacts {
            id: fresh_id(),
            name: name.clone().into(),
            device: 0,
            bytes,
            space,
            align: 256,
        };
        self.views.insert(
            name,
            whole(Base::Buffer(Arc::new(TestMemory(facts))), bytes),
        );
    }

    fn param(&mut self, mut words: Words<'_>) {
        self.graph.params.push(Param {
            id: ParamId(fresh_id()),
            name: words.word().into(),
            location: location(self.line),
            ty: Type::U32,
            range: None,
            initial: Some(Type::U32.integer(words.number())),
        });
    }

    fn slot(&mut self, words: &mut Words<'_>) -> Slot {
        let (name, id) = (words.word(), fresh_id());
        let view = whole(Base::Local(id), 4 * words.number::<u64>());
        let bytes = view.bytes.clone();
        self.views.insert(name.into(), view);
        Slot {
            id,
            name: name.into(),
            location: location(self.line),
            bytes,
        }
    }

    fn define(&mut self, mut words: Words<'_>) {
        let mut graph = Description::new(words.word().into(), location(self.line));
        while !words.is_empty() {
            graph.slots.push(self.slot(&mut words));
        }
        self.outer.push(std::mem::replace(&mut self.graph, graph));
    }

    /// `x`, `x[3]`, `x[0..8]` or `trip`.
    fn view(&self, words: &mut Words<'_>) -> View {
        let word = words.word();
        let Some((name, range)) = word.trim_end_matches(']').split_once('[') else {
            return match word {
                "trip" => whole(Base::Local(self.graph.trip_index().unwrap()), 8),
                _ => self.views[word].clone(),
            };
        };
        let (start, end): (i64, i64) = match range.split_once("..") {
            Some((start, end)) => (words.parse(start), words.parse(end)),
            None => (words.parse(range), words.parse::<i64>(range) + 1),
        };
        self.views[name].slice(Size::Const(start), Size::Const(end))
    }

    fn args(&self, words: &mut Words<'_>) -> Vec<Arg<View>> {
        let modes = [
            ("read", Mode::Read),
            ("write", Mode::Write),
            ("update", Mode::Update),
        ];
        let mut args = Vec::new();
        while let Some((_, mode)) = modes.into_iter().find(|(word, _)| words.has(word)) {
            args.push(Arg::Pointer(Access::new(self.view(words), mode)));
        }
        while words.has("value") {
            let word = words.word();
            let param = self.graph.params.iter().find(|it| &*it.name == word);
            args.push(Arg::Scalar(match param {
                Some(param) => Operand::Param(param.id, param.ty),
                None => Operand::Value(Type::U32.integer(words.parse(word))),
            }));
        }
        args
    }

    fn launch(&mut self, words: &mut Words<'_>) -> Step<View> {
        let name = words.word();
        let kernel = self
            .kernels
            .entry(name.into())
            .or_insert_with(|| TestKernel::read(name, Words::new("")))
            .clone();
        let shape = Shape {
            grid: words.sides().map(Size::of),
            block: words.sides().map(Size::of),
            shared_bytes: Size::Const(words.option("shared").unwrap_or(0)),
            cluster: words.has("cluster").then(|| words.sides()),
            cooperative: words.has("cooperative"),
        };
        Step::Launch(Arc::new(Launch {
            kernel,
            shape,
            args: self.args(words),
            indirect: Vec::new(),
            source: LaunchSource::Written,
        }))
    }

    fn host_step(&self, words: &mut Words<'_>) -> Step<View> {
        Step::Host(Arc::new(HostStep {
            call: Arc::new(()),
            args: self.args(words),
            decision: None,
            indirect: Vec::new(),
        }))
    }

    fn condition(&self, words: &mut Words<'_>) -> Condition {
        if words.has("host") {
            return Condition::Host(words.word().into(), self.host_step(words));
        }
        let (at, symbol) = (self.view(words), words.word());
        let comparisons = [
            Comparison::Eq,
            Comparison::Ne,
            Comparison::Lt,
            Comparison::Gt,
        ];
        let comparison = comparisons
            .into_iter()
            .find(|it| it.symbol() == symbol)
            .unwrap_or_else(|| words.fail());
        Condition::Test(Test::new(
            at,
            comparison,
            Operand::Value(Type::U32.integer(words.number())),
        ))
    }

    fn repetition(&self, words: &mut Words<'_>) -> Loop {
        let test_last = words.has("do");
        Loop {
            condition: words.has("while").then(|| self.condition(words)),
            test_last,
            limit: words.option::<i64>("limit").map(Size::Const),
            expected: words.option("expect"),
            rotations: Vec::from_iter(
                words
                    .has("rotate")
                    .then(|| vec![self.view(words), self.view(words)]),
            ),
            count_into: words.has("count").then(|| self.view(words)),
            ..Loop::default()
        }
    }
}
