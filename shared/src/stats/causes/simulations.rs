//! Plants causes in made-up traffic, and counts how often they and others are named.
//!
//! The traffic has 370 slices, a locale that always fails, and a new variant on 60% of the later
//! traffic. It comes in sessions of one to five turns that share a mood, and a third of the tenants
//! are sampled at half the rate of the rest.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::{SliceChange, SlicedScore, WeakSlice, weak_slices};
use crate::stats::{Draw, simulated_runs};

// The first slice of each kind.
const TENANTS: u32 = 0;
const USERS: u32 = 50;
const TOPICS: u32 = 350;
const TOOLS: u32 = 358;
const FOREIGN: u32 = 364;
const NEW_VARIANT: u32 = 366;
const DOCUMENT: u32 = 368;
const TOOL_ERROR: u32 = 369;
const SLICES: u32 = 370;

const TENANT: u32 = TENANTS + 1;
/// Stands for a fall in all the traffic alike.
const EVERYTHING: u32 = SLICES;
/// The share of the turns that repeat their session's luck, which makes turns correlate.
const SHARED_LUCK: f64 = 0.6;

type Sample = (f64, Draw, Vec<u32>);

fn kinds() -> Vec<u64> {
    let firsts = [TENANTS, USERS, TOPICS, TOOLS, FOREIGN, NEW_VARIANT, DOCUMENT, TOOL_ERROR];
    (0..SLICES).map(|slice| firsts.partition_point(|first| *first <= slice) as u64).collect()
}

/// Makes traffic that is as precise as `effective` independent scores of equal weight.
fn traffic(random: &mut Rng, effective: f64, planted: &[u32], is_after: bool) -> Vec<Sample> {
    let has = |cause| planted.contains(&cause);
    let harmonic: f64 = (1..=50).map(|rank| 1.0 / f64::from(rank)).sum();
    let mut samples = Vec::new();
    let (mut weight, mut variance) = (0.0, 1e-9);
    while weight * weight / variance < effective {
        let mut left = random.f64() * harmonic;
        let tenant = (0..49).find(|rank| {
            left -= 1.0 / f64::from(rank + 1);
            left < 0.0
        });
        let tenant = tenant.unwrap_or(49);
        let rate = if tenant % 3 == 2 { 0.1 } else { 0.2 };
        if random.f64() > rate {
            continue;
        }
        let is_foreign = random.f64() < if has(FOREIGN) { 0.15 } else { 0.04 };
        let is_new = is_after && random.f64() < 0.6;
        let user = random.u32(..300);
        let draw = Draw { rate, cluster: Some(random.u64(..)), user: None };
        let (turns, mood) = (random.u32(1..=5), random.f64());
        for _ in 0..turns {
            let (topic, tool) = (random.u32(..8), random.u32(..6));
            let is_stale = is_after && topic == 0 && random.f64() < 0.6;
            let has_failed = tool == 0 && random.f64() < if has(TOOL_ERROR) { 0.4 } else { 0.03 };
            let mut slices = vec![TENANTS + tenant, USERS + user, TOPICS + topic, TOOLS + tool];
            slices.extend([FOREIGN + u32::from(!is_foreign), NEW_VARIANT + u32::from(!is_new)]);
            slices.extend(is_stale.then_some(DOCUMENT));
            slices.extend(has_failed.then_some(TOOL_ERROR));
            let factors = [
                (is_foreign, 0.05),
                (has_failed, 0.1),
                (is_new && has(NEW_VARIANT), 0.88),
                (is_stale && has(DOCUMENT), 0.3),
                (TENANTS + tenant == TENANT && has(TENANT), 0.6),
                (has(EVERYTHING), 0.88),
            ];
            let chance: f64 = factors.iter().filter(|it| it.0).map(|it| it.1).product();
            let luck = if random.f64() < SHARED_LUCK { mood } else { random.f64() };
            samples.push((f64::from(luck < 0.95 * chance), draw, slices));
        }
        let turns = f64::from(turns);
        weight += turns / rate;
        variance += (turns + SHARED_LUCK.powi(2) * turns * (turns - 1.0)) / (rate * rate);
    }
    samples
}

fn explain(periods: [&[Sample]; 2], kinds: &[u64]) -> Vec<WeakSlice> {
    fn sliced((score, draw, slices): &Sample) -> SlicedScore<'_> {
        SlicedScore { score: *score, draw: *draw, slices }
    }
    weak_slices(periods.map(|samples| samples.iter().map(sliced).collect()), kinds)
}

/// Returns how often all that was planted is named, and how often anything else is.
fn rates(planted: &[u32], effective: f64) -> (f64, f64) {
    let runs = simulated_runs(100);
    let real = BTreeSet::from_iter(planted.iter().copied().filter(|it| *it != EVERYTHING));
    let (mut named, mut wrong) = (0.0, 0.0);
    let mut random = Rng::with_seed(7);
    for _ in 0..runs {
        let before = traffic(&mut random, 3000.0, &[], false);
        let after = traffic(&mut random, effective, planted, true);
        let found = explain([&before, &after], &kinds());
        let causes = found.iter().filter(|it| it.change.is_some());
        let causes = BTreeSet::from_iter(causes.flat_map(|it| it.slices.clone()));
        named += f64::from(real.is_subset(&causes));
        wrong += f64::from(!causes.is_subset(&real));
    }
    println!("{planted:?} at {effective}: {named} named and {wrong} wrong in {runs}");
    (named / runs as f64, wrong / runs as f64)
}

#[test]
fn simulated_single_causes_are_named_and_others_are_not() {
    for planted in [NEW_VARIANT, DOCUMENT, TOOL_ERROR, TENANT, FOREIGN] {
        let (named, wrong) = rates(&[planted], 1000.0);
        assert!(named >= 0.95 && wrong <= 0.05, "{planted}: {named}, {wrong}");
    }
}

#[test]
fn simulated_steady_traffic_and_falls_in_everything_name_nothing() {
    for planted in [&[][..], &[EVERYTHING]] {
        assert!(rates(planted, 1000.0).1 <= 0.05, "{planted:?}");
    }
}

#[test]
fn simulated_causes_are_named_together() {
    let (named, wrong) = rates(&[NEW_VARIANT, DOCUMENT, TOOL_ERROR], 3000.0);
    assert!(named >= 0.95 && wrong <= 0.05, "{named}, {wrong}");
}

#[test]
fn each_cause_says_how_it_changed_and_the_parts_add_up_to_the_fall() {
    let mut random = Rng::with_seed(1);
    let before = traffic(&mut random, 20_000.0, &[], false);
    let after = traffic(&mut random, 20_000.0, &[DOCUMENT, TENANT, TOOL_ERROR], true);
    let found = explain([&before, &after], &kinds());
    let change_of = |slice| found.iter().find(|it| it.slices == [slice]).unwrap().change;
    assert_eq!(change_of(DOCUMENT), Some(SliceChange::New));
    assert_eq!(change_of(TENANT), Some(SliceChange::Worse));
    assert_eq!(change_of(TOOL_ERROR), Some(SliceChange::Grew));
    assert_eq!(change_of(FOREIGN), None);

    let mean = |all: &[Sample]| {
        let total: f64 = all.iter().map(|it| it.0 * it.1.weight()).sum();
        total / all.iter().map(|it| it.1.weight()).sum::<f64>()
    };
    let explained: f64 = found.iter().filter(|it| it.change.is_some()).map(|it| it.fall).sum();
    assert!((mean(&before) - mean(&after) - explained).abs() < 0.012, "{found:?}");
}

#[test]
fn one_long_session_that_went_wrong_is_no_cause() {
    let mut random = Rng::with_seed(2);
    let before = traffic(&mut random, 3000.0, &[], false);
    let mut after = traffic(&mut random, 3000.0, &[], true);
    let draw = Draw { rate: 0.2, cluster: Some(1), user: None };
    after.extend(vec![(0.0, draw, vec![SLICES]); 60]);
    let kinds = [kinds(), vec![kinds()[USERS as usize]]].concat();
    let found = explain([&before, &after], &kinds);
    assert!(found.iter().all(|it| it.change.is_none()), "{found:?}");
}

#[test]
fn a_tag_that_is_only_newly_sent_is_no_cause() {
    let mut random = Rng::with_seed(3);
    let mut before = traffic(&mut random, 10_000.0, &[], false);
    before.iter_mut().for_each(|it| it.2.retain(|slice| !(FOREIGN..NEW_VARIANT).contains(slice)));
    let after = traffic(&mut random, 10_000.0, &[], true);
    let found = explain([&before, &after], &kinds());
    assert!(found.iter().any(|it| it.slices == [FOREIGN] && it.change.is_none()), "{found:?}");
}

#[test]
fn slices_that_hold_the_same_samples_are_named_together() {
    let mut random = Rng::with_seed(4);
    let before = traffic(&mut random, 3000.0, &[], false);
    let mut after = traffic(&mut random, 3000.0, &[DOCUMENT], true);
    after.iter_mut().filter(|it| it.2.contains(&DOCUMENT)).for_each(|it| it.2.push(SLICES));
    let found = explain([&before, &after], &[kinds(), vec![99]].concat());
    assert_eq!(BTreeSet::from_iter(found[0].slices.clone()), [DOCUMENT, SLICES].into());
}
