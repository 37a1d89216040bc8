//! Takes one page of a sweep from a queue.

use std::time::Duration;

use anyhow::bail;
use futures_util::TryStreamExt;
use lapin::{Channel, Consumer, message::Delivery};
use tokio::time::{Instant, sleep, timeout};

use super::{
    consume,
    counts::{self, QueueCounts},
};

/// After this long without a message, the reader checks whether workers have emptied the queue.
const IDLE: Duration = Duration::from_millis(100);
/// How long the reader waits for the broker to put back a message that came too late. It waits so
/// long for nothing if another consumer happens to join just as it leaves.
const LATE_DELIVERY_TIMEOUT: Duration = Duration::from_secs(15);

/// A consumer that takes up to `wanted` messages. It then cancels itself and reads what was still
/// on its way. It ends with no message only if the queue has none.
pub(super) struct PageReader<'a> {
    channel: &'a Channel,
    queue: &'a str,
    consumer: Consumer,
    wanted: u32,
    taken: u32,
    is_cancelled: bool,
    /// The queue's consumers at the last count before the cancel, including this one.
    consumers: u32,
    /// A message that has been delivered, and that [`PageReader::next`] has yet to return.
    peeked: Option<Delivery>,
}

impl<'a> PageReader<'a> {
    pub(super) async fn start(
        channel: &'a Channel,
        queue: &'a str,
        wanted: u32,
    ) -> lapin::Result<Self> {
        Ok(Self {
            channel,
            queue,
            consumer: consume(channel, queue, wanted as u16).await?,
            wanted,
            taken: 0,
            is_cancelled: false,
            consumers: 0,
            peeked: None,
        })
    }

    /// Checks a queue that was counted as empty, since one that has no leader is counted so too.
    /// If it has messages after all, this returns a reader of the first, and how many there are.
    pub(super) async fn start_unless_empty(
        channel: &'a Channel,
        queue: &'a str,
    ) -> anyhow::Result<Option<(Self, u32)>> {
        let mut reader = Self::start(channel, queue, 1).await?;
        let behind_the_first = reader.count_ready().await?;
        if behind_the_first == 0 {
            reader.cancel().await?;
        }
        reader.peeked = reader.next().await?;
        Ok(reader.peeked.is_some().then_some((reader, 1 + behind_the_first)))
    }

    /// The next message, or `None` once enough have been taken or the queue is empty.
    pub(super) async fn next(&mut self) -> anyhow::Result<Option<Delivery>> {
        if self.peeked.is_some() {
            return Ok(self.peeked.take());
        }
        loop {
            let next = self.next_of_this_consumer().await?;
            self.taken += u32::from(next.is_some());
            if self.taken > 0 || !self.has_missed_a_message().await? {
                return Ok(next);
            }
            *self = Self::start(self.channel, self.queue, self.wanted).await?;
        }
    }

    async fn next_of_this_consumer(&mut self) -> anyhow::Result<Option<Delivery>> {
        while !self.is_cancelled {
            if self.taken < self.wanted {
                match timeout(IDLE, self.consumer.try_next()).await {
                    Ok(Ok(None)) => bail!("the broker ended the subscription"),
                    Ok(next) => return Ok(next?),
                    Err(_) if self.count_ready().await? > 0 => continue,
                    Err(_) => {}
                }
            }
            self.cancel().await?;
        }
        Ok(self.consumer.try_next().await?)
    }

    async fn cancel(&mut self) -> lapin::Result<()> {
        self.is_cancelled = true;
        self.channel.basic_cancel(self.consumer.tag(), Default::default()).await
    }

    /// The queue's ready messages. A true count includes this consumer, so zeros are no answer.
    async fn count_ready(&mut self) -> anyhow::Result<u32> {
        loop {
            let counts = counts::count(self.channel, self.queue).await?;
            if !counts.are_zero() {
                self.consumers = counts.consumers;
                return Ok(counts.ready);
            }
            sleep(IDLE).await;
        }
    }

    /// Whether the queue has a message after this consumer left it with none. A node that lags
    /// behind the queue's leader may deliver after the cancel. The broker then puts the message
    /// back, and counts the consumer until it has.
    async fn has_missed_a_message(&self) -> anyhow::Result<bool> {
        let deadline = Instant::now() + LATE_DELIVERY_TIMEOUT;
        loop {
            let QueueCounts { ready, consumers } = counts::count(self.channel, self.queue).await?;
            if ready > 0 || consumers < self.consumers || Instant::now() >= deadline {
                return Ok(ready > 0);
            }
            sleep(IDLE).await;
        }
    }
}
