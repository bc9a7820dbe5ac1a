//! The trace, the dot file and the report, read by JSON's parser, Graphviz and Chromium.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use kerngraph::*;
use serde_json::{Value, json};

use crate::rig::{Rig, refused};
use crate::work::profiled;

on_both!(
    a_trace_has_a_slice_for_each_step_and_trip,
    a_trace_says_what_it_lacks
);

/// Labels that must stay text.
const AWKWARD: [&str; 7] = [
    "</script><script>document.title = 1</script>",
    "<!--<script>",
    r#"needle "quoted" 'too' \"#,
    r"\N \l &amp; <b>bold</b> {a|b}",
    "/* data */ /* scripts */",
    "two\nlines\u{2028}",
    "größe 数",
];

fn reference() -> Result<Rig> {
    Rig::new(Device::reference())
}

/// A chain with a step for each awkward label, in a timed region, a branch and a loop.
fn awkward(rig: &Rig) -> Result<Graph> {
    let (x, mut g) = (rig.word(0)?.named(AWKWARD[2]), Graph::new(AWKWARD[0]));
    g.while_(x.lt(1), |g| {
        g.if_(x.eq(0), |g| {
            g.timed(AWKWARD[1], |g| {
                for label in AWKWARD {
                    g.at(AWKWARD[0], 1, 1).fill(&x, 1).label(label);
                }
            });
        });
        g.host(AWKWARD[3], read(&x), |_| {});
    })
    .label(AWKWARD[3]);
    Ok(g)
}

fn output(command: &mut Command, package: &str) -> Result<String> {
    let output = command
        .output()
        .with_context(|| format!("install {package}"))?;
    let complaints = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{complaints}");
    ensure!(
        package != "graphviz" || complaints.is_empty(),
        "{complaints}"
    );
    Ok(String::from_utf8(output.stdout)?)
}

/// The complete events of a trace, and its title. Those of one track must nest.
fn slices(profile: &Profile) -> Result<(Vec<Value>, String)> {
    let trace: Value = serde_json::from_str(&profile.trace())?;
    let events = trace["traceEvents"].as_array().context("no events")?;
    let slices = Vec::from_iter(events.iter().filter(|event| event["ph"] == "X").cloned());
    let mut open = HashMap::<_, Vec<i64>>::new();
    for slice in &slices {
        let [start, time] =
            ["ts", "dur"].map(|key| (slice[key].as_f64().unwrap() * 1e3).round() as i64);
        let ends = open.entry(slice["tid"].as_u64()).or_default();
        ends.retain(|&end| end > start);
        assert!(
            start >= 0 && ends.iter().all(|&end| start + time <= end),
            "{slice}"
        );
        ends.push(start + time);
    }
    Ok((
        slices,
        events[0]["args"]["name"]
            .as_str()
            .context("no title")?
            .into(),
    ))
}

fn a_trace_has_a_slice_for_each_step_and_trip(rig: &Rig) -> Result<()> {
    let (i, x, mut g) = (rig.word(0)?, rig.word(0)?, Graph::new("trace"));
    g.fill(&i, 0).label("reset");
    g.while_(i.lt(100), |g| {
        rig.add(g, &i, 1);
        g.fill(&x, 1).label("beside");
    });
    let (slices, title) = slices(&profiled(rig, &g, 2)?.profile()?)?;
    let trips = |name| {
        Vec::from_iter(
            slices
                .iter()
                .filter(|slice| slice["name"] == name)
                .map(|slice| slice["args"]["trip"].as_u64()),
        )
    };
    for step in ["add", "beside"] {
        assert_eq!(
            trips(step),
            Vec::from_iter((0..100).chain(0..100).map(Some))
        );
    }
    assert_eq!(
        [trips("trace"), trips("reset"), trips("loop 1")],
        [[None; 2]; 3]
    );
    assert!(
        title.starts_with("trace on ") && !title.contains("missing"),
        "{title}"
    );
    Ok(())
}

fn a_trace_says_what_it_lacks(rig: &Rig) -> Result<()> {
    let (x, mut g) = (rig.word(0)?, Graph::new("long"));
    g.repeat(4100, |g| rig.add(g, &x, 1));
    let (slices, title) = slices(&profiled(rig, &g, 1)?.profile()?)?;
    assert_eq!(slices.len(), 4096 + 2);
    assert!(title.contains("keeps 4096 samples, so 4 "), "{title}");
    assert!(slices.iter().all(|slice| slice["args"]["trip"].is_null()));
    Ok(())
}

#[test]
fn labels_stay_text_in_a_trace_and_a_table() -> Result<()> {
    let rig = reference()?;
    let profile = profiled(&rig, &awkward(&rig)?, 1)?.profile()?;
    let (slices, _) = slices(&profile)?;
    let steps = slices.iter().filter(|slice| slice["cat"] == "step");
    assert_eq!(Vec::from_iter(steps.map(|slice| &slice["name"])), AWKWARD);
    assert!(profile.to_string().contains(r"two\nlines"));
    Ok(())
}

mod needs_dot {
    use super::*;

    #[test]
    fn graphviz_draws_the_plan_with_its_labels_and_edges() -> Result<()> {
        let (rig, folder) = (reference()?, tempfile::tempdir()?);
        let draw = |executable: &Executable| -> Result<Value> {
            let file = folder.path().join("plan.dot");
            std::fs::write(&file, executable.plan().dot())?;
            Ok(serde_json::from_str(&output(
                Command::new("dot").arg("-Tjson").arg(file),
                "graphviz",
            )?)?)
        };
        let texts = |object: &Value| {
            let drawn = object["_ldraw_"].as_array().into_iter().flatten();
            Vec::from_iter(drawn.filter_map(|op| Some(op["text"].as_str()?.to_owned())))
        };
        for options in [Options::default(), Options::unoptimized().profile()] {
            let picture = draw(&awkward(&rig)?.compile_with(&rig.device, &options)?)?;
            assert_eq!(texts(&picture), [AWKWARD[0]]);
            let drawn = Vec::from_iter(
                picture["objects"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .flat_map(texts),
            );
            for label in AWKWARD {
                let line = format!("{}(write {}, 1)", label.replace('\n', r"\n"), AWKWARD[2]);
                assert!(
                    drawn.iter().any(|text| text.starts_with(&line)),
                    "no {line:?} in {drawn:#?}"
                );
            }
        }

        let (x, mut g) = (rig.device.zeros::<u32>(2)?, Graph::new("fork"));
        for (label, view) in [
            ("a", x.slice(0..2)),
            ("b", x.at(0)),
            ("c", x.at(1)),
            ("d", x.slice(0..2)),
        ] {
            g.fill(&view, 0).label(&label.repeat(20_000));
        }
        let picture = draw(&g.compile(&rig.device)?)?;
        let initial = |end: &Value| {
            texts(&picture["objects"][end.as_u64().unwrap() as usize])[0][..1].to_owned()
        };
        let edges = picture["edges"].as_array().unwrap().iter();
        let mut edges =
            Vec::from_iter(edges.map(|edge| initial(&edge["tail"]) + &initial(&edge["head"])));
        edges.sort();
        // The launch is the node that starts with `l`.
        assert_eq!(edges, ["ab", "ac", "bd", "cd", "la"]);
        Ok(())
    }
}

mod needs_chromium {
    use super::*;

    /// What `visit.js` sees of a profile's report in Chromium.
    fn visit(profile: &Profile) -> Result<Value> {
        let folder = tempfile::tempdir()?;
        let listen =
            "<head><script>errors = []; onerror = (message) => errors.push(message);</script>";
        let page = profile.html().replacen("<head>", listen, 1);
        let page = format!("{page}<script>{}</script>", include_str!("visit.js"));
        let file = folder.path().join("report.html");
        std::fs::write(&file, page)?;
        let mut chromium = Command::new("chromium");
        // Its sandbox does not start for root, as in a container. It is given no host to reach.
        chromium.args([
            "--headless",
            "--no-sandbox",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ]);
        chromium.arg(format!(
            "--user-data-dir={}",
            folder.path().join("user").display()
        ));
        let page = output(
            chromium
                .args(["--window-size=1300,900", "--dump-dom"])
                .arg(file),
            "chromium",
        )?;
        let seen = page
            .split_once("<body>seen:")
            .and_then(|(_, rest)| rest.split_once(":seen</body>"));
        let seen: Value = serde_json::from_str(seen.context("the visit did not end")?.0)?;
        assert_eq!(
            [&seen["errors"], &seen["requests"], &seen["scripts"]],
            [&json!([]), &json!(0), &json!(4)]
        );
        Ok(seen)
    }

    #[test]
    fn the_report_shows_awkward_labels_as_text() -> Result<()> {
        let rig = reference()?;
        let seen = visit(&profiled(&rig, &awkward(&rig)?, 1)?.profile()?)?;
        assert_eq!(seen["name"], AWKWARD[0]);
        let boxes = [
            &[AWKWARD[3], "if 1", AWKWARD[1]],
            &AWKWARD[..],
            &[AWKWARD[3]],
        ]
        .concat();
        assert_eq!(seen["first"]["boxes"], json!(boxes));
        assert_eq!(seen["first"]["rows"].as_array().map(Vec::len), Some(8));
        assert_eq!(
            [&seen["arrows"], &seen["inked"], &seen["zooms"]],
            [&json!(7), &json!(true), &json!(true)]
        );
        assert_eq!(
            [&seen["found"]["rows"], &seen["found"]["chosen"]],
            [&json!([AWKWARD[2]]); 2]
        );
        assert_eq!(seen["tip"][3], format!("{}:1:1", AWKWARD[0]));
        assert_eq!(seen["regions"].as_array().map(Vec::len), Some(3));
        Ok(())
    }

    #[test]
    fn the_report_folds_ten_thousand_steps_and_finds_one() -> Result<()> {
        let rig = reference()?;
        let (x, mut g) = (rig.word(0)?, Graph::new("large"));
        for step in 0..10_000 {
            g.fill(&x, step)
                .label(if step == 6543 { "needle" } else { "hay" });
        }
        let seen = visit(&profiled(&rig, &g, 1)?.profile()?)?;
        assert_eq!(seen["first"]["boxes"][6], "6,001–7,000: hay, needle");
        assert_eq!([&seen["arrows"], &seen["inked"]], [&json!(9), &json!(true)]);
        assert_eq!(seen["found"]["chosen"], json!(["needle"]));
        assert_eq!(seen["names"], json!(["hay", "needle"]));
        for view in ["first", "found"] {
            assert!(
                seen[view]["elements"]
                    .as_u64()
                    .is_some_and(|count| count < 1500),
                "{seen}"
            );
        }
        Ok(())
    }

    #[test]
    fn the_report_of_a_graph_that_has_not_run_opens() -> Result<()> {
        let rig = reference()?;
        let seen = visit(&profiled(&rig, &awkward(&rig)?, 0)?.profile()?)?;
        assert_eq!(seen["found"]["chosen"], json!([AWKWARD[2]]));
        Ok(())
    }
}

#[test]
fn saving_makes_its_folder_or_names_it() -> Result<()> {
    let (rig, folder) = (reference()?, tempfile::tempdir()?);
    let executable = profiled(&rig, &awkward(&rig)?, 1)?;
    let (profile, inner) = (executable.profile()?, folder.path().join("my runs/größe"));
    profile.save(&inner)?;
    let read = |name: &str| std::fs::read_to_string(Path::new(&inner).join(name));
    assert!(read("report.html")? == profile.html() && read("trace.json")? == profile.trace());
    assert!(
        read("plan.dot")? == executable.plan().dot()
            && read("profile.txt")?.contains("critical path")
    );
    let file = inner.join("plan.dot");
    refused(
        profile.save(&file),
        ErrorKind::Io,
        &[&file.to_string_lossy(), "another folder"],
    );
    Ok(())
}
