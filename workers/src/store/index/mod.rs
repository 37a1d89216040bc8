//! The index of results. A new result is indexed as it is saved. Anything else that happens to one
//! is noted by a trigger, and whoever reads the index first applies those notes.

pub(super) mod entry;
#[cfg(test)]
mod tests;

use std::time::Instant;

use self::entry::Entry;
use super::{
    Database, Result, loose_verdicts,
    session::Session,
    sql::{Sql, runs},
};

/// Results in one transaction.
const STEP: i64 = 2048;

type ResultRow = (i64, Vec<u8>, String, Option<Vec<u8>>);

#[derive(Clone)]
pub struct Index(pub(super) Database);

/// What to do while another process works on the index.
#[derive(Clone, Copy, PartialEq)]
enum WhenBusy {
    Wait,
    Leave,
}

#[derive(Debug, PartialEq)]
enum Step {
    More,
    Last,
    Busy,
}

impl Index {
    /// Brings the index up to date. After an upgrade that takes a while, once.
    pub(super) async fn catch_up(&self) -> Result<()> {
        self.work(WhenBusy::Wait).await.map(drop)
    }

    /// The same, unless another process is at it. Says whether the index is up to date.
    pub async fn try_catch_up(&self) -> Result<bool> {
        self.work(WhenBusy::Leave).await
    }

    /// A user who may only read gets the index as it is, if that lacks only the latest changes.
    pub(super) async fn catch_up_to_read(&self) -> Result<()> {
        match self.catch_up().await {
            Err(error) if error.is_refusal && self.pending().await?.0.is_none() => {
                tracing::warn!("the latest changes to results may be missing: {error}");
                Ok(())
            }
            done => done,
        }
    }

    pub(super) async fn apply_changes(&self) -> Result<()> {
        self.repeat(index_changes, WhenBusy::Wait).await.map(drop)
    }

    /// How many results the backlog has left, and the last note of a change.
    async fn pending(&self) -> Result<(Option<i64>, Option<i64>)> {
        let sql = Sql::new(
            "SELECT (SELECT last - done FROM index_backlog), (SELECT MAX(id) FROM index_changes)",
        );
        Ok(self.0.reader().await?.row(sql).await?.unwrap_or_default())
    }

    async fn work(&self, when_busy: WhenBusy) -> Result<bool> {
        let (backlog, changes) = self.pending().await?;
        if let Some(results) = backlog {
            if results > 16 * STEP {
                tracing::info!(
                    results,
                    "indexing what an earlier release stored; this is done once"
                );
            }
            if !self.repeat(index_backlog, when_busy).await? {
                return Ok(false);
            }
            loose_verdicts::find_all(&self.0).await?;
            self.0.writer().await?.run(Sql::new("DELETE FROM index_backlog")).await?;
        }
        Ok(backlog.or(changes).is_none() || self.repeat(index_changes, when_busy).await?)
    }

    /// Says whether the work is done.
    async fn repeat<F>(&self, work: impl Fn(Session) -> F, when_busy: WhenBusy) -> Result<bool>
    where
        F: Future<Output = Result<bool>>,
    {
        loop {
            match self.step(&work, when_busy).await? {
                Step::More => {}
                ended => return Ok(ended == Step::Last),
            }
        }
    }

    /// One process at a time, so that none writes what another has since seen changed.
    /// `work` says whether there is more.
    async fn step<F>(&self, work: impl FnOnce(Session) -> F, when_busy: WhenBusy) -> Result<Step>
    where
        F: Future<Output = Result<bool>>,
    {
        let mut transaction = self.0.transaction().await?.patient();
        let (began, is_sqlite) = (Instant::now(), transaction.is_sqlite());
        if !is_sqlite && !lock(&mut transaction, when_busy).await? {
            return transaction.commit().await.map(|()| Step::Busy);
        }
        if !work(transaction).await? {
            return Ok(Step::Last);
        }
        // SQLite's lock has no queue, so other processes get it only if it is free for a while.
        if is_sqlite {
            tokio::time::sleep(began.elapsed() / 2).await;
        }
        Ok(Step::More)
    }
}

/// The key is "jurori" in ASCII. A plan that was kept from when the tables were empty would scan them.
async fn lock(transaction: &mut Session, when_busy: WhenBusy) -> Result<bool> {
    transaction.run(Sql::new("SET LOCAL plan_cache_mode = force_custom_plan")).await?;
    let sql = Sql::new(match when_busy {
        WhenBusy::Wait => "SELECT TRUE FROM pg_advisory_xact_lock(117052546183785)",
        WhenBusy::Leave => "SELECT pg_try_advisory_xact_lock(117052546183785)",
    });
    Ok(transaction.row(sql).await? == Some((true,)))
}

async fn index_backlog(mut transaction: Session) -> Result<bool> {
    let sql = Sql::new("SELECT done, last FROM index_backlog");
    let (done, last) = transaction.row(sql).await?.unwrap_or((0_i64, 0_i64));
    let sql = Sql::new("SELECT seq, job_id, result, verdicts FROM results")
        .with(" WHERE seq > ", done)
        .with(" AND seq <= ", last)
        .with(" ORDER BY seq LIMIT ", STEP);
    let rows: Vec<ResultRow> = transaction.rows(sql).await?;
    let reached = rows.last().map_or(last, |row| row.0);
    insert(&mut transaction, &rows).await?;
    transaction.run(Sql::new("UPDATE index_backlog").with(" SET done = ", reached)).await?;
    transaction.commit().await.map(|()| reached < last)
}

/// A result that changes again meanwhile has a new note.
async fn index_changes(mut transaction: Session) -> Result<bool> {
    let sql =
        Sql::new("SELECT id, seq, verdicts FROM index_changes").with(" ORDER BY id LIMIT ", STEP);
    let notes: Vec<(i64, i64, Option<Vec<u8>>)> = transaction.rows(sql).await?;
    let (ids, mut seqs): (Vec<_>, Vec<_>) = notes.iter().map(|note| (note.0, note.1)).unzip();
    for run in runs(&ids) {
        transaction
            .run(Sql::new("DELETE FROM index_changes WHERE id IN").list(run.iter().copied()))
            .await?;
    }
    seqs.sort_unstable();
    seqs.dedup();
    entry::remove(&mut transaction, &seqs).await?;
    let mut rows = Vec::<ResultRow>::new();
    for run in runs(&seqs) {
        let sql = Sql::new("SELECT seq, job_id, result, verdicts FROM results WHERE seq IN");
        rows.extend(transaction.rows(sql.list(run.iter().copied())).await?);
    }
    insert(&mut transaction, &rows).await?;
    let named_before = notes.iter().flat_map(|note| loose_verdicts::hashes(&note.2));
    loose_verdicts::add(&mut transaction, named_before.collect()).await?;
    let named = rows.iter().flat_map(|row| loose_verdicts::hashes(&row.3));
    loose_verdicts::remove(&mut transaction, named.collect()).await?;
    transaction.commit().await.map(|()| ids.len() as i64 == STEP)
}

async fn insert(transaction: &mut Session, rows: &[ResultRow]) -> Result<()> {
    let entries: Vec<_> = rows
        .iter()
        .map(|(seq, job_id, result, _)| (*seq, Entry::parse(job_id.clone(), result)))
        .collect();
    let entries: Vec<_> = entries.iter().map(|(seq, entry)| (*seq, entry)).collect();
    entry::insert(transaction, &entries).await
}
