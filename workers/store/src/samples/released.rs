//! Deletes the stored samples that nothing points to any more.
//!
//! This has transactions of its own. If whoever deleted a result also locked its sample, processes
//! that share samples would deadlock.

use std::collections::HashSet;

use crate::{
    Result,
    db::{
        session::{RowLock, Session},
        sql::{MOST_KEYS, Sql},
    },
};

/// Notes stored samples that may have no row pointing to them, as the triggers do.
pub(super) async fn note(transaction: &mut Session, ids: &[i64]) -> Result<()> {
    let head = "INSERT INTO released_samples (sample_id)";
    transaction.over_rows::<_, (), _>(head, ids, |id| [(*id).into()], "").await.map(drop)
}

/// Works through the oldest notes and commits, and returns whether more may be left. The caller
/// must hold the index's lock, which keeps other processes from doing the same.
pub(crate) async fn delete_unused(mut transaction: Session) -> Result<bool> {
    let sql = Sql::new("SELECT id, sample_id FROM released_samples ORDER BY id");
    let notes: Vec<(i64, i64)> = transaction.rows(sql.with(" LIMIT ", MOST_KEYS as i64)).await?;
    if notes.is_empty() {
        return transaction.commit().await.map(|()| false);
    }
    let noted = |notes| {
        Sql::new("SELECT sample_id FROM stored_samples WHERE sample_id")
            .among(notes, |&(_, sample_id)| sample_id)
    };

    // A process that is pointing a row to a sample has it locked. Waiting for the first sample alone
    // cannot deadlock, and makes sure that each step gets somewhere.
    transaction.run(noted(&notes[..1]).then(transaction.locking(RowLock::Exclusive))).await?;
    let sql = noted(&notes).then(transaction.locking(RowLock::UnlessLocked));
    let locked: Vec<(i64,)> = transaction.rows(sql).await?;
    let mut busy = HashSet::<(i64,)>::from_iter(transaction.rows(noted(&notes)).await?);
    busy.retain(|id| !locked.contains(id));

    // This is a statement of its own, so that it sees the rows that were added during the wait.
    if !locked.is_empty() {
        let sql = Sql::new("DELETE FROM stored_samples WHERE sample_id").among(&locked, |id| id.0);
        let is_unused = "
            AND (SELECT TRUE FROM samples WHERE stored_sample = sample_id LIMIT 1) IS NULL
            AND (SELECT TRUE FROM labelled_samples WHERE stored_sample = sample_id LIMIT 1) IS NULL";
        transaction.run(sql.then(is_unused)).await?;
    }
    let done = Vec::from_iter(notes.iter().filter(|(_, sample_id)| !busy.contains(&(*sample_id,))));
    let sql = Sql::new("DELETE FROM released_samples WHERE id").among(&done, |(id, _)| *id);
    transaction.run(sql).await?;
    transaction.commit().await.map(|()| notes.len() == MOST_KEYS || !busy.is_empty())
}
