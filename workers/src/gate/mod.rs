//! The one gate that every judge call passes: pace, hold the worst case, call, settle.

mod breaker;
mod pace;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use jiff::Timestamp;
use juror_core::{Amount, Budget, Fit, Lane, Rubric, Usage, Usd, Verdict, VerdictSchema};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

pub use self::breaker::Paused;
use self::{
    breaker::{Breaker, Health, Pass},
    pace::Pace,
};
use crate::{
    config::Config,
    judge::{self, Billed, Fault, Judge, Reply, Request},
    metrics::Metrics,
    store::{Charge, Claim, Hold, Ledger, NoRoom, StoreError},
};

/// How often a waiting call looks for holds that other processes have settled.
const LEDGER_POLL: Duration = Duration::from_millis(250);

pub struct Gate {
    stations: BTreeMap<String, Station>,
    budgets: Vec<Budget>,
    ledger: Ledger,
    /// One for each call in flight.
    slots: Semaphore,
    metrics: Metrics,
    stop: CancellationToken,
}

/// A judge, and what decides when it may be called.
struct Station {
    judge: Judge,
    breaker: Breaker,
    pace: Pace,
    /// Calls go through the breaker and the pace one at a time, in order of arrival.
    turn: Mutex<()>,
    /// Whether the ledger refused the last claim.
    short_of_budget: AtomicBool,
}

/// A rubric's judge, with the budgets that its calls count against.
pub struct Route<'a> {
    pub judge: &'a Judge,
    pub verdict: &'a VerdictSchema,
    station: &'a Station,
    budgets: Arc<[Budget]>,
}

/// A call that was made and settled.
pub struct Called {
    pub verdict: Result<Verdict, Fault>,
    pub raw_reply: Option<String>,
    pub cost: Usd,
    pub usage: Usage,
}

/// Why no call was made.
#[derive(Debug, thiserror::Error)]
pub enum Denied {
    #[error("{}", no_room(.budget, *.fit, .worst_case))]
    NoBudget { budget: Box<Budget>, fit: Fit, worst_case: Amount, resets_at: Option<Timestamp> },
    #[error("the judge `{judge}` is halted: {reason}; then run `juror judge resume {judge}`")]
    Halted { judge: Arc<str>, reason: String },
    #[error("the judge `{judge}` is paused: {}", .paused.reason)]
    Paused { judge: Arc<str>, paused: Paused },
    #[error("the judge's rate limits leave no room yet")]
    Busy,
    #[error("it was asked to stop")]
    Stopping,
    #[error(transparent)]
    Store(#[from] StoreError),
}

struct Admitted<'a> {
    hold: Hold,
    worst_case: Amount,
    /// Prices can change with the time, so the hold and the settlement use one moment.
    priced_at: Timestamp,
    pass: Pass<'a>,
    slot: SemaphorePermit<'a>,
}

impl Gate {
    /// Once `stop` is cancelled, no new call starts.
    pub fn new(
        config: &Config,
        judges: BTreeMap<String, Judge>,
        ledger: Ledger,
        metrics: Metrics,
        stop: CancellationToken,
    ) -> Self {
        let stations = judges.into_iter().map(|(name, judge)| {
            let station = Station {
                breaker: Breaker::new(&name, metrics.judge(&name)),
                pace: Pace::new(judge.config.requests_per_minute, judge.config.tokens_per_minute),
                turn: Mutex::new(()),
                short_of_budget: AtomicBool::new(true),
                judge,
            };
            (name, station)
        });
        Self {
            stations: stations.collect(),
            budgets: config.budgets.clone(),
            ledger,
            slots: Semaphore::new(config.concurrency.into()),
            metrics,
            stop,
        }
    }

    /// `None` for a rubric that needs no model. Without a judge, a key and a budget there is no
    /// route, and so no call.
    pub fn route<'a>(
        &'a self,
        rubric: &'a Rubric,
        lane: Lane,
    ) -> Result<Option<Route<'a>>, String> {
        let Some((name, verdict)) = rubric.judge() else { return Ok(None) };
        let station = self.stations.get(name).ok_or_else(|| judge::missing(rubric.name(), name))?;
        station.judge.ready()?;
        let applies = |budget: &&Budget| budget.scope.covers(rubric.name(), name, lane);
        let budgets: Arc<[_]> = self.budgets.iter().filter(applies).cloned().collect();
        if budgets.is_empty() {
            let flag = if lane == Lane::Offline { ", or pass --max-usd" } else { "" };
            return Err(format!(
                "no budget covers the rubric `{}`; add `[[budgets]]` to juror.toml, with `name`, \
                 `usd` and `per`{flag}",
                rubric.name()
            ));
        }
        Ok(Some(Route { judge: &station.judge, verdict, station, budgets }))
    }

    /// Makes one call, or none if its turn does not come within `patience`.
    pub async fn call(
        &self,
        route: &Route<'_>,
        request: &Request,
        patience: Duration,
    ) -> Result<Called, Denied> {
        let Admitted { mut hold, worst_case, priced_at, pass, slot } = tokio::select! {
            biased;
            () = self.stop.cancelled() => return Err(Denied::Stopping),
            admitted = tokio::time::timeout(patience, self.admit(route, request)) => {
                admitted.map_err(|_| Denied::Busy)??
            }
        };
        let (judge, started) = (route.judge, Instant::now());
        let reply = judge.call(request, &mut hold).await;
        pass.report(health(&reply), Instant::now());
        if let Err(Fault::RateLimited { retry_after: Some(wait), .. }) = reply.text {
            route.station.pace.hold_off(wait);
        }

        let (charge, usage) = match reply.billed {
            Billed::Reported(usage) => (Charge::Known(judge.cost(&usage, priced_at)), usage),
            Billed::Nothing => (Charge::Known(Amount::default()), Usage::default()),
            Billed::Unknown => (Charge::Presumed, Usage::default()),
        };
        let charged = if let Charge::Known(amount) = charge { amount } else { worst_case };
        let verdict = reply.text.and_then(|text| self.validate(route, &text));
        self.metrics.judge_call(&judge.name, verdict.as_ref().err(), started.elapsed());

        // A halt must be in the ledger before another call takes this one's slot.
        let halt = self.overrun(route, charged, worst_case);
        let _slot = halt.is_some().then_some(slot);
        if let Err(error) = hold.settle(charge, halt).await {
            tracing::warn!("a call is not settled, and will count at its worst case: {error}");
        }
        Ok(Called { verdict, raw_reply: reply.raw, cost: charged.usd, usage })
    }

    /// Waits for the pace, for a slot, and for calls in flight to settle if only they are in the way.
    async fn admit<'a>(
        &'a self,
        route: &Route<'a>,
        request: &Request,
    ) -> Result<Admitted<'a>, Denied> {
        loop {
            let mut settlements = self.ledger.settlements();
            match self.try_admit(route, request).await {
                Err(Denied::NoBudget { fit: Fit::AfterSettling, .. }) => {
                    let _ = tokio::time::timeout(LEDGER_POLL, settlements.changed()).await;
                }
                decided => return decided,
            }
        }
    }

    async fn try_admit<'a>(
        &'a self,
        route: &Route<'a>,
        request: &Request,
    ) -> Result<Admitted<'a>, Denied> {
        let Station { judge, breaker, pace, turn, short_of_budget } = route.station;
        let claim = |at| Claim {
            judge: judge.name.clone(),
            budgets: route.budgets.clone(),
            worst_case: judge.worst_case(request, at),
            timeout: judge.timeout(),
        };
        let paused = |paused| Denied::Paused { judge: judge.name.clone(), paused };

        let turn = turn.lock().await;
        // The pace gives no refunds, so a call that would be refused must not use it up.
        if pace.is_limited() {
            breaker.admit(Instant::now()).map_err(paused)?;
            if short_of_budget.load(Ordering::Relaxed) {
                let claim = claim(Timestamp::now());
                self.ledger.would_hold(&claim).await?.map_err(|no_room| denied(no_room, &claim))?;
            }
        }
        pace.wait(request.likely_tokens).await;
        let slot = self.slots.acquire().await.map_err(|_| Denied::Stopping)?;
        let pass = breaker.admit(Instant::now()).map_err(paused)?;
        drop(turn);

        let priced_at = Timestamp::now();
        let claim = claim(priced_at);
        let hold = self.ledger.hold(&claim).await?;
        short_of_budget.store(hold.is_err(), Ordering::Relaxed);
        let hold = hold.map_err(|no_room| denied(no_room, &claim))?;
        Ok(Admitted { hold, worst_case: claim.worst_case, priced_at, pass, slot })
    }

    fn validate(&self, route: &Route<'_>, text: &str) -> Result<Verdict, Fault> {
        let (verdict, fenced) =
            route.verdict.read(text).map_err(|invalid| Fault::Malformed(invalid.to_string()))?;
        if fenced {
            self.metrics.fenced_verdict(&route.judge.name);
        }
        Ok(verdict)
    }

    /// Why the judge must halt, if a call took more than its hold in a unit that is capped.
    fn overrun(&self, route: &Route<'_>, charged: Amount, held: Amount) -> Option<String> {
        let tokens_are_capped = route.budgets.iter().any(|budget| budget.cap.tokens.is_some());
        if charged.usd <= held.usd && (charged.tokens <= held.tokens || !tokens_are_capped) {
            return None;
        }
        let reason = format!(
            "a call took {} and {} tokens, where {} and {} tokens were held; check its \
             `output_cap_field`, or raise its `input_overhead_tokens` or `output_overhead_tokens`",
            charged.usd, charged.tokens, held.usd, held.tokens
        );
        self.metrics.overrun(&route.judge.name);
        Some(reason)
    }
}

fn health(reply: &Reply) -> Health {
    match (&reply.text, reply.billed) {
        (Err(Fault::Blocked(reason)), _) => Health::Blocked(reason.clone()),
        (_, Billed::Reported(_)) => Health::Good,
        (Ok(_), _) => Health::Unmetered,
        (Err(fault), Billed::Unknown) => {
            Health::Failing { reason: fault.to_string(), charged: true }
        }
        (Err(fault @ Fault::Unavailable { .. }), _) => {
            Health::Failing { reason: fault.to_string(), charged: false }
        }
        (Err(_), Billed::Nothing) => Health::Unknown,
    }
}

fn denied(no_room: NoRoom, claim: &Claim) -> Denied {
    match no_room {
        NoRoom::Halted(reason) => Denied::Halted { judge: claim.judge.clone(), reason },
        NoRoom::Budget { budget, fit, resets_at } => {
            Denied::NoBudget { budget: budget.into(), fit, worst_case: claim.worst_case, resets_at }
        }
    }
}

fn no_room(budget: &Budget, fit: Fit, worst_case: &Amount) -> String {
    let state = if fit == Fit::Never { "is too small" } else { "has too little left" };
    format!(
        "the budget `{}` ({}) {state} for a call that could take {} and {} tokens",
        budget.name, budget.cap, worst_case.usd, worst_case.tokens
    )
}
