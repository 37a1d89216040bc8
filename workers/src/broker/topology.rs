//! The exchanges and queues of a namespace.

use std::time::Duration;

use lapin::{
    Channel, Connection, ErrorKind, ExchangeKind, Queue,
    options::{ExchangeDeclareOptions, QueueDeclareOptions},
    protocol::{AMQPErrorKind, AMQPSoftError},
    types::{AMQPValue, FieldTable},
};

use crate::{
    config::{BrokerConfig, Feed, Topic},
    model::Queue as Home,
};

/// A message expires only at the head of its queue, so each length of wait has its own queue.
const WAIT_SECONDS: [u64; 5] = [1, 4, 15, 60, 300];
const COARSE_WAIT_SECONDS: [u64; 2] = [4, 60];
/// A queue that no worker reads, as after its judge is renamed, gives its jobs back after this.
const UNREAD_SECONDS: u64 = 3600;
/// A job that is delivered this often without an ack moves to the dead queue.
const DELIVERY_LIMIT: i32 = 20;
const BOUNDED_QUEUE_BYTES: i32 = 1 << 30;
/// Past this many, a sink that is behind loses the oldest.
const SINK_RESULTS: u32 = 1_000_000;
/// A sink's queue that nobody reads for this long is deleted, as after the sink is removed.
const UNUSED_SINK_DAYS: i64 = 14;
/// Past this many, the oldest shadow jobs are dropped.
const SHADOW_JOBS: u32 = 100_000;

pub(super) struct Names {
    namespace: String,
    pub(super) jobs: String,
    pub(super) returned: String,
    pub(super) large: String,
    pub(super) suspects: String,
    pub(super) results: String,
    pub(super) dead: String,
    pub(super) shadow_jobs: String,
    pub(super) shadow_results: String,
}

impl Names {
    pub(super) fn new(config: &BrokerConfig) -> Self {
        let name = |suffix| format!("{}.{suffix}", config.namespace);
        let namespace = config.namespace.clone();
        Self {
            namespace,
            jobs: name("jobs"),
            returned: name("returned"),
            large: name("large"),
            suspects: name("suspects"),
            results: name("results"),
            dead: name("dead"),
            shadow_jobs: name("shadow.jobs"),
            shadow_results: name("shadow"),
        }
    }

    pub(super) fn judge(&self, judge: &str) -> String {
        format!("{}.judge.{judge}", self.namespace)
    }

    pub(super) fn feed(&self, feed: &Feed) -> String {
        format!("{}.{}", self.namespace, feed.queue())
    }

    /// Where a job goes that is handed back without a wait.
    pub(super) fn of(&self, home: &Home) -> String {
        match home {
            Home::Judge(judge) => self.judge(judge),
            Home::Large => self.large.clone(),
            Home::Shadow => self.shadow_jobs.clone(),
            Home::Shared | Home::Suspects => self.jobs.clone(),
        }
    }

    /// The queues beside `jobs` that hold live jobs which are ready.
    pub(super) fn beside_jobs(&self, judges: &[String]) -> Vec<String> {
        let judges = judges.iter().map(|judge| self.judge(judge));
        judges.chain([self.returned.clone(), self.large.clone()]).collect()
    }

    /// The queue to wait in, and how much of `wait` it covers.
    pub(super) fn wait_queue(&self, wait: Duration, home: &Home) -> (String, Duration) {
        let mut queues = self.wait_queues(home);
        let fits = queues.iter().position(|(_, length)| wait <= *length);
        let (queue, length) = queues.swap_remove(fits.unwrap_or(queues.len() - 1));
        (queue, wait.min(length))
    }

    pub(super) fn wait_queues(&self, home: &Home) -> Vec<(String, Duration)> {
        let (prefix, lengths) = match home {
            Home::Shadow => (&self.shadow_results, &COARSE_WAIT_SECONDS[..]),
            Home::Large => (&self.large, &COARSE_WAIT_SECONDS[..]),
            _ => (&self.returned, &WAIT_SECONDS[..]),
        };
        lengths
            .iter()
            .map(|seconds| (format!("{prefix}.wait.{seconds}s"), Duration::from_secs(*seconds)))
            .collect()
    }
}

/// Declares what a sender of jobs needs.
pub(super) async fn declare_jobs(connection: &Connection, names: &Names) -> lapin::Result<()> {
    declare_queue(connection, &names.dead, [never_dropped()]).await?;
    declare_queue(connection, &names.jobs, limited(names)).await
}

/// Counts a queue's ready messages and its consumers.
pub(super) async fn inspect(channel: &Channel, queue: &str) -> lapin::Result<Queue> {
    let passive = QueueDeclareOptions { passive: true, ..Default::default() };
    channel.queue_declare(queue.into(), passive, FieldTable::default()).await
}

/// Declares all that a worker needs.
pub(super) async fn declare_all(
    connection: &Connection,
    config: &BrokerConfig,
) -> lapin::Result<()> {
    let names = Names::new(config);
    declare_jobs(connection, &names).await?;
    declare_queue(connection, &names.suspects, limited(&names)).await?;
    let expiring = |after: Duration, to: &str| {
        let ttl = ("x-message-ttl", AMQPValue::LongLongInt(after.as_millis() as i64));
        dead_letters_to(to).into_iter().chain([ttl])
    };
    for queue in names.beside_jobs(&config.judges) {
        let arguments = expiring(Duration::from_secs(UNREAD_SECONDS), &names.jobs);
        declare_queue(connection, &queue, arguments.chain([never_dropped()])).await?;
    }
    for (home, to) in [
        (Home::Shared, &names.returned),
        (Home::Large, &names.large),
        (Home::Shadow, &names.shadow_jobs),
    ] {
        for (queue, length) in names.wait_queues(&home) {
            declare_queue(connection, &queue, expiring(length, to)).await?;
        }
    }
    declare_queue(connection, &names.shadow_jobs, bounded(SHADOW_JOBS)).await?;
    declare_results(connection, &names.results, config.results_queue_limit).await?;
    declare_results(connection, &names.shadow_results, config.results_queue_limit).await?;
    for feed in &config.feeds {
        declare_feed(connection, &names, feed).await?;
    }
    Ok(())
}

/// One worker at a time reads alarms, so that a resolution never overtakes its alarm.
pub(super) async fn declare_feed(
    connection: &Connection,
    names: &Names,
    feed: &Feed,
) -> lapin::Result<()> {
    let (queue, mut arguments) = (names.feed(feed), Vec::from(bounded(SINK_RESULTS)));
    let expiry = ("x-expires", AMQPValue::LongLongInt(UNUSED_SINK_DAYS * 86_400_000));
    arguments.extend((!feed.has_the_first_queue()).then_some(expiry));
    let in_order = ("x-single-active-consumer", AMQPValue::Boolean(true));
    arguments.extend((feed.topic == Topic::Alarms).then_some(in_order));
    declare_queue(connection, &queue, arguments).await?;
    let channel = connection.create_channel().await?;
    declare_exchange(&channel, &names.results).await?;
    for key in feed.routing_keys() {
        let (queue, exchange) = (queue.as_str().into(), names.results.as_str().into());
        channel
            .queue_bind(queue, exchange, key.into(), Default::default(), FieldTable::default())
            .await?;
    }
    channel.close(200, "done".into()).await
}

async fn declare_exchange(channel: &Channel, name: &str) -> lapin::Result<()> {
    let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
    channel.exchange_declare(name.into(), ExchangeKind::Topic, durable, FieldTable::default()).await
}

/// An exchange, and a queue of the same name that keeps the last `limit` of all its messages.
async fn declare_results(connection: &Connection, name: &str, limit: u32) -> lapin::Result<()> {
    let results = || name.into();
    let channel = connection.create_channel().await?;
    declare_exchange(&channel, name).await?;
    if limit == 0 {
        channel.queue_unbind(results(), results(), "#".into(), FieldTable::default()).await?;
    } else {
        declare_queue(connection, name, bounded(limit)).await?;
        let (options, arguments) = (Default::default(), FieldTable::default());
        channel.queue_bind(results(), results(), "#".into(), options, arguments).await?;
    }
    channel.close(200, "done".into()).await
}

type Argument = (&'static str, AMQPValue);

fn limited(names: &Names) -> impl Iterator<Item = Argument> {
    dead_letters_to(&names.dead).into_iter().chain([("x-delivery-limit", DELIVERY_LIMIT.into())])
}

fn bounded(messages: u32) -> [Argument; 3] {
    let length = ("x-max-length", AMQPValue::LongLongInt(messages.into()));
    [length, ("x-max-length-bytes", BOUNDED_QUEUE_BYTES.into()), never_dropped()]
}

/// RabbitMQ 4 drops a message after 20 deliveries unless it is told otherwise.
fn never_dropped() -> Argument {
    ("x-delivery-limit", i32::MAX.into())
}

/// At-least-once dead-lettering works only together with `reject-publish`.
fn dead_letters_to(queue: &str) -> [Argument; 4] {
    [
        ("x-dead-letter-exchange", ""),
        ("x-dead-letter-routing-key", queue),
        ("x-dead-letter-strategy", "at-least-once"),
        ("x-overflow", "reject-publish"),
    ]
    .map(|(name, value)| (name, AMQPValue::LongString(value.into())))
}

/// A queue that exists with other arguments is kept: it may hold jobs, and only deleting it could
/// change them.
async fn declare_queue(
    connection: &Connection,
    name: &str,
    arguments: impl IntoIterator<Item = Argument>,
) -> lapin::Result<()> {
    let mut table = FieldTable::default();
    table.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
    for (key, value) in arguments {
        table.insert(key.into(), value);
    }
    let channel = connection.create_channel().await?;
    let durable = QueueDeclareOptions { durable: true, ..Default::default() };
    let Err(error) = channel.queue_declare(name.into(), durable, table).await else {
        return channel.close(200, "done".into()).await;
    };
    match error.kind() {
        ErrorKind::ProtocolError(refusal)
            if *refusal.kind() == AMQPErrorKind::Soft(AMQPSoftError::PRECONDITIONFAILED) =>
        {
            tracing::warn!("using the queue {name} as it is: {}", refusal.get_message());
            Ok(())
        }
        _ => Err(error),
    }
}
