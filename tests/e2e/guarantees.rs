//! The tests that docs/guarantees.md cites exist, and CI runs them. A workflow runs every other test.

use std::{fs, path::Path};

const GUARANTEES: &str = include_str!("../../docs/guarantees.md");
const MAKEFILE: &str = include_str!("../../Makefile");
const CI: &str = include_str!("../../.ci/run");

struct Test {
    name: String,
    /// The attribute, which names the target that runs it.
    ignored: Option<String>,
}

/// The names in each table's column `Test`.
fn cited(page: &str) -> Vec<&str> {
    let tables = page.split("\n\n").map(|block| block.trim().lines());
    let rows = tables.flat_map(|mut rows| {
        let cites = rows.next().is_some_and(|header| header.ends_with("| Test |"));
        rows.filter(move |_| cites)
    });
    rows.flat_map(|row| row.rsplit('|').nth(1).unwrap().split('`').skip(1).step_by(2)).collect()
}

fn tests_in(source: &str) -> Vec<Test> {
    let on_both_stores: Vec<_> = source
        .split("on_both_stores!(")
        .skip(1)
        .flat_map(|list| list.split(')').next().unwrap().split(',').map(str::trim))
        .collect();
    let (mut tests, mut attributes) = (Vec::new(), Vec::new());
    for line in source.lines().map(str::trim) {
        if line.starts_with("#[") || line.starts_with("///") {
            attributes.push(line);
            continue;
        }
        let function = line.trim_start_matches("async ").strip_prefix("fn ");
        if let Some((name, _)) = function.and_then(|rest| rest.split_once('('))
            && (on_both_stores.contains(&name)
                || attributes.iter().any(|it| *it == "#[test]" || it.starts_with("#[tokio::test")))
        {
            let ignored = attributes.iter().find(|it| it.starts_with("#[ignore"));
            tests.push(Test { name: name.to_owned(), ignored: ignored.map(|it| it.to_string()) });
        }
        attributes.clear();
    }
    tests
}

fn tests_under(path: &Path) -> Vec<Test> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| tests_under(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|it| it == "rs") => {
            tests_in(&fs::read_to_string(path).unwrap())
        }
        Err(_) => Vec::new(),
    }
}

/// A target that CI runs only under a condition is indented there, and does not count.
fn is_run_by_ci(test: &Test) -> bool {
    let runs = |target: &str| CI.lines().any(|line| line == format!("make {target}"));
    let Some(why) = &test.ignored else { return runs("test") };
    let Some(target) = why.split('`').find_map(|it| it.strip_prefix("make ")) else { return false };
    let recipe = MAKEFILE.split("\n\n").find(|rule| rule.starts_with(&format!("{target}:")));
    let filters = recipe.and_then(|it| it.split_once("--ignored")).map_or("", |(_, rest)| rest);
    runs(target) && filters.split_whitespace().any(|filter| test.name.starts_with(filter))
}

#[test]
fn every_cited_test_exists_and_is_run_by_ci() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let folders = ["shared", "workers", "tests/e2e"];
    let tests: Vec<_> = folders.iter().flat_map(|it| tests_under(&root.join(it))).collect();
    let cited = cited(GUARANTEES);
    assert!(cited.contains(&"a_cluster_that_loses"), "the tables were not read: {cited:?}");
    for start in cited {
        let named: Vec<_> = tests.iter().filter(|test| test.name.starts_with(start)).collect();
        assert!(!named.is_empty(), "no test's name starts with {start}");
        assert!(named.into_iter().all(is_run_by_ci), ".ci/run does not run {start}");
    }
}

#[test]
fn every_make_target_that_tests_is_in_a_workflow() {
    let workflows = [
        include_str!("../../.github/workflows/ci.yml"),
        include_str!("../../.github/workflows/nightly.yml"),
    ];
    let lines = workflows.iter().flat_map(|workflow| workflow.lines());
    let lists = lines.filter_map(|line| line.trim().strip_prefix("target: [")?.strip_suffix(']'));
    let in_workflows: Vec<_> = lists.flat_map(|list| list.split(", ")).collect();

    let targets = MAKEFILE.lines().filter(|line| line.contains(" ## "));
    let targets = targets.filter_map(|line| Some(line.split_once(':')?.0));
    let missing: Vec<_> = targets
        .filter(|name| {
            name.starts_with("test") || ["lint", "fuzz", "simulate", "soak"].contains(name)
        })
        .filter(|name| !in_workflows.contains(name))
        .collect();
    // The reference data is not in the repository, so no workflow has it.
    assert_eq!(missing, ["test-reference"]);
}
