//! Good verdicts are kept, and blind ones are not.

use juror_tests::{Project, Reply, ScriptedJudge, budget, jobs};
use serde_json::json;

use crate::column;

#[tokio::test]
async fn a_verdict_after_reasoning_or_without_its_escapes_is_a_score() {
    for (reply, reason) in [
        ("think-then-verdict", "The reply gives the opening hour."),
        ("raw-newline-in-reason", "The hour is given.\nNothing else was asked."),
        ("bad-escape-in-reason", r"The area \(a^2\) is right."),
    ] {
        let judge = ScriptedJudge::start(move |_| Reply::recorded(reply)).await;
        let results = Project::judged_by(&judge).score(&jobs(0..1)).await.exits(0).results();
        assert_eq!(json!([results[0]["score"], results[0]["reason"]]), json!([1, reason]));
        assert_eq!(judge.calls(), 1);
    }
}

#[tokio::test]
async fn a_reasoning_model_that_gives_no_verdict_is_told_which_setting_to_change() {
    let judge = ScriptedJudge::start(|call| match call.job() {
        0 => Reply::recorded("verdict-in-reasoning-content"),
        _ => call.says(r#"<think>{"score": 1, "#).edit(|body| {
            body["choices"][0]["finish_reason"] = json!("length");
        }),
    })
    .await;
    let project = Project::judged_by(&judge);
    project.score(&jobs(0..1)).await.exits(3).says("in `reasoning_content`").says("`parameters`");
    project
        .score(&jobs(1..2))
        .await
        .exits(3)
        .says("`max_output_tokens`")
        .says("`reasoning_effort`");
}

#[tokio::test]
async fn a_verdict_on_a_prompt_that_the_server_cut_is_no_score_and_is_not_cached() {
    let judge = ScriptedJudge::start(|_| Reply::recorded("ollama-cut-prompt")).await;
    let shelves = |count: usize| {
        let output: String =
            (0..count).map(|n| format!("Shelf {n} holds {} boxes. ", n * 7)).collect();
        json!({"rubric": "polite", "output": output})
    };
    let config = judge.config() + "SETTING\n" + &budget(1.0);
    let project = Project::with_config(&config.replace("SETTING", ""));
    for calls in [2, 3] {
        let run = project.score(&[shelves(1400), shelves(250)]).await.exits(3);
        let results = run.says("it read 2050 tokens").results();
        assert_eq!(column(&results, "/cause/kind"), json!(["judge_rejected", null]));
        assert_eq!((&results[0]["cost_usd"], judge.calls()), (&json!(0.00225), calls));
    }
    project.configure(&config.replace("SETTING", "detect_cut_prompts = false"));
    project.score(&[shelves(1400)]).await.exits(0);
}
