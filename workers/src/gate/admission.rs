//! All that a call waits for before it may start: its turn, the pace, a slot and a hold.

use std::{
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use juror_core::{Amount, Fit, Lane};
use tokio::{sync::SemaphorePermit, time::timeout};

use super::{Denied, Gate, Route, Station, breaker::Pass};
use crate::{
    judge::Request,
    store::{Claim, Hold},
};

/// How often a waiting call looks for holds that other processes have settled.
const LEDGER_POLL: Duration = Duration::from_millis(250);
/// How long a delivery waits for its turn, well within the broker's time-out for an ack.
const QUEUE_PATIENCE: Duration = Duration::from_secs(120);
/// A longer `Retry-After` is waited out in the broker, where it holds up no other judge's jobs.
const QUEUE_HOLD_OFF: Duration = Duration::from_secs(1);

pub(super) struct Admitted<'a> {
    pub(super) hold: Hold,
    pub(super) worst_case: Amount,
    /// Prices can change with the time, so the hold and the settlement use one moment.
    pub(super) priced_at: Timestamp,
    pub(super) pass: Pass<'a>,
    pub(super) slot: SemaphorePermit<'a>,
}

impl Route<'_> {
    async fn wait_out_retry_after(&self) -> Result<(), Denied> {
        let Some(left) = self.station.pace.hold_off_left() else { return Ok(()) };
        if self.lane == Lane::Live && left > QUEUE_HOLD_OFF {
            return Err(Denied::Busy(left));
        }
        tokio::time::sleep(left).await;
        Ok(())
    }
}

impl Gate {
    /// A call that only open holds keep out waits for them to settle.
    pub(super) async fn admit<'a>(
        &'a self,
        route: &Route<'a>,
        request: &Request,
    ) -> Result<Admitted<'a>, Denied> {
        let patience = if route.lane == Lane::Live { QUEUE_PATIENCE } else { Duration::MAX };
        let started = Instant::now();
        while let Some(patience) = patience.checked_sub(started.elapsed()) {
            let mut settlements = self.ledger.settlements();
            match self.try_admit(route, request, patience).await {
                Err(Denied::NoBudget { fit: Fit::AfterSettling, .. }) => {
                    let _ = timeout(LEDGER_POLL, settlements.changed()).await;
                }
                decided => return decided,
            }
        }
        Err(Denied::Busy(Duration::ZERO))
    }

    async fn try_admit<'a>(
        &'a self,
        route: &Route<'a>,
        request: &Request,
        patience: Duration,
    ) -> Result<Admitted<'a>, Denied> {
        let Station { judge, breaker, pace, turn, short_of_budget } = route.station;
        let claim = |at| Claim {
            judge: judge.name.clone(),
            budgets: route.budgets.clone(),
            worst_case: judge.worst_case(request, at),
            timeout: judge.timeout(),
        };
        let paused = |paused| Denied::Paused { judge: judge.name.clone(), paused };

        // Patience ends with the turn: giving up later would waste the pace that was taken.
        let turn =
            timeout(patience, turn.lock()).await.map_err(|_| Denied::Busy(Duration::ZERO))?;
        route.wait_out_retry_after().await?;
        // The pace gives no refunds, so a call that would be refused must not use it up.
        if pace.is_limited() {
            breaker.admit(Instant::now()).map_err(paused)?;
            if short_of_budget.load(Ordering::Relaxed) {
                let claim = claim(Timestamp::now());
                let answer = self.ledger.would_hold(&claim).await?;
                answer.map_err(|no_room| Denied::by_ledger(no_room, &claim))?;
            }
            pace.wait(request.likely_tokens).await;
        }
        let slot = loop {
            let slot = self.slots.acquire().await.map_err(|_| Denied::Stopping)?;
            // The call that freed this slot may have brought a `Retry-After`.
            if pace.hold_off_left().is_none() {
                break slot;
            }
            drop(slot);
            route.wait_out_retry_after().await?;
        };
        let pass = breaker.admit(Instant::now()).map_err(paused)?;
        drop(turn);

        let priced_at = Timestamp::now();
        let claim = claim(priced_at);
        let hold = self.ledger.hold(&claim).await?;
        short_of_budget.store(hold.is_err(), Ordering::Relaxed);
        let hold = hold.map_err(|no_room| Denied::by_ledger(no_room, &claim))?;
        Ok(Admitted { hold, worst_case: claim.worst_case, priced_at, pass, slot })
    }
}
