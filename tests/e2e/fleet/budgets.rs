//! One ledger for the fleet, and the controls on it.

use std::time::Duration;

use juror_tests::{Fleet, RUBRIC, ScriptedJudge, budget, jobs, nanos};
use serde_json::json;

use super::{all_scored_and_charged_exactly, fleet};
use crate::{column, count};

async fn approving(config: &str) -> Fleet {
    Fleet::new(ScriptedJudge::approving().await, &format!("JUDGE{config}")).await
}

#[tokio::test]
async fn workers_that_start_together_on_a_new_store_share_one_cap() {
    let mut fleet = approving(&budget(0.02)).await;
    fleet.project.run("dead list").await.exits(0);
    fleet.send(jobs(0..600)).await;
    fleet.add_workers(4).await;
    let ending = fleet.finish_at_the_cap().await;
    assert_eq!(count(&ending.results, "/status", "skipped"), 600 - fleet.judge.calls());
    assert_eq!(ending.excess_nanos, 0);
}

#[tokio::test]
async fn configs_that_disagree_keep_to_the_lower_cap() {
    let mut fleet = approving(&budget(0.005)).await;
    // It takes no jobs, so all the spending is by the worker with the higher cap.
    let (mut idle, closed) = (fleet.project.command("work"), juror_tests::closed_port());
    idle.env("JUROR_BROKER", format!("amqp://{}", closed.local_addr().unwrap()));
    let idle = juror_tests::Worker::watch(idle.spawn().unwrap()).await;
    idle.readiness_becomes("not consuming jobs").await;

    fleet.configure(&format!("JUDGE{}", budget(100.0)));
    fleet.add_workers(1).await;
    fleet.send(jobs(0..100)).await;
    fleet.answered(100).await;
    assert_eq!(fleet.project.budget().await["limit_usd"], 0.005);
    assert_eq!(fleet.workers[0].metric(r#"juror_budget_limit_usd{budget="all"}"#).await, 0.005);
    assert!(fleet.workers.remove(0).stop_for_its_log().await.contains("$0.005"), "it warns");
    assert_eq!(fleet.finish_at_the_cap().await.excess_nanos, 0);
}

#[tokio::test]
async fn deferred_jobs_resume_when_an_operator_raises_the_cap_and_hold_up_no_other_rubric() {
    let scoped = "[[budgets]]\nname = 'polite'\nrubric = 'polite'\njudge = 'default'\nlane = 'live'\n\
                  per = 'total'\nusd = 0.005\nwhen_exhausted = 'defer'\n";
    let mut fleet = approving(&format!("{}{scoped}", budget(1.0))).await;
    fleet.project.write("rubrics/other.yaml", RUBRIC.replace("polite", "other"));
    fleet.add_workers(2).await;
    // The store alone is enough, as while the file is broken.
    fleet.project.run("--config /dev/null budget set polite 0").await.exits(0);
    fleet.send(jobs(0..300)).await;
    fleet.send(vec![json!({"id": "last", "rubric": "other", "output": "Hi"}).to_string()]).await;
    assert_eq!(column(fleet.answered(1).await, "/job_id"), json!(["last"]));

    fleet.project.run("budget set polit 1").await.exits(2).says("have all, polite");
    let set = fleet.project.run("budget set polite 0.5 --reason launch").await.exits(0).json();
    assert_eq!(json!([set[0]["limit_usd"], set[0]["limit_is_override"]]), json!([0.5, true]));
    let ending = fleet.finish().await;
    all_scored_and_charged_exactly(&ending);
    assert_eq!(count(&ending.results, "/attempts", 1), 301);

    let all = fleet.project.budget().await;
    let parts = all["breakdown"].as_array().unwrap();
    let columns = ["/rubric", "/version", "/model", "/spent_calls"].map(|at| column(parts, at));
    assert_eq!(
        json!(columns),
        json!([["polite", "other"], [1, 1], ["scripted", "scripted"], [300, 1]])
    );
    let sum: u64 = parts.iter().map(|part| nanos(&part["spent_usd"])).sum();
    assert_eq!(sum, nanos(&all["spent_usd"]));

    assert_eq!(fleet.project.run("budget unset polite").await.json()[0]["limit_usd"], 0.005);
    let audit = fleet.project.run("audit").await.exits(0).json();
    let changes = ["budget set polite 0", "budget set polite 0.5", "budget unset polite"];
    assert_eq!(column(audit.as_array().unwrap(), "/change"), json!(changes));
    assert_eq!(audit[1]["reason"], "launch");
}

#[tokio::test]
async fn a_window_that_turns_with_calls_in_flight_lets_deferred_jobs_go_on() {
    let hourly =
        "[[budgets]]\nname = 'hourly'\nper = 'hour'\ncalls = 4\nwhen_exhausted = 'defer'\n";
    let mut fleet = approving(&format!("timeout_seconds = 600\n{}{hourly}", budget(1.0))).await;
    fleet.database.set_clock("2030-01-01T10:55:00Z").await;
    fleet.add_workers(2).await;
    fleet.judge.withhold();
    fleet.send(jobs(0..12)).await;
    fleet.judge.received(4).await;
    let hourly = fleet.project.run("budget").await.json()[1].take();
    assert_eq!(
        json!([hourly["held_calls"], hourly["resets_at"]]),
        json!([4, "2030-01-01T11:00:00Z"])
    );
    assert!((1..=300).contains(&hourly["resets_in_seconds"].as_i64().unwrap()));

    fleet.database.advance(Duration::from_secs(300)).await;
    fleet.judge.received(8).await;
    fleet.judge.release();
    fleet.answered(8).await;
    assert_eq!(fleet.judge.calls(), 8);
    fleet.database.advance(Duration::from_secs(3600)).await;
    all_scored_and_charged_exactly(&fleet.finish().await);
    let full = "SELECT COUNT(*) FROM account_lines WHERE budget = 'hourly' AND spent_calls = 4";
    assert_eq!(fleet.database.number(full).await, 3);
}

#[tokio::test]
async fn a_deferred_job_is_skipped_at_the_stated_age() {
    let deferring = "calls = 1\nwhen_exhausted = 'defer'\ndefer_hours = 0.0005\n";
    let mut fleet = approving(&(budget(1.0) + deferring)).await;
    fleet.add_workers(1).await;
    fleet.send(jobs(0..2)).await;
    fleet.workers[0].postpones(1).await;
    let results = fleet.finish().await.results;
    let skipped = results.iter().find(|result| result["status"] == "skipped").unwrap();
    assert_eq!(
        json!([skipped["cause"]["kind"], skipped["attempts"]]),
        json!(["budget_exhausted", 0])
    );
}

#[tokio::test]
async fn a_pause_stops_every_process_and_costs_no_attempt() {
    let mut fleet = fleet(ScriptedJudge::approving().await).await;
    fleet.add_workers(2).await;
    fleet.project.run("judge pause defualt").await.exits(2).says("no judge `defualt`");
    fleet.project.run("judge pause --reason incident").await.exits(0);
    fleet.send(jobs(0..40)).await;
    for worker in &fleet.workers {
        worker.postpones(1).await;
        assert_eq!(worker.metric(r#"juror_judge_paused_by_operator{judge="default"}"#).await, 1.0);
    }
    fleet.project.score(&jobs(40..41)).await.exits(3).says("(incident)").says("juror judge resume");
    fleet.project.run("budget").await.says("Every judge is paused");
    fleet.project.run("judge resume default").await.exits(1);
    assert_eq!(fleet.judge.calls(), 0);

    assert_eq!(fleet.project.run("judge resume").await.exits(0).json()["was_paused"], true);
    let ending = fleet.finish().await;
    all_scored_and_charged_exactly(&ending);
    assert_eq!(count(&ending.results, "/attempts", 1), 40);
    let audit = fleet.project.run("audit").await.json();
    assert_eq!(
        column(audit.as_array().unwrap(), "/change"),
        json!(["judge pause", "judge resume"])
    );
}
