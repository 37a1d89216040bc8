//! Checks that what users stored with each release still opens whole. `tests/released` has a folder
//! for each release.

mod record;

use std::{
    fs,
    path::{Path, PathBuf},
};

use juror_tests::{Database, Project, ScriptedJudge, Service, Upgrade};
use serde_json::{Value, json};

use crate::column;

const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/released");
/// The commands whose answers are recorded beside each release's store.
const QUESTIONS: [&str; 6] = [
    "results --samples",
    "budget",
    "audit",
    "explain job-1",
    "rubric show polite@1",
    "rollout status polite",
];
const FILES: [&str; 4] = ["juror.toml", "jobs.jsonl", "rubrics/polite.yaml", "suite.yaml"];

/// Makes a project from a release's files. The judge's address is part of a verdict's key, so the
/// config names a fixed address, and the scripted judge answers as its proxy.
fn project(release: &Path, judge: &ScriptedJudge, database: Option<&Database>) -> Project {
    let mut project = Project::empty();
    project.set_env("HTTP_PROXY", judge.url().trim_end_matches("/v1"));
    if let Some(database) = database {
        project.set_env("JUROR_STORE", &database.url);
    }
    FILES.iter().for_each(|file| project.write(file, fs::read(release.join(file)).unwrap()));
    project
}

async fn answers(project: &Project) -> Value {
    let mut answers = json!({});
    for question in QUESTIONS {
        let output = project.run(question).await.exits(0).stdout;
        answers[question] = serde_json::Deserializer::from_str(&output)
            .into_iter::<Value>()
            .map(Result::unwrap)
            .collect();
    }
    answers
}

/// Asserts that `now` has all that `then` has. It may have more fields, since releases add them.
#[track_caller]
fn assert_holds(now: &Value, then: &Value, pointer: &str) {
    match then {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(name, then)| assert_holds(&now[name], then, &format!("{pointer}/{name}"))),
        Value::Array(items) => {
            assert_eq!(now.as_array().map(Vec::len), Some(items.len()), "{pointer}");
            items
                .iter()
                .enumerate()
                .for_each(|(at, then)| assert_holds(&now[at], then, &format!("{pointer}/{at}")));
        }
        _ => assert_eq!(now, then, "{pointer}"),
    }
}

#[tokio::test]
async fn every_releases_stores_and_files_open_whole() {
    if let Some(release) = std::env::var_os("JUROR_RECORD_RELEASE") {
        record::release(&Path::new(RELEASES).join(release)).await;
    }
    let releases: Vec<PathBuf> =
        fs::read_dir(RELEASES).unwrap().map(|it| it.unwrap().path()).collect();
    assert!(!releases.is_empty());
    for release in &releases {
        let database = Database::plain(Service::postgres()).await;
        database.execute(&fs::read_to_string(release.join("postgres.sql")).unwrap()).await;
        opens(release, "sqlite", None).await;
        opens(release, "postgres", Some(&database)).await;
    }
}

#[tokio::test]
async fn an_upgrade_that_is_killed_at_any_point_loses_nothing() {
    for postgres in [None, Some(Service::postgres())] {
        let upgrade = Upgrade::through_kills(1200, postgres).await;
        assert!(upgrade.kills > 0, "{upgrade:?}");
    }
}

async fn opens(release: &Path, store: &str, database: Option<&Database>) {
    let judge = ScriptedJudge::approving().await;
    let project = project(release, &judge, database);
    for file in ["sqlite.db", "suite.baseline.json", "results.jsonl"] {
        project.write(file, fs::read(release.join(file)).unwrap());
    }
    let recorded =
        serde_json::from_slice(&fs::read(release.join(format!("{store}.json"))).unwrap());
    assert_holds(&answers(&project).await, &recorded.unwrap(), store);
    let from_file = project.run("summary --results results.jsonl").await.exits(0).json();
    assert_eq!(column(from_file.as_array().unwrap(), "/n"), json!([1, 1, 1]));

    // Result ids, rubric digests, cache keys and baselines all still match, so nothing is paid again.
    let scored: Vec<_> = project.read("jobs.jsonl").lines().take(3).map(str::to_owned).collect();
    let again = project.score(&scored).await.exits(0).results();
    let first: Vec<Value> =
        project.read("results.jsonl").lines().take(3).map(|line| line.parse().unwrap()).collect();
    for field in ["/id", "/rubric", "/score", "/reason"] {
        assert_eq!(column(&again, field), column(&first, field));
    }
    project.score(&[scored[0].replace("job-1", "new")]).await.exits(0);
    let suite = project.run("suite run suite.yaml").await.exits(0).json();
    assert_eq!((&suite["cases"][0]["status"], judge.calls()), (&json!("pass"), 0));
}
