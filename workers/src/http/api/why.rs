//! The routes that say why scores fell, and in what ways the application fails.

use std::sync::Arc;

use axum::extract::State;
use juror_analysis::{Failures, Selection, Why};
use juror_base::model::{Error, Result};
use juror_core::Lane;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Json;
use crate::{
    app::why,
    http::{
        Server,
        error::Handled,
        params::{self, Query},
    },
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WhyFilter {
    /// `NAME`, or `NAME@N` for one version.
    rubric: String,
    /// When the fall began, like `2026-12-01` or `36h`. By default the open alarm, or a day ago.
    since: Option<String>,
    /// Only samples before this time.
    until: Option<String>,
    /// With `candidate`, the variant to hold it against, in place of an earlier period.
    control: Option<String>,
    candidate: Option<String>,
    /// The id of a `score_drop` alarm, in place of `since`.
    alarm: Option<String>,
    /// Only scores from this judge model.
    model: Option<String>,
    /// Only `live` traffic, or only the `offline` results of files.
    lane: Option<Lane>,
    /// `NAME=VALUE`. A sample must have them all.
    #[serde(default)]
    tag: Vec<String>,
    /// Such as `tool_error=search`. A sample must be in them all.
    #[serde(default)]
    slice: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FailuresFilter {
    /// The rubric whose low scores are sorted: `NAME`, or `NAME@N` for one version.
    rubric: String,
    /// Like `2026-12-01`, `2026-12-01T10:00:00Z`, `36h` or `7d`.
    since: Option<String>,
    /// Only scores from this judge model.
    model: Option<String>,
    /// Only `live` traffic, or only the `offline` results of files.
    lane: Option<Lane>,
    /// `NAME=VALUE`. A sample must have them all.
    #[serde(default)]
    tag: Vec<String>,
    /// Such as `tool_error=search`. A sample must be in them all.
    #[serde(default)]
    slice: Vec<String>,
}

pub(super) async fn why(
    State(server): State<Arc<Server>>,
    Query(filter): Query<WhyFilter>,
) -> Handled<Json<Why>> {
    let WhyFilter { rubric, since, until, control, candidate, alarm, model, lane, tag, slice } =
        filter;
    let request = why::Request {
        rubric: params::named_rubric(&rubric)?,
        until: params::time("until", &until)?,
        variants: variants(control, candidate)?,
        alarm,
    };
    let from = Selection { model, lane, ..selection(&since, &tag, &slice)? };
    Ok(Json(Box::pin(why::why(&server.app(), from, request)).await?))
}

pub(super) async fn failures(
    State(server): State<Arc<Server>>,
    Query(filter): Query<FailuresFilter>,
) -> Handled<Json<Failures>> {
    let FailuresFilter { rubric, since, model, lane, tag, slice } = filter;
    let from = Selection { model, lane, ..selection(&since, &tag, &slice)? };
    let rubric = params::named_rubric(&rubric)?;
    Ok(Json(Box::pin(why::failures(&server.app(), from, &rubric, why::MOST_SCORES)).await?))
}

fn selection(since: &Option<String>, tags: &[String], slices: &[String]) -> Result<Selection> {
    Ok(Selection {
        since: params::time("since", since)?,
        tags: params::tags(tags)?,
        slices: params::slices(slices)?,
        ..Selection::default()
    })
}

pub(in crate::http) fn variants(
    control: Option<String>,
    candidate: Option<String>,
) -> Result<Option<[String; 2]>> {
    match control.is_some() == candidate.is_some() {
        true => Ok(control.zip(candidate).map(<[String; 2]>::from)),
        false => Err(Error::invalid("give both `control` and `candidate`, or neither")),
    }
}
