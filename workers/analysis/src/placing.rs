//! Decides which rows a result counts in, when it ended without a verdict from every judge.
//!
//! An error, a run with no reply or an empty output cannot name all the models that would have
//! scored it, and some cannot name their rubric version. Leaving such a result out would hide a
//! variant's failures. Giving it to every model would blame one model for failures from another's
//! time. So the result counts in each row that has the judged sample of the same variant that
//! arrived nearest in time.

use std::{cell::OnceCell, collections::BTreeMap, sync::Arc};

use foldhash::{HashMap, HashSet};
use juror_base::model::{ResultView, Scorer};
use juror_core::{Lane, RubricId, Status};

use super::groups::Group;

/// Identifies a rubric version, as a key that can be sorted and hashed.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Wording {
    name: Option<String>,
    version: Option<u32>,
    digest: Option<String>,
}

/// Identifies a set of scores that may be averaged together.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Pool {
    wording: Wording,
    lane: Option<Lane>,
    scorer: Scorer,
}

/// A judged sample and the time at which it arrived.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Arrival {
    /// The time in Unix microseconds, or the result's position in a file that has no times.
    pub(super) moment: i64,
    pub(super) sample: u64,
}

/// The results on which every judge gave a verdict, by pool.
pub(super) struct Judged(BTreeMap<Pool, Destination>);

/// The judged samples of one pool.
pub(super) struct Destination {
    /// One of the pool's groups, which gives the rubric version and the scorer.
    pub(super) representative: Arc<Group>,
    by_variant: HashMap<Option<String>, Samples>,
}

#[derive(Default)]
struct Samples {
    arrivals: Vec<Arrival>,
    /// Built only if a result fits several pools, which is rare.
    searchable: OnceCell<Searchable>,
}

/// One variant's judged samples, arranged to be searched by time and by key.
struct Searchable {
    by_time: Vec<Arrival>,
    keys: HashSet<u64>,
}

impl Pool {
    pub(super) fn of(group: &Group) -> Self {
        Self { wording: wording(&group.rubric), lane: group.lane, scorer: group.scorer.clone() }
    }

    /// Whether `result` could have been in this pool, had every judge given a verdict.
    fn could_have(&self, result: &ResultView) -> bool {
        let is_versionless = result.rubric.version.is_none() && result.rubric.digest.is_none();
        let fits_wording = match is_versionless && result.status != Status::Scored {
            true => self.wording.name == result.rubric.name,
            false => self.wording == wording(&result.rubric),
        };
        let own = result.scorer();
        let fits_settings =
            own.model != self.scorer.model || own.judge_settings == self.scorer.judge_settings;
        fits_wording
            && self.lane == result.traffic_lane()
            && fits_settings
            && own.reply_models.iter().all(|name| self.scorer.reply_models.contains(name))
            && self.scorer.model.as_deref().map_or(own.model.is_none(), |it| result.could_be_by(it))
    }
}

impl Judged {
    pub(super) fn of(groups: impl Iterator<Item = (Arc<Group>, Vec<Arrival>)>) -> Self {
        let mut pools = BTreeMap::new();
        for (group, arrivals) in groups.filter(|(_, arrivals)| !arrivals.is_empty()) {
            let new =
                || Destination { representative: group.clone(), by_variant: HashMap::default() };
            let destination = pools.entry(Pool::of(&group)).or_insert_with(new);
            destination
                .by_variant
                .entry(group.variant.clone())
                .or_default()
                .arrivals
                .extend(arrivals);
        }
        Self(pools)
    }

    /// The pools that could have had `result`.
    pub(super) fn fitting(&self, result: &ResultView) -> Vec<&Destination> {
        self.0.iter().filter(|(pool, _)| pool.could_have(result)).map(|(_, it)| it).collect()
    }
}

/// Keeps the pools in `fitting` that have the judged sample of `variant` nearest to `moment`. If no
/// pool has judged a sample of that variant, all are kept.
pub(super) fn nearest<'a>(
    fitting: &[&'a Destination],
    variant: &Option<String>,
    moment: i64,
) -> Vec<&'a Destination> {
    if fitting.len() < 2 {
        return fitting.to_vec();
    }
    let samples_of = |pool: &'a Destination| pool.by_variant.get(variant).map(Samples::searchable);
    // In each pool, the nearest sample is the last one before `moment` or the first one after it.
    let neighbours = fitting.iter().filter_map(|pool| samples_of(pool)).flat_map(|samples| {
        let next = samples.by_time.partition_point(|arrival| arrival.moment < moment);
        samples.by_time[next.saturating_sub(1)..].iter().take(2)
    });
    let nearest = neighbours.min_by_key(|arrival| arrival.moment.abs_diff(moment));
    let has_nearest = |pool: &&'a Destination| {
        nearest.is_none_or(|near| {
            samples_of(pool).is_some_and(|samples| samples.keys.contains(&near.sample))
        })
    };
    fitting.iter().copied().filter(has_nearest).collect()
}

impl Samples {
    fn searchable(&self) -> &Searchable {
        self.searchable.get_or_init(|| {
            let mut by_time = self.arrivals.clone();
            by_time.sort_unstable();
            Searchable {
                by_time,
                keys: self.arrivals.iter().map(|arrival| arrival.sample).collect(),
            }
        })
    }
}

pub(super) fn wording(rubric: &RubricId) -> Wording {
    Wording { name: rubric.name.clone(), version: rubric.version, digest: rubric.digest.clone() }
}
