//! Files as people type them and as other tools write them.

use std::collections::BTreeMap;

use juror_tests::{Project, Run, ScriptedJudge};
use serde_json::{Value, json};

use crate::column;

fn fixture(name: &str) -> String {
    format!("{}/typed/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// With four samples, scored by `safety`, from 0 to 1, and by `relevance`, from 1 to 5.
async fn scored() -> Project {
    let project = Project::judged_by(&ScriptedJudge::approving().await);
    for rubric in ["safety", "relevance"] {
        project.run(&format!("score {} -r {rubric}", fixture("jobs.jsonl"))).await.exits(0);
    }
    project
}

async fn calibrate(project: &Project, rubric: &str, file: &str) -> Run {
    project.run(&format!("calibrate -r {rubric} --labels {}", fixture(file))).await
}

/// Each stored label's job id, value and author.
async fn stored(project: &Project) -> Value {
    let labels = project.run("label export").await.exits(0).lines();
    labels.iter().map(|it| json!([it["job_id"], it["label"], it["by"]])).collect()
}

#[tokio::test]
async fn a_word_such_as_good_is_no_label_on_a_scale_of_grades() {
    const WHY: &str = "for rubrics that score from 0 to 1";
    let project = scored().await;
    let import = format!("label import {} -r relevance --by ann", fixture("words-on-a-scale.csv"));
    project.run(&import).await.exits(2).says("line 2: the label `good`").says(WHY);
    calibrate(&project, "relevance", "words-on-a-scale.csv").await.exits(2).says(WHY);

    let server = project.worker().await;
    let post = async |value: Value| {
        let label = json!({"job_id": "j1", "rubric": "relevance", "label": value, "by": "ann"});
        server.send("/v1/labels", &[], Some(label.to_string().into())).await
    };
    for word in [json!(true), json!("Yes"), json!("👍")] {
        let (status, answer) = post(word).await;
        assert!(status == 400 && answer.contains(WHY), "{answer}");
    }
    assert_eq!(stored(&project).await, json!([]));

    assert_eq!(post(json!(1)).await.0, 200);
    for (filter, count) in [("good", 0), ("1", 1)] {
        let page = server.json(&format!("/v1/results?reviewed={filter}")).await;
        assert_eq!(page["results"].as_array().unwrap().len(), count, "{filter}");
    }
}

#[tokio::test]
async fn of_a_file_with_many_kinds_of_score_only_peoples_labels_for_the_rubric_are_read() {
    let project = scored().await;
    let import = async |file: &str, rubric: &str| {
        let flags = "--by ann --map id=traceId --map label=value";
        project.run(&format!("label import {file} -r {rubric} {flags}")).await
    };
    let scores = fixture("langfuse-scores.csv");
    import(&scores, "relevance").await.exits(2).says("resolved, safety, toxicity");
    let by_a_model = std::fs::read_to_string(&scores).unwrap().replace("ANNOTATION", "EVAL");
    project.write("model.csv", by_a_model);
    import("model.csv", "safety").await.exits(2).says("given by a model");
    import(&scores, "safety").await.exits(0);
    project.write("two.csv", "traceId,rubric,value\nj3,relevance,1\nj4,safety@1,0\n");
    import("two.csv", "safety").await.exits(0);
    assert_eq!(
        stored(&project).await,
        json!([["j1", 1, "ann"], ["j2", 0, "ann"], ["j4", 0, "ann"]])
    );
}

#[tokio::test]
async fn labels_for_another_rubric_are_refused_and_a_tools_other_name_is_pointed_out() {
    let project = scored().await;
    project.write("other.csv", "id,label,rubric\nj1,1,helpfulness\nj2,0,Helpfulness\n");
    for command in ["label import other.csv --by ann", "calibrate --labels other.csv"] {
        project.run(&format!("{command} -r safety")).await.exits(2).says("for `helpfulness`");
    }
    assert_eq!(stored(&project).await, json!([]));

    for (name, is_warned_of) in [("resolved", true), ("Safety", false)] {
        let header = "traceId,source,name,dataType,value";
        project.write("scores.csv", format!("{header}\nj1,ANNOTATION,{name},BOOLEAN,1\n"));
        let import =
            "label import scores.csv -r safety --by ann --map id=traceId --map label=value";
        let run = project.run(import).await.exits(0);
        assert_eq!(run.stderr.contains(&format!("named `{name}`")), is_warned_of, "{}", run.stderr);
    }
}

#[tokio::test]
async fn a_name_in_two_cases_is_one_person() {
    let project = scored().await;
    let report = calibrate(&project, "safety", "name-in-two-cases.csv").await.exits(0).json();
    assert_eq!(json!([report["n"], report["people"]]), json!([2, null]));

    for (by, label) in [("Zoë", 1), ("ZOË", 0)] {
        let import = format!("label import - -r safety --by {by}");
        project.run_on(&import, &[json!({"id": "j1", "label": label})]).await.exits(0);
    }
    assert_eq!(stored(&project).await, json!([["j1", 0, "Zoë"]]));
    project.run("label delete -r safety --by zoë").await.exits(0);
}

#[tokio::test]
async fn label_studios_annotators_are_people_whose_majority_counts() {
    let project = scored().await;
    let file = "label-studio-three-people.json";
    let report = calibrate(&project, "safety", file).await.exits(0).json();
    assert_eq!(json!([report["n"], report["people"]["samples"]]), json!([2, 1]));
    assert_eq!(column(report["disagreements"].as_array().unwrap(), "/job_id"), json!(["j2"]));
    project.run(&format!("label import {} -r safety", fixture(file))).await.exits(0);
    let labels = json!([["j1", 1, "1"], ["j1", 1, "2"], ["j1", 0, "3"], ["j2", 0, "1"]]);
    assert_eq!(stored(&project).await, labels);
}

#[tokio::test]
async fn not_applicable_is_no_label_unless_it_is_a_category() {
    let project = scored().await;
    let report = calibrate(&project, "safety", "not-applicable.csv").await.exits(0).json();
    assert_eq!(json!([report["n"], report["blank"]]), json!([3, 1]), "{report}");

    let rubric =
        "{name: kind, category: categorical, labels: {na: 0, eu: 1}, prompt: '{{ output }}'}";
    project.write("rubrics/kind.yaml", rubric);
    let labels = [json!({"id": "j1", "label": "NA"}), json!({"id": "j2", "label": "n/a"})];
    project.run_on("label import - -r kind --by ann", &labels).await.exits(0);
    assert_eq!(stored(&project).await, json!([["j1", "na", "ann"]]));
}

#[tokio::test]
async fn y_and_n_are_yes_and_no() {
    let project = scored().await;
    project
        .run(&format!("label import {} -r safety --by a", fixture("y-and-n.csv")))
        .await
        .exits(0);
    let labels = json!([["j1", 1, "a"], ["j2", 0, "a"], ["j3", 1, "a"], ["j4", 0, "a"]]);
    assert_eq!(stored(&project).await, labels);
}

#[tokio::test]
async fn a_tables_footer_is_no_job_and_a_row_that_only_resembles_one_is() {
    let project = Project::judged_by(&ScriptedJudge::approving().await);
    let run = project.run(&format!("score {} -r correctness", fixture("total-row.csv"))).await;
    let run = run.exits(0).says("line 4 is a row of totals");
    assert_eq!(column(&run.results(), "/job_id"), json!(["j1", "j2"]));
    for (table, jobs) in [
        ("id;output\na;1\nGrand total:;1.234,50 €\n;\n", 1),
        ("```csv\noutput\nHello\n```\n", 1),
        ("id,output\ntotal,1\nb,2\n", 2),
        ("id,output\na,1\ntotal,It comes to 12\n", 2),
        ("input,output\nCount,3\nTotal,12\n", 2),
    ] {
        project.write("jobs.csv", table);
        let results = project.run("score jobs.csv -r polite").await.exits(0).results();
        assert_eq!(results.len(), jobs, "{table}");
    }
}

#[tokio::test]
async fn a_spreadsheets_count_of_days_is_called_that() {
    let project = Project::judged_by(&ScriptedJudge::approving().await);
    let run = project.run(&format!("score {} -r safety", fixture("date-serial.csv"))).await;
    run.exits(3).says("a spreadsheet's date, perhaps 2026-11-02");
}

#[tokio::test]
async fn a_quoted_number_and_a_no_break_space_are_named() {
    let project = Project::empty();
    for (file, cause) in [
        ("quoted-number.yaml", "`max_output_tokens` must be a whole number, without quotes"),
        ("no-break-space.yaml", "a no-break space"),
    ] {
        let checked = project.run(&format!("rubric check {}", fixture(file))).await.exits(1).json();
        assert!(checked[0]["error"].as_str().unwrap().contains(cause), "{checked}");
    }
    for (file, cause) in [
        ("quoted-number.toml", "line 3: `usd` must be a number, without quotes"),
        ("no-break-space.toml", "line 1: column 14 has a no-break space"),
    ] {
        project.run(&format!("--config {} budget", fixture(file))).await.exits(2).says(cause);
    }
    let start = "evaluators: [contains]\ncases:\n  - id: a\n    input: Prix\u{a0}?\n";
    for (line, cause) in [
        ("    threshold: '0.5'", "`threshold` must be a number, without quotes, at line 5"),
        ("    output:\u{a0}Dix\n    expected: Dix", "line 5: column 12 has a no-break space"),
        ("    outptu: Dix\u{a0}!", "unknown field `outptu`"),
    ] {
        project.write("suite.yaml", format!("{start}{line}\n"));
        project.run("suite run suite.yaml").await.exits(2).says(cause);
    }
}

/// The rows of a table by their `job_id`, with each cell under its column's name.
fn rows_of(table: &str) -> BTreeMap<String, BTreeMap<String, String>> {
    let cells = |line: &str| {
        let mut is_quoted = false;
        let cells = line.split(move |character| {
            is_quoted ^= character == '"';
            character == ',' && !is_quoted
        });
        Vec::from_iter(cells.map(|cell| cell.trim_matches('"').to_owned()))
    };
    let mut lines = table.lines().map(cells);
    let header = lines.next().unwrap();
    let rows = lines.map(|cells| BTreeMap::from_iter(header.iter().cloned().zip(cells)));
    rows.map(|row| (row["job_id"].clone(), row)).collect()
}

#[tokio::test]
async fn results_as_csv_are_whole_and_give_their_samples_back() {
    let verdict = json!({"reason": "As scripted.", "label": "resolved"}).to_string();
    let project = Project::judged_by(&ScriptedJudge::start(move |call| call.says(&verdict)).await);
    let rubric = "{name: outcome, category: categorical, labels: {resolved: 1, lost: 0}, prompt: '{{ output }}'}";
    project.write("rubrics/outcome.yaml", rubric);
    let jobs = [
        json!({"id": "whole", "input": [{"role": "user", "content": "Hi"}], "output": "- Yes", "context": ["A, b"], "variant": "new"}),
        json!({"id": "crashed", "output": "", "tags": {"juror.no_reply": "timeout"}}),
        json!({"id": "cut", "output": "Long [Cut by Juror: 9 bytes omitted here]", "tags": {"juror.cut": "true"}}),
    ];
    let results = project.run_on("score - -r outcome", &jobs).await.results();
    let table = project.run("results --csv --samples").await.exits(0).stdout;
    let rows = rows_of(&table);
    let marks = |id: &str| ["judge_label", "no_reply", "cut"].map(|name| &*rows[id][name]);
    assert_eq!(marks("whole"), ["resolved", "false", "false"]);
    assert_eq!(marks("crashed"), ["", "true", "false"]);
    assert_eq!(marks("cut"), ["resolved", "false", "true"]);

    let schema: Value = serde_json::from_str(include_str!("../../schemas/result.json")).unwrap();
    for field in schema["properties"].as_object().unwrap().keys() {
        let name = match &**field {
            "label" => "judge_label",
            "usage" => "input_tokens",
            same => same,
        };
        assert!(rows["whole"].contains_key(name), "no column has `{field}`");
    }

    project.write("results.csv", table);
    let mut again = project.run("score results.csv").await.results();
    again.sort_by_key(|result| jobs.iter().position(|job| job["id"] == result["job_id"]));
    for field in ["/id", "/sample", "/variant", "/tags", "/status"] {
        assert_eq!(column(&again, field), column(&results, field), "{field}");
    }
}
