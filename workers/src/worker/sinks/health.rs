//! Tracks what is wrong with one sink, for `juror status` and for the sink's alarm.

use std::time::Duration;

use juror_base::model::counted;
use tokio::time::Instant;

/// How long a dropped message is reported as a problem.
const DROP_REPORTED_FOR: Duration = Duration::from_secs(3600);
/// A message that was set aside is assumed to have been retried this long after its wait ends. Any
/// worker may get it, so this worker cannot know.
const RETRIED_WITHIN: Duration = Duration::from_secs(5);
/// The backlog that is reported as a problem. It is a tenth of what a sink's queue keeps.
const LARGE_BACKLOG: u32 = 100_000;

#[derive(Default)]
pub(super) struct Health {
    /// Why the service took nothing of the last request, if it is down.
    outage: Option<String>,
    /// Set while messages that the service has failed wait for a retry.
    retrying: Option<Trouble>,
    /// Set for an hour after a message was dropped.
    dropping: Option<Trouble>,
    /// How many messages have been dropped since there was last an hour without a drop.
    dropped: u64,
}

/// A problem that is reported until a certain time.
struct Trouble {
    /// What the service did, as in "answered HTTP 400".
    why: String,
    reported_until: Instant,
}

impl Health {
    pub(super) fn set_outage(&mut self, why: Option<String>) {
        self.outage = why;
    }

    /// Records that a message will be retried after `wait`. Returns whether no other was waiting.
    pub(super) fn note_retry(&mut self, why: String, wait: Duration) -> bool {
        let before = current(&self.retrying).map(|trouble| trouble.reported_until);
        let own = Instant::now() + wait + RETRIED_WITHIN;
        self.retrying = Some(Trouble { why, reported_until: before.map_or(own, |it| it.max(own)) });
        before.is_none()
    }

    /// Records that a message was dropped. Returns whether it is the first in an hour.
    pub(super) fn note_drop(&mut self, why: String) -> bool {
        let is_first = current(&self.dropping).is_none();
        self.dropped = if is_first { 1 } else { self.dropped + 1 };
        self.dropping = Some(Trouble { why, reported_until: Instant::now() + DROP_REPORTED_FOR });
        is_first
    }

    /// What is wrong, as the rest of a sentence that starts with the sink's name. `backlog` is the
    /// number of messages in the sink's queues.
    pub(super) fn problem(&self, backlog: u32) -> Option<String> {
        let retrying = current(&self.retrying)
            .map(|Trouble { why, .. }| format!("{why} to messages that wait for another try"));
        let dropping = current(&self.dropping).map(|Trouble { why, .. }| {
            format!("{why}, and Juror has dropped {}", counted(self.dropped, "message"))
        });
        let behind = (backlog >= LARGE_BACKLOG).then(|| {
            format!("is {backlog} messages behind, and a queue that is full loses its oldest")
        });
        let problems = [self.outage.clone().or(retrying), dropping, behind];
        let problems = Vec::from_iter(problems.into_iter().flatten());
        (!problems.is_empty()).then(|| problems.join("; it also "))
    }
}

/// `trouble`, unless it is too old to report.
fn current(trouble: &Option<Trouble>) -> Option<&Trouble> {
    trouble.as_ref().filter(|trouble| trouble.reported_until > Instant::now())
}
