//! Scores on their way to Langfuse, against a server that answers as its source does.

use std::time::Duration;

use juror_tests::{Call, Project, Reply, ScriptedJudge, Worker, budget};
use serde_json::{Value, json};

use crate::column;

const INGESTION: &str = "/api/public/ingestion";

fn events(call: &Call) -> &[Value] {
    call.body["batch"].as_array().unwrap()
}

/// A 207, with each score's status by its trace.
fn answer(call: &Call, status: impl Fn(&str) -> u16) -> Reply {
    let item = |event: &Value| json!({"id": event["id"], "status": status(event["body"]["traceId"].as_str().unwrap())});
    let (successes, errors): (Vec<_>, Vec<_>) =
        events(call).iter().map(item).partition(|item| item["status"] == 201);
    Reply::raw(207, json!({"successes": successes, "errors": errors}).to_string())
}

/// A job that needs no judge, of the trace `t` and its number.
fn traced(number: usize) -> Value {
    json!({
        "id": format!("job-{number}"), "rubric": "output_conformance", "output": "1", "schema": {},
        "timestamp": "2026-12-01T23:59:59.5Z",
        "tags": {"trace_id": format!("t{number}"), "span_id": "s", "environment": "Production"},
    })
}

/// Sends the jobs, and waits for their results, which never wait for Langfuse.
async fn score(langfuse: &ScriptedJudge, jobs: Vec<Value>) -> (Worker, Vec<Value>, Project) {
    let config = format!("{}[langfuse]\nbase_url = '{}'", budget(1.0), langfuse.url());
    let mut project = Project::empty();
    project.configure(&config.replace("/v1", ""));
    project.run("work").await.exits(2).says("LANGFUSE_PUBLIC_KEY");
    project.set_env("LANGFUSE_PUBLIC_KEY", "pk");
    project.set_env("LANGFUSE_SECRET_KEY", "sk");
    let (worker, queues) = (project.worker().await, project.queues().await);
    langfuse.withhold();
    queues.publish(jobs.iter().map(Value::to_string)).await;
    let results = queues.results(jobs.len()).await;
    langfuse.release();
    (worker, results, project)
}

async fn counts(worker: &Worker, outcomes: &[(&str, f64)]) {
    let series = |outcome| format!(r#"juror_langfuse_scores_total{{outcome="{outcome}"}}"#);
    for (outcome, scores) in outcomes {
        worker.reaches(&series(outcome), *scores).await;
    }
    for (outcome, scores) in outcomes {
        assert_eq!(worker.metric(&series(outcome)).await, *scores, "{outcome}");
    }
}

#[tokio::test]
async fn a_score_has_its_samples_time_and_is_the_same_after_a_retry_after() {
    let langfuse = ScriptedJudge::start(|call| match call.number {
        0 => Reply::raw(429, "{}").header("retry-after", "3"),
        _ => answer(call, |_| 201),
    })
    .await;
    let untraced = json!({"rubric": "output_conformance", "output": "1", "schema": {}});
    let (worker, results, _project) = score(&langfuse, vec![traced(0), untraced]).await;
    counts(&worker, &[("sent", 1.0), ("retried", 1.0), ("no_trace", 1.0)]).await;

    let [first, second] = &langfuse.log()[..] else { panic!("two calls") };
    assert!(second.at - first.at >= Duration::from_secs(3) && first.body == second.body);
    assert_eq!(
        (&*first.path, &first.headers["authorization"]),
        (INGESTION, &"Basic cGs6c2s=".parse().unwrap())
    );
    let event = &events(first)[0];
    assert_eq!([&event["type"], &event["timestamp"]], ["score-create", "2026-12-01T23:59:59.5Z"]);
    let id = &results.iter().find(|result| result["job_id"] == "job-0").unwrap()["id"];
    let fields = ["id", "traceId", "observationId", "name", "value", "dataType", "environment"];
    assert_eq!(
        json!(fields.map(|name| &event["body"][name])),
        json!([id, "t0", "s", "output_conformance", 1, "BOOLEAN", "production"])
    );
}

#[tokio::test]
async fn scores_go_in_batches_and_each_ends_by_its_own_status() {
    let failed = std::sync::Once::new();
    let langfuse = ScriptedJudge::start(move |call| {
        answer(call, |trace| match trace {
            "t7" => 400,
            "t8" if !failed.is_completed() => {
                failed.call_once(|| ());
                500
            }
            _ => 201,
        })
    })
    .await;
    let (worker, _, _project) = score(&langfuse, (0..400).map(traced).collect()).await;
    counts(&worker, &[("sent", 399.0), ("refused", 1.0), ("retried", 1.0)]).await;
    let sizes: Vec<_> = langfuse.log().iter().map(|call| events(call).len()).collect();
    assert!(sizes.iter().sum::<usize>() == 401 && sizes.len() <= 8, "{sizes:?}");
}

#[tokio::test]
async fn a_batch_keeps_to_the_size_limit_and_is_split_where_a_proxy_has_a_lower_one() {
    let langfuse = ScriptedJudge::start(|call| match call.body.to_string().len() {
        250_000.. => Reply::raw(413, "Too large"),
        _ => answer(call, |_| 201),
    })
    .await;
    let padded = |(number, bytes)| {
        let mut job = traced(number);
        job["tags"]["span_id"] = json!("s".repeat(bytes));
        job
    };
    let sizes = [100_000; 20].into_iter().chain([300_000, 1_100_000]);
    let (worker, _, _project) = score(&langfuse, sizes.enumerate().map(padded).collect()).await;
    counts(&worker, &[("sent", 20.0), ("refused", 2.0)]).await;
    assert!(langfuse.log().iter().all(|call| call.body.to_string().len() <= 1_000_000));
}

#[tokio::test]
async fn a_langfuse_without_the_ingestion_route_gets_lists_of_scores() {
    let langfuse = ScriptedJudge::start(|call| match (&*call.path, call.body.as_array()) {
        ("/api/public/scores", Some(scores)) => {
            let rejected = crate::count(scores, "/traceId", "t1");
            let counts = json!({"accepted": scores.len() - rejected, "rejected": rejected});
            Reply::raw(if rejected > 0 { 207 } else { 202 }, counts.to_string())
        }
        _ => Reply::raw(404, "Not found"),
    })
    .await;
    let (worker, _, _project) = score(&langfuse, (0..3).map(traced).collect()).await;
    counts(&worker, &[("sent", 2.0), ("refused", 1.0)]).await;
    let lists = langfuse.log().split_off(1);
    let scores: Vec<_> = lists.iter().flat_map(|it| it.body.as_array().unwrap().clone()).collect();
    assert_eq!(column(&scores, "/timestamp"), json!(vec!["2026-12-01T23:59:59.5Z"; 3]));
}

#[tokio::test]
async fn each_revision_has_a_later_event_on_its_samples_day() {
    let langfuse = ScriptedJudge::start(|call| answer(call, |_| 201)).await;
    let revision = |spans: usize, sampled_at: &str| {
        let mut job = traced(spans);
        job["tags"]["juror.spans"] = json!(spans.to_string());
        job["timestamp"] = json!(sampled_at);
        job
    };
    // The last span to come may be the first that began.
    let late = "2026-12-01T23:59:59.999Z";
    let jobs = vec![revision(1, late), revision(2, late), revision(3, "2026-12-01T23:59:00Z")];
    let (worker, _, _project) = score(&langfuse, jobs).await;
    counts(&worker, &[("sent", 3.0)]).await;
    let mut events = Vec::from_iter(langfuse.log().iter().flat_map(|it| events(it).to_vec()));
    events.sort_by_key(|event| event["body"]["traceId"].to_string());
    let time = |event: &Value| event["timestamp"].as_str().unwrap().parse().unwrap();
    let times: Vec<jiff::Timestamp> = events.iter().map(time).collect();
    assert!(times.is_sorted_by(|earlier, later| earlier < later), "{times:?}");
    assert!(times.iter().all(|time| time.to_string().starts_with("2026-12-01T")), "{times:?}");
}
