//! A running `juror work` or `juror serve`.

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
    sync::mpsc,
};

use crate::client;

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
        worker.url = worker.logs("serving /metrics").await.rsplit(' ').next().unwrap().to_owned();
        worker
    }

    /// Waits for the next log line with these words.
    pub async fn logs(&mut self, words: &str) -> String {
        loop {
            let line = crate::signal(words, self.log.recv()).await;
            let line =
                line.unwrap_or_else(|| panic!("the worker ended before it logged {words:?}"));
            self.read.extend([&line, "\n"]);
            if line.contains(words) {
                return line;
            }
        }
    }

    pub async fn get(&self, path: &str) -> (u16, String) {
        self.send(path, &[], None).await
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

    /// The value of a series, which is written as in the text format.
    pub async fn metric(&self, series: &str) -> f64 {
        let (_, text) = self.get("/metrics").await;
        let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in\n{text}")).parse().unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.child.id().unwrap()
    }

    /// Sends SIGTERM, and waits until the worker has noticed.
    pub async fn ask_to_stop(&mut self) {
        kill(Pid::from_raw(self.pid() as i32), Signal::SIGTERM).unwrap();
        self.logs("stopping").await;
    }

    pub async fn exits_cleanly(mut self) {
        let status = crate::signal("the worker to end", self.child.wait()).await.unwrap();
        assert!(status.success(), "{status}");
    }

    pub async fn stop(mut self) {
        self.ask_to_stop().await;
        self.exits_cleanly().await;
    }

    /// Stops it, and returns all that it logged.
    pub async fn stop_for_its_log(mut self) -> String {
        self.ask_to_stop().await;
        while let Some(line) = crate::signal("the log to end", self.log.recv()).await {
            self.read.extend([&line, "\n"]);
        }
        self.read
    }

    /// `kill -9`.
    pub async fn kill(mut self) {
        self.child.kill().await.unwrap();
    }
}
