//! Keeps the wait for a judge's rate limit short, so that its jobs do not fill a worker and shut out
//! the others. What does not fit is told when to come back.

use std::{
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

/// Longer than the rate limit's burst, so that none of the rate goes unused.
const LONGEST_LINE: Duration = Duration::from_secs(3);
const LONGEST_BOOKING: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Backlog(Mutex<State>);

#[derive(Default)]
struct State {
    /// The time that the calls in line will take from the rate limit.
    line: Duration,
    /// When the last call that was sent away comes back.
    booked_until: Option<Instant>,
}

/// A place in the line, until it is dropped.
pub(super) struct Place<'a>(&'a Backlog, Duration);

impl Backlog {
    /// Calls that are sent away come back spaced by their `cost`, and so find room.
    pub(super) fn join(&self, cost: Duration, now: Instant) -> Result<Place<'_>, Duration> {
        let mut state = self.state();
        if state.line <= LONGEST_LINE {
            state.line += cost;
            return Ok(Place(self, cost));
        }
        let booked = state.booked_until.map(|until| until - now).unwrap_or_default();
        let wait = (booked + cost).max(state.line / 2).min(LONGEST_BOOKING);
        state.booked_until = Some(now + wait);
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
        self.0.state().line -= self.1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_past_a_short_line_are_booked_one_after_another() {
        let (backlog, now, second) = (Backlog::default(), Instant::now(), Duration::from_secs(1));
        let mut line: Vec<_> = (0..4).map(|_| backlog.join(second, now).ok().unwrap()).collect();
        let waits: Vec<_> = (0..1000).map(|_| backlog.join(second, now).err().unwrap()).collect();
        assert_eq!(waits[..3], [2, 3, 4].map(Duration::from_secs));
        assert_eq!(waits[999], LONGEST_BOOKING);
        line.pop();
        assert!(backlog.join(second, now).is_ok());
    }
}
