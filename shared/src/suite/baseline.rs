//! The accepted scores of a suite's cases, with which later runs are compared.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Score;

/// The version of the baseline file's format.
const FORMAT: u32 = 1;
/// A case with no baseline fails below this score.
const LEAST_NEW_SCORE: f64 = 0.5;

/// The contents of a suite's baseline file: the baseline of each case, by the case's id.
#[derive(Serialize, Deserialize)]
pub struct Baselines {
    version: u32,
    pub cases: BTreeMap<String, Baseline>,
}

/// The accepted outcome of one case.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Baseline {
    pub score: Score,
    /// A digest of the evaluators, their judges, and the fields that a reply is judged against.
    pub measuring: String,
    /// The digest of each rubric and evaluator.
    pub rubrics: BTreeMap<String, String>,
    /// The start of the reply, for a person to compare. A case with a pairwise rubric keeps the
    /// whole reply, since its judge needs that.
    pub output: String,
}

/// The outcome of running a case, ordered from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CaseStatus {
    /// The score is below the baseline by more than the threshold.
    Regression,
    /// The application under test gave no reply that could be scored.
    NoReply,
    /// The case scores below its pass mark. With no pass mark and no baseline, that is the middle
    /// of the scale.
    Failed,
    /// The way in which the case is measured has changed, so its baseline cannot be compared.
    Stale,
    /// A judge or a provider failed, which says nothing about the application.
    Error,
    /// The case has no baseline, and scores at least the middle of the scale.
    New,
    /// The score is above the baseline by more than the threshold.
    Improved,
    Pass,
}

impl Default for Baselines {
    fn default() -> Self {
        Self { version: FORMAT, cases: BTreeMap::new() }
    }
}

impl Baselines {
    pub fn from_json(json: &str) -> Result<Self, String> {
        match serde_json::from_str::<Self>(json) {
            Ok(baselines) if baselines.version == FORMAT => Ok(baselines),
            Ok(_) => Err("a newer Juror wrote it; upgrade Juror".to_owned()),
            Err(error) => {
                Err(format!("{error}; mend it, or delete it and run `juror suite accept`"))
            }
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("baselines serialise") + "\n"
    }
}

impl CaseStatus {
    /// Returns the status of a case that was scored, given its baseline `before`.
    pub fn of(
        before: Option<&Baseline>,
        now: &Baseline,
        threshold: f64,
        pass_mark: Option<f64>,
    ) -> Self {
        let is_below_the_mark = pass_mark.is_some_and(|mark| now.score.0 < mark - 1e-6);
        let Some(before) = before else {
            return match pass_mark {
                Some(_) if is_below_the_mark => Self::Failed,
                Some(_) => Self::Pass,
                None if now.score.0 < LEAST_NEW_SCORE => Self::Failed,
                None => Self::New,
            };
        };
        match now.score.0 - before.score.0 {
            _ if now.measuring != before.measuring => Self::Stale,
            change if change < -threshold - 1e-9 => Self::Regression,
            _ if is_below_the_mark => Self::Failed,
            change if change > threshold + 1e-9 => Self::Improved,
            _ => Self::Pass,
        }
    }

    /// Whether this status counts as a failure of the application, and so fails the gate.
    pub fn fails(self) -> bool {
        matches!(self, Self::Regression | Self::NoReply | Self::Failed | Self::Stale)
    }
}

impl std::fmt::Display for CaseStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::{CaseStatus::*, *};

    #[test]
    fn a_fall_of_exactly_the_threshold_passes() {
        let at = |score| Baseline {
            score: Score(score),
            measuring: String::new(),
            rubrics: BTreeMap::new(),
            output: String::new(),
        };
        let statuses = [0.69, 0.7, 0.9, 0.91]
            .map(|score| CaseStatus::of(Some(&at(0.8)), &at(score), 0.1, None));
        assert_eq!(statuses, [Regression, Pass, Pass, Improved]);
    }
}
