//! Detects a candidate version that gives every sample the same score, although the live version
//! tells them apart.

use juror_core::{ComparedSample, Scale, Score};

use super::labelled::AgainstLabels;
use crate::Basis;

pub(super) struct ConstantCandidate {
    /// The score that the candidate gives, more or less, to every sample, on the live version's
    /// scale.
    pub(super) score: Score,
    /// How many samples the live version gives another score.
    pub(super) differing: usize,
}

impl ConstantCandidate {
    /// Returns `None` if the candidate's scores vary, if the live version's do not, or if labels
    /// side with the candidate.
    pub(super) fn find(scale: Scale, samples: &[ComparedSample]) -> Option<Self> {
        let paired = Vec::from_iter(samples.iter().filter(|it| it.candidate.is_some()));
        let score = only_score(scale, paired.iter().filter_map(|it| it.candidate))?;
        if only_score(scale, paired.iter().map(|it| it.live)).is_some() {
            return None;
        }

        // Failures that the candidate passes are left out here, since `MissedFailures` covers them.
        let differs = |sample: &ComparedSample| {
            let is_passed_failure = scale.is_failure(sample.live) && !scale.is_failure(score);
            !is_passed_failure && sample.candidate.is_some_and(|it| !scale.agree(it, sample.live))
        };
        let differing = Vec::from_iter(samples.iter().copied().filter(differs));
        let on_labels = [Basis::Random, Basis::Chosen].map(|it| AgainstLabels::of(&differing, it));
        let fixed: usize = on_labels.iter().flatten().map(|labels| labels.fixed).sum();
        let is_right = fixed == differing.len()
            || on_labels.iter().flatten().any(AgainstLabels::side_with_candidate);
        (!is_right).then_some(Self { score, differing: differing.len() })
    }
}

/// Returns the highest score if all the scores agree within the scale's tolerance.
fn only_score(scale: Scale, scores: impl Iterator<Item = Score>) -> Option<Score> {
    let values = Vec::from_iter(scores.map(|score| score.0));
    let lowest = Score(values.iter().copied().reduce(f64::min)?);
    let highest = Score(values.iter().copied().reduce(f64::max)?);
    scale.agree(lowest, highest).then_some(highest)
}
