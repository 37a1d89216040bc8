//! `juror discover`.

use juror_tests::{Call, Project, Reply, ScriptedJudge, budget, nanos};
use serde_json::{Value, json};

use super::{EXACT, hours_ago, sorting, traffic};
use crate::{column, count};

const PRIVATE: &str =
    "My neighbour Wilhelmina Okafor borrowed the blue tent and never brought it back";

/// Drafts kinds that are messy, hostile to YAML and templates, and quote a sample.
fn drafting(call: &Call) -> Reply {
    if !call.system().contains("\"kinds\"") {
        return sorting(call);
    }
    let kinds = [
        ("Stale", "Quotes a rule: an {{ old }} one, \"as is\" # still"),
        ("stale", "The same again"),
        ("guessed", PRIVATE),
        ("Wilhelmina Okafor", "About one customer"),
        ("Wilhelmina Okafor parcels", "Loses a parcel"),
        ("lending", "Like the trouble that wilhelmina okafor had"),
        ("other", "The rest"),
        ("no", "Says no"),
    ];
    let kinds = kinds.map(|(name, description)| json!({"name": name, "description": description}));
    call.says(&json!({"reason": "Drafted.", "kinds": kinds}).to_string())
}

async fn with_failures(judge: &ScriptedJudge) -> (Project, Vec<Value>) {
    let project = Project::judged_by(judge);
    project.write("rubrics/exact.yaml", EXACT);
    let mut jobs = traffic("job", 400, hours_ago(1), true);
    jobs.iter_mut().find(|job| job["output"] == "guessed").unwrap()["input"] = PRIVATE.into();
    project.score(&jobs).await.exits(0);
    (project, jobs)
}

#[tokio::test]
async fn a_draft_is_an_ordinary_rubric_that_quotes_no_sample_and_costs_no_more_than_was_stated() {
    let judge = ScriptedJudge::start(drafting).await;
    let (project, jobs) = with_failures(&judge).await;
    let planned = project
        .run("discover failures exact --dry-run")
        .await
        .exits(0)
        .says("for at most $")
        .json();
    assert_eq!((judge.calls(), &planned["file"]), (0, &Value::Null));
    assert_eq!(planned["samples"], 400 - count(&jobs, "/output", "right"));

    let drafted =
        project.run("discover failures exact").await.exits(0).says("Left out 4 texts").json();
    assert_eq!(
        column(drafted["kinds"].as_array().unwrap(), "/name"),
        json!(["stale", "guessed", "parcels", "lending", "no", "other"])
    );
    assert_eq!(nanos(&drafted["spent_usd"]), judge.bill_nanos());
    assert!(judge.bill_nanos() <= nanos(&planned["worst_case_usd"]));
    assert_eq!(nanos(&project.budget().await["spent_usd"]), judge.bill_nanos());
    let file = project.read("rubrics/drafts/exact_failures.yaml");
    assert!(!file.to_lowercase().contains("wilhelmina") && !file.contains("tent"), "{file}");

    // Nothing is paid for by a draft that nobody has published.
    let calls = judge.calls();
    project.score(&traffic("later", 50, hours_ago(0), true)).await.exits(0);
    assert_eq!(judge.calls(), calls);
    project.run("rubric publish rubrics/drafts/exact_failures.yaml").await.exits(0);

    // The draft sorts the stored failures, and the judge reads each description as it was written.
    project.run("backfill exact_failures@1 --max-usd 1").await.exits(0);
    assert!(
        judge.log().last().unwrap().system().contains("- stale: Quotes a rule: an {{ old }} one")
    );
    assert_eq!(project.run("failures exact").await.exits(0).json()["unsorted"], 0);

    // A second draft hears of the kinds in use, and leaves a person's edits alone.
    project.write("rubrics/drafts/exact_failures.yaml", file.replace("Says no", "Refuses to help"));
    project.run("rubric publish rubrics/drafts/exact_failures.yaml").await.exits(0);
    project.run("rollout promote exact_failures@2 --force").await.exits(0);
    let again = project.run("discover failures exact").await.exits(0).json();
    assert!(judge.log().last().unwrap().prompt().contains("- no: Refuses to help"));
    assert!(again["file"].as_str().unwrap().ends_with("exact_failures.v1.yaml"), "{again}");
    assert!(project.read("rubrics/drafts/exact_failures.yaml").contains("Refuses to help"));
}

#[tokio::test]
async fn a_reason_that_retells_one_sample_is_not_copied_either() {
    let judge = ScriptedJudge::start(|call| match call.system().contains("\"kinds\"") {
        true => drafting(call),
        false => call.says(
            &json!({"score": 0, "reason": if call.job() == 3 { PRIVATE } else { "Curt." }})
                .to_string(),
        ),
    });
    let project = Project::judged_by(&judge.await);
    project.score(&juror_tests::jobs(0..20)).await.exits(0);
    project.run("discover failures polite").await.exits(0);
    let file = project.read("rubrics/drafts/polite_failures.yaml");
    assert!(!file.contains("Wilhelmina") && !file.contains("tent"), "{file}");
}

#[tokio::test]
async fn topics_are_drafted_from_requests_in_batches_and_become_slices() {
    let judge = ScriptedJudge::start(drafting).await;
    let (project, _) = with_failures(&judge).await;
    let drafted = project.run("discover topics --samples 400").await.exits(0).json();
    let calls = judge.log();
    assert!(calls.len() > 2 && calls.last().unwrap().prompt().contains("Merge the lists"));
    assert!(judge.bill_nanos() <= nanos(&drafted["worst_case_usd"]));
    project.run("rubric publish rubrics/drafts/topics.yaml").await.exits(0);
    project.run("backfill topics@1 --from exact --max-usd 1").await.exits(0);
    let rows = project.run("summary -r exact --by category:topics").await.exits(0).json();
    assert_eq!((&rows[0]["category:topics"], &rows[0]["n"]), (&json!("other"), &json!(400)));
}

#[tokio::test]
async fn what_cannot_be_drafted_says_why_and_costs_nothing() {
    let judge = ScriptedJudge::start(drafting).await;
    let project = Project::judged_by(&judge);
    project.write("rubrics/exact.yaml", EXACT);
    project.score(&traffic("job", 30, hours_ago(1), false)).await.exits(0);
    for (command, cause) in [
        ("discover failures exact", "too few failures to draft from"),
        ("discover failures exakt", "there is no rubric `exakt`"),
        ("discover failures exact --max-score 7", "from 0 to under 1"),
        ("discover topics --since 1m", "too few requests"),
        ("discover topics --name exact", "is a rubric that gives scores"),
        ("discover topics --writer nobody", "add `[judges.nobody]`"),
    ] {
        project.run(command).await.exits(2).says(cause);
    }
    project.configure(&(judge.config() + &budget(0.000_001)));
    project.run("discover topics").await.exits(3).says("nothing is drafted");
    assert_eq!(judge.calls(), 0);
    assert!(!project.path().join("rubrics/drafts/topics.yaml").exists());
}
