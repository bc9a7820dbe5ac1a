//! A graph as it was written, with what has been measured of each part.

use std::collections::HashMap;
use std::sync::Arc;

use kerngraph_plan::Layout;
use kerngraph_plan::diagnostic::Location;
use kerngraph_plan::ids::OriginId;
use kerngraph_plan::program::Statement;
use kerngraph_plan::step::Step;
use kerngraph_plan::timer::{Subject, Timer};

use super::Measurements;
use super::record::TimerRecord;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ItemKind {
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
pub(super) struct OutlineItem {
    pub kind: ItemKind,
    pub label: Arc<str>,
    pub location: Option<Location>,
    /// It comes before the item. The run is its own parent.
    pub parent: usize,
    pub depth: usize,
    /// Which arm of its parent it is in.
    pub arm: usize,
    pub time: TimerRecord,
    pub trips: TimerRecord,
    /// The fraction of a step's time that lies on the critical path.
    pub critical: f64,
    /// It is a branch or a loop whose condition a program with no graph would fetch from the device.
    pub decides: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Outline {
    /// The run, and then all else in the order written.
    pub items: Vec<OutlineItem>,
    /// By the present plan's number of a timer.
    pub by_timer: Vec<usize>,
}

struct OutlineBuilder<'a> {
    layout: &'a Layout,
    items: Vec<OutlineItem>,
    known: HashMap<OriginId, usize>,
    /// The arm of each branch that is being read.
    arms: HashMap<usize, usize>,
}

impl ItemKind {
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
    pub fn new(measured: Measurements<'_>) -> Self {
        let Measurements {
            layout,
            plan,
            mut records,
            ..
        } = measured;
        let timers = &plan.timers.timers;
        let mut builder = OutlineBuilder {
            layout,
            items: Vec::new(),
            known: layout.whole.iter().map(|&origin| (origin, 0)).collect(),
            arms: HashMap::new(),
        };
        builder.add(ItemKind::Run, &layout.name, layout.whole, 0);
        builder.statements(&layout.body);
        let mut by_timer = Vec::with_capacity(timers.len());
        for timer in timers {
            by_timer.push(builder.record(timer, records.remove(timer).unwrap_or_default()));
        }
        // A library step that is captured again may have other nodes. The earlier ones have run too.
        for (timer, record) in records {
            let step = builder.item(timer.origin);
            let is_node = matches!(timer.subject, Subject::CapturedNode(..));
            if is_node && record.count > 0 && builder.items[step].kind == ItemKind::Library {
                builder.record(&timer, record);
            }
        }
        Self {
            items: builder.items,
            by_timer,
        }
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

impl OutlineBuilder<'_> {
    fn add(
        &mut self,
        kind: ItemKind,
        label: &Arc<str>,
        origin: Option<OriginId>,
        parent: usize,
    ) -> usize {
        self.items.push(OutlineItem {
            kind,
            label: label.clone(),
            location: origin.map(|origin| self.layout.origins[origin].location.clone()),
            parent,
            depth: self.items.get(parent).map_or(0, |parent| parent.depth + 1),
            arm: self.arms.get(&parent).copied().unwrap_or(0),
            time: TimerRecord::default(),
            trips: TimerRecord::default(),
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
        let written = &self.layout.origins[origin];
        let parent = written.parent.map_or(0, |parent| self.item(parent));
        let item = self.add(ItemKind::Call, &written.label, Some(origin), parent);
        self.known.insert(origin, item);
        item
    }

    fn enter(&mut self, origin: OriginId, kind: ItemKind) -> usize {
        let item = self.item(origin);
        // A host step's copies have its origin.
        if self.items[item].kind != ItemKind::HostStep {
            self.items[item].kind = kind;
        }
        item
    }

    fn statements(&mut self, statements: &[Statement]) {
        for statement in statements {
            match statement {
                Statement::Step(origin, step) => {
                    let on_host = matches!(step, Step::Host(_));
                    self.enter(
                        *origin,
                        if on_host {
                            ItemKind::HostStep
                        } else {
                            ItemKind::Step
                        },
                    );
                }
                Statement::Branch(branch) => {
                    let item = self.enter(branch.origin, ItemKind::Branch);
                    self.items[item].decides =
                        branch.choice.span().root != kerngraph_plan::program::MAILBOX;
                    for (index, arm) in branch.arms.iter().enumerate() {
                        self.arms.insert(item, index);
                        self.statements(arm);
                    }
                }
                Statement::Loop(l) => {
                    let item = self.enter(l.origin, ItemKind::Loop);
                    self.items[item].decides = l.test.is_some() && l.decide.is_empty();
                    self.statements(&l.body);
                    self.statements(&l.decide);
                }
                &Statement::StartTimer(timer)
                    if self.layout.timers[timer].subject == Subject::Region =>
                {
                    self.enter(self.layout.timers[timer].origin, ItemKind::Timed);
                }
                Statement::StartTimer(_) | Statement::EndTimer(_) => {}
            }
        }
    }

    /// Gives a timer's record to its item, and returns that.
    fn record(&mut self, timer: &Timer, record: TimerRecord) -> usize {
        let mut item = self.item(timer.origin);
        if let Subject::CapturedNode(_, name) = &timer.subject {
            self.items[item].kind = ItemKind::Library;
            item = self.add(ItemKind::Step, name, Some(timer.origin), item);
        }
        let OutlineItem { time, trips, .. } = &mut self.items[item];
        *(if timer.subject == Subject::Trips {
            trips
        } else {
            time
        }) = record;
        item
    }
}
