//! A judge, and the state that decides when it may be called. Most of that outlives a reload of the
//! config.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Once},
    time::Instant,
};

use juror_core::{Digest, Lane};
use parking_lot::{Mutex, MutexGuard};
use prometheus::Gauge;

use super::{
    backlog::Backlog, batches::Batching, breaker::Breaker, probing::Probing,
    rate_limiter::RateLimiter, slots::Slots,
};
use crate::judge::{Judge, without_provider_text};

/// Calls that the ledger treats alike, since the same budgets cover them.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Claimant {
    pub(super) rubric: String,
    pub(super) lane: Lane,
    pub(super) payer: Option<Digest>,
}

/// The record of rejections for each rubric, version and lane.
type Probings = HashMap<(String, u32, Lane), Arc<Probing>>;

pub(super) struct JudgeState {
    pub(super) judge: Judge,
    pub(super) limits: Arc<Limits>,
    pub(super) record: Arc<Record>,
    /// The judge's `juror_judge_paused` series.
    pub(super) paused: Gauge,
    /// The claimants whose last claim the ledger granted.
    pub(super) granted: Mutex<HashSet<Claimant>>,
}

/// The limits on a judge's calls. They are kept for as long as a judge has this name, so that a
/// reload lets no extra calls through.
pub(super) struct Limits {
    pub(super) slots: Slots,
    pub(super) backlog: Backlog,
    /// Calls go through the breaker and the rate limits one at a time, in order of arrival.
    pub(super) limiter: tokio::sync::Mutex<RateLimiter>,
}

/// What a judge's calls have shown. A judge whose settings change gets a new record, and so is
/// tried at once.
pub(super) struct Record {
    pub(super) breaker: Breaker,
    /// Shadow calls have their own breaker, so that a failing candidate does not pause live jobs.
    pub(super) shadow_breaker: Breaker,
    probings: Mutex<Probings>,
    pub(super) batching: Batching,
    /// Limits the warning about missing log-probabilities to one.
    pub(super) lacks_confidence: Once,
}

impl JudgeState {
    /// `before` is the judge's state under the previous config. `calls` is its number of slots, and
    /// `shared` is its part of what a worker takes from the shared queues at once.
    pub(super) fn new(
        judge: Judge,
        before: Option<&Self>,
        calls: usize,
        shared: usize,
        paused: Gauge,
    ) -> Self {
        let limits = || Limits {
            slots: Slots::new(calls, shared),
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
        self.record.probings.lock()
    }

    pub(super) fn show_pause(&self) {
        self.paused.set((self.rejection().is_some() || self.record.breaker.is_paused()).into());
    }

    /// Why the judge gives live jobs no verdicts, if it gives none.
    pub(super) fn failure(&self) -> Option<String> {
        let Record { breaker, batching, .. } = &*self.record;
        let why = breaker.failure().or_else(|| self.rejection()).or_else(|| batching.failure())?;
        Some(without_provider_text(&why).to_owned())
    }

    /// Why the judge is paused for some rubric outside the shadow lane, if it is.
    fn rejection(&self) -> Option<String> {
        let probings = self.probings();
        let now = Instant::now();
        let mut live = probings.iter().filter(|((.., lane), _)| *lane != Lane::Shadow);
        live.find_map(|(_, probing)| probing.rejections().why_paused(now))
    }
}
