//! Decides whether a judge rejects one sample or the whole set-up, from what other calls show. Each
//! version of a rubric has its own record, since its output cap or its scale may be the cause.

use std::time::{Duration, Instant};

use juror_core::Digest;

use super::{
    Paused,
    breaker::{FIRST_COOLDOWN, LONGEST_COOLDOWN},
};

/// For this long after a probe has passed, a reply that blames its sample is believed without
/// another probe.
const PROBE_VOUCHES_FOR: Duration = Duration::from_secs(10);
/// A pause that no job has tried for this long holds nothing up, and is no longer shown.
const IDLE_AFTER: Duration = Duration::from_secs(180);

/// The evidence about one rubric version at one judge.
#[derive(Default)]
pub(super) struct Rejections {
    /// The fingerprint of the first request that was rejected since one was accepted.
    first: Option<Digest>,
    /// When the newest of the accepted calls began.
    accepted: Option<Instant>,
    probe_passed: Option<Instant>,
    pause: Option<Pause>,
}

struct Pause {
    reason: String,
    since: Instant,
    /// When a probe last failed.
    confirmed: Instant,
    cooldown: Duration,
    next_try: Instant,
}

/// One call that the judge rejected.
pub(super) struct Rejection {
    pub(super) request: Digest,
    pub(super) sent: Instant,
    pub(super) answered: Instant,
    /// Whether the reply blames the sample.
    pub(super) is_explained: bool,
    /// Whether the job came from the queue, where a wrong blame would end it. A file can be run
    /// again.
    pub(super) is_queued: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Blame {
    Sample,
    SetUp(String),
}

impl Rejections {
    /// Blames a rejection on the evidence so far, or returns `None` if it takes a probe to tell.
    pub(super) fn blame(&mut self, rejection: &Rejection) -> Option<Blame> {
        if let Some(pause) = &self.pause {
            return (pause.confirmed >= rejection.sent).then(|| Blame::SetUp(pause.reason.clone()));
        }
        // A call that began later was accepted, so the set-up works.
        if self.accepted.is_some_and(|began| began >= rejection.answered) {
            return Some(Blame::Sample);
        }
        // A reply that blames its sample is believed while no other sample is rejected too.
        let is_alone = *self.first.get_or_insert(rejection.request) == rejection.request
            && (self.accepted.is_some() || !rejection.is_queued);
        let is_vouched =
            self.probe_passed.is_some_and(|at| rejection.answered - at < PROBE_VOUCHES_FOR);
        (rejection.is_explained && (is_alone || is_vouched)).then_some(Blame::Sample)
    }

    /// Records an accepted call that was sent at `began`, and returns whether that ends a pause.
    pub(super) fn accept(&mut self, began: Instant, is_probe: bool) -> bool {
        self.first = None;
        self.accepted = self.accepted.max(Some(began));
        self.probe_passed = if is_probe { Some(began) } else { self.probe_passed };
        self.pause.take_if(|pause| began >= pause.confirmed).is_some()
    }

    /// Starts a pause or doubles its cooldown, and returns whether the pause is new.
    pub(super) fn probe_failed(&mut self, reason: String, now: Instant) -> bool {
        let before = self.pause.take();
        let (since, cooldown) = before.as_ref().map_or((now, FIRST_COOLDOWN), |pause| {
            (pause.since, (pause.cooldown * 2).min(LONGEST_COOLDOWN))
        });
        self.pause =
            Some(Pause { reason, since, confirmed: now, cooldown, next_try: now + cooldown });
        self.probe_passed = None;
        before.is_none()
    }

    /// Fails during a pause's cooldown. Unlike [`Rejections::admit`], it does not use up the next
    /// try.
    pub(super) fn check(&self, now: Instant) -> Result<(), Paused> {
        match &self.pause {
            Some(pause) if now < pause.next_try => Err(Paused {
                reason: pause.reason.clone(),
                blocked: true,
                silent_for: now - pause.since,
                next_probe_in: pause.next_try - now,
            }),
            _ => Ok(()),
        }
    }

    /// Lets a call through. During a pause, one call passes after each cooldown.
    pub(super) fn admit(&mut self, now: Instant) -> Result<(), Paused> {
        self.check(now)?;
        self.pause.iter_mut().for_each(|pause| pause.next_try = now + pause.cooldown);
        Ok(())
    }

    pub(super) fn why_paused(&self, now: Instant) -> Option<String> {
        let pause = self.pause.as_ref().filter(|pause| now - pause.next_try < IDLE_AFTER);
        pause.map(|pause| pause.reason.clone())
    }
}

#[cfg(test)]
mod tests {
    use juror_core::Hasher;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn explained(sample: &str, at: Instant) -> Rejection {
        let request = Hasher::new("test").part(sample).finish();
        Rejection { request, sent: at, answered: at, is_explained: true, is_queued: true }
    }

    #[test]
    fn a_reply_that_blames_its_sample_is_believed_until_a_different_sample_follows() {
        let mut record = Rejections::default();
        let start = Instant::now();
        let now = start + SECOND;
        assert_eq!(record.blame(&explained("a", now)), None, "nothing shows that it ever works");
        let from_a_file = Rejection { is_queued: false, ..explained("a", now) };
        assert_eq!(record.blame(&from_a_file), Some(Blame::Sample));

        record.accept(start, false);
        assert_eq!(record.blame(&explained("b", now)), Some(Blame::Sample));
        assert_eq!(record.blame(&explained("b", now)), Some(Blame::Sample));
        assert_eq!(record.blame(&explained("c", now)), None);

        record.accept(now, true);
        record.blame(&explained("d", now + SECOND));
        assert_eq!(record.blame(&explained("e", now + SECOND)), Some(Blame::Sample));
        assert_eq!(record.blame(&explained("f", now + PROBE_VOUCHES_FOR)), None);
    }

    #[test]
    fn any_other_rejection_needs_a_call_that_began_after_it() {
        let mut record = Rejections::default();
        let start = Instant::now();
        let rejection = Rejection { is_explained: false, ..explained("a", start + SECOND) };
        record.accept(start, true);
        assert_eq!(record.blame(&rejection), None);
        record.accept(rejection.answered, false);
        record.accept(start, false);
        assert_eq!(record.blame(&rejection), Some(Blame::Sample));
    }

    #[test]
    fn a_failed_probe_pauses_for_longer_each_time_until_a_later_call_is_accepted() {
        let mut record = Rejections::default();
        let start = Instant::now();
        let mut now = start + SECOND;
        for seconds in [1, 2, 4, 8, 16, 32, 60, 60] {
            assert_eq!(record.blame(&explained("a", now)), None);
            assert_eq!(record.probe_failed("no".to_owned(), now), seconds == 1);
            assert_eq!(record.blame(&explained("b", now)), Some(Blame::SetUp("no".to_owned())));
            let paused = record.admit(now).unwrap_err();
            assert_eq!(paused.silent_for, now - start - SECOND);
            assert_eq!(paused.next_probe_in, SECOND * seconds);
            now += paused.next_probe_in;
            assert!(record.admit(now).is_ok() && record.admit(now).is_err(), "one job tries");
        }
        let idle = now + LONGEST_COOLDOWN + IDLE_AFTER;
        assert!(record.why_paused(idle - SECOND).is_some() && record.why_paused(idle).is_none());
        assert!(!record.accept(start, false) && record.why_paused(now).is_some());
        assert!(record.accept(now, false) && record.why_paused(now).is_none());
    }
}
