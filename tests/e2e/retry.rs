//! `juror retry`.

use juror_tests::{Project, Reply, ScriptedJudge, budget, jobs, nanos};
use serde_json::json;

use crate::{column, count};

/// The model `scripted` has no room for odd jobs.
async fn small_judge() -> ScriptedJudge {
    ScriptedJudge::start(|call| {
        match call.body["model"] == "scripted" && !call.is_probe() && call.job() % 2 == 1 {
            true => Reply::error(400, json!({"code": "context_length_exceeded"})),
            false => call.verdict(1),
        }
    })
    .await
}

#[tokio::test]
async fn errors_are_scored_again_by_the_mended_judge_and_leave_the_store() {
    let judge = small_judge().await;
    let project = Project::judged_by(&judge);
    project.score(&[jobs(0..10), vec!["not a job".to_owned()]].concat()).await.exits(3);
    assert_eq!(project.run("retry").await.exits(3).json()["errors"], 5);

    project.configure(&(judge.config().replace("scripted", "larger") + &budget(1.0)));
    let calls = judge.calls();
    let planned = project.run("retry --dry-run").await.exits(0).says("1 result passed over").json();
    assert_eq!(nanos(&planned["worst_case_usd"]), 5 * project.one_hold().await);
    for (filters, scored) in [
        ("--cause invalid_verdict", 0),
        ("--status scored", 0),
        ("--job job-3", 1),
        ("--limit 1 --cause judge_rejected", 1),
        ("--rubric polite --since 1h", 3),
        ("", 0),
    ] {
        let account = project.run(&format!("retry {filters}")).await.exits(0).json();
        assert_eq!(account["scored"], scored, "{filters}");
    }
    let stored = project.run("results --rubric polite").await.results();
    assert_eq!((stored.len(), count(&stored, "/score", 1), judge.calls()), (10, 10, calls + 5));
}

#[tokio::test]
async fn live_skips_keep_their_ids_lane_and_wording_and_are_published() {
    let judge = ScriptedJudge::approving().await;
    let mut project = Project::with_config(&format!("{}{}calls = 2", judge.config(), budget(1.0)));
    let (worker, queues) = (project.worker().await, project.queues().await);
    queues.publish(jobs(0..6)).await;
    let first = queues.results(6).await;
    worker.stop().await;
    assert_eq!(count(&first, "/cause/kind", "budget_exhausted"), 4);

    let broker = project.broker_url().to_owned();
    project.set_env("JUROR_BROKER", &broker);
    project.run("retry").await.exits(3).says("stopped before the end");
    assert_eq!(judge.calls(), 2);

    project.configure(&format!("{}{}", judge.config(), budget(1.0)));
    project.write("rubrics/polite.yaml", juror_tests::RUBRIC.replace("Polite?", "Unpublished?"));
    assert_eq!(project.run("retry --status skipped").await.exits(0).json()["scored"], 4);
    let published = queues.results(4).await;
    let ids = column(&first, "/id");
    for result in &published {
        assert!(ids.as_array().unwrap().contains(&result["id"]));
        assert_eq!(json!([result["lane"], result["score"]]), json!(["live", 1]));
    }
    assert_eq!(count(&project.run("results").await.results(), "/status", "scored"), 6);
    assert_eq!(queues.depth("results").await, 0);
}
