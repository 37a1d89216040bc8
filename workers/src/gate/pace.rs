//! Keeps calls to one judge within its rate limits.

use std::{num::NonZeroU32, sync::Mutex, time::Duration};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tokio::time::Instant;

pub(super) struct Pace {
    requests: Option<Limiter>,
    tokens: Option<Limiter>,
    /// Set by a `Retry-After`.
    not_before: Mutex<Instant>,
}

impl Pace {
    pub(super) fn new(requests: Option<NonZeroU32>, tokens: Option<NonZeroU32>) -> Self {
        let not_before = Mutex::new(Instant::now());
        Self { requests: requests.map(Limiter::new), tokens: tokens.map(Limiter::new), not_before }
    }

    pub(super) fn is_limited(&self) -> bool {
        self.requests.is_some() || self.tokens.is_some()
    }

    pub(super) fn hold_off(&self, wait: Duration) {
        let mut not_before = self.not_before.lock().expect("no holder panics");
        *not_before = (*not_before).max(Instant::now() + wait);
    }

    pub(super) async fn wait(&self, tokens: u32) {
        for (limiter, units) in [(&self.tokens, tokens), (&self.requests, 1)] {
            if let Some(limiter) = limiter {
                limiter.take(units).await;
            }
        }
    }

    pub(super) fn hold_off_left(&self) -> Option<Duration> {
        let left = *self.not_before.lock().expect("no holder panics") - Instant::now();
        (!left.is_zero()).then_some(left)
    }
}

struct Limiter {
    governor: DefaultDirectRateLimiter,
    burst: u32,
    per_minute: u32,
}

impl Limiter {
    fn new(per_minute: NonZeroU32) -> Self {
        let quota = quota(per_minute);
        Self {
            governor: RateLimiter::direct(quota),
            burst: quota.burst_size().get(),
            per_minute: per_minute.get(),
        }
    }

    /// governor never grants more than a burst at once, so a large call takes several. One that
    /// is estimated above the whole limit takes a minute, and the provider decides.
    async fn take(&self, units: u32) {
        let mut units = units.min(self.per_minute);
        while let Some(part) = NonZeroU32::new(units.min(self.burst)) {
            let _ = self.governor.until_n_ready(part).await;
            units -= part.get();
        }
    }
}

/// A minute admits the burst and the refill, so the two together must make the limit.
/// `Quota::per_minute` would admit nearly twice as much.
fn quota(per_minute: NonZeroU32) -> Quota {
    let burst = NonZeroU32::new(per_minute.get() / 30).unwrap_or(NonZeroU32::MIN);
    let refills = u64::from(per_minute.get() - burst.get() + 1);
    let period = Duration::from_nanos(60_000_000_000_u64.div_ceil(refills));
    Quota::with_period(period).expect("the period is above zero").allow_burst(burst)
}

#[cfg(test)]
mod tests {
    use governor::clock::FakeRelativeClock;

    use super::*;

    #[test]
    fn a_minute_admits_the_limit_and_no_more() {
        for limit in [1, 2, 59, 500, 200_000] {
            let clock = FakeRelativeClock::default();
            let quota = quota(NonZeroU32::new(limit).unwrap());
            let limiter = RateLimiter::direct_with_clock(quota, clock.clone());
            let mut admitted = 0;
            for _ in 0..6000 {
                while limiter.check().is_ok() {
                    admitted += 1;
                }
                clock.advance(Duration::from_millis(10));
            }
            assert!((limit * 99 / 100..=limit).contains(&admitted), "{admitted} of {limit}");
        }
    }
}
