//! Estimates the mean that the strong judge would give all the traffic of a rubric that escalates.
//!
//! It gave the escalated scores itself. Of the verdicts that the jury settled, it audits a random
//! few, and those correct their mean exactly as people's labels would.

use schemars::JsonSchema;
use serde::Serialize;

use super::{Corrected, Labelled, Observation, Traffic};
use crate::Scale;

/// The verdicts that a jury settled without its strong judge, and the audits among them.
#[derive(Clone, Debug)]
pub struct Audits {
    settled: Traffic,
    audited: Vec<Labelled>,
}

/// The mean that the strong judge would give, with its 95% interval. The three are null until there
/// are 30 audits, and while much of the traffic is from times with none.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Audited {
    pub mean: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// How many audits gave a verdict.
    pub audits: u64,
}

impl Audits {
    pub fn new(scale: Scale) -> Self {
        Self { settled: Traffic::new(scale), audited: Vec::new() }
    }

    /// Adds a verdict that the jury settled. `audit` is the strong judge's score if it was asked,
    /// and `Some(None)` if it then refused, which widens the interval as a reviewer's skip does.
    pub fn add(&mut self, sample: Observation, audit: Option<Option<f64>>) {
        self.settled.add(sample);
        self.audited.extend(audit.map(|label| Labelled {
            label,
            sample,
            given_at: None,
            weight: 1.0,
        }));
    }

    /// `all` is the whole traffic, with the settled verdicts among it.
    pub fn estimate(&self, all: &Traffic) -> Audited {
        let audits = self.audited.iter().filter(|it| it.label.is_some()).count() as u64;
        let found = self.mean_and_interval(all);
        Audited {
            mean: found.map(|it| it.0),
            low: found.map(|it| it.1[0]),
            high: found.map(|it| it.1[1]),
            audits,
        }
    }

    fn mean_and_interval(&self, all: &Traffic) -> Option<(f64, [f64; 2])> {
        let own_mean = all.scores().mean()?;
        let Some(settled_mean) = self.settled.scores().mean() else {
            return Some((own_mean, all.interval()?));
        };
        let corrected = self.settled.corrected(&self.audited).ok()?;
        let share = self.settled.scored_times.weight() / all.scored_times.weight();
        let mean = own_mean + share * (corrected.mean - settled_mean);

        // The audits' error and that of the sample itself are independent. Samples with no score
        // could have had any.
        let [own_low, own_high] = all.scores().interval()?;
        let low = mean - (share * (corrected.mean - corrected.low)).hypot(own_mean - own_low);
        let high = mean + (share * (corrected.high - corrected.mean)).hypot(own_high - own_mean);
        let Scale { min, max, .. } = all.scores().scale();
        let unscored = all.unscored_share();
        let with_unscored =
            |end: f64, far: f64| (1.0 - unscored) * end.clamp(min.0, max.0) + unscored * far;
        Some((mean.clamp(min.0, max.0), [with_unscored(low, min.0), with_unscored(high, max.0)]))
    }
}

impl Audited {
    /// The figure in the form in which two are compared, unless it is withheld.
    pub fn figure(&self) -> Option<Corrected> {
        Some(Corrected {
            mean: self.mean?,
            low: self.low?,
            high: self.high?,
            labels: self.audits,
            skipped: 0,
        })
    }
}

/// Watches whether a rubric that escalates agrees with its strong judge as often as it should. It is
/// Page's CUSUM test on the audits, against twice the allowed rate of misses.
#[derive(Clone, Debug, Default, Serialize, serde::Deserialize)]
pub struct AgreementWatch {
    /// Sums that fade, so that they describe the recent traffic.
    verdicts: f64,
    settled: f64,
    audits: f64,
    misses: f64,
    /// The log-likelihood ratio for too many misses.
    evidence: f64,
    has_fallen: bool,
}

impl AgreementWatch {
    /// At the certified agreement, this much evidence comes by chance once in 10,000 audits or more.
    const EVIDENCE_NEEDED: f64 = 7.0;
    /// How much of each sum is left after one more audit.
    const FADING: f64 = 0.98;

    /// Adds a verdict. `agreed` says how its audit went, if it had one.
    pub fn add(&mut self, is_settled: bool, agreed: Option<bool>, certified: f64) {
        self.verdicts += 1.0;
        self.settled += f64::from(is_settled);
        let Some(agreed) = agreed else { return };

        // An escalated verdict is the strong judge's own, so only the settled ones can miss.
        let allowed = ((1.0 - certified) * self.verdicts / self.settled).clamp(0.005, 0.99);
        let too_many = (2.0 * allowed).min(allowed.midpoint(1.0));
        let ratio = if agreed { (1.0 - too_many) / (1.0 - allowed) } else { too_many / allowed };
        self.evidence = (self.evidence + ratio.ln()).clamp(0.0, 1.5 * Self::EVIDENCE_NEEDED);
        self.has_fallen =
            self.evidence >= Self::EVIDENCE_NEEDED || (self.has_fallen && self.evidence > 0.0);

        self.audits += 1.0;
        self.misses += f64::from(!agreed);
        for sum in [&mut self.verdicts, &mut self.settled, &mut self.audits, &mut self.misses] {
            *sum *= Self::FADING;
        }
    }

    pub fn has_fallen(&self) -> bool {
        self.has_fallen
    }

    /// The share of the recent verdicts with which the strong judge would agree.
    pub fn agreement(&self) -> f64 {
        1.0 - self.settled / self.verdicts.max(1e-9) * self.misses / self.audits.max(1e-9)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::simulated_runs;

    /// The cheap judge is wrong on a fifth of the failures, and escalates a tenth of its verdicts.
    #[test]
    fn simulated_audits_hold_the_strong_judges_mean_where_the_own_interval_does_not() {
        let mut random = fastrand::Rng::with_seed(1);
        let runs = simulated_runs(200);
        let (mut held, mut held_by_own) = (0, 0);
        for _ in 0..runs {
            let (mut all, mut audits) = (Traffic::new(Scale::BINARY), Audits::new(Scale::BINARY));
            for _ in 0..5000 {
                let strong = f64::from(random.f64() < 0.7);
                let is_escalated = random.f64() < 0.1;
                let is_missed = !is_escalated && strong == 0.0 && random.f64() < 0.2;
                let sample = Observation::scored(if is_missed { 1.0 } else { strong });
                all.add(sample);
                if !is_escalated {
                    audits.add(sample, (random.f64() < 0.02).then_some(Some(strong)));
                }
            }
            let found = audits.estimate(&all).figure().unwrap();
            held += usize::from((found.low..=found.high).contains(&0.7));
            held_by_own += usize::from(all.interval().unwrap()[0] <= 0.7);
        }
        assert!(held * 100 >= runs * 93 && held_by_own == 0, "{held} and {held_by_own} of {runs}");
    }

    #[test]
    fn simulated_agreement_at_its_certificate_raises_nothing_and_a_fall_is_seen_and_ends() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut audit = |watch: &mut AgreementWatch, agreement: f64| {
            watch.add(true, Some(random.f64() < agreement), 0.95);
            watch.has_fallen()
        };
        let runs = simulated_runs(100);
        let mut false_alarms = 0;
        for _ in 0..runs {
            let mut watch = AgreementWatch::default();
            false_alarms += usize::from((0..500).any(|_| audit(&mut watch, 0.95)));
            assert!((0..200).any(|_| audit(&mut watch, 0.7)));
            assert!((0..1000).any(|_| !audit(&mut watch, 0.99)));
        }
        assert!(false_alarms * 20 <= runs, "{false_alarms}");
    }
}
