//! Deletes spans: when they expire, by `retention_days`, and for `forget`.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{Spans, tag_hash, text};
use crate::{
    Result,
    db::session::RowLock,
    db::sql::{MOST_KEYS, Sql},
};

const PAGE: u64 = 2048;
/// Finding the sessions that are over reads all old traces, so one search finds many.
const SESSIONS_AT_ONCE: usize = 65_536;
/// How long a trace is remembered after its last span.
const TRACES_FOR: Duration = Duration::from_secs(30 * 86_400);
/// A task that is this late is for a rule that no process has any more.
const ABANDONED_AFTER: Duration = Duration::from_secs(7 * 86_400);

/// Keeps the spans whose trace and session are not waiting to be closed.
const IS_CLOSED: &str =
    " AND NOT EXISTS (SELECT 1 FROM due_tasks WHERE due_tasks.key = spans.trace_id)
    AND NOT EXISTS (SELECT 1 FROM traces JOIN due_tasks ON due_tasks.key = traces.session
        WHERE traces.trace_id = spans.trace_id)";

/// The rows of one table that go when they are old.
struct Expiring {
    table: &'static str,
    /// The columns of the table's primary key.
    key: &'static str,
    /// The column whose time is compared with the cutoff.
    column: &'static str,
    /// More conditions that a row must meet, starting with ` AND`.
    condition: &'static str,
}

const ANY_SPANS: Expiring =
    Expiring { table: "spans", key: "trace_id, key", column: "received_at", condition: "" };
const CLOSED_SPANS: Expiring = Expiring { column: "expires_at", condition: IS_CLOSED, ..ANY_SPANS };
const SESSIONLESS_TRACES: Expiring = Expiring {
    table: "traces",
    key: "trace_id",
    column: "seen_at",
    condition: " AND session IS NULL",
};
const TASKS: Expiring =
    Expiring { table: "due_tasks", key: "key, kind, wait", column: "due_at", condition: "" };

/// The traces and sessions whose spans `forget` deletes.
#[derive(Default)]
pub(crate) struct Selector {
    pub(crate) traces: BTreeSet<String>,
    pub(crate) sessions: BTreeSet<String>,
}

impl Spans {
    /// Deletes old spans, traces and tasks. A span does not expire while its trace or session is
    /// open, unless it is older than `retention`.
    pub async fn expire(&self, retention: Option<Duration>) -> Result<()> {
        let now = self.database.reader().await?.now().await?;
        if let Some(age) = retention {
            self.delete_before(ANY_SPANS, now - age).await?;
        }
        self.delete_before(CLOSED_SPANS, now).await?;
        let age = retention.map_or(TRACES_FOR, |age| age.min(TRACES_FOR));
        self.delete_sessions_over_by(now - age).await?;
        self.delete_before(SESSIONLESS_TRACES, now - age).await?;
        self.delete_before(TASKS, now - ABANDONED_AFTER).await
    }

    /// Deletes the traces of sessions that have had no span since `cutoff`. A session's traces go
    /// together, because its count of spans must never fall while it goes on.
    async fn delete_sessions_over_by(&self, cutoff: Timestamp) -> Result<()> {
        const IS_OVER: &str = " GROUP BY session HAVING MAX(seen_at) < ";
        loop {
            let sql = Sql::new("SELECT session FROM traces WHERE session IN")
                .with(" (SELECT session FROM traces WHERE seen_at < ", cutoff)
                .then(")")
                .with(IS_OVER, cutoff)
                .with(" LIMIT ", SESSIONS_AT_ONCE as u64);
            let over: Vec<(Vec<u8>,)> =
                self.database.reader().await?.without_timeout().rows(sql).await?;
            let mut has_deleted = false;
            for run in over.chunks(MOST_KEYS) {
                let mut writer = self.database.writer().await?.without_timeout();
                // The statement checks again, since a session may have gone on after it was found.
                let sql = Sql::new(
                    "DELETE FROM traces WHERE trace_id IN (SELECT trace_id FROM traces
                     WHERE session IN (SELECT session FROM traces WHERE session",
                );
                let sql = sql.among(run, |(session,)| &session[..]).with(IS_OVER, cutoff).then(")");
                let sql =
                    sql.then(writer.locking(RowLock::UnlessLocked)).then(") RETURNING seen_at");
                let deleted: Vec<(i64,)> = writer.rows(sql).await?;
                has_deleted |= !deleted.is_empty();
            }
            if over.len() < SESSIONS_AT_ONCE || !has_deleted {
                return Ok(());
            }
        }
    }

    /// Deletes a table's rows from before `cutoff`, a page at a time. It looks for one before each
    /// page, so that it takes SQLite's write lock only if there is work.
    async fn delete_before(
        &self,
        Expiring { table, key, column, condition }: Expiring,
        cutoff: Timestamp,
    ) -> Result<()> {
        let old = |sql: Sql<'static>| {
            sql.then(" FROM ")
                .then(table)
                .then(" WHERE ")
                .then(column)
                .with(" < ", cutoff)
                .then(condition)
        };
        let any = || old(Sql::new("SELECT ").then(column)).then(" LIMIT 1");
        while self.database.reader().await?.without_timeout().row::<(i64,)>(any()).await?.is_some()
        {
            let mut writer = self.database.writer().await?.without_timeout();
            let sql = Sql::new("DELETE FROM ")
                .then(table)
                .then(" WHERE (")
                .then(key)
                .then(") IN (SELECT ")
                .then(key);
            let sql = old(sql).then(" ORDER BY ").then(column).with(" LIMIT ", PAGE);
            let sql = sql.then(writer.locking(RowLock::UnlessLocked)).then(")");
            if writer.rows::<(i64,)>(sql.then(" RETURNING ").then(column)).await?.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// Finds the traces that have each of these tags on some span. It reads the tags of every span.
    pub(crate) async fn tagged(&self, tags: &[(String, String)]) -> Result<Vec<String>> {
        let joins = std::iter::once("").chain(std::iter::repeat(" INTERSECT "));
        let sql = tags.iter().zip(joins).fold(Sql::new(""), |sql, ((name, value), join)| {
            sql.then(join).with(
                "SELECT DISTINCT trace_id FROM spans WHERE tags LIKE ",
                format!("%{}%", tag_hash(name, value)),
            )
        });
        let found: Vec<(Vec<u8>,)> =
            self.database.reader().await?.without_timeout().rows(sql).await?;
        Ok(found.into_iter().map(|(id,)| text(id)).collect())
    }

    /// Finds the traces that `ids` name, either directly or as their session. A job that was sent
    /// as a turn of a session is stored as a trace with the id `ID/...`, and is found too.
    pub(crate) async fn traces_of(
        &self,
        ids: impl Iterator<Item = &String>,
    ) -> Result<Vec<String>> {
        let mut reader = self.database.reader().await?.without_timeout();
        let mut traces = Vec::new();
        for id in ids {
            let [first, last] = ['/', '0'].map(|next| format!("{id}{next}"));
            let sql = Sql::new(
                "SELECT trace_id FROM traces WHERE trace_id = $1 UNION SELECT trace_id FROM traces WHERE session = $1
                 UNION SELECT trace_id FROM traces WHERE trace_id > $2 AND trace_id < $3",
            );
            let sql = sql.bind(id.as_bytes()).bind(first.as_bytes()).bind(last.as_bytes());
            traces.extend(reader.rows::<(Vec<u8>,)>(sql).await?.into_iter().map(|(id,)| text(id)));
        }
        Ok(traces)
    }

    /// Finds the sessions that these traces are turns of.
    pub(crate) async fn sessions_of(&self, traces: &BTreeSet<String>) -> Result<Vec<String>> {
        let mut reader = self.database.reader().await?.without_timeout();
        let mut sessions = Vec::new();
        for run in Vec::from_iter(traces).chunks(MOST_KEYS) {
            let sql = Sql::new("SELECT session FROM traces WHERE session IS NOT NULL AND trace_id");
            let rows: Vec<(Vec<u8>,)> = reader.rows(sql.among(run, |id| id.as_bytes())).await?;
            sessions.extend(rows.into_iter().map(|(session,)| text(session)));
        }
        Ok(sessions)
    }

    /// Deletes the chosen traces and sessions, with their spans and tasks. Returns how many spans
    /// that was.
    pub(crate) async fn forget(&self, selector: Selector) -> Result<u64> {
        let Selector { mut traces, sessions } = selector;
        let mut spans = 0;
        traces.extend(self.traces_of(sessions.iter()).await?);
        let sessions = Vec::from_iter(sessions);
        for run in Vec::from_iter(traces).chunks(MOST_KEYS) {
            let mut writer = self.database.writer().await?.without_timeout();
            let sql = |text| Sql::new(text).among(run, |id| id.as_bytes());
            spans += writer
                .rows::<(i64,)>(sql("DELETE FROM spans WHERE trace_id").then(" RETURNING bytes"))
                .await?
                .len();
            writer.run(sql("DELETE FROM traces WHERE trace_id")).await?;
            writer.run(sql("DELETE FROM due_tasks WHERE kind <> 'session' AND key")).await?;
        }
        for run in sessions.chunks(MOST_KEYS) {
            let sql = Sql::new("DELETE FROM due_tasks WHERE kind = 'session' AND key")
                .among(run, |it| it.as_bytes());
            self.database.writer().await?.run(sql).await?;
        }
        Ok(spans as u64)
    }
}
