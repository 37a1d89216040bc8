//! Deletes results with their samples and cached verdicts. The ledger is not touched.

use std::time::Duration;

use juror_core::{JobResult, Verdict};

use super::{
    Author, Database, Result, audit,
    sql::{Sql, runs},
};

const PAGE: i64 = 512;

#[derive(Clone)]
pub struct Erasure(Database);

/// A result's `seq`, itself, and its verdicts' hashes.
type Row = (i64, JobResult, Option<Vec<u8>>);

impl Erasure {
    pub(super) fn new(database: Database) -> Self {
        Self(database)
    }

    /// Deletes what is older than `age`, and says how many results that was.
    pub async fn prune(&self, age: Duration) -> Result<u64> {
        let cutoff = self.0.reader().await?.now().await? - age;
        // Rows are in the order of their first write, so nothing old follows a page without any.
        self.sweep(|result| result.finished_at < cutoff, true).await
    }

    /// `what` goes to the audit trail, with the number of results.
    pub async fn forget(
        &self,
        matches: impl Fn(&JobResult) -> bool,
        what: &str,
        by: &Author,
    ) -> Result<u64> {
        let erased = self.sweep(matches, false).await?;
        audit::commit(self.0.locked().await?, format!("forget {what} (results: {erased})"), by)
            .await?;
        if let Database::Sqlite { .. } = self.0 {
            self.0.writer().await?.run(Sql::new("PRAGMA wal_checkpoint(TRUNCATE)")).await?;
        }
        Ok(erased)
    }

    async fn sweep(
        &self,
        matches: impl Fn(&JobResult) -> bool,
        only_the_start: bool,
    ) -> Result<u64> {
        let (mut after, mut erased) = (0, 0);
        loop {
            let sql = Sql::new(
                "SELECT seq, result, verdicts FROM results WHERE seq > $1 ORDER BY seq LIMIT $2",
            );
            let page: Vec<(i64, String, _)> =
                self.0.reader().await?.rows(sql.bind(after).bind(PAGE)).await?;
            let Some(last) = page.last() else { return Ok(erased) };
            after = last.0;
            let rows = page
                .into_iter()
                .map(|(seq, json, verdicts)| Ok((seq, serde_json::from_str(&json)?, verdicts)));
            let mut rows = rows.collect::<Result<Vec<Row>>>()?;
            rows.retain(|(_, result, _)| matches(result));
            if rows.is_empty() && only_the_start {
                return Ok(erased);
            }
            erased += rows.len() as u64;
            self.erase(&rows).await?;
        }
    }

    async fn erase(&self, rows: &[Row]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let mut hashes: Vec<_> =
            rows.iter().flat_map(|row| &row.2).flat_map(|hashes| hashes.chunks(32)).collect();
        hashes.sort_unstable();
        // A result from before the store kept hashes finds its verdict by what that said.
        let unlinked = rows.iter().filter(|row| row.2.is_none() && row.1.model.is_some());
        let said = unlinked.filter_map(|(_, result, _)| {
            Some(Verdict { score: result.score?, reason: result.reason.clone()? })
        });
        let said =
            said.map(|verdict| serde_json::to_string(&verdict)).collect::<Result<Vec<_>, _>>()?;

        let mut transaction = self.0.transaction().await?.patient();
        for run in runs(&hashes) {
            transaction
                .run(
                    Sql::new("DELETE FROM verdicts WHERE content_hash IN")
                        .list(run.iter().copied()),
                )
                .await?;
        }
        if !said.is_empty() {
            transaction.run(Sql::new("DELETE FROM verdicts WHERE verdict IN").list(&said)).await?;
        }
        for run in runs(rows) {
            for statement in
                ["DELETE FROM results WHERE seq IN", "DELETE FROM samples WHERE result_seq IN"]
            {
                transaction.run(Sql::new(statement).list(run.iter().map(|row| row.0))).await?;
            }
        }
        transaction.commit().await
    }
}
