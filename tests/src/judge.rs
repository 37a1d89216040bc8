//! A judge that follows a script and keeps its own bill, at $1 and $5 per million tokens.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, HeaderName, StatusCode, Uri},
    serve::ListenerExt,
};
use serde_json::{Value, json};
use tokio::{net::TcpSocket, sync::watch};

const INPUT_NANOS: u64 = 1000;
const OUTPUT_NANOS: u64 = 5000;

/// One request, as the judge received it.
#[derive(Clone)]
pub struct Call {
    /// From 0, in order of arrival.
    pub number: usize,
    pub at: Instant,
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Call {
    /// The first message, which is the system's if there is one.
    pub fn system(&self) -> &str {
        self.body["messages"][0]["content"].as_str().unwrap()
    }

    /// The user message.
    pub fn prompt(&self) -> &str {
        let messages = self.body["messages"].as_array().unwrap();
        messages.last().unwrap()["content"].as_str().unwrap()
    }

    /// Whether it is the fixed request that follows a rejection.
    pub fn is_probe(&self) -> bool {
        self.prompt() == "Give the score 1"
    }

    /// The number in a job from [`crate::jobs`].
    pub fn job(&self) -> usize {
        self.prompt().rsplit(' ').next().unwrap().parse().unwrap()
    }

    /// A reply with a valid verdict.
    pub fn verdict(&self, score: impl Into<Value>) -> Reply {
        self.says(&json!({"score": score.into(), "reason": "As scripted."}).to_string())
    }

    /// A finished reply in the API that was called.
    pub fn says(&self, text: &str) -> Reply {
        self.says_using(text, self.prompt().len() as u64 / 4 + 50, 20)
    }

    pub fn says_using(&self, text: &str, input_tokens: u64, output_tokens: u64) -> Reply {
        let body = if self.path.ends_with("/messages") {
            json!({
                "content": [{"type": "text", "text": text}],
                "stop_reason": "end_turn",
                "usage": {"input_tokens": input_tokens, "output_tokens": output_tokens},
            })
        } else {
            json!({
                "choices": [{"finish_reason": "stop", "message": {"role": "assistant", "content": text}}],
                "usage": {"prompt_tokens": input_tokens, "completion_tokens": output_tokens},
            })
        };
        let bill_nanos = input_tokens * INPUT_NANOS + output_tokens * OUTPUT_NANOS;
        Reply { bill_nanos, ..Reply::raw(200, body.to_string()) }
    }
}

pub struct Reply {
    status: u16,
    headers: HeaderMap,
    body: String,
    bill_nanos: u64,
    delay: Duration,
}

impl Reply {
    /// A reply that is not billed.
    pub fn raw(status: u16, body: impl Into<String>) -> Self {
        Self {
            status,
            headers: HeaderMap::new(),
            body: body.into(),
            bill_nanos: 0,
            delay: Duration::ZERO,
        }
    }

    /// The reply in `tests/replies/NAME.json`.
    pub fn recorded(name: &str) -> Self {
        let path = format!("{}/replies/{name}.json", env!("CARGO_MANIFEST_DIR"));
        let reply: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        Self::raw(reply["status"].as_u64().unwrap() as u16, reply["body"].to_string())
    }

    pub fn error(status: u16, error: Value) -> Self {
        Self::raw(status, json!({"error": error}).to_string())
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.insert(HeaderName::from_static(name), value.parse().unwrap());
        self
    }

    /// Changes the body, and not the bill.
    pub fn edit(mut self, edit: impl FnOnce(&mut Value)) -> Self {
        let mut body = serde_json::from_str(&self.body).unwrap();
        edit(&mut body);
        self.body = body.to_string();
        self
    }

    /// The judge's latency.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }
}

#[derive(Clone, Copy, Default)]
struct Books {
    calls: usize,
    bill_nanos: u64,
}

struct Shared {
    script: Box<dyn Fn(&Call) -> Reply + Send + Sync>,
    books: watch::Sender<Books>,
    answering: watch::Sender<bool>,
    /// The first calls only, so that a benchmark does not fill memory.
    log: Mutex<Vec<Call>>,
}

pub struct ScriptedJudge {
    url: String,
    shared: Arc<Shared>,
}

impl ScriptedJudge {
    /// A judge that scores everything 1.
    pub async fn approving() -> Self {
        Self::start(|call| call.verdict(1)).await
    }

    pub async fn start(script: impl Fn(&Call) -> Reply + Send + Sync + 'static) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(4096).unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let shared = Arc::new(Shared {
            script: Box::new(script),
            books: watch::Sender::default(),
            answering: watch::Sender::new(true),
            log: Mutex::default(),
        });
        let routes = Router::new().fallback(answer).layer(DefaultBodyLimit::disable());
        let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
        tokio::spawn(axum::serve(listener, routes.with_state(shared.clone())).into_future());
        Self { url, shared }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// This judge as `[judges.default]`, open for more keys.
    pub fn config(&self) -> String {
        format!(
            "[judges.default]\nbase_url = '{}'\nmodel = 'scripted'\n\
             usd_per_million = {{ input = 1.0, output = 5.0 }}\n",
            self.url
        )
    }

    pub fn calls(&self) -> usize {
        self.shared.books.borrow().calls
    }

    /// A call is billed when it arrives, whether or not the caller waits for the reply.
    pub fn bill_nanos(&self) -> u64 {
        self.shared.books.borrow().bill_nanos
    }

    pub fn log(&self) -> Vec<Call> {
        self.shared.log.lock().unwrap().clone()
    }

    /// Keeps calls in flight until [`ScriptedJudge::release`].
    pub fn withhold(&self) {
        self.shared.answering.send_replace(false);
    }

    pub fn release(&self) {
        self.shared.answering.send_replace(true);
    }

    pub async fn received(&self, calls: usize) {
        let mut books = self.shared.books.subscribe();
        crate::signal("judge calls", books.wait_for(|books| books.calls >= calls)).await.unwrap();
    }
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, HeaderMap, String) {
    let (at, path, body) =
        (Instant::now(), uri.to_string(), serde_json::from_slice(&body).unwrap());
    let mut call = Call { number: 0, at, path, headers, body };
    let reply = {
        let mut log = shared.log.lock().unwrap();
        call.number = shared.books.borrow().calls;
        let reply = (shared.script)(&call);
        if log.len() < 1000 {
            log.push(call);
        }
        shared.books.send_modify(|books| {
            books.calls += 1;
            books.bill_nanos += reply.bill_nanos;
        });
        reply
    };
    shared.answering.subscribe().wait_for(|answering| *answering).await.unwrap();
    if !reply.delay.is_zero() {
        tokio::time::sleep(reply.delay).await;
    }
    (StatusCode::from_u16(reply.status).unwrap(), reply.headers, reply.body)
}
