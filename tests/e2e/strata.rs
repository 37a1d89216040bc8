//! Which scores are counted together: those of one wording and one set of models.

use juror_tests::{Call, Project, Reply, ScriptedJudge, budget};
use serde_json::{Value, json};

use crate::{column, count};

const NEAR: &str = "name: near\nrole: guardrail\nevaluators: [cosine-similarity]\n";
const COMPARE: &str = "compare --control a --candidate b";

fn mixed(evaluators: &str) -> String {
    format!(
        "name: near\nrole: guardrail\nevaluators: [{evaluators}]\ncategory: binary\nprompt: 'Good? {{{{ output }}}}'\n"
    )
}

fn approve(call: &Call) -> Reply {
    if !call.path.ends_with("/embeddings") {
        return call.verdict(1);
    }
    let data = json!([{"embedding": [1, 0]}, {"embedding": [1, 0]}]);
    Reply::raw(200, json!({"data": data, "usage": {"prompt_tokens": 4}}).to_string())
}

fn embed_with(project: &Project, judge: &ScriptedJudge, model: &str) {
    let embedder = judge.config().replace("default", "embeddings").replace("scripted", model);
    project.configure(&format!("{}{embedder}{}", judge.config(), budget(9.0)));
}

async fn project(rubric: &str) -> (Project, ScriptedJudge) {
    let (project, judge) = (Project::empty(), ScriptedJudge::start(approve).await);
    project.write("rubrics/near.yaml", rubric);
    embed_with(&project, &judge, "small");
    (project, judge)
}

/// Forty jobs. In the variant `b`, every other output is empty.
fn samples(variant: &str) -> Vec<Value> {
    let job = |n| {
        let output = if variant == "b" && n % 2 == 1 { "" } else { "Hi" };
        json!({"id": format!("{variant}{n}"), "rubric": "near", "variant": variant, "output": output, "expected": "Hello"})
    };
    (0..40).map(job).collect()
}

fn rows(list: &Value, pointers: &[&str]) -> Value {
    let row = |row: &Value| -> Value {
        pointers.iter().map(|pointer| row.pointer(pointer).unwrap().clone()).collect()
    };
    list.as_array().unwrap().iter().map(row).collect()
}

#[tokio::test]
async fn empty_outputs_count_against_their_variant() {
    for (rubric, model, mean) in [
        (NEAR.to_owned(), "small", 0.5),
        (NEAR.replace("[", "[{name: exact-match, weight: 0.5}, "), "small", 0.25),
        (mixed("llm-judge, cosine-similarity"), "scripted+small", 0.75),
        (mixed("cosine-similarity, llm-judge"), "small+scripted", 0.75),
    ] {
        let (project, _judge) = project(&rubric).await;
        let results = project.score(&[samples("a"), samples("b")].concat()).await.exits(0);
        project.write("results.jsonl", &results.stdout);
        for flags in ["", "--results results.jsonl", "--model small"] {
            let compared = project.run(&format!("{COMPARE} {flags}")).await.exits(1).json();
            let seen = rows(&compared["metrics"], &["/model", "/control/n", "/candidate/n"]);
            assert_eq!(seen, json!([[model, 40, 40]]), "{rubric}{flags}");
            let summary = project.run(&format!("summary {flags}")).await.exits(0).json();
            assert_eq!(rows(&summary, &["/model", "/n"]), json!([[model, 40], [model, 40]]));
            assert!((summary[1]["mean"].as_f64().unwrap() - mean).abs() < 1e-9, "{summary}");
        }
        let labels: String = (0..40).map(|n| format!("b{n},{}\n", 1 - n % 2)).collect();
        project.write("labels.csv", format!("id,label\n{labels}"));
        let calibrated = project.run("calibrate -r near --labels labels.csv").await.exits(0).json();
        assert_eq!(json!([calibrated["n"], calibrated["model"]]), json!([40, model]));
    }
}

#[tokio::test]
async fn a_variant_with_only_empty_outputs_is_blocked() {
    let (project, _judge) = project(NEAR).await;
    let mut empty = samples("b");
    empty.retain(|job| job["output"] == "");
    project.score(&[samples("a"), empty].concat()).await.exits(0);
    assert_eq!(project.run(COMPARE).await.exits(1).json()["metrics"][0]["candidate"]["n"], 20);
}

#[tokio::test]
async fn samples_that_another_embedder_scores_again_keep_their_empty_outputs() {
    for rubric in [NEAR.to_owned(), mixed("llm-judge, cosine-similarity")] {
        let (project, judge) = project(&rubric).await;
        for model in ["small", "large"] {
            embed_with(&project, &judge, model);
            project.score(&[samples("a"), samples("b")].concat()).await.exits(0);
        }
        let compared = project.run(COMPARE).await.exits(1).json();
        assert_eq!(rows(&compared["metrics"], &["/candidate/n"]), json!([[40], [40]]));
        let large = project.run(&format!("{COMPARE} --model large")).await.exits(1).json();
        assert_eq!(rows(&large["metrics"], &["/candidate/n"]), json!([[40]]));
    }
}

#[tokio::test]
async fn empty_outputs_from_the_time_of_another_embedder_stay_with_that_one() {
    let (project, judge) = project(NEAR).await;
    project.score(&samples("b")).await.exits(0);
    embed_with(&project, &judge, "large");
    let mut later = samples("a");
    later.iter_mut().for_each(|job| job["variant"] = "b".into());
    project.score(&later).await.exits(0);
    let summary = project.run("summary").await.exits(0).json();
    assert_eq!(rows(&summary, &["/model", "/n"]), json!([["large", 40], ["small", 40]]));
}

#[tokio::test]
async fn results_that_name_only_their_first_model_keep_their_empty_outputs() {
    for evaluators in ["llm-judge, cosine-similarity", "cosine-similarity, llm-judge"] {
        let (project, _judge) = project(&mixed(evaluators)).await;
        let mut results = project.score(&[samples("a"), samples("b")].concat()).await.results();
        for result in &mut results {
            result["model"] = result["model"].as_str().unwrap().split('+').next().into();
        }
        let words = format!("{COMPARE} --results -");
        let compared = project.run_on(&words, &results).await.exits(1).json();
        assert_eq!(rows(&compared["metrics"], &["/candidate/n"]), json!([[40]]));
        assert!(compared["notes"][0].as_str().unwrap().contains("only the first"), "{compared}");
    }
}

#[tokio::test]
async fn a_change_of_the_second_judge_is_not_pooled() {
    let (project, judge) = project(&mixed("llm-judge, cosine-similarity")).await;
    let first = project.score(&samples("a")).await.exits(0).results();
    embed_with(&project, &judge, "large");
    let second = project.score(&samples("a")).await.exits(0).results();
    assert_eq!(count(&first, "/model", "scripted+small"), 40);
    assert_eq!(count(&second, "/model", "scripted+large"), 40);
    let summary = project.run("summary --model scripted").await.exits(0).json();
    assert_eq!(rows(&summary, &["/n"]), json!([[40], [40]]));
}

#[tokio::test]
async fn a_rollout_pairs_empty_outputs_like_any_other() {
    for rubric in [NEAR.to_owned(), mixed("cosine-similarity, llm-judge")] {
        let (project, _judge) = project(&rubric).await;
        project.score(&samples("b")).await.exits(0);
        project
            .write("rubrics/near.yaml", mixed("{name: cosine-similarity, weight: 0.9}, llm-judge"));
        project.score(&samples("b")).await.exits(0);
        let status = project.run("rollout status near@2").await.exits(0).json();
        assert_eq!(
            json!([status["pairs"], status["candidate"]["model"]]),
            json!([40, "small+scripted"])
        );
    }
}

#[tokio::test]
async fn an_empty_reply_is_a_regression_and_not_a_change_of_the_measuring() {
    let (project, _judge) = project(&mixed("cosine-similarity, llm-judge")).await;
    let case = |name| {
        format!("- {{id: {name}, input: a, output: Hi, expected: Hello, evaluators: [{name}]}}\n")
    };
    let suite = case("near") + &case("cosine-similarity");
    project.write("suite.yaml", &suite);
    project.run("suite accept suite.yaml").await.exits(0);
    project.write("suite.yaml", suite.replace("Hi", "''"));
    let run = project.run("suite run suite.yaml").await.exits(1).json();
    assert_eq!(column(run["cases"].as_array().unwrap(), "/status"), json!(vec!["regression"; 2]));
}
