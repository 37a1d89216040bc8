//! What a call waits for before it may start: a slot, the rate limit and a hold.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use juror_core::{Amount, Digest, Fit, Lane};
use juror_store::{Claim, Hold};
use parking_lot::MutexGuard;
use tokio::time::timeout;

use super::{
    Admission, Claimant, Denied, Paused, Redirect, Route, Wait, breaker::Pass, judge_state::Limits,
    rate_limiter, slots::Slot,
};
use crate::judge::Request;

/// How often a waiting call looks for holds that other processes have settled.
const LEDGER_POLL: Duration = Duration::from_millis(250);
/// How long a delivery waits for other calls' holds to settle, before it waits in the broker.
const SETTLING_PATIENCE: Duration = Duration::from_secs(2);
/// How often a call checks whether another process has finished asking for the same verdict.
const OTHER_PROCESS_POLL: Duration = Duration::from_millis(100);
/// The most claimants that are remembered for one judge.
const MOST_CLAIMANTS: usize = 50_000;

/// Everything that a call needs in order to be sent.
pub(super) struct Admitted<'a> {
    pub(super) hold: Hold,
    pub(super) worst_case: Amount,
    /// When the call was priced. Prices can change with the time, so the hold and the settlement
    /// both use this moment.
    pub(super) priced_at: Timestamp,
    pub(super) pass: Pass<'a>,
    pub(super) slot: Option<Slot<'a>>,
}

impl Admission {
    /// Waits until a call may start. If only open holds keep it out of a budget, it tries again as
    /// they settle, since they usually settle for less.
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
                Err(Denied::AskedElsewhere) => {
                    return Err(
                        Box::pin(self.wait_for_other_process(route, route.content_hash)).await
                    );
                }
                decided => return decided.inspect_err(|denied| self.report_refusal(route, denied)),
            };
            // A shadow job never waits for holds, a queued job waits briefly, and a file's job
            // waits on.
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

    /// Reports to the metric and the alarm if `denied` means that a budget has too little left for
    /// live traffic. Ordinary and batched calls both pass their denials here.
    pub(super) fn report_refusal(&self, route: &Route<'_>, denied: &Denied) {
        // A call that only waits for open holds to settle is not refused yet.
        if let Denied::NoBudget { budget, fit, worst_case, .. } = denied
            && *fit != Fit::AfterSettling
            && route.policy.lane == Lane::Live
            && route.policy.is_queued()
        {
            self.metrics.budget_refused(&budget.name, *worst_case);
        }
    }

    /// Waits while another process asks for the same verdict, and then redirects the job to the
    /// cache. The job has no slot meanwhile, so other calls go on.
    pub(super) async fn wait_for_other_process(
        &self,
        route: &Route<'_>,
        content_hash: Option<Digest>,
    ) -> Denied {
        let since = Instant::now();
        let permit = self.waiter_permits.try_acquire();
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
                Ok(true) => tokio::time::sleep(OTHER_PROCESS_POLL).await,
            }
        }
        Denied::Redirected(Redirect::Cache)
    }

    /// Makes one attempt at admission. The hold comes last, so that no money is held during a wait.
    async fn try_admit<'a>(
        &'a self,
        route: &Route<'a>,
        request: &Request,
        wait: Wait,
    ) -> Result<Admitted<'a>, Denied> {
        let Limits { backlog, limiter, slots } = &*route.state.limits;
        let is_probe = wait.is_probe;
        // A shadow call takes a slot of its own, and yields to any call that waits for the rate
        // limit.
        let mut slot = None;
        if route.policy.is_best_effort && !is_probe {
            slot = wait.in_time(self.shadow_slots.take(wait.caller)).await?.ok();
            if !backlog.is_empty() {
                return Err(Denied::Busy(Duration::ZERO));
            }
        }
        // A queued job joins the backlog, which sends it away if the wait for the rate limit is
        // long.
        let share = || self.store.members.share(&route.judge.name);
        let cost = rate_limiter::time_for(share(), request.likely_tokens);
        let mut reservation = None;
        if route.policy.is_queued() && !cost.is_zero() && !is_probe {
            self.foresee_refusal(route, request).await?;
            reservation =
                Some(backlog.join(route.payer, cost, Instant::now()).map_err(Denied::Busy)?);
        }
        // Take one of the judge's slots. A probe uses the slot of the call that was rejected.
        if slot.is_none() && !is_probe {
            let taken = wait.in_time(slots.take(wait.caller)).await?;
            slot = Some(taken.map_err(|crowded| wait.sent_away(route, crowded))?);
        }

        // Wait for the rate limit, one call at a time.
        let mut lead = None;
        let mut limiter_guard = None;
        if !cost.is_zero() {
            if let Some(slot) = &slot {
                lead = Some(wait.in_time(slot.position.lead_at_rate_limit()).await?);
            }
            // Once the call has the limiter it no longer gives up, which would waste the rate it
            // took.
            let limiter = limiter_guard.insert(wait.in_time(limiter.lock()).await?);
            if !is_probe {
                self.foresee_refusal(route, request).await?;
            }
            limiter.wait(share(), request.likely_tokens).await;
        }
        // Check for a pause last, since one may have begun during the waits.
        let now = Instant::now();
        let paused = |paused| route.paused(paused);
        let pass = route.breaker.admit(now).map_err(paused)?;
        if !is_probe {
            route.probing.rejections().admit(now).map_err(paused)?;
        }
        drop((limiter_guard, lead, reservation));

        // Hold the worst case.
        let priced_at = Timestamp::now();
        let claim = Claim {
            content_hash: route.content_hash.filter(|_| !is_probe),
            ..route.claim(request, priced_at)
        };
        let answer = self.store.ledger.hold(&claim).await?;
        let hold = answer.granted_or(|no_room| Denied::by_ledger(no_room, &claim));
        if !cost.is_zero() {
            route.note_claim(matches!(hold, Ok(_) | Err(Denied::AskedElsewhere)));
        }
        Ok(Admitted { hold: hold?, worst_case: claim.worst_case, priced_at, pass, slot })
    }

    /// Fails if a pause or the ledger would refuse the call. A rate limit gives no refunds, so such
    /// a call must not use it up. The ledger is not asked if it granted this claimant's last claim.
    async fn foresee_refusal(&self, route: &Route<'_>, request: &Request) -> Result<(), Denied> {
        let now = Instant::now();
        let paused = |paused| route.paused(paused);
        route.breaker.admit(now).map_err(paused)?;
        route.probing.rejections().check(now).map_err(paused)?;
        if !route.granted().contains(&route.key()) {
            let claim = route.claim(request, Timestamp::now());
            let answer = self.store.ledger.would_hold(&claim).await?;
            answer.granted_or(|no_room| Denied::by_ledger(no_room, &claim))?;
        }
        Ok(())
    }
}

impl Route<'_> {
    fn granted(&self) -> MutexGuard<'_, HashSet<Claimant>> {
        self.state.granted.lock()
    }

    /// Remembers whether the ledger had room for this route's last claim. A tag may have any number
    /// of values, so the set is cleared when it is full, which costs each claimant one enquiry.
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
        Claimant { rubric: self.line.rubric.clone(), lane: self.policy.lane, payer: self.payer }
    }

    /// The claim on the ledger for an ordinary call on this route.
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
