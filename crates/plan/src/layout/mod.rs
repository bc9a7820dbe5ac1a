//! The first phase: all that must be known before memory can be allocated.

mod call;
mod defined;
mod host;
mod inline;
mod place;
mod regions;
mod resolve;

use std::collections::HashMap;
use std::sync::Arc;

use crate::describe::{Description, too_many_steps};
use crate::limits;
use crate::problem::Problem;
use crate::program::{Layout, OriginId, Statement};
use crate::target::{Memory, Passes, Target};

/// The buffers that are parts of other memory, by identity: that memory, and their offset in it.
pub type Parts = HashMap<u64, (Arc<dyn Memory>, u64)>;

/// Checks a graph, expands its calls and places its temporaries.
///
/// # Errors
/// Every mistake in the graph.
pub fn layout(
    graph: &Description,
    target: &Target,
    passes: Passes,
) -> Result<Layout, Vec<Problem>> {
    layout_joined(graph, target, passes, Parts::new())
}

/// [`layout`] for a graph whose buffers are not all apart.
pub fn layout_joined(
    graph: &Description,
    target: &Target,
    passes: Passes,
    parts: Parts,
) -> Result<Layout, Vec<Problem>> {
    let (mut layout, mut problems) = inline::inline(graph, target, passes, parts);
    problems.extend(defined::undefined_reads(&layout));
    if problems.is_empty() {
        if let Err((origin, steps)) = rotated_size(&layout.body) {
            problems.push(layout.problem(origin, too_many_steps(steps)));
        }
        let initial: Option<Vec<_>> = layout
            .params
            .iter()
            .map(|(param, _)| param.initial)
            .collect();
        problems.extend(
            initial
                .iter()
                .flat_map(|values| layout.broken_checks(values)),
        );
    }
    if !problems.is_empty() {
        return Err(problems);
    }
    place::place(&mut layout);
    Ok(layout)
}

/// The number of steps once each loop has a copy of its body for each turn of its rings.
/// The error has the statement that passes the limit, and the number there.
fn rotated_size(statements: &[Statement]) -> Result<u64, (OriginId, u64)> {
    statements.iter().try_fold(0, |before, statement| {
        let (origin, steps) = match statement {
            Statement::Step(origin, _) | Statement::StartTimer(origin) => (*origin, 1),
            Statement::EndTimer => return Ok(before),
            Statement::Branch(branch) => {
                let arms = branch.arms.iter().map(|arm| rotated_size(arm));
                (branch.origin, arms.sum::<Result<u64, _>>()? + 1)
            }
            Statement::Loop(l) => (l.origin, rotated_size(&l.body)? * u64::from(l.period) + 1),
        };
        match before + steps {
            steps if steps > limits::STEPS => Err((origin, steps)),
            steps => Ok(steps),
        }
    })
}
