//! `juror calibrate` and `juror rubric test`.

use juror_tests::{Project, RUBRIC, ScriptedJudge, jobs};
use serde_json::json;

use crate::column;

#[tokio::test]
async fn labels_in_any_usual_form_give_the_same_figures() {
    let judge = ScriptedJudge::start(|call| match call.job() {
        9 => call.says("no verdict"),
        job => call.verdict(u8::from(job < 6)),
    });
    let judge = judge.await;
    let project = Project::judged_by(&judge);
    project.score(&jobs(0..10)).await.exits(3);
    let rows =
        |row: fn(usize, bool) -> String| (0..11).map(|job| row(job, job < 4)).collect::<String>();
    project.write(
        "a.csv",
        "id,label\n".to_owned() + &rows(|job, good| format!("job-{job},{}\n", u8::from(good))),
    );
    project.write(
        "b.csv",
        "\u{feff}Review\r\n\r\nLabel;ID\r\n".to_owned()
            + &rows(|job, good| format!("{good}; job-{job}\r\n")),
    );
    project.write(
        "c.jsonl",
        rows(|job, good| format!("{}\n", json!({"id": format!("job-{job}"), "label": good}))),
    );

    let calibrate = async |flags: &str| {
        project.run(&format!("calibrate --rubric polite --labels {flags}")).await
    };
    let found = calibrate("a.csv --min-kappa 0.5 --html page.html").await.exits(0).json();
    assert_eq!(json!([found["n"], found["errors"], found["unmatched"]]), json!([9, 1, 1]));
    assert_eq!(found["confusion"]["counts"], json!([[3, 2], [0, 4]]));
    assert!((found["kappa"].as_f64().unwrap() - 4.0 / 7.0).abs() < 1e-9);
    assert_eq!(
        column(found["disagreements"].as_array().unwrap(), "/output"),
        json!(["Reply 000004", "Reply 000005"])
    );
    assert!(project.read("page.html").contains("Confusion matrix"));
    for file in ["b.csv", "c.jsonl"] {
        assert_eq!(calibrate(&format!("{file} --min-kappa 0.5")).await.exits(0).json(), found);
    }
    calibrate("a.csv --min-kappa 0.6").await.exits(1);

    for (labels, cause) in [
        ("id,label\njob-1,1\njob-1,0\n", "line 3: `job-1` is labelled both 1 and 0"),
        ("id,label\njob-1,maybe\n", "line 2: the label `maybe`"),
        ("id,score\njob-1,1\n", "header with the column `label`"),
        ("id,label\nnobody,1\n", "no labelled id"),
    ] {
        project.write("bad.csv", labels);
        calibrate("bad.csv").await.exits(2).says(cause);
    }
}

#[tokio::test]
async fn a_judge_that_always_gives_one_score_is_called_out() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    project.write("results.jsonl", project.score(&jobs(0..20)).await.exits(0).stdout);
    let rows: String = (0..20).map(|job| format!("job-{job},{}\n", u8::from(job > 0))).collect();
    project.write("labels.csv", format!("id,label\n{rows}"));
    let found = project
        .run("calibrate -r polite --labels labels.csv --results results.jsonl")
        .await
        .exits(0)
        .json();
    let figures = ["accuracy", "kappa", "spearman", "constant_score"].map(|name| &found[name]);
    assert_eq!(json!(figures), json!([0.95, 0.0, null, 1]));
    assert!(found["warnings"][0].as_str().unwrap().contains("always gives 1"));
}

#[tokio::test]
async fn a_rubrics_examples_are_held_against_its_judge_and_are_not_traffic() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    project.run("rubric test polite").await.exits(2).says("no `examples`");
    let examples =
        "examples: [{job: {output: Thanks}, score: 1}, {job: {output: Go away}, score: 0}]";
    project.write("rubrics/polite.yaml", format!("{RUBRIC}{examples}"));
    let tested = project.run("rubric test polite").await.exits(1).json();
    assert_eq!(column(tested["examples"].as_array().unwrap(), "/status"), json!(["pass", "fail"]));
    project.run("rubric test output_conformance").await.exits(0);
    assert_eq!(project.run("results").await.stdout, "");
}
