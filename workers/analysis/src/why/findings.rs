//! Gives the statistics the two sides' samples with the slices that could be causes, and describes
//! the slices that they find.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use juror_base::model::{Result, kind_key};
use juror_core::{
    REDACTED_TAG, Scale, Score, Slice, SliceKind,
    stats::{self, Observation, SlicedScore, Tally, WeakSlice},
    tags,
};

use super::FoundSlice;
use crate::{
    NamedSlice, ResultSource,
    sliced::{Row, Sliced},
    slices::{SliceKeys, Sorted},
};

/// The tags with which Juror describes a job. They are effects or bookkeeping, and never causes.
const OWN_TAGS: [&str; 9] = [
    tags::ALWAYS_TAG,
    tags::SCOPE_TAG,
    tags::SPANS_TAG,
    tags::OPEN_TAG,
    tags::UNJUDGED_TAG,
    tags::CUT_TAG,
    tags::NO_REPLY_TAG,
    tags::NO_CONTEXT_TAG,
    REDACTED_TAG,
];
/// A slice has taken over if it had less than this share of the traffic, and now lacks less.
const NEXT_TO_NONE: f64 = 0.02;
/// The most slices that are listed as holding the same samples as another, or as having taken over.
const MOST_ALIKE: usize = 5;

/// What is explained.
#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Score(Scale),
    /// Whether the user got a reply, as 1 or 0.
    Reply,
}

pub(super) struct Search<'a> {
    source: &'a ResultSource,
    /// For each side, its rows, each with the numbers of its slices.
    sides: [Vec<(&'a Row, Vec<u32>)>; 2],
    /// The keys of each slice, by its number.
    keys: Vec<SliceKeys>,
    categories: Vec<Sorted>,
    failure_kinds: Option<Sorted>,
}

impl Outcome {
    fn scale(self) -> Scale {
        if let Self::Score(scale) = self { scale } else { Scale::BINARY }
    }

    fn of(self, observation: &Observation) -> Option<f64> {
        match self {
            Self::Score(_) => observation.score,
            Self::Reply => Some(f64::from(!observation.is_no_reply)),
        }
    }
}

impl<'a> Search<'a> {
    pub(super) async fn prepare(
        sources: &'a [ResultSource; 2],
        rubric: &str,
        periods: [&'a Sliced; 2],
        is_experiment: bool,
    ) -> Result<Self> {
        let since = sources[0].query(None).since;
        let both = sources[1].narrowed(|query| query.since = since);
        let mut categories = Vec::new();
        let mut failure_kinds = None;
        if both.store_to_read().is_some() {
            let mut describing = both.describing_rubrics();
            describing.retain(|it| it.name != rubric);
            for rubric in &describing {
                categories.push(both.sorted_by(rubric).await?);
            }
            if let Some(follower) = both.follower_of(rubric) {
                failure_kinds = Some(sources[1].sorted_by(&follower).await?);
            }
        }
        // A topic that holds only the few of its samples that were sorted would seem small, and to
        // have grown if one side was sorted more fully.
        categories.retain(|sorted| {
            let [before, after] = periods.map(|period| {
                let known = period.rows.iter().filter(|row| sorted.label_of(row.sample).is_some());
                known.count() as f64 / period.rows.len().max(1) as f64
            });
            periods[0].rows.is_empty() || before.min(after) >= 0.8
        });

        let mut no_causes = Vec::from(OWN_TAGS.map(|name| SliceKind::Tag(name.to_owned())));
        no_causes.push(SliceKind::Category(rubric.to_owned()));
        no_causes.extend(is_experiment.then_some(SliceKind::Variant));
        let no_causes = HashSet::from_iter(no_causes.iter().map(kind_key));
        let mut keys = Vec::new();
        let mut numbers = HashMap::default();
        let sides = periods.map(|period| {
            let with_slices = |row: &'a Row| {
                let joined = categories.iter().filter_map(|sorted| sorted.keys_of(row.sample));
                let own = period.slices_of(row).iter().copied().chain(joined);
                let number = |slice: SliceKeys| {
                    *numbers.entry(slice[1]).or_insert_with(|| {
                        keys.push(slice);
                        keys.len() as u32 - 1
                    })
                };
                (row, own.filter(|[kind, _]| !no_causes.contains(kind)).map(number).collect())
            };
            period.rows.iter().map(with_slices).collect()
        });
        Ok(Self { source: &sources[1], sides, keys, categories, failure_kinds })
    }

    /// Finds the causes of a fall in `outcome`, and then the slices that were always weak.
    pub(super) async fn weak_slices(&self, outcome: Outcome) -> Result<Vec<FoundSlice>> {
        let scores = self.sides.each_ref().map(|side| {
            let scored = side.iter().filter_map(|(row, slices)| {
                let score = outcome.scale().normalise(Score(outcome.of(&row.observation)?)).0;
                Some(SlicedScore { score, draw: row.observation.draw, slices })
            });
            scored.collect()
        });
        let kinds = Vec::from_iter(self.keys.iter().map(|[kind, _]| *kind));
        let all = stats::weak_slices(scores, &kinds);
        let mut found = Vec::new();
        for weak in &all {
            found.extend(self.describe(weak, &all, outcome).await?);
        }
        Ok(found)
    }

    /// Returns `None` if the slice's results have been deleted meanwhile.
    async fn describe(
        &self,
        weak: &WeakSlice,
        all: &[WeakSlice],
        outcome: Outcome,
    ) -> Result<Option<FoundSlice>> {
        let slice = weak.slices[0];
        let [before, after] = [0, 1].map(|side| {
            let mut tally = Tally::new(outcome.scale());
            let (mut own_weight, mut weight) = (0.0, 0.0);
            for (Row { observation, .. }, slices) in &self.sides[side] {
                let Some(score) = outcome.of(observation) else { continue };
                weight += observation.draw.weight();
                if slices.contains(&slice) {
                    own_weight += observation.draw.weight();
                    tally.add(score, observation.draw);
                }
            }
            (tally, own_weight / f64::max(weight, 1.0))
        });

        // The best example is a low score for which no other weak slice can be blamed.
        let mut members = Vec::from_iter(self.members(slice));
        members.retain(|(row, _)| outcome.of(&row.observation).is_some());
        let is_low = |row: &Row| outcome.of(&row.observation) <= after.0.mean();
        members.sort_by_cached_key(|(row, slices)| {
            let others = all.iter().filter(|other| slices.contains(&other.slices[0])).count();
            let score = outcome.of(&row.observation).map(|score| (score * 1e6) as i64);
            (!is_low(row), others, score, Reverse(row.observation.time))
        });
        let lowest = Vec::from_iter(members.iter().map(|(row, _)| *row).filter(|row| is_low(row)));
        let Some(first) = members.first().map(|(row, _)| *row) else { return Ok(None) };

        // The name comes from the first example, so that forgetting that sample erases both.
        let mut names = self.names(weak.slices.iter().map(|twin| (*twin, first)).collect()).await?;
        if names.is_empty() {
            return Ok(None);
        }
        Ok(Some(FoundSlice {
            name: names.remove(0),
            same_as: names,
            change: weak.change,
            fall: weak.change.map(|_| weak.fall * outcome.scale().range()),
            share: after.1,
            mean: after.0.mean(),
            n: after.0.n(),
            share_before: before.1,
            mean_before: before.0.mean(),
            failure_kind: self.commonest_failure(&lowest),
            examples: self.source.examples(lowest).await?,
        }))
    }

    /// Lists the slices that had next to none of the traffic, and now have all of it.
    pub(super) async fn took_over(&self) -> Result<Vec<NamedSlice>> {
        let [before, after] = self.sides.each_ref().map(|side| {
            let mut shares = vec![0.0; self.keys.len()];
            let slices = side.iter().flat_map(|(_, slices)| slices);
            slices.for_each(|slice| shares[*slice as usize] += 1.0 / side.len() as f64);
            shares
        });
        let has = |at: &usize| before[*at] < NEXT_TO_NONE && after[*at] > 1.0 - NEXT_TO_NONE;
        let slices = (0..self.keys.len()).filter(has).map(|at| at as u32);
        let with_a_row =
            slices.filter_map(|slice| Some((slice, self.members(slice).next()?.0))).collect();
        self.names(with_a_row).await
    }

    fn members(&self, slice: u32) -> impl Iterator<Item = &(&'a Row, Vec<u32>)> {
        self.sides[1].iter().filter(move |(_, slices)| slices.contains(&slice))
    }

    /// Names slices, the one that says most about a fault first.
    async fn names(&self, slices: Vec<(u32, &Row)>) -> Result<Vec<NamedSlice>> {
        let wanted = Vec::from_iter(
            slices.into_iter().map(|(it, row)| (self.keys[it as usize], row.result.clone())),
        );
        let mut named = self.source.name_slices(wanted.clone(), &self.categories).await?;
        let mut names = Vec::from_iter(wanted.iter().filter_map(|(keys, _)| named.remove(keys)));
        names.sort_by_key(|name| match name.slice.kind {
            SliceKind::ToolError => 0,
            SliceKind::Document => 1,
            SliceKind::Variant => 2,
            SliceKind::Tag(_) => 3,
            _ => 4,
        });
        names.truncate(1 + MOST_ALIKE);
        Ok(names)
    }

    fn commonest_failure(&self, rows: &[&Row]) -> Option<NamedSlice> {
        let kinds = self.failure_kinds.as_ref()?;
        let mut weights = vec![0.0; kinds.labels.len()];
        for row in rows {
            if let Some(label) = kinds.label_of(row.sample) {
                weights[label] += row.observation.draw.weight();
            }
        }
        let seen = kinds.labels.iter().zip(weights).filter(|(_, weight)| *weight > 0.0);
        let ((label, _), _) = seen.max_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(NamedSlice {
            slice: Slice { kind: kinds.kind.clone(), value: label.clone() },
            text: None,
        })
    }
}
