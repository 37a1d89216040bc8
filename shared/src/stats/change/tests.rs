use fastrand::Rng;

use super::*;

fn draw(random: &mut Rng, mean: f64) -> f64 {
    f64::from(random.f64() < mean)
}

/// How many scores it takes until this change, if that comes within `most`.
fn until(
    change: Change,
    detector: &mut FallDetector,
    most: usize,
    mut next: impl FnMut(usize) -> (f64, f64),
) -> Option<usize> {
    (1..=most).find(|&at| {
        let (score, weight) = next(at);
        detector.add(score, weight, at as i64) == Some(change)
    })
}

fn with_reference(one_failure_in: usize, count: usize) -> FallDetector {
    let mut detector = FallDetector::default();
    let steady = |at| (f64::from(at % one_failure_in != 0), 1.0);
    assert_eq!(until(Change::Fell, &mut detector, count, steady), None);
    detector
}

#[test]
fn the_worked_example_fires_at_score_160() {
    let mut detector = with_reference(10, 2000);
    assert_eq!(detector.reference(), (0.9, 2000));
    let worse = |at| (f64::from(at % 4 != 0), 1.0);
    assert_eq!(until(Change::Fell, &mut detector, 1000, worse), Some(160));
    let fall = detector.fall().unwrap();
    assert_eq!((fall.first(), fall.level()), (4, (117.0 / 157.0, 157)));
}

#[test]
fn a_fall_is_seen_while_the_reference_grows_and_is_not_learnt() {
    let mut detector = with_reference(100, 300);
    let worse = |at| (f64::from(at % 10 != 0), 1.0);
    assert!(until(Change::Fell, &mut detector, 300, worse).is_some());
    assert_eq!(until(Change::Recovered, &mut detector, 20_000, worse), None);
    assert!(until(Change::Recovered, &mut detector, 600, |_| (1.0, 1.0)).is_some());
}

#[test]
fn after_a_rise_a_return_to_the_old_level_is_a_fall() {
    let mut detector = with_reference(10, 2000);
    assert_eq!(
        until(Change::Fell, &mut detector, 3000, |at| (f64::from(at % 100 != 0), 1.0)),
        None
    );
    let as_before = |at| (f64::from(at % 10 != 0), 1.0);
    assert!(until(Change::Fell, &mut detector, 300, as_before).is_some());
}

/// Half of the traffic is good and half is bad, and each half is sampled at its own rate.
#[test]
fn a_change_of_sample_rates_is_no_fall_and_a_thinly_sampled_fall_is_one() {
    let stream = |rates: [f64; 2], means: [f64; 2], is_weighted: bool| {
        let mut random = Rng::with_seed(rates[1].to_bits());
        move |_| {
            let half = usize::from(random.f64() * (rates[0] + rates[1]) >= rates[0]);
            (draw(&mut random, means[half]), if is_weighted { 1.0 / rates[half] } else { 1.0 })
        }
    };
    for is_weighted in [false, true] {
        let mut detector = FallDetector::default();
        let mut falls = |count, rates, means| {
            until(Change::Fell, &mut detector, count, stream(rates, means, is_weighted)).is_some()
        };
        assert!(!falls(4000, [1.0, 0.5], [0.99, 0.8]));
        assert_eq!(falls(20_000, [0.2, 1.0], [0.99, 0.8]), !is_weighted);
        assert!(!is_weighted || falls(5000, [0.2, 1.0], [0.7, 0.8]));
    }
}

/// `JUROR_SIMULATIONS=1000` and `--nocapture` give the table in docs/alarms.md.
#[test]
fn false_alarms_and_delays_in_seeded_simulations() {
    let runs = std::env::var("JUROR_SIMULATIONS").map_or(20, |runs| runs.parse().unwrap());
    for (before, after, longest) in [(0.99, 0.9, 150), (0.9, 0.8, 450), (0.7, 0.65, 6000)] {
        let (mut false_alarms, mut delays, mut flaps) = (0, Vec::new(), 0);
        for seed in 0..runs {
            let (mut random, mut detector) = (Rng::with_seed(seed), FallDetector::default());
            for at in 0..100_000 {
                if detector.add(draw(&mut random, before), 1.0, at) == Some(Change::Fell) {
                    (false_alarms, detector.fall) = (false_alarms + 1, None);
                }
            }
            let mut worse = |_| (draw(&mut random, after), 1.0);
            let delay = until(Change::Fell, &mut detector, 100_000, &mut worse);
            delays.push(delay.unwrap_or(usize::MAX));
            flaps += u64::from(until(Change::Recovered, &mut detector, 5000, worse).is_some());
        }
        delays.sort_unstable();
        let (rate, median) = (f64::from(false_alarms) / runs as f64, delays[delays.len() / 2]);
        let late = delays[delays.len() * 9 / 10];
        println!("{before} to {after}: {rate} false, median {median}, 90th {late}, {flaps} end");
        assert!(rate < 1.0 && median < longest && flaps * 2 < runs);
    }
}
