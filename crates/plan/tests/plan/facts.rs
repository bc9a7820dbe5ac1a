//! What a plan asks the runtime for, and when the answers call for another plan.

use kerngraph_plan::capture::Placement;
use kerngraph_plan::ids::LoopId;
use kerngraph_plan::reason::NotInConditional;
use kerngraph_plan::{Context, Layout, Plan, choose};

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
        launch large 20000 32 update x",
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
fn a_plan_for_new_trip_counts_is_built_only_if_it_gains_enough() {
    let graph = "buffer x 1\ntrips 1 1000 1000\nloop while x < 9\nlaunch k 1 32 update x\nend";
    for (trips, pays) in [(1000, false), (100_000, false), (2, true)] {
        let (mut case, layout, plan) = Case::planned(graph);
        let counts = &mut case.facts.trip_counts;
        counts.insert(LoopId::new(0), vec![trips; 2]);
        let (layout, facts) = (&layout, &case.facts);
        let rival = plan.decisions.mean_overhead(&facts.trip_counts);
        let new = choose(Context { layout, facts });
        assert_eq!(
            new.are_worth_building(&facts.trip_counts, rival),
            pays,
            "{trips}"
        );
        let print = print(&case, layout, &plan);
        assert!(
            print.contains(&format!("earlier runs took {trips} trips\n")),
            "{print}"
        );
    }
}

#[test]
fn only_simpler_strategies_that_change_the_plan_are_tried() {
    let simpler = |graph: &str| {
        let (.., plan) = Case::planned(&format!("buffer x 1\n{graph}"));
        let strategies = plan.strategy_in_use().simpler();
        Vec::from_iter(strategies.map(|it| (it.guards, it.dependent_launch)))
    };
    assert_eq!(simpler("2 * launch k 20000 256 update x"), []);
    assert_eq!(simpler("2 * launch k 1 32 update x"), [(false, false)]);
    assert_eq!(
        simpler("kernel k cached-reads\nif x > 0\nlaunch k 2000 256 update x\nend"),
        [(false, false)]
    );
    assert_eq!(
        simpler("if x > 0\n2 * launch k 1 32 update x\nend"),
        [(false, false), (false, true), (true, false)]
    );
}
