//! The one gate that every judge call passes: pace, hold the worst case, call, settle.

mod admission;
mod backlog;
mod breaker;
mod denied;
mod pace;
mod pacing;

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use juror_core::{Amount, Budget, Lane, Rubric, Usage, Usd};
use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;

use self::{
    admission::Admitted,
    backlog::Backlog,
    breaker::{Breaker, Health},
    pace::Pace,
    pacing::Paced,
};
pub use self::{breaker::Paused, denied::Denied, pacing::Bid};
use crate::{
    config::Config,
    judge::{self, Billed, Fault, Judge, Reply, Request},
    metrics::Metrics,
    store::{Brake, Charge, Hold, Ledger, Line, Members, Rate, Store, StoreError},
};

/// How long a 429 without a `Retry-After` keeps the fleet from the judge.
const THROTTLE: Duration = Duration::from_secs(1);
/// Well below the prefetch, so that one tight budget leaves room for other rubrics' jobs.
const SEATS: usize = 32;

pub struct Gate {
    /// Whether all its calls leave the last of a shared budget to live traffic, as shadow calls do.
    pub gives_way: bool,
    stations: BTreeMap<String, Station>,
    budgets: Vec<Budget>,
    paced: Vec<Paced>,
    ledger: Ledger,
    members: Members,
    /// One for each call in flight.
    slots: Semaphore,
    /// Shadow calls have their own, so that a slow candidate takes none from live jobs.
    shadow_slots: Semaphore,
    /// One for each delivery that waits here for holds to settle.
    seats: Semaphore,
    metrics: Metrics,
    stop: CancellationToken,
}

/// A judge, and what decides when it may be called.
struct Station {
    judge: Judge,
    breaker: Breaker,
    /// A candidate that fails must not pause the judge for live jobs.
    shadow_breaker: Breaker,
    backlog: Backlog,
    /// Calls go through the breaker and the pace one at a time, in order of arrival.
    pace: Mutex<Pace>,
    /// The rubrics and lanes whose last claim the ledger granted.
    granted: std::sync::Mutex<HashSet<(String, Lane)>>,
}

/// A rubric's judge, with the budgets that its calls count against.
pub struct Route<'a> {
    pub judge: &'a Judge,
    line: Arc<Line>,
    lane: Lane,
    gives_way: bool,
    station: &'a Station,
    breaker: &'a Breaker,
    budgets: Arc<[Budget]>,
}

/// A call that was made and settled.
pub struct Called<T> {
    pub answer: Result<T, Fault>,
    pub raw_reply: Option<String>,
    pub cost: Usd,
    pub usage: Usage,
}

impl Route<'_> {
    /// Without a key and a budget there is no call.
    pub fn check(&self) -> Result<(), String> {
        self.judge.ready()?;
        if self.budgets.is_empty() {
            let flag = if self.lane == Lane::Offline { ", or pass --max-usd" } else { "" };
            return Err(format!(
                "no budget covers the rubric `{}`; add `[[budgets]]` to juror.toml, with `name`, \
                 `usd` and `per`{flag}",
                self.line.rubric
            ));
        }
        Ok(())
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
        let stations = judges.into_iter().map(|(name, judge)| {
            let station = Station {
                breaker: Breaker::new(&name, Some(metrics.judges.start(&name))),
                shadow_breaker: Breaker::new(&format!("{name}, in shadow"), None),
                backlog: Backlog::default(),
                pace: Mutex::default(),
                granted: Default::default(),
                judge,
            };
            (name, station)
        });
        Self {
            gives_way: false,
            stations: stations.collect(),
            budgets: config.budgets.clone(),
            paced: config.budgets.iter().filter(|budget| budget.pace).map(Paced::new).collect(),
            ledger: store.ledger.clone(),
            members: store.members.clone(),
            slots: Semaphore::new(config.concurrency.into()),
            shadow_slots: Semaphore::new(config.concurrency.div_ceil(4).into()),
            seats: Semaphore::new(SEATS),
            metrics,
            stop,
        }
    }

    /// Takes a share of the fleet's rates, which must come before any call. A worker's budgets
    /// bind the whole fleet. Those of a passing command bind only itself.
    pub async fn join_fleet(&self, lane: Lane) -> Result<(), StoreError> {
        let rates = self.stations.iter().map(|(name, Station { judge, .. })| {
            let (requests, tokens) =
                (judge.config.requests_per_minute, judge.config.tokens_per_minute);
            (name.as_str(), Rate { requests, tokens })
        });
        let budgets = if lane == Lane::Live { &self.budgets[..] } else { &[] };
        self.members.join(budgets, &rates.collect()).await
    }

    /// The way to a judge, for calls that budgets count under this rubric.
    pub fn route(
        &self,
        name: &str,
        rubric: &str,
        version: u32,
        lane: Lane,
    ) -> Result<Route<'_>, String> {
        let station = self.stations.get(name).ok_or_else(|| judge::missing(rubric, name))?;
        let applies = |budget: &&Budget| budget.scope.covers(rubric, name, lane);
        let budgets = self.budgets.iter().filter(applies).cloned().collect();
        let model = station.judge.config.model.clone();
        Ok(Route {
            judge: &station.judge,
            line: Line { rubric: rubric.to_owned(), version, model }.into(),
            lane,
            gives_way: self.gives_way || lane == Lane::Shadow,
            station,
            breaker: if lane == Lane::Shadow { &station.shadow_breaker } else { &station.breaker },
            budgets,
        })
    }

    /// Whether the config has all that the rubric's calls need.
    pub fn check(&self, rubric: &Rubric, lane: Lane) -> Result<(), String> {
        rubric.judges().try_for_each(|judge| self.route(judge, rubric.name(), 0, lane)?.check())
    }

    /// Makes one call, or says why not. It gives up its wait once `unwanted` is ready.
    pub async fn call<T>(
        &self,
        route: &Route<'_>,
        request: &Request,
        read: impl FnOnce(&str) -> Result<T, Fault>,
        unwanted: impl Future<Output = ()>,
    ) -> Result<Called<T>, Denied> {
        route.check().map_err(Denied::NotConfigured)?;
        let Admitted { mut hold, worst_case, priced_at, pass, slot } = tokio::select! {
            biased;
            () = self.stop.cancelled() => return Err(Denied::Stopping),
            () = unwanted => return Err(Denied::Stopping),
            admitted = self.admit(route, request) => admitted?,
        };
        let (judge, started) = (route.judge, Instant::now());
        let reply = judge.call(request, &mut hold).await;
        pass.report(health(&reply), Instant::now());
        let throttle = match reply.text {
            Err(Fault::RateLimited { retry_after, .. }) => Some(retry_after.unwrap_or(THROTTLE)),
            _ => None,
        };

        let (charge, usage) = match reply.billed {
            Billed::Reported(usage) => (Charge::Known(judge.cost(&usage, priced_at)), usage),
            Billed::Nothing => (Charge::Known(Amount::default()), Usage::default()),
            Billed::Unknown => (Charge::Presumed, Usage::default()),
        };
        let charged = if let Charge::Known(amount) = charge { amount } else { worst_case };
        let answer = reply.text.and_then(|text| read(&text));
        let Line { rubric, version, model } = &*route.line;
        self.metrics.judges.spent(
            [rubric, &version.to_string(), model],
            route.lane,
            charged.usd.into(),
            usage,
        );
        self.metrics.judges.called(&judge.name, answer.as_ref().err(), started.elapsed());

        // A brake must be in the ledger before another call takes this one's slot.
        let halt = self.overrun(route, &hold, charged, worst_case);
        let brake = halt.map(Brake::Halt).or(throttle.map(Brake::Throttle));
        let _slot = brake.is_some().then_some(slot);
        if let Err(error) = hold.settle(charge, brake).await {
            tracing::warn!("a call counts at its worst case until it can be settled: {error}");
        }
        Ok(Called { answer, raw_reply: reply.raw, cost: charged.usd, usage })
    }

    /// Why the judge must halt, if a call took more than its hold in a unit that is capped.
    fn overrun(
        &self,
        route: &Route<'_>,
        hold: &Hold,
        charged: Amount,
        held: Amount,
    ) -> Option<String> {
        if charged.usd <= held.usd && (charged.tokens <= held.tokens || !hold.caps_tokens()) {
            return None;
        }
        let reason = format!(
            "a call took {} and {} tokens, where {} and {} tokens were held; check its \
             `output_cap_field`, or raise its `input_overhead_tokens` or `output_overhead_tokens`",
            charged.usd, charged.tokens, held.usd, held.tokens
        );
        self.metrics.judges.overrun(&route.judge.name);
        Some(reason)
    }
}

fn health(reply: &Reply) -> Health {
    match (&reply.text, reply.billed) {
        (Err(Fault::Blocked(reason)), _) => {
            Health::Blocked { reason: reason.clone(), certain: true }
        }
        (Err(Fault::Forbidden(reason)), _) => {
            Health::Blocked { reason: reason.clone(), certain: false }
        }
        (_, Billed::Reported(_)) => Health::Good,
        (Ok(_), _) => Health::Unmetered,
        (Err(fault), Billed::Unknown) => {
            Health::Failing { reason: fault.to_string(), charged: true }
        }
        // A 429 that says when to come back is no sign of trouble.
        (
            Err(fault @ (Fault::Unavailable { .. } | Fault::RateLimited { retry_after: None, .. })),
            _,
        ) => Health::Failing { reason: fault.to_string(), charged: false },
        (Err(_), Billed::Nothing) => Health::Unknown,
    }
}
