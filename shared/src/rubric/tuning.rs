//! Finds the cheapest jury that can be shown to agree often enough with the truth, which comes from
//! labels or from the strong judge.
//!
//! The method is fixed-sequence testing (Jung et al., 2024). Each jury's settings are tested from
//! the most careful to the least, and the first to fail ends the sequence, so trying many settings
//! needs no correction for multiple tests.
//!
//! A setting must reach a target on all samples, on the failures alone, and on the passes alone. It
//! is certified only if all three confidence bounds hold, so each bound can use the full risk.

use serde::Serialize;

use super::{Conclusion, Jury, Rubric};
use crate::{
    Answer, Job, Score, Usd,
    stats::{Draw, Share, ShareCounter, more_samples_until},
    tags::NO_REPLY_TAG,
};

/// The chance that a tuning certifies a setting whose true agreement is below the target.
pub const TUNING_RISK: f64 = 0.1;
/// How far below the target the agreement on failures alone, or on passes alone, may be.
const MARGIN_OF_EACH: f64 = 0.05;
/// The highest step of the confidence thresholds that are tried. See [`threshold`].
const THRESHOLDS: i32 = 50;

/// What one judge said about one sample.
#[derive(Clone, Debug)]
pub struct Opinion {
    /// The judge's verdict, or `None` if it gave none.
    pub verdict: Option<Conclusion>,
    /// What the verdict cost when it was first asked for, even if it now comes from the cache.
    pub cost: Usd,
}

/// A sample with every judge's opinion of it.
#[derive(Clone, Debug)]
pub struct TuningSample {
    /// The opinions of the cheap judges, in the order in which [`Rubric::tune`] is given their
    /// names.
    pub cheap: Vec<Opinion>,
    pub strong: Opinion,
    /// The right score, and the right choice of a categorical rubric if that is known. It is `None`
    /// if the truth was to come from the strong judge, and that judge gave no verdict.
    pub truth: Option<(Score, Option<String>)>,
    pub draw: Draw,
}

/// One configuration of a jury, and how it did on the samples.
#[derive(Clone, Debug, Serialize)]
pub struct Setting {
    pub jury: Vec<String>,
    pub escalate_to: Option<String>,
    pub min_confidence: Option<f64>,
    /// What the setting would have cost on all the samples, with its share of audits.
    pub cost_usd: Usd,
    /// The cost as a share of the strong judge's cost, or `None` if the strong judge is free.
    pub bill: Option<f64>,
    /// The share of samples that went on to the strong judge.
    pub escalated: f64,
    /// The share of samples on which the setting's verdict was right.
    pub agreement: f64,
    /// The Clopper-Pearson lower confidence bound on `agreement`, at this jury's share of the risk.
    pub lower_bound: f64,
    /// The agreement on the samples that should fail.
    pub failures: ClassAgreement,
    /// The agreement on the samples that should pass.
    pub passes: ClassAgreement,
    /// Whether this setting meets all its targets, and so does every more careful setting of the
    /// same jury.
    pub certified: bool,
    #[serde(skip)]
    share: Share,
}

/// How a setting did on the failures alone, or on the passes alone.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct ClassAgreement {
    /// The share of these samples that got the right verdict, or `None` if there are no such
    /// samples.
    pub agreement: Option<f64>,
    pub lower_bound: f64,
    #[serde(skip)]
    share: Share,
}

/// The outcome of a tuning: every setting that was tried, and how many samples certification takes.
#[derive(Clone, Debug, Serialize)]
pub struct Tuning {
    /// How the strong judge does alone, which is the cost to beat.
    pub strong: Setting,
    /// The settings of each jury in turn, from the most careful to the least.
    pub settings: Vec<Setting>,
    /// With fewer samples than this, not even a setting that is always right can be certified.
    pub least_samples: u64,
    /// The agreement that the failures and the passes must each be shown to reach.
    pub target_of_each: f64,
    /// How many failures, and how many passes, a setting that is always right needs to reach
    /// `target_of_each`.
    pub least_of_each: u64,
    /// How many of the samples should fail.
    pub failures: usize,
    /// How many of the samples should pass.
    pub passes: usize,
    #[serde(skip)]
    samples: usize,
    #[serde(skip)]
    target: f64,
    /// Each jury's share of [`TUNING_RISK`].
    #[serde(skip)]
    risk_of_jury: f64,
}

impl Tuning {
    /// Returns the cheapest certified setting, which may still cost more than the strong judge
    /// alone.
    pub fn cheapest(&self) -> Option<&Setting> {
        self.settings.iter().filter(|it| it.certified).min_by_key(|it| it.cost_usd)
    }

    /// Returns the cheapest certified setting, if it costs less than the strong judge alone.
    pub fn choice(&self) -> Option<&Setting> {
        self.cheapest().filter(|it| it.cost_usd < self.strong.cost_usd)
    }

    /// Estimates how many more samples like these would certify a setting that saves money. Returns
    /// `None` if such a setting is already certified, or if none agrees often enough for more
    /// samples to help.
    pub fn samples_needed(&self) -> Option<u64> {
        let is_enough = |growth: f64| {
            let reaches = |share: Share, target: f64| {
                share.rate() > Some(target)
                    && share.grown(growth).lower_bound(self.risk_of_jury) >= target
            };
            let holds = |setting: &&Setting| {
                reaches(setting.share, self.target)
                    && reaches(setting.failures.share, self.target_of_each)
                    && reaches(setting.passes.share, self.target_of_each)
            };
            self.settings.chunk_by(|a, b| a.jury == b.jury).any(|of_jury| {
                of_jury.iter().take_while(holds).any(|it| it.cost_usd < self.strong.cost_usd)
            })
        };
        self.choice().is_none().then(|| more_samples_until(self.samples, is_enough)).flatten()
    }
}

impl Rubric {
    /// Whether a judge's verdict on this job would count in a figure. It would not if the user got
    /// no reply, or if Juror cut evidence that the rubric reads.
    pub fn counts_verdict_on(&self, job: &Job) -> bool {
        !job.tags.contains_key(NO_REPLY_TAG) && !self.reads_cut_evidence(job)
    }

    /// Tests juries of the `cheap` judges against a `target` share of right verdicts. Each judge is
    /// tried alone, and then all of them together. The risk is split evenly among these juries
    /// (Bonferroni's correction).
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
        let replay = Replay { rubric: self, samples, risk, strong_cost };
        let target_of_each = (target - MARGIN_OF_EACH).max(target / 2.0);
        let mut settings = Vec::<Setting>::new();
        for seats in juries {
            // Order this jury's settings from the most careful: escalating below a falling
            // confidence threshold, then escalating only when unsettled, and last never escalating.
            let jurors = Vec::from_iter(seats.iter().map(|seat| cheap[*seat].clone()));
            let opinions = samples.iter().flat_map(|it| seats.iter().map(|seat| &it.cheap[*seat]));
            let confidences =
                Vec::from_iter(opinions.filter_map(|it| it.verdict.as_ref()?.answer.confidence));
            let thresholds =
                (0..=THRESHOLDS).rev().filter(|_| !confidences.is_empty()).map(threshold);
            let escalating = thresholds.map(Some).chain([None]).map(|least| (Some(strong), least));
            let mut holds = true;
            let mut sure_before = None;
            for (escalate_to, min_confidence) in escalating.chain([(None, None)]) {
                // A threshold that accepts the same verdicts as the previous threshold has the same
                // outcome, so the samples need not be replayed.
                let sure = min_confidence
                    .map(|least| confidences.iter().filter(|it| **it >= least).count());
                let is_like_last = sure.is_some() && sure == sure_before;
                sure_before = sure;
                if let Some(last) = settings.last().filter(|_| is_like_last) {
                    settings.push(Setting { min_confidence, ..last.clone() });
                    continue;
                }
                let escalate_to = escalate_to.map(str::to_owned);
                let jury = Jury { jurors: jurors.clone(), escalate_to, min_confidence, audit: 0.0 };
                let setting = replay
                    .run(jury, |sample| seats.iter().map(|seat| &sample.cheap[*seat]).collect());
                // Once a setting misses a target, no later setting of this jury is certified.
                holds &= setting.lower_bound >= target
                    && setting.failures.lower_bound >= target_of_each
                    && setting.passes.lower_bound >= target_of_each;
                settings.push(Setting { certified: holds, ..setting });
            }
        }
        let jurors = vec![strong.to_owned()];
        let alone = Jury { jurors, escalate_to: None, min_confidence: None, audit: 0.0 };
        let truths = || samples.iter().filter_map(|it| Some(it.truth.as_ref()?.0));
        let failures = truths().filter(|score| self.scale().is_failure(*score)).count();
        // With no misses in n samples, the Clopper-Pearson bound is the nth root of the risk.
        let least_for = |target: f64| (risk.ln() / target.ln()).ceil() as u64;
        Tuning {
            strong: replay.run(alone, |sample| vec![&sample.strong]),
            settings,
            least_samples: least_for(target),
            target_of_each,
            least_of_each: least_for(target_of_each),
            failures,
            passes: truths().count() - failures,
            samples: samples.len(),
            target,
            risk_of_jury: risk,
        }
    }
}

/// Returns a confidence threshold, which is 0.5 at step 0 and approaches 1. It is rounded to the
/// digits that are written in a rubric, so that the published rubric behaves as it was tested.
fn threshold(step: i32) -> f64 {
    ((1.0 - 0.5 * 0.8_f64.powi(step)) * 1e7).round() / 1e7
}

/// Replays the judges' recorded opinions to see how a setting would have done.
struct Replay<'a> {
    rubric: &'a Rubric,
    samples: &'a [TuningSample],
    risk: f64,
    strong_cost: u64,
}

impl<'a> Replay<'a> {
    /// Measures one setting. `opinions` picks the jurors' opinions from a sample.
    ///
    /// A sample with a truth is a miss if the setting gives it no verdict. A sample has no truth if
    /// the strong judge gave no verdict. A verdict on such a sample is a miss, since nothing confirms
    /// it. If the setting gives none either, the sample is no evidence, and is left out.
    fn run(&self, jury: Jury, opinions: impl Fn(&'a TuningSample) -> Vec<&'a Opinion>) -> Setting {
        let scale = self.rubric.scale();
        let mut cost = 0;
        let mut escalated = 0.0;
        let mut all = ShareCounter::default();
        let mut failures = ShareCounter::default();
        let mut passes = ShareCounter::default();
        for sample in self.samples {
            let opinions = opinions(sample);
            let votes = Vec::from_iter(opinions.iter().flat_map(|it| &it.verdict));
            cost += opinions.iter().map(|it| it.cost.nanos()).sum::<u64>();
            let verdict = if jury.escalate_to.is_some() && !jury.is_settled(&votes, scale) {
                cost += sample.strong.cost.nanos();
                escalated += 1.0;
                sample.strong.verdict.clone()
            } else {
                if jury.escalate_to.is_some() {
                    cost += (self.rubric.audit_share_if_it_escalated()
                        * sample.strong.cost.nanos() as f64)
                        .round() as u64;
                }
                jury.decide(&votes, scale)
            };
            let Some((score, label)) = &sample.truth else {
                if verdict.is_some() {
                    all.add(false, sample.draw);
                }
                continue;
            };
            let is_right = |answer: &Answer| {
                scale.agree(answer.score, *score) && (label.is_none() || *label == answer.label)
            };
            let is_hit = verdict.is_some_and(|it| is_right(&it.answer));
            all.add(is_hit, sample.draw);
            let class = if scale.is_failure(*score) { &mut failures } else { &mut passes };
            class.add(is_hit, sample.draw);
        }
        let of_class = |share: Share| ClassAgreement {
            agreement: share.rate(),
            lower_bound: share.lower_bound(self.risk),
            share,
        };
        let share = all.share();
        Setting {
            jury: jury.jurors,
            escalate_to: jury.escalate_to,
            min_confidence: jury.min_confidence,
            cost_usd: Usd::from_nanos(cost),
            bill: (self.strong_cost > 0).then(|| cost as f64 / self.strong_cost as f64),
            escalated: escalated / self.samples.len() as f64,
            agreement: share.rate().unwrap_or(0.0),
            lower_bound: share.lower_bound(self.risk),
            failures: of_class(failures.share()),
            passes: of_class(passes.share()),
            certified: false,
            share,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use super::*;
    use crate::stats::simulated_runs;

    static RUBRIC: LazyLock<Rubric> = LazyLock::new(|| {
        Rubric::from_yaml("name: a\ncategory: binary\nprompt: '{{ output }}'").unwrap()
    });

    fn opinion(passes: bool, confidence: Option<f64>, nanos: u64) -> Opinion {
        let score = Score(f64::from(passes));
        let answer = Answer { score, reason: String::new(), label: None, confidence, model: None };
        Opinion { verdict: Some(answer.into()), cost: Usd::from_nanos(nanos) }
    }

    /// Makes a sample on which the strong judge is right and costs 100 nano-dollars. The cheap
    /// judge costs 5.
    fn sample(passes: bool, cheap_is_right: bool, confidence: Option<f64>) -> TuningSample {
        TuningSample {
            cheap: vec![opinion(passes == cheap_is_right, confidence, 5)],
            strong: opinion(passes, None, 100),
            truth: Some((Score(f64::from(passes)), None)),
            draw: Draw::CERTAIN,
        }
    }

    fn tune(samples: impl Iterator<Item = TuningSample>, target: f64) -> Tuning {
        RUBRIC.tune("strong", &["cheap".to_owned()], &Vec::from_iter(samples), target)
    }

    #[test]
    fn without_a_miss_95_percent_takes_45_samples_and_99_takes_230() {
        for (target, least) in [(0.95, 45), (0.99, 230)] {
            let of = |count| tune((0..count).map(|n| sample(n % 2 == 0, true, None)), target);
            assert_eq!(of(1).least_samples, least);
            assert!(of(least).choice().is_some() && of(least - 1).choice().is_none());
        }
    }

    #[test]
    fn rare_failures_take_more_samples_and_it_says_how_many() {
        let of = |count| tune((0..count).map(|n| sample(n % 50 != 0, true, None)), 0.95);
        assert_eq!((of(500).least_of_each, of(500).failures), (22, 10));
        assert!((590..=600).contains(&of(500).samples_needed().unwrap()));
        assert!(of(1050).choice().is_none() && of(1100).choice().is_some());
    }

    #[test]
    fn the_choice_escalates_just_the_unsure_verdicts() {
        let unsure_if_wrong = |n| match n % 4 {
            0 => sample(n % 3 == 0, false, Some(0.7)),
            _ => sample(n % 3 == 0, true, Some(0.99)),
        };
        let tuning = tune((0..200).map(unsure_if_wrong), 0.95);
        let choice = tuning.choice().unwrap();
        assert_eq!((choice.bill, choice.escalated, choice.agreement), (Some(0.315), 0.25, 1.0));
        assert!(choice.min_confidence > Some(0.7));
    }

    #[test]
    fn a_cascade_that_costs_more_than_the_strong_judge_is_declined() {
        let tuning = tune((0..200).map(|n| sample(n % 3 == 0, n % 2 == 0, Some(0.9))), 0.95);
        assert_eq!(tuning.cheapest().unwrap().bill, Some(1.05));
        assert!(tuning.choice().is_none());
    }

    #[test]
    fn verdicts_that_the_strong_judge_cannot_confirm_are_misses() {
        let unconfirmed = |n| {
            let known = sample(n % 2 == 0, true, None);
            TuningSample { truth: known.truth.clone().filter(|_| n % 5 != 0), ..known }
        };
        assert!(tune((0..500).map(unconfirmed), 0.95).choice().is_none());
    }

    #[test]
    fn a_sample_on_which_no_judge_gives_a_verdict_is_no_evidence() {
        let silent = || Opinion { verdict: None, cost: Usd::ZERO };
        let unjudged = TuningSample {
            cheap: vec![silent()],
            strong: silent(),
            truth: None,
            draw: Draw::CERTAIN,
        };
        let one_too_few = (0..44).map(|n| sample(n % 2 == 0, true, None));
        assert!(tune(one_too_few.chain([unjudged]), 0.95).choice().is_none());
    }

    #[derive(Clone, Copy, Debug)]
    struct Traffic {
        failing: f64,
        /// How often the cheap judge is right on a failure.
        right_on_failures: f64,
        /// How often the cheap judge is right on a pass.
        right_on_passes: f64,
        turns: usize,
        /// The sample rate of the sessions that the cheap judge gets wrong.
        rate_of_misses: f64,
    }

    const GOOD: Traffic = Traffic {
        failing: 0.2,
        right_on_failures: 0.98,
        right_on_passes: 0.99,
        turns: 1,
        rate_of_misses: 1.0,
    };

    /// Returns the share of simulated tunings, on 500 samples each, that certify the cheap judge at
    /// 95%.
    fn share_certified(traffic: Traffic) -> f64 {
        let mut random = fastrand::Rng::with_seed(1);
        let mut session = |id: u64| {
            let passes = random.f64() >= traffic.failing;
            let chance = if passes { traffic.right_on_passes } else { traffic.right_on_failures };
            let is_right = random.f64() < chance;
            let rate = if is_right { 1.0 } else { traffic.rate_of_misses };
            let cluster = (traffic.turns > 1).then_some(id);
            let draw = Draw { rate, cluster, ..Draw::CERTAIN };
            let turns = if random.f64() < rate { traffic.turns } else { 0 };
            vec![TuningSample { draw, ..sample(passes, is_right, None) }; turns]
        };
        let runs = simulated_runs(150);
        let mut is_certified =
            || tune((0..).flat_map(&mut session).take(500), 0.95).choice().is_some();
        let share = (0..runs).filter(|_| is_certified()).count() as f64 / runs as f64;
        println!("{share:.3} certified: {traffic:?}");
        share
    }

    #[test]
    fn simulated_judges_that_pass_everything_are_never_certified() {
        for failing in [0.0, 0.002, 0.02] {
            let lenient = Traffic { failing, right_on_failures: 0.0, right_on_passes: 1.0, ..GOOD };
            assert_eq!(share_certified(lenient), 0.0);
        }
    }

    #[test]
    fn simulated_judges_just_below_a_target_are_certified_at_most_once_in_ten() {
        let below_on_all = Traffic { right_on_failures: 0.945, right_on_passes: 0.945, ..GOOD };
        for traffic in [
            below_on_all,
            Traffic { turns: 5, ..below_on_all },
            Traffic { rate_of_misses: 0.5, ..below_on_all },
            Traffic { right_on_failures: 0.895, right_on_passes: 1.0, ..GOOD },
        ] {
            assert!(share_certified(traffic) <= TUNING_RISK);
        }
    }

    #[test]
    fn simulated_good_judges_are_certified() {
        assert!(share_certified(GOOD) >= 0.9);
    }
}
