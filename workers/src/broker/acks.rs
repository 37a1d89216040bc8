//! Acks a channel's deliveries several at a time. Each ack is a write to a quorum queue's log, and
//! costs the broker about the same for one job as for hundreds.
//!
//! An ack for several covers every delivery of the channel up to its own. So it is sent only where
//! all of those have ended, and a job that ends before earlier ones waits briefly for them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, ensure};
use futures_util::future::join_all;
use juror_base::model::background;
use lapin::{Acker, message::Delivery, options::BasicAckOptions};
use tokio::sync::{mpsc, oneshot};

/// The longest that a finished job's ack waits for earlier jobs. If the worker dies meanwhile, the
/// finished job is delivered again, and finds its stored result.
const LONGEST_WAIT: Duration = Duration::from_millis(100);
/// The pause between two rounds of acks, in which more gather.
const BETWEEN_ROUNDS: Duration = Duration::from_millis(2);
const CLOSED: &str = "its channel has closed";

/// The task that acks for one channel. Nothing else may ack, nack or reject on that channel.
#[derive(Clone)]
pub(super) struct Acks(mpsc::UnboundedSender<Request>);

/// The means to ack one delivery.
#[derive(Clone)]
pub struct Ack {
    acks: Acks,
    acker: Acker,
    tag: u64,
    reach: u64,
}

struct Request {
    ack: Ack,
    sent: oneshot::Sender<anyhow::Result<()>>,
}

impl Acks {
    pub(super) fn spawn() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        background::spawn("acking jobs", send_in_rounds(receiver));
        Self(sender)
    }

    /// The ack waits only if it is at most `reach` deliveries past the oldest unfinished one. Acks
    /// that wait use up prefetch, so `reach` must leave enough of that to keep the judge busy.
    pub(super) fn of(&self, delivery: &Delivery, reach: u16) -> Ack {
        let (acker, tag) = (delivery.acker.clone(), delivery.delivery_tag);
        Ack { acks: self.clone(), acker, tag, reach: reach.into() }
    }
}

impl Ack {
    /// Returns once the ack is on its way to the broker. Call it once for a delivery.
    pub async fn send(&self) -> anyhow::Result<()> {
        let (sent, outcome) = oneshot::channel();
        self.acks.0.send(Request { ack: self.clone(), sent }).ok().context(CLOSED)?;
        outcome.await.context(CLOSED)?
    }
}

async fn send_in_rounds(mut requests: mpsc::UnboundedReceiver<Request>) {
    let mut deliveries = Deliveries::new();
    loop {
        // While any ack waits, the rounds go on with or without a new request.
        let mut first = None;
        if deliveries.waiting.is_empty() {
            let Some(request) = requests.recv().await else { return };
            first = Some(request);
        }
        let now = Instant::now();
        for request in first.into_iter().chain(std::iter::from_fn(|| requests.try_recv().ok())) {
            deliveries.end(request.ack.tag, request.ack.reach, now, request);
        }
        join_all(deliveries.take_due(now).into_iter().map(ack_together)).await;
        tokio::time::sleep(BETWEEN_ROUNDS).await;
    }
}

/// Sends one ack for all of `group`, and tells each of them how that went.
async fn ack_together(group: Vec<Request>) {
    let Some(last) = group.last() else { return };
    let acking = async {
        ensure!(last.ack.acker.ack(BasicAckOptions { multiple: group.len() > 1 }).await?, CLOSED);
        Ok(())
    };
    let outcome: anyhow::Result<()> = acking.await;
    for request in group {
        let _ = request.sent.send(outcome.as_ref().copied().map_err(|error| anyhow!("{error:#}")));
    }
}

/// Which of a channel's deliveries have ended. The broker numbers them from 1 without a gap, so a
/// tag that has not ended is open, even if the worker has yet to see its delivery.
struct Deliveries<T> {
    highest_ended: u64,
    /// The open tags below `highest_ended`.
    open: BTreeSet<u64>,
    /// The deliveries that have ended and are not acked, by their tags.
    waiting: BTreeMap<u64, Waiting<T>>,
}

struct Waiting<T> {
    /// How far past the oldest open tag this one may be and still wait.
    reach: u64,
    until: Instant,
    request: T,
}

impl<T> Deliveries<T> {
    fn new() -> Self {
        Self { highest_ended: 0, open: BTreeSet::new(), waiting: BTreeMap::new() }
    }

    fn end(&mut self, tag: u64, reach: u64, now: Instant, request: T) {
        self.open.extend(self.highest_ended + 1..tag);
        self.open.remove(&tag);
        self.highest_ended = self.highest_ended.max(tag);
        self.waiting.insert(tag, Waiting { reach, until: now + LONGEST_WAIT, request });
    }

    /// Takes the deliveries to ack now, in groups that each need one ack. All that come before the
    /// oldest open tag are one group, in order. Any other is a group by itself.
    fn take_due(&mut self, now: Instant) -> Vec<Vec<T>> {
        let oldest_open = self.open.first().copied().unwrap_or(self.highest_ended + 1);
        let before = self.waiting.extract_if(..oldest_open, |_, _| true);
        let together = Vec::from_iter(before.map(|(_, waiting)| waiting.request));
        let is_due =
            |tag: &u64, it: &mut Waiting<T>| it.until <= now || tag - oldest_open > it.reach;
        let alone = self.waiting.extract_if(.., is_due).map(|(_, waiting)| vec![waiting.request]);
        [together].into_iter().filter(|group| !group.is_empty()).chain(alone).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONE: [[u64; 0]; 0] = [];

    fn after_ending(deliveries: &mut Deliveries<u64>, tags: &[u64], now: Instant) -> Vec<Vec<u64>> {
        tags.iter().for_each(|&tag| deliveries.end(tag, 3, now, tag));
        deliveries.take_due(now)
    }

    #[test]
    fn jobs_that_end_a_little_out_of_order_share_one_ack() {
        let (mut deliveries, now) = (Deliveries::new(), Instant::now());
        assert_eq!(after_ending(&mut deliveries, &[1], now), [[1]]);
        assert_eq!(after_ending(&mut deliveries, &[4, 3], now), NONE);
        assert_eq!(after_ending(&mut deliveries, &[2, 6], now), [[2, 3, 4]]);
    }

    #[test]
    fn a_slow_job_holds_up_only_a_few_acks_and_those_only_briefly() {
        let (mut deliveries, now) = (Deliveries::new(), Instant::now());
        assert_eq!(after_ending(&mut deliveries, &[2, 3, 4, 5, 6], now), [[5], [6]]);
        assert_eq!(after_ending(&mut deliveries, &[], now + LONGEST_WAIT), [[2], [3], [4]]);
    }

    #[test]
    fn in_any_order_each_job_is_acked_once_and_none_before_it_has_ended() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut deliveries, mut now) = (Deliveries::new(), Instant::now());
            let mut running = Vec::from_iter(1..=100_u64);
            let mut unacked = BTreeSet::from_iter(running.clone());
            let disorder = random.usize(1..=20);
            while !(running.is_empty() && deliveries.waiting.is_empty()) {
                let ending = Vec::from_iter(
                    (0..random.usize(..=5).min(running.len()))
                        .map(|_| running.remove(random.usize(..disorder.min(running.len())))),
                );
                now += Duration::from_millis(random.u64(..60));
                for group in after_ending(&mut deliveries, &ending, now) {
                    // These are the tags that the broker takes the group's ack to mean.
                    let last = group[group.len() - 1];
                    let first = if group.len() > 1 { 0 } else { last };
                    let acked = Vec::from_iter(unacked.extract_if(first..=last, |_| true));
                    assert_eq!(acked, group, "seed {seed}");
                    assert!(acked.iter().all(|tag| !running.contains(tag)), "seed {seed}");
                }
            }
            assert!(unacked.is_empty() && deliveries.open.is_empty(), "seed {seed}");
        }
    }
}
