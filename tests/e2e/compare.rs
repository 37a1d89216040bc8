//! `juror compare`.

use juror_tests::{Project, Run, ScriptedJudge, jobs};
use serde_json::{Value, json};

use crate::column;

const MARKUP: &str = "</td><script>alert(1)</script>";

/// Results with these scores, where null is an error.
fn results(rubric: &str, variant: &str, scores: &[(Value, usize)]) -> Vec<Value> {
    let scores = scores.iter().flat_map(|(score, times)| std::iter::repeat_n(score, *times));
    let result = |(n, score): (usize, &Value)| {
        json!({
            "job_id": format!("{n}"), "rubric": {"name": rubric, "version": 1}, "variant": variant,
            "status": if score.is_null() { "error" } else { "scored" }, "score": score,
            "reason": format!("{MARKUP} gave {score}"), "model": "m", "cost_usd": 0.01,
        })
    };
    scores.enumerate().map(result).collect()
}

fn binary(rubric: &str, variant: &str, ones: usize, zeros: usize) -> Vec<Value> {
    results(rubric, variant, &[(json!(1), ones), (json!(0), zeros)])
}

async fn compare(flags: &str, results: &[Vec<Value>]) -> Run {
    let words = format!("compare --control a --candidate b --results - {flags}");
    Project::empty().run_on(&words, &results.concat()).await
}

fn metrics(run: &Run, pointer: &str) -> Value {
    column(run.json()["metrics"].as_array().unwrap(), pointer)
}

#[tokio::test]
async fn each_scale_gets_its_test_and_a_worse_guardrail_blocks() {
    let mut all = vec![
        binary("correctness", "a", 50, 50),
        binary("correctness", "b", 80, 20),
        results("faithfulness", "a", &[(json!(0.5), 200), (json!(0.9), 200)]),
        results("faithfulness", "b", &[(json!(0.6), 200), (json!(0.8), 200)]),
        results("relevance", "a", &[(json!(3), 50), (json!(5), 50)]),
        results("relevance", "b", &[(json!(4), 100), (json!(null), 3)]),
    ];
    assert_eq!(compare("", &all).await.exits(0).json()["recommendation"], "ship");

    all.extend([binary("safety", "a", 100, 0), binary("safety", "b", 93, 7)]);
    let run = compare("", &all).await.exits(1);
    assert_eq!(run.json()["recommendation"], "block");
    let tests = json!(["two_proportion_z", "welch_t", "mann_whitney_u", "exact_permutation"]);
    assert_eq!(metrics(&run, "/test"), tests);
    assert_eq!(metrics(&run, "/candidate/mean")[2], 4.0, "an error is in no mean");
    assert_eq!(metrics(&run, "/candidate/errors"), json!([0, 0, 3, 0]));
    assert_eq!(metrics(&run, "/candidate/lowest/0/score"), json!([0, 0.6, 4, 0]));

    let sequential = compare("--sequential", &all).await.exits(0);
    assert_eq!(metrics(&sequential, "/test")[0], "sequential_mixture");
}

#[tokio::test]
async fn versions_and_models_are_not_pooled_and_a_sample_counts_once() {
    let with = |pointer: &str, value: Value, mut results: Vec<Value>| {
        results.iter_mut().for_each(|result| *result.pointer_mut(pointer).unwrap() = value.clone());
        results
    };
    let (a, b) = (binary("safety", "a", 50, 0), binary("safety", "b", 0, 50));
    for other in
        [with("/rubric/version", json!(2), b.clone()), with("/model", json!("n"), b.clone())]
    {
        let run = compare("", &[a.clone(), other]).await.exits(0);
        assert_eq!(metrics(&run, "/p_value"), json!([null, null]));
        assert!(run.json()["notes"][0].as_str().unwrap().contains("not pooled"));
    }
    let mostly_elsewhere = with("/model", json!("n"), b.clone());
    let goal = [binary("correctness", "a", 5, 45), binary("correctness", "b", 45, 5)].concat();
    let run = compare("", &[goal, a.clone(), binary("safety", "b", 1, 0), mostly_elsewhere]).await;
    assert_eq!(run.json()["recommendation"], "inconclusive");

    let failed_first = results("safety", "a", &[(json!(null), 50)]);
    let run = compare("", &[failed_first, a.clone(), a, b]).await.exits(1);
    assert_eq!(
        [metrics(&run, "/control/n"), metrics(&run, "/control/errors")],
        [json!([50]), json!([0])]
    );
}

#[tokio::test]
async fn a_score_that_never_moves_is_reported_with_its_spend() {
    let run =
        compare("", &[binary("safety", "a", 60, 0), binary("safety", "b", 60, 0)]).await.exits(0);
    let unmoved =
        json!([{"rubric": "safety", "version": 1, "n": 120, "score": 1.0, "spent_usd": 1.2}]);
    assert_eq!(
        (&run.json()["recommendation"], &run.json()["unmoved"]),
        (&json!("inconclusive"), &unmoved)
    );
    assert!(run.json()["more_samples_per_arm"].is_u64());
}

#[tokio::test]
async fn mistakes_are_named() {
    compare("", &[binary("safety", "x", 1, 0)]).await.exits(2).says("Other variants: x");
    compare("", &[binary("nobody", "a", 1, 0)])
        .await
        .exits(2)
        .says("line 1: the scale and role of `nobody`");
    compare("", &[results("safety", "a", &[(json!(1), 1), (json!(3), 1)])])
        .await
        .exits(2)
        .says("line 2: its score is 3");
    compare("", &[vec![json!({"output": ""})]]).await.exits(2).says("line 1: it is not a result");
}

#[tokio::test]
async fn the_page_has_plots_and_keeps_stored_samples_as_text() {
    let judge =
        ScriptedJudge::start(|call| call.says(&json!({"score": 0, "reason": MARKUP}).to_string()))
            .await;
    let project = Project::judged_by(&judge);
    for variant in ["<i>", "b"] {
        let fields = format!(r#""variant":"{variant}","output":"<img src=x> "#);
        let jobs: Vec<_> =
            jobs(0..3).iter().map(|job| job.replace(r#""output":""#, &fields)).collect();
        project.score(&jobs).await.exits(0);
    }
    project.run("compare --control <i> --candidate b --html page.html").await.exits(0);
    let page = project.read("page.html");
    assert!(
        page.contains("<svg")
            && page.contains("&lt;script&gt;")
            && page.contains("&lt;img src=x&gt;")
    );
    assert!(!["<script", "<img", "<i>"].iter().any(|tag| page.contains(tag)));
}
