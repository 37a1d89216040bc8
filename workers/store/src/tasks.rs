//! Work that falls due at a set time, such as closing an idle trace or polling a batch.
//!
//! Any process may lease a task that is due. A lease only moves the task's due time forward, so if
//! its holder dies, the task falls due again and another process takes it.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Database, Result,
    session::{Session, time},
    sql::{Sql, runs},
};

/// How long a lease lasts unless it is renewed.
pub const LEASE: Duration = Duration::from_secs(15);

/// The table `due_tasks`.
#[derive(Clone)]
pub struct Tasks(pub(super) Database);

/// One row of `due_tasks`. All three fields together identify it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Task {
    /// The id of what the task is about, such as a trace or a batch.
    pub key: String,
    pub kind: String,
    /// The time from when the task was last scheduled until it is due.
    pub wait: Duration,
}

/// Tasks that this process has taken, and that no other process takes until the lease runs out.
pub struct Lease {
    id: i64,
    pub tasks: Vec<Task>,
}

/// How many tasks of one kind there are, whether or not they are due.
pub struct Backlog {
    pub kind: String,
    pub count: u64,
    /// How long ago the earliest task fell due, or zero if none has.
    pub overdue: Duration,
}

/// Closes a subquery so that it skips locked rows. A statement that changes several tasks then
/// never waits for a row, and so cannot deadlock with [`schedule`].
fn skipping_locked<'a>(sql: Sql<'a>, session: &Session) -> Sql<'a> {
    sql.then(if session.is_sqlite() { ")" } else { " FOR UPDATE SKIP LOCKED)" })
}

/// Makes each task due after its wait, counted from `now`, and ends any lease on it. If
/// `longest_wait` gives a time for a task, scheduling it again and again delays it by no more than
/// that in all. `tasks` must be sorted and distinct, so that two callers lock rows in one order.
pub(super) async fn schedule(
    session: &mut Session,
    tasks: &[Task],
    longest_wait: fn(&Task) -> Option<Duration>,
    now: Timestamp,
) -> Result<()> {
    const AGAIN: &str = " ON CONFLICT (key, kind, wait) DO UPDATE SET lease = NULL,
        latest_at = COALESCE(due_tasks.latest_at, excluded.latest_at),
        due_at = CASE WHEN due_tasks.latest_at < excluded.due_at THEN due_tasks.latest_at
                      ELSE excluded.due_at END";
    for run in runs(tasks) {
        let rows = run.iter().map(|task @ Task { key, kind, wait }| {
            [
                key.as_bytes().into(),
                kind.into(),
                (wait.as_millis() as u64).into(),
                (now + *wait).into(),
                longest_wait(task).map(|longest| (now + longest).as_millisecond()).into(),
            ]
        });
        let sql = Sql::new("INSERT INTO due_tasks (key, kind, wait, due_at, latest_at)");
        session.run(sql.values(rows).then(AGAIN)).await?;
    }
    Ok(())
}

impl Tasks {
    /// Leases up to `most` of the due tasks of these kinds, the earliest first.
    pub async fn take(&self, kinds: &[&str], most: usize) -> Result<Lease> {
        let mut lease = Lease { id: fastrand::i64(..), tasks: Vec::new() };
        let mut reader = self.0.reader().await?;
        let now = reader.now().await?;
        let due = |sql: Sql<'static>| {
            sql.with(" FROM due_tasks WHERE due_at <= ", now)
                .then(" AND kind IN")
                .list(kinds.iter().map(|kind| kind.to_string()))
        };
        // Usually nothing is due, and a read is much cheaper than a write.
        if reader.row::<(String,)>(due(Sql::new("SELECT kind")).then(" LIMIT 1")).await?.is_none() {
            return Ok(lease);
        }
        drop(reader);
        let mut writer = self.0.writer().await?;
        let sql = Sql::new("UPDATE due_tasks SET latest_at = NULL,")
            .with(" lease = ", lease.id)
            .with(", due_at = ", now + LEASE);
        let sql = due(sql.then(" WHERE (key, kind, wait) IN (SELECT key, kind, wait"))
            .with(" ORDER BY due_at LIMIT ", most as u64);
        let sql = skipping_locked(sql, &writer).then(" RETURNING key, kind, wait");
        let task = |(key, kind, wait): (Vec<u8>, String, i64)| Task {
            key: String::from_utf8_lossy(&key).into_owned(),
            kind,
            wait: Duration::from_millis(wait as u64),
        };
        lease.tasks = writer.rows(sql).await?.into_iter().map(task).collect();
        Ok(lease)
    }

    /// Runs `work`, and renews `lease` for as long as that takes. A renewal that fails does not
    /// stop the work, since the next renewal may still come in time.
    pub async fn renewing<T>(&self, lease: &Lease, work: impl Future<Output = T>) -> T {
        let renewals = async {
            loop {
                tokio::time::sleep(LEASE / 3).await;
                if let Err(error) = self.extend(lease, LEASE).await {
                    tracing::warn!("a lease was not renewed: {error}");
                }
            }
        };
        tokio::select! { done = work => done, never = renewals => never }
    }

    /// Makes the leased tasks due again `by` from now. Until then no other process takes them.
    pub async fn extend(&self, lease: &Lease, by: Duration) -> Result<()> {
        let mut writer = self.0.writer().await?;
        let sql = Sql::new("UPDATE due_tasks SET").with(" due_at = ", writer.now().await? + by);
        let sql = leased(sql, lease, &writer);
        writer.run(sql).await
    }

    /// Deletes the leased tasks. A task that was scheduled again after it was taken has left the
    /// lease, and so stays.
    pub async fn finish(&self, lease: Lease) -> Result<()> {
        let mut writer = self.0.writer().await?;
        let sql = leased(Sql::new("DELETE FROM due_tasks"), &lease, &writer);
        writer.run(sql).await
    }

    /// Counts the tasks of each kind.
    pub async fn backlog(&self) -> Result<Vec<Backlog>> {
        let mut reader = self.0.reader().await?;
        let now = reader.now().await?.as_millisecond();
        let rows = reader
            .rows(Sql::new("SELECT kind, COUNT(*), MIN(due_at) FROM due_tasks GROUP BY kind"))
            .await?;
        let backlog = |(kind, count, first): (String, i64, i64)| Backlog {
            kind,
            count: count as u64,
            overdue: Duration::from_millis((now - first).max(0) as u64),
        };
        Ok(rows.into_iter().map(backlog).collect())
    }

    /// Returns when the last task with this key falls due, or `None` if no task has the key.
    pub async fn due_at(&self, key: &str) -> Result<Option<Timestamp>> {
        let sql = Sql::new("SELECT MAX(due_at) FROM due_tasks WHERE key = $1").bind(key.as_bytes());
        let row = self.0.reader().await?.row::<(Option<i64>,)>(sql).await?;
        row.and_then(|row| row.0).map(time).transpose()
    }
}

/// Limits a statement to the rows that are still under `lease`.
fn leased<'a>(sql: Sql<'a>, lease: &Lease, session: &Session) -> Sql<'a> {
    let own = " WHERE (key, kind, wait) IN (SELECT key, kind, wait FROM due_tasks WHERE lease = ";
    skipping_locked(sql.with(own, lease.id), session)
}
