use fastrand::Rng;
use proptest::prelude::*;

use super::*;

fn draw(random: &mut Rng, mean: f64) -> f64 {
    f64::from(random.f64() < mean)
}

/// Feeds scores to the detector, and returns how many it took to report `change`, or `None` if
/// `most` were not enough. `next` gives the score and the sampling weight at each position.
fn until(
    change: Change,
    detector: &mut FallDetector,
    most: usize,
    mut next: impl FnMut(usize) -> (f64, f64),
) -> Option<usize> {
    (1..=most).find(|&at| {
        let (score, weight) = next(at);
        let weight = Weight { sampling: weight, kept: 1.0, usual_run: 1.0 };
        detector.add(score, weight, at as i64) == Some(change)
    })
}

/// Returns a detector that has seen `count` steady scores.
fn with_reference(one_failure_in: usize, count: usize) -> FallDetector {
    let mut detector = FallDetector::default();
    let steady = |at| (f64::from(at % one_failure_in != 0), 1.0);
    assert_eq!(until(Change::Fell, &mut detector, count, steady), None);
    detector
}

#[test]
fn the_worked_example_fires_at_score_160() {
    let mut detector = with_reference(10, 2000);
    assert_eq!(detector.reference(), Level { mean: 0.9, scores: 2000 });
    let worse = |at| (f64::from(at % 4 != 0), 1.0);
    assert_eq!(until(Change::Fell, &mut detector, 1000, worse), Some(160));
    let fall = detector.fall().unwrap();
    assert_eq!((fall.first(), fall.level()), (4, Level { mean: 117.0 / 157.0, scores: 157 }));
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
fn after_a_rise_that_lasts_a_return_to_the_old_level_is_a_fall() {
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

#[test]
fn the_end_of_an_easy_spell_is_no_fall() {
    for reference in [500, 1000, 2000] {
        for spell in [150, 600, 1500] {
            let mut detector = with_reference(4, reference);
            assert_eq!(until(Change::Fell, &mut detector, spell, |_| (1.0, 1.0)), None);
            let usual = |at| (f64::from(at % 4 != 0), 1.0);
            assert_eq!(until(Change::Fell, &mut detector, 20_000, usual), None);
            let mean = detector.reference().mean;
            assert!((mean - 0.75).abs() < 0.005, "{mean} after {reference} and {spell}");
        }
    }
}

/// Generates the sampling weight of a score whose sample rate is from 5% to 100%.
fn any_weight() -> impl Strategy<Value = Weight> {
    (1.0..20.0).prop_map(|sampling| Weight { sampling, kept: 1.0, usual_run: 1.0 })
}

proptest! {
    #![proptest_config(crate::seeded_cases(32))]

    #[test]
    fn scores_at_or_above_the_reference_are_never_a_fall(
        scores in prop::collection::vec((0.9..=1.0, any_weight()), 0..1000),
    ) {
        let mut detector = with_reference(10, 2000);
        for (score, weight) in scores {
            prop_assert_eq!(detector.add(score, weight, 0), None);
        }
    }

    #[test]
    fn falls_and_recoveries_alternate(
        spells in prop::collection::vec((0.0..=1.0, any_weight(), 1..1000_usize), 1..10),
    ) {
        let mut detector = with_reference(2, 300);
        let mut has_fallen = false;
        for (score, weight, length) in spells {
            for change in (0..length).filter_map(|_| detector.add(score, weight, 0)) {
                prop_assert_eq!(change, if has_fallen { Change::Recovered } else { Change::Fell });
                has_fallen = !has_fallen;
            }
            prop_assert_eq!(detector.fall().is_some(), has_fallen);
        }
    }
}

#[test]
fn a_first_floor_serves_until_there_is_a_reference() {
    let mut detector = FallDetector::with_first_floor(0.75);
    assert_eq!(until(Change::Fell, &mut detector, 100, |_| (0.0, 1.0)), Some(11));
    assert_eq!(until(Change::Recovered, &mut detector, 2000, |_| (0.0, 1.0)), None);
    assert!(until(Change::Recovered, &mut detector, 600, |_| (1.0, 1.0)).is_some());
    let steady = |at| (f64::from(at % 5 != 0), 1.0);
    assert_eq!(until(Change::Fell, &mut detector, 5000, steady), None);
}
