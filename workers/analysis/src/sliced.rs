//! One rubric's samples in memory, each once and with its slices, for the analyses that look at
//! them in many ways.

use std::{ops::Range, sync::Arc};

use foldhash::{HashMap, HashSet};
use juror_base::model::{Result, memory};
use juror_core::{
    Lane, RubricRef, Scale,
    stats::{Observation, Traffic},
};
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    ResultSource,
    counting::CountOnce,
    figures::Counted,
    groups::{Group, Reading, ResultRef},
    placing::Pool,
    slices::SliceKeys,
};

/// How many examples a slice or a kind of failure has.
const EXAMPLES: usize = 3;

pub(super) struct Sliced {
    pub(super) rows: Vec<Row>,
    /// The slices of all the rows, one row's after another's.
    slices: Vec<SliceKeys>,
    /// The share of the stored results that was read.
    pub(super) read_share: f64,
}

pub(super) struct Row {
    pub(super) group: Arc<Group>,
    pub(super) sample: u64,
    pub(super) observation: Observation,
    pub(super) result: ResultRef,
    slices: Range<usize>,
}

/// A sample that shows a finding. Its JSON is its job's id.
#[derive(Clone, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Example {
    pub job_id: String,
    #[serde(skip)]
    pub sample: u64,
    #[serde(skip)]
    pub score: Option<f64>,
    #[serde(skip)]
    pub reason: String,
}

impl Sliced {
    /// Reads about `most` of the rubric's results, spread evenly over all that the source has.
    pub(super) async fn read(
        source: &ResultSource,
        rubric: &RubricRef,
        most: usize,
    ) -> Result<Self> {
        let mut rows = Vec::new();
        let mut slices = Vec::new();
        let mut pools = HashMap::default();
        let mut pool_of_group = HashMap::default();
        let mut counts = Vec::new();
        let reading = Reading { with_slices: true, at_most: Some(most), ..Reading::default() };
        let reading = source.each_counted_as(Some(rubric), reading, |group, facts, result, own| {
            let pool = *pool_of_group.entry(group.number).or_insert_with(|| {
                let pool = *pools.entry(Pool::of(group)).or_insert(counts.len());
                counts.resize_with(pools.len(), CountOnce::new);
                pool
            });
            let start = slices.len();
            slices.extend(own.iter().chain(&group.variant_keys));
            let row = Row {
                group: group.clone(),
                sample: facts.sample,
                observation: Counted::new(group, facts).observation,
                result: result.clone(),
                slices: start..slices.len(),
            };
            match facts.score {
                None => counts[pool].add_failure(facts.sample, row),
                Some(score) if counts[pool].add_score(facts.sample) => {
                    group.check(score)?;
                    rows.push(row);
                }
                Some(_) => {}
            }
            Ok(())
        });
        let read_share = Box::pin(reading).await?;
        rows.extend(counts.into_iter().flat_map(CountOnce::into_failures));
        memory::need(2 * (size_of_val(&rows[..]) + size_of_val(&slices[..]))).await?;
        Ok(Self { rows, slices, read_share })
    }

    /// Whether any row has a tool or a document.
    pub(super) fn has_slices_of_samples(&self) -> bool {
        let kinds = juror_core::SliceKind::IN_SAMPLES.each_ref().map(juror_base::model::kind_key);
        self.slices.iter().any(|[kind, _]| kinds.contains(kind))
    }

    pub(super) fn slices_of(&self, row: &Row) -> &[SliceKeys] {
        &self.slices[row.slices.clone()]
    }

    /// Keeps the one rubric version, scorer and lane that best describes all of `periods`, and
    /// returns one of its groups. Live traffic comes before files, and a version that has been live
    /// before a candidate. Of the rest, it is the pool whose smallest period has the most scores.
    pub(super) fn keep_main_pool(periods: &mut [&mut Self]) -> Option<Arc<Group>> {
        let mut pools = HashMap::<Pool, (Arc<Group>, Vec<usize>)>::default();
        for (at, period) in periods.iter().enumerate() {
            let mut by_group = HashMap::default();
            for row in period.rows.iter().filter(|row| row.group.meaning.is_ok()) {
                let is_judged = row.observation.score.is_some() && !row.group.is_no_reply;
                by_group.entry(row.group.number).or_insert((&row.group, 0)).1 +=
                    usize::from(is_judged);
            }
            for (group, count) in by_group.into_values() {
                let new = || (group.clone(), vec![0; periods.len()]);
                pools.entry(Pool::of(group)).or_insert_with(new).1[at] += count;
            }
        }
        let rank = |(pool, (group, counts)): &(Pool, (Arc<Group>, Vec<usize>))| {
            let fewest = counts.iter().min().copied();
            let is_candidate = group.meaning.as_ref().is_ok_and(|it| it.is_candidate);
            let latest = counts.last().copied();
            (
                group.lane == Some(Lane::Live),
                fewest > Some(0),
                !is_candidate,
                fewest,
                latest,
                pool.clone(),
            )
        };
        let (pool, (main, _)) = pools.into_iter().max_by_key(rank)?;

        // If a period has no judged sample at all, its failures could not be placed with a scorer.
        for period in periods {
            let is_judged = |row: &Row| row.observation.score.is_some() && !row.group.is_no_reply;
            let has_none_judged = !period.rows.iter().any(is_judged);
            let mut is_kept = HashMap::default();
            period.rows.retain(|Row { group, .. }| {
                *is_kept.entry(group.number).or_insert_with(|| {
                    Pool::of(group) == pool
                        || (has_none_judged
                            && group.lane == main.lane
                            && group.rubric == main.rubric)
                })
            });
        }
        Some(main)
    }
}

pub(super) fn traffic_of<'a>(scale: Scale, rows: impl IntoIterator<Item = &'a Row>) -> Traffic {
    Traffic::of(scale, rows.into_iter().map(|row| row.observation))
}

impl ResultSource {
    /// Reads the first few of `rows` that are of different sessions.
    pub(super) async fn examples(&self, rows: Vec<&Row>) -> Result<Vec<Example>> {
        let mut sessions = HashSet::default();
        let mut examples = Vec::new();
        for row in rows {
            if examples.len() == EXAMPLES {
                break;
            }
            if sessions.insert(row.observation.draw.cluster.unwrap_or(row.sample))
                && let Some(view) = self.view_of(row.result.clone(), false).await?
            {
                examples.push(Example {
                    sample: row.sample,
                    score: view.score(),
                    reason: view.reason.unwrap_or_default(),
                    job_id: view.job_id,
                });
            }
        }
        Ok(examples)
    }
}
