//! Takes one page of a sweep from a queue.

use std::time::Duration;

use anyhow::bail;
use futures_util::TryStreamExt;
use lapin::{Channel, Consumer, message::Delivery};
use tokio::time::timeout;

use super::{consume, counts};

/// After this long without a message, the reader checks whether workers have emptied the queue.
const IDLE: Duration = Duration::from_millis(100);

/// A consumer that takes up to `wanted` messages. It then cancels itself and reads what was still
/// on its way, so that no delivery is left unseen.
pub(super) struct PageReader<'a> {
    channel: &'a Channel,
    queue: &'a str,
    consumer: Consumer,
    wanted: u32,
    is_cancelled: bool,
    /// A message that has been delivered, and that [`PageReader::next`] has yet to return.
    peeked: Option<Delivery>,
}

impl<'a> PageReader<'a> {
    pub(super) async fn start(
        channel: &'a Channel,
        queue: &'a str,
        wanted: u32,
    ) -> lapin::Result<Self> {
        let consumer = consume(channel, queue, wanted as u16).await?;
        Ok(Self { channel, queue, consumer, wanted, is_cancelled: false, peeked: None })
    }

    /// Tries a queue that was counted as empty, since one that has no leader is counted so too.
    /// If it has messages after all, this returns a reader of the first, and how many there are.
    pub(super) async fn try_empty(
        channel: &'a Channel,
        queue: &'a str,
    ) -> anyhow::Result<Option<(Self, u32)>> {
        let mut reader = Self::start(channel, queue, 1).await?;
        let behind_the_first = reader.ready().await?;
        if behind_the_first == 0 {
            reader.wanted = 0;
        }
        reader.peeked = reader.next().await?;
        Ok(reader.peeked.is_some().then_some((reader, 1 + behind_the_first)))
    }

    /// The next message, or `None` once enough have been taken or the queue is empty.
    pub(super) async fn next(&mut self) -> anyhow::Result<Option<Delivery>> {
        if self.peeked.is_some() {
            return Ok(self.peeked.take());
        }
        while !self.is_cancelled {
            if self.wanted > 0 {
                match timeout(IDLE, self.consumer.try_next()).await {
                    Ok(Ok(None)) => bail!("the broker ended the subscription"),
                    Ok(next) => {
                        self.wanted -= 1;
                        return Ok(next?);
                    }
                    Err(_) if self.ready().await? > 0 => continue,
                    Err(_) => {}
                }
            }
            self.channel.basic_cancel(self.consumer.tag(), Default::default()).await?;
            self.is_cancelled = true;
        }
        Ok(self.consumer.try_next().await?)
    }

    /// The queue's ready messages. A true count includes this consumer, so zeros are no answer.
    async fn ready(&self) -> lapin::Result<u32> {
        loop {
            let counts = counts::count(self.channel, self.queue).await?;
            if !counts.are_zero() {
                return Ok(counts.ready);
            }
            tokio::time::sleep(IDLE).await;
        }
    }
}
