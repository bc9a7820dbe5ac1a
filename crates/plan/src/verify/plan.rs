//! The rules for a plan, from the split on.

use kerngraph_ptx::Form;

use super::races::{self, Touch};
use super::{Rule, Verifier, Violation};
use crate::capture::Placement;
use crate::features::Feature;
use crate::ids::{OriginId, SegmentId};
use crate::ir::{Action, EdgeKind, Helper, Node, NodeList, NodeOp, Op, Plan, RegionKind};
use crate::lower::{is_long_enough, lacks_one_root};
use crate::pass::Pass;
use crate::program::{EVERYTHING, Span, TIMERS};

impl Verifier<'_> {
    pub(super) fn plan(&mut self, plan: &Plan) {
        self.actions(plan, &plan.actions);
        for part in plan.parts() {
            self.list(plan, part, false);
            if self.pass >= Pass::Pad && lacks_one_root(part) {
                self.require(false, Rule::OneRoot, part[0].origin);
            }
        }
    }

    fn actions(&mut self, plan: &Plan, actions: &[Action]) {
        for action in actions {
            match action {
                &Action::Wait(Some(segment)) | &Action::RunAhead { segment, .. } => {
                    self.signals(plan, segment)
                }
                Action::Choose { arms, .. } => arms.iter().for_each(|arm| self.actions(plan, arm)),
                Action::Repeat { body, .. } => self.actions(plan, body),
                Action::Launch(_) | Action::Wait(None) | Action::Host(..) | Action::Library(..) => {
                }
            }
        }
    }

    fn signals(&mut self, plan: &Plan, id: SegmentId) {
        let segment = &plan.segments[id];
        let last = segment
            .parts
            .last()
            .and_then(|part| part.last()?.op.helper());
        if !(segment.signals && matches!(last, Some(Helper::Signal { .. }))) {
            let (rule, at) = (Rule::WaitNeedsSignal, format!("segment {id}"));
            self.violations.push(Violation { rule, at });
        }
    }

    fn list(&mut self, plan: &Plan, nodes: &NodeList, in_body: bool) {
        let mut dependents = vec![0_u32; nodes.len()];
        for (at, node) in nodes.iter_enumerated() {
            if node.predecessors().any(|from| from >= at) {
                return self.require(false, Rule::EdgeDirection, node.origin);
            }
            node.predecessors()
                .for_each(|from| dependents[from.index()] += 1);
        }
        for (at, node) in nodes.iter().enumerate() {
            self.node(node);
            self.epilogue(nodes, &dependents, at);
            self.dependent_launch(nodes, &dependents, node);
            self.placement(node, in_body);
            if self.pass >= Pass::Select {
                self.variant_form(node);
            }
            node.op
                .bodies()
                .iter()
                .for_each(|body| self.list(plan, body, true));
        }
        if self.pass >= Pass::Order {
            self.races(plan, nodes);
        }
    }

    fn races(&mut self, plan: &Plan, nodes: &NodeList) {
        let layout = self.cx.layout;
        let units = self.units(plan, nodes);
        let mut touches = Vec::new();
        for (unit, node) in units
            .first_nodes
            .iter()
            .map(|&first| &nodes[first])
            .enumerate()
        {
            let mut touch = |root, bytes, writes| {
                touches.push(Touch {
                    node: unit as u32,
                    root,
                    bytes,
                    writes,
                })
            };
            if layout.root(EVERYTHING).written && !matches!(node.op, Op::Join) {
                touch(EVERYTHING, 0..1, false);
            }
            if !matches!(node.op, Op::Join | Op::Helper(_)) || node.op.enabler().is_some() {
                touch(EVERYTHING, 2..3, node.op.enabler().is_some());
            }
            // All conditional nodes write a byte that nothing else touches.
            if matches!(node.op, Op::Conditional(_)) {
                touch(EVERYTHING, 1..2, true);
            }
            node.each_access(&mut |span, mode| {
                let (root, bytes) = layout.home(span);
                if !(node.is_forked && root == TIMERS) {
                    touch(root, bytes, mode.writes());
                }
            });
        }
        if let Some([earlier, later]) = races::find(&units.predecessors, touches) {
            let origin = |touch: &Touch| nodes[units.first_nodes[touch.node as usize]].origin;
            let labels = [&earlier, &later].map(|touch| layout.label(origin(touch)));
            let rule = match (later.root, later.bytes.start) {
                (EVERYTHING, 1) => Rule::ConditionalOrder,
                (EVERYTHING, 2) => Rule::EnablerRunsAlone,
                _ => Rule::NoRace,
            };
            let at = format!("{labels:?}, on `{}`", layout.root(later.root).name);
            self.violations.push(Violation { rule, at });
        }
    }

    fn dependent_launch(&mut self, nodes: &NodeList, dependents: &[u32], node: &Node) {
        if node.waits() || node.triggers {
            let can_wait = self
                .cx
                .variant_of(&node.op)
                .is_some_and(|variant| variant.waits);
            let holds = can_wait && self.cx.layout.target.has(Feature::ProgrammaticEdges);
            self.require(holds, Rule::ProgrammaticEdge, node.origin);
        }
        // A forked mark shares its leader, and the next mark follows it too.
        let edges = match &node.after[..] {
            [first @ .., last] if nodes[last.from].is_forked && node.op.mark().is_some() => first,
            all => all,
        };
        let leader = match edges {
            [edge] if edge.kind == EdgeKind::Programmatic => Some(&nodes[edge.from])
                .filter(|_| dependents[edge.from.index()] == 1 + u32::from(node.is_forked))
                .filter(|leader| leader.op.can_lead()),
            _ => None,
        };
        self.require(
            leader.is_some() == node.waits(),
            Rule::ProgrammaticEdge,
            node.origin,
        );
        if node.reads_guard_early {
            let leaves_guard_alone = |leader: &Node| {
                let flag = leader.guard.as_ref().and_then(|guard| guard.store.as_ref());
                let writes = |span: &Span| {
                    leader.op.changes(span) || flag.is_some_and(|flag| flag.overlaps(span))
                };
                leader.triggers
                    && !node
                        .guard
                        .iter()
                        .flat_map(|guard| guard.inputs())
                        .any(writes)
            };
            self.require(
                leader.is_some_and(leaves_guard_alone),
                Rule::EarlyGuard,
                node.origin,
            );
        }
    }

    fn epilogue(&mut self, nodes: &NodeList, dependents: &[u32], at: usize) {
        let (node, next) = (&nodes[at], nodes.get(at + 1));
        let is_lone_thread =
            || node.op.extent(self.cx.layout) == Some((1, 1)) && dependents[at] == 1;
        let holds = match next.filter(|next| next.is_epilogue) {
            Some(next) => {
                let is_helper = next.op.setter().is_some() || next.op.enabler().is_some();
                let fits = is_helper && !next.has_prologue() && !node.triggers;
                node.has_epilogue && is_lone_thread() && fits && next.predecessors().eq([at])
            }
            None => !node.has_epilogue,
        };
        self.require(
            holds && !(at == 0 && node.is_epilogue),
            Rule::Epilogue,
            node.origin,
        );
    }

    fn variant_form(&mut self, node: &Node) {
        let can_wait = || self.cx.variant_of(&node.op).is_some_and(|it| it.waits);
        let holds = match node.form {
            None => !node.has_prologue(),
            Some(_) if !node.has_prologue() => false,
            Some(form) if form.has_epilogue() != node.has_epilogue => false,
            Some(Form::Waiting | Form::WithEpilogue | Form::WithEnabler) => can_wait(),
            Some(Form::NonWaiting) => !node.waits() && !node.triggers,
            Some(Form::ShortWaiting) => can_wait() && node.fits_short_prologue(),
            Some(Form::ShortNonWaiting) => !node.waits() && node.fits_short_prologue(),
        };
        self.require(holds, Rule::VariantForm, node.origin);
    }

    fn placement(&mut self, node: &Node, in_body: bool) {
        let (origin, facts) = (node.origin, self.cx.facts);
        match &node.op {
            Op::Conditional(conditional) => {
                self.supported(Feature::ConditionalNodes, origin);
                if conditional.kind == RegionKind::Switch {
                    return self.supported(Feature::SwitchNodes, origin);
                }
                let has_one_body = matches!(&conditional.bodies[..], [body] if !body.is_empty());
                self.require(has_one_body, Rule::ConditionalBody, origin);
                if conditional.kind == RegionKind::While && self.pass >= Pass::Pad {
                    self.require(
                        conditional.bodies.iter().all(is_long_enough),
                        Rule::WhileBodyLength,
                        origin,
                    );
                }
            }
            Op::Launch(launch) if launch.shape.cooperative && in_body => {
                self.supported(Feature::CooperativeKernelsInBodies, origin);
            }
            Op::ChildGraph(_) | Op::Captured(_) => {
                let admitted =
                    facts
                        .library(origin)
                        .is_none_or(|library| match library.placement {
                            Placement::Anywhere => true,
                            Placement::TopLevel(_) => !in_body,
                            Placement::Standalone(_) => false,
                        });
                self.require(admitted, Rule::DriverSupport, origin);
            }
            _ => {}
        }
    }

    fn supported(&mut self, feature: Feature, origin: OriginId) {
        self.require(
            self.cx.layout.target.has(feature),
            Rule::DriverSupport,
            origin,
        );
    }
}
