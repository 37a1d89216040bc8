//! The HTTP exchanges with a batch API, and what their failures mean.

use std::{sync::Arc, time::Duration};

use juror_base::model::ErrorCause;
use juror_core::limits::REPLY_BYTES;
use reqwest::{Method, RequestBuilder, header::CONTENT_TYPE, multipart::Form};
use serde_json::Value;

use super::{BatchApi, Result};
use crate::judge::{Fault, Judge, endpoint::timed_out, fault};

/// The slowest upload that is waited for: each this many bytes add a second to the judge's timeout.
const BYTES_PER_SECOND: usize = 256 << 10;
/// The longest line of results that is kept whole. A line wraps a reply and escapes its text, so it
/// may be several times the largest reply.
const LINE_BYTES: usize = 4 * REPLY_BYTES;
/// Error codes and phrases which say that a batch, or the account's queue of batches, is too large.
const PAST_A_LIMIT: [&str; 7] = [
    "token_limit_exceeded",
    "enqueued token",
    "too_many_tasks",
    "too_many_requests",
    "too_large",
    "too large",
    "request_limit_exceeded",
];

/// Codes for a model that the server does not know, or does not run in batches.
const NO_SUCH_MODEL: [&str; 4] =
    ["model_not_found", "invalid_model", "unsupported_model", "model_not_supported"];

/// A request to a batch API that failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct BatchError {
    pub kind: Kind,
    pub message: String,
}

/// What a [`BatchError`] says about the request's effect, and about whether a retry can help.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Nothing was done, because of a size or rate limit. A smaller or later batch may be accepted.
    PastALimit,
    /// Nothing was done, and the server may be back soon.
    Unavailable,
    /// Nothing was done, and nothing will be until someone fixes the key, the account or the
    /// config.
    Blocked,
    /// The server has no such batch, file or route.
    Missing,
    /// Nothing was done, and one of the batch's calls may be the cause.
    Rejected,
    /// The server may have acted on the request, so repeating it could pay for a batch twice.
    Uncertain,
}

impl BatchError {
    /// The error for a successful response that is not the expected `what`, such as "a batch".
    pub(super) fn unreadable(what: &str) -> Self {
        Self {
            kind: Kind::Uncertain,
            message: format!("the reply is not {what}; check `api` and `base_url`"),
        }
    }

    /// Classifies the server's refusal of a request, or its report that a whole batch has failed.
    pub(super) fn refusal(status: u16, body: &Value) -> Self {
        let fault = fault::classify(status, body, None);
        let said = body.to_string().to_lowercase();
        let error = body.get("error").unwrap_or(body);
        let blames_the_model = NO_SUCH_MODEL.iter().any(|code| error["code"] == *code)
            || matches!(error["param"].as_str(), Some("model" | "body.model"));
        // Every call has the same model, so no call is to blame.
        if blames_the_model && (400..500).contains(&status) && status != 429 {
            let message = format!("{fault} (see the judge's `model` and `batch` settings)");
            return Self { kind: Kind::Blocked, message };
        }
        let kind = match (&fault, status) {
            (_, 404) => Kind::Missing,
            (Fault::Blocked(_) | Fault::Forbidden(_), _) => Kind::Blocked,
            (_, 413 | 429) => Kind::PastALimit,
            (_, 400..500) if PAST_A_LIMIT.iter().any(|words| said.contains(words)) => {
                Kind::PastALimit
            }
            (_, 503 | 529) => Kind::Unavailable,
            (Fault::Unavailable { .. }, _) => Kind::Uncertain,
            _ => Kind::Rejected,
        };
        Self { kind, message: fault.to_string() }
    }
}

/// One page of a listing of batches or files.
pub(super) struct Page {
    pub(super) items: Vec<Value>,
    pub(super) has_more: bool,
}

/// A file of results, which is read line by line as it arrives, since it can be very large.
pub struct Lines<'a> {
    judge: &'a Judge,
    /// The API key of the request, which is removed from each line in case the server echoes it.
    key: Option<Arc<str>>,
    response: reqwest::Response,
    buffer: Vec<u8>,
    /// How many bytes at the start of `buffer` have been returned as lines already.
    read: usize,
}

impl<'a> BatchApi<'a> {
    /// The timeout for a request that uploads this many bytes.
    pub fn timeout(self, bytes: usize) -> Duration {
        self.0.timeout() + Duration::from_secs((bytes / BYTES_PER_SECOND) as u64)
    }

    pub(super) async fn get(self, path: &[&str], query: &[(&str, &str)]) -> Result<Value> {
        self.json(Method::GET, path, query, 0, |request| request).await
    }

    /// Reads one page of the listing at `path`, after the item whose id is `cursor`. Each provider
    /// has its own name for that query parameter.
    pub(super) async fn list(
        self,
        path: &[&str],
        cursor_name: &str,
        cursor: Option<&str>,
    ) -> Result<Page> {
        let mut query = vec![("limit", "100")];
        query.extend(cursor.map(|id| (cursor_name, id)));
        let mut page = self.get(path, &query).await?;
        let Some(Value::Array(items)) = page.get_mut("data").map(Value::take) else {
            return Err(BatchError::unreadable("a list"));
        };
        Ok(Page { items, has_more: page["has_more"] == true })
    }

    pub(super) async fn post(self, path: &[&str], body: Option<String>) -> Result<Value> {
        let body = body.unwrap_or_default();
        self.json(Method::POST, path, &[], body.len(), |request| {
            request.header(CONTENT_TYPE, "application/json").body(body)
        })
        .await
    }

    pub(super) async fn post_form(self, path: &[&str], form: Form, bytes: usize) -> Result<Value> {
        self.json(Method::POST, path, &[], bytes, |request| request.multipart(form)).await
    }

    /// Deletes the batch or file at `path`. One that is already gone counts as deleted.
    pub(super) async fn delete_at(self, path: &[&str]) -> Result<()> {
        match self.json(Method::DELETE, path, &[], 0, |request| request).await {
            Err(error) if error.kind != Kind::Missing => Err(error),
            _ => Ok(()),
        }
    }

    /// Starts to download a file of results. `path` is one of [`super::Ended::results`].
    pub async fn results(self, path: &[impl AsRef<str>]) -> Result<Lines<'a>> {
        let path = Vec::from_iter(path.iter().map(AsRef::as_ref));
        let (response, key) =
            self.send(Method::GET, &path, &[], self.timeout(0), |request| request).await?;
        Ok(Lines { judge: self.0, key, response, buffer: Vec::new(), read: 0 })
    }

    /// Sends a request and returns the JSON of its response, or null if that is not JSON. `fill`
    /// adds a body of `bytes` bytes.
    async fn json(
        self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        bytes: usize,
        fill: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Value> {
        let endpoint = &self.0.endpoint;
        let timeout = self.timeout(bytes);
        let (response, key) = self
            .send(method, path, query, timeout, |request| fill(request).timeout(timeout))
            .await?;
        let response = endpoint
            .read(response, key.as_deref())
            .await
            .map_err(|error| network_error(self.0, error, timeout))?;
        Ok(serde_json::from_str(&response.body).unwrap_or_default())
    }

    /// Sends a request. Returns a successful response whose body is not read yet, and the API key
    /// that was used, which the caller must remove from that body.
    async fn send(
        self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        timeout: Duration,
        fill: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<(reqwest::Response, Option<Arc<str>>)> {
        let Judge { endpoint, keys, .. } = self.0;
        let key = Box::pin(keys.current())
            .await
            .map_err(|message| BatchError { kind: Kind::Blocked, message })?;
        let deadline = tokio::time::Instant::now() + timeout;
        let sending = fill(endpoint.request_to(method, path, query, key.as_deref())).send();
        let response = self.by_deadline(deadline, timeout, sending).await?;
        if response.status().is_success() {
            keys.report(key.as_ref(), false).await;
            return Ok((response, key));
        }

        let reading = endpoint.read(response, key.as_deref());
        let refused = self.by_deadline(deadline, timeout, reading).await?;
        let body = serde_json::from_str(&refused.body).unwrap_or_default();
        let mut error = BatchError::refusal(refused.status, &body);
        // An expired key is renewed for the next request, so nobody needs to step in.
        if keys.report(key.as_ref(), refused.refuses_the_key()).await {
            error.kind = Kind::Unavailable;
        }
        Err(error)
    }

    /// Runs one step of an exchange that must end by `deadline`. `timeout` is for the message.
    async fn by_deadline<T>(
        self,
        deadline: tokio::time::Instant,
        timeout: Duration,
        step: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T> {
        let done = tokio::time::timeout_at(deadline, step).await.map_err(|_| {
            self.0.note_outcome(ErrorCause::Timeout);
            timeout_error(timeout)
        })?;
        done.map_err(|error| network_error(self.0, error, timeout))
    }
}

impl Lines<'_> {
    /// The next line, or `None` at the end of the file. A line longer than [`LINE_BYTES`] is
    /// returned in pieces, none of which is valid JSON, so that it cannot exhaust memory.
    pub async fn next(&mut self) -> Result<Option<String>> {
        let timeout = self.judge.timeout();
        loop {
            let rest = &self.buffer[self.read..];
            let end = rest.iter().position(|byte| *byte == b'\n').map(|at| at + 1);
            if let Some(length) = end.or((rest.len() > LINE_BYTES).then_some(rest.len())) {
                return Ok(Some(self.take(length)));
            }
            self.buffer.drain(..std::mem::take(&mut self.read));
            let chunk = tokio::time::timeout(timeout, self.response.chunk())
                .await
                .map_err(|_| timeout_error(timeout))?;
            match chunk.map_err(|error| network_error(self.judge, error, timeout))? {
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None => return Ok((!self.buffer.is_empty()).then(|| self.take(self.buffer.len()))),
            }
        }
    }

    /// Returns the next `length` bytes of the buffer as text, with any secrets removed.
    fn take(&mut self, length: usize) -> String {
        self.read += length;
        self.judge
            .endpoint
            .without_secrets(&self.buffer[self.read - length..self.read], self.key.as_deref())
    }
}

/// The error for an exchange that failed on the network. Unless no connection was ever made, the
/// server may have got the request.
fn network_error(judge: &Judge, error: reqwest::Error, timeout: Duration) -> BatchError {
    let failure = judge.endpoint.no_response(error, timeout);
    BatchError {
        kind: if failure.connected { Kind::Uncertain } else { Kind::Unavailable },
        message: failure.message,
    }
}

/// The error for an exchange that timed out, after which the server may still act on it.
fn timeout_error(timeout: Duration) -> BatchError {
    BatchError { kind: Kind::Uncertain, message: timed_out(timeout) }
}
