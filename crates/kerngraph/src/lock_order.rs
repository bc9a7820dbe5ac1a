//! The order in which locks are taken. This module has no code.
//!
//! A thread that holds a lock takes only locks that come later in this table.
//!
//! | | lock | in | held while |
//! |---|---|---|---|
//! | 0 | `Compiler::timer_storage` | `exec/compiler/mod.rs` | a plan gets its timer buffers, or the timers are read or cleared |
//! | 1 | a `Claim` on allocations | `device/usage.rs` | a run or a transfer is queued, or is waited for by the call that started it |
//! | 2 | `Emitter::delivering` | `exec/emit.rs` | the closures of emit steps are called |
//! | 3 | `Lane::turn`; several in the order of their ids | `library/lane.rs` | library work is captured or queued |
//! | 4 | `LANES`, then `SPARE_STREAMS` | `library/lane.rs` | a lane is looked up, made or dropped |
//! | 5 | `CapturedGraph::alone`, then `CaptureStorage::native` | `library/captured_graph.rs` | a captured graph is read or launched |
//! | 6 | `ModuleInner::variables`, or `StagingPool` | `device/module.rs`, `device/staging.rs` | an allocation is looked up or made |
//! | 7 | `CLAIMING` | `device/usage.rs` | a claim is made, renewed or ended |
//! | 8 | an allocation's `Users`, then `CLAIMED` | `device/usage.rs` | its fences are read or changed |
//! | 9 | `PENDING` | `exec/deadline.rs` | a deadline is added, removed or acted on |
//! | 10 | `RunRegistry::runs` | `exec/run.rs` | a run is registered or cancelled |
//! | 11 | `Emitter::state` | `exec/emit.rs` | records are moved from the ring or taken from the queue |
//! | 12 | the driver crate's locks, the tables of `device/recover`, a kernel's footprints, and a communicator's mutexes | | one of them guards one short operation, and none calls back into this crate while it is held |
//!
//! There are two exceptions.
//!
//! - **Overlapping allocations.** While it holds one allocation's `Users`, and perhaps `CLAIMED`, a
//!   thread also locks the `Users` of the allocations that overlap it. It does so only under
//!   `CLAIMING`, and every other thread takes no further lock of this crate while it holds a `Users`.
//! - **The user's closures** run under 1, 2 and 3, and under no later lock but their communicator's `in_use`, for
//!   which an abort waits only a second. They may call kerngraph,
//!   and so start again at 1. That is why 2 and 3 are reentrant, and why a claim fails with `Busy`
//!   rather than wait for a claim of its own thread, or of a run that calls closures. A closure that
//!   waits for another thread's library steps can still deadlock on 3, as the documentation of
//!   `CaptureOptions::eager` says.
//!
//! No thread waits for the device under 7, 9, 10 or 11. A cancel needs only 9 to 11, so it can stop a
//! loop that other threads are blocked behind.
