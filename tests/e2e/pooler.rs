//! A store behind a stock PgBouncer in transaction mode.

use futures_util::future::join_all;
use juror_tests::{Fleet, Proxy, ScriptedJudge, Service, Then, budget, eventually, jobs};

use crate::count;

async fn pooled(usd: f64, settings: &[&str]) -> (Fleet, Service) {
    let mut fleet =
        Fleet::new(ScriptedJudge::approving().await, &format!("JUDGE{}", budget(usd))).await;
    let pooler = Service::pooler(&fleet.database.url, settings).await;
    fleet.project.set_env("JUROR_STORE", &pooler.url);
    (fleet, pooler)
}

#[tokio::test]
async fn four_workers_on_two_pooled_connections_create_the_store_and_keep_to_its_cap() {
    // Taken in turn, so that a client rarely gets the same connection twice.
    let (mut fleet, _pooler) = pooled(0.05, &["default_pool_size=2", "server_round_robin=1"]).await;
    let first = join_all((0..4).map(|_| fleet.project.run("budget"))).await;
    first.into_iter().for_each(|run| drop(run.exits(0)));
    fleet.add_workers(4).await;
    fleet.send(jobs(0..600)).await;
    fleet.answered(600).await;
    for worker in &fleet.workers {
        assert_eq!(worker.metric(r#"juror_budget_limit_usd{budget="all"}"#).await, 0.05);
    }
    let ending = fleet.finish_at_the_cap().await;
    assert_eq!(count(&ending.results, "/score", 1), fleet.judge.calls());
    assert_eq!(ending.excess_nanos, 0);
    for command in ["summary", "rubric list", "budget set all 1", "forget job-0", "audit"] {
        fleet.project.run(command).await.exits(0);
    }
}

#[tokio::test]
async fn one_pooled_connection_is_enough_and_is_left_as_it_was_found() {
    let (mut fleet, pooler) = pooled(1.0, &["default_pool_size=1"]).await;
    fleet.add_workers(2).await;
    fleet.send(jobs(0..50)).await;
    assert_eq!(count(&fleet.finish().await.results, "/score", 1), 50);
    fleet.database.execute("UPDATE _sqlx_migrations SET version = 999 WHERE version = 2").await;
    fleet.project.run("budget").await.exits(2).says("a newer Juror wrote it");

    let left = "SELECT (SELECT COUNT(*) FROM pg_prepared_statements)
        + (SELECT COUNT(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())
        + COUNT(*) FROM pg_settings WHERE source = 'session'
        AND name NOT IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone')";
    assert_eq!(juror_tests::Database { url: pooler.url.clone() }.number(left).await, 0);
}

#[tokio::test]
async fn commits_wait_for_the_disk_and_time_out_when_idle_and_use_indexes_with_a_pooler_and_without()
 {
    let config = format!("JUDGE{}", budget(1.0));
    let mut fleet = Fleet::new(ScriptedJudge::approving().await, &config).await;
    fleet.project.run("budget").await.exits(0);
    let record = "
        CREATE TABLE seen (settings TEXT);
        CREATE FUNCTION record() RETURNS TRIGGER LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO seen VALUES (concat_ws(' ', current_setting('synchronous_commit'),
                current_setting('idle_in_transaction_session_timeout'),
                'jit', current_setting('jit'), 'seqscan', current_setting('enable_seqscan')));
            RETURN NULL;
        END $$;
        CREATE TRIGGER record AFTER INSERT ON holds EXECUTE FUNCTION record();
        DO $$ BEGIN
            EXECUTE format('ALTER DATABASE %I SET synchronous_commit = off', current_database());
        END $$";
    fleet.database.execute(record).await;
    let pooler = Service::pooler(&fleet.database.url, &[]).await;
    for (job, url) in [pooler.url.clone(), fleet.database.url.clone()].iter().enumerate() {
        fleet.project.set_env("JUROR_STORE", url);
        fleet.project.score(&jobs(job..job + 1)).await.exits(0);
    }
    let right = "SELECT COUNT(*) FROM seen WHERE settings = 'on 5s jit off seqscan off'";
    assert_eq!(fleet.database.number(right).await, 2);
}

#[tokio::test]
async fn a_pooler_that_restarts_or_loses_a_commits_reply_loses_no_job_and_no_charge() {
    let (mut fleet, pooler) = pooled(0.02, &["default_pool_size=2"]).await;
    let proxy = Proxy::before(&pooler.url).await;
    fleet.add_worker_with("JUROR_STORE", &proxy.url).await;
    proxy.trap(&[b"DELETE 1\0", b"COMMIT\0"], Then::Close);
    fleet.send(jobs(0..1)).await;
    proxy.sprung().await;
    fleet.answered(1).await;

    fleet.judge.withhold();
    fleet.send(jobs(1..200)).await;
    fleet.judge.received(10).await;
    pooler.command("crash").await;
    fleet.judge.release();
    fleet.workers[0].readiness_becomes("the store is out of reach").await;
    pooler.command("start").await;
    eventually("/readyz", async || fleet.workers[0].get("/readyz").await.0 == 200).await;
    assert_eq!(fleet.finish_at_the_cap().await.excess_nanos, 0);
}
