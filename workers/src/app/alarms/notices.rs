//! Publishes each alarm, and later its resolution, to the queues of the sinks that take alarms.

use std::time::Duration;

use jiff::SignedDuration;
use juror_base::{
    config::{BrokerConfig, Topic},
    model::{Alarm, Error, Notice, Result},
};
use juror_store::Store;

use crate::broker::FeedWriter;

/// The name under which the store keeps the lease on sending.
const WATCH: &str = "notices";
/// How long one worker has to publish the notices before another worker may.
const LEASE: Duration = Duration::from_secs(20);
/// A newly added sink hears of the open alarms, but not of those resolved longer ago than this.
const STALE_AFTER: SignedDuration = SignedDuration::from_hours(1);

/// Publishes the notices that are waiting. A worker whose config has no sink for alarms leaves them
/// for a worker that has one.
pub async fn send(store: &Store, broker: &BrokerConfig) -> Result<()> {
    let feeds = Vec::from_iter(broker.feeds.iter().filter(|feed| feed.topic == Topic::Alarms));
    if feeds.is_empty() || store.alarms.unsent_to_sinks().await?.is_empty() {
        return Ok(());
    }
    // Saving puts off the next due time, which keeps other workers out until the lease ends.
    let mut lease = store.alarms.begin_cycle::<()>(WATCH).await?;
    if !lease.is_due || !store.alarms.save(&mut lease, LEASE, &[]).await? {
        return Ok(());
    }
    let sending = async {
        let writer = FeedWriter::open(broker, &feeds).await?;
        let sent = send_each(store, &writer, lease.now - STALE_AFTER).await;
        writer.close().await;
        sent
    };
    let Ok(sent) = tokio::time::timeout(LEASE, sending).await else {
        return Err(Error::unavailable("the broker does not answer"));
    };
    sent?;
    // Release the lease early, so that the next alarm is sent at once.
    Ok(store.alarms.save(&mut lease, Duration::ZERO, &[]).await.map(drop)?)
}

/// Publishes what the sinks have not yet heard of each alarm: that it was raised, that it was
/// resolved, or both. It is marked as told only afterwards, so a crash repeats a notice and loses
/// none.
async fn send_each(
    store: &Store,
    writer: &FeedWriter,
    stale_before: jiff::Timestamp,
) -> Result<()> {
    for (alarm, was_told) in store.alarms.unsent_to_sinks().await? {
        let mut news = Vec::<Alarm>::new();
        if !was_told && alarm.resolved_at.is_none_or(|at| at > stale_before) {
            news.push(alarm.clone().unresolved());
        }
        if alarm.resolved_at.is_some() && (was_told || !news.is_empty()) {
            news.push(alarm.clone());
        }
        let bodies = news.into_iter().map(|it| serde_json::to_vec(&Notice::from(it)));
        writer.send(&bodies.collect::<Result<Vec<_>, _>>().map_err(Error::unavailable)?).await?;
        store.alarms.mark_sent_to_sinks(&alarm).await?;
    }
    Ok(())
}
