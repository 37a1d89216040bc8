//! The index of results: a narrow table beside them, which queries can scan without reading JSON.
//!
//! A new result is indexed as it is saved. A trigger notes each update and deletion in
//! `index_changes`, and a migration notes older results in `index_backlog`. Whoever reads the index
//! first works through both.

pub(crate) mod entry;
#[cfg(test)]
mod tests;
pub(crate) mod unindexed;

use std::time::Instant;

use self::entry::Entry;
use super::{loose_verdicts, sizes};
use crate::{
    Cursor, Database, Result,
    db::{
        session::Session,
        sql::{MOST_KEYS, Sql, runs},
    },
    samples::{self, WHOLE_JOB},
};

/// The most results that are indexed in one transaction.
const STEP: i64 = 2048;

/// A result's `seq`, job id, JSON, verdicts and job.
type ResultRow = (i64, Vec<u8>, String, Option<Vec<u8>>, Option<String>);

/// Keeps the index up to date, and answers the queries that need nothing else.
#[derive(Clone)]
pub struct Index(pub(crate) Database);

/// What to do while another process works on the index.
#[derive(Clone, Copy, PartialEq)]
enum WhenBusy {
    Wait,
    Leave,
}

/// What the index has yet to take in.
struct Pending {
    /// About how many results of an earlier release are left, unless that work is all done.
    backlog: Option<i64>,
    /// The id of the latest note in `index_changes`.
    last_change: Option<i64>,
    /// The id of the latest note in `released_samples`.
    last_release: Option<i64>,
}

/// How one transaction's work on the index ended.
#[derive(Debug, PartialEq)]
enum Step {
    More,
    Last,
    /// Another process is working on the index, so nothing was done.
    Busy,
}

impl Index {
    /// Brings the index up to date. The first time after an upgrade, that may take a while.
    pub(crate) async fn catch_up(&self) -> Result<()> {
        self.catch_up_with(WhenBusy::Wait).await.map(drop)
    }

    /// Brings the index up to date, unless another process is doing so. Returns whether it is up to
    /// date now.
    pub async fn try_catch_up(&self) -> Result<bool> {
        self.catch_up_with(WhenBusy::Leave).await
    }

    /// Brings the index up to date for a reader. A database user who may not write gets the index
    /// as it is, with a warning, unless it still lacks the backlog.
    pub(crate) async fn catch_up_to_read(&self) -> Result<()> {
        match self.catch_up().await {
            Err(error) if error.is_refusal && self.pending().await?.backlog.is_none() => {
                tracing::warn!("the latest changes to results may be missing: {error}");
                Ok(())
            }
            done => done,
        }
    }

    /// Applies the notes of updates and deletions, and leaves the backlog alone. Call it after
    /// deleting results or labels, since their samples' text goes only here.
    pub(crate) async fn apply_changes(&self) -> Result<()> {
        self.apply_notes(&self.pending().await?, WhenBusy::Wait).await.map(drop)
    }

    /// Works through each kind of note that is `pending`, and returns whether all are done.
    async fn apply_notes(&self, pending: &Pending, when_busy: WhenBusy) -> Result<bool> {
        Ok((pending.last_change.is_none() || self.repeat(index_changes, when_busy).await?)
            && (pending.last_release.is_none()
                || self.repeat(samples::released::delete_unused, when_busy).await?))
    }

    async fn pending(&self) -> Result<Pending> {
        let sql = Sql::new(
            "SELECT (SELECT last - done FROM index_backlog), (SELECT MAX(id) FROM index_changes),
                (SELECT MAX(id) FROM released_samples)",
        );
        let (backlog, last_change, last_release) =
            self.0.reader().await?.row(sql).await?.unwrap_or_default();
        Ok(Pending { backlog, last_change, last_release })
    }

    /// Works through the backlog, and then the changes. Returns whether both are done.
    async fn catch_up_with(&self, when_busy: WhenBusy) -> Result<bool> {
        let mut pending = self.pending().await?;
        if let Some(results) = pending.backlog {
            if results > 16 * STEP {
                tracing::info!(
                    results,
                    "indexing what an earlier release stored; this is done once"
                );
            }
            if !self.repeat(index_backlog, when_busy).await? {
                return Ok(false);
            }
            samples::upgrade::share_labelled_jobs(&self.0).await?;
            loose_verdicts::find_all(&self.0).await?;
            self.0.writer().await?.run(Sql::new("DELETE FROM index_backlog")).await?;
            pending = self.pending().await?;
        }
        self.apply_notes(&pending, when_busy).await
    }

    /// Runs `work` until it has no more to do, and returns false if it gave way to another process.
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

    /// Runs `work` in one transaction, which `work` commits. It returns whether there is more to
    /// do. Only one process does this at a time, so that none overwrites a newer row with an older
    /// one.
    async fn step<F>(&self, work: impl FnOnce(Session) -> F, when_busy: WhenBusy) -> Result<Step>
    where
        F: Future<Output = Result<bool>>,
    {
        let mut transaction = self.0.transaction().await?.without_timeout();
        let began = Instant::now();
        let is_sqlite = transaction.is_sqlite();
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

/// Takes PostgreSQL's lock on the index, whose key is "jurori" in ASCII, and returns whether it got
/// it. Statements are planned afresh, since a plan from when the tables were empty would scan them.
async fn lock(transaction: &mut Session, when_busy: WhenBusy) -> Result<bool> {
    transaction.run(Sql::new("SET LOCAL plan_cache_mode = force_custom_plan")).await?;
    let sql = Sql::new(match when_busy {
        WhenBusy::Wait => "SELECT TRUE FROM pg_advisory_xact_lock(117052546183785)",
        WhenBusy::Leave => "SELECT pg_try_advisory_xact_lock(117052546183785)",
    });
    Ok(transaction.row(sql).await? == Some((true,)))
}

/// Indexes the next results of the backlog, and stores each of their samples once. Returns whether
/// more are left. It takes only a few megabytes, so that large samples cannot make it long.
async fn index_backlog(mut transaction: Session) -> Result<bool> {
    let sql = Sql::new("SELECT done, last FROM index_backlog");
    let (done, last) = transaction.row(sql).await?.unwrap_or((0_i64, 0_i64));
    let sql = Sql::new("SELECT seq FROM results")
        .with(" WHERE seq > ", done)
        .with(" AND seq <= ", last)
        .with(" ORDER BY seq LIMIT ", STEP);
    let rows: Vec<(i64,)> = transaction.rows(sql).await?;
    let next = Vec::from_iter(rows.into_iter().map(|(seq,)| Cursor(seq)));
    let pages = sizes::pages(&mut transaction, &next, true).await?;
    let seqs = pages.first().map(sizes::Page::seqs).unwrap_or_default();
    let reached = seqs.last().copied().or(next.last().map(|cursor| cursor.0)).unwrap_or(last);
    samples::upgrade::share_whole_jobs(&mut transaction, &seqs).await?;
    insert(&mut transaction, &seqs).await?;
    transaction.run(Sql::new("UPDATE index_backlog").with(" SET done = ", reached)).await?;
    transaction.commit().await.map(|()| reached < last)
}

/// Applies the oldest notes of changes, and returns whether more may be left. A result that changes
/// again meanwhile gets a new note, so no change is missed.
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

    // Index each result afresh. One that has been deleted only loses its row.
    seqs.sort_unstable();
    seqs.dedup();
    entry::remove(&mut transaction, &seqs).await?;
    let verdicts = insert(&mut transaction, &seqs).await?;

    // The verdicts that the old results named are loose, unless the new ones name them too.
    let named_before = notes.iter().flat_map(|note| loose_verdicts::hashes(&note.2));
    loose_verdicts::add(&mut transaction, named_before.collect()).await?;
    let named = verdicts.iter().flat_map(loose_verdicts::hashes);
    loose_verdicts::remove(&mut transaction, named.collect()).await?;
    transaction.commit().await.map(|()| ids.len() as i64 == STEP)
}

/// Indexes those of these results that exist, and returns the `verdicts` of each.
async fn insert(transaction: &mut Session, seqs: &[i64]) -> Result<Vec<Option<Vec<u8>>>> {
    let cursors = Vec::from_iter(seqs.iter().copied().map(Cursor));
    let mut all_verdicts = Vec::new();
    for page in sizes::pages(transaction, &cursors, true).await? {
        let mut entries = Vec::new();
        for run in page.results.chunks(MOST_KEYS) {
            let sql = Sql::new("SELECT seq, job_id, result, verdicts, (SELECT ")
                .then(WHOLE_JOB)
                .then(" FROM samples WHERE result_seq = seq) FROM results WHERE seq")
                .among(run, |cursor| cursor.0)
                .then(" ORDER BY seq");
            for (seq, job_id, result, verdicts, job) in transaction.rows::<ResultRow>(sql).await? {
                entries.push((seq, Entry::parse(job_id, &result, job.as_deref())));
                all_verdicts.push(verdicts);
            }
        }
        let entries: Vec<_> = entries.iter().map(|(seq, entry)| (*seq, entry)).collect();
        entry::insert(transaction, &entries).await?;
    }
    Ok(all_verdicts)
}
