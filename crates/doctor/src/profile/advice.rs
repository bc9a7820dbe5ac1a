//! What would make a program's graphs faster, and an estimate of by how much.

use kerngraph_plan::diagnostic::counted;
use kerngraph_report::Time;

use super::graphs::GraphTimes;
use super::nodes::{Node, Role};
use super::timeline::Outside;
use crate::finding::{Certainty, Code, Finding};

/// The site of each is a stack.
type Advice = Finding<u64>;

/// Advice must save at least so many nanoseconds, and this share of the time of what it is about.
const LEAST_SAVING: u64 = 100_000;
const LEAST_SHARE: f64 = 0.05;
/// What is said of a loop needs so many trips.
const LEAST_REPEATS: u64 = 8;

// These were measured on an H200, in nanoseconds.
/// The gap between two traced nodes.
const GAP: u64 = 300;
/// The most that a launch on a stream takes.
const LAUNCH: u64 = 8_000;
/// A boundary between two kernels of a graph, and the threads that pass a number across it in 1 ns.
const BOUNDARY: u64 = 900;
const THREADS_PER_NANOSECOND: u64 = 300;

fn time(nanoseconds: u64) -> Time {
    Time::of_nanos(nanoseconds)
}

fn is_worthwhile(advice: &Advice, of: u64) -> bool {
    let saving = advice.saving_seconds.unwrap_or(0.0) * 1e9;
    saving >= LEAST_SAVING as f64 && saving >= LEAST_SHARE * of as f64
}

/// `runs` are the graph's kernels that could be fused, and `whole` is the time of the process.
pub fn of_graph(graph: &GraphTimes, runs: &[Vec<usize>], whole: u64) -> Vec<Advice> {
    let hosts = graph
        .nodes
        .all
        .iter()
        .filter(|node| node.role == Role::Host);
    let others = [
        rebuilt(graph),
        host_loop(graph),
        never_pays(graph).filter(|it| is_worthwhile(it, whole)),
        event_nodes(graph),
        late_launches(graph),
        fusable(graph, runs),
    ];
    let mut all = Vec::from_iter(hosts.map(host_node).chain(others.into_iter().flatten()));
    all.retain(|advice| is_worthwhile(advice, graph.time.record.total));
    all
}

fn host_node(node: &Node) -> Advice {
    let stalls = &node.time.record;
    let message = format!(
        "the device waits {} for this host node, {}",
        time(stalls.median()),
        counted(stalls.count, "time")
    );
    let saving = stalls.total.saturating_sub(stalls.count * GAP);
    Finding::advice(Code::HostNodeStalls, &node.stack, message, saving)
        .help("take the host function out of the graph, and call it from your own thread after the launch")
        .help("if later kernels need its result, work that out in a kernel, or choose between them with a conditional node")
}

fn rebuilt(graph: &GraphTimes) -> Option<Advice> {
    let (times, each) = (
        graph.rebuilds,
        graph.rebuild_idle.checked_div(graph.rebuilds)?,
    );
    let how = match graph.executables {
        1 => "captured",
        _ => "instantiated",
    };
    let message = format!(
        "a graph of the same structure is {how} again {}, and the device waits {} each time",
        counted(times, "time"),
        time(each)
    );
    let advice = Finding::advice(Code::GraphRebuilt, &graph.rebuild_stack, message, graph.rebuild_idle)
        .help("build it once, and keep what changes in device memory: in PyTorch, copy into the captured tensors with `copy_`")
        .help("or change only the nodes that differ, with cudaGraphExecKernelNodeSetParams");
    (times >= LEAST_REPEATS / 2).then_some(advice)
}

fn host_loop(graph: &GraphTimes) -> Option<Advice> {
    let (trips, nodes) = (&graph.host_loop, &graph.nodes);
    let message = format!(
        "a loop launches this graph, copies a small value to the host and waits, {}",
        counted(trips.count(), "time")
    );
    let advice = Finding::advice(Code::HostLoop, &graph.launch_stack, message, trips.total())
        .unsure(Certainty::Likely, "the host may need the value for more than deciding whether to go on")
        .help("put the graph into a while node, and call cudaGraphSetConditional in the kernel that computes the flag")
        .help("in PyTorch, use `kerngraph.torch.while_loop`, or call `.item()` only every few steps");
    let fits_a_body = !nodes.has(Role::Host) && !nodes.has(Role::Event);
    (trips.count() >= LEAST_REPEATS && fits_a_body).then_some(advice)
}

/// What launching a graph's kernels on a stream would save, if that takes the host less time than building did.
fn saving_on_a_stream(nodes: u64, launches: u64, built: u64, on_the_device: u64) -> Option<u64> {
    // On slow and fast hosts alike, a large graph's launches on a stream take this share of its traced building.
    let launching = launches * (built * 3 / 5).min(nodes * LAUNCH);
    // A stream's kernels run while the host launches the next ones. A graph's start only once it is built.
    Some(built.checked_sub(launching)? + launching.min(on_the_device))
}

fn never_pays(graph: &GraphTimes) -> Option<Advice> {
    let nodes = graph.nodes.all.len() as u64;
    let built = graph.capture + graph.instantiate;
    let message = format!(
        "this graph takes {} to build, and is launched {}",
        time(built),
        counted(graph.launches, "time")
    );
    let saving = saving_on_a_stream(nodes, graph.launches, built, graph.time.record.total)?;
    let advice = Finding::advice(Code::GraphNeverPays, &graph.stack, message, saving)
        .help("launch its kernels on a stream, or keep the executable and launch it more often");
    // No stream does what a conditional node does.
    (graph.rebuilds == 0 && !graph.nodes.has(Role::Conditional)).then_some(advice)
}

fn event_nodes(graph: &GraphTimes) -> Option<Advice> {
    let events = Vec::from_iter(graph.nodes.all.iter().filter(|it| it.role == Role::Event));
    let lost = |node: &Node| (node.time.record.total).saturating_sub(node.time.record.count * GAP);
    let saving: u64 = events.iter().map(|node| lost(node)).sum();
    let message = format!(
        "the device waits {} in each launch for {}",
        time(saving / graph.launches.max(1)),
        counted(events.len(), "event node")
    );
    let first = events.iter().max_by_key(|node| lost(node))?;
    let advice = Finding::advice(Code::EventNodes, &first.stack, message, saving).help(
        "record events before and after the launch, and not with cudaEventRecordExternal or `external=True` inside the capture",
    );
    Some(advice)
}

fn late_launches(graph: &GraphTimes) -> Option<Advice> {
    let late = &graph.late_launches;
    let message = format!(
        "the device stands idle for {} before this launch, {}",
        time(late.total().checked_div(late.count())?),
        counted(late.count(), "time")
    );
    let advice = Finding::advice(Code::IdleBetweenLaunches, &graph.launch_stack, message, late.total())
        .unsure(Certainty::Likely, "the host may need the results of one launch to make the next")
        .help("queue the next launch before the host waits or does work of its own, and synchronize only where it reads a result");
    (late.count() >= LEAST_REPEATS).then_some(advice)
}

fn fusable(graph: &GraphTimes, runs: &[Vec<usize>]) -> Option<Advice> {
    let nodes = &graph.nodes.all;
    // A kernel's own arithmetic stays, so only a part of its time can go.
    let saved = |&at: &usize| {
        let (node, shape) = (
            &nodes[at],
            nodes[at].launch.iter().flat_map(|it| it.shape).flatten(),
        );
        let threads = shape.fold(1_u64, |all, side| all.saturating_mul(side.into()));
        let most = node
            .time
            .record
            .count
            .saturating_mul(BOUNDARY + threads / THREADS_PER_NANOSECOND);
        most.min((node.time.record.total + node.gap) * 2 / 3)
    };
    let saving = runs.iter().flat_map(|run| &run[1..]).map(saved).sum();
    let longest = runs.iter().max_by_key(|run| run.len())?;
    let message = format!(
        "{} could be fused into {}, since no block needs what another wrote; the longest run starts here",
        counted(runs.iter().map(Vec::len).sum::<usize>(), "kernel"),
        runs.len()
    );
    let advice = Finding::advice(Code::FusableKernels, &nodes[longest[0]].stack, message, saving)
        .help("do their work in one kernel; or hand the graph to kerngraph's `optimize`, which fuses them as they are");
    Some(advice)
}

pub fn of_outside(outside: &Outside) -> Option<Advice> {
    let (copies, latest) = (&outside.small_copies, outside.time.record.samples.last()?);
    let message = format!(
        "{} small copies go to or from pageable memory, and each holds the device up for {}",
        copies.count(),
        time(copies.total().checked_div(copies.count())?)
    );
    let advice = Finding::advice(Code::SmallPageableCopies, &outside.stack, message, copies.total())
        .help("gather the values and copy them at once, from memory of cudaMallocHost or `pin_memory()`; or keep them on the device");
    let is_common = copies.count() >= LEAST_REPEATS && 2 * outside.in_host_loops < copies.count();
    Some(advice)
        .filter(|it| is_common && is_worthwhile(it, latest[0].saturating_sub(outside.first_start)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_saving_on_a_stream_is_near_the_measured_one_for_short_and_long_kernels() {
        // Chains that were launched once on an H200. The times are microseconds: building and the
        // device's time when traced, and what a stream saved with no tracing.
        for (nodes, built, on_the_device, saved) in [
            (200, 1_930, 230, 1_030),
            (1_000, 9_480, 1_180, 3_820),
            (1_000, 9_020, 4_190, 7_930),
            (1_000, 10_000, 11_190, 7_780),
            (5_000, 53_830, 10_310, 27_680),
        ] {
            let estimate = saving_on_a_stream(nodes, 1, built * 1_000, on_the_device * 1_000);
            let ratio = estimate.unwrap() as f64 / f64::from(saved * 1_000);
            assert!((0.7..1.4).contains(&ratio), "{ratio} of {saved} µs");
        }
    }

    #[test]
    fn a_stream_saves_nothing_once_its_launches_take_longer_than_building() {
        assert_eq!(saving_on_a_stream(1_000, 3, 10_050_000, 3_510_000), None);
    }
}
