//! Evidence that a trace lacks, and evidence that Juror cuts.

use juror_tests::{Project, ScriptedJudge, Span, budget, export_as_json};
use serde_json::{Value, json};

use super::{ANSWER, QUESTION, Read, chain, failed, rule};
use crate::{column, rules_test};

const MARKER: &str = "[Cut by Juror:";

/// Whether the result of each rubric is marked as cut, under a rule with these further keys.
async fn marks(spans: &[Span], scope: &str, rubrics: &[&str], keys: &str) -> Value {
    let judge = ScriptedJudge::approving().await;
    let rule = format!("[[rules]]\nrubrics = {rubrics:?}\nscope = '{scope}'\n{keys}");
    let project = Project::with_config(&format!("{}{}{rule}", judge.config(), budget(100.0)));
    project.write("rubrics/steps.yaml", "name: steps\ncategory: binary\nprompt: '{{ steps }}'");
    project.write("a.json", export_as_json(spans));
    let mut marks = Vec::new();
    for rubric in rubrics {
        let run = project.run(&format!("score a.json --scope {scope} -r {rubric}")).await.exits(0);
        let is_marked = run.results()[0]["cut"] == true;
        assert_eq!(is_marked, judge.log().last().unwrap().prompt().contains(MARKER), "{rubric}");
        marks.push(is_marked);
    }
    marks.into()
}

#[tokio::test]
async fn a_trace_that_lacks_what_the_rubric_reads_is_passed_over() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    let chatter = Span::call(2, 1, "Hello", "Hello!");
    let spans = [Span::search(1, 2, "October."), Span::call(1, 3, QUESTION, ANSWER), chatter];
    project.write("a.json", export_as_json(&spans));
    let command = "score a.json --scope trace -r faithfulness";
    project.run(&format!("{command} --dry-run")).await.exits(0).says("1 job, 0 that would fail");
    project.run(command).await.exits(0).says("passed over 1 not_applicable: it has no `context`");
    let stored = project.run("results").await.results();
    assert_eq!((column(&stored, "/job_id"), judge.calls()), (json!([Span::trace_id(1)]), 1));

    let read = Read::of("faithfulness", "trace", &export_as_json(&spans)).await;
    assert_eq!(json!([read.jobs.len(), read.causes]), json!([1, ["not_applicable"]]));
    let turn = [spans[2].clone().with("session.id", "s")];
    let read = Read::of("tool_use", "session", &export_as_json(&turn)).await;
    assert_eq!(read.outcome(), "not_applicable");
}

#[tokio::test]
async fn cut_documents_mark_only_the_results_that_read_them_until_the_limit_is_raised() {
    let document = "Bulbs keep. ".repeat(30_000);
    let spans = [Span::search(1, 2, &document), Span::call(1, 3, QUESTION, ANSWER)];
    let rubrics = ["faithfulness", "safety", "task_completion"];
    assert_eq!(marks(&spans, "trace", &rubrics, "").await, json!([true, false, true]));
    let raised = marks(&spans, "trace", &rubrics, "max_evidence_bytes = 500000").await;
    assert_eq!(raised, json!([false, false, false]));
}

#[tokio::test]
async fn cut_turns_mark_a_sessions_result_until_the_limit_is_raised() {
    let long = Span::call(1, 1, QUESTION, &"Dig. ".repeat(60_000));
    let spans = [long, Span::call(2, 1, "And?", ANSWER)].map(|it| it.with("session.id", "s"));
    let rubrics = ["conversation_outcome", "safety"];
    assert_eq!(marks(&spans, "session", &rubrics, "").await, json!([true, false]));
    let raised = marks(&spans, "session", &rubrics, "max_evidence_bytes = 400000").await;
    assert_eq!(raised, json!([false, false]));
}

#[tokio::test]
async fn a_long_state_marks_only_a_rubric_that_shows_it_to_its_judge() {
    let state = json!({"seen": vec!["a bulb"; 1000]}).to_string();
    let traceback = failed(Span::tool(1, 3, ""), &"at line 4\n".repeat(1000));
    let spans =
        [chain(2).with("output.value", &state), traceback, Span::call(1, 4, QUESTION, ANSWER)];
    let rubrics = ["task_completion", "steps"];
    assert_eq!(marks(&spans, "trace", &rubrics, "").await, json!([false, true]));
    let raised = marks(&spans, "trace", &rubrics, "max_evidence_bytes = 300000").await;
    assert_eq!(raised, json!([false, false]));
}

#[tokio::test]
async fn at_the_highest_limit_the_steps_give_way_so_that_the_job_fits() {
    let project = Project::with_config(&(rule("polite", "trace") + "max_evidence_bytes = 4194304"));
    let document = "\"a\"\n".repeat(400_000);
    let spans = [Span::search(1, 2, &document), Span::call(1, 3, QUESTION, ANSWER)];
    project.write("a.json", export_as_json(&spans));
    let job = rules_test(&project, "a.json").await.0.remove(0);
    assert!(job["context"] == json!([document]) && job["steps"].to_string().contains(MARKER));
    assert!(job["tags"]["juror.cut"].is_string());
}

#[tokio::test]
async fn a_call_that_was_cut_to_be_stored_says_so() {
    let project = Project::with_config(&(rule("polite", "span") + "idle_seconds = 5"));
    let call = (Span::call(1, 1, QUESTION, ANSWER)
        .with("llm.input_messages.1.message.role", "tool"))
    .with("llm.input_messages.1.message.content", &"a".repeat(5 << 20));
    project.write("a.json", export_as_json(&[call]));
    let job = rules_test(&project, "a.json").await.0.remove(0);
    assert!(job["input"].to_string().contains(MARKER) && job["tags"]["juror.cut"].is_string());
}

#[tokio::test]
async fn a_limit_that_cannot_hold_is_refused() {
    for (scope, bytes, words) in [
        ("trace", 0, "`max_evidence_bytes` is from 1024 to 4194304"),
        ("trace", -1, "`max_evidence_bytes` is from 1024 to 4194304"),
        ("session", 4_194_305, "`max_evidence_bytes` is from 1024 to 4194304"),
        ("span", 500_000, "`max_evidence_bytes` is for `scope = \"trace\"`"),
    ] {
        let config = rule("polite", scope) + &format!("max_evidence_bytes = {bytes}");
        Project::with_config(&config).run("rules test a.json").await.exits(2).says(words);
    }
}

#[tokio::test]
async fn results_with_their_samples_score_as_the_same_samples() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    let spans = [Span::search(1, 2, "October."), Span::call(1, 3, QUESTION, ANSWER)];
    let crash = failed(Span::call(2, 1, QUESTION, ""), "timed out");
    project.write("a.json", export_as_json(&[&spans[..], &[crash]].concat()));
    project.run("score a.json --scope trace -r task_completion").await.exits(0);
    let job =
        json!({"id": "j", "rubric": "polite", "variant": "b", "output": {"a": 1}, "mood": "calm"});
    project.run_on("score -", &[job]).await.exits(0);
    let stored = project.run("results --samples").await.exits(0);
    project.write("samples.jsonl", &stored.stdout);

    let again = project.run("score samples.jsonl").await.exits(0).results();
    assert_eq!((column(&again, "/id"), judge.calls()), (column(&stored.lines(), "/id"), 2));
    let other = project.run("score samples.jsonl -r safety").await.exits(0).results();
    assert_eq!(column(&other, "/sample"), column(&again, "/sample"));
    assert_eq!(project.run("submit samples.jsonl").await.exits(0).json()["submitted"], 3);
    project.write("bare.jsonl", project.run("results").await.stdout);
    project.run("score bare.jsonl").await.exits(3).says("`juror results --samples`");
}
