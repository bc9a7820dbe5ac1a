//! Instantiates the graphs of a long plan on several threads, while the rest are being filled.

use std::sync::mpsc;
use std::{iter, panic, thread};

use kerngraph_driver::{Graph, GraphExec};
use parking_lot::Mutex;

use crate::error::{Ours, Result};

/// Beside the caller's thread. Twice as many lose to the driver's locks.
const HELPERS: usize = 3;

/// The iterator runs on the calling thread, since it calls the user's closures.
pub(super) fn side_by_side(graphs: impl Iterator<Item = Result<Graph>>) -> Result<Vec<GraphExec>> {
    let (sender, receiver) = mpsc::channel::<(usize, Graph)>();
    let receiver = Mutex::new(receiver);
    let work = || {
        let filled = iter::from_fn(|| receiver.lock().recv().ok());
        Vec::from_iter(filled.map(|(at, graph)| (at, graph.instantiate().ours())))
    };
    thread::scope(|scope| {
        // A helper that cannot be started leaves its share to this thread.
        let start = |_| {
            let named = thread::Builder::new().name("kerngraph-build".into());
            named.spawn_scoped(scope, work).ok()
        };
        let helpers = Vec::from_iter((0..HELPERS).filter_map(start));
        graphs
            .enumerate()
            .try_for_each(move |(at, graph)| graph.map(|graph| drop(sender.send((at, graph)))))?;
        let mut made = work();
        for helper in helpers {
            made.extend(helper.join().unwrap_or_else(|it| panic::resume_unwind(it)));
        }
        made.sort_by_key(|(at, _)| *at);
        made.into_iter().map(|(_, outcome)| outcome).collect()
    })
}
