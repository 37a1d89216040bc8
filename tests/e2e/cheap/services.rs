//! The user's own service as a judge.

use std::process::Stdio;

use juror_tests::{Call, Project, Reply, ScriptedJudge, Stored, budget, nanos};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::without_a_judge;
use crate::{column, count};

const SHORT: &str = "name: short\ncategory: binary\njudge: code\n";

fn table(url: &str, version: &str) -> String {
    format!("[judges.code]\napi = 'http'\nbase_url = '{url}'\nmodel = '{version}'\n")
}

fn checking(call: &Call) -> Reply {
    let verdict =
        |score: Value| Reply::raw(200, json!({"score": score, "reason": "Counted."}).to_string());
    match call.body["output"].as_str().unwrap() {
        "html" => Reply::raw(200, "<h1>Welcome</h1>"),
        "seven" => verdict(json!(7)),
        "unfit" => Reply::raw(422, "no `expected`"),
        "busy" if call.number == 0 => Reply::raw(503, "").header("retry-after", "0"),
        output => verdict(json!(u8::from(output.len() < 6))),
    }
}

fn job(output: &str) -> Value {
    json!({"id": format!("job-{}", fastrand::u64(..)), "rubric": "short", "output": output, "tags": {"locale": "en"}})
}

#[tokio::test]
async fn a_service_gets_the_job_needs_no_budget_and_is_cached_by_its_version() {
    let service = ScriptedJudge::start(checking).await;
    let url = format!("{}/check", service.url());
    let project = Project::with_config(&table(&url, "check-1"));
    project.write("rubrics/short.yaml", SHORT);
    assert_eq!(project.score(&[job("busy")]).await.exits(0).results()[0]["score"], 1);
    let sent = &service.log()[1];
    assert_eq!((&*sent.path, &sent.body["tags"]["locale"]), ("/v1/check", &json!("en")));

    let results =
        project.score(&["busy", "far too long", "html", "seven", "unfit"].map(job)).await.results();
    assert_eq!(column(&results, "/score"), json!([1, 0, null, null, null]));
    assert_eq!(
        column(&results, "/cause/kind"),
        json!([null, null, "invalid_verdict", "invalid_verdict", "judge_rejected"])
    );
    assert!(results[4]["cause"]["message"].as_str().unwrap().contains("no `expected`"));
    assert_eq!((&results[0]["cached"], count(&results, "/cost_usd", 0.0)), (&json!(true), 5));

    project.configure(&table(&url, "check-2"));
    assert_eq!(project.score(&[job("busy")]).await.exits(0).results()[0]["cached"], false);
    let explained =
        project.run(&format!("explain {}", results[1]["job_id"].as_str().unwrap())).await;
    assert!(explained.exits(0).stdout.contains("Counted."));
}

#[tokio::test]
async fn a_service_with_a_price_is_capped_and_sees_only_redacted_text() {
    let service = ScriptedJudge::start(checking).await;
    let config = format!(
        "{}usd_per_call = 0.01\n{}[redact]\nbuiltin = ['email']",
        table(service.url(), "1"),
        budget(0.05)
    );
    for Stored { project, .. } in Stored::on_both(&config).await {
        let calls_before = service.calls();
        without_a_judge(&project);
        project.write("rubrics/short.yaml", SHORT);
        let (worker, queues) = (project.worker().await, project.queues().await);
        queues
            .publish((0..8).map(|n| job(&format!("Write to ann@example.com {n}")).to_string()))
            .await;
        let results = queues.results(8).await;
        worker.stop().await;
        assert_eq!((count(&results, "/status", "scored"), service.calls() - calls_before), (5, 5));
        assert_eq!(nanos(&project.budget().await["spent_usd"]), 50_000_000);
    }
    assert!(service.log().iter().all(|call| !call.body.to_string().contains("ann@")));
}

#[tokio::test]
async fn a_service_gives_labels_and_can_be_tried_in_shadow_beside_a_chat_judge() {
    let judge = ScriptedJudge::start(|call| match call.path.ends_with("/check") {
        true => Reply::raw(200, r#"{"label": "calm", "reason": "Matched."}"#),
        false => call.says(r#"{"label": "calm", "reason": "Read."}"#),
    })
    .await;
    let config = judge.config() + &table(&format!("{}/check", judge.url()), "1") + &budget(1.0);
    let project = Project::with_config(&config);
    let mood = "name: mood\ncategory: categorical\nlabels: {angry: 0, calm: 1}\n";
    project.write("rubrics/mood.yaml", format!("{mood}prompt: 'Mood? {{{{ output }}}}'"));
    project.score(&[json!({"id": "a", "rubric": "mood", "output": "Hello"})]).await.exits(0);
    project.write("next.yaml", mood);
    project.run("rubric check next.yaml").await.exits(1).says("needs a `prompt`");
    project.write("next.yaml", format!("{mood}judge: code"));
    project.run("rubric publish next.yaml").await.exits(0);
    project.run("backfill mood@2 --max-usd 1").await.exits(0);
    let tried = &project.run("results -r mood@2").await.exits(0).results()[0];
    assert_eq!((&tried["label"], &tried["reason"]), (&json!("calm"), &json!("Matched.")));
}

#[tokio::test]
#[ignore = "needs Python: run `make test-clients`"]
async fn the_example_service_gives_the_score_of_its_library() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/service");
    let python = std::env::var("JUROR_TEST_PYTHON").expect("run `make test-clients`");
    let mut command = tokio::process::Command::new(python);
    command.args([&format!("{folder}/chrf.py"), "0"]).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut service = command.kill_on_drop(true).spawn().unwrap();
    let url =
        BufReader::new(service.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();

    let project = Project::with_config(&table(&url, "chrf-1"));
    project.write("rubrics/chrf.yaml", std::fs::read(format!("{folder}/chrf.yaml")).unwrap());
    project.run("rubric test chrf").await.exits(0);
    let jobs = [json!("abcdef"), json!("uvwxyz"), json!("abcdefgh"), Value::Null]
        .map(|expected| json!({"rubric": "chrf", "output": "abcdef", "expected": expected}));
    let results = project.score(&jobs).await.results();
    // Every n-gram of the output is right. Of the third's, it has (7 - n) of (9 - n), for n up to 6.
    let recall = (1..=6).map(|n| f64::from(7 - n) / f64::from(9 - n)).sum::<f64>() / 6.0;
    let chrf = (5.0 * recall / (4.0 + recall) * 1e4).round() / 1e4;
    assert_eq!(column(&results, "/score"), json!([1, 0, chrf, null]));
    assert!(
        results[3]["cause"]["message"].as_str().unwrap().contains("needs `output` and `expected`")
    );
}
