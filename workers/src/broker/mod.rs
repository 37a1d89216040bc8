//! RabbitMQ: connections, queues, and confirmed publishing.

mod envelope;
mod publisher;
mod topology;

use std::time::Duration;

use anyhow::{Context, anyhow};
use lapin::{
    Channel, Connection, ConnectionProperties, Consumer,
    options::{BasicConsumeOptions, BasicQosOptions, QueueDeclareOptions},
    types::FieldTable,
};

use self::topology::Names;
pub use self::{
    envelope::Envelope,
    publisher::{JobSender, Publisher},
};
use crate::{config::BrokerConfig, exit::bad_input};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Errors name the host and never the URL, which holds a password.
async fn connect(config: &BrokerConfig, purpose: &str) -> anyhow::Result<Connection> {
    let authority = &config.uri.authority;
    let place = || format!("cannot connect to the broker at {}:{}", authority.host, authority.port);
    let properties =
        ConnectionProperties::default().with_connection_name(format!("juror {purpose}").into());
    let connecting = Connection::connect_uri(config.uri.clone(), properties);
    let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await.with_context(place)?;
    // A broker that is shutting down also answers with an AMQP error, but not with these.
    connected
        .map_err(|error| match error.to_string() {
            refusal
                if ["ACCESS_REFUSED", "NOT_ALLOWED"].iter().any(|code| refusal.contains(code)) =>
            {
                bad_input(refusal)
            }
            failure => anyhow!(failure),
        })
        .with_context(place)
}

async fn close(connection: &Connection) {
    let _ = tokio::time::timeout(CLOSE_TIMEOUT, connection.close(200, "done".into())).await;
}

/// A worker's supply of jobs. It has a connection of its own, because a broker under a memory
/// alarm stops reading from connections that publish, and acks must still get through.
pub struct Subscription {
    connection: Connection,
    channel: Channel,
    queue: String,
    pub deliveries: Consumer,
}

impl Subscription {
    pub async fn open(config: &BrokerConfig, prefetch: u16) -> anyhow::Result<Self> {
        let connection = connect(config, "consumer").await?;
        let queue = Names::new(config).jobs;
        let channel = connection.create_channel().await?;
        channel.basic_qos(prefetch, BasicQosOptions::default()).await?;
        let (options, arguments) = (BasicConsumeOptions::default(), FieldTable::default());
        let deliveries =
            channel.basic_consume(queue.as_str().into(), "".into(), options, arguments).await?;
        Ok(Self { connection, channel, queue, deliveries })
    }

    /// Ends `deliveries` after the ones that are already on their way.
    pub async fn cancel(&self) -> anyhow::Result<()> {
        Ok(self.channel.basic_cancel(self.deliveries.tag(), Default::default()).await?)
    }

    /// Deliveries that are not acked go back to the queue.
    pub async fn close(self) {
        // Closing straight after the last ack can put finished jobs back in the queue. A round
        // trip through that queue gives the acks time to land, and a repeat is harmless.
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let round_trip =
            self.channel.queue_declare(self.queue.as_str().into(), passive, FieldTable::default());
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, round_trip).await;
        close(&self.connection).await;
    }
}
