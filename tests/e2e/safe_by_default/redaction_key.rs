//! No hash of personal data is made without a key, and a fleet has one key.

use std::os::unix::fs::PermissionsExt;

use juror_tests::Project;
use serde_json::{Value, json};

use super::{both_stores, using};

const KEY_FILE: &str = ".juror-key/redact.key";
const REDACT: &str = "[redact]\nbuiltin = ['email']\n";
/// What 0.2.0 made of `ann@example.com` with no key.
const UNKEYED: &str = "[EMAIL#5a9cc1b07634]";

fn job(id: &str, user: &str) -> Value {
    json!({"id": id, "rubric": "output_conformance", "output": "{}", "schema": {}, "session": user, "tags": {"user": user}})
}

#[tokio::test]
async fn a_config_that_hashes_is_refused_until_init_makes_a_key() {
    let each = "[[budgets]]\nname = 'all'\nusd = 9\nper = 'day'\n\
                [[budgets]]\nname = 'own'\nusd = 1\nper = 'day'\neach = 'tag:api_key'\n";
    for config in [REDACT, each] {
        let project = Project::empty();
        project.write("juror.toml", config);
        project.score(&[job("a", "ann@example.com")]).await.exits(2).says("Run `juror init`");
        project.run("init").await.exits(0);
        project.score(&[job("a", "ann@example.com")]).await.exits(0);

        let mode = std::fs::metadata(project.path().join(KEY_FILE)).unwrap().permissions().mode();
        assert_eq!((mode & 0o777, project.read(KEY_FILE).trim().len()), (0o600, 64));
        assert!(project.read(".juror-key/.gitignore").lines().any(|line| line == "*"));
    }
}

#[tokio::test]
async fn a_process_with_another_key_is_refused_unless_the_change_is_meant() {
    for database in both_stores().await {
        let mut project = using(&database, Project::with_config(REDACT));
        project.set_env("JUROR_REDACT_KEY", "the first key");
        project.score(&[job("a", "ann@example.com")]).await.exits(0);

        project.set_env("JUROR_REDACT_KEY", "the second key");
        let refusal = "is used with another redaction key";
        project.run("forget --tag user=ann@example.com").await.exits(2).says(refusal);
        project.start_worker().await.ends().await.exits(2).says(refusal);
        let run = project.score(&[job("b", "ann@example.com")]).await.exits(2).says(refusal);

        let setting = run.stderr.split('`').find(|it| it.starts_with("replaces_key")).unwrap();
        project.configure(&format!("{REDACT}{}", setting.replace('\\', "")));
        project.score(&[job("b", "ann@example.com")]).await.exits(0);
        project.set_env("JUROR_REDACT_KEY", "the first key");
        project.run("results").await.exits(2).says(refusal);
    }
}

#[tokio::test]
async fn what_was_hashed_with_no_key_is_still_found_and_forgotten() {
    for database in both_stores().await {
        let mut project = using(&database, Project::with_config(""));
        let old = [job("old", UNKEYED), job(UNKEYED, UNKEYED), job("other", "bob")];
        project.score(&old).await.exits(0);
        project.configure(REDACT);
        project.set_env("JUROR_REDACT_KEY", "a key");
        project.score(&[job("new", "ann@example.com")]).await.exits(0);

        for filter in ["--tag user=", "--session "] {
            let run = project.run(&format!("results {filter}ann@example.com")).await.exits(0);
            assert_eq!(run.results().len(), 3, "{filter}");
        }
        let explained = project.run("explain ann@example.com").await.exits(0).json();
        assert_eq!(explained["results"].as_array().unwrap().len(), 1);
        project.run("forget --tag user=ann@example.com").await.exits(0);
        assert_eq!(project.run("results").await.exits(0).results().len(), 1);
    }
}

#[tokio::test]
async fn with_no_key_a_secret_in_a_tag_finds_nobody_elses_results() {
    let project = Project::with_config("");
    let keys = ["sk-proj-Ab3dEf6hIj9kLm2nOp5q", "sk-proj-Zy1xWv4uTs7rQp0oNm3l"];
    project.score(&[job("a", keys[0]), job("b", keys[1])]).await.exits(0);
    project.run(&format!("forget --tag user={}", keys[0])).await.exits(2).says("by their ids");
    assert_eq!(project.run("results").await.exits(0).results().len(), 2);
}
