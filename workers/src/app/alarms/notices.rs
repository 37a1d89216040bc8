//! Hands each alarm, and then its resolution, to the queues of the sinks that take alarms.

use std::time::Duration;

use jiff::SignedDuration;

use crate::{
    broker::FeedWriter,
    config::{BrokerConfig, Topic},
    model::{Alarm, Error, Notice, Result},
    store::{Store, Turn},
};

const WATCH: &str = "notices";
/// How long one worker has to hand them over before another may.
const LEASE: Duration = Duration::from_secs(20);
/// A sink that is added hears of the alarms that are open, and not of those that ended before this.
const STALE_AFTER: SignedDuration = SignedDuration::from_hours(1);

/// A worker without such sinks leaves them for one that has some.
pub async fn send(store: &Store, broker: &BrokerConfig) -> Result<()> {
    let feeds = Vec::from_iter(broker.feeds.iter().filter(|feed| feed.topic == Topic::Alarms));
    if feeds.is_empty() || store.alarms.untold().await?.is_empty() {
        return Ok(());
    }
    let mut turn: Turn<()> = store.alarms.turn(WATCH).await?;
    if !turn.is_due || !store.alarms.save(&mut turn, LEASE, &[]).await? {
        return Ok(());
    }
    let sending = async {
        let writer = FeedWriter::open(broker, &feeds).await?;
        let sent = send_each(store, &writer, turn.now - STALE_AFTER).await;
        writer.close().await;
        sent
    };
    let sent = tokio::time::timeout(LEASE, sending).await;
    sent.map_err(|_| Error::unavailable("the broker does not answer"))??;
    Ok(store.alarms.save(&mut turn, Duration::ZERO, &[]).await.map(drop)?)
}

async fn send_each(
    store: &Store,
    writer: &FeedWriter,
    stale_before: jiff::Timestamp,
) -> Result<()> {
    for (alarm, was_told) in store.alarms.untold().await? {
        let mut news = Vec::<Alarm>::new();
        if !was_told && alarm.resolved_at.is_none_or(|at| at > stale_before) {
            news.push(alarm.clone().unresolved());
        }
        if alarm.resolved_at.is_some() && (was_told || !news.is_empty()) {
            news.push(alarm.clone());
        }
        let bodies = news.into_iter().map(|it| serde_json::to_vec(&Notice::from(it)));
        writer.send(&bodies.collect::<Result<Vec<_>, _>>().map_err(Error::unavailable)?).await?;
        store.alarms.mark_told(&alarm).await?;
    }
    Ok(())
}
