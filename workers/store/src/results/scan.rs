//! Finds the results that match a query, by walking the index. Pages and streams both use a
//! [`Scan`], and differ only in when they stop.

use std::ops::Range;

use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;

use crate::{Cursor, Index, Result, ResultQuery, db::sql::Sql};

/// The index by time groups results into blocks of this many. The migration that made the index,
/// and the statement in [`Index::stretches`], have the same number.
pub(super) const BLOCK: i64 = 4096;

#[derive(Clone, Copy, Default, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    #[default]
    Oldest,
    Newest,
}

/// A walk through the matches of a query. It covers only the results that were stored when it
/// began, so a caller that stores results as it reads never meets its own. No statement stays open
/// between its steps.
pub(super) struct Scan {
    index: Index,
    query: ResultQuery,
    order: Order,
    /// The ranges of `seq` that are left. The current one is last, and none is empty.
    windows: Vec<Range<i64>>,
    /// All the matches in order, if the query names its samples. One lookup finds those.
    sample_matches: Option<Vec<Cursor>>,
}

/// How far a step has taken a [`Scan`].
pub(super) struct Progress {
    /// A new scan from this cursor would go on where this one is.
    pub(super) reached: Cursor,
    pub(super) ends_a_window: bool,
}

impl Scan {
    /// Starts beyond the cursor `from`. One step looks through at most `window_size` values of
    /// `seq`, which bounds how long it takes.
    pub(super) async fn start(
        index: Index,
        query: ResultQuery,
        order: Order,
        from: Option<Cursor>,
        window_size: i64,
    ) -> Result<Self> {
        let unread = match (from, order) {
            (None, _) => 0..i64::MAX,
            (Some(from), Order::Oldest) => from.0 + 1..i64::MAX,
            (Some(from), Order::Newest) => 0..from.0,
        };
        let stretches = within(index.narrow_stretches(&query).await?, unread);

        // A job, a session or a list of samples is looked up by its key, so one window is enough.
        let has_a_key =
            query.job_id.is_some() || query.session.is_some() || query.samples.is_some();
        let mut windows = match has_a_key {
            true => Vec::from_iter(enclosing(&stretches)),
            false => split(stretches, window_size),
        };
        let mut sample_matches = match &query.samples {
            Some(samples) => Some(index.of_samples(&query, samples).await?.cursors()),
            None => None,
        };
        match order {
            Order::Oldest => windows.reverse(),
            Order::Newest => sample_matches.iter_mut().for_each(|matches| matches.reverse()),
        }
        Ok(Self { index, query, order, windows, sample_matches })
    }

    pub(super) fn is_done(&self) -> bool {
        self.windows.is_empty()
    }

    /// Returns the next `limit` matches in the current window, without moving past them.
    pub(super) async fn peek(&self, limit: usize) -> Result<Vec<Cursor>> {
        let Some(window) = self.windows.last() else { return Ok(Vec::new()) };
        if let Some(matches) = &self.sample_matches {
            let in_window = matches.iter().filter(|cursor| window.contains(&cursor.0));
            return Ok(in_window.take(limit).copied().collect());
        }
        let mut session = self.index.0.reader().await?.without_timeout();
        let sql = self.query.select_seqs(window, self.order, session.is_sqlite());
        let rows: Vec<(i64,)> = session.rows(sql.with(" LIMIT ", limit as i64)).await?;
        Ok(rows.into_iter().map(|(seq,)| Cursor(seq)).collect())
    }

    /// Moves past the match `last`, or past the whole of the current window if that is `None`.
    pub(super) fn advance(&mut self, last: Option<Cursor>) -> Progress {
        let mut window = self.windows.pop().expect("a scan that is done does not advance");
        let reached = last.unwrap_or(match self.order {
            Order::Oldest => Cursor(window.end - 1),
            Order::Newest => Cursor(window.start),
        });
        match self.order {
            Order::Oldest => window.start = reached.0 + 1,
            Order::Newest => window.end = reached.0,
        }
        let ends_a_window = window.is_empty();
        if !ends_a_window {
            self.windows.push(window);
        }
        Progress { reached, ends_a_window }
    }
}

impl Index {
    /// Streams the cursors of all the matches, oldest first and up to `at_once` at a time.
    pub(crate) fn find(
        &self,
        query: ResultQuery,
        at_once: usize,
    ) -> BoxStream<'static, Result<Vec<Cursor>>> {
        let next = move |mut scan: Scan| async move {
            while !scan.is_done() {
                let found = scan.peek(at_once).await?;
                scan.advance(found.get(at_once - 1).copied());
                if !found.is_empty() {
                    return Ok(Some((found, scan)));
                }
            }
            Result::<_>::Ok(None)
        };
        // A stream has no deadline, so its windows need no limit.
        let scan = stream::once(Scan::start(self.clone(), query, Order::Oldest, None, i64::MAX));
        scan.map_ok(move |scan| stream::try_unfold(scan, next)).try_flatten().boxed()
    }

    /// Returns the ranges of `seq` that can hold a match, in order. For a query with a time, those
    /// are the blocks that have any result in that time.
    pub(super) async fn stretches(&self, query: &ResultQuery) -> Result<Vec<Range<i64>>> {
        self.catch_up_to_read().await?;
        let mut session = self.0.reader().await?.without_timeout();
        let sql = Sql::new(
            "SELECT (SELECT MIN(seq) FROM result_index), (SELECT MAX(seq) FROM result_index)",
        );
        let Some((Some(first), Some(last))): Option<(Option<i64>, Option<i64>)> =
            session.row(sql).await?
        else {
            return Ok(Vec::new());
        };
        let all = query.after.map_or(first, |after| first.max(after.0 + 1))
            ..query.before.map_or(last + 1, |before| before.0.min(last + 1));
        if query.since.or(query.until).is_none() {
            return Ok(vec![all]);
        }
        // Without `+ 0`, SQLite does not use the index by time.
        let sql = Sql::new("WITH RECURSIVE blocks (block) AS (")
            .with("SELECT CAST(", all.start / BLOCK)
            .with(" AS BIGINT) UNION ALL SELECT block + 1 FROM blocks WHERE block < ", last / BLOCK)
            .with(
                ") SELECT block FROM blocks WHERE (SELECT MIN(sampled_at) FROM result_index
                 WHERE seq / 4096 = block + 0 AND sampled_at >= ",
                query.since.map_or(i64::MIN, Timestamp::as_microsecond),
            )
            .with(") < ", query.until.map_or(i64::MAX, Timestamp::as_microsecond));
        let blocks: Vec<(i64,)> = session.rows(sql.then(" ORDER BY block")).await?;
        let stretch = |run: &[(i64,)]| {
            all.start.max(run[0].0 * BLOCK)..all.end.min((run[run.len() - 1].0 + 1) * BLOCK)
        };
        let stretches = blocks.chunk_by(|a, b| a.0 + 1 == b.0).map(stretch);
        Ok(stretches.filter(|stretch| !stretch.is_empty()).collect())
    }

    /// Returns the range of `seq` from the first possible match to the last.
    pub(super) async fn bounds(&self, query: &ResultQuery) -> Result<Option<Range<i64>>> {
        Ok(enclosing(&self.narrow_stretches(query).await?))
    }

    /// Cuts [`Self::stretches`] down to the range between the rubric's first and last results.
    pub(super) async fn narrow_stretches(&self, query: &ResultQuery) -> Result<Vec<Range<i64>>> {
        let stretches = self.stretches(query).await?;
        let Some(rubric) = &query.rubric else { return Ok(stretches) };
        let mut session = self.0.reader().await?;
        let mut ends = Vec::new();
        for order in [Order::Oldest, Order::Newest] {
            let sql = Sql::new("SELECT seq FROM result_index");
            let sql = of_rubric(sql, &rubric.name, 0, order, session.is_sqlite());
            ends.extend(session.row::<(i64,)>(sql.then(" LIMIT 1")).await?);
        }
        let [(first,), (last,)] = ends[..] else { return Ok(Vec::new()) };
        Ok(within(stretches, first..last + 1))
    }
}

/// Continues a statement after `FROM result_index`, to select a rubric's rows in order. The form
/// for each database allows only the index by rubric.
pub(super) fn of_rubric<'a>(
    sql: Sql<'a>,
    name: &'a str,
    from: i64,
    order: Order,
    is_sqlite: bool,
) -> Sql<'a> {
    let sql = match is_sqlite {
        true => sql
            .with(" INDEXED BY result_index_by_rubric WHERE rubric = ", name)
            .with(" AND seq >= ", from),
        false => sql
            .with(" WHERE (rubric, seq) >= (", name)
            .with(", ", from)
            .with(") AND rubric <= ", name),
    };
    sql.then(match order {
        Order::Oldest => " ORDER BY rubric, seq",
        Order::Newest => " ORDER BY rubric DESC, seq DESC",
    })
}

/// Keeps the parts of `stretches` that lie inside `bounds`.
fn within(stretches: Vec<Range<i64>>, bounds: Range<i64>) -> Vec<Range<i64>> {
    let cut = stretches.into_iter().map(|it| it.start.max(bounds.start)..it.end.min(bounds.end));
    cut.filter(|stretch| !stretch.is_empty()).collect()
}

/// Cuts each stretch into ranges of at most `size` values.
pub(super) fn split(stretches: Vec<Range<i64>>, size: i64) -> Vec<Range<i64>> {
    let pieces = |Range { start, end }: Range<i64>| {
        (start..end)
            .step_by(size as usize)
            .map(move |from| from..end.min(from.saturating_add(size)))
    };
    stretches.into_iter().flat_map(pieces).collect()
}

/// The one range that covers all of these stretches, which are in order.
fn enclosing(stretches: &[Range<i64>]) -> Option<Range<i64>> {
    Some(stretches.first()?.start..stretches.last()?.end)
}
