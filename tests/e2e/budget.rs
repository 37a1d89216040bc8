//! The bill never passes the cap. The scripted judge's own bill is the truth.

use juror_tests::{Project, ScriptedJudge, budget, jobs, nanos};
use serde_json::json;

use crate::{column, cost_nanos, count};

#[tokio::test]
async fn two_thousand_jobs_use_a_cap_for_a_tenth_of_them_to_within_one_hold() {
    // Each call takes nearly its worst case, so that the cap has room for 200 in flight.
    let judge =
        ScriptedJudge::start(|call| call.says_using(r#"{"score": 1, "reason": ""}"#, 1400, 50))
            .await;
    let config = |usd| format!("concurrency = 200\n{}{}", judge.config(), budget(usd));
    let project = Project::with_config(&config(0.0));
    let hold = project.one_hold().await;
    let cap = 200 * hold;
    project.configure(&config(cap as f64 / 1e9));

    let (worker, queues) = (project.worker().await, project.queues().await);
    judge.withhold();
    queues.publish(jobs(0..2000)).await;
    judge.received(200).await;
    assert_eq!(nanos(&project.budget().await["held_usd"]), cap);
    judge.release();
    let results = queues.results(2000).await;

    let bill = judge.bill_nanos();
    eprintln!("{} calls, billed {bill} of {cap} nano-dollars, one hold {hold}", judge.calls());
    assert!(bill <= cap && cap - bill < hold);
    assert!((200..220).contains(&judge.calls()));
    assert_eq!(count(&results, "/status", "scored"), judge.calls());
    assert_eq!(count(&results, "/cause/kind", "budget_exhausted"), 2000 - judge.calls());
    assert_eq!(cost_nanos(&results), bill);
    assert_eq!(nanos(&worker.metric(r#"juror_budget_spent_usd{budget="all"}"#).await.into()), bill);

    worker.kill().await;
    let _restarted = project.worker().await;
    let ledger = project.budget().await;
    assert_eq!([nanos(&ledger["spent_usd"]), nanos(&ledger["held_usd"])], [bill, 0]);
    queues.publish(jobs(2000..2001)).await;
    while queues.results(1).await[0]["job_id"] != "job-2000" {}
    assert_eq!(judge.bill_nanos(), bill);
}

#[tokio::test]
async fn jobs_wait_for_holds_that_settle_far_below_their_worst_case() {
    let judge = ScriptedJudge::approving().await;
    let project =
        Project::with_config(&format!("concurrency = 200\n{}{}", judge.config(), budget(0.0306)));
    let (cap, hold) = (30_600_000, project.one_hold().await);
    assert!(hold > 10 * 153_000, "a call costs 153,000 nano-dollars");
    for _restart in 0..2 {
        let results =
            project.score(&jobs(0..2000)).await.exits(3).says("budget_exhausted").results();
        assert!(judge.bill_nanos() <= cap && cap - judge.bill_nanos() < hold);
        assert_eq!((results.len(), count(&results, "/status", "scored")), (2000, judge.calls()));
    }
}

#[tokio::test]
async fn processes_that_share_a_new_store_share_its_cap() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::with_config(&format!("{}{}", judge.config(), budget(0.01)));
    let files = [0, 1, 2, 3].map(|n| jobs(n * 100..n * 100 + 100));
    let runs = futures_util::future::join_all(files.iter().map(|jobs| project.score(jobs))).await;
    let results: Vec<_> = runs.into_iter().flat_map(|run| run.exits(3).results()).collect();
    assert_eq!((results.len(), cost_nanos(&results)), (400, judge.bill_nanos()));
    assert!((10_000_000 - project.one_hold().await..=10_000_000).contains(&judge.bill_nanos()));
}

#[tokio::test]
async fn calls_and_tokens_can_be_capped() {
    for cap in ["calls = 7", "tokens = 3000"] {
        let judge = ScriptedJudge::approving().await;
        let budget = format!("[[budgets]]\nname = 'b'\nper = 'total'\n{cap}");
        let project = Project::with_config(&format!("{}{budget}", judge.config()));
        project.score(&jobs(0..100)).await.exits(3);
        let ledger = project.budget().await;
        assert_eq!(ledger["spent_calls"], judge.calls());
        assert_eq!(ledger["spent_tokens"], 75 * judge.calls());
        // Of a hold, 50 tokens are output at 5,000 nano-dollars, and the rest input at 1,000.
        let held_tokens = 50 + (project.one_hold().await - 250_000) / 1000;
        let calls = if cap == "calls = 7" { 7 } else { (3000 - held_tokens) / 75 + 1 };
        assert_eq!(judge.calls() as u64, calls, "{cap}");
    }
}

#[tokio::test]
async fn max_usd_is_a_budget_for_one_run_on_top_of_the_others() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::with_config(&judge.config());
    project.run_on("score - --max-usd 0.003", &jobs(0..50)).await.exits(3);
    let first = judge.bill_nanos();
    let hold = project.one_hold().await;
    assert!((3_000_000 - hold + 1..=3_000_000).contains(&first));

    project.configure(&format!("{}{}", judge.config(), budget(0.002)));
    project.run_on("score - --max-usd 100", &jobs(0..50)).await.exits(3).says("`all`");
    assert!((2_000_000 - hold + 1..=2_000_000).contains(&(judge.bill_nanos() - first)));
}

#[tokio::test]
async fn no_budget_or_no_price_means_no_call() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::with_config(&judge.config());
    project.run_on("score - --rubric polite", &jobs(0..1)).await.exits(2).says("--max-usd");
    let results = project.score(&jobs(0..1)).await.exits(2).results();
    assert_eq!(results[0]["cause"]["kind"], "not_configured");
    project.run("work").await.exits(2).says("no budget covers the rubric `polite`");

    project.configure(&format!("{}{}rubric = 'other'", judge.config(), budget(1.0)));
    project.score(&jobs(0..1)).await.exits(2).says("no budget covers").says("no such rubric");

    project.configure(&format!("{}{}", judge.config().replace("usd_per", "# "), budget(1.0)));
    project.score(&jobs(0..1)).await.exits(2).says("no price is known for the model `scripted`");
    project.run("work").await.exits(2).says("no price is known");

    project.configure(&format!("{}{}", judge.config(), budget(0.000_001)));
    project.score(&jobs(0..1)).await.exits(3).says("is too small");
    assert_eq!(judge.calls(), 0);

    // The success replaces those errors, and needs no budget to be shown again.
    project.configure(&judge.config());
    project.run_on("score - --max-usd 1", &jobs(0..1)).await.exits(0);
    project.score(&jobs(0..1)).await.exits(0);
    assert_eq!(column(&project.run("results").await.results(), "/status"), json!(["scored"]));
}

#[tokio::test]
async fn a_call_without_usage_or_without_a_reply_is_charged_in_full() {
    let judge =
        ScriptedJudge::start(|call| call.verdict(1).edit(|body| body["usage"] = json!(null))).await;
    let config = |more| format!("{}{more}\n{}", judge.config(), budget(1.0));
    let project = Project::with_config(&config(""));
    let hold = project.one_hold().await;
    assert_eq!(cost_nanos(&project.score(&jobs(0..12)).await.exits(0).results()), 12 * hold);

    project.configure(&config("timeout_seconds = 1\nmax_attempts = 1"));
    judge.withhold();
    let results = project.score(&jobs(12..13)).await.exits(3).says("no reply within").results();
    assert_eq!(column(&results, "/cause/kind"), json!(["judge_unavailable"]));
    let ledger = project.budget().await;
    assert_eq!([&ledger["spent_usd"], &ledger["presumed_usd"]].map(nanos), [13 * hold; 2]);
}

#[tokio::test]
async fn usage_above_the_hold_is_recorded_and_halts_the_judge_until_it_is_resumed() {
    let judge = ScriptedJudge::start(|call| match call.number {
        0 => call.says_using(r#"{"score": 1, "reason": ""}"#, 100, 9000),
        _ => call.verdict(1),
    })
    .await;
    let project =
        Project::with_config(&format!("concurrency = 1\n{}{}", judge.config(), budget(1.0)));
    for _restart in 0..2 {
        project.score(&jobs(0..5)).await.exits(3).says("juror judge resume default");
        assert_eq!(judge.calls(), 1);
    }
    assert_eq!(nanos(&project.budget().await["spent_usd"]), judge.bill_nanos());

    assert!(project.run("judge resume").await.exits(0).json()["was_halted_because"].is_string());
    project.score(&jobs(0..5)).await.exits(0);
    assert_eq!(judge.calls(), 5);
}

#[tokio::test]
async fn a_rate_limit_does_not_hold_up_jobs_that_the_budget_refuses() {
    let judge = ScriptedJudge::approving().await;
    // Were each skip to wait for its turn, this would take hours.
    let config = format!("{}requests_per_minute = 30\n{}calls = 1", judge.config(), budget(1.0));
    let results = Project::with_config(&config).score(&jobs(0..5000)).await.exits(3).results();
    assert_eq!((judge.calls(), count(&results, "/status", "skipped")), (1, 4999));
}
