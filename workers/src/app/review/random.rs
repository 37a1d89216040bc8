//! The random queue. Its labels stand for all of a rubric's traffic, so only two things decide a
//! sample's chance: its time, and whether the judge scored it low. Its label's weight makes up for
//! the second.

use std::collections::HashSet;

use futures_util::TryStreamExt;
use juror_analysis::recent::RECENT;
use juror_base::model::{DrawnSample, Label, Result, ReviewKind};
use juror_core::{
    Rubric, Score,
    stats::{ReviewDraw, Strata},
};
use juror_store::{Cursor, FactsPage, Order, ResultQuery, Samples, Store};

/// About this many samples are drawn, to estimate how the traffic is spread over time.
const POOL: usize = 1000;

/// A sample's position in time. Its key, which is a hash, orders the samples of one moment.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    time: Option<i64>,
    sample: u64,
}

#[derive(Clone, Copy)]
struct Candidate {
    position: Position,
    is_low: bool,
    result: Cursor,
}

/// The result to review.
#[derive(Clone, Copy)]
pub(super) struct Drawn {
    pub(super) result: Cursor,
    /// The weight of its label, if that is not 1. A sample that was offered before keeps its own.
    pub(super) weight: Option<f64>,
}

/// Chooses the result to show to this reviewer next. `labels` must be all of the rubric's.
pub(super) async fn next(
    store: &Store,
    wording: &Rubric,
    query: ResultQuery,
    reviewer: &str,
    labels: &[Label],
) -> Result<Option<Drawn>> {
    let rubric = wording.name();
    let query = ResultQuery { lane: Some(store.index.lane_for_review(rubric).await?), ..query };
    let skipped = store.labels.unlabelled(Some(rubric), ReviewKind::Skip).await?;
    let own_skips = skipped.iter().filter(|skip| skip.by == reviewer).map(|skip| skip.sample);
    // A sample that was labelled for being bad must keep its chance in the draw.
    let random_labels = || labels.iter().filter(|label| label.random);
    let done: HashSet<_> = random_labels().map(|label| label.sample).chain(own_skips).collect();

    // A sample that was shown comes again, or else a reload would pass over it without a record.
    let offered = store.labels.unlabelled(Some(rubric), ReviewKind::Offer).await?;
    let is_waiting = |offer: &&DrawnSample| offer.by == reviewer && !done.contains(&offer.sample);
    let waiting = offered.iter().filter(is_waiting).collect();
    let of_waiting = ResultQuery { samples: Some(waiting), ..query.clone() };
    let (rows, _) = store.records.page(&of_waiting, (Order::Oldest, None), 1, false).await?;
    if let Some(row) = rows.first() {
        return Ok(Some(Drawn { result: row.cursor, weight: None }));
    }

    // Draw a pool of samples. The draw can miss a rubric with few results, so fall back on its
    // latest.
    let is_open = |it: &Candidate| !done.contains(&it.position.sample);
    let mut pool = candidates(&store.index.drawn_for_review(&query, POOL).await?, wording);
    if !pool.iter().any(is_open) {
        let count = RECENT + done.len() as i64;
        pool = candidates(&store.index.latest_for_review(&query, count).await?, wording);
    }
    pool.sort_by_key(|it| it.position);
    pool.dedup_by_key(|it| it.position);
    let all = strata(&pool);
    pool.retain(is_open);
    let mut drawn = among(store, &query, random_labels().collect(), wording).await?;
    drawn.extend(among(store, &query, skipped.iter().collect(), wording).await?);

    // Choose between the low scores and the rest, and then a sample among those.
    let mut random = fastrand::Rng::new();
    let kind = ReviewDraw::of(all, strata(&pool), random.f64());
    let is_of_kind = |it: &Candidate| kind.is_none_or(|kind| kind.is_low == it.is_low);
    pool.retain(is_of_kind);
    let drawn = drawn.into_iter().filter(is_of_kind).map(|it| it.position).collect();
    let chosen = where_labels_are_thinnest(pool, drawn, &mut random);
    Ok(chosen.map(|it| Drawn { result: it.result, weight: kind.map(|kind| kind.weight) }))
}

fn strata(candidates: &[Candidate]) -> Strata {
    let low = candidates.iter().filter(|it| it.is_low).count();
    Strata { low, others: candidates.len() - low }
}

fn candidates(page: &FactsPage, wording: &Rubric) -> Vec<Candidate> {
    let results = page.results().into_iter().map(|(result, stored)| {
        let facts = stored.facts();
        let is_low = facts.score.is_some_and(|score| wording.scale().is_failure(Score(score)));
        Candidate { position: Position { time: facts.time, sample: facts.sample }, is_low, result }
    });
    results.collect()
}

/// Finds those of `samples` that match the query.
async fn among(
    store: &Store,
    query: &ResultQuery,
    samples: Samples,
    wording: &Rubric,
) -> Result<Vec<Candidate>> {
    let query = ResultQuery { samples: Some(samples), ..query.clone() };
    let pages: Vec<_> = store.index.facts(query, false).await?.try_collect().await?;
    Ok(pages.iter().flat_map(|page| candidates(page, wording)).collect())
}

/// The samples that are `drawn` already cut time into gaps. This takes any sample of the gap that
/// has the most traffic, so that labels spread evenly over days and hours alike, whenever they are
/// given. The gaps at the two ends count as one, which gives the first and the last samples the same
/// chance as the others.
fn where_labels_are_thinnest(
    mut pool: Vec<Candidate>,
    mut drawn: Vec<Position>,
    random: &mut fastrand::Rng,
) -> Option<Candidate> {
    pool.sort_by_key(|it| it.position);
    pool.dedup_by_key(|it| it.position);
    drawn.sort_unstable();
    let mut gaps = vec![Vec::new(); drawn.len().max(1)];
    for candidate in pool {
        let gap = drawn.partition_point(|it| *it < candidate.position) % gaps.len();
        gaps[gap].push(candidate);
    }
    // Shuffling breaks a tie between gaps at random.
    random.shuffle(&mut gaps);
    random.choice(gaps.into_iter().max_by_key(Vec::len)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_sample_of_a_period_has_the_same_chance() {
        let position = |time: i64| Position { time: Some(time), sample: 0 };
        let all = Vec::from_iter((0..20).map(|it| Candidate {
            position: position(it),
            is_low: false,
            result: Cursor(it),
        }));
        let mut random = fastrand::Rng::with_seed(1);
        let mut times_drawn = [0; 20];
        for _ in 0..4000 {
            let mut drawn = Vec::new();
            for _ in 0..5 {
                let open = all.iter().filter(|it| !drawn.contains(&it.position)).copied().collect();
                let next = where_labels_are_thinnest(open, drawn.clone(), &mut random).unwrap();
                times_drawn[next.result.0 as usize] += 1;
                drawn.push(next.position);
            }
        }
        // Each is expected 1,000 times, with a standard deviation of 27.
        assert!(times_drawn.iter().all(|times| (900..1100).contains(times)), "{times_drawn:?}");
    }
}
