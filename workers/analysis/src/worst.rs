//! Ranks stored scores from the worst to the best, across rubrics with different scales.

use foldhash::HashMap;
use futures_util::TryStreamExt;
use juror_base::model::Result;
use juror_core::Score;
use juror_store::{Cursor, ResultQuery, Store};

use super::{ResultSource, source::parse_stored};

/// Returns the cursors of the scored results that match `query`, worst first. Each score is first
/// normalised to its rubric's scale, so that 2 out of 10 ranks below 0.5 out of 1.
pub async fn worst_first(store: &Store, query: ResultQuery) -> Result<Vec<Cursor>> {
    let source = ResultSource::of(store).await?;
    // The index has no scales, so one result of each group is parsed to find the group's.
    let mut scales = HashMap::default();
    let mut ranked = Vec::new();
    let mut pages = store.index.facts(query, false).await?;
    while let Some(page) = pages.try_next().await? {
        for (cursor, stored) in page.results() {
            let facts = stored.facts();
            let Some(score) = facts.score.map(Score) else { continue };
            let scale = match scales.get(&facts.group) {
                Some(scale) => *scale,
                None => {
                    let Some(row) = store.records.row_at(cursor).await? else {
                        continue;
                    };
                    let meaning = source.meaning(&parse_stored(&row.json)?.rubric);
                    *scales.entry(facts.group).or_insert(meaning.ok().map(|meaning| meaning.scale))
                }
            };
            ranked.push((scale.map_or(score, |scale| scale.normalise(score)).0, cursor));
        }
    }
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    Ok(ranked.into_iter().map(|(_, cursor)| cursor).collect())
}
