//! Which stored results, for commands and analyses alike. They come in the order in which they were stored.

use std::{fmt, ops::Range, str::FromStr};

use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use juror_core::{CauseKind, Lane, RubricRef, Status};

use super::{
    Index, Order, Result, Samples, StoreError,
    index::entry::{StoredFacts, indexed, sortable},
    sql::Sql,
};
use crate::model::tag_keys;

/// The index by time has a part for each block of this many results.
const BLOCK: i64 = 4096;
const FACTS_AT_ONCE: i64 = 2 * BLOCK;

/// Whether a row of the index is one that `ResultView::is_replaced_by` another.
pub(super) const REPLACED: &str =
    "(revision IS NOT NULL AND EXISTS (SELECT 1 FROM result_index AS newer
    WHERE newer.job_id = result_index.job_id AND newer.rubric = result_index.rubric
    AND newer.revision > result_index.revision
    AND newer.lane <> 'shadow' AND COALESCE(newer.cause, '') <> 'sampled_out'
    AND (result_index.variant IS NULL OR newer.variant = result_index.variant)))";

/// A field that is `None` matches all.
#[derive(Clone, Default)]
pub struct ResultQuery {
    pub rubric: Option<RubricRef>,
    pub status: Option<Status>,
    pub cause: Option<CauseKind>,
    /// Only errors and skips.
    pub unscored: bool,
    pub lane: Option<Lane>,
    pub job_id: Option<String>,
    pub session: Option<String>,
    pub variant: Option<String>,
    /// A result must have them all.
    pub tags: Vec<(String, String)>,
    pub min_score: Option<f64>,
    pub max_score: Option<f64>,
    /// By the job's `timestamp`, or else its arrival.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub after: Option<Cursor>,
    /// Also those whose place a result with more spans has taken.
    pub with_replaced: bool,
    pub samples: Option<Samples>,
    /// The label of a categorical rubric's judge. The index has neither this nor the next.
    pub label: Option<String>,
    /// Text that the reason, or the cause's message, has in any case of letters.
    pub search: Option<String>,
}

/// A result's place in the store. An error that is replaced keeps it, so it is no cursor of changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor(pub i64);

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let place = text.parse().ok().filter(|place| (0..i64::MAX).contains(place));
        place.map(Self).ok_or("give the cursor that the page before ended with")
    }
}

/// The facts of the results in one stretch of the store.
pub struct FactsPage {
    bytes: Vec<u8>,
    has_tags: bool,
    tags: Vec<u64>,
}

impl FactsPage {
    pub(super) fn places(&self) -> Vec<Cursor> {
        self.results().into_iter().map(|(cursor, _)| cursor).collect()
    }

    pub fn results(&self) -> Vec<(Cursor, StoredFacts<'_>)> {
        let is_tagged = |it: &StoredFacts<'_>| {
            self.tags.iter().all(|tag| it.tags().any(|[_, own]| own == *tag))
        };
        let mut results: Vec<_> = StoredFacts::all(&self.bytes, self.has_tags)
            .filter(is_tagged)
            .map(|it| (Cursor(it.seq()), it))
            .collect();
        results.sort_unstable_by_key(|(cursor, _)| *cursor);
        results
    }
}

impl Index {
    /// The places of the results that match, `page` at a time. No statement stays open between pages.
    pub(super) fn find(
        &self,
        query: ResultQuery,
        page: usize,
    ) -> BoxStream<'_, Result<Vec<Cursor>>> {
        if let Some(samples) = query.samples.clone() {
            let places = async move { Ok(self.of_samples(&query, &samples).await?.places()) };
            return stream::once(places).boxed();
        }
        let next = move |(query, left): (ResultQuery, Option<Vec<Range<i64>>>)| async move {
            let mut left = match left {
                Some(left) => left,
                None => self.stretches(&query).await?,
            };
            while !left.is_empty() {
                let mut session = self.0.reader().await?.patient();
                let sql = query
                    .places(&left[0], Order::Oldest, session.is_sqlite())
                    .with(" LIMIT ", page as i64);
                let found: Vec<_> = session
                    .rows::<(i64,)>(sql)
                    .await?
                    .into_iter()
                    .map(|row| Cursor(row.0))
                    .collect();
                match found.get(page - 1) {
                    Some(last) => left[0].start = last.0 + 1,
                    None => drop(left.remove(0)),
                }
                if !found.is_empty() {
                    return Ok(Some((found, (query, Some(left)))));
                }
            }
            Ok(None)
        };
        stream::try_unfold((query, None), next).boxed()
    }

    /// The facts of the results that match. A page is one value, since a row for each would take
    /// several times as long to read. The next is fetched while the caller works on this one.
    pub async fn facts(
        &self,
        query: ResultQuery,
        with_tags: bool,
    ) -> Result<BoxStream<'static, Result<FactsPage>>> {
        if let Some(samples) = &query.samples {
            return Ok(stream::iter([self.of_samples(&query, samples).await]).boxed());
        }
        let pages = |Range { start, end }: Range<i64>| {
            (start..end)
                .step_by(FACTS_AT_ONCE as usize)
                .map(move |from| from..end.min(from + FACTS_AT_ONCE))
        };
        let pages: Vec<_> = self.stretches(&query).await?.into_iter().flat_map(pages).collect();
        let (database, has_tags) = (self.0.clone(), with_tags || !query.tags.is_empty());
        let select = match has_tags {
            true => "SELECT string_agg(facts, '') FROM result_index",
            false => "SELECT string_agg(substr(facts, 1, 80), '') FROM result_index",
        };
        let fetch = move |page: Range<i64>| {
            let (database, query) = (database.clone(), query.clone());
            tokio::spawn(async move {
                let sql = Sql::new(select)
                    .with(" WHERE seq >= ", page.start)
                    .with(" AND seq < ", page.end);
                let row: Option<(Option<Vec<u8>>,)> =
                    database.reader().await?.patient().row(query.conditions(sql)).await?;
                Ok(FactsPage {
                    has_tags,
                    bytes: row.and_then(|row| row.0).unwrap_or_default(),
                    tags: query.tag_keys().collect(),
                })
            })
        };
        let fetched = stream::iter(pages).map(fetch).buffered(2).map_err(StoreError::new);
        Ok(fetched.and_then(std::future::ready).boxed())
    }

    /// Whether a trace or a session has a result.
    pub async fn has_a_revision(&self, job_id: &str, rubric: &str) -> Result<bool> {
        let sql = Sql::new(
            "SELECT seq FROM result_index WHERE job_id = $1 AND rubric = $2 AND revision IS NOT NULL LIMIT 1",
        );
        Ok(self
            .0
            .reader()
            .await?
            .row::<(i64,)>(sql.bind(indexed(job_id)).bind(rubric))
            .await?
            .is_some())
    }

    /// The ranges of places that can have a match now, in order.
    pub(super) async fn stretches(&self, query: &ResultQuery) -> Result<Vec<Range<i64>>> {
        self.catch_up_to_read().await?;
        let mut session = self.0.reader().await?.patient();
        let sql = Sql::new(
            "SELECT (SELECT MIN(seq) FROM result_index), (SELECT MAX(seq) FROM result_index)",
        );
        let Some((Some(first), Some(last))): Option<(Option<i64>, Option<i64>)> =
            session.row(sql).await?
        else {
            return Ok(Vec::new());
        };
        let all = query.after.map_or(first, |after| first.max(after.0 + 1))..last + 1;
        if query.since.or(query.until).is_none() {
            return Ok(vec![all]);
        }
        // Without `+ 0`, SQLite passes over the index.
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
        Ok(blocks.chunk_by(|a, b| a.0 + 1 == b.0).map(stretch).collect())
    }
}

impl ResultQuery {
    pub fn of_rubric(rubric: Option<&RubricRef>) -> Self {
        Self { rubric: rubric.cloned(), ..Self::default() }
    }

    /// With those that are replaced.
    pub fn of_job(job_id: &str) -> Self {
        Self { job_id: Some(job_id.to_owned()), with_replaced: true, ..Self::default() }
    }

    pub(super) fn reads_text(&self) -> bool {
        self.label.is_some() || self.search.is_some()
    }

    /// Whether a result, as JSON, passes the filters that the index cannot apply.
    pub fn admits(&self, json: &str) -> bool {
        #[derive(serde::Deserialize)]
        struct Text {
            label: Option<String>,
            reason: Option<String>,
            cause: Option<juror_core::Cause>,
        }
        let fits = |Text { label, reason, cause }| {
            let text = reason.or(cause.map(|cause| cause.message)).unwrap_or_default();
            (self.label.is_none() || self.label == label)
                && self
                    .search
                    .iter()
                    .all(|words| text.to_lowercase().contains(&words.to_lowercase()))
        };
        !self.reads_text() || serde_json::from_str(json).is_ok_and(fits)
    }

    /// `bytes` are facts with their tags.
    pub(super) fn page_of(&self, bytes: Vec<u8>) -> FactsPage {
        FactsPage { bytes, has_tags: true, tags: self.tag_keys().collect() }
    }

    /// Selects the matches in `stretch`, in order. Left to choose, a planner reads along `seq` and
    /// hopes for early matches, which may be a million rows away. So each form allows one index.
    pub(super) fn places(&self, stretch: &Range<i64>, order: Order, is_sqlite: bool) -> Sql<'_> {
        let direction = if order == Order::Newest { " DESC" } else { "" };
        let within = |sql: Sql<'static>| {
            sql.with(" seq >= ", stretch.start).with(" AND seq < ", stretch.end)
        };
        let rubric = self.rubric.as_ref().map(|rubric| &rubric.name);
        let few = match (&self.job_id, &self.session) {
            (Some(job_id), _) => Some(("job_id = ", job_id)),
            (None, session) => session.as_ref().map(|session| ("session = ", session)),
        };
        let first_tag = self.tag_keys().next().filter(|_| few.is_none());
        let (sql, end) = match (few, first_tag, rubric) {
            (Some((column, value)), ..) => {
                let sql = Sql::new("WITH few AS MATERIALIZED (SELECT * FROM result_index WHERE ");
                let sql = sql
                    .with(column, indexed(value))
                    .then(") SELECT seq FROM few AS result_index WHERE");
                (
                    sql.with(" seq >= ", stretch.start).with(" AND seq < ", stretch.end),
                    " ORDER BY seq",
                )
            }
            (_, Some(tag), _) => {
                let sql = within(Sql::new("SELECT seq FROM result_tags AS tagged WHERE"))
                    .with(" AND tag = ", tag as i64);
                (
                    sql.then(" AND (SELECT TRUE FROM result_index WHERE seq = tagged.seq"),
                    ") ORDER BY seq",
                )
            }
            (.., Some(_)) if is_sqlite => (
                within(Sql::new(
                    "SELECT seq FROM result_index INDEXED BY result_index_by_rubric WHERE",
                )),
                " ORDER BY seq",
            ),
            (.., Some(name)) => {
                let sql = Sql::new("SELECT seq FROM result_index")
                    .with(" WHERE (rubric, seq) >= (", name)
                    .with(", ", stretch.start);
                let sql = sql.with(") AND rubric <= ", name).with(" AND seq + 0 < ", stretch.end);
                return self
                    .other_conditions(sql)
                    .then(" ORDER BY rubric")
                    .then(direction)
                    .then(", seq")
                    .then(direction);
            }
            _ => (within(Sql::new("SELECT seq FROM result_index WHERE")), " ORDER BY seq"),
        };
        let mut sql = self.conditions(sql);
        for tag in self.tag_keys().skip(first_tag.iter().len()) {
            sql = sql
                .with(
                    " AND (SELECT TRUE FROM result_tags WHERE seq = result_index.seq AND tag = ",
                    tag as i64,
                )
                .then(")");
        }
        sql.then(end).then(direction)
    }

    /// All but those on tags.
    pub(super) fn conditions<'a>(&'a self, sql: Sql<'a>) -> Sql<'a> {
        self.other_conditions(
            sql.with_some(" AND rubric = ", self.rubric.as_ref().map(|it| &it.name)),
        )
    }

    /// All but those on tags and on the rubric's name.
    fn other_conditions<'a>(&'a self, sql: Sql<'a>) -> Sql<'a> {
        let bytes = |text: &'a Option<String>| text.as_deref().map(indexed);
        let sql = if self.with_replaced { sql } else { sql.then(" AND NOT ").then(REPLACED) };
        sql.with_some(
            " AND version = ",
            self.rubric.as_ref().and_then(|it| it.version).map(i64::from),
        )
        .with_some(" AND status = ", self.status.map(Status::as_str))
        .with_some(" AND cause = ", self.cause.map(CauseKind::as_str))
        .then(if self.unscored { " AND cause IS NOT NULL" } else { "" })
        .with_some(" AND lane = ", self.lane.map(Lane::as_str))
        .with_some(" AND job_id = ", bytes(&self.job_id))
        .with_some(" AND session = ", bytes(&self.session))
        .with_some(" AND variant = ", bytes(&self.variant))
        .with_some(" AND score >= ", self.min_score.map(sortable))
        .with_some(" AND score <= ", self.max_score.map(sortable))
        .with_some(" AND sampled_at >= ", self.since.map(Timestamp::as_microsecond))
        .with_some(" AND sampled_at < ", self.until.map(Timestamp::as_microsecond))
    }

    fn tag_keys(&self) -> impl Iterator<Item = u64> {
        self.tags.iter().map(|(name, value)| tag_keys(name, value)[1])
    }
}
