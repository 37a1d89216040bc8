//! A plain AMQP client for one namespace, as any user's program would be.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, future::join_all};
use lapin::{
    BasicProperties, Channel, Connection,
    message::Delivery,
    options::{BasicConsumeOptions, BasicGetOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};
use serde_json::Value;

pub struct Queues {
    connection: Connection,
    channel: Channel,
    namespace: String,
}

pub struct Message {
    pub routing_key: String,
    pub body: Vec<u8>,
    pub properties: BasicProperties,
}

impl Message {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub fn header(&self, name: &str) -> String {
        self.properties.headers().as_ref().unwrap().inner()[name]
            .as_long_string()
            .unwrap()
            .to_string()
    }
}

impl Queues {
    pub(crate) async fn connect(urls: &str, namespace: &str) -> Self {
        // Tests that lose a node of a cluster leave the last one be.
        let url = urls.rsplit(' ').next().unwrap();
        let connection = Connection::connect(url, Default::default()).await.unwrap();
        let channel = connection.create_channel().await.unwrap();
        channel.confirm_select(Default::default()).await.unwrap();
        Self { connection, channel, namespace: namespace.to_owned() }
    }

    pub async fn publish<B: Into<Vec<u8>>>(&self, bodies: impl IntoIterator<Item = B>) {
        self.publish_to("jobs", bodies).await;
    }

    /// Puts them in `NAMESPACE.suffix`.
    pub async fn publish_to<B: Into<Vec<u8>>>(
        &self,
        suffix: &str,
        bodies: impl IntoIterator<Item = B>,
    ) {
        let mut confirms = Vec::new();
        for body in bodies {
            let (queue, body) = (self.name(suffix), body.into());
            let sent = self.channel.basic_publish(
                "".into(),
                queue,
                Default::default(),
                &body,
                Default::default(),
            );
            confirms.push(sent.await.unwrap());
        }
        assert!(join_all(confirms).await.into_iter().all(|confirm| confirm.unwrap().is_ack()));
    }

    /// Waits for exactly `count` messages of `NAMESPACE.suffix`, and leaves any others there.
    pub async fn take(&self, suffix: &str, count: usize) -> Vec<Message> {
        let mut messages = Vec::with_capacity(count);
        self.each(suffix, count, |message| messages.push(message)).await;
        messages
    }

    pub async fn results(&self, count: usize) -> Vec<Value> {
        self.take("results", count).await.iter().map(Message::json).collect()
    }

    /// Like [`Queues::take`], without keeping the messages.
    pub async fn each(&self, suffix: &str, count: usize, mut receive: impl FnMut(Message)) {
        let window = count.min(1000);
        self.channel.basic_qos(window as u16, Default::default()).await.unwrap();
        let options = BasicConsumeOptions::default();
        let consuming = self.channel.basic_consume(
            self.name(suffix),
            "".into(),
            options,
            FieldTable::default(),
        );
        let mut consumer = consuming.await.unwrap();
        let mut last_tag = 0;
        for received in 1..=count {
            let delivery = crate::signal(suffix, consumer.next()).await.unwrap().unwrap();
            last_tag = delivery.delivery_tag;
            // Acks stop a window short of the end, so that the broker sends no message too many.
            if (count - window).checked_sub(received).is_some_and(|to_go| to_go % 100 == 0) {
                self.ack_through(last_tag).await;
            }
            let (routing_key, properties) = (delivery.routing_key.to_string(), delivery.properties);
            receive(Message { routing_key, body: delivery.data, properties });
        }
        self.channel.basic_cancel(consumer.tag(), Default::default()).await.unwrap();
        self.ack_through(last_tag).await;
    }

    /// How many messages of `NAMESPACE.suffix` are ready.
    pub async fn depth(&self, suffix: &str) -> u32 {
        self.count_ready(&self.channel, suffix).await.unwrap()
    }

    /// RabbitMQ reports 0 for a queue that takes 250 ms to answer, so such a count is asked again.
    async fn count_ready(&self, channel: &Channel, suffix: &str) -> lapin::Result<u32> {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let counting = async {
            loop {
                let asked_at = Instant::now();
                let queue = channel.queue_declare(self.name(suffix), passive, Default::default());
                let ready = queue.await?.message_count();
                if ready > 0 || asked_at.elapsed() < Duration::from_millis(250) {
                    return Ok(ready);
                }
            }
        };
        crate::signal("a queue's count", counting).await
    }

    /// Empties `NAMESPACE.suffix`, if there is such a queue, and gives what it had ready.
    pub async fn drain(&self, suffix: &str) -> Vec<Message> {
        let channel = self.connection.create_channel().await.unwrap();
        let mut messages = Vec::new();
        match self.count_ready(&channel, suffix).await.map(|ready| ready as usize) {
            Err(_) | Ok(0) => {}
            // A queue that has one active consumer at a time serves only consumers.
            Ok(depth) if suffix.ends_with(".alarms") => messages = self.take(suffix, depth).await,
            Ok(_) => {
                let taking =
                    || channel.basic_get(self.name(suffix), BasicGetOptions { no_ack: true });
                while let Some(got) = taking().await.unwrap() {
                    let Delivery { routing_key, data, properties, .. } = got.delivery;
                    messages.push(Message {
                        routing_key: routing_key.to_string(),
                        body: data,
                        properties,
                    });
                }
            }
        }
        messages
    }

    /// Takes a message, and leaves it unacked until the channel is closed.
    pub async fn hold(&self, suffix: &str) -> Channel {
        let channel = self.connection.create_channel().await.unwrap();
        channel.basic_get(self.name(suffix), Default::default()).await.unwrap().unwrap();
        channel
    }

    pub async fn consumers(&self, suffix: &str) -> u32 {
        let channel = self.connection.create_channel().await.unwrap();
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let queue = channel.queue_declare(self.name(suffix), passive, FieldTable::default()).await;
        channel.close(200, "".into()).await.unwrap();
        queue.unwrap().consumer_count()
    }

    /// Takes a message and goes away without an ack, as a consumer that crashes.
    pub async fn abandon(&self, suffix: &str) {
        let channel = self.connection.create_channel().await.unwrap();
        let (options, arguments) = (BasicConsumeOptions::default(), FieldTable::default());
        let consuming = channel.basic_consume(self.name(suffix), "".into(), options, arguments);
        let mut consumer = consuming.await.unwrap();
        crate::signal(suffix, consumer.next()).await.unwrap().unwrap();
        channel.close(200, "gone".into()).await.unwrap();
    }

    /// Declares a quorum queue with no other arguments.
    pub async fn declare(&self, suffix: &str) {
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        self.channel.queue_declare(self.name(suffix), durable, arguments).await.unwrap();
    }

    /// Binds a queue to all results that refuses any more once it has one.
    pub async fn bind_tiny_queue(&self, suffix: &str) {
        let mut arguments = FieldTable::default();
        arguments.insert("x-max-length".into(), 1.into());
        arguments.insert("x-overflow".into(), AMQPValue::LongString("reject-publish".into()));
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        self.channel.queue_declare(self.name(suffix), durable, arguments).await.unwrap();
        let (queue, exchange) = (self.name(suffix), self.name("results"));
        let bound = self.channel.queue_bind(
            queue,
            exchange,
            "#".into(),
            Default::default(),
            FieldTable::default(),
        );
        bound.await.unwrap();
    }

    pub async fn delete(&self, suffix: &str) {
        self.channel.queue_delete(self.name(suffix), Default::default()).await.unwrap();
    }

    async fn ack_through(&self, tag: u64) {
        self.channel
            .basic_ack(tag, lapin::options::BasicAckOptions { multiple: true })
            .await
            .unwrap();
    }

    fn name(&self, suffix: &str) -> lapin::types::ShortString {
        format!("{}.{suffix}", self.namespace).into()
    }
}
