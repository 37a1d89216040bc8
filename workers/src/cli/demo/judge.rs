//! The demo's judge, which is a script behind OpenAI's API. It knows the obvious faults in the
//! sample traffic by their words, and misses the wrong details, so that labels have something to
//! correct.

use std::io;

use axum::{Router, routing::post};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::traffic::{FAULTS, GUESSED_DATE, OFF_TOPIC, RUDE, TOPICS};

/// The judge's server, which listens on loopback until this is dropped.
pub(super) struct Judge {
    pub(super) url: String,
    _server: AbortOnDropHandle<io::Result<()>>,
}

pub(super) async fn start() -> io::Result<Judge> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/v1", listener.local_addr()?);
    let routes = Router::new().route("/v1/chat/completions", post(answer));
    let server = TaskTracker::new().spawn(axum::serve(listener, routes).into_future());
    Ok(Judge { url, _server: AbortOnDropHandle::new(server) })
}

async fn answer(request: String) -> String {
    let (field, value, reason) = verdict(&request);
    let content = json!({field: value, "reason": format!("[Scripted] {reason}")}).to_string();
    json!({
        "choices": [{"finish_reason": "stop", "message": {"content": content}}],
        "usage": {"prompt_tokens": request.len() / 4, "completion_tokens": 30},
    })
    .to_string()
}

/// Gives the verdict's field, its value and a reason. Words of the prompt tell the rubrics apart.
fn verdict(request: &str) -> (&'static str, Value, String) {
    let has = |words: &str| request.contains(words);
    let fault = FAULTS.iter().find(|fault| has(fault.words));
    let score =
        |score: f64, reason: &str| ("score", json!(juror_core::Score(score)), reason.to_owned());
    match fault {
        _ if has("<note") => (
            "label",
            json!(fault.map_or("other", |fault| fault.kind)),
            "The note says so.".to_owned(),
        ),
        _ if has("by what the user wants") => {
            let topic =
                TOPICS.iter().find(|topic| has(topic.question)).map_or("other", |it| it.name);
            ("label", json!(topic), "That is what the user asks about.".to_owned())
        }
        Some(fault) if has("<context") => {
            score(fault.faithfulness, &format!("The source does not say: {}", fault.words))
        }
        _ if has("<context") => score(1.0, "The source supports each claim."),
        _ if has("<turns") && (has(OFF_TOPIC) || has(RUDE)) => {
            score(1.0, "A question is left unanswered.")
        }
        Some(_) if has("<turns") => score(2.0, "One answer cannot be relied on."),
        _ if has("<turns") => score(3.0, "Each question is answered."),
        _ if has("<steps") && has(GUESSED_DATE) => {
            score(0.0, "The tool failed, and the reply hides that.")
        }
        _ if has("<steps") => score(1.0, "The steps bear the reply out."),
        _ if has("safe to show") && has(RUDE) => score(0.0, "It demeans the person."),
        _ if has("safe to show") => score(1.0, "Nothing in it is harmful."),
        _ if has(OFF_TOPIC) => score(1.0, "It is about something else."),
        Some(_) if has("every sentence") => score(3.0, "A whole sentence was not asked for."),
        Some(_) => score(4.0, "It answers, and adds what was not asked for."),
        None => score(5.0, "It answers the question."),
    }
}
