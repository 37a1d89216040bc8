//! Estimates the mean that people would give all of some traffic, from their labels on a random few
//! samples. This corrects the judge's bias. `ppi.rs` has the estimator.
//!
//! Scored and unscored samples are separate strata, since they are rarely alike. Labels are
//! weighted so that each period counts as much as its traffic. The confidence interval assumes
//! nothing about samples that reviewers skipped, or about periods that have no labels.

use schemars::JsonSchema;
use serde::Serialize;

use super::{
    Observation, Tally, Traffic,
    ppi::{self, Inferred, Point},
    timeline::{Mark, Timeline},
    z_critical,
};
use crate::Score;

/// The figure is withheld if more than this share of the scored traffic is from periods with no
/// labels.
const MOST_UNLABELLED_TIME: f64 = 0.1;
/// This many labels are enough to object to a change, although they are too few for a figure.
const LEAST_LABELS_TO_OBJECT: usize = 10;

/// A sample that was drawn at random for people to label.
#[derive(Clone, Copy, Debug)]
pub struct Labelled {
    /// The reviewer's score, or `None` if the reviewer skipped the sample.
    pub label: Option<f64>,
    pub sample: Observation,
    /// When the sample was labelled or skipped, in Unix microseconds.
    pub given_at: Option<i64>,
    /// How much the label counts, which is below 1 if the draw favoured its kind of sample.
    pub weight: f64,
}

/// The mean that people would give all the samples, with its 95% interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Corrected {
    pub mean: f64,
    pub low: f64,
    pub high: f64,
    /// How many labelled samples it rests on.
    pub labels: u64,
    /// How many samples reviewers skipped. The interval allows for any label on those.
    pub skipped: u64,
}

/// Why there is no corrected mean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Withheld {
    /// The figure needs `more` further labels.
    TooFewLabels { more: u64 },
    /// About this share of the traffic is from periods that have no labels.
    UnlabelledTime { share: f64 },
}

/// The estimate for the scored samples, or for the unscored samples, on a scale from 0 to 1.
struct Stratum {
    /// The best estimate of the mean, or `None` if no sample in the stratum has a label.
    mean: Option<f64>,
    /// The estimate if every skipped sample and unlabelled period had the lowest label.
    worst: Inferred,
    /// The estimate if every skipped sample and unlabelled period had the highest label.
    best: Inferred,
    /// The share of the stratum's traffic that is from periods with no labels.
    unlabelled_time: f64,
}

impl Corrected {
    /// The fewest labels for a corrected mean. With fewer, the interval would be too wide to use.
    pub const LEAST_LABELS: u64 = 30;

    /// Returns this mean less the mean of `other`, which must be of different samples, and the
    /// confidence interval of that difference. The interval is Zou and Donner's MOVER, which allows
    /// for asymmetric intervals.
    pub fn less(&self, other: &Self) -> (f64, [f64; 2]) {
        let difference = self.mean - other.mean;
        let below = (self.mean - self.low).hypot(other.high - other.mean);
        let above = (self.high - self.mean).hypot(other.mean - other.low);
        (difference, [difference - below, difference + above])
    }
}

impl Withheld {
    /// Estimates how many more labels from the random queue would give a figure.
    pub fn labels_needed(self) -> u64 {
        match self {
            Self::TooFewLabels { more } => more,
            Self::UnlabelledTime { share } => {
                ((share * Corrected::LEAST_LABELS as f64).ceil() as u64).next_multiple_of(10)
            }
        }
    }
}

impl Traffic {
    /// Estimates the mean that people would give this traffic. The `labelled` samples must be among
    /// the traffic's samples.
    pub fn corrected(&self, labelled: &[Labelled]) -> Result<Corrected, Withheld> {
        let labels = labelled.iter().filter(|it| it.label.is_some()).count() as u64;
        if labels < Corrected::LEAST_LABELS {
            return Err(Withheld::TooFewLabels { more: Corrected::LEAST_LABELS - labels });
        }
        let given_at = given_at(labelled);
        let (of_scored, of_unscored): (Vec<Labelled>, _) =
            labelled.iter().partition(|it| it.sample.score.is_some());
        let scored = self.stratum(&of_scored, Some(&self.scores), &self.scored_times, &given_at);
        let unscored = self.stratum(&of_unscored, None, &self.unscored_times, &given_at);
        if scored.unlabelled_time > MOST_UNLABELLED_TIME {
            return Err(Withheld::UnlabelledTime { share: scored.unlabelled_time });
        }

        // Mix the two strata by their shares of the traffic. Their errors are independent, so they
        // add in quadrature.
        let share = self.unscored_share();
        let mix =
            |of_scored: f64, of_unscored: f64| (1.0 - share) * of_scored + share * of_unscored;
        // The unscored share is an estimate too, and its error matters as far as the strata's means
        // differ.
        let units =
            self.filled(self.scores.scale.min.0, Some(self.scores.scale.min.0)).estimate().units;
        let share_radius = z_critical() * (share * (1.0 - share) / units).sqrt();
        let reach = |a: Inferred, b: Inferred, side: fn(Inferred) -> f64| {
            ((1.0 - share) * side(a)).hypot(share * side(b)).hypot(share_radius * (a.mean - b.mean))
        };
        let low = mix(scored.worst.mean, unscored.worst.mean)
            - reach(scored.worst, unscored.worst, |it| it.below);
        let high = mix(scored.best.mean, unscored.best.mean)
            + reach(scored.best, unscored.best, |it| it.above);
        let either = scored.mean.or(unscored.mean).unwrap_or_default();
        let mean = mix(scored.mean.unwrap_or(either), unscored.mean.unwrap_or(either));
        Ok(Corrected {
            mean: self.on_scale(mean),
            low: self.on_scale(low.min(mean)),
            high: self.on_scale(high.max(mean)),
            labels,
            skipped: labelled.len() as u64 - labels,
        })
    }

    /// Estimates the mean of the scored samples from the labels alone that they have, with no
    /// allowance for skipped samples or unlabelled periods. The result must not be shown as a
    /// figure, but it is enough to object to a change.
    pub fn estimate_from_labels_only(&self, labelled: &[Labelled]) -> Option<Corrected> {
        let is_whole = |it: &&Labelled| it.label.is_some() && it.sample.score.is_some();
        let whole: Vec<_> = labelled.iter().filter(is_whole).copied().collect();
        (whole.len() >= LEAST_LABELS_TO_OBJECT).then(|| {
            let points = self.points(&whole, &self.scored_times, &given_at(labelled), 0.0);
            let Inferred { mean, below, above } = ppi::infer(&points, Some(&self.scores));
            let [mean, low, high] = [mean, mean - below, mean + above].map(|it| self.on_scale(it));
            Corrected { mean, low, high, labels: whole.len() as u64, skipped: 0 }
        })
    }

    /// Estimates one stratum. `scores` is `None` for the unscored samples.
    fn stratum(
        &self,
        labelled: &[Labelled],
        scores: Option<&Tally>,
        times: &Timeline,
        given_at: &[i64],
    ) -> Stratum {
        let answered: Vec<_> = labelled.iter().filter(|it| it.label.is_some()).copied().collect();
        if answered.is_empty() || times.weight() == 0.0 {
            let [worst, best] = [0.0, 1.0].map(|mean| Inferred { mean, below: 0.0, above: 0.0 });
            return Stratum { mean: None, worst, best, unlabelled_time: 0.0 };
        }
        let unlabelled_time = times.labelling(&marks(labelled), given_at).unlabelled_share();
        let infer = |labelled, skipped_as| {
            ppi::infer(&self.points(labelled, times, given_at, skipped_as), scores)
        };
        let [worst, best] = [0.0, 1.0].map(|unknown_as| {
            let Inferred { mean, below, above } = infer(labelled, unknown_as);
            let known = 1.0 - unlabelled_time;
            let mean = known * mean + unlabelled_time * unknown_as;
            Inferred { mean, below: known * below, above: known * above }
        });
        Stratum { mean: Some(infer(&answered, 0.0).mean), worst, best, unlabelled_time }
    }

    /// Converts labelled samples to the estimator's input. A skipped sample gets the label
    /// `skipped_as`.
    fn points(
        &self,
        labelled: &[Labelled],
        times: &Timeline,
        given_at: &[i64],
        skipped_as: f64,
    ) -> Vec<Point> {
        let unit = |value| self.scores.scale.normalise(Score(value)).0;
        let point = |(labelled, period_factor): (&Labelled, f64)| Point {
            label: labelled.label.map_or(skipped_as, unit),
            score: labelled.sample.score.map_or(0.0, unit),
            draw: labelled.sample.draw,
            period_factor,
            review_weight: labelled.weight,
        };
        labelled
            .iter()
            .zip(times.labelling(&marks(labelled), given_at).period_factors())
            .map(point)
            .collect()
    }

    /// Converts a value from 0 to 1 back to the rubric's scale.
    fn on_scale(&self, share: f64) -> f64 {
        self.scores.scale.min.0 + share.clamp(0.0, 1.0) * self.scores.scale.range()
    }
}

fn given_at(labelled: &[Labelled]) -> Vec<i64> {
    labelled.iter().filter_map(|it| it.given_at).collect()
}

fn marks(labelled: &[Labelled]) -> Vec<Mark> {
    let mark =
        |it: &Labelled| Mark { time: it.sample.time, weight: it.sample.draw.weight() * it.weight };
    labelled.iter().map(mark).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Category, Scale, stats::Draw};

    /// Estimates from samples that are each given as a label, a score and a sample rate. Only the
    /// first `count` labels are used.
    fn corrected(scale: Scale, samples: &[(f64, f64, f64)], count: usize) -> Option<Corrected> {
        let labelled = |&(label, score, rate)| {
            let draw = Draw { rate, ..Draw::CERTAIN };
            let sample = Observation { draw, ..Observation::scored(score) };
            Labelled { label: Some(label), sample, given_at: None, weight: 1.0 }
        };
        let labelled: Vec<_> = samples.iter().map(labelled).collect();
        Traffic::of(scale, labelled.iter().map(|it| it.sample)).corrected(&labelled[..count]).ok()
    }

    /// Makes samples of which people pass half. The judge passes those, and half of the rest.
    fn lenient(count: usize) -> Vec<(f64, f64, f64)> {
        (0..count).map(|n| (f64::from(n % 4 < 2), f64::from(n % 4 < 3), 1.0)).collect()
    }

    #[test]
    fn labels_take_a_lenient_judge_back_to_the_peoples_mean() {
        let found = corrected(Scale::BINARY, &lenient(4000), 200).unwrap();
        assert!((found.mean - 0.5).abs() < 1e-9 && found.labels == 200);
        let alone = 2.0 * z_critical() * (0.25_f64 / 200.0).sqrt();
        assert!((0.75 * alone..0.9 * alone).contains(&(found.high - found.low)));
        assert_eq!(corrected(Scale::BINARY, &lenient(4000), 29), None);
    }

    #[test]
    fn it_is_the_mean_of_the_labels_where_the_judge_adds_nothing() {
        let constant: Vec<_> = lenient(400).iter().map(|it| (it.0, 1.0, 1.0)).collect();
        for (samples, count) in [(constant, 40), (lenient(40), 40)] {
            assert_eq!(corrected(Scale::BINARY, &samples, count).unwrap().mean, 0.5);
        }
    }

    #[test]
    fn labels_that_all_agree_prove_no_certainty() {
        let found = corrected(Scale::BINARY, &[(1.0, 1.0, 1.0); 1000], 100).unwrap();
        assert!(found.mean == 1.0 && found.high == 1.0 && (0.9..0.97).contains(&found.low));
    }

    #[test]
    fn a_sample_stands_for_as_many_as_its_rate_says_on_its_own_scale() {
        let scale = Scale::new(Category::Ordinal, Some([Score(1.0), Score(5.0)])).unwrap();
        let samples = [(5.0, 4.0, 1.0), (1.0, 2.0, 1.0 / 3.0)].repeat(500);
        let found = corrected(scale, &samples, 100).unwrap();
        assert!((found.mean - 2.0).abs() < 1e-9 && found.low > 1.5 && found.high < 2.5);
    }

    #[test]
    fn a_difference_is_as_uncertain_as_both_means() {
        let of = |mean, low, high| Corrected { mean, low, high, labels: 30, skipped: 0 };
        assert_eq!(of(8.0, 5.0, 13.0).less(&of(2.0, -10.0, 6.0)), (6.0, [1.0, 19.0]));
    }
}
