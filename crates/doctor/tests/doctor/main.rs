//! The rules on recordings of real GPU runs and on records written by hand, and the recorder against NVIDIA's headers.

mod advice;
mod headers;
mod profile;
mod rules;
mod runs;

use std::fs;
use std::path::{Path, PathBuf};

use kerngraph_doctor::{Code, Report, replay};

fn path_of(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/recordings/{name}.jsonl"))
}

fn recording(name: &str) -> String {
    fs::read_to_string(path_of(name)).expect(name)
}

/// The runs of which there is a recording.
fn recorded() -> Vec<runs::Run> {
    let runs = runs::runs().into_iter();
    runs.filter(|run| path_of(&run.name()).exists()).collect()
}

fn text(report: &Report) -> String {
    let findings = report
        .findings
        .iter()
        .chain(&report.notes)
        .map(|found| format!("{found}\n"));
    findings.collect::<String>() + &report.to_string()
}

#[test]
fn each_fault_is_found_at_its_line_and_each_twin_is_clean() {
    let runs = recorded();
    assert!(runs.len() >= 34);
    for run in runs {
        run.check(&serde_json::to_value(replay(&recording(&run.name()))).unwrap());
    }
}

#[test]
fn hangs_outside_cuda_are_found() {
    let [gil, nccl] = ["host_function_needs_the_gil", "communicator_closed_first"]
        .map(|case| replay(&recording(&format!("hangs-{case}"))));
    assert_eq!(gil.findings[0].code, Code::HostFunctionDeadlock);
    assert_eq!(nccl.notes[0].code, Code::CommunicatorInUse);
    insta::assert_snapshot!(format!("{}\n{}", gil.findings[0], nccl.notes[0]));
}

#[test]
fn the_findings_read_well() {
    for run in recorded().iter().filter(|run| !run.fixed) {
        insta::assert_snapshot!(run.name(), text(&replay(&recording(&run.name()))));
    }
}

#[test]
fn the_json_of_a_finding_keeps_its_form() {
    let report = replay(&recording("nesting-faulty"));
    insta::assert_snapshot!(serde_json::to_string_pretty(&report.findings[0]).unwrap());
}

#[test]
fn every_code_has_a_case_and_a_section_in_the_manual() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/doctor.md");
    let manual = fs::read_to_string(path).unwrap();
    for (_, name) in Code::NAMED {
        let mark = format!("[{name}]");
        assert!(runs::SOURCES.iter().any(|(_, text)| text.contains(&mark)));
        assert!(manual.contains(&format!("### `{name}`")), "{name}");
    }
}

#[test]
fn a_correct_program_that_is_cut_short_anywhere_has_no_findings() {
    for run in recorded().iter().filter(|run| run.fixed) {
        let whole = recording(&run.name());
        for (end, _) in whole.match_indices('\n').step_by(41) {
            let report = replay(&whole[..end]);
            let findings = [report.findings, report.notes].concat();
            assert!(findings.is_empty(), "{}: {}", run.name(), findings[0]);
        }
    }
}

#[test]
fn lost_repeated_swapped_and_torn_records_still_give_a_report() {
    let mut random = fastrand::Rng::with_seed(7);
    for run in recorded() {
        let whole = recording(&run.name());
        for _ in 0..4 {
            let mut lines: Vec<_> = whole.lines().collect();
            for _ in 0..lines.len() / 4 {
                let [a, b] = [(); 2].map(|()| random.usize(2..lines.len()));
                match random.bool() {
                    true => lines.swap(a, b),
                    false => lines[a] = lines[b],
                }
            }
            lines.push(r#"{"thread":1,"wha"#);
            let text = text(&replay(&lines.join("\n")));
            assert!(text.contains("could not be read"), "{text}");
        }
    }
}
