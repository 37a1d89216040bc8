//! A counted and sorted list of results for a person, with the results of one sample together.

use std::collections::{HashMap, HashSet};

use futures_util::TryStreamExt;
use juror_analysis::ResultSource;
use juror_base::model::{Facts, Result, ResultView, memory};
use juror_core::Score;
use juror_store::{Cursor, ResultQuery};

use super::{Listed, bytes_to_show, listed, narrowed};
use crate::app::App;

/// How many of the latest matches are counted and sorted at once.
const SORTED_AT_ONCE: usize = 10_000;
/// The most results of one sample that are shown, since a job's id may be used again and again.
const RESULTS_OF_A_SAMPLE: usize = 12;

#[derive(Clone, Copy, Default, PartialEq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sort {
    /// By the time of the sample, and not by when it was scored.
    #[default]
    Newest,
    Oldest,
    /// By the lowest of the sample's scores, each on its own scale.
    Lowest,
}

pub struct Listing {
    /// The results of each sample that is shown. The first of each has the sample's text.
    pub shown: Vec<Vec<Listed>>,
    /// How many samples match, among those that were counted.
    pub samples: usize,
    pub results: usize,
    /// The cursor from which to count older results, if there may be more.
    pub older: Option<Cursor>,
}

/// Lists up to `most` samples from before the cursor `from`, after the first `skip` of them.
pub async fn listing(
    app: &App,
    (query, reviewed): (ResultQuery, Option<&str>),
    (from, sort, skip): (Option<Cursor>, Sort, usize),
    most: usize,
    source: &ResultSource,
) -> Result<Listing> {
    let records = &app.store().await?.records;
    let query = narrowed(app, query, reviewed).await?;
    let (mut found, older) = records.latest_matches(&query, from, SORTED_AT_ONCE).await?;
    found.sort_by_key(|(cursor, facts)| std::cmp::Reverse((facts.time, *cursor)));
    match sort {
        Sort::Newest => {}
        Sort::Oldest => found.reverse(),
        Sort::Lowest => sort_lowest_first(app, &mut found, source).await?,
    }

    let mut by_sample = HashMap::<u64, Vec<Cursor>>::new();
    found
        .iter()
        .for_each(|(cursor, facts)| by_sample.entry(facts.sample).or_default().push(*cursor));
    let mut seen = HashSet::new();
    let in_order =
        found.iter().map(|(_, facts)| facts.sample).filter(|sample| seen.insert(*sample));
    let mut shown = Vec::new();
    let mut held_bytes = 0;
    for sample in Vec::from_iter(in_order.skip(skip).take(most)) {
        let cursors = &by_sample[&sample];
        let others = Vec::from_iter(cursors.iter().skip(1).take(RESULTS_OF_A_SAMPLE - 1).copied());
        let mut rows: Vec<_> = records.rows_at(vec![cursors[0]], true).try_collect().await?;
        rows.extend(records.rows_at(others, false).try_collect::<Vec<_>>().await?);
        memory::need(held_bytes + bytes_to_show(&rows)).await?;
        held_bytes += rows.iter().map(|row| 2 * row.json.len()).sum::<usize>();
        let results = rows.into_iter().map(|row| Ok(listed(row)?.with_only_excerpts()));
        shown.extend(Some(results.collect::<Result<Vec<_>>>()?).filter(|it| !it.is_empty()));
    }
    Ok(Listing { shown, samples: by_sample.len(), results: found.len(), older })
}

/// The index has no scales, so one result of each group is read to find the group's.
async fn sort_lowest_first(
    app: &App,
    found: &mut [(Cursor, Facts)],
    source: &ResultSource,
) -> Result<()> {
    let one_of_each =
        HashMap::<_, _>::from_iter(found.iter().map(|(at, facts)| (facts.group, *at)));
    let mut rows = app.store().await?.records.rows_at(one_of_each.into_values().collect(), false);
    let mut scales = HashMap::new();
    while let Some(row) = rows.try_next().await? {
        let Ok(view) = ResultView::parse(row.json.as_bytes()) else { continue };
        scales.extend(source.meaning(&view.rubric).map(|it| (view.facts().group, it.scale)));
    }
    let share = |facts: &Facts| Some(scales.get(&facts.group)?.normalise(Score(facts.score?)).0);
    let rank = |facts: &Facts| share(facts).unwrap_or(f64::INFINITY);
    found.sort_by(|a, b| rank(&a.1).total_cmp(&rank(&b.1)));
    Ok(())
}
