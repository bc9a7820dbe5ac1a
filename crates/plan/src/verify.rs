//! The verifier. It checks, by other means than the passes use, that in a plan:
//!
//! 1. every edge points to an earlier node, and every span lies in its root;
//! 2. nodes that touch the same byte, one of them writing it, are joined by a path, and so are any
//!    two conditional nodes;
//! 3. only a kernel with a prologue has a guard, and none of many threads changes what it tests;
//! 4. a programmatic edge is the only edge between, into and out of two kernels, the later of which
//!    waits, as does one that triggers; and what
//!    a guard reads before its wait is not written by the kernel that it waits for;
//! 5. a segment holds nothing for the host, nothing that the target lacks, and no short while node;
//! 6. the host waits only for segments that signal.

use std::ops::Range;

use crate::lower::{pad::is_deep, variant};
use crate::plan::{Action, Node, Op, Plan, RegionKind};
use crate::program::{EVERYTHING, Layout, RootId, Span};
use crate::step::Work;

/// Rule 2 is checked for nodes up to this far apart, which bounds the time that it takes.
const DISTANCE: usize = 256;

/// Every broken rule.
pub fn verify(layout: &Layout, plan: &Plan) -> Vec<String> {
    let mut broken = Vec::new();
    plan.segments
        .iter()
        .for_each(|segment| list(layout, &segment.nodes, false, &mut broken));
    actions(plan, &plan.actions, &mut broken);
    broken
}

fn actions(plan: &Plan, script: &[Action], broken: &mut Vec<String>) {
    for action in script {
        match action {
            &Action::Wait(Some(segment)) | &Action::RunAhead { segment, .. }
                if !plan.segments[segment].signals =>
            {
                broken.push(format!(
                    "segment {segment} is waited for, but does not signal"
                ));
            }
            Action::Choose { arms, .. } => arms.iter().for_each(|arm| actions(plan, arm, broken)),
            Action::Repeat { body, .. } => actions(plan, body, broken),
            _ => {}
        }
    }
}

/// Bit `n`, low half first, stands for the node `n + 1` places before some node.
type Window = [u128; 2];

/// A node's ancestors and the node itself, as seen from `distance` places after it.
fn seen_from([low, high]: Window, distance: usize) -> Window {
    let [low, high] = [low << 1 | 1, high << 1 | low >> 127];
    match distance - 1 {
        0 => [low, high],
        by @ ..128 => [low << by, high << by | low >> (128 - by)],
        by @ ..DISTANCE => [0, low << (by - 128)],
        _ => [0, 0],
    }
}

/// Bytes of a root, and whether they are written.
type Touch = (RootId, Range<u64>, bool);

/// Whether the writes of one node, which come first in its list, meet anything of another's.
fn overwrites(mut ours: &[Touch], theirs: &[Touch]) -> bool {
    // This is most of the verifier's work, and it runs in builds that do not inline iterators.
    while let [(root, bytes, true), later @ ..] = ours {
        let mut rest = theirs;
        while let [other, others @ ..] = rest {
            if other.0 == *root && other.1.start < bytes.end && bytes.start < other.1.end {
                return true;
            }
            rest = others;
        }
        ours = later;
    }
    false
}

fn list(layout: &Layout, nodes: &[Node], in_body: bool, broken: &mut Vec<String>) {
    let mut touched: Vec<Vec<Touch>> = Vec::new();
    // For each node, which of the `DISTANCE` nodes before it are its ancestors.
    let mut ancestors: Vec<Window> = Vec::new();
    for (at, node) in nodes.iter().enumerate() {
        let mut require = |holds: bool, what: &str| {
            broken.extend(
                (!holds).then(|| format!("node {at}, `{}`, {what}", layout.label(node.origin))),
            );
        };
        if node.after.iter().any(|&edge| edge as usize >= at) {
            return require(false, "has an edge that does not point back");
        }
        let mut own =
            Vec::from_iter((!matches!(node.op, Op::Join)).then_some((EVERYTHING, 0..1, false)));
        node.each_access(&mut |span, mode| {
            let (root, bytes) = layout.home(span);
            require(
                bytes.is_empty() || bytes.end <= layout.root(root).bytes,
                "reaches past its memory",
            );
            own.extend((!bytes.is_empty()).then(|| (root, bytes, mode.writes())));
        });
        // Conditional nodes all write a byte that nothing else touches.
        own.extend(matches!(node.op, Op::Region(_)).then_some((EVERYTHING, 1..2, true)));
        own.sort_by_key(|(root, bytes, writes)| (!*writes, *root, bytes.start, bytes.end));
        own.dedup();
        let before = node.after.iter().fold([0, 0], |ours: Window, &edge| {
            let theirs = seen_from(ancestors[edge as usize], at - edge as usize);
            [ours[0] | theirs[0], ours[1] | theirs[1]]
        });
        for (mut unordered, nearest) in [(!before[0], 1), (!before[1], 129)] {
            while unordered != 0
                && let Some(other) = at.checked_sub(nearest + unordered.trailing_zeros() as usize)
            {
                unordered &= unordered - 1;
                if overwrites(&own, &touched[other]) || overwrites(&touched[other], &own) {
                    require(false, &format!("races with node {other}"));
                }
            }
        }
        touched.push(own);
        ancestors.push(before);
        prologue(layout, nodes, node, &mut require);
        placement(layout, node, in_body, &mut require);
        node.bodies()
            .iter()
            .for_each(|body| list(layout, body, true, broken));
    }
}

fn prologue(layout: &Layout, nodes: &[Node], node: &Node, require: &mut impl FnMut(bool, &str)) {
    let waits = match &node.op {
        Op::Step(step) => variant(layout, step).ok().map(|variant| variant.waits),
        Op::Native(_) | Op::Library(_) | Op::Join => None,
        Op::Helper(_) | Op::Region(_) => Some(true),
    };
    let inputs = || node.guard.iter().flat_map(|guard| guard.inputs());
    require(
        node.guard.is_none() || waits.is_some() && node.bodies().is_empty(),
        "has a guard but no prologue",
    );
    let alone = node.op.extent(layout) == Some((1, 1));
    require(
        alone || !inputs().any(|span| node.op.changes(span)),
        "changes what guards it",
    );
    require(
        node.stamp.is_none() || waits.is_some(),
        "has a stamp but no prologue",
    );
    require(!node.overlap.leads || node.can_lead(), "cannot lead");
    if node.overlap.follows || node.overlap.triggers {
        require(
            waits == Some(true) && layout.target.programmatic_edges(),
            "cannot be on a programmatic edge",
        );
    }
    let leader = match node.after[..] {
        [edge] if node.overlap.follows => {
            Some(&nodes[edge as usize]).filter(|leader| leader.overlap.leads)
        }
        _ => None,
    };
    require(
        leader.is_some() == node.overlap.follows,
        "follows no single kernel that leads it",
    );
    let settled = |leader: &Node| {
        let flag = leader.guard.as_ref().and_then(|guard| guard.store.as_ref());
        let written =
            |span: &Span| leader.op.changes(span) || flag.is_some_and(|flag| flag.overlaps(span));
        leader.overlap.triggers && !inputs().any(written)
    };
    require(
        !node.overlap.early || leader.is_some_and(settled),
        "reads its guard too early",
    );
}

fn placement(layout: &Layout, node: &Node, in_body: bool, require: &mut impl FnMut(bool, &str)) {
    let target = &layout.target;
    require(!node.op.is_on_host(), "is for the host");
    match &node.op {
        Op::Region(region) if region.kind == RegionKind::Switch => {
            require(target.switch_nodes(), "needs switch nodes")
        }
        Op::Region(region) => {
            require(target.conditional_nodes(), "needs conditional nodes");
            require(
                region.bodies.len() == 1 && !region.bodies[0].is_empty(),
                "needs one body that is not empty",
            );
            require(
                region.kind != RegionKind::While || region.bodies.iter().all(|body| is_deep(body)),
                "repeats a body that is too short",
            );
        }
        Op::Step(step) if matches!(&step.work, Work::Launch { shape, .. } if shape.cooperative) => {
            require(
                !in_body || target.cooperative_bodies(),
                "is cooperative, in a conditional node",
            );
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_moves_as_one_number() {
        let bit = |window: Window, n: usize| window[n / 128] >> (n % 128) & 1 == 1;
        let mut rng = fastrand::Rng::with_seed(3);
        for distance in 1..300 {
            let window = [rng.u128(..), rng.u128(..)];
            for n in 0..DISTANCE {
                let expected = n + 1 == distance || n >= distance && bit(window, n - distance);
                assert_eq!(bit(seen_from(window, distance), n), expected);
            }
        }
    }
}
