//! Jobs that are on their way when `forget` runs do not bring their text back.

use juror_tests::{RUBRIC, ScriptedJudge, budget, eventually, jobs, nanos};
use serde_json::json;

use super::{
    RESULTS, Stored, quoting,
    remains::{Remains, queues_with},
    tagged,
};
use crate::count;

const NOWHERE: [&str; 0] = [];

#[tokio::test]
async fn jobs_at_the_judge_in_a_worker_and_in_the_queue_are_dropped_and_a_new_one_is_scored() {
    let judge = ScriptedJudge::start(quoting).await;
    let config =
        format!("concurrency = 4\n{}timeout_seconds = 600\n{}", judge.config(), budget(9.0));
    for stored in Stored::on_both(&config).await {
        let project = &stored.project;
        let calls_before = judge.calls();
        let billed_before = judge.bill_nanos();
        let worker = project.worker().await;
        let queues = project.queues().await;
        judge.withhold();
        queues.publish((0..4).map(|number| tagged("annika", number))).await;
        judge.received(calls_before + 4).await;
        queues.publish((4..400).map(|number| tagged(["annika", "bob"][number % 2], number))).await;

        let forgotten = project.run("forget --tag user=annika").await.exits(0).json();
        assert!(forgotten["messages"].as_u64() >= Some(202), "{forgotten}");
        judge.release();
        eventually("the others", async || stored.number(RESULTS).await >= 198).await;
        worker.stop().await;
        assert_eq!(stored.locations_with("annika").await, NOWHERE);
        let messages = stored.drain_queues().await;
        assert_eq!(queues_with(&messages, "annika"), NOWHERE);
        assert_eq!((queues_with(&messages, "bob"), messages.len()), (vec!["results"], 198));
        assert_eq!(judge.calls() - calls_before, 4 + 198);
        let spent = nanos(&project.budget().await["spent_usd"]);
        assert_eq!(spent, judge.bill_nanos() - billed_before);

        let _worker = project.worker().await;
        project.run("forget --tag user=annika").await.exits(1);
        queues.publish([tagged("annika", 0)]).await;
        let anew = queues.results(1).await.remove(0);
        assert_eq!((&anew["status"], &anew["cached"]), (&json!("scored"), &json!(false)));
        assert_eq!(stored.number(RESULTS).await, 199);
    }
}

#[tokio::test]
async fn other_jobs_that_wait_in_the_broker_keep_the_verdicts_that_they_have_paid_for() {
    let judge = ScriptedJudge::start(|call| call.sure(1, 0.6)).await;
    let config = judge.config_as("mini", 1.0) + &judge.config() + &budget(1.0);
    let jury = format!("{RUBRIC}jury: [mini]\nescalate_to: default\nmin_confidence: 0.9\n");
    for stored in Stored::on_both(&config).await {
        let project = &stored.project;
        project.write("rubrics/polite.yaml", &jury);
        let worker = project.worker().await;
        let queues = project.queues().await;
        project.run("judge pause default").await.exits(0);
        queues.publish(jobs(0..5)).await;
        eventually("the jury", async || stored.number(super::VERDICTS).await == 5).await;
        worker.stop().await;
        let forgotten = project.run("forget job-0").await.exits(0).json();
        assert_eq!(
            (&forgotten["messages"], &forgotten["verdicts_without_results"]),
            (&json!(1), &json!(1))
        );

        project.run("judge resume default").await.exits(0);
        let _worker = project.worker().await;
        assert_eq!(count(&queues.results(4).await, "/score", 1), 4);
    }
    assert_eq!(judge.log().iter().filter(|call| call.model() == "mini").count(), 2 * 5);
}

#[tokio::test]
async fn the_record_of_a_forgetting_expires_and_a_store_for_files_keeps_none() {
    const RECORDS: &str = "SELECT COUNT(*) FROM forgettings";
    let judge = ScriptedJudge::approving().await;
    for stored in Stored::on_both(&(judge.config() + &budget(1.0))).await {
        let project = &stored.project;
        project.score(&jobs(0..2)).await.exits(0);
        project.run("forget job-0").await.exits(0);
        assert_eq!(stored.number(RECORDS).await, 0);

        project.worker().await.stop().await;
        project.run("forget job-1").await.exits(0);
        assert_eq!(stored.number(RECORDS).await, 1);
        stored.execute("UPDATE forgettings SET expires_at = expires_at - 3600000").await;
        let _worker = project.worker().await;
        eventually("the record to expire", async || stored.number(RECORDS).await == 0).await;
    }
}
