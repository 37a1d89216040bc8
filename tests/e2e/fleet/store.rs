//! A store that restarts, is cut off, or loses a reply.

use std::time::Duration;

use juror_tests::{Fleet, Proxy, ScriptedJudge, Service, Then, Worker, eventually, jobs};

use super::{capped, lost, roomy};
use crate::count;

/// PostgreSQL's answers to the ledger's lock, to a new hold, to the removal of one, and to a commit.
const LEDGER_OPENED: &[u8] = b"force_generic_plan";
const HOLD_MADE: &[u8] = b"INSERT 0 ";
const HOLD_TAKEN: &[u8] = b"DELETE 1\0";
const COMMITTED: &[u8] = b"COMMIT\0";

async fn loses_the_store(worker: &Worker) {
    let lost = (503, "the store is out of reach\n".to_owned());
    eventually("/readyz to say so", async || worker.get("/readyz").await == lost).await;
    assert_eq!([worker.get("/healthz").await.0, worker.get("/metrics").await.0], [200, 200]);
}

/// One worker, which reaches the store through the proxy.
async fn proxied(config: &str) -> (Fleet, Proxy) {
    let mut fleet = Fleet::new(ScriptedJudge::approving().await, config).await;
    let proxy = Proxy::before(&fleet.database.url).await;
    fleet.add_worker_with("JUROR_STORE", &proxy.url).await;
    (fleet, proxy)
}

#[tokio::test]
async fn no_call_starts_while_the_store_restarts_and_those_in_flight_are_kept() {
    let postgres = Service::own_postgres(None).await;
    let config = format!("concurrency = 8\n{}", capped(0.05));
    let mut fleet = Fleet::on(&postgres, ScriptedJudge::approving().await, &config).await;
    fleet.add_workers(2).await;
    fleet.judge.withhold();
    fleet.send(jobs(0..400)).await;
    fleet.judge.received(16).await;

    postgres.command("crash").await;
    fleet.judge.release();
    fleet.workers.push(fleet.project.start_worker().await);
    for worker in &fleet.workers {
        loses_the_store(worker).await;
    }
    for worker in &fleet.workers[..2] {
        worker.postpones(1).await;
    }
    fleet.project.run("budget").await.exits(3).says("cannot open the store postgres://127.0.0.1:");
    assert_eq!(fleet.judge.calls(), 16);

    postgres.command("start").await;
    for worker in &fleet.workers {
        eventually("/readyz", async || worker.get("/readyz").await.0 == 200).await;
    }
    assert_eq!(fleet.finish_at_the_cap().await.excess_nanos, 0);
}

#[tokio::test]
async fn a_worker_that_is_cut_off_starts_no_call_and_goes_on_once_it_is_not() {
    let (mut fleet, proxy) = proxied(&capped(0.005)).await;
    // The cut comes as a hold is committed, so the worker cannot know that it has one.
    proxy.trap(&[LEDGER_OPENED, HOLD_MADE, COMMITTED], Then::Cut);
    fleet.send(jobs(0..50)).await;
    proxy.sprung().await;
    loses_the_store(&fleet.workers[0]).await;
    fleet.workers[0].postpones(1).await;
    assert_eq!(fleet.judge.calls(), 0);
    proxy.mend();
    assert_eq!(fleet.finish_at_the_cap().await.excess_nanos, 0);
}

#[tokio::test]
async fn a_settlement_whose_reply_is_lost_is_charged_once() {
    let (mut fleet, proxy) = proxied(&(roomy() + "calls = 2")).await;
    proxy.trap(&[HOLD_TAKEN, COMMITTED], Then::Close);
    fleet.send(jobs(0..1)).await;
    proxy.sprung().await;
    fleet.answered(1).await;
    fleet.send(jobs(1..5)).await;
    let ending = fleet.finish().await;
    assert_eq!((count(&ending.results, "/score", 1), ending.excess_nanos), (2, 0));
    assert_eq!(fleet.project.budget().await["spent_calls"], 2);
}

#[tokio::test]
#[ignore = "slow: run `make test-slow`"]
async fn a_worker_that_is_partitioned_with_the_ledgers_lock_holds_up_no_other() {
    let (mut fleet, proxy) = proxied(&capped(0.2)).await;
    fleet.judge.withhold();
    fleet.send(jobs(0..20)).await;
    fleet.judge.received(20).await;
    proxy.trap(&[LEDGER_OPENED], Then::Cut);
    fleet.judge.release();
    proxy.sprung().await;

    // The network is never mended, so the other worker does all the jobs.
    fleet.add_workers(1).await;
    fleet.send(jobs(20..900)).await;
    loses_the_store(&fleet.workers[0]).await;
    assert_eq!(count(fleet.answered(900).await, "/score", 1), 900);
    assert_eq!(
        fleet.workers[0].metric(r#"juror_judge_calls_total{judge="default",outcome="ok"}"#).await,
        20.0
    );
    fleet.database.advance(Duration::from_secs(700)).await;
    fleet.send(jobs(900..1400)).await;
    assert_eq!(fleet.finish_at_the_cap().await.presumed_nanos, lost(&fleet, 20).await);
}
