//! Sampling on the queue, by rule and by a paced budget.

use futures_util::future::join_all;
use juror_tests::{Fleet, ScriptedJudge, Worker, budget, jobs};
use serde_json::json;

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
    assert!(
        (80..160).contains(&scored)
            && scored % 4 == 0
            && count(&results, "/sample_rate", 0.3) == 400
    );
    let summary = &fleet.project.run("summary").await.exits(0).json()[0];
    assert_eq!(
        json!([summary["n"], summary["weighted"], summary["skipped"]]),
        json!([scored, true, 0])
    );
}

#[tokio::test]
async fn a_flood_in_the_morning_leaves_a_paced_budget_for_the_evening() {
    let config =
        "JUDGE[[budgets]]\nname = 'daily'\nper = 'day'\nusd = 1\ncalls = 1000\npace = true";
    let mut fleet = Fleet::new(ScriptedJudge::approving().await, config).await;
    fleet.database.set_clock("2026-12-01T01:00:00Z").await;
    fleet.add_workers(2).await;
    fleet.send(jobs(0..3000)).await;
    let morning = fleet.answered(3000).await.to_vec();
    let weight = |result: &serde_json::Value| {
        f64::from(result["status"] == "scored") / result["sample_rate"].as_f64().unwrap()
    };
    let (scored, stood_for) =
        (count(&morning, "/status", "scored"), morning.iter().map(weight).sum::<f64>());
    assert!(
        (20..200).contains(&scored) && (500.0..9000.0).contains(&stood_for),
        "{scored} for {stood_for}"
    );
    assert_eq!(count(&morning, "/cause/kind", "sampled_out"), 3000 - scored);

    join_all(fleet.workers.drain(..).map(Worker::stop)).await;
    fleet.database.set_clock("2026-12-01T20:00:00Z").await;
    fleet.add_workers(1).await;
    // Jobs that are sent again keep their draw, although there is now room for them.
    fleet.send(jobs(2900..3010)).await;
    assert_eq!(count(&fleet.finish().await.results, "/status", "scored"), scored + 10);
}
