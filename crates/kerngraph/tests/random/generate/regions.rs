//! Branches, loops and calls.

use super::Generator;
use super::scope::{Area, Blank, Kind, Scope};
use crate::model::{
    Amount, Choice, Comparison, Loop, Op, Operand, PARAMS, Place, Root, Routine, Step, Type,
};

/// About the most times that one step runs in a run, outside the rare long loops.
const TIMES: usize = 48;
const INTEGERS: [Type; 10] = {
    use Type::*;
    [U8, I8, U16, I16, U32, U32, U32, I32, U64, I64]
};
pub(super) const TYPES: [Type; 11] = {
    use Type::*;
    [U8, I8, U16, I16, U32, I32, U64, I64, F32, F32, F64]
};

/// What a routine asks of its callers.
pub struct Signature {
    slots: Vec<Area>,
    /// The most times that it may be called in one run.
    times: usize,
}

impl Generator {
    pub(super) fn element(&mut self, scope: &Scope, ty: Type) -> Area {
        let found = scope.find(&mut self.rng, (ty.words(), ty.words()), |_| true, &[]);
        found.expect("the shared buffer is always in scope")
    }

    /// A host step that writes a number below `bound`, in some programs.
    fn ask_host(&mut self, scope: &Scope, bound: u32) -> Option<Choice> {
        let to = scope.find(&mut self.rng, (1, 1), |area| area.writable, &[]);
        let to = to.filter(|_| self.features.host && self.one_in(3))?;
        Some(Choice::Host(self.mix(scope, to.place(), Op::Below(bound))))
    }

    /// A condition, and its element if steps may write that.
    pub(super) fn simple_condition(&mut self, scope: &Scope) -> (Choice, Option<Place>) {
        use Comparison::*;
        if let Some(choice) = self.ask_host(scope, 3) {
            return (choice, None);
        }
        let (bound, ty) = (self.operand(&TYPES), self.pick(&INTEGERS));
        let compares = !self.one_in(3);
        let area = self.element(scope, if compares { bound.ty() } else { ty });
        let choice = if compares {
            Choice::Compare(area.place(), self.pick(&[Eq, Ne, Lt, Le, Gt, Ge]), bound)
        } else {
            Choice::Element(area.place(), ty)
        };
        (choice, area.writable.then(|| area.place()))
    }

    /// A step that gives a condition's element another value, often a small one.
    fn stir(&mut self, scope: &Scope, element: Place) -> Step {
        if self.rng.bool() {
            self.compute(scope, element, Op::Below(3))
        } else {
            self.change(scope, element, false)
        }
    }

    pub(super) fn insert(&mut self, steps: &mut Vec<Vec<Step>>, step: Step) {
        let at = if self.one_in(4) {
            0
        } else {
            self.rng.usize(..=steps.len())
        };
        steps.insert(at, vec![step]);
    }

    /// Arms, some of which write the element that chose them.
    fn arms(&mut self, scope: &Scope, count: usize, element: Option<Place>) -> Vec<Vec<Step>> {
        let arm = |_| {
            let mut arm = self.block(scope.clone());
            if let Some(element) = element.filter(|_| self.one_in(3)) {
                let step = self.stir(scope, element);
                self.insert(&mut arm, step);
            }
            arm.into_iter().flatten().collect()
        };
        (0..count).map(arm).collect()
    }

    pub(super) fn branch(&mut self, scope: &Scope, out: &mut Vec<Step>) {
        let (choice, element) = self.condition(scope);
        out.extend(
            element
                .filter(|_| self.rng.bool())
                .map(|element| self.stir(scope, element)),
        );
        let count = self.rng.usize(1..=2);
        out.push(Step::If(choice, self.arms(scope, count, element)));
    }

    pub(super) fn switch(&mut self, scope: &Scope, out: &mut Vec<Step>) {
        let (count, ty) = (self.rng.usize(1..=4), self.pick(&INTEGERS));
        let past_the_end = count as u32 + 1;
        if let Some(choice) = self.ask_host(scope, past_the_end) {
            return out.push(Step::Switch(choice, self.arms(scope, count, None)));
        }
        let area = self.element(scope, ty);
        let element = area.writable.then(|| area.place());
        if let Some(element) = element.filter(|_| !self.one_in(8)) {
            out.push(self.compute(scope, element, Op::Below(past_the_end)));
            if ty.words() == 2 && !self.one_in(4) {
                let high = Place::new(area.root, area.start + 1, 1);
                out.push(Step::Fill(high, Operand::Value(Type::U32, 0)));
            }
        }
        out.push(Step::Switch(
            Choice::Element(area.place(), ty),
            self.arms(scope, count, element),
        ));
    }

    /// A number of trips, which is seldom more than a plan writes out.
    fn trips(&mut self, scope: &Scope) -> Amount {
        let room = (TIMES / scope.times).max(2);
        let base = match self.rng.u8(..20) {
            0 => 0,
            1..5 if room >= PARAMS[0] => {
                let param = self.rng.usize(..if room >= PARAMS[2] { 3 } else { 2 });
                return Amount {
                    base: 0,
                    scale: 1,
                    param,
                };
            }
            5 if scope.times == 1 => self.pick(&[63, 64, 65, 130, 259, 301]),
            6..10 => self.rng.usize(1..=room),
            _ => self.rng.usize(1..=room.min(6)),
        };
        base.into()
    }

    pub(super) fn repetition(&mut self, outer: &Scope, out: &mut Vec<Step>) {
        let (mut scope, mut how, trips) = (outer.clone(), Loop::default(), self.trips(outer));
        scope.times *= trips.most().max(1);
        let private = |area: &Area| area.writable && area.kind != Kind::Shared;
        let counter = scope
            .find(&mut self.rng, (4, 2), private, &[])
            .filter(|_| self.rng.u8(..5) < 2);
        if let Some(counter) = counter {
            scope.carve(Area {
                writable: false,
                ..counter
            });
        }
        let first = self.rings(&mut scope, &mut how);

        // What the body does to the condition, in this order.
        let mut steering = Vec::new();
        if let Some(counter) = counter {
            how.condition = Some(self.countdown(&scope, counter, trips, out, &mut steering));
            how.limit = self.one_in(3).then(|| self.trips(outer));
        } else {
            how.limit = Some(trips);
            if !self.one_in(3) {
                let (choice, element) = self.condition(&scope);
                how.condition = Some(choice);
                steering.extend(
                    element
                        .filter(|_| !self.one_in(4))
                        .map(|at| self.stir(&scope, at)),
                );
            } else if self.rng.bool() {
                how.trips_from = self.byte_size(outer, trips.most().max(1));
                how.limit = how
                    .limit
                    .filter(|_| how.trips_from.is_none() || self.one_in(3));
            }
        }
        how.test_last = how.condition.is_some() && self.rng.bool();
        how.expected = self
            .rng
            .bool()
            .then(|| self.pick(&[0, 1, 2, 3, 5, 9, 1000]));
        let [count, hit] = [2, 1]
            .map(|words| outer.find(&mut self.rng, (words, words), |area| area.writable, &[]));
        how.count_into = count.filter(|_| self.one_in(3)).map(|area| area.place());
        how.hit_limit_into = hit
            .map(|area| area.place())
            .filter(|hit| self.one_in(3) && !how.count_into.is_some_and(|count| count.meets(hit)));
        if self.one_in(3) {
            let local = *how.index.insert(self.local());
            let index = Area::new(Root::Local(local), 2, Kind::Unknown);
            scope.areas.push(Area {
                writable: false,
                ..index
            });
        }

        let first = first.map(|blank| self.define(&mut scope, blank));
        let mut body = self.block(scope.clone());
        if let Some(local) = how.index {
            let to = scope.range(&mut self.rng, true, &[]);
            let mut step = self.compute(&scope, to, Op::Update);
            if let Step::Launch(mix, _) | Step::Host(mix) = &mut step {
                mix.from[1] = Place::new(Root::Local(local), 0, 1);
            }
            self.insert(&mut body, step);
        }
        self.add_breaks(&scope, &mut body);
        let mut from = 0;
        for step in steering {
            from = self.rng.usize(from..=body.len());
            body.insert(from, vec![step]);
            from += 1;
        }
        let body = first
            .into_iter()
            .chain(body.into_iter().flatten())
            .collect();
        out.push(Step::Loop(Box::new(how), body));
    }

    /// A condition that holds for at most `trips`, with the steps before the loop and in its body.
    fn countdown(
        &mut self,
        scope: &Scope,
        counter: Area,
        trips: Amount,
        before: &mut Vec<Step>,
        body: &mut Vec<Step>,
    ) -> Choice {
        let word = |at| Place::new(counter.root, counter.start + at, 1);
        before.push(match trips.scale {
            0 if self.rng.bool() => self.compute(scope, word(0), Op::Below(trips.base as u32 + 1)),
            0 => Step::Fill(word(0), Operand::Value(Type::U32, trips.base as u64)),
            _ => Step::Fill(word(0), Operand::Param(trips.param)),
        });
        if self.features.host && self.one_in(4) {
            return Choice::Host(self.mix(scope, counter.place(), Op::Countdown));
        }
        let copied = self.one_in(3);
        let counted = if copied { word(0) } else { counter.place() };
        body.push(self.compute(scope, counted, Op::Countdown));
        if copied {
            for steps in [before, body] {
                steps.push(Step::Copy {
                    to: word(1),
                    from: word(0),
                });
            }
        }
        let tested = word(copied.into());
        match self.rng.u8(..4) {
            0 => Choice::Compare(tested, Comparison::Gt, Operand::Param(self.rng.usize(..2))),
            1 => Choice::Compare(tested, Comparison::Ge, Operand::Value(Type::I32, 1)),
            _ => Choice::Element(tested, Type::U32),
        }
    }

    /// Gives some loops rings. Returns a member that holds nothing until the body writes it.
    fn rings(&mut self, scope: &mut Scope, how: &mut Loop) -> Option<Blank> {
        let (mut taken, mut blank) = (Vec::new(), None);
        for _ in 0..self.pick(&[0, 0, 0, 0, 1, 1, 2]) {
            let kind = if self.one_in(5) {
                Kind::Pinned
            } else {
                Kind::Device
            };
            let fresh = scope
                .blanks
                .pop_if(|_| kind == Kind::Device && blank.is_none());
            let len = fresh.map_or(self.pick(&[2, 6, 8, 16, 32]), |fresh| fresh.used);
            let mut ring = Vec::new();
            for _ in usize::from(fresh.is_some())..self.rng.usize(2..=3) {
                let wanted = |area: &Area| area.writable && area.kind == kind;
                if let Some(member) = scope.find(&mut self.rng, (len, 2), wanted, &taken) {
                    scope.carve(member);
                    taken.push(member.place());
                    ring.push(member.place());
                }
            }
            if let Some(mut fresh) = fresh {
                fresh.whole.len = len.into();
                ring.push(fresh.whole);
                blank = Some(fresh);
            }
            how.rings.extend((!ring.is_empty()).then_some(ring));
        }
        blank
    }

    /// Calls a routine that there is, or a new one. What its slots get never overlaps.
    pub(super) fn call(&mut self, scope: &Scope) -> Option<Step> {
        let known = self.rng.choice(0..self.routines.len());
        let known = known.filter(|&known| scope.times <= 4 * self.signatures[known].times);
        let wanted = match known {
            Some(known) if !self.one_in(4) => self.signatures[known].slots.clone(),
            _ => return Some(self.first_call(scope)),
        };
        let mut slots = Vec::new();
        for slot in wanted {
            slots.push(self.argument(scope, &slot, &slots)?);
        }
        Some(Step::Call {
            routine: known?,
            slots,
            params: self.bindings(),
        })
    }

    fn first_call(&mut self, scope: &Scope) -> Step {
        let (mut areas, mut slots) = (Vec::new(), Vec::new());
        for _ in 0..self.rng.usize(1..=4) {
            let len = self.pick(&[2, 8, 16, 16]);
            let kind = self.pick(&[Kind::Device, Kind::Device, Kind::Unknown]);
            let slot = Area {
                writable: len > 2,
                ..Area::new(Root::Local(slots.len()), len, kind)
            };
            if let Some(place) = self.argument(scope, &slot, &slots) {
                areas.push(slot);
                slots.push(place);
            }
        }
        let Scope { depth, times, .. } = *scope;
        let all = [&areas[..], &self.shared].concat();
        let body = self.block(Scope {
            areas: all,
            blanks: Vec::new(),
            depth,
            times,
        });
        self.routines.push(Routine {
            slots: areas.iter().map(|area| area.len).collect(),
            body: body.into_iter().flatten().collect(),
        });
        self.signatures.push(Signature {
            slots: areas,
            times,
        });
        Step::Call {
            routine: self.routines.len() - 1,
            slots,
            params: self.bindings(),
        }
    }

    fn argument(&mut self, scope: &Scope, slot: &Area, apart: &[Place]) -> Option<Place> {
        let wanted = |area: &Area| {
            let fits =
                area.kind == slot.kind || slot.kind == Kind::Unknown && area.kind != Kind::Shared;
            fits && (area.writable || !slot.writable)
        };
        let scale = if slot.kind == Kind::Unknown && self.one_in(3) {
            2
        } else {
            0
        };
        let area = scope.find(
            &mut self.rng,
            (slot.len + scale * PARAMS[0], 2),
            wanted,
            apart,
        )?;
        let start = Amount {
            base: area.start,
            scale,
            param: 0,
        };
        Some(Place {
            root: area.root,
            start,
            len: slot.len.into(),
        })
    }

    fn bindings(&mut self) -> [Option<Amount>; 3] {
        std::array::from_fn(|index| {
            let param = self.rng.usize(..=index);
            match self.rng.u8(..4) {
                0 => None,
                1 => Some(self.rng.usize(..=PARAMS[index]).into()),
                2 if index == 2 => Some(Amount {
                    base: 1,
                    scale: 3,
                    param: 1,
                }),
                _ => Some(Amount {
                    base: 0,
                    scale: 1,
                    param,
                }),
            }
        })
    }
}
