//! OpenAI's Files and Batch APIs.

use jiff::Timestamp;
use reqwest::multipart::{Form, Part};
use serde_json::{Value, json};

use super::{BatchApi, BatchError, Ended, Kind, MOST_PAGES, Result, Search};
use crate::judge::endpoint::Host;

/// The key in a batch's metadata under which Juror puts its own name for the batch.
const NAME: &str = "juror_batch";
/// How long OpenAI keeps a batch's files. Juror deletes them itself, and the expiry covers the case
/// that no process lives to do so.
const KEPT_SECONDS: u32 = 7 * 24 * 3600;
/// The shortest expiry that Azure takes.
const KEPT_SECONDS_AT_AZURE: u32 = 14 * 24 * 3600;

/// The seconds after which the provider should delete a file, or `None` if its API has no expiry.
fn expiry(api: BatchApi<'_>) -> Option<u32> {
    let endpoint = &api.0.endpoint;
    match endpoint.host() {
        Host::OpenAi => Some(KEPT_SECONDS),
        _ => endpoint.is_azure_since("2025-03-01").then_some(KEPT_SECONDS_AT_AZURE),
    }
}

/// Makes a request with an expiry, and again without one if the server refuses that field. Not
/// every region of Azure accepts an expiry, and a batch matters more than its expiry does.
async fn with_expiry_if_accepted<F: Future<Output = Result<Value>>>(
    api: BatchApi<'_>,
    post: impl Fn(Option<u32>) -> F,
) -> Result<Value> {
    let error = match post(expiry(api)).await {
        Ok(reply) => return Ok(reply),
        Err(error) => error,
    };
    let refuses_the_expiry = matches!(error.kind, Kind::Rejected | Kind::Blocked)
        && error.message.contains("expires_after");
    if refuses_the_expiry { post(None).await } else { Err(error) }
}

/// The route that the provider is to send each call of a batch to.
fn route(api: BatchApi<'_>) -> &'static str {
    if api.0.endpoint.host() == Host::Azure { "/chat/completions" } else { "/v1/chat/completions" }
}

fn file_name(name: &str) -> String {
    format!("juror-{name}.jsonl")
}

fn id_of(reply: &Value, what: &str) -> Result<String> {
    reply["id"].as_str().map(str::to_owned).ok_or_else(|| BatchError::unreadable(what))
}

/// Uploads the calls as a file of JSON lines, and returns the file's id.
pub(super) async fn upload(
    api: BatchApi<'_>,
    name: &str,
    calls: &[(String, String)],
) -> Result<String> {
    let url = route(api);
    let line = |(id, body): &(String, String)| {
        format!(
            "{{\"custom_id\":\"{id}\",\"method\":\"POST\",\"url\":\"{url}\",\"body\":{body}}}\n"
        )
    };
    let post = |expiry: Option<u32>| {
        let file: String = calls.iter().map(line).collect();
        let bytes = file.len();
        let mut form = Form::new().text("purpose", "batch");
        if let Some(seconds) = expiry {
            let [anchor, length] = match api.0.endpoint.host() {
                Host::Azure => ["expires_after.anchor", "expires_after.seconds"],
                _ => ["expires_after[anchor]", "expires_after[seconds]"],
            };
            form = form.text(anchor, "created_at").text(length, seconds.to_string());
        }
        let form = form.part("file", Part::bytes(file.into_bytes()).file_name(file_name(name)));
        api.post_form(&["files"], form, bytes)
    };
    id_of(&with_expiry_if_accepted(api, post).await?, "a file")
}

/// Creates a batch from an uploaded file, and returns the batch's id.
pub(super) async fn submit(api: BatchApi<'_>, name: &str, file: &str) -> Result<String> {
    let post = |expiry: Option<u32>| {
        let mut batch = json!({
            "input_file_id": file,
            "endpoint": route(api),
            "completion_window": "24h",
            "metadata": {NAME: name},
        });
        if let Some(seconds) = expiry {
            batch["output_expires_after"] = json!({"anchor": "created_at", "seconds": seconds});
        }
        api.post(&["batches"], Some(batch.to_string()))
    };
    id_of(&with_expiry_if_accepted(api, post).await?, "a batch")
}

/// Looks for the batch that has `name` in its metadata.
pub(super) async fn find(api: BatchApi<'_>, name: &str, since: Timestamp) -> Result<Search> {
    let found = listed(api, "batches", since, |batch| batch["metadata"][NAME] == name).await?;
    Ok(found.into_iter().next().map_or(Search::Absent, Search::Found))
}

/// The ids of the wanted items in the listing at `route`. The newest are listed first, so reading
/// stops at the page that reaches back before `since`.
async fn listed(
    api: BatchApi<'_>,
    route: &str,
    since: Timestamp,
    is_wanted: impl Fn(&Value) -> bool,
) -> Result<Vec<String>> {
    let mut found = Vec::new();
    let mut after = None::<String>;
    for _ in 0..MOST_PAGES {
        let page = api.list(&[route], "after", after.as_deref()).await?;
        let items = &page.items;
        found.extend(
            items.iter().filter(|item| is_wanted(item)).filter_map(|item| id_of(item, "").ok()),
        );
        let is_recent =
            |item: &&Value| item["created_at"].as_i64().is_none_or(|at| at >= since.as_second());
        after = items.last().filter(is_recent).and_then(|last| id_of(last, "").ok());
        if after.is_none() || !page.has_more {
            break;
        }
    }
    Ok(found)
}

pub(super) async fn poll(api: BatchApi<'_>, id: &str) -> Result<Option<Ended>> {
    let batch = api.get(&["batches", id], &[]).await?;
    let status = batch["status"].as_str().ok_or_else(|| BatchError::unreadable("a batch"))?;
    if !["completed", "expired", "cancelled", "failed"].contains(&status) {
        return Ok(None);
    }
    Ok(Some(Ended {
        results: result_files(&batch)
            .map(|file| ["files", file, "content"].map(str::to_owned).into())
            .collect(),
        answered: batch["request_counts"]["completed"].as_u64().unwrap_or(if status == "failed" {
            0
        } else {
            u64::MAX
        }),
        failure: (status == "failed")
            .then(|| BatchError::refusal(400, &batch["errors"]["data"][0])),
        status: status.to_owned(),
    }))
}

/// The ids of a batch's files of results. Failed calls are in a file of their own.
fn result_files(batch: &Value) -> impl Iterator<Item = &str> {
    ["output_file_id", "error_file_id"]
        .into_iter()
        .filter_map(|field| batch[field].as_str())
        .filter(|id| !id.is_empty())
}

/// Turns a line of results into the HTTP status and body that an ordinary call would have got.
/// Returns `None` for a call that was cancelled or expired before it ran.
pub(super) fn reply(line: &Value) -> Option<(u16, String)> {
    let response = &line["response"];
    // A call that never reached the model may have the status 0.
    let status = response["status_code"].as_u64().filter(|status| (100..600).contains(status));
    match (status, line["error"]["code"].as_str()) {
        (Some(status), _) => Some((status as u16, response["body"].to_string())),
        (None, Some("batch_expired" | "batch_cancelled")) => None,
        (None, _) if line["error"].is_null() => Some((500, response["body"].to_string())),
        (None, _) => Some((500, json!({"error": line["error"]}).to_string())),
    }
}

/// Deletes a batch's input file and its files of results. The batch itself holds no text, and
/// cannot be deleted.
pub(super) async fn delete(
    api: BatchApi<'_>,
    name: &str,
    id: Option<&str>,
    file: Option<&str>,
    stray_since: Option<Timestamp>,
) -> Result<()> {
    let mut files = Vec::from_iter(file.map(str::to_owned));
    if let Some(id) = id {
        match api.get(&["batches", id], &[]).await {
            Ok(batch) => files.extend(result_files(&batch).map(str::to_owned)),
            Err(error) if error.kind == Kind::Missing => {}
            Err(error) => return Err(error),
        }
    }
    if let Some(since) = stray_since {
        files
            .extend(listed(api, "files", since, |file| file["filename"] == file_name(name)).await?);
    }
    for file in files {
        api.delete_at(&["files", &file]).await?;
    }
    Ok(())
}
