//! Inlines branches and loops, and gives each the memory for its flags and counters.

use std::sync::Arc;

use super::breaks::Breakable;
use super::inline::{Entries, Inliner, Local, Stop};
use crate::check::Check;
use crate::describe::{self, Entry, Region, Selector, View};
use crate::ids::{BranchId, OriginId};
use crate::limits;
use crate::program::{
    Branch, CONTROL, Choice, Loop, LoopMemory, MAILBOX, Span, Statement, control, mailbox,
};
use crate::step::{Mode, Step};
use crate::target::Space;
use crate::timer::{Subject, Timer};
use crate::value::Type;

impl Inliner<'_> {
    pub fn region(
        &mut self,
        region: &Region,
        entry: &Entry,
        entries: &mut Entries<'_>,
        out: &mut Vec<Statement>,
    ) {
        let default = match region {
            Region::If(_) => format!("if {}", self.layout.branches + 1),
            Region::Switch(_) => format!("switch {}", self.layout.branches + 1),
            Region::Loop(..) => format!("loop {}", self.layout.loops.len() + 1),
            Region::Timed => format!("timer {}", self.layout.timers.len() + 1),
        };
        let origin = self.enter(entry.label.as_deref().unwrap_or(&default), &entry.location);
        let (choice, most_arms) = match region {
            Region::Loop(spec, trip) => return self.repetition(origin, spec, *trip, entries, out),
            Region::Timed => {
                let subject = Subject::Region;
                let timer = self.layout.timers.push(Timer { origin, subject });
                out.push(Statement::StartTimer(timer));
                out.extend(self.arms(origin, entries, 1).into_iter().flatten());
                return out.push(Statement::EndTimer(timer));
            }
            Region::If(condition) => (self.condition(condition, out).map(Choice::If), 2),
            Region::Switch(Selector::Host(label, step)) => (
                Some(Choice::Switch(self.ask_host(label, step, out), Type::U32)),
                limits::ARMS,
            ),
            Region::Switch(Selector::Element(_, ty)) if ty.is_float() => {
                self.refuse(
                    format!("a switch cannot select by {}", ty.with_article()),
                    "select by an integer element",
                );
                (None, limits::ARMS)
            }
            Region::Switch(Selector::Element(view, ty)) => {
                let choice = self
                    .element(view, *ty, Mode::Read)
                    .map(|span| Choice::Switch(span, *ty));
                (
                    choice,
                    (ty.range().1 + 1).min(limits::ARMS as i128) as usize,
                )
            }
        };
        let id = self.next_branch();
        let arms = self.arms(origin, entries, most_arms);
        match choice {
            Some(choice) => out.push(self.branch(origin, id, choice, arms)),
            // The graph is refused, but what the arms write still keeps later reads from being blamed.
            None => out.extend(arms.into_iter().flatten()),
        }
    }

    pub fn next_branch(&mut self) -> BranchId {
        self.layout.branches += 1;
        BranchId::new(self.layout.branches - 1)
    }

    pub fn branch(
        &mut self,
        origin: OriginId,
        id: BranchId,
        choice: Choice,
        arms: Vec<Vec<Statement>>,
    ) -> Statement {
        Statement::Branch(Box::new(Branch {
            origin,
            id,
            choice,
            state: self.reserve(CONTROL, 8 + 4 * arms.len() as u64, 8),
            word: self.reserve(MAILBOX, 4, 4),
            arms,
        }))
    }

    /// Reads the arms of the region at `origin`, up to its end. There is at least one.
    fn arms(
        &mut self,
        origin: OriginId,
        entries: &mut Entries<'_>,
        most: usize,
    ) -> Vec<Vec<Statement>> {
        let outer = self.parent.replace(origin);
        let mut arms = Vec::new();
        let mut stop = Stop::NextArm;
        while stop == Stop::NextArm {
            let arm;
            (arm, stop) = self.block(entries);
            arms.push(arm);
        }
        (self.parent, self.at) = (outer, origin);
        if stop == Stop::NoMoreEntries {
            self.refuse(
                "this region is never ended",
                "call `end` after its last step",
            );
        }
        if arms.len() > most {
            let message = format!(
                "this region has {} arms, but can have at most {most}",
                arms.len()
            );
            self.refuse(message, "remove arms, or nest switches");
        }
        arms
    }

    /// Adds a host step that decides the current region, and returns the word that gets its result.
    pub fn ask_host(
        &mut self,
        label: &Arc<str>,
        step: &Step<View>,
        out: &mut Vec<Statement>,
    ) -> Span {
        let word = Span::fixed(MAILBOX, self.reserve(MAILBOX, 4, 4), 4);
        self.inside_region(label, |this| this.step(step, Some(word.clone()), out));
        word
    }

    /// Calls `add` at a new origin, which is inside the current region and has its location.
    pub fn inside_region(&mut self, label: &str, add: impl FnOnce(&mut Self)) {
        let region = self.at;
        let outer = self.parent.replace(region);
        self.enter(label, &self.layout.origins[region].location.clone());
        add(self);
        (self.parent, self.at) = (outer, region);
    }

    fn repetition(
        &mut self,
        origin: OriginId,
        spec: &describe::Loop,
        trip: u64,
        entries: &mut Entries<'_>,
        out: &mut Vec<Statement>,
    ) {
        let memory = LoopMemory {
            state: self.reserve(
                CONTROL,
                LoopMemory::COUNTERS + 4 * u64::from(control::FLAGS),
                8,
            ),
            indices: None,
            words: self.reserve(MAILBOX, 8, 8),
            history: self.reserve(MAILBOX, 8 * (1 + mailbox::HISTORY), 8),
        };
        let id = self.layout.loops.push(memory);
        let limit = spec.limit.as_ref().and_then(|limit| self.size(limit));
        if let Some(size) = limit.clone() {
            self.check(Check::NotNegative {
                what: "the number of trips",
                size,
            });
        }
        let count_into = spec
            .count_into
            .as_ref()
            .and_then(|view| self.element(view, Type::U64, Mode::Write));
        let hit_limit_into = spec
            .hit_limit_into
            .as_ref()
            .and_then(|view| self.element(view, Type::U32, Mode::Write));
        if let Some(results) = count_into.as_ref().zip(hit_limit_into.as_ref()) {
            self.disjoint("the loop's two results", results.into());
        }
        let trips_left = (spec.trips.as_ref()).and_then(|trips| self.trips_left(trips, out));
        let breakable = spec.breaks.then(|| self.begin_breakable(out));
        let (rotations, period) = self.rotations(&spec.rotations);

        let outer_rotations = self.rotations.len();
        self.rotations.extend(rotations.iter().cloned());
        let mut decide = Vec::new();
        let words = [trips_left.clone(), breakable.as_ref().map(Breakable::test)];
        let test = self.loop_test(spec.condition.as_ref(), words, &mut decide);
        let first_root = self.layout.roots.next_idx();
        self.locals.insert(trip, Local::Trip(id));
        let outer_breakable = std::mem::replace(&mut self.breakable, breakable);
        let mut body = self.arms(origin, entries, 1).swap_remove(0);
        self.breakable = outer_breakable;
        if let Some(left) = trips_left {
            self.count_down(left.at, &mut body);
        }
        self.locals.remove(&trip);
        self.rotations.truncate(outer_rotations);

        out.push(Statement::Loop(Box::new(Loop {
            origin,
            id,
            test,
            decide,
            test_last: spec.test_last,
            limit,
            expected: spec.expected,
            rotations,
            period,
            count_into,
            hit_limit_into,
            body,
            first_root,
            memory: self.layout.loops[id],
            trips_timer: None,
        })));
    }

    /// The rotations of a loop, and the trips after which all are back where they began.
    fn rotations(&mut self, rotations: &[Vec<View>]) -> (Vec<Vec<Span>>, u32) {
        let largest = rotations
            .iter()
            .map(Vec::len)
            .chain([rotations.len()])
            .max()
            .unwrap_or(0);
        if largest > limits::ROTATION {
            let message = format!(
                "a loop has {largest} rotations, or buffers in one; the limit is {}",
                limits::ROTATION
            );
            self.refuse(
                message,
                "put the buffers in one, and index it by the trip index",
            );
            return (Vec::new(), 1);
        }
        let rotations: Vec<Vec<Span>> = rotations
            .iter()
            .map(|rotation| {
                rotation
                    .iter()
                    .filter_map(|member| self.touch(member, Mode::Update))
                    .collect::<Vec<_>>()
            })
            .filter(|rotation| rotation.len() > 1)
            .collect();
        let members: Vec<&Span> = rotations.iter().flatten().collect();
        for (at, member) in members.iter().enumerate() {
            if let Some(other) = members[..at].iter().find(|other| other.overlaps(member)) {
                let (name, a, b) = (
                    &self.layout.root(member.root).name,
                    &other.hull,
                    &member.hull,
                );
                let message =
                    format!("rotating buffers overlap: bytes {a:?} and {b:?} of `{name}`");
                self.refuse(message, "rotate ranges that share no byte");
            }
        }
        for rotation in &rotations {
            let first = &rotation[0];
            for member in rotation {
                self.same_bytes("a rotation", [first, member]);
                let space = self.layout.space(member.root);
                let diagnostic = if space == Space::Variable {
                    "is a module's variable"
                } else if space != self.layout.space(first.root) {
                    "is in another kind of memory than the first"
                } else if member.offset.constant().is_none() {
                    "starts at an offset that depends on a parameter"
                } else if member.max_bytes() != first.max_bytes()
                    && !(member.is_fixed() && first.is_fixed())
                {
                    "can be longer or shorter than the first"
                } else {
                    continue;
                };
                self.refuse(
                    format!("`{}` cannot rotate: it {diagnostic}", self.layout.root(member.root).name),
                    "rotate device buffers and temporaries, or pinned buffers, of one length and at fixed offsets",
                );
            }
        }
        let period = (1..=limits::PERIOD).find(|&trips| {
            rotations
                .iter()
                .all(|rotation| trips % rotation.len() as u32 == 0)
        });
        if period.is_none() {
            self.refuse(
                format!(
                    "the rotations of this loop take more than {} trips to come round together",
                    limits::PERIOD
                ),
                "give the rotations the same number of buffers",
            );
        }
        (rotations, period.unwrap_or(1))
    }
}
