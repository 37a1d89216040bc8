//! Checks whether a candidate version of a rubric still catches the failures that the live version
//! catches. A rollout needs this before it promotes the candidate.
//!
//! Overall agreement and the shift of the mean cannot answer that question: where 2% of samples
//! fail, a version that passes everything still agrees on 98%.

use serde::Serialize;

use crate::{
    Scale, Score,
    stats::{Draw, Share, ShareCounter, more_samples_until},
};

/// The share of the live version's failures that a candidate may miss.
const MARGIN: f64 = 0.2;
/// Where failures are too rare to test `MARGIN`, it is enough to show that the misses are under
/// this share of all samples.
const MARGIN_OF_TRAFFIC: f64 = 0.01;
/// If the live version has failed fewer samples than this outside the comparison, the candidate
/// need not meet a failure before it is accepted.
const HARDLY_ANY_FAILURES: usize = 5;

/// A sample that the live version scored, and that the candidate was asked to score too.
#[derive(Clone, Copy, Debug)]
pub struct ComparedSample {
    pub live: Score,
    /// The candidate's score, on the live version's scale, or `None` if it gave no score that
    /// counts.
    pub candidate: Option<Score>,
    /// The score that a person gave the sample, if any.
    pub label: Option<Score>,
    /// Whether the sample was chosen at random for labelling, and not picked by a person.
    pub is_random: bool,
    pub draw: Draw,
    /// How much its label counts, which is below 1 if the random queue favoured its kind of sample.
    pub label_weight: f64,
}

impl ComparedSample {
    /// The draw by which the sample's label stands for the traffic.
    pub fn labelled_draw(&self) -> Draw {
        self.draw.times(self.label_weight)
    }
}

/// The conclusion on whether the candidate catches the live version's failures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MissedFailuresFinding {
    /// The candidate's misses are shown to be within the margin, or labels side with the candidate.
    Holds,
    /// The candidate has missed more failures than the margin allows.
    Misses,
    /// The candidate is within the margin so far, but on too few failures to rely on.
    Unproven,
}

/// The finding on a candidate's missed failures, with the counts behind it.
#[derive(Clone, Debug, Serialize)]
pub struct MissedFailures {
    pub finding: MissedFailuresFinding,
    /// How many of the compared samples the live version fails.
    pub failures: usize,
    /// How many of those failures the candidate passes.
    pub passed: usize,
    /// How many of those failures the candidate gave no score.
    pub unscored: usize,
    /// How many of the passed or unscored failures have a label that says they did not really fail.
    pub cleared_by_labels: usize,
    /// How many of the live version's failures the candidate was never asked about.
    pub not_compared: usize,
    /// The share of failures that the candidate may miss.
    pub margin: f64,
    /// About how many more compared samples would settle an unproven finding.
    pub pairs_needed: Option<u64>,
}

impl MissedFailures {
    /// Judges a candidate on the samples that both versions were given. `not_compared` counts the
    /// live version's failures that are not among `samples`.
    pub fn of(scale: Scale, samples: &[ComparedSample], not_compared: usize) -> Self {
        let failures = Vec::from_iter(samples.iter().filter(|it| scale.is_failure(it.live)));
        let real_share = real_share_of_passed_failures(scale, samples);

        // Count the misses, both among the live version's failures and among all samples. A failure
        // counts in proportion to the chance that it is real.
        let mut of_failures = ShareCounter::default();
        let mut of_traffic = ShareCounter::default();
        for sample in samples {
            let chance = sample.chance_of_real_failure(scale, real_share);
            let is_missed = sample.is_missed(scale);
            if chance > 0.0 {
                of_failures.add(is_missed, part_of(sample.draw, chance));
                of_traffic.add(is_missed, part_of(sample.draw, chance));
            }
            if chance < 1.0 {
                of_traffic.add(false, part_of(sample.draw, 1.0 - chance));
            }
        }
        let missed_weight = of_failures.weight_of_hits();
        let of_failures = of_failures.share();
        let of_traffic = of_traffic.share();

        // The candidate holds if a test shows its misses to be rare, if it has missed none of the
        // failures that there are, or if labels show that it finds more than it loses.
        let is_within_margin = of_failures.rate().is_none_or(|missed| missed < MARGIN);
        let has_met_failures = !failures.is_empty() || not_compared < HARDLY_ANY_FAILURES;
        let is_shown_after = |growth: f64| {
            of_failures.grown(growth).is_shown_below(MARGIN)
                || of_traffic.grown(growth).is_shown_below(MARGIN_OF_TRAFFIC)
        };
        let is_shown = is_within_margin && has_met_failures && is_shown_after(1.0);
        let catches_all_there_are =
            missed_weight == 0.0 && (not_compared == 0 || real_share.is_some());
        let finding =
            if is_shown || catches_all_there_are || catches_more(scale, samples, missed_weight) {
                MissedFailuresFinding::Holds
            } else if is_within_margin {
                MissedFailuresFinding::Unproven
            } else {
                MissedFailuresFinding::Misses
            };

        // Estimate the samples that an unproven finding needs. If the comparison has met no failure
        // yet, it must at least double to have a fair chance of meeting one.
        let least_growth = if has_met_failures { 1.0 } else { 2.0 };
        let is_enough = |growth: f64| growth >= least_growth && is_shown_after(growth);
        let more_pairs = || more_samples_until(samples.len(), is_enough);
        let is_cleared = |sample: &ComparedSample| {
            sample.is_missed(scale) && sample.label.is_some_and(|it| !scale.is_failure(it))
        };
        Self {
            finding,
            failures: failures.len(),
            passed: failures.iter().filter(|it| it.is_passed_failure(scale)).count(),
            unscored: failures.iter().filter(|it| it.candidate.is_none()).count(),
            cleared_by_labels: failures.iter().filter(|it| is_cleared(it)).count(),
            not_compared,
            margin: MARGIN,
            pairs_needed: (finding == MissedFailuresFinding::Unproven).then(more_pairs).flatten(),
        }
    }
}

impl ComparedSample {
    /// Whether the live version fails the sample, and the candidate clearly passes it.
    fn is_passed_failure(&self, scale: Scale) -> bool {
        let passes = |score: Score| !scale.is_failure(score) && !scale.agree(score, self.live);
        scale.is_failure(self.live) && self.candidate.is_some_and(passes)
    }

    /// Whether the candidate missed a failure. An error hides a failure just as a pass does.
    fn is_missed(&self, scale: Scale) -> bool {
        self.is_passed_failure(scale) || (scale.is_failure(self.live) && self.candidate.is_none())
    }

    /// Returns the chance that the live version rightly fails the sample. A label settles the
    /// question. Without one, the live version is believed, unless labels on similar samples have
    /// given `real_share_of_passed`.
    fn chance_of_real_failure(&self, scale: Scale, real_share_of_passed: Option<f64>) -> f64 {
        match self.label {
            _ if !scale.is_failure(self.live) => 0.0,
            Some(label) => f64::from(scale.is_failure(label)),
            None if self.is_passed_failure(scale) => real_share_of_passed.unwrap_or(1.0),
            None => 1.0,
        }
    }
}

/// Returns a draw that has only `part` of the weight of `draw`.
fn part_of(draw: Draw, part: f64) -> Draw {
    Draw { rate: draw.rate / part, ..draw }
}

/// Estimates from labels what share of the failures that the candidate passes are real failures.
/// Returns `None` until the labels show that most are not real. Random and hand-picked labels are
/// counted apart, and the share that is worse for the candidate is used.
fn real_share_of_passed_failures(scale: Scale, samples: &[ComparedSample]) -> Option<f64> {
    let share_among = |is_random: bool| {
        let mut real = ShareCounter::default();
        for sample in samples.iter().filter(|it| it.is_random == is_random) {
            if let Some(label) = sample.label.filter(|_| sample.is_passed_failure(scale)) {
                real.add(scale.is_failure(label), sample.labelled_draw());
            }
        }
        real.share()
    };
    let shares = [share_among(true), share_among(false)];
    let is_shown = shares.iter().any(|share| share.is_shown_below(0.5));
    shares.into_iter().filter_map(Share::rate).reduce(f64::max).filter(|_| is_shown)
}

/// Whether labels show that the candidate finds more real failures than it loses. A "new" failure
/// is one that only the candidate finds. Hand-picked labels count only if there are no random
/// labels.
fn catches_more(scale: Scale, samples: &[ComparedSample], missed_weight: f64) -> bool {
    let has_random_labels = samples.iter().any(|it| it.is_random);
    let mut lost = ShareCounter::default();
    let mut real_among_new = ShareCounter::default();
    let mut weight_of_new = 0.0;
    for sample in samples {
        let is_new = !scale.is_failure(sample.live)
            && sample.candidate.is_some_and(|score| scale.is_failure(score));
        if is_new {
            weight_of_new += 1.0 / sample.draw.rate;
        }
        let Some(label) = sample.label.filter(|_| sample.is_random == has_random_labels) else {
            continue;
        };
        if is_new {
            real_among_new.add(scale.is_failure(label), sample.labelled_draw());
        }
        if scale.is_failure(label) && (is_new || sample.is_missed(scale)) {
            lost.add(!is_new, sample.labelled_draw());
        }
    }
    // Labels on the new failures alone must not outweigh misses that nobody has looked at.
    let gained_weight = weight_of_new * real_among_new.share().rate().unwrap_or(0.0);
    lost.share().is_shown_below(0.5) && gained_weight >= missed_weight
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::simulated_runs;

    /// The behaviour of two simulated versions of a rubric.
    #[derive(Clone, Copy, Debug)]
    struct Traffic {
        /// The share of sessions that the live version fails.
        failing: f64,
        /// The share of those failures that the candidate passes.
        passed: f64,
        /// The share of those failures that the candidate gives no score.
        unscored: f64,
        /// The share of the live version's passes that the candidate fails.
        newly_failed: f64,
        /// The share of sessions that have a random label.
        labelled: f64,
        /// Whether the labels follow the candidate. Otherwise they follow the live version.
        candidate_is_right: bool,
        turns: usize,
    }

    const IDENTICAL: Traffic = Traffic {
        failing: 0.05,
        passed: 0.0,
        unscored: 0.0,
        newly_failed: 0.0,
        labelled: 0.0,
        candidate_is_right: false,
        turns: 1,
    };

    fn session(traffic: Traffic, id: u64, random: &mut fastrand::Rng) -> ComparedSample {
        let live_fails = random.f64() < traffic.failing;
        let flips = random.f64() < if live_fails { traffic.passed } else { traffic.newly_failed };
        let errs = live_fails && random.f64() < traffic.unscored;
        let live = Score(f64::from(!live_fails));
        let candidate = Score(f64::from(live_fails == flips));
        let truth = if traffic.candidate_is_right { candidate } else { live };
        let is_random = random.f64() < traffic.labelled;
        ComparedSample {
            live,
            candidate: (!errs).then_some(candidate),
            label: is_random.then_some(truth),
            is_random,
            label_weight: 1.0,
            draw: Draw { cluster: (traffic.turns > 1).then_some(id), ..Draw::CERTAIN },
        }
    }

    /// Returns the share of simulated trials whose finding is `Holds` at any of 20 looks, one after
    /// every 50 sessions. The live version has scored 1,000 sessions before each trial.
    fn share_promoted(traffic: Traffic) -> f64 {
        let mut random = fastrand::Rng::with_seed(1);
        let runs = simulated_runs(60);
        let mut is_promoted = || {
            let not_compared = (0..1000).filter(|_| random.f64() < traffic.failing).count();
            let mut samples = Vec::new();
            (1..=1000).any(|id| {
                samples.extend(vec![session(traffic, id, &mut random); traffic.turns]);
                let finding = || MissedFailures::of(Scale::BINARY, &samples, not_compared).finding;
                id % 50 == 0 && finding() == MissedFailuresFinding::Holds
            })
        };
        let share = (0..runs).filter(|_| is_promoted()).count() as f64 / runs as f64;
        println!("{share:.3} promoted: {traffic:?}");
        share
    }

    #[test]
    fn simulated_versions_that_miss_the_failures_are_never_promoted() {
        for traffic in [
            Traffic { passed: 1.0, failing: 0.02, ..IDENTICAL },
            Traffic { passed: 1.0, newly_failed: 0.05, ..IDENTICAL },
            Traffic { passed: 1.0, newly_failed: 0.05, labelled: 0.3, ..IDENTICAL },
            Traffic { unscored: 1.0, ..IDENTICAL },
        ] {
            assert_eq!(share_promoted(traffic), 0.0);
        }
    }

    #[test]
    fn simulated_versions_at_the_margin_are_promoted_at_most_once_in_twenty() {
        for turns in [1, 3] {
            let traffic = Traffic { failing: 0.2, passed: MARGIN, turns, ..IDENTICAL };
            assert!(share_promoted(traffic) <= 0.05);
        }
    }

    #[test]
    fn simulated_versions_that_are_as_good_or_better_are_promoted() {
        let better = Traffic { labelled: 0.5, candidate_is_right: true, ..IDENTICAL };
        for traffic in [
            IDENTICAL,
            Traffic { failing: 0.0, ..IDENTICAL },
            Traffic { failing: 0.002, ..IDENTICAL },
            Traffic { failing: 0.1, passed: 0.05, newly_failed: 0.005, ..IDENTICAL },
            Traffic { passed: 1.0, newly_failed: 0.05, ..better },
            Traffic { passed: 0.5, ..better },
        ] {
            assert!(share_promoted(traffic) >= 0.9);
        }
    }

    #[test]
    fn a_miss_weighs_as_much_as_the_traffic_that_it_stands_for() {
        let failure = |candidate, rate| ComparedSample {
            live: Score(0.0),
            candidate: Some(Score(candidate)),
            label: None,
            is_random: false,
            label_weight: 1.0,
            draw: Draw { rate, ..Draw::CERTAIN },
        };
        for (rate, finding) in
            [(1.0, MissedFailuresFinding::Holds), (0.01, MissedFailuresFinding::Misses)]
        {
            let samples = [vec![failure(0.0, 1.0); 200], vec![failure(1.0, rate); 4]].concat();
            assert_eq!(MissedFailures::of(Scale::BINARY, &samples, 0).finding, finding);
        }
    }
}
