//! Batches that workers carry on, whichever of them is alive.

use std::time::Duration;

use juror_tests::{BatchStep, Fate, Fleet, RUBRIC, ScriptedJudge, budget, eventually, jobs, nanos};
use serde_json::json;

use super::{CALL_NANOS, all_scored_and_charged_exactly};
use crate::{
    batches::{APIS, HALF_NANOS, batching},
    count,
};

/// Longer than a dead worker's lease on a batch.
const LEASE: Duration = Duration::from_secs(20);

async fn fleet(api: &str, more: &str, usd: f64) -> Fleet {
    let config = format!("JUDGE{}{more}\n{}", batching(api), budget(usd));
    Fleet::new(ScriptedJudge::approving().await, &config).await
}

#[tokio::test]
async fn a_kill_in_any_step_of_a_batch_loses_nothing_and_pays_nothing_twice() {
    use BatchStep::*;
    let steps = [Upload, Submit, Poll, Results, Delete];
    let cases = APIS.iter().flat_map(|api| steps.map(|step| (*api, step)));
    for (api, fatal) in cases.filter(|case| *case != ("anthropic", Upload)) {
        let mut fleet = fleet(api, "", 1.0).await;
        let fate = move |step, before| {
            if (step, before) == (fatal, 0) { Fate::Unanswered } else { Fate::Served }
        };
        fleet.judge.script_batches(fate);
        fleet.add_workers(1).await;
        fleet.send(jobs(0..20)).await;
        fleet.judge.has_had(|steps| steps.contains(&fatal)).await;
        fleet.workers.remove(0).kill().await;
        fleet.database.advance(LEASE).await;
        fleet.add_workers(1).await;
        fleet.answered(20).await;
        fleet.judge.keeps_no_samples().await;
        all_scored_and_charged_exactly(&fleet.finish().await);
        assert_eq!(fleet.judge.bill_nanos(), 20 * HALF_NANOS, "{api} {fatal:?}");
    }
}

#[tokio::test]
#[ignore = "slow: run `make test-slow`"]
async fn ten_thousand_batched_jobs_go_through_twenty_kills_at_half_the_bill() {
    let seed = std::env::var("JUROR_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    // Without batches the jobs would cost $1.55.
    let mut fleet = fleet(
        "openai",
        "batch_max_calls = 100\ntimeout_seconds = 600\ninput_overhead_tokens = 0",
        1.5,
    )
    .await;
    fleet.add_workers(2).await;
    fleet.send(jobs(0..10_000)).await;
    for _ in 0..20 {
        let moment = fleet.judge.batch_steps().len() + random.usize(1..25);
        fleet.judge.has_had(|steps| steps.len() >= moment).await;
        fleet.workers.swap_remove(random.usize(..2)).kill().await;
        fleet.workers.push(fleet.project.start_worker().await);
        fleet.database.advance(LEASE).await;
    }
    // A batch that may have been sent is looked for until its request must have timed out.
    for worker in std::mem::take(&mut fleet.workers) {
        worker.ready().await.stop().await;
    }
    fleet.database.advance(Duration::from_secs(700)).await;
    fleet.add_workers(2).await;
    for jobs in [6000, 8000, 10_000] {
        fleet.answered(jobs).await;
    }
    fleet.judge.keeps_no_samples().await;
    let ending = fleet.finish().await;
    eprintln!(
        "seed {seed}: {} batches, {} presumed",
        fleet.judge.batch_sizes().len(),
        ending.presumed_nanos
    );
    assert_eq!(count(&ending.results, "/status", "scored"), 10_000);
    assert_eq!((fleet.judge.calls(), fleet.judge.bill_nanos()), (10_000, 10_000 * CALL_NANOS / 2));
}

#[tokio::test]
async fn parked_jobs_show_and_hold_up_neither_the_queue_nor_live_calls() {
    let judge = ScriptedJudge::approving().await;
    let config = format!(
        "concurrency = 2\nJUDGE{}{}{}",
        batching("openai"),
        judge.config_as("live", 1.0),
        budget(0.02)
    );
    let mut fleet = Fleet::new(judge, &config).await;
    fleet.project.write("rubrics/live.yaml", RUBRIC.replace("polite", "live") + "judge: live\n");
    fleet.judge.slow_batches();
    fleet.add_workers(1).await;
    // Their holds would fill the budget.
    fleet.send(jobs(0..100)).await;
    fleet.workers[0].postpones(1).await;
    fleet.workers[0].reaches("juror_parked_jobs", 10.0).await;
    // Which jobs found room in the budget depends on the order in which they reached the ledger.
    let first = "SELECT MIN(substr(convert_from(job_id, 'UTF8'), 5)::bigint) FROM parked_jobs";
    let explain = format!("explain job-{}", fleet.database.number(first).await);
    let parked = fleet.project.run(&explain).await.exits(0).stdout;
    assert!(parked.contains("parked"), "{parked}");

    fleet
        .send(vec![json!({"id": "urgent", "rubric": "live", "output": "Reply 7"}).to_string()])
        .await;
    assert_eq!(fleet.answered(1).await[0]["score"], 1);
    fleet.judge.end_batches(usize::MAX);
    all_scored_and_charged_exactly(&fleet.finish().await);
}

#[tokio::test]
async fn forget_reaches_a_job_that_waits_for_its_batch() {
    let mut fleet = fleet("anthropic", "", 1.0).await;
    fleet.judge.slow_batches();
    fleet.add_workers(1).await;
    fleet.send(jobs(0..2)).await;
    fleet.workers[0].reaches("juror_parked_jobs", 2.0).await;
    eventually("the batch", async || fleet.judge.batch_sizes().iter().sum::<usize>() == 2).await;
    fleet.project.run("forget job-0").await.exits(0);
    fleet.judge.end_batches(usize::MAX);
    assert_eq!(fleet.answered(1).await[0]["job_id"], "job-1");
    fleet.judge.keeps_no_samples().await;
    fleet.workers.remove(0).stop().await;
    let left = "SELECT (SELECT COUNT(*) FROM parked_jobs) + (SELECT COUNT(*) FROM results) + COUNT(*) FROM verdicts";
    assert_eq!(fleet.database.number(left).await, 2, "one result and its verdict");
    assert_eq!(nanos(&fleet.project.budget().await["spent_usd"]), 2 * HALF_NANOS);
}

#[tokio::test]
async fn equal_jobs_on_two_workers_pay_once() {
    let config = format!("concurrency = 4\nJUDGE{}", budget(1.0));
    let mut fleet = Fleet::new(ScriptedJudge::approving().await, &config).await;
    fleet.judge.withhold();
    fleet.add_workers(2).await;
    let twin = |n| {
        json!({"id": format!("twin-{n}"), "rubric": "polite", "output": "Reply 999999"}).to_string()
    };
    fleet.send((0..4).map(twin).chain(jobs(0..2)).collect()).await;
    fleet.judge.received(3).await;
    fleet.judge.release();
    all_scored_and_charged_exactly(&fleet.finish().await);
    assert_eq!(fleet.judge.calls(), 3);
}
