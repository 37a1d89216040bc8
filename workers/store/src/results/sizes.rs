//! Splits results into pages by their bytes. One result or sample may have 4 MiB, so a count of rows
//! is no bound on memory. Both databases know a text's length without reading it.

use std::collections::HashMap;

use crate::{
    Cursor, Result,
    db::{
        session::Session,
        sql::{MOST_KEYS, Sql},
    },
    samples::JOB_BYTES,
};

/// A page ends with the row that brings it to this size.
pub(crate) const PAGE_BYTES: usize = 8 << 20;

/// Results that are small enough together to be read at once.
#[derive(Default)]
pub(crate) struct Page {
    /// Every page that [`pages`] returns has at least one result.
    pub(crate) results: Vec<Cursor>,
    pub(crate) bytes: usize,
}

impl Page {
    pub(crate) fn seqs(&self) -> Vec<i64> {
        self.results.iter().map(|cursor| cursor.0).collect()
    }
}

/// Splits `results` into pages, keeping their order. A result that has been deleted meanwhile is
/// left out.
pub(crate) async fn pages(
    session: &mut Session,
    results: &[Cursor],
    with_samples: bool,
) -> Result<Vec<Page>> {
    let mut sizes = HashMap::<i64, i64>::new();
    for run in results.chunks(MOST_KEYS) {
        let sql = Sql::new("SELECT seq, CAST(octet_length(result)")
            .with(" + COALESCE(CASE WHEN ", with_samples)
            .then(" THEN (SELECT ")
            .then(JOB_BYTES)
            .then(" FROM samples WHERE result_seq = seq) END, 0) AS BIGINT) FROM results WHERE seq")
            .among(run, |cursor| cursor.0);
        sizes.extend(session.rows::<(i64, i64)>(sql).await?);
    }
    let mut pages = Vec::new();
    let mut page = Page::default();
    for cursor in results {
        let Some(bytes) = sizes.get(&cursor.0) else { continue };
        page.results.push(*cursor);
        page.bytes += *bytes as usize;
        if page.bytes >= PAGE_BYTES {
            pages.push(std::mem::take(&mut page));
        }
    }
    pages.extend(Some(page).filter(|last| !last.results.is_empty()));
    Ok(pages)
}
