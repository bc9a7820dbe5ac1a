//! A value that changed from launch to launch before a capture, and is a constant in the graph.

use super::executables::Step;
use super::{Found, Site};
use crate::finding::{Certainty, Code};
use crate::record::{Series, Work};

/// The four values in words, if the node's goes on where the others left off: in equal steps for
/// integers, and in one direction for floating-point numbers.
fn trend(series: &Series) -> Option<[String; 4]> {
    let ([least, most], values) = (series.bounds, series.values);
    // A value that a launch has had before belongs to a cycle, such as that of a model's layers.
    if (least..=most).contains(&values[3]) {
        return None;
    }
    let floats = values.map(|bits| match series.bytes {
        4 => f64::from(f32::from_bits(bits as u32)),
        _ => f64::from_bits(bits),
    });
    // As floating-point numbers, integers of usual sizes are tiny.
    if floats
        .iter()
        .all(|value| (1e-20..1e20).contains(&value.abs()))
    {
        let one_way = floats.is_sorted_by(|a, b| a < b) || floats.is_sorted_by(|a, b| a > b);
        return one_way.then(|| floats.map(|value| (value as f32).to_string()));
    }
    let steps = [0, 1, 2].map(|at| values[at + 1].wrapping_sub(values[at]));
    (steps == [steps[0]; 3]).then(|| values.map(|value| value.to_string()))
}

/// For a step of an executable that is launched again, and has never been changed.
pub fn check(step: &Step, replay: &Site) -> Option<Found> {
    let Work::Kernel(kernel) = &step.work else {
        return None;
    };
    // An allocator gives out addresses in equal steps.
    let is_address = |series: &&Series| {
        kernel
            .addresses
            .iter()
            .any(|word| word.address == series.values[3])
    };
    let mut numbers = kernel
        .eager
        .as_ref()?
        .series
        .iter()
        .filter(|series| !is_address(series));
    let (argument, [a, b, c, now]) =
        numbers.find_map(|series| Some((series.argument, trend(series)?)))?;
    let (what, help) = match argument {
        0 => (
            "the number of blocks".into(),
            "launch the largest grid and let spare blocks return, or update the node before each \
             launch with cudaGraphExecKernelNodeSetParams",
        ),
        at => (
            format!("argument {at}"),
            "keep the value in device memory and pass its address (in PyTorch, a tensor, and \
             capturable=True for an optimizer), or update the node before each launch with \
             cudaGraphExecKernelNodeSetParams",
        ),
    };
    let name = step.work.words();
    let message = format!(
        "{what} of {name} was {a}, {b} and {c} in earlier launches, and is {now} in every replay"
    );
    let finding = Found::warning(Code::ValueFrozen, step.made.as_ref()?, message)
        .related(replay, "the graph is launched again here, unchanged")
        .hint(Certainty::Possible, "the value may be meant to stay");
    Some(finding.help(help))
}

#[test]
fn only_a_new_value_that_continues_the_others_is_a_trend() {
    let is_trend = |bytes, values: [u64; 4], bounds| {
        trend(&Series {
            argument: 1,
            bytes,
            values,
            bounds,
        })
        .is_some()
    };
    assert!(is_trend(8, [4, 8, 12, 16], [0, 12]));
    assert!(is_trend(4, [9, 8, 7, 6], [7, 9]));
    assert!(!is_trend(4, [4, 8, 12, 16], [4, 16]));
    assert!(!is_trend(4, [1, 2, 4, 8], [1, 4]));
    let rates = [0.1_f32, 0.09, 0.081, 0.0729].map(|rate| rate.to_bits().into());
    assert!(is_trend(4, rates, [rates[2], rates[0]]));
    let [a, b, c, d] = [0.1, 0.2, 0.3, 0.4].map(f64::to_bits);
    assert!(is_trend(8, [a, b, c, d], [a, c]));
    assert!(!is_trend(8, [b, a, c, d], [a, c]));
}
