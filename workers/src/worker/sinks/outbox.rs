//! The messages that a worker has taken from a sink's queue, and when each may be sent.

use std::{collections::HashSet, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use juror_base::model::doubling;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout_at},
};

use super::MOST_BYTES;
use crate::broker::FeedMessage;

/// How long a request that is not full waits for more items.
const GATHERING: Duration = Duration::from_millis(500);
/// The backoff for a service that is down, and for an alarm that has failed.
const RETRYING: ExponentialBuilder =
    doubling(Duration::from_secs(1), Duration::from_secs(60)).with_jitter();

/// An item that is still to be sent, with its message, which is not acked until then.
pub(super) struct Pending<Item> {
    pub(super) item: Item,
    bytes: usize,
    pub(super) message: FeedMessage,
    /// The id of the item's alarm, if it is one. The messages about one alarm are sent in order.
    alarm: Option<String>,
    /// How many tries have failed since this worker took the message.
    pub(super) failures: u32,
    /// The earliest time for the item's next try.
    due: Instant,
    waits: ExponentialBackoff,
}

/// The items that wait to be sent, in the order in which they came.
pub(super) struct Outbox<Item> {
    arriving: mpsc::Receiver<Pending<Item>>,
    pending: Vec<Pending<Item>>,
}

/// When the next request may be sent and how large it may be, as the service's answers have shown.
/// It outlives a connection to the broker.
pub(super) struct Throttle {
    not_before: Instant,
    waits: ExponentialBackoff,
    /// The most items in the next request. It falls when a request is split, and then grows back.
    items: usize,
    most_items: usize,
}

impl<Item> Pending<Item> {
    pub(super) fn new(
        item: Item,
        bytes: usize,
        message: FeedMessage,
        alarm: Option<String>,
    ) -> Self {
        let waits = RETRYING.build();
        Self { item, bytes, message, alarm, failures: 0, due: Instant::now(), waits }
    }

    /// Delays this item's next try by its own backoff, on top of the sink's, so that other items
    /// can go first. Returns how long it is until that try.
    pub(super) fn delay_retry(&mut self, throttle: &Throttle) -> Duration {
        self.due = throttle.not_before + self.waits.next().unwrap_or_default();
        self.due.duration_since(Instant::now())
    }
}

impl<Item> Outbox<Item> {
    pub(super) fn new(arriving: mpsc::Receiver<Pending<Item>>) -> Self {
        Self { arriving, pending: Vec::new() }
    }

    /// Waits until the throttle allows a request and some item is due, and takes out the items for
    /// that request.
    pub(super) async fn next_request(&mut self, throttle: &Throttle) -> Vec<Pending<Item>> {
        if throttle.not_before > Instant::now() {
            sleep_until(throttle.not_before).await;
        }
        while self.ready(1).is_empty() {
            let now = Instant::now();
            let later = self.pending.iter().map(|pending| pending.due).filter(|due| *due > now);
            // An item may have become due since the check above, so the wait always has an end.
            self.receive_until(later.min().unwrap_or(now + GATHERING)).await;
        }

        // Give a request that is not full a moment to fill, and then take what fits in it.
        let gathered = Instant::now() + GATHERING;
        while self.pending.len() < throttle.items && self.receive_until(gathered).await {}
        let mut bytes = 0;
        let mut request = Vec::new();
        for index in self.ready(throttle.items) {
            // Each removal has moved the later items forward by one.
            let index = index - request.len();
            bytes += self.pending[index].bytes;
            if bytes > MOST_BYTES && !request.is_empty() {
                break;
            }
            request.push(self.pending.remove(index));
        }
        request
    }

    /// Takes items of the last request back. They go to the front, so that they stay ahead of any
    /// later message about the same alarm.
    pub(super) fn put_back(&mut self, items: Vec<Pending<Item>>) {
        self.pending.splice(..0, items);
    }

    /// Waits for more items until `deadline`, and returns whether any came.
    async fn receive_until(&mut self, deadline: Instant) -> bool {
        let receiving = self.arriving.recv_many(&mut self.pending, usize::from(u16::MAX));
        matches!(timeout_at(deadline, receiving).await, Ok(1..))
    }

    /// The indexes of the first `most` items that are due, and that do not follow another message
    /// about the same alarm.
    fn ready(&self, most: usize) -> Vec<usize> {
        let now = Instant::now();
        let mut alarms = HashSet::new();
        let ready = self.pending.iter().enumerate().filter(|(_, pending)| {
            let is_first = pending.alarm.as_ref().is_none_or(|alarm| alarms.insert(alarm.clone()));
            is_first && pending.due <= now
        });
        ready.map(|(index, _)| index).take(most).collect()
    }
}

impl Throttle {
    pub(super) fn new(most_items: usize) -> Self {
        Self { not_before: Instant::now(), waits: RETRYING.build(), items: most_items, most_items }
    }

    /// Backs off from a service that is down, for at least `least`. Returns how long it is until
    /// the next request.
    pub(super) fn back_off(&mut self, least: Duration) -> Duration {
        let wait = self.waits.next().unwrap_or_default().max(least);
        self.pause(wait);
        wait
    }

    pub(super) fn pause(&mut self, wait: Duration) {
        self.not_before = Instant::now() + wait;
    }

    /// Halves the size of requests, after one of `count` items has failed as a whole.
    pub(super) fn halve(&mut self, count: usize) {
        self.items = count / 2;
    }

    /// Resets the backoff and doubles the size of requests, after the service has taken something.
    pub(super) fn recover(&mut self) {
        self.waits = RETRYING.build();
        self.items = self.most_items.min(2 * self.items);
    }
}
