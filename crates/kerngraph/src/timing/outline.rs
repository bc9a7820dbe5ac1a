//! A graph as it was written, with what has been measured of each part.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use kerngraph_plan::Layout;
use kerngraph_plan::ids::OriginId;
use kerngraph_plan::program::Statement;
use kerngraph_plan::step::Step;
use kerngraph_plan::timer::{Subject, Timer};
use kerngraph_report::{Item, ItemKind, Outline, Provenance, TimerRecord};

use super::Measurements;

#[derive(Clone, Debug)]
pub(super) struct PlanOutline {
    pub outline: Outline,
    /// The item of each of the present plan's timers.
    pub by_timer: Vec<usize>,
    /// The branches and loops whose condition a program with no graph would fetch from the device.
    pub deciding: HashSet<usize>,
}

struct OutlineBuilder<'a> {
    layout: &'a Layout,
    outline: Outline,
    deciding: HashSet<usize>,
    /// By library step and name, what made each node of that name which has no item yet, the last first.
    provenance: HashMap<(OriginId, String), Vec<Provenance>>,
    known: HashMap<OriginId, usize>,
    /// The arm of each branch that is being read.
    arms: HashMap<usize, usize>,
}

impl PlanOutline {
    pub fn new(measured: Measurements<'_>) -> Self {
        let Measurements {
            layout,
            plan,
            mut records,
            provenance,
            ..
        } = measured;
        let timers = &plan.timers.timers;
        let mut builder = OutlineBuilder {
            layout,
            outline: Outline::default(),
            deciding: HashSet::new(),
            provenance: HashMap::new(),
            known: layout.whole.iter().map(|&origin| (origin, 0)).collect(),
            arms: HashMap::new(),
        };
        for (origin, nodes) in provenance {
            for (name, from) in nodes.into_iter().rev() {
                let alike = builder.provenance.entry((origin, name));
                alike.or_default().push(from);
            }
        }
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
            if is_node && record.count > 0 && builder.outline.items[step].kind == ItemKind::Library
            {
                builder.record(&timer, record);
            }
        }
        Self {
            outline: builder.outline,
            by_timer,
            deciding: builder.deciding,
        }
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
        let location = origin.map(|origin| self.layout.origins[origin].location.clone());
        let item = self.outline.add(parent, kind, label, location);
        self.outline.items[item].arm = self.arms.get(&parent).copied().unwrap_or(0);
        item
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
        if self.outline.items[item].kind != ItemKind::HostStep {
            self.outline.items[item].kind = kind;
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
                    if branch.choice.span().root != kerngraph_plan::program::MAILBOX {
                        self.deciding.insert(item);
                    }
                    for (index, arm) in branch.arms.iter().enumerate() {
                        self.arms.insert(item, index);
                        self.statements(arm);
                    }
                }
                Statement::Loop(l) => {
                    let item = self.enter(l.origin, ItemKind::Loop);
                    if l.test.is_some() && l.decide.is_empty() {
                        self.deciding.insert(item);
                    }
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
            self.outline.items[item].kind = ItemKind::Library;
            let alike = self.provenance.get_mut(&(timer.origin, name.to_string()));
            let mut from = alike.and_then(Vec::pop).unwrap_or_default();
            from.location = from.location.or(self.outline.items[item].location.clone());
            item = self.outline.add_step(item, ItemKind::Step, name, &from);
        }
        let Item { time, trips, .. } = &mut self.outline.items[item];
        *(if timer.subject == Subject::Trips {
            trips
        } else {
            time
        }) = record;
        item
    }
}
