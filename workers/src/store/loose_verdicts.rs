//! The verdicts that no result names. They come from suites, examples and jobs that never ended.
//! Nothing says whose text they quote, so `forget` deletes them all.

use std::collections::HashSet;

use super::{
    Database, Result,
    session::Session,
    sql::{Sql, runs},
};

const HASH_BYTES: usize = 32;
const PAGE: i64 = 4096;

/// Those in a result's `verdicts`.
pub(super) fn hashes(verdicts: &Option<Vec<u8>>) -> impl Iterator<Item = &[u8]> {
    verdicts.as_deref().unwrap_or_default().chunks(HASH_BYTES)
}

/// Leaves out those that are no verdicts any more.
pub(super) async fn add(session: &mut Session, mut hashes: Vec<&[u8]>) -> Result<()> {
    hashes.sort_unstable();
    for run in runs(&hashes) {
        let sql = Sql::new(
            "INSERT INTO loose_verdicts SELECT content_hash FROM verdicts WHERE content_hash IN",
        );
        session.run(sql.list(run.iter().copied()).then(" ON CONFLICT DO NOTHING")).await?;
    }
    Ok(())
}

/// Returns those that were loose.
pub(super) async fn remove(session: &mut Session, mut hashes: Vec<&[u8]>) -> Result<Vec<Vec<u8>>> {
    // There are mostly none, and asking that is cheaper than looking for each of a batch's cache hits.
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

/// A page of them, in order.
pub(super) async fn after(database: &Database, hash: &[u8]) -> Result<Vec<Vec<u8>>> {
    page_of("SELECT content_hash FROM loose_verdicts", database, hash).await
}

/// Finds those of an earlier release, by reading every verdict's hash and then every result's.
pub(super) async fn find_all(database: &Database) -> Result<()> {
    let mut unnamed = HashSet::new();
    let mut page = verdicts_after(database, &[]).await?;
    while let Some(last) = page.last() {
        unnamed.extend(page.iter().map(|hash| start_of(hash)));
        page = verdicts_after(database, last).await?;
    }
    let mut after = Some(0);
    while let Some(seq) = after.filter(|_| !unnamed.is_empty()) {
        let sql = Sql::new("SELECT seq, verdicts FROM results")
            .with(" WHERE seq > ", seq)
            .with(" ORDER BY seq LIMIT ", PAGE);
        let results: Vec<(i64, Option<Vec<u8>>)> = database.reader().await?.rows(sql).await?;
        for hash in results.iter().flat_map(|row| hashes(&row.1)) {
            unnamed.remove(&start_of(hash));
        }
        after = results.last().map(|row| row.0);
    }
    let mut after = Vec::new();
    while !unnamed.is_empty() {
        let page = verdicts_after(database, &after).await?;
        let Some(last) = page.last() else { break };
        after.clone_from(last);
        let loose: Vec<_> =
            page.iter().map(Vec::as_slice).filter(|hash| unnamed.remove(&start_of(hash))).collect();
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

/// Enough to tell verdicts apart, in a quarter of the memory.
fn start_of(hash: &[u8]) -> u64 {
    hash.first_chunk().map_or(0, |start| u64::from_be_bytes(*start))
}
