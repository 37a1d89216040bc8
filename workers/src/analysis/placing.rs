//! Finds the models that a result counts under, when it was settled without asking them all.
//!
//! Such a result is stored once, whichever models score the rest, and it cannot name them. Leaving
//! it out would hide a variant's empty outputs, and giving it to every model would charge one with
//! the empty outputs of another's time. So it goes with the sample of its variant that was judged
//! nearest in time, to each model that has that sample.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::ResultView;

/// The results that name all their models: by wording, by models, and then by variant.
#[derive(Default)]
pub(super) struct Judged(HashMap<u64, BTreeMap<String, HashMap<Option<String>, Samples>>>);

#[derive(Default)]
struct Samples {
    /// Each one's moment and key.
    in_time: Vec<(i64, u64)>,
    /// Empty until [`Judged::index`].
    keys: HashSet<u64>,
}

impl Judged {
    pub(super) fn add(&mut self, result: &ResultView, position: u64) {
        let Some(model) = &result.model else { return };
        let variants = self.0.entry(result.wording_key()).or_default().entry(model.clone());
        let samples = variants.or_default().entry(result.variant.clone()).or_default();
        samples.in_time.push((moment(result, position), result.sample_key()));
    }

    /// Comes after the last [`Judged::add`], and before [`Judged::models_for`].
    pub(super) fn index(&mut self) {
        for samples in
            self.0.values_mut().flat_map(BTreeMap::values_mut).flat_map(HashMap::values_mut)
        {
            samples.in_time.sort_unstable();
            samples.keys = samples.in_time.iter().map(|(_, key)| *key).collect();
        }
    }

    /// If nothing of its variant was judged, that is every model that fits.
    pub(super) fn models_for(&self, result: &ResultView, position: u64) -> Vec<&str> {
        let fitting = self.0.get(&result.wording_key()).into_iter().flatten();
        let fitting = fitting.filter(|(model, _)| result.could_be_by(model));
        let mut fitting: Vec<_> = fitting
            .map(|(model, variants)| (model.as_str(), variants.get(&result.variant)))
            .collect();
        let at = moment(result, position);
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

/// Another program's results may have only their order.
fn moment(result: &ResultView, position: u64) -> i64 {
    result.received_at.map_or(position as i64, |time| time.as_microsecond())
}
