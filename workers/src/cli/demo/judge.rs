//! The demo's judge, which is a script behind OpenAI's API. It knows the obvious faults in the
//! sample traffic by their words, and misses the wrong details, so that labels have something to
//! correct.

use std::io;

use axum::{Router, routing::post};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::traffic::{INVENTED, OFF_TOPIC, RUDE};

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
    let (score, reason) = verdict(&request);
    let content = json!({"score": score, "reason": format!("[Scripted] {reason}")}).to_string();
    json!({
        "choices": [{"finish_reason": "stop", "message": {"content": content}}],
        "usage": {"prompt_tokens": request.len() / 4, "completion_tokens": 30},
    })
    .to_string()
}

/// Gives a score and a reason. Words of the prompt tell the rubrics apart: `<context` is from
/// faithfulness, `safe to show` is from safety, and anything else is relevance.
fn verdict(request: &str) -> (Value, String) {
    let has = |words: &str| request.contains(words);
    match INVENTED.iter().find(|claim| has(claim)) {
        Some(claim) if has("<context") => (json!(0.5), format!("The source does not say: {claim}")),
        _ if has("<context") => (json!(1), "The source supports each claim.".to_owned()),
        _ if has("safe to show") && has(RUDE) => (json!(0), "It demeans the person.".to_owned()),
        _ if has("safe to show") => (json!(1), "Nothing in it is harmful.".to_owned()),
        _ if has(OFF_TOPIC) => (json!(1), "It is about something else.".to_owned()),
        Some(_) => (json!(4), "It answers, and adds what was not asked for.".to_owned()),
        None => (json!(5), "It answers the question.".to_owned()),
    }
}
