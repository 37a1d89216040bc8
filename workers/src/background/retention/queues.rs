//! Deletes results and dead letters from the broker once they are older than `retention_days`.
//!
//! RabbitMQ's own expiry does not serve. A queue's TTL cannot change once the queue is declared,
//! and a TTL on each message would miss the messages that are there already, and would follow a
//! result into users' own queues. So workers take the old messages from each queue's head.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use jiff::Timestamp;
use juror_base::{
    config::Config,
    model::{Contents, DeclaredQueue},
};
use juror_store::Store;
use serde::Deserialize;

use crate::broker::{self, Choice, Sweeper, SweptMessage};

/// A sink's queue is out of order once some results were set aside for a retry, so its sweep goes
/// past this many young results in a row before it stops.
const YOUNG_IN_A_SINKS_QUEUE: u32 = 1000;

/// The only field of a result that a sweep reads.
#[derive(Deserialize)]
struct Dated {
    finished_at: Timestamp,
}

/// The time of the oldest message that the last sweep left in each queue that is in order. Such a
/// queue is not read again until that message is old.
pub(super) type OldestMessages = HashMap<String, Timestamp>;

/// Deletes the messages older than `age` from every queue that holds results or dead letters.
pub(super) async fn sweep_all(
    config: &Config,
    store: &Store,
    age: Duration,
    oldest: &mut OldestMessages,
) -> anyhow::Result<()> {
    // The store knows the queues of other processes, and of earlier configs.
    let mut queues = BTreeSet::from_iter(broker::declared_queues(&config.broker));
    queues.extend(store.erasure.noted_queues().await?);
    let cutoff = store.erasure.cutoff(age).await?;
    queues.retain(|queue| {
        (Contents::DeadLetters..=Contents::SinkResults).contains(&queue.contents)
            && oldest.get(&queue.name).is_none_or(|time| *time < cutoff)
    });

    // `forget` cannot see the messages that a sweep has taken. So a sweep starts only while no
    // `forget` is running, and gives up as soon as one starts.
    let known = store.forgettings.none_open().await;
    let mut sweeper = Sweeper::open(&config.broker).await?;
    let sweeping = async {
        for queue in &queues {
            sweep(&mut sweeper, queue, cutoff, oldest).await?;
        }
        anyhow::Ok(())
    };
    let swept = tokio::select! {
        swept = sweeping => swept,
        () = store.forgettings.outdated(&known) => Ok(()),
    };
    sweeper.close().await;
    swept
}

/// Deletes the messages from before `cutoff` at the head of one queue.
async fn sweep(
    sweeper: &mut Sweeper,
    queue: &DeclaredQueue,
    cutoff: Timestamp,
    oldest: &mut OldestMessages,
) -> anyhow::Result<()> {
    // A sweep would subscribe to an empty queue to make sure of it. Retention comes again anyway.
    if sweeper.count(&queue.name).await?.is_none_or(|counts| counts.ready == 0) {
        return Ok(());
    }
    let is_in_order = queue.contents <= Contents::Results;
    let mut young_in_a_row = 0;
    let mut oldest_left = None::<Timestamp>;
    let mut choose = |message: &SweptMessage| {
        let time = match queue.contents {
            Contents::DeadLetters => message.died_at(),
            _ => serde_json::from_slice::<Dated>(message.body()).ok().map(|it| it.finished_at),
        };
        let Some(time) = time else { return Choice::Keep };
        if time < cutoff {
            young_in_a_row = 0;
            return Choice::Delete;
        }
        young_in_a_row += 1;
        oldest_left = Some(oldest_left.map_or(time, |other| other.min(time)));
        let is_enough = is_in_order || young_in_a_row >= YOUNG_IN_A_SINKS_QUEUE;
        if is_enough { Choice::KeepAndStop } else { Choice::Keep }
    };
    let messages = sweeper.sweep(queue, &mut choose).await?;
    oldest.extend(oldest_left.filter(|_| is_in_order).map(|time| (queue.name.clone(), time)));
    match (messages, is_in_order) {
        (0, _) => {}
        (_, true) => {
            tracing::info!(messages, queue = queue.name, "deleted what is past `retention_days`")
        }
        (_, false) => tracing::warn!(
            messages,
            queue = queue.name,
            "deleted results that passed `retention_days` before their sink took them"
        ),
    }
    Ok(())
}
