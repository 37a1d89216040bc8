//! An HTTP server that keeps what it is sent, as a sink's service or an application under test.

use std::sync::Arc;

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, StatusCode, Uri},
};
use serde_json::Value;
use tokio::{net::TcpListener, sync::watch};

#[derive(Clone)]
pub struct Received {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Received {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

pub struct Receiver {
    pub url: String,
    /// Those that it answered with 200.
    taken: watch::Sender<Vec<Received>>,
}

impl Receiver {
    pub async fn taking_all() -> Self {
        Self::start(|_| (200, String::new())).await
    }

    pub async fn start(
        script: impl Fn(&Received) -> (u16, String) + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, taken) =
            (format!("http://{}", listener.local_addr().unwrap()), watch::Sender::default());
        let shared = Arc::new((script, taken.clone()));
        let answer = move |uri: Uri, headers, body| async move {
            let received = Received { path: uri.to_string(), headers, body };
            let (status, body) = shared.0(&received);
            shared
                .1
                .send_modify(|all: &mut Vec<_>| all.extend((status == 200).then_some(received)));
            (StatusCode::from_u16(status).unwrap(), body)
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        Self { url, taken }
    }

    /// This server as a `[[sinks]]` entry whose name is its kind, open for more keys.
    pub fn sink(&self, kind: &str) -> String {
        format!("\n[[sinks]]\nname = '{kind}'\nkind = '{kind}'\nurl = '{}'\n", self.url)
    }

    /// Waits until it has taken at least so many, and gives them all.
    pub async fn taken(&self, count: usize) -> Vec<Received> {
        let mut taken = self.taken.subscribe();
        crate::signal("requests", taken.wait_for(|all| all.len() >= count)).await.unwrap().clone()
    }

    /// The same for webhooks, of which it gives the `data`.
    pub async fn data(&self, count: usize) -> Vec<Value> {
        self.taken(count).await.iter().map(|it| it.json()["data"].take()).collect()
    }
}
