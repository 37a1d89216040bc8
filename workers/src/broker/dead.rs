//! Reads the dead queue, and sends its jobs back.

use jiff::Timestamp;
use lapin::{
    Channel, Connection,
    message::Delivery,
    options::{BasicGetOptions, BasicNackOptions},
};

use super::{
    close_after_acks, connect, envelope,
    publisher::{confirmed, confirming, to_queue},
    topology::{self, Names},
};
use crate::config::BrokerConfig;

/// A letter that is read stays in the queue, out of others' sight until this is closed.
pub struct DeadQueue {
    connection: Connection,
    channel: Channel,
    names: Names,
    /// Of those that were there at first. A replayed job may die again meanwhile.
    pub unread: u32,
    last_kept: Option<u64>,
}

pub struct DeadLetter {
    pub cause: String,
    pub message: String,
    pub attempts: Option<u32>,
    pub died_at: Option<Timestamp>,
    delivery: Delivery,
}

impl DeadLetter {
    pub fn body(&self) -> &[u8] {
        &self.delivery.data
    }
}

impl DeadQueue {
    pub async fn open(config: &BrokerConfig) -> anyhow::Result<Self> {
        let (connection, names) = (connect(config, "dead").await?, Names::new(config));
        topology::declare_jobs(&connection, &names).await?;
        let channel = confirming(&connection).await?;
        let unread = topology::inspect(&channel, &names.dead).await?.message_count();
        Ok(Self { connection, channel, names, unread, last_kept: None })
    }

    /// Pass each letter to [`DeadQueue::keep`], [`DeadQueue::replay`] or [`DeadQueue::discard`].
    pub async fn next(&mut self) -> anyhow::Result<Option<DeadLetter>> {
        let Some(unread) = self.unread.checked_sub(1) else { return Ok(None) };
        let queue = self.names.dead.as_str().into();
        let got = self.channel.basic_get(queue, BasicGetOptions::default()).await?;
        self.unread = if got.is_some() { unread } else { 0 };
        Ok(got.map(|got| {
            let (cause, message, attempts) = envelope::death(&got.delivery.properties);
            let died_at = envelope::died_at(&got.delivery.properties);
            DeadLetter { cause, message, attempts, died_at, delivery: got.delivery }
        }))
    }

    pub fn keep(&mut self, letter: DeadLetter) {
        self.last_kept = Some(letter.delivery.delivery_tag);
    }

    /// The job starts afresh, and leaves the dead queue once the jobs queue has it.
    pub async fn replay(&self, letter: DeadLetter) -> anyhow::Result<()> {
        let delivery = &letter.delivery;
        let properties = envelope::afresh(&delivery.properties);
        confirmed(to_queue(&self.channel, &self.names.jobs, &delivery.data, properties).await?)
            .await?;
        self.discard(letter).await
    }

    pub async fn discard(&self, letter: DeadLetter) -> anyhow::Result<()> {
        letter.delivery.acker.ack(Default::default()).await?;
        Ok(())
    }

    pub async fn close(self) {
        if let Some(tag) = self.last_kept {
            let back = BasicNackOptions { multiple: true, requeue: true };
            let _ = self.channel.basic_nack(tag, back).await;
        }
        close_after_acks(&self.connection, &self.channel, &self.names.dead).await;
    }
}
