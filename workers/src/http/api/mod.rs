//! The JSON API, over the use cases that the commands have.

mod openapi;

use std::sync::Arc;

use axum::{
    Router,
    body::Bytes,
    extract::{Path, State},
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
    routing::get,
};
use juror_core::{DetailedResult, limits::clip};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Server,
    params::{self, MOST_IN_A_PAGE, Query, ResultFilter},
};
use crate::{
    app::{
        budget, jobs,
        labels::{self, NewLabel},
        results::{self, Listed},
        rubric,
        summaries::View,
    },
    model::{Error, Label, Result},
};

/// So that a page of the largest jobs stays within bounds.
const MOST_WITH_SAMPLES: usize = 50;

pub(super) fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route("/openapi.json", get(async || Json(openapi::document())))
        .route("/v1/results", get(list_results))
        .route("/v1/jobs/{*id}", get(job))
        .route("/v1/summary", get(summary))
        .route("/v1/budgets", get(budgets))
        .route("/v1/rubrics", get(rubrics))
        .route("/v1/labels", get(list_labels).post(add_labels))
}

pub(super) fn error(message: &str) -> Response {
    Json(json!({"error": message})).into_response()
}

struct Json<T>(T);

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        let body = serde_json::to_vec(&self.0).map_err(Error::unavailable);
        body.map(|body| ([(header::CONTENT_TYPE, "application/json")], body)).into_response()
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
    result: DetailedResult,
    /// With `samples=true`, if the store keeps it.
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<Value>,
}

async fn list_results(
    State(server): State<Arc<Server>>,
    Query(filter): Query<ResultFilter>,
) -> Result<Json<ResultPage>> {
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
) -> Result<impl IntoResponse> {
    jobs::record(&server.app(), id).await.map(Json)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SummaryFilter {
    /// `NAME`, or `NAME@N` for one version.
    rubric: Option<String>,
    /// Beside rubric, version and model, any of `variant`, `day` and `tag:NAME`, with commas between. `variant` by default.
    by: Option<String>,
    /// Only scores from this judge model.
    model: Option<String>,
    /// Like `2026-12-01`, `2026-12-01T10:00:00Z`, `36h` or `7d`.
    since: Option<String>,
    /// `NAME=VALUE`. A sample must have them all.
    #[serde(default)]
    tag: Vec<String>,
}

/// The summary that a request with no filter gets.
pub(super) fn plain_view() -> View {
    View { by: vec!["variant".to_owned()], ..View::default() }
}

async fn summary(
    State(server): State<Arc<Server>>,
    Query(filter): Query<SummaryFilter>,
) -> Result<impl IntoResponse> {
    let SummaryFilter { rubric, by, model, since, tag } = filter;
    let by = by.map_or(plain_view().by, |by| by.split(',').map(str::to_owned).collect());
    let (rubric, tags) = (params::rubric(rubric.as_deref())?, params::tags(&tag)?);
    let view = View { rubric, by, model, since, tags, has_trend: false };
    let (summary, age) = Box::pin(server.summaries.get(&view)).await?;
    Ok(([(header::AGE, age.as_secs())], Json(summary)))
}

async fn budgets(State(server): State<Arc<Server>>) -> Result<impl IntoResponse> {
    budget::list(&server.app()).await.map(Json)
}

async fn rubrics(State(server): State<Arc<Server>>) -> Result<impl IntoResponse> {
    rubric::list(&server.app()).await.map(Json)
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
) -> Result<Json<LabelPage>> {
    let name = params::rubric(filter.rubric.as_deref())?.map(|rubric| rubric.name);
    let (after, limit) = (params::cursor(&filter.cursor)?, params::limit(filter.limit, 100)?);
    let listed = labels::list(&server.app(), name.as_deref(), after, limit + 1).await?;
    let next = (listed.len() > limit).then(|| listed[limit - 1].0.to_string());
    Ok(Json(LabelPage { labels: listed.into_iter().take(limit).map(|it| it.1).collect(), next }))
}

async fn add_labels(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<impl IntoResponse> {
    let body = serde_json::from_slice(&body)
        .map_err(|it| Error::invalid(it).context("the body is not JSON"))?;
    let (given, is_a_list) = match body {
        Value::Array(given) => (given, true),
        one => (vec![one], false),
    };
    let proxied = server.proxied_user(&headers);
    let read = |(number, mut label): (usize, Value)| {
        let place =
            if is_a_list { format!("label {}", number + 1) } else { "the label".to_owned() };
        let fields = label
            .as_object_mut()
            .ok_or_else(|| Error::invalid(format!("{place} is not an object")))?;
        fields.extend(proxied.clone().map(|name| ("by".to_owned(), name.into())));
        serde_path_to_error::deserialize(label)
            .map_err(|it| Error::invalid(clip(&it.to_string(), 600)).context(place))
    };
    let given = given.into_iter().enumerate().map(read).collect::<Result<Vec<NewLabel>>>()?;
    labels::add(&server.app(), given).await.map(Json)
}
