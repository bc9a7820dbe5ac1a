//! Proving a fused plan again, the check of declarations, and the time that fusing takes.

use std::time::{Duration, Instant};

use kerngraph_plan::program::RootKind;
use kerngraph_plan::size::ParamId;
use kerngraph_plan::step::Input;
use kerngraph_plan::value::Type;

use crate::case::Case;

const KERNELS: &str = "option fuse\nptx scale add stencil reverse exchange count wide\n";

/// Whether a plan that was fused for `by = first` holds for `by = second`.
fn holds_for(steps: &str, first: u32, second: u32) -> bool {
    let (case, layout, plan) = Case::planned(&format!(
        "{KERNELS}param by {first}\nparam other 0\nbuffer x 512\nbuffer y 512\nbuffer z 512\n{steps}"
    ));
    assert_eq!(plan.fusion.groups.len(), 1, "{steps}");
    let [by, other] = [0, 1].map(|it| [Input::Param(ParamId(it))]);
    assert_eq!(plan.groups_to_prove(&by).count(), 1);
    assert_eq!(plan.groups_to_prove(&other).count(), 0);
    let mut inputs = case.inputs(&layout);
    inputs.values[0] = Type::U32.integer(second.into());
    plan.fusion_holds(&layout, &by, &inputs)
}

#[test]
fn a_proof_fails_for_a_value_that_shares_bytes_between_blocks() {
    let steps = "launch scale 4 32 update x\nlaunch stencil 4 32 read x write y value by";
    for (by, holds) in [(0, true), (1, false), (127, false), (128, true)] {
        assert_eq!(holds_for(steps, 0, by), holds, "{by}");
    }
}

#[test]
fn a_proof_fails_for_a_value_that_needs_a_barrier_which_the_kernel_lacks() {
    let steps = "launch scale 1 32 update x\nlaunch stencil 1 32 read x write y value by";
    assert!(!holds_for(steps, 0, 1));
    assert!(holds_for(steps, 1, 2));
}

#[test]
fn a_proof_holds_for_any_value_if_the_launches_only_read_what_they_share() {
    let steps = "launch add 4 32 read x update z\nlaunch stencil 4 32 read x write y value by";
    assert!(holds_for(steps, 0, 1));
}

#[test]
fn a_proof_fails_for_slots_that_come_to_overlap() {
    let (case, layout, plan) = Case::planned(&format!(
        "{KERNELS}slot x 128\nslot y 128\nlaunch scale 4 32 update x\nlaunch scale 4 32 update y"
    ));
    let slots = layout.roots.iter_enumerated();
    let slots = slots.filter(|(_, root)| matches!(root.kind, RootKind::Slot { .. }));
    let [x, y] = Vec::from_iter(slots.map(|(id, _)| id))[..] else {
        panic!("it has two slots")
    };
    for (distance, holds) in [(512, true), (4, false), (508, false)] {
        let mut inputs = case.inputs(&layout);
        inputs.addresses[y.index()] = inputs.addresses[x.index()] + distance;
        let found = plan.fusion_holds(&layout, &[Input::Slot(y)], &inputs);
        assert_eq!(found, holds, "{distance}");
    }
}

#[test]
fn a_declaration_that_the_kernel_contradicts_gives_a_warning() {
    for (launch, words) in [
        ("add 1 32 read x update y", None),
        ("add 1 32 update x update y", None),
        ("add 1 32 read x read y", Some("argument 2 of `add`, `y`")),
        ("exchange 1 32 shared 128 update x", None),
        ("exchange 1 32 update x", Some("dynamic shared memory")),
    ] {
        let (_, layout, _) = Case::planned(&format!(
            "{KERNELS}buffer x 32\nbuffer y 32\nlaunch {launch}"
        ));
        let warnings = Vec::from_iter(layout.warnings.iter().map(ToString::to_string));
        assert_eq!(warnings.len(), words.iter().len(), "{warnings:?}");
        assert!(
            words.is_none_or(|it| warnings[0].contains(it)),
            "{warnings:?}"
        );
    }
}

/// The time to plan so many steps, once the plan that is not fused is known.
fn time_to_fuse(steps: usize, step: fn(usize) -> String) -> Duration {
    let lines = String::from_iter((0..steps).map(|at| step(at) + "\n"));
    let mut case = Case::read(&format!("{KERNELS}buffer x {}\n{lines}", 128 * steps));
    let layout = case.layout(&mut |_, _, _| {}).unwrap();
    let started = Instant::now();
    let (plan, _) = case.plan(&layout, &mut |_, _, _| {});
    assert!(!plan.fusion.groups.is_empty());
    started.elapsed()
}

/// Ten times the steps would take a hundred times as long if the time were quadratic.
fn assert_linear(step: fn(usize) -> String) {
    // A debug build runs the verifier after each pass.
    let most = if cfg!(debug_assertions) {
        5000
    } else {
        100_000
    };
    let [short, long] = [most / 10, most].map(|steps| time_to_fuse(steps, step));
    println!("{most} steps take {long:.2?}, and a tenth of them {short:.2?}");
    assert!(long < 35 * short, "{short:?} and {long:?}");
}

fn scale_part(blocks: usize, part: usize) -> String {
    let (start, end) = (128 * part, 128 * part + 128);
    format!("launch scale {blocks} 32 update x[{start}..{end}]")
}

mod many_steps {
    use super::*;

    #[test]
    fn equal_ones_are_fused_in_linear_time() {
        assert_linear(|_| scale_part(4, 0));
    }

    #[test]
    fn different_ones_are_fused_in_linear_time() {
        assert_linear(|at| scale_part(4, at));
    }

    #[test]
    fn those_that_repeat_but_do_not_fit_one_kernel_are_fused_in_linear_time() {
        // Each period has more than 3,800 bytes of different arguments.
        assert_linear(|at| {
            let word = |index| format!("read x[{}]", at % 60 * 10 + index);
            let words = Vec::from_iter((0..10).map(word));
            format!("launch wide 1 1 {}", words.join(" "))
        });
    }
}
