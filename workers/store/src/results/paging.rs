//! Reads one page of results for someone who waits, in a time that does not grow with the store.

use std::time::{Duration, Instant};

use juror_base::model::{self, Facts, JsonText, memory};

use super::{scan::Scan, sizes::PAGE_BYTES};
use crate::{Cursor, Order, Records, ResultQuery, StoredResult, db::sql::MOST_KEYS};

/// How many values of `seq` one statement looks through, when the index can apply every filter.
const WINDOW: i64 = 32_768;
/// The smaller window for a search that must read the results' own text.
const TEXT_WINDOW: i64 = 4096;
/// After this long, a page ends with the matches that it has.
const SEARCH_TIMEOUT: Duration = Duration::from_millis(80);

/// The same for a listing that is counted and sorted.
const LISTING_TIMEOUT: Duration = Duration::from_millis(600);

/// The rows that fit in one page's bytes.
struct Fitting {
    rows: Vec<StoredResult>,
    /// The cursor of the last row that fits, if others were left out.
    cut_at: Option<Cursor>,
}

impl Records {
    /// Returns up to `limit` matches from beyond the cursor `from`, and the cursor to go on from if
    /// there may be more. A page of large rows ends early. So does a search for something rare,
    /// perhaps with no rows at all.
    pub async fn page(
        &self,
        query: &ResultQuery,
        (order, from): (Order, Option<Cursor>),
        limit: usize,
        with_samples: bool,
    ) -> model::Result<(Vec<StoredResult>, Option<Cursor>)> {
        let reads_text = query.reads_text();
        let window_size = if reads_text { TEXT_WINDOW } else { WINDOW };
        let starting = Scan::start(self.index.clone(), query.clone(), order, from, window_size);
        let mut scan = Box::pin(starting).await?;
        let began = Instant::now();
        let mut rows = Vec::new();
        let mut next = None;
        while next.is_none() && !scan.is_done() {
            // Read the next candidates. One more than the page takes shows whether another follows.
            let wanted = if reads_text { MOST_KEYS } else { limit + 1 - rows.len() };
            let cursors = scan.peek(wanted).await?;
            let reads_samples = if reads_text { query.reads_samples() } else { with_samples };
            let read = self.fitting_rows(&cursors, reads_samples, bytes_of(&rows)).await?;
            let admitted = read.rows.into_iter().filter(|row| query.admits(row));
            rows.extend(admitted.map(|row| row.keeping_sample(!reads_text)));
            let progress = scan.advance(read.cut_at.or(cursors.get(wanted - 1).copied()));

            // Stop when the page is full or late. Without a search of text, the rest of a window is
            // quick to read, so only the end of a window counts as late.
            let is_late =
                began.elapsed() >= SEARCH_TIMEOUT && (reads_text || progress.ends_a_window);
            if rows.len() > limit {
                next = Some(rows[limit - 1].cursor);
            } else if !scan.is_done() && (is_late || bytes_of(&rows) >= PAGE_BYTES) {
                next = Some(progress.reached);
            }
        }
        rows.truncate(limit);

        // A search of text rejects most candidates, so it keeps samples only for its matches.
        if with_samples && reads_text && !rows.is_empty() {
            let matches = Vec::from_iter(rows.into_iter().map(|row| row.cursor));
            let read = self.fitting_rows(&matches, true, 0).await?;
            return Ok((read.rows, read.cut_at.or(next)));
        }
        Ok((rows, next))
    }

    /// Finds about `most` of the latest matches from before the cursor `from`, or as many as there
    /// is time for. Returns their facts, and the cursor to go on from if there may be more.
    pub async fn latest_matches(
        &self,
        query: &ResultQuery,
        from: Option<Cursor>,
        most: usize,
    ) -> model::Result<(Vec<(Cursor, Facts)>, Option<Cursor>)> {
        let reads_text = query.reads_text();
        let window_size = if reads_text { TEXT_WINDOW } else { WINDOW };
        let starting =
            Scan::start(self.index.clone(), query.clone(), Order::Newest, from, window_size);
        let mut scan = Box::pin(starting).await?;
        let began = Instant::now();
        let mut matches = Vec::new();
        let mut next = None;
        while next.is_none() && !scan.is_done() {
            let wanted = if reads_text { MOST_KEYS } else { most + 1 - matches.len() };
            let cursors = scan.peek(wanted).await?;
            let mut last = cursors.get(wanted - 1).copied();
            if reads_text {
                let read = self.fitting_rows(&cursors, query.reads_samples(), 0).await?;
                matches.extend(read.rows.iter().filter(|it| query.admits(it)).map(|it| it.cursor));
                last = read.cut_at.or(last);
            } else {
                matches.extend(cursors);
            }
            let reached = scan.advance(last).reached;
            let is_over = matches.len() > most || began.elapsed() >= LISTING_TIMEOUT;
            next = Some(reached).filter(|_| is_over && !scan.is_done());
        }
        Ok((self.index.facts_at(&matches).await?, next))
    }

    /// Reads as many of the first of these rows as fill a page. It first waits for the memory to
    /// show them, beside the `held_bytes` of the rows that the caller has read already.
    async fn fitting_rows(
        &self,
        cursors: &[Cursor],
        with_samples: bool,
        held_bytes: usize,
    ) -> model::Result<Fitting> {
        let pages = self.pages_of(cursors, with_samples).await?;
        let Some(first) = pages.first() else {
            return Ok(Fitting { rows: Vec::new(), cut_at: None });
        };
        memory::need((held_bytes + first.bytes) * JsonText::COPIES).await?;
        let cut_at = first.results.last().copied().filter(|_| pages.len() > 1);
        Ok(Fitting { rows: self.read(first, with_samples).await?, cut_at })
    }
}

fn bytes_of(rows: &[StoredResult]) -> usize {
    rows.iter().map(StoredResult::bytes).sum()
}
