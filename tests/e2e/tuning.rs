//! `juror rubric tune`.

use juror_tests::{Call, Project, Reply, ScriptedJudge, budget, jobs, nanos};
use serde_json::json;

use crate::{cost_nanos, count};

/// `mini` is wrong on a fifth of the jobs, and unsure just there. `coin` is sure of anything.
/// `keen` differs from the strong judge on half of the jobs.
fn judges(call: &Call) -> Reply {
    let right = (call.job() % 2) as u8;
    match (call.model(), call.job() % 5) {
        ("mini", 0) => call.sure(1 - right, 0.6),
        ("coin", _) => call.sure(1, 0.999_999_9),
        ("keen", _) => call.sure(u8::from(call.job() % 4 < 2), 0.999_999_9),
        _ => call.sure(right, 0.99),
    }
}

fn project(judge: &ScriptedJudge, cheap: &[(&str, f64)]) -> Project {
    let all =
        cheap.iter().chain(&[("default", 10.0)]).map(|(name, price)| judge.config_as(name, *price));
    let project = Project::with_config(&(all.collect::<String>() + &budget(10.0)));
    project.write("jobs.jsonl", jobs(0..100).join("\n"));
    project
}

#[tokio::test]
async fn the_cheapest_certified_setting_becomes_a_version_that_does_as_promised() {
    let judge = ScriptedJudge::start(judges).await;
    let project = project(&judge, &[("mini", 1.0), ("coin", 0.5)]);
    project.run("score jobs.jsonl").await.exits(0);
    let tuned =
        project.run("rubric tune polite --target 95% --html tune.html").await.exits(0).json();
    assert_eq!(judge.calls(), 300, "the strong judge's verdicts were known");
    let chosen = &tuned["chosen"];
    assert_eq!(
        (&chosen["jury"], &chosen["escalated"], &tuned["version"]),
        (&json!(["mini"]), &json!(0.2), &json!(2))
    );
    assert!((chosen["bill"].as_f64().unwrap() - (0.3 + 0.02 * 0.8)).abs() < 1e-9);
    assert!(project.read("tune.html").contains("<svg"));
    assert_eq!(project.run("rubric show polite").await.exits(0).json()["version"], 1);

    let again = project.run("score jobs.jsonl --rubric polite@2").await.exits(0).results();
    assert_eq!((count(&again, "/escalated", true), judge.calls()), (20, 300));
    let fresh =
        project.run_on("score - --rubric polite@2", &jobs(100..200)).await.exits(0).results();
    // The promise has 1.6 audits, which is 2% of the 80 settled verdicts.
    let strong_call = nanos(&tuned["strong"]["cost_usd"]) / 100;
    let audits = count(&fresh, "/audit_agreed", true) as u64;
    let promised = nanos(&chosen["cost_usd"]) - strong_call * 16 / 10 + strong_call * audits;
    assert_eq!((count(&fresh, "/score", 1), cost_nanos(&fresh)), (50, promised));
    project.run("rollout shadow polite@2 --percent 10").await.exits(0);
}

#[tokio::test]
async fn it_says_why_it_stores_nothing() {
    let judge = ScriptedJudge::start(judges).await;
    for (cheap, flags, why) in [
        (("mini", 9.0), "", "would cost more than it saves"),
        (("coin", 1.0), "", "No setting is shown to agree 95.0%"),
        (("mini", 1.0), "--limit 44", "that takes 45"),
    ] {
        let project = project(&judge, &[cheap]);
        let run =
            project.run(&format!("rubric tune polite jobs.jsonl --html why.html {flags}")).await;
        assert!(run.exits(1).json()["version"].is_null() && project.read("why.html").contains(why));
        project.run("rubric show polite@2").await.exits(2);
    }
    project(&judge, &[])
        .run("rubric tune polite jobs.jsonl")
        .await
        .exits(2)
        .says("cheaper than `default`");
}

#[tokio::test]
async fn labels_take_the_strong_judges_place() {
    let judge = ScriptedJudge::start(judges).await;
    let project = project(&judge, &[("keen", 1.0)]);
    let labels: String = (0..60).map(|n| format!("job-{n},{}\n", n % 4 < 2)).collect();
    project.write("labels.csv", format!("id,grade\n{labels}"));
    let run =
        project.run("rubric tune polite jobs.jsonl --labels labels.csv --map label=grade").await;
    let tuned = run.exits(0).json();
    assert_eq!((&tuned["n"], &tuned["strong"]["agreement"]), (&json!(60), &json!(0.5)));
    assert_eq!(tuned["chosen"]["agreement"], 1.0);
}

#[tokio::test]
async fn a_tuning_that_runs_out_of_money_certifies_nothing_and_goes_on_later() {
    let judge = ScriptedJudge::start(judges).await;
    let project = project(&judge, &[("mini", 1.0)]);
    project
        .run("rubric tune polite jobs.jsonl --max-usd 0.05")
        .await
        .exits(3)
        .says("it stopped after");
    assert!(nanos(&project.budget().await["spent_usd"]) <= 50_000_000);
    project.run("rubric tune polite jobs.jsonl").await.exits(0);
    assert_eq!(judge.calls(), 200);
}
