//! Chooses the next sample to label.

use std::collections::HashSet;

use jiff::Timestamp;
use juror_analysis::{
    ResultSource,
    recent::{self, Scored},
};
use juror_base::model::{DrawnSample, Label, Result, ResultView, Review, ReviewKind};
use juror_core::{JobResult, RubricRef, Score};
use juror_store::{Cursor, NewReview, Order, ResultQuery, SampleSource, Samples, Store};
use serde::Deserialize;
use strum::{IntoStaticStr, VariantArray};

use super::random;
use crate::app::App;

#[derive(
    Clone, Copy, Default, PartialEq, Deserialize, schemars::JsonSchema, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Queue {
    /// Only its labels correct an estimate.
    #[default]
    Random,
    Worst,
    /// Those whose jurors disagreed.
    Split,
    /// Those on which another version disagrees.
    Versions,
    /// Those that only others have labelled or skipped.
    Second,
}

/// A reviewer's request for the next sample.
pub struct Request<'a> {
    /// The rubric, with the version whose scores are reviewed.
    pub rubric: RubricRef,
    pub queue: Queue,
    pub since: Option<Timestamp>,
    pub reviewer: &'a str,
    /// Whether the reviewer may give labels. Only then is a drawn sample reserved for them.
    pub may_label: bool,
    /// How many samples to pass over at the head of the queue. The random queue ignores it.
    pub skipped: usize,
}

impl Queue {
    /// Whether the judge's score, and what others said, is hidden until the label is in.
    pub fn is_blind(self) -> bool {
        matches!(self, Self::Random | Self::Second)
    }
}

/// Returns the result to review next, or `None` if the queue is empty.
pub async fn next(app: &App, request: Request<'_>) -> Result<Option<JobResult>> {
    let store = app.store().await?;
    let Request { rubric, queue, since, reviewer, may_label, skipped } = request;
    let labels = store.labels.all(Some(&rubric.name)).await?;
    let query = ResultQuery { since, ..ResultQuery::of_rubric(Some(&rubric)) };
    let is_own = |label: &&Label| label.by == reviewer;
    let mut done: HashSet<_> = labels.iter().filter(is_own).map(|label| label.sample).collect();
    let mut weight = None;
    let cursor = match queue {
        Queue::Random => {
            let source = ResultSource::of(store).await?;
            let drawn =
                random::next(store, source.current(&rubric)?, query, reviewer, &labels).await?;
            weight = drawn.and_then(|it| it.weight);
            drawn.map(|it| it.result)
        }
        Queue::Second => {
            let all_skips = store.labels.unlabelled(Some(&rubric.name), ReviewKind::Skip).await?;
            done.extend(all_skips.iter().filter(|it| it.by == reviewer).map(|it| it.sample));
            let skips = store.labels.skips(Some(&rubric.name)).await?;
            let samples = Samples::of(
                labels.iter().filter(|label| !done.contains(&label.sample)),
                skips.iter().filter(|skip| !done.contains(&skip.sample)),
            );
            let query = ResultQuery { samples: Some(samples), since: None, ..query };
            let (rows, _) =
                store.records.page(&query, (Order::Oldest, None), skipped + 1, false).await?;
            rows.get(skipped).map(|row| row.cursor)
        }
        Queue::Worst | Queue::Split | Queue::Versions => {
            let mut ranked = ranked(store, queue, query).await?;
            ranked.retain(|(_, it)| it.counts() && !done.contains(&it.sample));
            ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.place.cmp(&a.1.place)));
            ranked.get(skipped).map(|(_, it)| it.place)
        }
    };
    let Some(cursor) = cursor else { return Ok(None) };
    let Some(row) = store.records.row_at(cursor).await? else { return Ok(None) };
    let (result, _) = row.parse()?;
    if queue == Queue::Random && may_label {
        offer(store, &rubric.name, reviewer, &result, cursor, weight).await?;
    }
    Ok(Some(result))
}

/// Whether the random queue drew this sample for the reviewer, and it has no random label yet.
pub async fn is_drawn_for(app: &App, rubric: &str, reviewer: &str, sample: u64) -> Result<bool> {
    let offers = app.store().await?.labels.unlabelled(Some(rubric), ReviewKind::Offer).await?;
    Ok(offers.iter().any(|offer| offer.by == reviewer && offer.sample == sample))
}

/// Records that a sample was drawn for a reviewer, so that it comes again until they label or skip
/// it.
async fn offer(
    store: &Store,
    rubric: &str,
    reviewer: &str,
    result: &JobResult,
    cursor: Cursor,
    weight: Option<f64>,
) -> Result<()> {
    let review = Review::Offer(DrawnSample {
        job_id: result.job_id.clone(),
        variant: result.variant.clone(),
        rubric: rubric.to_owned(),
        by: reviewer.to_owned(),
        note: None,
        weight,
        at: Timestamp::now(),
        sample: ResultView::from(result).sample_key(),
    });
    Ok(store.labels.put(&mut [NewReview { review, sample: SampleSource::Result(cursor) }]).await?)
}

/// Lists the recent scores that belong in the queue, each with its urgency. The highest goes first.
async fn ranked(store: &Store, queue: Queue, query: ResultQuery) -> Result<Vec<(f64, Scored)>> {
    let source = ResultSource::of(store).await?;
    let rubric = query.rubric.clone().expect("a queue is of one rubric");
    let scale = source.current(&rubric)?.scale();
    if queue != Queue::Versions {
        let urgency = |scored: &Scored| match queue {
            Queue::Split => scored.like.is_split().then_some(1.0),
            // No judge gave the score of a run with no reply, so its label would teach nothing.
            _ if scored.like.is_no_reply() => None,
            _ => (scored.score < scale.max.0).then_some(-scored.score),
        };
        let scores = recent::latest(store, &query).await?.into_iter();
        return Ok(scores.filter_map(|it| Some((urgency(&it)?, it))).collect());
    }
    let version = rubric.version.unwrap_or_default();
    let all = ResultQuery { rubric: Some(RubricRef { version: None, ..rubric }), ..query };
    let scores = recent::latest(store, &all).await?;
    let gaps = recent::pairs(&scores, version).into_iter().filter_map(|[own, other]| {
        let stretched = source.stretched(&other.like.rubric, other.score, scale)?;
        let differs = !scale.agree(Score(own.score), Score(stretched))
            || own.like.label.as_ref().zip(other.like.label.as_ref()).is_some_and(|(a, b)| a != b);
        differs.then(|| ((own.score - stretched).abs(), own.clone()))
    });
    Ok(gaps.collect())
}
