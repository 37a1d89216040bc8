//! `juror results`.

use futures_util::TryStreamExt;
use jiff::Timestamp;
use juror_core::{JobResult, Lane, RubricRef, Status};

use super::listing::Listing;
use crate::{
    config::Config,
    evidence::Evidence,
    exit::Exit,
    files::pair,
    store::{Filter, Store},
    terminal::{self, Format},
    time::moment,
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only this rubric: NAME, or NAME@N for one version
    #[arg(long, short)]
    rubric: Option<RubricRef>,
    /// Only scored, error or skipped
    #[arg(long, value_parser = named::<Status>)]
    status: Option<Status>,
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
    /// Only scores, with the lowest for its scale first
    #[arg(long)]
    worst: bool,
    /// At most this many
    #[arg(long)]
    limit: Option<usize>,
    /// Add each result's job, as `job`
    #[arg(long)]
    samples: bool,
    /// Write CSV
    #[arg(long)]
    csv: bool,
}

fn named<T: serde::de::DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_value(text.into())
}

impl Args {
    fn matches(&self, result: &JobResult) -> bool {
        let (time, score) =
            (result.timestamp.unwrap_or(result.received_at), result.score.map(|score| score.0));
        self.lane.is_none_or(|lane| lane == result.lane)
            && (self.variant.is_none() || self.variant == result.variant)
            && self.tag.iter().all(|(name, value)| result.tags.get(name) == Some(value))
            && self.min_score.is_none_or(|least| score.is_some_and(|score| score >= least))
            && self.max_score.is_none_or(|most| score.is_some_and(|score| score <= most))
            && self.since.is_none_or(|since| time >= since)
            && self.until.is_none_or(|until| time < until)
    }

    fn filter(&self, with_samples: bool) -> Filter {
        Filter {
            status: self.status,
            job_id: self.job.clone(),
            with_samples,
            ..Filter::of(self.rubric.as_ref())
        }
    }
}

pub(super) async fn run(args: Args, config: Config, format: Format) -> anyhow::Result<Exit> {
    let Some(store) = Store::open_existing(&config.store).await? else {
        terminal::note(format_args!("No results: there is no store at {} yet.", config.store));
        return Ok(Exit::Done);
    };
    let mut listing = if args.csv { Listing::csv(args.samples)? } else { Listing::new(format) };
    let (limit, mut listed) = (args.limit.unwrap_or(usize::MAX), 0);
    if args.worst {
        for id in worst_first(&store, &args).await?.iter().take(limit) {
            let Some(result) = store.records.result(id).await? else { continue };
            let job = if args.samples { store.records.job_of(id).await? } else { None };
            listing.add(&result, job.as_ref())?;
            listed += 1;
        }
    } else {
        let mut results = store.records.list(args.filter(args.samples));
        while listed < limit
            && let Some((result, job)) = results.try_next().await?
        {
            if args.matches(&result) {
                listing.add(&result, job.as_ref())?;
                listed += 1;
            }
        }
    }
    listing.flush()?;
    if listed == 0 {
        terminal::note("No results match.");
    }
    Ok(Exit::Done)
}

/// Only their ids, so that sorting a large store takes little memory.
async fn worst_first(store: &Store, args: &Args) -> anyhow::Result<Vec<String>> {
    let (evidence, mut ranked) = (Evidence::of(Some(store.clone())).await?, Vec::new());
    let mut results = store.records.list(args.filter(false));
    while let Some((result, _)) = results.try_next().await? {
        if let Some(score) = result.score.filter(|_| args.matches(&result)) {
            let share = evidence
                .meaning(&result.rubric)
                .map_or(score, |meaning| meaning.scale.normalise(score));
            ranked.push((share.0, result.id));
        }
    }
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    Ok(ranked.into_iter().map(|(_, id)| id).collect())
}
