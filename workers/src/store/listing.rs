//! Stored results, for people and reports.

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use juror_core::{JobResult, RubricRef, Status};

use super::{
    Records, Result, StoreError,
    records::parse,
    sql::{Sql, runs},
};

/// Which results to list. A field that is `None` matches all.
#[derive(Default)]
pub struct Filter {
    pub rubric: Option<String>,
    pub version: Option<u32>,
    pub status: Option<Status>,
    pub job_id: Option<String>,
    pub with_samples: bool,
}

impl Filter {
    pub fn of(rubric: Option<&RubricRef>) -> Self {
        let version = rubric.and_then(|rubric| rubric.version);
        Self { rubric: rubric.map(|rubric| rubric.name.clone()), version, ..Self::default() }
    }
}

impl Records {
    /// Results, oldest first, each with its job if the filter asks for that.
    pub fn list(
        &self,
        filter: Filter,
    ) -> impl Stream<Item = Result<(JobResult, Option<serde_json::Value>)>> {
        self.rows(filter).map(|row| {
            let (result, job) = row?;
            Ok((serde_json::from_str(&result)?, parse(job)?))
        })
    }

    /// The same, as JSON.
    pub fn rows(&self, filter: Filter) -> impl Stream<Item = Result<(String, Option<String>)>> {
        let pages = stream::try_unfold((filter, 0), async |(filter, after)| {
            let rows = self.page(&filter, after).await?;
            Ok::<_, StoreError>(rows.last().map(|row| row.0).map(|last| (rows, (filter, last))))
        });
        let rows =
            pages.map_ok(|rows| stream::iter(rows).map(|(_, result, job)| Ok((result, job))));
        rows.try_flatten().boxed()
    }

    /// The job behind a result.
    pub async fn job_of(&self, id: &str) -> Result<Option<serde_json::Value>> {
        let sql =
            Sql::new("SELECT job FROM samples JOIN results ON seq = result_seq WHERE id = $1");
        let row = self.database.reader().await?.row::<(String,)>(sql.bind(id)).await?;
        parse(row.map(|(job,)| job))
    }

    /// Removes an error or a skip, with its sample, that another result has taken the place of.
    pub async fn remove_failure(&self, id: &str) -> Result<()> {
        let mut transaction = self.database.transaction().await?;
        let sql =
            Sql::new("DELETE FROM results WHERE id = $1 AND status <> 'scored' RETURNING seq");
        if let Some((seq,)) = transaction.row::<(i64,)>(sql.bind(id)).await? {
            transaction
                .run(Sql::new("DELETE FROM samples WHERE result_seq = $1").bind(seq))
                .await?;
        }
        transaction.commit().await
    }

    /// In pages, so that a slow reader keeps no statement open.
    async fn page(
        &self,
        filter: &Filter,
        after: i64,
    ) -> Result<Vec<(i64, String, Option<String>)>> {
        let sql = Sql::new(
            "SELECT seq, result,
                    CASE WHEN $5 THEN (SELECT job FROM samples WHERE result_seq = seq) END
             FROM results
             WHERE seq > $6 AND ($1 IS NULL OR rubric = $1) AND ($2 IS NULL OR version = $2)
               AND ($3 IS NULL OR status = $3) AND ($4 IS NULL OR job_id = $4)
             ORDER BY seq LIMIT $7",
        )
        .bind(filter.rubric.as_deref())
        .bind(filter.version)
        .bind(filter.status.map(Status::as_str))
        .bind(filter.job_id.as_deref().map(str::as_bytes))
        .bind(filter.with_samples)
        .bind(after)
        .bind(if filter.with_samples { 64_i64 } else { 1024 });
        self.database.reader().await?.patient().rows(sql).await
    }

    /// About `count` results, as JSON, drawn evenly from the last `among` that were stored.
    pub async fn recent(&self, count: i64, among: i64) -> Result<Vec<String>> {
        let mut session = self.database.reader().await?;
        let ends = session
            .row(Sql::new("SELECT (SELECT MIN(seq) FROM results), (SELECT MAX(seq) FROM results)"))
            .await?;
        let Some((Some(first), Some(last))): Option<(Option<i64>, Option<i64>)> = ends else {
            return Ok(Vec::new());
        };
        let first = first.max(last - among + 1);
        let step = (last - first) / count + 1;
        // Even steps could fall in with rubrics that take turns.
        let drawn: Vec<_> =
            (first..=last).step_by(step as usize).map(|seq| seq + fastrand::i64(0..step)).collect();
        let mut results = Vec::new();
        for run in runs(&drawn) {
            let sql = Sql::new("SELECT result FROM results WHERE seq IN").list(run.iter().copied());
            results.extend(session.rows::<(String,)>(sql).await?.into_iter().map(|row| row.0));
        }
        Ok(results)
    }

    /// What the judge wrote for each of a result's verdicts, as far as that is kept.
    pub async fn replies(&self, id: &str) -> Result<Vec<String>> {
        let mut session = self.database.reader().await?;
        let hashes = session
            .row::<(Option<Vec<u8>>,)>(
                Sql::new("SELECT verdicts FROM results WHERE id = $1").bind(id),
            )
            .await?;
        let mut replies = Vec::new();
        for hash in hashes.and_then(|row| row.0).unwrap_or_default().chunks(32) {
            let sql = Sql::new("SELECT reply FROM verdicts WHERE content_hash = $1").bind(hash);
            replies.extend(parse::<String>(
                session.row::<(Option<String>,)>(sql).await?.and_then(|row| row.0),
            )?);
        }
        Ok(replies)
    }
}
