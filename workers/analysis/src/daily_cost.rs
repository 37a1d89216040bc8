//! Works out what a day of live traffic costs under today's rules, from the last day's results.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use juror_base::model::{Result, tag_keys};
use juror_core::{Lane, RubricRef, Status, Usd};
use juror_store::{Order, ResultQuery, Store};
use juror_traffic::Rule;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{ResultSource, groups::Reading, slices::SliceKeys};

const DAY: SignedDuration = SignedDuration::from_hours(24);
/// Traffic that began more lately than this says too little about a day.
const SHORTEST_TRAFFIC: SignedDuration = SignedDuration::from_mins(10);
const MOST_RESULTS: usize = 30_000;

/// What one rubric takes in a day.
#[derive(Clone, Serialize, JsonSchema)]
pub struct DailyCost {
    pub rubric: String,
    /// The jobs that today's rules draw, whether or not a budget has room for them.
    pub jobs: u64,
    pub usd: Usd,
}

#[derive(Default)]
struct Sums {
    /// The jobs that today's rules would have drawn.
    drawn: f64,
    /// The jobs that no budget turned away, and what those cost.
    served: f64,
    usd: f64,
}

/// Gives each rubric's cost for a day, the dearest first, or `None` if there is too little traffic.
pub async fn daily_costs(store: &Store, rules: &[Rule]) -> Result<Option<Vec<DailyCost>>> {
    let now = Timestamp::now();
    let source = ResultSource::of(store).await?;
    let source = source.narrowed(|it| (it.lane, it.since) = (Some(Lane::Live), Some(now - DAY)));
    let mut sums = BTreeMap::<String, Sums>::new();
    let mut rules_of = BTreeMap::<String, Vec<&Rule>>::new();
    let mut first = now.as_microsecond();
    let reading = Reading { with_slices: true, at_most: Some(MOST_RESULTS), ..Reading::default() };
    let reading = source.each_counted_as(None, reading, |group, facts, _, slices| {
        let (Some(name), Ok(rubric)) = (&group.rubric.name, source.rubric(&group.rubric)) else {
            return Ok(());
        };
        if !sums.contains_key(name) {
            let sampled_as = rubric.follows().map_or(name, |follows| &follows.rubric);
            let lists_it =
                |rule: &&Rule| rule.references().any(|it: RubricRef| it.name == *sampled_as);
            rules_of.insert(name.clone(), rules.iter().filter(lists_it).collect());
            sums.insert(name.clone(), Sums::default());
        }
        let own = sums.get_mut(name).expect("it was just added");
        own.drawn += todays_rate(&rules_of[name], slices).map_or(1.0, |it| it / facts.draw.rate);
        if group.status != Status::Skipped || group.is_no_reply {
            own.served += 1.0;
            own.usd += facts.cost_usd;
        }
        first = first.min(facts.time.unwrap_or(first));
        Ok(())
    });
    let read_share = Box::pin(reading).await?;

    // A fleet that is younger than a day has shown only a part of one.
    let older =
        ResultQuery { lane: Some(Lane::Live), until: Some(now - DAY), ..ResultQuery::default() };
    let has_older =
        !store.records.page(&older, (Order::Newest, None), 1, false).await?.0.is_empty();
    let seen =
        if has_older { DAY } else { SignedDuration::from_micros(now.as_microsecond() - first) };
    if seen < SHORTEST_TRAFFIC || sums.is_empty() {
        return Ok(None);
    }
    let days = seen.div_duration_f64(DAY) * read_share;
    let cost = |(rubric, Sums { drawn, served, usd })| {
        let usd = Usd::try_from(drawn / days * usd / f64::max(served, 1.0)).unwrap_or_default();
        DailyCost { rubric, jobs: (drawn / days).round() as u64, usd }
    };
    let mut costs = Vec::from_iter(sums.into_iter().map(cost));
    costs.sort_by_key(|cost| std::cmp::Reverse(cost.usd));
    Ok(Some(costs))
}

/// The rate at which the first of `rules` that matches a result's `slices` samples now. It is `None`
/// if the index cannot tell which rule that is, and the result's own rate then stands.
fn todays_rate(rules: &[&Rule], slices: &[SliceKeys]) -> Option<f64> {
    for rule in rules {
        let mut has_all = true;
        for (name, value) in rule.conditions() {
            let keys = tag_keys(name, value);
            if value.ends_with('*') || slices.iter().all(|[kind, _]| *kind != keys[0]) {
                return None;
            }
            has_all &= slices.contains(&keys);
        }
        if has_all {
            return Some(rule.chance().rate).filter(|_| !rule.has_slices());
        }
    }
    None
}
