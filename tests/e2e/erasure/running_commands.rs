//! `forget` beside a command that has read its samples, and is still asking a judge about them.

use juror_tests::{BatchStep, Call, Project, Reply, Run, ScriptedJudge, Stored, budget};
use serde_json::{Value, json};

use crate::batches::batching;

/// Passes every sample or drafts some kinds, with a reason that quotes the whole prompt.
fn quoting(call: &Call) -> Reply {
    let reason = format!("Saw {}", call.prompt());
    let kinds = ["parcels", "refunds"].map(|name| json!({"name": name, "description": "Asks"}));
    let verdict = match call.system().contains("\"kinds\"") {
        true => json!({"reason": reason, "kinds": kinds}),
        false => json!({"reason": reason, "score": 1}),
    };
    call.says(&verdict.to_string())
}

fn job(number: usize) -> Value {
    let customer = ["acme", "zeta"][number % 2];
    let text = format!("From {customer} number {number}");
    let (id, tags) = (format!("job-{number}"), json!({"customer": customer}));
    json!({"id": id, "rubric": "polite", "input": text, "output": text, "tags": tags})
}

#[tokio::test]
async fn a_customer_who_is_forgotten_while_a_command_runs_is_in_no_later_call_verdict_or_draft() {
    for (command, exit) in [
        ("rubric tune polite --no-labels", 1),
        ("rubric improve polite --examples 8", 0),
        ("discover topics", 0),
        ("backfill polite@2 --max-usd 1", 0),
    ] {
        let judge = ScriptedJudge::start(quoting).await;
        let judges = judge.config() + &judge.config_as("mini", 0.1);
        for stored in Stored::on_both(&format!("concurrency = 1\n{judges}{}", budget(9.0))).await {
            let project = &stored.project;
            project.score(&Vec::from_iter((0..50).map(job))).await.exits(0);
            let rows: String = (0..50).map(|number| format!("job-{number},0\n")).collect();
            project.write("labels.csv", format!("id,label\n{rows}"));
            project.run("label import labels.csv -r polite --by ann --random").await.exits(0);
            if command.starts_with("backfill") {
                project.publish("Kind?").await;
            }

            let calls = judge.calls();
            judge.withhold();
            let running = project.command(command).spawn().unwrap();
            judge.received(calls + 1).await;
            project.run("forget --tag customer=acme").await.exits(0);
            let begun = judge.calls();
            judge.release();
            Run::of(running).await.exits(exit);
            let later = judge.log().split_off(begun);
            assert!(later.iter().all(|call| !call.prompt().contains("From acme")), "{command}");
            let goes_on = later.iter().any(|call| call.prompt().contains("From zeta"));
            assert!(goes_on || command == "discover topics", "{command}");
            assert!(stored.has_text("From zeta").await);
            assert!(!stored.has_text("From acme").await, "{command}");
        }
    }
}

#[tokio::test]
async fn discover_drafts_nothing_from_the_part_of_its_samples_that_it_sent_before_a_forget() {
    let judge = ScriptedJudge::start(quoting).await;
    let project =
        Project::with_config(&format!("concurrency = 1\n{}{}", judge.config(), budget(9.0)));
    let long = |number| {
        let mut job = job(number);
        job["input"] = json!(format!("{number} {}", "Where is it? ".repeat(40)));
        job
    };
    project.score(&Vec::from_iter((0..50).map(long))).await.exits(0);

    judge.withhold();
    let running = project.command("discover topics").spawn().unwrap();
    judge.received(51).await;
    project.run("forget job-7").await.exits(0);
    judge.release();
    Run::of(running).await.exits(3).says("`juror forget` has run since the samples were read");
    assert_eq!(judge.calls(), 51);
}

#[tokio::test]
async fn a_forgotten_sample_that_waits_for_room_in_the_budget_joins_no_batch() {
    let judge = ScriptedJudge::approving().await;
    let config = format!("{}{}{}", judge.config(), batching("openai"), budget(1.0));
    let project = Project::with_config(&config);
    project.score(&Vec::from_iter((0..20).map(|number| job(2 * number)))).await.exits(0);
    project.publish("Kind?").await;
    let sent = || judge.batch_sizes().iter().sum::<usize>() - 20;

    judge.slow_batches();
    let steps = judge.batch_steps().len();
    let running = project.command("backfill polite@2 --max-usd 0.003").spawn().unwrap();
    judge.has_had(|all| all[steps..].contains(&BatchStep::Poll)).await;
    project.run("forget --tag customer=acme").await.exits(0);
    let sent_before = sent();
    assert!(sent_before < 20, "the others wait for the first calls to settle");
    judge.end_batches(20);
    Run::of(running).await.exits(0);
    assert_eq!(sent(), sent_before);
}
