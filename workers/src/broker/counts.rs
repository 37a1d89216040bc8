//! Asks the broker how many messages and consumers a queue has.
//!
//! RabbitMQ never says that it does not know. It reports no messages and no consumers for a quorum
//! queue that is slow to answer or has no leader.

use std::time::{Duration, Instant};

use anyhow::Context;
use lapin::{
    Channel, ErrorKind,
    options::QueueDeclareOptions,
    protocol::{AMQPErrorKind, AMQPSoftError},
    types::FieldTable,
};
use tokio::time::timeout;

/// How long RabbitMQ waits for a queue's counts before it reports zeros.
const BROKERS_PATIENCE: Duration = Duration::from_millis(250);
/// How long a queue may leave every request for its counts unanswered.
const COUNT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct QueueCounts {
    pub ready: u32,
    /// How many consumers the queue has, including any that only hold unacked messages.
    pub consumers: u32,
}

impl QueueCounts {
    /// Whether these are the counts that the broker also gives for a queue that has no leader.
    pub(super) fn are_zero(self) -> bool {
        self.ready == 0 && self.consumers == 0
    }
}

/// Counts a queue, and asks again while it is slow to answer. A queue that has no leader
/// still counts as zeros, which only an attempt to take a message from it can disprove.
///
/// This may reset the prefetch for the channel's later consumers.
pub(super) async fn count(channel: &Channel, queue: &str) -> anyhow::Result<QueueCounts> {
    let asking = timeout(COUNT_TIMEOUT, ask_until_answered(channel, queue));
    Ok(asking.await.ok().with_context(|| format!("the queue {queue} does not answer"))??)
}

async fn ask_until_answered(channel: &Channel, queue: &str) -> lapin::Result<QueueCounts> {
    let passive = QueueDeclareOptions { passive: true, ..Default::default() };
    loop {
        let asked_at = Instant::now();
        let found = channel.queue_declare(queue.into(), passive, FieldTable::default()).await?;
        let waited = asked_at.elapsed();
        let counts =
            QueueCounts { ready: found.message_count(), consumers: found.consumer_count() };
        if !counts.are_zero() || waited < BROKERS_PATIENCE {
            return Ok(counts);
        }
        // A distant broker is slow with every answer, so only the time beyond that is the queue's.
        if waited.saturating_sub(round_trip(channel).await?) < BROKERS_PATIENCE / 2 {
            return Ok(counts);
        }
    }
}

/// Times a request that involves no queue and needs no permission.
async fn round_trip(channel: &Channel) -> lapin::Result<Duration> {
    let asked_at = Instant::now();
    channel.basic_qos(0, Default::default()).await?;
    Ok(asked_at.elapsed())
}

/// Whether `error` is the broker's answer to [`count`] for a queue that does not exist.
pub(super) fn is_missing_queue(error: &anyhow::Error) -> bool {
    let not_found = AMQPErrorKind::Soft(AMQPSoftError::NOTFOUND);
    let kind = error.downcast_ref().map(lapin::Error::kind);
    matches!(kind, Some(ErrorKind::ProtocolError(refusal)) if *refusal.kind() == not_found)
}
