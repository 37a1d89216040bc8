//! A mistake in the set-up pauses the judge, and only a bad sample ends its job.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use juror_tests::{Project, RUBRIC, Reply, ScriptedJudge, budget, jobs, nanos};
use serde_json::json;

use crate::{column, cost_nanos, count};

const PAUSED: &str = r#"juror_judge_paused{judge="default"}"#;

#[tokio::test]
async fn a_rejection_that_every_call_meets_stops_a_file_and_names_the_setting() {
    for (reply, said) in [
        ("litellm-budget-spent", "Budget has been exceeded"),
        ("deepseek-no-json-schema", "`structured_output`"),
        ("temperature-deprecated", "`temperature` setting"),
        ("litellm-invalid-model", "`model` setting"),
        ("litellm-invalid-model-nested", "Invalid model name"),
        ("openrouter-unknown-model", "is not a valid model ID"),
        ("no-system-message", "Provider returned error: Developer instruction is not enabled"),
    ] {
        let judge = ScriptedJudge::start(move |_| Reply::recorded(reply)).await;
        let project =
            Project::with_config(&format!("concurrency = 1\n{}{}", judge.config(), budget(1.0)));
        let run = project.score(&jobs(0..200)).await.exits(3).says(said);
        assert_eq!(run.stdout, "", "{reply}");
        assert_eq!(project.run("results").await.stdout, "", "{reply}");
        let probes: Vec<_> = judge.log().iter().map(|call| call.is_probe()).collect();
        assert_eq!(probes, [false, true], "{reply}");
    }
}

#[tokio::test]
async fn a_worker_keeps_every_job_through_a_rejection_that_every_call_meets() {
    // The second blames each sample, wrongly.
    for error in [json!({"message": "Nope."}), json!({"code": "context_length_exceeded"})] {
        let mended = Arc::new(AtomicBool::new(false));
        let is_mended = mended.clone();
        let judge = ScriptedJudge::start(move |call| match is_mended.load(Ordering::SeqCst) {
            true => call.verdict(1),
            false => Reply::error(400, error.clone()),
        })
        .await;
        let project =
            Project::with_config(&format!("{}max_attempts = 1\n{}", judge.config(), budget(1.0)));
        let (worker, queues) = (project.worker().await, project.queues().await);
        queues.publish(jobs(0..20)).await;
        worker.postpones(20).await;
        assert_eq!((worker.metric(PAUSED).await, queues.depth("results").await), (1.0, 0));

        // A rejection that is still on its way would meet a probe that passes.
        let calls = judge.calls();
        juror_tests::eventually("a later probe", async || {
            judge.log()[calls..].iter().any(|call| call.is_probe())
        })
        .await;
        mended.store(true, Ordering::SeqCst);
        assert_eq!(count(&queues.results(20).await, "/status", "scored"), 20);
        assert_eq!((worker.metric(PAUSED).await, queues.depth("dead").await), (0.0, 0));
    }
}

#[tokio::test]
async fn samples_that_are_rejected_while_the_probe_passes_end_as_errors_and_pay_for_it() {
    let judge = ScriptedJudge::start(|call| match call.is_probe() || call.job() >= 5 {
        true => call.verdict(1),
        false => Reply::error(400, json!({"message": "Not this one."})),
    })
    .await;
    let project =
        Project::with_config(&format!("concurrency = 1\n{}{}", judge.config(), budget(1.0)));
    let results = project.score(&jobs(0..10)).await.exits(3).says("5 scored, 5 errors").results();
    assert_eq!(count(&results, "/cause/message", "HTTP 400: Not this one."), 5);
    assert_eq!(count(&results, "/attempts", 1), 10);
    assert_eq!(
        [cost_nanos(&results), nanos(&project.budget().await["spent_usd"])],
        [judge.bill_nanos(); 2]
    );
    assert_eq!(judge.calls(), 15);
}

#[tokio::test]
async fn a_probe_that_shows_nothing_leaves_the_job_to_its_attempts() {
    let judge = ScriptedJudge::start(|call| match call.is_probe() {
        true => Reply::error(503, json!({})),
        false => Reply::error(400, json!({"message": "Nope."})),
    })
    .await;
    let project =
        Project::with_config(&format!("{}max_attempts = 2\n{}", judge.config(), budget(1.0)));
    let (_worker, queues) = (project.worker().await, project.queues().await);
    queues.publish(jobs(0..1)).await;
    assert_eq!(column(&queues.results(1).await, "/attempts"), json!([2]));
    assert_eq!(queues.take("dead", 1).await[0].header("juror-cause"), "judge_rejected");
}

#[tokio::test]
async fn a_rubric_whose_output_cap_is_rejected_waits_alone() {
    let judge = ScriptedJudge::start(|call| match call.body["max_tokens"] == 9000 {
        true => Reply::error(400, json!({"message": "max_tokens is above 4096"})),
        false => call.verdict(1),
    })
    .await;
    let project = Project::judged_by(&judge);
    project.write("rubrics/wordy.yaml", RUBRIC.replace("polite", "wordy").replace("50", "9000"));
    let (worker, queues) = (project.worker().await, project.queues().await);
    queues.publish(jobs(0..5).iter().map(|job| job.replace("polite", "wordy"))).await;
    worker.postpones(5).await;
    queues.publish(jobs(5..25)).await;
    assert_eq!(count(&queues.results(20).await, "/rubric/name", "polite"), 20);
    assert_eq!((worker.metric(PAUSED).await, queues.depth("results").await), (1.0, 0));
    assert!(worker.stop_for_its_log().await.contains("`max_output_tokens`"));
}
