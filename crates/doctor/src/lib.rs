//! Watches another CUDA program, to explain its graph failures or to profile it. This is an inner crate of
//! kerngraph, with no stable API.
//!
//! ```text
//! the program + recorder/*.c ──records──▶ watch ──▶ Examination (rules) ──▶ Report
//!                                            └──▶ profile ──▶ Profile
//! ```
//!
//! The recorder only writes down calls. The rules run in this process, so what they have found
//! outlives a crash of the program, and can be said while it hangs. They are pure: the same records
//! give the same findings, which lets recordings from a GPU be tested anywhere.
// The fields of plain data are documented only where their names leave a doubt.
#![allow(missing_docs)]

mod advice;
mod callee;
mod examination;
mod finding;
mod process;
mod profile;
mod record;
mod recording;
mod report;
mod rules;
mod stack;
mod symbols;
mod text;
mod timeout;
mod watch;

pub use examination::{Examination, News};
pub use finding::{Certainty, Code, Finding, Related, Severity};
pub use profile::{Profile, profile, replay_profile};
pub use recording::replay;
pub use report::{Ending, HostTime, Report, Verdict};
pub use stack::{Frame, Place};
pub use timeout::{LiveExecutables, ProcessState, ThreadState};
pub use watch::{Error, Options, die_by, find_cupti, watch};
