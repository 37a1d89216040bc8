//! Holds the statistics against SciPy, statsmodels and scikit-learn, and against simulation.

use serde_json::{Value, json};

use super::*;
use crate::{Category, Scale, Score};

/// `tests/stats/cases.py` writes them.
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

/// JSON would hide a NaN as null.
fn without_nan(outcome: impl Serialize + fmt::Debug) -> Value {
    let text = format!("{outcome:?}");
    assert!(!text.contains("NaN") && !text.contains("inf"), "{text}");
    json!(outcome)
}

fn outcome(case: &Value) -> Value {
    let (a, b) = (numbers(&case["a"]), numbers(&case["b"]));
    let pairs: Vec<_> = a.iter().copied().zip(b.iter().copied()).collect();
    let category = serde_json::from_value(case["category"].clone()).unwrap_or(Category::Continuous);
    let scale = scale(category, if category == Category::Ordinal { 5.0 } else { 1.0 });
    match case["kind"].as_str().unwrap() {
        "arms" => {
            let (a, b) = (Tally::of(scale, a), Tally::of(scale, b));
            without_nan((
                compare_sequentially(&a, &b),
                a.interval(),
                a.histogram(),
                samples_needed(&a, &b),
            ));
            without_nan(compare(&a, &b))
        }
        "counts" => without_nan(proportions([a, b].map(|arm| (arm[0] as u64, arm[1] as u64)))),
        "paired" => without_nan(shift(&pairs, category == Category::Binary)),
        "agreement" => without_nan(Agreement::of(&pairs)),
        "classes" => without_nan(Confusion::of(&pairs, true).unwrap().classes()),
        "holm" => without_nan(holm(&a)),
        "weighted" => {
            let mut tally = Tally::new(scale);
            for (index, (score, rate)) in pairs.into_iter().enumerate() {
                tally.add(score, Draw { rate, cluster: case["clusters"][index].as_u64() });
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

/// The share of 400 runs in which any of 100 looks is significant. Each look adds `step` scores.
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
    let (binary, ordinal) = (scale(Category::Binary, 1.0), scale(Category::Ordinal, 4.0));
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
