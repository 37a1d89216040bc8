//! Input whose sizes multiply, and a broker that is slow.

use std::{io::Write, sync::Arc, time::Duration};

use futures_util::future::join_all;
use juror_tests::{Project, Worker, eventually, jobs};
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    trace::v1::{ResourceSpans, ScopeSpans, Span},
};
use prost::Message;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
};

const JSON: (&str, &str) = ("content-type", "application/json");
const PROTOBUF: (&str, &str) = ("content-type", "application/x-protobuf");
const GZIP: (&str, &str) = ("content-encoding", "gzip");
const RULE: &str = "[[rules]]\nrubrics = ['polite']\n";

#[track_caller]
fn assert_peak_below(pid: u32, mib: u64) {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak = peak.trim().trim_end_matches(" kB").parse::<u64>().unwrap() >> 10;
    assert!(peak < mib, "it took {peak} MiB");
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn pair(key: &str, text: &str) -> Value {
    json!({"key": key, "value": {"stringValue": text}})
}

/// Calls to a model, under a resource with one attribute of a megabyte.
fn export(attribute: &str, calls: usize) -> Value {
    let attributes = [pair("openinference.span.kind", "LLM"), pair("output.value", "Hi")];
    let span = |number| json!({"spanId": format!("{number:016x}"), "attributes": attributes});
    let spans: Vec<_> = (1..=calls).map(span).collect();
    let resource = json!({"attributes": [pair(attribute, &"x".repeat(1 << 20))]});
    json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]})
}

fn encoded(export: &Value) -> Vec<u8> {
    serde_json::from_value::<ExportTraceServiceRequest>(export.clone()).unwrap().encode_to_vec()
}

async fn passed_over(intake: &Worker, cause: &str) -> f64 {
    intake.metric(&format!(r#"juror_intake_passed_over_total{{cause="{cause}"}}"#)).await
}

#[tokio::test]
async fn sixteen_bodies_of_empty_spans_take_little_memory() {
    let intake = Project::with_config(RULE);
    let intake = intake.intake().await;
    let scope = ScopeSpans { spans: vec![Span::default(); 50_000], ..Default::default() };
    let resource = ResourceSpans { scope_spans: vec![scope], ..Default::default() };
    let binary = ExportTraceServiceRequest { resource_spans: vec![resource] }.encode_to_vec();
    let text = json!({"resourceSpans": [{"scopeSpans": [{"spans": vec![json!({}); 50_000]}]}]});
    let bodies = [(PROTOBUF, gzip(&binary)), (JSON, gzip(text.to_string().as_bytes()))];
    let send = async |(kind, body): &(_, Vec<u8>)| {
        intake.send("/v1/traces", &[*kind, GZIP], Some(body.clone())).await.0
    };
    assert_eq!(join_all(bodies.iter().cycle().take(16).map(send)).await, [200; 16]);
    assert_eq!(passed_over(&intake, "not_llm").await, 800_000.0);
    assert_peak_below(intake.pid(), 200);
}

#[tokio::test]
async fn a_large_resource_is_not_copied_to_each_span() {
    let project = Project::with_config(RULE);
    let (intake, export) = (project.intake().await, export("blob", 500));
    for (path, kind, body, status) in [
        ("/v1/traces", PROTOBUF, encoded(&export), 200),
        ("/v1/traces", JSON, export.to_string().into(), 200),
        ("/v1/jobs", JSON, export.to_string().into(), 202),
    ] {
        assert_eq!(intake.send(path, &[kind], Some(body)).await.0, status);
    }
    assert_eq!(project.queues().await.depth("jobs").await, 1500);
    assert_peak_below(intake.pid(), 200);
}

#[tokio::test]
async fn jobs_far_larger_than_their_body_are_sent_as_they_are_made_or_refused_whole() {
    let project = Project::with_config("[[rules]]\nrubrics = ['polite', 'safety', 'relevance']");
    let (intake, queues) = (project.intake().await, project.queues().await);
    let send = async |calls| {
        intake.send("/v1/traces", &[PROTOBUF], Some(encoded(&export("service.name", calls)))).await
    };
    let (status, said) = send(200).await;
    assert!(status == 413 && said.contains("limit of 512 MiB"), "{status} {said}");
    assert_eq!(queues.depth("jobs").await, 0);
    assert_eq!(send(8).await.0, 200);
    let sent = queues.take("jobs", 24).await;
    let ids = [&sent[0], &sent[23]].map(|job| json!([job.json()["id"], job.json()["rubric"]]));
    assert_eq!(
        json!(ids),
        json!([["0000000000000001", "polite"], ["0000000000000008", "relevance"]])
    );
    assert_eq!(queues.depth("jobs").await, 0);
    assert_peak_below(intake.pid(), 200);
}

#[tokio::test]
async fn a_record_with_too_many_values_spoils_only_itself() {
    let project = Project::with_config(RULE);
    let (intake, mut export) = (project.intake().await, export("blob", 2));
    let span = &mut export["resourceSpans"][0]["scopeSpans"][0]["spans"][0];
    span["events"] = vec![json!({"attributes": [{"key": ""}]}); 100_000].into();
    for (kind, body) in [(PROTOBUF, encoded(&export)), (JSON, export.to_string().into())] {
        assert_eq!(intake.send("/v1/traces", &[kind], Some(body)).await.0, 200);
    }
    assert_eq!(passed_over(&intake, "invalid").await, 2.0);
    assert_eq!(project.queues().await.depth("jobs").await, 2);

    let dense = format!(r#"{{"rubric": "polite", "output": [{}0]}}"#, "[[0]],".repeat(600_000));
    let (status, said) = intake.send("/v1/jobs", &[], Some(dense.clone().into())).await;
    assert!(status == 400 && said.contains("line 1: the job has more than the limit"), "{said}");
    assert_peak_below(intake.pid(), 200);
    let fine = json!({"output": "1", "schema": true}).to_string();
    let results =
        project.run_on("score - --rubric output_conformance", &[dense, fine]).await.results();
    assert_eq!(crate::column(&results, "/status"), json!(["error", "scored"]));
}

#[tokio::test]
async fn a_file_gives_the_jobs_of_one_record_as_they_are_needed() {
    let call = json!({"function": {"name": "f", "arguments": "{}"}});
    let asked = [json!({"role": "user", "content": "x".repeat(1 << 20)})];
    let request =
        json!({"messages": asked, "tools": [{"name": "f", "parameters": {"type": "object"}}]});
    let response = json!({"id": "a", "choices": [{"message": {"tool_calls": vec![call; 1000]}}]});
    let project = Project::with_config("[[rules]]\nrubrics = ['polite']");
    project.write("calls.json", json!({"request": request, "response": response}).to_string());
    project.write("spans.json", export("blob", 1000).to_string());
    project.write("rubrics/any.yaml", "name: any\nevaluators: [json-schema]\nschema: {}");
    for words in ["calls.json --rubric output_conformance", "spans.json --rubric any"] {
        let mut child = project.command(&format!("score {words}")).spawn().unwrap();
        let mut results = BufReader::new(child.stdout.take().unwrap()).lines();
        let first: Value =
            serde_json::from_str(&results.next_line().await.unwrap().unwrap()).unwrap();
        assert_eq!(first["status"], "scored");
        // It cannot end before its results are read.
        assert_peak_below(child.id().unwrap(), 400);
    }
}

/// A way to the broker that passes on a kilobyte for each permit.
async fn rationed(url: &str, permits: Arc<Semaphore>) -> String {
    let server = url[url.find("127.0.0.1:").unwrap()..].split('/').next().unwrap().to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = url.replace(&server, &listener.local_addr().unwrap().to_string());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (mut from_client, mut to_client) = client.into_split();
            let (mut from_server, mut to_server) =
                TcpStream::connect(&server).await.unwrap().into_split();
            tokio::spawn(async move { tokio::io::copy(&mut from_server, &mut to_client).await });
            let permits = permits.clone();
            tokio::spawn(async move {
                let mut buffer = [0; 1024];
                while let Ok(length @ 1..) = from_client.read(&mut buffer).await {
                    if length == buffer.len()
                        && let Ok(permit) = permits.acquire().await
                    {
                        permit.forget();
                    }
                    to_server.write_all(&buffer[..length]).await.ok()?;
                }
                Some(())
            });
        }
    });
    url
}

#[tokio::test]
async fn a_slow_broker_gets_a_whole_body_and_other_callers_go_between() {
    let (mut project, permits) = (Project::with_config(""), Arc::new(Semaphore::new(0)));
    let url = rationed(project.broker_url(), permits.clone()).await;
    project.set_env("JUROR_BROKER", &url);
    let (intake, queues) = (project.intake().await, project.queues().await);
    let large = intake.send("/v1/jobs", &[], Some(jobs(0..10_000).join("\n").into()));
    let small = async {
        eventually("the first jobs", async || queues.depth("jobs").await > 0).await;
        let status = intake.send("/v1/jobs", &[], Some(jobs(0..1).concat().into())).await.0;
        (status, queues.depth("jobs").await < 10_000)
    };
    // A fraction of the body gets through in the 8 seconds for which a broker may be silent.
    let broker = async {
        let mut ticks = tokio::time::interval(Duration::from_millis(100));
        for _ in 0..100 {
            ticks.tick().await;
            permits.add_permits(8);
        }
        permits.close();
    };
    let (large, small, ()) = tokio::join!(large, small, broker);
    assert_eq!((large.0, small), (202, (202, true)), "{}", large.1);
    assert_eq!(queues.depth("jobs").await, 10_001);
}
