//! What a summary is split by, and what each slice of such a breakdown costs the mean.

use juror_base::model::{Error, Result, kind_key};
use juror_core::{RubricRef, SliceKind, limits::clip, stats::Observation};
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    ResultSource,
    slices::{SliceKeys, Sorted},
};

/// The values of `--by`, checked.
pub(super) struct Splits {
    pub(super) names: Vec<String>,
    pub(super) by_day: bool,
    /// The key of the kind, for a split by tools, failed tools or documents.
    kind_in_samples: Option<u64>,
    /// The labels, for a split by a category or an outside score.
    pub(super) sorted: Option<Sorted>,
}

/// The parts of a weighted mean.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Totals {
    weight: f64,
    total: f64,
}

/// What one slice of a breakdown means for the whole.
#[derive(Clone, Copy, Serialize, JsonSchema)]
#[schemars(rename = "SliceCost")]
pub struct Cost {
    /// How much higher the mean would be without this slice.
    pub costs_mean: Option<f64>,
    /// The slice's share of the scored traffic.
    pub traffic_share: f64,
}

impl Splits {
    pub(super) async fn parse(source: &ResultSource, by: Vec<String>) -> Result<Self> {
        let mut splits =
            Self { names: Vec::new(), by_day: false, kind_in_samples: None, sorted: None };
        for name in by.iter().map(|name| name.trim()) {
            if ["rubric", "version"].contains(&name) || splits.names.iter().any(|it| it == name) {
                continue;
            }
            splits.names.push(name.to_owned());
            match name.parse() {
                _ if name == "day" => splits.by_day = true,
                Ok(SliceKind::Variant | SliceKind::Tag(_)) => {}
                Ok(_) if splits.kind_in_samples.is_some() || splits.sorted.is_some() => {
                    return Err(Error::invalid(
                        "split by only one of tool, tool_error, document, category:RUBRIC and score:NAME; \
                         a slice as a filter narrows by another",
                    ));
                }
                Ok(SliceKind::Category(name)) => {
                    splits.sorted =
                        Some(source.sorted_by(&RubricRef { name, version: None }).await?);
                }
                Ok(SliceKind::Score(name)) => {
                    let sorted = source.sorted_by_score(&name).await?;
                    if sorted.labels.is_empty()
                        && let Some(message) = source.unknown_score(&name).await?
                    {
                        return Err(Error::invalid(message));
                    }
                    splits.sorted = Some(sorted);
                }
                Ok(kind) => splits.kind_in_samples = Some(kind_key(&kind)),
                Err(_) => {
                    return Err(Error::invalid(format!(
                        "cannot split by `{}`; use variant, day, tag:NAME, tool, tool_error, document, \
                         category:RUBRIC or score:NAME",
                        clip(name, 80)
                    )));
                }
            }
        }
        Ok(splits)
    }

    pub(super) fn tags(&self) -> Vec<&str> {
        self.names.iter().filter_map(|name| name.strip_prefix("tag:")).collect()
    }

    pub(super) fn needs_slices(&self) -> bool {
        self.kind_in_samples.is_some()
    }

    /// Whether the rows are sorted by their cost. Days and the few variants keep their own order.
    pub(super) fn is_a_breakdown(&self) -> bool {
        !self.by_day && self.names.iter().any(|name| name != "variant")
    }

    /// Gives the slices of the split's kind that a sample is in, or one `None` if it is in none.
    /// `own` are all the slices that its result has in the index.
    pub(super) fn slices_of(
        &self,
        sample: u64,
        own: &[SliceKeys],
    ) -> impl Iterator<Item = Option<SliceKeys>> {
        let of_kind = own.iter().copied().filter(|[kind, _]| Some(*kind) == self.kind_in_samples);
        let mut slices = of_kind.chain(self.sorted.as_ref().and_then(|it| it.keys_of(sample)));
        [slices.next()].into_iter().chain(slices.map(Some))
    }
}

impl Totals {
    pub(super) fn add(&mut self, observation: &Observation) {
        if let Some(score) = observation.score {
            self.weight += observation.draw.weight();
            self.total += observation.draw.weight() * score;
        }
    }

    pub(super) fn cost_in(&self, all: &Self) -> Cost {
        let rest = all.weight - self.weight;
        let has_both = self.weight > 0.0 && rest > 1e-9 * all.weight;
        Cost {
            costs_mean: has_both.then(|| (all.total - self.total) / rest - all.total / all.weight),
            traffic_share: if all.weight > 0.0 { self.weight / all.weight } else { 0.0 },
        }
    }
}

/// Sorts the rows of each pool, which are next to each other, with the costliest first. It keeps up
/// to `limit` of each pool.
pub(super) fn costliest<T: Copy>(
    mut rows: Vec<T>,
    pool: impl Fn(&T) -> usize,
    cost: impl Fn(&T) -> Cost,
    limit: Option<usize>,
) -> Vec<T> {
    let amount = |row: &T| cost(row).costs_mean.unwrap_or_default();
    let mut kept = Vec::new();
    for of_pool in rows.chunk_by_mut(|a, b| pool(a) == pool(b)) {
        of_pool.sort_by(|a, b| amount(b).total_cmp(&amount(a)));
        kept.extend(of_pool.iter().take(limit.unwrap_or(usize::MAX)));
    }
    kept
}
