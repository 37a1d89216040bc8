//! Keeps the wait for a judge's rate limit short, so that its jobs do not fill a worker and shut
//! out other judges' jobs. A call that does not fit is told when to come back. Each payer is owed
//! an equal part of the line.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use juror_core::Digest;
use parking_lot::{Mutex, MutexGuard};

/// How much of the rate limit's time may be queued. It is longer than the limit's burst, so that
/// none of the rate goes unused.
const LONGEST_LINE: Duration = Duration::from_secs(3);
/// The longest that a call is told to stay away.
const LONGEST_BOOKING: Duration = Duration::from_secs(300);
const FORGET_IDLE_EVERY: Duration = Duration::from_secs(1);

/// The calls that wait for one judge's rate limit in this process.
#[derive(Default)]
pub(super) struct Backlog(Mutex<State>);

#[derive(Default)]
struct State {
    /// The time that the calls in line will take from the rate limit.
    line: Duration,
    payers: HashMap<Option<Digest>, Payer>,
    /// When idle payers were last dropped from `payers`.
    forgot_at: Option<Instant>,
}

#[derive(Default)]
struct Payer {
    /// The part of the line that this payer's calls make up.
    line: Duration,
    /// When the last of this payer's calls that were sent away is due back.
    booked_until: Option<Instant>,
}

/// A call's part of the line, which it gives up when this is dropped.
pub(super) struct Reservation<'a> {
    backlog: &'a Backlog,
    payer: Option<Digest>,
    cost: Duration,
}

impl Backlog {
    /// Adds a call that takes `cost` of the rate limit's time, or returns how long it should stay
    /// away. Calls that are sent away come back spaced by their cost, and so find room.
    pub(super) fn join(
        &self,
        payer: Option<Digest>,
        cost: Duration,
        now: Instant,
    ) -> Result<Reservation<'_>, Duration> {
        let State { line, payers, forgot_at } = &mut *self.state();
        if forgot_at.is_none_or(|at| now - at >= FORGET_IDLE_EVERY) {
            payers.retain(|_, it| !it.line.is_zero() || it.booked_until > Some(now));
            *forgot_at = Some(now);
        }
        let sharing = payers.len() as u32 + u32::from(!payers.contains_key(&payer));
        let own = payers.entry(payer).or_default();
        let is_owed_room = own.line < LONGEST_LINE / sharing && *line <= 2 * LONGEST_LINE;
        if *line <= LONGEST_LINE || is_owed_room {
            *line += cost;
            own.line += cost;
            return Ok(Reservation { backlog: self, payer, cost });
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
        self.0.lock()
    }
}

impl Drop for Reservation<'_> {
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
        let backlog = Backlog::default();
        let now = Instant::now();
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
        let backlog = Backlog::default();
        let now = Instant::now();
        let join =
            |name| backlog.join(Some(Hasher::new(name).finish()), Duration::from_secs(1), now);
        let _flood = Vec::from_iter((0..1000).map(|_| join("loud")));
        let _quiet = [join("quiet").ok().unwrap(), join("quiet").ok().unwrap()];
        assert_eq!(join("quiet").err(), Some(Duration::from_secs(3)));
        assert_eq!(join("loud").err(), Some(LONGEST_BOOKING));
    }
}
