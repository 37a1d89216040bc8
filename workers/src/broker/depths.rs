//! How many messages wait in a namespace's queues.

use juror_base::{config::BrokerConfig, metrics::QueueDepths, model::Queue};
use lapin::{Channel, Connection};

use super::{close, connect, counts, topology::Names};

/// A connection that counts the ready messages in Juror's queues, for metrics and `juror status`.
pub struct Depths {
    connection: Connection,
    channel: Channel,
}

impl Depths {
    pub async fn open(config: &BrokerConfig) -> anyhow::Result<Self> {
        let connection = connect(config, "depths").await?;
        Ok(Self { channel: connection.create_channel().await?, connection })
    }

    /// The number of ready messages in each kind of queue.
    pub async fn read(&mut self, config: &BrokerConfig) -> anyhow::Result<QueueDepths> {
        let mut depths = Vec::new();
        for (kind, queues) in kinds(config) {
            let mut depth = 0;
            for queue in queues {
                depth += self.depth_of(&queue).await?;
            }
            depths.push((kind, depth));
        }
        Ok(depths)
    }

    /// The ready messages in `queue`. A queue that no worker has declared yet counts as empty.
    /// Asking about such a queue makes the broker close the channel, so a new channel is opened.
    async fn depth_of(&mut self, queue: &str) -> anyhow::Result<u32> {
        match counts::count(&self.channel, queue).await {
            Err(error) if counts::is_missing_queue(&error) => {
                self.channel = self.connection.create_channel().await?;
                Ok(0)
            }
            found => Ok(found?.ready),
        }
    }

    pub async fn close(self) {
        close(&self.connection).await;
    }
}

/// The kinds of queue that are reported, each with the names of the queues that it adds up.
fn kinds(config: &BrokerConfig) -> Vec<(String, Vec<String>)> {
    let names = Names::new(config);
    let waits = |home| names.wait_queues(&home).into_iter().map(|queue| queue.name);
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
    let feeds = config.feeds.iter().map(|feed| {
        let waits = names.feed_waits(feed).into_iter().map(|queue| queue.name);
        (feed.queue(), waits.chain([names.feed(feed)]).collect())
    });
    kinds.map(|(kind, queues)| (kind.to_owned(), queues)).into_iter().chain(feeds).collect()
}
