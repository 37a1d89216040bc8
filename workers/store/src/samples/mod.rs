//! Stores each sample once, however many rubrics judge it and people label it.
//!
//! The jobs of one sample differ only in a few small fields, such as `rubric`. A row of `samples` or
//! `labelled_samples` keeps those in its column `job`, and points to the rest in `stored_samples`.
//! A row from an earlier release points to nothing and has the whole job, until `upgrade` moves that.
//!
//! When a row stops pointing to a stored sample, a trigger notes that, and `released` deletes the
//! sample if no other row points to it.

pub(crate) mod released;
pub(crate) mod upgrade;

use std::collections::HashMap;

use juror_core::{Hasher, Job};
use serde_json::{Map, Value};

use crate::{
    Result,
    db::{
        session::Session,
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

    /// Splits a job that was read from the store. One that has been damaged gives `None`, and its
    /// row keeps it whole.
    pub(crate) fn parse(job: &str) -> Option<Self> {
        let fields: Map<String, Value> = serde_json::from_str(job).ok()?;
        fields.contains_key("output").then(|| Self::of(&fields))
    }
}

/// Writes the fields whose names `is_wanted` accepts as a JSON object, without copying them first.
fn encode(job: &Map<String, Value>, is_wanted: impl Fn(&str) -> bool) -> String {
    let fields = job.iter().filter(|(name, _)| is_wanted(name));
    let text_bytes: usize = fields.clone().filter_map(|(_, it)| Some(it.as_str()?.len())).sum();
    let mut writer =
        serde_json::Serializer::new(Vec::with_capacity(text_bytes + text_bytes / 16 + 128));
    serde::Serializer::collect_map(&mut writer, fields).expect("JSON values serialise");
    String::from_utf8(writer.into_inner()).expect("JSON is UTF-8")
}

/// Stores the samples that are new, and returns the id of each of `samples`. None of them can be
/// deleted before the transaction ends, by when the caller must have pointed a row to each.
pub(crate) async fn keep(transaction: &mut Session, samples: &[&StoredSample]) -> Result<Vec<i64>> {
    // An insert waits for another process's insert of the same key, so all go in one order.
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
        ids.extend(find_and_pin(transaction, &missing).await?);
        missing.retain(|sample| !ids.contains_key(&sample.key));
    }
    Ok(samples.iter().map(|sample| ids[&sample.key]).collect())
}

/// Finds those of `samples` that are stored, and keeps them from being deleted until the
/// transaction ends. Each has a subquery, for the reason that `results::lookup::find` gives.
async fn find_and_pin(
    transaction: &mut Session,
    samples: &[&StoredSample],
) -> Result<impl Iterator<Item = (Vec<u8>, i64)> + use<>> {
    let tail = match transaction.is_sqlite() {
        true => {
            ") SELECT wanted_key, (SELECT sample_id FROM stored_samples WHERE key = wanted_key) FROM wanted"
        }
        false => {
            ") SELECT wanted_key,
            (SELECT sample_id FROM stored_samples WHERE key = wanted_key FOR KEY SHARE) FROM wanted"
        }
    };
    let finding = transaction.over_rows::<_, (Vec<u8>, Option<i64>), _>(
        "WITH wanted (wanted_key) AS (",
        samples,
        |sample| [sample.key[..].into()],
        tail,
    );
    Ok(finding.await?.into_iter().filter_map(|(key, id)| Some((key, id?))))
}

/// Gives results their samples, each with the result's `seq`, in place of any that they had.
pub(crate) async fn attach(
    transaction: &mut Session,
    samples: &[(i64, &StoredSample)],
) -> Result<()> {
    let ids = keep(transaction, &Vec::from_iter(samples.iter().map(|(_, it)| *it))).await?;
    let row = |(&(seq, sample), stored_sample)| SampleRow { seq, sample, stored_sample };
    write_rows(transaction, &Vec::from_iter(samples.iter().zip(ids).map(row))).await
}

/// A row of `samples`.
struct SampleRow<'a> {
    seq: i64,
    sample: &'a StoredSample,
    stored_sample: i64,
}

async fn write_rows(transaction: &mut Session, rows: &[SampleRow<'_>]) -> Result<()> {
    let inserting = transaction.over_rows::<_, (), _>(
        "INSERT INTO samples (result_seq, job, stored_sample)",
        rows,
        |row| [row.seq.into(), (&row.sample.own_fields).into(), row.stored_sample.into()],
        " ON CONFLICT (result_seq) DO UPDATE SET job = excluded.job, stored_sample = excluded.stored_sample",
    );
    inserting.await.map(drop)
}

/// Takes their samples from the results with these `seqs`.
pub(crate) async fn detach(transaction: &mut Session, seqs: &[i64]) -> Result<()> {
    for some in seqs.chunks(MOST_KEYS) {
        let sql = Sql::new("DELETE FROM samples WHERE result_seq").among(some, |seq| *seq);
        transaction.run(sql).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests;
