//! Draws samples for review, with a higher chance for those that the judge scored low. People's
//! labels vary most among those, so the same interval takes fewer labels.

/// How many times as likely a low score is to be drawn as any other sample.
const BOOST: f64 = 4.0;
/// With fewer samples than this, reviewers soon label most of them, and all get the same chance.
const FEWEST_SAMPLES: usize = 200;

/// How many samples there are with a low score, and how many others.
#[derive(Clone, Copy, Debug, Default)]
pub struct Strata {
    pub low: usize,
    pub others: usize,
}

/// The kind of sample to review next.
#[derive(Clone, Copy, Debug)]
pub struct ReviewDraw {
    pub is_low: bool,
    /// The kind's share of all the samples over its chance in this draw. Weights average 1, so they
    /// pool with labels that were drawn evenly.
    pub weight: f64,
}

impl Strata {
    fn low_share(self) -> f64 {
        self.low as f64 / (self.low + self.others) as f64
    }
}

impl ReviewDraw {
    /// `open` are those of `all` that have no label yet, and `luck` is a random number from 0 to 1.
    /// Returns `None` if every open sample is to have the same chance, and the weight 1.
    pub fn of(all: Strata, open: Strata, luck: f64) -> Option<Self> {
        let share = all.low_share();
        if all.low + all.others < FEWEST_SAMPLES
            || share >= 0.5
            || open.low == 0
            || open.others == 0
        {
            return None;
        }
        // The boost ends once half of the low scores are labelled, so that they last as long as the
        // other samples do. Labels of the rest alone could not stand for them.
        let chance = match 2 * open.low > all.low {
            true => (BOOST * share / (BOOST * share + 1.0 - share)).min(0.5),
            false => open.low_share(),
        };
        let is_low = luck < chance;
        Some(Self {
            is_low,
            weight: if is_low { share / chance } else { (1.0 - share) / (1.0 - chance) },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Scale,
        stats::{Labelled, Observation, Traffic, simulated_runs},
    };

    /// Returns the corrected mean's squared error and its coverage. 5% of the samples fail, and the
    /// judge is right on 84% of the failures and of the passes, as GPT-4 is on LLMBar.
    fn error_and_coverage(labels: usize, favours_low_scores: bool) -> (f64, f64) {
        let mut random = fastrand::Rng::with_seed(3);
        let samples = Vec::from_iter((0..10_000).map(|_| {
            let passes = random.f64() >= 0.05;
            (f64::from(passes), Observation::scored(f64::from(passes == (random.f64() < 0.84))))
        }));
        let truth = samples.iter().map(|it| it.0).sum::<f64>() / samples.len() as f64;
        let traffic = Traffic::of(Scale::BINARY, samples.iter().map(|it| it.1));
        let (low, others): (Vec<&(f64, Observation)>, Vec<_>) =
            samples.iter().partition(|it| it.1.score == Some(0.0));
        let all = Strata { low: low.len(), others: others.len() };

        let runs = simulated_runs(2000);
        let (mut squares, mut held) = (0.0, 0.0);
        for _ in 0..runs {
            let draw = |_| {
                let drawn = ReviewDraw::of(all, all, random.f64()).filter(|_| favours_low_scores);
                let (label, sample) = match drawn {
                    Some(ReviewDraw { is_low: true, .. }) => *low[random.usize(..low.len())],
                    Some(_) => *others[random.usize(..others.len())],
                    None => samples[random.usize(..samples.len())],
                };
                Labelled {
                    label: Some(label),
                    sample,
                    given_at: None,
                    weight: drawn.map_or(1.0, |it| it.weight),
                }
            };
            let found = traffic.corrected(&Vec::from_iter((0..labels).map(draw))).unwrap();
            squares += (found.mean - truth).powi(2);
            held += f64::from((found.low..=found.high).contains(&truth));
        }
        (squares / runs as f64, held / runs as f64)
    }

    #[test]
    fn simulated_a_quarter_fewer_labels_give_no_more_error() {
        let (even, _) = error_and_coverage(200, false);
        let (weighted, coverage) = error_and_coverage(150, true);
        println!(
            "errors of {:.4} and {:.4}, and coverage {coverage}",
            even.sqrt(),
            weighted.sqrt()
        );
        assert!(weighted <= even && coverage >= 0.93);
    }

    #[test]
    fn weights_average_one_however_many_low_scores_are_left() {
        let all = Strata { low: 100, others: 900 };
        for low in [100, 60, 20] {
            let draws = (0..1000).map(|luck| {
                ReviewDraw::of(all, Strata { low, ..all }, f64::from(luck) / 1000.0).unwrap()
            });
            let weight_of_low: f64 = draws.filter(|it| it.is_low).map(|it| it.weight).sum();
            assert!((weight_of_low / 1000.0 - 0.1).abs() < 0.005, "{low}: {weight_of_low}");
        }
    }
}
