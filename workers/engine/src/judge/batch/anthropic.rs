//! Anthropic's Message Batches API.

use jiff::Timestamp;
use serde_json::Value;

use super::{BatchApi, BatchError, Ended, Kind, MOST_PAGES, Result, Search};

/// Creates a batch and returns its id. The calls' bodies are JSON already, so they are joined as
/// text and not parsed again.
pub(super) async fn submit(api: BatchApi<'_>, calls: &[(String, String)]) -> Result<String> {
    let mut body = String::from("{\"requests\":[");
    for (number, (id, params)) in calls.iter().enumerate() {
        body.extend([
            if number == 0 { "" } else { "," },
            "{\"custom_id\":\"",
            id,
            "\",\"params\":",
            params,
            "}",
        ]);
    }
    let batch = api.post(&["messages", "batches"], Some(body + "]}")).await?;
    batch["id"].as_str().map(str::to_owned).ok_or_else(|| BatchError::unreadable("a batch"))
}

/// Looks for a batch whose submission got no answer.
///
/// Anthropic's batches have no metadata in which to put `name`. So each unknown batch of the right
/// size and age is a candidate, and is recognised by the id of its first result, which can be read
/// only once the batch has ended.
pub(super) async fn find(
    api: BatchApi<'_>,
    name: &str,
    calls: u64,
    since: Timestamp,
    known: &[String],
) -> Result<Search> {
    let mut search = Search::Absent;
    let mut after = None::<String>;
    let is_recent = |batch: &&Value| {
        batch["created_at"]
            .as_str()
            .and_then(|at| at.parse::<Timestamp>().ok())
            .is_none_or(|at| at >= since)
    };
    for _ in 0..MOST_PAGES {
        let page = api.list(&["messages", "batches"], "after_id", after.as_deref()).await?;
        let batches = &page.items;
        for batch in batches.iter().filter(is_recent) {
            let counts = batch["request_counts"].as_object().into_iter().flatten();
            let size: u64 = counts.filter_map(|(_, count)| count.as_u64()).sum();
            let Some(id) = batch["id"].as_str() else { continue };
            if size != calls || known.iter().any(|other| other == id) {
                continue;
            }
            if batch["processing_status"] != "ended" {
                search = Search::NotYetKnown;
            } else if first_id(api, id).await?.is_some_and(|first| first.starts_with(name)) {
                return Ok(Search::Found(id.to_owned()));
            }
        }
        // The newest batches are listed first, so the search ends at the first that is too old.
        after =
            batches.last().filter(is_recent).and_then(|last| Some(last["id"].as_str()?.to_owned()));
        if after.is_none() || !page.has_more {
            break;
        }
    }
    Ok(search)
}

/// The `custom_id` of the first result of the batch `id`, or `None` if its results are gone.
async fn first_id(api: BatchApi<'_>, id: &str) -> Result<Option<String>> {
    match api.results(&["messages", "batches", id, "results"]).await {
        Ok(mut lines) => {
            Ok(lines.next().await?.and_then(|line| api.line(&line)).map(|line| line.id))
        }
        Err(error) if error.kind == Kind::Missing => Ok(None),
        Err(error) => Err(error),
    }
}

/// Asks whether the batch `id` has ended. The path of its results is built here: the reply's
/// `results_url` is not followed, because the API key would be sent wherever that points.
pub(super) async fn poll(api: BatchApi<'_>, id: &str) -> Result<Option<Ended>> {
    let batch = api.get(&["messages", "batches", id], &[]).await?;
    let status =
        batch["processing_status"].as_str().ok_or_else(|| BatchError::unreadable("a batch"))?;
    let has = |count: &str| batch["request_counts"][count].as_u64() > Some(0);
    Ok((status == "ended").then(|| Ended {
        results: vec![["messages", "batches", id, "results"].map(str::to_owned).into()],
        answered: batch["request_counts"]["succeeded"].as_u64().unwrap_or(u64::MAX),
        failure: None,
        status: if has("canceled") {
            "cancelled"
        } else if has("expired") {
            "expired"
        } else {
            "completed"
        }
        .to_owned(),
    }))
}

/// Turns a line of results into the HTTP status and body that an ordinary call would have got.
/// Returns `None` for a call that was cancelled or expired before it ran.
pub(super) fn reply(line: &Value) -> Option<(u16, String)> {
    let result = &line["result"];
    let error = &result["error"];
    let status =
        match (result["type"].as_str(), error.get("error").unwrap_or(error)["type"].as_str()) {
            (Some("canceled" | "expired"), _) => return None,
            (Some("errored"), Some("invalid_request_error")) => 400,
            (Some("errored"), Some("authentication_error")) => 401,
            (Some("errored"), Some("billing_error")) => 402,
            (Some("errored"), Some("permission_error")) => 403,
            (Some("errored"), Some("not_found_error")) => 404,
            (Some("errored"), Some("request_too_large")) => 413,
            (Some("errored"), Some("rate_limit_error")) => 429,
            (Some("errored"), _) => 500,
            _ => return Some((200, result["message"].to_string())),
        };
    Some((status, error.to_string()))
}
