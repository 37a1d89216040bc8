//! The records of reviewing: a label, a skip, or that a sample was offered to a reviewer.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::Label;

/// A sample that was drawn at random and skipped, and that has no random label.
#[derive(Clone, Debug)]
pub struct Skip {
    pub rubric: String,
    pub job_id: String,
    /// The sample's key, as `ResultView::sample_key` gives it.
    pub sample: u64,
    pub weight: Option<f64>,
    pub at: Timestamp,
}

/// A sample that was drawn at random for one reviewer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DrawnSample {
    pub job_id: String,
    pub variant: Option<String>,
    pub rubric: String,
    pub by: String,
    pub note: Option<String>,
    /// How much it counts in an estimate. The random queue draws low scores more often, and gives
    /// them less weight. It is 1 if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<f64>,
    pub at: Timestamp,
    /// The sample's key, as `ResultView::sample_key` gives it.
    #[serde(skip)]
    pub sample: u64,
}

/// What one reviewer has done with one sample.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Review {
    Label(Label),
    /// The reviewer gave the sample no label.
    Skip(DrawnSample),
    /// The random queue showed the sample, and shows it again until it is labelled or skipped.
    Offer(DrawnSample),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum ReviewKind {
    Label,
    Skip,
    Offer,
}

/// Identifies a review. A new review replaces an earlier one with the same key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReviewKey<'a> {
    pub rubric: &'a str,
    pub sample: u64,
    pub by: &'a str,
    pub kind: ReviewKind,
}

/// Gives each reviewer's name one spelling, so that `Ann` and `ann` are one person. The first
/// spelling that was seen wins.
#[derive(Default)]
pub struct ReviewerNames {
    by_lower_case: HashMap<String, String>,
    /// The names that already have stored reviews. Each keeps its spelling, even if two differ only
    /// in case.
    stored: HashSet<String>,
}

impl Review {
    pub fn key(&self) -> ReviewKey<'_> {
        let (rubric, sample, by, kind) = match self {
            Self::Label(it) => (&it.rubric, it.sample, &it.by, ReviewKind::Label),
            Self::Skip(it) => (&it.rubric, it.sample, &it.by, ReviewKind::Skip),
            Self::Offer(it) => (&it.rubric, it.sample, &it.by, ReviewKind::Offer),
        };
        ReviewKey { rubric, sample, by, kind }
    }

    /// Attaches the review to a sample, once that has been found from the review's job id.
    pub fn of_sample(self, sample: u64, variant: Option<String>) -> Self {
        match self {
            Self::Label(label) => Self::Label(Label { sample, variant, ..label }),
            Self::Skip(drawn) => Self::Skip(DrawnSample { sample, variant, ..drawn }),
            Self::Offer(drawn) => Self::Offer(DrawnSample { sample, variant, ..drawn }),
        }
    }

    pub fn job_id(&self) -> &str {
        match self {
            Self::Label(label) => &label.job_id,
            Self::Skip(drawn) | Self::Offer(drawn) => &drawn.job_id,
        }
    }

    pub fn label(&self) -> Option<&Label> {
        match self {
            Self::Label(label) => Some(label),
            Self::Skip(_) | Self::Offer(_) => None,
        }
    }

    /// The weight with which the sample was drawn, if that is not 1.
    pub fn weight(&self) -> Option<f64> {
        match self {
            Self::Label(label) => label.weight,
            Self::Skip(drawn) | Self::Offer(drawn) => drawn.weight,
        }
    }

    pub fn set_weight(&mut self, weight: Option<f64>) {
        match self {
            Self::Label(label) => label.weight = weight,
            Self::Skip(drawn) | Self::Offer(drawn) => drawn.weight = weight,
        }
    }

    /// Whether this record shows that the sample was drawn at random, so that a label that
    /// `reviewer` gives it counts as random.
    pub fn makes_random(&self, reviewer: &str) -> bool {
        match self {
            Self::Label(label) => label.random,
            Self::Skip(_) => true,
            Self::Offer(drawn) => drawn.by == reviewer,
        }
    }
}

impl ReviewKind {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl ReviewerNames {
    pub fn of_store(names: Vec<String>) -> Self {
        let by_lower_case = names.iter().map(|name| (name.to_lowercase(), name.clone())).collect();
        Self { by_lower_case, stored: names.into_iter().collect() }
    }

    /// The spelling under which to record `name`. A name that is new is remembered.
    pub fn spelling_of(&mut self, name: &str) -> String {
        if self.stored.contains(name) {
            return name.to_owned();
        }
        self.by_lower_case.entry(name.to_lowercase()).or_insert_with(|| name.to_owned()).clone()
    }
}
