//! Searches a store and its queues from outside, as an auditor would.

use super::Stored;

/// The judges of these tests, and their one sink.
const JUDGES: [&str; 3] = ["default", "mini", "batcher"];
const SINK: &str = "sink.webhook";

/// Lists every queue that a worker declares. Those that the broker moves messages out of come
/// first, so that a search in this order misses no message on the move.
fn all_queues() -> Vec<String> {
    let waits = [
        ("returned", &[1, 4, 15, 60, 300][..]),
        ("large", &[4, 60]),
        ("shadow", &[4, 60]),
        ("sink.webhook.results", &[5, 30, 600]),
    ];
    let mut queues = Vec::new();
    for (home, lengths) in waits {
        queues.extend(lengths.iter().map(|seconds| format!("{home}.wait.{seconds}s")));
    }
    for judge in JUDGES {
        let kinds = ["", ".large", ".flood", ".large.flood"];
        queues.extend(kinds.map(|kind| format!("judge.{judge}{kind}")));
    }
    let others =
        ["returned", "large", "jobs", "suspects", "shadow.jobs", "dead", "results", "shadow"];
    queues.extend(others.map(str::to_owned));
    queues.extend(["results", "alarms"].map(|topic| format!("{SINK}.{topic}")));
    queues
}

pub(super) trait Remains {
    /// The SQLite files, or the PostgreSQL tables, that have `text`.
    async fn locations_with(&self, text: &str) -> Vec<String>;

    /// Empties every queue, and gives each message's queue with its headers and body as text.
    async fn drain_queues(&self) -> Vec<(String, String)>;
}

impl Remains for Stored {
    async fn locations_with(&self, text: &str) -> Vec<String> {
        let locations = match &self.postgres {
            Some(database) => database.dump().await,
            None => Vec::from(["juror.db", "juror.db-wal", "juror.db-shm"].map(|file| {
                let bytes = std::fs::read(self.project.path().join(file)).unwrap_or_default();
                (file.to_owned(), String::from_utf8_lossy(&bytes).into_owned())
            })),
        };
        let as_bytes: String = text.bytes().map(|byte| format!("{byte:02x}")).collect();
        let found =
            locations.into_iter().filter(|(_, it)| it.contains(text) || it.contains(&as_bytes));
        found.map(|(place, _)| place).collect()
    }

    async fn drain_queues(&self) -> Vec<(String, String)> {
        let queues = self.project.queues().await;
        let mut all = Vec::new();
        for queue in all_queues() {
            for message in queues.drain(&queue).await {
                let headers = message.properties.headers().iter().flat_map(|table| table.inner());
                let texts = headers.filter_map(|(_, value)| value.as_long_string());
                let mut text: String = texts.map(ToString::to_string).collect();
                text += &String::from_utf8_lossy(&message.body);
                all.push((queue.clone(), text));
            }
        }
        all
    }
}

/// The queues among `messages` that have `text`.
pub(super) fn queues_with<'a>(messages: &'a [(String, String)], text: &str) -> Vec<&'a str> {
    let found = messages.iter().filter(|(_, message)| message.contains(text));
    let mut queues = Vec::from_iter(found.map(|(queue, _)| queue.as_str()));
    queues.dedup();
    queues
}
