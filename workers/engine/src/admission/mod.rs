//! Admission, which every judge call passes through. A call waits for a slot and for the rate limit
//! (`admitting.rs`), has its worst case held in the ledger, is sent, and is settled
//! (`settling.rs`). Start at [`Admission::call`].

mod admitting;
mod always;
mod backlog;
mod batches;
mod breaker;
mod denied;
mod fairness;
mod judge_state;
mod pacing;
mod probing;
mod rate_limiter;
mod rejections;
mod settling;
mod slots;
mod wait;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicI64},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use juror_base::{
    config::{Config, prefetch},
    metrics::Metrics,
    model::Policy,
};
use juror_core::{Budget, Digest, Hasher, Lane, Rubric, Usage, Usd};
use juror_store::{CostKey, Rate, SavedBy, Store, StoreError};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub use self::{
    batches::BatchedCall,
    breaker::Paused,
    denied::{Denied, Redirect},
    pacing::SpendEstimate,
    settling::Unsettled,
    wait::Wait,
};
use self::{
    breaker::Breaker,
    judge_state::{Claimant, JudgeState},
    pacing::BudgetPacer,
    probing::Probing,
    settling::Sent,
    slots::Slots,
};
use crate::judge::{self, Fault, Judge, Request};

/// The most deliveries that may wait in a worker for holds to settle. It is well below the
/// prefetch, so that one tight budget leaves room for other rubrics' jobs.
const MOST_WAITERS: usize = 32;

/// The judges and budgets of one config. A reload makes a new one with [`Admission::renewed`].
pub struct Admission {
    judges: BTreeMap<String, JudgeState>,
    /// The config's budgets, with the split ones last.
    budgets: Vec<Budget>,
    paced: Vec<Arc<BudgetPacer>>,
    store: Store,
    /// Shadow calls have slots of their own, so that a slow candidate takes none from live jobs.
    shadow_slots: Arc<Slots>,
    /// A delivery needs one of these to wait here for holds to settle, or for another worker's
    /// call.
    waiter_permits: Arc<Semaphore>,
    /// For each judge, why its batches from an earlier config cannot be collected.
    retired_failures: Mutex<BTreeMap<String, String>>,
    /// The hour, since 1970, in which the log last said that `always` is out of money.
    told_of_always_at: AtomicI64,
    metrics: Metrics,
    stop: CancellationToken,
}

/// A rubric's judge, with the budgets that its calls count against.
pub struct Route<'a> {
    pub judge: &'a Judge,
    /// The line of each account that the route's calls are booked on.
    line: Arc<CostKey>,
    pub policy: Policy,
    /// The verdict that the call asks for. If it is set, no two processes pay for that verdict, and
    /// the hold is settled only once the verdict is stored.
    pub content_hash: Option<Digest>,
    state: &'a JudgeState,
    breaker: &'a Breaker,
    probing: Arc<Probing>,
    budgets: Arc<[Budget]>,
    pub tags: Arc<BTreeMap<String, String>>,
    /// A hash of the tag values whose budgets pay for the call, or `None` if no split budget covers
    /// it.
    pub payer: Option<Digest>,
    /// The customer whose share of the judge's slots a live job uses, or `None` if no split budget
    /// tells this judge's customers apart.
    pub customer: Option<Digest>,
}

/// A call that was made, and what it cost.
pub struct Called<T> {
    pub answer: Result<T, Fault>,
    pub raw_reply: Option<String>,
    pub cost: Usd,
    pub usage: Usage,
    pub confidence: Option<f64>,
    /// The model that the reply names.
    pub model: Option<String>,
    /// The hold, if it is still open. That is so only for a verdict on a route with a content hash,
    /// and the caller settles it after storing the verdict.
    pub unsettled: Option<Unsettled>,
}

impl Route<'_> {
    /// Checks that the judge has a key and that a budget covers the route, since no call is made
    /// without both.
    pub fn check(&self) -> Result<(), String> {
        self.judge.ready()?;
        if self.budgets.is_empty() && !self.judge.config.is_free() {
            let flag = if self.policy.is_queued() { "" } else { ", or pass --max-usd" };
            return Err(format!(
                "no budget covers the rubric `{}`; add `[[budgets]]` to juror.toml, with `name`, \
                 `usd` and `per`{flag}",
                self.line.rubric
            ));
        }
        Ok(())
    }

    /// Warns, once for each judge, that its replies lack the log-probabilities that a jury wants.
    pub fn warn_of_no_confidence(&self) {
        self.state.record.lacks_confidence.call_once(|| {
            tracing::warn!(
                "the judge `{}` gives no log-probabilities, so `min_confidence` in `{}` cannot tell how sure it is; \
                 a verdict for which no juror gives them counts as unsure",
                self.judge.name, self.line.rubric
            );
        });
    }

    /// Whether this process has had an answer from the judge since `time`.
    pub fn answered_since(&self, time: Timestamp) -> bool {
        self.breaker.last_answer().is_some_and(|last| last > time)
    }
}

impl Admission {
    /// Makes a process's first `Admission`. Once `stop` is cancelled, no new call starts.
    pub fn new(
        config: &Config,
        judges: BTreeMap<String, Judge>,
        store: &Store,
        metrics: Metrics,
        stop: CancellationToken,
    ) -> Self {
        store.forgettings.use_key_of(&config.redactor);
        let empty = Self {
            judges: BTreeMap::new(),
            budgets: Vec::new(),
            paced: Vec::new(),
            store: store.clone(),
            shadow_slots: Slots::new(config.concurrency.div_ceil(4).into(), 0).into(),
            waiter_permits: Semaphore::new(MOST_WAITERS).into(),
            told_of_always_at: AtomicI64::new(0),
            retired_failures: Mutex::default(),
            metrics,
            stop: stop.clone(),
        };
        empty.renewed(config, judges, stop)
    }

    /// Makes the `Admission` for a reloaded config. It shares slots and rate limits with this one,
    /// whose calls may still be in flight.
    pub fn renewed(
        &self,
        config: &Config,
        judges: BTreeMap<String, Judge>,
        stop: CancellationToken,
    ) -> Self {
        self.store.ledger.use_key_of(&config.redactor);
        // Judges split three quarters of the prefetch. The rest is left for jobs that need no call.
        let shared =
            (usize::from(prefetch(config.concurrency)) * 3 / 4 / judges.len().max(1)).max(1);
        let judges = judges.into_iter().map(|(name, judge)| {
            let before = self.judges.get(&name);
            let paused = self.metrics.judges.start(&name);
            (name, JudgeState::new(judge, before, config.concurrency.into(), shared, paused))
        });
        // Of the budgets that refuse a call equally, the ledger names the last. A caller may have
        // added a whole budget to the config, so the split ones are put last again.
        let mut budgets = config.budgets.clone();
        budgets.sort_by_key(Budget::is_split);
        let pacer = |budget: &Budget| {
            let before = self.paced.iter().find(|pacer| pacer.budget == *budget);
            before.cloned().unwrap_or_else(|| BudgetPacer::new(budget).into())
        };
        Self {
            judges: judges.collect(),
            budgets,
            paced: config.budgets.iter().filter(|budget| budget.pace).map(pacer).collect(),
            store: self.store.clone(),
            shadow_slots: self.shadow_slots.clone(),
            waiter_permits: self.waiter_permits.clone(),
            told_of_always_at: AtomicI64::new(0),
            retired_failures: Mutex::default(),
            metrics: self.metrics.clone(),
            stop,
        }
    }

    /// Lets calls in flight finish, and starts no more. Waiting jobs go back to their queue.
    pub fn close(&self) {
        self.stop.cancel();
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The token that [`Admission::close`] cancels.
    pub fn closing(&self) -> &CancellationToken {
        &self.stop
    }

    /// The judges that give live jobs no verdicts, each with the reason.
    pub fn failing_judges(&self) -> BTreeMap<String, String> {
        let mut failures = self.retired_failures.lock().clone();
        let current = self.judges.iter();
        failures.extend(current.filter_map(|(name, state)| Some((name.clone(), state.failure()?))));
        failures
    }

    /// Takes a share of the fleet's rate limits, which must happen before any call. A worker's
    /// budgets bind the whole fleet, and a command's bind only itself.
    pub async fn join_fleet(&self, policy: Policy) -> Result<(), StoreError> {
        let rates = self.judges.iter().map(|(name, JudgeState { judge, .. })| {
            let requests = judge.config.requests_per_minute;
            let tokens = judge.config.tokens_per_minute;
            (name.as_str(), Rate { requests, tokens })
        });
        let binding: &[Budget] = if policy.is_queued() { &self.budgets } else { &[] };
        self.store.members.register(binding, &rates.collect()).await
    }

    /// The budgets of this process that pay for a call, with each split budget resolved to the
    /// value that `tags` have. The cost does not depend on the number of overrides.
    fn budgets_for(
        &self,
        rubric: &str,
        judge: &str,
        lane: Lane,
        tags: &BTreeMap<String, String>,
    ) -> Arc<[Budget]> {
        let covering =
            self.budgets.iter().filter(|budget| budget.scope.covers(rubric, judge, lane));
        covering.map(|budget| budget.for_tags(tags)).collect()
    }

    /// The route to the judge `name`, for a rubric's calls that have no tags.
    pub fn route(
        &self,
        name: &str,
        rubric: &str,
        version: u32,
        policy: Policy,
    ) -> Result<Route<'_>, String> {
        self.route_for(name, (rubric, version), policy, Arc::default())
    }

    /// The route to the judge `name`, for the calls of a job with these tags.
    pub fn route_for(
        &self,
        name: &str,
        (rubric, version): (&str, u32),
        policy: Policy,
        tags: Arc<BTreeMap<String, String>>,
    ) -> Result<Route<'_>, String> {
        let lane = policy.lane;
        let state = self.judges.get(name).ok_or_else(|| judge::missing(rubric, name))?;
        let mut budgets = self.budgets_for(rubric, name, lane, &tags);
        if policy.is_beyond_the_draw {
            let whole = budgets.iter().filter(|budget| Budget::value_of(&budget.name).is_none());
            budgets = budgets.iter().cloned().chain(whole.map(Budget::share_for_always)).collect();
        }
        let mut of_values =
            budgets.iter().filter(|budget| Budget::value_of(&budget.name).is_some()).peekable();
        let payer = of_values.peek().is_some().then(|| {
            of_values
                .fold(Hasher::new("payer"), |hasher, budget| hasher.part(&budget.name))
                .finish()
        });
        // Jobs that no split budget covers count as one more customer, so that a flood of them
        // shuts no other out.
        let has_customers = self.budgets.iter().filter(|budget| budget.is_split()).any(|split| {
            let scope = &split.scope;
            scope.covers(scope.rubric.as_deref().unwrap_or(rubric), name, lane)
        });
        let customer = (has_customers && policy.is_queued() && !policy.is_best_effort)
            .then(|| payer.unwrap_or_else(|| Hasher::new("no payer").finish()));
        let model = state.judge.config.model.clone();
        Ok(Route {
            judge: &state.judge,
            line: CostKey { rubric: rubric.to_owned(), version, model }.into(),
            policy,
            content_hash: None,
            state,
            breaker: if policy.is_best_effort {
                &state.record.shadow_breaker
            } else {
                &state.record.breaker
            },
            probing: state
                .probings()
                .entry((rubric.to_owned(), version, lane))
                .or_default()
                .clone(),
            budgets,
            tags,
            payer,
            customer,
        })
    }

    /// Whether the config has all that the rubric's calls need, those to fallbacks included.
    pub fn check(&self, rubric: &Rubric, policy: Policy) -> Result<(), String> {
        for name in rubric.every_judge() {
            let route = self.route(name, rubric.name(), 0, policy)?;
            judge::can_answer((name, route.judge.config.api), name, rubric)?;
            route.check()?;
            if let Some(fallback) = &route.judge.config.fallback {
                let route = self.route(fallback, rubric.name(), 0, policy)?;
                judge::can_answer((fallback, route.judge.config.api), name, rubric)?;
                route.check()?;
            }
            if rubric.jury().is_some_and(|jury| jury.wants_confidence_of(name))
                && !route.judge.config.gives_confidence()
            {
                route.warn_of_no_confidence();
            }
        }
        Ok(())
    }

    pub fn judge(&self, name: &str) -> Option<&Judge> {
        self.judges.get(name).map(|state| &state.judge)
    }

    /// Records nano-dollars that the route's budgets did not have to pay. The amount is negative
    /// when a jury cost more than it spared.
    pub fn saved(&self, route: &Route<'_>, by: SavedBy, nanos: i64) {
        self.store.savings.add(route.budgets.iter(), by, nanos);
    }

    /// Sleeps for `time`, or until [`Admission::close`] is called.
    pub async fn sleep(&self, time: Duration) {
        self.stop.run_until_cancelled(tokio::time::sleep(time)).await;
    }

    /// Brings `juror_judge_paused` up to date.
    pub fn show_pauses(&self) {
        self.judges.values().for_each(JudgeState::show_pause);
    }

    /// Admits, sends and settles one call, or says why it was not made. `read` parses the reply's
    /// text. The wait for admission ends if `unwanted` completes, but a call that is sent is never
    /// cancelled.
    pub async fn call<T>(
        &self,
        route: &Route<'_>,
        request: &Request,
        wait: Wait,
        read: impl FnOnce(&str) -> Result<T, Fault>,
        unwanted: impl Future<Output = ()>,
    ) -> Result<Called<T>, Denied> {
        route.check().map_err(Denied::NotConfigured)?;
        let admitted = tokio::select! {
            biased;
            () = self.stop.cancelled() => return Err(Denied::Stopping),
            () = unwanted => return Err(Denied::Stopping),
            admitted = self.admit(route, request, wait) => admitted,
        };
        // The call that paused the judge may still be settling, and has not yet shown the pause.
        if matches!(admitted, Err(Denied::Paused { .. })) {
            route.state.show_pause();
        }
        let admitted = admitted?;
        let sent = Instant::now();
        let Sent { mut called, was_accepted, slot: _slot } =
            self.send(route, request, admitted, read).await;
        // A rejection may be the sample's fault or the set-up's, and a probe may be needed to tell.
        if was_accepted {
            route.accepted(sent, false);
        } else {
            Box::pin(self.assign_blame(route, request, sent, &mut called)).await;
        }
        if !was_accepted || called.usage == Usage::default() || route.state.paused.get() > 0.0 {
            route.state.show_pause();
        }
        Ok(called)
    }
}
