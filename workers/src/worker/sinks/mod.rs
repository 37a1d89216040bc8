//! Services that are sent alarms and results. Each reads a queue of its own, so none slows scoring.

mod client;
mod langfuse;
mod otlp;
mod phoenix;
mod runner;
mod webhook;

use std::time::Duration;

use futures_util::{FutureExt, future::BoxFuture};
use juror_core::DetailedResult;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{
    client::Client,
    langfuse::Langfuse,
    otlp::Otlp,
    phoenix::Phoenix,
    runner::Runner,
    webhook::{Slack, Webhook},
};
use crate::{
    config::{BrokerConfig, Feed, Settings, SinkKind},
    metrics::{Metrics, SinkOutcome},
    model::{Notice, Result},
    store::Store,
};

/// The most bytes of items in a request that has several.
const MOST_BYTES: usize = 1_000_000 - 16;

/// A service's protocol. The runner has the queue, the retries and the metrics.
trait Sink: Send + Sync {
    type Item: Send + Sync;
    /// For one `post`.
    const MOST_ITEMS: usize;

    /// What to send and its size, or else how the event ends unsent.
    fn prepare(&self, event: Event) -> impl Future<Output = Prepared<Self::Item>> + Send;

    fn post(&self, items: &[&Self::Item]) -> impl Future<Output = Answer> + Send;
}

type Prepared<Item> = Result<Result<(Item, usize), SinkOutcome>>;

enum Event {
    Result(Box<DetailedResult>),
    Alarm(Box<Notice>),
}

enum Answer {
    /// In the items' order.
    Each(Vec<SinkOutcome>),
    /// This very request will never be taken.
    Refused,
    Later {
        why: String,
        retry_after: Option<Duration>,
    },
}

/// Runs the sinks of the settings in force, until `stop`. A reload leaves be those that it does not change.
pub async fn run_sinks(
    mut settings: Settings,
    store: Store,
    metrics: Metrics,
    stop: CancellationToken,
) {
    let (tasks, mut running) = (TaskTracker::new(), Vec::new());
    loop {
        let config = settings.borrow_and_update().clone();
        running.retain(|(feed, _)| config.broker.feeds.contains(feed));
        for feed in &config.broker.feeds {
            if running.iter().all(|(known, _)| known != feed) {
                let own = stop.child_token();
                match start(feed, &config.broker, &store, &metrics, own.clone()) {
                    Ok(sink) => drop(tasks.spawn(sink)),
                    Err(error) => {
                        tracing::error!("the sink `{}` cannot start: {error}", feed.sink.name)
                    }
                }
                running.push((feed.clone(), own.drop_guard()));
            }
        }
        if !matches!(stop.run_until_cancelled(settings.changed()).await, Some(Ok(()))) {
            drop(running);
            tasks.close();
            return tasks.wait().await;
        }
    }
}

fn start(
    feed: &Feed,
    broker: &BrokerConfig,
    store: &Store,
    metrics: &Metrics,
    stop: CancellationToken,
) -> Result<BoxFuture<'static, ()>> {
    let mut destination = feed.sink.destination()?;
    let (key, client) = (destination.signing_key.take(), Client::new(destination)?);
    let runner =
        Runner { feed: feed.clone(), broker: broker.clone(), metrics: metrics.clone(), stop };
    Ok(match feed.sink.kind {
        SinkKind::Webhook => runner.run(Webhook { client, key }).boxed(),
        SinkKind::Slack => runner.run(Slack(client)).boxed(),
        SinkKind::Otlp => runner.run(Otlp(client)).boxed(),
        SinkKind::Phoenix => runner.run(Phoenix(client)).boxed(),
        SinkKind::Langfuse => runner.run(Langfuse::new(client, store.rubrics.clone())).boxed(),
    })
}

/// Services pool scores by name, and a fallback's are kept apart.
fn score_name(result: &DetailedResult) -> String {
    let name = result.rubric.name.as_deref().unwrap_or("unknown");
    format!("{name}{}", if result.fallback { " (fallback)" } else { "" })
}
