//! What a worker does beside its jobs. Each turn that fails is made up for by the next.

use std::time::Duration;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Setups;
use crate::{broker::Depths, config::Settings, metrics::Metrics, store::Store};

const TURN: Duration = Duration::from_secs(1);
const DEPTHS_TURN: Duration = Duration::from_secs(2);
const BUSY_INDEX_TURN: Duration = Duration::from_secs(30);
const SPEND_TURN: Duration = Duration::from_secs(15);
const LONGEST_EXPIRY_WAIT: Duration = Duration::from_secs(60);
const LONGEST_PRUNING_WAIT: Duration = Duration::from_secs(600);

/// Never returns.
pub async fn upkeep(setups: Setups, store: Store) {
    let retention = setups.borrow().config.retention;
    tokio::join!(
        follow_the_fleet(&setups, &store),
        prune(&store, retention),
        keep_the_index(&store),
        note_spend(&setups, &store)
    );
}

/// Until `stop`, with each setup in turn. It ends the step that it is in.
pub async fn run_batches(mut setups: Setups, stop: CancellationToken) {
    loop {
        let setup = setups.borrow_and_update().clone();
        let gate = &setup.pipeline.gate;
        gate.run_batches(false, gate.closing()).await;
        if !matches!(stop.run_until_cancelled(setups.changed()).await, Some(Ok(()))) {
            return;
        }
    }
}

async fn follow_the_fleet(setups: &Setups, store: &Store) {
    let mut known = None;
    loop {
        // The change may have been `juror forget`.
        if let Ok(latest) = store.audit.latest().await
            && std::mem::replace(&mut known, latest) != latest
        {
            setups.borrow().pipeline.cache.clear_memory();
            tracing::debug!("following a change in the audit trail");
        }
        tokio::time::sleep(TURN).await;
        let setup = setups.borrow().clone();
        setup.pipeline.gate.show_pauses();
        store.savings.write().await;
        let _ = setup.pipeline.gate.update_pacing().await;
    }
}

async fn prune(store: &Store, retention: Option<Duration>) {
    let Some(age) = retention else { return };
    loop {
        match store.erasure.prune(age).await {
            Ok(0) => {}
            Ok(results) => tracing::info!(results, "pruned what is past `retention_days`"),
            Err(error) => tracing::warn!("nothing was pruned: {error}"),
        }
        tokio::time::sleep((age / 10).clamp(TURN, LONGEST_PRUNING_WAIT)).await;
    }
}

/// Never returns.
pub async fn expire_spans(store: Store, keep: Duration, retention: Option<Duration>) {
    let turn = (retention.unwrap_or(keep).min(keep) / 10).clamp(TURN, LONGEST_EXPIRY_WAIT);
    loop {
        tokio::time::sleep(turn).await;
        if let Err(error) = store.spans.expire(retention).await {
            tracing::warn!("no spans have expired: {error}");
        }
    }
}

/// So that a reader seldom has to.
async fn keep_the_index(store: &Store) {
    loop {
        let caught_up = store.index.try_catch_up().await;
        let caught_up = caught_up
            .inspect_err(|error| tracing::debug!("the index of results is behind: {error}"));
        tokio::time::sleep(if caught_up.unwrap_or(true) { TURN } else { BUSY_INDEX_TURN }).await;
    }
}

async fn note_spend(setups: &Setups, store: &Store) {
    loop {
        let config = setups.borrow().config.clone();
        for status in store.ledger.statuses(&config.budgets).await.unwrap_or_default() {
            let _ = store.ledger.note_spend(&status).await;
        }
        tokio::time::sleep(SPEND_TURN).await;
    }
}

/// Never returns. The series are absent while the broker is out of reach.
pub async fn watch_queues(settings: Settings, metrics: Metrics) {
    let gauge = metrics.series().gauge(
        "juror_queue_messages",
        "Messages that wait in the broker.",
        &["queue"],
    );
    let (current, mut kinds) = (|| settings.borrow().clone(), 0);
    loop {
        if let Ok(mut queues) = Depths::open(&current().broker).await {
            while let Ok(Ok(depths)) =
                timeout(5 * DEPTHS_TURN, queues.read(&current().broker)).await
            {
                if std::mem::replace(&mut kinds, depths.len()) != depths.len() {
                    gauge.reset();
                }
                depths
                    .iter()
                    .for_each(|(kind, it)| gauge.with_label_values(&[kind]).set((*it).into()));
                metrics.activity.set_queues(Some(depths));
                tokio::time::sleep(DEPTHS_TURN).await;
            }
            queues.close().await;
        }
        gauge.reset();
        metrics.activity.set_queues(None);
        tokio::time::sleep(DEPTHS_TURN).await;
    }
}
