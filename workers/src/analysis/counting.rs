//! The rule by which a sample counts once under one wording and one model: its first score stands,
//! and its last failure counts only if it has no score at all.

use foldhash::{HashMap, HashSet};

/// `T` is what the caller keeps of a failure.
pub(super) struct CountOnce<T> {
    scored: HashSet<u64>,
    failed: HashMap<u64, T>,
}

impl<T> CountOnce<T> {
    pub(super) fn new() -> Self {
        Self { scored: HashSet::default(), failed: HashMap::default() }
    }

    /// Says whether this score is the one that counts.
    pub(super) fn add_score(&mut self, sample: u64) -> bool {
        self.scored.insert(sample)
    }

    pub(super) fn add_failure(&mut self, sample: u64, failure: T) {
        self.failed.insert(sample, failure);
    }

    pub(super) fn take_failures_of(&mut self, other: Self) {
        self.failed.extend(other.failed);
    }

    pub(super) fn scored(&self) -> u64 {
        self.scored.len() as u64
    }

    /// Those that count.
    pub(super) fn failures(&self) -> impl Iterator<Item = &T> {
        self.failed.iter().filter(|(sample, _)| !self.scored.contains(sample)).map(|(_, it)| it)
    }
}
