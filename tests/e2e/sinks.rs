//! Webhooks, Slack, OTLP events and Phoenix.

use std::{
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use juror_tests::{
    Project, Receiver, Reply, ScriptedJudge, Span, Worker, budget, eventually, export_as_protobuf,
    jobs,
};
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use prost::Message;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{column, count};

const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

/// Odd jobs score 1, and job 4 gets no verdict.
async fn project(sinks: &str) -> (Project, ScriptedJudge) {
    let judge = ScriptedJudge::start(|call| match call.job() {
        4 => Reply::error(413, json!({})),
        job => call.says(&json!({"score": job % 2, "reason": "<!channel> & *all*"}).to_string()),
    });
    let judge = judge.await;
    (Project::with_config(&format!("{}{}{sinks}", judge.config(), budget(1.0))), judge)
}

async fn counts(worker: &Worker, sink: &str, outcome: &str, count: f64) {
    let series = format!(
        r#"juror_sink_messages_total{{outcome="{outcome}",sink="{sink}",topic="results"}}"#
    );
    worker.reaches(&series, count).await;
}

#[tokio::test]
async fn a_sink_that_is_down_slows_neither_scoring_nor_another_sink_and_loses_nothing() {
    let is_up = Arc::new(AtomicBool::new(false));
    let up = is_up.clone();
    let hook =
        Receiver::start(move |_| (if up.load(SeqCst) { 200 } else { 503 }, String::new())).await;
    let slack = Receiver::taking_all().await;
    let low = "on = ['results']\nrubrics = ['polite']\nmax_score = 0";
    let (project, _judge) = project(&format!(
        "{}on = ['results', 'alarms']{}{low}",
        hook.sink("webhook"),
        slack.sink("slack")
    ))
    .await;
    let (worker, queues) = (project.worker().await, project.queues().await);
    let other = json!({"rubric": "output_conformance", "output": "1", "schema": false}).to_string();
    queues.publish(jobs(0..5).into_iter().chain([other])).await;
    let results = queues.results(6).await;
    let texts = Vec::from_iter(slack.taken(2).await.iter().map(|it| it.json()));
    assert!(texts[0]["text"].as_str().unwrap().ends_with("&lt;!channel&gt; &amp; *all*"));
    assert_eq!(count(&texts, "/mrkdwn", false), 2);
    eventually("the status", async || {
        project.run("status").await.stdout.contains("answered HTTP 503")
    })
    .await;

    worker.kill().await;
    is_up.store(true, SeqCst);
    let _worker = project.worker().await;
    let bodies = Vec::from_iter(hook.taken(6).await.iter().map(|it| it.json()));
    for result in results {
        let body = json!({"type": "result", "timestamp": result["finished_at"], "data": result});
        assert!(bodies.contains(&body), "{body}");
    }
}

async fn status_says(project: &Project, words: &str) {
    eventually(words, async || project.run("status").await.stdout.contains(words)).await;
}

/// A job that needs no judge.
fn free_job(id: String) -> String {
    json!({"id": id, "rubric": "output_conformance", "output": "1", "schema": {}}).to_string()
}

#[tokio::test]
async fn a_webhook_that_fails_some_results_gets_the_rest_at_once_and_those_later() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = is_mended.clone();
    let hook = Receiver::start(move |request| {
        let id = request.json()["data"]["job_id"].as_str().unwrap().to_owned();
        let status = if mended.load(SeqCst) { 200 } else { id[..3].parse().unwrap() };
        (status, String::new())
    });
    let hook = hook.await;
    let (project, _judge) = project(&(hook.sink("webhook") + "on = ['results']")).await;
    let (worker, queues) = (project.worker().await, project.queues().await);
    // More of them fail than the sink has in hand at once.
    let statuses = [500, 200, 400, 200, 503, 200].into_iter().cycle().take(180);
    queues.publish(statuses.zip(0..).map(|(status, n)| free_job(format!("{status}-{n}")))).await;
    hook.taken(90).await;
    status_says(&project, "The service behind the queue `sink.webhook.results` answered").await;

    is_mended.store(true, SeqCst);
    counts(&worker, "webhook", "sent", 180.0).await;
    let mut ids = Vec::from_iter(hook.data(180).await.iter().map(|it| it["job_id"].to_string()));
    ids.sort();
    ids.dedup();
    assert_eq!(ids.len(), 180);
}

#[tokio::test]
async fn an_alarm_that_fails_lets_others_pass_and_still_comes_before_its_resolution() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = is_mended.clone();
    let hook = Receiver::start(move |request| {
        let alarm = &request.json()["data"];
        let fails = alarm["id"] == "first" && alarm["state"] == "firing" && !mended.load(SeqCst);
        (if fails { 400 } else { 200 }, String::new())
    });
    let hook = hook.await;
    let (project, _judge) = project(&hook.sink("webhook")).await;
    let (_worker, queues) = (project.worker().await, project.queues().await);
    let notice = |id: &str, state: &str| {
        let time = "2026-12-01T00:00:00Z";
        json!({
            "id": id, "state": state, "kind": "failing", "subject": id, "since": time,
            "raised_at": time, "summary": "", "advice": "", "message": "",
        })
    };
    let notices =
        [notice("first", "firing"), notice("first", "resolved"), notice("other", "firing")];
    queues.publish_to("sink.webhook.alarms", notices.map(|it| it.to_string())).await;
    assert_eq!(hook.data(1).await[0]["id"], "other");
    is_mended.store(true, SeqCst);
    // The sink's own failure may have raised an alarm meanwhile.
    let of_first =
        async || Vec::from_iter(hook.data(0).await.into_iter().filter(|it| it["id"] == "first"));
    eventually("both notices", async || of_first().await.len() >= 2).await;
    assert_eq!(column(&of_first().await, "/state"), json!(["firing", "resolved"]));
}

#[tokio::test]
async fn a_webhook_that_is_gone_is_sent_no_more_and_its_messages_are_kept() {
    let requests = Arc::new(AtomicUsize::new(0));
    let counted = requests.clone();
    let hook = Receiver::start(move |_| {
        (if counted.fetch_add(1, SeqCst) == 0 { 410 } else { 200 }, String::new())
    });
    let hook = hook.await;
    let (project, _judge) = project(&(hook.sink("webhook") + "on = ['results']")).await;
    let (worker, queues) = (project.worker().await, project.queues().await);
    queues.publish(jobs(0..1)).await;
    status_says(&project, "answered HTTP 410").await;
    queues.publish(jobs(1..2)).await;
    eventually("both to wait", async || {
        assert_eq!(requests.load(SeqCst), 1);
        queues.depth("sink.webhook.results").await == 2
    })
    .await;
    worker.stop().await;
    let _worker = project.worker().await;
    hook.taken(2).await;
}

#[tokio::test]
async fn a_collector_gets_again_only_what_otlp_says_to_retry_and_a_drop_shows() {
    let requests = Arc::new(AtomicUsize::new(0));
    let counted = requests.clone();
    let collector = Receiver::start(move |_| {
        let status = [503, 200, 500, 401].get(counted.fetch_add(1, SeqCst)).copied();
        (status.unwrap_or(200), String::new())
    });
    let collector = collector.await;
    let (project, _judge) = project(&collector.sink("otlp")).await;
    let (worker, queues) = (project.worker().await, project.queues().await);
    for (job, outcome, total) in [(0, "sent", 1.0), (1, "refused", 1.0), (2, "refused", 2.0)] {
        queues.publish(jobs(job..job + 1)).await;
        eventually("its request", async || requests.load(SeqCst) >= job + 2).await;
        counts(&worker, "otlp", outcome, total).await;
    }
    status_says(&project, "answered HTTP 401, and Juror has dropped 2 messages").await;
    assert_eq!(requests.load(SeqCst), 4);
}

#[tokio::test]
async fn results_become_evaluation_events_on_their_spans() {
    let collector = Receiver::taking_all().await;
    let (mut project, _judge) = project(&(collector.sink("otlp") + "secret_env = 'KEY'")).await;
    project.run("work").await.exits(2).says("the sink `otlp` needs KEY to be set");
    project.set_env("KEY", "token");
    let (worker, trace) = (project.worker().await, Span::trace_id(1));
    let tags = format!(r#"{{"tags": {{"trace_id": "{trace}", "span_id": "00000000000000ff"}},"#);
    project.queues().await.publish(jobs(3..5).iter().map(|job| job.replacen('{', &tags, 1))).await;
    counts(&worker, "otlp", "sent", 2.0).await;

    let mut events = Vec::new();
    for request in collector.taken(1).await {
        assert_eq!(
            (&*request.path, &request.headers["authorization"]),
            ("/v1/logs", &"Bearer token".parse().unwrap())
        );
        let logs = json!(ExportLogsServiceRequest::decode(request.body).unwrap());
        events.extend(
            logs["resourceLogs"][0]["scopeLogs"][0]["logRecords"].as_array().unwrap().clone(),
        );
    }
    let value = |event: &Value, key: &str| {
        let found = event["attributes"].as_array().unwrap().iter().find(|it| it["key"] == key);
        found.map_or(Value::Null, |it| it["value"].clone())
    };
    events.sort_by_key(|event| value(event, "juror.job.id").to_string());
    for (event, score, error) in [
        (&events[0], json!({"doubleValue": 1.0}), json!(null)),
        (&events[1], json!(null), json!({"stringValue": "judge_rejected"})),
    ] {
        let place = [&event["eventName"], &event["traceId"], &event["spanId"]];
        assert_eq!(place, ["gen_ai.evaluation.result", &trace, "00000000000000ff"]);
        let keys = ["gen_ai.evaluation.name", "gen_ai.evaluation.score.value", "error.type"];
        assert_eq!(
            keys.map(|key| value(event, key)),
            [json!({"stringValue": "polite"}), score, error]
        );
    }
}

#[tokio::test]
async fn a_backfill_reaches_the_sink_that_it_names() {
    let hook = Receiver::taking_all().await;
    let (project, _judge) = project(&(hook.sink("webhook") + "on = ['results']")).await;
    project.score(&jobs(0..3)).await.exits(0);
    project.publish("Kind?").await;
    let backfill = "backfill polite@2 --since 1h --max-usd 1 --sink";
    project.run(&format!("{backfill} other")).await.exits(2).says("no sink `other`");
    assert_eq!(project.run(&format!("{backfill} webhook")).await.exits(0).json()["sent"], 3);
    let _worker = project.worker().await;
    assert_eq!(column(&hook.data(3).await, "/rubric/version"), json!([2, 2, 2]));
    assert_eq!(project.queues().await.depth("results").await, 0);
}

fn python(script: &str) -> Command {
    let mut python =
        Command::new(std::env::var("JUROR_TEST_PYTHON").expect("run `make test-sinks`"));
    python
        .arg(format!("{}/sinks/{script}", env!("CARGO_MANIFEST_DIR")))
        .env_clear()
        .kill_on_drop(true);
    python
}

#[tokio::test]
async fn a_webhook_is_signed_over_its_id_its_time_and_its_body() {
    let (hook, request) = signed_request().await;
    let header = |name: &str| request.headers[name].to_str().unwrap().to_owned();
    let signed = format!("{}.{}.", header("webhook-id"), header("webhook-timestamp"));
    assert_eq!(
        header("webhook-id"),
        format!("{}-scored", hook.data(1).await[0]["id"].as_str().unwrap())
    );
    let key = BASE64_STANDARD.decode(&SECRET["whsec_".len()..]).unwrap();
    let mac = Hmac::<sha2::Sha256>::new_from_slice(&key)
        .unwrap()
        .chain_update(signed)
        .chain_update(&request.body);
    assert_eq!(
        header("webhook-signature"),
        format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
    );
}

async fn signed_request() -> (Receiver, juror_tests::Received) {
    let hook = Receiver::taking_all().await;
    let (mut project, _judge) =
        project(&(hook.sink("webhook") + "on = ['results']\nsecret_env = 'HOOK'")).await;
    project.set_env("HOOK", "not base64!");
    assert!(!project.run("work").await.exits(2).says("in base64").stderr.contains("not base64!"));
    project.set_env("HOOK", SECRET);
    let _worker = project.worker().await;
    project.queues().await.publish(jobs(0..1)).await;
    let request = hook.taken(1).await.remove(0);
    (hook, request)
}

#[tokio::test]
#[ignore = "needs Python packages: run `make test-sinks`"]
async fn the_standard_webhooks_library_accepts_the_signature() {
    let (_, request) = signed_request().await;
    let header = |name: &str| request.headers[name].to_str().unwrap();
    let [id, time, signature] =
        ["webhook-id", "webhook-timestamp", "webhook-signature"].map(header);
    let body = str::from_utf8(&request.body).unwrap();
    for (body, is_right) in [(body, true), (&body.replace("polite", "rude"), false)] {
        let mut verify = python("verify.py");
        verify.args([SECRET, id, time, signature, body]).stderr(Stdio::null());
        assert_eq!(verify.status().await.unwrap().success(), is_right);
    }
}

#[tokio::test]
#[ignore = "needs Python packages: run `make test-sinks`"]
async fn real_phoenix_shows_scores_on_spans_traces_and_sessions_even_those_that_come_first() {
    let (folder, port) =
        (tempfile::tempdir().unwrap(), juror_tests::closed_port().local_addr().unwrap().port());
    let _phoenix =
        python("phoenix_server.py").arg(port.to_string()).arg(folder.path()).spawn().unwrap();
    let (url, judge) = (format!("http://127.0.0.1:{port}"), ScriptedJudge::approving().await);
    let rule =
        |scope| format!("[[rules]]\nrubrics = ['polite']\nscope = '{scope}'\nidle_seconds = 0.2\n");
    let project = Project::with_config(&format!(
        "{}{}{}[[sinks]]\nname = 'phoenix'\nkind = 'phoenix'\nurl = '{url}'",
        judge.config(),
        budget(1.0),
        ["span", "trace", "session"].map(rule).concat()
    ));
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    eventually("Phoenix", async || client.get(format!("{url}/healthz")).send().await.is_ok()).await;
    let (worker, intake) = (project.worker().await, project.intake().await);
    let call = Span::call(1, 2, "Hello", "Hi").with("session.id", "chat");
    let spans = [Span::root(1).with("session.id", "chat"), call.clone()];
    intake.export(&spans).await;
    counts(&worker, "phoenix", "retried", 3.0).await;
    assert_eq!(Worker::export_to(&url, export_as_protobuf(&spans)).await, 200);
    counts(&worker, "phoenix", "sent", 3.0).await;

    let span = call.0["spanId"].as_str().unwrap();
    for (scope, id) in [("span", span), ("trace", &Span::trace_id(1)), ("session", "chat")] {
        let route = format!("{url}/v1/projects/default/{scope}_annotations?{scope}_ids={id}");
        let found: Value =
            client.get(route).send().await.unwrap().text().await.unwrap().parse().unwrap();
        let [annotation] = &found["data"].as_array().unwrap()[..] else { panic!("{found}") };
        let shown = [
            "/name",
            "/annotator_kind",
            "/result/score",
            "/result/explanation",
            "/metadata/rubric_version",
        ];
        assert_eq!(
            json!(shown.map(|at| annotation.pointer(at))),
            json!(["polite", "LLM", 1.0, "As scripted.", 1])
        );
    }
}

#[tokio::test]
async fn a_sink_that_fails_and_one_that_drops_each_raise_an_alarm() {
    let down = Receiver::start(|_| (503, String::new())).await;
    let refusing = Receiver::start(|_| (400, String::new())).await;
    let pager = Receiver::taking_all().await;
    let failing = [down.sink("slack"), refusing.sink("otlp")].map(|it| it + "on = ['results']");
    let (project, _judge) = project(&(failing.concat() + &pager.sink("webhook"))).await;
    let (worker, queues) = (project.worker().await, project.queues().await);
    queues.publish(jobs(0..1)).await;
    let alarms = pager.data(2).await;
    for (queue, words) in [("sink.slack.results", "HTTP 503"), ("sink.otlp.results", "dropped")] {
        let alarm = alarms.iter().find(|alarm| alarm["subject"] == queue).unwrap();
        assert!(alarm["summary"].as_str().unwrap().contains(words), "{alarm}");
        worker.reaches(&format!(r#"juror_alarm{{kind="failing",subject="{queue}"}}"#), 1.0).await;
        status_says(&project, queue).await;
    }
}
