//! Finds the models that a result counts under, when it was settled without asking them all.
//!
//! Such a result is stored once, whichever models score the rest, and it cannot name them. Leaving
//! it out would hide a variant's empty outputs, and giving it to every model would charge one with
//! the empty outputs of another's time. So it goes with the sample of its variant that was judged
//! nearest in time, to each model that has that sample.

use std::collections::{BTreeMap, HashMap, HashSet};

use juror_core::RubricId;

use crate::model::ResultView;

/// The results that name all their models: by wording, by models, and then by variant.
pub(super) struct Judged(HashMap<Wording, BTreeMap<String, HashMap<Option<String>, Samples>>>);

pub(super) type Wording = (Option<String>, Option<u32>, Option<String>);

#[derive(Default)]
struct Samples {
    /// Each one's moment and key.
    in_time: Vec<(i64, u64)>,
    keys: HashSet<u64>,
}

impl Judged {
    /// From the first result of each group, and the moments and samples of all its results.
    pub(super) fn of<'a>(groups: impl Iterator<Item = (&'a ResultView, Vec<(i64, u64)>)>) -> Self {
        let mut judged = Self(HashMap::new());
        for (first, results) in groups {
            let Some(model) = &first.model else { continue };
            let variants = judged.0.entry(wording(&first.rubric)).or_default().entry(model.clone());
            variants.or_default().entry(first.variant.clone()).or_default().in_time.extend(results);
        }
        for samples in
            judged.0.values_mut().flat_map(BTreeMap::values_mut).flat_map(HashMap::values_mut)
        {
            samples.in_time.sort_unstable();
            samples.keys = samples.in_time.iter().map(|(_, key)| *key).collect();
        }
        judged
    }

    /// If nothing of its variant was judged, that is every model that fits.
    pub(super) fn models_for(&self, result: &ResultView, at: i64) -> Vec<&str> {
        let fitting = self.0.get(&wording(&result.rubric)).into_iter().flatten();
        let fitting = fitting.filter(|(model, _)| result.could_be_by(model));
        let mut fitting: Vec<_> = fitting
            .map(|(model, variants)| (model.as_str(), variants.get(&result.variant)))
            .collect();
        let neighbours = fitting.iter().filter_map(|(_, samples)| *samples).flat_map(|samples| {
            let next = samples.in_time.partition_point(|(moment, _)| *moment < at);
            samples.in_time[next.saturating_sub(1)..].iter().take(2)
        });
        if let Some(&(_, nearest)) = neighbours.min_by_key(|(moment, _)| moment.abs_diff(at)) {
            fitting.retain(|(_, samples)| samples.is_some_and(|it| it.keys.contains(&nearest)));
        }
        fitting.into_iter().map(|(model, _)| model).collect()
    }
}

pub(super) fn wording(rubric: &RubricId) -> Wording {
    (rubric.name.clone(), rubric.version, rubric.digest.clone())
}
