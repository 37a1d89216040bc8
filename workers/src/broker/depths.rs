//! How many messages wait in a namespace's queues.

use lapin::{Channel, Connection};

use super::{
    close, connect,
    topology::{self, Names},
};
use crate::{config::BrokerConfig, model::Queue};

pub struct Depths {
    connection: Connection,
    channel: Channel,
    /// Each kind, and its queues.
    kinds: Vec<(&'static str, Vec<String>)>,
}

impl Depths {
    /// A worker must have declared the queues.
    pub async fn open(config: &BrokerConfig) -> anyhow::Result<Self> {
        let (connection, names) = (connect(config, "depths").await?, Names::new(config));
        let waits = |home| names.wait_queues(&home).into_iter().map(|(queue, _)| queue);
        let mut ready = names.beside_jobs(&config.judges);
        ready.retain(|queue| *queue != names.returned);
        ready.extend([names.jobs.clone(), names.suspects.clone()]);
        let waiting = waits(Queue::Shared).chain(waits(Queue::Large));
        let mut kinds = vec![
            ("jobs", ready),
            ("waiting", waiting.chain([names.returned.clone()]).collect()),
            ("shadow", waits(Queue::Shadow).chain([names.shadow_jobs.clone()]).collect()),
            ("dead", vec![names.dead.clone()]),
        ];
        kinds.extend(config.feeds_langfuse.then(|| ("langfuse", vec![names.langfuse.clone()])));
        Ok(Self { channel: connection.create_channel().await?, connection, kinds })
    }

    pub async fn read(&self) -> lapin::Result<Vec<(&'static str, u32)>> {
        let mut depths = Vec::new();
        for (kind, queues) in &self.kinds {
            let mut depth = 0;
            for queue in queues {
                depth += topology::inspect(&self.channel, queue).await?.message_count();
            }
            depths.push((*kind, depth));
        }
        Ok(depths)
    }

    pub async fn close(self) {
        close(&self.connection).await;
    }
}
