//! The runs of the programs in `programs/`, and the check of a report against their marks.
//!
//! The command's tests make these runs, on a GPU and on a stand-in for the driver. This crate's
//! tests replay the recordings that were made on a GPU.

use serde_json::Value;

macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../programs/", $name)))),*] };
}

pub const SOURCES: &[(&str, &str)] = &sources!(
    "cases.h",
    "cases.cuh",
    "driver_cases.cuh",
    "lifetimes.cu",
    "silent.cu",
    "waits.cu",
    "capture.cu",
    "clusters.cu",
    "driver.cu",
    "host.cu",
    "launch.cu",
    "memory.cu",
    "nesting.cu",
    "order.cu",
    "replay.cu",
    "frameworks.py",
    "silent_frameworks.py",
    "hangs.py",
    "correct.py",
    "slow.cu",
    "models.py"
);

#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub file: &'static str,
    pub fixed: bool,
    /// With none, the program runs every case that lets it go on.
    pub case: Option<&'static str>,
}

pub fn runs() -> Vec<Run> {
    let mut runs = Vec::new();
    for (file, source) in SOURCES
        .iter()
        .filter(|(_, text)| text.lines().filter_map(mark_of).next().is_some())
    {
        let run = |fixed, case| Run { file, fixed, case };
        runs.extend([run(false, None), run(true, None)]);
        let alone = source
            .lines()
            .filter_map(case_of)
            .filter(|(_, alone)| *alone);
        let faulty = alone.map(|(case, _)| run(false, Some(case)));
        runs.extend(faulty.filter(|run| !run.marks().is_empty()));
    }
    runs
}

/// The cases of `slow.cu` that get advice, each with the code and the line of its first.
pub fn advised_cases() -> impl Iterator<Item = (&'static str, &'static str, u32)> {
    let (lines, mut open) = (include_str!("../programs/slow.cu").lines(), None);
    lines.zip(1..).filter_map(move |(line, number)| {
        open = case_of(line).or(open);
        let code = line.split_once("  // advice(")?.1.strip_suffix(')')?;
        Some((open?.0, code, number))
    })
}

fn mark_of(line: &str) -> Option<&str> {
    let (_, mark) = line.rsplit_once("  // ").or(line.rsplit_once("  # "))?;
    (mark == "related" || mark.ends_with(']')).then_some(mark)
}

/// The case that a line opens, and whether it runs only when named.
fn case_of(line: &str) -> Option<(&str, bool)> {
    let (kind, name) = line.strip_suffix(") {")?.split_once('(')?;
    kind.starts_with("CASE")
        .then_some((name, kind == "CASE_ALONE"))
}

impl Run {
    pub fn name(&self) -> String {
        let stem = self.file.split('.').next().unwrap();
        let twin = if self.fixed { "fixed" } else { "faulty" };
        format!("{stem}-{}", self.case.unwrap_or(twin))
    }

    /// Lines and their marks. A mark outside any case belongs to the next one.
    fn marks(&self) -> Vec<(u64, &'static str)> {
        let source = SOURCES
            .iter()
            .find(|(file, _)| *file == self.file)
            .unwrap()
            .1;
        let (mut marks, mut pending, mut open) = (Vec::new(), Vec::new(), None);
        for (line, number) in source.lines().zip(1..) {
            open = case_of(line).or(open);
            pending.extend(mark_of(line).map(|mark| (number, mark)));
            if let Some((case, alone)) = open.take_if(|_| line == "}") {
                let runs = self.case.map_or(!alone, |named| named == case);
                marks.extend(pending.drain(..).filter(|_| runs));
            }
        }
        // Python's cases all run.
        marks.append(&mut pending);
        marks.retain(|_| !self.fixed);
        marks
    }

    /// Panics unless the report has the marked findings and no others.
    pub fn check(&self, report: &Value) {
        let line = |site: &Value| {
            let here = site["file"]
                .as_str()
                .is_some_and(|f| f.ends_with(self.file));
            site["line"].as_u64().filter(|_| here).unwrap_or(0)
        };
        let (mut found, mut named) = (Vec::new(), Vec::new());
        for finding in ["findings", "notes"]
            .iter()
            .flat_map(|key| report[key].as_array().unwrap())
        {
            let [severity, code] = ["severity", "code"].map(|key| finding[key].as_str().unwrap());
            found.push((line(&finding["site"]), format!("{severity}[{code}]")));
            let related = finding["related"].as_array().unwrap();
            named.extend(related.iter().map(|related| line(&related["site"])));
            assert!(finding["help"][0].is_string(), "{finding:#}");
        }
        found.sort();
        let (related, blamed): (Vec<_>, Vec<_>) = self
            .marks()
            .into_iter()
            .partition(|(_, mark)| *mark == "related");
        let blamed: Vec<_> = blamed
            .iter()
            .map(|&(at, mark)| (at, mark.to_owned()))
            .collect();
        let name = self.name();
        assert_eq!(found, blamed, "{name}: {}", report["unwatched"]);
        for (at, _) in related {
            assert!(named.contains(&at), "{name}: line {at} is not in {named:?}");
        }
        let verdict = match blamed.iter().all(|(_, mark)| mark.starts_with("note")) {
            true => "clean",
            false => "findings",
        };
        assert_eq!(
            report["verdict"], verdict,
            "{name}: {}",
            report["unwatched"]
        );
    }
}
