//! The traffic that is judged whatever the draw.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

use crate::{Slice, tags::ALWAYS_TAG};

/// A rule's `always`, as it travels with a job until a worker has applied it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Always {
    pub slices: Vec<Slice>,
    /// How long the job is held for an outside score.
    pub wait_seconds: f64,
}

/// How a job that is in a slice of `always` came to be judged. Its result has this as the tag
/// [`ALWAYS_TAG`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, EnumString, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Inclusion {
    /// The random draw took it anyway.
    Drawn,
    /// The draw would have passed it over.
    Added,
    /// The draw had passed it over before its outside score came. Those that were drawn beside it
    /// have stood for it until then, so a running mean must leave it out.
    AddedLate,
}

impl Always {
    pub fn wait(&self) -> Duration {
        Duration::try_from_secs_f64(self.wait_seconds).unwrap_or_default()
    }
}

impl Inclusion {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Reads it from a result's tags.
    pub fn of(tags: &BTreeMap<String, String>) -> Option<Self> {
        tags.get(ALWAYS_TAG)?.parse().ok()
    }
}
