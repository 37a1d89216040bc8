//! Stores each sample once, however many rubrics judge it and people label it.
//!
//! The jobs of one sample differ only in a few small fields, such as `rubric`. A row of `samples` or
//! `labelled_samples` keeps those in its column `job`, and points to the rest in `stored_samples`.
//! A row from an earlier release points to nothing, and has the whole job.
//!
//! A stored sample is deleted with the last row that points to it. So whatever deletes or changes
//! such a row must call [`release`] in the same transaction.

use std::collections::HashMap;

use juror_core::{Hasher, Job};
use serde_json::{Map, Value};

use crate::{
    Result,
    db::{
        session::{RowLock, Session},
        sql::{MOST_KEYS, Sql},
    },
    results::key::start_of,
};

/// Selects the whole job of a row of `samples` or `labelled_samples`, by joining its two objects.
pub(crate) const WHOLE_JOB: &str = "(CASE WHEN stored_sample IS NULL THEN job ELSE (
    SELECT substr(job, 1, length(job) - 1) || CASE job WHEN '{}' THEN '' ELSE ',' END || substr(fields, 2)
    FROM stored_samples WHERE sample_id = stored_sample) END)";
/// Selects about the length of [`WHOLE_JOB`], without reading it.
pub(crate) const JOB_BYTES: &str = "(octet_length(job) + COALESCE(
    (SELECT octet_length(fields) FROM stored_samples WHERE sample_id = stored_sample), 0))";

/// A job, split into the part that all rubrics share and the part that is its own.
#[derive(Clone)]
pub(crate) struct StoredSample {
    /// Equal samples have equal keys. A key starts with the job's id, as a result's does.
    key: Vec<u8>,
    shared_fields: String,
    pub(crate) own_fields: String,
}

impl StoredSample {
    pub(crate) fn of(job: &Map<String, Value>) -> Self {
        let shared_fields = encode(job, |name| !Job::differs_by_rubric(name));
        let own_fields = encode(job, Job::differs_by_rubric);
        let job_id = job.get("id").and_then(Value::as_str).unwrap_or_default();
        let digest = Hasher::new("stored sample").part(&shared_fields).finish();
        let key = [start_of(job_id), &digest.as_bytes()[..16]].concat();
        Self { key, shared_fields, own_fields }
    }

    /// Splits a job that was read from the store. One that has been damaged gives `None`, and is
    /// best left whole.
    pub(crate) fn parse(job: &str) -> Option<Self> {
        let fields: Map<String, Value> = serde_json::from_str(job).ok()?;
        fields.contains_key("output").then(|| Self::of(&fields))
    }
}

/// Writes the fields whose names `is_wanted` accepts as a JSON object, without copying them first.
fn encode(job: &Map<String, Value>, is_wanted: impl Fn(&str) -> bool) -> String {
    let mut writer = serde_json::Serializer::new(Vec::new());
    let fields = job.iter().filter(|(name, _)| is_wanted(name));
    serde::Serializer::collect_map(&mut writer, fields).expect("JSON values serialise");
    String::from_utf8(writer.into_inner()).expect("JSON is UTF-8")
}

/// Stores the samples that are new, and returns the id of each of `samples`. None of them can be
/// deleted before the transaction ends, by when the caller must have pointed a row to each.
pub(crate) async fn keep(transaction: &mut Session, samples: &[&StoredSample]) -> Result<Vec<i64>> {
    // Processes that insert keys in one order cannot deadlock.
    let mut missing = samples.to_vec();
    missing.sort_unstable_by_key(|sample| &sample.key);
    missing.dedup_by_key(|sample| &sample.key);

    // This repeats only if another process deletes a sample between the two statements.
    let mut ids = HashMap::<Vec<u8>, i64>::new();
    while !missing.is_empty() {
        let inserting = transaction.over_rows::<_, (Vec<u8>, i64), _>(
            "INSERT INTO stored_samples (key, fields)",
            &missing,
            |sample| [sample.key[..].into(), (&sample.shared_fields).into()],
            " ON CONFLICT DO NOTHING RETURNING key, sample_id",
        );
        ids.extend(inserting.await?);
        missing.retain(|sample| !ids.contains_key(&sample.key));
        for some in missing.chunks(MOST_KEYS) {
            let sql = Sql::new("SELECT key, sample_id FROM stored_samples WHERE key")
                .among(some, |sample| &sample.key[..])
                .then(" ORDER BY sample_id")
                .then(transaction.locking(RowLock::AgainstDeletion));
            ids.extend(transaction.rows::<(Vec<u8>, i64)>(sql).await?);
        }
        missing.retain(|sample| !ids.contains_key(&sample.key));
    }
    Ok(samples.iter().map(|sample| ids[&sample.key]).collect())
}

/// Deletes those of these stored samples that no row points to any more.
pub(crate) async fn release(transaction: &mut Session, mut ids: Vec<i64>) -> Result<()> {
    ids.sort_unstable();
    ids.dedup();

    // The locks wait for whoever is adding or deleting a row that points to one of the samples. The
    // deletion is a statement of its own, so that it sees what they did.
    for some in ids.chunks(MOST_KEYS) {
        let sql = Sql::new("SELECT sample_id FROM stored_samples WHERE sample_id")
            .among(some, |id| *id)
            .then(" ORDER BY sample_id")
            .then(transaction.locking(RowLock::Exclusive));
        transaction.run(sql).await?;
    }
    for some in ids.chunks(MOST_KEYS) {
        let sql = Sql::new("DELETE FROM stored_samples WHERE sample_id").among(some, |id| *id).then(
            " AND (SELECT TRUE FROM samples WHERE stored_sample = sample_id LIMIT 1) IS NULL
              AND (SELECT TRUE FROM labelled_samples WHERE stored_sample = sample_id LIMIT 1) IS NULL",
        );
        transaction.run(sql).await?;
    }
    Ok(())
}

/// Gives results their samples, each with the result's `seq`. A sample that a result had before is
/// replaced, and the caller must [`release`] it.
pub(crate) async fn attach(
    transaction: &mut Session,
    samples: &[(i64, &StoredSample)],
) -> Result<()> {
    let ids = keep(transaction, &Vec::from_iter(samples.iter().map(|(_, it)| *it))).await?;
    let rows = Vec::from_iter(samples.iter().zip(ids));
    let inserting = transaction.over_rows::<_, (), _>(
        "INSERT INTO samples (result_seq, job, stored_sample)",
        &rows,
        |&(&(seq, sample), id)| [seq.into(), (&sample.own_fields).into(), id.into()],
        " ON CONFLICT (result_seq) DO UPDATE SET job = excluded.job, stored_sample = excluded.stored_sample",
    );
    inserting.await.map(drop)
}

/// Takes their samples from the results with these `seqs`, and returns the ids to [`release`].
pub(crate) async fn detach(transaction: &mut Session, seqs: &[i64]) -> Result<Vec<i64>> {
    let mut ids = Vec::new();
    for some in seqs.chunks(MOST_KEYS) {
        let sql = Sql::new("DELETE FROM samples WHERE result_seq").among(some, |seq| *seq);
        let rows: Vec<(Option<i64>,)> =
            transaction.rows(sql.then(" RETURNING stored_sample")).await?;
        ids.extend(rows.into_iter().filter_map(|(id,)| id));
    }
    Ok(ids)
}

/// Deletes the samples of these results, except for what other results or labels still need.
pub(crate) async fn delete(transaction: &mut Session, seqs: &[i64]) -> Result<()> {
    let ids = detach(transaction, seqs).await?;
    release(transaction, ids).await
}

/// Moves the whole jobs that an earlier release stored for these results to `stored_samples`. The
/// jobs must fit in memory together.
pub(crate) async fn share_whole_jobs(transaction: &mut Session, seqs: &[i64]) -> Result<()> {
    let mut samples = Vec::new();
    for some in seqs.chunks(MOST_KEYS) {
        // Without the lock, this could bring back a sample that is being deleted.
        let sql = Sql::new(
            "SELECT result_seq, job FROM samples WHERE stored_sample IS NULL AND result_seq",
        )
        .among(some, |seq| *seq)
        .then(transaction.locking(RowLock::UnlessLocked));
        let rows: Vec<(i64, String)> = transaction.rows(sql).await?;
        samples
            .extend(rows.iter().filter_map(|(seq, job)| Some((*seq, StoredSample::parse(job)?))));
    }
    attach(transaction, &Vec::from_iter(samples.iter().map(|(seq, it)| (*seq, it)))).await
}

#[cfg(test)]
mod tests;
