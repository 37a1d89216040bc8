//! The exchanges and queues of a namespace.

use std::time::Duration;

use juror_base::{
    config::{BrokerConfig, Feed, Topic},
    model::{Contents, DeclaredQueue, JudgeQueue, Queue as Home},
};
use lapin::{
    Channel, Connection, ErrorKind, ExchangeKind,
    options::{ExchangeDeclareOptions, QueueDeclareOptions},
    protocol::{AMQPErrorKind, AMQPSoftError},
    types::{AMQPValue, FieldTable},
};

/// The lengths of the wait queues. A message expires only at the head of its queue, so a short wait
/// must not share a queue with much longer waits.
const WAIT_SECONDS: [u64; 5] = [1, 4, 15, 60, 300];
/// The lengths of the wait queues for large jobs and for shadow jobs.
const COARSE_WAIT_SECONDS: [u64; 2] = [4, 60];
/// A job that waits this long in a queue beside `jobs` moves back to `jobs`. This rescues the jobs
/// of a queue that no worker reads, as after its judge is renamed.
const UNREAD_SECONDS: u64 = 3600;
/// A job that is delivered this often without an ack moves to the dead queue.
const DELIVERY_LIMIT: i32 = 20;
/// The most bytes in a queue that drops its oldest messages when it is full.
const BOUNDED_QUEUE_BYTES: i32 = 1 << 30;
/// The most messages in a sink's queue. A sink that is further behind loses the oldest.
const SINK_RESULTS: u32 = 1_000_000;
/// A sink's queue that nobody reads for this long is deleted, as after the sink is removed.
const UNUSED_SINK_DAYS: i64 = 14;
/// The lengths of the queues in which a sink's failed results wait for a retry.
const SINK_WAIT_SECONDS: [u64; 3] = [5, 30, 600];
/// The most shadow jobs that can wait. Past this, the oldest are dropped.
const SHADOW_JOBS: u32 = 100_000;

/// A queue that nobody reads, from which the broker moves each message on after a wait.
#[derive(Clone)]
pub(super) struct WaitQueue {
    pub(super) name: String,
    /// The longest that a message waits in this queue.
    pub(super) wait: Duration,
}

/// The names of a namespace's queues and exchanges.
pub(super) struct Names {
    namespace: String,
    /// The queue of new jobs.
    pub(super) jobs: String,
    /// The queue of jobs that are back from a wait.
    pub(super) returned: String,
    /// The queue of large jobs that are not in the queue of a judge.
    pub(super) large: String,
    /// The queue of jobs that may have crashed a worker.
    pub(super) suspects: String,
    /// The exchange for results, and the queue that keeps the latest.
    pub(super) results: String,
    pub(super) dead: String,
    pub(super) shadow_jobs: String,
    /// The exchange for shadow results, and the queue that keeps the latest.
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

    /// The name of one of a judge's own queues.
    pub(super) fn judge(&self, JudgeQueue { judge, is_large, is_flood }: &JudgeQueue) -> String {
        let large = if *is_large { ".large" } else { "" };
        let flood = if *is_flood { ".flood" } else { "" };
        format!("{}.judge.{judge}{large}{flood}", self.namespace)
    }

    pub(super) fn feed(&self, feed: &Feed) -> String {
        format!("{}.{}", self.namespace, feed.queue())
    }

    /// The queues in which a sink's results wait for a retry, the shortest wait first. A feed of
    /// alarms has none, since alarms must keep their order.
    pub(super) fn feed_waits(&self, feed: &Feed) -> Vec<WaitQueue> {
        let lengths = if feed.topic == Topic::Results { &SINK_WAIT_SECONDS[..] } else { &[] };
        wait_queues_under(&self.feed(feed), lengths)
    }

    /// The queue for a job of `home` that is handed back without a wait.
    pub(super) fn ready_queue(&self, home: &Home) -> String {
        match home {
            Home::Judge(queue) => self.judge(queue),
            Home::Large => self.large.clone(),
            Home::Shadow => self.shadow_jobs.clone(),
            Home::Shared | Home::Suspects => self.jobs.clone(),
        }
    }

    /// The queues other than `jobs` and `suspects` that hold live jobs which are ready.
    pub(super) fn beside_jobs(&self, judges: &[String]) -> Vec<String> {
        let judges =
            judges.iter().flat_map(|judge| JudgeQueue::all(judge)).map(|it| self.judge(&it));
        judges.chain([self.returned.clone(), self.large.clone()]).collect()
    }

    /// The shortest wait queue that covers `wait`, or else the longest.
    pub(super) fn wait_queue(&self, wait: Duration, home: &Home) -> WaitQueue {
        let mut queues = self.wait_queues(home);
        let fits = queues.iter().position(|queue| wait <= queue.wait);
        queues.swap_remove(fits.unwrap_or(queues.len() - 1))
    }

    /// The wait queues for the jobs of `home`, the shortest wait first.
    pub(super) fn wait_queues(&self, home: &Home) -> Vec<WaitQueue> {
        match home {
            Home::Shadow => wait_queues_under(&self.shadow_results, &COARSE_WAIT_SECONDS),
            _ if home.is_large() => wait_queues_under(&self.large, &COARSE_WAIT_SECONDS),
            _ => wait_queues_under(&self.returned, &WAIT_SECONDS),
        }
    }
}

fn wait_queues_under(prefix: &str, lengths_in_seconds: &[u64]) -> Vec<WaitQueue> {
    let queue = |seconds: &u64| WaitQueue {
        name: format!("{prefix}.wait.{seconds}s"),
        wait: Duration::from_secs(*seconds),
    };
    lengths_in_seconds.iter().map(queue).collect()
}

/// Every queue that [`declare_all`] declares. `forget` and retention search these, so add any new
/// queue here too.
pub fn declared_queues(config: &BrokerConfig) -> Vec<DeclaredQueue> {
    let names = Names::new(config);
    let mut queues = Vec::new();
    let mut add =
        |contents, name: &str| queues.push(DeclaredQueue { contents, name: name.to_owned() });
    for home in [Home::Shared, Home::Large, Home::Shadow] {
        names.wait_queues(&home).iter().for_each(|queue| add(Contents::WaitingJobs, &queue.name));
    }
    let beside_jobs = names.beside_jobs(&judges_with_queues(config));
    beside_jobs.iter().for_each(|name| add(Contents::ReturnedJobs, name));
    // The queue of `[langfuse]` never expires, so it goes on filling even after that section has
    // left the config.
    add(Contents::SinkResults, &format!("{}.langfuse", config.namespace));
    for name in [&names.jobs, &names.suspects, &names.shadow_jobs] {
        add(Contents::Jobs, name);
    }
    add(Contents::DeadLetters, &names.dead);
    add(Contents::Results, &names.results);
    add(Contents::Results, &names.shadow_results);
    for feed in &config.feeds {
        names.feed_waits(feed).iter().for_each(|queue| add(Contents::SetAsideResults, &queue.name));
        let is_alarms = feed.topic == Topic::Alarms;
        add(if is_alarms { Contents::Alarms } else { Contents::SinkResults }, &names.feed(feed));
    }
    queues
}

/// The judges whose queues are declared. `default` is always among them, since the shipped
/// autoscaler watches its queue, and fails while that is missing.
fn judges_with_queues(config: &BrokerConfig) -> Vec<String> {
    let mut judges = config.judges.clone();
    if !judges.iter().any(|name| name == "default") {
        judges.push("default".to_owned());
    }
    judges
}

/// Declares what a sender of jobs needs: the jobs queue and the dead queue.
pub(super) async fn declare_jobs(connection: &Connection, names: &Names) -> lapin::Result<()> {
    declare_queue(connection, &names.dead, [never_dropped()]).await?;
    declare_queue(connection, &names.jobs, limited(names)).await
}

/// Declares all that a worker needs.
pub(super) async fn declare_all(
    connection: &Connection,
    config: &BrokerConfig,
) -> lapin::Result<()> {
    let names = Names::new(config);
    declare_jobs(connection, &names).await?;
    declare_queue(connection, &names.suspects, limited(&names)).await?;
    for queue in names.beside_jobs(&judges_with_queues(config)) {
        let arguments = expiring(Duration::from_secs(UNREAD_SECONDS), &names.jobs);
        declare_queue(connection, &queue, arguments.chain([never_dropped()])).await?;
    }
    for (home, to) in [
        (Home::Shared, &names.returned),
        (Home::Large, &names.large),
        (Home::Shadow, &names.shadow_jobs),
    ] {
        for queue in names.wait_queues(&home) {
            declare_queue(connection, &queue.name, expiring(queue.wait, to)).await?;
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

/// Declares a sink's queue and its wait queues, and binds the queue to the results that it takes.
pub(super) async fn declare_feed(
    connection: &Connection,
    names: &Names,
    feed: &Feed,
) -> lapin::Result<()> {
    let queue = names.feed(feed);
    let mut arguments = Vec::from(bounded(SINK_RESULTS));
    let expiry = ("x-expires", AMQPValue::LongLongInt(UNUSED_SINK_DAYS * 86_400_000));
    arguments.extend((!feed.has_the_first_queue()).then_some(expiry));
    // One worker at a time reads alarms, so that a resolution never overtakes its alarm.
    let in_order = ("x-single-active-consumer", AMQPValue::Boolean(true));
    arguments.extend((feed.topic == Topic::Alarms).then_some(in_order));
    declare_queue(connection, &queue, arguments).await?;
    for waiting in names.feed_waits(feed) {
        declare_queue(connection, &waiting.name, expiring(waiting.wait, &queue)).await?;
    }
    let channel = connection.create_channel().await?;
    declare_exchange(&channel, &names.results).await?;
    for key in feed.routing_keys() {
        let queue = queue.as_str().into();
        let exchange = names.results.as_str().into();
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

/// Declares an exchange, and a queue of the same name that keeps the last `limit` of its messages.
/// With a limit of 0, an existing queue is unbound and gets no more.
async fn declare_results(connection: &Connection, name: &str, limit: u32) -> lapin::Result<()> {
    let results = || name.into();
    let channel = connection.create_channel().await?;
    declare_exchange(&channel, name).await?;
    if limit == 0 {
        channel.queue_unbind(results(), results(), "#".into(), FieldTable::default()).await?;
    } else {
        declare_queue(connection, name, bounded(limit)).await?;
        channel
            .queue_bind(results(), results(), "#".into(), Default::default(), FieldTable::default())
            .await?;
    }
    channel.close(200, "done".into()).await
}

type Argument = (&'static str, AMQPValue);

/// The arguments for a queue whose messages move to the queue `to` once they have waited `after`.
fn expiring(after: Duration, to: &str) -> impl Iterator<Item = Argument> + use<> {
    let ttl = ("x-message-ttl", AMQPValue::LongLongInt(after.as_millis() as i64));
    dead_letters_to(to).into_iter().chain([ttl])
}

/// The arguments for a queue whose jobs move to the dead queue at the delivery limit.
fn limited(names: &Names) -> impl Iterator<Item = Argument> {
    dead_letters_to(&names.dead).into_iter().chain([("x-delivery-limit", DELIVERY_LIMIT.into())])
}

/// The arguments for a queue that drops its oldest messages when it is full.
fn bounded(messages: u32) -> [Argument; 3] {
    let length = ("x-max-length", AMQPValue::LongLongInt(messages.into()));
    [length, ("x-max-length-bytes", BOUNDED_QUEUE_BYTES.into()), never_dropped()]
}

/// The argument that lifts the delivery limit. RabbitMQ 4 otherwise drops a message after 20
/// deliveries.
fn never_dropped() -> Argument {
    ("x-delivery-limit", i32::MAX.into())
}

/// The arguments that send a queue's expired and over-delivered messages to `queue`, without losing
/// any. At-least-once dead-lettering works only together with `reject-publish`.
fn dead_letters_to(queue: &str) -> [Argument; 4] {
    [
        ("x-dead-letter-exchange", ""),
        ("x-dead-letter-routing-key", queue),
        ("x-dead-letter-strategy", "at-least-once"),
        ("x-overflow", "reject-publish"),
    ]
    .map(|(name, value)| (name, AMQPValue::LongString(value.into())))
}

/// Declares a durable quorum queue. A queue that exists with other arguments is used as it is,
/// since only deleting it could change them, and it may hold jobs.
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
