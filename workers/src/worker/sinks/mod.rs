//! Sinks: the outside services to which results and alarms are sent. Each sink reads a queue of its
//! own, so a slow or broken sink never slows scoring.
//!
//! To add a kind of sink, implement [`Sink`] in a new module, and add it to [`start`] and to
//! `SinkKind` in the config.

mod client;
mod health;
mod langfuse;
mod otlp;
mod outbox;
mod phoenix;
mod runner;
mod webhook;

use std::time::Duration;

use futures_util::{FutureExt, future::BoxFuture};
use juror_base::{
    config::{BrokerConfig, Feed, Settings, SinkKind},
    metrics::Metrics,
    model::{Notice, Result},
};
use juror_core::JobResult;
use juror_store::Store;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use self::{
    client::Client,
    langfuse::Langfuse,
    otlp::Otlp,
    phoenix::Phoenix,
    runner::Runner,
    webhook::{Slack, Webhook},
};

/// The most bytes of items in one request. A single larger item is sent alone.
const MOST_BYTES: usize = 1_000_000 - 16;

/// The protocol of one kind of service. The [`Runner`] does all that sinks have in common: reading
/// the queue, batching, retries and metrics.
trait Sink: Send + Sync {
    /// One result or alarm, in the form in which it is sent.
    type Item: Send + Sync;
    /// The most items in one call of [`Self::post`].
    const MOST_ITEMS: usize;

    /// Turns an event into an item. After an error the runner reconnects, and gets the event again.
    fn prepare(&self, event: Event) -> impl Future<Output = Result<Prepared<Self::Item>>> + Send;

    /// Sends `items` once, and says what became of them.
    fn post(&self, items: &[&Self::Item]) -> impl Future<Output = Answer> + Send;
}

/// What a sink makes of an event before anything is sent.
enum Prepared<Item> {
    /// `bytes` counts towards [`MOST_BYTES`]. It is 0 for an item that has a request to itself.
    Ready { item: Item, bytes: usize },
    /// The service attaches scores to traces, and this result has no trace or session.
    NoTrace,
    /// The event is too large or of the wrong kind for this service, so it is dropped.
    Unsendable,
}

/// A message of a sink's queue, parsed.
enum Event {
    Result(Box<JobResult>),
    Alarm(Box<Notice>),
}

/// The outcome of one [`Sink::post`].
enum Answer {
    /// One fate for each item, in the items' order.
    Each(Vec<Fate>),
    /// One fate for the whole request. If that is `Refused` or `Failed`, any one item may be the
    /// cause, or their total size, so the runner halves the request until the item is alone.
    Whole(Fate),
}

/// What becomes of one message. The text in a variant says what the service did, as in "answered
/// HTTP 400".
#[derive(Clone)]
enum Fate {
    Sent,
    /// The service has no trace or session for the score, and never will.
    NoTrace,
    /// The service does not have the score's trace or session yet, so it is retried.
    Early,
    /// The service will never take the message, so it is dropped.
    Refused(String),
    /// The service failed this message. It is retried later, and other messages go on meanwhile.
    Failed(String),
    /// The service is down or asks for fewer requests, so the whole sink backs off.
    Later {
        why: String,
        retry_after: Option<Duration>,
    },
    /// The service wants no more messages.
    Gone,
}

/// A feed whose sink has been started. Dropping this stops the sink.
struct Started {
    feed: Feed,
    _stop: DropGuard,
}

/// Runs the sinks of the settings in force, until `stop`. A reload restarts only the sinks whose
/// settings it changes.
pub async fn run_sinks(
    mut settings: Settings,
    store: Store,
    metrics: Metrics,
    stop: CancellationToken,
) {
    let tasks = TaskTracker::new();
    let mut running = Vec::<Started>::new();
    loop {
        let config = settings.borrow_and_update().clone();
        running.retain(|started| config.broker.feeds.contains(&started.feed));
        for feed in &config.broker.feeds {
            if running.iter().any(|started| started.feed == *feed) {
                continue;
            }
            let stop_sink = stop.child_token();
            match start(feed, &config.broker, &store, &metrics, stop_sink.clone()) {
                Ok(sink) => {
                    drop(tasks.spawn(juror_base::model::background::supervised("a sink", sink)))
                }
                Err(error) => {
                    tracing::error!("the sink `{}` cannot start: {error}", feed.sink.name)
                }
            }
            // A sink that cannot start is listed too, so that each reload does not log it again.
            running.push(Started { feed: feed.clone(), _stop: stop_sink.drop_guard() });
        }
        if !matches!(stop.run_until_cancelled(settings.changed()).await, Some(Ok(()))) {
            drop(running);
            tasks.close();
            return tasks.wait().await;
        }
    }
}

/// Builds the sink of `feed`, and returns the future that runs it until `stop`.
fn start(
    feed: &Feed,
    broker: &BrokerConfig,
    store: &Store,
    metrics: &Metrics,
    stop: CancellationToken,
) -> Result<BoxFuture<'static, ()>> {
    let mut destination = feed.sink.destination()?;
    let key = destination.signing_key.take();
    let client = Client::new(destination)?;
    let runner =
        Runner::new(feed.clone(), broker.clone(), metrics.clone(), store.forgettings.clone(), stop);
    Ok(match feed.sink.kind {
        SinkKind::Webhook => runner.run(Webhook { client, key }).boxed(),
        SinkKind::Slack => runner.run(Slack(client)).boxed(),
        SinkKind::Otlp => runner.run(Otlp(client)).boxed(),
        SinkKind::Phoenix => runner.run(Phoenix(client)).boxed(),
        SinkKind::Langfuse => runner.run(Langfuse::new(client, store.rubrics.clone())).boxed(),
    })
}

/// The name under which a service shows a result's score. Services pool scores by name, so those of
/// a fallback judge get a name of their own.
fn score_name(result: &JobResult) -> String {
    let name = result.rubric.name.as_deref().unwrap_or("unknown");
    format!("{name}{}", if result.fallback { " (fallback)" } else { "" })
}
