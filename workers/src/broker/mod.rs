//! RabbitMQ: connections, queues, and confirmed publishing.

mod dead;
mod depths;
mod envelope;
mod feeds;
mod intake_publisher;
mod mover;
mod publisher;
mod subscription;
mod topology;

use std::time::Duration;

use anyhow::{Context, anyhow};
use lapin::{Channel, Connection, ConnectionProperties, uri::AMQPUri};

pub use self::{
    dead::{DeadLetter, DeadQueue},
    depths::Depths,
    envelope::Envelope,
    feeds::{FeedReader, FeedWriter},
    intake_publisher::IntakePublisher,
    publisher::{JobSender, Publisher},
    subscription::{Subscription, Taken},
};
use crate::{
    config::BrokerConfig,
    model::{Error, is_invalid},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// What no retry can mend. A broker that is shutting down also answers with an error.
const REFUSALS: [&str; 4] =
    ["ACCESS_REFUSED", "NOT_ALLOWED", "invalid peer certificate", "received corrupt message"];
const ACKS_LAND_WITHIN: Duration = Duration::from_millis(400);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Connects to the first node that answers.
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

/// Errors name the host and never the URL, which holds a password.
async fn connect_to(uri: &AMQPUri, purpose: &str) -> anyhow::Result<Connection> {
    let authority = &uri.authority;
    let place = || format!("cannot connect to the broker at {}:{}", authority.host, authority.port);
    let properties =
        ConnectionProperties::default().with_connection_name(format!("juror {purpose}").into());
    let connecting = Connection::connect_uri(uri.clone(), properties);
    let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await.with_context(place)?;
    connected
        .map_err(|error| match error.to_string() {
            refusal if REFUSALS.iter().any(|words| refusal.contains(words)) => {
                Error::invalid(refusal).into()
            }
            failure => anyhow!(failure),
        })
        .with_context(place)
}

/// Declares the queues of a config that a worker is about to use.
pub async fn declare(config: &BrokerConfig) -> anyhow::Result<()> {
    let connection = connect(config, "set-up").await?;
    let declared = topology::declare_all(&connection, config).await;
    close(&connection).await;
    Ok(declared?)
}

async fn close(connection: &Connection) {
    let _ = tokio::time::timeout(CLOSE_TIMEOUT, connection.close(200, "done".into())).await;
}

/// Closing straight after the last ack can put finished jobs back in the queue: after a burst, the
/// broker keeps acks in the channel until the queue has synced those before them. Nothing confirms
/// an ack, so they get a round trip and a moment to land. A repeat is harmless.
async fn close_after_acks(connection: &Connection, channel: &Channel, queue: &str) {
    let landing = async {
        topology::inspect(channel, queue).await?;
        tokio::time::sleep(ACKS_LAND_WITHIN).await;
        topology::inspect(channel, queue).await
    };
    let _ = tokio::time::timeout(CLOSE_TIMEOUT, landing).await;
    close(connection).await;
}
