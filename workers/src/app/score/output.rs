//! Writes the results of `juror score`, and counts them.

use std::io;

use juror_base::model::Error;
use juror_core::{Cause, CauseKind, JobResult, Status, Usd};
use serde::Serialize;
use tokio::{sync::mpsc, task::JoinHandle};
use tokio_util::sync::CancellationToken;

/// How many results may wait for the writer before the run stops reading its file.
const RESULTS_WAITING: usize = 64;

/// Where a run's results go. It has a thread of its own, so it may block.
pub trait ResultWriter: Send + 'static {
    fn write(&mut self, result: &JobResult) -> io::Result<()>;

    /// This is called whenever no result is waiting, so that a reader never waits on a buffer.
    fn flush(&mut self) -> io::Result<()>;
}

/// How the scoring of a file went.
#[derive(Default, Serialize)]
pub struct Scored {
    pub scored: u64,
    pub errors: u64,
    pub skipped: u64,
    /// Samples in which the user got no reply. Each also counts as scored or skipped.
    pub no_reply: u64,
    /// Skipped jobs that another run could score, as when a budget has room again.
    #[serde(skip)]
    pub left_to_score: u64,
    pub cache_hits: u64,
    /// Verdicts that the judge wrapped in a Markdown code fence.
    pub fenced_verdicts: u64,
    pub spent: Usd,
    /// The first cause of each kind.
    pub causes: Vec<Cause>,
    /// Whether every line of the file has a result, and every result was written.
    pub is_complete: bool,
    pub stopped_by: Option<String>,
    /// Why the rest of the file could not be read.
    #[serde(skip)]
    pub read_error: Option<Error>,
}

/// A [`ResultWriter`] on its own thread, so that a slow reader holds up no call in flight.
pub(super) struct Output {
    results: mpsc::Sender<JobResult>,
    writing: JoinHandle<io::Result<()>>,
}

impl Output {
    /// Starts the thread, which cancels `stop` if a write fails.
    pub(super) fn start(writer: impl ResultWriter, stop: CancellationToken) -> Self {
        let (results, waiting) = mpsc::channel(RESULTS_WAITING);
        let write = move || write_all(waiting, writer).inspect_err(|_| stop.cancel());
        Self { results, writing: tokio::task::spawn_blocking(write) }
    }

    pub(super) async fn write(&self, result: JobResult) {
        // Sending fails only after the writer has failed, which `finish` reports.
        let _ = self.results.send(result).await;
    }

    /// Waits until every result is written.
    pub(super) async fn finish(self) -> io::Result<()> {
        drop(self.results);
        self.writing.await?
    }
}

fn write_all(
    mut waiting: mpsc::Receiver<JobResult>,
    mut writer: impl ResultWriter,
) -> io::Result<()> {
    while let Some(result) = waiting.blocking_recv() {
        writer.write(&result)?;
        if waiting.is_empty() {
            writer.flush()?;
        }
    }
    writer.flush()
}

impl Scored {
    pub(super) fn count(&mut self, result: &JobResult) {
        match result.status {
            Status::Scored => self.scored += 1,
            Status::Error => self.errors += 1,
            Status::Skipped => self.skipped += 1,
        }
        let kind = result.cause.as_ref().map(|cause| cause.kind);
        let is_final = matches!(kind, Some(CauseKind::NoReply | CauseKind::NotApplicable));
        self.no_reply += u64::from(kind == Some(CauseKind::NoReply));
        self.left_to_score += u64::from(result.status == Status::Skipped && !is_final);
        self.cache_hits += u64::from(result.cached);
        if let Some(cause) = result.cause.as_ref().filter(|cause| !self.has_met(cause.kind)) {
            self.causes.push(cause.clone());
        }
    }

    /// Whether any result had a cause of this kind.
    pub fn has_met(&self, kind: CauseKind) -> bool {
        self.causes.iter().any(|cause| cause.kind == kind)
    }
}
