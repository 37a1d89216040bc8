//! Delivers the messages of one sink's queue to its service.
//!
//! A message is acked once the service has taken it or refused it for good. A result that fails is
//! set aside in a wait queue of the broker for a retry, so that it holds no other message up.

use std::time::Duration;

use juror_base::{
    config::{BrokerConfig, Feed, Topic},
    metrics::{Metrics, SinkOutcome},
};
use juror_store::Forgettings;
use parking_lot::Mutex;
use tokio::{sync::mpsc, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    Answer, Event, Fate, Prepared, Sink,
    health::Health,
    outbox::{Outbox, Pending, Throttle},
};
use crate::broker::{FeedMessage, FeedReader, SetAside};

/// The pause before the runner connects to the broker again.
const RECONNECTING: Duration = Duration::from_secs(1);
/// How often the sink's health is passed on to the worker's heartbeat.
const REPORTING: Duration = Duration::from_secs(1);
/// The pause after a request in which every item failed, so that a service which fails everything
/// is not flooded.
const AFTER_A_FAILURE: Duration = Duration::from_millis(250);
/// While the service is down, a result is tried this often before it is set aside, since that
/// result may itself be what makes the service fail.
const TRIES_IN_AN_OUTAGE: u32 = 3;
/// A result that has been set aside this often has been tried for three days, and is dropped.
const MOST_TIMES_SET_ASIDE: u32 = 450;
/// The prefetch for alarms. Alarms that fail wait in the worker, where they keep their order, so
/// this is also how many can wait.
const ALARMS_AT_ONCE: usize = 1000;
const GONE: &str =
    "answered HTTP 410, and is sent nothing until its settings change or the worker restarts";

/// Runs one sink.
pub(super) struct Runner {
    feed: Feed,
    broker: BrokerConfig,
    metrics: Metrics,
    forgettings: Forgettings,
    stop: CancellationToken,
    health: Mutex<Health>,
}

/// Why a runner has stopped reading its queue.
enum End {
    /// The sink was told to stop, or is making way for a `forget`.
    Stopped,
    /// The service wants no more messages.
    Gone,
}

/// The items of a request that are to be retried.
struct Unsent<Item> {
    /// The items that this worker keeps for its own retry.
    kept: Vec<Pending<Item>>,
    /// The messages that go to a wait queue.
    to_set_aside: Vec<FeedMessage>,
    /// What the service did to the last of `to_set_aside` that it failed.
    why: Option<String>,
}

impl Runner {
    pub(super) fn new(
        feed: Feed,
        broker: BrokerConfig,
        metrics: Metrics,
        forgettings: Forgettings,
        stop: CancellationToken,
    ) -> Self {
        Self { feed, broker, metrics, forgettings, stop, health: Mutex::default() }
    }

    /// Sends the queue's messages to `sink`, and reconnects whenever the broker is lost, until
    /// `stop`. A request that is in flight then is finished first.
    pub(super) async fn run<S: Sink>(self, sink: S) {
        self.metrics.sinks.start(&self.feed);
        let sending = async {
            let items = if self.feed.topic == Topic::Alarms { 1 } else { S::MOST_ITEMS };
            let mut throttle = Throttle::new(items);
            while !self.stop.is_cancelled() {
                match self.drain(&sink, &mut throttle).await {
                    Ok(End::Stopped) => {}
                    Ok(End::Gone) => {
                        tracing::error!("the sink `{}` {GONE}", self.feed.sink.name);
                        self.health.lock().set_outage(Some(GONE.to_owned()));
                        self.stop.cancelled().await;
                    }
                    Err(error) => {
                        tracing::debug!(sink = self.feed.sink.name, "its queue was lost: {error:#}")
                    }
                }
                self.stop.run_until_cancelled(sleep(RECONNECTING)).await;
            }
        };
        tokio::select! { () = sending => {}, () = self.report() => {} }
        self.metrics.activity.set_sink_failure(self.feed.queue(), None);
    }

    /// Keeps the worker's heartbeat up to date with what is wrong with the sink. It never returns.
    async fn report(&self) {
        let queue = self.feed.queue();
        loop {
            let depths = self.metrics.activity.queues().unwrap_or_default();
            let backlog = depths.iter().find(|(kind, _)| *kind == queue).map_or(0, |own| own.1);
            let problem = self.health.lock().problem(backlog);
            self.metrics.activity.set_sink_failure(queue.clone(), problem);
            sleep(REPORTING).await;
        }
    }

    /// Connects to the sink's queue, and reads and sends side by side until either has to stop.
    async fn drain<S: Sink>(&self, sink: &S, throttle: &mut Throttle) -> anyhow::Result<End> {
        let prefetch = match self.feed.topic {
            Topic::Alarms => ALARMS_AT_ONCE,
            // Enough for the next request to be ready while one is in flight.
            Topic::Results => 2 * S::MOST_ITEMS - 1,
        };
        // `forget` can delete only the messages that no worker holds. So the sink waits while a
        // `forget` is running, and disconnects when a new one starts.
        let Some(known) = self.stop.run_until_cancelled(self.forgettings.none_open()).await else {
            return Ok(End::Stopped);
        };
        let opening = FeedReader::open(&self.broker, &self.feed, prefetch as u16);
        let Some(opened) = self.stop.run_until_cancelled(opening).await else {
            return Ok(End::Stopped);
        };
        let mut reader = opened?;
        let (sender, receiver) = mpsc::channel(prefetch);
        let draining = async {
            let set_aside = reader.set_aside().await?;
            tokio::select! {
                ended = self.read(sink, &mut reader, sender) => ended,
                ended = self.send(sink, Outbox::new(receiver), &set_aside, throttle) => ended,
                () = self.forgettings.outdated(&known) => Ok(End::Stopped),
            }
        };
        let drained = draining.await;
        reader.close().await;
        drained
    }

    /// Moves messages from the queue to the outbox, and ends those that are not to be sent. It
    /// returns only with an error.
    async fn read<S: Sink>(
        &self,
        sink: &S,
        reader: &mut FeedReader,
        outbox: mpsc::Sender<Pending<S::Item>>,
    ) -> anyhow::Result<End> {
        loop {
            let message = reader.next().await?;
            let event = match self.feed.topic {
                Topic::Alarms => serde_json::from_slice(message.body()).map(Event::Alarm),
                Topic::Results => serde_json::from_slice(message.body()).map(Event::Result),
            };
            let alarm = match &event {
                Ok(Event::Alarm(notice)) => Some(notice.alarm.id.clone()),
                _ => None,
            };
            let prepared = match event {
                Ok(Event::Result(result)) if !self.feed.takes(&result) => {
                    message.ack().await?;
                    continue;
                }
                Ok(event) => sink.prepare(event).await?,
                Err(_) => Prepared::Unsendable,
            };
            match prepared {
                Prepared::Ready { item, bytes } => {
                    // If the outbox is gone, closing the reader returns the message to its queue.
                    drop(outbox.send(Pending::new(item, bytes, message, alarm)).await)
                }
                Prepared::Unsendable => {
                    let why = "can take no message that is so large or cannot be read";
                    self.give_up(message, why.to_owned()).await?
                }
                Prepared::NoTrace => self.end(message, SinkOutcome::NoTrace).await?,
            }
        }
    }

    /// Sends the outbox's items, one request at a time, and acts on each answer.
    async fn send<S: Sink>(
        &self,
        sink: &S,
        mut outbox: Outbox<S::Item>,
        set_aside: &SetAside,
        throttle: &mut Throttle,
    ) -> anyhow::Result<End> {
        while let Some(request) = self.stop.run_until_cancelled(outbox.next_request(throttle)).await
        {
            let items = Vec::from_iter(request.iter().map(|pending| &pending.item));
            let fates = match sink.post(&items).await {
                // Any one item may be the cause, so try again with half as many.
                Answer::Whole(Fate::Refused(_) | Fate::Failed(_)) if request.len() > 1 => {
                    throttle.halve(request.len());
                    outbox.put_back(request);
                    continue;
                }
                Answer::Whole(fate) => vec![fate; request.len()],
                Answer::Each(fates) => fates,
            };
            let is_gone = fates.iter().any(|fate| matches!(fate, Fate::Gone));
            let is_outage = self.pace(&fates, throttle);
            let Unsent { kept, to_set_aside, why } =
                self.settle(request, fates, is_outage, throttle).await?;
            outbox.put_back(kept);
            let wait = set_aside.put(to_set_aside).await?;
            if let Some(why) = why {
                self.note_retry(why, wait);
            }
            if is_gone {
                return Ok(End::Gone);
            }
        }
        Ok(End::Stopped)
    }

    /// Sets the time of the next request from the answers to this one. Returns whether the service
    /// is down, which it is not if it took any item.
    fn pace(&self, fates: &[Fate], throttle: &mut Throttle) -> bool {
        let mut outage = None;
        let mut asked_wait = Duration::ZERO;
        for fate in fates {
            if let Fate::Later { why, retry_after } = fate {
                outage = Some(why.clone());
                asked_wait = asked_wait.max(retry_after.unwrap_or_default());
            }
        }
        if fates.iter().any(|fate| matches!(fate, Fate::Sent | Fate::NoTrace | Fate::Early)) {
            outage = None;
            throttle.recover();
            throttle.pause(asked_wait);
        } else if let Some(why) = &outage {
            let wait = throttle.back_off(asked_wait);
            tracing::warn!("the sink `{}` {why}; trying again in {wait:.0?}", self.feed.sink.name);
        } else {
            throttle.pause(AFTER_A_FAILURE);
        }
        let is_outage = outage.is_some();
        self.health.lock().set_outage(outage);
        is_outage
    }

    /// Acks the items of a request that need no retry, and sorts the rest by where they wait.
    async fn settle<Item>(
        &self,
        request: Vec<Pending<Item>>,
        fates: Vec<Fate>,
        is_outage: bool,
        throttle: &Throttle,
    ) -> lapin::Result<Unsent<Item>> {
        let is_alarm = self.feed.topic == Topic::Alarms;
        let mut unsent = Unsent { kept: Vec::new(), to_set_aside: Vec::new(), why: None };
        for (mut pending, fate) in request.into_iter().zip(fates) {
            let is_too_old = pending.message.times_set_aside() >= MOST_TIMES_SET_ASIDE;
            let why = match fate {
                Fate::Sent => {
                    self.end(pending.message, SinkOutcome::Sent).await?;
                    continue;
                }
                Fate::NoTrace => {
                    self.end(pending.message, SinkOutcome::NoTrace).await?;
                    continue;
                }
                Fate::Refused(why) => {
                    self.give_up(pending.message, why).await?;
                    continue;
                }
                Fate::Failed(why) if is_too_old => {
                    self.give_up(pending.message, format!("{why} for three days")).await?;
                    continue;
                }
                // The message goes back to its queue when the connection closes.
                Fate::Gone => continue,
                Fate::Early => None,
                Fate::Failed(why) | Fate::Later { why, .. } => Some(why),
            };
            self.metrics.sinks.count(&self.feed, SinkOutcome::Retried, 1);
            pending.failures += 1;
            // An alarm stays here to keep its order. A result stays for a few tries of an outage,
            // when no other would get through either.
            if is_alarm {
                let wait = pending.delay_retry(throttle);
                self.note_retry(why.unwrap_or_default(), wait);
                unsent.kept.push(pending);
            } else if is_outage && pending.failures < TRIES_IN_AN_OUTAGE {
                unsent.kept.push(pending);
            } else {
                unsent.why = why.or(unsent.why);
                unsent.to_set_aside.push(pending.message);
            }
        }
        Ok(unsent)
    }

    /// Records a retry in the sink's health, and logs it unless others are waiting already.
    fn note_retry(&self, why: String, wait: Duration) {
        if self.health.lock().note_retry(why.clone(), wait) {
            let name = &self.feed.sink.name;
            tracing::warn!("the sink `{name}` {why} to a message, which waits for another try");
        }
    }

    /// Drops a message that the service will never take.
    async fn give_up(&self, message: FeedMessage, why: String) -> lapin::Result<()> {
        if self.health.lock().note_drop(why.clone()) {
            let name = &self.feed.sink.name;
            tracing::warn!(
                "the sink `{name}` {why}, so a message is dropped; `juror status` counts any more"
            );
        }
        self.end(message, SinkOutcome::Refused).await
    }

    /// Acks a message, and counts its outcome.
    async fn end(&self, message: FeedMessage, outcome: SinkOutcome) -> lapin::Result<()> {
        message.ack().await?;
        self.metrics.sinks.count(&self.feed, outcome, 1);
        Ok(())
    }
}
