//! A circuit breaker. It pauses a judge that keeps failing, and lets one call at a time probe it
//! until it recovers.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};

/// This many failures in a row pause the judge.
const RUN: u32 = 10;
/// This many failures in a row are reported to the fleet.
const NOTABLE_RUN: u32 = 3;
/// Failures that cost nothing pause the judge only once they have lasted this long, since retries
/// with backoff handle a blip.
const FREE_RUN: Duration = Duration::from_secs(5);
pub(super) const FIRST_COOLDOWN: Duration = Duration::from_secs(1);
pub(super) const LONGEST_COOLDOWN: Duration = Duration::from_secs(60);

/// What a call shows about its judge.
pub(super) enum Health {
    Good,
    /// The judge answered without usage, so the call was charged its whole hold.
    Unmetered,
    Failing {
        reason: String,
        charged: bool,
    },
    /// The judge refused the key or the account. Unless that is `certain`, the sample may be to
    /// blame.
    Blocked {
        reason: String,
        certain: bool,
    },
    /// The call shows nothing about the judge, as when the request or the rate was at fault.
    Unknown,
}

/// Why a paused judge takes no call now.
#[derive(Debug)]
pub struct Paused {
    pub reason: String,
    /// Whether only a person can mend the cause.
    pub blocked: bool,
    /// How long no call has been answered.
    pub silent_for: Duration,
    pub next_probe_in: Duration,
}

pub(super) struct Breaker {
    judge: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The number of failures in a row.
    failures: u32,
    silent_since: Option<Instant>,
    pause: Option<Pause>,
    /// Whether a probe is in flight.
    probing: bool,
    last_answer: Option<Timestamp>,
    /// The reason for the latest failure since `last_answer`.
    last_failure: Option<String>,
}

struct Pause {
    reason: String,
    blocked: bool,
    cooldown: Duration,
    next_probe: Instant,
}

/// Permission to make one call. Dropping a probe's pass lets the next probe go.
pub(super) struct Pass<'a> {
    breaker: &'a Breaker,
    probe: bool,
}

impl Breaker {
    pub(super) fn new(judge: &str) -> Self {
        Self { judge: judge.to_owned(), state: Mutex::default() }
    }

    /// Lets a call through. During a pause, only one probe passes after each cooldown.
    pub(super) fn admit(&self, now: Instant) -> Result<Pass<'_>, Paused> {
        let mut state = self.state();
        let Some(pause) = &state.pause else { return Ok(Pass { breaker: self, probe: false }) };
        if state.probing || now < pause.next_probe {
            return Err(Paused {
                reason: pause.reason.clone(),
                blocked: pause.blocked,
                silent_for: state.silent_since.map_or(Duration::ZERO, |since| now - since),
                next_probe_in: pause.next_probe - now,
            });
        }
        state.probing = true;
        Ok(Pass { breaker: self, probe: true })
    }

    pub(super) fn is_paused(&self) -> bool {
        self.state().pause.is_some()
    }

    /// Why the judge's latest calls have failed, once there are enough of them to report.
    pub(super) fn failure(&self) -> Option<String> {
        let state = self.state();
        state
            .last_failure
            .clone()
            .filter(|_| state.failures >= NOTABLE_RUN || state.pause.is_some())
    }

    pub(super) fn last_answer(&self) -> Option<Timestamp> {
        self.state().last_answer
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

impl Pass<'_> {
    /// Records what the call showed, which may start or end a pause.
    pub(super) fn report(self, health: Health, now: Instant) {
        let judge = &self.breaker.judge;
        let mut state = self.breaker.state();
        let was_paused = state.pause.is_some();
        state.record(health, self.probe, now);
        match (&state.pause, was_paused) {
            (Some(pause), false) => tracing::warn!(
                judge,
                "pausing the judge: {}",
                crate::judge::unquoted(&pause.reason)
            ),
            (None, true) => tracing::info!(judge, "the judge has recovered"),
            _ => {}
        }
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        if self.probe {
            self.breaker.state().probing = false;
        }
    }
}

impl State {
    fn record(&mut self, health: Health, probe: bool, now: Instant) {
        if matches!(health, Health::Good | Health::Unmetered) {
            (self.last_answer, self.last_failure) = (Some(Timestamp::now()), None);
        }
        self.failures = match health {
            Health::Unknown => self.failures,
            Health::Good => 0,
            _ => self.failures.saturating_add(1),
        };
        let run = self.failures >= RUN;
        let lasting = self.silent_since.is_some_and(|since| now - since >= FREE_RUN);
        // An answer ends a pause, unless many in a row have lacked usage. A failure may start one.
        let (reason, blocked, pauses) = match health {
            Health::Unknown => return,
            Health::Good => {
                (self.silent_since, self.pause) = (None, None);
                return;
            }
            Health::Unmetered => {
                self.silent_since = None;
                let reason = "its replies report no usage, so calls go one at a time".to_owned();
                let pause =
                    Pause { reason, blocked: false, cooldown: Duration::ZERO, next_probe: now };
                self.pause = run.then_some(pause);
                return;
            }
            Health::Failing { reason, charged } => (reason, false, run && (charged || lasting)),
            Health::Blocked { reason, certain } => (reason, certain || probe, true),
        };
        self.silent_since.get_or_insert(now);
        self.last_failure = Some(reason.clone());
        // Each failed probe doubles the cooldown.
        let cooldown = match &self.pause {
            Some(pause) if probe => (pause.cooldown * 2).clamp(FIRST_COOLDOWN, LONGEST_COOLDOWN),
            // Calls that began before the pause say nothing new.
            Some(_) => return,
            None if pauses => FIRST_COOLDOWN,
            None => return,
        };
        self.pause = Some(Pause { reason, blocked, cooldown, next_probe: now + cooldown });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn breaker() -> (Breaker, Instant) {
        (Breaker::new("j"), Instant::now())
    }

    fn fail(breaker: &Breaker, charged: bool, now: Instant) {
        breaker
            .admit(now)
            .unwrap()
            .report(Health::Failing { reason: "500".to_owned(), charged }, now);
    }

    #[test]
    fn a_run_of_charged_failures_pauses_until_a_probe_succeeds() {
        let (breaker, mut now) = breaker();
        (0..RUN).for_each(|_| fail(&breaker, true, now));
        assert!(breaker.is_paused());
        for seconds in [1, 2, 4] {
            let wait = breaker.admit(now).err().unwrap().next_probe_in;
            assert_eq!(wait, Duration::from_secs(seconds));
            now += wait;
            fail(&breaker, true, now);
        }
        now += LONGEST_COOLDOWN;
        let probe = breaker.admit(now).unwrap();
        assert!(breaker.admit(now).is_err(), "one probe at a time");
        probe.report(Health::Good, now);
        assert!([breaker.admit(now), breaker.admit(now)].iter().all(Result::is_ok));
        assert!(!breaker.is_paused());
    }

    #[test]
    fn free_failures_pause_only_once_they_last() {
        let (breaker, now) = breaker();
        (0..100).for_each(|_| fail(&breaker, false, now));
        fail(&breaker, false, now + FREE_RUN);
        assert_eq!(breaker.admit(now + FREE_RUN).err().unwrap().silent_for, FREE_RUN);
    }

    #[test]
    fn a_bad_key_pauses_at_once_and_an_unused_probe_is_given_back() {
        let (breaker, now) = breaker();
        breaker
            .admit(now)
            .unwrap()
            .report(Health::Blocked { reason: "401".to_owned(), certain: true }, now);
        assert!(breaker.admit(now).err().unwrap().blocked);
        drop(breaker.admit(now + FIRST_COOLDOWN).unwrap());
        assert!(breaker.admit(now + FIRST_COOLDOWN).is_ok());
    }

    #[test]
    fn a_judge_that_reports_no_usage_goes_on_one_call_at_a_time() {
        let (breaker, now) = breaker();
        (0..RUN * 2).for_each(|_| breaker.admit(now).unwrap().report(Health::Unmetered, now));
        let _only = breaker.admit(now).unwrap();
        assert_eq!(breaker.admit(now + LONGEST_COOLDOWN).err().unwrap().silent_for, Duration::ZERO);
    }
}
