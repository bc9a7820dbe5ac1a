//! A graph as it was written: a flat list of entries, not yet checked.
//!
//! Regions are begin and end marks in that list and a call holds a snapshot of the called graph, so
//! building never recurses and no cycle can form.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::diagnostic::{Diagnostic, Location};
use crate::limits;
use crate::size::{Operator, ParamId, Size};
use crate::steering::{Junction, SteeringNeeds};
use crate::step::{Access, Operand, Step, Test};
use crate::target::Memory;
use crate::value::{Comparison, Type, Value};

/// An identity that no other graph, buffer, temporary, parameter, token or loop has.
pub fn fresh_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// What a view is a part of.
#[derive(Clone, Debug)]
pub enum Base {
    Buffer(Arc<dyn Memory>),
    /// A temporary, a slot or a loop's trip index: whatever has this identity where it is used.
    Local(u64),
    Token(u64),
}

/// A range of bytes, made of whole elements.
#[derive(Clone, Debug)]
pub struct View {
    pub base: Base,
    pub offset: Size,
    pub bytes: Size,
    pub element: u32,
    pub align: u32,
    /// The slicings that led here and could not be seen to be in bounds at once.
    pub slicings: Option<Arc<Slicing>>,
}

/// The elements `start..end` were taken from `of`.
#[derive(Debug)]
pub struct Slicing {
    pub start: Size,
    pub end: Size,
    pub of: View,
    depth: u32,
}

impl View {
    pub fn whole(base: Base, bytes: Size, element: u32, align: u32) -> Self {
        Self {
            base,
            offset: Size::ZERO,
            bytes,
            element,
            align,
            slicings: None,
        }
    }

    /// The number of elements.
    pub fn elements(&self) -> Size {
        use Operator::{DivCeil, Mul};
        let element = Size::of(self.element.max(1));
        match &self.bytes {
            Size::Apply(a) if a.operator == Mul && a.right == element => a.left.clone(),
            bytes => bytes.apply(DivCeil, &element),
        }
    }

    pub fn slice(&self, start: Size, end: Size) -> Self {
        let mut part = self.clone();
        part.offset = self.offset.plus(&start.times(self.element));
        part.bytes = end.minus(&start).times(self.element);
        let known = (start.constant(), end.constant(), self.elements().constant());
        if !matches!(known, (Some(start), Some(end), Some(len)) if 0 <= start && start <= end && end <= len)
        {
            match self.slicings.as_ref().map_or(0, |slicing| slicing.depth) + 1 {
                depth if depth > limits::EXPRESSION => part.offset = Size::Invalid,
                depth => {
                    part.slicings = Some(Arc::new(Slicing {
                        start,
                        end,
                        of: self.clone(),
                        depth,
                    }))
                }
            }
        }
        part
    }
}

#[derive(Clone, Debug)]
pub struct Param {
    pub id: ParamId,
    pub name: Arc<str>,
    pub location: Location,
    pub ty: Type,
    pub range: Option<(Value, Value)>,
    pub initial: Option<Value>,
}

impl Param {
    /// Refuses a value of another type or out of range.
    pub fn admit(&self, value: Value) -> Result<(), Diagnostic> {
        let Self { name, ty, .. } = self;
        match self.range {
            _ if value.ty != *ty => Err(Diagnostic::new(
                format!(
                    "parameter `{name}` is {}, but {value} is {}",
                    ty.with_article(),
                    value.ty.with_article()
                ),
                format!("pass {}", ty.with_article()),
            )),
            Some((least, most)) if !value.within((least, most)) => Err(Diagnostic::new(
                format!("parameter `{name}` cannot be {value}: its range is {least}..={most}"),
                "choose a value in that range, or declare the parameter with a wider one",
            )),
            _ => Ok(()),
        }
    }

    /// The least and the greatest value of an integer parameter.
    pub fn bounds(&self) -> (i128, i128) {
        self.range.map_or(self.ty.range(), |(least, most)| {
            (least.as_integer(), most.as_integer())
        })
    }
}

/// A buffer that the caller of the graph, or the owner of the executable, supplies.
#[derive(Clone, Debug)]
pub struct Slot {
    pub id: u64,
    pub name: Arc<str>,
    pub location: Location,
    pub bytes: Size,
}

#[derive(Clone, Debug)]
pub enum Binding {
    Slot { slot: View, to: View },
    Param { param: ParamId, to: Operand },
}

#[derive(Clone, Debug)]
pub enum Condition {
    Test(Test<View>),
    /// A host step whose result decides.
    Host(Arc<str>, Step<View>),
    /// Compares two elements of this type.
    Elements(Box<[View; 2]>, Comparison, Type),
    Not(Arc<Condition>),
    /// With the number of operations in all.
    Join(Junction, Arc<[Condition; 2]>, u32),
    /// It has passed [`limits::EXPRESSION`].
    TooLarge,
}

impl Condition {
    #[must_use]
    pub fn negated(self) -> Self {
        match self {
            Self::Not(inner) => Arc::unwrap_or_clone(inner),
            other => Self::Not(other.into()),
        }
    }

    #[must_use]
    pub fn join(self, junction: Junction, other: Self) -> Self {
        match self.operations() + other.operations() + 1 {
            operations if operations > limits::EXPRESSION => Self::TooLarge,
            operations => Self::Join(junction, [self, other].into(), operations),
        }
    }

    /// The launches that it takes to work it out.
    fn operations(&self) -> u32 {
        match self {
            Self::Test(_) | Self::Host(..) => 0,
            Self::Elements(..) => 1,
            Self::Not(inner) => inner.operations(),
            Self::Join(.., operations) => *operations,
            Self::TooLarge => limits::EXPRESSION,
        }
    }
}

/// A number that is read from an element when its step begins, divided and rounded up.
#[derive(Clone, Debug)]
pub struct DeviceSize {
    pub element: View,
    pub ty: Type,
    /// The most that the element may hold.
    pub most: Size,
    pub divisor: Size,
}

impl DeviceSize {
    pub fn greatest(&self) -> Size {
        self.most.apply(Operator::DivCeil, &self.divisor)
    }
}

#[derive(Clone, Debug)]
pub enum Selector {
    Element(View, Type),
    Host(Arc<str>, Step<View>),
}

#[derive(Clone, Debug, Default)]
pub struct Loop {
    pub condition: Option<Condition>,
    /// The first trip runs whatever the condition says.
    pub test_last: bool,
    pub limit: Option<Size>,
    pub expected: Option<u64>,
    pub rotations: Vec<Vec<View>>,
    pub count_into: Option<View>,
    pub hit_limit_into: Option<View>,
    /// Its number of trips, if the device holds that. The limit is then at most its greatest.
    pub trips: Option<DeviceSize>,
    /// Its body has a [`Item::Break`].
    pub breaks: bool,
}

#[derive(Clone, Debug)]
pub enum Region {
    If(Condition),
    Switch(Selector),
    /// With the identity of its trip index.
    Loop(Box<Loop>, u64),
    Timed,
}

impl Region {
    /// The launches of ours that work out its condition or its number of trips.
    pub(crate) fn operations(&self) -> u32 {
        match self {
            Self::If(condition) => condition.operations(),
            Self::Loop(spec, _) => {
                spec.condition.as_ref().map_or(0, Condition::operations)
                    + 2 * u32::from(spec.trips.is_some())
            }
            Self::Switch(_) | Self::Timed => 0,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Item {
    Step(Step<View>),
    Temp {
        id: u64,
        bytes: Size,
    },
    Begin(Box<Region>),
    NextArm,
    End,
    /// Leaves the innermost loop.
    Break,
    Call {
        graph: Arc<Description>,
        bindings: Vec<Binding>,
    },
    Mistake(Diagnostic),
}

impl Item {
    /// The loop that it begins, and the identity of its trip index.
    fn as_loop(&self) -> Option<(&Loop, u64)> {
        match self {
            Self::Begin(region) => match &**region {
                Region::Loop(spec, trip) => Some((spec, *trip)),
                _ => None,
            },
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub label: Option<Arc<str>>,
    pub location: Location,
    pub item: Item,
    /// Access was declared for it though it is no step.
    pub stray_access: bool,
    /// For a launch whose shape has the greatest grid: the blocks that run in the first dimension.
    pub grid: Option<Box<DeviceSize>>,
}

impl Entry {
    pub fn new(location: Location, item: Item) -> Self {
        Self {
            label: None,
            location,
            item,
            stray_access: false,
            grid: None,
        }
    }

    /// Declares an access that is not through an argument.
    pub fn declare(&mut self, access: Access<View>) {
        match &mut self.item {
            Item::Step(step) => step.declare(access),
            _ => self.stray_access = true,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Description {
    pub id: u64,
    pub name: Arc<str>,
    pub location: Location,
    pub params: Vec<Param>,
    pub slots: Vec<Slot>,
    pub needs: SteeringNeeds,
    entries: Vec<Entry>,
    /// The entries that began the regions still open.
    open: Vec<usize>,
    /// The entry that [`push`](Self::push) returned last, of those that are steps, regions or calls.
    last: Option<usize>,
    /// Entries and nesting, with calls expanded.
    size: u64,
    depth: u32,
    /// The entry that passed a limit. Nothing is kept after it.
    refused: Option<Entry>,
}

impl Description {
    pub fn new(name: Arc<str>, location: Location) -> Self {
        Self {
            id: fresh_id(),
            name,
            location,
            params: Vec::new(),
            slots: Vec::new(),
            needs: SteeringNeeds::default(),
            entries: Vec::new(),
            open: Vec::new(),
            last: None,
            size: 0,
            depth: 0,
            refused: None,
        }
    }

    /// Appends an entry and returns it, or for an end its beginning; or nothing once the graph has
    /// passed a limit.
    pub fn push(&mut self, mut entry: Entry) -> Option<&mut Entry> {
        if self.refused.is_some() {
            return None;
        }
        let (size, depth) = match &entry.item {
            Item::Call { graph, .. } => (graph.size + 1, graph.depth + 1),
            Item::Begin(region) => (1 + u64::from(region.operations()), 1),
            Item::End | Item::Temp { .. } => (0, 0),
            _ => (1, 0),
        };
        self.size += size;
        self.depth = self.depth.max(self.open.len() as u32 + depth);
        if let Some(diagnostic) = self.past_limit(&entry.item) {
            self.refused = Some(Entry {
                item: Item::Mistake(diagnostic),
                ..entry
            });
            return None;
        }
        self.needs.add(&entry);
        let mut at = self.entries.len();
        match entry.item {
            Item::Begin(_) => self.open.push(at),
            Item::NextArm | Item::End if self.open.is_empty() => {
                let help = "begin a region first, or remove this call";
                entry.item = Item::Mistake(Diagnostic::new("no region is open here", help));
            }
            Item::End => at = self.open.pop()?,
            Item::Break => {
                let begin = self.innermost_loop().map(|at| &mut self.entries[at].item);
                if let Some(Item::Begin(region)) = begin
                    && let Region::Loop(spec, _) = &mut **region
                {
                    spec.breaks = true;
                } else {
                    entry.item = Item::Mistake(Diagnostic::new(
                        "this break is in no loop of its own graph",
                        "put it in a loop's body; a called graph cannot leave a loop of its caller",
                    ));
                }
            }
            _ => {}
        }
        if !matches!(entry.item, Item::Temp { .. } | Item::NextArm) {
            self.last = Some(at);
        }
        self.entries.push(entry);
        self.entries.get_mut(at)
    }

    /// The step or call that was added last, or the region that was begun or ended last.
    pub fn last(&mut self) -> Option<&mut Entry> {
        self.entries.get_mut(self.last?)
    }

    /// Whether there is a [`last`](Self::last).
    pub fn has_steps(&self) -> bool {
        self.last.is_some()
    }

    /// Calls `change` for each step, including those of the graphs that this one calls.
    pub fn change_steps(&mut self, change: &impl Fn(&mut Step<View>)) {
        for entry in &mut self.entries {
            match &mut entry.item {
                Item::Step(step) => change(step),
                Item::Call { graph, .. } => Arc::make_mut(graph).change_steps(change),
                _ => {}
            }
        }
    }

    fn past_limit(&self, item: &Item) -> Option<Diagnostic> {
        if let Item::Call { graph, .. } = item
            && let Some(Entry {
                item: Item::Mistake(diagnostic),
                ..
            }) = &graph.refused
        {
            Some(diagnostic.clone())
        } else if self.depth > limits::DEPTH {
            let (depth, limit) = (self.depth, limits::DEPTH);
            Some(Diagnostic::new(
                format!("regions and calls are nested {depth} deep; the limit is {limit}"),
                "flatten the nesting, or write a chain of else-ifs as one switch",
            ))
        } else {
            (self.size > limits::STEPS).then(|| too_many_steps(self.size))
        }
    }

    /// The entries; for a graph past a limit, only the mistake that says so.
    pub fn entries(&self) -> &[Entry] {
        self.refused
            .as_ref()
            .map_or(&self.entries, std::slice::from_ref)
    }

    /// The entry that began the innermost open loop.
    fn innermost_loop(&self) -> Option<usize> {
        let is_loop = |at: &usize| self.entries[*at].item.as_loop().is_some();
        self.open.iter().copied().rfind(is_loop)
    }

    /// The identity of the innermost open loop's trip index.
    pub fn trip_index(&self) -> Option<u64> {
        Some(self.entries[self.innermost_loop()?].item.as_loop()?.1)
    }
}

pub(crate) fn too_many_steps(steps: u64) -> Diagnostic {
    Diagnostic::new(
        format!(
            "the graph expands to at least {steps} steps; the limit is {}",
            limits::STEPS
        ),
        "write repeated steps as a loop, or cut the work into several graphs",
    )
}
