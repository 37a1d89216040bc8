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
    breakdown::{self, Cost, Splits, Totals},
    counting::CountOnce,
    figures::{Counted, Figures, Gathered},
    groups::{Group, Reading, ResultRef},
    placing::Pool,
    reviews::ReviewsByWording,
    slices::SliceKeys,
    trend::{History, Trend},
};
use crate::report::{Report, percent, signed};

const DAY_MICROSECONDS: i64 = 86_400_000_000;
/// About how much memory a row takes.
const ROW_BYTES: usize = 2048;
/// About how much memory each split adds to a row, without its text.
const SPLIT_BYTES: usize = 128;

#[derive(Clone, Default)]
pub struct SummaryRequest {
    pub rubric: Option<RubricRef>,
    /// What to split rows by, beside rubric version, lane and scorer: `day`, or a kind of slice.
    pub by: Vec<String>,
    /// The most rows of a breakdown for each rubric version, lane and scorer.
    pub limit: Option<usize>,
    /// If more results match than about this many, only an even spread of them is read.
    pub at_most: Option<usize>,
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
    /// How many rows the request's `limit` has left out.
    #[serde(skip)]
    pub left_out: usize,
    /// The share of the results that was read.
    #[serde(skip)]
    pub read_share: f64,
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
    pub by: BTreeMap<String, Option<String>>,
}

/// The running totals of one row.
struct RowTally {
    scale: Scale,
    gathered: Gathered,
    history: History,
    totals: Totals,
    /// The index of the row's pool.
    pool: usize,
    /// For a split by a slice that the index has only as a hash, its keys and a result that is in it.
    unnamed: Option<(SliceKeys, ResultRef)>,
}

/// The scores of one rubric version from one model, on live traffic or on files.
#[derive(Serialize, JsonSchema)]
pub struct SummaryRow {
    #[serde(flatten)]
    pub key: Key,
    /// For a document, its first words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(flatten)]
    pub cost: Option<Cost>,
    #[serde(flatten)]
    pub figures: Figures,
    #[serde(skip)]
    pub meaning: Option<Meaning>,
    #[serde(skip)]
    pub trend: Trend,
    /// Each bar's name, and its share of the scores.
    #[serde(skip)]
    pub histogram: Vec<(String, f64)>,
}

/// The running totals of every row of a summary. Gathering them from millions of results is slow,
/// so a server keeps them and calls [`Self::summary_with`] on each request.
pub struct Tallies {
    /// Each row's index in `tallies`.
    keys: BTreeMap<Key, usize>,
    tallies: Vec<RowTally>,
    /// The scores of each pool, whatever their rows.
    pools: Vec<Totals>,
    splits: Splits,
    limit: Option<usize>,
    read_share: f64,
    /// About how much memory the rows take.
    pub bytes: usize,
}

/// Reads the results that match the request, and summarises them.
pub async fn summarise(source: &ResultSource, request: SummaryRequest) -> Result<Summary> {
    let reviews = source.reviews(request.rubric.as_ref()).await?;
    let tallies = Tallies::gather(source, request, &reviews).await?;
    tallies.summary(source, &tallies).await
}

impl Tallies {
    /// Reads the results that match the request, and adds each sample to its row.
    pub async fn gather(
        source: &ResultSource,
        request: SummaryRequest,
        reviews: &Reviews,
    ) -> Result<Self> {
        let SummaryRequest { rubric, by, limit, at_most, trend_since } = request;
        let splits = Box::pin(Splits::parse(source, by)).await?;
        let trend_since = trend_since.map(Timestamp::as_microsecond);
        let mut reviews = ReviewsByWording::new(source, reviews);
        let mut keys = BTreeMap::<Key, usize>::new();
        let mut tallies = Vec::<RowTally>::new();
        // A sample counts once in its pool, even if the splits spread that pool over several rows.
        let mut pool_numbers = HashMap::default();
        let mut pool_counts = Vec::new();
        let mut pools = Vec::<Totals>::new();
        // For each group, day and slice, the index of its row in `tallies`.
        let mut indices = HashMap::default();
        let row_bytes = AtomicUsize::new(0);

        // A sample that called several tools, or retrieved several documents, is in several rows.
        let mut rows = Vec::new();
        let add = |group: &Arc<Group>, facts: &Facts, result: &ResultRef, slices: &[SliceKeys]| {
            let day =
                facts.time.filter(|_| splits.by_day).map(|it| it.div_euclid(DAY_MICROSECONDS));
            rows.clear();
            rows.extend(splits.slices_of(facts.sample, slices).map(|slice| {
                *indices.entry((group.number, day, slice)).or_insert_with(|| {
                    *keys.entry(key(group, day, slice, &splits)).or_insert_with_key(|key| {
                        row_bytes.fetch_add(key.row_bytes(), Ordering::Relaxed);
                        let pool = *pool_numbers.entry(Pool::of(group)).or_insert(pools.len());
                        pools.resize(pool_numbers.len(), Totals::default());
                        pool_counts.resize_with(pools.len(), CountOnce::new);
                        let unnamed = slice.map(|slice| (slice, result.clone()));
                        let empty = RowTally::new(source, &group.rubric, &mut reviews);
                        tallies.push(RowTally { pool, unnamed, ..empty });
                        tallies.len() - 1
                    })
                })
            }));
            let pool = tallies[rows[0]].pool;
            // Only the samples that both rubrics drew have a category, so they stand for more.
            let own = Counted::new(group, facts);
            let mut counted = own.clone();
            if let Some(sorted) = &splits.sorted {
                counted.observation.draw = sorted.joint_draw(facts.sample, facts.draw);
            }
            match facts.score {
                None => pool_counts[pool].add_failure(facts.sample, (rows.clone(), counted)),
                Some(score) if pool_counts[pool].add_score(facts.sample) => {
                    group.check(score)?;
                    if trend_since.is_none_or(|since| facts.time.is_none_or(|time| time >= since)) {
                        pools[pool].add(&own.observation);
                    }
                    rows.iter().for_each(|row| tallies[*row].add(&counted, trend_since));
                }
                Some(_) => {}
            }
            Ok(())
        };
        let tags = splits.tags();
        let with_slices = splits.needs_slices();
        let reading = Reading { tags: &tags, with_slices, at_most, row_bytes: Some(&row_bytes) };
        let read_share = source.each_counted_as(rubric.as_ref(), reading, add).await?;

        // Only now is it known which failed samples never got a score.
        for (rows, failure) in pool_counts.into_iter().flat_map(CountOnce::into_failures) {
            rows.into_iter().for_each(|row| tallies[row].add(&failure, trend_since));
        }
        Ok(Self { keys, tallies, pools, splits, limit, read_share, bytes: row_bytes.into_inner() })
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
        self.summary(source, &reviewed).await
    }

    /// Makes the summary, with each row's labels taken from the same row of `reviewed`.
    async fn summary(&self, source: &ResultSource, reviewed: &Self) -> Result<Summary> {
        let is_absent = |tag: &&str| {
            let by = format!("tag:{tag}");
            self.keys.keys().all(|key| key.by[&by].is_none())
        };
        let unsplit =
            self.splits.tags().into_iter().filter(|it| !self.keys.is_empty() && is_absent(it));
        let why_not = match self.keys.is_empty() {
            true => source.why_nothing_matches(&source.query(None)).await?,
            false => source.unknown_tag(unsplit.collect()).await?,
        };
        if let Some(message) = why_not {
            return Err(Error::invalid(message));
        }

        let cost = |tally: &RowTally| tally.totals.cost_in(&self.pools[tally.pool]);
        let mut shown =
            Vec::from_iter(self.keys.iter().map(|(key, row)| (key, &self.tallies[*row])));
        if self.splits.is_a_breakdown() {
            shown = breakdown::costliest(shown, |it| it.1.pool, |it| cost(it.1), self.limit);
        }
        let unnamed = Vec::from_iter(shown.iter().filter_map(|(_, tally)| tally.unnamed.clone()));
        let names = Box::pin(source.name_slices(unnamed, self.splits.sorted.as_slice())).await?;

        let row = |(key, tally): (&Key, &RowTally)| {
            let RowTally { gathered, history, unnamed, .. } = tally;
            let name = unnamed.as_ref().and_then(|(keys, _)| names.get(keys));
            let meaning = source.meaning(&key.rubric_id()).ok();
            let is_split = !self.splits.by_day && self.pools[tally.pool] != tally.totals;
            let has_cost = (self.splits.is_a_breakdown() || is_split)
                && meaning.is_some_and(|it| it.has_scores);
            let mut named_key = key.clone();
            named_key
                .by
                .extend(name.map(|it| (it.slice.kind.to_string(), Some(it.slice.value.clone()))));
            SummaryRow {
                key: named_key,
                text: name.and_then(|name| name.text.clone()),
                cost: has_cost.then(|| cost(tally)),
                figures: gathered.figures(&reviewed.tallies[reviewed.keys[key]].gathered),
                meaning,
                trend: history.trend(&gathered.traffic),
                histogram: gathered.traffic.scores().histogram(),
            }
        };
        Ok(Summary {
            left_out: self.keys.len() - shown.len(),
            rows: shown.into_iter().map(row).collect(),
            by: self.splits.names.clone(),
            read_share: self.read_share,
        })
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
            totals: Totals::default(),
            pool: 0,
            unnamed: None,
        }
    }

    fn add(&mut self, counted: &Counted, trend_since: Option<i64>) {
        let observation = counted.observation;
        if let (Some(variant), Some(time), Some(_)) =
            (&counted.group.variant, observation.time, trend_since)
        {
            self.history.add_variant(variant, time);
        }
        if trend_since.zip(observation.time).is_some_and(|(since, time)| time < since) {
            return self.history.add_earlier(self.scale, observation);
        }
        self.gathered.add(counted);
        self.totals.add(&observation);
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

/// The key of the row that a group's results belong to. `day` counts days from the Unix epoch.
/// A `slice` stands there as its hash, until the row is shown.
fn key(group: &Group, day: Option<i64>, slice: Option<SliceKeys>, splits: &Splits) -> Key {
    let value = |by: &str| match by {
        "variant" => group.variant.clone(),
        "day" => Some(
            Timestamp::from_microsecond(day? * DAY_MICROSECONDS).ok()?.strftime("%F").to_string(),
        ),
        other => match other.strip_prefix("tag:") {
            Some(tag) => group.tags.get(tag).cloned(),
            None => slice.map(|[_, own]| format!("{own:016x}")),
        },
    };
    let rubric = group.rubric.clone();
    let by = splits.names.iter().map(|by| (by.clone(), value(by))).collect();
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
        let Self { rows, by, left_out, .. } = self;
        let mut report =
            Report::new(if rows.is_empty() { "No results match." } else { "Mean scores" });
        let splits: Vec<_> = by.iter().map(String::as_str).collect();
        let has_several_lanes = rows.iter().any(|row| row.key.lane != rows[0].key.lane);
        let cells = |SummaryRow { key, text, cost, figures, .. }: &SummaryRow| {
            let version = key.version.map(|version| format!("@{version}")).unwrap_or_default();
            let lane = key.lane.filter(|_| has_several_lanes).map(Lane::as_str);
            let names = [
                key.rubric.clone().unwrap_or_default() + &version,
                lane.unwrap_or_default().to_owned(),
                key.scorer.to_string(),
            ];
            let splits = by.iter().map(|by| {
                key.by[by].clone().or(cost.map(|_| "(none)".to_owned())).unwrap_or_default()
            });
            let of_slice = [
                text.clone(),
                cost.map(|it| signed(it.costs_mean)),
                cost.map(|it| percent(it.traffic_share)),
            ];
            let splits = splits.chain(of_slice.map(Option::unwrap_or_default));
            names.into_iter().chain(splits).chain(figures.cells()).collect::<Vec<_>>()
        };
        let header = [
            &["Rubric", "Lane", "Model"],
            &splits[..],
            &["Starts", "Costs the mean", "Traffic"],
            &Figures::HEADER,
        ];
        report.table(&header.concat(), rows.iter().map(cells));
        if *left_out > 0 {
            report.text(format!("{left_out} more rows cost the mean less. --limit shows more."));
        }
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
