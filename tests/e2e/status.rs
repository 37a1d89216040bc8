//! `juror status`, and the same on the overview.

use juror_tests::{Project, Reply, ScriptedJudge, Worker, closed_port, eventually, jobs};
use serde_json::json;

use crate::column;

/// Waits until the command has these problems, and the page says `words`.
async fn becomes(project: &Project, worker: &Worker, subjects: &[&str], words: &str) {
    eventually(&format!("{subjects:?}"), async || {
        let run = project.run("status").await;
        let problems = column(run.json()["problems"].as_array().unwrap(), "/subject");
        (problems, run.code) == (json!(subjects), i32::from(!subjects.is_empty()))
    })
    .await;
    eventually(words, async || {
        let (_, page) = worker.get("/").await;
        page.contains(words) && page.contains("Jobs are being scored") == subjects.is_empty()
    })
    .await;
}

#[tokio::test]
async fn it_says_what_stops_scoring_and_what_to_do() {
    let judge = ScriptedJudge::start(|call| match call.job() {
        0 => call.verdict(1),
        _ => Reply::error(503, json!({"message": call.prompt()})),
    })
    .await;
    let mut project = Project::with_config(&format!(
        "{}max_attempts = 100\n{}",
        judge.config(),
        juror_tests::budget(1.0)
    ));
    assert!(project.run("status").await.exits(1).stdout.contains("there is no store"));
    project.publish("Polite?").await;
    project.publish("Kind?").await;
    project.run("rollout canary polite@2 --percent 1").await.exits(0);
    assert_eq!(project.run("status").await.exits(1).json()["problems"][0]["subject"], "workers");

    let (worker, queues) = (project.worker().await, project.queues().await);
    queues.publish(jobs(0..1)).await;
    becomes(&project, &worker, &[], "polite@1, with @2 in canary at 1%").await;
    let status = project.run("status").await.json();
    let shown = [
        "/workers/0/ready",
        "/queues/jobs",
        "/judges/0/ok",
        "/budgets/0/spent_usd",
        "/rollouts/0/trial/version",
    ];
    assert_eq!(json!(shown.map(|at| status.pointer(at))), json!([true, 0, true, 0.000155, 2]));

    project.run("judge pause default").await.exits(0);
    becomes(&project, &worker, &["judge default"], "juror judge resume default").await;
    project.run("judge resume").await.exits(0);
    queues.publish(jobs(1..4)).await;
    becomes(&project, &worker, &["judge default"], "gives no verdicts: HTTP 503").await;
    assert!(!project.run("status").await.stdout.contains("Reply 0"));

    let closed = closed_port();
    project.set_env("JUROR_BROKER", &format!("amqp://{}", closed.local_addr().unwrap()));
    let status = project.run("status").await.exits(1).json();
    assert_eq!(
        (&status["problems"][0]["subject"], &status["queues"]),
        (&json!("broker"), &json!(null))
    );
}
