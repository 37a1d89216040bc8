//! A rule's `always`.

use std::collections::BTreeSet;

use juror_tests::{Project, ScriptedJudge, Span, Stored, Worker, budget, eventually, is_drawn};
use serde_json::{Value, json};

use super::{number, post_scores, without_a_judge};
use crate::{count, why::EXACT};

const RULE: &str =
    "[[rules]]\nrubrics = ['exact']\nsample = 0.1\nalways = ['score:thumbs=0', 'tool_error=*']\n";

async fn servers(project: &Project) -> (Worker, Worker) {
    project.write("rubrics/exact.yaml", EXACT);
    (project.worker().await, project.intake().await)
}

async fn send(intake: &Worker, jobs: impl IntoIterator<Item = Value>) {
    let body = Value::from_iter(jobs).to_string().into_bytes();
    let (status, answer) =
        intake.send("/v1/jobs", &[("content-type", "application/json")], Some(body)).await;
    assert_eq!(status, 202, "{answer}");
}

async fn thumbs_down(intake: &Worker, ids: impl IntoIterator<Item = String>) {
    let scores = ids.into_iter().map(|id| json!({"id": id, "name": "thumbs", "score": 0}));
    assert_eq!(post_scores(intake, &Value::from_iter(scores)).await.0, 202);
}

fn id(n: usize) -> String {
    format!("job-{n}")
}

/// A fifth of the jobs fail. Half of those get a thumbs-down, and a few more have a failed tool.
fn job(n: usize) -> Value {
    let step =
        json!({"kind": "tool", "name": "search", "error": (n % 100 == 5).then_some("timeout")});
    json!({"id": id(n), "expected": "right", "output": if n.is_multiple_of(5) { "wrong" } else { "right" }, "steps": [step]})
}

#[tokio::test]
async fn every_thumbs_down_is_judged_early_or_late_and_the_mean_stays_that_of_all_traffic() {
    const JOBS: usize = 1000;
    for stored in Stored::on_both(RULE).await {
        without_a_judge(&stored.project);
        let project = &stored.project;
        let (mut worker, intake) = servers(project).await;
        thumbs_down(&intake, (0..JOBS).step_by(20).map(id)).await;
        send(&intake, (0..JOBS).map(job)).await;
        worker.reaches("juror_jobs_received_total", JOBS as f64).await;
        eventually("the jobs", async || worker.metric("juror_jobs_in_progress").await == 0.0).await;
        let passed_over = (1..JOBS).step_by(5).find(|n| !is_drawn(&id(*n), 0.1)).unwrap();
        assert!(
            project
                .run(&format!("explain {}", id(passed_over)))
                .await
                .stdout
                .contains("It is kept until")
        );

        // The late scores come while no worker runs.
        worker.kill().await;
        thumbs_down(&intake, (10..JOBS).step_by(20).map(id)).await;
        worker = project.worker().await;
        let is_certain = |n: &usize| n.is_multiple_of(10) || n % 100 == 5;
        let expected = (0..JOBS).filter(|n| is_certain(n) || is_drawn(&id(*n), 0.1));
        let expected = BTreeSet::from_iter(expected.map(|n| (id(n), is_certain(&n))));
        eventually("each job that matters, at a rate of 1", async || {
            let results = project.run("results --status scored").await.exits(0).results();
            let found = results
                .iter()
                .map(|it| (it["job_id"].as_str().unwrap().to_owned(), it["sample_rate"] == 1.0));
            BTreeSet::from_iter(found) == expected
        })
        .await;
        worker.stop().await;

        let weight = |(_, is_certain): &(String, bool)| if *is_certain { 1.0 } else { 10.0 };
        let passes = |(id, _): &&(String, bool)| !id.ends_with(['0', '5']);
        let mean = expected.iter().filter(passes).map(weight).sum::<f64>()
            / expected.iter().map(weight).sum::<f64>();
        let summary = &project.run("summary").await.exits(0).json()[0];
        assert!((number(&summary["mean"]) - mean).abs() < 1e-9, "{summary}");
        assert!(
            number(&summary["interval"][0]) < 0.8 && number(&summary["interval"][1]) > 0.8,
            "{summary}"
        );
    }
}

#[tokio::test]
async fn a_trace_that_was_passed_over_is_judged_when_its_feedback_comes() {
    let judge = ScriptedJudge::approving().await;
    let rule = "[[rules]]\nrubrics = ['polite']\nscope = 'trace'\nidle_seconds = 0.2\nsample = 0\nalways = ['score:thumbs=0']\n";
    let stored = Stored::on_sqlite(&format!("{}{}{rule}", judge.config(), budget(1.0)));
    let (_worker, intake) = servers(&stored.project).await;
    for trace in [1, 2, 3] {
        let root = Span::root(trace);
        intake
            .export(&[Span::call(trace, 2, "Hi", &format!("Marker{trace}")).under(&root), root])
            .await;
    }
    eventually("the traces", async || stored.number("SELECT COUNT(*) FROM held_jobs").await == 3)
        .await;
    thumbs_down(&intake, [Span::trace_id(2)]).await;
    let result = &stored.project.queues().await.results(1).await[0];
    assert_eq!(
        json!([result["score"], result["sample_rate"], result["tags"]["juror.always"]]),
        json!([1, 1.0, "added_late"])
    );
    assert_eq!((judge.calls(), judge.log()[0].prompt()), (1, "Polite? Marker2"));

    // A trace that is still held is forgotten, and one whose time is up is deleted.
    stored.project.run(&format!("forget {}", Span::trace_id(1))).await.exits(0);
    assert!(!stored.has_text("Marker1").await && stored.has_text("Marker3").await);
    stored.execute("UPDATE held_jobs SET expires_at = 0").await;
    eventually("retention", async || stored.number("SELECT COUNT(*) FROM held_jobs").await == 0)
        .await;
}

#[tokio::test]
async fn a_rule_that_lists_no_score_holds_nothing() {
    let stored = Stored::on_sqlite(&RULE.replace("'score:thumbs=0', ", ""));
    without_a_judge(&stored.project);
    let (_worker, intake) = servers(&stored.project).await;
    send(&intake, (0..200).map(job)).await;
    let judged = (0..200).filter(|n| n % 100 == 5 || is_drawn(&id(*n), 0.1)).count();
    let results = stored.project.queues().await.results(judged).await;
    assert_eq!(count(&results, "/sample_rate", 1.0), 2);
    assert_eq!(stored.number("SELECT COUNT(*) FROM held_jobs").await, 0);
}

#[tokio::test]
async fn a_flood_of_failed_tools_leaves_half_of_the_budget_to_the_random_sample() {
    let judge = ScriptedJudge::approving().await;
    let rule = RULE.replace("exact", "polite").replace("'score:thumbs=0', ", "");
    let calls = "[[budgets]]\nname = 'all'\nper = 'day'\ncalls = 100\nusd = 10\n";
    for stored in
        Stored::on_both(&format!("concurrency = 4\n{}{calls}{rule}", judge.config())).await
    {
        let (worker, intake) = servers(&stored.project).await;
        let queues = stored.project.queues().await;
        let job = |n: usize, error: Option<&str>| json!({"id": id(n), "output": n, "steps": [{"kind": "tool", "name": "search", "error": error}]});
        send(&intake, (0..200).map(|n| job(n, Some("timeout")))).await;
        worker.reaches("juror_jobs_received_total", 200.0).await;
        eventually("the flood", async || worker.metric("juror_jobs_in_progress").await == 0.0)
            .await;
        let flood = stored.project.run("results").await.exits(0).results();
        queues.results(flood.len()).await;
        let added = Vec::from_iter(
            flood.iter().filter(|it| it["tags"]["juror.always"] == "added").cloned(),
        );
        assert!((45..=50).contains(&count(&added, "/status", "scored")), "{added:?}");

        let drawn =
            |numbers: std::ops::Range<usize>| numbers.filter(|n| is_drawn(&id(*n), 0.1)).count();
        // Past its share, the flood is sampled and weighed like any traffic.
        send(&intake, (200..400).map(|n| job(n, (n % 2 == 0).then_some("timeout")))).await;
        let later = queues.results(drawn(200..400)).await;
        assert_eq!(count(&later, "/status", "scored"), later.len());
        assert_eq!(count(&later, "/sample_rate", 0.1), later.len());
    }
}

#[tokio::test]
async fn a_flood_leaves_half_of_a_customers_budget_too() {
    let judge = ScriptedJudge::approving().await;
    let rule = RULE.replace("exact", "polite").replace("'score:thumbs=0', ", "");
    let each =
        "[[budgets]]\nname = 'customer'\nper = 'day'\neach = 'tag:tenant'\ncalls = 100\nusd = 10\n";
    let project = Project::with_config(&format!(
        "concurrency = 4\n{}{}{each}{rule}",
        judge.config(),
        budget(100.0)
    ));
    let (worker, intake) = servers(&project).await;
    let steps = json!([{"kind": "tool", "name": "search", "error": "timeout"}]);
    send(
        &intake,
        (0..200)
            .map(|n| json!({"id": id(n), "output": n, "steps": steps, "tags": {"tenant": "acme"}})),
    )
    .await;
    worker.reaches("juror_jobs_received_total", 200.0).await;
    eventually("the flood", async || worker.metric("juror_jobs_in_progress").await == 0.0).await;
    assert!((45..80).contains(&judge.calls()), "{}", judge.calls());
}

/// Sends 300 jobs, and waits until the worker has judged or held them all.
async fn hold_some(stored: &Stored, intake: &Worker, rubric: &str) {
    send(intake, (0..300).map(job)).await;
    let drawn = (0..300).filter(|n| n % 100 == 5 || is_drawn(&id(*n), 0.1)).count();
    eventually("the jobs", async || {
        stored.number("SELECT COUNT(*) FROM held_jobs").await == 297
            && stored.project.run(&format!("results -r {rubric}")).await.lines().len() == drawn
    })
    .await;
}

async fn weights(project: &Project, rubric: &str) -> BTreeSet<String> {
    let results =
        project.run(&format!("results -r {rubric} --status scored")).await.exits(0).results();
    results.iter().map(|it| format!("{} {}", it["job_id"], it["sample_rate"])).collect()
}

#[tokio::test]
async fn a_shadow_version_and_a_backfill_get_the_late_jobs_and_their_weights() {
    let stored = Stored::on_sqlite(RULE);
    let project = &stored.project;
    without_a_judge(project);
    project.write("rubrics/other.yaml", EXACT.replace("name: exact", "name: other"));
    let (worker, intake) = servers(project).await;
    project.write("next.yaml", EXACT.replace("exact-match", "contains"));
    project.run("rubric publish next.yaml").await.exits(0);
    project.run("rollout shadow exact@2 --percent 100").await.exits(0);
    worker.stop().await;
    let _worker = project.worker().await;
    hold_some(&stored, &intake, "exact@1").await;
    project.run("backfill other@1 --from exact --max-usd 1").await.exits(0);

    thumbs_down(&intake, (0..300).step_by(5).map(id)).await;
    eventually("the same weights in shadow", async || {
        let live = weights(project, "exact@1").await;
        live.iter().filter(|it| it.ends_with(" 1.0")).count() == 60
            && weights(project, "exact@2").await == live
    })
    .await;
    project.run("backfill other@1 --from exact --max-usd 1").await.exits(0);
    assert_eq!(weights(project, "other").await, weights(project, "exact@1").await);
}

#[tokio::test]
async fn a_version_that_was_rolled_back_judges_no_late_job() {
    let stored = Stored::on_sqlite(RULE);
    let project = &stored.project;
    without_a_judge(project);
    project.write("rubrics/exact.yaml", EXACT);
    project.write("next.yaml", EXACT.replace("exact-match", "contains"));
    for command in [
        "rubric publish rubrics/exact.yaml",
        "rubric publish next.yaml",
        "rollout promote exact@2 --force",
    ] {
        project.run(command).await.exits(0);
    }
    let (worker, intake) = servers(project).await;
    hold_some(&stored, &intake, "exact@2").await;
    worker.stop().await;
    let before = weights(project, "exact").await;
    project.run("rollout rollback exact").await.exits(0);
    thumbs_down(&intake, (0..300).step_by(10).map(id)).await;
    project.worker().await.reaches(r#"juror_jobs_unanswered_total{end="not_drawn"}"#, 30.0).await;
    assert_eq!(weights(project, "exact").await, before);
}

#[tokio::test]
async fn a_paced_budget_delays_no_late_job_and_a_sender_cannot_set_the_tag() {
    let judge = ScriptedJudge::approving().await;
    let rule = "[[rules]]\nrubrics = ['polite']\nsample = 0\nalways = ['score:thumbs=0']\n";
    let paced = "[[budgets]]\nname = 'all'\nper = 'month'\nusd = 0.05\npace = true\n";
    let stored = Stored::on_sqlite(&format!("concurrency = 2\n{}{paced}{rule}", judge.config()));
    let (_worker, intake) = servers(&stored.project).await;
    send(&intake, (0..80).map(|n| json!({"id": id(n), "output": n}))).await;
    eventually("the jobs", async || stored.number("SELECT COUNT(*) FROM held_jobs").await == 80)
        .await;
    thumbs_down(&intake, (0..80).map(id)).await;
    assert_eq!(count(&stored.project.queues().await.results(80).await, "/status", "scored"), 80);

    let forged = json!({"rubric": "exact", "output": "a", "expected": "a", "tags": {"juror.always": "added_late"}});
    assert_eq!(
        stored.project.score(&[forged]).await.results()[0]["tags"]["juror.always"],
        Value::Null
    );
}

#[tokio::test]
async fn a_rule_that_cannot_work_says_why() {
    for (keys, cause) in [
        ("always = ['thumbs']", "is not a slice"),
        ("always = ['category:topics=a']", "category:topics=a"),
        ("match.slices = ['score:thumbs=0']", "list it under `always`"),
        ("feedback_seconds = 60", "needs a slice such as"),
    ] {
        let project = Project::with_config(&format!("[[rules]]\nrubrics = ['polite']\n{keys}"));
        project.run("rubric list").await.exits(2).says(cause);
    }
    let project = Project::with_config(&format!("store_samples = false\n{RULE}"));
    project
        .run("rubric list")
        .await
        .exits(2)
        .says("set the rule's `feedback_seconds` to allow that");
}
