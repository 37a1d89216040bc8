//! Says how the share of one kind of sample has moved lately: whether it is new, is growing, or has
//! come back.

use schemars::JsonSchema;
use serde::Serialize;

use super::{Observation, Traffic, independent_samples};
use crate::Scale;

/// A change counts as news for this long, in microseconds.
const NEWS_FOR: i64 = 7 * 86_400_000_000;
/// The p-value below which a change is reported. It is low because a rubric has a dozen kinds, and
/// each is tested in several ways.
const LEVEL: f64 = 0.002;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Course {
    /// It first appeared within the last week, after much traffic without it.
    New,
    /// It had stopped, and has appeared again within the last week.
    Back,
    Growing,
    Shrinking,
    /// It has stopped.
    Gone,
    /// No change is clear.
    Steady,
}

impl Course {
    /// `samples` are in the order of time. One of the kind has the score 1, one of another kind has
    /// 0, and one whose kind is unknown has none.
    pub fn of(samples: &[Observation]) -> Self {
        let Some(last) = samples.last() else { return Self::Steady };
        let week_ago = last.time.map(|time| time - NEWS_FOR);
        let news_from = samples.partition_point(|sample| sample.time < week_ago);
        Self::by_absence(samples, news_from)
            .or_else(|| Self::by_share(samples, news_from))
            .unwrap_or(Self::Steady)
    }

    /// Looks for a stretch without the kind that is too long to be chance.
    fn by_absence(samples: &[Observation], news_from: usize) -> Option<Self> {
        let hits = Vec::from_iter((0..samples.len()).filter(|at| samples[*at].score == Some(1.0)));
        let (&first, &last) = hits.first().zip(hits.last())?;
        if is_clear_gap(&samples[last + 1..], &samples[..=last], 1.0) {
            return Some(Self::Gone);
        }
        if first >= news_from && is_clear_gap(&samples[..first], &samples[first..], 1.0) {
            return Some(Self::New);
        }
        // A pause is held against the time before it alone, or else a rare kind that has grown
        // would seem to have paused.
        let recent_gaps = hits.windows(2).filter(|pair| pair[1] >= news_from);
        let longest = recent_gaps.max_by_key(|pair| pair[1] - pair[0])?;
        let (before, gap) = samples[..longest[1]].split_at(longest[0] + 1);
        is_clear_gap(gap, before, hits.len() as f64).then_some(Self::Back)
    }

    /// Holds the last eighth, quarter and half of the samples against those before them.
    fn by_share(samples: &[Observation], news_from: usize) -> Option<Self> {
        [8, 4, 2].into_iter().find_map(|part| {
            let start = news_from.max(samples.len() - samples.len() / part);
            let (earlier, later) = samples.split_at(start);
            let traffic = |part: &[Observation]| Traffic::of(Scale::BINARY, part.iter().copied());
            let change = traffic(later).change_from(&traffic(earlier));
            match change.interval.filter(|_| change.p_value.is_some_and(|p| p < LEVEL))? {
                [low, _] if low > 0.0 => Some(Self::Growing),
                [_, high] if high < 0.0 => Some(Self::Shrinking),
                _ => None,
            }
        })
    }
}

/// Whether a `gap` without the kind is too long for the kind's share in `rest`. `chances` is how
/// many gaps this one was picked from.
fn is_clear_gap(gap: &[Observation], rest: &[Observation], chances: f64) -> bool {
    let hits = rest.iter().filter(|it| it.score == Some(1.0));
    let sessions = independent_samples(hits.clone().map(|it| it.draw)) as f64;
    let share_of_rest = rest.len() as f64 / (rest.len() + gap.len()) as f64;
    let is_rare = chances * share_of_rest.powf(sessions - 1.0) < LEVEL;
    // Samples of unknown kind could have filled the gap, if there are enough of them.
    let expected = hits.count() as f64 * gap.len() as f64 / rest.len() as f64;
    is_rare && (gap.iter().filter(|it| it.score.is_none()).count() as f64) < expected / 2.0
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes 1,000 samples for each share, four days after those of the share before. A share below
    /// zero stands for 10% of samples whose kind is unknown.
    fn samples(random: &mut fastrand::Rng, shares: &[f64]) -> Vec<Observation> {
        let sample = |at: usize| {
            let (share, luck) = (shares[at / 1000], random.f64());
            Observation {
                score: (share >= 0.0 || luck > 0.1).then_some(f64::from(luck < share)),
                time: Some(at as i64 * 4 * 86_400_000),
                ..Observation::scored(0.0)
            }
        };
        (0..shares.len() * 1000).map(sample).collect()
    }

    #[test]
    fn each_course_is_told_from_the_others() {
        let mut random = fastrand::Rng::with_seed(1);
        for (shares, course) in [
            ([0.0, 0.0, 0.03], Course::New),
            ([0.03, 0.0, 0.03], Course::Back),
            ([0.02, 0.02, 0.08], Course::Growing),
            ([0.01, 0.01, 0.2], Course::Growing),
            ([0.1, 0.1, 0.03], Course::Shrinking),
            ([0.03, 0.03, 0.0], Course::Gone),
            ([0.03, 0.03, 0.03], Course::Steady),
            ([0.0, 0.0, 0.0], Course::Steady),
            ([-1.0, -1.0, 0.03], Course::Steady),
        ] {
            assert_eq!(Course::of(&samples(&mut random, &shares)), course, "{shares:?}");
        }
    }

    #[test]
    fn simulated_steady_kinds_are_rarely_news() {
        let mut random = fastrand::Rng::with_seed(2);
        let runs = crate::stats::simulated_runs(200);
        let is_news = |_: &usize| Course::of(&samples(&mut random, &[0.02; 3])) != Course::Steady;
        assert!((0..runs).filter(is_news).count() <= runs / 40);
    }
}
