//! Reads the live results of guardrails and goals in the order of their cursors, and weighs each.
//!
//! A result weighs less if its session, user or text has lately been repeated, so that one noisy
//! user cannot raise an alarm. Each process keeps those repeats in its own memory and can rebuild
//! them from the index. So the watch's stored state stays small, and holds nothing about any user.

use std::collections::{HashMap, VecDeque};

use juror_base::model::Result;
use juror_core::{
    CauseKind,
    stats::{Repeats, Weight},
};
use juror_store::{LiveResult, Store, StoredVersion};
use serde::{Deserialize, Serialize};

use super::RESULTS_PER_CYCLE;

/// How many results before the watch's cursor a process reads to learn the recent repeats.
const WARM_UP: i64 = 20_000;

/// One process's reader of weighed results, which it keeps from one cycle to the next.
#[derive(Default)]
pub struct Feed {
    /// The `from` of the last call of [`Self::between`].
    asked_from: Option<i64>,
    /// The cursor up to which results have been weighed.
    read_to: i64,
    /// The recent repeats, by rubric name.
    rubrics: HashMap<String, Repeats>,
    /// The results between the watch's cursor and `read_to`. They are kept because a result can be
    /// weighed only once, and the cycle that read them may stop early or not be saved.
    unwatched: VecDeque<Weighed>,
}

/// A live result, reduced to what the detectors need.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Weighed {
    pub(super) cursor: i64,
    pub(super) rubric: String,
    pub(super) version: u32,
    /// The result's group in the index. Results of one group have the same scorer.
    pub(super) group: u64,
    /// Why no judge's score counts for the result, if that is a cause that is watched.
    pub(super) gap: Option<Gap>,
    pub(super) score: Option<f64>,
    /// The result's weight among all the rubric's traffic.
    pub(super) weight: Weight,
    /// The score's weight among the rubric's other scores.
    pub(super) score_weight: Weight,
    /// In Unix microseconds.
    pub(super) received_at: i64,
}

/// A reason for a result to lack a judge's score that tends to hit the worst samples.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Gap {
    /// The application gave the user no reply.
    NoReply,
    /// Juror cut evidence that the rubric reads.
    Cut,
    /// The judge refused the sample, or gave no valid verdict.
    Refused,
}

impl Feed {
    /// Returns the results whose cursors are after `from`, up to and including `to`.
    pub(super) async fn between(
        &mut self,
        store: &Store,
        watched: &[StoredVersion],
        from: i64,
        to: i64,
    ) -> Result<Vec<Weighed>> {
        // Start afresh if this process has fallen far behind, or if the watch's cursor has gone
        // back, as it does when SQLite's latest results are deleted.
        let follows_on = self.asked_from.is_some_and(|earlier| earlier <= from)
            && (from - WARM_UP..=to).contains(&self.read_to);
        if !follows_on {
            *self = Self { read_to: (from - WARM_UP).max(0), ..Self::default() };
        }
        self.asked_from = Some(from);
        self.unwatched.retain(|result| result.cursor > from);

        let names = Vec::from_iter(watched.iter().map(|it| it.rubric.name()));
        self.rubrics.retain(|name, _| names.contains(&name.as_str()));
        while self.read_to < to {
            let end = to.min(self.read_to + RESULTS_PER_CYCLE);
            for result in store.alarms.live_results(&names, self.read_to, end).await? {
                let repeats = self.rubrics.entry(result.rubric.clone()).or_default();
                let weighed = Weighed::new(result, repeats);
                if weighed.cursor > from {
                    self.unwatched.push_back(weighed);
                }
            }
            self.read_to = end;
        }
        Ok(self.unwatched.iter().cloned().collect())
    }
}

impl Weighed {
    fn new(result: LiveResult, repeats: &mut Repeats) -> Self {
        let facts = result.facts;
        let gap = match result.cause {
            Some(CauseKind::NoReply) => Some(Gap::NoReply),
            Some(CauseKind::InvalidVerdict | CauseKind::JudgeRejected) => Some(Gap::Refused),
            _ if result.is_cut => Some(Gap::Cut),
            _ => None,
        };
        // Runs that crash have no reply to tell them apart, so their texts are often the same. They
        // must not be discounted as repeats for that.
        let text = (gap != Some(Gap::NoReply)).then_some(facts.content);
        let weight = repeats.weigh(facts.draw, text);
        Self {
            cursor: result.cursor.0,
            rubric: result.rubric,
            version: result.version,
            group: facts.group,
            gap,
            score: facts.score,
            weight,
            score_weight: weight,
            received_at: facts.received_at.unwrap_or_default(),
        }
    }
}
