//! A worker's supply of jobs.

use anyhow::{Context, bail};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use lapin::{
    Channel, Connection,
    message::Delivery,
    options::{BasicConsumeOptions, BasicQosOptions},
    types::{FieldTable, ShortString},
};

use super::{close_after_acks, connect, envelope, topology::Names};
use crate::{config::BrokerConfig, model::Queue};

/// Times the limit on a job's size, this bounds the memory of those that wait for their turn.
const LARGE_PREFETCH: u16 = 16;

/// It has a connection of its own, because a broker under a memory alarm stops reading from
/// connections that publish, and acks must still get through.
pub struct Subscription {
    connection: Connection,
    channel: Channel,
    names: Names,
    judges: Vec<String>,
    prefetch: u16,
    /// The consumers that have not been cancelled.
    tags: Vec<ShortString>,
    events: SelectAll<BoxStream<'static, Event>>,
}

/// A delivery, and what the broker knows of its past.
pub struct Taken {
    pub delivery: Delivery,
    pub queue: Queue,
    /// How often that queue has delivered it without an ack.
    pub unacked: i64,
}

enum Event {
    Delivered(Box<lapin::Result<Taken>>),
    Ended(ShortString),
}

impl Subscription {
    /// Takes no jobs until [`Subscription::start`].
    pub async fn open(config: &BrokerConfig, prefetch: u16) -> anyhow::Result<Self> {
        let connection = connect(config, "consumer").await?;
        let (channel, names) = (connection.create_channel().await?, Names::new(config));
        Ok(Self {
            connection,
            channel,
            names,
            judges: config.judges.clone(),
            prefetch,
            tags: Vec::new(),
            events: SelectAll::new(),
        })
    }

    /// Says whether any is new, and so needs a new start. Those that have gone may still have jobs.
    pub fn add_judges(&mut self, judges: &[String]) -> bool {
        let new = Vec::from_iter(judges.iter().filter(|it| !self.judges.contains(it)).cloned());
        self.judges.extend_from_slice(&new);
        !new.is_empty()
    }

    pub fn is_started(&self) -> bool {
        !self.tags.is_empty()
    }

    /// Whether it is cancelled, and every delivery has come.
    pub fn is_drained(&self) -> bool {
        self.events.is_empty()
    }

    /// Suspects come one at a time, so that a crash points at one of them.
    pub async fn start(&mut self) -> anyhow::Result<()> {
        let Self { names, prefetch, .. } = self;
        let of_judge =
            |name: &String| (names.judge(name), *prefetch, Queue::Judge(name.as_str().into()));
        let queues = [
            (names.suspects.clone(), 1, Queue::Suspects),
            (names.jobs.clone(), *prefetch, Queue::Shared),
            (names.returned.clone(), *prefetch, Queue::Shared),
            (names.large.clone(), LARGE_PREFETCH, Queue::Large),
            (names.shadow_jobs.clone(), *prefetch / 4, Queue::Shadow),
        ];
        let queues: Vec<_> = queues.into_iter().chain(self.judges.iter().map(of_judge)).collect();
        for (name, prefetch, queue) in queues {
            self.channel.basic_qos(prefetch, BasicQosOptions::default()).await?;
            let (options, arguments) = (BasicConsumeOptions::default(), FieldTable::default());
            let name = name.as_str().into();
            let consumer = self.channel.basic_consume(name, "".into(), options, arguments).await?;
            self.tags.push(consumer.tag());
            let end = stream::iter([Event::Ended(consumer.tag())]);
            let taken = move |delivery: Delivery| {
                let unacked = envelope::unacked_deliveries(&delivery.properties);
                Taken { delivery, queue: queue.clone(), unacked }
            };
            let deliveries = consumer.map(move |next| Event::Delivered(next.map(&taken).into()));
            self.events.push(deliveries.chain(end).boxed());
        }
        Ok(())
    }

    /// The deliveries that are already on their way still come.
    pub async fn cancel(&mut self) -> anyhow::Result<()> {
        for tag in std::mem::take(&mut self.tags) {
            self.channel.basic_cancel(tag, Default::default()).await?;
        }
        Ok(())
    }

    /// `None` once it is drained.
    pub async fn next(&mut self) -> anyhow::Result<Option<Taken>> {
        while let Some(event) = self.events.next().await {
            match event {
                Event::Delivered(taken) => {
                    return (*taken).context("the broker was lost").map(Some);
                }
                Event::Ended(tag) if self.tags.contains(&tag) => {
                    bail!("the broker ended the subscription")
                }
                Event::Ended(_) => {}
            }
        }
        Ok(None)
    }

    /// Deliveries that are not acked go back to their queue.
    pub async fn close(self) {
        close_after_acks(&self.connection, &self.channel, &self.names.jobs).await;
    }
}
