//! Lists and deletes stored results.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{
    StreamExt, TryStreamExt,
    future::ready,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use juror_core::{CauseKind, JobResult, Lane, RubricRef, Status};
use serde_json::Value;

use super::App;
use crate::{
    analysis::ResultSource,
    model::Result,
    store::{Author, Filter, Forgotten, Store},
};

pub struct Filters {
    pub rubric: Option<RubricRef>,
    pub status: Option<Status>,
    pub cause: Option<CauseKind>,
    pub lane: Option<Lane>,
    pub job: Option<String>,
    pub variant: Option<String>,
    pub tag: Vec<(String, String)>,
    pub min_score: Option<f64>,
    pub max_score: Option<f64>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Filters {
    pub(super) fn matches(&self, result: &JobResult) -> bool {
        let (time, score) =
            (result.timestamp.unwrap_or(result.received_at), result.score.map(|score| score.0));
        self.lane.is_none_or(|lane| lane == result.lane)
            && self.cause.is_none_or(|kind| result.cause.as_ref().is_some_and(|it| it.kind == kind))
            && (self.variant.is_none() || self.variant == result.variant)
            && self.tag.iter().all(|(name, value)| result.tags.get(name) == Some(value))
            && self.min_score.is_none_or(|least| score.is_some_and(|score| score >= least))
            && self.max_score.is_none_or(|most| score.is_some_and(|score| score <= most))
            && self.since.is_none_or(|since| time >= since)
            && self.until.is_none_or(|until| time < until)
    }

    pub(super) fn in_store(&self, with_samples: bool) -> Filter {
        Filter {
            status: self.status,
            job_id: self.job.clone(),
            with_samples,
            ..Filter::of(self.rubric.as_ref())
        }
    }
}

pub struct Request {
    pub filters: Filters,
    /// Only scores, with the lowest for its scale first. Otherwise the oldest is first.
    pub worst: bool,
    pub limit: Option<usize>,
    pub with_samples: bool,
}

/// Whose results to delete.
pub enum Forget {
    Jobs(Vec<String>),
    /// Every job with all of these tags.
    Tagged(Vec<(String, String)>),
}

/// Each result, with its job if that was asked for. `None` if there is no store yet.
pub async fn list(
    app: &App,
    request: Request,
) -> Result<Option<BoxStream<'_, Result<(JobResult, Option<Value>)>>>> {
    let Some(store) = app.existing_store().await? else { return Ok(None) };
    let Request { filters, worst, limit, with_samples } = request;
    let results = if worst {
        let load = move |id: String| async move {
            let Some(result) = store.records.result(&id).await? else { return Ok(None) };
            let job = if with_samples { store.records.job_of(&id).await? } else { None };
            Ok(Some((result, job)))
        };
        stream::iter(worst_first(store, &filters).await?).map(Ok).try_filter_map(load).boxed()
    } else {
        let listed = store.records.list(filters.in_store(with_samples));
        listed.try_filter(move |(result, _)| ready(filters.matches(result))).err_into().boxed()
    };
    Ok(Some(results.take(limit.unwrap_or(usize::MAX)).boxed()))
}

/// Only their ids, so that sorting a large store takes little memory.
async fn worst_first(store: &Store, filters: &Filters) -> Result<Vec<String>> {
    let (source, mut ranked) = (ResultSource::of(store).await?, Vec::new());
    let mut results = store.records.list(filters.in_store(false));
    while let Some((result, _)) = results.try_next().await? {
        if let Some(score) = result.score.filter(|_| filters.matches(&result)) {
            let share = source
                .meaning(&result.rubric)
                .map_or(score, |meaning| meaning.scale.normalise(score));
            ranked.push((share.0, result.id));
        }
    }
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    Ok(ranked.into_iter().map(|(_, id)| id).collect())
}

pub async fn forget(app: &App, whose: Forget, by: &Author) -> Result<Forgotten> {
    let ids =
        BTreeSet::from_iter(if let Forget::Jobs(ids) = &whose { ids.clone() } else { Vec::new() });
    let matches = |job_id: &str, tags: &BTreeMap<String, String>| match &whose {
        Forget::Jobs(_) => ids.contains(job_id),
        Forget::Tagged(all) => all.iter().all(|(name, value)| tags.get(name) == Some(value)),
    };
    // The trail must not keep what was to be forgotten.
    let what = if let Forget::Jobs(_) = whose { "by id" } else { "by tag" };
    Ok(app.known_store().await?.erasure.forget(matches, what, by).await?)
}
