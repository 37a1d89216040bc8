//! Sends an admitted call, and books what came of it: in the ledger, the breaker and the metrics.

use std::time::{Duration, Instant};

use juror_base::metrics::CallOutcome;
use juror_core::{Amount, Lane, Usage};
use juror_store::{Charge, CostKey, Hold, NewBlock};

use super::{Admission, Called, Route, admitting::Admitted, breaker::Health, slots::Slot};
use crate::judge::{Bill, Billed, Fault, Reply, Request};

/// How long a 429 without a `Retry-After` keeps the fleet from the judge.
const THROTTLE: Duration = Duration::from_secs(1);

/// The open hold of a call that has its verdict. While it is open, other processes wait and do not
/// pay for the same verdict, so settle it once the verdict is stored.
#[must_use]
pub struct Unsettled {
    hold: Hold,
    charge: Charge,
}

/// What came of sending an admitted call.
pub(super) struct Sent<'a, T> {
    pub(super) called: Called<T>,
    /// Whether the model ran, whatever it then said.
    pub(super) was_accepted: bool,
    /// The call's slot, if it is still needed, as for a probe after a rejection.
    pub(super) slot: Option<Slot<'a>>,
}

impl Unsettled {
    pub async fn settle(self) {
        settle(self.hold, self.charge, None).await;
    }
}

async fn settle(hold: Hold, charge: Charge, new_block: Option<NewBlock>) {
    if let Err(error) = hold.settle(charge, new_block).await {
        tracing::warn!("a call counts at its worst case until it can be settled: {error}");
    }
}

/// Returns the charge to book for a call, the amount that it comes to, and the usage that the judge
/// reported. A call of unknown cost is charged its worst case, or more if the judge stated more.
pub(super) fn charge_for(
    billed: &Billed,
    worst_case: Amount,
    price: impl FnOnce(&Bill) -> Amount,
) -> (Charge, Amount, Usage) {
    let known = |amount, usage| (Charge::Known(amount), amount, usage);
    match billed {
        Billed::Reported(bill) => known(price(bill), bill.usage),
        Billed::Nothing => known(Amount::default(), Usage::default()),
        Billed::Unknown { stated } if *stated > worst_case.usd => {
            known(Amount { usd: *stated, ..worst_case }, Usage::default())
        }
        Billed::Unknown { .. } => (Charge::Presumed, worst_case, Usage::default()),
    }
}

impl Admission {
    /// Adds a call's cost and tokens to the metrics.
    pub(super) fn count_spend(
        &self,
        CostKey { rubric, version, model }: &CostKey,
        lane: Lane,
        charged: Amount,
        usage: Usage,
    ) {
        self.metrics.judges.spent(
            rubric,
            &version.to_string(),
            model,
            lane,
            charged.usd.into(),
            usage,
        );
    }

    /// Sends an admitted call, and settles its hold unless the caller must store a verdict first.
    pub(super) async fn send<'a, T>(
        &self,
        route: &Route<'_>,
        request: &Request,
        Admitted { mut hold, worst_case, priced_at, pass, mut slot }: Admitted<'a>,
        read: impl FnOnce(&str) -> Result<T, Fault>,
    ) -> Sent<'a, T> {
        let judge = route.judge;
        let started = Instant::now();
        let reply = judge.call(request, &mut hold).await;
        pass.report(health(&reply), Instant::now());
        let was_accepted = was_accepted(&reply);
        let throttle = match reply.text {
            Err(Fault::RateLimited { retry_after, .. }) => Some(retry_after.unwrap_or(THROTTLE)),
            _ => None,
        };

        // Price the call.
        let (charge, charged, usage) =
            charge_for(&reply.billed, worst_case, |bill| judge.cost(bill, priced_at));
        let tier = if let Billed::Reported(bill) = &reply.billed {
            hold.lower_lost_calls(worst_case, || judge.worst_case_after(request, bill, priced_at));
            judge.unasked_tier(bill)
        } else {
            None
        };
        let answer = reply.text.and_then(|text| read(&text));
        self.count_spend(&route.line, route.policy.lane, charged, usage);
        self.metrics.judges.called(&judge.name, outcome(answer.as_ref().err()), started.elapsed());

        // A call that cost more than its hold, or came in a dearer tier, shows that holds do not
        // bound the bill, so the judge is halted.
        let overrun = overrun_reason(charged, worst_case, hold.caps_tokens());
        if overrun.is_some() {
            self.metrics.judges.overrun(&judge.name);
        }
        let halt = tier.map(dearer_tier).or(overrun);
        let new_block = halt.map(NewBlock::Halt).or(throttle.map(NewBlock::Throttle));
        // A block must be in the ledger, and a rejection understood, before the slot is free.
        slot.take_if(|_| new_block.is_none() && was_accepted);
        let mut unsettled = None;
        if answer.is_ok() && new_block.is_none() && hold.reserves_a_verdict() {
            unsettled = Some(Unsettled { hold, charge });
        } else {
            settle(hold, charge, new_block).await;
        }
        let called = Called {
            answer,
            raw_reply: reply.raw,
            cost: charged.usd,
            usage,
            confidence: reply.confidence,
            model: reply.model,
            unsettled,
        };
        Sent { called, was_accepted, slot }
    }
}

/// The `outcome` under which the metrics count a call.
pub(super) fn outcome(fault: Option<&Fault>) -> CallOutcome {
    match fault {
        None => CallOutcome::Ok,
        Some(Fault::Malformed(_) | Fault::CutOff(_) | Fault::Refused(_)) => {
            CallOutcome::InvalidVerdict
        }
        Some(Fault::Rejected(_) | Fault::Unexplained(_) | Fault::NoLogprobs(_)) => {
            CallOutcome::Rejected
        }
        Some(Fault::RateLimited { .. }) => CallOutcome::RateLimited,
        Some(Fault::Unavailable { .. }) => CallOutcome::Unavailable,
        Some(Fault::Blocked(_) | Fault::Forbidden(_) | Fault::KeyExpired(_)) => {
            CallOutcome::Blocked
        }
    }
}

/// Why the judge must halt, if a call cost more dollars than were held for it, or took more tokens
/// while a budget caps tokens.
pub(super) fn overrun_reason(charged: Amount, held: Amount, caps_tokens: bool) -> Option<String> {
    let too_many_tokens = charged.tokens > held.tokens;
    let fix = match too_many_tokens {
        true => {
            "check its `output_cap_field`, or raise its `input_overhead_tokens` or `output_overhead_tokens`"
        }
        false => "check its `usd_per_million` and its `output_cap_field`",
    };
    (charged.usd > held.usd || (too_many_tokens && caps_tokens)).then(|| {
        format!(
            "a call took {} and {} tokens, where {} and {} tokens were held; {fix}",
            charged.usd, charged.tokens, held.usd, held.tokens
        )
    })
}

fn dearer_tier(tier: &str) -> String {
    format!(
        "a call was served in the tier `{tier}`, which its holds are not priced for; set its \
         `service_tier` to `default`, or to `priority` to pay for that"
    )
}

/// Whether the model ran, whatever it then said.
fn was_accepted(reply: &Reply) -> bool {
    match &reply.text {
        Ok(_) | Err(Fault::CutOff(_) | Fault::Refused(_) | Fault::Malformed(_)) => true,
        Err(Fault::Rejected(_)) => matches!(reply.billed, Billed::Reported(_)),
        Err(_) => false,
    }
}

/// What a reply tells the breaker about its judge.
fn health(reply: &Reply) -> Health {
    match (&reply.text, &reply.billed) {
        (Err(Fault::Blocked(reason)), _) => {
            Health::Blocked { reason: reason.clone(), certain: true }
        }
        (Err(Fault::Forbidden(reason)), _) => {
            Health::Blocked { reason: reason.clone(), certain: false }
        }
        (_, Billed::Reported(_)) => Health::Good,
        (Ok(_), _) => Health::Unmetered,
        // A probe decides these.
        (Err(Fault::Rejected(_) | Fault::Unexplained(_)), _) => Health::Unknown,
        (Err(fault), Billed::Unknown { .. }) => {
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

#[cfg(test)]
mod tests {
    use juror_core::Usd;

    use super::*;

    #[test]
    fn a_call_halts_its_judge_only_past_its_hold_in_a_unit_that_is_capped() {
        let amount = |nanos, tokens| Amount { usd: Usd::from_nanos(nanos), tokens, calls: 1 };
        for (charged, caps_tokens, names) in [
            (amount(10, 10), true, None),
            (amount(10, 11), false, None),
            (amount(10, 11), true, Some("output_overhead_tokens")),
            (amount(11, 10), false, Some("usd_per_million")),
        ] {
            let reason = overrun_reason(charged, amount(10, 10), caps_tokens);
            assert_eq!(reason.is_some(), names.is_some(), "{charged:?}");
            assert!(reason.unwrap_or_default().contains(names.unwrap_or_default()));
        }
    }
}
