//! The reader and the writer of a feed, which is the queue of one sink's results or alarms.

use std::time::Duration;

use anyhow::Context;
use futures_util::TryStreamExt;
use juror_base::config::{BrokerConfig, Feed};
use lapin::{Channel, Connection, Consumer, message::Delivery};

use super::{
    close, close_after_acks, connect, consume, envelope,
    publisher::{confirmed, confirming, to_queue},
    topology::{self, Names, WaitQueue},
};

/// The backoff for a failing message: it spends this many waits in each of the shorter wait queues,
/// and from then on waits in the longest.
const TIMES_FOR_EACH_WAIT: u32 = 6;

/// A message of a sink's queue that is not acked yet.
pub struct FeedMessage(Delivery);

/// Moves a sink's failed results to wait queues, from which the broker returns them for a retry.
pub struct SetAside {
    channel: Channel,
    waits: Vec<WaitQueue>,
}

/// A subscription to one feed.
pub struct FeedReader {
    connection: Connection,
    channel: Channel,
    queue: String,
    consumer: Consumer,
    waits: Vec<WaitQueue>,
}

/// Publishes straight to feeds what does not come through the results exchange: alarms, and the
/// results of a backfill.
pub struct FeedWriter {
    connection: Connection,
    channel: Channel,
    queues: Vec<String>,
}

impl FeedMessage {
    pub fn body(&self) -> &[u8] {
        &self.0.data
    }

    /// How often this message has failed and waited in the broker for a retry.
    pub fn times_set_aside(&self) -> u32 {
        envelope::times_set_aside(&self.0.properties)
    }

    pub async fn ack(self) -> lapin::Result<()> {
        self.0.acker.ack(Default::default()).await.map(drop)
    }
}

impl SetAside {
    /// Copies each message to a wait queue, and acks it once the broker has confirmed the copy.
    /// Returns the longest of the messages' waits.
    pub async fn put(&self, messages: Vec<FeedMessage>) -> anyhow::Result<Duration> {
        let mut sent = Vec::new();
        let mut longest = Duration::ZERO;
        for message in &messages {
            let times = message.times_set_aside();
            let due = self.waits.get((times / TIMES_FOR_EACH_WAIT) as usize);
            let queue = due.or(self.waits.last()).context("the sink has no wait queue")?;
            let properties = envelope::set_aside(&message.0.properties, times.saturating_add(1));
            sent.push(to_queue(&self.channel, &queue.name, message.body(), properties).await?);
            longest = longest.max(queue.wait);
        }
        for (confirm, message) in sent.into_iter().zip(messages) {
            confirmed(confirm).await?;
            message.ack().await?;
        }
        Ok(longest)
    }
}

impl FeedReader {
    /// Declares the feed's queues, and subscribes with up to `prefetch` messages unacked.
    pub async fn open(config: &BrokerConfig, feed: &Feed, prefetch: u16) -> anyhow::Result<Self> {
        let connection = connect(config, &feed.queue()).await?;
        let names = Names::new(config);
        topology::declare_feed(&connection, &names, feed).await?;
        let channel = connection.create_channel().await?;
        let queue = names.feed(feed);
        let consumer = consume(&channel, &queue, prefetch).await?;
        Ok(Self { connection, channel, queue, consumer, waits: names.feed_waits(feed) })
    }

    pub async fn next(&mut self) -> anyhow::Result<FeedMessage> {
        let delivery = self.consumer.try_next().await?;
        delivery.map(FeedMessage).context("the broker ended the subscription")
    }

    pub async fn set_aside(&self) -> lapin::Result<SetAside> {
        Ok(SetAside { channel: confirming(&self.connection).await?, waits: self.waits.clone() })
    }

    /// Disconnects. The messages that are not acked go back to the queue.
    pub async fn close(self) {
        close_after_acks(&self.connection, &self.channel, &self.queue).await;
    }
}

impl FeedWriter {
    pub async fn open(config: &BrokerConfig, feeds: &[&Feed]) -> anyhow::Result<Self> {
        let connection = connect(config, "feeds").await?;
        let names = Names::new(config);
        for feed in feeds {
            topology::declare_feed(&connection, &names, feed).await?;
        }
        let queues = feeds.iter().map(|feed| names.feed(feed)).collect();
        Ok(Self { channel: confirming(&connection).await?, connection, queues })
    }

    /// Sends every message to every feed, and returns once the broker has confirmed them all.
    pub async fn send(&self, messages: &[Vec<u8>]) -> anyhow::Result<()> {
        let mut sent = Vec::new();
        for queue in &self.queues {
            for body in messages {
                sent.push(to_queue(&self.channel, queue, body, envelope::json()).await?);
            }
        }
        for confirm in sent {
            confirmed(confirm).await?;
        }
        Ok(())
    }

    pub async fn close(self) {
        close(&self.connection).await;
    }
}
