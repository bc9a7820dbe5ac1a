//! The first phase: all that must be known before memory can be allocated.

mod breaks;
mod call;
mod conditions;
mod declarations;
mod defined;
mod device_sizes;
mod host;
mod inline;
mod instrument;
mod place;
mod regions;
mod resolve;
mod steps;

use std::collections::HashMap;
use std::sync::Arc;

use crate::Facts;
use crate::describe::{Description, too_many_steps};
use crate::diagnostic::StepDiagnostic;
use crate::ids::OriginId;
use crate::limits;
use crate::occupancy::Occupancy;
use crate::pass::{Context, Ir, Observer, Pass, finish};
use crate::program::{Layout, Statement};
use crate::steering::SteeringKernels;
use crate::target::{Memory, PassOptions, Target};

/// What the runtime has found or loaded for one graph.
#[derive(Debug, Default)]
pub struct Provided {
    /// The buffers that lie inside other memory, by identity: that memory, and their offset in it.
    pub aliases: HashMap<u64, (Arc<dyn Memory>, u64)>,
    /// It must be there if the graph [needs](Description::needs) it.
    pub steering: Option<SteeringKernels>,
}

/// Checks a graph, expands its calls and places its temporaries.
///
/// Cooperative and cluster launches are checked against `occupancy`. If that has open queries
/// afterwards, the checks are not complete: answer the queries, and call this again.
///
/// # Errors
/// Every mistake in the graph.
pub fn layout(
    graph: &Description,
    target: &Target,
    options: PassOptions,
    provided: &Provided,
    occupancy: &mut Occupancy,
) -> Result<Layout, Vec<StepDiagnostic>> {
    layout_observed(
        graph,
        target,
        options,
        provided,
        occupancy,
        &mut |_, _, _| {},
    )
}

/// [`layout`], which shows `observer` the result of each pass.
pub fn layout_observed(
    graph: &Description,
    target: &Target,
    options: PassOptions,
    provided: &Provided,
    occupancy: &mut Occupancy,
    observer: Observer<'_>,
) -> Result<Layout, Vec<StepDiagnostic>> {
    let facts = &Facts::default();
    let mut done =
        |pass, layout: &Layout| finish(Context { layout, facts }, pass, Ir::Layout, observer);

    let (mut layout, mut mistakes) = inline::inline(graph, target, options, provided, occupancy);
    mistakes.extend(defined::undefined_reads(&layout));
    if mistakes.is_empty() {
        mistakes = broken_limits_and_checks(&layout, occupancy);
    }
    if !mistakes.is_empty() {
        return Err(mistakes);
    }
    done(Pass::Inline, &layout);
    instrument::instrument(&mut layout);
    done(Pass::Instrument, &layout);
    place::place(&mut layout);
    done(Pass::Place, &layout);
    Ok(layout)
}

/// Checks the size of the graph, and the rules that depend on parameters if all have a first value.
fn broken_limits_and_checks(layout: &Layout, occupancy: &mut Occupancy) -> Vec<StepDiagnostic> {
    let mut mistakes = Vec::new();
    if let Err((origin, steps)) = rotated_size(layout, &layout.body) {
        mistakes.push(layout.diagnostic_at(origin, too_many_steps(steps)));
    }
    let initial = layout.params.iter().map(|(param, _)| param.initial);
    if let Some(values) = initial.collect::<Option<Vec<_>>>() {
        mistakes.extend(layout.broken_checks(&values, occupancy));
    }
    mistakes
}

/// The number of steps once each loop has a copy of its body for each turn of its rotations.
/// The error has the statement that passes the limit, and the number there.
fn rotated_size(layout: &Layout, statements: &[Statement]) -> Result<u64, (OriginId, u64)> {
    statements.iter().try_fold(0, |before, statement| {
        let (origin, steps) = match statement {
            Statement::Step(origin, _) => (*origin, 1),
            Statement::StartTimer(timer) => (layout.timers[*timer].origin, 1),
            Statement::EndTimer(_) => return Ok(before),
            Statement::Branch(branch) => {
                let arms = branch.arms.iter().map(|arm| rotated_size(layout, arm));
                (branch.origin, arms.sum::<Result<u64, _>>()? + 1)
            }
            Statement::Loop(l) => (
                l.origin,
                rotated_size(layout, &l.body)? * u64::from(l.period) + 1,
            ),
        };
        match before + steps {
            steps if steps > limits::STEPS => Err((origin, steps)),
            steps => Ok(steps),
        }
    })
}
