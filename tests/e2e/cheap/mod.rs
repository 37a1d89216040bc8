//! Judging all that matters for less: decision models, services, audits, feedback and `always`.

mod always;
mod audits;
mod decisions;
mod feedback;
mod services;

use juror_tests::{Project, Worker};
use serde_json::Value;

/// Posts outside scores, and gives the status and the answer.
async fn post_scores(intake: &Worker, body: &Value) -> (u16, Value) {
    let headers = [("content-type", "application/json")];
    let (status, answer) = intake.send("/v1/scores", &headers, Some(body.to_string().into())).await;
    (status, serde_json::from_str(&answer).unwrap())
}

/// Removes the rubric `polite`, without which a worker needs no judge.
fn without_a_judge(project: &Project) {
    std::fs::remove_file(project.path().join("rubrics/polite.yaml")).unwrap();
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}
