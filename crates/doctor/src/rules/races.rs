//! A launch that does not follow another stream's write to memory that the graph uses.
//!
//! Each such write is kept until the host has seen its end, with the streams and events that are behind
//! it. Whatever could order two streams in a way that is not followed here discards all of them.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashSet;

use super::executables::{Executables, Step};
use super::kernel_output::output_address;
use super::ranges::Use;
use super::{Found, Site};
use crate::finding::{Certainty, Code};
use crate::record::{Awaited, Handle, What, Work};

const MOST_WRITES: usize = 64;
/// Stands for all streams but the non-blocking ones, since the legacy stream can order any two of those.
const BLOCKING: Handle = 0;

#[derive(Debug)]
struct Write {
    range: Range<u64>,
    site: Site,
    is_by_kernel: bool,
    streams: FxHashSet<Handle>,
    events: FxHashSet<Handle>,
}

#[derive(Debug, Default)]
pub struct Races {
    non_blocking: FxHashSet<Handle>,
    writes: VecDeque<Write>,
}

impl Races {
    fn class(&self, stream: Handle) -> Handle {
        *self.non_blocking.get(&stream).unwrap_or(&BLOCKING)
    }

    /// It is not told of captured work.
    pub fn apply(&mut self, what: &What, site: &Site, executables: &Executables) -> Option<Found> {
        match *what {
            What::StreamMade {
                stream,
                blocking: false,
                ..
            } => _ = self.non_blocking.insert(stream),
            What::StreamDestroyed { stream } => {
                self.finished(Awaited::Stream(stream));
                self.non_blocking.remove(&stream);
            }
            What::Transferred {
                stream, to, bytes, ..
            } => self.written(stream, to..to.saturating_add(bytes), site, false),
            What::Ran {
                stream,
                work: Work::Kernel(ref kernel),
            } => {
                let to = output_address(kernel)?;
                self.written(stream, to..to.saturating_add(1), site, true);
            }
            What::EventRecorded { event, stream, .. } => {
                let stream = self.class(stream);
                for write in &mut self.writes {
                    match write.streams.contains(&stream) {
                        true => write.events.insert(event),
                        false => write.events.remove(&event),
                    };
                }
            }
            What::EventAwaited { event, stream, .. } => {
                let stream = self.class(stream);
                let behind = self
                    .writes
                    .iter_mut()
                    .filter(|it| it.events.contains(&event));
                behind.for_each(|write| _ = write.streams.insert(stream));
            }
            What::Finished(awaited) => self.finished(awaited),
            What::TraceEnded => self.writes.clear(),
            What::Launched { exec, stream } if !self.writes.is_empty() => {
                return self.launched(&executables.contents(exec)?.1, self.class(stream), site);
            }
            _ => {}
        }
        None
    }

    fn written(&mut self, stream: Handle, range: Range<u64>, site: &Site, is_by_kernel: bool) {
        if self.writes.len() == MOST_WRITES {
            self.writes.pop_front();
        }
        self.writes.push_back(Write {
            range,
            site: site.clone(),
            is_by_kernel,
            streams: FxHashSet::from_iter([self.class(stream)]),
            events: FxHashSet::default(),
        });
    }

    fn finished(&mut self, awaited: Awaited) {
        match awaited {
            Awaited::Stream(stream) => {
                let stream = self.class(stream);
                self.writes.retain(|write| !write.streams.contains(&stream));
            }
            Awaited::Event(event) => self.writes.retain(|write| !write.events.contains(&event)),
            Awaited::Context(_) | Awaited::Unknown => self.writes.clear(),
        }
    }

    fn launched(&mut self, steps: &[&Step], stream: Handle, launch: &Site) -> Option<Found> {
        let orders_streams = |step: &&Step| {
            use Work::{EventRecord, EventWait, Host, MemoryOperation, Semaphore, Unknown};
            matches!(
                step.work,
                EventRecord | EventWait | Host { .. } | MemoryOperation | Semaphore | Unknown
            )
        };
        if steps.iter().any(orders_streams) {
            self.writes.clear();
        }
        let unordered = Vec::from_iter(
            self.writes
                .iter()
                .filter(|it| !it.streams.contains(&stream)),
        );
        let of_step = |step: &&Step| {
            Use::all_in(&step.work).into_iter().find_map(|used| {
                let write = unordered
                    .iter()
                    .find(|it| it.range.contains(&used.address))?;
                Some(finding(launch, step, used, write))
            })
        };
        steps
            .iter()
            .filter(|_| !unordered.is_empty())
            .find_map(of_step)
    }
}

fn finding(launch: &Site, step: &Step, used: Use, write: &Write) -> Found {
    let node = used.words(&step.work);
    let message =
        format!("this launch does not wait for another stream's write to the memory of {node}");
    let (certainty, why) = match used.certainty() {
        _ if write.is_by_kernel => (
            Certainty::Possible,
            "what a kernel writes is inferred from its name and its parameters",
        ),
        (Certainty::Certain, _) => (
            Certainty::Likely,
            "the program may order the two by means of its own",
        ),
        other => other,
    };
    Found::warning(Code::LaunchNotOrdered, launch, message)
        .related(&write.site, "the memory is written here")
        .related(&step.made, "the node got its address here")
        .hint(certainty, why)
        .help(
            "queue the write on the stream of the launch, or make that stream wait for it: \
             cudaStreamWaitEvent, or stream.wait_stream(other) in PyTorch",
        )
}
