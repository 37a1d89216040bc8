//! Makes the jobs of stored traces and sessions that have gone idle.

use std::{
    collections::{BTreeMap, HashSet},
    convert::Infallible,
    panic::{AssertUnwindSafe, catch_unwind},
};

use juror_base::model::Result;
use juror_core::{
    Hasher, Job,
    tags::{OPEN_TAG, SPANS_TAG},
};
use juror_store::{Spans, Task, WITHOUT_SESSION};
use juror_traffic::{Event, NoJobCause, Routing, RuleScope, SessionAssembly, Subject, Wait};

/// The length of a job's digest in `TraceOutline::sent_jobs`.
const DIGEST_BYTES: usize = 8;

/// Lists the kinds of due task that a process with these rules can do.
pub fn task_kinds(routing: &Routing) -> Vec<&'static str> {
    let mut kinds: Vec<_> = routing.rules().iter().map(|rule| rule.scope.as_str()).collect();
    kinds.extend(kinds.contains(&RuleScope::Session.as_str()).then_some(WITHOUT_SESSION));
    kinds.sort_unstable();
    kinds.dedup();
    kinds
}

/// Makes the jobs of the traces and sessions that `tasks` name. `deliver` gets the events of a few
/// of them at a time, so that they are never all in memory.
pub async fn close<'a, F: Future<Output = Result<()>>>(
    spans: &Spans,
    routing: &'a Routing,
    tasks: &[Task],
    mut deliver: impl FnMut(Vec<Event<'a>>) -> F,
) -> Result<()> {
    let mut by_kind = BTreeMap::<_, Vec<&str>>::new();
    for task in tasks {
        by_kind.entry((&*task.kind, task.wait)).or_default().push(&task.key);
    }
    for ((kind, idle), keys) in by_kind {
        let wait = Wait { scope: kind.parse().unwrap_or(RuleScope::Session), idle };
        if kind == RuleScope::Session.as_str() {
            for sessions in keys.chunks(32) {
                let mut events = Vec::new();
                for session in sessions {
                    events.extend(close_session(spans, routing, session, wait).await?);
                }
                deliver(events).await?;
            }
            continue;
        }

        // A trace that has gained a session since its task was made is closed with that session.
        let mut outlines = spans.outlines(&keys).await?;
        outlines.retain(|trace| kind != WITHOUT_SESSION || trace.session.is_none());
        let mut left = &outlines[..];
        while !left.is_empty() {
            let unread = left;
            let traces = spans.read_next(&mut left).await?;
            let mut events = Vec::new();
            let mut sent_jobs = Vec::new();
            tokio::task::block_in_place(|| {
                for (trace, outline) in traces.into_iter().zip(unread) {
                    let mut own = gathered(|emit| routing.close_trace(wait, trace, emit));
                    if wait.scope == RuleScope::Span {
                        let digests = drop_unchanged_jobs(&mut own, &outline.sent_jobs);
                        if digests != outline.sent_jobs {
                            sent_jobs.push((outline.id.clone(), digests));
                        }
                    }
                    events.extend(own);
                }
            });
            deliver(events).await?;

            // Jobs are noted as sent only after delivery, so a crash repeats them and loses none.
            spans.note_sent_jobs(&sent_jobs).await?;
        }
    }
    Ok(())
}

/// Drops the jobs that an earlier closing has sent unchanged. A late span closes its trace again,
/// and most of the trace's calls are then as they were. Returns the digests of all the jobs,
/// including the dropped ones.
fn drop_unchanged_jobs(events: &mut Vec<Event<'_>>, sent_before: &[u8]) -> Vec<u8> {
    let sent_before = HashSet::<_>::from_iter(sent_before.chunks(DIGEST_BYTES));
    let mut digests = Vec::new();
    events.retain(|event| {
        let Event::Job(job, _) = event else { return true };
        let digest = digest_without_revision(job);
        digests.extend(&digest);
        !sent_before.contains(&digest[..])
    });
    digests
}

/// Hashes a job without its count of spans, which every late span changes.
fn digest_without_revision(job: &Job) -> Vec<u8> {
    let mut job = job.clone();
    job.set_tag(SPANS_TAG, "");
    Hasher::new("sent job").part(job.encode()).finish().as_bytes()[..DIGEST_BYTES].to_vec()
}

/// Makes the jobs of a session's idle turns. If other turns are still open, it tags the jobs as
/// such and schedules another closing.
async fn close_session<'a>(
    spans: &Spans,
    routing: &'a Routing,
    id: &str,
    wait: Wait,
) -> Result<Vec<Event<'a>>> {
    let outline = spans.of_session(id, wait.idle).await?;
    if outline.goes_on {
        spans.close_again(id, wait.idle).await?;
    }
    let mut session = SessionAssembly::new(id.to_owned(), outline.spans, outline.left_out);
    let mut left = &outline.traces[..];
    while !left.is_empty() {
        let traces = spans.read_next(&mut left).await?;
        let adding = || traces.into_iter().for_each(|trace| session.add(routing, trace));
        if tokio::task::block_in_place(|| catch_unwind(AssertUnwindSafe(adding))).is_err() {
            return Ok(vec![unreadable()]);
        }
    }
    let mut events =
        tokio::task::block_in_place(|| gathered(|emit| session.close(routing, wait, emit)));
    for event in events.iter_mut().filter(|_| outline.goes_on) {
        if let Event::Job(job, _) = event {
            job.set_tag(OPEN_TAG, "true");
        }
    }
    Ok(events)
}

type Emit<'a, 'b> = &'b mut dyn FnMut(Event<'a>, Subject<'_>) -> Result<(), Infallible>;

/// Runs `close`, and collects the events that it emits. A trace that causes a panic is passed over,
/// since it would otherwise crash every process that picked it up.
fn gathered<'a>(close: impl FnOnce(Emit<'a, '_>) -> Result<(), Infallible>) -> Vec<Event<'a>> {
    let mut events = Vec::new();
    let closing = || {
        close(&mut |event, _| {
            events.push(event);
            Ok(())
        })
    };
    match catch_unwind(AssertUnwindSafe(closing)) {
        Ok(Ok(())) => events,
        Err(_) => vec![unreadable()],
    }
}

fn unreadable<'a>() -> Event<'a> {
    Event::PassedOver(NoJobCause::Invalid.into())
}
