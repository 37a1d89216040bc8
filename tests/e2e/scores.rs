//! Reading scores out, and deleting them.

use std::time::Duration;

use juror_tests::{Fleet, Project, ScriptedJudge, budget, eventually, jobs};
use serde_json::{Value, json};

use crate::column;

/// It quotes the sample, as judges do.
async fn quoting_judge() -> ScriptedJudge {
    let judge = ScriptedJudge::start(|call| match call.prompt() {
        prompt if prompt.ends_with("broken") => call.says(prompt),
        prompt => call.says(
            &json!({"reason": format!("={prompt}"), "score": u8::from(!prompt.contains("rude"))})
                .to_string(),
        ),
    });
    judge.await
}

fn samples() -> Vec<Value> {
    let job = |(id, output, user, day)| json!({"id": id, "rubric": "polite", "output": output, "tags": {"user": user}, "timestamp": day});
    [
        ("a", "kind", "ann", "2026-12-01"),
        ("b", "rude-secret", "bo", "2026-12-01"),
        ("c", "warm", "ann", "2026-12-02"),
        ("d", "broken", "bo", "2026-12-02"),
    ]
    .map(job)
    .into()
}

fn is_in_store(project: &Project, text: &str) -> bool {
    let files = ["juror.db", "juror.db-wal"]
        .map(|name| std::fs::read(project.path().join(name)).unwrap_or_default());
    files.concat().windows(text.len()).any(|bytes| bytes == text.as_bytes())
}

#[tokio::test]
async fn results_are_filtered_sorted_summed_up_and_exported() {
    let judge = quoting_judge().await;
    let project = Project::judged_by(&judge);
    project.score(&samples()).await.exits(3);
    for (flags, ids) in [
        ("--worst --limit 1", json!(["b"])),
        ("--max-score 0.5", json!(["b"])),
        ("--tag user=ann --since 2026-12-02", json!(["c"])),
        ("--min-score 1 --until 2026-12-02", json!(["a"])),
        ("--lane live", json!([])),
    ] {
        assert_eq!(
            column(&project.run(&format!("results {flags}")).await.exits(0).results(), "/job_id"),
            ids,
            "{flags}"
        );
    }
    let table = project.run("results --csv --samples --job b").await.exits(0).stdout;
    assert!(
        table.contains(r#","scored",0,"'=Polite? rude-secret","#)
            && table.contains(r#","rude-secret","{"#),
        "{table}"
    );

    for (by, means, errors) in [("day", [0.5, 1.0], [0, 1]), ("tag:user", [0.0, 1.0], [1, 0])] {
        let rows = project.run(&format!("summary --by {by}")).await.exits(0).json();
        let rows = rows.as_array().unwrap();
        assert_eq!([column(rows, "/mean"), column(rows, "/errors")], [json!(means), json!(errors)]);
    }
}

#[tokio::test]
async fn explain_shows_the_prompt_as_it_was_sent_and_the_reply_as_it_came() {
    let judge = quoting_judge().await;
    let project = Project::judged_by(&judge);
    project.score(&samples()).await.exits(3);
    project.write("rubrics/polite.yaml", juror_tests::RUBRIC.replace("Polite?", "Changed"));
    let explained = project.run("explain b").await.exits(0).json()["results"][0].take();
    assert!(
        judge.log().iter().any(|call| call.body["messages"] == explained["prompt"]["messages"]
            && call.prompt().contains("rude"))
    );
    assert_eq!(explained["replies"], json!([r#"{"reason":"=Polite? rude-secret","score":0}"#]));
    assert_eq!(explained["wording"], juror_tests::RUBRIC);
    let failed = project.run("explain d").await.exits(0).json()["results"][0].take();
    assert_eq!(json!([failed["cause"]["kind"], failed["attempts"]]), json!(["invalid_verdict", 3]));
    assert!(project.run("explain nobody").await.exits(1).stdout.contains("dead letter"));
}

#[tokio::test]
async fn what_is_forgotten_leaves_the_file_and_the_cache_but_not_the_ledger() {
    let judge = quoting_judge().await;
    let project = Project::judged_by(&judge);
    project.score(&samples()).await.exits(3);
    let (spent, calls) = (project.budget().await, judge.calls());
    assert!(is_in_store(&project, "rude-secret"));
    assert_eq!(project.run("forget --tag user=bo").await.exits(0).json()["forgotten"], 2);
    assert!(!is_in_store(&project, "rude-secret") && !is_in_store(&project, "broken"));
    project.run("forget a").await.exits(0);
    project.run("forget a").await.exits(1);
    assert_eq!(column(&project.run("results").await.results(), "/job_id"), json!(["c"]));
    assert_eq!(project.budget().await, spent);
    project.score(&samples()[..3]).await.exits(0);
    assert_eq!(judge.calls(), calls + 2);
}

#[tokio::test]
async fn a_store_can_do_without_sample_text() {
    let judge = ScriptedJudge::start(|call| {
        if call.prompt().ends_with("broken") { call.says("Quoted") } else { call.verdict(1) }
    })
    .await;
    let project =
        Project::with_config(&format!("store_samples = false\n{}{}", judge.config(), budget(1.0)));
    project.score(&samples()).await.exits(3);
    assert!(
        is_in_store(&project, "As scripted.")
            && !is_in_store(&project, "rude-secret")
            && !is_in_store(&project, "Quoted")
    );
}

#[tokio::test]
async fn workers_prune_what_is_old_and_drop_what_is_forgotten_from_memory() {
    let mut fleet = Fleet::new(
        ScriptedJudge::approving().await,
        &format!("retention_days = 7\nJUDGE{}", budget(1.0)),
    )
    .await;
    fleet.add_workers(1).await;
    fleet.send(jobs(0..600)).await;
    fleet.answered(600).await;
    fleet.project.run("forget job-0").await.exits(0);
    let mut sent = 600;
    eventually("a new call for its text", async || {
        sent += 1;
        fleet.send(vec![jobs(0..1)[0].replace("job-0", &format!("twin-{sent}"))]).await;
        fleet.answered(sent).await;
        fleet.judge.calls() == 601
    })
    .await;
    fleet.workers.remove(0).stop().await;

    let spent = fleet.project.budget().await["spent_usd"].take();
    fleet.database.advance(Duration::from_secs(8 * 86_400)).await;
    fleet.add_workers(1).await;
    let kept = "SELECT (SELECT COUNT(*) FROM results) + (SELECT COUNT(*) FROM samples)
        + (SELECT COUNT(*) FROM stored_samples) + COUNT(*) FROM verdicts";
    eventually("pruning", async || fleet.database.number(kept).await == 0).await;
    assert_eq!(fleet.project.budget().await["spent_usd"], spent);
}
