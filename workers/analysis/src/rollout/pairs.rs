//! Reads the results of the live and the candidate version, and matches them by sample.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use juror_base::model::{Result, ResultView, Scorer};
use juror_core::{CauseKind, Lane, RubricRef, Score, Status, stats::Draw};
use juror_store::StoredVersion;

use crate::ResultSource;

/// The result of one version on one sample.
pub(super) struct Outcome {
    /// The result's id.
    pub(super) id: String,
    pub(super) job_id: String,
    pub(super) variant: Option<String>,
    pub(super) sample: u64,
    pub(super) status: Status,
    /// The score, unless it was given on evidence that Juror cut.
    pub(super) score: Option<f64>,
    pub(super) label: Option<String>,
    /// The cost of the call, or `None` for a cache hit or a skip.
    pub(super) cost_usd: Option<f64>,
    pub(super) draw: Draw,
    /// False for a skip that says nothing about the version, such as one for want of budget.
    was_tried: bool,
    /// Whether the sample came as live traffic, and not only in a file.
    is_live_traffic: bool,
    scorer: Scorer,
}

/// One version's outcomes under one scorer.
#[derive(Default)]
pub(super) struct Outcomes {
    pub(super) by_sample: HashMap<u64, Outcome>,
    /// The scorer that judged most recently. Results of other scorers are left out.
    pub(super) scorer: Scorer,
    /// How many results are left out because another scorer, or a fallback judge, gave them.
    pub(super) of_other_scorers: usize,
}

#[derive(Default)]
pub(super) struct BothOutcomes {
    /// Only the live version's outcomes that compare with the candidate's: those on the same
    /// samples, and those on live traffic since a canary began.
    pub(super) live: Outcomes,
    pub(super) candidate: Outcomes,
    /// Every sample to which the live version gave a failing score, whether it is in a pair or not.
    live_failures: HashSet<u64>,
}

/// A sample that the live version scored, and that was put to the candidate.
pub(super) struct Pair<'a> {
    pub(super) live: &'a Outcome,
    pub(super) candidate: &'a Outcome,
    pub(super) live_score: f64,
    /// The candidate's score, if it gave one, on the live version's scale.
    pub(super) candidate_score: Option<f64>,
}

impl BothOutcomes {
    pub(super) async fn read(
        source: &ResultSource,
        live: &StoredVersion,
        candidate: &StoredVersion,
    ) -> Result<Self> {
        // Only a canary has results in the live lane, so the first of those marks its start.
        let mut canary_since = None::<Timestamp>;
        let live_time =
            |result: &ResultView| result.received_at.filter(|_| result.lane == Some(Lane::Live));
        let all = |result: &ResultView| {
            canary_since = canary_since.into_iter().chain(live_time(result)).min();
            true
        };
        let candidate = Outcomes::read(source, candidate, all).await?;

        let scale = live.rubric.scale();
        let mut live_failures = HashSet::new();
        let comparable = |result: &ResultView| {
            if !result.cut && result.score().is_some_and(|score| scale.is_failure(Score(score))) {
                live_failures.insert(result.sample_key());
            }
            candidate.by_sample.contains_key(&result.sample_key())
                || canary_since.is_some_and(|since| live_time(result) >= Some(since))
        };
        let live = Outcomes::read(source, live, comparable).await?;
        Ok(Self { live, candidate, live_failures })
    }

    /// Returns the pairs in the order of their job ids. `rescale` takes a candidate's score to the
    /// live version's scale.
    pub(super) fn pairs(&self, rescale: impl Fn(f64) -> f64) -> Vec<Pair<'_>> {
        let pairs = self.candidate.by_sample.keys().filter_map(|sample| self.pair(*sample));
        let mut pairs = Vec::from_iter(pairs);
        for pair in &mut pairs {
            pair.candidate_score = pair.candidate_score.map(&rescale);
        }
        pairs.sort_unstable_by_key(|pair| (&pair.live.job_id, &pair.live.id));
        pairs
    }

    /// How many of the live version's failures are in no pair.
    pub(super) fn failures_not_compared(&self) -> usize {
        self.live_failures.iter().filter(|sample| self.pair(**sample).is_none()).count()
    }

    fn pair(&self, sample: u64) -> Option<Pair<'_>> {
        let live = self.live.by_sample.get(&sample)?;
        let candidate = self.candidate.by_sample.get(&sample).filter(|it| it.was_tried)?;
        Some(Pair { live, candidate, live_score: live.score?, candidate_score: candidate.score })
    }
}

impl Pair<'_> {
    /// The live version's score and the candidate's, if the candidate gave one.
    pub(super) fn scores(&self) -> Option<(f64, f64)> {
        Some((self.live_score, self.candidate_score?))
    }

    /// How far apart the two verdicts are. Labels that differ count even if their scores do not.
    pub(super) fn distance(&self) -> f64 {
        let Some((old, new)) = self.scores() else { return 0.0 };
        let differs = self
            .live
            .label
            .as_ref()
            .zip(self.candidate.label.as_ref())
            .is_some_and(|(a, b)| a != b);
        (new - old).abs().max(if differs { f64::EPSILON } else { 0.0 })
    }

    pub(super) fn is_live_traffic(&self) -> bool {
        self.live.is_live_traffic || self.candidate.is_live_traffic
    }
}

impl Outcomes {
    /// Reads the version's results that `wanted` accepts. Runs with no reply are dropped before
    /// `wanted` sees them, since no judge was asked about those.
    async fn read(
        source: &ResultSource,
        version: &StoredVersion,
        mut wanted: impl FnMut(&ResultView) -> bool,
    ) -> Result<Self> {
        let mut outcomes = Self::default();
        let reference =
            RubricRef { name: version.rubric.name().to_owned(), version: Some(version.version) };
        let judges = version.rubric.judges().collect::<HashSet<_>>().len();
        let mut lacking = Vec::new();
        let add = |result: ResultView| {
            if result.is_no_reply() || !wanted(&result) {
                return Ok(());
            }
            if result.fallback {
                outcomes.of_other_scorers += 1;
            } else if result.model.is_some() && result.lacks_a_model(judges) {
                lacking.push(result);
            } else {
                outcomes.add(result.scorer(), result);
            }
            Ok(())
        };
        source.each(Some(&reference), add).await?;
        // The most recent scorer is known only now, so drop the outcomes of earlier ones.
        let all = outcomes.by_sample.len();
        outcomes.by_sample.retain(|_, outcome| outcome.could_be_by(&outcomes.scorer));
        outcomes.of_other_scorers += all - outcomes.by_sample.len();

        // Results that name only some of their models cannot show who judged last, so they are
        // added afterwards, if they fit the scorer that did.
        let last = match lacking.last() {
            Some(result) if outcomes.scorer.model.is_none() => result.scorer(),
            _ => outcomes.scorer.clone(),
        };
        for result in lacking {
            if last.model.as_deref().is_some_and(|model| result.could_be_by(model)) {
                outcomes.add(last.clone(), result);
            } else {
                outcomes.of_other_scorers += 1;
            }
        }
        Ok(outcomes)
    }

    /// Records a result, and makes its scorer the most recent. A sample's score is replaced only by
    /// a score from another scorer.
    fn add(&mut self, scorer: Scorer, result: ResultView) {
        let sample = result.sample_key();
        let mut is_live_traffic = result.traffic_lane() == Some(Lane::Live);
        if let Some(known) = self.by_sample.get_mut(&sample) {
            known.is_live_traffic |= is_live_traffic;
            is_live_traffic = known.is_live_traffic;
            let is_scored = known.status == Status::Scored;
            if is_scored && (known.scorer == scorer || result.verdict().is_none()) {
                return;
            }
        }
        let is_not_applicable =
            result.cause.as_ref().is_some_and(|it| it.kind == CauseKind::NotApplicable.as_str());
        let outcome = Outcome {
            sample,
            score: result.counted_verdict(),
            status: result.status,
            cost_usd: (!result.cached && result.status != Status::Skipped)
                .then_some(result.cost_usd),
            draw: result.draw(),
            was_tried: result.status != Status::Skipped || is_not_applicable,
            is_live_traffic,
            id: result.id.unwrap_or_default(),
            job_id: result.job_id,
            variant: result.variant,
            label: result.label,
            scorer,
        };
        if !outcome.could_be_by(&self.scorer) {
            self.scorer = outcome.scorer.clone();
        }
        self.by_sample.insert(sample, outcome);
    }

    pub(super) fn count(&self, status: Status) -> u64 {
        self.by_sample.values().filter(|outcome| outcome.status == status).count() as u64
    }
}

impl Outcome {
    /// Whether `scorer` could have given this outcome. An error or a skip has no reply that could
    /// name a model, so only its configured model and settings are compared.
    fn could_be_by(&self, scorer: &Scorer) -> bool {
        let own = &self.scorer;
        let has_same_config =
            own.model == scorer.model && own.judge_settings == scorer.judge_settings;
        own.model.is_none() || own == scorer || (self.status != Status::Scored && has_same_config)
    }
}
