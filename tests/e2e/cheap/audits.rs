//! Audits by the strong judge correct the mean of a rubric that escalates.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use juror_tests::{Call, Project, RUBRIC, Receiver, Reply, ScriptedJudge, budget, jobs};
use serde_json::{Value, json};

use super::number;
use crate::{
    alarms::{alarms, says, score, states, watched_fleet},
    cost_nanos, count,
};

const ESCALATES: &str = "jury: [cheap]\nescalate_to: strong\nmin_confidence: 0.9\n";

fn judges(judge: &ScriptedJudge) -> String {
    format!(
        "{}logprobs = true\n{}{}",
        judge.config_as("cheap", 1.0),
        judge.config_as("strong", 1.0),
        budget(100.0)
    )
}

/// The strong judge fails two jobs in five. The cheap one is unsure of a tenth, and passes the rest.
fn lenient(call: &Call) -> Reply {
    match call.model() {
        "strong" => call.verdict(u8::from(call.job() % 5 >= 2)),
        _ => call.sure(1, if call.job() % 10 == 9 { 0.6 } else { 0.99 }),
    }
}

fn project(judge: &ScriptedJudge, keys: &str) -> Project {
    let project = Project::with_config(&judges(judge));
    project.write("rubrics/polite.yaml", format!("{RUBRIC}{ESCALATES}{keys}"));
    project
}

#[tokio::test]
async fn with_nothing_set_a_fiftieth_is_audited_and_the_summary_has_the_strong_judges_mean() {
    let judge = ScriptedJudge::start(lenient).await;
    let project = project(&judge, "");
    let mut results = project.score(&jobs(0..500)).await.exits(0).results();
    let early = &project.run("summary").await.exits(0).json()[0]["audited"];
    assert!(early["mean"].is_null() && number(&early["audits"]) < 30.0, "{early}");

    results.extend(project.score(&jobs(500..2500)).await.exits(0).results());
    let audits = judge.calls() - 2500 - count(&results, "/escalated", true);
    assert!((30..65).contains(&audits), "{audits}");
    assert_eq!(cost_nanos(&results), judge.bill_nanos());
    let summary = &project.run("summary").await.exits(0).json()[0];
    let audited = &summary["audited"];
    assert_eq!((&summary["mean"], &audited["audits"]), (&json!(1.0), &json!(audits)));
    // Nine tenths of the verdicts were settled, and all of those are passes.
    let missed = count(&results, "/audit_agreed", false) as f64 / audits as f64;
    assert!((number(&audited["mean"]) - (1.0 - 0.9 * missed)).abs() < 1e-9, "{audited}");
    assert!(number(&audited["high"]) < 0.9 && number(&summary["interval"][0]) > 0.99, "{summary}");
    let from_a_file = project.run_on("summary --results -", &results).await.exits(0).json();
    assert_eq!(&from_a_file[0]["audited"], audited);
    let page = project.worker().await.get("/").await.1;
    assert!(page.contains("audits"), "{page}");
}

#[tokio::test]
async fn a_rubric_can_decline_audits_and_is_then_another_version() {
    let judge = ScriptedJudge::start(lenient).await;
    let audited = project(&judge, "").score(&jobs(0..1)).await.exits(0).results();
    let project = project(&judge, "audit: 0");
    let calls_before = judge.calls();
    let results = project.score(&jobs(0..300)).await.exits(0).results();
    assert_eq!(judge.calls() - calls_before, 330);
    assert_ne!(results[0]["rubric"]["digest"], audited[0]["rubric"]["digest"]);
}

/// The cheap judge passes everything, so only the audits can see that the candidate is worse.
#[tokio::test]
async fn a_candidate_that_fools_the_cheap_judge_is_not_shipped() {
    let judge = ScriptedJudge::start(|call| match call.model() {
        "strong" => call.verdict(u8::from(call.job() < 400 || call.job() % 2 == 0)),
        _ => call.sure(1, 0.99),
    });
    let project = project(&judge.await, "audit: 0.25\nrole: guardrail");
    let with_variant = |(n, job): (usize, &String)| {
        let mut job: Value = serde_json::from_str(job).unwrap();
        job["variant"] = if n < 400 { "old" } else { "new" }.into();
        job
    };
    project
        .score(&Vec::from_iter(jobs(0..800).iter().enumerate().map(with_variant)))
        .await
        .exits(0);
    let compared = project.run("compare --control old --candidate new").await.json();
    assert_eq!(compared["recommendation"], "block", "{compared}");
}

#[tokio::test]
async fn an_alarm_tells_when_agreement_falls_below_the_certificate() {
    let has_drifted = Arc::new(AtomicBool::new(false));
    let drifted = has_drifted.clone();
    let judge = ScriptedJudge::start(move |call| match call.model() {
        "strong" => call.verdict(u8::from(!drifted.load(SeqCst) || call.job() % 2 == 0)),
        _ => call.sure(1, 0.99),
    })
    .await;
    let (hook, config) = (Receiver::taking_all().await, judges(&judge));
    let mut fleet = watched_fleet(judge, &config, &hook, 0).await;
    let keys = "audit: 0.5\ncertified_agreement: 0.95";
    fleet.project.write("rubrics/polite.yaml", format!("{RUBRIC}{ESCALATES}{keys}"));
    fleet.add_workers(1).await;
    score(&mut fleet, jobs(0..200)).await;
    assert_eq!(alarms(&fleet.project).await, [] as [Value; 0]);

    has_drifted.store(true, SeqCst);
    score(&mut fleet, jobs(200..400)).await;
    let told = hook.data(1).await;
    assert_eq!(states(&told), ["judge_drift firing"]);
    says(&told[0], "where it should on 95");
    fleet.project.run("alarms accept polite").await.exits(0);
    score(&mut fleet, jobs(400..410)).await;
    assert_eq!(states(&hook.data(2).await)[1], "judge_drift resolved");
}
