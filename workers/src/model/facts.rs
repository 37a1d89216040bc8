//! What the statistics need of a result, as a few numbers. The store's index keeps them, so the way
//! in which their keys are made is a stored format.

use juror_core::{Hasher, stats::Draw};

#[derive(Clone, Copy, Debug)]
pub struct Facts {
    /// Equal for results that differ in nothing that they are grouped by.
    pub group: u64,
    pub sample: u64,
    pub score: Option<f64>,
    pub draw: Draw,
    pub cost_usd: f64,
    /// When the sample was made, or else when Juror got it. Both times are Unix microseconds.
    pub time: Option<i64>,
    pub received_at: Option<i64>,
}

/// The key of a tag's name, and that of its name with its value.
pub fn tag_keys(name: &str, value: &str) -> [u64; 2] {
    [key(Hasher::new("tag").part(name)), key(Hasher::new("tag").part(name).part(value))]
}

pub(super) fn key(hasher: Hasher) -> u64 {
    u64::from_be_bytes(*hasher.finish().as_bytes().first_chunk().expect("a digest is longer"))
}
