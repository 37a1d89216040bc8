//! Holds the rate of some feedback, such as thumbs-down for each reply, as a goal of an experiment.

use juror_base::model::{Error, Result};
use juror_core::{
    Role, Scale, Slice, SliceKind,
    experiment::{Finding, Measure},
    stats::{Observation, Traffic},
};
use serde::Serialize;

use super::stratum::Stratum;
use crate::ResultSource;

/// A slice of an outside score, which the candidate should have less of, or more.
#[derive(Clone)]
pub struct FeedbackGoal {
    pub slice: Slice,
    pub wants_fewer: bool,
}

/// The comparison of one [`FeedbackGoal`].
#[derive(Serialize)]
pub(super) struct FeedbackMetric {
    #[serde(skip)]
    pub(super) name: String,
    slice: Slice,
    /// The share of all of the control's traffic that is in the slice.
    pub(super) control_rate: Option<f64>,
    pub(super) candidate_rate: Option<f64>,
    /// Its difference is above 0 if the candidate is the better one.
    #[serde(flatten)]
    pub(super) finding: Finding,
}

impl FeedbackGoal {
    /// Gives each sample 1 if it went the wanted way, and else 0. A sample with no feedback counts,
    /// since the rate is of all the traffic. That is taken from the rubric with the most samples.
    pub(super) async fn measure(
        &self,
        source: &ResultSource,
        strata: &[Stratum],
    ) -> Result<Measure> {
        let SliceKind::Score(name) = &self.slice.kind else {
            return Err(Error::invalid(format!(
                "`{}` is no outside score; write score:NAME=V",
                self.slice
            )));
        };
        let sorted = source.sorted_by_score(name).await?;
        if let Some(message) = source.unknown_score(name).await? {
            return Err(Error::invalid(message));
        }
        let largest = strata.iter().max_by_key(|it| it.compared[0].len().min(it.compared[1].len()));
        let outcome = |(sample, observation): &(u64, Observation)| {
            let is_in =
                sorted.label_of(*sample).is_some_and(|at| sorted.labels[at].0 == self.slice.value);
            Observation {
                score: Some(f64::from(is_in != self.wants_fewer)),
                is_no_reply: false,
                ..*observation
            }
        };
        let arm = |arm: usize| {
            Traffic::of(Scale::BINARY, largest.iter().flat_map(|it| &it.compared[arm]).map(outcome))
        };
        Ok(Measure {
            name: format!("{} {}", if self.wants_fewer { "fewer" } else { "more" }, self.slice),
            role: Role::Goal,
            arms: [arm(0), arm(1)],
            is_partial: false,
            is_minor: false,
            by_labels: None,
            by_audits: None,
        })
    }

    pub(super) fn metric(self, measure: Measure, finding: Finding) -> FeedbackMetric {
        let rate = |mean: f64| if self.wants_fewer { 1.0 - mean } else { mean };
        let [control_rate, candidate_rate] = measure.arms.map(|arm| arm.scores().mean().map(rate));
        FeedbackMetric {
            name: measure.name,
            slice: self.slice,
            control_rate,
            candidate_rate,
            finding,
        }
    }
}
