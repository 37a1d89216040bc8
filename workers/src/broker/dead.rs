//! Reads the dead queue, and sends its jobs back.

use jiff::Timestamp;
use juror_base::config::BrokerConfig;
use lapin::{
    Channel, Connection,
    message::Delivery,
    options::{BasicGetOptions, BasicNackOptions},
};

use super::{
    close_after_acks, connect, counts, envelope,
    publisher::{confirmed, confirming, to_queue},
    topology::{self, Names},
};

/// A reader of the dead queue. A letter that it reads and keeps stays unacked, and so hidden from
/// other readers, until [`DeadQueue::close`] returns it to the queue.
pub struct DeadQueue {
    connection: Connection,
    channel: Channel,
    names: Names,
    /// How many of the letters that were there at the start are still unread. Reading stops at 0,
    /// or a replayed job that died again would be replayed for ever.
    pub unread: u32,
    has_read: bool,
    /// The delivery tag of the last letter that was kept.
    last_kept: Option<u64>,
}

/// A job in the dead queue, with why and when it was put there.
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
        let connection = connect(config, "dead").await?;
        let names = Names::new(config);
        topology::declare_jobs(&connection, &names).await?;
        let channel = confirming(&connection).await?;
        let unread = counts::count(&channel, &names.dead).await?.ready;
        Ok(Self { connection, channel, names, unread, has_read: false, last_kept: None })
    }

    /// The next letter. Pass each one to [`DeadQueue::keep`], [`DeadQueue::replay`] or
    /// [`DeadQueue::discard`].
    pub async fn next(&mut self) -> anyhow::Result<Option<DeadLetter>> {
        // The first letter is asked for in any case, since a queue with no leader counts as empty.
        let is_first = !std::mem::replace(&mut self.has_read, true);
        if self.unread == 0 && !is_first {
            return Ok(None);
        }
        let queue = self.names.dead.as_str().into();
        let got = self.channel.basic_get(queue, BasicGetOptions::default()).await?;
        self.unread = match &got {
            Some(got) if is_first => got.message_count,
            Some(_) => self.unread - 1,
            None => 0,
        };
        Ok(got.map(|got| {
            let envelope::Death { cause, message, attempts } =
                envelope::death(&got.delivery.properties);
            let died_at = envelope::died_at(&got.delivery.properties);
            DeadLetter { cause, message, attempts, died_at, delivery: got.delivery }
        }))
    }

    /// Leaves `letter` in the queue.
    pub fn keep(&mut self, letter: DeadLetter) {
        self.last_kept = Some(letter.delivery.delivery_tag);
    }

    /// Sends the job back to the jobs queue without its history. It leaves the dead queue only once
    /// the broker has confirmed that.
    pub async fn replay(&self, letter: DeadLetter) -> anyhow::Result<()> {
        let delivery = &letter.delivery;
        let properties = envelope::afresh(&delivery.properties);
        confirmed(to_queue(&self.channel, &self.names.jobs, &delivery.data, properties).await?)
            .await?;
        self.discard(letter).await
    }

    /// Deletes `letter` from the queue.
    pub async fn discard(&self, letter: DeadLetter) -> anyhow::Result<()> {
        letter.delivery.acker.ack(Default::default()).await?;
        Ok(())
    }

    /// Returns the kept letters to the queue, and disconnects.
    pub async fn close(self) {
        if let Some(tag) = self.last_kept {
            let back = BasicNackOptions { multiple: true, requeue: true };
            // If this fails, closing the connection returns the letters all the same.
            let _ = self.channel.basic_nack(tag, back).await;
        }
        close_after_acks(&self.connection, &self.channel, &self.names.dead).await;
    }
}
