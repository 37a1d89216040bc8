//! `forget` beside a command that has read its samples, and has yet to ask about them.

use juror_tests::{Call, Reply, Run, ScriptedJudge, Stored, budget, jobs};
use serde_json::json;

/// Passes every sample, with a reason that quotes it. Asked for a guideline, it quotes nothing.
fn quoting(call: &Call) -> Reply {
    let reason = match call.prompt().contains("The people's verdict") {
        true => "Be stricter.".to_owned(),
        false => format!("Saw {}", call.prompt()),
    };
    call.says(&json!({"score": 1, "reason": reason}).to_string())
}

#[tokio::test]
async fn a_sample_that_is_forgotten_during_a_tuning_or_an_improvement_leaves_no_verdict() {
    for command in ["rubric tune polite --no-labels", "rubric improve polite"] {
        let judge = ScriptedJudge::start(quoting).await;
        let judges = judge.config() + &judge.config_as("mini", 0.1);
        for stored in Stored::on_both(&format!("concurrency = 1\n{judges}{}", budget(1.0))).await {
            let project = &stored.project;
            project.score(&jobs(0..50)).await.exits(0);
            let rows: String = (0..50).map(|job| format!("job-{job},0\n")).collect();
            project.write("labels.csv", format!("id,label\n{rows}"));
            project.run("label import labels.csv -r polite --by ann --random").await.exits(0);

            let calls = judge.calls();
            judge.withhold();
            let running = project.command(command).spawn().unwrap();
            judge.received(calls + 1).await;
            let ids: String = (10..20).map(|job| format!(" job-{job}")).collect();
            project.run(&format!("forget{ids}")).await.exits(0);
            judge.release();
            Run::of(running).await;
            assert!(judge.calls() > calls + 10, "`{command}` goes on with the other samples");
            assert!(stored.has_text("Reply 00002").await);
            assert!(!stored.has_text("Reply 00001").await, "{command}");
        }
    }
}
