//! Sampling on the queue, by rule and by a paced budget.

use futures_util::future::join_all;
use juror_tests::{Fleet, ScriptedJudge, Worker, budget, is_drawn, jobs};
use serde_json::{Value, json};

use crate::count;

#[tokio::test]
async fn a_rule_samples_whole_sessions_and_a_replay_agrees() {
    let config = format!(
        "JUDGE{}[[rules]]\nrubrics = ['polite']\nsample = 0.3\nsample_by = 'session'",
        budget(1.0)
    );
    let mut fleet = Fleet::new(ScriptedJudge::approving().await, &config).await;
    fleet.add_workers(2).await;
    let job = |n: usize| {
        json!({"id": format!("j{n}"), "session": n / 4, "rubric": "polite", "output": n})
            .to_string()
    };
    fleet.send((0..400).chain(0..400).map(job).collect()).await;
    let results = fleet.finish().await.results;
    let scored = count(&results, "/status", "scored");
    assert_eq!((results.len(), count(&results, "/cause/kind", "sampled_out")), (400, 400 - scored));
    assert_eq!(count(&results, "/sample_rate", 0.3), 400);
    for result in &results {
        let number: usize = result["job_id"].as_str().unwrap()[1..].parse().unwrap();
        assert_eq!(result["status"] == "scored", is_drawn(&(number / 4).to_string(), 0.3));
    }
    let summary = &fleet.project.run("summary").await.exits(0).json()[0];
    assert_eq!(
        json!([summary["n"], summary["weighted"], summary["skipped"]]),
        json!([scored, true, 0])
    );
}

/// 3,000 jobs at 01:00, under a daily budget of this many calls.
async fn morning_flood(calls: u32, workers: usize) -> (Fleet, Vec<Value>) {
    let daily = format!("name = 'daily'\nper = 'day'\nusd = 100\ncalls = {calls}\npace = true");
    let config = format!("JUDGE[[budgets]]\n{daily}");
    let mut fleet = Fleet::new(ScriptedJudge::approving().await, &config).await;
    fleet.database.set_clock("2026-12-01T01:00:00Z").await;
    fleet.add_workers(workers).await;
    fleet.send(jobs(0..3000)).await;
    let results = fleet.answered(3000).await.to_vec();
    // Each was drawn at the very rate that it states, so its weight is right.
    for result in &results {
        let is_drawn = is_drawn(result["job_id"].as_str().unwrap(), rate(result));
        assert_eq!(result["status"] == "scored", is_drawn, "{result}");
    }
    (fleet, results)
}

fn rate(result: &Value) -> f64 {
    result["sample_rate"].as_f64().unwrap_or(1.0)
}

#[tokio::test]
async fn the_scores_of_a_paced_budget_stand_for_all_its_jobs() {
    let (_fleet, results) = morning_flood(50_000, 1).await;
    // 1% of what is left for each 1% of the time that is left: 516 jobs. Job n past those has a
    // chance of 516 / n, which makes 516 * (1 + ln(3000 / 516)) in all.
    let expected: f64 = results.iter().map(rate).sum();
    assert!((expected / 1424.0 - 1.0).abs() < 0.05, "{expected}");
    // Its standard error is 77.
    let scored = results.iter().filter(|result| result["status"] == "scored");
    let stood_for: f64 = scored.map(|result| 1.0 / rate(result)).sum();
    assert!((stood_for - 3000.0).abs() < 200.0, "{stood_for}");
}

#[tokio::test]
async fn a_flood_in_the_morning_leaves_a_paced_budget_for_the_evening() {
    let (mut fleet, morning) = morning_flood(1000, 2).await;
    // 69 as above, and up to twice that while each worker has not heard of the other.
    let expected: f64 = morning.iter().map(rate).sum();
    assert!((55.0..138.0).contains(&expected), "{expected}");
    let scored = count(&morning, "/status", "scored");
    assert_eq!(count(&morning, "/cause/kind", "sampled_out"), 3000 - scored);

    join_all(fleet.workers.drain(..).map(Worker::stop)).await;
    fleet.database.set_clock("2026-12-01T20:00:00Z").await;
    fleet.add_workers(1).await;
    // Jobs that are sent again keep their draw, although there is now room for them.
    fleet.send(jobs(2900..3010)).await;
    assert_eq!(count(&fleet.finish().await.results, "/status", "scored"), scored + 10);
}
