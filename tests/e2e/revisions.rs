//! Traces and sessions that go on after they gave a job. Only what counts is paid for.

use std::time::Duration;

use juror_tests::{Database, Project, Queues, ScriptedJudge, Service, Span, budget, eventually};
use serde_json::{Value, json};

use crate::{column, count};

const WHOLE: &str =
    "name: whole\ncategory: binary\nprompt: '{{ steps if steps is defined else turns }}'";

struct Rig {
    judge: ScriptedJudge,
    project: Project,
    queues: Queues,
    /// `None` on SQLite.
    database: Option<Database>,
}

impl Rig {
    async fn start(on_postgres: bool, config: &str) -> Self {
        Self::with_judge_settings(on_postgres, config, "").await
    }

    async fn with_judge_settings(on_postgres: bool, config: &str, settings: &str) -> Self {
        let judge = ScriptedJudge::approving().await;
        let config = format!("{config}\n{}{settings}\n{}", judge.config(), budget(100.0));
        let mut project = Project::with_config(&config);
        let mut database = None;
        if on_postgres {
            let url = &database.insert(Database::create(Service::postgres()).await).url;
            project.set_env("JUROR_STORE", url);
        }
        project.write("rubrics/whole.yaml", WHOLE);
        Self { judge, queues: project.queues().await, project, database }
    }

    async fn has_queued(&self, jobs: usize) {
        eventually("the job", async || self.queues.depth("jobs").await as usize >= jobs).await;
    }

    async fn summary(&self) -> Value {
        let row = &self.project.run("summary").await.exits(0).json()[0];
        json!([row["n"], row["mean"], row["skipped"]])
    }
}

fn turn(number: usize) -> [Span; 1] {
    [Span::call(number, 1, "And?", &format!("Reply {number}")).with("session.id", "s")]
}

#[tokio::test]
async fn of_many_queued_revisions_only_the_newest_is_paid_for() {
    const REVISIONS: usize = 8;
    for (on_postgres, scope) in
        [(false, "session"), (true, "session"), (false, "trace"), (true, "trace")]
    {
        let rule = format!("[[rules]]\nrubrics = ['whole']\nscope = '{scope}'\nidle_seconds = 0");
        let rig = Rig::start(on_postgres, &rule).await;
        let intake = rig.project.intake().await;
        for number in 1..=REVISIONS {
            let step = [Span::call(1, number + 1, "And?", &format!("Reply {number}"))];
            intake.export(&if scope == "session" { turn(number) } else { step }).await;
            rig.has_queued(number).await;
        }
        let _worker = rig.project.worker().await;
        let results = rig.queues.results(REVISIONS).await;
        assert_eq!(rig.judge.calls(), 1, "{scope}");
        assert!(rig.judge.log()[0].prompt().contains(&format!("Reply {REVISIONS}")));
        assert_eq!(count(&results, "/cause/kind", "replaced"), REVISIONS - 1);
        assert_eq!(rig.summary().await, json!([1, 1.0, 0]));
        assert_eq!(rig.project.run("results").await.results().len(), 1);
    }
}

#[tokio::test]
async fn a_revision_that_is_replaced_before_its_batch_goes_leaves_the_batch() {
    for on_postgres in [false, true] {
        let rule = "[[rules]]\nrubrics = ['whole']\nscope = 'session'\nidle_seconds = 0";
        let batches = "batch = true\nbatch_wait_seconds = 3600";
        let rig = Rig::with_judge_settings(on_postgres, rule, batches).await;
        let (intake, worker) = (rig.project.intake().await, rig.project.worker().await);
        intake.export(&turn(1)).await;
        worker.postpones(1).await;
        intake.export(&turn(2)).await;
        let first = rig.queues.results(1).await.remove(0);
        assert_eq!(
            json!([first["cause"]["kind"], first["tags"]["juror.spans"]]),
            json!(["replaced", "1"])
        );

        worker.stop().await;
        let sooner = "batch = true\nbatch_wait_seconds = 0\nbatch_poll_seconds = 1";
        rig.project.configure(&format!(
            "{rule}\n{}{sooner}\n{}",
            rig.judge.config(),
            budget(100.0)
        ));
        let _worker = rig.project.worker().await;
        assert_eq!(rig.queues.results(1).await[0]["score"], 1);
        assert_eq!(rig.judge.batch_sizes(), [1]);
    }
}

#[tokio::test]
async fn a_queued_job_is_still_judged_if_its_late_span_is_too_late() {
    for scope in ["trace", "session"] {
        let rule = format!(
            "keep_spans_hours = 1\nretention_days = 30\n\
             [[rules]]\nrubrics = ['whole']\nscope = '{scope}'\nidle_seconds = 0"
        );
        let rig = Rig::start(true, &rule).await;
        let (intake, database) = (rig.project.intake().await, rig.database.as_ref().unwrap());
        intake.export(&turn(1)).await;
        rig.has_queued(1).await;
        let tasks = "SELECT COUNT(*) FROM due_tasks";
        eventually("the closing", async || database.number(tasks).await == 0).await;
        database.advance(Duration::from_secs(7200)).await;
        rig.project.score(&[json!({})]).await.exits(3);
        assert_eq!(database.number("SELECT COUNT(*) FROM spans").await, 0);
        intake.export(&[Span::tool(1, 3, "Late")]).await;
        let _worker = rig.project.worker().await;
        assert_eq!(rig.queues.results(1).await[0]["score"], 1, "{scope}");
    }
}

#[tokio::test]
async fn a_late_span_under_a_rule_for_spans_sends_only_the_calls_that_it_changes() {
    const CALLS: usize = 6;
    for on_postgres in [false, true] {
        let rig =
            Rig::start(on_postgres, "[[rules]]\nrubrics = ['polite']\nidle_seconds = 0").await;
        let (intake, _worker) = (rig.project.intake().await, rig.project.worker().await);
        for number in 2..2 + CALLS {
            let call = Span::call(1, number, "Hi", &format!("Reply {number}"));
            intake.export(std::slice::from_ref(&call)).await;
            assert_eq!(rig.queues.results(1).await[0]["job_id"], call.0["spanId"]);
            // The trace has noted what it sent once it is closed.
            let explain = format!("explain {}", Span::trace_id(1));
            eventually("the closing", async || {
                rig.project.run(&explain).await.json()["open_until"].is_null()
            })
            .await;
        }
        assert_eq!(rig.project.run("results --replaced").await.results().len(), CALLS);

        intake.export(&[Span::root(1).with("session.id", "s")]).await;
        let changed = rig.queues.results(CALLS).await;
        assert_eq!(column(&changed, "/session"), json!(vec!["s"; CALLS]));
        assert_eq!((rig.summary().await, rig.judge.calls()), (json!([CALLS, 1.0, 0]), CALLS));
    }
}

#[tokio::test]
async fn a_session_that_never_goes_idle_is_judged_on_the_turns_that_have() {
    const MINUTE: Duration = Duration::from_secs(60);
    let rig = Rig::start(true, "[[rules]]\nrubrics = ['whole']\nscope = 'session'").await;
    let (intake, database) = (rig.project.intake().await, rig.database.as_ref().unwrap());
    // The default idle period is 30 minutes, and ten of them end after the last of these turns.
    for number in 1..=17 {
        intake.export(&turn(number)).await;
        database.advance(18 * MINUTE).await;
    }
    rig.has_queued(1).await;
    intake.export(&turn(18)).await;
    let _worker = rig.project.worker().await;
    let early = rig.queues.results(1).await.remove(0);
    let tags = &early["tags"];
    assert_eq!(
        json!([early["score"], tags["juror.spans"], tags["juror.open"]]),
        json!([1, "16", "true"])
    );
    assert!(!rig.judge.log()[0].prompt().contains("Reply 17"), "that turn may not have ended");

    database.advance(31 * MINUTE).await;
    let tags = &rig.queues.results(1).await[0]["tags"];
    assert_eq!(json!([tags["juror.spans"], tags["juror.open"]]), json!(["18", null]));
    assert_eq!(rig.summary().await, json!([1, 1.0, 0]));
}

#[tokio::test]
async fn on_sqlite_a_session_that_never_goes_idle_is_judged() {
    let rig =
        Rig::start(false, "[[rules]]\nrubrics = ['whole']\nscope = 'session'\nidle_seconds = 0.5")
            .await;
    let (intake, _worker) = (rig.project.intake().await, rig.project.worker().await);
    let mut turns = 0;
    eventually("a call to the judge", async || {
        turns += 1;
        intake.export(&turn(turns)).await;
        rig.judge.calls() > 0
    })
    .await;
    let last = turns.to_string();
    while rig.queues.results(1).await[0]["tags"]["juror.spans"] != *last {}
    assert_eq!(rig.summary().await, json!([1, 1.0, 0]));
}
