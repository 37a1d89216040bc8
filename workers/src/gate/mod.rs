//! The one gate that every judge call passes: wait its turn, hold the worst case, call, settle.

mod admission;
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

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use juror_core::{Budget, Digest, Hasher, Rubric, Usage, Usd};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub use self::{
    admission::Wait,
    batches::BatchedCall,
    breaker::Paused,
    denied::{Denied, Redirect},
    pacing::SpendEstimate,
    settling::Unsettled,
};
use self::{
    breaker::Breaker,
    judge_state::{Claimant, JudgeState},
    pacing::BudgetPacer,
    probing::Probing,
    slots::Slots,
};
use crate::{
    config::{Config, prefetch},
    judge::{self, Fault, Judge, Request},
    metrics::Metrics,
    model::{Policy, SplitBudget},
    store::{CostKey, Rate, SavedBy, Store, StoreError},
};

/// Well below the prefetch, so that one tight budget leaves room for other rubrics' jobs.
const MOST_WAITERS: usize = 32;

pub struct Gate {
    judges: BTreeMap<String, JudgeState>,
    budgets: Vec<Budget>,
    split_budgets: Vec<SplitBudget>,
    paced: Vec<Arc<BudgetPacer>>,
    store: Store,
    /// Shadow calls have their own, so that a slow candidate takes none from live jobs.
    shadow_slots: Arc<Slots>,
    /// One for each delivery that waits here for holds to settle, or for another worker's call.
    waiter_permits: Arc<Semaphore>,
    metrics: Metrics,
    stop: CancellationToken,
}

/// A rubric's judge, with the budgets that its calls count against.
pub struct Route<'a> {
    pub judge: &'a Judge,
    line: Arc<CostKey>,
    pub policy: Policy,
    /// With one, no two processes pay for the verdict, and its hold is settled once that is stored.
    pub content_hash: Option<Digest>,
    state: &'a JudgeState,
    breaker: &'a Breaker,
    probing: Arc<Probing>,
    budgets: Arc<[Budget]>,
    pub tags: Arc<BTreeMap<String, String>>,
    /// Equal for calls that split budgets count under the same values. `None` if none counts it.
    pub payer: Option<Digest>,
}

/// A call that was made and settled.
pub struct Called<T> {
    pub answer: Result<T, Fault>,
    pub raw_reply: Option<String>,
    pub cost: Usd,
    pub usage: Usage,
    pub confidence: Option<f64>,
    /// The one that the reply names.
    pub model: Option<String>,
    /// Only for a verdict on a route with a content hash.
    pub unsettled: Option<Unsettled>,
}

impl Route<'_> {
    /// Without a key and a budget there is no call.
    pub fn check(&self) -> Result<(), String> {
        self.judge.ready()?;
        if self.budgets.is_empty() {
            let flag = if self.policy.is_queued() { "" } else { ", or pass --max-usd" };
            return Err(format!(
                "no budget covers the rubric `{}`; add `[[budgets]]` to juror.toml, with `name`, \
                 `usd` and `per`{flag}",
                self.line.rubric
            ));
        }
        Ok(())
    }

    /// Says so once for each judge.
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

impl Gate {
    /// Once `stop` is cancelled, no new call starts.
    pub fn new(
        config: &Config,
        judges: BTreeMap<String, Judge>,
        store: &Store,
        metrics: Metrics,
        stop: CancellationToken,
    ) -> Self {
        let empty = Self {
            judges: BTreeMap::new(),
            budgets: Vec::new(),
            split_budgets: Vec::new(),
            paced: Vec::new(),
            store: store.clone(),
            shadow_slots: Slots::new(config.concurrency.div_ceil(4).into(), 0).into(),
            waiter_permits: Semaphore::new(MOST_WAITERS).into(),
            metrics,
            stop: stop.clone(),
        };
        empty.renewed(config, judges, stop)
    }

    /// The gate for new settings. It shares its limits with this one, whose calls may be in flight.
    pub fn renewed(
        &self,
        config: &Config,
        judges: BTreeMap<String, Judge>,
        stop: CancellationToken,
    ) -> Self {
        // A quarter is left for jobs that need no call.
        let shared =
            (usize::from(prefetch(config.concurrency)) * 3 / 4 / judges.len().max(1)).max(1);
        let judges = judges.into_iter().map(|(name, judge)| {
            let (before, paused) = (self.judges.get(&name), self.metrics.judges.start(&name));
            (name, JudgeState::new(judge, before, [config.concurrency.into(), shared], paused))
        });
        let pacer = |budget: &Budget| {
            let before = self.paced.iter().find(|pacer| pacer.budget == *budget);
            before.cloned().unwrap_or_else(|| BudgetPacer::new(budget).into())
        };
        Self {
            judges: judges.collect(),
            budgets: config.budgets.clone(),
            split_budgets: config.split_budgets.clone(),
            paced: config.budgets.iter().filter(|budget| budget.pace).map(pacer).collect(),
            store: self.store.clone(),
            shadow_slots: self.shadow_slots.clone(),
            waiter_permits: self.waiter_permits.clone(),
            metrics: self.metrics.clone(),
            stop,
        }
    }

    /// Calls in flight finish, and no other starts. Jobs from the queue go back to it.
    pub fn close(&self) {
        self.stop.cancel();
    }

    pub fn closing(&self) -> &CancellationToken {
        &self.stop
    }

    /// Why each of these gives live jobs no verdicts.
    pub fn failing_judges(&self) -> BTreeMap<String, String> {
        self.judges.iter().filter_map(|(name, it)| Some((name.clone(), it.failure()?))).collect()
    }

    /// Takes a share of the fleet's rates, which must come before any call. A worker's budgets
    /// bind the whole fleet. Those of a passing command bind only itself.
    pub async fn join_fleet(&self, policy: Policy) -> Result<(), StoreError> {
        let rates = self.judges.iter().map(|(name, JudgeState { judge, .. })| {
            let (requests, tokens) =
                (judge.config.requests_per_minute, judge.config.tokens_per_minute);
            (name.as_str(), Rate { requests, tokens })
        });
        match policy.is_queued() {
            true => {
                self.store.members.join(&self.budgets, &self.split_budgets, &rates.collect()).await
            }
            false => self.store.members.join(&[], &[], &rates.collect()).await,
        }
    }

    /// The way to a judge, for calls that budgets count under this rubric.
    pub fn route(
        &self,
        name: &str,
        rubric: &str,
        version: u32,
        policy: Policy,
    ) -> Result<Route<'_>, String> {
        self.route_for(name, (rubric, version), policy, Arc::default())
    }

    /// The same for a job with these tags.
    pub fn route_for(
        &self,
        name: &str,
        (rubric, version): (&str, u32),
        policy: Policy,
        tags: Arc<BTreeMap<String, String>>,
    ) -> Result<Route<'_>, String> {
        let lane = policy.lane;
        let state = self.judges.get(name).ok_or_else(|| judge::missing(rubric, name))?;
        let applies = |budget: &&Budget| budget.scope.covers(rubric, name, lane);
        let split = self.split_budgets.iter().filter(|split| applies(&&split.budget));
        let split: Vec<_> = split.map(|split| split.for_tags(&tags)).collect();
        let payer = (!split.is_empty()).then(|| {
            split.iter().fold(Hasher::new("payer"), |all, it| all.part(&it.name)).finish()
        });
        let budgets = self.budgets.iter().filter(applies).cloned().chain(split).collect();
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
        })
    }

    /// Whether the config has all that the rubric's calls need, those to fallbacks included.
    pub fn check(&self, rubric: &Rubric, policy: Policy) -> Result<(), String> {
        for name in rubric.judges() {
            let route = self.route(name, rubric.name(), 0, policy)?;
            route.check()?;
            if let Some(fallback) = &route.judge.config.fallback {
                self.route(fallback, rubric.name(), 0, policy)?.check()?;
            }
            if rubric.jury().is_some_and(|jury| jury.wants_confidence_of(name))
                && !route.judge.config.has_logprobs()
            {
                route.warn_of_no_confidence();
            }
        }
        Ok(())
    }

    pub fn judge(&self, name: &str) -> Option<&Judge> {
        self.judges.get(name).map(|state| &state.judge)
    }

    /// Notes what the route's budgets did not have to pay. It may be below zero.
    pub fn saved(&self, route: &Route<'_>, by: SavedBy, nanos: i64) {
        self.store.savings.add(route.budgets.iter(), by, nanos);
    }

    /// Ends early when the gate closes.
    pub async fn sleep(&self, time: Duration) {
        self.stop.run_until_cancelled(tokio::time::sleep(time)).await;
    }

    /// Brings `juror_judge_paused` up to date.
    pub fn show_pauses(&self) {
        self.judges.values().for_each(JudgeState::show_pause);
    }

    /// Makes one call, or says why not. It gives up its wait once `unwanted` is ready.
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
            admitted = self.admit(route, request, wait) => admitted?,
        };
        let sent = Instant::now();
        let (mut called, was_accepted, _slot) = self.send(route, request, admitted, read).await;
        if was_accepted {
            route.accepted(sent, false);
        } else {
            Box::pin(self.place_blame(route, request, sent, &mut called)).await;
        }
        if !was_accepted || called.usage == Usage::default() || route.state.paused.get() > 0.0 {
            route.state.show_pause();
        }
        Ok(called)
    }
}
