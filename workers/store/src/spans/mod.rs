//! Stores spans while they wait for their trace or session to go idle. They are kept for a while
//! after that, so that a trace can be judged again if a span comes late.

mod deleting;
mod reading;
mod resuming;
mod revisions;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use juror_base::model::tag_keys;
use juror_core::limits::MOST_IDLE_PERIODS;
use juror_traffic::{RuleScope, Wait, WaitingSpan};

pub(super) use self::deleting::Selector;
use crate::{
    Database, Result,
    db::{
        group_commit::GroupCommit,
        session::Session,
        sql::{Sql, runs},
    },
    tasks::{self, Task},
};

/// The kind of task for a trace that waits for a session rule, and has no session so far. The other
/// kinds are the names of the scopes.
pub const WITHOUT_SESSION: &str = "sessionless";

/// A span's `start` below this number of nanoseconds, which is early in 1970, is no time. It only
/// gives the span's position in its request.
const FIRST_TIME: u64 = 1 << 40;

#[derive(Clone)]
pub struct Spans {
    database: Database,
    writes: GroupCommit<Arc<Arrival>, u64>,
    /// Answers a trace's id with its count of spans, unless some of those have expired.
    whole_traces: GroupCommit<String, Option<u64>>,
}

/// The spans of one request.
struct Arrival {
    spans: Vec<WaitingSpan>,
    keep_for: Duration,
}

/// What a batch of new spans changes in one trace's row.
#[derive(Default)]
struct Change<'a> {
    session: Option<&'a str>,
    spans: u64,
    start: Option<u64>,
    waits: BTreeSet<Wait>,
}

impl Spans {
    pub(super) fn new(database: Database) -> Self {
        let for_writes = database.clone();
        let for_counts = database.clone();
        Self {
            database,
            writes: GroupCommit::spawn(move |arrivals| write(for_writes.clone(), arrivals)),
            whole_traces: GroupCommit::spawn(move |ids| {
                revisions::count_whole_traces(for_counts.clone(), ids)
            }),
        }
    }

    /// Schedules another closing of a session after `wait`, for the turns that the last closing
    /// left out because they had not gone idle.
    pub async fn close_again(&self, session: &str, wait: Duration) -> Result<()> {
        let task = Task { key: session.to_owned(), kind: RuleScope::Session.as_str().into(), wait };
        let mut writer = self.database.writer().await?;
        let now = writer.now().await?;
        tasks::schedule(&mut writer, &[task], longest_wait, now).await
    }

    /// Stores spans, and postpones the closing of their traces and sessions. Returns how many were
    /// new, since a span that has come before changes nothing. Each expires `keep_for` after its
    /// wait ends.
    pub async fn keep(&self, spans: Vec<WaitingSpan>, keep_for: Duration) -> Result<u64> {
        self.writes.ask(Arc::new(Arrival { spans, keep_for })).await
    }
}

/// Limits how long new spans can postpone a closing. Only a session has a limit, and is judged
/// while it goes on. A trace that goes on has no reply to judge yet.
fn longest_wait(task: &Task) -> Option<Duration> {
    (task.kind == RuleScope::Session.as_str()).then(|| task.wait * MOST_IDLE_PERIODS)
}

/// Stores a batch of requests, and returns how many new spans each had.
async fn write(database: Database, arrivals: Vec<Arc<Arrival>>) -> Result<Vec<u64>> {
    // 1. Sort the spans and drop repeats. Processes that lock rows in one order cannot deadlock.
    let all = arrivals
        .iter()
        .enumerate()
        .flat_map(|(arrival, request)| request.spans.iter().map(move |span| (span, arrival)));
    let mut spans = BTreeMap::new();
    let mut changes = BTreeMap::<&str, Change<'_>>::new();
    for (span, arrival) in all {
        if span.json.is_empty() {
            // A dropped span counts, so that its trace is not taken for a whole one.
            let change = changes.entry(&span.trace_id).or_default();
            change.session = span.session.as_deref();
            change.spans = 1;
        } else {
            spans.entry((span.trace_id.as_bytes(), span.key.as_bytes())).or_insert((span, arrival));
        }
    }
    let spans: Vec<_> = spans.into_values().collect();

    // 2. Insert them, and note what the new ones change in their traces.
    let mut transaction = database.transaction().await?;
    let now = transaction.now().await?;
    let mut counts = vec![0; arrivals.len()];
    for run in runs(&spans) {
        let rows = run.iter().map(|&(span, arrival)| {
            let wait = span.waits.iter().map(|wait| wait.idle).max().unwrap_or_default();
            [
                span.trace_id.as_bytes().into(),
                span.key.as_bytes().into(),
                span.start.into(),
                (span.json.len() as u64).into(),
                now.into(),
                (now + wait + arrivals[arrival].keep_for).into(),
                String::from_iter(span.tags.iter().map(|(name, value)| tag_hash(name, value)))
                    .into(),
                (&span.json).into(),
            ]
        });
        let sql = Sql::new(
            "INSERT INTO spans (trace_id, key, start, bytes, received_at, expires_at, tags, span)",
        );
        let sql = sql.values(rows).then(" ON CONFLICT DO NOTHING RETURNING trace_id, key");
        let new = transaction.rows::<(Vec<u8>, Vec<u8>)>(sql).await?;
        let new: HashSet<_> = new.iter().map(|(trace, key)| (&**trace, &**key)).collect();
        for &(span, arrival) in
            run.iter().filter(|(it, _)| new.contains(&(it.trace_id.as_bytes(), it.key.as_bytes())))
        {
            let change = changes.entry(&span.trace_id).or_default();
            change.session = change.session.or(span.session.as_deref());
            // A span with no time of its own is ordered by when it arrived.
            let start = if span.start < FIRST_TIME {
                now.as_nanosecond() as u64 + span.start
            } else {
                span.start
            };
            change.start = change.start.into_iter().chain([start]).min();
            change.waits.extend(&span.waits);
            change.spans += 1;
            counts[arrival] += 1;
        }
    }

    // 3. Update the traces, and postpone their closing, in the same transaction.
    resuming::carry_counts_on(&mut transaction, &mut changes, now).await?;
    let due = update_traces(&mut transaction, &changes, now).await?;
    tasks::schedule(&mut transaction, &Vec::from_iter(due), longest_wait, now).await?;
    transaction.commit().await.map(|()| counts)
}

/// Applies `changes` to the traces' rows, and returns the closings to schedule. Those follow from
/// the updated rows, since a trace's session may be known only from an earlier request.
async fn update_traces(
    transaction: &mut Session,
    changes: &BTreeMap<&str, Change<'_>>,
    now: Timestamp,
) -> Result<BTreeSet<Task>> {
    let mut due = BTreeSet::new();
    for run in runs(&Vec::from_iter(changes)) {
        let rows = run.iter().map(|(id, Change { session, spans, start, .. })| {
            let session = session.map(str::as_bytes).into();
            [
                id.as_bytes().into(),
                session,
                (*spans).into(),
                start.unwrap_or(u64::MAX).into(),
                now.into(),
            ]
        });
        let sql = Sql::new("INSERT INTO traces (trace_id, session, spans, start, seen_at)").values(rows).then(
            " ON CONFLICT (trace_id) DO UPDATE SET session = COALESCE(excluded.session, traces.session),
              spans = traces.spans + excluded.spans, seen_at = excluded.seen_at,
              start = CASE WHEN excluded.start < traces.start THEN excluded.start ELSE traces.start END
              RETURNING trace_id, session",
        );
        for (id, session) in transaction.rows::<(Vec<u8>, Option<Vec<u8>>)>(sql).await? {
            let id = text(id);
            let session = session.map(text);
            due.extend(changes[&*id].waits.iter().map(|wait| {
                let (key, kind) = match (wait.scope, &session) {
                    (RuleScope::Session, Some(session)) => (session, wait.scope.as_str()),
                    (RuleScope::Session, None) => (&id, WITHOUT_SESSION),
                    _ => (&id, wait.scope.as_str()),
                };
                Task {
                    key: key.clone(),
                    kind: kind.to_owned(),
                    wait: Duration::from_millis(wait.idle.as_millis() as u64),
                }
            }));
        }
    }
    Ok(due)
}

/// Decodes a stored id. Ids are stored as bytes, since PostgreSQL's text cannot hold a NUL.
fn text(id: Vec<u8>) -> String {
    String::from_utf8_lossy(&id).into_owned()
}

/// The form in which a span's tag is stored, for `forget` to search with `LIKE`.
fn tag_hash(name: &str, value: &str) -> String {
    format!("{:016x} ", tag_keys(name, value)[1])
}
