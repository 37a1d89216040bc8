//! Rules for whole traces and sessions, at a running intake. The store's clock makes them idle.

use std::time::Duration;

use juror_tests::{
    Database, Project, Proxy, Queues, ScriptedJudge, Service, Span, Worker, budget, eventually,
    export_as_json, export_as_protobuf, is_drawn, recording,
};
use serde_json::{Value, json};

use crate::{column, rules_test};

const STEPS: &str = "name: steps\ncategory: binary\nprompt: '{{ output }} {{ steps if steps is defined else turns }}'";
const TRACE_RULE: &str = "[[rules]]\nrubrics = ['steps']\nscope = 'trace'\nidle_seconds = 600\n";
const SESSION_RULE: &str = "[[rules]]\nrubrics = ['steps']\nscope = 'session'\n";
const SPANS: &str = "SELECT COUNT(*) FROM spans";
const TASKS: &str = "SELECT COUNT(*) FROM due_tasks";
const HOUR: Duration = Duration::from_secs(3600);

struct Rig {
    judge: ScriptedJudge,
    project: Project,
    database: Database,
    intake: Worker,
    queues: Queues,
    worker: Worker,
}

impl Rig {
    /// The judge gives 0 where a tool has said `BROKEN`.
    async fn start(config: &str) -> Self {
        let judge =
            ScriptedJudge::start(|call| call.verdict(u8::from(!call.prompt().contains("BROKEN"))))
                .await;
        let mut project =
            Project::with_config(&format!("{config}\n{}{}", judge.config(), budget(100.0)));
        let database = Database::create(Service::postgres()).await;
        project.set_env("JUROR_STORE", &database.url);
        project.write("rubrics/steps.yaml", STEPS);
        let (worker, intake) = (project.worker().await, project.intake().await);
        Self { judge, queues: project.queues().await, project, database, intake, worker }
    }

    /// Lets all that is open go idle.
    async fn close(&self) {
        eventually("all traces to close", async || {
            self.database.advance(HOUR / 2).await;
            self.database.number(TASKS).await == 0 || {
                eventually("no task to be due", async || self.database.number(DUE).await == 0)
                    .await;
                false
            }
        })
        .await;
    }

    async fn next_result(&self) -> Value {
        self.close().await;
        self.queues.results(1).await.remove(0)
    }

    async fn summary(&self, flags: &str) -> Value {
        let row = &self.project.run(&format!("summary {flags}")).await.exits(0).json()[0];
        json!([row["n"], row["mean"]])
    }
}

const DUE: &str = "SELECT COUNT(*) FROM due_tasks
    WHERE lease IS NOT NULL OR due_at <= EXTRACT(EPOCH FROM clock_timestamp()) * 1000";

#[tokio::test]
async fn a_late_span_gives_a_result_that_takes_the_older_ones_place() {
    let rig = Rig::start(&format!("{TRACE_RULE}map.variant = 'app.arm'")).await;
    let (id, call) = (Span::trace_id(1), Span::call(1, 3, "Hi", "Hello"));
    rig.intake.export(std::slice::from_ref(&call)).await;
    assert!(rig.project.run(&format!("explain {id}")).await.json()["open_until"].is_string());
    let first = rig.next_result().await;
    assert_eq!(json!([first["job_id"], first["score"]]), json!([id, 1]));

    rig.intake.export(&[call]).await;
    assert_eq!(rig.database.number(TASKS).await, 0, "a span that is sent again is not late");
    rig.intake.export(&[Span::tool(1, 2, "BROKEN"), Span::root(1).with("app.arm", "b")]).await;
    let second = rig.next_result().await;
    assert_eq!(json!([second["job_id"], second["score"], second["variant"]]), json!([id, 0, "b"]));
    let prompt = rig.judge.log()[1].prompt().replace("Hello [", "[");
    let steps: Vec<Value> = serde_json::from_str(&prompt).unwrap();
    assert_eq!(column(&steps, "/kind"), json!(["other", "tool", "llm"]));

    assert_eq!(rig.summary("").await, json!([1, 0.0]));
    assert_eq!(column(&rig.project.run("results").await.results(), "/id"), json!([second["id"]]));
    rig.project.write("all.jsonl", rig.project.run("results --replaced").await.stdout);
    assert_eq!(rig.project.read("all.jsonl").lines().count(), 2);
    assert_eq!(rig.summary("--results all.jsonl").await, json!([1, 0.0]));
    let explained = rig.project.run(&format!("explain {id}")).await.exits(0).json();
    assert_eq!(column(explained["results"].as_array().unwrap(), "/replaced"), json!([true, null]));

    rig.database.advance(25 * HOUR).await;
    rig.project.configure("retention_days = 30");
    rig.project.score(&[json!({})]).await.exits(3);
    assert_eq!(rig.database.number(SPANS).await, 0);
    rig.intake.export(&[Span::call(1, 4, "Hi", "Goodbye")]).await;
    rig.close().await;
    assert_eq!((rig.queues.depth("results").await, rig.judge.calls()), (0, 2), "it is too late");
}

#[tokio::test]
async fn a_session_is_one_sample_however_many_turns_come_later() {
    let rig = Rig::start(SESSION_RULE).await;
    let root = |trace| Span::root(trace).with("session.id", "s");
    for spans in
        [[Span::call(2, 2, "And?", "Two")], [root(1)], [Span::call(1, 2, "Hi", "One")], [root(2)]]
    {
        rig.intake.export(&spans).await;
    }
    assert_eq!(rig.next_result().await["score"], 1);
    rig.intake
        .export(&[root(3), Span::call(3, 2, "So?", "BROKEN"), Span::call(4, 2, "Who?", "Me")])
        .await;
    assert_eq!(rig.next_result().await["job_id"], "s");
    let turns: Vec<Value> =
        serde_json::from_str(&rig.judge.log()[1].prompt().replace("BROKEN [", "[")).unwrap();
    assert_eq!(column(&turns, "/output"), json!(["One", "Two", "BROKEN"]));
    assert_eq!(rig.summary("").await, json!([1, 0.0]));
    let explained =
        rig.project.run(&format!("explain {}", Span::trace_id(4))).await.exits(1).json();
    assert!(
        explained["possible_causes"][0].as_str().unwrap().contains("no_session"),
        "{explained}"
    );

    let forgotten = rig.project.run(&format!("forget {}", Span::trace_id(2))).await.exits(0).json();
    assert_eq!(json!([forgotten["forgotten"], forgotten["spans"]]), json!([2, 2]));
    assert_eq!(rig.project.run("forget s").await.exits(0).json()["spans"], 4);
}

#[tokio::test]
async fn what_no_rule_can_draw_is_not_stored() {
    let rig = Rig::start(&format!("{TRACE_RULE}sample = 0.2\n{SESSION_RULE}sample = 0.1")).await;
    let spans = |trace| {
        [
            Span::root(trace).with("session.id", &format!("s{trace}")),
            Span::call(trace, 2, "Hi", "Hello"),
        ]
    };
    rig.intake.export(&(0..200).flat_map(spans).collect::<Vec<_>>()).await;
    let drawn =
        |trace: usize| [is_drawn(&Span::trace_id(trace), 0.2), is_drawn(&format!("s{trace}"), 0.1)];
    let kept = (0..200).filter(|trace| drawn(*trace).contains(&true)).count();
    assert_eq!(rig.database.number(SPANS).await as usize, 2 * kept);
    rig.close().await;
    let results = rig.queues.results((0..200).flat_map(drawn).filter(|it| *it).count()).await;
    for result in results {
        let rate = if result["tags"]["juror.scope"] == "trace" { 0.2 } else { 0.1 };
        assert!(
            result["sample_rate"] == rate && is_drawn(result["job_id"].as_str().unwrap(), rate)
        );
    }
}

#[tokio::test]
async fn a_trace_past_the_limits_is_cut_for_the_judge_and_in_the_result_to_see() {
    let rig = Rig::start(TRACE_RULE).await;
    let mut spans: Vec<_> = (2..1300).map(|number| Span::tool(1, number, "done")).collect();
    spans.extend([
        Span::tool(1, 1300, &"x".repeat(1 << 20)),
        Span::call(1, 1301, "Hi", "Hello"),
        Span::root(1),
    ]);
    rig.intake.export(&spans).await;
    let cut =
        "truncated: 301 of 1301 spans are omitted; the longest texts of the steps are shortened";
    assert_eq!(rig.next_result().await["tags"]["juror.cut"], cut);
    let prompt = rig.judge.log()[0].prompt().to_owned();
    assert!(prompt.starts_with("Hello") && prompt.len() < 400 << 10);
    for part in [
        "\"tool-500\"",
        "[Cut by Juror: 301 spans are omitted here]",
        "\"tool-802\"",
        "bytes are omitted here]xx",
    ] {
        assert!(prompt.contains(part), "{part}");
    }
    rig.project.write("spans.json", export_as_json(&spans));
    assert_eq!(rules_test(&rig.project, "spans.json").await.0[0]["tags"]["juror.cut"], cut);
}

#[tokio::test]
async fn a_rule_for_spans_finds_content_in_log_records_that_come_first() {
    let rig = Rig::start("[[rules]]\nrubrics = ['polite']\nmatch.model = 'gpt-4o-mini'").await;
    eventually("the store", async || rig.intake.get("/").await.0 == 200).await;
    for (path, file) in
        [("/v1/logs", "otel-openai-logs.logs.pb"), ("/v1/traces", "otel-openai-logs.pb")]
    {
        let body = std::fs::read(recording(&format!("traces/{file}"))).unwrap();
        assert_eq!(
            rig.intake
                .send(path, &[("content-type", "application/x-protobuf")], Some(body))
                .await
                .0,
            200
        );
    }
    assert_eq!(rig.next_result().await["score"], 1);
    assert_eq!(rig.judge.log()[0].prompt(), "Polite? ANS-BREAD 35 minutes at 220 degrees.");
}

#[tokio::test]
async fn a_rule_for_spans_that_waits_sees_a_root_that_comes_last() {
    let rig = Rig::start(
        "[[rules]]\nrubrics = ['polite']\nidle_seconds = 600\nmatch.tags.'tenant.id' = 'a'",
    )
    .await;
    rig.intake.export(&[Span::call(1, 2, "Hi", "Hello")]).await;
    rig.intake.export(&[Span::root(1).with("tenant.id", "a").with("session.id", "s")]).await;
    let result = rig.next_result().await;
    assert_eq!(json!([result["job_id"], result["session"]]), json!(["0000000000010002", "s"]));
}

#[tokio::test]
async fn forget_and_retention_reach_spans_that_still_wait() {
    let rule = "retention_days = 1\n[[rules]]\nrubrics = ['steps']\nscope = 'trace'\nidle_seconds = 600000\nmap.'tags.tenant' = 'tenant.id'";
    let rig = Rig::start(rule).await;
    let spans = |trace: usize| {
        [
            Span::root(trace).with("tenant.id", &trace.to_string()),
            Span::call(trace, 2, "Hi", "Hello"),
        ]
    };
    rig.intake.export(&(1..4).flat_map(spans).collect::<Vec<_>>()).await;
    for (whose, left) in
        [("--tag tenant=1 --tag service=shop".to_owned(), 4), (Span::trace_id(2), 2)]
    {
        assert_eq!(rig.project.run(&format!("forget {whose}")).await.exits(0).json()["spans"], 2);
        assert_eq!(
            [rig.database.number(SPANS).await, 2 * rig.database.number(TASKS).await],
            [left; 2]
        );
    }
    rig.database.advance(25 * HOUR).await;
    rig.project.score(&[json!({})]).await.exits(3);
    assert_eq!(
        rig.database.number("SELECT (SELECT COUNT(*) FROM spans) + COUNT(*) FROM traces").await,
        0
    );
}

#[tokio::test]
async fn without_a_commit_it_answers_503() {
    let (mut project, database) =
        (Project::with_config(TRACE_RULE), Database::create(Service::postgres()).await);
    let proxy = Proxy::before(&database.url).await;
    project.set_env("JUROR_STORE", &proxy.url);
    let (intake, body) =
        (project.intake().await, export_as_protobuf(&[Span::call(1, 2, "Hi", "Hello")]));
    proxy.cut();
    assert_eq!(Worker::export_to(&intake.url, body.clone()).await, 503);
    proxy.mend();
    eventually("the store", async || Worker::export_to(&intake.url, body.clone()).await == 200)
        .await;
    assert_eq!(database.number(SPANS).await, 1);
}

#[tokio::test]
async fn on_sqlite_a_worker_judges_what_a_killed_intake_had_taken() {
    let judge = ScriptedJudge::approving().await;
    let rules = "[[rules]]\nrubrics = ['faithfulness']\nscope = 'trace'\nidle_seconds = 1\n\
                 [[rules]]\nrubrics = ['conversation_outcome']\nscope = 'session'\nidle_seconds = 1";
    let project = Project::with_config(&format!(
        "keep_spans_hours = 0\n{}{}{rules}",
        judge.config(),
        budget(1.0)
    ));
    let intake = project.intake().await;
    intake
        .export(&[
            Span::search(1, 2, "DOC"),
            Span::call(1, 3, "Hi", "Hello").with("session.id", "s"),
        ])
        .await;
    intake.kill().await;
    let _worker = project.worker().await;
    assert_eq!(column(&project.queues().await.results(2).await, "/score"), json!([1, 1]));
    assert!(judge.log().iter().any(|call| call.prompt().contains(r#"["DOC"]"#)));
}

#[tokio::test]
async fn a_score_does_not_stand_once_late_spans_show_that_the_user_got_no_reply() {
    let rig = Rig::start(TRACE_RULE).await;
    let mut failed = Span::call(1, 3, "Hi", "");
    failed.0["status"] = json!({"code": 2, "message": "timed out"});
    rig.intake.export(&[Span::call(1, 2, "Hi", "A draft")]).await;
    assert_eq!(rig.next_result().await["score"], 1);
    rig.intake.export(&[failed]).await;
    assert_eq!(rig.next_result().await["cause"]["kind"], "no_reply");
    assert_eq!((rig.summary("").await, rig.judge.calls()), (json!([0, null]), 1));
}

#[tokio::test]
async fn a_late_span_decides_whether_a_rubric_applies() {
    const PASSED_OVER: &str = r#"juror_intake_passed_over_total{cause="not_applicable"}"#;
    let rig = Rig::start(&TRACE_RULE.replace("steps", "faithfulness")).await;
    rig.intake.export(&[Span::call(1, 3, "Hi", "Hello")]).await;
    rig.close().await;
    assert_eq!(rig.intake.metric(PASSED_OVER).await + rig.worker.metric(PASSED_OVER).await, 1.0);
    let explained = rig.project.run(&format!("explain {}", Span::trace_id(1))).await.json();
    assert!(explained["possible_causes"][0].as_str().unwrap().contains("not_applicable"));
    rig.intake.export(&[Span::search(1, 2, "DOC")]).await;
    assert_eq!(rig.next_result().await["score"], 1);

    let mut failed = Span::call(2, 2, "Hi", "");
    failed.0["status"] = json!({"code": 2, "message": "timed out"});
    rig.intake.export(&[failed]).await;
    assert_eq!(rig.next_result().await["cause"]["kind"], "no_reply");
    rig.intake.export(&[Span::call(2, 3, "Hi", "Hello")]).await;
    assert_eq!(rig.next_result().await["cause"]["kind"], "not_applicable");
    assert_eq!((rig.summary("").await, rig.judge.calls()), (json!([1, 1.0]), 1));
}

#[tokio::test]
async fn a_gateways_failed_row_gives_a_result_through_the_intake() {
    let rig = Rig::start("[[rules]]\nrubrics = ['relevance']").await;
    let row = json!({"id": "a", "trace_id": "t", "call_type": "completion", "messages": "Hi", "status": "failure"});
    assert_eq!(rig.intake.send("/v1/jobs", &[], Some(row.to_string().into())).await.0, 202);
    assert_eq!(rig.queues.results(1).await[0]["cause"]["kind"], "no_reply");
    assert_eq!(rig.judge.calls(), 0);
}

#[tokio::test]
async fn jobs_without_times_are_turns_of_their_own_sessions_in_the_order_of_their_coming() {
    let rig = Rig::start(SESSION_RULE).await;
    for (session, id) in [("a", 9), ("b", 9), ("a", 1), ("b", 1)] {
        let job = json!({"id": id, "session": session, "input": "Hi", "output": format!("{session}{id}")});
        assert_eq!(rig.intake.send("/v1/jobs", &[], Some(job.to_string().into())).await.0, 202);
    }
    rig.close().await;
    rig.queues.results(2).await;
    for session in ["a", "b"] {
        let job =
            rig.project.run(&format!("results --samples --job {session}")).await.json()["job"]
                .take();
        assert_eq!(
            column(job["turns"].as_array().unwrap(), "/output"),
            json!([format!("{session}9"), format!("{session}1")])
        );
    }
    assert_eq!(rig.project.run("forget 9").await.exits(0).json()["forgotten"], 2);
}

#[tokio::test]
async fn the_last_call_does_not_stand_in_for_another_reply_that_was_cut_or_hidden() {
    let project = Project::with_config(TRACE_RULE);
    let root = |output: &str| {
        let root =
            Span::root(1).with("openinference.span.kind", "CHAIN").with("output.value", output);
        if output.starts_with('{') {
            root.with("output.mime_type", "application/json")
        } else {
            root
        }
    };
    for (output, expected) in [
        (r#"{"answer": "It is on its wa"#, json!([[], ["cut_short"]])),
        ("__REDACTED__", json!([[], ["redacted"]])),
        (r#"{"answer": "SAFE", "sour"#, json!([["SAFE"], []])),
        (r#"{"answer": "On its way", "sources": []}"#, json!([["On its way"], []])),
    ] {
        project
            .write("a.json", export_as_json(&[root(output), Span::call(1, 2, "Where?", "SAFE")]));
        let (jobs, causes) = rules_test(&project, "a.json").await;
        assert_eq!(json!([column(&jobs, "/output"), causes]), expected, "{output}");
    }
}
