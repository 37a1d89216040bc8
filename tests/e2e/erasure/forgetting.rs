//! What `forget` finds, and who else can get at the store's file.

use std::os::unix::fs::PermissionsExt;

use juror_tests::{Project, RUBRIC, Run, ScriptedJudge, Span, budget, eventually, jobs};
use serde_json::json;

use super::{RESULTS, Stored};
use crate::{batches::batching, column, count};

#[tokio::test]
async fn the_id_of_a_trace_or_a_session_finds_the_results_of_its_single_spans() {
    let judge = ScriptedJudge::approving().await;
    let config = format!("{}{}[[rules]]\nrubrics = ['polite']\n", judge.config(), budget(1.0));
    let call = |trace, number, session| {
        let reply = format!("Reply {trace}{number}");
        Span::call(trace, number, "Well?", &reply).with("session.id", session)
    };
    for stored in Stored::on_both(&config).await {
        let project = &stored.project;
        let _worker = project.worker().await;
        let intake = project.intake().await;
        let spans =
            [call(1, 2, "a"), call(1, 3, "a"), call(2, 2, "b"), call(3, 2, "b"), call(4, 2, "c")];
        intake.export(&spans).await;
        project.queues().await.results(5).await;
        for id in [&Span::trace_id(1), "b"] {
            assert_eq!(project.run(&format!("forget {id}")).await.exits(0).json()["forgotten"], 2);
        }
        assert_eq!(column(&project.run("results").await.results(), "/session"), json!(["c"]));
    }
}

#[tokio::test]
async fn other_jobs_that_are_parked_keep_the_verdicts_that_they_have_paid_for() {
    let judge = ScriptedJudge::start(|call| call.sure(1, 0.6)).await;
    let judges = judge.config_as("mini", 1.0) + &judge.config() + &batching("openai");
    let jury = format!("{RUBRIC}jury: [mini]\nescalate_to: default\nmin_confidence: 0.9\n");
    for stored in Stored::on_both(&(judges + &budget(1.0))).await {
        let project = &stored.project;
        project.write("rubrics/polite.yaml", &jury);
        judge.slow_batches();
        let worker = project.worker().await;
        let queues = project.queues().await;
        queues.publish(jobs(0..5)).await;
        worker.reaches("juror_parked_jobs", 5.0).await;
        worker.stop().await;
        let forgotten = project.run("forget job-0").await.exits(0).json();
        assert_eq!(forgotten["verdicts_without_results"], 1);

        judge.end_batches(usize::MAX);
        let _worker = project.worker().await;
        assert_eq!(count(&queues.results(4).await, "/score", 1), 4);
    }
    assert_eq!(judge.log().iter().filter(|call| call.model() == "mini").count(), 2 * 5);
}

#[tokio::test]
async fn beside_a_reader_of_the_file_forget_holds_no_job_up_and_fails_while_the_text_is_there() {
    let judge = ScriptedJudge::approving().await;
    let stored = Stored::on_sqlite(&format!("{}{}", judge.config(), budget(1.0)));
    let project = &stored.project;
    let job = json!({"id": "req", "rubric": "polite", "output": "At Elm Road"});
    project.score(&[job]).await.exits(0);
    let mut reader = stored.sqlite().await;
    sqlx::raw_sql("BEGIN; SELECT COUNT(*) FROM results").execute(&mut reader).await.unwrap();

    let mut forgetting = project.command("forget req").spawn().unwrap();
    let audited = "SELECT COUNT(*) FROM audit WHERE change LIKE 'forget%'";
    eventually("the rows to go", async || stored.number(audited).await == 1).await;
    project.score(&jobs(0..1)).await.exits(0);
    assert!(forgetting.try_wait().unwrap().is_none(), "the job waited for `forget` to end");
    Run::of(forgetting).await.exits(3).says("another program keeps reading it");

    sqlx::raw_sql("COMMIT").execute(&mut reader).await.unwrap();
    project.run("forget req").await.exits(1);
    assert_eq!(stored.number(RESULTS).await, 1);
    for file in ["juror.db", "juror.db-wal"] {
        let bytes = std::fs::read(project.path().join(file)).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains("Elm Road"), "{file}");
    }
}

#[tokio::test]
async fn a_new_store_is_its_owners_alone_and_init_keeps_it_out_of_git() {
    let project = Project::empty();
    project.run("init").await.exits(0);
    project.run("score samples.jsonl").await.exits(0);
    let store = std::fs::metadata(project.path().join(".juror/juror.db")).unwrap();
    assert_eq!(store.permissions().mode() & 0o777, 0o600);
    assert!(project.read(".juror/.gitignore").lines().any(|line| line == "*"));
}
