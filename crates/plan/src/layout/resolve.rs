//! Turns the names in a description into spans, sizes and operands of the layout.
//!
//! Each function returns `None` only after it has reported why.

use smallvec::SmallVec;

use super::inline::{Inliner, Local};
use crate::check::Check;
use crate::describe::{Base, View};
use crate::limits;
use crate::program::{CONTROL, RootKind, Span, control};
use crate::size::{ParamId, Size};
use crate::step::{Access, Arg, Mode, Operand};
use crate::value::Type;

impl Inliner<'_> {
    fn param(&mut self, id: ParamId) -> Option<Operand> {
        let found = self.params.get(&id).cloned();
        if found.is_none() {
            self.refuse(
                "this parameter belongs to another graph",
                "declare it in this graph, and bind it in the call",
            );
        }
        found
    }

    pub fn size(&mut self, size: &Size) -> Option<Size> {
        if let Size::Const(_) = size {
            return Some(size.clone());
        }
        let mut reported = false;
        let size = size.substitute(&mut |id| match self.param(id) {
            Some(Operand::Value(value)) if !value.ty.is_float() => Size::of(value.as_integer()),
            Some(Operand::Param(index, ty)) if !ty.is_float() => Size::Param(index),
            Some(Operand::Size(size, _)) => size,
            other => {
                if other.is_some() {
                    self.refuse(
                        "a size is made from a float parameter",
                        "use an integer parameter",
                    );
                }
                reported = true;
                Size::Invalid
            }
        });
        if reported { None } else { self.bounded(size) }
    }

    fn bounded(&mut self, size: Size) -> Option<Size> {
        if self.layout.bounds(&size).is_some() {
            return Some(size);
        }
        self.refuse(
            format!(
                "a size can pass {}, divide by zero, or has more than {} operations",
                i64::MAX,
                limits::EXPRESSION
            ),
            "check the arithmetic, and give each parameter in it a range with `param_in`",
        );
        None
    }

    pub fn operand(&mut self, operand: &Operand) -> Option<Operand> {
        match operand {
            Operand::Value(_) => Some(operand.clone()),
            Operand::Param(id, _) => self.param(*id),
            Operand::Size(size, ty) => {
                let size = self.size(size)?;
                self.check(Check::Fits {
                    size: size.clone(),
                    ty: *ty,
                })
                .then_some(Operand::Size(size, *ty))
            }
        }
    }

    pub fn other_device(&mut self, what: &str) {
        self.refuse(
            format!(
                "{what} belongs to another device than {}",
                self.layout.target.name
            ),
            "make buffers and modules on the device that the graph is compiled for",
        );
    }

    /// All of what a view is a part of.
    fn base(&mut self, base: &Base) -> Option<Span> {
        match base {
            Base::Buffer(part) => {
                let whole = self.provided.aliases.get(&part.facts().id).cloned();
                let (memory, offset) = whole.unwrap_or_else(|| (part.clone(), 0));
                let facts = memory.facts();
                let root = self.known.get(&facts.id).copied().unwrap_or_else(|| {
                    self.buffers += 1;
                    let name = facts
                        .name
                        .get()
                        .cloned()
                        .unwrap_or_else(|| format!("buffer {}", self.buffers));
                    let root =
                        self.root(name.into(), RootKind::Buffer(memory.clone()), facts.bytes);
                    self.known.insert(facts.id, root);
                    root
                });
                if facts.device != self.layout.target.device {
                    self.other_device(&format!("`{}`", self.layout.root(root).name));
                    return None;
                }
                Some(Span::fixed(root, offset, part.facts().bytes))
            }
            Base::Token(id) => {
                let root = self.known.get(id).copied().unwrap_or_else(|| {
                    self.root(
                        if *id == 0 { "library state" } else { "token" }.into(),
                        RootKind::Token,
                        1,
                    )
                });
                self.known.insert(*id, root);
                Some(Span::token(root))
            }
            Base::Local(id) => match self.locals.get(id) {
                Some(Local::Span(span)) => Some(span.clone()),
                Some(&Local::Trip(id)) => {
                    let known = self.layout.loops[id].indices;
                    let offset = known.unwrap_or_else(|| {
                        self.reserve(CONTROL, 8 * u64::from(control::COPIES), 8)
                    });
                    self.layout.loops[id].indices = Some(offset);
                    Some(Span::fixed(CONTROL, offset, 8))
                }
                Some(Local::Broken) => None,
                None => {
                    self.refuse(
                        "a temporary, slot or trip index is used outside the region or graph that declares it",
                        "declare it further out, or pass it in through a slot",
                    );
                    None
                }
            },
        }
    }

    /// The span of a view, checked to be in bounds and made of whole elements.
    pub fn locate(&mut self, view: &View) -> Option<Span> {
        if view.element == 0 || u64::from(view.align) > limits::ALIGN {
            self.refuse(
                format!(
                    "elements of {} bytes, aligned to {}, cannot be used",
                    view.element, view.align
                ),
                format!(
                    "use a type that is not empty and is aligned to at most {}",
                    limits::ALIGN
                ),
            );
            return None;
        }
        let base = self.base(&view.base)?;
        let slicings: Vec<_> = std::iter::successors(view.slicings.as_deref(), |slicing| {
            slicing.of.slicings.as_deref()
        })
        .collect();
        let mut outer = base.hull.clone();
        for slicing in slicings.into_iter().rev() {
            let (start, end, len) = (
                self.size(&slicing.start)?,
                self.size(&slicing.end)?,
                self.size(&slicing.of.elements())?,
            );
            if !self.check(Check::InBounds {
                root: base.root,
                start,
                end,
                len,
            }) {
                return None;
            }
            outer = self.part(&base, &slicing.of, outer)?.hull;
        }
        let span = self.part(&base, view, outer)?;
        let whole = Check::Whole {
            span: span.clone(),
            element: view.element,
            align: view.align,
        };
        self.check(whole).then_some(span)
    }

    /// The span of a view of `base` that the checks keep within `outer`.
    fn part(&mut self, base: &Span, view: &View, outer: std::ops::Range<u64>) -> Option<Span> {
        let offset = base.offset.plus(&self.size(&view.offset)?);
        let bytes = self.size(&view.bytes)?;
        let end = self.bounded(offset.plus(&bytes))?;
        let clamp = |at: i64| (at.max(0) as u64).clamp(outer.start, outer.end);
        let start = clamp(self.layout.bounds(&offset).map_or(0, |(least, _)| least));
        let hull = start..clamp(self.layout.max_value(&end)).max(start);
        Some(Span {
            root: base.root,
            offset,
            bytes,
            hull,
        })
    }

    /// [`locate`](Self::locate) for memory that a step or region touches.
    pub fn touch(&mut self, view: &View, mode: Mode) -> Option<Span> {
        let span = self.locate(view)?;
        if span.root == CONTROL && mode.writes() {
            self.refuse(
                "a trip index cannot be written",
                "pass it with `read`, or copy it to a temporary",
            );
            return None;
        }
        let align = u64::from(view.align);
        let mut places = SmallVec::<[_; 4]>::from_slice(&[(span.root, 0)]);
        // A loop moves the span to the same place in each other member of a rotation.
        for rotation in self.rotations.clone().iter().rev() {
            let Some(member) = rotation.iter().find(|member| member.overlaps(&span)) else {
                continue;
            };
            if span.hull.start < member.hull.start || member.hull.end < span.hull.end {
                let (name, ours, theirs) =
                    (&self.layout.root(span.root).name, &span.hull, &member.hull);
                self.refuse(
                    format!("bytes {ours:?} of `{name}` lie partly outside its rotating bytes {theirs:?}"),
                    "inside the loop, use a range that lies within one rotating buffer",
                );
                return None;
            }
            places.extend(
                rotation
                    .iter()
                    .map(|other| (other.root, other.hull.start.abs_diff(member.hull.start))),
            );
        }
        for (root, shift) in places {
            let root = &mut self.layout.roots[root];
            (root.used, root.align) = (true, root.align.max(align));
            root.written |= mode.writes();
            if shift % align != 0
                || matches!(&root.kind, RootKind::Buffer(memory) if memory.facts().align < align)
            {
                let message = format!(
                    "`{}` is not aligned to the {align} bytes that this element needs",
                    root.name
                );
                self.refuse(message, "use a smaller element type, or align the memory");
            }
        }
        Some(span)
    }

    pub fn access(&mut self, access: &Access<View>) -> Option<Access<Span>> {
        Some(Access::new(
            self.touch(&access.at, access.mode)?,
            access.mode,
        ))
    }

    /// An access that is not through an argument, so that its address cannot be changed.
    pub fn indirect(&mut self, access: &Access<View>) -> Option<Access<Span>> {
        let access = self.access(access)?;
        if access.at.root == CONTROL
            || self
                .rotations
                .iter()
                .flatten()
                .any(|member| member.overlaps(&access.at))
        {
            self.refuse(
                "a rotating buffer or a trip index has another address on each trip, so a step must get it as an argument",
                "pass it as an argument, or inside a built one. Make a C++ lambda that holds its \
                 address inside a capture: `g.capture(\"step\", kg::update(x), \
                 [=](cudaStream_t stream, float* x) { /* launch it on the stream */ })`",
            );
        }
        Some(access)
    }

    /// The one element that a region reads or writes.
    pub fn element(&mut self, view: &View, ty: Type, mode: Mode) -> Option<Span> {
        let view = View {
            element: 1,
            align: ty.bytes.into(),
            ..view.clone()
        };
        let span = self.touch(&view, mode)?;
        self.layout.roots[span.root].tested |= mode == Mode::Read;
        self.check(Check::OneElement {
            span: span.clone(),
            ty,
        })
        .then_some(span)
    }

    /// The arguments that have no diagnostic.
    pub fn args(&mut self, args: &[Arg<View>]) -> Vec<Arg<Span>> {
        let mut resolved = Vec::with_capacity(args.len());
        resolved.extend(args.iter().filter_map(|arg| match arg {
            Arg::Scalar(operand) => self.operand(operand).map(Arg::Scalar),
            Arg::Bytes(bytes) => Some(Arg::Bytes(bytes.clone())),
            Arg::Derived(derived) => Some(Arg::Derived(derived.clone())),
            Arg::Pointer(access) => self.access(access).map(Arg::Pointer),
            Arg::Built { bytes, uses, build } => {
                let uses = uses
                    .iter()
                    .filter_map(|access| self.access(access))
                    .collect();
                Some(Arg::Built {
                    bytes: *bytes,
                    uses,
                    build: build.clone(),
                })
            }
        }));
        resolved
    }

    pub fn same_bytes(&mut self, what: &'static str, spans: [&Span; 2]) {
        if spans[0].bytes != spans[1].bytes {
            let sides =
                spans.map(|span| (self.layout.root(span.root).name.clone(), span.bytes.clone()));
            self.check(Check::SameBytes { what, sides });
        }
    }

    pub fn disjoint(&mut self, what: &'static str, spans: [&Span; 2]) {
        if spans[0].overlaps(spans[1]) {
            self.check(Check::Disjoint {
                what,
                spans: spans.map(Span::clone),
            });
        }
    }
}
