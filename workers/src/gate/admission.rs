//! All that a call waits for before it may start: a slot, the rate limit and a hold.

use std::{
    collections::HashSet,
    sync::MutexGuard,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use juror_core::{Amount, Digest, Fit, Lane};
use tokio::time::timeout;

use super::{
    Claimant, Denied, Gate, Paused, Redirect, Route, breaker::Pass, judge_state::Limits,
    rate_limiter, slots::Slot,
};
use crate::{
    judge::Request,
    store::{Claim, Hold, NoRoom},
};

/// How often a waiting call looks for holds that other processes have settled.
const LEDGER_POLL: Duration = Duration::from_millis(250);
/// How long a delivery waits for other calls' holds to settle, before it waits in the broker.
const SETTLING_PATIENCE: Duration = Duration::from_secs(2);
/// How often a call looks whether another process has had the answer to it.
const TWIN_POLL: Duration = Duration::from_millis(100);
/// How long a delivery waits for its turn, well within the broker's time-out for an ack.
const TURN_PATIENCE: Duration = Duration::from_secs(120);
const MOST_CLAIMANTS: usize = 50_000;

/// How a call waits for one of its judge's slots.
#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    /// Its job came from a queue that other judges' jobs wait in.
    Briefly,
    Patiently,
    /// It goes in the slot of the call that was rejected, and during a pause too.
    Probe,
}

pub(super) struct Admitted<'a> {
    pub(super) hold: Hold,
    pub(super) worst_case: Amount,
    /// Prices can change with the time, so the hold and the settlement use one moment.
    pub(super) priced_at: Timestamp,
    pub(super) pass: Pass<'a>,
    pub(super) slot: Option<Slot<'a>>,
}

impl Gate {
    /// A call that only open holds keep out waits for them to settle.
    pub(super) async fn admit<'a>(
        &'a self,
        route: &Route<'a>,
        request: &Request,
        wait: Wait,
    ) -> Result<Admitted<'a>, Denied> {
        let mut waiting = None;
        loop {
            let mut settlements = self.store.ledger.settlements();
            let denied = match self.try_admit(route, request, wait).await {
                Err(denied @ Denied::NoBudget { fit: Fit::AfterSettling, .. }) => denied,
                Err(Denied::NoBudget { budget, fit, worst_case, resets_in })
                    if route.policy.lane == Lane::Live && route.policy.is_queued() =>
                {
                    self.metrics.judges.refused(&budget.name);
                    self.metrics.activity.refused(&budget.name, worst_case);
                    return Err(Denied::NoBudget { budget, fit, worst_case, resets_in });
                }
                Err(Denied::AskedElsewhere) => {
                    return Err(Box::pin(self.wait_for_twin(route, route.content_hash)).await);
                }
                decided => return decided,
            };
            if route.policy.is_best_effort {
                return Err(denied);
            }
            if route.policy.is_queued() {
                let (since, permit) = waiting
                    .get_or_insert_with(|| (Instant::now(), self.waiter_permits.try_acquire()));
                if permit.is_err() || since.elapsed() >= SETTLING_PATIENCE {
                    return Err(denied);
                }
            }
            let _ = timeout(LEDGER_POLL, settlements.changed()).await;
        }
    }

    /// Waits while another process asks the same. It has no slot meanwhile, so other calls go on.
    pub(super) async fn wait_for_twin(
        &self,
        route: &Route<'_>,
        content_hash: Option<Digest>,
    ) -> Denied {
        let (since, permit) = (Instant::now(), self.waiter_permits.try_acquire());
        while let Some(content_hash) = content_hash {
            match self.store.ledger.is_asked_elsewhere(content_hash).await {
                Err(error) => return error.into(),
                Ok(false) => break,
                Ok(true)
                    if route.policy.is_queued()
                        && (permit.is_err() || since.elapsed() >= SETTLING_PATIENCE) =>
                {
                    return Denied::AskedElsewhere;
                }
                Ok(true) => tokio::time::sleep(TWIN_POLL).await,
            }
        }
        Denied::Redirected(Redirect::Cache)
    }

    async fn try_admit<'a>(
        &'a self,
        route: &Route<'a>,
        request: &Request,
        wait: Wait,
    ) -> Result<Admitted<'a>, Denied> {
        let Limits { backlog, limiter, slots, payers } = &*route.state.limits;
        let (judge, breaker) = (route.judge, route.breaker);
        let is_probe = wait == Wait::Probe;
        let busy = |_| Denied::Busy(Duration::ZERO);
        let patience = if route.policy.is_queued() { TURN_PATIENCE } else { Duration::MAX };
        let mut slot = None;
        if route.policy.is_best_effort && !is_probe {
            slot = timeout(patience, self.shadow_slots.take()).await.map_err(busy)?;
            if !backlog.is_empty() {
                return Err(Denied::Busy(Duration::ZERO));
            }
        }
        let share = || self.store.members.share(&judge.name);
        let cost = rate_limiter::time_for(share(), request.likely_tokens);
        let mut place = None;
        if route.policy.is_queued() && !cost.is_zero() && !is_probe {
            self.foresee_refusal(route, request).await?;
            place = Some(backlog.join(route.payer, cost, Instant::now()).map_err(Denied::Busy)?);
        }
        let crowded = || Denied::Crowded(judge.name.clone());
        let payer = route.payer.filter(|_| route.policy.is_queued() && !is_probe);
        let slot = match (slot, wait, payer) {
            (None, _, Some(payer)) => {
                let taking = slots.take_in_turn(payers.join(payer), wait == Wait::Briefly);
                Some(timeout(patience, taking).await.map_err(busy)?.ok_or_else(crowded)?)
            }
            (None, Wait::Briefly, _) => Some(slots.take_soon().await.ok_or_else(crowded)?),
            (None, Wait::Patiently, _) => timeout(patience, slots.take()).await.map_err(busy)?,
            (slot, ..) => slot,
        };

        let mut turn = None;
        if !cost.is_zero() {
            // Patience ends with the turn: giving up later would waste the rate that was taken.
            let limiter = turn.insert(timeout(patience, limiter.lock()).await.map_err(busy)?);
            if !is_probe {
                self.foresee_refusal(route, request).await?;
            }
            limiter.wait(share(), request.likely_tokens).await;
        }
        let (now, paused) = (Instant::now(), |paused| route.paused(paused));
        let pass = breaker.admit(now).map_err(paused)?;
        if !is_probe {
            route.probing.rejections().admit(now).map_err(paused)?;
        }
        drop((turn, place));

        let priced_at = Timestamp::now();
        let claim = Claim {
            content_hash: route.content_hash.filter(|_| !is_probe),
            ..route.claim(request, priced_at)
        };
        let hold = self.store.ledger.hold(&claim).await?;
        if !cost.is_zero() {
            route.note_claim(matches!(hold, Ok(_) | Err(NoRoom::AskedElsewhere)));
        }
        let hold = hold.map_err(|no_room| Denied::by_ledger(no_room, &claim))?;
        Ok(Admitted { hold, worst_case: claim.worst_case, priced_at, pass, slot })
    }

    /// A rate limit gives no refunds, so a call that would be refused must not use it up.
    async fn foresee_refusal(&self, route: &Route<'_>, request: &Request) -> Result<(), Denied> {
        let (now, paused) = (Instant::now(), |paused| route.paused(paused));
        route.breaker.admit(now).map_err(paused)?;
        route.probing.rejections().check(now).map_err(paused)?;
        if !route.granted().contains(&route.key()) {
            let claim = route.claim(request, Timestamp::now());
            let answer = self.store.ledger.would_hold(&claim).await?;
            answer.map_err(|no_room| Denied::by_ledger(no_room, &claim))?;
        }
        Ok(())
    }
}

impl Route<'_> {
    fn granted(&self) -> MutexGuard<'_, HashSet<Claimant>> {
        self.state.granted.lock().expect("no holder panics")
    }

    /// Forgetting a grant costs one enquiry, and a tag may have any number of values.
    fn note_claim(&self, was_granted: bool) {
        let mut granted = self.granted();
        if granted.len() >= MOST_CLAIMANTS {
            granted.clear();
        }
        if was_granted {
            granted.insert(self.key())
        } else {
            granted.remove(&self.key())
        };
    }

    fn key(&self) -> Claimant {
        (self.line.rubric.clone(), self.policy.lane, self.payer)
    }

    pub(super) fn claim(&self, request: &Request, priced_at: Timestamp) -> Claim {
        Claim {
            judge: self.judge.name.clone(),
            lane: self.policy.lane,
            line: self.line.clone(),
            budgets: self.budgets.clone(),
            tags: self.tags.clone(),
            worst_case: self.judge.worst_case(request, priced_at),
            timeout: self.judge.timeout(),
            priority: self.policy.priority,
            is_batched: false,
            content_hash: None,
        }
    }

    fn paused(&self, paused: Paused) -> Denied {
        Denied::Paused { judge: self.judge.name.clone(), paused }
    }
}
