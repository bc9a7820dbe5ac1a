//! Each rule of the verifier is shown something that breaks it, and must be the one that is reported.

use std::sync::Arc;

use kerngraph_plan::ids::{NodeId, OriginId};
use kerngraph_plan::ir::*;
use kerngraph_plan::pass::{Ir, Pass};
use kerngraph_plan::program::{ARENA, Span, Statement};
use kerngraph_plan::size::Size;
use kerngraph_plan::step::{Arg, Launch, Mode, Step};
use kerngraph_plan::verify::{Rule, verify};
use kerngraph_plan::{Context, Facts, Layout};
use kerngraph_ptx::Form;

use crate::case::Case;

fn rules(layout: &Layout, facts: &Facts, pass: Pass, ir: Ir<'_>) -> Vec<Rule> {
    let violations = verify(Context { layout, facts }, pass, ir);
    let mut rules = Vec::from_iter(violations.iter().map(|violation| violation.rule));
    rules.dedup();
    rules
}

/// Plans a graph over the buffers `x` and `y`, and returns what is broken once `spoil` has changed it.
fn broken(graph: &str, spoil: impl FnOnce(&mut Layout, &mut Plan)) -> Vec<Rule> {
    let (case, mut layout, mut plan) = Case::planned(&format!("buffer x 4\nbuffer y 4\n{graph}"));
    assert_eq!(
        rules(&layout, &case.facts, Pass::Select, Ir::Plan(&plan)),
        []
    );
    spoil(&mut layout, &mut plan);
    let stages = [
        (Pass::Choose, Ir::Decisions(&plan.decisions)),
        (Pass::DependentLaunch, Ir::Plan(&plan)),
        (Pass::Select, Ir::Plan(&plan)),
    ];
    let mut found = stages
        .into_iter()
        .map(|(pass, ir)| rules(&layout, &case.facts, pass, ir));
    found.find(|rules| !rules.is_empty()).unwrap_or_default()
}

/// The same for a change to the nodes of the first segment.
fn broken_nodes(graph: &str, spoil: impl FnOnce(&mut NodeList)) -> Vec<Rule> {
    broken(graph, |_, plan| spoil(&mut plan.segments[0].parts[0]))
}

const PLAIN: &str = "option no-dependent-launch\n";
const CHAIN: &str = "3 * launch k 1 32 update x";
const WHILE: &str =
    "disabling-refused\nkernel k no-ptx\nloop while x[0] < 9\nlaunch k 1 32 update x\nend";
const GUARDED: &str = "if x[0] > 0\nlaunch a 1 32 update y\nlaunch b 1 32 update y update x\nend";
const FORKED: &str = "option no-dependent-launch
    launch k 1 32 update x\nlibrary step update x\nlaunch k 1 32 update x
    capture step\nkernel a 1 32\nkernel b 1 32\nkernel c 1 32 after 0\nend";

#[test]
fn memory_is_in_bounds() {
    let graph = "temp t 4\nfill t 0";
    assert_eq!(
        broken(graph, |layout, _| layout.roots[ARENA].bytes = 8),
        [Rule::InBounds]
    );
    let past_the_end = |nodes: &mut NodeList| {
        let guard = nodes[0].guard.as_mut().unwrap();
        guard.store = Some(Span::fixed(ARENA, 0, 4));
    };
    assert!(broken_nodes(GUARDED, past_the_end).contains(&Rule::InBounds));
}

#[test]
fn a_variant_does_all_that_its_node_needs() {
    for (at, form) in [
        (0, None),
        (0, Some(Form::ShortWaiting)),
        (1, Some(Form::NonWaiting)),
    ] {
        let found = broken_nodes(GUARDED, |nodes| nodes[at].form = form);
        assert_eq!(found, [Rule::VariantForm], "{form:?}");
    }
}

#[test]
fn an_epilogue_directly_follows_a_kernel_of_one_thread() {
    let graph = |threads| {
        format!(
            "disabling-refused\nlaunch test 1 {threads} write x\nif x[0] > 0\nlaunch k 99999 256 update y\nend"
        )
    };
    assert_eq!(
        broken_nodes(&graph(1), |nodes| nodes[0].has_epilogue = false),
        [Rule::Epilogue]
    );
    assert_eq!(
        broken_nodes(&graph(1), |nodes| nodes[1].is_epilogue = false),
        [Rule::Epilogue]
    );
    let merge = |nodes: &mut NodeList| {
        (nodes[0].has_epilogue, nodes[1].is_epilogue) = (true, true);
        nodes[1].after[0].kind = EdgeKind::Ordinary;
    };
    assert_eq!(broken_nodes(&graph(32), merge), [Rule::Epilogue]);
}

#[test]
fn a_disabled_node_follows_its_enabler() {
    let graph = "kernel k no-ptx\nif x[0] > 0\nlaunch k 1 32 update y\nend";
    let found = broken_nodes(graph, |nodes| nodes[0].op = Helper::Pad.into());
    assert_eq!(found, [Rule::Enabler]);
    assert_eq!(
        broken_nodes(graph, |nodes| nodes[1].after.clear()),
        [Rule::NoRace, Rule::OneRoot]
    );
}

#[test]
fn timers_nest() {
    let graph = "timed outer\ntimed inner\nfill x 0\nend\nend";
    assert_eq!(
        broken(graph, |layout, _| layout.body.swap(3, 4)),
        [Rule::TimersNest]
    );
    assert_eq!(
        broken(graph, |layout, _| drop(layout.body.pop())),
        [Rule::TimersNest]
    );
}

#[test]
fn a_round_has_whole_rotations_and_a_flag_for_each_copy() {
    let graph = "loop while x[0] < 9 rotate x y\nlaunch k 1 32 read x write y\nend";
    for copies in [3, 66] {
        let spoil =
            |_: &mut Layout, plan: &mut Plan| plan.decisions.loops[0].unrolling.copies = copies;
        assert_eq!(broken(graph, spoil), [Rule::CopyCount]);
    }
}

/// What is broken once `spoil` has changed the fused launch that a plan starts with.
fn broken_fused(steps: &str, spoil: impl FnOnce(&mut Launch<Span>)) -> Vec<Rule> {
    let (case, layout, plan) = Case::planned(&format!(
        "option fuse\nptx add exchange count\nbuffer x 64\nbuffer y 64\n{steps}"
    ));
    let node = &plan.segments[0].parts[0][0];
    let Op::Launch(launch) = &node.op else {
        panic!("it is a launch")
    };
    let mut launch = Launch::clone(launch);
    spoil(&mut launch);
    let tree = [Item::Task(node.origin, Op::Launch(launch.into()).into())];
    rules(&layout, &case.facts, Pass::Fuse, Ir::Tree(&tree))
}

const FUSED: &str = "launch add 2 32 read x update y\nlaunch exchange 2 32 shared 128 update x";

#[test]
fn a_fused_launch_has_the_shape_of_its_steps() {
    assert_eq!(broken_fused(FUSED, |_| {}), []);
    let changes: [fn(&mut Launch<Span>); 3] = [
        |it| it.shape.grid[0] = Size::ONE,
        |it| it.shape.block[0] = Size::Const(64),
        |it| it.shape.shared_bytes = Size::Const(64),
    ];
    for change in changes {
        assert_eq!(broken_fused(FUSED, change), [Rule::FusedShape]);
    }
}

#[test]
fn a_fused_launch_declares_what_its_steps_and_their_conditions_touch() {
    // `x` is an argument that is read. The second step's write to it is declared beside that.
    let found = broken_fused(FUSED, |it| it.indirect.clear());
    assert_eq!(found, [Rule::FusedAccesses]);
    let without_the_condition = |launch: &mut Launch<Span>| {
        (launch.args).retain(|it| !matches!(it, Arg::Pointer(it) if it.mode == Mode::Read));
    };
    let branch = "if x[0] > 0\nlaunch count 1 1 update y\nend";
    let found = broken_fused(branch, without_the_condition);
    assert_eq!(found, [Rule::FusedAccesses]);
}

#[test]
fn only_a_kernel_with_a_variant_has_a_prologue() {
    let graph = "disabling-refused\nkernel k no-ptx\nlaunch k 1 32 update x";
    assert_eq!(
        broken_nodes(graph, |nodes| nodes[0].guard = Some(Box::default())),
        [Rule::NeedsPrologue]
    );
    assert_eq!(
        broken_nodes(graph, |nodes| nodes[0].timestamp = Some(0_usize.into())),
        [Rule::NeedsPrologue]
    );
    assert_eq!(
        broken_nodes(WHILE, |nodes| nodes[0].guard = Some(Box::default())),
        [Rule::NeedsPrologue]
    );
}

/// A layout whose only statement is a host step, and that step as a task.
fn host_task() -> (Layout, OriginId, Task) {
    let (_, layout, _) = Case::planned("host report");
    let Statement::Step(origin, Step::Host(step)) = &layout.body[0] else {
        panic!("it is a host step")
    };
    let (origin, task) = (*origin, Task::Host(Arc::clone(step)));
    (layout, origin, task)
}

#[test]
fn a_guard_scope_holds_only_kernels() {
    let (layout, origin, task) = host_task();
    let (guard, flag, body) = (
        Guard::default(),
        Span::token(ARENA),
        vec![Item::Task(origin, task)],
    );
    let tree = [Item::Guarded(
        origin,
        Box::new(GuardScope {
            guard,
            flag,
            flag_is_read: false,
            body,
        }),
    )];
    assert_eq!(
        rules(&layout, &Facts::default(), Pass::Unroll, Ir::Tree(&tree)),
        [Rule::NeedsPrologue]
    );
}

#[test]
fn a_conditional_node_holds_no_host_step() {
    let (layout, origin, task) = host_task();
    let (control, bodies) = (
        Control::Device(Helper::Pad),
        vec![NodeList::from_iter([Node::new(origin, task)])],
    );
    let region = Task::Region(Box::new(Region {
        kind: RegionKind::If,
        control,
        bodies,
    }));
    let nodes = NodeList::from_iter([Node::new(origin, region)]);
    assert_eq!(
        rules(&layout, &Facts::default(), Pass::Guard, Ir::Tasks(&nodes)),
        [Rule::NoHostWorkInConditional]
    );
}

#[test]
fn a_kernel_of_many_threads_does_not_test_what_it_writes() {
    let tests_for_itself = |nodes: &mut NodeList| {
        nodes[1].guard = Some(Box::new(Guard {
            store: None,
            ..*nodes[0].guard.clone().unwrap()
        }));
    };
    assert_eq!(broken_nodes(GUARDED, tests_for_itself), [Rule::StableGuard]);
}

#[test]
fn edges_point_back() {
    assert_eq!(
        broken_nodes(CHAIN, |nodes| nodes[1].after[0].from = NodeId::new(2)),
        [Rule::EdgeDirection]
    );
}

#[test]
fn a_missing_edge_is_a_race_however_far_apart_the_nodes_are() {
    for between in [0, 300, 1500] {
        let graph = format!(
            "{PLAIN}launch k 1 32 write x\n{between} * launch k 1 32 update y\nlaunch k 1 32 read x"
        );
        assert_eq!(
            broken_nodes(&graph, |nodes| nodes[between + 1].after.clear()),
            [Rule::NoRace]
        );
    }
}

#[test]
fn what_follows_a_capture_follows_all_of_its_last_nodes() {
    let skips_the_join = |nodes: &mut NodeList| nodes[5].after[0].from = NodeId::new(3);
    assert_eq!(broken_nodes(FORKED, skips_the_join), [Rule::NoRace]);
}

#[test]
fn a_capture_keeps_its_nodes_and_edges() {
    for node in [2, 3] {
        assert!(
            broken_nodes(FORKED, |nodes| nodes[node].after.clear())
                .contains(&Rule::CaptureExpanded)
        );
    }
    assert!(broken_nodes(FORKED, |nodes| nodes[3].op = Op::Join).contains(&Rule::CaptureExpanded));
}

#[test]
fn conditional_nodes_are_in_order() {
    let graph = format!("{WHILE}\nloop while y[0] < 9\nlaunch k 1 32 update y\nend");
    assert_eq!(
        broken_nodes(&graph, |nodes| nodes[1].after.clear()),
        [Rule::ConditionalOrder]
    );
}

#[test]
fn an_enabler_runs_alone_in_a_graph_of_one_root() {
    let graph = "kernel k no-ptx\nlaunch k 1 32 update x\nlaunch k 1 32 update y\nif x[0] > 0\nlaunch k 1 32 update x\nend";
    let beside_y = |nodes: &mut NodeList| nodes[3].after.retain(|edge| edge.from != 2);
    assert_eq!(broken_nodes(graph, beside_y), [Rule::EnablerRunsAlone]);
    let second_root = |nodes: &mut NodeList| nodes[2].after.clear();
    assert_eq!(broken_nodes(graph, second_root), [Rule::OneRoot]);
}

#[test]
fn a_programmatic_edge_is_the_only_one_between_two_kernels_that_can_have_it() {
    let second_edge = |nodes: &mut NodeList| nodes[2].after.push(NodeId::new(0).into());
    assert_eq!(broken_nodes(CHAIN, second_edge), [Rule::ProgrammaticEdge]);
    let programmatic = |nodes: &mut NodeList| nodes[1].after[0].kind = EdgeKind::Programmatic;
    for graph in [
        &format!("kernel k cached-reads\n{CHAIN}"),
        &format!("cuda 12.2\n{CHAIN}"),
        "launch a 1 32 cooperative update x\nlaunch b 1 32 update x",
    ] {
        assert_eq!(
            broken_nodes(graph, programmatic),
            [Rule::ProgrammaticEdge],
            "{graph}"
        );
    }
}

#[test]
fn a_guard_is_not_read_before_the_kernel_that_writes_it_has_ended() {
    assert_eq!(
        broken_nodes(GUARDED, |nodes| nodes[1].reads_guard_early = true),
        [Rule::EarlyGuard]
    );
}

#[test]
fn the_driver_has_what_the_plan_uses() {
    let older = |driver| move |layout: &mut Layout, _: &mut Plan| layout.target.driver = driver;
    let switch = "option no-guards\nif x[0] > 0\nfill y 0\nelse\nfill y 1\nend";
    let cooperative = "loop while x[0] < 9\nlaunch k 1 32 cooperative update x\nend";
    for (graph, driver) in [(WHILE, (12, 3)), (switch, (12, 7)), (cooperative, (12, 5))] {
        assert_eq!(
            broken(graph, older(driver)),
            [Rule::DriverSupport],
            "{graph}"
        );
    }
}

#[test]
fn a_conditional_node_has_a_body_and_a_while_node_a_long_one() {
    let with_body_of =
        |len: usize| broken_nodes(WHILE, |nodes| nodes[0].op.bodies_mut()[0].truncate(len));
    assert_eq!(with_body_of(0), [Rule::ConditionalBody]);
    assert_eq!(with_body_of(3), [Rule::WhileBodyLength]);
}

#[test]
fn the_host_waits_only_for_a_segment_that_signals() {
    let graph = "fill x 1\nhost report read x";
    assert_eq!(
        broken_nodes(graph, |nodes| drop(nodes.pop())),
        [Rule::WaitNeedsSignal]
    );
}
