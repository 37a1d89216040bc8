//! `juror doctor` and `juror completions`.

use juror_tests::{Project, Reply, Run, ScriptedJudge, nanos};
use serde_json::json;

fn failed(run: &Run) -> Vec<String> {
    let checks = run.json();
    let failed = checks
        .as_array()
        .unwrap()
        .iter()
        .filter(|check| check["status"] == "failed" && check["fix"].is_string());
    failed.map(|check| check["check"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn a_sound_setup_passes_for_one_budgeted_call_and_each_fault_is_named() {
    let judge = ScriptedJudge::start(|call| {
        if call.body["model"] == "scripted" {
            call.verdict(1)
        } else {
            Reply::error(401, json!({}))
        }
    })
    .await;
    let mut project = Project::judged_by(&judge);
    project.run("doctor").await.exits(0);
    assert_eq!(
        (judge.calls(), nanos(&project.budget().await["spent_usd"])),
        (1, judge.bill_nanos())
    );

    let keyless = judge.config().replace("default", "keyless").replace("scripted", "other");
    project.configure(&format!(
        "{}{keyless}[judges.unpriced]\nbase_url = '{}'\nmodel = 'unknown'",
        judge.config(),
        judge.url()
    ));
    let wrong_password = project.broker_url().replace('@', "x@");
    project.set_env("JUROR_BROKER", &wrong_password);
    assert_eq!(
        failed(&project.run("doctor").await.exits(1)),
        ["rubrics", "broker", "price of unpriced", "judge keyless"]
    );
    project.configure("colour = 1");
    assert_eq!(failed(&project.run("doctor").await.exits(1)), ["config"]);
}

#[tokio::test]
async fn a_judge_that_passes_its_hold_or_has_no_budget_is_a_fault() {
    let verdict = r#"{"score": 1, "reason": "Long."}"#;
    let judge = ScriptedJudge::start(|call| call.says_using(verdict, 10, 90_000)).await;
    let project = Project::empty();
    project.configure(&judge.config());
    assert_eq!(failed(&project.run("doctor").await.exits(1)), ["rubrics", "judge default"]);
}

#[tokio::test]
async fn completions_know_the_commands() {
    assert!(
        Project::empty().run("completions bash").await.exits(0).stdout.contains("--accept-shift")
    );
}
