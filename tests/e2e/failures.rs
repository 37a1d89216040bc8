//! A failure is never a score.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use juror_tests::{Call, Project, Reply, ScriptedJudge, budget, jobs, nanos};
use serde_json::json;

use crate::{column, cost_nanos};

type Script = fn(&Call) -> Reply;

#[tokio::test]
async fn a_bad_reply_is_charged_retried_where_that_can_help_and_never_cached() {
    let cases: [(Script, usize, &str); 10] = [
        (|call| call.says(""), 3, r#""content":"""#),
        (|call| call.says("It is polite."), 3, "It is polite."),
        (|call| call.says(r#"{"score": 1}"#), 3, "score"),
        (|call| call.verdict(2), 3, "As scripted."),
        (|call| call.verdict("1"), 3, "As scripted."),
        (|call| call.verdict(1).edit(|body| body["choices"] = json!([])), 3, "choices"),
        (
            |call| {
                call.verdict(1).edit(|body| body["choices"][0]["finish_reason"] = json!("length"))
            },
            2,
            "length",
        ),
        (
            |call| {
                call.verdict(1).edit(|body| body["choices"][0]["message"]["refusal"] = json!("No."))
            },
            1,
            "No.",
        ),
        (
            |call| {
                call.verdict(1)
                    .edit(|body| body["choices"][0]["finish_reason"] = json!("content_filter"))
            },
            1,
            "filter",
        ),
        (
            |call| {
                call.verdict(1).edit(|body| body["error"] = json!({"code": 502, "message": "Oops"}))
            },
            3,
            "Oops",
        ),
    ];
    for (script, attempts, raw) in cases {
        let judge = ScriptedJudge::start(script).await;
        let project =
            Project::with_config(&format!("{}max_attempts = 3\n{}", judge.config(), budget(1.0)));
        let results = project.score(&jobs(0..1)).await.exits(3).results();
        let kind = if raw == "Oops" { "judge_unavailable" } else { "invalid_verdict" };
        assert_eq!(column(&results, "/cause/kind"), json!([kind]), "{raw}");
        assert!(results[0]["raw_reply"].as_str().unwrap().contains(raw), "{}", results[0]);
        assert_eq!((judge.calls(), &results[0]["attempts"]), (attempts, &json!(attempts)), "{raw}");
        assert_eq!(
            [cost_nanos(&results), nanos(&project.budget().await["spent_usd"])],
            [judge.bill_nanos(); 2]
        );

        project.score(&jobs(0..1)).await.exits(3);
        assert_eq!(judge.calls(), 2 * attempts, "{raw}");
    }
}

#[tokio::test]
async fn a_reply_past_the_limit_is_an_error_at_its_worst_case() {
    let judge = ScriptedJudge::start(|call| call.says(&"x".repeat(2 << 20))).await;
    let project = Project::judged_by(&judge);
    project.score(&jobs(0..1)).await.exits(3).says("limit of 1 MiB");
    assert!(nanos(&project.budget().await["presumed_usd"]) >= judge.bill_nanos());
}

#[tokio::test]
async fn a_fenced_verdict_is_accepted_and_counted() {
    let judge = ScriptedJudge::start(|call| {
        call.says("```json\n{\"score\": 0, \"reason\": \"Rude.\"}\n```")
    })
    .await;
    let run = Project::judged_by(&judge)
        .score(&jobs(0..2))
        .await
        .exits(0)
        .says("2 verdicts in a code fence");
    assert_eq!(column(&run.results(), "/score"), json!([0, 0]));
}

#[tokio::test]
async fn a_later_success_replaces_an_error() {
    let judge = ScriptedJudge::start(|call| match call.number {
        0 => Reply::error(400, json!({"code": "context_length_exceeded", "message": "Too long."})),
        _ => call.verdict(1),
    })
    .await;
    let project = Project::judged_by(&judge);
    let failed = project
        .score(&jobs(0..1))
        .await
        .exits(3)
        .says("judge_rejected: HTTP 400: Too long.")
        .results();
    assert_eq!((judge.calls(), cost_nanos(&failed)), (1, 0));
    project.score(&jobs(0..1)).await.exits(0);
    let stored = project.run("results").await.results();
    assert_eq!(
        (column(&stored, "/id"), column(&stored, "/score")),
        (column(&failed, "/id"), json!([1]))
    );
}

#[tokio::test]
async fn overload_backs_off_honours_retry_after_and_costs_nothing() {
    let judge = ScriptedJudge::start(|call| match call.number {
        0 => Reply::error(429, json!({"code": "rate_limit_exceeded"})).header("retry-after", "2"),
        1 => Reply::error(503, json!({})).header("retry-after-ms", "1"),
        2 => Reply::error(529, json!({})).header("retry-after-ms", "1"),
        _ => call.verdict(1),
    })
    .await;
    let results = Project::judged_by(&judge).score(&jobs(0..1)).await.exits(0).results();
    assert_eq!((&results[0]["attempts"], cost_nanos(&results)), (&json!(4), judge.bill_nanos()));
    assert!(judge.log()[1].at - judge.log()[0].at >= Duration::from_secs(2));
}

#[tokio::test]
async fn a_judge_that_cannot_be_reached_is_an_error_and_costs_nothing() {
    let closed = juror_tests::closed_port();
    let judge = ScriptedJudge::approving().await;
    let config =
        judge.config().replace(judge.url(), &format!("http://{}", closed.local_addr().unwrap()));
    let project = Project::with_config(&format!("{config}max_attempts = 2\n{}", budget(1.0)));
    project
        .score(&jobs(0..1))
        .await
        .exits(3)
        .says("judge_unavailable: cannot connect to 127.0.0.1");
    assert_eq!(project.budget().await["spent_usd"], 0.0);
}

#[tokio::test]
async fn a_bad_key_or_an_empty_account_stops_a_file_with_the_cause() {
    for (status, error) in [
        (401, json!({"message": "Incorrect key: sk-very-secret"})),
        (429, json!({"type": "insufficient_quota", "message": "No credit."})),
        (400, json!({"message": "Your credit balance is too low."})),
    ] {
        let said = format!(
            "HTTP {status}: {}",
            error["message"].as_str().unwrap().replace("sk-very-secret", "[key]")
        );
        let judge = ScriptedJudge::start(move |_| Reply::error(status, error.clone())).await;
        let config =
            format!("concurrency = 4\n{}api_key_env = 'KEY'\n{}", judge.config(), budget(1.0));
        let mut project = Project::with_config(&config);
        project.set_env("KEY", "sk-very-secret");
        // A 400 may be about its sample, so that one is probed before the run stops.
        let most_calls = if status == 400 { 10 } else { 4 };
        let run = project.score(&jobs(0..3000)).await.exits(3).says(&said);
        assert!(
            run.stdout.is_empty() && judge.calls() <= most_calls && !run.stderr.contains("sk-very")
        );
        let ledger = project.budget().await;
        assert_eq!([&ledger["spent_usd"], &ledger["held_usd"]].map(nanos), [0, 0]);
    }
}

#[tokio::test]
async fn a_bad_key_pauses_a_workers_judge_and_leaves_its_jobs_queued() {
    static MENDED: AtomicBool = AtomicBool::new(false);
    let judge = ScriptedJudge::start(|call| match MENDED.load(Ordering::SeqCst) {
        true => call.verdict(1),
        false => Reply::error(401, json!({"message": "Invalid API Key"})),
    })
    .await;
    let project =
        Project::with_config(&format!("{}max_attempts = 1\n{}", judge.config(), budget(1.0)));
    let (worker, queues) = (project.worker().await, project.queues().await);
    queues.publish(jobs(0..20)).await;
    worker.postpones(1).await;
    assert_eq!(worker.metric(r#"juror_judge_paused{judge="default"}"#).await, 1.0);

    queues
        .publish([r#"{"id": "free", "rubric": "output_conformance", "output": "1", "schema": {}}"#])
        .await;
    assert_eq!(queues.results(1).await[0]["job_id"], "free");

    MENDED.store(true, Ordering::SeqCst);
    let results = queues.results(20).await;
    assert!(results.iter().all(|result| result["score"] == 1 && result["attempts"] == 1));
    assert_eq!(queues.depth("dead").await, 0);
}

#[tokio::test]
async fn a_sample_that_alone_is_forbidden_ends_as_an_error_and_the_rest_is_scored() {
    let judge = ScriptedJudge::start(|call| match call.prompt() {
        "Polite? Reply 000000" => Reply::raw(403, "<html>Blocked by the firewall</html>"),
        _ => call.verdict(1),
    })
    .await;
    let project =
        Project::with_config(&format!("concurrency = 1\n{}{}", judge.config(), budget(1.0)));
    let results = project.score(&jobs(0..30)).await.exits(3).says("29 scored, 1 error,").results();
    assert_eq!(results[0]["cause"]["kind"], "judge_rejected");
}

#[tokio::test]
async fn failures_that_cost_nothing_leave_the_retries_for_a_bad_reply() {
    let judge = ScriptedJudge::start(|call| match call.number {
        0 | 1 => Reply::error(429, json!({})).header("retry-after-ms", "1"),
        2 => call.says("?"),
        _ => call.verdict(1),
    })
    .await;
    assert_eq!(
        Project::judged_by(&judge).score(&jobs(0..1)).await.exits(0).results()[0]["attempts"],
        4
    );
}
