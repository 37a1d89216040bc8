//! Deletes results with their samples, cached verdicts, spans and labels. `retention.rs` chooses
//! them by age, and `forgetting.rs` by their ids or tags. This file has what both need.

mod forgetting;
mod queues;
mod retention;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;

pub use self::forgetting::{Forgotten, Swept, Wanted};
use crate::{
    Batches, Cursor, Database, Forgettings, Index, Result,
    db::{
        session::Session,
        sql::{Sql, runs},
    },
    results::{
        loose_verdicts::{self, hashes},
        sizes,
    },
    samples,
    spans::Spans,
};

const PAGE: usize = 512;

#[derive(Clone)]
pub struct Erasure {
    database: Database,
    spans: Spans,
    batches: Batches,
    forgettings: Forgettings,
}

/// The fields of a result that erasing reads. An unreadable result gets the defaults, so that it
/// cannot hold up the deletion of others.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline {
    finished_at: Option<Timestamp>,
    job_id: String,
    session: Option<String>,
    tags: BTreeMap<String, String>,
}

impl Outline {
    fn of(result: &str) -> Self {
        serde_json::from_str(result).unwrap_or_default()
    }
}

impl Erasure {
    pub(super) fn new(
        database: Database,
        spans: Spans,
        batches: Batches,
        forgettings: Forgettings,
    ) -> Self {
        Self { database, spans, batches, forgettings }
    }

    /// Splits results into groups that are small enough to be read or deleted at once.
    async fn pages_of(&self, results: &[Cursor]) -> Result<Vec<Vec<i64>>> {
        let pages =
            sizes::pages(&mut self.database.reader().await?.without_timeout(), results, false)
                .await?;
        Ok(pages.iter().map(sizes::Page::seqs).collect())
    }

    /// Deletes results with their samples and verdicts, and returns the JSON of each. It spares a
    /// result that finished at or after `before`, in Unix milliseconds, which happens if it was
    /// scored again after it was found.
    async fn erase(&self, seqs: &[i64], before: i64) -> Result<Vec<String>> {
        if seqs.is_empty() {
            return Ok(Vec::new());
        }
        let mut transaction = self.database.transaction().await?.without_timeout();
        let mut erased = Vec::<(i64, Option<Vec<u8>>, String)>::new();
        for run in runs(seqs) {
            let sql = Sql::new("DELETE FROM results WHERE finished_at < $1 AND seq IN");
            let sql =
                sql.bind(before).list(run.iter().copied()).then(" RETURNING seq, verdicts, result");
            erased.extend(transaction.rows(sql).await?);
        }
        samples::detach(&mut transaction, &Vec::from_iter(erased.iter().map(|row| row.0))).await?;
        let verdicts: Vec<_> = erased.iter().flat_map(|row| hashes(&row.1)).collect();
        delete_verdicts(&mut transaction, verdicts, i64::MAX).await?;
        transaction.commit().await?;
        Index(self.database.clone()).apply_changes().await?;
        Ok(erased.into_iter().map(|(.., result)| result).collect())
    }
}

/// Deletes the verdicts among `hashes` that were made before `before`, and returns how many.
async fn delete_verdicts(
    transaction: &mut Session,
    hashes: impl IntoIterator<Item = &[u8]>,
    before: i64,
) -> Result<u64> {
    let mut hashes = Vec::from_iter(hashes);
    let mut deleted = Vec::<(Vec<u8>,)>::new();
    hashes.sort_unstable();
    for run in runs(&hashes) {
        let sql = Sql::new("DELETE FROM verdicts WHERE made_at < $1 AND content_hash IN");
        let sql = sql.bind(before).list(run.iter().copied()).then(" RETURNING content_hash");
        deleted.extend(transaction.rows(sql).await?);
    }
    loose_verdicts::remove(transaction, deleted.iter().map(|row| &row.0[..]).collect()).await?;
    Ok(deleted.len() as u64)
}
