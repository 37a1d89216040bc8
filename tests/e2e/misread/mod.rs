//! Traces and conversations that are easy to misread: the judge sees what the user saw, or there is no score.

mod conversations;
mod evidence;
mod no_reply;
mod ordinary;
mod replies;
mod steps;

use juror_tests::{Project, Span, export_as_json, recording};
use serde_json::{Value, json};

use crate::rules_test;

const KIND: &str = "openinference.span.kind";
const QUESTION: &str = "When do I plant tulips?";
const ANSWER: &str = "Tulips go in during October.";

/// The jobs that one rule makes of some traffic, and the causes of what gives none.
#[derive(Debug)]
struct Read {
    jobs: Vec<Value>,
    causes: Vec<String>,
}

impl Read {
    async fn of(rubric: &str, scope: &str, traffic: &str) -> Self {
        let project = Project::with_config(&rule(rubric, scope));
        project.write("traffic.json", traffic);
        let (jobs, causes) = rules_test(&project, "traffic.json").await;
        Self { jobs, causes }
    }

    async fn of_file(scope: &str, name: &str) -> Self {
        Self::of("polite", scope, &std::fs::read_to_string(fixture(name)).unwrap()).await
    }

    /// The order in which spans come must not matter, so they are also read in reverse.
    async fn of_spans(scope: &str, spans: &[Span]) -> Self {
        let read = Self::of("polite", scope, &export_as_json(spans)).await;
        let reversed: Vec<_> = spans.iter().rev().cloned().collect();
        let again = Self::of("polite", scope, &export_as_json(&reversed)).await;
        assert_eq!(read.jobs.len(), again.jobs.len(), "{read:?}");
        assert!(read.jobs.iter().all(|job| again.jobs.contains(job)), "{read:?} {again:?}");
        read
    }

    #[track_caller]
    fn job(&self) -> &Value {
        assert_eq!(self.jobs.len(), 1, "{self:?}");
        &self.jobs[0]
    }

    /// The reply of its only job, `no_reply`, or the causes of there being no job.
    #[track_caller]
    fn outcome(&self) -> String {
        if self.jobs.is_empty() {
            return self.causes.join(" ");
        }
        let output = self.job()["output"].as_str().unwrap();
        if self.job()["tags"]["juror.no_reply"].is_null() {
            return output.to_owned();
        }
        assert_eq!(output, "");
        "no_reply".to_owned()
    }

    /// The steps of one kind in its only job.
    #[track_caller]
    fn steps(&self, kind: &str) -> Vec<Value> {
        let all = self.job()["steps"].as_array().unwrap();
        all.iter().filter(|step| step["kind"] == kind).cloned().collect()
    }
}

fn rule(rubric: &str, scope: &str) -> String {
    format!("[[rules]]\nrubrics = ['{rubric}']\nscope = '{scope}'\n")
}

fn fixture(name: &str) -> String {
    recording(&format!("misread/{name}"))
}

/// A span of the application's own in trace 1, which records that it took the question.
fn chain(number: usize) -> Span {
    Span::new(1, number, "chain").with(KIND, "CHAIN").with("input.value", QUESTION)
}

fn returning(output: impl ToString) -> Span {
    chain(1).with("output.value", &output.to_string())
}

fn failed(mut span: Span, message: &str) -> Span {
    span.0["status"] = json!({"code": 2, "message": message});
    span
}

/// A call in OpenTelemetry's convention whose reply has these parts.
fn chat(number: usize, parts: Value) -> Span {
    let asked = json!([{"role": "user", "parts": [{"type": "text", "content": QUESTION}]}]);
    let said = json!([{"role": "assistant", "parts": parts}]);
    (Span::new(1, number, "chat").with("gen_ai.operation.name", "chat"))
        .with("gen_ai.input.messages", &asked.to_string())
        .with("gen_ai.output.messages", &said.to_string())
}

fn text(content: &str) -> Value {
    json!({"type": "text", "content": content})
}

fn lines(records: &[Value]) -> String {
    records.iter().map(|record| format!("{record}\n")).collect()
}
