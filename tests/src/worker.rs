//! A running `juror work` or `juror serve`.

use std::sync::LazyLock;

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
    sync::mpsc,
};

use crate::{Run, Span, client, eventually, export_as_protobuf};

/// It keeps no connection, since each test has a runtime of its own.
static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .pool_max_idle_per_host(0)
        .build()
        .unwrap()
});

pub struct Worker {
    child: Child,
    log: mpsc::UnboundedReceiver<String>,
    read: String,
    pub url: String,
}

impl Worker {
    pub async fn watch(mut child: Child) -> Self {
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let (sender, log) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                if cfg!(debug_assertions) || !(line.contains(" INFO ") || line.contains(" WARN ")) {
                    eprintln!("worker: {line}");
                }
                let _ = sender.send(line);
            }
        });
        let mut worker = Self { child, log, read: String::new(), url: String::new() };
        // The system chose its port, and only the log has that.
        while worker.url.is_empty() {
            let line = crate::signal("its address", worker.log.recv()).await;
            let line = line.unwrap_or_else(|| panic!("it ended at once:\n{}", worker.read));
            worker.url = own_url(&line).unwrap_or_default();
            worker.read.extend([&line, "\n"]);
        }
        worker
    }

    /// Waits until `/readyz` answers 200.
    pub async fn ready(mut self) -> Self {
        eventually("/readyz", async || {
            assert_eq!(self.child.try_wait().unwrap(), None, "it ended before it was ready");
            self.is_ready().await
        })
        .await;
        self
    }

    /// Waits until this is what `/readyz` answers.
    pub async fn readiness_becomes(&self, text: &str) {
        eventually(text, async || self.get("/readyz").await.1.trim() == text).await;
    }

    async fn is_ready(&self) -> bool {
        let answer = client().get(format!("{}/readyz", self.url)).send().await;
        answer.is_ok_and(|answer| answer.status() == 200)
    }

    pub async fn get(&self, path: &str) -> (u16, String) {
        self.send(path, &[], None).await
    }

    /// For a route that must answer 200.
    pub async fn json(&self, path: &str) -> serde_json::Value {
        let (status, body) = self.get(path).await;
        assert_eq!(status, 200, "{path}: {body}");
        serde_json::from_str(&body).unwrap()
    }

    /// With a body it is a POST. An answer of 503 to that must say when to come back.
    pub async fn send(
        &self,
        path: &str,
        headers: &[(&str, &str)],
        body: Option<Vec<u8>>,
    ) -> (u16, String) {
        let (url, is_post) = (format!("{}{path}", self.url), body.is_some());
        let request =
            body.map_or_else(|| client().get(&url), |body| client().post(&url).body(body));
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let response = request.send().await.unwrap();
        assert!(
            !is_post || response.status() != 503 || response.headers().contains_key("retry-after")
        );
        (response.status().as_u16(), response.text().await.unwrap())
    }

    /// Sends a form as a browser does, and returns the page that it leads to.
    pub async fn submit(
        &self,
        path: &str,
        headers: &[(&str, &str)],
        fields: &[(&str, &str)],
    ) -> (u16, String) {
        let encoded = reqwest::Url::parse_with_params(&self.url, fields).unwrap();
        let request =
            client().post(format!("{}{path}", self.url)).body(encoded.query().unwrap().to_owned());
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let response = request.send().await.unwrap();
        match response.headers().get("location") {
            Some(next) => self.send(next.to_str().unwrap(), headers, None).await,
            None => (response.status().as_u16(), response.text().await.unwrap()),
        }
    }

    /// Exports spans, and returns the status. It is 0 if there is no answer.
    pub async fn export_to(url: &str, protobuf: Vec<u8>) -> u16 {
        let request = CLIENT
            .post(format!("{url}/v1/traces"))
            .header("content-type", "application/x-protobuf");
        request.body(protobuf).send().await.map_or(0, |response| response.status().as_u16())
    }

    pub async fn export(&self, spans: &[Span]) {
        assert_eq!(Self::export_to(&self.url, export_as_protobuf(spans)).await, 200);
    }

    /// Waits for a line of its log that has `words`, and returns what follows them.
    pub async fn logged_after(&mut self, words: &str) -> String {
        while !self.read.contains(words) {
            self.read.extend([&crate::signal(words, self.log.recv()).await.unwrap(), "\n"]);
        }
        self.read.split_once(words).unwrap().1.split(['"', '\n']).next().unwrap().to_owned()
    }

    /// The value of a series, which is written as in the text format.
    pub async fn metric(&self, series: &str) -> f64 {
        let (_, text) = self.get("/metrics").await;
        value_of(series, &text).unwrap_or_else(|| panic!("no {series} in\n{text}"))
    }

    /// Waits until a series has at least this value.
    pub async fn reaches(&self, series: &str, least: f64) {
        eventually(series, async || value_of(series, &self.get("/metrics").await.1) >= Some(least))
            .await;
    }

    /// Waits until it has sent jobs back to wait in the broker this many times.
    pub async fn postpones(&self, times: u32) {
        self.reaches("juror_jobs_postponed_total", times.into()).await;
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn pid(&self) -> u32 {
        self.child.id().unwrap()
    }

    /// Sends SIGTERM, and waits until it is no longer ready.
    pub async fn ask_to_stop(&self) {
        self.terminate();
        eventually("readiness to end", async || !self.is_ready().await).await;
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    fn terminate(&self) {
        self.signal(Signal::SIGTERM);
    }

    pub async fn exits_cleanly(mut self) {
        let status = crate::signal("the worker to end", self.child.wait()).await.unwrap();
        assert!(status.success(), "{status}");
    }

    pub async fn stop(self) {
        self.terminate();
        self.exits_cleanly().await;
    }

    /// Stops it, and returns all that it logged.
    pub async fn stop_for_its_log(self) -> String {
        self.terminate();
        self.ends().await.exits(0).stderr
    }

    /// Waits until it ends by itself.
    pub async fn ends(mut self) -> Run {
        while let Some(line) = crate::signal("the log to end", self.log.recv()).await {
            self.read.extend([&line, "\n"]);
        }
        Run { stderr: self.read, ..Run::of(self.child).await }
    }

    /// `kill -9`.
    pub async fn kill(mut self) {
        self.child.kill().await.unwrap();
    }
}

/// A peer's URL has a path.
fn own_url(line: &str) -> Option<String> {
    let mut words = line.split([' ', '"']);
    let is_own = |word: &&str| {
        word.strip_prefix("http://").is_some_and(|it| it.parse::<std::net::SocketAddr>().is_ok())
    };
    words.find(is_own).map(str::to_owned)
}

fn value_of(series: &str, metrics: &str) -> Option<f64> {
    metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}
