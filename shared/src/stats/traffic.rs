//! All the samples that a figure claims to describe, with and without a score. Unscored samples are
//! rarely like the rest, so confidence intervals allow for them to have had any score.

use std::borrow::Cow;

use super::{Difference, Draw, Tally, compare, timeline::Timeline};
use crate::Scale;

/// What one sample contributes to a figure.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    /// The score. It is `None` after an error, a skip for lack of budget, or a verdict on cut
    /// evidence, and for a run with no reply that the rubric does not score.
    pub score: Option<f64>,
    /// Whether the application gave the user no reply.
    pub is_no_reply: bool,
    pub draw: Draw,
    /// When the sample arrived, in Unix microseconds.
    pub time: Option<i64>,
}

impl Observation {
    /// Makes the observation of a score that was certain to be sampled, and has no session or time.
    pub const fn scored(score: f64) -> Self {
        Self { score: Some(score), is_no_reply: false, draw: Draw::CERTAIN, time: None }
    }
}

/// The scored and unscored samples behind one figure.
#[derive(Clone, Debug)]
pub struct Traffic {
    pub(super) scores: Tally,
    /// Samples that Juror or a judge failed to score.
    failures: Vec<Draw>,
    /// Runs with no reply that the rubric gives no score.
    unscored_runs: Vec<Draw>,
    /// The weight of all runs with no reply, scored or not.
    no_reply_weight: f64,
    pub(super) scored_times: Timeline,
    pub(super) unscored_times: Timeline,
}

impl Traffic {
    pub fn new(scale: Scale) -> Self {
        Self {
            scores: Tally::new(scale),
            failures: Vec::new(),
            unscored_runs: Vec::new(),
            no_reply_weight: 0.0,
            scored_times: Timeline::default(),
            unscored_times: Timeline::default(),
        }
    }

    pub fn of(scale: Scale, observations: impl IntoIterator<Item = Observation>) -> Self {
        let mut traffic = Self::new(scale);
        observations.into_iter().for_each(|observation| traffic.add(observation));
        traffic
    }

    pub fn add(&mut self, Observation { score, is_no_reply, draw, time }: Observation) {
        match score {
            Some(score) => self.scores.add(score, draw),
            None if is_no_reply => self.unscored_runs.push(draw),
            None => self.failures.push(draw),
        }
        let times = if score.is_some() { &mut self.scored_times } else { &mut self.unscored_times };
        times.add(time, draw.weight());
        if is_no_reply {
            self.no_reply_weight += draw.weight();
        }
    }

    pub fn scores(&self) -> &Tally {
        &self.scores
    }

    /// Counts the samples that have no score.
    pub fn unscored(&self) -> u64 {
        (self.failures.len() + self.unscored_runs.len()) as u64
    }

    /// Returns the weighted share of the traffic that has no score.
    pub fn unscored_share(&self) -> f64 {
        self.share(self.unscored_times.weight())
    }

    /// Returns the weighted share of the traffic in which the user got no reply.
    pub fn no_reply_rate(&self) -> f64 {
        self.share(self.no_reply_weight)
    }

    fn share(&self, weight: f64) -> f64 {
        let all = self.scored_times.weight() + self.unscored_times.weight();
        if weight > 0.0 { (weight / all).min(1.0) } else { 0.0 }
    }

    /// Returns the confidence interval for the mean of all the traffic. The lower end gives every
    /// unscored sample the lowest score, and the upper end gives it the highest (Manski's bounds).
    pub fn interval(&self) -> Option<[f64; 2]> {
        let [low, high] = self.scores.interval()?;
        if self.unscored() == 0 {
            return Some([low, high]);
        }
        let Scale { min, max, .. } = self.scores.scale;
        Some([
            self.filled(min.0, Some(min.0)).interval()?[0],
            self.filled(max.0, Some(max.0)).interval()?[1],
        ])
    }

    /// Returns the scores with `of_failures` filled in for each sample that failed to be scored,
    /// and `of_runs` for each unscored run with no reply. If `of_runs` is `None`, those runs are
    /// left out.
    pub(super) fn filled(&self, of_failures: f64, of_runs: Option<f64>) -> Cow<'_, Tally> {
        let mut scores = Cow::Borrowed(&self.scores);
        self.failures.iter().for_each(|draw| scores.to_mut().add(of_failures, *draw));
        if let Some(of_runs) = of_runs {
            self.unscored_runs.iter().for_each(|draw| scores.to_mut().add(of_runs, *draw));
        }
        scores
    }

    /// Returns the ways of filling in unscored samples that are worst for `self` against `other`.
    /// Each item has the scores of `self`, and then those of `other`.
    ///
    /// A failure to score may hide any score, so it gets the lowest in `self` and the highest in
    /// `other`. A run with no reply hides nothing, so both arms treat it alike: once as the lowest
    /// score, and once as no sample.
    pub(crate) fn worst_cases<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = [Cow<'a, Tally>; 2]> {
        let Scale { min, max, .. } = self.scores.scale;
        let has_runs = !(self.unscored_runs.is_empty() && other.unscored_runs.is_empty());
        let worths = std::iter::once(Some(min.0)).chain(has_runs.then_some(None));
        worths.map(move |worth| [self.filled(min.0, worth), other.filled(max.0, worth)])
    }

    /// Compares this traffic's mean with the mean of `earlier`, which must have different samples.
    pub fn change_from(&self, earlier: &Self) -> Difference {
        self.difference_from(earlier, compare)
    }

    /// Compares this traffic's mean with the control's. The difference and the p-value come from
    /// the scored samples alone, and the interval is widened to allow for the unscored samples.
    pub(crate) fn difference_from(
        &self,
        control: &Self,
        test: fn(&Tally, &Tally) -> Difference,
    ) -> Difference {
        let of_scores = test(&control.scores, &self.scores);
        if of_scores.interval.is_none() || self.unscored() + control.unscored() == 0 {
            return of_scores;
        }
        let lowest = |own: &Self, other: &Self| {
            let intervals = own.worst_cases(other).map(|[own, other]| test(&other, &own).interval);
            intervals.flatten().map(|[low, _]| low).reduce(f64::min)
        };
        let ends = lowest(self, control).zip(lowest(control, self));
        Difference { interval: ends.map(|(low, reverse)| [low, -reverse]), ..of_scores }
    }
}
