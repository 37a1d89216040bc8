//! The flags that choose stored results.

use jiff::Timestamp;
use juror_core::{CauseKind, JobResult, Lane, RubricRef, Status};

use crate::{
    cli::{flags::pair, time::moment},
    store::Filter,
};

#[derive(clap::Args)]
pub(super) struct Filters {
    /// Only this rubric: NAME, or NAME@N for one version
    #[arg(long, short)]
    rubric: Option<RubricRef>,
    /// Only scored, error or skipped
    #[arg(long, value_parser = named::<Status>)]
    status: Option<Status>,
    /// Only errors or skips with this cause, such as judge_rejected
    #[arg(long, value_parser = named::<CauseKind>)]
    cause: Option<CauseKind>,
    /// Only live, shadow or offline
    #[arg(long, value_parser = named::<Lane>)]
    lane: Option<Lane>,
    /// Only this job id
    #[arg(long, value_name = "ID")]
    job: Option<String>,
    /// Only this variant
    #[arg(long)]
    variant: Option<String>,
    /// Only those with all of these tags
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    tag: Vec<(String, String)>,
    /// Only scores from this one up
    #[arg(long, value_name = "SCORE", allow_negative_numbers = true)]
    min_score: Option<f64>,
    /// Only scores up to this one
    #[arg(long, value_name = "SCORE", allow_negative_numbers = true)]
    max_score: Option<f64>,
    /// Only samples from this time on: 2026-12-01, 2026-12-01T10:00:00Z, 36h or 7d
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// Only samples before this time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Timestamp>,
}

fn named<T: serde::de::DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_value(text.into())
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
