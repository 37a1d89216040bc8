//! Reads whole results: as a stream of a query's matches, or by their cursors or ids.

use std::collections::{BTreeMap, HashMap};

use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use juror_base::model::JsonText;
use juror_core::JobResult;

use super::{
    index::entry::indexed,
    records::parse,
    sizes::{self, Page},
};
use crate::{
    Cursor, Records, Result, ResultKey, ResultQuery,
    db::{
        session::Session,
        sql::{MOST_KEYS, Sql},
    },
    samples::{self, WHOLE_JOB},
};

/// A result as JSON, with its job if that was asked for and is kept.
pub struct StoredResult {
    pub cursor: Cursor,
    pub json: String,
    pub job: Option<String>,
}

impl StoredResult {
    pub(crate) fn bytes(&self) -> usize {
        self.json.len() + self.job.as_ref().map_or(0, String::len)
    }

    pub(super) fn keeping_sample(self, keeps: bool) -> Self {
        Self { job: self.job.filter(|_| keeps), ..self }
    }

    /// Parses the result, and its job if it has one.
    pub fn parse(self) -> Result<(JobResult, Option<serde_json::Value>)> {
        Ok((serde_json::from_str(&self.json)?, parse(self.job)?))
    }
}

impl Records {
    /// Streams the first `limit` results that match, oldest first.
    pub fn rows(
        &self,
        query: ResultQuery,
        with_samples: bool,
        limit: Option<usize>,
    ) -> BoxStream<'_, Result<StoredResult>> {
        let limit = limit.unwrap_or(usize::MAX);

        // A search of text rejects some of what the index finds, so it needs more than `limit`.
        let wanted = if query.reads_text() { usize::MAX } else { limit };
        let found = self.index.find(query.clone(), wanted.clamp(1, 1024));
        let admitted = move |cursors| self.admitted_at(cursors, query.clone(), with_samples);
        found.map_ok(admitted).try_flatten().take(limit).boxed()
    }

    /// Streams those of the results at `cursors` that pass the query's filters on text.
    pub fn admitted_at(
        &self,
        cursors: Vec<Cursor>,
        query: ResultQuery,
        with_samples: bool,
    ) -> BoxStream<'_, Result<StoredResult>> {
        let rows = self.rows_at(cursors, with_samples || query.reads_samples());
        let admitted = rows.try_filter(move |row| std::future::ready(query.admits(row)));
        admitted.map_ok(move |row| row.keeping_sample(with_samples)).boxed()
    }

    /// Streams all the results of at most 256 job ids, oldest first, including replaced ones.
    pub async fn of_jobs(&self, job_ids: &[&str]) -> Result<BoxStream<'_, Result<StoredResult>>> {
        self.index.catch_up_to_read().await?;
        let sql =
            Sql::new("SELECT seq FROM result_index WHERE job_id").among(job_ids, |id| indexed(id));
        let found: Vec<(i64,)> = self.database.reader().await?.without_timeout().rows(sql).await?;
        let mut cursors = Vec::from_iter(found.into_iter().map(|row| Cursor(row.0)));
        cursors.sort_unstable();
        Ok(self.rows_at(cursors, false))
    }

    /// Streams all the results that match, parsed, each with its job if that was asked for.
    pub fn list(
        &self,
        query: ResultQuery,
        with_samples: bool,
    ) -> BoxStream<'_, Result<(JobResult, Option<serde_json::Value>)>> {
        self.rows(query, with_samples, None).map(|row| row?.parse()).boxed()
    }

    /// Streams the results at `cursors`, in that order, reading a few megabytes at a time. A result
    /// that has been deleted meanwhile is left out.
    pub fn rows_at(
        &self,
        cursors: Vec<Cursor>,
        with_samples: bool,
    ) -> BoxStream<'_, Result<StoredResult>> {
        let pages = stream::once(async move { self.pages_of(&cursors, with_samples).await });
        let pages = pages.map_ok(|pages| stream::iter(pages).map(Result::Ok)).try_flatten();
        let read = pages.and_then(move |page| async move { self.read(&page, with_samples).await });
        read.map_ok(|rows| stream::iter(rows).map(Ok)).try_flatten().boxed()
    }

    /// Reads one result, without its sample.
    pub async fn row_at(&self, cursor: Cursor) -> Result<Option<StoredResult>> {
        let mut session = self.database.reader().await?.without_timeout();
        Ok(read_rows(&mut session, &[cursor], false).await?.pop())
    }

    pub(crate) async fn pages_of(
        &self,
        cursors: &[Cursor],
        with_samples: bool,
    ) -> Result<Vec<Page>> {
        sizes::pages(&mut self.database.reader().await?.without_timeout(), cursors, with_samples)
            .await
    }

    pub(crate) async fn read(&self, page: &Page, with_samples: bool) -> Result<Vec<StoredResult>> {
        read_rows(&mut self.database.reader().await?.without_timeout(), &page.results, with_samples)
            .await
    }

    /// Finds the results with these ids. This reads every result's key, so use it rarely, and only
    /// where the jobs' ids are not known.
    pub async fn cursors_of(
        &self,
        ids: impl Iterator<Item = &String>,
    ) -> Result<BTreeMap<String, Cursor>> {
        let ids = Vec::from_iter(ids);
        let mut session = self.database.reader().await?.without_timeout();
        let mut cursors = BTreeMap::new();
        for some in ids.chunks(MOST_KEYS) {
            let sql = Sql::new("SELECT id, seq FROM results WHERE id").among(some, |id| *id);
            let rows: Vec<(String, i64)> = session.rows(sql).await?;
            cursors.extend(rows.into_iter().map(|(id, seq)| (id, Cursor(seq))));
        }
        Ok(cursors)
    }

    /// Reads the job that a result scored, if its sample is kept.
    pub async fn job_of(&self, key: ResultKey<'_>) -> Result<Option<serde_json::Value>> {
        parse(self.job_text_of(key).await?.map(|job| job.0))
    }

    /// Reads a result's job without parsing it, so that the caller can first reserve memory.
    pub async fn job_text_of(&self, key: ResultKey<'_>) -> Result<Option<JsonText>> {
        let sql = Sql::new("SELECT ")
            .then(WHOLE_JOB)
            .then(" FROM samples JOIN results ON seq = result_seq");
        let row = self.database.reader().await?.row::<(String,)>(key.picked_by(sql)).await?;
        Ok(row.map(|(job,)| JsonText(job)))
    }

    /// Deletes an error or a skip, with its sample, once a result with another id has superseded
    /// it. A scored result is never deleted here.
    pub async fn remove_failure(&self, key: ResultKey<'_>) -> Result<()> {
        let mut transaction = self.database.transaction().await?;
        let sql = key.picked_by(Sql::new("DELETE FROM results"));
        let sql = sql.then(" AND status <> 'scored' RETURNING seq");
        if let Some((seq,)) = transaction.row::<(i64,)>(sql).await? {
            samples::detach(&mut transaction, &[seq]).await?;
        }
        transaction.commit().await?;
        self.index.apply_changes().await
    }

    /// Reads what the judge wrote for each of a result's verdicts, where that is still kept.
    pub async fn replies(&self, key: ResultKey<'_>) -> Result<Vec<String>> {
        let mut session = self.database.reader().await?;
        let sql = key.picked_by(Sql::new("SELECT verdicts FROM results"));
        let hashes = session.row::<(Option<Vec<u8>>,)>(sql).await?;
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

/// Reads the results at `cursors`, in that order. They must fit in one [`Page`], since all are in
/// memory at once.
pub(crate) async fn read_rows(
    session: &mut Session,
    cursors: &[Cursor],
    with_samples: bool,
) -> Result<Vec<StoredResult>> {
    let mut found = HashMap::new();
    for run in cursors.chunks(MOST_KEYS) {
        let sql = Sql::new("SELECT seq, result,")
            .with(" CASE WHEN ", with_samples)
            .then(" THEN (SELECT ")
            .then(WHOLE_JOB)
            .then(" FROM samples WHERE result_seq = seq) END FROM results WHERE seq");
        let sql = sql.among(run, |cursor| cursor.0);
        for (seq, json, job) in session.rows::<(i64, String, Option<String>)>(sql).await? {
            found.insert(seq, StoredResult { cursor: Cursor(seq), json, job });
        }
    }
    Ok(cursors.iter().filter_map(|cursor| found.remove(&cursor.0)).collect())
}
