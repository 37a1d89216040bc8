//! The evidence for a promotion, and backfills. `fleet::rollouts` has them on live traffic.

use juror_tests::{Project, ScriptedJudge, budget, jobs, nanos};
use serde_json::{Value, json};

use crate::column;

const BACKFILL: &str = "backfill polite@2 --since 1d";

/// Version 1 has scored 60 jobs, and passed the even ones. The candidates are named for their ways.
async fn project(candidate: &str) -> (Project, ScriptedJudge) {
    let judge =
        ScriptedJudge::start(|call| match (call.prompt().split(' ').next().unwrap(), call.job()) {
            ("Harsh", job) => call.verdict(u8::from(job % 4 == 0)),
            ("Contrary", job) => call.verdict(job % 2),
            ("Flaky", ..10) => call.says("no verdict"),
            (_, job) => call.verdict(1 - job % 2),
        });
    let judge = judge.await;
    let project = Project::judged_by(&judge);
    project.score(&jobs(0..60)).await.exits(0);
    project.publish(candidate).await;
    (project, judge)
}

async fn objections(project: &Project, flags: &str) -> Value {
    let refused = project.run(&format!("rollout promote polite@2 {flags}")).await.exits(1).json();
    column(refused["objections"].as_array().unwrap(), "/kind")
}

async fn trail(project: &Project) -> Value {
    column(project.run("audit").await.json().as_array().unwrap(), "/change")
}

#[tokio::test]
async fn a_shift_must_be_accepted_and_a_rollback_undoes_the_promotion() {
    let (project, _judge) = project("Harsh").await;
    assert_eq!(objections(&project, "").await, json!(["too_few_pairs"]));
    project.run(&format!("{BACKFILL} --max-usd 1")).await.exits(0);
    let status = project.run("rollout status polite@2 --html page.html").await.exits(0).json();
    let figures =
        ["pairs", "agreement", "kappa", "up", "down", "difference"].map(|name| &status[name]);
    assert_eq!(json!(figures), json!([60, 0.75, 0.5, 0, 15, -0.25]));
    assert_eq!(status["flipped"][0]["live"], json!({"score": 1, "reason": "As scripted."}));
    assert!(project.read("page.html").contains("Reply 000002"));

    assert_eq!(objections(&project, "").await, json!(["shift"]));
    project.run("rollout promote polite@2 --accept-shift").await.exits(0);
    assert_eq!(project.run("rubric show polite").await.json()["version"], 2);
    assert_eq!(project.run("rollout rollback polite").await.exits(0).json()["live"], 1);
    project.run("rollout rollback polite").await.exits(2).says("no promotion to undo");
    assert_eq!(
        trail(&project).await,
        json!([
            "rubric publish polite@2",
            "rollout promote polite@2 --accept-shift",
            "rollout rollback polite@2"
        ])
    );
    assert_eq!(project.run("results").await.results().len(), 120, "old results stay");
}

#[tokio::test]
async fn more_errors_refuse_a_promotion_and_force_is_recorded() {
    let (project, _judge) = project("Flaky").await;
    project.run(&format!("{BACKFILL} --max-usd 1")).await.exits(3);
    assert_eq!(project.run(BACKFILL).await.exits(0).json()["samples"], 0);
    assert_eq!(
        objections(&project, "--accept-shift").await,
        json!(["error_rate", "too_few_failures"])
    );
    project.run("rollout promote polite@2 --force").await.exits(0);
    assert_eq!(
        trail(&project).await,
        json!([
            "rubric publish polite@2",
            "rollout promote polite@2 --force (over: error_rate, too_few_failures)"
        ])
    );
}

#[tokio::test]
async fn worse_agreement_with_labels_refuses_a_promotion() {
    let (project, _judge) = project("Contrary").await;
    project.run(&format!("{BACKFILL} --max-usd 1")).await.exits(0);
    let rows: String = (0..60).map(|job| format!("job-{job},{}\n", 1 - job % 2)).collect();
    project.write("labels.csv", format!("id,label\n{rows}"));
    assert_eq!(
        objections(&project, "--labels labels.csv").await,
        json!(["labels", "missed_failures"])
    );
}

#[tokio::test]
async fn a_backfill_shows_its_cost_first_keeps_to_its_cap_and_is_free_to_repeat() {
    let (project, judge) = project("Alike").await;
    let planned =
        project.run(&format!("{BACKFILL} --dry-run")).await.exits(0).says("60 samples").json();
    project.run(BACKFILL).await.exits(2).says("--max-usd");
    project.run("backfill polite@2 --since 2999-01-01").await.exits(0).says("0 samples");
    let before = judge.bill_nanos();
    assert_eq!(judge.calls(), 60);

    let capped = project.run(&format!("{BACKFILL} --max-usd 0.005")).await.exits(3).json();
    assert!(capped["scored"].as_u64().unwrap() > 0 && judge.bill_nanos() - before <= 5_000_000);
    project.run(&format!("{BACKFILL} --max-usd 1")).await.exits(0);
    assert!(judge.bill_nanos() - before <= nanos(&planned["worst_case_usd"]));
    assert_eq!(project.run(BACKFILL).await.exits(0).json()["samples"], 0);
    assert_eq!(judge.calls(), 120);
    project.run("rollout promote polite@2").await.exits(0);
}

#[tokio::test]
async fn a_backfill_leaves_a_fifth_of_a_shared_budget_to_live_traffic() {
    let (project, judge) = project("Alike").await;
    project.configure(&format!("{}{}calls = 100", judge.config(), budget(100.0)));
    project.run(&format!("{BACKFILL} --max-usd 1")).await.exits(3).says("for live traffic");
    assert_eq!(judge.calls(), 80);
}

#[tokio::test]
async fn a_trial_needs_a_version_that_can_run() {
    let (project, _judge) = project("Alike").await;
    project.write("other.yaml", format!("{}judge: absent", juror_tests::RUBRIC));
    project.run("rubric publish other.yaml").await.exits(0);
    for (words, cause) in [
        ("shadow polite --percent 5", "name the version"),
        ("shadow polite@9 --percent 5", "has no `polite@9`"),
        ("canary polite@1 --percent 5", "live already"),
        ("canary polite@2 --percent 101", "up to 100"),
        ("canary polite@3 --percent 5", "[judges.absent]"),
        ("promote polite", "no other version is on trial"),
    ] {
        project.run(&format!("rollout {words}")).await.exits(2).says(cause);
    }
}

#[tokio::test]
async fn a_version_that_is_not_live_decides_no_comparison() {
    let judge = ScriptedJudge::start(|call| {
        call.verdict(u8::from(call.prompt().starts_with("Polite") || call.job() < 30))
    })
    .await;
    let project = Project::judged_by(&judge);
    project.write("rubrics/polite.yaml", format!("{}role: guardrail", juror_tests::RUBRIC));
    let variant = |(n, job): (usize, &String)| {
        job.replacen('{', &format!(r#"{{"variant": "{}","#, n / 30), 1)
    };
    project.score(&jobs(0..60).iter().enumerate().map(variant).collect::<Vec<_>>()).await.exits(0);
    project.publish("Harsh").await;
    project.run(&format!("{BACKFILL} --max-usd 1")).await.exits(0);
    project.run("compare --control 0 --candidate 1").await.exits(0);
    project.run("compare --control 0 --candidate 1 --rubric polite@2").await.exits(1);
}
