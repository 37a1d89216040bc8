//! Tells whether a trace or a session has grown since it gave a job. Its revision is its count of
//! spans, so a job with a lower one will be followed by a newer job.

use std::{collections::HashMap, time::Duration};

use super::{Spans, text};
use crate::{
    Database, Result,
    db::session::RowLock,
    db::sql::{MOST_KEYS, Sql, runs},
};

/// Whether none of a trace's spans has expired.
const IS_WHOLE: &str =
    " AND traces.spans = (SELECT COUNT(*) FROM spans WHERE spans.trace_id = traces.trace_id)";

impl Spans {
    /// Returns the revision that a trace's next job will have. It is `None` if the trace can give
    /// no more jobs, because it is unknown or some of its spans have expired.
    pub async fn revision_of_trace(&self, trace_id: &str) -> Result<Option<u64>> {
        self.whole_traces.ask(trace_id.to_owned()).await
    }

    /// Counts the spans of a session's turns that have had no new span for `idle`. It returns 0 if
    /// no turn still has all its spans, since the session can then give no more jobs.
    pub async fn revision_of_session(&self, session: &str, idle: Duration) -> Result<u64> {
        let mut reader = self.database.reader().await?;
        let sql = Sql::new("SELECT CAST(COALESCE(SUM(ABS(spans)), 0) AS BIGINT) FROM traces")
            .with(" WHERE session = ", session.as_bytes())
            .with(" AND seen_at <= ", reader.now().await? - idle)
            .with(" AND EXISTS (SELECT 1 FROM traces WHERE session = ", session.as_bytes())
            .then(IS_WHOLE)
            .then(")");
        Ok(reader.row::<(i64,)>(sql).await?.map_or(0, |(spans,)| spans as u64))
    }

    /// Records the digests of the jobs that each trace has given, for `TraceOutline::sent_jobs`. It
    /// passes over a trace that another process has locked, which then only sends its jobs once
    /// more.
    pub async fn note_sent_jobs(&self, traces: &[(String, Vec<u8>)]) -> Result<()> {
        for run in runs(traces) {
            let mut writer = self.database.writer().await?;
            let rows = run.iter().map(|(id, digests)| [id.as_bytes().into(), digests[..].into()]);
            let sql = Sql::new("WITH sent (id, digests) AS (").values(rows).then(
                ") UPDATE traces SET sent_jobs = digests FROM sent WHERE trace_id = id AND trace_id IN
                   (SELECT trace_id FROM traces WHERE trace_id IN (SELECT id FROM sent)",
            );
            let sql = sql.then(writer.locking(RowLock::UnlessLocked)).then(")");
            writer.run(sql).await?;
        }
        Ok(())
    }
}

/// Answers one batch of [`Spans::revision_of_trace`].
pub(super) async fn count_whole_traces(
    database: Database,
    ids: Vec<String>,
) -> Result<Vec<Option<u64>>> {
    let mut reader = database.reader().await?;
    let mut counts = HashMap::new();
    for run in ids.chunks(MOST_KEYS) {
        let sql = Sql::new("SELECT trace_id, spans FROM traces WHERE trace_id");
        let sql = sql.among(run, |id| id.as_bytes()).then(IS_WHOLE);
        let rows: Vec<(Vec<u8>, i64)> = reader.rows(sql).await?;
        counts.extend(rows.into_iter().map(|(id, spans)| (text(id), spans as u64)));
    }
    Ok(ids.iter().map(|id| counts.get(id).copied()).collect())
}
