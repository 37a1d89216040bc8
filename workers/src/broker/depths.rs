//! How many messages wait in a namespace's queues.

use lapin::{
    Channel, Connection, ErrorKind,
    protocol::{AMQPErrorKind, AMQPSoftError},
};

use super::{
    close, connect,
    topology::{self, Names},
};
use crate::{config::BrokerConfig, metrics::QueueDepths, model::Queue};

pub struct Depths {
    connection: Connection,
    channel: Channel,
}

impl Depths {
    pub async fn open(config: &BrokerConfig) -> anyhow::Result<Self> {
        let connection = connect(config, "depths").await?;
        Ok(Self { channel: connection.create_channel().await?, connection })
    }

    pub async fn read(&mut self, config: &BrokerConfig) -> lapin::Result<QueueDepths> {
        let mut depths = Vec::new();
        for (kind, queues) in kinds(config) {
            let mut depth = 0;
            for queue in queues {
                depth += self.of(&queue).await?;
            }
            depths.push((kind, depth));
        }
        Ok(depths)
    }

    /// A queue that no worker has declared yet is empty, and asking for it closes the channel.
    async fn of(&mut self, queue: &str) -> lapin::Result<u32> {
        let missing = AMQPErrorKind::Soft(AMQPSoftError::NOTFOUND);
        match topology::inspect(&self.channel, queue).await {
            Err(error) if matches!(error.kind(), ErrorKind::ProtocolError(it) if *it.kind() == missing) =>
            {
                self.channel = self.connection.create_channel().await?;
                Ok(0)
            }
            found => Ok(found?.message_count()),
        }
    }

    pub async fn close(self) {
        close(&self.connection).await;
    }
}

/// Each kind, and its queues.
fn kinds(config: &BrokerConfig) -> Vec<(String, Vec<String>)> {
    let names = Names::new(config);
    let waits = |home| names.wait_queues(&home).into_iter().map(|(queue, _)| queue);
    let mut ready = names.beside_jobs(&config.judges);
    ready.retain(|queue| *queue != names.returned);
    ready.extend([names.jobs.clone(), names.suspects.clone()]);
    let waiting = waits(Queue::Shared).chain(waits(Queue::Large));
    let kinds = [
        ("jobs", ready),
        ("waiting", waiting.chain([names.returned.clone()]).collect()),
        ("shadow", waits(Queue::Shadow).chain([names.shadow_jobs.clone()]).collect()),
        ("dead", vec![names.dead.clone()]),
    ];
    let feeds = config.feeds.iter().map(|feed| (feed.queue(), vec![names.feed(feed)]));
    kinds.map(|(kind, queues)| (kind.to_owned(), queues)).into_iter().chain(feeds).collect()
}
