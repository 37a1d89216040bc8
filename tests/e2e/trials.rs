//! `juror rubric try`, and where it meets figures, budgets, labels and `forget`.

use juror_tests::{Call, Project, RUBRIC, Reply, Run, ScriptedJudge, Stored, budget, jobs, nanos};
use serde_json::{Value, json};

use crate::column;

/// The live wording passes every job, and the draft fails each fourth.
pub(crate) fn stricter_on_drafts(call: &Call) -> Reply {
    let fails = call.prompt().starts_with("Kind?") && call.job().is_multiple_of(4);
    call.verdict(u8::from(!fails))
}

pub(crate) fn draft() -> String {
    RUBRIC.replace("Polite?", "Kind?")
}

fn results(run: &Run, pointer: &str) -> Value {
    column(run.json()["results"].as_array().unwrap(), pointer)
}

/// All that a trial must leave as it is.
pub(crate) async fn figures(project: &Project) -> Vec<String> {
    let mut all = Vec::new();
    for command in ["results --replaced", "summary", "rubric list", "label export"] {
        all.push(project.run(command).await.exits(0).stdout);
    }
    all
}

#[tokio::test]
async fn a_trial_puts_disagreements_first_is_paid_for_and_moves_no_figure() {
    let judge = ScriptedJudge::start(stricter_on_drafts).await;
    for Stored { project, postgres: _database } in
        Stored::on_both(&(judge.config() + &budget(1.0))).await
    {
        let billed_before = judge.bill_nanos();
        project.score(&jobs(0..10)).await.exits(0);
        let label = json!({"id": "job-7", "label": 0, "by": "lead"});
        project.run_on("label import - -r polite", &[label]).await.exits(0);
        project.write("draft.yaml", draft());
        let (before, calls) = (figures(&project).await, judge.calls());

        let planned = project.run("rubric try draft.yaml --limit 6 --dry-run").await.exits(0);
        assert_eq!((planned.json()["samples"].as_u64(), judge.calls()), (Some(6), calls));
        let tried =
            project.run("rubric try draft.yaml --limit 10").await.exits(0).says("for at most $");
        assert_eq!(
            results(&tried, "/job_id").as_array().unwrap()[..4],
            ["job-7", "job-0", "job-4", "job-8"]
        );
        assert_eq!(results(&tried, "/score"), json!([1, 0, 0, 0, 1, 1, 1, 1, 1, 1]));
        assert_eq!(results(&tried, "/live/score"), json!(vec![1; 10]));
        assert_eq!(results(&tried, "/reviewed")[0], 0);
        let report = tried.json();
        assert_eq!(report["with_live"], json!({"samples": 10, "agreeing": 7}));
        assert!(nanos(&report["spent_usd"]) <= nanos(&report["worst_case_usd"]));
        assert_eq!(nanos(&project.budget().await["spent_usd"]), judge.bill_nanos() - billed_before);
        assert_eq!((figures(&project).await, judge.calls()), (before, calls + 10));

        // The verdicts of a trial serve the version that it becomes.
        project.run("rubric publish draft.yaml").await.exits(0);
        project.run("backfill polite@2 --max-usd 1").await.exits(0);
        assert_eq!(judge.calls(), calls + 10);
    }
}

#[tokio::test]
async fn a_new_question_takes_each_filtered_sample_once_and_passes_over_what_it_cannot_read() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    project.write("rubrics/brief.yaml", RUBRIC.replace("polite", "brief"));
    let job = |id: &str, plan: &str, context: Option<&str>| json!({"id": id, "output": id, "tags": {"plan": plan}, "context": context});
    let all = [job("a", "pro", Some("x")), job("b", "pro", None), job("c", "free", Some("x"))];
    for rubric in ["polite", "brief"] {
        project.run_on(&format!("score - -r {rubric}"), &all).await.exits(0);
    }
    project.write("new.yaml", "name: new\ncategory: binary\nprompt: '{{ context }} {{ output }}'");
    let tried = project
        .run("rubric try new.yaml --tag plan=pro")
        .await
        .exits(0)
        .says("passes over 1 sample");
    assert_eq!(
        (results(&tried, "/job_id"), results(&tried, "/live")),
        (json!(["a"]), json!([null]))
    );
    project.run("rubric try new.yaml --job b").await.exits(2).says("has no `context`");
    project.run("rubric try new.yaml -r missing").await.exits(2).says("no rubric `missing`");
    project.run("rubric try new.yaml --limit 0").await.exits(2).says("limit");
}

#[tokio::test]
async fn a_trial_keeps_to_its_cap_and_leaves_live_traffic_its_reserve() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    project.score(&jobs(0..20)).await.exits(0);
    project.write("draft.yaml", draft());
    let (billed, hold) = (judge.bill_nanos(), project.one_hold().await);
    let cap = format!("rubric try draft.yaml --max-usd {:.9}", 2.0 * hold as f64 / 1e9);
    let tried = project.run(&cap).await.exits(3).says("not complete");
    assert!(
        results(&tried, "/cause/kind").as_array().unwrap().contains(&json!("budget_exhausted"))
    );
    assert!((1..=2 * hold).contains(&(judge.bill_nanos() - billed)));

    // With 85% of the budget spent, live traffic would still have room.
    let calls = judge.calls();
    project
        .configure(&(judge.config() + &budget((judge.bill_nanos() as f64 / 0.85).round() / 1e9)));
    project.write("draft.yaml", RUBRIC.replace("Polite?", "Calm?"));
    project.run("rubric try draft.yaml").await.exits(3);
    assert_eq!(judge.calls(), calls);
}

#[tokio::test]
async fn a_sample_that_is_forgotten_during_a_trial_leaves_no_verdict() {
    let judge = ScriptedJudge::start(|call| {
        call.says(&json!({"score": 1, "reason": format!("Saw {}", call.prompt())}).to_string())
    })
    .await;
    for stored in Stored::on_both(&(judge.config() + &budget(1.0))).await {
        let project = &stored.project;
        project.score(&jobs(0..2)).await.exits(0);
        project.write("draft.yaml", draft());
        let calls = judge.calls();
        judge.withhold();
        let trial = project.command("rubric try draft.yaml").spawn().unwrap();
        judge.received(calls + 2).await;
        project.run("forget job-1").await.exits(0);
        judge.release();
        assert_eq!(results(&Run::of(trial).await.exits(0), "/job_id"), json!(["job-0"]));
        assert!(
            stored.has_text("Kind? Reply 000000").await && !stored.has_text("Reply 000001").await
        );
    }
}
