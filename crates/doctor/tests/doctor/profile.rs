//! The profiler on recordings of real GPU runs, and on records written by hand.

use kerngraph_doctor::{Code, Profile, replay_profile};
use serde_json::{Value, json};

use crate::runs::advised_cases;

fn recording(case: &str) -> String {
    crate::recording(&format!("profile/{case}"))
}

#[test]
fn each_slow_program_gets_its_advice_first_and_at_its_line() {
    // Fusion needs the program's PTX, which a recording lacks.
    for (case, code, line) in advised_cases().filter(|(_, code, _)| *code != "fusable-kernels") {
        let profile = replay_profile(&recording(case));
        let first = &profile.advice[0];
        assert_eq!(
            (first.code.name(), first.site.frame.line),
            (code, Some(line))
        );
    }
    assert_eq!(
        replay_profile(&recording("nothing_to_gain")).advice.len(),
        0
    );
}

#[test]
fn a_profile_reads_well_and_its_json_keeps_its_form() {
    let profile = replay_profile(&recording("host_callback"));
    insta::assert_snapshot!(profile);
    insta::assert_snapshot!(serde_json::to_string_pretty(&profile).unwrap());
}

#[test]
fn every_code_has_a_case_and_a_row_in_the_manual() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/profile.md");
    let manual = std::fs::read_to_string(path).unwrap();
    for (_, name) in Code::ADVICE {
        assert!(advised_cases().any(|(_, code, _)| code == name), "{name}");
        assert!(manual.contains(&format!("| `{name}` |")), "{name}");
    }
}

#[test]
fn lost_repeated_and_swapped_records_still_give_a_report() {
    let mut random = fastrand::Rng::with_seed(3);
    for case in [
        "host_callback_at_the_end",
        "instantiated_in_each_step",
        "known_times",
    ] {
        let whole = recording(case);
        for _ in 0..8 {
            let mut lines = Vec::from_iter(whole.lines());
            for _ in 0..lines.len() / 4 {
                let [a, b] = [(); 2].map(|()| random.usize(2..lines.len()));
                match random.bool() {
                    true => lines.swap(a, b),
                    false => lines[a] = lines[b],
                }
            }
            let profile = replay_profile(&lines.join("\n"));
            assert!(profile.report.html().len() > profile.to_string().len());
        }
    }
}

fn kernel(id: u64, after: &[u64], name: &str) -> Value {
    let work = json!({"kernel": {"name": name, "cooperative": false, "addresses": []}});
    json!({"id": id, "after": after, "work": work})
}

/// One launch at time 0. Each activity is a node's number, its kernel, its start and its time.
fn launched(nodes: Value, activities: &[(u32, &str, u64, u64)]) -> Profile {
    let call = |act| json!({"timed": {"began": 0, "ended": 0, "overhead": 0, "correlation": 9, "act": act}});
    let mut records = vec![
        json!({"attached": {"driver": 13000}}),
        call(json!({"instantiate": {"exec": 1, "id": 2, "graph": {"id": 3, "nodes": nodes}}})),
        call(json!({"launch": 1})),
    ];
    for (id, &(node, symbol, start, time)) in activities.iter().enumerate().rev() {
        let activity = json!([start, time, 9, 2, node, {"kernel": id}]);
        records.push(json!({"symbol": {"id": id, "symbol": symbol}}));
        records.push(json!({"activities": {"list": [activity], "lost": 0}}));
    }
    let lines = records
        .iter()
        .map(|what| json!({ "what": what }).to_string());
    replay_profile(&Vec::from_iter(lines).join("\n"))
}

/// The name, the nanoseconds and the gap of each node, and whether it is critical.
fn nodes(profile: &Profile) -> Vec<(&str, f64, f64, bool)> {
    let (nodes, nanos) = (&profile.graphs[0].nodes, |seconds: f64| {
        (seconds * 1e9).round()
    });
    let each = nodes.iter().map(|it| {
        (
            &*it.name,
            nanos(it.total_seconds),
            nanos(it.gap_seconds),
            it.critical,
        )
    });
    each.collect()
}

#[test]
fn a_gap_counts_from_the_latest_input_and_the_longer_branch_is_critical() {
    let graph = json!([
        kernel(1, &[], "a"),
        kernel(2, &[1], "b"),
        kernel(3, &[1], "c"),
        kernel(4, &[2, 3], "d")
    ]);
    let profile = launched(
        graph,
        &[
            (0, "a", 100, 10),
            (1, "b", 112, 5),
            (2, "c", 113, 50),
            (3, "d", 170, 10),
        ],
    );
    let expected = [
        ("a", 10.0, 0.0, true),
        ("b", 5.0, 2.0, false),
        ("c", 50.0, 3.0, true),
        ("d", 10.0, 7.0, true),
    ];
    assert_eq!(nodes(&profile), expected);
    assert_eq!((profile.parts.in_graphs * 1e9).round(), 71.0);
}

#[test]
fn a_host_node_costs_only_the_time_for_which_the_device_is_idle() {
    let host = json!({"id": 2, "after": [1], "work": {"host": {"function": 1, "first": 0}}});
    let graph = json!([
        kernel(1, &[], "a"),
        host,
        kernel(3, &[2], "b"),
        kernel(4, &[], "beside")
    ]);
    let profile = launched(
        graph,
        &[(0, "a", 100, 10), (2, "b", 200, 10), (3, "beside", 100, 70)],
    );
    assert_eq!(nodes(&profile)[1], ("host node", 30.0, 0.0, true));
}

#[test]
fn inner_graphs_are_numbered_after_their_parents_and_other_work_is_never_given_to_a_node() {
    let child =
        |id, nodes| json!({"id": id, "after": [], "work": {"child": {"id": id, "nodes": nodes}}});
    let inner = child(
        2,
        json!([child(3, json!([kernel(4, &[], "k")])), kernel(5, &[], "k")]),
    );
    let graph = json!([inner, child(6, json!([kernel(7, &[], "k")]))]);
    let profile = launched(
        graph,
        &[
            (3, "k", 10, 2),
            (4, "k", 20, 1),
            (5, "k", 30, 3),
            (5, "other", 40, 4),
        ],
    );
    let times = Vec::from_iter(
        nodes(&profile)
            .into_iter()
            .map(|(name, time, ..)| (name, time)),
    );
    assert_eq!(times, [("k", 1.0), ("k", 2.0), ("k", 3.0), ("other", 4.0)]);
}
