//! Moves the whole jobs that an earlier release stored to `stored_samples`. The index's backlog does
//! this once after an upgrade.

use std::collections::HashSet;

use super::{SampleRow, StoredSample, keep, released, write_rows};
use crate::{
    Database, Result,
    db::{
        session::{RowLock, Session},
        sql::{MOST_KEYS, Sql},
    },
    labels::of_sample,
};

/// Moves the jobs of these results, which must fit in memory together.
pub(crate) async fn share_whole_jobs(transaction: &mut Session, seqs: &[i64]) -> Result<()> {
    const ARE_WHOLE: &str = " FROM samples WHERE stored_sample IS NULL AND result_seq";
    let mut samples = Vec::new();
    for some in seqs.chunks(MOST_KEYS) {
        let sql = Sql::new("SELECT result_seq, job").then(ARE_WHOLE).among(some, |seq| *seq);
        let rows: Vec<(i64, String)> = transaction.rows(sql).await?;
        samples
            .extend(rows.iter().filter_map(|(seq, job)| Some((*seq, StoredSample::parse(job)?))));
    }
    let ids = keep(transaction, &Vec::from_iter(samples.iter().map(|(_, it)| it))).await?;

    // Another process may be deleting or replacing a row by now. That row is left to it, since
    // waiting could deadlock, and writing could bring back a sample that was deleted.
    let mut locked = HashSet::new();
    for some in samples.chunks(MOST_KEYS) {
        let sql = Sql::new("SELECT result_seq").then(ARE_WHOLE).among(some, |(seq, _)| *seq);
        locked.extend(
            transaction
                .rows::<(i64,)>(sql.then(transaction.locking(RowLock::UnlessLocked)))
                .await?,
        );
    }
    let rows = samples.iter().zip(ids);
    let rows =
        rows.map(|((seq, sample), stored_sample)| SampleRow { seq: *seq, sample, stored_sample });
    let (own, left): (Vec<_>, Vec<_>) = rows.partition(|row| locked.contains(&(row.seq,)));
    write_rows(transaction, &own).await?;
    released::note(transaction, &Vec::from_iter(left.iter().map(|row| row.stored_sample))).await
}

/// Moves the jobs that labels keep. People label few samples, so each has its own transaction.
pub(crate) async fn share_labelled_jobs(database: &Database) -> Result<()> {
    const IS_WHOLE: &str = " stored_sample IS NULL AND job IS NOT NULL";
    let sql = Sql::new("SELECT rubric, sample FROM labelled_samples WHERE").then(IS_WHOLE);
    let whole: Vec<(String, i64)> = database.reader().await?.without_timeout().rows(sql).await?;
    for (rubric, sample) in &whole {
        let mut transaction = database.transaction().await?.without_timeout();
        let sql = of_sample(Sql::new("SELECT job FROM labelled_samples"), rubric, *sample);
        let sql = sql.then(" AND").then(IS_WHOLE).then(transaction.locking(RowLock::Exclusive));
        let job: Option<(String,)> = transaction.row(sql).await?;
        if let Some(split) = job.and_then(|(job,)| StoredSample::parse(&job)) {
            let stored_sample = keep(&mut transaction, &[&split]).await?[0];
            let sql = Sql::new("UPDATE labelled_samples")
                .with(" SET job = ", &split.own_fields)
                .with(", stored_sample = ", stored_sample);
            transaction.run(of_sample(sql, rubric, *sample)).await?;
        }
        transaction.commit().await?;
    }
    Ok(())
}
