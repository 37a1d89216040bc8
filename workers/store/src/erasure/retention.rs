//! Deletes what is older than `retention_days`.

use std::time::Duration;

use jiff::Timestamp;

use super::{Erasure, Outline, PAGE, delete_verdicts};
use crate::{
    Cursor, Index, Result,
    db::sql::{MOST_KEYS, Sql, runs},
    results::loose_verdicts::hashes,
};

impl Erasure {
    /// Returns the time `age` ago, by the store's clock.
    pub async fn cutoff(&self, age: Duration) -> Result<Timestamp> {
        Ok(self.database.reader().await?.now().await? - age)
    }

    /// Deletes what is older than `age`, and returns how many results that was.
    pub async fn prune(&self, age: Duration) -> Result<u64> {
        // A failure to delete spans must not keep results past their time.
        let spans_expired = self.spans.expire(Some(age)).await;
        // A database user with no rights on the tables of batches has put nothing there.
        match self.batches.sweep(Some(age)).await {
            Ok(_) => {}
            Err(error) if error.is_refusal => tracing::debug!("no batches were pruned: {error}"),
            Err(error) => tracing::warn!("no batches were pruned: {error}"),
        }
        self.forgettings.expire().await?;
        crate::Feedback(self.database.clone()).prune(age).await?;
        // A process that was killed may have deleted results, and not yet their samples.
        Index(self.database.clone()).apply_changes().await?;
        let now = self.database.reader().await?.now().await?;
        let cutoff = (now - age).as_millisecond();
        let now = now.as_millisecond();
        let mut erased = 0;
        loop {
            // Verdicts of 0.1.0 have no date, and so look old. Pruning the results dates those that
            // young results name, and the deletion below checks each date again.
            let sql = Sql::new(
                "SELECT content_hash FROM verdicts WHERE made_at < $1 ORDER BY made_at LIMIT $2",
            );
            let due: Vec<(Vec<u8>,)> =
                self.database.reader().await?.rows(sql.bind(cutoff).bind(PAGE as i64)).await?;
            erased += self.prune_results(now, cutoff).await?;
            if !due.is_empty() {
                let mut transaction = self.database.transaction().await?.without_timeout();
                delete_verdicts(&mut transaction, due.iter().map(|row| &row.0[..]), cutoff).await?;
                transaction.commit().await?;
            }
            if due.len() < PAGE {
                return spans_expired.map(|()| erased);
            }
        }
    }

    /// Deletes the results that finished before `cutoff`, and returns how many. Each row that looks
    /// due is deleted or given its true date, so the loop never meets one twice.
    async fn prune_results(&self, now: i64, cutoff: i64) -> Result<u64> {
        let mut erased = 0;
        loop {
            let sql = Sql::new(
                "SELECT seq FROM results WHERE finished_at < $1 ORDER BY finished_at LIMIT $2",
            );
            let due: Vec<(i64,)> =
                self.database.reader().await?.rows(sql.bind(cutoff).bind(PAGE as i64)).await?;
            let due = Vec::from_iter(due.into_iter().map(|(seq,)| Cursor(seq)));
            for seqs in self.pages_of(&due).await? {
                erased += self.prune_page(&seqs, now, cutoff).await?;
            }
            if due.len() < PAGE {
                return Ok(erased);
            }
        }
    }

    /// Deletes those of these results that are really old, and returns how many. Rows of 0.1.0 have
    /// no date in their column, or a stale one, so the date in the JSON decides.
    async fn prune_page(&self, seqs: &[i64], now: i64, cutoff: i64) -> Result<u64> {
        let mut due = Vec::<(i64, i64, String, Option<Vec<u8>>)>::new();
        for run in seqs.chunks(MOST_KEYS) {
            let sql = Sql::new("SELECT seq, finished_at, result, verdicts FROM results WHERE seq");
            due.extend(self.database.reader().await?.rows(sql.among(run, |seq| *seq)).await?);
        }
        let mut old = Vec::new();
        let mut young = Vec::new();
        let mut young_verdicts = Vec::new();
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
        let erased = self.erase(&old, cutoff).await?.len() as u64;
        self.date(&young, young_verdicts, now).await.map(|()| erased)
    }

    /// Corrects the dates of `results`, each given as `[seq, finished_at]`, and gives `now` as the
    /// date of those `verdicts` that have none.
    async fn date(&self, results: &[[i64; 2]], mut verdicts: Vec<&[u8]>, now: i64) -> Result<()> {
        if results.is_empty() {
            return Ok(());
        }
        verdicts.sort_unstable();
        let mut transaction = self.database.transaction().await?.without_timeout();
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
}
