//! What reaches a judge.

use std::time::Duration;

use juror_tests::{Project, Reply, ScriptedJudge, budget, jobs};
use serde_json::json;

use crate::{column, cost_nanos};

#[tokio::test]
async fn both_apis_get_their_key_their_output_cap_and_the_verdicts_schema() {
    for (api, path, (header, key), schema) in [
        (
            "openai",
            "/v1/chat/completions",
            ("authorization", "Bearer k"),
            "/response_format/json_schema/schema",
        ),
        ("anthropic", "/v1/messages", ("x-api-key", "k"), "/output_config/format/schema"),
    ] {
        let judge = ScriptedJudge::approving().await;
        let config =
            format!("{}api = '{api}'\napi_key_env = 'KEY'\n{}", judge.config(), budget(1.0));
        let mut project = Project::with_config(&config);
        project
            .run_on("score - -r polite", &jobs(0..1))
            .await
            .exits(2)
            .says("set KEY to its API key");
        project.set_env("KEY", "k");
        let results = project.score(&jobs(0..1)).await.exits(0).results();
        assert_eq!(
            (&results[0]["usage"]["output_tokens"], cost_nanos(&results)),
            (&json!(20), judge.bill_nanos())
        );

        let call = &judge.log()[0];
        assert_eq!((call.path.as_str(), call.headers[header].to_str().unwrap()), (path, key));
        assert_eq!((&call.body["max_tokens"], call.body.get("temperature")), (&json!(50), None));
        assert_eq!(
            call.body.pointer(schema).unwrap()["properties"]["score"]["enum"],
            json!([0, 1])
        );
    }
}

#[tokio::test]
async fn a_key_never_follows_a_redirect() {
    let elsewhere = ScriptedJudge::approving().await;
    let location = format!("{}/chat/completions", elsewhere.url());
    let judge =
        ScriptedJudge::start(move |_| Reply::raw(307, "").header("location", &location)).await;
    Project::judged_by(&judge).score(&jobs(0..1)).await.exits(3).says("a redirect");
    assert_eq!(elsewhere.calls(), 0);
}

#[tokio::test]
async fn sample_text_reaches_the_judge_as_it_is_and_survives_the_store() {
    const TEXT: &str =
        "<b>& {{ x }} {% if %} '); DROP TABLE results; \0 \u{1f469}\u{200d}\u{1f52c} \u{10ffff}";
    let judge =
        ScriptedJudge::start(|call| call.says(&json!({"score": 1, "reason": TEXT}).to_string()))
            .await;
    let project = Project::judged_by(&judge);
    let job = json!({"id": TEXT, "rubric": "polite", "output": TEXT, "variant": TEXT, "tags": {TEXT: TEXT}});
    let first = project.score(&[&job]).await.exits(0).results();
    assert_eq!(judge.log()[0].prompt(), format!("Polite? {TEXT}"));
    assert_eq!([&first[0]["job_id"], &first[0]["reason"], &first[0]["tags"][TEXT]], [TEXT; 3]);

    let mut stored = project.run("results --samples").await.results();
    assert_eq!(stored[0].as_object_mut().unwrap().remove("job"), Some(job));
    assert_eq!(stored, first);
    let from_cache = project.score(&[json!({"rubric": "polite", "output": TEXT})]).await.results();
    assert_eq!((judge.calls(), column(&from_cache, "/reason")), (1, json!([TEXT])));
}

#[tokio::test]
async fn a_dry_run_shows_what_is_then_sent_and_spends_nothing() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    let job = [json!({"rubric": "safety", "output": {"b": ["<x>"], "a": null}})];
    let planned =
        project.run_on("score - --dry-run", &job).await.exits(0).says("1 judge call.").json();
    assert!(judge.calls() == 0 && !project.path().join("juror.db").exists());

    let results = project.score(&job).await.exits(0).results();
    assert_eq!(planned["messages"], judge.log()[0].body["messages"]);
    assert!(judge.log()[0].prompt().contains("\n{\"b\":[\"<x>\"],\"a\":null}\n"));
    assert!(juror_tests::nanos(&planned["worst_case_usd"]) > cost_nanos(&results));
}

#[tokio::test]
async fn requests_keep_to_the_rate_limit() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::with_config(&format!(
        "{}requests_per_minute = 300\n{}",
        judge.config(),
        budget(1.0)
    ));
    let started = std::time::Instant::now();
    project.score(&jobs(0..15)).await.exits(0);
    // A burst of ten, and then one each fifth of a second.
    assert!(judge.log()[14].at - started >= Duration::from_secs(1));
}

#[tokio::test]
async fn shipped_rubrics_start_alike_and_cached_tokens_settle_at_their_own_price() {
    let usage = json!({"input_tokens": 100, "output_tokens": 10, "cache_read_input_tokens": 1000, "cache_creation_input_tokens": 40});
    let judge = ScriptedJudge::start(move |call| {
        call.verdict(1).edit(|body| body["usage"] = usage.clone())
    })
    .await;
    let unpriced = judge.config() + "api = 'anthropic'\nprompt_cache = true\n" + &budget(1.0);
    let project = Project::with_config(&unpriced);
    project.run("budget").await.exits(2).says("cache_write");
    project.configure(&unpriced.replace("5.0 }", "5.0, cache_read = 0.1, cache_write = 1.25 }"));
    let jobs = ["a", "b"].map(|text| {
        json!({"input": text, "output": "{}", "expected": text, "context": text, "schema": {"title": text}})
    });
    for rubric in
        ["correctness", "faithfulness", "output_conformance_judged", "relevance", "safety"]
    {
        let results =
            project.run_on(&format!("score - -r {rubric}"), &jobs).await.exits(0).results();
        assert_eq!(results[0]["cost_usd"], 0.0003);
        let log = judge.log();
        let [.., first, second] = &log[..] else { panic!() };
        assert_eq!(first.body["system"], second.body["system"], "{rubric}");
        assert_eq!(first.body["system"][0]["cache_control"]["type"], "ephemeral");
    }
    assert_eq!(project.budget().await["spent_usd"], 0.003);
}
