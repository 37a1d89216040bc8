//! Writes a run's results in the file's order, and sums the run up.

use std::io;

use indicatif::ProgressBar;
use juror_core::{Cause, CauseKind, Status, Usd};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::{
    cli::{
        exit::Exit,
        listing::Listing,
        terminal::{self, Format},
    },
    model::{Result, counted},
    pipeline::Outcome,
};

/// One line's way through the pipeline.
pub(super) struct Finished {
    pub(super) outcome: Outcome,
    /// Whether this job met what stopped the run.
    pub(super) first_to_stop: bool,
    pub(super) line: u64,
    pub(super) spent: Usd,
    pub(super) bytes: usize,
    pub(super) _room: OwnedSemaphorePermit,
}

#[derive(Default)]
pub(super) struct Summary {
    scored: u64,
    errors: u64,
    skipped: u64,
    cache_hits: u64,
    unfinished: u64,
    spent: Usd,
    /// The first cause of each kind.
    causes: Vec<Cause>,
    stopped_by: Option<String>,
    output_error: Option<io::Error>,
}

/// Runs on a thread of its own, so that a slow reader of the output holds up no call in flight.
pub(super) fn write(
    mut in_order: mpsc::Receiver<oneshot::Receiver<Finished>>,
    format: Format,
    bar: &ProgressBar,
    stop: &CancellationToken,
) -> Summary {
    let (mut listing, mut summary) = (Listing::new(format), Summary::default());
    let mut output = Ok(());
    loop {
        // Whatever is ready goes out before any wait.
        let mut flush = |output: &mut io::Result<()>| {
            if output.is_ok() {
                *output = listing.flush();
            }
            if output.is_err() {
                stop.cancel();
            }
        };
        if in_order.is_empty() || output.is_err() {
            flush(&mut output);
        }
        let Some(next) = in_order.blocking_recv() else { break };
        if next.is_empty() {
            flush(&mut output);
        }
        let Ok(finished) = next.blocking_recv() else {
            summary.unfinished += 1;
            continue;
        };
        if let (Outcome::Ended { result, .. }, Ok(())) = (&finished.outcome, &output) {
            output = listing.add(result, None);
        }
        summary.count(&finished);
        bar.inc(finished.bytes as u64);
        if !bar.is_hidden() {
            let jobs = summary.scored + summary.errors + summary.skipped;
            bar.set_message(format!("{}, {}", counted(jobs, "job"), summary.spent));
        }
    }
    summary.output_error = output.and_then(|()| listing.flush()).err();
    bar.finish_and_clear();
    summary
}

impl Summary {
    fn count(&mut self, finished: &Finished) {
        self.spent += finished.spent;
        let result = match &finished.outcome {
            Outcome::Ended { result, .. } => result,
            Outcome::Snooze { why, .. } => {
                self.unfinished += 1;
                if finished.first_to_stop {
                    self.stopped_by.get_or_insert_with(|| {
                        format!("{why} (first met on line {})", finished.line)
                    });
                }
                return;
            }
        };
        *match result.status {
            Status::Scored => &mut self.scored,
            Status::Error => &mut self.errors,
            Status::Skipped => &mut self.skipped,
        } += 1;
        self.cache_hits += u64::from(result.cached);
        if let Some(cause) = result.cause.as_ref().filter(|cause| !self.has_met(cause.kind)) {
            self.causes.push(cause.clone());
        }
    }

    fn has_met(&self, kind: CauseKind) -> bool {
        self.causes.iter().any(|cause| cause.kind == kind)
    }

    /// Writes the summary. `read_all` says whether the file was read to its end.
    pub(super) fn conclude(self, read_all: Result<bool>, fenced: u64) -> Result<Exit> {
        let Self { scored, errors, skipped, cache_hits, spent, .. } = self;
        let (errors_seen, cache_hits) =
            (counted(errors, "error"), counted(cache_hits, "cache hit"));
        let fenced =
            (fenced > 0).then(|| format!(", {} in a code fence", counted(fenced, "verdict")));
        let fenced = fenced.unwrap_or_default();
        terminal::note(format_args!(
            "{scored} scored, {errors_seen}, {skipped} skipped, {cache_hits}, {spent} spent{fenced}"
        ));
        for cause in &self.causes {
            let message = juror_core::limits::clip(&cause.message, 400);
            terminal::note(format_args!("first {}: {message}", cause.kind.as_str()));
        }
        let not_configured = self.has_met(CauseKind::NotConfigured);
        let unwritten =
            self.output_error.map(|error| format!("results cannot be written: {error}"));
        if !read_all? || self.unfinished > 0 || unwritten.is_some() {
            let why =
                unwritten.or(self.stopped_by).map(|why| format!(": {why}")).unwrap_or_default();
            terminal::note(format_args!(
                "error: stopped before the end{why}\nRun it again to go on. What is scored costs nothing more."
            ));
            return Ok(Exit::Incomplete);
        }
        Ok(if not_configured {
            Exit::BadInput
        } else if errors + skipped > 0 {
            Exit::Incomplete
        } else {
            Exit::Done
        })
    }
}
