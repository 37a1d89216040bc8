//! The JSON API. Its routes call the same use cases as the commands, and `openapi.rs` describes
//! them.

mod openapi;
pub(super) mod why;

use std::sync::Arc;

use axum::{
    Router,
    body::Bytes,
    extract::{Path, State},
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
    routing::get,
};
use juror_base::model::{Error, JsonText, Label, Result, memory};
use juror_core::{JobResult, Lane, limits::clip};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Server,
    params::{self, MOST_IN_A_PAGE, Query, ResultFilter},
};
use crate::app::{
    budget, jobs,
    labels::{self, NewLabel},
    results::{self, Listed},
    rubric,
    summaries::View,
};
use crate::http::error::{Handled, HttpError};

/// The most results in a page that includes their samples.
const MOST_WITH_SAMPLES: usize = 50;
/// The memory that a label takes until it is stored, apart from its text.
const LABEL_BYTES: usize = 2 << 10;

/// Returns the API's routes. `takes_jobs` says whether the server has the intake's routes too.
pub(super) fn routes(takes_jobs: bool) -> Router<Arc<Server>> {
    Router::new()
        .route("/openapi.json", get(async move || Json(openapi::document(takes_jobs))))
        .route("/v1/results", get(list_results))
        .route("/v1/jobs/{*id}", get(job))
        .route("/v1/summary", get(summary))
        .route("/v1/why", get(why::why))
        .route("/v1/failures", get(why::failures))
        .route("/v1/budgets", get(budgets))
        .route("/v1/rubrics", get(rubrics))
        .route("/v1/labels", get(list_labels).post(add_labels))
}

/// Makes the body of an error response. The caller sets the status.
pub(super) fn error(message: &str) -> Response {
    Json(json!({"error": message})).into_response()
}

/// A value that is sent as JSON.
struct Json<T>(T);

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        let body = serde_json::to_vec(&self.0).map_err(Error::unavailable);
        body.map(|body| ([(header::CONTENT_TYPE, "application/json")], body))
            .map_err(HttpError::from)
            .into_response()
    }
}

#[derive(Serialize, JsonSchema)]
struct ResultPage {
    results: Vec<ListedResult>,
    /// The `cursor` of the next page. A search for something rare can give a short page, or an empty one, before its end.
    next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct ListedResult {
    #[serde(flatten)]
    result: JobResult,
    /// With `samples=true`, if the store keeps it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Value>")]
    job: Option<JsonText>,
}

async fn list_results(
    State(server): State<Arc<Server>>,
    Query(filter): Query<ResultFilter>,
) -> Handled<Json<ResultPage>> {
    let from = (filter.order.unwrap_or_default(), params::cursor(&filter.cursor)?);
    let with_samples = filter.samples == Some(true);
    let limit = params::limit(filter.limit, 100)?.min(if with_samples {
        MOST_WITH_SAMPLES
    } else {
        MOST_IN_A_PAGE
    });
    let (listed, next) =
        results::page(&server.app(), filter.query()?, from, limit, with_samples).await?;
    let results = listed.into_iter().map(|Listed { result, job, .. }| ListedResult { result, job });
    Ok(Json(ResultPage { results: results.collect(), next: next.map(|next| next.to_string()) }))
}

async fn job(
    State(server): State<Arc<Server>>,
    Path(id): Path<String>,
) -> Handled<impl IntoResponse> {
    Ok(Json(jobs::record(&server.app(), id).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SummaryFilter {
    /// `NAME`, or `NAME@N` for one version.
    rubric: Option<String>,
    /// Beside rubric, version, lane and model, `day` and kinds of slice, such as `tag:NAME` or `tool`, with commas between. `variant` by default.
    by: Option<String>,
    /// Only scores from this judge model.
    model: Option<String>,
    /// Only `live` traffic, or only the `offline` results of files.
    lane: Option<Lane>,
    /// Like `2026-12-01`, `2026-12-01T10:00:00Z`, `36h` or `7d`.
    since: Option<String>,
    /// `NAME=VALUE`. A sample must have them all.
    #[serde(default)]
    tag: Vec<String>,
    /// Such as `tool_error=search`. A sample must be in them all.
    #[serde(default)]
    slice: Vec<String>,
    /// Of a breakdown, only this many rows that cost the mean most.
    limit: Option<u32>,
}

/// Returns the view that a request with no filter gets.
pub(super) fn plain_view() -> View {
    View { by: vec!["variant".to_owned()], ..View::default() }
}

async fn summary(
    State(server): State<Arc<Server>>,
    Query(filter): Query<SummaryFilter>,
) -> Handled<impl IntoResponse> {
    let SummaryFilter { rubric, by, model, lane, since, tag, slice, limit } = filter;
    let by = by.map_or(plain_view().by, |by| by.split(',').map(str::to_owned).collect());
    let rubric = params::rubric(rubric.as_deref())?;
    let tags = params::tags(&tag)?;
    let slices = params::slices(&slice)?;
    let limit = limit.map(|limit| limit as usize);
    let view = View { rubric, by, model, lane, since, tags, slices, limit, has_trend: false };
    let (summary, age) = Box::pin(server.served.summaries.get(&view)).await?;
    Ok(([(header::AGE, age.as_secs())], Json(summary)))
}

async fn budgets(State(server): State<Arc<Server>>) -> Handled<impl IntoResponse> {
    Ok(Json(budget::list(&server.app()).await?))
}

async fn rubrics(State(server): State<Arc<Server>>) -> Handled<impl IntoResponse> {
    Ok(Json(rubric::list(&server.app()).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LabelFilter {
    rubric: Option<String>,
    /// 100 by default.
    #[schemars(range(min = 1, max = MOST_IN_A_PAGE))]
    limit: Option<usize>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct LabelPage {
    labels: Vec<Label>,
    next: Option<String>,
}

async fn list_labels(
    State(server): State<Arc<Server>>,
    Query(filter): Query<LabelFilter>,
) -> Handled<Json<LabelPage>> {
    let name = params::rubric(filter.rubric.as_deref())?.map(|rubric| rubric.name);
    let after = params::cursor(&filter.cursor)?;
    let limit = params::limit(filter.limit, 100)?;
    // Asking for one more than the limit shows whether there is a next page.
    let listed = labels::list(&server.app(), name.as_deref(), after, limit + 1).await?;
    let next = (listed.len() > limit).then(|| listed[limit - 1].0.to_string());
    Ok(Json(LabelPage { labels: listed.into_iter().take(limit).map(|it| it.1).collect(), next }))
}

/// Stores one label or an array of them, all or none.
async fn add_labels(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    body: Bytes,
) -> Handled<impl IntoResponse> {
    let parsed_bytes = JsonText::bytes_to_show([&*String::from_utf8_lossy(&body)]);
    memory::need(parsed_bytes).await?;
    let body = serde_json::from_slice(&body)
        .map_err(|it| Error::invalid(it).context("the body is not JSON"))?;
    let (given, is_a_list) = match body {
        Value::Array(given) => (given, true),
        one => (vec![one], false),
    };
    // A trusted proxy's name for the reviewer overrides the `by` of each label.
    let proxied = server.proxied_user(&headers);
    let read = |(number, mut label): (usize, Value)| {
        let location =
            if is_a_list { format!("label {}", number + 1) } else { "the label".to_owned() };
        let fields = label
            .as_object_mut()
            .ok_or_else(|| Error::invalid(format!("{location} is not an object")))?;
        fields.extend(proxied.clone().map(|name| ("by".to_owned(), name.into())));
        serde_path_to_error::deserialize(label)
            .map_err(|it| Error::invalid(clip(&it.to_string(), 600)).context(location))
    };
    let given = given.into_iter().enumerate().map(read).collect::<Result<Vec<NewLabel>>>()?;
    memory::need(parsed_bytes + given.len() * LABEL_BYTES).await?;
    Ok(Json(labels::add(&server.app(), given).await?))
}
