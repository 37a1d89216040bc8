//! Deletes what has passed its time, from every table of the store and every queue of the broker.
//!
//! Retention is one task, which runs once for each [`Expiring`] kind of data. The kinds run side by
//! side, so that a broker that hangs, or a table that fails, keeps no other data past its time.

mod queues;

use std::time::Duration;

use anyhow::Context;
use futures_util::FutureExt;
use juror_base::config::{Config, Settings};
use juror_store::Store;
use strum::{IntoStaticStr, VariantArray};

use super::{Next, Stepped, Task, parked_jobs};

const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(600);
const LONGEST_SPANS_INTERVAL: Duration = Duration::from_secs(60);
/// The most text that the store keeps of the jobs that are held for feedback.
const HELD_BYTES: u64 = 1 << 30;
const BATCH_CALLS_INTERVAL: Duration = Duration::from_secs(10);

/// A kind of data that expires. Its string is the name of its task.
#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", prefix = "retention_")]
pub enum Expiring {
    /// Results, with their samples and cached verdicts.
    Results,
    /// The copies of samples that labels keep.
    Labels,
    /// The ledger's windows that have ended.
    Ledger,
    /// The spans of traces and sessions.
    Spans,
    /// Feedback and other scores from outside.
    OutsideScores,
    /// The jobs that were held for an outside score.
    HeldJobs,
    /// Resolved alarms, and the evidence of old ones.
    Alarms,
    /// Batched calls that have ended.
    BatchCalls,
    /// The records by which `juror forget` announces itself.
    Forgettings,
    /// Results and dead letters in the broker.
    Queues,
}

impl Expiring {
    pub const ALL: &[Self] = Self::VARIANTS;

    /// A tenth of the time for which the data is kept, within limits, so none stays much longer.
    fn interval(self, config: &Config) -> Duration {
        let tenth = |age: Duration, longest| (age / 10).clamp(SHORTEST_INTERVAL, longest);
        let retention = config.retention.unwrap_or(Duration::MAX);
        match self {
            Self::Ledger => LONGEST_INTERVAL,
            Self::Spans => tenth(retention.min(config.keep_spans), LONGEST_SPANS_INTERVAL),
            Self::BatchCalls | Self::HeldJobs => BATCH_CALLS_INTERVAL,
            Self::Results
            | Self::Labels
            | Self::OutsideScores
            | Self::Alarms
            | Self::Forgettings
            | Self::Queues => tenth(retention, LONGEST_INTERVAL),
        }
    }

    /// What the log says in front of the cause when this kind cannot be deleted.
    fn failure(self) -> &'static str {
        match self {
            Self::Results => "nothing was pruned",
            Self::Labels => "no labels were pruned",
            Self::Ledger => "the ledger's ended windows were not pruned",
            Self::Spans => "no spans have expired",
            Self::OutsideScores => "no outside scores were pruned",
            Self::HeldJobs => "no jobs that were held for feedback have expired",
            Self::Alarms => "no alarms have expired",
            Self::BatchCalls => "no batched calls have expired",
            Self::Forgettings => "the records of `juror forget` have not expired",
            Self::Queues => "no messages have expired",
        }
    }
}

/// Returns the retention task for each of `kinds`.
pub fn of(kinds: &[Expiring], store: &Store, settings: &Settings) -> Vec<Task> {
    let task_for = |&kind: &Expiring| {
        let retention = Retention {
            kind,
            store: store.clone(),
            settings: settings.clone(),
            oldest_messages: queues::OldestMessages::new(),
            has_seen_batches: false,
        };
        // A change to how long data is kept takes a restart, so the interval never changes.
        let interval = kind.interval(&settings.borrow());
        let task = Task::new(kind.into(), interval, retention, |retention| {
            let failure = retention.kind.failure();
            retention.step().map(move |stepped| stepped.context(failure)).boxed()
        });
        match kind {
            Expiring::Spans | Expiring::HeldJobs | Expiring::Alarms => task.waiting_first(),
            // A reload may turn batches on.
            Expiring::BatchCalls => task.woken_by(settings.clone()),
            _ => task,
        }
    };
    kinds.iter().map(task_for).collect()
}

struct Retention {
    kind: Expiring,
    store: Store,
    settings: Settings,
    oldest_messages: queues::OldestMessages,
    has_seen_batches: bool,
}

impl Retention {
    async fn step(&mut self) -> Stepped {
        let config = self.settings.borrow().clone();
        let store = &self.store;
        match (self.kind, config.retention) {
            // Without `retention_days`, these kinds are kept for ever.
            (
                Expiring::Results | Expiring::Labels | Expiring::OutsideScores | Expiring::Queues,
                None,
            ) => {}
            (Expiring::OutsideScores, Some(age)) => store.feedback.prune(age).await?,
            (Expiring::Results, Some(age)) => {
                let results = store.erasure.prune(age).await?;
                if results > 0 {
                    tracing::info!(results, "pruned what is past `retention_days`");
                }
            }
            (Expiring::Labels, Some(age)) => {
                store.labels.prune(age, config.review.keep_labels).await?;
            }
            (Expiring::Queues, Some(age)) => {
                Box::pin(queues::sweep_all(&config, store, age, &mut self.oldest_messages)).await?;
            }
            (Expiring::Ledger, age) => store.ledger.prune(age).await?,
            (Expiring::Spans, age) => store.spans.expire(age).await?,
            (Expiring::HeldJobs, _) => store.feedback.expire_held_jobs(HELD_BYTES).await?,
            (Expiring::Alarms, age) => store.alarms.sweep(age).await?,
            (Expiring::Forgettings, _) => store.forgettings.expire().await?,
            (Expiring::BatchCalls, age) => return self.sweep_batch_calls(age).await,
        }
        Ok(Next::AfterInterval)
    }

    /// Until batches are in use, this runs seldom and a failure is no cause for a warning: the
    /// store's user then needs no rights on their tables.
    async fn sweep_batch_calls(&mut self, age: Option<Duration>) -> Stepped {
        self.has_seen_batches = self.has_seen_batches
            || parked_jobs::are_batches_in_use(&self.store, &self.settings).await;
        let swept = self.store.batches.sweep(age).await;
        if self.has_seen_batches {
            swept?;
            return Ok(Next::AfterInterval);
        }
        if let Err(error) = swept {
            tracing::debug!("{}: {error}", self.kind.failure());
        }
        Ok(Next::After(parked_jobs::IDLE_INTERVAL))
    }
}
