//! Reads stored traces and sessions back, within the limits on their size.

use std::{collections::HashMap, time::Duration};

use juror_core::limits::{SESSION_TRACES, TRACE_BYTES, TRACE_SPANS};
use juror_traffic::{StoredTrace, spans_to_read};

use super::{Spans, text};
use crate::{
    Result,
    db::sql::{MOST_KEYS, Sql},
};

/// Small traces are read together, up to this many bytes.
const BYTES_AT_ONCE: u64 = 4 << 20;

/// The start of a statement that selects a [`Row`] for each trace. The caller adds a condition.
const OUTLINES: &str = "SELECT trace_id, session, sent_jobs, spans,
    (SELECT COUNT(*) FROM spans WHERE spans.trace_id = traces.trace_id),
    (SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM spans WHERE spans.trace_id = traces.trace_id)
    FROM traces WHERE traces.spans > 0 AND";

type Row = (Vec<u8>, Option<Vec<u8>>, Option<Vec<u8>>, i64, i64, i64);

/// A trace's ids and size, without its spans.
pub struct TraceOutline {
    pub id: String,
    pub session: Option<String>,
    /// The digests of the jobs that the trace gave at its last closing, under rules for single
    /// spans.
    pub sent_jobs: Vec<u8>,
    /// How many spans have ever arrived.
    pub arrived: u64,
    /// How many of the spans are still stored.
    kept: u64,
    bytes: u64,
}

/// The turns of a session that have gone idle.
pub struct SessionOutline {
    /// The latest of the idle turns, in the order in which they started.
    pub traces: Vec<TraceOutline>,
    /// How many earlier turns are left out, because of the limit on a session's length.
    pub left_out: u64,
    /// How many spans all the idle turns have had, which is the session's revision.
    pub spans: u64,
    /// Whether the session has other turns, which may not have ended yet.
    pub goes_on: bool,
}

impl TraceOutline {
    fn of((id, session, sent_jobs, arrived, kept, bytes): Row) -> Self {
        let [arrived, kept, bytes] = [arrived, kept, bytes].map(|count| count as u64);
        let sent_jobs = sent_jobs.unwrap_or_default();
        Self { id: text(id), session: session.map(text), sent_jobs, arrived, kept, bytes }
    }

    fn is_past_the_limits(&self) -> bool {
        self.kept > TRACE_SPANS as u64 || self.bytes > TRACE_BYTES as u64
    }

    fn empty(&self) -> StoredTrace {
        StoredTrace::new(self.id.clone(), self.session.clone(), self.arrived, self.kept)
    }
}

impl Spans {
    /// Reads the outlines of the traces among `ids` that have had any spans.
    pub async fn outlines(&self, ids: &[&str]) -> Result<Vec<TraceOutline>> {
        let mut reader = self.database.reader().await?;
        let mut outlines = Vec::new();
        for run in ids.chunks(MOST_KEYS) {
            let sql = Sql::new(OUTLINES).then(" trace_id").among(run, |id| id.as_bytes());
            outlines.extend(reader.rows(sql).await?.into_iter().map(TraceOutline::of));
        }
        Ok(outlines)
    }

    /// Reads the outlines of a session's turns that have had no new span for `idle`.
    pub async fn of_session(&self, session: &str, idle: Duration) -> Result<SessionOutline> {
        let mut snapshot = self.database.snapshot().await?;
        let idle_since = snapshot.now().await? - idle;
        let sql = Sql::new(OUTLINES)
            .with(" session = ", session.as_bytes())
            .with(" AND seen_at <= ", idle_since)
            .with(" ORDER BY start DESC, trace_id DESC LIMIT ", SESSION_TRACES as u64);
        let traces: Vec<_> =
            snapshot.rows(sql).await?.into_iter().rev().map(TraceOutline::of).collect();
        // A negative count is that of the spans which the session had before it last expired.
        let sql = Sql::new(
            "SELECT CAST(COALESCE(SUM(ABS(spans)) FILTER (WHERE seen_at <= $1), 0) AS BIGINT),
                    COUNT(*) FILTER (WHERE spans > 0 AND seen_at <= $1),
                    COUNT(*) FILTER (WHERE seen_at > $1)
             FROM traces WHERE session = $2",
        );
        let totals = snapshot.row::<(i64, i64, i64)>(sql.bind(idle_since).bind(session.as_bytes()));
        let (spans, idle_turns, open_turns) = totals.await?.unwrap_or_default();
        snapshot.commit().await?;
        let left_out = idle_turns as u64 - traces.len() as u64;
        Ok(SessionOutline { traces, left_out, spans: spans as u64, goes_on: open_turns > 0 })
    }

    /// Reads the spans of the first few `outlines`, and removes those from the slice. Call it until
    /// the slice is empty.
    pub async fn read_next(&self, outlines: &mut &[TraceOutline]) -> Result<Vec<StoredTrace>> {
        let mut bytes = 0;
        let small = outlines.iter().take(MOST_KEYS).take_while(|outline| {
            bytes += outline.bytes;
            bytes <= BYTES_AT_ONCE && !outline.is_past_the_limits()
        });
        let run = outlines.split_off(..small.count().max(1)).unwrap_or_default();
        if let [only] = run
            && only.is_past_the_limits()
        {
            return self.read_its_ends(only).await.map(|trace| vec![trace]);
        }
        let mut traces: Vec<_> = run.iter().map(TraceOutline::empty).collect();
        let positions: HashMap<_, _> =
            run.iter().map(|outline| outline.id.as_bytes()).zip(0..).collect();
        let sql = Sql::new("SELECT trace_id, span FROM spans WHERE trace_id")
            .among(run, |it| it.id.as_bytes());
        for (id, span) in self.database.reader().await?.rows::<(Vec<u8>, String)>(sql).await? {
            traces[positions[&*id]].add(&span);
        }
        Ok(traces)
    }

    /// Reads only the first and the last spans of a trace that is too large to read whole.
    async fn read_its_ends(&self, outline: &TraceOutline) -> Result<StoredTrace> {
        let mut reader = self.database.reader().await?.without_timeout();
        let id = outline.id.as_bytes();
        let sql = Sql::new(
            "SELECT key, bytes FROM (SELECT key, bytes, COUNT(*) OVER () AS total,
                 ROW_NUMBER() OVER (ORDER BY start, key) AS ordinal FROM spans WHERE trace_id = $1) AS ordered
             WHERE ordinal <= $2 OR ordinal > total - $2 ORDER BY ordinal",
        );
        let ends: Vec<(Vec<u8>, i64)> = reader.rows(sql.bind(id).bind(TRACE_SPANS as u64)).await?;
        let (first, last) = spans_to_read(&ends.iter().map(|it| it.1 as usize).collect::<Vec<_>>());
        let mut trace = outline.empty();
        for run in
            ends[..first].chunks(MOST_KEYS).chain(ends[ends.len() - last..].chunks(MOST_KEYS))
        {
            let sql =
                Sql::new("SELECT span FROM spans").with(" WHERE trace_id = ", id).then(" AND key");
            let spans: Vec<(String,)> = reader.rows(sql.among(run, |it| &it.0[..])).await?;
            spans.iter().for_each(|(span,)| trace.add(span));
        }
        Ok(trace)
    }
}
