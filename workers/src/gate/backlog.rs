//! Keeps the wait for a judge's rate limit short, so that its jobs do not fill a worker and shut out
//! the others. What does not fit is told when to come back. Each payer has an equal part of the wait.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use juror_core::Digest;

/// Longer than the rate limit's burst, so that none of the rate goes unused.
const LONGEST_LINE: Duration = Duration::from_secs(3);
const LONGEST_BOOKING: Duration = Duration::from_secs(300);
const FORGET_IDLE_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Backlog(Mutex<State>);

#[derive(Default)]
struct State {
    /// The time that the calls in line will take from the rate limit.
    line: Duration,
    payers: HashMap<Option<Digest>, Payer>,
    forgot_at: Option<Instant>,
}

#[derive(Default)]
struct Payer {
    line: Duration,
    /// When its last call that was sent away comes back.
    booked_until: Option<Instant>,
}

/// A place in the line, until it is dropped.
pub(super) struct Place<'a> {
    backlog: &'a Backlog,
    payer: Option<Digest>,
    cost: Duration,
}

impl Backlog {
    /// Calls that are sent away come back spaced by their `cost`, and so find room.
    pub(super) fn join(
        &self,
        payer: Option<Digest>,
        cost: Duration,
        now: Instant,
    ) -> Result<Place<'_>, Duration> {
        let State { line, payers, forgot_at } = &mut *self.state();
        if forgot_at.is_none_or(|at| now - at >= FORGET_IDLE_EVERY) {
            payers.retain(|_, it| !it.line.is_zero() || it.booked_until > Some(now));
            *forgot_at = Some(now);
        }
        let sharing = payers.len() as u32 + u32::from(!payers.contains_key(&payer));
        let own = payers.entry(payer).or_default();
        let is_owed_room = own.line < LONGEST_LINE / sharing && *line <= 2 * LONGEST_LINE;
        if *line <= LONGEST_LINE || is_owed_room {
            (*line, own.line) = (*line + cost, own.line + cost);
            return Ok(Place { backlog: self, payer, cost });
        }
        let booked = own.booked_until.map(|until| until - now).unwrap_or_default();
        let wait = (booked + cost * sharing).max(*line / 2).min(LONGEST_BOOKING);
        own.booked_until = Some(now + wait);
        Err(wait)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.state().line.is_zero()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no holder panics")
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut state = self.backlog.state();
        state.line -= self.cost;
        state.payers.entry(self.payer).and_modify(|own| own.line -= self.cost);
    }
}

#[cfg(test)]
mod tests {
    use juror_core::Hasher;

    use super::*;

    #[test]
    fn calls_past_a_short_line_are_booked_one_after_another() {
        let (backlog, now) = (Backlog::default(), Instant::now());
        let join = || backlog.join(None, Duration::from_secs(1), now);
        let mut line: Vec<_> = (0..4).map(|_| join().ok().unwrap()).collect();
        let waits: Vec<_> = (0..1000).map(|_| join().err().unwrap()).collect();
        assert_eq!(waits[..3], [2, 3, 4].map(Duration::from_secs));
        assert_eq!(waits[999], LONGEST_BOOKING);
        line.pop();
        assert!(join().is_ok());
    }

    #[test]
    fn a_flood_neither_shuts_another_payer_out_nor_books_ahead_of_it() {
        let (backlog, now) = (Backlog::default(), Instant::now());
        let join =
            |name| backlog.join(Some(Hasher::new(name).finish()), Duration::from_secs(1), now);
        let _flood = Vec::from_iter((0..1000).map(|_| join("loud")));
        let _quiet = [join("quiet").ok().unwrap(), join("quiet").ok().unwrap()];
        assert_eq!(join("quiet").err(), Some(Duration::from_secs(3)));
        assert_eq!(join("loud").err(), Some(LONGEST_BOOKING));
    }
}
