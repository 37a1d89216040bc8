//! `juror init`, `score` and `results`, on files as people have them.

use juror_tests::{Project, Run, ScriptedJudge, budget, jobs, nanos};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::{column, count};

#[tokio::test]
async fn init_gives_a_project_that_scores_at_once_and_overwrites_nothing() {
    let project = Project::empty();
    assert_eq!(project.run("init").await.exits(0).json()["written"].as_array().unwrap().len(), 7);
    let run =
        project.run("score samples.jsonl").await.exits(0).says("3 scored, 0 errors, 0 skipped");
    assert_eq!(column(&run.results(), "/score"), json!([1, 0, 0]));
    project.run("score replies.jsonl").await.exits(2).says("add `[judges.default]`");

    let judge = ScriptedJudge::approving().await;
    project.configure(&format!("{}{}", judge.config(), budget(1.0)));
    assert_eq!(project.run("init").await.exits(0).json()["written"], json!([]));
    project.run("score replies.jsonl").await.exits(0).says("3 scored");
}

#[tokio::test]
async fn the_example_traffic_is_all_scored() {
    let judge = ScriptedJudge::approving().await;
    let traffic = [
        include_str!("../../examples/structured.jsonl"),
        include_str!("../../examples/conversations.jsonl"),
    ];
    let results = Project::judged_by(&judge).score(&traffic).await.exits(0).results();
    assert_eq!(column(&results, "/score"), json!([1, 0, 0, 1, 1, 1, 1, 1, 1, 1]));
}

#[tokio::test]
async fn a_bad_line_names_itself_costs_nothing_and_the_rest_is_scored_in_order() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    let oversized = json!({"rubric": "polite", "output": "x".repeat(5 << 20)}).to_string();
    let large = json!({"rubric": "polite", "output": "x".repeat(2 << 20)}).to_string();
    let lines = [
        (jobs(0..1)[0].as_str(), None),
        ("{not json", Some("not one JSON object")),
        (r#"{"id": "a", "rubric": "polite"}"#, Some("`output` is missing")),
        (r#"{"output": "a"}"#, Some("has no `rubric`")),
        (r#"{"rubric": "absent", "output": "a"}"#, Some("no rubric `absent`")),
        (r#"{"rubric": "polite@9", "output": "a"}"#, Some("no rubric `polite@9`")),
        (r#"{"rubric": "relevance", "output": "a"}"#, Some("the job has no `input`")),
        (r#"{"rubric": "output_conformance", "output": "{}"}"#, Some("needs a `schema`")),
        (&oversized, Some("limit of 4 MiB")),
        (&large, None),
    ]
    .map(|(line, cause)| (line.to_owned(), cause));
    project.write("jobs.jsonl", lines.each_ref().map(|(line, _)| line.as_str()).join("\r\n"));

    let results =
        project.run("score jobs.jsonl").await.exits(3).says("2 scored, 8 errors").results();
    for ((number, (_, cause)), result) in (1..).zip(lines).zip(&results) {
        let Some(cause) = cause else { continue };
        let message = result["cause"]["message"].as_str().unwrap();
        assert!(
            message.starts_with(&format!("jobs.jsonl: line {number}: ")) && message.contains(cause),
            "{message}"
        );
    }
    assert_eq!(judge.calls(), 2);
    assert_eq!(project.run("results --status error").await.results().len(), 8);
    assert_eq!(column(&project.run("results --job a").await.results(), "/job_id"), json!(["a"]));
}

#[tokio::test]
async fn repeats_of_a_line_each_count_with_no_config_at_all() {
    let project = Project::empty();
    let line = r#"{"output": "1", "schema": {"type": "integer"}}"#;
    for _again in 0..2 {
        project.run_on("score - --rubric output_conformance", &[line; 3]).await.exits(0);
        assert_eq!(project.run("results --rubric output_conformance@1").await.results().len(), 3);
    }
    assert!(project.path().join(".juror/juror.db").exists());
}

#[tokio::test]
async fn a_schema_is_never_fetched() {
    let server = ScriptedJudge::approving().await;
    let project = Project::empty();
    project.write("any.json", "{}");
    let on_disk = format!("file://{}/any.json", project.path().display());
    let schemas = [
        json!({"$ref": server.url()}),
        json!({"$schema": server.url()}),
        json!({"$ref": on_disk}),
        json!({"$ref": "any.json"}),
    ];
    let jobs = schemas
        .map(|schema| json!({"rubric": "output_conformance", "output": "1", "schema": schema}));
    let results = project.score(&jobs).await.exits(3).results();
    assert_eq!((count(&results, "/cause/kind", "invalid_job"), server.calls()), (4, 0));
}

#[tokio::test]
async fn an_interrupted_run_finishes_its_calls_and_resumes_for_nothing() {
    let judge = ScriptedJudge::approving().await;
    let project =
        Project::with_config(&format!("concurrency = 4\n{}{}", judge.config(), budget(1.0)));
    project.write("jobs.jsonl", jobs(0..50).join("\n"));
    judge.withhold();
    let mut child = project.command("score jobs.jsonl").spawn().unwrap();
    judge.received(4).await;
    kill(Pid::from_raw(child.id().unwrap() as i32), Signal::SIGINT).unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(log.next_line().await.unwrap().unwrap().contains("stopping"));
    judge.release();
    assert_eq!(Run::of(child).await.exits(3).results().len(), 4);

    project
        .run("score jobs.jsonl")
        .await
        .exits(0)
        .says("50 scored, 0 errors, 0 skipped, 4 cache hits");
    let ledger = project.budget().await;
    assert_eq!(
        (judge.calls(), nanos(&ledger["spent_usd"]), nanos(&ledger["held_usd"])),
        (50, judge.bill_nanos(), 0)
    );
}

#[tokio::test]
async fn a_result_is_written_while_the_input_is_still_open() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    let mut child = project.command("score -").spawn().unwrap();
    child
        .stdin
        .as_mut()
        .unwrap()
        .write_all(format!("{}\n", jobs(0..1)[0]).as_bytes())
        .await
        .unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(output.next_line().await.unwrap().unwrap().contains("job-0"));
}

#[tokio::test]
async fn bad_usage_exits_2_with_its_cause() {
    let project = Project::empty();
    project.run("score absent.jsonl").await.exits(2).says("absent.jsonl");
    project.run("score - --rubric absent").await.exits(2).says("no rubric `absent`");
    project.run("score - --max-usd lots").await.exits(2).says("write dollars as a number");
    project.run("budget --config absent.toml").await.exits(2).says("absent.toml");
    project.run("work").await.exits(2).says("needs its store named");
    project.write("juror.toml", "\u{feff}\r\nconcurency = 3\r\n");
    project.run("budget").await.exits(2).says("juror.toml: line 2: unknown field `concurency`");
}

#[tokio::test]
async fn a_closed_output_stops_the_spending_and_says_so() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    project.write("jobs.jsonl", jobs(0..5000).join("\n"));
    let mut child = project.command("score jobs.jsonl").spawn().unwrap();
    drop(child.stdout.take());
    Run::of(child).await.exits(3).says("results cannot be written");
    assert!(judge.calls() < 5000 && project.budget().await["held_usd"] == 0.0);
}

#[tokio::test]
async fn a_checklist_item_that_fails_ends_only_the_jobs_that_share_it() {
    let judge = ScriptedJudge::start(|call| match call.prompt() {
        prompt if prompt.contains("Twin") && prompt.ends_with("Is brief") => {
            juror_tests::Reply::error(500, json!({"message": "Down."}))
        }
        _ => call.verdict(1),
    });
    let judge = judge.await;
    let config = format!("{}max_attempts = 2\n{}", judge.config(), juror_tests::budget(1.0));
    let project = Project::with_config(&config);
    let rubric = "{name: list, evaluators: [rubric-checklist], checklist: [Greets, Is brief]}";
    project.write("rubrics/list.yaml", rubric);
    // Each twin asks its own first question, so whichever asks the second has made a call before.
    let twin = |id| json!({"id": id, "output": "Twin", "checklist": [id, "Is brief"]});
    project.write("rubrics/own.yaml", "{name: own, evaluators: [rubric-checklist]}");
    let samples = [twin("a"), twin("b"), twin("c"), json!({"output": "Other", "checklist": ["d"]})];
    for rubric in ["own", "list"] {
        let run = project.run_on(&format!("score - --rubric {rubric}"), &samples).await.exits(3);
        assert_eq!(column(&run.results(), "/status"), json!(["error", "error", "error", "scored"]));
    }
}
