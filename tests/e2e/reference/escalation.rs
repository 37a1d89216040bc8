//! LLMBar's pairs (Zeng et al., 2024), with the labels of its authors and of MT-Bench's annotators,
//! and the verdicts that they recorded from four judges.

use juror_core::{
    Answer, Opinion, Rubric, Scale, Score, Setting, TuningSample, Usd, Verdict,
    stats::{Audits, Draw, Observation, Traffic},
};
use juror_tests::{Call, Project, RUBRIC, ScriptedJudge, budget, jobs};
use serde_json::Value;

use super::read;
use crate::{batches::batching, cost_nanos};

/// Each judge's name, its name in the data, the order that it saw, and dollars per million tokens.
const JUDGES: [(&str, &str, usize, [f64; 2]); 7] = [
    ("gpt4", "gpt-4", 0, [30.0, 60.0]),
    ("gpt35", "gpt-3.5", 0, [1.5, 2.0]),
    ("llama", "llama-2-70b", 0, [0.9, 0.9]),
    ("palm", "palm-2", 0, [1.0, 2.0]),
    ("gpt35-swapped", "gpt-3.5", 1, [1.5, 2.0]),
    ("llama-swapped", "llama-2-70b", 1, [0.9, 0.9]),
    ("palm-swapped", "palm-2", 1, [1.0, 2.0]),
];
const OUTPUT_TOKENS: u64 = 4;

fn pairs(group: &str) -> Vec<Value> {
    let rows = Vec::from_iter(read("verdicts/pairs.jsonl").lines().map(str::to_owned));
    let rows = rows.iter().map(|line| serde_json::from_str::<Value>(line).unwrap());
    rows.filter(|row| row["group"] == group).collect()
}

/// Gives the bill in nano-dollars, and the agreement with people.
async fn replay(rows: &[Value], keys: &str, in_batches: bool) -> (f64, f64) {
    let recorded = rows.to_vec();
    let script = move |call: &Call| {
        let (_, name, order, _) = JUDGES.iter().find(|judge| judge.0 == call.model()).unwrap();
        let row = &recorded[call.job()];
        let verdict =
            format!(r#"{{"reason": "Recorded.", "score": {}}}"#, row["verdicts"][name][order]);
        call.says_using(&verdict, row["est_input_tokens"].as_u64().unwrap(), OUTPUT_TOKENS)
    };
    let judge = ScriptedJudge::start(script).await;
    let table = |(name, _, _, [input, output]): (&str, _, _, [f64; 2])| {
        format!(
            "[judges.{name}]\nbase_url = '{}'\nmodel = '{name}'\nmax_attempts = 1\ninput_overhead_tokens = 8000\n\
             detect_cut_prompts = false\nusd_per_million = {{ input = {input}, output = {output} }}\n{}",
            judge.url(),
            if in_batches { batching("openai") } else { String::new() },
        )
    };
    let project = Project::with_config(&(JUDGES.map(table).concat() + &budget(1000.0)));
    project.write("rubrics/polite.yaml", format!("{RUBRIC}{keys}\n"));
    let results = project.score(&jobs(0..rows.len())).await.results();
    assert_eq!(results.len(), rows.len());
    let right = results.iter().zip(rows).filter(|(result, row)| result["score"] == row["human"]);
    (cost_nanos(&results) as f64, right.count() as f64 / rows.len() as f64)
}

#[tokio::test]
#[ignore = "needs the reference data: run `make test-reference`"]
async fn recorded_verdicts_give_the_known_bills_and_agreements() {
    let twice = "jury: [gpt35, gpt35-swapped]\nescalate_to: gpt4\naudit: 0";
    let settings = [
        ("judge: gpt4", false, ["100%, 83.7%", "100%, 71.2%"]),
        ("judge: gpt35", false, ["5%, 73.0%", "5%, 27.0%"]),
        ("jury: [gpt35, llama, palm]", false, ["11%, 75.0%", "11%, 30.7%"]),
        ("jury: [gpt4, gpt35, llama]", false, ["108%, 77.0%", "108%, 35.7%"]),
        ("jury: [gpt35, llama]\nescalate_to: gpt4\naudit: 0", false, ["23%, 77.0%", "30%, 35.7%"]),
        (twice, false, ["53%, 82.0%", "54%, 40.1%"]),
        ("judge: gpt4", true, ["50%, 83.7%", "50%, 71.2%"]),
        (twice, true, ["26%, 82.0%", "27%, 40.1%"]),
    ];
    for (at, group) in ["ordinary", "adversarial"].into_iter().enumerate() {
        let (rows, mut strong_bill) = (pairs(group), None);
        for (keys, in_batches, expected) in settings {
            let (bill, agreement) = replay(&rows, keys, in_batches).await;
            let share = bill / *strong_bill.get_or_insert(bill);
            let found = format!("{:.0}%, {:.1}%", share * 100.0, agreement * 100.0);
            assert_eq!(found, expected[at], "{group}: {keys}");
        }
    }
}

/// The cheap judge is six votes, and is as sure as the share of them that won.
fn sample(row: &Value, against_labels: bool) -> TuningSample {
    let said = |(_, name, order, [input, output]): &(&str, &str, usize, [f64; 2])| {
        let millionths =
            row["est_input_tokens"].as_f64().unwrap() * input + OUTPUT_TOKENS as f64 * output;
        (row["verdicts"][name][order].as_f64(), (millionths * 1000.0).round() as u64)
    };
    let opinion = |score: Option<f64>, confidence, nanos| {
        let answer = |score| {
            let mut answer = Answer::from(Verdict { score: Score(score), reason: String::new() });
            answer.confidence = confidence;
            answer
        };
        Opinion { verdict: score.map(|score| answer(score).into()), cost: Usd::from_nanos(nanos) }
    };
    let (strong, cheap) = (said(&JUDGES[0]), Vec::from_iter(JUDGES[1..].iter().map(said)));
    let votes = |score: f64| cheap.iter().filter(|vote| vote.0 == Some(score)).count() as f64;
    let winner = [0.0, 1.0].into_iter().find(|score| votes(*score) > 3.0);
    let cost = cheap.iter().map(|vote| vote.1).sum();
    let truth = if against_labels { row["human"].as_f64() } else { strong.0 };
    TuningSample {
        cheap: vec![opinion(winner, winner.map(|score| votes(score) / 6.0), cost)],
        strong: opinion(strong.0, None, strong.1),
        truth: truth.map(|score| (Score(score), None)),
        draw: Draw::CERTAIN,
    }
}

/// Each tuning draws half as many samples as there are. All of them stand for the traffic.
#[test]
#[ignore = "needs the reference data: run `make test-reference`"]
fn at_most_a_tenth_of_tunings_certify_an_agreement_that_does_not_hold() {
    let (rubric, cheap) = (Rubric::from_yaml(RUBRIC).unwrap(), ["six".to_owned()]);
    for (group, against_labels, target) in [
        ("ordinary", true, 0.75),
        ("ordinary", true, 0.8),
        ("ordinary", false, 0.9),
        ("ordinary", false, 0.95),
        ("adversarial", true, 0.6),
        ("adversarial", false, 0.9),
        ("adversarial", false, 0.95),
    ] {
        let all: Vec<_> = pairs(group).iter().map(|row| sample(row, against_labels)).collect();
        let (truth, mut random) =
            (rubric.tune("gpt4", &cheap, &all, target), fastrand::Rng::with_seed(1));
        // There one setting agrees 94.98% of the time, so the risk is all but reached, and is slow to show.
        let tunings = if (group, target) == ("adversarial", 0.95) { 8000 } else { 1000 };
        let (mut broken, mut chosen, mut bill) = (0, 0, 0.0);
        for _ in 0..tunings {
            let drawn: Vec<_> =
                (0..all.len() / 2).map(|_| all[random.usize(..all.len())].clone()).collect();
            let tuning = rubric.tune("gpt4", &cheap, &drawn, target);
            let mut settings = tuning.settings.iter().zip(&truth.settings);
            let is_false = |real: &Setting| {
                let of_each = [real.failures.agreement, real.passes.agreement];
                real.agreement < target || of_each.iter().any(|it| *it < Some(truth.target_of_each))
            };
            broken +=
                usize::from(settings.clone().any(|(own, real)| own.certified && is_false(real)));
            let choice =
                settings.find(|(own, _)| tuning.choice().is_some_and(|it| std::ptr::eq(it, *own)));
            chosen += usize::from(choice.is_some());
            bill += choice.map_or(1.0, |(_, real)| real.bill.unwrap()) / tunings as f64;
        }
        println!(
            "{group}, labels {against_labels}, {target}: {broken} of {tunings} false, {chosen} chosen, bill {bill:.2}"
        );
        assert!(broken <= tunings / 10);
    }
}

/// GPT-3.5 sees each pair in both orders, and GPT-4 gets those on which it differs. Each run draws
/// 5,000 samples from the pairs, and audits 2% of the settled ones.
#[test]
#[ignore = "needs the reference data: run `make test-reference`"]
fn the_audited_interval_holds_the_strong_judges_mean() {
    const RUNS: usize = 1000;
    for group in ["ordinary", "adversarial"] {
        let verdicts = |row: &Value| {
            let said = |name, order: usize| row["verdicts"][name][order].as_f64();
            let settled = said("gpt-3.5", 0).filter(|_| said("gpt-3.5", 0) == said("gpt-3.5", 1));
            let cost = |[input, output]: [f64; 2]| {
                row["est_input_tokens"].as_f64().unwrap() * input + OUTPUT_TOKENS as f64 * output
            };
            Some((settled, said("gpt-4", 0)?, cost(JUDGES[0].3), 2.0 * cost(JUDGES[1].3)))
        };
        let rows = Vec::from_iter(pairs(group).iter().filter_map(verdicts));
        let truth = rows.iter().map(|row| row.1).sum::<f64>() / rows.len() as f64;
        let mut random = fastrand::Rng::with_seed(1);
        let (mut held, mut held_unaudited, mut width) = (0, 0, 0.0);
        let (mut strong_alone, mut bill, mut bill_for_audits) = (0.0, 0.0, 0.0);
        for _ in 0..RUNS {
            let (mut all, mut audits) = (Traffic::new(Scale::BINARY), Audits::new(Scale::BINARY));
            for _ in 0..5000 {
                let (settled, strong, strong_cost, cheap_cost) = rows[random.usize(..rows.len())];
                let sample = Observation::scored(settled.unwrap_or(strong));
                let is_audited = settled.is_some() && random.f64() < 0.02;
                all.add(sample);
                if settled.is_some() {
                    audits.add(sample, is_audited.then_some(Some(strong)));
                }
                strong_alone += strong_cost;
                bill += cheap_cost + strong_cost * f64::from(settled.is_none() || is_audited);
                bill_for_audits += strong_cost * f64::from(is_audited);
            }
            let holds = |[low, high]: [f64; 2]| usize::from((low..=high).contains(&truth));
            let found = audits.estimate(&all).figure().unwrap();
            held += holds([found.low, found.high]);
            held_unaudited += holds(all.interval().unwrap());
            width += (found.high - found.low) / RUNS as f64;
        }
        println!(
            "{group}: {held} of {RUNS} hold ({held_unaudited} unaudited), {width:.3} wide, bill {:.3} ({:.3} for audits)",
            bill / strong_alone,
            bill_for_audits / strong_alone
        );
        assert!(held * 100 >= RUNS * 93, "{group}");
    }
}
