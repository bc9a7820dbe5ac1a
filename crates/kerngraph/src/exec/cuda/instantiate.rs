//! Instantiates the graphs of a long plan on a second thread, while the rest are being filled.
//!
//! More threads gain little, and each leaves the driver slower at building the process's later graphs.

use std::sync::mpsc;
use std::{iter, panic, thread};

use kerngraph_driver::{Graph, GraphExec};
use parking_lot::Mutex;

use crate::error::{Ours, Result};

/// The iterator runs on the calling thread, since it calls the user's closures.
pub(super) fn side_by_side(graphs: impl Iterator<Item = Result<Graph>>) -> Result<Vec<GraphExec>> {
    let (sender, receiver) = mpsc::channel::<(usize, Graph)>();
    let receiver = Mutex::new(receiver);
    let work = || {
        let filled = iter::from_fn(|| receiver.lock().recv().ok());
        Vec::from_iter(filled.map(|(at, graph)| (at, graph.instantiate().ours())))
    };
    thread::scope(|scope| {
        // If it cannot be started, its share is left to this thread.
        let helper = thread::Builder::new().name("kerngraph-build".into());
        let helper = helper.spawn_scoped(scope, work);
        graphs
            .enumerate()
            .try_for_each(move |(at, graph)| graph.map(|graph| drop(sender.send((at, graph)))))?;
        let mut made = work();
        if let Ok(helper) = helper {
            made.extend(helper.join().unwrap_or_else(|it| panic::resume_unwind(it)));
        }
        made.sort_by_key(|(at, _)| *at);
        made.into_iter().map(|(_, outcome)| outcome).collect()
    })
}
