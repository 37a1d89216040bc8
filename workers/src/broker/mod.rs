//! RabbitMQ: connections, queues, and confirmed publishing.

mod acks;
mod alarm_probe;
mod counts;
mod dead;
mod depths;
mod envelope;
mod feeds;
mod intake_publisher;
mod large_jobs;
mod mover;
mod page_reader;
mod publisher;
mod subscription;
mod sweeper;
mod topology;

use std::time::Duration;

use anyhow::{Context, anyhow};
use juror_base::{
    config::BrokerConfig,
    model::{Error, is_invalid},
};
use lapin::{Channel, Connection, ConnectionProperties, Consumer, uri::AMQPUri};

pub use self::{
    acks::Ack,
    dead::{DeadLetter, DeadQueue},
    depths::Depths,
    envelope::Envelope,
    feeds::{FeedMessage, FeedReader, FeedWriter, SetAside},
    intake_publisher::IntakePublisher,
    publisher::{JobSender, Publisher},
    subscription::{Subscription, Taken},
    sweeper::{Choice, Sweeper, SweptMessage},
    topology::declared_queues,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Phrases in those connection errors that no retry can fix. Other errors are retried, since a
/// broker that is shutting down also answers with an error.
const REFUSALS: [&str; 4] =
    ["ACCESS_REFUSED", "NOT_ALLOWED", "invalid peer certificate", "received corrupt message"];
/// How long [`close_after_acks`] gives the broker to pass acks on to their queue.
const ACKS_LAND_WITHIN: Duration = Duration::from_millis(400);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Connects to the first node that answers. `purpose` names the connection in the broker's
/// management pages.
async fn connect(config: &BrokerConfig, purpose: &str) -> anyhow::Result<Connection> {
    let mut failures = Vec::new();
    for uri in &config.nodes {
        match connect_to(uri, purpose).await {
            Err(error) if !is_invalid(&error) => failures.push(format!("{error:#}")),
            decided => return decided,
        }
    }
    Err(anyhow!(failures.join("; ")))
}

/// Connects to one node. Errors name the host and never the URL, which holds a password.
async fn connect_to(uri: &AMQPUri, purpose: &str) -> anyhow::Result<Connection> {
    let authority = &uri.authority;
    let context =
        || format!("cannot connect to the broker at {}:{}", authority.host, authority.port);
    let properties =
        ConnectionProperties::default().with_connection_name(format!("juror {purpose}").into());
    let connecting = Connection::connect_uri(uri.clone(), properties);
    let connected =
        tokio::time::timeout(CONNECT_TIMEOUT, connecting).await.with_context(context)?;
    connected
        .map_err(|error| match error.to_string() {
            refusal if REFUSALS.iter().any(|words| refusal.contains(words)) => {
                Error::invalid(refusal).into()
            }
            failure => anyhow!(failure),
        })
        .with_context(context)
}

/// Declares the queues of a config that a worker is about to use.
pub async fn declare(config: &BrokerConfig) -> anyhow::Result<()> {
    let connection = connect(config, "set-up").await?;
    let declared = topology::declare_all(&connection, config).await;
    close(&connection).await;
    Ok(declared?)
}

/// Subscribes to `queue`, with up to `prefetch` messages delivered and not acked.
async fn consume(channel: &Channel, queue: &str, prefetch: u16) -> lapin::Result<Consumer> {
    channel.basic_qos(prefetch, Default::default()).await?;
    channel.basic_consume(queue.into(), "".into(), Default::default(), Default::default()).await
}

/// Closes a connection. A failure is ignored, since the broker cleans up after a lost one too.
async fn close(connection: &Connection) {
    let _ = tokio::time::timeout(CLOSE_TIMEOUT, connection.close(200, "done".into())).await;
}

/// Closes a connection after giving its last acks time to reach their queue.
///
/// After a burst, the broker holds acks in the channel until the queue has synced earlier ones, and
/// closing then would put finished jobs back in the queue. AMQP confirms no ack, so this waits for
/// two round trips and a pause. If an ack is lost anyway, its message is only repeated.
async fn close_after_acks(connection: &Connection, channel: &Channel, queue: &str) {
    let landing = async {
        counts::count(channel, queue).await?;
        tokio::time::sleep(ACKS_LAND_WITHIN).await;
        counts::count(channel, queue).await
    };
    let _ = tokio::time::timeout(CLOSE_TIMEOUT, landing).await;
    close(connection).await;
}
