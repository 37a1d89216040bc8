//! Numbered jobs, sent to any intake until one has taken them.

use std::{ops::Range, time::Duration};

use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::sync::watch;

use super::CUSTOMERS;
use crate::{Span, client, export_as_protobuf};

const JOBS_IN_A_REQUEST: usize = 100;
/// Added to a chat's number, to number the trace of its second turn.
const SECOND_TURN: usize = 100_000_000;

/// With what each adds to `polite`.
pub(super) const RUBRICS: [(&str, &str); 4] = [
    ("whole", ""),
    ("chat", ""),
    ("batched", "judge: batched\n"),
    ("juried", "jury: [first, second]\nescalate_to: strong\n"),
];

/// Of each 53 jobs, which spreads them over the customers.
pub(super) fn rubric_of(job: usize) -> &'static str {
    match job % 53 {
        0 => "whole",
        1 => "batched",
        2..6 => "juried",
        6 => "chat",
        _ => "polite",
    }
}

pub(super) fn right_score(job: usize) -> u8 {
    (!job.is_multiple_of(7)).into()
}

/// `None` for a job of a user who is to be forgotten.
pub(super) fn number_of(job_id: &str) -> Option<usize> {
    match job_id.strip_prefix("job-") {
        Some(number) => number.parse().ok(),
        None => usize::from_str_radix(&job_id[2..], 16).ok(),
    }
}

pub(super) async fn post(
    intakes: &watch::Receiver<Vec<String>>,
    path: &str,
    content_type: &str,
    body: Vec<u8>,
) {
    let client = client();
    loop {
        let url = fastrand::choice(intakes.borrow().clone()).unwrap() + path;
        let request = client.post(url).header("content-type", content_type).body(body.clone());
        match request.timeout(Duration::from_secs(20)).send().await.map(|it| it.status().as_u16()) {
            Ok(200 | 202) => return,
            Ok(503) | Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            Ok(status) => panic!("{path} answered {status}"),
        }
    }
}

/// Never runs ahead of `allowed`.
pub(super) async fn send(
    jobs: usize,
    allowed: watch::Receiver<usize>,
    intakes: watch::Receiver<Vec<String>>,
) {
    let starts = stream::iter((0..jobs).step_by(JOBS_IN_A_REQUEST));
    let sending = starts.for_each_concurrent(4, |start| {
        let (mut allowed, intakes) = (allowed.clone(), &intakes);
        async move {
            allowed.wait_for(|allowed| *allowed > start).await.map(drop).unwrap();
            let Bodies { lines, spans, later_spans } =
                bodies(start..jobs.min(start + JOBS_IN_A_REQUEST));
            let export = async |spans: &[Span]| {
                post(intakes, "/v1/traces", "application/x-protobuf", export_as_protobuf(spans))
                    .await
            };
            export(&spans).await;
            post(intakes, "/v1/jobs", "application/x-ndjson", lines.into()).await;
            export(&later_spans).await;
        }
    });
    sending.await;
}

struct Bodies {
    lines: String,
    spans: Vec<Span>,
    /// The second turns of chats.
    later_spans: Vec<Span>,
}

fn bodies(jobs: Range<usize>) -> Bodies {
    let (mut lines, mut spans, mut later_spans) = (String::new(), Vec::new(), Vec::new());
    for job in jobs {
        let tenant = format!("c{}", job % CUSTOMERS);
        let output = format!("{}Reply {job:08}", "Thank you for asking. ".repeat(20));
        match rubric_of(job) {
            "whole" => spans.extend([
                Span::root(job).with("tenant", &tenant).with("shape", "whole"),
                Span::search(job, 2, "A page."),
                Span::call(job, 3, "A question?", &output),
            ]),
            "chat" => {
                let turn = |trace| {
                    let call = Span::call(trace, 1, "A question?", &output);
                    call.with("tenant", &tenant).with("session.id", &format!("job-{job}"))
                };
                spans.push(turn(job));
                later_spans.push(turn(job + SECOND_TURN));
            }
            rubric => {
                let (id, tags) = (format!("job-{job}"), json!({"tenant": tenant}));
                lines += &format!(
                    "{}\n",
                    json!({"id": id, "rubric": rubric, "output": output, "tags": tags})
                );
            }
        }
    }
    Bodies { lines, spans, later_spans }
}
