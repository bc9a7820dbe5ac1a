//! What a plan asks the runtime for, and when the answers call for another plan.

use kerngraph_plan::capture::Placement;
use kerngraph_plan::ids::LoopId;
use kerngraph_plan::reason::NotInConditional;
use kerngraph_plan::{Context, Layout, Plan, reconsider};

use crate::case::Case;
use crate::native;

fn print(case: &Case, layout: &Layout, plan: &Plan) -> String {
    plan.display(Context {
        layout,
        facts: &case.facts,
    })
    .to_string()
}

fn rounds(text: &str) -> usize {
    let mut case = Case::read(text);
    let layout = case.layout(&mut |_, _, _| {}).unwrap();
    case.plan(&layout, &mut |_, _, _| {}).1
}

#[test]
fn a_plan_asks_only_for_the_kernels_that_it_launches_with_a_prologue() {
    let (_, layout, plan) = Case::planned(
        "buffer x 1\nbuffer y 1
        launch alone 1 32 update y
        if x > 0\n2 * launch guarded 1 32 update x\nend
        launch large 9000 32 update x",
    );
    let requests = plan.kernel_requests(&layout);
    assert_eq!(
        Vec::from_iter(requests.iter().map(|request| &*request.kernel.facts().name)),
        ["guarded"]
    );
}

#[test]
fn a_graph_is_planned_again_only_if_a_variant_disappoints() {
    let graph = "buffer x 1\nif x > 0\nlaunch k 8 512 cooperative update x\nend";
    for (kernel, expected) in [
        ("variant-threads 512 variant-resident 8", 1),
        ("variant-threads 256", 2),
        ("variant-resident 7", 2),
        ("variant-refused", 2),
    ] {
        assert_eq!(
            rounds(&format!("kernel k {kernel}\n{graph}")),
            expected,
            "{kernel}"
        );
    }
}

const LIBRARY_LOOP: &str = "buffer x 1\nloop while x < 9\nlibrary step update x\nend
    capture step\nkernel first 1 32 arg 01\nkernel second 1 32 after 0\nend";

#[test]
fn a_capture_with_other_parameters_takes_the_place_of_the_planned_one() {
    for (again, stands) in [
        (
            "kernel first 77 64 arg 02\nkernel second 1 32 after 0",
            true,
        ),
        (
            "allocate 0x100 8\nkernel first 77 32 after 0\nkernel second 1 32 after 1\nfree 0x100 after 2",
            true,
        ),
        ("kernel first 77 32\nkernel second 1 32", false),
        ("kernel first 77 32\nkernel third 1 32 after 0", false),
        (
            "kernel first 77 32 cluster 7\nkernel second 1 32 after 0",
            false,
        ),
        (
            "kernel first 77 32\nkernel second 1 32 after 0:1:0:1",
            false,
        ),
        ("kernel first 77 32", false),
    ] {
        let (mut case, layout, mut plan) = Case::planned(LIBRARY_LOOP);
        case.recordings.get_mut("step").unwrap().graph = native::graph(again);
        assert_eq!(case.provide(&layout, &mut plan), stands, "{again}");
        assert_eq!(
            print(&case, &layout, &plan).contains("first<<<77,"),
            stands,
            "{again}"
        );
    }
}

#[test]
fn a_kernel_whose_attributes_are_unknown_is_never_updated_in_place() {
    let mut graph = native::graph("kernel k 1 32");
    assert!(graph.has_structure_of(&graph));
    if let kerngraph_plan::native::NativeWork::Kernel(kernel) = &mut graph.nodes[0].work {
        kernel.attributes = None;
    }
    assert!(!graph.has_structure_of(&graph));
}

#[test]
fn the_strictest_placement_of_a_step_stands() {
    let (mut case, layout, mut plan) = Case::planned(LIBRARY_LOOP);
    for (again, expected) in [
        ("other Host", "in no conditional node: it holds a host node"),
        (
            "other Conditional",
            "a segment of its own: it holds a conditional node",
        ),
        (
            "kernel k 1 32",
            "a segment of its own: it holds a conditional node",
        ),
    ] {
        case.recordings.get_mut("step").unwrap().graph = native::graph(again);
        plan = case.plan(&layout, &mut |_, _, _| {}).0;
        assert!(print(&case, &layout, &plan).contains(expected), "{again}");
    }
    let looser = Placement::TopLevel(NotInConditional::ArrayCopy);
    assert!(!case.facts.restrict(plan.captures[0].origin, &looser));
}

#[test]
fn a_refusal_outdates_only_a_plan_with_conditional_nodes() {
    for (cuda, stands) in [("13.0", false), ("11.4", true)] {
        let (mut case, layout, mut plan) = Case::planned(&format!("cuda {cuda}\n{LIBRARY_LOOP}"));
        case.facts.conditional_refusal = Some("no".into());
        assert_eq!(case.provide(&layout, &mut plan), stands);
    }
}

#[test]
fn new_trip_counts_change_the_plan_or_else_its_reason() {
    let graph = "buffer x 1\ntrips 1 1000 1000\nloop while x < 9\nlaunch k 1 32 update x\nend";
    for (trips, pays, reason) in [
        (1000, false, "earlier runs took 1000 trips\n"),
        (
            100_000,
            false,
            "earlier runs took 100000 trips, and another layout would gain too little\n",
        ),
        (2, true, "earlier runs took 1000 trips\n"),
    ] {
        let (mut case, layout, mut plan) = Case::planned(graph);
        case.facts
            .trip_counts
            .insert(LoopId::new(0), vec![trips; 2]);
        assert_eq!(
            reconsider(
                Context {
                    layout: &layout,
                    facts: &case.facts
                },
                &mut plan
            ),
            pays,
            "{trips}"
        );
        let print = print(&case, &layout, &plan);
        assert!(print.contains(reason), "{print}");
    }
}
