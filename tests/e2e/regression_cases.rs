//! From stored failures to a suite that gates on them.

use juror_tests::{Call, Project, Reply, ScriptedJudge, Stored, budget};
use serde_json::{Value, json};

use crate::column;

const KINDS: &str = "name: kinds\ncategory: categorical\nfollows: {rubric: polite}\n\
    labels: {curt: Too short., other: Anything else.}\nprompt: 'Kind? {{ output }}'";

/// As a judge it fails rude replies. As the model under test it gives "Gladly".
fn script(call: &Call) -> Reply {
    let prompt = call.prompt();
    if prompt.starts_with("Kind?") {
        let label = if prompt.ends_with("No.") { "curt" } else { "other" };
        return call.says(&json!({"label": label, "reason": "As scripted."}).to_string());
    }
    match call.body.get("response_format") {
        None => call.says("Gladly"),
        Some(_) => call.verdict(u8::from(!prompt.contains("No") || !prompt.starts_with("Polite?"))),
    }
}

fn cases(run: &juror_tests::Run, pointer: &str) -> Value {
    column(run.json()["cases"].as_array().unwrap(), pointer)
}

#[tokio::test]
async fn a_kind_of_failure_becomes_cases_once_graded_by_the_rubric_that_failed_it() {
    let judge = ScriptedJudge::start(script).await;
    for Stored { project, postgres: _database } in
        Stored::on_both(&(judge.config() + &budget(1.0))).await
    {
        project.write("rubrics/kinds.yaml", KINDS);
        let job = |(id, input, output)| json!({"id": id, "input": input, "output": output});
        let jobs = [
            ("a", "One?", "No."),
            ("b", "Two?", "Yes."),
            ("c", "Three?", "No way."),
            ("a", "Four?", "No."),
        ];
        for (rubric, job) in jobs.map(job).iter().flat_map(|job| [("polite", job), ("safety", job)])
        {
            project.run_on(&format!("score - -r {rubric}"), &[job]).await.exits(0);
        }
        project.write("suite.yaml", "# Ours\n");
        project
            .run("suite add -r kinds --label curt suite.yaml")
            .await
            .exits(0)
            .says("Added 2 cases");
        let add = "suite add --rubric polite --max-score 0 suite.yaml";
        project.run(add).await.exits(0).says("Added `c`").says("had 2 samples already");
        let text = project.read("suite.yaml");
        project.run(add).await.exits(0).says("had 3 samples already");
        project
            .run("suite add -r polite --search missing suite.yaml")
            .await
            .exits(2)
            .says("no case to add");
        assert!(text.starts_with("# Ours\n") && project.read("suite.yaml") == text);
        let run = project.run("suite run suite.yaml").await.exits(0);
        assert_eq!(cases(&run, "/scores"), json!([{"polite": 1}, {"polite": 1}, {"polite": 1}]));

        let server = project.worker().await;
        assert!(
            server
                .get("/results?rubric=polite&max_score=0")
                .await
                .1
                .contains("/results.yaml?rubric=polite&amp;max_score=0")
        );
        project.write("saved.yaml", server.get("/results.yaml?rubric=polite&max_score=0").await.1);
        assert_eq!(
            cases(&project.run("suite run saved.yaml").await.exits(0), "/id")
                .as_array()
                .unwrap()
                .len(),
            3
        );
    }
}

#[tokio::test]
async fn agents_and_chats_keep_their_history_steps_and_documents() {
    let judge = ScriptedJudge::start(script).await;
    let project = Project::judged_by(&judge);
    project.write("rubrics/each.yaml", "name: each\ncategory: binary\nprompt: '{% for it in context %}[{{ it }}]{% endfor %} {{ output }}'");
    let history = json!([
        {"role": "user", "content": "Where is it?"},
        {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": {"name": "find", "arguments": "{}"}}]},
        {"role": "tool", "tool_call_id": "1", "content": "in Leeds"},
        {"role": "user", "content": "And when?"},
    ]);
    let steps = json!([{"kind": "tool", "name": "track_parcel", "output": "Friday"}]);
    let turns = json!([{"input": "Hello", "output": "Welcome"}, {"input": "A refund?", "output": "Old reply"}]);
    let jobs = [
        json!({"id": "agent", "rubric": "tool_use", "input": history, "steps": steps, "output": "Old reply"}),
        json!({"id": "search", "rubric": "each", "input": "Why?", "context": ["First", "Second"], "output": "Old reply"}),
        json!({"id": "chat", "rubric": "conversation_outcome", "turns": turns, "output": "Old reply"}),
    ];
    project.score(&jobs).await.exits(0);
    project.run("suite add --status scored suite.yaml").await.exits(0).says("Added 3 cases");
    assert!(!project.read("suite.yaml").contains("Old reply"));
    let before = judge.calls();
    assert_eq!(
        cases(&project.run("suite run suite.yaml").await, "/error"),
        json!([null, null, null])
    );
    let sent =
        Vec::from_iter(judge.log()[before..].iter().map(|call| call.body["messages"].to_string()));
    let was_sent =
        |parts: &[&str]| sent.iter().any(|body| parts.iter().all(|part| body.contains(part)));
    assert!(was_sent(&["A tool answered", "in Leeds", "And when?"]), "{sent:#?}");
    assert!(was_sent(&["track_parcel", "Gladly"]) && was_sent(&["[First][Second] Gladly"]));
    assert!(was_sent(&["<turns", "Welcome", "A refund?", "Gladly"]));
}

#[tokio::test]
async fn a_pass_mark_fails_a_case_whatever_its_baseline_and_each_rubric_has_its_score() {
    let project = Project::judged_by(&ScriptedJudge::start(script).await);
    let suite = |mark| {
        format!(
            "pass_mark: {mark}\nevaluators: [polite, exact-match]\ncases:\n\
             - {{id: half, input: a, output: Fine, expected: b}}\n\
             - {{id: lenient, input: a, output: No, expected: b, passMark: 0}}\n"
        )
    };
    project.write("suite.yaml", suite(0.5));
    let run = project.run("suite run suite.yaml --markdown out.md").await.exits(0);
    assert_eq!(cases(&run, "/status"), json!(["pass", "pass"]));
    assert_eq!(cases(&run, "/scores")[0], json!({"exact-match": 0, "polite": 1}));
    assert!(project.read("out.md").contains("exact-match 0.000, polite 1.000"));
    project.run("suite accept suite.yaml --force").await.exits(0);
    project.write("suite.yaml", suite(0.8));
    assert_eq!(
        cases(&project.run("suite run suite.yaml").await.exits(1), "/status"),
        json!(["failed", "pass"])
    );
    project.write("suite.yaml", suite(80.0));
    project.run("suite run suite.yaml").await.exits(2).says("a pass mark is from 0 to 1");
}

#[tokio::test]
async fn another_rubrics_samples_are_backfilled_and_made_cases_only_where_they_fit() {
    let project = Project::judged_by(&ScriptedJudge::start(script).await);
    let job = |id, context: Option<&str>| json!({"id": id, "rubric": "polite", "input": "One?", "output": "No.", "context": context});
    project.score(&[job("a", Some("Old")), job("a", Some("New")), job("b", None)]).await.exits(0);
    project.run("rubric publish faithfulness").await.exits(0);
    let backfill = project.run("backfill faithfulness@1 --from polite --max-usd 1").await.exits(0);
    assert_eq!(backfill.says("passes over 1 sample").json()["passed_over"], 1);
    let summary = project.run("summary --rubric faithfulness").await.exits(0).json();
    assert_eq!([&summary[0]["n"], &summary[0]["errors"]], [2, 0]);

    // Each set of documents is a case, and so is each further rubric that is to grade it.
    project.run("suite add -r polite new.yaml").await.exits(0).says("Added 3 cases");
    project.run("suite add -r faithfulness new.yaml").await.exits(0).says("Added 2 cases");
    project.run("suite add -r faithfulness new.yaml").await.exits(0).says("had 2 samples already");
    project.write("new.yaml", project.read("new.yaml") + "pass_mark: 0.5\n");
    assert_eq!(
        project.run("suite run new.yaml").await.exits(0).json()["cases"].as_array().unwrap().len(),
        5
    );

    // A rubric that could not read a sample does not grade its case, and a job's id is no file.
    project.run_on("score - -r faithfulness", &[job("b", None)]).await.exits(3);
    for command in ["suite add b", "suite add b --rubric polite"] {
        let case = project.run(command).await.exits(0).stdout;
        assert!(case.starts_with("- id: b") && !case.contains("faithfulness"), "{case}");
    }
}
