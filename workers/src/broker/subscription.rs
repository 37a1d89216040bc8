//! A worker's supply of jobs.

use anyhow::{Context, bail};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use juror_base::{
    config::{BrokerConfig, prefetch},
    model::{JudgeQueue, Queue},
};
use lapin::{Channel, Connection, message::Delivery, types::ShortString};
use tokio_util::sync::CancellationToken;

use super::{
    acks::{Ack, Acks},
    close_after_acks, connect, consume, envelope,
    large_jobs::{Counted, Fetcher, Pushed},
    topology::Names,
};

/// The lowest prefetch for shadow jobs. They may be large, so their prefetch is otherwise only a
/// quarter of the worker's concurrency.
const LEAST_SHADOW_PREFETCH: u16 = 16;

/// A worker's subscription to all the queues that hold ready jobs.
///
/// It has a connection of its own, because a broker under a memory alarm stops reading from
/// connections that publish, and acks must still get through.
pub struct Subscription {
    connection: Connection,
    channel: Channel,
    acks: Acks,
    names: Names,
    judges: Vec<String>,
    concurrency: u16,
    fetcher: Fetcher,
    /// The fetcher has a channel of its own, on which the broker numbers deliveries afresh.
    acks_of_fetched: Acks,
    /// Stops the fetching of large jobs that the last [`Self::start`] began.
    fetching: CancellationToken,
    /// The tags of the consumers that have not been cancelled.
    tags: Vec<ShortString>,
    events: SelectAll<BoxStream<'static, Event>>,
}

/// A job that the broker has delivered, with the queue that it came from.
pub struct Taken {
    pub delivery: Delivery,
    pub ack: Ack,
    pub queue: Queue,
    /// How often that queue has delivered the job before without getting an ack.
    pub unacked: i64,
    _counted: Option<Counted>,
}

impl Taken {
    fn new(ack: Ack, delivery: Delivery, queue: &Queue, counted: Option<Counted>) -> Self {
        let unacked = envelope::unacked_deliveries(&delivery.properties);
        Self { delivery, ack, queue: queue.clone(), unacked, _counted: counted }
    }
}

/// An item in the merged stream of all consumers.
enum Event {
    Delivered(Box<lapin::Result<Taken>>),
    /// The consumer with this tag has no more deliveries.
    Ended(ShortString),
}

impl Subscription {
    /// Connects, and takes no jobs until [`Subscription::start`].
    pub async fn open(config: &BrokerConfig, concurrency: u16) -> anyhow::Result<Self> {
        let connection = connect(config, "consumer").await?;
        let channel = connection.create_channel().await?;
        let names = Names::new(config);
        Ok(Self {
            fetcher: Fetcher::new(connection.create_channel().await?),
            acks_of_fetched: Acks::spawn(),
            fetching: CancellationToken::new(),
            connection,
            channel,
            acks: Acks::spawn(),
            names,
            judges: config.judges.clone(),
            concurrency,
            tags: Vec::new(),
            events: SelectAll::new(),
        })
    }

    /// Adds the judges of a new config, and returns whether any is new, in which case the
    /// subscription must be started again. No judge is removed, since its queues may still hold
    /// jobs.
    pub fn add_judges(&mut self, judges: &[String]) -> bool {
        let new = Vec::from_iter(judges.iter().filter(|it| !self.judges.contains(it)).cloned());
        self.judges.extend_from_slice(&new);
        !new.is_empty()
    }

    pub fn is_started(&self) -> bool {
        !self.tags.is_empty()
    }

    /// Whether the subscription is cancelled, and every delivery that was on its way has arrived.
    pub fn is_drained(&self) -> bool {
        self.events.is_empty()
    }

    /// Starts to take jobs from every queue. Suspects come one at a time, so that a crash points at
    /// one job.
    pub async fn start(&mut self) -> anyhow::Result<()> {
        self.fetching = CancellationToken::new();
        let names = &self.names;
        let prefetch = prefetch(self.concurrency);
        let shadow_prefetch = self.concurrency.div_ceil(4).max(LEAST_SHADOW_PREFETCH);
        let mut queues = vec![
            (names.suspects.clone(), 1, Queue::Suspects),
            (names.jobs.clone(), prefetch, Queue::Shared),
            (names.returned.clone(), prefetch, Queue::Shared),
            (names.large.clone(), 1, Queue::Large),
            (names.shadow_jobs.clone(), shadow_prefetch, Queue::Shadow),
        ];
        for queue in self.judges.iter().flat_map(|judge| JudgeQueue::all(judge)) {
            let prefetch = if queue.is_large { 1 } else { prefetch };
            queues.push((names.judge(&queue), prefetch, Queue::Judge(queue)));
        }
        for (name, prefetch, queue) in queues {
            let pushed = queue.is_large().then(|| self.fetch(name.clone(), queue.clone()));
            self.consume(&name, prefetch, queue, pushed).await?;
        }
        Ok(())
    }

    /// Subscribes to the queue `name`. For a queue of large jobs, `pushed` counts its deliveries.
    async fn consume(
        &mut self,
        name: &str,
        prefetch: u16,
        queue: Queue,
        pushed: Option<Pushed>,
    ) -> lapin::Result<()> {
        let consumer = consume(&self.channel, name, prefetch).await?;
        self.tags.push(consumer.tag());
        let end = stream::iter([Event::Ended(consumer.tag())]);
        let (acks, reach) = (self.acks.clone(), prefetch.saturating_sub(self.concurrency));
        let deliveries = consumer.map(move |next| {
            let taken = next.map(|it| {
                Taken::new(acks.of(&it, reach), it, &queue, pushed.as_ref().map(Pushed::count))
            });
            Event::Delivered(taken.into())
        });
        self.events.push(deliveries.chain(end).boxed());
        Ok(())
    }

    /// Starts to fetch large jobs from a queue, in addition to the one that the queue pushes.
    fn fetch(&mut self, name: String, queue: Queue) -> Pushed {
        let pushed = Pushed::default();
        let jobs = self.fetcher.jobs(name, pushed.clone(), self.fetching.clone());
        let acks = self.acks_of_fetched.clone();
        let deliveries = jobs.map(move |next| {
            let taken =
                next.map(|(it, counted)| Taken::new(acks.of(&it, 0), it, &queue, Some(counted)));
            Event::Delivered(taken.into())
        });
        self.events.push(deliveries.boxed());
        pushed
    }

    /// Stops taking jobs. The deliveries that are already on their way still arrive.
    pub async fn cancel(&mut self) -> anyhow::Result<()> {
        self.fetching.cancel();
        for tag in std::mem::take(&mut self.tags) {
            self.channel.basic_cancel(tag, Default::default()).await?;
        }
        Ok(())
    }

    /// The next job from any queue, or `None` once the subscription is cancelled and drained.
    pub async fn next(&mut self) -> anyhow::Result<Option<Taken>> {
        while let Some(event) = self.events.next().await {
            match event {
                Event::Delivered(taken) => {
                    return (*taken).context("the broker was lost").map(Some);
                }
                // A consumer that was not cancelled here ends when, for example, its queue is
                // deleted.
                Event::Ended(tag) if self.tags.contains(&tag) => {
                    bail!("the broker ended the subscription")
                }
                Event::Ended(_) => {}
            }
        }
        Ok(None)
    }

    /// Disconnects. The deliveries that are not acked go back to their queues.
    pub async fn close(self) {
        close_after_acks(&self.connection, &self.channel, &self.names.jobs).await;
    }
}
