//! What expires, what makes it expire, and what goes on afterwards.

use juror_tests::{ScriptedJudge, Span, budget, eventually, jobs};
use serde_json::json;

use super::{RESULTS, SUITE, Stored};
use crate::column;

const TRACES: &str = "SELECT COUNT(*) FROM traces";

/// Spans are looked at for expiry every second, and the judge gives 0 to a reply of `Bad`.
async fn under_a_rule(scope: &str) -> ([Stored; 2], ScriptedJudge) {
    let judge = ScriptedJudge::start(|call| call.verdict(u8::from(!call.prompt().contains("Bad"))));
    let judge = judge.await;
    let rule = format!("[[rules]]\nrubrics = ['polite']\nscope = '{scope}'\nidle_seconds = 0.1\n");
    let config = format!("keep_spans_hours = 0.002\n{}{}{rule}", judge.config(), budget(1.0));
    (Stored::on_both(&config).await, judge)
}

async fn let_all_traces_expire(stored: &Stored) {
    stored.execute("UPDATE spans SET expires_at = 1; UPDATE traces SET seen_at = 1").await;
    let left = "SELECT (SELECT COUNT(*) FROM spans) + COUNT(*) FROM traces";
    eventually("the traces to expire", async || stored.number(left).await == 0).await;
}

#[tokio::test]
async fn a_session_that_goes_on_after_it_expired_has_its_newest_score_stand() {
    let (stores, _judge) = under_a_rule("session").await;
    let turn = |trace, reply| {
        [Span::root(trace).with("session.id", "chat"), Span::call(trace, 2, "Well?", reply)]
    };
    for stored in stores {
        let project = &stored.project;
        let _worker = project.worker().await;
        let intake = project.intake().await;
        let queues = project.queues().await;
        intake.export(&[turn(1, "Fine"), turn(2, "Good")].concat()).await;
        queues.results(1).await;
        for (trace, reply, score) in [(3, "Bad", 0), (4, "Better", 1)] {
            let_all_traces_expire(&stored).await;
            intake.export(&turn(trace, reply)).await;
            let newest = queues.results(1).await.remove(0);
            let standing = project.run("results").await.exits(0).results();
            assert_eq!(column(&standing, "/id"), json!([newest["id"]]));
            assert_eq!(newest["score"], score);
        }
        assert_eq!(project.run("forget chat").await.exits(0).json()["forgotten"], 3);
        assert_eq!(stored.number(TRACES).await, 0);
    }
}

#[tokio::test]
async fn a_session_that_goes_on_while_an_upgrade_refills_the_index_has_its_newest_score_stand() {
    let ([stored, _], _judge) = under_a_rule("session").await;
    let project = &stored.project;
    let turn = |trace, reply| {
        [Span::root(trace).with("session.id", "chat"), Span::call(trace, 2, "Well?", reply)]
    };
    let _worker = project.worker().await;
    let intake = project.intake().await;
    let queues = project.queues().await;
    intake.export(&[turn(1, "Fine"), turn(2, "Good")].concat()).await;
    queues.results(1).await;
    let_all_traces_expire(&stored).await;

    let refilling = stored.postgres.as_ref().unwrap().lock_the_index().await;
    let as_a_migration_leaves_it = "DELETE FROM result_index; DELETE FROM result_tags;
        INSERT INTO index_backlog SELECT 0, MAX(seq) FROM results";
    stored.execute(as_a_migration_leaves_it).await;
    intake.export(&turn(3, "Bad")).await;
    queues.results(1).await;
    drop(refilling);
    assert_eq!(column(&project.run("results").await.exits(0).results(), "/score"), json!([0]));
}

#[tokio::test]
async fn a_span_of_a_trace_that_expired_is_too_late_and_is_not_paid_for() {
    let (stores, judge) = under_a_rule("trace").await;
    for stored in stores {
        let project = &stored.project;
        let _worker = project.worker().await;
        let intake = project.intake().await;
        let queues = project.queues().await;
        intake.export(&[Span::root(1), Span::call(1, 2, "Well?", "Fine")]).await;
        queues.results(1).await;
        let_all_traces_expire(&stored).await;
        intake.export(&[Span::call(1, 3, "And?", "Bad")]).await;
        let tasks = "SELECT COUNT(*) FROM due_tasks";
        eventually("the trace to close", async || stored.number(tasks).await == 0).await;
        intake.export(&[Span::root(2), Span::call(2, 2, "Well?", "Good")]).await;
        assert_eq!(queues.results(1).await[0]["job_id"], Span::trace_id(2));
    }
    assert!(judge.log().iter().all(|call| !call.prompt().contains("Bad")));
}

#[tokio::test]
async fn retention_deletes_old_traces_and_keeps_the_old_turns_of_a_long_session_that_goes_on() {
    let judge = ScriptedJudge::approving().await;
    let config = format!("retention_days = 7\n{}{}", judge.config(), budget(1.0));
    for stored in Stored::on_both(&config).await {
        stored.project.score(&jobs(0..1)).await.exits(0);
        // Holding each of these turns against all the others would take longer than a test may.
        let traces = "INSERT INTO traces (trace_id, session, spans, start, seen_at)
            WITH RECURSIVE turns (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM turns WHERE n < 60000)
            SELECT CAST('turn' || n AS BLOB), CAST('long' AS BLOB), 1, n, 1 FROM turns;
            UPDATE traces SET seen_at = 4000000000000 WHERE start = 60000;
            INSERT INTO traces (trace_id, session, spans, start, seen_at)
            VALUES (CAST('a' AS BLOB), CAST('over' AS BLOB), 1, 1, 1),
                (CAST('b' AS BLOB), CAST('over' AS BLOB), 1, 2, 1), (CAST('c' AS BLOB), NULL, 1, 1, 1)";
        stored.execute(traces).await;
        stored.project.score(&jobs(1..2)).await.exits(0);
        assert_eq!(stored.number(TRACES).await, 60_000);
    }
}

#[tokio::test]
async fn a_command_that_stores_no_result_deletes_nothing() {
    let judge = ScriptedJudge::approving().await;
    let config = format!("{}{}", judge.config(), budget(1.0));
    for stored in Stored::on_both(&config).await {
        let project = &stored.project;
        project.score(&jobs(0..3)).await.exits(0);
        project.publish("Kind?").await;
        project.write("suite.yaml", SUITE);
        project.write("jobs.jsonl", jobs(3..4).join("\n"));
        // Less than a millisecond, as a slip might make it.
        project.configure(&format!("retention_days = 0.00000001\n{config}"));
        for words in [
            "doctor",
            "status",
            "budget",
            "results",
            "summary",
            "explain job-0",
            "alarms",
            "audit",
            "rubric test safety",
            "suite run suite.yaml",
            "score jobs.jsonl --dry-run",
            "backfill polite@2 --since 1d --dry-run",
            "retry --dry-run",
        ] {
            let run = project.run(words).await;
            assert_ne!(run.code, 2, "{words}: {}", run.stderr);
            assert_eq!(stored.number(RESULTS).await, 3, "{words}");
        }
        project.run("score jobs.jsonl").await.exits(0);
        assert_eq!(stored.number(RESULTS).await, 1);
    }
}
