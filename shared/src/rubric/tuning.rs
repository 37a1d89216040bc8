//! Finds the cheapest jury that can be shown to agree often enough, by testing settings in a fixed
//! order from the most careful on, and stopping at the first that fails (Jung et al., 2024).

use serde::Serialize;
use statrs::function::beta::inv_beta_reg;

use super::{Conclusion, Jury, Rubric};
use crate::{Answer, Score, Usd};

/// At most this share of tunings certify an agreement that does not hold.
pub const TUNING_RISK: f64 = 0.1;
const THRESHOLDS: i32 = 50;

/// What one judge said of one sample.
#[derive(Clone, Debug)]
pub struct Opinion {
    /// `None` if it gave no verdict.
    pub verdict: Option<Conclusion>,
    /// What it cost when it was asked, though it may come from the cache now.
    pub cost: Usd,
}

#[derive(Clone, Debug)]
pub struct TuningSample {
    /// In the order of their names.
    pub cheap: Vec<Opinion>,
    pub strong: Opinion,
    /// The right score, with its category if that is known.
    pub truth: (Score, Option<String>),
}

/// One way to judge, and how it did on the samples.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Setting {
    pub jury: Vec<String>,
    pub escalate_to: Option<String>,
    pub min_confidence: Option<f64>,
    pub cost_usd: Usd,
    /// As a share of the strong judge's. `None` if that is free.
    pub bill: Option<f64>,
    /// The share of samples that went on to the strong judge.
    pub escalated: f64,
    pub agreement: f64,
    /// Clopper and Pearson's, at this setting's part of the risk.
    pub lower_bound: f64,
    /// Whether its bound meets the target, and so do those of all more careful settings of its jury.
    pub certified: bool,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Tuning {
    pub strong: Setting,
    /// For each jury, from the most careful to the least.
    pub settings: Vec<Setting>,
    /// With fewer, not even a setting without a miss can be certified.
    pub least_samples: u64,
}

impl Tuning {
    /// The cheapest that is certified, which may cost more than the strong judge alone.
    pub fn cheapest(&self) -> Option<&Setting> {
        self.settings.iter().filter(|it| it.certified).min_by_key(|it| it.cost_usd)
    }

    /// The cheapest that is certified, if it saves money.
    pub fn choice(&self) -> Option<&Setting> {
        self.cheapest().filter(|it| it.cost_usd < self.strong.cost_usd)
    }
}

impl Rubric {
    /// Tries each of `cheap` alone and all of them together. These juries share the risk.
    pub fn tune(
        &self,
        strong: &str,
        cheap: &[String],
        samples: &[TuningSample],
        target: f64,
    ) -> Tuning {
        let mut juries: Vec<_> = (0..cheap.len()).map(|seat| vec![seat]).collect();
        juries.extend((cheap.len() > 1).then(|| (0..cheap.len()).collect()));
        let risk = TUNING_RISK / juries.len() as f64;
        let strong_cost: u64 = samples.iter().map(|it| it.strong.cost.nanos()).sum();
        let trial = Trial { rubric: self, samples, risk, strong_cost };
        let mut settings = Vec::new();
        for seats in juries {
            let jurors = Vec::from_iter(seats.iter().map(|seat| cheap[*seat].clone()));
            let has_confidence = samples.iter().any(|sample| {
                let mut verdicts = seats.iter().flat_map(|seat| &sample.cheap[*seat].verdict);
                verdicts.any(|verdict| verdict.answer.confidence.is_some())
            });
            let thresholds = (0..=THRESHOLDS).rev().filter(|_| has_confidence).map(threshold);
            let escalating = thresholds.map(Some).chain([None]).map(|least| (Some(strong), least));
            let mut holds = true;
            for (escalate_to, min_confidence) in escalating.chain([(None, None)]) {
                let escalate_to = escalate_to.map(str::to_owned);
                let jury = Jury { jurors: jurors.clone(), escalate_to, min_confidence, audit: 0.0 };
                let setting = trial
                    .run(jury, |sample| seats.iter().map(|seat| &sample.cheap[*seat]).collect());
                holds &= setting.lower_bound >= target;
                settings.push(Setting { certified: holds, ..setting });
            }
        }
        let jurors = vec![strong.to_owned()];
        let alone = Jury { jurors, escalate_to: None, min_confidence: None, audit: 0.0 };
        Tuning {
            strong: trial.run(alone, |sample| vec![&sample.strong]),
            settings,
            least_samples: (risk.ln() / target.ln()).ceil() as u64,
        }
    }
}

/// Rounded as it is written in a rubric.
fn threshold(step: i32) -> f64 {
    ((1.0 - 0.5 * 0.8_f64.powi(step)) * 1e7).round() / 1e7
}

struct Trial<'a> {
    rubric: &'a Rubric,
    samples: &'a [TuningSample],
    risk: f64,
    strong_cost: u64,
}

impl<'a> Trial<'a> {
    /// A sample that would get no verdict is a miss.
    fn run(&self, jury: Jury, opinions: impl Fn(&'a TuningSample) -> Vec<&'a Opinion>) -> Setting {
        let (scale, n) = (self.rubric.scale(), self.samples.len() as f64);
        let (mut cost, mut escalated, mut hits) = (0, 0.0, 0.0);
        for sample in self.samples {
            let (opinions, (score, label)) = (opinions(sample), &sample.truth);
            let votes = Vec::from_iter(opinions.iter().flat_map(|it| &it.verdict));
            let is_right = |Answer { score: own, label: own_label, .. }: &Answer| {
                scale.agree(*own, *score) && (label.is_none() || label == own_label)
            };
            cost += opinions.iter().map(|it| it.cost.nanos()).sum::<u64>();
            let is_a_hit = if jury.escalate_to.is_some() && !jury.is_settled(&votes, scale) {
                (cost, escalated) = (cost + sample.strong.cost.nanos(), escalated + 1.0);
                sample.strong.verdict.as_ref().is_some_and(|it| is_right(&it.answer))
            } else {
                jury.decide(&votes, scale).is_some_and(|it| is_right(&it.answer))
            };
            hits += f64::from(is_a_hit);
        }
        Setting {
            jury: jury.jurors,
            escalate_to: jury.escalate_to,
            min_confidence: jury.min_confidence,
            cost_usd: Usd::from_nanos(cost),
            bill: (self.strong_cost > 0).then(|| cost as f64 / self.strong_cost as f64),
            escalated: escalated / n,
            agreement: hits / n,
            lower_bound: if hits > 0.0 {
                inv_beta_reg(hits, n - hits + 1.0, self.risk)
            } else {
                0.0
            },
            certified: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opinion(score: f64, confidence: Option<f64>, nanos: u64) -> Opinion {
        let answer = Answer {
            score: Score(score),
            reason: String::new(),
            label: None,
            confidence,
            model: None,
        };
        Opinion { verdict: Some(answer.into()), cost: Usd::from_nanos(nanos) }
    }

    /// The strong judge rightly gives 1, for 100 nano-dollars.
    fn tune(cheap: impl Iterator<Item = Opinion>, target: f64) -> Tuning {
        let sample = |cheap| TuningSample {
            cheap: vec![cheap],
            strong: opinion(1.0, None, 100),
            truth: (Score(1.0), None),
        };
        let rubric =
            Rubric::from_yaml("name: a\ncategory: binary\nprompt: '{{ output }}'").unwrap();
        rubric.tune("strong", &["cheap".to_owned()], &Vec::from_iter(cheap.map(sample)), target)
    }

    #[test]
    fn without_a_miss_95_percent_takes_45_samples_and_99_takes_230() {
        for (target, least) in [(0.95, 45), (0.99, 230)] {
            let of = |n| tune((0..n).map(|_| opinion(1.0, None, 5)), target);
            assert_eq!(of(1).least_samples, least);
            assert!(of(least).choice().is_some() && of(least - 1).choice().is_none());
        }
    }

    #[test]
    fn the_choice_escalates_just_the_unsure_verdicts() {
        let cheap =
            |n| if n % 4 == 0 { opinion(0.0, Some(0.7), 5) } else { opinion(1.0, Some(0.99), 5) };
        let tuning = tune((0..200).map(cheap), 0.95);
        let choice = tuning.choice().unwrap();
        assert_eq!((choice.bill, choice.escalated, choice.agreement), (Some(0.3), 0.25, 1.0));
        assert!(choice.min_confidence > Some(0.7));
    }

    #[test]
    fn a_cascade_that_costs_more_than_the_strong_judge_is_declined() {
        let tuning = tune((0..200).map(|n| opinion(f64::from(n % 2), Some(0.9), 5)), 0.95);
        assert_eq!(tuning.cheapest().unwrap().bill, Some(1.05));
        assert!(tuning.choice().is_none());
    }
}
