//! Workers that die.

use std::time::Duration;

use juror_tests::{Fleet, Proxy, Reply, ScriptedJudge, Then, budget, eventually, jobs};
use serde_json::json;

use super::{all_scored_and_charged_exactly, capped, fleet};
use crate::{column, count};

/// The start of a `basic.ack` frame's payload, with its length.
const ACK: &[u8] = &[0, 0, 0, 13, 0, 60, 0, 80];
const FOR_EVER: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn four_workers_that_are_killed_at_random_lose_none_of_ten_thousand_jobs() {
    let seed = std::env::var("JUROR_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    // Each call gets another reason, so a second scored result with one id would differ.
    let judge = ScriptedJudge::start(|call| {
        let verdict = json!({"score": 1, "reason": format!("Call {}.", call.number)});
        call.says(&verdict.to_string()).after(Duration::from_millis(call.number as u64 % 40))
    });
    // The jobs would cost $1.55.
    let config = format!("concurrency = 16\nJUDGE timeout_seconds = 10\n{}", budget(1.5));
    let mut fleet = Fleet::new(judge.await, &config).await;
    fleet.add_workers(4).await;

    // Each kill waits for calls that the judge keeps open, so on any machine it cuts some short.
    let mut kills = 0;
    let mut sent = 0;
    while sent < 6500 {
        let moment = sent + random.usize(1..600);
        fleet.send(jobs(sent..moment)).await;
        fleet.judge.received(moment).await;
        fleet.judge.withhold();
        let before = fleet.judge.calls();
        sent = moment + 100;
        fleet.send(jobs(moment..sent)).await;
        fleet.judge.received(before + 16).await;
        fleet.workers.swap_remove(random.usize(..4)).kill().await;
        fleet.judge.release();
        fleet.workers.push(fleet.project.start_worker().await);
        kills += 1;
    }
    fleet.send(jobs(sent..10_000)).await;
    let ending = fleet.finish().await;
    let [scored, skipped] = ["scored", "skipped"].map(|it| count(&ending.results, "/status", it));
    let (repeats, presumed) = (ending.messages - 10_000, ending.presumed_nanos);
    eprintln!(
        "seed {seed}: {kills} kills, {scored} scored, {repeats} repeats, {presumed} presumed"
    );
    assert_eq!(scored + skipped, 10_000);
    assert!(skipped > 0 && presumed > 0, "the cap was reached, and kills cut calls short");
}

#[tokio::test]
async fn a_kill_between_hold_and_settle_is_charged_the_most_that_the_call_could_cost() {
    let mut fleet = Fleet::new(ScriptedJudge::approving().await, &capped(0.025)).await;
    fleet.judge.withhold();
    fleet.add_workers(1).await;
    fleet.send(jobs(0..10)).await;
    fleet.judge.received(10).await;
    fleet.workers.remove(0).kill().await;
    fleet.judge.release();
    fleet.add_workers(1).await;
    assert_eq!((count(fleet.answered(10).await, "/score", 1), fleet.judge.calls()), (10, 20));
    fleet.database.advance(Duration::from_secs(700)).await;
    fleet.send(jobs(10..200)).await;
    assert_eq!(fleet.finish_at_the_cap().await.presumed_nanos, super::lost(&fleet, 10).await);
}

#[tokio::test]
async fn a_kill_between_publish_and_ack_repeats_the_result_and_not_the_call() {
    let mut fleet = fleet(ScriptedJudge::approving().await).await;
    let proxy = Proxy::before(fleet.project.broker_url()).await;
    fleet.add_worker_with("JUROR_BROKER", &proxy.url).await;
    proxy.trap(&[ACK], Then::Cut);
    fleet.send(jobs(0..1)).await;
    proxy.sprung().await;
    fleet.workers.remove(0).kill().await;
    proxy.mend();

    fleet.add_workers(1).await;
    let queues = fleet.project.queues().await;
    eventually("the repeat", async || queues.depth("results").await == 2).await;
    let ending = fleet.finish().await;
    assert_eq!((ending.messages, fleet.judge.calls()), (2, 1));
    all_scored_and_charged_exactly(&ending);
}

#[tokio::test]
async fn the_acks_of_later_jobs_do_not_cover_one_that_is_still_with_the_judge() {
    let judge = ScriptedJudge::start(|call| {
        call.verdict(1).after(if call.number == 0 { FOR_EVER } else { Duration::ZERO })
    });
    let mut fleet = fleet(judge.await).await;
    fleet.add_workers(1).await;
    fleet.send(jobs(0..1)).await;
    fleet.judge.received(1).await;
    // The worker's prefetch is smaller than this, so the last jobs come only after acks.
    fleet.send(jobs(1..400)).await;
    fleet.answered(399).await;
    fleet.workers.remove(0).kill().await;
    fleet.add_workers(1).await;
    let ending = fleet.finish().await;
    assert_eq!((count(&ending.results, "/status", "scored"), fleet.judge.calls()), (400, 401));
}

#[tokio::test]
async fn a_verdict_is_paid_for_once_across_workers_and_restarts() {
    let mut fleet = fleet(ScriptedJudge::approving().await).await;
    fleet.add_workers(1).await;
    fleet.send(jobs(0..20)).await;
    fleet.answered(20).await;
    fleet.workers.remove(0).kill().await;
    fleet.add_workers(2).await;
    fleet.send(jobs(0..20).iter().map(|job| job.replace("job-", "twin-")).collect()).await;
    let ending = fleet.finish().await;
    assert_eq!((count(&ending.results, "/cached", true), fleet.judge.calls()), (20, 20));
    all_scored_and_charged_exactly(&ending);
}

#[tokio::test]
async fn a_job_that_keeps_killing_workers_is_dead_and_one_beside_it_is_not() {
    let is_killer = |prompt: &str| prompt.ends_with('0');
    let judge = ScriptedJudge::start(move |call| {
        let hangs = call.number < 6 || is_killer(call.prompt());
        call.verdict(1).after(if hangs { FOR_EVER } else { Duration::ZERO })
    });
    let mut fleet = fleet(judge.await).await;
    for crash in 1..=8 {
        fleet.add_workers(1).await;
        if crash == 1 {
            fleet.send(jobs(0..2)).await;
        }
        // Both jobs are in flight at the first three crashes.
        fleet.judge.received(2 * crash.min(3)).await;
        let struck = || fleet.judge.log().iter().filter(|call| is_killer(call.prompt())).count();
        eventually("the killer's call", async || struck() >= crash).await;
        fleet.workers.remove(0).kill().await;
    }
    fleet.add_workers(1).await;
    let mut results = fleet.finish().await.results;
    results.sort_by_key(|result| result["job_id"].to_string());
    assert_eq!(column(&results, "/cause/kind"), json!(["worker_crashed", null]));
    let dead = fleet.project.run("dead list").await.exits(0).json();
    assert_eq!(column(dead.as_array().unwrap(), "/job_id"), json!(["job-0"]));
}

#[tokio::test]
async fn the_brokers_delivery_limit_drops_no_job_and_nor_does_listing() {
    let mut fleet = fleet(ScriptedJudge::approving().await).await;
    fleet.project.run("dead list").await.exits(0);
    fleet.send(jobs(0..1)).await;
    let queues = fleet.project.queues().await;
    for suffix in ["jobs", "dead"] {
        for _ in 0..21 {
            queues.abandon(suffix).await;
        }
    }
    eventually("the dead letter", async || queues.depth("dead").await == 1).await;
    let dead = fleet.project.run("dead list").await.exits(0).json();
    assert_eq!(
        json!([dead[0]["job_id"], dead[0]["cause"]["kind"]]),
        json!(["job-0", "worker_crashed"])
    );

    fleet.project.run("dead replay").await.exits(0);
    fleet.add_workers(1).await;
    all_scored_and_charged_exactly(&fleet.finish().await);
}

#[tokio::test]
async fn dead_jobs_are_listed_in_place_and_replayed_by_choice() {
    let judge = ScriptedJudge::start(|call| match call.number {
        0..3 => Reply::error(503, json!({"message": "Down."})),
        _ => call.verdict(1),
    });
    let config = format!("JUDGE max_attempts = 1\n{}", budget(1.0));
    let mut fleet = Fleet::new(judge.await, &config).await;
    fleet.add_workers(1).await;
    fleet.send(jobs(0..3)).await;
    let queues = fleet.project.queues().await;
    queues.publish([b"\xff not a job"]).await;
    eventually("dead letters", async || queues.depth("dead").await == 4).await;

    let dead = async |words: &str| fleet.project.run(&format!("dead {words}")).await;
    let listed = dead("list --cause judge_unavailable").await.exits(0).json();
    assert_eq!(column(listed.as_array().unwrap(), "/attempts"), json!([1, 1, 1]));
    assert_eq!(dead("list --limit 1").await.says("3 more").json().as_array().unwrap().len(), 1);
    dead("replay --job job-9").await.exits(1);
    assert_eq!(dead("replay --job job-1").await.json(), json!({"replayed": 1, "kept": 3}));
    assert_eq!(dead("replay").await.json(), json!({"replayed": 3, "kept": 0}));
    eventually("new results", async || queues.depth("results").await == 6).await;
    eventually("its second death", async || queues.depth("dead").await == 1).await;
    assert_eq!(dead("list").await.json()[0]["body"], "\u{fffd} not a job");
    dead("drop").await.exits(2);
    assert_eq!(dead("drop --cause invalid_job").await.json(), json!({"dropped": 1, "kept": 0}));
    all_scored_and_charged_exactly(&fleet.finish().await);
}
