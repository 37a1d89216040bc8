//! What a set of scores says beyond its mean: the share of each category, and how often swapping
//! the two outputs of a pairwise job changed the verdict.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::groups::Group;
use crate::report::percent;

/// The running totals behind [`Shares`]. Each score weighs as much as the traffic that it stands
/// for.
#[derive(Clone, Default)]
pub(super) struct Weights {
    categories: BTreeMap<String, f64>,
    /// The weight of the pairwise verdicts that stayed the same when the outputs were swapped.
    kept: f64,
    /// The weight of the pairwise verdicts that changed.
    flipped: f64,
}

#[derive(Serialize, JsonSchema)]
pub struct Shares {
    /// For a categorical rubric, the share of each label.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub shares: BTreeMap<String, f64>,
    /// For a pairwise rubric, the share of verdicts that changed with the order of the two.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flip_rate: Option<f64>,
}

impl Weights {
    pub(super) fn add(&mut self, group: &Group, weight: f64) {
        if let Some(name) = &group.category {
            // Start with all the rubric's categories, so that one that nobody chose shows as 0%.
            if self.categories.is_empty() {
                self.categories.extend(group.categories.iter().map(|name| (name.clone(), 0.0)));
            }
            // This runs for every result, so the name is cloned only if it is new.
            match self.categories.get_mut(name) {
                Some(total) => *total += weight,
                None => drop(self.categories.insert(name.clone(), weight)),
            }
        }
        match group.flipped {
            Some(true) => self.flipped += weight,
            Some(false) => self.kept += weight,
            None => {}
        }
    }

    pub(super) fn shares(&self) -> Shares {
        let Self { kept, flipped, .. } = *self;
        let total = self.categories.values().sum::<f64>();
        Shares {
            shares: self.categories.iter().map(|(name, own)| (name.clone(), own / total)).collect(),
            flip_rate: (kept + flipped > 0.0).then(|| flipped / (kept + flipped)),
        }
    }
}

impl Shares {
    /// The table cells for the categories' shares and the flip rate. One that does not apply is
    /// empty.
    pub fn cells(&self) -> [String; 2] {
        let shares = self.shares.iter().map(|(name, share)| format!("{name} {}", percent(*share)));
        [shares.collect::<Vec<_>>().join(", "), self.flip_rate.map(percent).unwrap_or_default()]
    }
}
