//! Deletes chosen messages from a queue and leaves the rest, for `forget` and retention.
//!
//! AMQP can do that only by taking each message. A message that stays is acked only after the
//! broker has confirmed its copy, so a sweep that is killed loses nothing.

use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use juror_base::{
    config::BrokerConfig,
    model::{Contents, DeclaredQueue, JobState},
};
use lapin::{
    Channel, Connection,
    message::Delivery,
    options::{BasicAckOptions, BasicNackOptions},
};
use tokio::time::timeout;

use super::{
    Envelope, close, close_after_acks, connect,
    counts::{self, QueueCounts},
    envelope,
    page_reader::PageReader,
    publisher::{confirmed, confirming, to_queue},
};

/// The most messages in one page of a sweep. A job can be large, and a result is small.
const JOBS_AT_ONCE: u32 = 64;
const RESULTS_AT_ONCE: u32 = 1024;
/// The timeout for each step. A broker that is short of memory, disk or nodes answers nothing.
const STEP_TIMEOUT: Duration = Duration::from_secs(30);
const NO_ANSWER: &str = "the broker does not answer";

pub struct Sweeper {
    connection: Connection,
    /// Takes messages, and sends those that stay to the back of their queue.
    channel: Channel,
    /// A second channel for asking about queues, since asking about a missing queue closes the
    /// channel, which would release the messages that it holds.
    asking: Channel,
    /// The last queue that messages were taken from, whose acks must land before closing.
    last_swept: Option<String>,
}

/// A message that a sweep has taken.
pub struct SweptMessage(Delivery);

/// What a sweep is to do with a message.
pub enum Choice {
    Keep,
    /// Keep the message, and end the sweep after the current page.
    KeepAndStop,
    Delete,
    /// Replace the message's body with this. Only an alarm can be rewritten.
    Rewrite(Vec<u8>),
}

/// What came of one page, which is the messages that were taken at once.
#[derive(Default)]
struct Page {
    taken: u32,
    changed: u64,
    is_last: bool,
    /// The delivery tag of the last message that is still unacked, to be returned to the queue.
    held: Option<u64>,
}

impl SweptMessage {
    pub fn body(&self) -> &[u8] {
        &self.0.data
    }

    pub fn job_state(&self) -> JobState {
        Envelope::read(&self.0.properties).state
    }

    /// When the message became a dead letter, if it is one.
    pub fn died_at(&self) -> Option<Timestamp> {
        envelope::died_at(&self.0.properties)
    }
}

impl Sweeper {
    pub async fn open(config: &BrokerConfig) -> anyhow::Result<Self> {
        let connection = connect(config, "sweep").await?;
        let channel = timeout(STEP_TIMEOUT, confirming(&connection)).await.context(NO_ANSWER)??;
        let asking =
            timeout(STEP_TIMEOUT, connection.create_channel()).await.context(NO_ANSWER)??;
        Ok(Self { connection, channel, asking, last_swept: None })
    }

    /// Counts the ready messages and the consumers of `queue`, or returns `None` if it is missing.
    pub async fn count(&mut self, queue: &str) -> anyhow::Result<Option<QueueCounts>> {
        if !self.asking.status().connected() {
            self.reopen_asking().await?;
        }
        match counts::count(&self.asking, queue).await {
            Ok(counts) => Ok(Some(counts)),
            Err(error) if counts::is_missing_queue(&error) => {
                self.reopen_asking().await?;
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    async fn reopen_asking(&mut self) -> anyhow::Result<()> {
        let opening = timeout(STEP_TIMEOUT, self.connection.create_channel());
        self.asking = opening.await.context(NO_ANSWER)??;
        Ok(())
    }

    /// Asks `choose` about each message that is ready now, and returns how many were deleted or
    /// rewritten. After an error, close the sweeper, which returns the messages that it holds.
    pub async fn sweep(
        &mut self,
        queue: &DeclaredQueue,
        choose: &mut (dyn FnMut(&SweptMessage) -> Choice + Send),
    ) -> anyhow::Result<u64> {
        let Some(counts) = self.count(&queue.name).await? else { return Ok(0) };
        let channel = self.channel.clone();
        let mut left = counts.ready;
        let mut first_reader = None;
        if counts.are_zero() {
            let checking =
                timeout(STEP_TIMEOUT, PageReader::start_unless_empty(&channel, &queue.name));
            let Some((reader, ready)) = checking.await.context(NO_ANSWER)?? else { return Ok(0) };
            (first_reader, left) = (Some(reader), ready);
        }
        let most =
            if queue.contents <= Contents::DeadLetters { JOBS_AT_ONCE } else { RESULTS_AT_ONCE };
        // Pages start small and grow, so that a sweep which stops early has taken little.
        let mut at_once = 1;
        let mut changed = 0;
        let mut held = Vec::new();
        while left > 0 {
            self.last_swept = Some(queue.name.clone());
            let taking = async {
                let reader = match first_reader.take() {
                    Some(reader) => reader,
                    None => PageReader::start(&channel, &queue.name, at_once.min(left)).await?,
                };
                self.take_page(queue, reader, choose).await
            };
            let page = timeout(STEP_TIMEOUT, taking).await.context(NO_ANSWER)??;
            left = if page.is_last { 0 } else { left.saturating_sub(page.taken) };
            changed += page.changed;
            held.extend(page.held);
            at_once = most.min(4 * at_once);
        }
        // Held messages go back only now, or the sweep would take them again.
        for tag in held {
            self.channel
                .basic_nack(tag, BasicNackOptions { multiple: true, requeue: true })
                .await?;
        }
        Ok(changed)
    }

    pub async fn close(self) {
        match &self.last_swept {
            Some(queue) => close_after_acks(&self.connection, &self.channel, queue).await,
            None => close(&self.connection).await,
        }
    }

    /// Takes the messages of `reader`, and does with each what `choose` says.
    ///
    /// A job that stays is published again at the back of its queue, since returning it would count
    /// as a failed delivery. So is an alarm, which may be rewritten and must keep its order. A
    /// result or a dead letter is held and later returned, which keeps its routing key and its
    /// position.
    async fn take_page(
        &self,
        queue: &DeclaredQueue,
        mut reader: PageReader<'_>,
        choose: &mut (dyn FnMut(&SweptMessage) -> Choice + Send),
    ) -> anyhow::Result<Page> {
        let goes_to_the_back =
            queue.contents <= Contents::Jobs || queue.contents == Contents::Alarms;
        let mut page = Page::default();
        let mut deleted = Vec::new();
        let mut moved = Vec::new();
        while let Some(delivery) = reader.next().await? {
            page.taken += 1;
            let message = SweptMessage(delivery);
            let choice = choose(&message);
            let Delivery { delivery_tag, data, properties, .. } = message.0;
            page.is_last |= matches!(choice, Choice::KeepAndStop);
            page.changed += u64::from(matches!(choice, Choice::Delete | Choice::Rewrite(_)));
            let body = match choice {
                Choice::Delete => {
                    deleted.push(delivery_tag);
                    continue;
                }
                Choice::Rewrite(body) => body,
                Choice::Keep | Choice::KeepAndStop => data,
            };
            if goes_to_the_back {
                let properties = envelope::requeued(&properties, queue.contents);
                let sent = to_queue(&self.channel, &queue.name, &body, properties).await?;
                moved.push((delivery_tag, sent));
            } else {
                page.held = Some(delivery_tag);
            }
        }
        page.is_last |= page.taken == 0;

        // Acks wait until the consumer is cancelled, since each would let another message in. The
        // originals of moved messages are acked only once all their copies are confirmed.
        for tag in deleted {
            self.channel.basic_ack(tag, BasicAckOptions::default()).await?;
        }
        let last_moved = moved.last().map(|(tag, _)| *tag);
        for (_, sent) in moved {
            confirmed(sent).await?;
        }
        if let Some(tag) = last_moved {
            self.channel.basic_ack(tag, BasicAckOptions { multiple: true }).await?;
        }
        Ok(page)
    }
}
