//! `POST /v1/scores`, which takes users' feedback and other scores from outside.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use juror_base::model::OutsideScore;
use juror_core::{Redactor, size};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Intake, JSON, Refusal, bad_request, body, finished, unavailable};

const MOST_SCORES: usize = 10_000;
/// A score has four values, and this leaves room for fields that are passed over.
const MOST_VALUES: usize = 40 * MOST_SCORES;
/// A response names at most this many of the mistakes.
const MISTAKES_NAMED: usize = 20;
/// An intake is ready before it has opened the store, which usually takes a moment.
const WAIT_FOR_THE_STORE: Duration = Duration::from_secs(10);

/// What a body gives.
#[derive(Default)]
struct Read {
    scores: Vec<OutsideScore>,
    mistakes: Vec<String>,
}

/// Stores the valid scores of a request. If any is not valid, the answer is a 400 that says which.
pub(super) async fn post(
    State(intake): State<Arc<Intake>>,
    request: Request,
) -> Result<Response, Refusal> {
    // The work has a task of its own, so that a client that hangs up cannot stop it halfway.
    let Read { scores, mut mistakes } =
        finished(intake.requests.spawn(take(intake.clone(), request))).await?;
    let mut answer = json!({"accepted": scores.len()});
    let mut status = StatusCode::ACCEPTED;
    if let Some(first) = mistakes.first() {
        status = StatusCode::BAD_REQUEST;
        answer["message"] = match scores.len() {
            0 => first.clone().into(),
            _ => format!("{first}; the valid scores are stored").into(),
        };
        answer["invalid"] = mistakes.len().into();
        mistakes.truncate(MISTAKES_NAMED);
        answer["errors"] = mistakes.into();
    }
    Ok((status, [(header::CONTENT_TYPE, JSON)], answer.to_string()).into_response())
}

async fn take(intake: Arc<Intake>, request: Request) -> Result<Read, Refusal> {
    let (body, guard) = body::receive(request, &intake.limits).await?;
    let routing = intake.routing.borrow().clone();
    let bytes = body.len();
    let mut read =
        guard.parse(bytes, move |_: &mut body::Meter| read(&body, routing.redactor())).await?;
    if !intake.keeps_samples {
        read.scores.iter_mut().for_each(|score| score.reason = None);
    }
    if !read.scores.is_empty() {
        let mut is_open = intake.store_is_open.clone();
        if !timeout(WAIT_FOR_THE_STORE, is_open.wait_for(|it| *it)).await.is_ok_and(|it| it.is_ok())
        {
            return Err(unavailable("the store is out of reach"));
        }
        for score in &mut read.scores {
            if let Some(id) = score.id_as_sent.take()
                && intake.feedback.knows_the_job(&id).await.map_err(unavailable)?
            {
                score.id = id;
            }
        }
        intake.feedback.put(&read.scores).await.map_err(unavailable)?;
    }
    Ok(read)
}

/// Reads one score, a list of them, or one on each line.
fn read(body: &[u8], redactor: &Redactor) -> Result<Read, Refusal> {
    let too_many = || {
        Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("send at most {MOST_SCORES} scores at a time"),
        )
    };
    if size::has_more_values(body, MOST_VALUES) {
        return Err(too_many());
    }
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let mut sent = Vec::new();
    for value in serde_json::Deserializer::from_slice(body).into_iter() {
        match value.map_err(|error| bad_request(format!("the body is not JSON: {error}")))? {
            Value::Array(several) => sent.extend(several),
            one => sent.push(one),
        }
    }
    if sent.len() > MOST_SCORES {
        return Err(too_many());
    }
    if body.trim_ascii().is_empty() {
        return Err(bad_request("the body is empty; send `id`, `name` and `score` as JSON"));
    }
    let mut read = Read::default();
    for (number, item) in (1..).zip(&sent) {
        match OutsideScore::read(item, redactor) {
            Ok(score) => read.scores.push(score),
            Err(why) => read.mistakes.push(format!("score {number}: {why}")),
        }
    }
    Ok(read)
}
