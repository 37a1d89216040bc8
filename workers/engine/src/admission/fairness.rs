//! Shares a judge's slots among customers. A slot that comes free goes to the customer with the
//! fewest calls in flight, and a few are kept from busy customers, so that a quiet one finds a slot
//! without waiting for a call to end.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use juror_core::Digest;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{OwnedMutexGuard, oneshot};

/// One slot in this many is kept spare for quiet customers.
const SPARE_EVERY: usize = 10;
/// A customer with this many more jobs here than the judge has slots is surely flooding.
const BURST: usize = 32;
/// Quiet customers have about this many jobs here in all, or one for each slot if that is more.
/// That is half of what a worker takes from a queue, so their queue never backs up.
const QUIET_JOBS: usize = 64;
/// A customer with no more jobs than this is quiet, however many customers there are.
const ALWAYS_QUIET: usize = 4;

/// A hash that identifies a customer. Where no budget tells customers apart, all jobs belong to
/// `None`, which may take every slot.
type Customer = Option<Digest>;

/// One judge's slots, and a line of waiting jobs for each customer.
pub(super) struct CustomerLines(Mutex<State>);

struct State {
    slots: usize,
    free: usize,
    lines: HashMap<Customer, Line>,
    next_ticket: u64,
}

/// One customer's jobs at one judge.
#[derive(Default)]
struct Line {
    /// How many of the customer's jobs are here, whether they wait or call.
    jobs: usize,
    /// How many of those jobs have a slot.
    calling: usize,
    /// The jobs that wait for a slot, by ticket.
    waiting: BTreeMap<u64, oneshot::Sender<()>>,
    /// Held by the one call of this customer that is waiting for the rate limit.
    at_rate_limit: Arc<tokio::sync::Mutex<()>>,
}

/// A job's position in its customer's line, and then its slot, until it is dropped.
pub(super) struct Position<'a> {
    lines: &'a CustomerLines,
    customer: Customer,
    /// Set once the job asks for a slot. The job has the slot when the ticket is no longer waiting.
    ticket: Option<u64>,
    /// Whether the customer had more jobs here than a quiet one when this job came.
    pub(super) is_busy: bool,
    /// Whether the customer had so many jobs here that waiting is of no use.
    pub(super) is_flooding: bool,
}

impl CustomerLines {
    pub(super) fn new(slots: usize) -> Self {
        Self(Mutex::new(State { slots, free: slots, lines: HashMap::new(), next_ticket: 0 }))
    }

    /// Counts a job in its customer's line. The job does not wait for a slot yet.
    pub(super) fn join(&self, customer: Customer) -> Position<'_> {
        let mut state = self.state();
        let line = state.lines.entry(customer).or_default();
        line.jobs += 1;
        let jobs = line.jobs;
        Position {
            lines: self,
            customer,
            ticket: None,
            is_busy: customer.is_some() && jobs > state.most_quiet_jobs(),
            is_flooding: customer.is_some() && jobs > state.slots + BURST,
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }
}

impl State {
    fn spare(&self) -> usize {
        (self.slots / SPARE_EVERY).max(1)
    }

    fn most_quiet_jobs(&self) -> usize {
        (self.slots.max(QUIET_JOBS) / (self.lines.len() + 1)).max(ALWAYS_QUIET)
    }

    /// Whether a free slot may go to this customer. One with no call in flight may take even a
    /// spare slot, so that none is starved.
    fn has_slot_for(&self, customer: Customer, line: &Line) -> bool {
        let spare = self.spare();
        let is_quiet = line.calling < spare && line.jobs <= self.most_quiet_jobs();
        let may_take_spare = customer.is_none() || line.calling == 0 || is_quiet;
        self.free > if may_take_spare { 0 } else { spare }
    }

    /// The waiting customer with the fewest calls in flight. The oldest ticket breaks a tie.
    fn next_to_serve(&self) -> Option<Customer> {
        let ready = self.lines.iter().filter(|(customer, line)| {
            !line.waiting.is_empty() && self.has_slot_for(**customer, line)
        });
        let first = ready.min_by_key(|(_, line)| (line.calling, line.waiting.keys().next()));
        first.map(|(customer, _)| *customer)
    }

    fn hand_out_slots(&mut self) {
        while self.free > 0
            && let Some(customer) = self.next_to_serve()
        {
            self.free -= 1;
            let line = self.line(customer);
            line.calling += 1;
            if let Some((_, waiter)) = line.waiting.pop_first() {
                // A job that has stopped listening gives the slot back when its position is dropped.
                let _ = waiter.send(());
            }
        }
    }

    fn line(&mut self, customer: Customer) -> &mut Line {
        self.lines.get_mut(&customer).expect("a line lasts as long as its positions")
    }
}

impl Position<'_> {
    /// Whether the slot that this job has just got was one of those kept for quiet customers.
    pub(super) fn took_spare_slot(&self) -> bool {
        self.customer.is_some() && !self.is_busy && {
            let state = self.lines.state();
            state.free < state.spare()
        }
    }

    pub(super) fn has_free_slot(&self) -> bool {
        let state = self.lines.state();
        state.has_slot_for(self.customer, &state.lines[&self.customer])
    }

    /// Waits until this job has a slot.
    pub(super) async fn with_slot(mut self) -> Self {
        let (waiter, granted) = oneshot::channel();
        {
            let mut state = self.lines.state();
            state.next_ticket += 1;
            let ticket = state.next_ticket;
            self.ticket = Some(ticket);
            state.line(self.customer).waiting.insert(ticket, waiter);
            state.hand_out_slots();
        }
        let _ = granted.await;
        self
    }

    /// Waits until this is the customer's only call in the line for the rate limit, so that
    /// customers alternate there.
    pub(super) async fn lead_at_rate_limit(&self) -> OwnedMutexGuard<()> {
        let lock = self.lines.state().line(self.customer).at_rate_limit.clone();
        lock.lock_owned().await
    }
}

impl Drop for Position<'_> {
    fn drop(&mut self) {
        let mut state = self.lines.state();
        let line = state.line(self.customer);
        let had_slot = self.ticket.is_some_and(|ticket| line.waiting.remove(&ticket).is_none());
        line.calling -= usize::from(had_slot);
        line.jobs -= 1;
        if line.jobs == 0 {
            state.lines.remove(&self.customer);
        }
        state.free += usize::from(had_slot);
        state.hand_out_slots();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use juror_core::Hasher;

    use super::*;

    fn customer(name: &str) -> Customer {
        Some(Hasher::new(name).finish())
    }

    /// As many slots as the customer can have at once.
    fn all_slots(lines: &CustomerLines, customer: Customer) -> Vec<Position<'_>> {
        std::iter::from_fn(|| lines.join(customer).with_slot().now_or_never()).collect()
    }

    #[test]
    fn a_tenth_of_the_slots_is_kept_from_a_busy_customer_and_none_where_there_are_no_customers() {
        for (slots, busy, quiet) in [(64, 58, 6), (8, 7, 1), (2, 1, 1), (1, 1, 0)] {
            let lines = CustomerLines::new(slots);
            assert_eq!(all_slots(&lines, None).len(), slots);
            let flood = all_slots(&lines, customer("loud"));
            assert_eq!([flood.len(), all_slots(&lines, customer("quiet")).len()], [busy, quiet]);
        }
    }

    #[test]
    fn a_slot_that_comes_free_goes_to_the_customer_with_the_fewest_calls() {
        let lines = CustomerLines::new(8);
        let mut flood = all_slots(&lines, customer("loud"));
        let _spare = all_slots(&lines, customer("other"));
        let mut earlier = Box::pin(lines.join(customer("loud")).with_slot());
        let mut later = Box::pin(lines.join(customer("quiet")).with_slot());
        assert!((&mut earlier).now_or_never().is_none() && (&mut later).now_or_never().is_none());
        flood.pop();
        let slot = later.now_or_never();
        assert!(slot.is_some() && earlier.now_or_never().is_none());
    }

    #[test]
    fn a_job_that_leaves_as_it_gets_a_slot_gives_it_back() {
        let lines = CustomerLines::new(1);
        let first = all_slots(&lines, None);
        let mut second = Box::pin(lines.join(None).with_slot());
        assert!((&mut second).now_or_never().is_none());
        drop(first);
        drop(second);
        assert_eq!(all_slots(&lines, None).len(), 1);
        assert!(lines.state().lines.is_empty());
    }
}
