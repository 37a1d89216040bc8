//! The rule by which a sample counts once under one rubric version, scorer and lane: its first
//! score stands, and its last failure counts only if it has no score at all.

use std::collections::BTreeMap;

use foldhash::HashSet;

/// Remembers which samples have been counted. `T` is what the caller keeps of a failure.
pub(super) struct CountOnce<T> {
    scored: HashSet<u64>,
    failed: BTreeMap<u64, T>,
}

impl<T> CountOnce<T> {
    pub(super) fn new() -> Self {
        Self { scored: HashSet::default(), failed: BTreeMap::new() }
    }

    /// Returns whether this is the sample's first score, which is the one that counts.
    pub(super) fn add_score(&mut self, sample: u64) -> bool {
        self.scored.insert(sample)
    }

    /// Holds a failure back until [`Self::into_failures`], since a retry may still score the
    /// sample.
    pub(super) fn add_failure(&mut self, sample: u64, failure: T) {
        self.failed.insert(sample, failure);
    }

    /// The failures of the samples that have no score, in a deterministic order.
    pub(super) fn into_failures(self) -> impl Iterator<Item = T> {
        let Self { scored, failed } = self;
        failed.into_iter().filter(move |(sample, _)| !scored.contains(sample)).map(|(_, it)| it)
    }
}
