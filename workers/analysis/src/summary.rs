//! Summarises results as mean scores with confidence intervals, in a row for each rubric version,
//! lane, scorer and requested split.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use foldhash::HashMap;
use jiff::Timestamp;
use juror_base::model::{Error, Facts, Result, Scorer, memory};
use juror_core::{Lane, RubricId, RubricRef, Scale};
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    Meaning, ResultSource, Reviews,
    counting::CountOnce,
    figures::{Counted, Figures, Gathered},
    groups::{Group, ResultRef},
    placing::Pool,
    reviews::ReviewsByWording,
    trend::{History, Trend},
};
use crate::report::Report;

const DAY_MICROSECONDS: i64 = 86_400_000_000;
/// About how much memory a row takes.
const ROW_BYTES: usize = 2048;
/// About how much memory each split adds to a row, without its text.
const SPLIT_BYTES: usize = 128;

#[derive(Clone, Default)]
pub struct SummaryRequest {
    pub rubric: Option<RubricRef>,
    /// What to split rows by, beside rubric version, lane and scorer: `variant`, `day` or
    /// `tag:NAME`.
    pub by: Vec<String>,
    /// If this is set, each row covers the samples from this time on and has a [`Trend`]. Earlier
    /// samples serve only as the trend's baseline.
    pub trend_since: Option<Timestamp>,
}

/// The report of `juror summary`.
#[derive(Serialize)]
#[serde(transparent)]
pub struct Summary {
    pub rows: Vec<SummaryRow>,
    #[serde(skip)]
    by: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Key {
    pub rubric: Option<String>,
    pub version: Option<u32>,
    digest: Option<String>,
    /// `live` for traffic from the queue, with its backfills, and `offline` for files.
    pub lane: Option<Lane>,
    #[serde(flatten)]
    pub scorer: Scorer,
    #[serde(flatten)]
    by: BTreeMap<String, Option<String>>,
}

/// The running totals of one row.
struct RowTally {
    scale: Scale,
    gathered: Gathered,
    history: History,
}

/// The scores of one rubric version from one model, on live traffic or on files.
#[derive(Serialize, JsonSchema)]
pub struct SummaryRow {
    #[serde(flatten)]
    pub key: Key,
    #[serde(flatten)]
    pub figures: Figures,
    #[serde(skip)]
    pub meaning: Option<Meaning>,
    #[serde(skip)]
    pub trend: Trend,
}

/// The running totals of every row of a summary. Gathering them from millions of results is slow,
/// so a server keeps them and calls [`Self::summary_with`] on each request.
pub struct Tallies {
    /// Each row's index in `tallies`.
    keys: BTreeMap<Key, usize>,
    tallies: Vec<RowTally>,
    by: Vec<String>,
    /// About how much memory the rows take.
    pub bytes: usize,
}

/// Reads the results that match the request, and summarises them.
pub async fn summarise(source: &ResultSource, request: SummaryRequest) -> Result<Summary> {
    let reviews = source.reviews(request.rubric.as_ref()).await?;
    let tallies = Tallies::gather(source, request, &reviews).await?;
    Ok(tallies.summary(source, &tallies))
}

impl Tallies {
    /// Reads the results that match the request, and adds each sample to its row.
    pub async fn gather(
        source: &ResultSource,
        request: SummaryRequest,
        reviews: &Reviews,
    ) -> Result<Self> {
        let SummaryRequest { rubric, mut by, trend_since } = request;
        by.retain(|by| by != "rubric" && by != "version");
        if let Some(unknown) = by.iter().find(|by| !is_split(by)) {
            return Err(Error::invalid(format!(
                "cannot split by `{unknown}`; use variant, day or tag:NAME"
            )));
        }
        let tags: Vec<_> = by.iter().filter_map(|by| by.strip_prefix("tag:")).collect();
        let by_day = by.iter().any(|by| by == "day");
        let trend_since = trend_since.map(Timestamp::as_microsecond);
        let mut reviews = ReviewsByWording::new(source, reviews);
        let mut keys = BTreeMap::<Key, usize>::new();
        let mut tallies = Vec::<RowTally>::new();
        // A sample counts once in its pool, even if the splits spread that pool over several rows.
        let mut pools = HashMap::default();
        let mut pool_counts = Vec::new();
        // For each group and day, the index of its row in `tallies` and of its pool in
        // `pool_counts`.
        let mut indices = HashMap::default();
        let row_bytes = AtomicUsize::new(0);
        let add = |group: &Arc<Group>, facts: &Facts, _: &ResultRef| {
            let day = facts.time.filter(|_| by_day).map(|time| time.div_euclid(DAY_MICROSECONDS));
            let &mut (row, pool) = indices.entry((group.number, day)).or_insert_with(|| {
                let row = *keys.entry(key(group, day, &by)).or_insert_with_key(|key| {
                    row_bytes.fetch_add(key.row_bytes(), Ordering::Relaxed);
                    tallies.len()
                });
                let pool = *pools.entry(Pool::of(group)).or_insert(pool_counts.len());
                tallies
                    .resize_with(keys.len(), || RowTally::new(source, &group.rubric, &mut reviews));
                pool_counts.resize_with(pools.len(), CountOnce::new);
                (row, pool)
            });
            match facts.score {
                None => {
                    pool_counts[pool].add_failure(facts.sample, (row, Counted::new(group, facts)))
                }
                Some(score) if pool_counts[pool].add_score(facts.sample) => {
                    group.check(score)?;
                    tallies[row].add(&Counted::new(group, facts), trend_since);
                }
                Some(_) => {}
            }
            Ok(())
        };
        source.each_counted_in_rows(rubric.as_ref(), &tags, &row_bytes, add).await?;
        // Only now is it known which failed samples never got a score.
        for (row, failure) in pool_counts.into_iter().flat_map(CountOnce::into_failures) {
            tallies[row].add(&failure, trend_since);
        }
        Ok(Self { keys, tallies, by, bytes: row_bytes.into_inner() })
    }

    /// Makes the summary with the current `reviews`, which may be newer than these tallies. Only
    /// the reviewed samples are read again.
    pub async fn summary_with(
        &self,
        source: &ResultSource,
        request: SummaryRequest,
        reviews: &Reviews,
    ) -> Result<Summary> {
        // Three more things of about this size are made: the reviewed samples' tallies, the rows
        // and the response.
        memory::need(3 * self.bytes).await?;
        let mut reviewed =
            Self::gather(&source.only(reviews.random_samples()), request, reviews).await?;
        let mut reviews = ReviewsByWording::new(source, reviews);
        // Every row needs a counterpart, even if none of its samples was reviewed.
        for key in self.keys.keys() {
            if *reviewed.keys.entry(key.clone()).or_insert(reviewed.tallies.len())
                == reviewed.tallies.len()
            {
                reviewed.tallies.push(RowTally::new(source, &key.rubric_id(), &mut reviews));
            }
        }
        Ok(self.summary(source, &reviewed))
    }

    /// Makes the summary, with each row's labels taken from the same row of `reviewed`.
    fn summary(&self, source: &ResultSource, reviewed: &Self) -> Summary {
        let row = |(key, index): (&Key, &usize)| {
            let RowTally { gathered, history, .. } = &self.tallies[*index];
            SummaryRow {
                key: key.clone(),
                figures: gathered.figures(&reviewed.tallies[reviewed.keys[key]].gathered),
                meaning: source.meaning(&key.rubric_id()).ok(),
                trend: history.trend(&gathered.traffic),
            }
        };
        Summary { rows: self.keys.iter().map(row).collect(), by: self.by.clone() }
    }
}

impl RowTally {
    fn new(source: &ResultSource, rubric: &RubricId, reviews: &mut ReviewsByWording<'_>) -> Self {
        // An unknown rubric has only errors and no scores, so any scale will do.
        let scale = source.meaning(rubric).map_or(Scale::UNIT, |meaning| meaning.scale);
        Self {
            scale,
            gathered: Gathered::new(scale, reviews.of(rubric)),
            history: History::default(),
        }
    }

    fn add(&mut self, counted: &Counted, trend_since: Option<i64>) {
        let observation = counted.observation;
        if trend_since.zip(observation.time).is_some_and(|(since, time)| time < since) {
            return self.history.add_earlier(self.scale, observation);
        }
        self.gathered.add(counted);
        if trend_since.is_some() {
            self.history.add(observation);
        }
    }
}

impl Key {
    fn row_bytes(&self) -> usize {
        let split = |(name, value): (&String, &Option<String>)| {
            SPLIT_BYTES + name.len() + value.as_ref().map_or(0, String::len)
        };
        ROW_BYTES + self.by.iter().map(split).sum::<usize>()
    }

    /// The row's variant, or `None` unless the rows are split by variant.
    pub(super) fn variant(&self) -> Option<&str> {
        self.by.get("variant")?.as_deref()
    }

    pub fn rubric_id(&self) -> RubricId {
        RubricId { name: self.rubric.clone(), version: self.version, digest: self.digest.clone() }
    }
}

fn is_split(by: &str) -> bool {
    ["variant", "day"].contains(&by) || by.strip_prefix("tag:").is_some_and(|name| !name.is_empty())
}

/// The key of the row that a group's results belong to. `day` counts days from the Unix epoch.
fn key(group: &Group, day: Option<i64>, by: &[String]) -> Key {
    let value = |by: &str| match by {
        "variant" => group.variant.clone(),
        "day" => Some(
            Timestamp::from_microsecond(day? * DAY_MICROSECONDS).ok()?.strftime("%F").to_string(),
        ),
        tag => group.tags.get(&tag["tag:".len()..]).cloned(),
    };
    let rubric = group.rubric.clone();
    let by = by.iter().map(|by| (by.clone(), value(by))).collect();
    Key {
        rubric: rubric.name,
        version: rubric.version,
        digest: rubric.digest,
        lane: group.lane,
        scorer: group.scorer.clone(),
        by,
    }
}

impl Summary {
    pub fn to_report(&self) -> Report {
        let Self { rows, by } = self;
        let mut report =
            Report::new(if rows.is_empty() { "No results match." } else { "Mean scores" });
        let splits: Vec<_> = by.iter().map(String::as_str).collect();
        let has_several_lanes = rows.iter().any(|row| row.key.lane != rows[0].key.lane);
        let cells = |SummaryRow { key, figures, .. }: &SummaryRow| {
            let version = key.version.map(|version| format!("@{version}")).unwrap_or_default();
            let lane = key.lane.filter(|_| has_several_lanes).map(Lane::as_str);
            let names = [
                key.rubric.clone().unwrap_or_default() + &version,
                lane.unwrap_or_default().to_owned(),
                key.scorer.to_string(),
            ];
            let splits = by.iter().map(|by| key.by[by].clone().unwrap_or_default());
            names.into_iter().chain(splits).chain(figures.cells()).collect::<Vec<_>>()
        };
        let header = [&["Rubric", "Lane", "Model"], &splits[..], &Figures::HEADER];
        report.table(&header.concat(), rows.iter().map(cells));
        if rows.iter().any(|row| row.figures.n > 0 && row.figures.unscored_share > 0.0) {
            report.text(
                "A mean is of the scored samples. Its interval allows for any score on the rest.",
            );
        }
        if rows.iter().any(|row| row.figures.labels_needed.is_some()) {
            report.text("Only labels of samples that were drawn at random correct a mean.");
        }
        report
    }
}
