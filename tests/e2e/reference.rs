//! Checks against data that others labelled or recorded, which stays outside the project.

use juror_tests::{Project, Reply, ScriptedJudge, budget, jobs};
use serde_json::{Value, json};

use crate::column;

fn read(name: &str) -> String {
    let folder = std::env::var("JUROR_REFERENCE_DATA").expect("run `make test-reference`");
    let path = format!("{folder}/{name}");
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"))
}

/// Cases from json-schema-org/JSON-Schema-Test-Suite, labelled by its contributors.
#[tokio::test]
#[ignore = "needs the reference data: run `make test-reference`"]
async fn the_json_schema_test_suite_scores_as_labelled() {
    let suite = read("json_schema_suite.jsonl");
    let cases: Vec<Value> = suite.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let run = Project::empty().run_on("score - --rubric output_conformance", &[suite]).await;
    let results = run.exits(0).results();
    assert_eq!((cases.len(), results.len()), (365, 365));
    for (case, result) in cases.iter().zip(&results) {
        assert_eq!(result["score"], case["expected"], "{case}");
    }
}

#[tokio::test]
#[ignore = "needs the reference data: run `make test-reference`"]
async fn replies_recorded_from_llama_cpp_end_as_they_should() {
    for (name, code, causes) in [
        ("360M_ok_stop", 0, json!([null])),
        ("truncated_json", 3, json!(["invalid_verdict"])),
        ("schema_number_range", 3, json!(["invalid_verdict"])),
        ("context_overflow", 3, json!(["judge_rejected"])),
        ("loading_chat", 3, json!(["judge_unavailable"])),
        ("wrong_key", 3, json!([])),
    ] {
        let recording = read(&format!("llama-replies/{name}.http")).replace("\r\n", "\n");
        let status = recording.split(' ').nth(1).unwrap().parse().unwrap();
        let body = recording.split_once("\n\n").unwrap().1.to_owned();
        let judge = ScriptedJudge::start(move |_| Reply::raw(status, &body)).await;
        let project =
            Project::with_config(&format!("{}max_attempts = 1\n{}", judge.config(), budget(1.0)));
        let results = project.score(&jobs(0..1)).await.exits(code).results();
        assert_eq!(column(&results, "/cause/kind"), causes, "{name}");
    }
}
