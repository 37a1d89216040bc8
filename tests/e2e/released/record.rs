//! Records a release, from the config, jobs, rubric and suite that its folder has.

use std::{fs, path::Path};

use juror_tests::{Database, ScriptedJudge, Service};
use sqlx::{Connection, SqliteConnection};

use super::{answers, project};

const ANONYMOUS: &str = "UPDATE audit SET actor = 'operator'";

pub async fn release(folder: &Path) {
    let judge = ScriptedJudge::start(|call| match call.prompt() {
        prompt if prompt.contains("garbled") => call.says("Not a verdict."),
        prompt => call.verdict(u8::from(prompt.contains("Thanks"))),
    });
    let judge = judge.await;
    let database = Database::plain(Service::postgres()).await;
    for (store, database) in [("postgres", Some(&database)), ("sqlite", None)] {
        let project = project(folder, &judge, database);
        let results = project.run("score jobs.jsonl").await.exits(3).stdout;
        project.run("suite accept suite.yaml").await.exits(0);
        project.publish("Kind?").await;
        for change in ["rollout shadow polite@2 --percent 20", "budget set all 7 --reason recorded"]
        {
            project.run(change).await.exits(0);
        }
        project.run("score jobs.jsonl --rubric polite@2").await.exits(3);

        if let Some(database) = database {
            database.execute(ANONYMOUS).await;
            fs::write(folder.join("postgres.sql"), dump(database)).unwrap();
        } else {
            let file = project.path().join("sqlite.db");
            let mut connection = SqliteConnection::connect(file.to_str().unwrap()).await.unwrap();
            for statement in [ANONYMOUS, "VACUUM"] {
                sqlx::raw_sql(statement).execute(&mut connection).await.unwrap();
            }
            connection.close().await.unwrap();
            fs::copy(file, folder.join("sqlite.db")).unwrap();
            fs::write(folder.join("results.jsonl"), results).unwrap();
            fs::write(folder.join("suite.baseline.json"), project.read("suite.baseline.json"))
                .unwrap();
        }
        fs::write(folder.join(format!("{store}.json")), format!("{}\n", answers(&project).await))
            .unwrap();
    }
}

/// Dumps the database as SQL, without comments or the commands that only psql knows.
fn dump(database: &Database) -> String {
    let mut dump = std::process::Command::new("pg_dump");
    let output =
        dump.args(["--inserts", "--no-owner", "--no-privileges", &database.url]).output().unwrap();
    assert!(output.status.success());
    let text = String::from_utf8(output.stdout).unwrap();
    let is_sql =
        |line: &&str| !line.is_empty() && !line.starts_with("--") && !line.starts_with('\\');
    text.lines().filter(is_sql).flat_map(|line| [line, "\n"]).collect()
}
