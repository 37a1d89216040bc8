//! Reads that the index answers alone, without the results' JSON. Statistics and review queues use
//! them, since they look at many results and need only a few numbers from each.

use std::{collections::BTreeMap, ops::Range};

use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use juror_base::model::{Facts, ResultView};
use juror_core::Lane;
use tokio_util::task::AbortOnDropHandle;

use super::{
    index::{
        entry::{WITHOUT_TAGS, indexed},
        unindexed,
    },
    query::IS_TRAFFIC,
    scan::{BLOCK, of_rubric, split},
};
use crate::{
    Cursor, Index, Order, Result, ResultQuery, Samples, StoreError, StoredFacts,
    db::{
        session::Session,
        sql::{MOST_KEYS, Sql},
    },
};

/// How many values of `seq` one page of facts covers.
const FACTS_AT_ONCE: i64 = 2 * BLOCK;
/// How many values of `seq` one page covers when only some pages are read. Small pages spread the
/// reading over more moments.
const FACTS_IN_A_SPREAD: i64 = 1024;
/// How many statements a random draw may take.
const MOST_DRAWS: usize = 16;
/// Keeps the results whose sample is stored, since a reviewer can be shown no others.
const HAS_TEXT: &str = " AND EXISTS (SELECT 1 FROM samples WHERE result_seq = result_index.seq)";

/// The facts of some results, packed as the index stores them.
pub struct FactsPage {
    bytes: Vec<u8>,
    /// Whether each result's tags and other slices follow its facts in `bytes`.
    has_tags: bool,
    /// For each tag that the query asks for, the keys of its forms.
    tags: Vec<Vec<u64>>,
}

impl FactsPage {
    /// Wraps packed facts that include their tags.
    fn new(query: &ResultQuery, bytes: Vec<u8>) -> Self {
        Self { bytes, has_tags: true, tags: query.tag_keys().collect() }
    }

    pub(super) fn cursors(&self) -> Vec<Cursor> {
        self.results().into_iter().map(|(cursor, _)| cursor).collect()
    }

    /// Unpacks the results that have the query's tags, oldest first. The statement that made the
    /// page has applied the other filters.
    pub fn results(&self) -> Vec<(Cursor, StoredFacts<'_>)> {
        let is_tagged = |stored: &StoredFacts<'_>| {
            self.tags.iter().all(|forms| stored.slices().any(|[_, own]| forms.contains(&own)))
        };
        let mut results: Vec<_> = StoredFacts::all(&self.bytes, self.has_tags)
            .filter(is_tagged)
            .map(|stored| (Cursor(stored.seq()), stored))
            .collect();
        results.sort_unstable_by_key(|(cursor, _)| *cursor);
        results
    }
}

impl Index {
    /// Streams the facts of the results that match. The database joins each page into one value,
    /// since a row for each result would take several times as long to read. The next page is
    /// fetched while the caller works on this one.
    pub async fn facts(
        &self,
        query: ResultQuery,
        with_tags: bool,
    ) -> Result<BoxStream<'static, Result<FactsPage>>> {
        if let Some(samples) = &query.samples {
            return Ok(stream::iter([self.of_samples(&query, samples).await]).boxed());
        }
        let pages = split(self.stretches(&query).await?, FACTS_AT_ONCE);
        Ok(self.pages_of_facts(query, with_tags, pages))
    }

    /// Reads the facts of about `most` matches, from pages that are spread evenly over them all.
    /// Returns the pages in order, and the share of the pages that was read.
    pub async fn spread_of_facts(
        &self,
        query: ResultQuery,
        most: usize,
    ) -> Result<(Vec<FactsPage>, f64)> {
        // With the bits of their numbers reversed, the first few pages are evenly spaced, and each
        // later one fills a gap. A fixed step would fall in with a daily rhythm.
        let all = split(self.narrow_stretches(&query).await?, FACTS_IN_A_SPREAD);
        let mut order = Vec::from_iter(0..all.len());
        order.sort_by_key(|number| number.reverse_bits());
        let ranges = order.iter().map(|number| all[*number].clone()).collect();
        let mut pages = self.pages_of_facts(query, true, ranges);
        let mut read = BTreeMap::new();
        let mut matches = 0;
        while matches < most
            && let Some(page) = pages.try_next().await?
        {
            matches += page.results().len();
            read.insert(order[read.len()], page);
        }
        let share =
            if read.len() == all.len() { 1.0 } else { read.len() as f64 / all.len() as f64 };
        Ok((read.into_values().collect(), share))
    }

    /// Reads the facts of these results, in no order.
    pub(super) async fn facts_at(&self, cursors: &[Cursor]) -> Result<Vec<(Cursor, Facts)>> {
        let mut session = self.0.reader().await?;
        let mut bytes = Vec::new();
        for some in cursors.chunks(MOST_KEYS) {
            let sql = Sql::new("SELECT string_agg(").then(WITHOUT_TAGS);
            let sql = sql.then(", '') FROM result_index WHERE seq").among(some, |cursor| cursor.0);
            bytes.extend(packed_facts(&mut session, sql).await?);
        }
        Ok(StoredFacts::all(&bytes, false).map(|it| (Cursor(it.seq()), it.facts())).collect())
    }

    fn pages_of_facts(
        &self,
        query: ResultQuery,
        with_tags: bool,
        pages: Vec<Range<i64>>,
    ) -> BoxStream<'static, Result<FactsPage>> {
        let database = self.0.clone();
        let has_tags = with_tags || query.wanted_tags().next().is_some();
        let column = if has_tags { "result_facts" } else { WITHOUT_TAGS };
        let fetch = move |page: Range<i64>| {
            let database = database.clone();
            let query = query.clone();
            #[allow(clippy::disallowed_methods, reason = "the stream waits for the task")]
            AbortOnDropHandle::new(tokio::spawn(async move {
                let sql = Sql::new("SELECT string_agg(")
                    .then(column)
                    .then(", '') FROM result_index")
                    .with(" WHERE seq >= ", page.start)
                    .with(" AND seq < ", page.end);
                let mut session = database.reader().await?.without_timeout();
                let bytes = packed_facts(&mut session, query.conditions(sql)).await?;
                Ok(FactsPage { has_tags, ..FactsPage::new(&query, bytes) })
            }))
        };
        let fetched = stream::iter(pages).map(fetch).buffered(2).map_err(StoreError::new);
        fetched.and_then(std::future::ready).boxed()
    }

    /// Whether the trace or session with this id has a result under the rubric.
    pub async fn has_a_revision(&self, job_id: &str, rubric: &str) -> Result<bool> {
        let sql = Sql::new(
            "SELECT seq FROM result_index WHERE job_id = $1 AND rubric = $2 AND revision IS NOT NULL LIMIT 1",
        );
        let mut session = self.0.reader().await?;
        // This comes first, so that a backlog that ends between the two reads hides no result.
        let unindexed = unindexed::results_of(&mut session, &[job_id], "").await?;
        let is_one =
            |it: &ResultView| it.rubric.name.as_deref() == Some(rubric) && it.revision().is_some();
        let indexed = session.row::<(i64,)>(sql.bind(indexed(job_id)).bind(rubric)).await?;
        Ok(indexed.is_some() || unindexed.iter().any(is_one))
    }

    /// Returns the `seq` of the first and the last result, or zeros if there are none.
    pub async fn extent(&self) -> Result<(i64, i64)> {
        let sql = Sql::new("SELECT (SELECT MIN(seq) FROM results), (SELECT MAX(seq) FROM results)");
        let ends: Option<(Option<i64>, Option<i64>)> = self.0.reader().await?.row(sql).await?;
        Ok(ends.and_then(|(first, last)| first.zip(last)).unwrap_or_default())
    }

    /// Returns the matches among the last `count` results of the query's rubric.
    pub async fn latest(&self, query: &ResultQuery, count: i64) -> Result<FactsPage> {
        let (Some(bounds), Some(rubric)) = (self.bounds(query).await?, &query.rubric) else {
            return Ok(FactsPage::new(query, Vec::new()));
        };
        let mut session = self.0.reader().await?.without_timeout();
        let sql = Sql::new("SELECT string_agg(result_facts, '') FROM (SELECT * FROM result_index");
        let sql = of_rubric(sql, &rubric.name, bounds.start, Order::Newest, session.is_sqlite());
        let sql = sql.with(" LIMIT ", count).then(") AS result_index WHERE TRUE");
        Ok(FactsPage::new(query, packed_facts(&mut session, query.conditions(sql)).await?))
    }

    /// Draws about `wanted` matches at random, among those that a reviewer can be shown. Each is
    /// equally likely, and may be drawn twice. The draw tries random values of `seq`, so it may
    /// find nothing if matches are rare.
    pub async fn drawn_for_review(&self, query: &ResultQuery, wanted: usize) -> Result<FactsPage> {
        let Some(bounds) = self.bounds(query).await? else {
            return Ok(FactsPage::new(query, Vec::new()));
        };
        let mut session = self.0.reader().await?;
        let mut bytes = Vec::new();
        for _ in 0..MOST_DRAWS {
            let seqs = [(); MOST_KEYS].map(|()| fastrand::i64(bounds.clone()));
            let sql = Sql::new("WITH few AS MATERIALIZED (SELECT * FROM result_index WHERE seq")
                .among(&seqs, |seq| *seq)
                .then(") SELECT string_agg(result_facts, '') FROM few AS result_index WHERE TRUE");
            let sql = query.conditions(sql).then(IS_TRAFFIC).then(HAS_TEXT);
            bytes.extend(packed_facts(&mut session, sql).await?);
            if StoredFacts::all(&bytes, true).count() >= wanted {
                break;
            }
        }
        Ok(FactsPage::new(query, bytes))
    }

    /// Returns the last `count` matches that a reviewer can be shown. If there are few, this reads
    /// all of the rubric's rows in the index.
    pub async fn latest_for_review(&self, query: &ResultQuery, count: i64) -> Result<FactsPage> {
        let sql = Sql::new(
            "SELECT string_agg(result_facts, '') FROM (SELECT result_facts FROM result_index WHERE TRUE",
        );
        let sql = query.conditions(sql).then(IS_TRAFFIC).then(HAS_TEXT);
        let sql = sql.with(" ORDER BY seq DESC LIMIT ", count).then(") AS latest");
        let mut session = self.0.reader().await?.without_timeout();
        Ok(FactsPage::new(query, packed_facts(&mut session, sql).await?))
    }

    /// Chooses the lane that a rubric's reviewers draw from: live traffic if it has any, and
    /// otherwise files.
    pub async fn lane_for_review(&self, rubric: &str) -> Result<Lane> {
        self.catch_up_to_read().await?;
        let sql = Sql::new("SELECT seq FROM result_index")
            .with(" WHERE rubric = ", rubric)
            .with(" AND lane = ", Lane::Live.as_str())
            .then(IS_TRAFFIC)
            .then(" ORDER BY seq DESC LIMIT 1");
        let latest: Option<(i64,)> = self.0.reader().await?.without_timeout().row(sql).await?;
        Ok(if latest.is_some() { Lane::Live } else { Lane::Offline })
    }

    /// Returns the matches that are results of the `wanted` samples.
    pub(super) async fn of_samples(
        &self,
        query: &ResultQuery,
        wanted: &Samples,
    ) -> Result<FactsPage> {
        self.catch_up_to_read().await?;
        let mut session = self.0.reader().await?.without_timeout();
        let mut bytes = Vec::new();
        for job_ids in wanted.job_ids.chunks(MOST_KEYS) {
            let sql = Sql::new("WITH few AS MATERIALIZED (SELECT * FROM result_index WHERE job_id")
                .among(job_ids, |id| indexed(id))
                .then(") SELECT rubric, result_facts FROM few AS result_index WHERE rubric IS NOT NULL")
                .with_some(" AND seq > ", query.after.map(|after| after.0));
            for (rubric, facts) in session.rows::<(String, Vec<u8>)>(query.conditions(sql)).await? {
                let sample =
                    StoredFacts::all(&facts, true).next().map(|stored| stored.facts().sample);
                if sample.is_some_and(|sample| wanted.keys.contains(&(rubric, sample))) {
                    bytes.extend(facts);
                }
            }
        }
        Ok(FactsPage::new(query, bytes))
    }
}

/// Runs a statement that selects one `string_agg` of facts, and returns its bytes.
async fn packed_facts(session: &mut Session, sql: Sql<'_>) -> Result<Vec<u8>> {
    let row: Option<(Option<Vec<u8>>,)> = session.row(sql).await?;
    Ok(row.and_then(|row| row.0).unwrap_or_default())
}
