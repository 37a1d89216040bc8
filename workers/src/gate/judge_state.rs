//! A judge, and what decides when it may be called. That outlives a reload of the config.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, Once},
    time::Instant,
};

use juror_core::{Digest, Lane};
use prometheus::Gauge;

use super::{
    backlog::Backlog, batches::Batching, breaker::Breaker, fairness::PayerLines, probing::Probing,
    rate_limiter::RateLimiter, slots::Slots,
};
use crate::judge::{Judge, without_quotes};

/// A rubric, a lane and a [`super::Route::payer`].
pub(super) type Claimant = (String, Lane, Option<Digest>);
/// By rubric, version and lane.
type Probings = HashMap<(String, u32, Lane), Arc<Probing>>;

pub(super) struct JudgeState {
    pub(super) judge: Judge,
    pub(super) limits: Arc<Limits>,
    pub(super) record: Arc<Record>,
    pub(super) paused: Gauge,
    /// Those whose last claim the ledger granted.
    pub(super) granted: Mutex<HashSet<Claimant>>,
}

/// Kept for as long as a judge has this name, so that a reload lets no more calls through.
pub(super) struct Limits {
    pub(super) slots: Slots,
    pub(super) payers: PayerLines,
    pub(super) backlog: Backlog,
    /// Calls go through the breaker and the rate limits one at a time, in order of arrival.
    pub(super) limiter: tokio::sync::Mutex<RateLimiter>,
}

/// What its calls have shown. A judge whose settings change starts with none, and is tried at once.
pub(super) struct Record {
    pub(super) breaker: Breaker,
    /// A candidate that fails must not pause the judge for live jobs.
    pub(super) shadow_breaker: Breaker,
    probings: Mutex<Probings>,
    pub(super) batching: Batching,
    /// Warns of the first verdict that should say how sure it is, and does not.
    pub(super) lacks_confidence: Once,
}

impl JudgeState {
    /// `shared` is its part of what a worker takes from the shared queues at once.
    pub(super) fn new(
        judge: Judge,
        before: Option<&Self>,
        [calls, shared]: [usize; 2],
        paused: Gauge,
    ) -> Self {
        let limits = || Limits {
            slots: Slots::new(calls, shared),
            payers: PayerLines::new(calls),
            backlog: Backlog::default(),
            limiter: Default::default(),
        };
        let record = || Record {
            breaker: Breaker::new(&judge.name),
            shadow_breaker: Breaker::new(&format!("{}, in shadow", judge.name)),
            probings: Mutex::default(),
            batching: Batching::new(&judge),
            lacks_confidence: Once::new(),
        };
        let unchanged = before.filter(|before| before.judge.config == judge.config);
        Self {
            limits: before.map_or_else(|| limits().into(), |it| it.limits.clone()),
            record: unchanged.map_or_else(|| record().into(), |it| it.record.clone()),
            granted: Mutex::default(),
            paused,
            judge,
        }
    }

    pub(super) fn probings(&self) -> MutexGuard<'_, Probings> {
        self.record.probings.lock().expect("no holder panics")
    }

    pub(super) fn show_pause(&self) {
        self.paused.set((self.rejection().is_some() || self.record.breaker.is_paused()).into());
    }

    /// Why it gives live jobs no verdicts.
    pub(super) fn failure(&self) -> Option<String> {
        let why = self.record.breaker.failure().or_else(|| self.rejection())?;
        Some(without_quotes(&why).to_owned())
    }

    fn rejection(&self) -> Option<String> {
        let (probings, now) = (self.probings(), Instant::now());
        let mut live = probings.iter().filter(|((.., lane), _)| *lane != Lane::Shadow);
        live.find_map(|(_, probing)| probing.rejections().why_paused(now))
    }
}
