//! `juror work` and `submit`, against a real RabbitMQ: no job is lost.

use std::{collections::HashSet, time::Duration};

use juror_tests::{Project, Reply, ScriptedJudge, budget, eventually, jobs, nanos};
use serde_json::json;

use crate::{column, cost_nanos, count};

#[tokio::test]
async fn a_job_becomes_a_published_stored_and_counted_result() {
    let judge = ScriptedJudge::start(|call| call.verdict(0)).await;
    let project = Project::judged_by(&judge);
    let (worker, queues) = (project.worker().await, project.queues().await);
    assert_eq!([worker.get("/healthz").await.0, worker.get("/readyz").await.0], [200, 200]);

    let job = json!({"id": "req-81", "rubric": "polite", "output": "No.", "variant": "b", "tags": {"tenant": "acme"}});
    queues.publish([job.to_string()]).await;
    let message = queues.take("results", 1).await.remove(0);
    let result = message.json();
    assert_eq!(
        (message.routing_key.as_str(), *message.properties.delivery_mode()),
        ("polite.scored", Some(2))
    );
    let fields =
        ["job_id", "lane", "variant", "score", "cached", "model", "tags"].map(|key| &result[key]);
    assert_eq!(
        json!(fields),
        json!(["req-81", "live", "b", 0, false, "scripted", {"tenant": "acme"}])
    );
    assert_eq!(project.run("results").await.results(), std::slice::from_ref(&result));

    queues.publish([job.to_string()]).await;
    assert_eq!((queues.results(1).await, judge.calls()), (vec![result], 1));
    for (series, value) in [
        (r#"juror_results_total{lane="live",rubric="polite",status="scored",version="1"}"#, 2.0),
        ("juror_cache_hits_total", 1.0),
        (r#"juror_judge_calls_total{judge="default",outcome="ok"}"#, 1.0),
        (r#"juror_budget_limit_usd{budget="all"}"#, 100.0),
        (r#"juror_budget_spent_usd{budget="all"}"#, judge.bill_nanos() as f64 / 1e9),
        (r#"juror_budget_held_usd{budget="all"}"#, 0.0),
    ] {
        assert_eq!(worker.metric(series).await, value, "{series}");
    }
}

#[tokio::test]
async fn submit_confirms_every_job_and_names_the_lines_that_it_leaves_out() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    let lines = [r#"{"output": "Hi"}"#, "oops", r#"{"output": "Hi"}"#];
    let run = project.run_on("submit - --rubric polite", &lines).await.exits(3).says("line 2: ");
    assert_eq!(run.json(), json!({"submitted": 2, "invalid": 1}));

    let _worker = project.worker().await;
    let results = project.queues().await.results(2).await;
    assert_ne!(results[0]["id"], results[1]["id"]);
    assert_eq!((count(&results, "/score", 1), judge.calls()), (2, 1));
}

#[tokio::test]
async fn what_cannot_be_decoded_goes_to_the_dead_queue_untouched_and_the_worker_goes_on() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    let (worker, queues) = (project.worker().await, project.queues().await);
    let oversized = json!({"rubric": "polite", "output": "x".repeat(5 << 20)}).to_string();
    let deep = format!(r#"{{"output": {}"#, "[".repeat(100_000));
    for (body, cause) in [
        (&b"\xff\x00 not JSON"[..], "not one JSON object"),
        (b"", "not one JSON object"),
        (oversized.as_bytes(), "limit of 4 MiB"),
        (deep.as_bytes(), "nested more than"),
        (br#"{"id": "a", "rubric": "polite"}"#, "`output` is missing"),
        (br#"{"id": "b", "output": ""}"#, "has no `rubric`"),
    ] {
        queues.publish([body]).await;
        let dead = queues.take("dead", 1).await.remove(0);
        assert!(dead.body == body && dead.header("juror-cause") == "invalid_job");
        assert!(dead.header("juror-cause-message").contains(cause), "{cause}");
    }
    assert_eq!(column(&queues.results(2).await, "/job_id"), json!(["a", "b"]));

    for (rubric, routing_key) in
        [("my-secret", "my-secret.error"), (&"a.#".repeat(200), "unknown.error")]
    {
        queues.publish([json!({"rubric": rubric, "output": ""}).to_string()]).await;
        let message = queues.take("results", 1).await.remove(0);
        assert_eq!(
            (message.routing_key.as_str(), &message.json()["cause"]["kind"]),
            (routing_key, &json!("unknown_rubric"))
        );
    }
    assert!(!worker.get("/metrics").await.1.contains("my-secret"));
    queues.publish(jobs(0..1)).await;
    assert_eq!(queues.results(1).await[0]["score"], 1);
}

#[tokio::test]
async fn retries_wait_in_the_broker_and_a_job_that_uses_them_all_is_dead() {
    let judge = ScriptedJudge::start(|call| match call.number {
        0 => Reply::error(503, json!({})).header("retry-after", "2"),
        _ if call.prompt().ends_with('0') => Reply::error(500, json!({"message": "Down."})),
        _ => call.verdict(1),
    })
    .await;
    let project =
        Project::with_config(&format!("{}max_attempts = 3\n{}", judge.config(), budget(1.0)));
    let (worker, queues) = (project.worker().await, project.queues().await);
    queues.publish(jobs(0..1)).await;
    worker.postpones(1).await;
    worker.stop().await;

    let _next = project.worker().await;
    let results = queues.results(1).await;
    assert_eq!(
        results[0]["cause"],
        json!({"kind": "judge_unavailable", "message": "HTTP 500: Down."})
    );
    assert_eq!((&results[0]["attempts"], judge.calls()), (&json!(3), 3));
    assert_eq!(cost_nanos(&results), nanos(&project.budget().await["presumed_usd"]));
    assert!(judge.log()[1].at - judge.log()[0].at >= Duration::from_secs(2));
    let dead = queues.take("dead", 1).await.remove(0);
    assert_eq!(
        (dead.header("juror-attempts").as_str(), &dead.body[..]),
        ("3", jobs(0..1)[0].as_bytes())
    );
}

#[tokio::test]
async fn a_killed_worker_loses_no_job_and_its_holds_still_count() {
    let judge = ScriptedJudge::approving().await;
    let project =
        Project::with_config(&format!("concurrency = 8\n{}{}", judge.config(), budget(1.0)));
    let (worker, queues) = (project.worker().await, project.queues().await);
    judge.withhold();
    queues.publish(jobs(0..50)).await;
    judge.received(8).await;
    worker.kill().await;
    judge.release();

    let _next = project.worker().await;
    let results = queues.results(50).await;
    let scored =
        results.iter().filter(|result| result["score"] == 1).map(|result| &result["job_id"]);
    assert_eq!((scored.collect::<HashSet<_>>().len(), judge.calls()), (50, 58));
    let ledger = project.budget().await;
    assert!(nanos(&ledger["spent_usd"]) + nanos(&ledger["held_usd"]) >= judge.bill_nanos());
}

#[tokio::test]
async fn sigterm_finishes_calls_in_flight_and_returns_the_other_jobs() {
    let judge = ScriptedJudge::approving().await;
    let project =
        Project::with_config(&format!("concurrency = 8\n{}{}", judge.config(), budget(1.0)));
    let (worker, queues) = (project.worker().await, project.queues().await);
    judge.withhold();
    queues.publish(jobs(0..300)).await;
    judge.received(8).await;
    worker.ask_to_stop().await;
    judge.release();
    worker.exits_cleanly().await;
    assert_eq!((judge.calls(), &project.budget().await["held_usd"]), (8, &json!(0.0)));

    let next = project.worker().await;
    let results = queues.results(300).await;
    next.stop().await;
    assert_eq!(results.iter().map(|result| &result["job_id"]).collect::<HashSet<_>>().len(), 300);
    assert_eq!([queues.depth("jobs").await, queues.depth("results").await], [0, 0]);
    assert_eq!(judge.calls(), 300);
}

#[tokio::test]
async fn a_job_is_not_acked_while_what_replaces_it_has_nowhere_to_go() {
    let project = Project::judged_by(&ScriptedJudge::approving().await);
    let (worker, queues) = (project.worker().await, project.queues().await);
    queues.delete("dead").await;
    queues.publish(["not JSON"]).await;
    worker.reaches(r#"juror_dead_letters_total{cause="invalid_job"}"#, 1.0).await;
    assert_eq!(worker.metric("juror_jobs_received_total").await, 2.0, "it was delivered again");
    assert_eq!(queues.take("dead", 1).await[0].body, b"not JSON");
}

#[tokio::test]
async fn a_budget_that_defers_keeps_jobs_until_its_cap_is_raised() {
    let judge = ScriptedJudge::approving().await;
    let config = |calls| {
        format!("{}{}calls = {calls}\nwhen_exhausted = 'defer'", judge.config(), budget(1.0))
    };
    let project = Project::with_config(&config(2));
    let (worker, queues) = (project.worker().await, project.queues().await);
    queues.publish(jobs(0..5)).await;
    let mut results = queues.results(2).await;
    worker.reaches(r#"juror_budget_refusals_total{budget="all"}"#, 3.0).await;
    worker.stop().await;

    project.configure(&config(5));
    let _next = project.worker().await;
    results.extend(queues.results(3).await);
    assert_eq!(
        (count(&results, "/score", 1), count(&results, "/attempts", 1), judge.calls()),
        (5, 5, 5)
    );
}

#[tokio::test]
async fn a_queue_that_a_sender_declared_first_is_used_and_the_results_queue_can_be_off() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    let queues = project.queues().await;
    queues.declare("jobs").await;
    project.worker().await.stop().await;

    project.configure(&format!("results_queue_limit = 0\n{}{}", judge.config(), budget(1.0)));
    let worker = project.worker().await;
    queues.publish(jobs(0..1)).await;
    judge.received(1).await;
    worker.stop().await;
    assert_eq!(
        (project.run("results").await.results().len(), queues.depth("results").await),
        (1, 0)
    );
}

#[tokio::test]
async fn a_broker_that_is_away_is_waited_for_and_one_that_refuses_is_an_error() {
    let closed = juror_tests::closed_port();
    let mut project = Project::judged_by(&ScriptedJudge::approving().await);
    project.set_env("JUROR_BROKER", &format!("amqp://me:s3cret@{}", closed.local_addr().unwrap()));
    let worker = project.start_worker().await;
    worker.readiness_becomes("not consuming jobs").await;
    assert_eq!([worker.get("/healthz").await.0, worker.get("/readyz").await.0], [200, 503]);
    project.run_on("submit -", &jobs(0..1)).await.exits(3).says("cannot connect to the broker");
    let listener = closed.listen(1).unwrap();
    tokio::time::timeout(Duration::from_secs(180), listener.accept()).await.unwrap().unwrap();
    assert!(!worker.stop_for_its_log().await.contains("s3cret"));

    project.set_env("JUROR_BROKER", &project.broker_url().replace(":guest@", ":s3cret@"));
    assert!(!project.run("work").await.exits(2).says("ACCESS_REFUSED").stderr.contains("s3cret"));
}

#[tokio::test]
async fn a_result_that_the_broker_refuses_is_published_again_until_it_is_accepted() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    let (worker, queues) = (project.worker().await, project.queues().await);
    queues.bind_tiny_queue("mine").await;
    queues.publish(jobs(0..2)).await;
    // The queue of all results takes each try.
    eventually("a second try", async || queues.depth("results").await >= 3).await;
    let mine = queues.take("mine", 2).await;
    assert_ne!(mine[0].json()["job_id"], mine[1].json()["job_id"]);
    assert_eq!(worker.metric("juror_cache_hits_total").await, 0.0, "no job was delivered again");
}

#[tokio::test]
async fn a_long_retry_after_holds_up_no_job_that_needs_no_call() {
    let judge =
        ScriptedJudge::start(|_| Reply::error(429, json!({})).header("retry-after", "3600")).await;
    let project =
        Project::with_config(&format!("concurrency = 1\n{}{}", judge.config(), budget(1.0)));
    let (_worker, queues) = (project.worker().await, project.queues().await);
    queues.publish(jobs(0..400)).await;
    queues.publish([r#"{"rubric": "output_conformance", "output": "1", "schema": {}}"#]).await;
    assert_eq!((&queues.results(1).await[0]["score"], judge.calls()), (&json!(1), 1));
}
