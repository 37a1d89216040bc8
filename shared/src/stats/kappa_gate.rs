//! Decides whether a judge's agreement with people's labels, measured by kappa, is shown to reach a
//! required value. `juror calibrate` passes or fails a judge by this.

use std::collections::HashMap;

use super::{
    ALPHA, Draw, finite,
    share::{more_samples_until, sum_by_session},
};

/// How far below the required kappa the lower confidence bound may lie.
pub const KAPPA_MARGIN: f64 = 0.1;
/// Tunes the sequential bound, which is tightest for a kappa about this far above the value that it
/// must clear.
const EXPECTED_LEAD: f64 = 0.2;

/// A person's label and a judge's verdict on one sample.
#[derive(Clone, Copy, Debug)]
pub struct LabelledVerdict {
    /// The label, or `None` if the reviewers skipped the sample.
    pub label: Option<f64>,
    /// The judge's score, or `None` if it gave no score that counts.
    pub verdict: Option<f64>,
    pub draw: Draw,
}

/// A requirement on a judge's kappa.
#[derive(Clone, Copy, Debug)]
pub struct KappaGate {
    /// The kappa that the judge must reach.
    pub least: f64,
    /// Whether a disagreement counts by its squared distance. Otherwise all disagreements count the
    /// same.
    pub is_quadratic: bool,
    /// Whether the samples are a random draw from traffic. Otherwise they are a fixed set, which
    /// has no sampling error.
    pub is_of_traffic: bool,
}

/// The outcome of [`KappaGate::check`].
#[derive(Clone, Copy, Debug, Default)]
pub struct KappaFinding {
    pub passed: bool,
    /// A lower confidence bound on the kappa, which stays valid under repeated looks. It counts
    /// each sample that lacks a label or a verdict as a disagreement.
    pub lower_bound: Option<f64>,
    /// About how many more labels would raise the bound far enough, if more labels can do that.
    pub labels_needed: Option<u64>,
}

/// A sample whose missing label or verdict has been filled in.
#[derive(Clone, Copy)]
struct Rated {
    label: f64,
    verdict: f64,
    draw: Draw,
}

struct Kappa {
    value: f64,
    variance: f64,
}

impl KappaGate {
    /// Passes the judge if its kappa on the complete samples reaches `least`, and the lower bound
    /// is within [`KAPPA_MARGIN`] of `least`. The judge fails if the kappa is undefined, as when
    /// all values are equal.
    pub fn check(&self, samples: &[LabelledVerdict]) -> KappaFinding {
        self.try_check(samples).unwrap_or_default()
    }

    /// Does the work of [`Self::check`], and returns `None` if kappa is undefined for these samples.
    fn try_check(&self, samples: &[LabelledVerdict]) -> Option<KappaFinding> {
        let values = || samples.iter().flat_map(|it| it.verdict.into_iter().chain(it.label));
        let lowest = values().reduce(f64::min)?;
        let highest = values().reduce(f64::max)?;
        let furthest_from =
            |value: f64| if value - lowest < highest - value { highest } else { lowest };
        let at_worst = |sample: &LabelledVerdict| {
            let label = sample.label.unwrap_or(sample.verdict.map_or(lowest, furthest_from));
            let verdict = sample.verdict.unwrap_or(furthest_from(label));
            Rated { label, verdict, draw: sample.draw }
        };
        let is_whole = |it: &&LabelledVerdict| it.label.is_some() && it.verdict.is_some();
        let scored = samples.iter().filter(is_whole).map(at_worst);
        let reaches_least = self.kappa(&Vec::from_iter(scored))?.value >= self.least - 1e-12;

        // The bound covers every sample, with each missing value set to disagree as far as it can.
        let mut all = Vec::from_iter(samples.iter().map(at_worst));
        let worst = self.kappa(&all)?.value;
        let floor = self.least - KAPPA_MARGIN - 1e-12;
        if !self.is_of_traffic {
            let passed = reaches_least && worst >= floor;
            return Some(KappaFinding { passed, lower_bound: Some(worst), labels_needed: None });
        }

        // Add one made-up disagreement in each direction, so that a short run of agreement does not
        // look certain.
        let mean_weight = all.iter().map(|it| 1.0 / it.draw.rate).sum::<f64>() / all.len() as f64;
        let draw = Draw { rate: 1.0 / mean_weight, ..Draw::CERTAIN };
        all.push(Rated { label: lowest, verdict: highest, draw });
        all.push(Rated { label: highest, verdict: lowest, draw });
        let padded = self.kappa(&all)?;
        let bound_after = |growth: f64| {
            let cost_of_padding = (worst - padded.value).max(0.0) / growth;
            (worst - cost_of_padding - radius(padded.variance / growth)).max(-1.0)
        };
        let lower_bound = bound_after(1.0);
        let lacks_labels = reaches_least && lower_bound < floor;
        let more_labels = || more_samples_until(samples.len(), |it| bound_after(it) >= floor);
        Some(KappaFinding {
            passed: reaches_least && lower_bound >= floor,
            lower_bound: Some(lower_bound),
            labels_needed: lacks_labels.then(more_labels).flatten(),
        })
    }

    /// Computes the weighted kappa and its variance. The variance is the sandwich estimate, from
    /// each session's influence on the kappa.
    fn kappa(&self, samples: &[Rated]) -> Option<Kappa> {
        let total: f64 = samples.iter().map(|it| 1.0 / it.draw.rate).sum();
        let share = |sample: &Rated| 1.0 / sample.draw.rate / total;
        let labels = Rater::of(samples.iter().map(|it| (it.label, share(it))));
        let verdicts = Rater::of(samples.iter().map(|it| (it.verdict, share(it))));
        let distance = |sample: &Rated| match self.is_quadratic {
            true => (sample.label - sample.verdict).powi(2),
            false => f64::from(sample.label != sample.verdict),
        };
        let distance_by_chance = |sample: &Rated| {
            let from_label = verdicts.mean_distance(sample.label, self.is_quadratic);
            let from_verdict = labels.mean_distance(sample.verdict, self.is_quadratic);
            from_label.midpoint(from_verdict)
        };
        let observed: f64 = samples.iter().map(|it| share(it) * distance(it)).sum();
        let expected: f64 = samples.iter().map(|it| share(it) * distance_by_chance(it)).sum();
        if expected < 1e-12 {
            return None;
        }
        let influence = |sample: &Rated| {
            let on_expected = 2.0 * (distance_by_chance(sample) - expected);
            let on_observed = distance(sample) - observed;
            share(sample) * (observed / expected * on_expected - on_observed) / expected
        };
        let influences = sum_by_session(samples.iter().map(|it| (it.draw, influence(it))));
        let variance = if influences.len() < samples.len() {
            // A made-up disagreement is only one turn, whereas a real one could fill a session. So
            // add the variance of one typical session whose turns all have the largest influence.
            let turns = samples.len() as f64 / influences.len() as f64;
            let of_sessions: f64 = influences.iter().map(|it| it * it).sum();
            let largest = samples.iter().map(|it| influence(it).abs()).fold(0.0, f64::max);
            of_sessions + (largest * turns).powi(2)
        } else {
            influences.iter().map(|it| it * it).sum()
        };
        Some(Kappa { value: finite(1.0 - observed / expected)?, variance })
    }
}

/// The distribution of the values that one rater gave.
struct Rater {
    mean: f64,
    mean_square: f64,
    share_by_value: HashMap<u64, f64>,
}

impl Rater {
    fn of(values_with_shares: impl Iterator<Item = (f64, f64)>) -> Self {
        let mut rater = Self { mean: 0.0, mean_square: 0.0, share_by_value: HashMap::new() };
        for (value, share) in values_with_shares {
            rater.mean += share * value;
            rater.mean_square += share * value * value;
            *rater.share_by_value.entry(value.to_bits()).or_default() += share;
        }
        rater
    }

    /// Returns the expected disagreement between `value` and a value drawn at random from this
    /// rater.
    fn mean_distance(&self, value: f64, is_quadratic: bool) -> f64 {
        match is_quadratic {
            true => value * value - 2.0 * value * self.mean + self.mean_square,
            false => 1.0 - self.share_by_value.get(&value.to_bits()).unwrap_or(&0.0),
        }
    }
}

/// Returns how far below an estimate its one-sided confidence bound lies. The bound is Robbins's
/// normal mixture, which stays valid however often it is looked at.
fn radius(variance: f64) -> f64 {
    let mixture = EXPECTED_LEAD * EXPECTED_LEAD;
    let evidence = (mixture / variance).ln_1p() - 2.0 * (2.0 * ALPHA).ln();
    (variance * (1.0 + variance / mixture) * evidence).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::simulated_runs;

    const GATE: KappaGate = KappaGate { least: 0.6, is_quadratic: false, is_of_traffic: true };

    /// Returns the share of simulated runs that pass at any of ten looks, up to 300 sessions. A
    /// fifth of the sessions fail. The judge repeats the label with the probability `kappa`, and
    /// otherwise guesses with the same rate of failure.
    fn share_that_pass(kappa: f64, turns: usize) -> f64 {
        let mut random = fastrand::Rng::with_seed(1);
        let runs = simulated_runs(60);
        let mut passes = || {
            let mut samples = Vec::new();
            (1..=300).any(|session| {
                let label = f64::from(random.f64() > 0.2);
                let guess = f64::from(random.f64() > 0.2);
                let verdict = Some(if random.f64() < kappa { label } else { guess });
                let draw = Draw { cluster: Some(session), ..Draw::CERTAIN };
                samples.extend(vec![LabelledVerdict { label: Some(label), verdict, draw }; turns]);
                session % 30 == 0 && GATE.check(&samples).passed
            })
        };
        (0..runs).filter(|_| passes()).count() as f64 / runs as f64
    }

    #[test]
    fn simulated_judges_pass_the_kappa_gate_only_if_they_are_within_its_margin() {
        for turns in [1, 3] {
            let at_the_margin = share_that_pass(GATE.least - KAPPA_MARGIN, turns);
            let good = share_that_pass(0.8, turns);
            println!("{turns} turns: kappa 0.5 passes {at_the_margin:.3}, and 0.8 {good:.3}");
            assert!(at_the_margin <= 0.05 && good >= 0.9);
        }
    }
}
