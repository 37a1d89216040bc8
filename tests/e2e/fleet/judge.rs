//! A judge that hangs, fails in storms, or limits its rate.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use juror_tests::{Fleet, Reply, ScriptedJudge, budget, jobs};
use serde_json::json;

use super::{CALL_NANOS, all_scored_and_charged_exactly, fleet};
use crate::count;

#[tokio::test]
async fn calls_that_hang_are_charged_in_full_and_tried_again() {
    let judge = ScriptedJudge::start(|call| {
        call.verdict(1).after(Duration::from_secs(if call.number < 30 { 3600 } else { 0 }))
    });
    let mut fleet = fleet(judge.await).await;
    // The calls that hang leave two holds of the cap, which is too little for all the second tries.
    let hold = fleet.project.one_hold().await;
    fleet.configure(&format!("JUDGE timeout_seconds = 3\n{}", budget((32 * hold) as f64 / 1e9)));
    fleet.add_workers(2).await;
    fleet.send(jobs(0..30)).await;
    let ending = fleet.finish_at_the_cap().await;
    assert_eq!(count(&ending.results, "/score", 1) as u64, hold / CALL_NANOS + 1);
    assert_eq!(ending.presumed_nanos, 30 * hold);
}

#[tokio::test]
async fn storms_of_429_and_500_end_in_scores() {
    let storm = Arc::new(AtomicUsize::new(0));
    let weather = storm.clone();
    let judge = ScriptedJudge::start(move |call| match weather.load(SeqCst) {
        1 => Reply::error(429, json!({})).header("retry-after", "1"),
        2 => Reply::error(500, json!({})),
        3 => Reply::error(429, json!({})),
        _ => call.verdict(1),
    });
    let config = format!("JUDGE max_attempts = 20\n{}", budget(1.0));
    let mut fleet = Fleet::new(judge.await, &config).await;
    fleet.add_workers(3).await;
    for kind in 1..=3 {
        let calls = fleet.judge.calls();
        storm.store(kind, SeqCst);
        fleet.judge.withhold();
        fleet.send(jobs((kind - 1) * 150..kind * 150)).await;
        fleet.judge.received(calls + 50).await;
        storm.store(0, SeqCst);
        fleet.judge.release();
        fleet.answered(kind * 150).await;
    }
    let ending = fleet.finish().await;
    assert_eq!(count(&ending.results, "/score", 1), 450);
    assert_eq!(ending.excess_nanos, ending.presumed_nanos, "a 500 may have been billed");
}

#[tokio::test]
async fn one_workers_429_keeps_the_others_from_the_judge() {
    let judge = ScriptedJudge::start(|call| match call.number {
        0 => Reply::error(429, json!({})).header("retry-after", "3600"),
        _ => call.verdict(1),
    });
    let mut fleet = fleet(judge.await).await;
    let (first, queues) = (fleet.project.worker().await, fleet.project.queues().await);
    queues.publish(jobs(0..1)).await;
    first.postpones(1).await;
    first.stop().await;

    fleet.add_workers(1).await;
    queues.publish(jobs(1..2)).await;
    fleet.workers[0].postpones(1).await;
    assert_eq!(fleet.judge.calls(), 1);
    assert_eq!(fleet.workers[0].metric(r#"juror_judge_throttled{judge="default"}"#).await, 1.0);
    fleet.database.advance(Duration::from_secs(3600)).await;
    fleet.send(jobs(2..3)).await;
    all_scored_and_charged_exactly(&fleet.finish().await);
}

#[tokio::test]
async fn workers_share_a_request_or_token_limit() {
    // Either one allows ten calls a second at most, and two seconds' worth at once.
    let limits = ["requests_per_minute = 600", "tokens_per_minute = 30000"].map(async |limit| {
        let config = format!("JUDGE {limit}\n{}", budget(1.0));
        let mut fleet = Fleet::new(ScriptedJudge::approving().await, &config).await;
        fleet.add_workers(3).await;
        fleet.send(jobs(0..70)).await;
        all_scored_and_charged_exactly(&fleet.finish().await);
        let calls = fleet.judge.log();
        // A worker learns of a newcomer within a second.
        let allowed = |seconds: f64| 20.0 + 10.0 * (seconds + 1.0);
        assert!(70.0 <= allowed((calls[69].at - calls[0].at).as_secs_f64()), "{limit}");
    });
    futures_util::future::join_all(limits).await;
}

#[tokio::test]
async fn a_backlog_for_a_slow_judge_waits_in_the_broker_and_lets_other_jobs_by() {
    let config = format!("JUDGE requests_per_minute = 1\n{}", budget(1.0));
    let mut fleet = Fleet::new(ScriptedJudge::approving().await, &config).await;
    fleet.add_workers(1).await;
    fleet.send(jobs(0..500)).await;
    let exact =
        json!({"id": "exact", "rubric": "output_conformance", "output": "{}", "schema": {}});
    fleet.send(vec![exact.to_string()]).await;
    let results = fleet.answered(2).await;
    assert_eq!((count(results, "/job_id", "exact"), count(results, "/status", "scored")), (1, 2));
    assert_eq!(fleet.judge.calls(), 1);
}
