//! Ranks stored scores across scales.

use foldhash::HashMap;
use futures_util::TryStreamExt;
use juror_core::Score;

use super::{ResultSource, source::parse_stored};
use crate::{
    model::Result,
    store::{Cursor, ResultQuery, Store},
};

/// The places of the scores that match, with the lowest for its scale first.
pub async fn worst_first(store: &Store, query: ResultQuery) -> Result<Vec<Cursor>> {
    let (source, mut scales, mut ranked) =
        (ResultSource::of(store).await?, HashMap::default(), Vec::new());
    let mut pages = store.index.facts(query, false).await?;
    while let Some(page) = pages.try_next().await? {
        for (cursor, stored) in page.results() {
            let facts = stored.facts();
            let Some(score) = facts.score.map(Score) else { continue };
            let scale = match scales.get(&facts.group) {
                Some(scale) => *scale,
                None => {
                    let Some(row) = store.records.rows_at(&[cursor], false).await?.pop() else {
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
