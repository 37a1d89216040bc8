//! The real binary from outside. One test binary, so that it is linked once and shares one broker.

mod adjust;
mod alarms;
mod api;
mod batches;
mod billing;
mod budget;
mod cache;
mod calibrate;
mod categories;
mod cheap;
mod compare;
mod copy;
mod crowding;
mod customers;
mod dashboard;
mod demo;
mod doctor;
mod drafts;
mod erasure;
mod exports;
mod failures;
mod figures;
mod files;
mod fleet;
mod guarantees;
mod incidents;
mod intake;
mod isolation;
mod judges;
mod juries;
mod keys;
mod labels;
mod langfuse;
mod layers;
mod limits;
mod manual;
mod memory;
mod misread;
mod model;
mod monitoring;
mod otlp;
mod pages;
mod pipes;
mod pooler;
mod prices;
mod probes;
mod proof;
mod providers;
mod queries;
mod queue;
mod readings;
mod recordings;
mod redaction;
mod reference;
mod refusals;
mod regression_cases;
mod rejections;
mod released;
mod reload;
mod retry;
mod reviewing;
mod revisions;
mod rollouts;
mod rubrics;
mod safe_by_default;
mod samples;
mod sampling;
mod scaling;
mod scores;
mod sdk;
mod shapes;
mod shipped;
mod sinks;
mod soak;
mod status;
mod strata;
mod suites;
mod targets;
mod traces;
mod trials;
mod tuning;
mod typed;
mod verdicts;
mod why;
mod workbench;

use serde_json::Value;

/// One field of each result, by JSON Pointer.
fn column(results: &[Value], pointer: &str) -> Value {
    results.iter().map(|result| result.pointer(pointer).cloned().unwrap_or_default()).collect()
}

/// The jobs that `rules test` makes of these files, and the causes of what it passes over.
async fn rules_test(project: &juror_tests::Project, files: &str) -> (Vec<Value>, Vec<String>) {
    let lines = project.run(&format!("rules test {files}")).await.exits(0).lines();
    let causes = lines.iter().filter_map(|line| Some(line["passed_over"].as_str()?.to_owned()));
    (lines.iter().filter_map(|line| line.get("job").cloned()).collect(), causes.collect())
}

fn count(results: &[Value], pointer: &str, value: impl Into<Value>) -> usize {
    let value = value.into();
    results.iter().filter(|result| result.pointer(pointer) == Some(&value)).count()
}

fn cost_nanos(results: &[Value]) -> u64 {
    results.iter().map(|result| juror_tests::nanos(&result["cost_usd"])).sum()
}
