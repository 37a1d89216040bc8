//! Takes one sink's queue to it. A message is acked once the sink has it, or has refused it for good.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use lapin::Acker;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{Answer, Event, MOST_BYTES, Sink};
use crate::{
    broker::FeedReader,
    config::{BrokerConfig, Feed, Topic},
    metrics::{Metrics, SinkOutcome},
    model::doubling,
};

/// How long a request that is not full waits for more.
const GATHERING: Duration = Duration::from_millis(500);
const FIRST_WAIT: Duration = Duration::from_secs(1);
const RETRYING: ExponentialBuilder = doubling(FIRST_WAIT, Duration::from_secs(60)).with_jitter();

pub(super) struct Runner {
    pub(super) feed: Feed,
    pub(super) broker: BrokerConfig,
    pub(super) metrics: Metrics,
    pub(super) stop: CancellationToken,
}

/// An item whose delivery is not acked yet.
struct Owed<Item> {
    item: Item,
    bytes: usize,
    acker: Acker,
}

/// What the sink's answers have asked for. It outlives a connection to the broker.
struct Throttle {
    not_before: Instant,
    waits: ExponentialBackoff,
    items: usize,
    most_items: usize,
}

impl Runner {
    /// Until `stop`, after which it finishes the request that is on its way.
    pub(super) async fn run<S: Sink>(self, sink: S) {
        self.metrics.sinks.start(&self.feed);
        // Alarms keep their order.
        let items = if self.feed.topic == Topic::Alarms { 1 } else { S::MOST_ITEMS };
        let mut throttle = Throttle {
            not_before: Instant::now(),
            waits: RETRYING.build(),
            items,
            most_items: items,
        };
        while !self.stop.is_cancelled() {
            if let Err(error) = self.drain(&sink, &mut throttle).await {
                tracing::debug!(sink = self.feed.sink.name, "its queue was lost: {error:#}");
            }
            self.stop.run_until_cancelled(sleep(FIRST_WAIT)).await;
        }
        self.metrics.activity.set_sink_failure(self.feed.queue(), None);
    }

    async fn drain(&self, sink: &impl Sink, throttle: &mut Throttle) -> anyhow::Result<()> {
        // The next request is ready while one is on its way.
        let prefetch = 2 * throttle.most_items - 1;
        let opening = FeedReader::open(&self.broker, &self.feed, prefetch as u16);
        let Some(opened) = self.stop.run_until_cancelled(opening).await else { return Ok(()) };
        let (mut reader, (sender, receiver)) = (opened?, mpsc::channel(prefetch));
        let drained = tokio::select! {
            ended = self.read(sink, &mut reader, sender) => ended,
            ended = self.send(sink, receiver, throttle) => ended,
        };
        reader.close().await;
        drained
    }

    async fn read<S: Sink>(
        &self,
        sink: &S,
        reader: &mut FeedReader,
        owed: mpsc::Sender<Owed<S::Item>>,
    ) -> anyhow::Result<()> {
        loop {
            let delivery = reader.next().await?;
            let event = match self.feed.topic {
                Topic::Alarms => serde_json::from_slice(&delivery.data).map(Event::Alarm),
                Topic::Results => serde_json::from_slice(&delivery.data).map(Event::Result),
            };
            let (acker, prepared) = match event {
                Ok(Event::Result(result)) if !self.feed.takes(&result) => {
                    delivery.acker.ack(Default::default()).await?;
                    continue;
                }
                Ok(event) => (delivery.acker, sink.prepare(event).await?),
                Err(_) => (delivery.acker, Err(SinkOutcome::Refused)),
            };
            match prepared {
                Ok((item, bytes)) => drop(owed.send(Owed { item, bytes, acker }).await),
                Err(outcome) => self.end(&acker, outcome).await?,
            }
        }
    }

    async fn send<S: Sink>(
        &self,
        sink: &S,
        mut arriving: mpsc::Receiver<Owed<S::Item>>,
        throttle: &mut Throttle,
    ) -> anyhow::Result<()> {
        let mut owed = Vec::new();
        while self
            .stop
            .run_until_cancelled(gather(&mut arriving, &mut owed, throttle))
            .await
            .is_some()
        {
            let (mut items, mut bytes) = (Vec::new(), 0);
            for next in owed.iter().take(throttle.items) {
                bytes += next.bytes;
                items.extend((items.is_empty() || bytes <= MOST_BYTES).then_some(&next.item));
            }
            let (answer, count) = (sink.post(&items).await, items.len());
            let failure =
                if let Answer::Later { why, .. } = &answer { Some(why.clone()) } else { None };
            self.metrics.activity.set_sink_failure(self.feed.queue(), failure);
            match answer {
                // One of them may be the cause, or their size.
                Answer::Refused if count > 1 => throttle.items = count / 2,
                Answer::Refused => {
                    self.settle(&mut owed, vec![SinkOutcome::Refused], throttle).await?
                }
                Answer::Each(outcomes) => self.settle(&mut owed, outcomes, throttle).await?,
                Answer::Later { why, retry_after } => {
                    self.metrics.sinks.count(&self.feed, SinkOutcome::Retried, count);
                    let wait = throttle.back_off(retry_after.unwrap_or_default());
                    let name = &self.feed.sink.name;
                    tracing::warn!("the sink `{name}` {why}; trying again in {wait:.0?}");
                }
            }
        }
        Ok(())
    }

    /// Ends the first items as the sink has answered. Those to try again go to the back.
    async fn settle<Item>(
        &self,
        owed: &mut Vec<Owed<Item>>,
        outcomes: Vec<SinkOutcome>,
        throttle: &mut Throttle,
    ) -> lapin::Result<()> {
        if outcomes.iter().all(|outcome| *outcome == SinkOutcome::Retried) {
            throttle.back_off(Duration::ZERO);
        } else {
            throttle.waits = RETRYING.build();
            throttle.items = throttle.most_items.min(2 * throttle.items);
        }
        let answered = Vec::from_iter(owed.drain(..outcomes.len()));
        for (one, outcome) in answered.into_iter().zip(outcomes) {
            if outcome == SinkOutcome::Retried {
                self.metrics.sinks.count(&self.feed, outcome, 1);
                owed.push(one);
            } else {
                self.end(&one.acker, outcome).await?;
            }
        }
        Ok(())
    }

    async fn end(&self, acker: &Acker, outcome: SinkOutcome) -> lapin::Result<()> {
        if outcome == SinkOutcome::Refused {
            tracing::warn!(
                "the sink `{}` refused a message, which is dropped",
                self.feed.sink.name
            );
        }
        acker.ack(Default::default()).await?;
        self.metrics.sinks.count(&self.feed, outcome, 1);
        Ok(())
    }
}

/// Waits until there is something to send, and it is time to.
async fn gather<T>(arriving: &mut mpsc::Receiver<T>, owed: &mut Vec<T>, throttle: &Throttle) {
    if owed.is_empty() {
        arriving.recv_many(owed, throttle.items).await;
    }
    if throttle.not_before > Instant::now() {
        sleep_until(throttle.not_before).await;
    }
    let gathered = Instant::now() + GATHERING;
    while owed.len() < throttle.items
        && let Ok(Some(more)) = timeout_at(gathered, arriving.recv()).await
    {
        owed.push(more);
    }
}

impl Throttle {
    fn back_off(&mut self, least: Duration) -> Duration {
        let wait = self.waits.next().unwrap_or_default().max(least);
        self.not_before = Instant::now() + wait;
        wait
    }
}
