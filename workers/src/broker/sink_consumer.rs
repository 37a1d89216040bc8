//! A sink's supply of scored results.

use lapin::{Connection, Consumer, types::FieldTable};

use super::{connect, topology::Names};
use crate::config::BrokerConfig;

/// The results come for as long as the connection is kept.
pub async fn langfuse_consumer(
    config: &BrokerConfig,
    prefetch: u16,
) -> anyhow::Result<(Connection, Consumer)> {
    let connection = connect(config, "langfuse").await?;
    let channel = connection.create_channel().await?;
    channel.basic_qos(prefetch, Default::default()).await?;
    let queue = Names::new(config).langfuse.as_str().into();
    let consumer =
        channel.basic_consume(queue, "".into(), Default::default(), FieldTable::default()).await?;
    Ok((connection, consumer))
}
