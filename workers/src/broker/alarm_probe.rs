//! Lets an idle process learn that the broker is short of memory or disk.
//!
//! RabbitMQ tells only the connections that publish. So the probe publishes a blank message every
//! second, in a transaction that it rolls back.

use std::time::Duration;

use juror_base::model::background::supervised;
use lapin::{BasicProperties, Channel, Connection, options::BasicPublishOptions};
use tokio::task::JoinSet;

const INTERVAL: Duration = Duration::from_secs(1);

/// Keeps a connection's `blocked` status up to date, until the probe is dropped.
pub(super) struct AlarmProbe {
    _task: JoinSet<()>,
}

impl AlarmProbe {
    pub(super) async fn start(connection: &Connection) -> lapin::Result<Self> {
        let channel = connection.create_channel().await?;
        channel.tx_select().await?;
        // The probe fails only when its connection is lost, which the connection's owner reports.
        let probing = async { drop(probe(channel).await) };
        let mut task = JoinSet::new();
        task.spawn(supervised("watching for the broker's alarms", probing));
        Ok(Self { _task: task })
    }
}

/// Publishes and rolls back until the channel fails. A message that is rolled back reaches no
/// queue, and the broker does not count it as unroutable.
async fn probe(channel: Channel) -> lapin::Result<()> {
    loop {
        let options = BasicPublishOptions::default();
        channel
            .basic_publish("".into(), "".into(), options, b" ", BasicProperties::default())
            .await?;
        channel.tx_rollback().await?;
        tokio::time::sleep(INTERVAL).await;
    }
}
