//! Tracks the loose verdicts, which are those that no result names. They come from suites, examples
//! and jobs that never ended. Nothing says whose text they quote, so `forget` deletes them all,
//! except those that other waiting jobs have paid for.

use std::{collections::HashSet, time::Duration};

use crate::{
    Database, Records, Result,
    db::{
        session::Session,
        sql::{Sql, runs},
    },
};

const HASH_BYTES: usize = 32;
const PAGE: i64 = 4096;

impl Records {
    /// Deletes the loose verdicts that are older than `age`.
    pub async fn expire_loose_verdicts(&self, age: Duration) -> Result<()> {
        let cutoff = self.database.reader().await?.now().await? - age;
        loop {
            let sql = Sql::new(
                "SELECT content_hash FROM loose_verdicts JOIN verdicts USING (content_hash)",
            )
            .with(" WHERE made_at < ", cutoff)
            .with(" LIMIT ", PAGE);
            let due: Vec<(Vec<u8>,)> =
                self.database.reader().await?.without_timeout().rows(sql).await?;
            if due.is_empty() {
                return Ok(());
            }
            let mut due = Vec::from_iter(due.iter().map(|row| &row.0[..]));
            due.sort_unstable();
            let mut transaction = self.database.transaction().await?.without_timeout();
            for run in runs(&due) {
                let sql = Sql::new("DELETE FROM verdicts WHERE content_hash IN");
                transaction.run(sql.list(run.iter().copied())).await?;
            }
            remove(&mut transaction, due).await?;
            transaction.commit().await?;
        }
    }
}

/// Splits a result's `verdicts` column into content hashes.
pub(crate) fn hashes(verdicts: &Option<Vec<u8>>) -> impl Iterator<Item = &[u8]> {
    verdicts.as_deref().unwrap_or_default().chunks(HASH_BYTES)
}

/// Notes verdicts as loose. It ignores a hash whose verdict has been deleted.
pub(crate) async fn add(session: &mut Session, mut hashes: Vec<&[u8]>) -> Result<()> {
    hashes.sort_unstable();
    for run in runs(&hashes) {
        let sql = Sql::new(
            "INSERT INTO loose_verdicts SELECT content_hash FROM verdicts WHERE content_hash IN",
        );
        session.run(sql.list(run.iter().copied()).then(" ON CONFLICT DO NOTHING")).await?;
    }
    Ok(())
}

/// Notes that verdicts are no longer loose, and returns the hashes of those that were.
pub(crate) async fn remove(session: &mut Session, mut hashes: Vec<&[u8]>) -> Result<Vec<Vec<u8>>> {
    // The table is usually empty, and checking that is cheaper than looking up many hashes.
    let any = Sql::new("SELECT TRUE FROM loose_verdicts LIMIT 1");
    if hashes.len() > 16 && session.row::<(bool,)>(any).await?.is_none() {
        return Ok(Vec::new());
    }
    let mut removed = Vec::<(Vec<u8>,)>::new();
    hashes.sort_unstable();
    for run in runs(&hashes) {
        let sql =
            Sql::new("DELETE FROM loose_verdicts WHERE content_hash IN").list(run.iter().copied());
        removed.extend(session.rows(sql.then(" RETURNING content_hash")).await?);
    }
    Ok(removed.into_iter().map(|row| row.0).collect())
}

/// Returns the next page of loose verdicts' hashes after `hash`, in order.
pub(crate) async fn after(database: &Database, hash: &[u8]) -> Result<Vec<Vec<u8>>> {
    page_of("SELECT content_hash FROM loose_verdicts", database, hash).await
}

/// Finds the loose verdicts in a store from before they were tracked.
pub(crate) async fn find_all(database: &Database) -> Result<()> {
    // 1. Collect every verdict.
    let mut unnamed = HashSet::new();
    let mut page = verdicts_after(database, &[]).await?;
    while let Some(last) = page.last() {
        unnamed.extend(page.iter().map(|hash| prefix_of(hash)));
        page = verdicts_after(database, last).await?;
    }

    // 2. Strike off those that a result names.
    let mut after = Some(0);
    while let Some(seq) = after.filter(|_| !unnamed.is_empty()) {
        let sql = Sql::new("SELECT seq, verdicts FROM results")
            .with(" WHERE seq > ", seq)
            .with(" ORDER BY seq LIMIT ", PAGE);
        let results: Vec<(i64, Option<Vec<u8>>)> = database.reader().await?.rows(sql).await?;
        for hash in results.iter().flat_map(|row| hashes(&row.1)) {
            unnamed.remove(&prefix_of(hash));
        }
        after = results.last().map(|row| row.0);
    }

    // 3. Only prefixes were kept, so read the verdicts again for the whole hashes of the rest.
    let mut after = Vec::new();
    while !unnamed.is_empty() {
        let page = verdicts_after(database, &after).await?;
        let Some(last) = page.last() else { break };
        after.clone_from(last);
        let loose: Vec<_> = page
            .iter()
            .map(Vec::as_slice)
            .filter(|hash| unnamed.remove(&prefix_of(hash)))
            .collect();
        add(&mut database.writer().await?, loose).await?;
    }
    Ok(())
}

async fn verdicts_after(database: &Database, hash: &[u8]) -> Result<Vec<Vec<u8>>> {
    page_of("SELECT content_hash FROM verdicts", database, hash).await
}

async fn page_of(select: &'static str, database: &Database, hash: &[u8]) -> Result<Vec<Vec<u8>>> {
    let sql = Sql::new(select)
        .with(" WHERE content_hash > ", hash)
        .with(" ORDER BY content_hash LIMIT ", PAGE);
    Ok(database
        .reader()
        .await?
        .rows::<(Vec<u8>,)>(sql)
        .await?
        .into_iter()
        .map(|row| row.0)
        .collect())
}

/// The first eight bytes of a hash, which tell verdicts apart in a quarter of the memory.
fn prefix_of(hash: &[u8]) -> u64 {
    hash.first_chunk().map_or(0, |prefix| u64::from_be_bytes(*prefix))
}
