//! How often a corrected interval has the people's mean, on LLMBar's pairs (Zeng et al., 2024) and
//! LLM-Rubric's conversations (Hashemi et al., 2024), with the labels that their annotators gave.

use juror_core::{
    Category, Scale, Score,
    stats::{Draw, Labelled, Observation, Traffic},
};
use serde_json::Value;

use super::read;

const DRAWS: usize = 1000;
const SCORED: usize = 5000;
const BINARY: Scale = Scale { category: Category::Binary, min: Score(0.0), max: Score(1.0) };

/// Each is a label and a score.
fn rows(file: &str, group: Option<&str>, score: &str) -> Vec<(f64, f64)> {
    let text = read(&format!("verdicts/{file}.jsonl"));
    let rows = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let rows = rows.filter(|row| row["group"].as_str() == group);
    rows.filter_map(|row| row["human"].as_f64().zip(row.pointer(score)?.as_f64())).collect()
}

#[test]
#[ignore = "needs the reference data: run `make test-reference`"]
fn the_first_hundred_ordinary_pairs_give_the_known_estimate() {
    let rows = rows("pairs", Some("ordinary"), "/verdicts/gpt-4/0");
    let labelled = rows[..100].iter().map(|&(label, score)| Labelled {
        label: Some(label),
        sample: Observation::scored(score),
        given_at: None,
        weight: 1.0,
    });
    let found = Traffic::of(BINARY, rows.iter().map(|row| Observation::scored(row.1)))
        .corrected(&Vec::from_iter(labelled))
        .unwrap();
    assert_eq!(
        [found.mean, found.low, found.high].map(|it| format!("{it:.6}")),
        ["0.458203", "0.387930", "0.532112"]
    );
}

#[test]
#[ignore = "needs the reference data: run `make test-reference`"]
fn the_corrected_interval_covers_the_peoples_mean() {
    let pairs = |group, judge| rows("pairs", Some(group), &format!("/verdicts/{judge}/0"));
    let unjudged = |sample| Observation { score: Some(1.0), ..sample };
    let ordinary = pairs("ordinary", "gpt-4");
    // As GPT-4 judges the ordinary pairs, but people pass 99 in 100.
    let with_label = |label| ordinary.iter().copied().filter(move |row| row.0 == label).cycle();
    let rare = Vec::from_iter(with_label(1.0).take(9900).chain(with_label(0.0).take(100)));
    let ratings = Scale { category: Category::Ordinal, min: Score(1.0), max: Score(4.0) };
    for (name, traffic, scale, rate_of_passes) in [
        ("Ordinary pairs, GPT-4", ordinary.clone(), BINARY, 1.0),
        ("Ordinary pairs, GPT-3.5", pairs("ordinary", "gpt-3.5"), BINARY, 1.0),
        ("Adversarial pairs, GPT-3.5", pairs("adversarial", "gpt-3.5"), BINARY, 1.0),
        ("Ratings, GPT-3.5", rows("ratings", None, "/verdict"), ratings, 1.0),
        ("A true rate of 0.99", rare.clone(), BINARY, 1.0),
        ("Unequal rates", ordinary.clone(), BINARY, 0.2),
        ("0.99 and unequal rates", rare, BINARY, 0.2),
    ] {
        let truth = traffic.iter().map(|row| row.0).sum::<f64>() / traffic.len() as f64;
        for labels in [100, 300] {
            let (mut random, mut sums) = (fastrand::Rng::with_seed(1), [0.0; 4]);
            for _ in 0..DRAWS {
                let (mut judged, mut blind, mut labelled) =
                    (Traffic::new(scale), Traffic::new(scale), Vec::new());
                while judged.scores().n() < SCORED as u64 {
                    let (label, score) = traffic[random.usize(..traffic.len())];
                    let draw = Draw {
                        rate: if label == 1.0 { rate_of_passes } else { 1.0 },
                        ..Draw::CERTAIN
                    };
                    if random.f64() < draw.rate {
                        let sample = Observation { draw, ..Observation::scored(score) };
                        judged.add(sample);
                        if labelled.len() < labels {
                            blind.add(unjudged(sample));
                            labelled.push(Labelled {
                                label: Some(label),
                                sample,
                                given_at: None,
                                weight: 1.0,
                            });
                        }
                    }
                }
                let unjudged = Vec::from_iter(
                    labelled.iter().map(|it| Labelled { sample: unjudged(it.sample), ..*it }),
                );
                let (found, alone) =
                    (judged.corrected(&labelled).unwrap(), blind.corrected(&unjudged).unwrap());
                let covers = |[low, high]: [f64; 2]| f64::from((low..=high).contains(&truth));
                let own = [
                    covers([found.low, found.high]),
                    covers(judged.interval().unwrap()),
                    found.high - found.low,
                    alone.high - alone.low,
                ];
                sums = std::array::from_fn(|at| sums[at] + own[at]);
            }
            let [covered, by_judge, width, alone] = sums.map(|sum| sum / DRAWS as f64);
            println!(
                "| {name} | {labels} | {:.1}% | {:.1}% | {width:.3} | {alone:.3} |",
                covered * 100.0,
                by_judge * 100.0
            );
            assert!(covered >= 0.93, "{name}");
        }
    }
}
