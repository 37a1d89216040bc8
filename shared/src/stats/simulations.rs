//! Simulations that measure how often a confidence interval holds the truth on traffic that is
//! uneven, clustered or partly unscored, and how wide it is on traffic that is none of those.

use fastrand::Rng;

use super::{timeline::HOUR_MICROSECONDS, *};
use crate::Scale;

const DAY: i64 = 24 * HOUR_MICROSECONDS;
const RUNS: usize = 300;

/// A sample, and the label that people would give it.
#[derive(Clone, Copy)]
struct Truth {
    sample: Observation,
    label: f64,
}

/// Draws a sample from some time on `day`. It passes with the probability `rate`, and its judge is
/// always right.
fn sample(rate: f64, day: i64, random: &mut Rng) -> Truth {
    let label = f64::from(random.f64() < rate);
    let time = Some(day * DAY + random.i64(0..DAY));
    Truth { sample: Observation { time, ..Observation::scored(label) }, label }
}

/// Draws one day of samples for each pass rate in `rates`. The judge wrongly passes half of the
/// failures.
fn leniently_judged(rates: &[f64], per_day: usize, random: &mut Rng) -> Vec<Truth> {
    let days = rates.iter().zip(0..).flat_map(|day| std::iter::repeat_n(day, per_day));
    let judged = days.map(|(rate, day)| {
        let mut it = sample(*rate, day, random);
        it.sample.score = Some(it.label.max(f64::from(random.bool())));
        it
    });
    judged.collect()
}

fn traffic(samples: &[Truth]) -> Traffic {
    Traffic::of(Scale::BINARY, samples.iter().map(|it| it.sample))
}

fn draw_labels(samples: &[Truth], count: usize, random: &mut Rng) -> Vec<Labelled> {
    let labelled = |it: &Truth| Labelled {
        label: Some(it.label),
        sample: it.sample,
        given_at: None,
        weight: 1.0,
    };
    random.choose_multiple(samples, count).into_iter().map(labelled).collect()
}

fn corrected(samples: &[Truth], labels: &[Labelled]) -> Option<[f64; 2]> {
    traffic(samples).corrected(labels).ok().map(|it| [it.low, it.high])
}

/// Asserts that at least 93% of runs give an interval that holds `truth`, or withhold the interval.
/// The short simulation of `make test` gets extra room for its own noise. Returns the share of runs
/// that withhold, and the mean width of the intervals.
fn holds(name: &str, truth: f64, mut run: impl FnMut(&mut Rng) -> Option<[f64; 2]>) -> (f64, f64) {
    let mut random = Rng::with_seed(23);
    let runs = simulated_runs(RUNS) as f64;
    let given: Vec<_> = (0..runs as usize).filter_map(|_| run(&mut random)).collect();
    let missed = given.iter().filter(|[low, high]| !(*low..=*high).contains(&truth)).count() as f64;
    let withheld = 1.0 - given.len() as f64 / runs;
    let width =
        given.iter().fold(0.0, |sum, [low, high]| sum + high - low) / given.len().max(1) as f64;
    println!(
        "{name}: {:.3} hold or are withheld, {withheld:.3} withheld, width {width:.3}",
        1.0 - missed / runs
    );
    assert!(missed / runs <= f64::max(0.07, ALPHA + 3.0 * (ALPHA / runs).sqrt()), "{name}");
    (withheld, width)
}

/// Asserts what [`holds`] does, and also that at most 2% of runs withhold the interval. Returns the
/// mean width.
fn is_given_and_holds(
    name: &str,
    truth: f64,
    run: impl FnMut(&mut Rng) -> Option<[f64; 2]>,
) -> f64 {
    let (withheld, width) = holds(name, truth, run);
    assert!(withheld <= 0.02, "{name}");
    width
}

/// Draws samples that pass with the probability `rate`. The share `lost` of the failures has no
/// score.
fn losing_failures(rate: f64, lost: f64, is_no_reply: bool, random: &mut Rng) -> Vec<Truth> {
    let mut one = || {
        let mut it = sample(rate, 0, random);
        if it.label == 0.0 && random.f64() < lost {
            it.sample = Observation { score: None, is_no_reply, ..it.sample };
        }
        it
    };
    (0..600).map(|_| one()).collect()
}

#[test]
fn simulated_means_allow_for_what_was_not_scored() {
    is_given_and_holds("a budget runs out in a day that gets worse", 0.75, |random| {
        let early: Vec<_> = (0..300).map(|_| sample(0.9, 0, random)).collect();
        let late = (0..300).map(|_| Observation { score: None, ..sample(0.6, 0, random).sample });
        Traffic::of(Scale::BINARY, early.iter().map(|it| it.sample).chain(late)).interval()
    });
    is_given_and_holds("every failure is refused or cut", 0.9, |random| {
        traffic(&losing_failures(0.9, 1.0, false, random)).interval()
    });
    for (name, is_no_reply) in [("crashes hide a fall", true), ("errors hide a fall", false)] {
        is_given_and_holds(name, 0.56 - 0.74, |random| {
            let control = traffic(&losing_failures(0.74, 0.0, false, random));
            traffic(&losing_failures(0.56, 0.85, is_no_reply, random))
                .change_from(&control)
                .interval
        });
    }
}

/// Draws `count` clusters of 1 to `most` samples. In half of the clusters, all samples have the
/// same score.
fn clustered(
    rate: f64,
    count: u64,
    most: usize,
    draw: fn(u64) -> Draw,
    random: &mut Rng,
) -> Traffic {
    let mut traffic = Traffic::new(Scale::BINARY);
    for cluster in 0..count {
        let common = random.bool().then(|| random.f64() < rate);
        for _ in 0..random.usize(1..=most) {
            let score = f64::from(common.unwrap_or_else(|| random.f64() < rate));
            traffic.add(Observation { draw: draw(cluster), ..Observation::scored(score) });
        }
    }
    traffic
}

#[test]
fn simulated_means_allow_for_chats_and_for_users_who_repeat_themselves() {
    let chat: fn(u64) -> Draw = |key| Draw { cluster: Some(key), ..Draw::CERTAIN };
    let user: fn(u64) -> Draw = |key| Draw { user: Some(key), ..Draw::CERTAIN };
    for (kind, draw) in [("chats", chat), ("users", user)] {
        for (rate, count) in [(0.7, 100), (0.95, 100), (0.7, 20)] {
            is_given_and_holds(&format!("{count} {kind} at {rate}"), rate, |random| {
                clustered(rate, count, 12, draw, random).interval()
            });
        }
        is_given_and_holds(&format!("equal variants with {kind}"), 0.0, |random| {
            let [control, candidate] = [(); 2].map(|()| clustered(0.7, 60, 12, draw, random));
            candidate.change_from(&control).interval
        });
    }
}

#[test]
fn simulated_variants_are_compared_in_the_time_that_they_share() {
    // Each day has the control's pass rate and the samples of each arm. The candidate is 0.1 worse.
    let late_start = [vec![(0.6, [40, 0]); 27], vec![(0.85, [100, 100]); 3]].concat();
    let ramp = vec![(0.5, [380, 20]), (0.6, [300, 100]), (0.8, [200, 200]), (0.9, [40, 360])];
    for (name, days) in
        [("the candidate starts late", late_start), ("the candidate ramps up", ramp)]
    {
        is_given_and_holds(name, -0.1, |random| {
            let arms = [0, 1].map(|arm| {
                let each = days.iter().zip(0..).flat_map(|((rate, counts), day)| {
                    std::iter::repeat_n((rate - 0.1 * arm as f64, day), counts[arm])
                });
                Vec::from_iter(each.map(|(rate, day)| sample(rate, day, random).sample))
            });
            let overlap = Overlap::of(arms.each_ref().map(|arm| arm.iter().copied()));
            let [control, candidate] = [0, 1].map(|arm| {
                Traffic::of(
                    Scale::BINARY,
                    arms[arm].iter().filter_map(|it| overlap.weigh(arm, *it)),
                )
            });
            candidate.change_from(&control).interval
        });
    }
}

#[test]
fn simulated_corrected_means_allow_for_what_the_labels_leave_out() {
    for (name, draws_unscored) in
        [("refused samples are labelled", true), ("refused samples are not", false)]
    {
        let width = is_given_and_holds(name, 0.9, |random| {
            let samples = losing_failures(0.9, 0.9, false, random);
            let mut labels = draw_labels(&samples, 300, random);
            labels.retain(|it| draws_unscored || it.sample.score.is_some());
            corrected(&samples, &labels)
        });
        assert!(!draws_unscored || width < 0.08, "labels on them narrow the interval");
    }
    is_given_and_holds("a reviewer skips the hard samples", 0.8, |random| {
        let samples = leniently_judged(&[0.8], 1000, random);
        let mut labels = draw_labels(&samples, 300, random);
        for it in &mut labels {
            let chance = if it.label == Some(0.0) { 0.8 } else { 0.2 };
            it.label = it.label.filter(|_| random.f64() >= chance);
        }
        corrected(&samples, &labels)
    });
}

#[test]
fn simulated_corrected_means_weigh_labels_by_their_period() {
    let rates = [0.95, 0.85, 0.75, 0.65, 0.5, 0.4];
    is_given_and_holds(
        "labels thin out while quality falls",
        rates.iter().sum::<f64>() / 6.0,
        |random| {
            let samples = leniently_judged(&rates, 300, random);
            let days = samples.chunks(300).zip([135, 92, 56, 39, 24, 14]);
            let labels: Vec<_> =
                days.flat_map(|(day, count)| draw_labels(day, count, random)).collect();
            corrected(&samples, &labels)
        },
    );
    for late_labels in [2, 6, 15] {
        holds(&format!("{late_labels} labels after a change"), (0.9 + 2.0 * 0.3) / 3.0, |random| {
            let mut samples = leniently_judged(&[0.9, 0.3, 0.3], 300, random);
            // The samples arrive in two bursts, as they do from files.
            for it in &mut samples {
                it.sample.time = it.sample.time.map(|time| (time / DAY).min(1) * DAY);
            }
            let mut labels = draw_labels(&samples[..300], 100, random);
            labels.extend(draw_labels(&samples[300..], late_labels, random));
            corrected(&samples, &labels)
        });
    }
    let (withheld, _) = holds("all labels are older than a change", 0.675, |random| {
        let samples = leniently_judged(&[0.9, 0.45], 500, random);
        corrected(&samples, &draw_labels(&samples[..500], 200, random))
    });
    assert_eq!(withheld, 1.0);
    is_given_and_holds(
        "a bad last day of twelve has no labels",
        (11.0 * 0.9 + 0.2) / 12.0,
        |random| {
            let samples = leniently_judged(&[vec![0.9; 11], vec![0.2]].concat(), 100, random);
            corrected(&samples, &draw_labels(&samples[..1100], 200, random))
        },
    );
}

#[test]
fn simulated_clean_traffic_has_intervals_no_more_than_a_tenth_wider_than_plain_ones() {
    let plain = |it: Truth| Truth { sample: Observation::scored(it.sample.score.unwrap()), ..it };
    for labels in [40, 300] {
        let mut plain_width = 0.0;
        let width = is_given_and_holds(&format!("{labels} labels over a week"), 0.8, |random| {
            let samples = leniently_judged(&[0.8; 7], 200, random);
            let timeless = Vec::from_iter(samples.iter().copied().map(plain));
            let [low, high] =
                corrected(&timeless, &draw_labels(&timeless, labels, &mut random.clone()))?;
            plain_width += (high - low) / simulated_runs(RUNS) as f64;
            corrected(&samples, &draw_labels(&samples, labels, random))
        });
        println!("  {:.3} times as wide as with no times", width / plain_width);
        assert!(width <= 1.1 * plain_width);
    }
    let [low, high] = wilson(480.0, 600.0);
    for (sessions, users) in [(u64::MAX, u64::MAX), (150, 50), (u64::MAX, 5), (u64::MAX, 100)] {
        let name = format!(
            "independent scores in {} sessions of {} users",
            sessions.min(600),
            users.min(600)
        );
        let width = is_given_and_holds(&name, 0.8, |random| {
            let one = |_| {
                let session = random.u64(..sessions);
                let draw = Draw { cluster: Some(session), user: Some(session % users), rate: 1.0 };
                Observation { draw, ..sample(0.8, 0, random).sample }
            };
            Traffic::of(Scale::BINARY, (0..600).map(one)).interval()
        });
        println!("  {:.3} times as wide as Wilson's", width / (high - low));
        assert!(width <= 1.1 * (high - low));
    }
}

#[test]
fn arms_that_share_their_time_are_left_as_they_are_and_others_are_told_apart() {
    let mut random = Rng::with_seed(14);
    let mut overlap = |days: [std::ops::Range<i64>; 2]| {
        let arms = days.map(|days| {
            let days = days.flat_map(|day| [day; 20]);
            Vec::from_iter(days.map(|day| sample(0.5, day, &mut random).sample))
        });
        Overlap::of(arms.each_ref().map(|arm| arm.iter().copied()))
    };
    assert_eq!(overlap([0..30, 0..30]), Overlap::Throughout);
    assert_eq!(overlap([0..15, 15..30]), Overlap::BeforeAndAfter);
    let Overlap::Partly(shared) = overlap([0..30, 25..30]) else { panic!("they share five days") };
    assert_eq!((shared.span()[0] + HOUR_MICROSECONDS) / DAY, 25);
    assert!(!shared.is_weighted());
}
