//! Keeps this process's calls to one judge within its share of the fleet's rate limits.

use std::{num::NonZeroU32, time::Duration};

use governor::{DefaultDirectRateLimiter, Quota};
use juror_store::{Rate, Share};

/// The limits on requests and on tokens, for the share that this process last had.
#[derive(Default)]
pub(super) struct RateLimiter {
    share: Share,
    requests: Option<Limiter>,
    tokens: Option<Limiter>,
}

impl RateLimiter {
    /// Waits until a call of this many tokens is within `share`.
    pub(super) async fn wait(&mut self, share: Share, tokens: u32) {
        if share != self.share {
            // A new limiter starts empty if other members, or this process under its old share, may
            // just have used the burst.
            let drained = share.members > 1 || self.share.members > 0;
            let limiter = |limit| Limiter::new(limit, share.members, drained);
            let Rate { requests, tokens } = share.rate;
            *self = Self { share, requests: requests.map(limiter), tokens: tokens.map(limiter) };
        }
        for (limiter, units) in [(&self.tokens, tokens), (&self.requests, 1)] {
            if let Some(limiter) = limiter {
                limiter.take(units).await;
            }
        }
    }
}

/// How long this process's share of the rate limits takes to pay for one call. It is zero if the
/// judge has no limits.
pub(super) fn time_for(share: Share, tokens: u32) -> Duration {
    let time = |limit: Option<NonZeroU32>, units: u32| {
        Some(Duration::from_secs(60) * share.members * units.min(limit?.get()) / limit?.get())
    };
    time(share.rate.requests, 1).max(time(share.rate.tokens, tokens)).unwrap_or_default()
}

struct Limiter {
    governor: DefaultDirectRateLimiter,
    burst: u32,
    per_minute: u32,
}

impl Limiter {
    fn new(per_minute: NonZeroU32, members: u32, drained: bool) -> Self {
        let quota = quota(per_minute, members);
        let governor = governor::RateLimiter::direct(quota);
        if drained {
            let _ = governor.check_n(quota.burst_size());
        }
        Self { governor, burst: quota.burst_size().get(), per_minute: per_minute.get() }
    }

    /// Waits for `units`. governor never grants more than a burst at once, so a large call takes
    /// several. A call that is estimated above the whole limit takes all of it, and the provider
    /// decides.
    async fn take(&self, units: u32) {
        let mut units = units.min(self.per_minute);
        while let Some(part) = NonZeroU32::new(units.min(self.burst)) {
            let _ = self.governor.until_n_ready(part).await;
            units -= part.get();
        }
    }
}

/// One member's quota. A minute admits the burst and the refill, so the two together must make the
/// share. `Quota::per_minute` would admit nearly twice as much.
fn quota(per_minute: NonZeroU32, members: u32) -> Quota {
    let limit = per_minute.get();
    let members = members.max(1);
    let share = (limit / members).max(1);
    let burst = NonZeroU32::new(share / 30).unwrap_or(NonZeroU32::MIN);
    let refills = u64::from(share - burst.get() + 1);
    // With more members than the limit, each has its one call less often than every minute.
    let period =
        Duration::from_nanos(60_000_000_000_u64.div_ceil(refills)) * members.div_ceil(limit);
    Quota::with_period(period).expect("the period is above zero").allow_burst(burst)
}

#[cfg(test)]
mod tests {
    use governor::clock::FakeRelativeClock;

    use super::*;

    /// How many calls the members get in all, if each takes whatever it can.
    fn admitted(limit: u32, members: u32, minutes: u32) -> u32 {
        let clock = FakeRelativeClock::default();
        let quota = quota(NonZeroU32::new(limit).unwrap(), members);
        let limiter = governor::RateLimiter::direct_with_clock(quota, clock.clone());
        let mut admitted = 0;
        for _ in 0..6000 * minutes {
            while limiter.check().is_ok() {
                admitted += members;
            }
            clock.advance(Duration::from_millis(10));
        }
        admitted
    }

    #[test]
    fn a_minute_admits_the_limit_and_no_more() {
        for limit in [1, 2, 59, 500, 200_000] {
            for members in [1, 2, 7, 40].into_iter().filter(|members| *members <= limit) {
                let admitted = admitted(limit, members, 1);
                let least = limit - limit % members;
                assert!((least * 99 / 100..=limit).contains(&admitted), "{admitted} of {limit}");
            }
        }
    }

    #[test]
    fn more_members_than_calls_keep_the_limit_on_average() {
        assert_eq!(admitted(2, 6, 9), 18);
    }

    #[test]
    fn a_member_that_joins_others_brings_no_burst() {
        let burst_is_there =
            |drained| Limiter::new(NonZeroU32::MIN, 2, drained).governor.check().is_ok();
        assert_eq!([false, true].map(burst_is_there), [true, false]);
    }
}
