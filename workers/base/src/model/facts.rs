//! What the statistics need of a result, as a few numbers. The store's index keeps these, so the
//! way in which their keys are hashed is a stored format.

use juror_core::{Hasher, Slice, SliceKind, stats::Draw};

#[derive(Clone, Copy, Debug)]
pub struct Facts {
    /// A key that is equal for results that differ only in their other facts and their tags.
    pub group: u64,
    /// The sample's key, as `ResultView::sample_key` gives it.
    pub sample: u64,
    /// A key that is equal for samples with the same text, whatever their ids.
    pub content: u64,
    /// The score, unless it was given on evidence that Juror cut.
    pub score: Option<f64>,
    pub draw: Draw,
    pub cost_usd: f64,
    /// When the sample was made, or else when Juror received it, in Unix microseconds.
    pub time: Option<i64>,
    /// When Juror received the job, in Unix microseconds.
    pub received_at: Option<i64>,
}

/// The index's two keys for a tag: one of its name alone, and one of its name with its value.
pub fn tag_keys(name: &str, value: &str) -> [u64; 2] {
    [key(Hasher::new("tag").part(name)), key(Hasher::new("tag").part(name).part(value))]
}

/// The index's key for a kind of slice. A tag's is the first of its [`tag_keys`].
pub fn kind_key(kind: &SliceKind) -> u64 {
    key(kind_hasher(kind))
}

/// The index's two keys for a slice: that of its kind, and one of its kind with its value.
pub fn slice_keys(slice: &Slice) -> [u64; 2] {
    [kind_key(&slice.kind), key(kind_hasher(&slice.kind).part(&slice.value))]
}

fn kind_hasher(kind: &SliceKind) -> Hasher {
    match kind {
        SliceKind::Tag(name) => Hasher::new("tag").part(name),
        other => Hasher::new("slice").part(other.to_string()),
    }
}

/// The first eight bytes of a hash, as a key for the index.
pub(super) fn key(hasher: Hasher) -> u64 {
    u64::from_be_bytes(*hasher.finish().as_bytes().first_chunk().expect("a digest is longer"))
}
