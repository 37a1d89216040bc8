//! Reads a batch that has ended, and settles each of its calls. Doing so twice changes nothing.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use juror_base::model::JudgeTerms;
use juror_core::{Amount, Usage, Usd};
use juror_store::{Batch, CallEnd, CallOutcome, Charge, NewBlock, OpenCall, SavedBy, StoreError};

use super::{LONGEST_LIFE, Runner, Then, call_id, is_given_up};
use crate::{
    admission::settling::{charge_for, overrun_reason},
    judge::{
        Bill, Billed, Judge,
        batch::{BatchPrice, Ended, Kind, PRICED_WITHIN},
        discounted,
    },
};

/// The most calls that one transaction settles, so that the ledger's lock is never held for long.
const ENDS_AT_ONCE: usize = 512;
const BYTES_AT_ONCE: usize = 4 << 20;
/// A provider that does not know a batch of this age never will.
const KNOWN_WITHIN: SignedDuration = SignedDuration::from_hours(1);
/// How long a batch that is cancelled for its age is given to end.
const CANCELLED_WITHIN: SignedDuration = SignedDuration::from_hours(24);

/// The prices that a batch's calls joined under, of which there are seldom more than one.
#[derive(Default)]
struct Prices(Vec<(Option<JudgeTerms>, Option<BatchPrice>)>);

/// How a call ended, and what it would have cost outside a batch.
struct Priced {
    end: CallEnd,
    unbatched: Usd,
}

impl Prices {
    /// The price under these terms, or `None` if they no longer give one.
    fn under(&mut self, terms: &Option<JudgeTerms>, judge: &Judge) -> Option<&BatchPrice> {
        if self.0.iter().all(|(known, _)| known != terms) {
            self.0.push((terms.clone(), judge.batch_price(terms.as_ref()).ok()));
        }
        self.0.iter().find(|(known, _)| known == terms)?.1.as_ref()
    }
}

impl Runner<'_> {
    /// Asks the provider about a running batch. It is collected if it has ended, cancelled if it is
    /// unwanted, and presumed spent if it is lost.
    pub(super) async fn poll(self, batch: &mut Batch) -> Result<Then, StoreError> {
        const TOO_OLD: &str = "its batch has not ended in three days";
        let id = batch.stage.provider_id.clone().unwrap_or_default();
        let polled = self.api().poll(&id).await;
        if let Ok(Some(ended)) = polled {
            return self.collect(batch, ended).await;
        }
        // A batch that is left to run would be billed beside the one that takes its place.
        let may_cancel = !batch.stage.is_cancelled && (polled.is_ok() || is_given_up(batch));
        let mut failure = polled.err();
        if may_cancel && self.is_unwanted(batch).await? {
            match self.api().cancel(&id).await {
                Ok(()) => {
                    self.advance(batch, |stage| stage.is_cancelled = true).await?;
                    return Ok(Then::NextStep);
                }
                Err(error) if !is_given_up(batch) => {
                    return Ok(self.failed("cancel a batch", &error));
                }
                Err(error) => failure = Some(error),
            }
        }
        match failure {
            _ if batch.now > batch.made_at + LONGEST_LIFE + CANCELLED_WITHIN => {
                self.presume(batch, TOO_OLD).await
            }
            None => Ok(Then::Wait),
            Some(error) if error.kind == Kind::Missing && self.is_lost_if_missing(batch) => {
                self.presume(batch, "the provider no longer has its batch").await
            }
            Some(error) => Ok(self.failed("ask how far a batch is", &error)),
        }
    }

    /// Whether a batch that the provider does not know is lost for good. A retired judge may be
    /// asked with another account's key, which does not see its batches, so it gets longer.
    fn is_lost_if_missing(self, batch: &Batch) -> bool {
        is_given_up(batch) || (!self.is_retired && batch.now > batch.made_at + KNOWN_WITHIN)
    }

    /// Whether a batch that still runs is too old, past a deadline, or of no use to its jobs.
    async fn is_unwanted(self, batch: &Batch) -> Result<bool, StoreError> {
        let batches = &self.admission.store.batches;
        if is_given_up(batch) || batches.is_overdue(self.key(), batch).await? {
            return Ok(true);
        }
        // Jobs from the queue go on under today's config, where another model's replies serve none.
        let mut current = self.admission.judges.values();
        let is_still_asked =
            current.any(|state| state.judge.asks_the_model_of(&self.batching.terms));
        Ok(!is_still_asked && batches.has_parked_jobs(self.key(), batch).await?)
    }

    /// Reads the results of a batch that has ended, settles its calls, and finishes it.
    async fn collect(self, batch: &mut Batch, ended: Ended) -> Result<Then, StoreError> {
        let open = self.admission.store.batches.open_calls(self.key(), batch.id).await?;
        let mut open: HashMap<_, _> =
            open.into_iter().map(|call| (call_id(batch, call.hold), call)).collect();
        let calls = open.len();
        let mut answered = 0;
        let mut not_run = Vec::new();
        let mut prices = Prices::default();
        // Settle each call that has a reply, in groups, as the results stream in.
        for path in &ended.results {
            let mut lines = self.api().results(path).await;
            let mut ends = Vec::new();
            let mut bytes = 0;
            let read = loop {
                let next = match &mut lines {
                    Ok(lines) => lines.next().await,
                    Err(error) => Err(error.clone()),
                };
                let text = match next {
                    Ok(Some(text)) => text,
                    end => break end,
                };
                let Some(line) = self.api().line(&text) else { continue };
                answered += u64::from(
                    line.reply.as_ref().is_some_and(|reply| (200..300).contains(&reply.0)),
                );
                match (open.remove(&line.id), line.reply) {
                    (Some(call), Some((status, body))) => {
                        ends.push(self.priced(call, status, body, &mut prices))
                    }
                    (call, _) => not_run.extend(call),
                }
                bytes += text.len();
                if ends.len() >= ENDS_AT_ONCE || bytes >= BYTES_AT_ONCE {
                    self.end(std::mem::take(&mut ends)).await?;
                    bytes = 0;
                }
            };
            self.end(ends).await?;
            match read {
                Err(error)
                    if !is_given_up(batch)
                        && (error.kind != Kind::Missing
                            || batch.now < batch.made_at + KNOWN_WITHIN) =>
                {
                    return Ok(self.failed("read a batch's results", &error));
                }
                _ => {}
            }
        }
        // A call without a line was not billed, if every answer that the provider counts is here.
        if answered < ended.answered {
            self.end_unanswered(
                open.into_values().collect(),
                true,
                "its batch ended without its reply",
            )
            .await?;
        }
        if let Some(failure) = &ended.failure {
            return self.turned_down(batch, calls, failure).await;
        }
        // Calls that were not run use an attempt, unless Juror cancelled the batch before it was
        // too old. They then stay open, and go in another batch.
        if !batch.stage.is_cancelled || is_given_up(batch) {
            self.end_the_rest(
                batch,
                false,
                &format!("its batch ended as `{}` before it was run", ended.status),
            )
            .await?;
        }
        {
            let mut state = self.batching.state();
            state.blocked_by = None;
            state.most_calls = (state.most_calls * 2).min(self.judge.config.batch_max_calls.into());
        }
        tracing::info!(
            judge = &*self.judge.name,
            batch = batch.stage.provider_id,
            answered,
            not_run = not_run.len(),
            "a batch is {}",
            ended.status
        );
        self.admission.store.savings.write().await;
        self.finish(batch, &ended.status).await
    }

    /// Charges a call at the prices that it joined under.
    fn priced(self, call: OpenCall, status: u16, body: String, prices: &mut Prices) -> Priced {
        let terms = &call.terms;
        let price = prices.under(&terms.judge, self.judge);
        let billed = match (self.api().billed(status, &body), price) {
            (Billed::Reported(_), None) => Billed::Unknown { stated: Usd::ZERO },
            (billed, _) => billed,
        };
        let held = terms.worst_case();
        let now = Timestamp::now().min(terms.priced_at + PRICED_WITHIN);
        // The provider may have priced the call when it joined or when it ran, so the dearer
        // counts.
        let listed = |bill: &Bill| {
            let cost_at = |at| price.map_or(held, |price| price.cost(bill, at));
            let [then, now] = [terms.priced_at, now].map(cost_at);
            Amount { usd: then.usd.max(now.usd), ..then }
        };
        let (charge, charged, usage) = charge_for(&billed, held, |bill| {
            let listed = listed(bill);
            Amount { usd: discounted(listed.usd, terms.discount), ..listed }
        });
        let ordinary =
            if let Billed::Reported(bill) = &billed { listed(bill).usd } else { charged.usd };
        let halt = overrun_reason(charged, held, terms.caps_tokens)
            .map(|why| (self.judge.name.clone(), NewBlock::Halt(why)));
        let outcome = Some(CallOutcome { reply: Ok((status, body)), cost: charged.usd, usage });
        Priced { end: CallEnd { call, charge, outcome, halt }, unbatched: ordinary }
    }

    /// Settles calls, and counts the spend and the savings of those that no other process had
    /// ended.
    async fn end(self, ends: Vec<Priced>) -> Result<(), StoreError> {
        let ordinary: HashMap<_, _> =
            ends.iter().map(|priced| (priced.end.call.hold, priced.unbatched.nanos())).collect();
        let ends = self
            .admission
            .store
            .batches
            .end(ends.into_iter().map(|priced| priced.end).collect())
            .await?;
        for CallEnd { call: OpenCall { terms, hold, .. }, outcome, halt, .. } in ends {
            let Some(CallOutcome { cost, usage, .. }) = outcome else { continue };
            self.admission.count_spend(
                &terms.line,
                terms.lane,
                Amount { usd: cost, ..Amount::default() },
                usage,
            );
            let budgets = self.admission.budgets.iter().filter(|it| {
                !it.is_split() && it.scope.covers(&terms.line.rubric, &self.judge.name, terms.lane)
            });
            self.admission.store.savings.add(
                budgets,
                SavedBy::Batches,
                ordinary[&hold].saturating_sub(cost.nanos()) as i64,
            );
            if halt.is_some() {
                self.admission.metrics.judges.overrun(&self.judge.name);
            }
        }
        Ok(())
    }

    /// Ends calls without a reply, which uses one attempt of each job. A call that `may_be_billed`
    /// is charged its worst case, and any other nothing.
    async fn end_unanswered(
        self,
        mut calls: Vec<OpenCall>,
        may_be_billed: bool,
        why: &str,
    ) -> Result<(), StoreError> {
        let end = |call: OpenCall| {
            let (charge, cost) = match may_be_billed {
                true => (Charge::Presumed, call.terms.worst_case().usd),
                false => (Charge::Known(Amount::default()), Usd::ZERO),
            };
            let outcome =
                Some(CallOutcome { reply: Err(why.to_owned()), cost, usage: Usage::default() });
            Priced { end: CallEnd { call, charge, outcome, halt: None }, unbatched: cost }
        };
        while !calls.is_empty() {
            self.end(calls.drain(calls.len().saturating_sub(ENDS_AT_ONCE)..).map(end).collect())
                .await?;
        }
        Ok(())
    }

    /// Ends every call of the batch that is still open, as unanswered.
    pub(super) async fn end_the_rest(
        self,
        batch: &Batch,
        may_be_billed: bool,
        why: &str,
    ) -> Result<(), StoreError> {
        self.end_unanswered(
            self.admission.store.batches.open_calls(self.key(), batch.id).await?,
            may_be_billed,
            why,
        )
        .await
    }

    /// Gives a batch up as lost, and charges each open call its worst case. Its job asks again, on
    /// a new hold.
    pub(super) async fn presume(self, batch: &mut Batch, why: &str) -> Result<Then, StoreError> {
        tracing::warn!(
            judge = &*self.judge.name,
            batch = batch.stage.provider_id,
            "each call of a batch is presumed spent: {why}"
        );
        self.end_the_rest(batch, true, why).await?;
        self.finish(batch, "lost").await
    }
}
