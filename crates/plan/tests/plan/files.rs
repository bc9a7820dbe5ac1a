//! The file tests. Each file in `tests/passes/PASS` has a case, and what is printed after that pass.

use std::path::{Path, PathBuf};
use std::{env, fs};

use kerngraph_plan::pass::Pass;

use crate::case::Case;

const SEPARATOR: &str = "\n---\n";
/// With this variable set, each file is given the print that it gets now.
const UPDATE: &str = "KERNGRAPH_UPDATE_TESTS";

fn print_after(pass: Pass, input: &str) -> String {
    let (mut case, mut print) = (Case::read(input), String::new());
    let mut observer =
        |cx: kerngraph_plan::Context<'_>, done, ir: kerngraph_plan::pass::Ir<'_>| match done {
            _ if done != pass => {}
            // These cases have thousands of nodes, so their lists are shortened.
            Pass::Cut => print = format!("{}", ir.display(cx)),
            _ => print = format!("{:#}", ir.display(cx)),
        };
    match case.layout(&mut observer) {
        Ok(layout) => {
            let (plan, _) = case.plan(&layout, &mut observer);
            let (layout, facts) = (&layout, &case.facts);
            let whole = plan.display(kerngraph_plan::Context { layout, facts });
            let whole = whole.to_string();
            let obstacles = whole.lines().filter(|it| it.starts_with("not fused:"));
            print.extend(
                obstacles
                    .filter(|_| pass == Pass::Fuse)
                    .map(|it| format!("{it}\n")),
            );
        }
        Err(mistakes) => {
            return mistakes
                .iter()
                .map(|mistake| format!("{mistake}\n"))
                .collect();
        }
    }
    print
}

fn sorted_entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(
        fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path()),
    );
    paths.sort();
    paths
}

#[test]
fn each_pass_prints_what_its_files_expect() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/passes");
    assert_eq!(
        sorted_entries(&root).len(),
        Pass::ALL.len(),
        "a folder is not named after a pass"
    );
    let mut failures = String::new();
    for (pass, name) in Pass::ALL {
        let files = sorted_entries(&root.join(name));
        assert!(
            files.len() >= 3,
            "the pass `{name}` needs at least three file tests"
        );
        for path in files {
            let text = fs::read_to_string(&path).unwrap();
            let (input, expected) = text.split_once(SEPARATOR).unwrap_or((text.trim_end(), ""));
            let found = print_after(pass, input);
            if env::var_os(UPDATE).is_some() {
                fs::write(&path, [input, &found].join(SEPARATOR)).unwrap();
            } else if found != expected {
                failures += &format!("{}\nexpects\n{expected}but gets\n{found}\n", path.display());
            }
        }
    }
    assert!(
        failures.is_empty(),
        "{failures}If the new prints are right, run this again with {UPDATE}=1."
    );
}

/// The architecture page follows one graph through the passes. Its first `text` block is the graph,
/// and a block that follows `<!-- after PASS -->` is the print after that pass.
#[test]
fn the_architecture_page_shows_real_prints() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/architecture.md");
    let mut page = fs::read_to_string(&path).unwrap();
    let block_after = |page: &str, marker: &str| {
        let opening = format!("<!-- {marker} -->\n```text\n");
        let start = page.find(&opening)? + opening.len();
        Some(start..start + page[start..].find("```")?)
    };
    let input = page[block_after(&page, "the graph").unwrap()].to_owned();
    let mut last = String::new();
    for (pass, name) in Pass::ALL {
        let print = print_after(pass, &input);
        match block_after(&page, &format!("after {name}")) {
            Some(block) if env::var_os(UPDATE).is_some() => {
                page.replace_range(block, &print);
                fs::write(&path, &page).unwrap();
            }
            Some(block) => assert_eq!(page[block], print, "after {name}"),
            // A pass that leaves this graph as it is need not be shown.
            None => assert_eq!(last, print, "after {name}"),
        }
        last = print;
    }
}
