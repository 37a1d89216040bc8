//! A stratum holds both variants' samples under one rubric version, one scorer and one lane. Each
//! array of two here has the control first and the candidate second.

use std::sync::Arc;

use jiff::Timestamp;
use juror_base::model::{Facts, Scorer};
use juror_core::{
    Lane, RubricId,
    limits::clip,
    stats::{Observation, Overlap},
};

use crate::{
    Meaning,
    counting::CountOnce,
    figures::{Counted, Gathered},
    groups::{Group, ResultRef},
    reviews::RandomReviews,
};

/// How many of each arm's lowest scores are kept, to show to the reader.
const LOWEST: usize = 5;

/// One of an arm's lowest scores, with the result that has it.
pub(super) struct LowScore {
    score: f64,
    pub(super) result: ResultRef,
}

/// A stratum whose results are still being read.
pub(super) struct StratumBuilder {
    /// One of the stratum's groups, which gives the rubric version, the lane and the scorer.
    representative: Arc<Group>,
    meaning: Meaning,
    samples: [Vec<Counted>; 2],
    /// Counts each sample once. A failure is kept with the index of its arm.
    once: CountOnce<(usize, Counted)>,
    lowest: [Vec<LowScore>; 2],
    spent_usd: f64,
}

/// Both variants' samples, ready to be compared.
pub(super) struct Stratum {
    pub(super) rubric: RubricId,
    pub(super) lane: Option<Lane>,
    pub(super) scorer: Scorer,
    pub(super) meaning: Meaning,
    /// Each variant's samples from the time in which both had traffic.
    pub(super) arms: [Gathered; 2],
    /// The key and the observation of each of those samples, if the builder was asked to keep them.
    pub(super) compared: [Vec<(u64, Observation)>; 2],
    /// How many samples each arm has, at any time and with or without a score.
    pub(super) sizes: [usize; 2],
    /// How far the times of the two variants' traffic overlap.
    pub(super) overlap: Overlap,
    pub(super) lowest: [Vec<LowScore>; 2],
    pub(super) spent_usd: f64,
    /// Whether most of one variant's samples are in strata of this rubric that cannot be compared.
    pub(super) is_partial: bool,
    /// Whether another stratum of the same rubric compares more samples.
    pub(super) is_minor: bool,
}

impl StratumBuilder {
    pub(super) fn new(representative: Arc<Group>, meaning: Meaning) -> Self {
        Self {
            representative,
            meaning,
            samples: Default::default(),
            once: CountOnce::new(),
            lowest: Default::default(),
            spent_usd: 0.0,
        }
    }

    pub(super) fn rubric(&self) -> &RubricId {
        &self.representative.rubric
    }

    /// Adds a result to an arm. It fails if the score is not on the rubric's scale.
    pub(super) fn add(
        &mut self,
        arm: usize,
        group: &Arc<Group>,
        facts: &Facts,
        result: &ResultRef,
    ) -> Result<(), String> {
        let Some(score) = facts.score else {
            self.spent_usd += facts.cost_usd;
            self.once.add_failure(facts.sample, (arm, Counted::new(group, facts)));
            return Ok(());
        };
        let scale = group.check(score)?;
        if !self.once.add_score(facts.sample) {
            return Ok(());
        }
        self.spent_usd += facts.cost_usd;
        self.samples[arm].push(Counted::new(group, facts));
        let lowest = &mut self.lowest[arm];
        let rank = lowest.partition_point(|low| low.score <= score);
        if rank < LOWEST && score < scale.max.0 {
            lowest.insert(rank, LowScore { score, result: result.clone() });
            lowest.truncate(LOWEST);
        }
        Ok(())
    }

    /// Keeps the samples from the time that the arms share. That time is known only once all the
    /// results have been read, which is why the builder holds its samples in memory.
    pub(super) fn finish(mut self, reviews: Option<RandomReviews>, keeps_samples: bool) -> Stratum {
        for (arm, failure) in self.once.into_failures() {
            self.samples[arm].push(failure);
        }
        let observations = |arm: usize| self.samples[arm].iter().map(as_dated);
        // Times mean something only if most samples of both arms have one.
        let is_mostly_dated = |arm: usize| {
            2 * observations(arm).filter(|it| it.time.is_some()).count() > self.samples[arm].len()
        };
        let overlap = match (0..2).all(is_mostly_dated) {
            true => Overlap::of([0, 1].map(observations)),
            false => Overlap::Throughout,
        };
        let sizes = self.samples.each_ref().map(Vec::len);
        let mut arms = [(); 2].map(|()| Gathered::new(self.meaning.scale, reviews.clone()));
        let mut compared = [Vec::new(), Vec::new()];
        for (arm, samples) in self.samples.into_iter().enumerate() {
            for mut counted in samples {
                let Some(observation) = overlap.weigh(arm, as_dated(&counted)) else { continue };
                counted.observation.draw = observation.draw;
                arms[arm].add(&counted);
                compared[arm]
                    .extend(keeps_samples.then_some((counted.sample, counted.observation)));
            }
        }
        Stratum {
            rubric: self.representative.rubric.clone(),
            lane: self.representative.lane,
            scorer: self.representative.scorer.clone(),
            meaning: self.meaning,
            arms,
            compared,
            sizes,
            overlap,
            lowest: self.lowest,
            spent_usd: self.spent_usd,
            is_partial: false,
            is_minor: false,
        }
    }
}

/// The sample's observation, without its time if that only says when someone ran a file.
fn as_dated(counted: &Counted) -> Observation {
    let time = counted.observation.time.filter(|_| !counted.group.is_undated);
    Observation { time, ..counted.observation }
}

impl Stratum {
    /// How many scores the two arms compare.
    pub(super) fn scored(&self) -> u64 {
        self.arms.iter().map(|arm| arm.traffic.scores().n()).sum()
    }

    pub(super) fn has_both_arms(&self) -> bool {
        !self.sizes.contains(&0)
    }

    /// The start and the end of the time that is compared, if that is not all of it.
    pub(super) fn shared_time(&self) -> Option<[Timestamp; 2]> {
        let Overlap::Partly(shared) = &self.overlap else { return None };
        let [since, until] = shared.span().map(|time| Timestamp::from_microsecond(time).ok());
        Some([since?, until?])
    }

    /// The rubric version's name, with the digest, the scorer or the lane added where that is
    /// needed to tell this stratum from the others in `all`.
    pub(super) fn name(&self, all: &[Self]) -> String {
        let mut name = self.rubric.to_string();
        let namesakes: Vec<_> = all.iter().filter(|it| it.rubric.to_string() == name).collect();
        if namesakes.iter().any(|other| other.rubric.digest != self.rubric.digest) {
            name += &format!(" {}", clip(self.rubric.digest.as_deref().unwrap_or_default(), 15));
        }
        if namesakes.iter().any(|other| other.scorer != self.scorer) {
            name += &match self.scorer.model {
                Some(_) => format!(" by {}", self.scorer),
                None => " by no model".to_owned(),
            };
        }
        if namesakes.iter().any(|other| other.lane != self.lane) {
            name += if self.lane == Some(Lane::Live) { " on live traffic" } else { " on files" };
        }
        name
    }
}
