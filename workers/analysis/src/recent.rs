//! Reads a rubric's latest scores, at a cost that does not grow with the store.

use std::sync::Arc;

use foldhash::HashMap;
use futures_util::TryStreamExt;
use juror_base::model::{Result, ResultView};
use juror_core::{Lane, Status};
use juror_store::{Cursor, FactsPage, ResultQuery, Store};

use super::source::parse_stored;

/// How many of a rubric's latest scores are read.
pub const RECENT: i64 = 10_000;

/// One stored score, as the index has it.
#[derive(Clone)]
pub struct Scored {
    /// The result's cursor in the store.
    pub place: Cursor,
    pub sample: u64,
    pub score: f64,
    /// A result of the same group, which may be for another sample. It has the same rubric version,
    /// lane, scorer and category, so only one result of each group needs to be parsed.
    pub like: Arc<ResultView>,
}

/// The latest [`RECENT`] scores that match `query`, oldest first.
pub async fn latest(store: &Store, query: &ResultQuery) -> Result<Vec<Scored>> {
    let only_scores = ResultQuery { status: Some(Status::Scored), ..query.clone() };
    scores_of(store, store.index.latest(&only_scores, RECENT).await?).await
}

/// Pairs the scores of each sample that both `version` and another version have scored, with the
/// score of `version` first. A fallback judge's scores are left out.
pub fn pairs(scores: &[Scored], version: u32) -> Vec<[&Scored; 2]> {
    let is_own = |it: &&Scored| it.like.rubric.version == Some(version);
    let judged = || scores.iter().filter(|it| !it.like.fallback);
    let own: HashMap<_, _> = judged().filter(is_own).map(|it| (it.sample, it)).collect();
    let others = judged().filter(|it| !is_own(it));
    others.filter_map(|other| Some([*own.get(&other.sample)?, other])).collect()
}

impl Scored {
    /// Whether the score says something about the application. A shadow score only tests a rubric.
    pub fn counts(&self) -> bool {
        self.like.lane != Some(Lane::Shadow)
    }
}

/// Joins each score in a page of the index with one parsed result of its group.
async fn scores_of(store: &Store, page: FactsPage) -> Result<Vec<Scored>> {
    let results: Vec<_> = page.results().into_iter().map(|(at, it)| (at, it.facts())).collect();
    let one_of_each: HashMap<_, _> = results.iter().map(|(at, it)| (it.group, *at)).collect();
    let mut groups = HashMap::default();
    let mut rows = store.records.rows_at(one_of_each.into_values().collect(), false);
    while let Some(row) = rows.try_next().await? {
        let view = parse_stored(&row.json)?;
        groups.insert(view.facts().group, Arc::new(view));
    }
    let scored = results.into_iter().filter_map(|(place, facts)| {
        let like = groups.get(&facts.group)?.clone();
        Some(Scored { place, sample: facts.sample, score: facts.score?, like })
    });
    Ok(scored.collect())
}
