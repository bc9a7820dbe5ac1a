//! Keeps the records of a run for this crate's tests, and plays them again.
//!
//! A recording is the recorder's lines, with each stack resolved, cut short, and rid of folders.
//! It is no stored format: recordings are made again whenever the records change.

use std::io::{self, Write};

use serde_json::json;

use crate::examination::Examination;
use crate::record::{Record, What};
use crate::report::{Ending, Report};
use crate::stack::{FOREIGN, Frame, blamed, file_name};
use crate::timeout::is_in_nccl;
use crate::watch::Listener;

/// Writes a line that `listener` has just read from process `id`.
pub(crate) fn write(
    out: &mut impl Write,
    listener: &mut impl Listener,
    id: usize,
    line: &str,
) -> io::Result<()> {
    let what = match serde_json::from_str(line).map(|record: Record| record.what) {
        Ok(What::Started { pid, program }) => {
            json!({"started": {"pid": pid, "program": file_name(&program)}})
        }
        Ok(What::Stack(stack)) => {
            let (frames, process) = listener.stack(id, stack.id);
            let mut fields = json!({"id": stack.id, "frames": shortened(&frames)});
            if let ranges @ [_, ..] = process.ranges(stack.id) {
                fields["ranges"] = ranges.into();
            }
            json!({ "stack": fields })
        }
        _ => return writeln!(out, "{line}"),
    };
    writeln!(out, "{}", json!({ "what": what }))
}

/// The frames as far as the blamed one. Of each library only the way in is kept, and under
/// Python only that into NCCL, which a rule asks about.
fn shortened(frames: &[Frame]) -> Vec<serde_json::Value> {
    let frames = &frames[..blamed(frames).map_or(0, |at| at + 1)];
    let python = frames.last().is_some_and(|last| last.module.is_none());
    let runs = frames.chunk_by(|a, b| a.module == b.module && a.file.is_none());
    let entries = runs.filter_map(|run| run.last());
    let is_needed = |frame: &&Frame| !python || frame.module.is_none() || is_in_nccl(frame, "nccl");
    let kept = entries.filter(is_needed).map(|frame| {
        let file = frame.file.as_deref().map(|file| {
            let foreign = FOREIGN.iter().find(|part| file.contains(*part));
            format!("{}{}", foreign.unwrap_or(&""), file_name(file))
        });
        let module = frame.module.as_deref().map(file_name);
        let mut fields =
            json!({"function": frame.function, "file": file, "line": frame.line, "module": module});
        if let Some(fields) = fields.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        fields
    });
    kept.collect()
}

/// Applies the rules to the recording of one process.
pub fn replay(recording: &str) -> Report {
    let mut examination = Examination::new(&[]);
    for line in recording.lines() {
        examination.read(0, line);
    }
    // Threads tell their stacks only at a timeout.
    if examination.answers() > 0 {
        examination.time_out(0, Vec::new());
    }
    examination.close(0);
    examination.report(Vec::new(), Ending::Exited { status: 0 })
}
