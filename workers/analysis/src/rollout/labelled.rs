//! Tests whether the candidate version or the live one is nearer to people's labels.

use juror_base::model::{Error, Result};
use juror_core::{
    Category, ComparedSample, Scale, Score,
    limits::clip,
    stats::{self, Difference},
};
use serde::Serialize;

use super::pairs::Pair;
use crate::{Labels, labels::Basis};

/// How the two versions compare on the labels of one basis.
#[derive(Serialize)]
pub(super) struct AgainstLabels {
    pub(super) basis: Basis,
    pub(super) n: usize,
    /// How many samples the candidate scores nearer to the label than the live version does.
    pub(super) fixed: usize,
    /// How many samples the candidate scores further from the label.
    pub(super) broken: usize,
    pub(super) p_value: f64,
    /// The share of the traffic that the candidate fixes, less the share that it breaks.
    #[serde(skip)]
    gain: Difference,
}

/// Joins each pair's scores with its label, if it has one. A label that is not on the live
/// version's `scale` is an error.
pub(super) fn with_labels(
    pairs: &[Pair<'_>],
    labels: &Labels,
    scale: Scale,
) -> Result<Vec<ComparedSample>> {
    let with_label = |pair: &Pair<'_>| {
        let live = pair.live;
        let found = labels.of(&live.job_id, live.variant.as_deref(), live.sample);
        let label = found.map(|(_, grade)| Score(grade.score));
        if let Some(label) = label.filter(|label| !(scale.min..=scale.max).contains(label)) {
            return Err(Error::invalid(format!(
                "`{}` is labelled {label}, and the live version gives {scale}",
                clip(&live.job_id, 80)
            )));
        }
        Ok(ComparedSample {
            live: Score(pair.live_score),
            candidate: pair.candidate_score.map(Score),
            label,
            is_random: found.is_some_and(|(key, _)| labels.is_random(key)),
            draw: live.draw,
            label_weight: labels.weight_of(&live.job_id, live.variant.as_deref(), live.sample),
        })
    };
    pairs.iter().map(with_label).collect()
}

impl AgainstLabels {
    /// Compares the versions on the random labels if `basis` is `Random`, and otherwise on all the
    /// other labels. Returns `None` if no pair has such a label.
    pub(super) fn of(samples: &[ComparedSample], basis: Basis) -> Option<Self> {
        // For each sample, 1 or 0 for whether the live version is the nearer, and then the
        // candidate.
        let mut is_nearer = Vec::new();
        let mut draws = Vec::new();
        for sample in samples.iter().filter(|it| it.is_random == (basis == Basis::Random)) {
            if let Some((label, candidate)) = sample.label.zip(sample.candidate) {
                let gain = (sample.live.0 - label.0).abs() - (candidate.0 - label.0).abs();
                is_nearer.push((f64::from(gain < -1e-9), f64::from(gain > 1e-9)));
                draws.push(sample.labelled_draw());
            }
        }
        let binary = Scale { category: Category::Binary, ..Scale::UNIT };
        let gain = stats::shift_of_traffic(&is_nearer, &draws, binary);
        (!draws.is_empty()).then(|| Self {
            basis,
            n: draws.len(),
            fixed: is_nearer.iter().filter(|(live, candidate)| candidate > live).count(),
            broken: is_nearer.iter().filter(|(live, candidate)| candidate < live).count(),
            p_value: gain.p_value.unwrap_or(1.0),
            gain,
        })
    }

    /// Whether the candidate is significantly nearer to the labels.
    pub(super) fn side_with_candidate(&self) -> bool {
        self.gain.is_significant_rise()
    }

    /// Whether the live version is significantly nearer to the labels.
    pub(super) fn side_with_live(&self) -> bool {
        self.gain.is_significant() && !self.gain.is_significant_rise()
    }
}
