//! A graph as it was written, with what has been measured of each part.

use std::collections::HashMap;
use std::sync::Arc;

use kerngraph_plan::Layout;
use kerngraph_plan::problem::Location;
use kerngraph_plan::program::{OriginId, Statement};
use kerngraph_plan::step::Work;
use kerngraph_plan::timer::{Subject, Timer};

use super::book::Record;
use crate::Result;
use crate::exec::machine::Machine;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Run,
    Call,
    Timed,
    Branch,
    Loop,
    /// A library step whose nodes are timed one by one.
    Library,
    Step,
    HostStep,
}

#[derive(Clone, Debug)]
pub(super) struct Item {
    pub kind: Kind,
    pub label: Arc<str>,
    pub location: Option<Location>,
    /// It comes before the item. The run is its own parent.
    pub parent: usize,
    pub depth: usize,
    /// Which arm of its parent it is in.
    pub arm: usize,
    pub time: Record,
    pub trips: Record,
    /// The fraction of a step's time that lies on the critical path.
    pub critical: f64,
    /// It is a branch or a loop whose condition a program with no graph would fetch from the device.
    pub decides: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Outline {
    /// The run, and then all else in the order written.
    pub items: Vec<Item>,
    /// By the present plan's number of a timer.
    pub by_timer: Vec<usize>,
}

struct Builder<'a> {
    layout: &'a Layout,
    items: Vec<Item>,
    known: HashMap<OriginId, usize>,
    /// The arm of each branch that is being read.
    arms: HashMap<usize, usize>,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Call => "call",
            Self::Timed => "timed",
            Self::Branch => "branch",
            Self::Loop => "loop",
            Self::Library => "library",
            Self::Step => "step",
            Self::HostStep => "host",
        }
    }

    pub fn is_step(self) -> bool {
        matches!(self, Self::Step | Self::HostStep)
    }
}

impl Outline {
    /// Waits for the runs that have been launched.
    pub fn read(machine: &Machine) -> Result<Self> {
        machine.wait()?;
        let (layout, timers) = (&*machine.layout, &machine.setup.plan.timers.timers);
        let mut builder = Builder {
            layout,
            items: Vec::new(),
            known: layout.whole.iter().map(|&origin| (origin, 0)).collect(),
            arms: HashMap::new(),
        };
        builder.add(Kind::Run, &layout.name, layout.whole, 0);
        builder.statements(&layout.body);
        let mut records = machine.book.read()?;
        let mut by_timer = Vec::with_capacity(timers.len());
        for timer in timers {
            by_timer.push(builder.record(timer, records.remove(timer).unwrap_or_default()));
        }
        // A library step that is captured again may have other nodes. The earlier ones have run too.
        for (timer, record) in records {
            let step = builder.item(timer.origin);
            let is_node = matches!(timer.subject, Subject::Part(..));
            if is_node && record.count > 0 && builder.items[step].kind == Kind::Library {
                builder.record(&timer, record);
            }
        }
        Ok(Self {
            items: builder.items,
            by_timer,
        })
    }

    /// The regions and calls around an item, innermost first, without the run.
    pub fn around(&self, item: usize) -> impl Iterator<Item = usize> {
        let parent = |&at: &usize| Some(self.items[at].parent);
        (std::iter::successors(parent(&item), parent)).take_while(|&at| at != 0)
    }

    /// The labels of the regions and calls around an item, and then its own.
    pub fn path(&self, item: usize) -> String {
        let inner_first = std::iter::once(item).chain(self.around(item));
        let mut labels: Vec<&str> = inner_first.map(|at| &*self.items[at].label).collect();
        labels.reverse();
        labels.join(" / ")
    }
}

impl Builder<'_> {
    fn add(
        &mut self,
        kind: Kind,
        label: &Arc<str>,
        origin: Option<OriginId>,
        parent: usize,
    ) -> usize {
        self.items.push(Item {
            kind,
            label: label.clone(),
            location: origin.map(|origin| self.layout.origins[origin as usize].location.clone()),
            parent,
            depth: self.items.get(parent).map_or(0, |parent| parent.depth + 1),
            arm: self.arms.get(&parent).copied().unwrap_or(0),
            time: Record::default(),
            trips: Record::default(),
            critical: 0.0,
            decides: false,
        });
        self.items.len() - 1
    }

    /// The item of an origin. A call has no statement, so it is met only as a parent.
    fn item(&mut self, origin: OriginId) -> usize {
        if let Some(&known) = self.known.get(&origin) {
            return known;
        }
        let written = &self.layout.origins[origin as usize];
        let parent = written.parent.map_or(0, |parent| self.item(parent));
        let item = self.add(Kind::Call, &written.label, Some(origin), parent);
        self.known.insert(origin, item);
        item
    }

    fn enter(&mut self, origin: OriginId, kind: Kind) -> usize {
        let item = self.item(origin);
        // A host step's copies have its origin.
        if self.items[item].kind != Kind::HostStep {
            self.items[item].kind = kind;
        }
        item
    }

    fn statements(&mut self, statements: &[Statement]) {
        for statement in statements {
            match statement {
                Statement::Step(origin, step) => {
                    let on_host = matches!(step.work, Work::Host { .. });
                    self.enter(*origin, if on_host { Kind::HostStep } else { Kind::Step });
                }
                Statement::Branch(branch) => {
                    let item = self.enter(branch.origin, Kind::Branch);
                    self.items[item].decides =
                        branch.choice.span().root != kerngraph_plan::program::MAILBOX;
                    for (index, arm) in branch.arms.iter().enumerate() {
                        self.arms.insert(item, index);
                        self.statements(arm);
                    }
                }
                Statement::Loop(l) => {
                    let item = self.enter(l.origin, Kind::Loop);
                    self.items[item].decides = l.test.is_some() && l.decide.is_empty();
                    self.statements(&l.body);
                    self.statements(&l.decide);
                }
                &Statement::StartTimer(origin) => drop(self.enter(origin, Kind::Timed)),
                Statement::EndTimer => {}
            }
        }
    }

    /// Gives a timer's record to its item, and returns that.
    fn record(&mut self, timer: &Timer, record: Record) -> usize {
        let mut item = self.item(timer.origin);
        if let Subject::Part(_, name) = &timer.subject {
            self.items[item].kind = Kind::Library;
            item = self.add(Kind::Step, name, Some(timer.origin), item);
        }
        let Item { time, trips, .. } = &mut self.items[item];
        *(if timer.subject == Subject::Trips {
            trips
        } else {
            time
        }) = record;
        item
    }
}
