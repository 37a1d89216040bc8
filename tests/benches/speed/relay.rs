//! The limit: a job goes to the judge and its reply is published, confirmed, and nothing else.

use std::sync::Arc;

use futures_util::StreamExt;
use lapin::{BasicProperties, Connection};
use serde_json::{Value, json};

pub async fn run(broker: &str, namespace: &str, in_flight: u16) {
    let [url, system] =
        ["OPENAI_BASE_URL", "SYSTEM_PROMPT"].map(|name| std::env::var(name).unwrap());
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let connect = async || Connection::connect(broker, Default::default()).await.unwrap();
    let connections = [connect().await, connect().await];
    let jobs = connections[0].create_channel().await.unwrap();
    let results = connections[1].create_channel().await.unwrap();
    results.confirm_select(Default::default()).await.unwrap();
    jobs.basic_qos(in_flight, Default::default()).await.unwrap();
    let queue = format!("{namespace}.jobs").into();
    let consuming = jobs.basic_consume(queue, "".into(), Default::default(), Default::default());
    let mut deliveries = consuming.await.unwrap();

    let url: reqwest::Url = format!("{url}/chat/completions").parse().unwrap();
    let shared = Arc::new((client, url, system, results, format!("{namespace}.results")));
    while let Some(delivery) = deliveries.next().await {
        let (delivery, shared) = (delivery.unwrap(), shared.clone());
        tokio::spawn(async move {
            let (client, url, system, results, exchange) = &*shared;
            let job: Value = serde_json::from_slice(&delivery.data).unwrap();
            let request = json!({"model": "scripted", "messages": [
                {"role": "system", "content": system},
                {"role": "user", "content": job["output"]},
            ]});
            let response = client.post(url.clone()).body(request.to_string()).send().await.unwrap();
            let reply = response.bytes().await.unwrap();
            let id = job["id"].as_str().unwrap().into();
            let properties = BasicProperties::default().with_delivery_mode(2).with_message_id(id);
            let (exchange, key) = (exchange.as_str().into(), "safety.scored".into());
            let sent = results.basic_publish(exchange, key, Default::default(), &reply, properties);
            assert!(sent.await.unwrap().await.unwrap().is_ack());
            delivery.acker.ack(Default::default()).await.unwrap();
        });
    }
}
