//! Orders of calls that a program on a GPU cannot be made to produce at will.

use kerngraph_doctor::{Certainty, Code, Finding, Verdict, replay};
use serde_json::{Value, json};

const BUFFER: u64 = 1 << 40;
const LEGACY: u64 = 0x1001;

/// Each record is its own call site. One that has no `what` is that alone, on thread 1.
fn findings(records: &[Value]) -> Vec<Finding> {
    let mut lines = json!({"what": {"attached": {"driver": 13000}}}).to_string();
    for (record, stack) in records.iter().zip(1..) {
        let mut record = match record.get("what") {
            Some(_) => record.clone(),
            None => on(1, record.clone()),
        };
        record["stack"] = json!(stack);
        let frames = [json!({"file": "a.cu", "line": stack, "module": "a"})];
        let stack = json!({"what": {"stack": {"id": stack, "frames": frames}}});
        lines += &format!("\n{stack}\n{record}");
    }
    let report = replay(&lines);
    assert!(report.unwatched.is_empty(), "{:?}", report.unwatched);
    report.findings
}

/// Codes, certainties, and the positions of the records that are blamed, from 1.
fn found(records: &[Value]) -> Vec<(Code, Certainty, u32)> {
    let brief = |found: &Finding| (found.code, found.certainty, found.site.frame.line.unwrap());
    findings(records).iter().map(brief).collect()
}

fn on(thread: u64, what: Value) -> Value {
    json!({"thread": thread, "call": "cudaCall", "what": what})
}

fn failing(code: u32, mut record: Value) -> Value {
    record["code"] = json!(code);
    record
}

fn allocated(mapping: bool) -> Value {
    json!({"allocated": {"address": BUFFER, "bytes": 256, "mapping": mapping}})
}

fn freed() -> Value {
    json!({"freed": {"address": BUFFER}})
}

fn memset(address: u64) -> Value {
    json!({"memset": {"address": address, "extent": [4, 1]}})
}

fn graph(node: u64, work: Value) -> Value {
    json!({"id": 8, "nodes": [{"id": node, "after": [], "work": work}]})
}

fn instantiated(work: Value) -> Value {
    json!({"instantiated": {"exec": 16, "frees_on_launch": false, "graph": graph(24, work)}})
}

fn launched() -> Value {
    json!({"launched": {"exec": 16, "stream": 32}})
}

fn launch_after(mapping: bool, between: &[Value]) -> Vec<Certainty> {
    let in_a_child = json!({"child": graph(40, memset(BUFFER + 252))});
    let start = [allocated(mapping), instantiated(in_a_child), launched()];
    let found = found(&[&start, between, &[launched()]].concat());
    found.iter().map(|found| found.1).collect()
}

#[test]
fn freed_memory_is_no_fault_once_the_node_has_let_go_of_it() {
    assert_eq!(launch_after(false, &[freed()]), [Certainty::Certain]);
    let update = graph(48, json!({"child": graph(56, memset(0))}));
    for change in [
        json!({"node_enabled": {"exec": 16, "node": 40, "on": false}}),
        json!({"node_set": {"exec": 16, "node": 40, "work": memset(0)}}),
        json!({"updated": {"exec": 16, "result": 0, "node": 0, "graph": update}}),
    ] {
        assert_eq!(launch_after(false, &[freed(), change]), []);
    }
}

#[test]
fn an_address_that_is_given_out_again_is_a_doubt_and_one_mapped_again_is_none() {
    let reused = launch_after(false, &[freed(), allocated(false)]);
    assert_eq!(reused, [Certainty::Possible]);
    assert_eq!(launch_after(true, &[freed(), allocated(true)]), []);
}

#[test]
fn a_free_that_is_recorded_late_does_not_hit_the_next_allocation() {
    let (old, new) = (allocated(false), on(2, allocated(false)));
    let records = [old, new, freed(), instantiated(memset(BUFFER)), launched()];
    assert_eq!(found(&records), []);
}

#[test]
fn an_allocation_is_leaked_only_by_a_process_that_exits() {
    let allocation = json!({"allocation": {"address": BUFFER, "bytes": 8}});
    let records = [instantiated(allocation), launched(), json!("exited")];
    assert_eq!(found(&records[..2]), []);
    assert_eq!(found(&records)[0].0, Code::AllocationNotFreed);
}

#[test]
fn a_forbidden_call_is_charged_to_the_capture_that_forbids_it() {
    let began =
        |stream: u64, mode| json!({"capture_began": {"stream": stream, "mode": mode, "into": 0}});
    let ended = |stream: u64| json!({"capture_ended": {"stream": stream, "empty": false}});
    let findings = findings(&[
        on(1, began(8, "thread_local")),
        on(2, began(16, "global")),
        failing(900, on(3, json!({"failed": {}}))),
        failing(2, on(1, json!({"failed": {"stream": 8}}))),
        failing(901, on(2, ended(16))),
        failing(901, on(1, ended(8))),
    ]);
    let lines =
        |found: &Finding| [&found.site, &found.related[0].site].map(|at| at.frame.line.unwrap());
    assert_eq!(Vec::from_iter(findings.iter().map(lines)), [[3, 2], [4, 1]]);
    assert_eq!(findings[1].certainty, Certainty::Likely);
}

/// A host function on stream 8 joins thread 3, which does `before` and then waits for `awaited`.
fn hang(blocking: bool, before: &[Value], awaited: Value) -> Option<String> {
    let made = |stream: u64, blocking| json!({"stream_made": {"stream": stream, "context": LEGACY - 1, "blocking": blocking}});
    let threads = json!([[1, "awake"], [2, {"blocked_by": 3}], [3, "awake"]]);
    let start = [
        made(8, blocking),
        made(16, false),
        json!({"event_recorded": {"event": 64, "stream": 8, "external": false}}),
        json!({"host_queued": {"stream": 8, "function": 1, "first": 0, "watched": true}}),
        json!({"event_recorded": {"event": 72, "stream": 8, "external": false}}),
        on(
            2,
            json!({"host_began": {"function": 1, "first": 0, "time": 0}}),
        ),
    ];
    let end = [
        on(3, json!({"wait_began": awaited})),
        json!({"stalled": {"seconds": 9, "threads": threads}}),
    ];
    let finding = findings(&[&start, before, &end].concat()).pop()?;
    Some(finding.notes[2].clone())
}

#[test]
fn a_wait_is_part_of_a_hang_only_if_it_is_ordered_after_the_host_function() {
    let says = |link: Option<String>, words| assert!(link.unwrap().contains(words));
    let after =
        |event: u64| [json!({"event_awaited": {"event": event, "stream": 16, "external": false}})];
    says(
        hang(false, &[], json!({"stream": 8})),
        "has the host function in it",
    );
    says(
        hang(false, &[], json!({"context": LEGACY - 1})),
        "all work on the device",
    );
    says(
        hang(false, &after(72), json!({"stream": 16})),
        "waits for an event",
    );
    says(
        hang(true, &[], json!({"stream": LEGACY})),
        "legacy default stream",
    );
    assert_eq!(hang(false, &[], json!({"stream": LEGACY})), None);
    assert_eq!(hang(true, &[], json!({"stream": 16})), None);
    assert_eq!(hang(true, &after(64), json!({"stream": 16})), None);
    assert_eq!(hang(true, &[], json!({"event": 64})), None);
    assert_eq!(hang(true, &[], json!({"context": 0x2000})), None);
}

#[test]
fn a_kernels_name_cannot_drive_the_terminal() {
    let name = "evil\u{1b}[2J\nerror";
    let words = [json!([0, true, BUFFER, false])];
    let kernel = json!({"kernel": {"name": name, "cooperative": false, "addresses": words}});
    let text =
        findings(&[allocated(false), instantiated(kernel), freed(), launched()])[0].to_string();
    assert!(text.contains(r"`evil\u{1b}[2J\nerror`"), "{text}");
}

#[test]
fn a_lost_cluster_size_is_an_error_only_on_the_driver_that_is_known_to_lose_it() {
    let kernel = |size| json!({"kernel": {"name": "k", "cooperative": false, "cluster": [size, 1, 1], "addresses": []}});
    let update =
        json!({"updated": {"exec": 16, "result": 0, "node": 0, "graph": graph(48, kernel(4))}});
    for (driver, counts) in [(13000, [1, 0]), (13050, [0, 1])] {
        let records = [
            json!({"attached": {"driver": driver}}),
            instantiated(kernel(2)),
            update.clone(),
        ];
        let report = replay(&records.map(|what| on(1, what).to_string()).join("\n"));
        assert_eq!([report.findings.len(), report.notes.len()], counts);
    }
}

#[test]
fn any_number_of_notes_leaves_the_verdict_clean() {
    let mut lines = vec![json!({"what": {"attached": {"driver": 13000}}})];
    for stack in 1..1000 {
        let end = |space| json!({"address": BUFFER, "space": space});
        let copy =
            json!({"copy": {"extent": [4, 1, 1], "from": end("pageable"), "to": end("device")}});
        lines.push(json!({"stack": stack, "what": {"node_made": {"node": 24}}}));
        lines.extend([on(1, instantiated(copy)), on(1, launched())]);
    }
    let report = replay(&Vec::from_iter(lines.iter().map(Value::to_string)).join("\n"));
    assert_eq!((report.verdict, report.notes.len()), (Verdict::Clean, 100));
}
