//! Retention and `forget` reach all that the store keeps of a sample.

mod expiry;
mod forgetting;
mod in_flight;
mod labels;
mod ledger;
mod marker;
mod queues;
mod quotes;
mod remains;
mod running_commands;
mod silent_queues;

use std::time::Duration;

use juror_tests::{Call, Database, Project, Reply, ScriptedJudge, Service, Stored, budget, jobs};
use serde_json::json;

const DAY: Duration = Duration::from_secs(86_400);
const VERDICTS: &str = "SELECT COUNT(*) FROM verdicts";
const RESULTS: &str = "SELECT COUNT(*) FROM results";
const SUITE: &str = "- {id: a, input: Hello, output: From a customer, evaluators: [polite]}";

async fn project(judge: &ScriptedJudge) -> (Project, Database) {
    let config = format!("retention_days = 7\n{}{}", judge.config(), budget(9.0));
    let mut project = Project::with_config(&config);
    let database = Database::create(Service::postgres()).await;
    project.set_env("JUROR_STORE", &database.url);
    project.write("suite.yaml", SUITE);
    (project, database)
}

/// Makes a job that is tagged with this user, and names the user in its text too.
fn tagged(user: &str, number: usize) -> String {
    let id = format!("job-{number}");
    let output = format!("To {user} {number:06}");
    json!({"id": id, "rubric": "polite", "output": output, "tags": {"user": user}}).to_string()
}

/// A verdict whose reason quotes the prompt.
fn quoting(call: &Call) -> Reply {
    let start: String = call.prompt().chars().take(400).collect();
    call.says(&json!({"reason": start, "score": 1}).to_string())
}

/// Applies retention, by running a command that scores. Its one job is invalid, and leaves a
/// result.
async fn prune(project: &Project) {
    project.score(&[json!({"id": "last"})]).await.exits(3);
}

#[tokio::test]
async fn neither_newer_nor_unreadable_results_hold_up_retention() {
    let judge = ScriptedJudge::approving().await;
    let (project, database) = project(&judge).await;
    project.score(&jobs(0..700)).await.exits(0);
    // Leave rows as 0.1.0 did when it replaced an error: with a new date only in their JSON.
    let replaced = "UPDATE results SET result = \
        jsonb_set(result::jsonb, '{finished_at}', to_jsonb(now() + '5 days'))::text \
        WHERE seq IN (SELECT seq FROM results ORDER BY seq LIMIT 600)";
    database.execute(replaced).await;
    database.advance(8 * DAY).await;
    prune(&project).await;
    assert_eq!(database.number(RESULTS).await, 601);

    let unreadable = "UPDATE results SET result = '{' WHERE seq = (SELECT MIN(seq) FROM results)";
    database.execute(unreadable).await;
    database.advance(5 * DAY).await;
    prune(&project).await;
    assert_eq!([database.number(RESULTS).await, database.number(VERDICTS).await], [1, 0]);
}

#[tokio::test]
async fn retention_reaches_verdicts_that_have_no_result() {
    let judge = ScriptedJudge::approving().await;
    let (project, database) = project(&judge).await;
    project.run("suite run suite.yaml").await.exits(0);
    project.run("rubric test safety").await.exits(1);
    database.advance(6 * DAY).await;
    prune(&project).await;
    assert_eq!(database.number(VERDICTS).await, judge.calls() as i64);
    database.advance(2 * DAY).await;
    prune(&project).await;
    assert_eq!(database.number(VERDICTS).await, 0);
}

#[tokio::test]
async fn what_a_release_stored_without_dates_is_kept_as_long_as_its_results() {
    let judge = ScriptedJudge::approving().await;
    let (project, database) = project(&judge).await;
    project.score(&jobs(0..600)).await.exits(0);
    project.run("suite run suite.yaml").await.exits(0);
    let undate = "UPDATE results SET finished_at = DEFAULT; UPDATE verdicts SET made_at = DEFAULT";
    database.execute(undate).await;
    prune(&project).await;
    assert_eq!([database.number(RESULTS).await, database.number(VERDICTS).await], [601, 600]);
    database.advance(8 * DAY).await;
    prune(&project).await;
    assert_eq!([database.number(RESULTS).await, database.number(VERDICTS).await], [1, 0]);
}

#[tokio::test]
async fn forget_reaches_the_verdicts_of_a_suite_and_of_a_run_that_stopped() {
    let judge = ScriptedJudge::start(|call| match call.prompt() {
        prompt if prompt.ends_with("Unpaid") => Reply::error(401, json!({})),
        prompt => call.says(&json!({"reason": prompt, "score": 1}).to_string()),
    });
    let judge = judge.await;
    let project = Project::judged_by(&judge);
    let in_store = |text: &str| {
        let read = |name| std::fs::read(project.path().join(name)).unwrap_or_default();
        String::from_utf8_lossy(&["juror.db", "juror.db-wal"].map(read).concat()).contains(text)
    };
    let job = json!({"id": "req", "rubric": "polite", "input": "Hello", "output": "At Elm Road"});
    project.score(&[job.to_string(), jobs(0..1).remove(0)]).await.exits(0);
    project.write("suite.yaml", SUITE.replace("From a customer", "Still at Elm Road"));
    project.run("suite run suite.yaml").await.exits(0);
    project.write(
        "list.yaml",
        "{name: list, evaluators: [rubric-checklist], checklist: [Kind, Unpaid]}",
    );
    project.run_on("score - -r list.yaml", &[job]).await.exits(3).says("stopped before the end");

    let forgotten = project.run("forget req").await.exits(0).json();
    assert!(!in_store("Elm Road") && in_store("Polite? Reply 000000"));
    assert_eq!(
        forgotten,
        json!({"forgotten": 1, "verdicts_without_results": 2, "spans": 0, "parked_jobs": 0, "labels": 0, "messages": 0})
    );
}
