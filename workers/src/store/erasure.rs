//! Deletes results with their samples and cached verdicts. The ledger is not touched.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;
use serde::Deserialize;

use super::{
    Author, Database, Result, audit,
    session::Session,
    sql::{Sql, runs},
};

const PAGE: usize = 512;
const HASH_BYTES: usize = 32;

#[derive(Clone)]
pub struct Erasure(Database);

#[derive(serde::Serialize)]
pub struct Forgotten {
    #[serde(rename = "forgotten")]
    pub results: u64,
    pub verdicts_without_results: u64,
}

/// What erasing reads of a result. One that cannot be read must not hold up the others.
#[derive(Default, Deserialize)]
struct Outline {
    #[serde(default)]
    tags: BTreeMap<String, String>,
    finished_at: Option<Timestamp>,
}

impl Outline {
    fn of(result: &str) -> Self {
        serde_json::from_str(result).unwrap_or_default()
    }
}

impl Erasure {
    pub(super) fn new(database: Database) -> Self {
        Self(database)
    }

    /// Deletes what is older than `age`, and says how many results that was.
    pub async fn prune(&self, age: Duration) -> Result<u64> {
        let now = self.0.reader().await?.now().await?;
        let (now, cutoff, mut erased) = (now.as_millisecond(), (now - age).as_millisecond(), 0);
        loop {
            // Read before the results, which give a date to those of their verdicts that have none.
            let sql = Sql::new(
                "SELECT content_hash FROM verdicts WHERE made_at < $1 ORDER BY made_at LIMIT $2",
            );
            let due: Vec<(Vec<u8>,)> =
                self.0.reader().await?.rows(sql.bind(cutoff).bind(PAGE as i64)).await?;
            erased += self.prune_results(now, cutoff).await?;
            if !due.is_empty() {
                let mut transaction = self.0.transaction().await?.patient();
                delete_verdicts(&mut transaction, due.iter().map(|row| &row.0[..]), cutoff).await?;
                transaction.commit().await?;
            }
            if due.len() < PAGE {
                return Ok(erased);
            }
        }
    }

    /// Each row that is due is deleted or given its true date, so none is met twice.
    async fn prune_results(&self, now: i64, cutoff: i64) -> Result<u64> {
        let mut erased = 0;
        loop {
            let sql = Sql::new(
                "SELECT seq, finished_at, result, verdicts FROM results
                 WHERE finished_at < $1 ORDER BY finished_at LIMIT $2",
            );
            let due: Vec<(i64, i64, String, Option<Vec<u8>>)> =
                self.0.reader().await?.rows(sql.bind(cutoff).bind(PAGE as i64)).await?;
            let (mut old, mut young, mut young_verdicts) = (Vec::new(), Vec::new(), Vec::new());
            for (seq, dated, result, verdicts) in &due {
                let own = Outline::of(result).finished_at.map(Timestamp::as_millisecond);
                match own.unwrap_or(if *dated == 0 { now } else { *dated }) {
                    finished_at if finished_at < cutoff => old.push(*seq),
                    finished_at => {
                        young.push([*seq, finished_at]);
                        young_verdicts.extend(hashes(verdicts));
                    }
                }
            }
            erased += self.erase(&old, cutoff).await?;
            self.date(&young, young_verdicts, now).await?;
            if due.len() < PAGE {
                return Ok(erased);
            }
        }
    }

    /// Gives each `[seq, finished_at]` its time, and the verdicts that have none the time `now`.
    async fn date(&self, results: &[[i64; 2]], mut verdicts: Vec<&[u8]>, now: i64) -> Result<()> {
        if results.is_empty() {
            return Ok(());
        }
        verdicts.sort_unstable();
        let mut transaction = self.0.transaction().await?.patient();
        for run in runs(&verdicts) {
            let sql =
                Sql::new("UPDATE verdicts SET made_at = $1 WHERE made_at = 0 AND content_hash IN");
            transaction.run(sql.bind(now).list(run.iter().copied())).await?;
        }
        for run in runs(results) {
            let sql = Sql::new("WITH dates (dated_seq, moment) AS (")
                .values(run.iter().map(|row| row.map(Into::into)))
                .then(") UPDATE results SET finished_at = moment FROM dates WHERE seq = dated_seq");
            transaction.run(sql).await?;
        }
        transaction.commit().await
    }

    /// `matches` gets a job's id and tags. `what` goes to the audit trail, with the number of results.
    ///
    /// Verdicts that belong to no result all go too. They come from suites, examples and jobs that
    /// never ended, and nothing says whose text they quote.
    pub async fn forget(
        &self,
        matches: impl Fn(&str, &BTreeMap<String, String>) -> bool,
        what: &str,
        by: &Author,
    ) -> Result<Forgotten> {
        let mut unclaimed = HashSet::new();
        let mut verdicts = self.verdicts_after(&[]).await?;
        while let Some(last) = verdicts.last() {
            unclaimed.extend(verdicts.iter().map(|hash| start_of(hash)));
            verdicts = self.verdicts_after(last).await?;
        }
        let results = self.forget_results(matches, &mut unclaimed).await?;
        let verdicts_without_results = self.forget_verdicts(&unclaimed).await?;
        audit::commit(self.0.locked().await?, format!("forget {what} (results: {results})"), by)
            .await?;
        if let Database::Sqlite { .. } = self.0 {
            self.0.writer().await?.run(Sql::new("PRAGMA wal_checkpoint(TRUNCATE)")).await?;
        }
        Ok(Forgotten { results, verdicts_without_results })
    }

    /// Also takes each result's verdicts out of `unclaimed`.
    async fn forget_results(
        &self,
        matches: impl Fn(&str, &BTreeMap<String, String>) -> bool,
        unclaimed: &mut HashSet<u64>,
    ) -> Result<u64> {
        let (mut after, mut erased) = (0, 0);
        loop {
            let sql = Sql::new(
                "SELECT seq, job_id, result, verdicts FROM results
                 WHERE seq > $1 ORDER BY seq LIMIT $2",
            );
            let page: Vec<(i64, Vec<u8>, String, _)> =
                self.0.reader().await?.rows(sql.bind(after).bind(PAGE as i64)).await?;
            let Some(last) = page.last() else { return Ok(erased) };
            after = last.0;
            let mut matched = Vec::new();
            for (seq, job_id, result, verdicts) in &page {
                for hash in hashes(verdicts) {
                    unclaimed.remove(&start_of(hash));
                }
                if matches(&String::from_utf8_lossy(job_id), &Outline::of(result).tags) {
                    matched.push(*seq);
                }
            }
            erased += self.erase(&matched, i64::MAX).await?;
        }
    }

    async fn forget_verdicts(&self, unclaimed: &HashSet<u64>) -> Result<u64> {
        let (mut after, mut erased) = (Vec::new(), 0);
        while erased < unclaimed.len() {
            let mut page = self.verdicts_after(&after).await?;
            let Some(last) = page.last() else { break };
            after = last.clone();
            page.retain(|hash| unclaimed.contains(&start_of(hash)));
            if !page.is_empty() {
                let mut transaction = self.0.transaction().await?.patient();
                delete_verdicts(&mut transaction, page.iter().map(Vec::as_slice), i64::MAX).await?;
                transaction.commit().await?;
                erased += page.len();
            }
        }
        Ok(erased as u64)
    }

    /// A page of hashes, in order.
    async fn verdicts_after(&self, hash: &[u8]) -> Result<Vec<Vec<u8>>> {
        let sql = Sql::new(
            "SELECT content_hash FROM verdicts WHERE content_hash > $1
             ORDER BY content_hash LIMIT $2",
        );
        let rows: Vec<(Vec<u8>,)> =
            self.0.reader().await?.rows(sql.bind(hash).bind(8 * PAGE as i64)).await?;
        Ok(rows.into_iter().map(|row| row.0).collect())
    }

    /// Spares a result that has been written again since, and so is not from `before` any more.
    async fn erase(&self, seqs: &[i64], before: i64) -> Result<u64> {
        if seqs.is_empty() {
            return Ok(0);
        }
        let mut transaction = self.0.transaction().await?.patient();
        let mut erased = Vec::<(i64, Option<Vec<u8>>)>::new();
        for run in runs(seqs) {
            let sql = Sql::new("DELETE FROM results WHERE finished_at < $1 AND seq IN");
            let sql = sql.bind(before).list(run.iter().copied()).then(" RETURNING seq, verdicts");
            erased.extend(transaction.rows(sql).await?);
        }
        for run in runs(&erased) {
            let sql = Sql::new("DELETE FROM samples WHERE result_seq IN");
            transaction.run(sql.list(run.iter().map(|row| row.0))).await?;
        }
        let verdicts: Vec<_> = erased.iter().flat_map(|row| hashes(&row.1)).collect();
        delete_verdicts(&mut transaction, verdicts, i64::MAX).await?;
        transaction.commit().await.map(|()| erased.len() as u64)
    }
}

/// Those of `hashes` that were made before `before`.
async fn delete_verdicts(
    transaction: &mut Session,
    hashes: impl IntoIterator<Item = &[u8]>,
    before: i64,
) -> Result<()> {
    let mut hashes = Vec::from_iter(hashes);
    hashes.sort_unstable();
    for run in runs(&hashes) {
        let sql = Sql::new("DELETE FROM verdicts WHERE made_at < $1 AND content_hash IN");
        transaction.run(sql.bind(before).list(run.iter().copied())).await?;
    }
    Ok(())
}

fn hashes(verdicts: &Option<Vec<u8>>) -> impl Iterator<Item = &[u8]> {
    verdicts.as_deref().unwrap_or_default().chunks(HASH_BYTES)
}

/// Enough to tell verdicts apart, in a quarter of the memory.
fn start_of(hash: &[u8]) -> u64 {
    hash.first_chunk().map_or(0, |start| u64::from_be_bytes(*start))
}
