//! Checks the statistics against SciPy, statsmodels and scikit-learn, against properties that must
//! hold for any scores, and against simulation.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::{Category, Scale, Score};

/// Inputs with their reference values, which `tests/stats/cases.py` writes.
const CASES: &str = include_str!("../../../tests/stats/cases.jsonl");

fn numbers(value: &Value) -> Vec<f64> {
    serde_json::from_value(value.clone()).unwrap()
}

fn scale(category: Category, max: f64) -> Scale {
    Scale { category, min: Score(0.0), max: Score(max) }
}

fn is_close(ours: &Value, theirs: &Value) -> bool {
    match (ours, theirs) {
        (_, Value::Object(fields)) => fields.iter().all(|(key, value)| is_close(&ours[key], value)),
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_close(a, b))
        }
        (Value::Number(a), Value::Number(b)) => {
            (a.as_f64().unwrap() - b.as_f64().unwrap()).abs() <= 1e-6
        }
        _ => ours == theirs,
    }
}

/// Converts an outcome to JSON after asserting that it has no NaN or infinity, which JSON would
/// hide as null.
fn without_nan(outcome: impl Serialize + fmt::Debug) -> Value {
    let text = format!("{outcome:?}");
    assert!(!text.contains("NaN") && !text.contains("inf"), "{text}");
    json!(outcome)
}

fn outcome(case: &Value) -> Value {
    let a = numbers(&case["a"]);
    let b = numbers(&case["b"]);
    let pairs: Vec<_> = a.iter().copied().zip(b.iter().copied()).collect();
    let category = serde_json::from_value(case["category"].clone()).unwrap_or(Category::Continuous);
    let scale = scale(category, if category == Category::Ordinal { 5.0 } else { 1.0 });
    match case["kind"].as_str().unwrap() {
        "arms" => {
            let a = Tally::of(scale, a);
            let b = Tally::of(scale, b);
            without_nan((
                compare_sequentially(&a, &b),
                a.interval(),
                a.histogram(),
                Sequential::of(&a, &b).and_then(|it| it.growth_needed(0.05, ALPHA)),
            ));
            without_nan(compare(&a, &b))
        }
        "counts" => without_nan(proportions([a, b].map(|arm| (arm[0] as u64, arm[1] as u64)))),
        "paired" => without_nan(shift(&pairs, category == Category::Binary)),
        "agreement" => without_nan(Agreement::of(&pairs)),
        "classes" => without_nan(
            Confusion::of(&pairs, true).unwrap().classes(&pairs, &vec![1.0; pairs.len()]),
        ),
        "holm" => without_nan(holm(&a)),
        "weighted" => {
            let mut tally = Tally::new(scale);
            for (index, (score, rate)) in pairs.into_iter().enumerate() {
                tally.add(
                    score,
                    Draw { rate, cluster: case["clusters"][index].as_u64(), user: None },
                );
            }
            json!({"mean": tally.mean(), "variance": tally.estimate().variance})
        }
        other => panic!("{other}"),
    }
}

#[test]
fn every_statistic_agrees_with_its_reference() {
    assert!(CASES.lines().count() > 100);
    for case in CASES.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let ours = outcome(&case);
        assert!(is_close(&ours, &case["expected"]), "{ours}\n{case}");
    }
}

/// Generates a scale of each category, and two sets of scores on it, which may be empty.
fn any_two_arms() -> impl Strategy<Value = (Scale, [Vec<f64>; 2])> {
    let scales = vec![
        (scale(Category::Binary, 1.0), 1_u8),
        (scale(Category::Ordinal, 4.0), 4),
        (scale(Category::Continuous, 1.0), 64),
    ];
    prop::sample::select(scales).prop_flat_map(|(scale, steps)| {
        let score =
            (0..=steps).prop_map(move |step| f64::from(step) * scale.max.0 / f64::from(steps));
        (Just(scale), prop::array::uniform2(prop::collection::vec(score, 0..60)))
    })
}

proptest! {
    #![proptest_config(crate::seeded_cases(200))]

    #[test]
    fn swapping_the_arms_negates_the_difference_and_keeps_the_p_value(
        (scale, arms) in any_two_arms(),
    ) {
        let [a, b] = arms.map(|scores| Tally::of(scale, scores));
        for test in [compare, compare_sequentially] {
            let forward = test(&a, &b);
            let backward = test(&b, &a);
            let mirrored = json!({
                "difference": backward.difference.map(|difference| -difference),
                "interval": backward.interval.map(|[low, high]| [-high, -low]),
                "p_value": backward.p_value,
            });
            prop_assert!(is_close(&without_nan(forward), &mirrored), "{forward:?} {backward:?}");
            prop_assert!(forward.p_value.is_none_or(|p| (0.0..=1.0).contains(&p)));
        }
    }

    #[test]
    fn an_interval_holds_its_mean_and_stays_on_the_scale((scale, [scores, _]) in any_two_arms()) {
        let tally = Tally::of(scale, scores);
        if let Some(([low, high], mean)) = tally.interval().zip(tally.mean()) {
            let ascending = [scale.min.0, low, mean, high, scale.max.0];
            prop_assert!(ascending.is_sorted_by(|a, b| *a <= b + 1e-9), "{ascending:?}");
        }
    }
}

/// Returns the share of 400 simulated runs in which any of 100 looks is significant. Each look adds
/// `step` scores to each arm.
fn alarms(
    scale: Scale,
    chances: [f64; 2],
    step: [usize; 2],
    test: fn(&Tally, &Tally) -> Difference,
) -> f64 {
    let mut random = fastrand::Rng::with_seed(7);
    let mut run = || {
        let mut arms = [Tally::new(scale), Tally::new(scale)];
        (0..100).any(|_| {
            for (arm, tally) in arms.iter_mut().enumerate() {
                for _ in 0..step[arm] {
                    let hits = (0..scale.max.0 as usize).filter(|_| random.f64() < chances[arm]);
                    tally.add(hits.count() as f64, Draw::CERTAIN);
                }
            }
            test(&arms[0], &arms[1]).is_significant()
        })
    };
    (0..400).filter(|_| run()).count() as f64 / 400.0
}

#[test]
fn a_hundred_looks_raise_few_false_alarms_and_find_a_real_change() {
    let binary = scale(Category::Binary, 1.0);
    let ordinal = scale(Category::Ordinal, 4.0);
    for (scale, chance, step) in [
        (binary, 0.5, [20, 20]),
        (binary, 0.8, [20, 20]),
        (binary, 0.98, [38, 2]),
        (binary, 0.5, [1, 1]),
        (ordinal, 0.7, [10, 10]),
    ] {
        let rate = alarms(scale, [chance; 2], step, compare_sequentially);
        println!("{scale} at {chance}, {step:?} a look: {rate} false alarms");
        assert!(rate <= ALPHA, "{rate}");
    }
    let fixed = alarms(binary, [0.8; 2], [20, 20], compare);
    let power =
        [0.75, 0.7].map(|chance| alarms(binary, [0.8, chance], [20, 20], compare_sequentially));
    println!("the z-test: {fixed} false alarms; power for falls of 0.05 and 0.1: {power:?}");
    assert!(fixed > 0.25 && power[0] > 0.7 && power[1] > 0.99);
}
