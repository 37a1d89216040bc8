//! The command's side of a forgetting: it tells the fleet which jobs to drop, and waits for every
//! process to follow.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use juror_base::model::Vitals;

use super::{Forgettings, Marks, Record};
use crate::{
    Database, Result, ResultQuery, StoreError,
    db::{session::Session, sql::Sql},
    members,
    results::records::parse,
};

/// A forgetting whose command was killed stays open for this long.
const LEASE: Duration = Duration::from_secs(15);
/// How long a record is kept for jobs that were on their way to the broker, and for processes that
/// were out of the store's reach.
const KEPT_FOR: Duration = Duration::from_secs(3600);
/// How long the record of a command that failed is kept. The next run needs it, since the rows that
/// tied a trace to its session are gone.
const KEPT_INCOMPLETE_FOR: Duration = Duration::from_secs(7 * 86_400);
/// How long a running process may take to follow. This outlasts a member's lease, so a process that
/// has died is not reported.
const FOLLOW_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// An open forgetting, as the command that opened it holds it.
pub(crate) struct Announcement {
    database: Database,
    id: i64,
    revision: i64,
    record: Record,
    /// Whether this continues an earlier run of the same command, which failed.
    pub(crate) is_resumed: bool,
    /// The names of the processes that did not follow in time.
    pub(crate) laggards: Vec<String>,
}

impl Forgettings {
    /// Opens a forgetting, after waiting until no other is open. Two at once would miss messages,
    /// since each sweep hides those that it is reading from the other. `asked` is what the user
    /// named, and `queries` is all that this stands for.
    pub(crate) async fn announce(
        &self,
        asked: &[ResultQuery],
        queries: &[ResultQuery],
    ) -> Result<Announcement> {
        self.expire().await?;
        loop {
            if let Some(announcement) = self.try_to_announce(asked, queries).await? {
                return Ok(announcement);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Opens a forgetting, or returns `None` if another is open.
    async fn try_to_announce(
        &self,
        asked: &[ResultQuery],
        queries: &[ResultQuery],
    ) -> Result<Option<Announcement>> {
        let key = self.key.get().copied();
        let mut locked = self.database.locked().await?;
        let now = locked.now().await?;
        let open = Sql::new("SELECT id FROM forgettings").with(" WHERE open_until > ", now);
        if locked.row::<(i64,)>(open).await?.is_some() {
            return locked.commit().await.map(|()| None);
        }

        // Take up an earlier run of the same command, if one failed.
        let incomplete = Sql::new("SELECT id, record FROM forgettings WHERE NOT is_complete");
        let mut earlier = None;
        for (id, json) in locked.rows::<(i64, String)>(incomplete).await? {
            let record: Record = serde_json::from_str(&json)?;
            if record.asked.unlocked(key).is_some_and(|earlier| earlier.are_exactly(asked))
                && let Some(marks) = record.marks.unlocked(key)
            {
                earlier = Some((id, marks));
            }
        }
        let is_resumed = earlier.is_some();
        let (id, mut marks) = earlier.unwrap_or_else(|| (fastrand::i64(..), Marks::new(key)));
        marks.add(queries);

        // Store the record under a new revision, which is how the fleet notices it.
        let mut own = Marks::new(key);
        own.add(asked);
        let record = Record { asked: own, marks, until: Timestamp::now() };
        let revision = next_revision(&mut locked, now).await?;
        locked.run(Sql::new("DELETE FROM forgettings").with(" WHERE id = ", id)).await?;
        let sql = Sql::new(
            "INSERT INTO forgettings (id, revision, open_until, expires_at, is_complete, dropped_jobs, record)
             VALUES ($1, $2, $3, $4, FALSE, 0, $5)",
        );
        let sql = sql.bind(id).bind(revision).bind(now + LEASE).bind(now + KEPT_INCOMPLETE_FOR);
        locked.run(sql.bind(serde_json::to_string(&record)?)).await?;
        locked.commit().await?;
        let database = self.database.clone();
        Ok(Some(Announcement { database, id, revision, record, is_resumed, laggards: Vec::new() }))
    }

    /// Counts the running processes that may take jobs.
    pub async fn members(&self) -> Result<u32> {
        let mut reader = self.database.reader().await?;
        let sql = Sql::new("SELECT COUNT(*) FROM members")
            .with(" WHERE seen_at > ", reader.now().await? - members::LEASE);
        Ok(reader.row::<(i64,)>(sql).await?.map_or(0, |row| row.0 as u32))
    }
}

impl Announcement {
    pub(crate) fn marks(&self) -> &Marks {
        &self.record.marks
    }

    /// Renews the announcement's lease for as long as the future is polled. The future ends only if
    /// the lease has expired.
    pub(crate) fn keep_open(&self) -> impl Future<Output = StoreError> + use<> {
        let database = self.database.clone();
        let id = self.id;
        async move {
            loop {
                tokio::time::sleep(LEASE / 5).await;
                match renew(&database, id).await {
                    Ok(true) => {}
                    Ok(false) => return lease_expired(),
                    Err(error) => tracing::warn!("workers may stop following `forget`: {error}"),
                }
            }
        }
    }

    /// Adds more jobs to forget, and waits for the fleet to follow if any are new. It also moves
    /// the record's time to now, since a job that was being assembled until now may still quote
    /// what has been deleted.
    pub(crate) async fn widen(&mut self, queries: &[ResultQuery]) -> Result<()> {
        self.record.until = Timestamp::now();
        if !self.record.marks.add(queries) {
            return Ok(());
        }
        self.revise(Sql::new("UPDATE forgettings SET ")).await?;
        self.wait_for_members().await
    }

    /// Ends the forgetting, and waits until the fleet takes these jobs again. Returns how many jobs
    /// workers have dropped. The record of a complete run is deleted at once if no queue or process
    /// can still hold such a job.
    pub(crate) async fn close(&mut self, is_complete: bool, had_queues: bool) -> Result<u64> {
        let kept_for = if is_complete { KEPT_FOR } else { KEPT_INCOMPLETE_FOR };
        let now = self.database.reader().await?.now().await?;
        let sql = Sql::new("UPDATE forgettings SET open_until = 0")
            .with(", is_complete = ", is_complete)
            .with(", expires_at = ", now + kept_for);
        self.revise(sql.then(", ")).await?;
        self.wait_for_members().await?;

        let mut writer = self.database.writer().await?;
        let own = |verb| Sql::new(verb).with(" FROM forgettings WHERE id = ", self.id);
        let dropped = writer.row::<(i64,)>(own("SELECT dropped_jobs")).await?;
        if is_complete && !had_queues {
            writer.run(own("DELETE").then(" AND NOT EXISTS (SELECT 1 FROM members)")).await?;
        }
        Ok(dropped.map_or(0, |row| row.0 as u64))
    }

    /// Waits until every member that is alive has acted on the latest revision.
    pub(crate) async fn wait_for_members(&mut self) -> Result<()> {
        let started = Instant::now();
        while self.laggards.is_empty() {
            let mut reader = self.database.reader().await?;
            let sql = Sql::new("SELECT vitals FROM members")
                .with(" WHERE followed < ", self.revision)
                .with(" AND seen_at > ", reader.now().await? - members::LEASE);
            let behind: Vec<(Option<String>,)> = reader.rows(sql).await?;
            drop(reader);
            if behind.is_empty() {
                break;
            }
            if started.elapsed() >= FOLLOW_TIMEOUT {
                for (vitals,) in behind {
                    let name = parse::<Vitals>(vitals)?.map(|it| format!("the worker {}", it.name));
                    self.laggards.push(name.unwrap_or_else(|| "a process that scores".to_owned()));
                }
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Stores the record under a new revision. `update` is the start of the statement.
    async fn revise(&mut self, update: Sql<'_>) -> Result<()> {
        let mut locked = self.database.locked().await?;
        let now = locked.now().await?;
        self.revision = next_revision(&mut locked, now).await?;
        let sql = update
            .with("revision = ", self.revision)
            .with(", record = ", serde_json::to_string(&self.record)?)
            .with(" WHERE id = ", self.id)
            .with(" AND open_until > ", now);
        let was_open = locked.row::<(i64,)>(sql.then(" RETURNING id")).await?.is_some();
        locked.commit().await?;
        if was_open { Ok(()) } else { Err(lease_expired()) }
    }
}

/// Chooses the next revision. It is at least the time in milliseconds, so that revisions still grow
/// after all rows have expired.
async fn next_revision(locked: &mut Session, now: Timestamp) -> Result<i64> {
    let latest = locked.row::<(Option<i64>,)>(Sql::new("SELECT MAX(revision) FROM forgettings"));
    let latest = latest.await?.and_then(|row| row.0).unwrap_or(0);
    Ok(now.as_millisecond().max(latest + 1))
}

/// Extends a forgetting's lease. Returns false if it had expired already.
async fn renew(database: &Database, id: i64) -> Result<bool> {
    let mut writer = database.writer().await?;
    let now = writer.now().await?;
    let sql = Sql::new("UPDATE forgettings SET")
        .with(" open_until = ", now + LEASE)
        .with(" WHERE id = ", id)
        .with(" AND open_until > ", now);
    Ok(writer.row::<(i64,)>(sql.then(" RETURNING id")).await?.is_some())
}

fn lease_expired() -> StoreError {
    StoreError::new("`forget` was held up for so long that workers went on; run it again")
}
