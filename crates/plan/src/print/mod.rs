//! A plan as text for a person to read.

mod codes;
mod dot;
mod fusion;
mod nodes;
mod operands;
mod reasons;
mod stages;

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

pub use self::codes::{CodedDecision, HOST_DRIVEN};
use crate::diagnostic::{Plain, counted};
use crate::features::Feature;
use crate::ids::OriginId;
use crate::ir::{Action, NodeList, Op, Plan, PlannedCapture};
use crate::pass::Context;
use crate::program::{ARENA, RootKind, Span};
use crate::reason::{Decisions, NeedsHost, NoVariant, NotLifted};
use crate::step::{Launch, LaunchSource};

/// A longer list shows only this many nodes at its start and at its end, unless printed with `{:#}`.
const SHOWN: (usize, usize) = (12, 4);

#[derive(Clone, Copy)]
struct Printer<'a> {
    cx: Context<'a>,
    /// The plan, once there is one.
    plan: Option<&'a Plan>,
}

struct PlanText<'a>(Context<'a>, &'a Plan);

/// What follows "since" in a sentence that says that the host drives a region.
pub(crate) fn needs_host(cx: Context<'_>, why: &NeedsHost) -> String {
    Printer { cx, plan: None }.needs_host(why)
}

impl Plan {
    /// The reason for the form of each region, and then the actions and the nodes.
    pub fn display<'a>(&'a self, cx: Context<'a>) -> impl Display + 'a {
        PlanText(cx, self)
    }
}

impl Display for PlanText<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(cx, plan) = *self;
        let (layout, printer) = (
            cx.layout,
            Printer {
                cx,
                plan: Some(plan),
            },
        );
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
        for warning in layout.warnings.iter().chain(&cx.facts.warnings) {
            let message = format!("{} ({})", warning.diagnostic.message, warning.location);
            writeln!(f, "warning: {}", Plain(&message))?;
        }
        printer.temporaries(f)?;
        if let Some(costs) = cx.facts.costs {
            writeln!(
                f,
                "measured: a launch takes {:.2} µs here, a round {:.1} µs, and 1,000 skipped blocks {:.2} µs",
                costs.launch,
                costs.round,
                1e3 * costs.block
            )?;
        }
        for measurement in &cx.facts.measurements {
            writeln!(f, "measured: {measurement}")?;
        }
        printer.decisions(f, &plan.decisions, true)?;
        let mut reasons = BTreeSet::new();
        plan.each_node(&mut |node| {
            if let Op::Launch(launch) = &node.op {
                reasons.extend(printer.why_not_overlapped(launch));
            }
        });
        for capture in plan
            .captures
            .iter()
            .filter(|_| layout.uses_dependent_launch())
        {
            reasons.extend(printer.why_cloned(capture));
        }
        for reason in reasons {
            writeln!(f, "not overlapped: {}", Plain(&reason))?;
        }
        match cx.facts.strategy.fusion {
            true => printer.obstacles(f, &plan.fusion.obstacles)?,
            false => printer.obstacles(f, &cx.facts.fusion_obstacles)?,
        }
        printer.actions(f, plan, &plan.actions, 0)
    }
}

impl Printer<'_> {
    fn label(&self, origin: OriginId) -> &str {
        self.cx.layout.label(origin)
    }

    fn temporaries(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let layout = self.cx.layout;
        let temps = layout
            .roots
            .iter()
            .filter(|root| root.used && matches!(root.kind, RootKind::Temp { .. }));
        match temps.fold(0_u64, |sum, root| sum.saturating_add(root.bytes)) {
            0 => Ok(()),
            apart => writeln!(
                f,
                "temporaries: {apart} bytes, in an arena of {}",
                layout.root(ARENA).bytes
            ),
        }
    }

    /// A line for each decision, in the order in which the regions and steps were written.
    fn decisions(
        &self,
        f: &mut Formatter<'_>,
        decisions: &Decisions,
        with_locations: bool,
    ) -> fmt::Result {
        for CodedDecision { origin, text, .. } in decisions.coded(self.cx) {
            write!(f, "{}", Plain(self.label(origin)))?;
            if with_locations {
                write!(f, " ({})", self.cx.layout.origins[origin].location)?;
            }
            writeln!(f, ": {}", Plain(&text))?;
        }
        Ok(())
    }

    fn why_not_overlapped(&self, launch: &Launch<Span>) -> Option<String> {
        let kernel = launch.kernel.facts();
        let reason = match (self.cx.variant(launch), &kernel.wait) {
            _ if !self.cx.layout.target.has(Feature::ProgrammaticEdges) => {
                format!(
                    "needs compute capability 9.0 and {} for that",
                    reasons::Cuda(Feature::ProgrammaticEdges)
                )
            }
            (Err(reason), _) => reason.to_string(),
            _ if launch.shape.cooperative => "is cooperative".into(),
            (_, Err(reason)) => format!("cannot wait for the kernel before it: {reason}"),
            _ if !self.cx.facts.strategy.dependent_launch => "runs no faster with a wait".into(),
            (Ok(_), Ok(())) => return None,
        };
        Some(match launch.source {
            LaunchSource::Fused(_) => format!("a fused kernel {reason}"),
            _ => format!("`{}` {reason}", nodes::shortened(&kernel.name)),
        })
    }

    /// Why a capture's kernels run as they are, if something can be done about it.
    fn why_cloned(&self, capture: &PlannedCapture) -> Option<String> {
        let library = self.cx.facts.library(capture.origin)?;
        let is_telling =
            |why: &&NoVariant| !matches!(why, NoVariant::NoPtx | NoVariant::NotAKernel);
        let mut nodes =
            (library.first.launches.as_ref()?.iter()).zip(&library.first.nodes.as_ref()?.nodes);
        let of_node = nodes.find_map(|(launch, node)| {
            let why = launch.as_ref().err().filter(is_telling)?;
            Some(NotLifted::Node(node.work.name().into(), why.clone()))
        });
        let of_step = library.launches.clone().err();
        let why = of_node
            .or(of_step.filter(|it| matches!(it, NotLifted::NotAChain | NotLifted::Varies)))?;
        Some(format!(
            "`{}` is a library's work{why}",
            self.label(capture.origin)
        ))
    }

    /// What an action does, without what it holds.
    fn action(&self, plan: &Plan, action: &Action) -> String {
        match action {
            &Action::Launch(segment) => match plan.segments[segment].parts.len() {
                1 => format!("launch segment {segment}"),
                parts => format!("launch segment {segment}, in {parts} parts"),
            },
            Action::Wait(Some(segment)) => format!("wait for segment {segment}"),
            Action::Wait(None) => "wait for all that is queued".into(),
            Action::Host(origin, step) => self.host_step(*origin, step),
            Action::Library(origin, capture) => self.standalone(*origin, capture),
            Action::Choose { origin, .. } => {
                format!("on the host: choose an arm of {}", self.label(*origin))
            }
            Action::Repeat { origin, .. } => format!("on the host: repeat {}", self.label(*origin)),
            Action::RunAhead {
                origin, segment, ..
            } => {
                format!(
                    "on the host: repeat {} as segment {segment}, one launch ahead",
                    self.label(*origin)
                )
            }
        }
    }

    fn actions(
        &self,
        f: &mut Formatter<'_>,
        plan: &Plan,
        actions: &[Action],
        indent: usize,
    ) -> fmt::Result {
        for action in actions {
            writeln!(f, "{:indent$}{}", "", Plain(&self.action(plan, action)))?;
            match action {
                &Action::Launch(segment) | &Action::RunAhead { segment, .. } => {
                    match &plan.segments[segment].parts[..] {
                        [nodes] => self.nodes(f, nodes, indent + 2)?,
                        parts => {
                            for (index, nodes) in parts.iter().enumerate() {
                                writeln!(f, "{:indent$}  part {index}", "")?;
                                self.nodes(f, nodes, indent + 4)?;
                            }
                        }
                    }
                }
                Action::Choose { arms, .. } => {
                    for (index, arm) in arms.iter().enumerate().filter(|(_, arm)| !arm.is_empty()) {
                        writeln!(f, "{:indent$}  on {index}", "")?;
                        self.actions(f, plan, arm, indent + 4)?;
                    }
                }
                Action::Repeat { body, .. } => self.actions(f, plan, body, indent + 2)?,
                Action::Wait(_) | Action::Host(..) | Action::Library(..) => {}
            }
        }
        Ok(())
    }

    fn nodes(&self, f: &mut Formatter<'_>, nodes: &NodeList, indent: usize) -> fmt::Result {
        let mut hidden = 0;
        for (at, node) in nodes.iter().enumerate() {
            let in_the_middle = at >= SHOWN.0 && at + SHOWN.1 < nodes.len();
            if in_the_middle && !f.alternate() && node.op.bodies().is_empty() {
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
            let line = format!(
                "{at}: {}{}",
                self.op(node.origin, &node.op),
                self.node_details(node, f.alternate())
            );
            writeln!(f, "{:indent$}{}", "", Plain(&line))?;
            bodies(f, node.op.bodies(), indent, |f, body| {
                self.nodes(f, body, indent + 4)
            })?;
        }
        Ok(())
    }
}

/// Prints the bodies of a region. If there are several, each has a line with its number.
fn bodies<B>(
    f: &mut Formatter<'_>,
    bodies: &[B],
    indent: usize,
    print: impl Fn(&mut Formatter<'_>, &B) -> fmt::Result,
) -> fmt::Result
where
    for<'b> &'b B: IntoIterator,
{
    for (index, body) in bodies.iter().enumerate() {
        if bodies.len() > 1 && body.into_iter().next().is_some() {
            writeln!(f, "{:indent$}  on {index}", "")?;
        }
        print(f, body)?;
    }
    Ok(())
}
