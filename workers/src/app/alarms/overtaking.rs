//! Puts the results that needed no judge back in order among the jobs that they arrived with.
//!
//! A run with no reply is stored at once, and so overtakes the jobs around it, which wait for their
//! judge. In the order of storing, a steady trickle of such runs would look like an outage at the
//! start of each burst. So the watch holds these *unjudged* results back, and releases them to the
//! detectors as the judged results catch up.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::{SignedDuration, Timestamp};
use juror_base::{
    config::Config,
    model::{Alarm, AlarmKind, Result},
};
use juror_core::WhenExhausted;
use juror_store::{Store, StoredVersion};
use serde::{Deserialize, Serialize};

use super::{budget_subject, feed::Weighed, find_open};

/// An unjudged result waits until this many judged results in a row arrived after it. A single
/// judged result is not enough, since a cache hit overtakes others too.
const WITNESSES: usize = 4;
/// How long an unjudged result waits once its rubric has no calls in flight. That is long enough
/// for the watch to read the results of calls that have just ended.
const PATIENCE: SignedDuration = SignedDuration::from_secs(3);
/// How many unjudged results of one rubric may wait, which bounds the stored state.
const MOST_WAITING: usize = 1000;
/// Jobs that are judged concurrently end in any order, so arrival times alone would still release
/// results in clumps. They are therefore also released no faster than this many times their usual
/// rate, plus [`LEAST_PACE`].
const PACE: f64 = 1.5;
/// The least rate of release, in unjudged results for each judged one.
const LEAST_PACE: f64 = 0.02;
/// About how many jobs a worker has in progress. When judging pauses, the unjudged results among
/// that many jobs are left waiting, and are no sign of an outage.
const JOBS_AT_ONCE: f64 = 128.0;
/// The usual rate of unjudged results is averaged over about this many results.
const MEMORY: f64 = 1000.0;
/// Each judged job multiplies the weight of the jobs before it in `unscored_share` by this.
const DECAY: f64 = 0.9;

/// The unjudged results that are held back, by rubric name.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Overtaking(BTreeMap<String, Waiting>);

/// One rubric's unjudged results, and the rates by which they are released.
#[derive(Default, Serialize, Deserialize)]
struct Waiting {
    results: VecDeque<Early>,
    /// Results that a pause in the judging left behind. They are released first when it goes on.
    held_over: VecDeque<Weighed>,
    /// The share of results that needed no judge, as of the latest judged result.
    usual_share: f64,
    /// When the jobs of the latest judged results arrived, in Unix microseconds.
    judged: [i64; WITNESSES],
    /// A decaying count of the results that needed no judge.
    unjudged_count: f64,
    /// A decaying count of the other results.
    judged_count: f64,
    /// How many results the pace allows to be released now.
    allowance: f64,
    /// The share of the latest judged results that have no score.
    unscored_share: f64,
}

/// An unjudged result, which was stored earlier than the jobs that it arrived with.
#[derive(Serialize, Deserialize)]
struct Early {
    result: Weighed,
    waits_until: Timestamp,
}

/// Which rubrics have jobs that are yet to be judged.
#[derive(Default)]
pub(super) struct Delays {
    /// The rubrics with calls in flight.
    brief: BTreeSet<String>,
    /// The rubrics whose jobs wait for a batch, a budget or a judge that is down, perhaps for
    /// hours.
    long: BTreeSet<String>,
}

impl Overtaking {
    pub(super) fn is_empty(&self) -> bool {
        self.0.values().all(|waiting| waiting.results.is_empty())
    }

    /// Holds back a result that needed no judge. If too many are held, the oldest is returned.
    pub(super) fn hold(
        &mut self,
        result: Weighed,
        delays: &Delays,
        now: Timestamp,
    ) -> Option<Weighed> {
        // While the rest of the rubric's traffic is hours behind, this result says nothing about a
        // share of that traffic, so it is dropped.
        if delays.long.contains(&result.rubric) {
            return None;
        }
        let waiting = self.0.entry(result.rubric.clone()).or_default();
        waiting.fade();
        waiting.unjudged_count += 1.0;
        let results = &mut waiting.results;
        results.push_back(Early { result, waits_until: now + PATIENCE });
        (results.len() > MOST_WAITING).then(|| results.pop_front())?.map(|early| early.result)
    }

    /// Notes a judged result, and releases the unjudged results that belong before it.
    pub(super) fn release_before(&mut self, judged: &Weighed) -> Vec<Weighed> {
        let waiting = self.0.entry(judged.rubric.clone()).or_default();
        waiting.judged.rotate_left(1);
        waiting.judged[WITNESSES - 1] = judged.received_at;
        // The judging has caught up with everything that arrived up to this time.
        let reached = waiting.judged.into_iter().min().unwrap_or_default();

        // Work out how many results the pace allows.
        waiting.fade();
        waiting.judged_count += 1.0;
        waiting.unscored_share =
            DECAY * waiting.unscored_share + (1.0 - DECAY) * f64::from(judged.score.is_none());
        let pace = PACE * waiting.unjudged_count / waiting.judged_count + LEAST_PACE;
        waiting.allowance = waiting.allowance.min(1.0) + pace;
        let most = waiting.allowance as usize;
        waiting.usual_share =
            waiting.unjudged_count / (waiting.unjudged_count + waiting.judged_count);
        let mut due = Vec::from_iter(waiting.held_over.drain(..most.min(waiting.held_over.len())));
        due.extend(waiting.release(most - due.len(), |early| early.result.received_at <= reached));
        waiting.allowance -= due.len() as f64;
        due
    }

    /// Releases the results that have no judged job left to wait for. As many as a pause usually
    /// leaves behind are held over instead, since all at once they would look like an outage.
    pub(super) fn overdue(&mut self, delays: &Delays, now: Timestamp) -> Vec<Weighed> {
        let mut overdue = Vec::new();
        for (rubric, waiting) in &mut self.0 {
            if delays.long.contains(rubric) {
                waiting.results.clear();
            } else if delays.brief.contains(rubric) {
                waiting.results.iter_mut().for_each(|early| early.waits_until = now + PATIENCE);
            }
            let late = waiting.release(usize::MAX, |early| early.waits_until <= now);
            if !late.is_empty() {
                waiting.held_over.extend(late);
                let usual = (PACE * JOBS_AT_ONCE * waiting.usual_share) as usize;
                let beyond = waiting.held_over.len().saturating_sub(usual);
                overdue.extend(waiting.held_over.drain(..beyond));
            }
        }
        overdue
    }
}

impl Waiting {
    fn fade(&mut self) {
        self.unjudged_count *= 1.0 - 1.0 / MEMORY;
        self.judged_count *= 1.0 - 1.0 / MEMORY;
    }

    /// Takes up to `most` results from the front of the queue, for as long as they are due.
    fn release(&mut self, most: usize, is_due: impl Fn(&Early) -> bool) -> Vec<Weighed> {
        let due = self.results.iter().take(most).take_while(|early| is_due(early)).count();
        // A run with no reply is scored even when the budget has run out. Its score's weight must
        // shrink with the share of judged jobs that get a score, or such runs would soon be the
        // whole of the mean.
        let scored_share = 1.0 - self.unscored_share;
        let scaled = |Early { result, .. }| Weighed {
            score_weight: result.weight.scaled(scored_share),
            ..result
        };
        self.results.drain(..due).map(scaled).collect()
    }
}

impl Delays {
    /// Finds the delayed rubrics from the ledger's holds, the judges' health and the open budget
    /// alarms.
    pub(super) async fn read(
        store: &Store,
        config: &Config,
        watched: &[StoredVersion],
        open: &[Alarm],
    ) -> Result<Self> {
        let mut delays = Self::default();
        for status in store.ledger.peek(&config.budgets).await? {
            let calling = status.lines.into_iter().filter(|(_, account)| account.held.calls > 0);
            delays.brief.extend(calling.filter_map(|(line, _)| Some(line?.rubric)));
        }
        let blocks = store.controls.blocks().await?;
        let workers = store.members.workers().await?;
        let is_stopped = |judge: &str| {
            let mut failing = workers.iter().flat_map(|worker| &worker.failing_judges);
            blocks.iter().any(|block| block.covers(judge)) || failing.any(|(name, _)| name == judge)
        };
        let is_batched = |judge: &str| config.judges.get(judge).is_some_and(|judge| judge.batch);
        let is_deferred = |rubric: &str| {
            config.whole_budgets().any(|budget| {
                let subject = budget_subject(&budget.name);
                budget.when_exhausted == WhenExhausted::Defer
                    && budget.scope.rubric.as_deref().is_none_or(|only| only == rubric)
                    && find_open(open, AlarmKind::Budget, &subject).is_some()
            })
        };
        for StoredVersion { rubric, .. } in watched {
            let name = rubric.name();
            let waits = |judge: &str| {
                is_stopped(judge)
                    || is_deferred(name)
                    || (is_batched(judge) && delays.brief.contains(name))
            };
            if rubric.judges().any(waits) {
                delays.long.insert(name.to_owned());
            }
        }
        Ok(delays)
    }
}

#[cfg(test)]
mod tests {
    use juror_core::stats::{Draw, Repeats};

    use super::*;

    fn result(received_at: i64) -> Weighed {
        let weight = Repeats::default().weigh(Draw::CERTAIN, None);
        Weighed {
            cursor: received_at,
            rubric: "polite".to_owned(),
            version: 1,
            group: 0,
            gap: None,
            score: Some(0.0),
            weight,
            score_weight: weight,
            received_at,
        }
    }

    #[test]
    fn a_pause_lets_no_clump_of_the_usual_crashes_through_and_an_outage_passes() {
        let mut overtaking = Overtaking::default();
        let delays = Delays::default();
        let now = Timestamp::now();
        let crash = |overtaking: &mut Overtaking, at| overtaking.hold(result(at), &delays, now);
        let mut passed = 0;
        for at in 0..500 {
            match at % 10 {
                0 => assert!(crash(&mut overtaking, at).is_none()),
                _ => passed += overtaking.release_before(&result(at)).len(),
            }
        }
        // The crashes among the next 130 jobs are stored, and then the worker stalls.
        (500..630).step_by(10).for_each(|at| assert!(crash(&mut overtaking, at).is_none()));
        assert_eq!(overtaking.overdue(&delays, now + PATIENCE).len(), 0);
        passed += (500..700).map(|at| overtaking.release_before(&result(at)).len()).sum::<usize>();
        assert_eq!(passed, 63);

        (700..750).for_each(|at| assert!(crash(&mut overtaking, at).is_none()));
        assert!(overtaking.overdue(&delays, now + PATIENCE).len() >= 30);
    }
}
