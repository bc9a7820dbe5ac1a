//! Executables inside the user's graphs, on a mock that keeps graphs and enforces the capture modes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kerngraph::*;

use crate::graph_mock::{self, CONDITIONAL, state};
use crate::mock;
use crate::recordings::{add_each, on_graph_mock, one_plan};
use crate::rig::Adder;
use crate::shim::book;

fn destroy(graph: u64) {
    let mut arguments = [0; 12];
    arguments[0] = graph;
    // SAFETY: the call takes one handle.
    unsafe { mock::call("cuGraphDestroy", &arguments) };
}

fn soon(mut holds: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !holds() && start.elapsed() < Duration::from_secs(10) {
        std::thread::sleep(Duration::from_millis(1));
    }
    holds()
}

#[test]
fn a_captured_launch_lies_between_the_streams_other_work_and_breaks_no_rule() {
    on_graph_mock(|device| {
        let (adder, stream) = (Adder(Adder::load(device)?.0.unmodified()), device.stream()?);
        let (x, y, mut g) = (device.zeros(1)?, device.zeros(1)?, Graph::new("inner"));
        let amount = g.param("amount", None);
        adder.count(&mut g, 3, |g, _| adder.add(g, &x, 1));
        add_each(&mut g, CaptureOptions::default(), (&y, amount), |it| {
            Ok(vec![it])
        });
        // Nothing has been recorded or built before the capture begins.
        let mut executable = g.compile(device)?;
        executable.set(amount, 5)?;
        y.queue_upload(&device.stream()?, &[1])?;

        state().begin_capture(stream.raw());
        let first = state().queue_add(&stream, y.address(), 10);
        let run = executable.launch(&stream)?;
        let last = state().queue_add(&stream, y.address(), 100);
        let graph = state().end_capture(stream.raw());
        assert!(!book().calls.contains_key("cuGraphLaunch"));
        assert!(run.poll().is_err());
        assert!(run.wait().unwrap_err().to_string().contains("was captured"));

        let nodes = state().nodes_of(graph);
        for &ours in nodes.keys().filter(|&&it| it != first && it != last) {
            let state = state();
            assert!(state.follows(ours, first) && state.follows(last, ours));
        }
        let while_node = nodes
            .values()
            .find(|node| node.kind == CONDITIONAL)
            .unwrap();
        let body = state().nodes_of(while_node.bodies[0]);
        let theirs = body.values().find_map(|node| node.cancel_word).unwrap();
        let own = state()
            .nodes
            .values()
            .find_map(|node| node.cancel_word)
            .unwrap();
        executable.canceller().cancel();
        // SAFETY: both words are in mailboxes that are live, and so is the memory of the nodes.
        unsafe {
            assert_eq!([own, theirs].map(|word| *(word as *const u32)), [1, 0]);
            graph_mock::run(&nodes);
        }
        assert_eq!(y.download()?, [116]);
        Ok(())
    });
}

#[test]
fn a_graph_keeps_what_its_nodes_use_and_orders_two_additions() {
    on_graph_mock(|device| {
        let (adder, handle, mut g) = (Adder::load(device)?, Arc::new(()), Graph::new("inner"));
        let (slot, amount) = (g.slot::<u32>("slot", 1), g.param("amount", 1));
        adder.add(&mut g, &slot, amount);
        let options = CaptureOptions::default().keep(handle.clone());
        add_each(&mut g, options, (&slot, amount), |it| Ok(vec![100 * it]));
        let (mut executable, graph) = (g.compile_with(device, &one_plan())?, mock::fresh());
        let (mut ends, mut addresses) = (Vec::new(), Vec::new());
        for value in [2, 3] {
            let x = device.zeros(1)?;
            executable.bind(&slot, &x)?;
            executable.set(amount, value)?;
            // SAFETY: to the mock, any handle is a graph.
            ends.push(unsafe { executable.add_to_graph(graph as _, &[]) }? as u64);
            addresses.push(x.address());
        }
        let nodes = state().nodes_of(graph);
        let mut second = nodes.keys().filter(|&&node| node > ends[0]);
        assert!(nodes.len() == 4 && second.all(|&node| state().follows(node, ends[0])));

        executable.bind(&slot, &device.zeros(1)?)?;
        for value in 4..50 {
            executable.set(amount, value)?;
            executable.run()?;
        }
        drop((executable, g, adder));
        assert!(addresses.iter().all(|&address| mock::is_allocated(address)));
        // SAFETY: the memory is still allocated.
        let sums = unsafe {
            graph_mock::run(&nodes);
            [0, 1].map(|at| *(addresses[at] as *const u32))
        };
        assert_eq!((sums, Arc::strong_count(&handle)), ([202, 303], 2));
        assert!(book().owed().contains_key("cuModuleUnload"));

        destroy(graph);
        let owed = || {
            ["cuMemFree", "cuMemFreeHost", "cuGraphDestroy"]
                .map(|it| book().owed().contains_key(it))
        };
        assert!(
            soon(|| Arc::strong_count(&handle) == 1 && !owed()[0] && !owed()[2]),
            "{:?}",
            owed()
        );
        Ok(())
    });
}

#[test]
fn what_needs_the_host_is_refused_and_leaves_the_graph_as_it_was() {
    on_graph_mock(|device| {
        let (adder, stream, x) = (
            Adder::load(device)?,
            device.stream()?,
            device.zeros::<u32>(1)?,
        );
        let [mut host, mut emits, mut plain] = ["host", "emits", "plain"].map(Graph::new);
        adder.count(&mut host, 3, |g, _| _ = g.host("look", read(&x), |_| ()));
        adder.count(&mut emits, 3, |g, _| _ = g.emit("tell", &x, |_| ()));
        adder.add(&mut plain, &x, 1);
        for (g, reason) in [
            (&host, "`look` is a host step"),
            (&emits, "`tell` needs the host"),
        ] {
            let mut executable = g.compile(device)?;
            state().begin_capture(stream.raw());
            let error = executable.launch(&stream).unwrap_err();
            let graph = state().end_capture(stream.raw());
            assert!(error.to_string().contains(reason), "{error}");
            assert!(state().nodes_of(graph).is_empty());
        }
        let (mut executable, graph) = (plain.compile(device)?, mock::fresh());
        for (graph, dependency, said) in [(0, 1, "null"), (graph, 1, "dependency 0, 0x1, is not")] {
            // SAFETY: to the mock, any handle is a graph.
            let error = unsafe { executable.add_to_graph(graph as _, &[dependency as _]) };
            assert!(error.unwrap_err().to_string().contains(said));
        }
        Ok(())
    });
}
