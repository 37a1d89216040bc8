//! The two ends of a sink's queue.

use anyhow::Context;
use futures_util::TryStreamExt;
use lapin::{Channel, Connection, Consumer, message::Delivery, types::FieldTable};

use super::{
    close, close_after_acks, connect, envelope,
    publisher::{confirmed, confirming, to_queue},
    topology::{self, Names},
};
use crate::config::{BrokerConfig, Feed};

pub struct FeedReader {
    connection: Connection,
    channel: Channel,
    queue: String,
    consumer: Consumer,
}

/// For what does not come through the results exchange: alarms, and the results of a backfill.
pub struct FeedWriter {
    connection: Connection,
    channel: Channel,
    queues: Vec<String>,
}

impl FeedReader {
    pub async fn open(config: &BrokerConfig, feed: &Feed, prefetch: u16) -> anyhow::Result<Self> {
        let (connection, names) = (connect(config, &feed.queue()).await?, Names::new(config));
        topology::declare_feed(&connection, &names, feed).await?;
        let (channel, queue) = (connection.create_channel().await?, names.feed(feed));
        channel.basic_qos(prefetch, Default::default()).await?;
        let (name, arguments) = (queue.as_str().into(), FieldTable::default());
        let consumer =
            channel.basic_consume(name, "".into(), Default::default(), arguments).await?;
        Ok(Self { connection, channel, queue, consumer })
    }

    pub async fn next(&mut self) -> anyhow::Result<Delivery> {
        self.consumer.try_next().await?.context("the broker ended the subscription")
    }

    /// What is not acked goes back to the queue.
    pub async fn close(self) {
        close_after_acks(&self.connection, &self.channel, &self.queue).await;
    }
}

impl FeedWriter {
    pub async fn open(config: &BrokerConfig, feeds: &[&Feed]) -> anyhow::Result<Self> {
        let (connection, names) = (connect(config, "feeds").await?, Names::new(config));
        for feed in feeds {
            topology::declare_feed(&connection, &names, feed).await?;
        }
        let queues = feeds.iter().map(|feed| names.feed(feed)).collect();
        Ok(Self { channel: confirming(&connection).await?, connection, queues })
    }

    /// Returns once each of its queues has them all.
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
