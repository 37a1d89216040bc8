//! Rollouts on live traffic.

use std::time::Duration;

use juror_tests::{Fleet, Reply, ScriptedJudge, budget, eventually, jobs};
use serde_json::{Value, json};

use super::{all_scored_and_charged_exactly, roomy};
use crate::count;

/// Its reason is the first word of the prompt that it received.
async fn quoting_judge(candidate_takes: Duration) -> ScriptedJudge {
    let judge = ScriptedJudge::start(move |call| {
        let word = call.prompt().split(' ').next().unwrap();
        let reply = call.says(&json!({"score": call.job() % 2, "reason": word}).to_string());
        reply.after(if word == "Kind?" { candidate_takes } else { Duration::from_millis(5) })
    });
    judge.await
}

async fn with_candidate(judge: ScriptedJudge, config: &str, step: &str) -> Fleet {
    let fleet = Fleet::new(judge, config).await;
    fleet.project.publish("Polite?").await;
    fleet.project.publish("Kind?").await;
    fleet.project.run(&format!("rollout {step}")).await.exits(0);
    fleet
}

async fn status(fleet: &Fleet) -> Value {
    fleet.project.run("rollout status polite").await.exits(0).json()
}

#[tokio::test]
async fn two_workers_under_load_follow_each_step_and_every_result_names_its_wording() {
    let judge = quoting_judge(Duration::from_millis(5)).await;
    let mut fleet = with_candidate(judge, &roomy(), "shadow polite@2 --percent 50").await;
    fleet.add_workers(2).await;
    fleet.send(jobs(0..300)).await;
    assert_eq!(count(fleet.answered(300).await, "/rubric/version", 1), 300);
    eventually("pairs", async || status(&fleet).await["pairs"].as_u64() > Some(120)).await;

    let mut sent = 300;
    for (step, by_candidate) in [
        ("canary polite@2 --percent 30", 15..=45),
        ("promote polite", 100..=100),
        ("rollback polite", 0..=0),
    ] {
        fleet.send(jobs(sent..sent + 300)).await;
        fleet.project.run(&format!("rollout {step}")).await.exits(0);
        sent += 300;
        fleet.answered(sent).await;
        eventually(step, async || {
            fleet.send(jobs(sent..sent + 100)).await;
            sent += 100;
            let latest = &fleet.answered(sent).await[sent - 100..];
            by_candidate.contains(&count(latest, "/rubric/version", 2))
        })
        .await;
    }
    let ending = fleet.finish().await;
    all_scored_and_charged_exactly(&ending);
    assert_eq!(count(&ending.results, "/lane", "live"), sent);

    let queues = fleet.project.queues().await;
    let shadows = queues.take("shadow", queues.depth("shadow").await as usize).await;
    let shadows: Vec<_> = shadows.iter().map(|message| message.json()).collect();
    assert!(shadows.len() > 120 && count(&shadows, "/lane", "shadow") == shadows.len());
    for result in ending.results.iter().chain(&shadows) {
        assert_eq!(
            result["reason"],
            if result["rubric"]["version"] == 1 { "Polite?" } else { "Kind?" }
        );
    }
}

#[tokio::test]
async fn a_candidate_that_hangs_holds_up_no_live_job() {
    let judge = quoting_judge(Duration::from_secs(3600)).await;
    let config = format!("concurrency = 4\nJUDGE timeout_seconds = 600\n{}", budget(1.0));
    let mut fleet = with_candidate(judge, &config, "shadow polite@2 --percent 100").await;
    fleet.add_workers(1).await;
    fleet.send(jobs(0..400)).await;
    assert_eq!(count(fleet.answered(400).await, "/status", "scored"), 400);
    fleet.judge.received(401).await;
    assert_eq!(fleet.judge.calls(), 401);
}

#[tokio::test]
async fn shadow_keeps_to_its_own_budget_and_gives_way_in_a_shared_one() {
    let own = "[[budgets]]\nname = 'shadow'\nlane = 'shadow'\nper = 'day'\ncalls = 5\nwhen_exhausted = 'defer'";
    for (more, scored) in [(own, 5), ("calls = 100", 20)] {
        let (judge, config) = (quoting_judge(Duration::ZERO).await, format!("{}{more}", roomy()));
        let mut fleet = with_candidate(judge, &config, "shadow polite@2 --percent 100").await;
        // Scored beforehand, so that the live jobs are cache hits and only shadow jobs call.
        fleet.project.score(&jobs(0..60)).await.exits(0);
        fleet.add_workers(1).await;
        fleet.send(jobs(0..60)).await;
        eventually("shadow results", async || {
            status(&fleet).await["candidate"]["skipped"] == 60 - scored
        })
        .await;
        fleet.project.run("rollout rollback polite").await.exits(0);
        fleet.send(jobs(60..80)).await;
        all_scored_and_charged_exactly(&fleet.finish().await);
        assert_eq!(fleet.judge.calls(), 80 + scored as usize);
    }
}

#[tokio::test]
async fn a_job_that_waits_for_its_call_follows_a_rollback() {
    let config = format!("concurrency = 1\n{}", roomy());
    let mut fleet = with_candidate(
        quoting_judge(Duration::ZERO).await,
        &config,
        "canary polite@2 --percent 100",
    )
    .await;
    fleet.judge.withhold();
    fleet.add_workers(1).await;
    fleet.send(jobs(0..10)).await;
    fleet.judge.received(1).await;
    fleet.project.run("rollout rollback polite").await.exits(0);
    eventually("jobs to start over", async || {
        fleet.workers[0].metric("juror_jobs_postponed_total").await >= 9.0
    })
    .await;
    fleet.judge.release();
    assert_eq!(count(&fleet.finish().await.results, "/reason", "Kind?"), 1);
}

#[tokio::test]
async fn a_job_has_all_its_attempts_again_with_another_version() {
    // The wait is longer than a worker takes to learn of the rollback.
    let judge = ScriptedJudge::start(|call| match call.number {
        0 => Reply::error(503, json!({})).header("retry-after", "3"),
        1 => Reply::error(503, json!({})),
        _ => call.verdict(1),
    });
    let config = format!("JUDGE max_attempts = 2\n{}", budget(1.0));
    let mut fleet = with_candidate(judge.await, &config, "canary polite@2 --percent 100").await;
    fleet.add_workers(1).await;
    fleet.judge.withhold();
    fleet.send(jobs(0..1)).await;
    fleet.judge.received(1).await;
    fleet.project.run("rollout rollback polite").await.exits(0);
    fleet.judge.release();
    let result = &fleet.answered(1).await[0];
    let ending = json!([result["status"], result["rubric"]["version"], result["attempts"]]);
    assert_eq!(ending, json!(["scored", 1, 3]));
}
