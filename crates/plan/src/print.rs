//! A plan as text for a person to read.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use crate::lower::variant;
use crate::plan::{Action, Driver, Guard, Helper, Node, Op, Plan, RegionKind};
use crate::problem::{Plain, counted};
use crate::program::{
    ARENA, CONTROL, EMITTED, EVERYTHING, Layout, MAILBOX, OriginId, RootKind, Span,
};
use crate::size::{Operator, Size};
use crate::step::{Arg, Mode, Operand, Step, Test, Work};

/// A longer list shows only this many nodes at its start and at its end, unless printed with `{:#}`.
const SHOWN: (usize, usize) = (12, 4);

pub(crate) struct Printer<'a> {
    pub layout: &'a Layout,
    pub plan: &'a Plan,
}

impl Plan {
    pub fn display<'a>(&'a self, layout: &'a Layout) -> impl Display + 'a {
        Printer { layout, plan: self }
    }
}

impl Display for Printer<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { layout, plan } = self;
        let (major, minor) = layout.target.driver;
        let heading = format!(
            "plan `{}` for {}, CUDA {major}.{minor}",
            layout.name, layout.target.name
        );
        writeln!(
            f,
            "{}: {}",
            Plain(&heading),
            counted(plan.segments.len(), "segment")
        )?;
        let temps = layout
            .roots
            .iter()
            .filter(|root| root.used && matches!(root.kind, RootKind::Temp { .. }));
        let apart = temps.fold(0_u64, |sum, root| sum.saturating_add(root.bytes));
        if apart > 0 {
            writeln!(
                f,
                "temporaries: {apart} bytes, in an arena of {}",
                layout.root(ARENA).bytes
            )?;
        }
        for (origin, reason) in &plan.reasons {
            let location = &layout.origins[*origin as usize].location;
            writeln!(f, "{} ({location}): {}", self.label(*origin), Plain(reason))?;
        }
        let mut plain = BTreeSet::new();
        plan.segments
            .iter()
            .for_each(|segment| self.without_prologue(&segment.nodes, &mut plain));
        plain
            .iter()
            .try_for_each(|reason| writeln!(f, "not overlapped: {}", Plain(reason)))?;
        self.actions(f, &plan.actions, 0)
    }
}

impl Printer<'_> {
    fn label(&self, origin: OriginId) -> Plain<'_> {
        Plain(self.layout.label(origin))
    }

    fn without_prologue(&self, nodes: &[Node], reasons: &mut BTreeSet<String>) {
        for node in nodes {
            node.bodies()
                .iter()
                .for_each(|body| self.without_prologue(body, reasons));
            let Op::Step(step) = &node.op else { continue };
            let Work::Launch { kernel, shape, .. } = &step.work else {
                continue;
            };
            let reason = match variant(self.layout, step) {
                _ if !self.layout.target.programmatic_edges() => {
                    "needs compute capability 9.0 and CUDA 12.3 for that"
                }
                Err(reason) => reason,
                Ok(_) if shape.cooperative => "is cooperative",
                Ok(variant) if !variant.waits => {
                    "reads through a cache that a wait does not refresh"
                }
                Ok(_) => continue,
            };
            reasons.insert(format!("`{}` {reason}", kernel.facts().name));
        }
    }

    /// What an action does, without what it holds.
    pub fn action(&self, action: &Action) -> String {
        let label = |origin: &OriginId| self.layout.label(*origin);
        match action {
            &Action::Launch(segment) => match self.plan.segments[segment].cuts.len() {
                0 => format!("launch segment {segment}"),
                cuts => format!("launch segment {segment}, in {} parts", cuts + 1),
            },
            Action::Wait(Some(segment)) => format!("wait for segment {segment}"),
            Action::Wait(None) => "wait for all that is queued".into(),
            Action::Host(origin, step) => format!("on the host: {}", self.step(*origin, step)),
            Action::Library(origin, step) => {
                format!("queue by itself: {}", self.step(*origin, step))
            }
            Action::Choose { origin, .. } => {
                format!("on the host: choose an arm of {}", label(origin))
            }
            Action::Repeat { origin, .. } => format!("on the host: repeat {}", label(origin)),
            Action::RunAhead {
                origin, segment, ..
            } => format!(
                "on the host: repeat {} as segment {segment}, one launch ahead",
                label(origin)
            ),
        }
    }

    fn actions(&self, f: &mut Formatter<'_>, actions: &[Action], indent: usize) -> fmt::Result {
        for action in actions {
            writeln!(f, "{:indent$}{}", "", Plain(&self.action(action)))?;
            match action {
                &Action::Launch(segment) | &Action::RunAhead { segment, .. } => {
                    self.nodes(f, &self.plan.segments[segment].nodes, indent + 2)?;
                }
                Action::Choose { arms, .. } => {
                    for (index, arm) in arms.iter().enumerate().filter(|(_, arm)| !arm.is_empty()) {
                        writeln!(f, "{:indent$}  on {index}", "")?;
                        self.actions(f, arm, indent + 4)?;
                    }
                }
                Action::Repeat { body, .. } => self.actions(f, body, indent + 2)?,
                Action::Wait(_) | Action::Host(..) | Action::Library(..) => {}
            }
        }
        Ok(())
    }

    fn nodes(&self, f: &mut Formatter<'_>, nodes: &[Node], indent: usize) -> fmt::Result {
        let mut hidden = 0;
        for (at, node) in nodes.iter().enumerate() {
            if !f.alternate()
                && at >= SHOWN.0
                && at + SHOWN.1 < nodes.len()
                && node.bodies().is_empty()
            {
                hidden += 1;
                continue;
            }
            if hidden > 0 {
                writeln!(
                    f,
                    "{:indent$}… {}",
                    "",
                    counted(std::mem::take(&mut hidden), "more node")
                )?;
            }
            let mut line = format!("{at}: {}", self.op(node));
            if !node.after.is_empty() {
                let edges: Vec<_> = node.after.iter().map(u32::to_string).collect();
                line += &format!(
                    "; {} {}",
                    if node.overlap.follows {
                        "overlaps"
                    } else {
                        "after"
                    },
                    edges.join(", ")
                );
            }
            if let Some(guard) = &node.guard {
                line += &format!("; {}", self.guard(guard));
            }
            if node.stamp.is_some() && node.op.mark().is_none() {
                line += "; reads the clock";
            }
            writeln!(f, "{:indent$}{}", "", Plain(&line))?;
            for (index, body) in node
                .bodies()
                .iter()
                .enumerate()
                .filter(|(_, body)| !body.is_empty())
            {
                if node.bodies().len() > 1 {
                    writeln!(f, "{:indent$}  on {index}", "")?;
                }
                self.nodes(f, body, indent + 4)?;
            }
        }
        Ok(())
    }

    pub fn op(&self, node: &Node) -> String {
        let label = self.layout.label(node.origin);
        match &node.op {
            Op::Step(step) => self.step(node.origin, step),
            Op::Native(step) => self.step(node.origin, step) + " as a node of the driver's",
            Op::Helper(helper) if matches!(**helper, Helper::Nothing) && node.guard.is_none() => {
                format!("pad {label}")
            }
            Op::Helper(helper) => self.helper(label, helper),
            Op::Library(library) => match &library.part {
                Some(part) => format!("node {} of {label}", part.start),
                None => self.step(node.origin, &library.step) + " as a library's nodes",
            },
            Op::Join => "join".into(),
            Op::Region(region) => {
                let kind = match region.kind {
                    RegionKind::If => "an if",
                    RegionKind::Switch => "a switch",
                    RegionKind::While => "a while",
                };
                let Driver::Device(setter) = &region.driver else {
                    return label.into();
                };
                format!("{}, then {kind} node", self.helper(label, setter))
            }
        }
    }

    fn helper(&self, label: &str, helper: &Helper) -> String {
        match helper {
            Helper::Nothing => format!("test {label}"),
            Helper::Decide(guard, _) => format!("decide {label} ({})", self.guard(guard)),
            Helper::Select(span, ..) => format!("decide {label} by {}", self.span(span)),
            Helper::Latch(latch) if latch.copies == 0 => format!("start {label}"),
            Helper::Latch(latch) => {
                format!("count up to {} of {label}", counted(latch.copies, "trip"))
            }
            Helper::Rotate { ring, .. } => {
                format!(
                    "settle {}",
                    ring.iter()
                        .map(|span| self.span(span))
                        .collect::<Vec<_>>()
                        .join(", ")
                )
            }
            Helper::Finish { .. } => format!("write the results of {label}"),
            Helper::Signal { flush: true } => "signal the host".into(),
            Helper::Signal { flush: false } => "signal the host, which has nothing to read".into(),
            Helper::Mark(mark) => {
                format!("{} timing {label}", if mark.end { "stop" } else { "start" })
            }
            Helper::Collect(intervals) => format!("collect {}", counted(intervals.len(), "timing")),
            Helper::Trip { begins: true } => format!("begin a trip of {label}"),
            Helper::Trip { begins: false } => format!("leave {label}"),
            Helper::Tally(..) => format!("note the trips of {label}"),
        }
    }

    fn step(&self, origin: OriginId, step: &Step<Span>) -> String {
        let label = self.layout.label(origin);
        let access = |span: &Span, mode| {
            let verb = match mode {
                _ if span.root == EVERYTHING => "touch",
                Mode::Read | Mode::Carry => "read",
                Mode::Write => "write",
                Mode::Update => "update",
            };
            format!("{verb} {}", self.span(span))
        };
        let scalars = step.args().iter().filter_map(|arg| {
            if let Arg::Scalar(operand) = arg {
                Some(operand)
            } else {
                None
            }
        });
        let fill = if let Work::Fill { value, .. } = &step.work {
            Some(value)
        } else {
            None
        };
        let accesses = step
            .accesses()
            .filter(|a| a.at.root != EMITTED)
            .map(|a| access(&a.at, a.mode));
        let parts: Vec<_> = accesses
            .chain(scalars.chain(fill).map(|operand| self.operand(operand)))
            .collect();
        let shape = match &step.work {
            Work::Launch { shape, .. } => format!(
                "<<<{}, {}>>>",
                self.sides(&shape.grid),
                self.sides(&shape.block)
            ),
            Work::Copy { to, .. } if to.at.root == MAILBOX => ": copy to the host".into(),
            Work::Copy { from, .. } if from.at.root == MAILBOX => ": copy back".into(),
            _ => String::new(),
        };
        format!("{label}{shape}({})", parts.join(", "))
    }

    fn sides(&self, sides: &[Size; 3]) -> String {
        let used = sides
            .iter()
            .rposition(|side| *side != Size::ONE)
            .unwrap_or(0);
        sides[..=used]
            .iter()
            .map(|side| self.size(side))
            .collect::<Vec<_>>()
            .join("×")
    }

    pub fn guard(&self, guard: &Guard) -> String {
        let tests: Vec<_> = guard
            .gate
            .iter()
            .map(|gate| self.span(gate))
            .chain(guard.test.iter().map(|test| self.test(test)))
            .collect();
        let store = guard
            .store
            .as_ref()
            .map_or(String::new(), |flag| format!(", sets {}", self.span(flag)));
        format!(
            "if {}{store}",
            if tests.is_empty() {
                "true".into()
            } else {
                tests.join(" and ")
            }
        )
    }

    fn test(&self, test: &Test<Span>) -> String {
        let not = if test.negated { "not " } else { "" };
        format!(
            "{not}{} {} {}",
            self.span(&test.at),
            test.comparison.symbol(),
            self.operand(&test.operand)
        )
    }

    fn operand(&self, operand: &Operand) -> String {
        match operand {
            Operand::Value(value) => value.to_string(),
            &Operand::Param(index, _) => self.size(&Size::Param(index)),
            Operand::Size(size, _) => self.size(size),
        }
    }

    fn size(&self, size: &Size) -> String {
        match size {
            Size::Const(value) => value.to_string(),
            &Size::Param(index) => self.layout.params[index as usize].0.name.to_string(),
            Size::Invalid => "?".into(),
            Size::Apply(a) => {
                let (left, right) = (self.size(&a.left), self.size(&a.right));
                match a.operator {
                    Operator::Add => format!("({left} + {right})"),
                    Operator::Sub => format!("({left} - {right})"),
                    Operator::Mul => format!("{left}*{right}"),
                    Operator::DivCeil => format!("ceil({left} / {right})"),
                    Operator::Min => format!("min({left}, {right})"),
                }
            }
        }
    }

    /// A part of a root is given by its offset and length in bytes.
    fn span(&self, span: &Span) -> String {
        let root = self.layout.root(span.root);
        match span.root {
            CONTROL => format!("#{}", span.hull.start),
            MAILBOX => format!("host#{}", span.hull.start),
            _ if span.offset == Size::ZERO && span.hull.end == root.bytes => root.name.to_string(),
            _ => format!(
                "{}[{}; {}]",
                root.name,
                self.size(&span.offset),
                self.size(&span.bytes)
            ),
        }
    }
}
