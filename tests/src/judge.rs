//! A judge that follows a script and keeps its own bill, at $1 and $5 per million tokens.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, HeaderName, Method, StatusCode, Uri},
    serve::ListenerExt,
};
use serde_json::{Value, json};
use tokio::{net::TcpSocket, sync::watch};

use crate::batches::{BatchStep, Batches, Fate, Request};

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
    pub in_batch: bool,
}

impl Call {
    /// The first message, which is the system's if there is one.
    pub fn system(&self) -> &str {
        self.body["messages"][0]["content"].as_str().unwrap()
    }

    pub fn model(&self) -> &str {
        self.body["model"].as_str().unwrap()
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

    /// A verdict whose score has this probability, if log-probabilities were asked for.
    pub fn sure(&self, score: u8, probability: f64) -> Reply {
        let tokens = [
            (r#"{"reason":"As scripted.","score":"#, 0.5),
            (&score.to_string(), probability),
            ("}", 1.0),
        ];
        let reply = self.says(&tokens.map(|token| token.0).concat());
        let tokens = tokens.map(|(token, p)| json!({"token": token, "logprob": p.ln()}));
        reply.edit(|body| {
            if self.body["logprobs"] == true {
                body["choices"][0]["logprobs"] = json!({"content": tokens});
            }
        })
    }

    /// A finished reply in the API that was called.
    pub fn says(&self, text: &str) -> Reply {
        self.says_using(text, self.prompt().len() as u64 / 4 + 50, 20)
    }

    pub fn says_using(&self, text: &str, input_tokens: u64, output_tokens: u64) -> Reply {
        let body = if self.path.ends_with("/messages") {
            json!({
                "id": "msg", "type": "message", "role": "assistant", "model": self.body["model"],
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
    pub(crate) bill_nanos: u64,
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
    batches: watch::Sender<Batches>,
    fates: Mutex<Fates>,
}

/// Gets a step, and how many of its kind came before.
type Fates = Box<dyn Fn(BatchStep, usize) -> Fate + Send>;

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
            batches: watch::Sender::default(),
            fates: Mutex::new(Box::new(|_, _| Fate::Served)),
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

    /// This server as a judge whose model has its name, at a multiple of the usual price.
    pub fn config_as(&self, name: &str, price: f64) -> String {
        format!(
            "[judges.'{name}']\nbase_url = '{}'\nmodel = '{name}'\n\
             usd_per_million = {{ input = {price}, output = {} }}\n",
            self.url,
            price * 5.0
        )
    }

    pub fn calls(&self) -> usize {
        self.shared.books.borrow().calls
    }

    /// A call is billed when it arrives, whether or not the caller waits for the reply.
    pub fn bill_nanos(&self) -> u64 {
        self.shared.books.borrow().bill_nanos
    }

    /// The first thousand calls.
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

    /// Decides what becomes of each request to a batch API, given how many of its kind came before.
    pub fn script_batches(&self, fates: impl Fn(BatchStep, usize) -> Fate + Send + 'static) {
        *self.shared.fates.lock().unwrap() = Box::new(fates);
    }

    /// Keeps batches in progress until [`ScriptedJudge::end_batches`].
    pub fn slow_batches(&self) {
        self.shared.batches.send_modify(|batches| batches.are_slow = true);
    }

    /// Runs this many calls of each batch in progress, and lets the rest expire. Later ones run at once.
    pub fn end_batches(&self, calls: usize) {
        self.shared.batches.send_modify(|batches| {
            batches.are_slow = false;
            batches.end_all(calls, &|route, body| self.shared.run_in_batch(route, body));
        });
    }

    /// Of each batch that was submitted.
    pub fn batch_sizes(&self) -> Vec<usize> {
        self.shared.batches.borrow().all.iter().map(|batch| batch.calls.len()).collect()
    }

    pub fn batch_steps(&self) -> Vec<BatchStep> {
        self.shared.batches.borrow().steps.clone()
    }

    /// Waits until its batch APIs have had requests of which this holds.
    pub async fn has_had(&self, holds: impl Fn(&[BatchStep]) -> bool) {
        let mut batches = self.shared.batches.subscribe();
        crate::signal("a step of a batch", batches.wait_for(|it| holds(&it.steps))).await.unwrap();
    }

    /// Waits until no file or batch holds the text of a call.
    pub async fn keeps_no_samples(&self) {
        let mut batches = self.shared.batches.subscribe();
        crate::signal("deletion", batches.wait_for(|batches| batches.kept() == 0)).await.unwrap();
    }
}

impl Shared {
    fn run(&self, path: String, headers: HeaderMap, body: Value, in_batch: bool) -> Reply {
        let (at, mut log) = (Instant::now(), self.log.lock().unwrap());
        let call = Call { number: self.books.borrow().calls, at, path, headers, body, in_batch };
        let reply = (self.script)(&call);
        if log.len() < 1000 {
            log.push(call);
        }
        self.books.send_modify(|books| {
            books.calls += 1;
            books.bill_nanos += reply.bill_nanos / if in_batch { 2 } else { 1 };
        });
        reply
    }

    fn run_in_batch(&self, route: &str, body: Value) -> (u16, Value) {
        let reply = self.run(route.to_owned(), HeaderMap::new(), body, true);
        (reply.status, serde_json::from_str(&reply.body).unwrap())
    }

    /// `None` if it is never to be answered.
    fn take_step(&self, mut request: Request<'_>) -> Option<Reply> {
        let mut reply = None;
        self.batches.send_modify(|batches| {
            let before = batches.steps.iter().filter(|step| **step == request.step).count();
            batches.steps.push(request.step);
            let fate = self.fates.lock().unwrap()(request.step, before);
            if let Fate::FailsAs(code) = fate {
                request.fails_as = Some(code);
            }
            let mut serve =
                || batches.serve(&request, &|route, body| self.run_in_batch(route, body));
            reply = match fate {
                Fate::Refused(refusal) => Some(refusal),
                Fate::Served | Fate::FailsAs(_) => Some(serve()),
                Fate::Garbled => Some(serve()).and(Some(Reply::raw(502, "Bad gateway"))),
                Fate::Unanswered => Some(serve()).and(None),
            };
        });
        reply
    }
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, HeaderMap, String) {
    let path = &Vec::from_iter(uri.path().split('/').skip(2));
    if let Some(step) = BatchStep::of(&method, path) {
        let (headers, body) = (&headers, str::from_utf8(&body).unwrap());
        let Some(reply) = shared.take_step(Request { step, path, headers, body, fails_as: None })
        else {
            return std::future::pending().await;
        };
        return (StatusCode::from_u16(reply.status).unwrap(), reply.headers, reply.body);
    }
    let reply = shared.run(uri.to_string(), headers, serde_json::from_slice(&body).unwrap(), false);
    shared.answering.subscribe().wait_for(|answering| *answering).await.unwrap();
    if !reply.delay.is_zero() {
        tokio::time::sleep(reply.delay).await;
    }
    (StatusCode::from_u16(reply.status).unwrap(), reply.headers, reply.body)
}
