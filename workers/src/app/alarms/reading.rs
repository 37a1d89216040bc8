//! Reads the live results that are new since the last cycle, and hands them to the detectors.

use jiff::Timestamp;
use juror_base::{
    config::Config,
    model::{Alarm, Result},
};
use juror_store::{Store, StoredVersion};
use serde::{Deserialize, Serialize};

use super::{
    RESULTS_PER_CYCLE, State,
    feed::{Feed, Gap, Weighed},
    overtaking::Delays,
    scorers::{Age, Provenance},
    version_of,
};

/// A new watch learns its reference levels from this many of the store's latest results.
const HISTORY: i64 = 50_000;

/// How far the watch has read, as cursors of results.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Cursors {
    /// The last result that the watch has read.
    done: i64,
    /// The last result that may be read, which was the newest one a cycle ago. PostgreSQL can
    /// commit results out of order, so reading newer ones at once could miss some.
    ripe: i64,
    /// The last result from before the watch began.
    history: i64,
    /// The last result that may have been stored by a release that recorded no `judge_settings`.
    without_settings: Option<i64>,
}

/// What one cycle needs in order to read results.
pub(super) struct Reader<'a> {
    pub(super) store: &'a Store,
    pub(super) config: &'a Config,
    pub(super) watched: &'a [StoredVersion],
    /// The versions in use that escalate, whatever their role.
    pub(super) escalating: &'a [StoredVersion],
    pub(super) open: &'a [Alarm],
    pub(super) now: Timestamp,
}

/// How far a cycle's reading got.
pub(super) struct Progress {
    /// Whether more results are ready, so that the next cycle should start at once.
    pub(super) is_behind: bool,
    /// Whether all the results from before the watch began have been read.
    pub(super) is_in_the_present: bool,
}

impl Reader<'_> {
    /// Reads the next results into `state`, and moves its cursors on.
    pub(super) async fn read(&self, state: &mut State, feed: &mut Feed) -> Result<Progress> {
        let (first, last) = self.store.index.extent().await?;
        let stored = state.reading.unwrap_or(Cursors {
            done: (last - HISTORY).max(first - 1),
            ripe: last,
            history: last,
            without_settings: None,
        });
        // SQLite reuses the cursors of the latest results once those are deleted, so no cursor may
        // stay beyond the last result.
        let mut cursors = Cursors {
            done: stored.done.min(last),
            ripe: stored.ripe.min(last),
            history: stored.history.min(last),
            without_settings: Some(stored.without_settings.unwrap_or(last).min(last)),
        };
        state.scores.keep_only(self.watched);
        state.scorers.keep_only(self.watched);
        state.unscored.keep_only(self.watched);

        // After an upgrade the index is filled again. Reading on meanwhile would miss the results
        // that it still lacks.
        let mut is_behind = false;
        if !self.store.alarms.is_index_refilling().await? {
            let reached = self.read_step(state, feed, cursors).await?;
            let endings = self.store.alarms.endings(cursors.done.max(cursors.history), reached);
            state.failures.count(endings.await?, self.now);
            state.audits.read(self.store, self.escalating, cursors.done, reached).await?;
            cursors.done = reached;
            is_behind = reached < cursors.ripe;
        }
        if !is_behind {
            cursors.ripe = last;
        }
        state.reading = Some(cursors);
        Ok(Progress { is_behind, is_in_the_present: cursors.done >= cursors.history })
    }

    /// Hands results to the detectors, and returns the cursor that it reached. It stops early where
    /// an alarm starts or ends, so that a fall and its recovery in one cycle cannot cancel out.
    async fn read_step(&self, state: &mut State, feed: &mut Feed, cursors: Cursors) -> Result<i64> {
        let end = cursors.ripe.min(cursors.done + RESULTS_PER_CYCLE);
        let results = feed.between(self.store, self.watched, cursors.done, end).await?;
        let provenances = Provenance::of_groups(self.store, self.watched, &results).await?;
        let needed_no_judge = |result: &Weighed| {
            result.gap == Some(Gap::NoReply)
                || provenances.get(&result.group).is_some_and(|by| !by.asked_every_judge)
        };
        // The delays take several queries, so they are read only if some result may have to wait.
        let mut delays = Delays::default();
        if !state.overtaking.is_empty() || results.iter().any(needed_no_judge) {
            delays = Delays::read(self.store, self.config, self.watched, self.open).await?;
        }

        for result in results {
            let cursor = result.cursor;
            let age = Age {
                is_history: cursor <= cursors.history,
                records_settings: Some(cursor) > cursors.without_settings,
            };
            let has_changed = if needed_no_judge(&result) {
                let crowded_out = state.overtaking.hold(result, &delays, self.now);
                self.add_unjudged(state, crowded_out.as_slice())
            } else {
                let earlier = state.overtaking.release_before(&result);
                let changed_earlier = self.add_unjudged(state, &earlier);
                let by = provenances.get(&result.group);
                self.add_judged(state, &result, by, age) || changed_earlier
            };
            if has_changed && !age.is_history {
                return Ok(cursor);
            }
        }
        // A held result can be overdue only once the watch has caught up with the judged ones.
        if end == cursors.ripe {
            let overdue = state.overtaking.overdue(&delays, self.now);
            self.add_unjudged(state, &overdue);
        }
        Ok(end)
    }

    /// Adds a result for which a judge was asked, and returns whether an alarm starts or ends with
    /// it. `by` is `None` if the result has no score.
    fn add_judged(
        &self,
        state: &mut State,
        result: &Weighed,
        by: Option<&Provenance>,
        age: Age,
    ) -> bool {
        let mut has_changed = state.unscored.add(result);
        let version = version_of(self.watched, &result.rubric, result.version);
        if let Some((by, version)) = by.zip(version) {
            state.scorers.add(result, by, age, self.now);
            has_changed |= state.scores.add_judged(result, version, by, age);
        }
        has_changed
    }

    /// Adds results that needed no judge, and returns whether an alarm starts or ends with them.
    fn add_unjudged(&self, state: &mut State, results: &[Weighed]) -> bool {
        let mut has_changed = false;
        for result in results {
            has_changed |= state.unscored.add(result);
            if let Some(version) = version_of(self.watched, &result.rubric, result.version) {
                has_changed |= state.scores.add_unjudged(result, version);
            }
        }
        has_changed
    }
}
