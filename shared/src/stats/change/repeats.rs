//! Limits how much one session, one user or one text can weigh in a stream of scores, so that a
//! single bad conversation or a flood of retries raises no alarm.
//!
//! Scores that are likely to be correlated form a *run*: the turns of a session, or requests from
//! one user or with one text that come back much sooner than they usually do. A run of the usual
//! length is as much evidence as one independent score, and no run counts for more than two. In
//! traffic with few users or few texts, each usually comes back soon, so coming back soon starts no
//! run.
//!
//! Throughout this module, time is measured by the number of scores that have passed.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::stats::Draw;

/// The counts that define what is usual are halved after this many scores.
const MEMORY: u64 = 2000;
/// A session is forgotten after this many scores without a turn. On a busy fleet, thousands of
/// other scores come between two turns of a session.
const SESSION_MEMORY: u64 = 10_000;
/// Runs count towards the usual length only up to this length.
const LONGEST_USUAL_RUN: usize = 20;
/// This many of the longest runs are left out of the usual length, since each may be a flood.
const UNUSUAL_RUNS: f64 = 3.0;
/// A user's run may last for this many scores times the number of distinct users.
const RUN_FOR_EACH_USER: f64 = 25.0;
/// A text's run may last for this many scores times the number of distinct texts. Where texts are
/// few, a real fall is often one new text, so a text's run ends sooner than a user's.
const RUN_FOR_EACH_TEXT: f64 = 5.0;

/// How much one score counts in a [`FallDetector`](super::FallDetector).
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Weight {
    /// How much traffic the score stands for: one over its sample rate.
    pub(super) sampling: f64,
    /// The fraction of `sampling` that the score keeps. It is 1 until the score's run is longer
    /// than usual.
    pub(super) kept: f64,
    /// The length of the run that a typical score is in.
    pub(super) usual_run: f64,
}

impl Weight {
    /// Returns the weight of a score that stands for only `share` of the traffic that it stood for
    /// before.
    pub fn scaled(self, share: f64) -> Self {
        Self { kept: self.kept * share, ..self }
    }

    /// Returns how much of an independent score's evidence the score gives.
    pub(super) fn evidence(self) -> f64 {
        self.kept / self.usual_run
    }
}

/// Remembers the sessions, users and texts of one rubric's latest scores.
#[derive(Debug, Default)]
pub struct Repeats {
    /// How many scores have been weighed, which serves as the clock.
    now: u64,
    sessions: HashMap<u64, Session>,
    users: Sources,
    texts: Sources,
    /// How many recent runs have reached each length. Index 0 is for the length 1.
    runs_reaching: [f64; LONGEST_USUAL_RUN],
}

#[derive(Debug)]
struct Session {
    first_seen: u64,
    last_seen: u64,
    turns: usize,
}

/// The sources of the latest scores. A source is a user in one instance of this type, and a text in
/// the other.
#[derive(Debug, Default)]
struct Sources {
    by_key: HashMap<u64, Source>,
    /// A fading count of the recent scores.
    scores: f64,
    /// A fading count of the recent scores that have no source.
    anonymous: f64,
}

#[derive(Debug, Default)]
struct Source {
    last_seen: u64,
    /// How many times the source has appeared recently. A run counts as one visit, so that a flood
    /// does not make itself look usual.
    visits: f64,
    run_started: u64,
    run_length: usize,
}

impl Repeats {
    /// Weighs the next score. `text` is a hash of the sample's content.
    pub fn weigh(&mut self, draw: Draw, text: Option<u64>) -> Weight {
        self.now += 1;
        if self.now.is_multiple_of(MEMORY) {
            self.fade();
        }
        let in_session = draw.cluster.map_or(1, |session| self.position_in_session(session));
        let of_user = self.users.position_in_run(draw.user, self.now, RUN_FOR_EACH_USER);
        let of_text = self.texts.position_in_run(text, self.now, RUN_FOR_EACH_TEXT);
        let position = in_session.max(of_user).max(of_text);
        if let Some(runs) = self.runs_reaching.get_mut(position - 1) {
            *runs += 1.0;
        }
        let usual_run = self.usual_run();
        // However long a run grows, the kept fractions of its scores add up to less than twice the
        // usual length.
        let kept = (usual_run / position as f64).powi(2).min(1.0);
        Weight { sampling: 1.0 / draw.rate, kept, usual_run }
    }

    /// Records a turn of a session, and returns the turn's position in its run, counting from 1.
    fn position_in_session(&mut self, key: u64) -> usize {
        let new = Session { first_seen: self.now, last_seen: self.now, turns: 0 };
        let session = self.sessions.entry(key).or_insert(new);
        session.last_seen = self.now;
        session.turns += 1;
        // A session that never ends would soon count for nothing, so an old session is cut into
        // runs.
        if self.now - session.first_seen >= MEMORY {
            return (session.turns - 1) % LONGEST_USUAL_RUN + 1;
        }
        session.turns
    }

    /// Returns the length of the run that a typical score is in: the sum of the runs' squared
    /// lengths over the sum of their lengths. This is the design effect, the factor by which a
    /// mean's variance grows if the scores within each run are identical.
    fn usual_run(&self) -> f64 {
        let mut lengths = 0.0;
        let mut squares = 0.0;
        for (shorter, runs) in self.runs_reaching.iter().enumerate() {
            if *runs <= UNUSUAL_RUNS {
                break;
            }
            lengths += runs - UNUSUAL_RUNS;
            squares += (runs - UNUSUAL_RUNS) * (2 * shorter + 1) as f64;
        }
        if lengths > 0.0 { squares / lengths } else { 1.0 }
    }

    /// Halves the counts and forgets old sessions and sources, which also bounds memory.
    fn fade(&mut self) {
        let now = self.now;
        self.sessions.retain(|_, session| now - session.last_seen < SESSION_MEMORY);
        self.users.fade(now);
        self.texts.fade(now);
        self.runs_reaching.iter_mut().for_each(|runs| *runs /= 2.0);
    }
}

impl Sources {
    /// Records a score from the source `key`, and returns the score's position in its run, counting
    /// from 1.
    fn position_in_run(&mut self, key: Option<u64>, now: u64, run_for_each: f64) -> usize {
        self.scores += 1.0;
        let Some(key) = key else {
            self.anonymous += 1.0;
            return 1;
        };
        let distinct = self.by_key.len() as f64 + self.anonymous;
        let source = self.by_key.entry(key).or_default();

        // A source seldom comes back by chance within a small fraction of its usual gap. A new
        // source has no usual gap yet, so it is assumed to come as often as any other.
        let usual_gap = self.scores / source.visits.max(1.0);
        let soon = match source.run_length {
            ..3 => (usual_gap / 8.0).min((distinct / 4.0).max(1.0)),
            // Three in a row are seldom chance, so a short pause does not end the run.
            _ => usual_gap / 2.0,
        };
        let is_back_soon = source.run_length > 0 && (now - source.last_seen) as f64 <= soon;
        source.last_seen = now;

        // A run that goes on long enough has become part of the normal traffic, so it ends, and all
        // its scores count as visits.
        let longest_run = (run_for_each * distinct).min(MEMORY as f64);
        if is_back_soon && ((now - source.run_started) as f64) < longest_run {
            source.run_length += 1;
        } else {
            source.visits += if is_back_soon { source.run_length as f64 } else { 1.0 };
            source.run_started = now;
            source.run_length = 1;
        }
        source.run_length
    }

    fn fade(&mut self, now: u64) {
        self.scores /= 2.0;
        self.anonymous /= 2.0;
        self.by_key.retain(|_, source| {
            source.visits /= 2.0;
            now - source.last_seen < MEMORY
        });
    }
}
