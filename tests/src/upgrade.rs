//! Upgrades a large store of 0.2.0 while the process that does it is killed again and again.

use std::{
    fs,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{Database, Project, Service, Stored};

const RELEASE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/released/0.2.0");
/// Each trace has a result under this many rubrics.
const RUBRICS: usize = 4;
/// The added results come after the release's own.
const FIRST_SEQ: usize = 1000;

/// What an upgrade took.
#[derive(Debug)]
pub struct Upgrade {
    /// The longest run of the migrations, which is the one that got through the slowest of them.
    pub migration: Duration,
    /// All the runs that indexed results and shared their samples, killed or not.
    pub indexing: Duration,
    pub kills: u32,
}

impl Upgrade {
    /// Upgrades a store with `traces` traces, on SQLite unless there is a `postgres`. It panics
    /// unless every result then has its own job, and every trace is stored once.
    pub async fn through_kills(traces: usize, postgres: Option<&Service>) -> Self {
        let stored = released_store(postgres).await;
        let own_samples = stored.number("SELECT COUNT(*) FROM samples").await;
        stored.execute(&rows_of(traces)).await;

        // The first command reads no result, so it only migrates.
        let migrating = runs_until_it_ends(&stored.project, "rubric list").await;
        let indexing = runs_until_it_ends(&stored.project, "results --limit 1").await;

        check_jobs(&stored.project, traces).await;
        let shared = stored.number("SELECT COUNT(*) FROM stored_samples").await;
        assert!((0..=own_samples).contains(&(shared - traces as i64)), "{shared}");
        let whole = "SELECT COUNT(*) FROM samples WHERE stored_sample IS NULL";
        assert_eq!(stored.number(whole).await, 0);
        if let Some((database, server)) = stored.postgres.zip(postgres) {
            database.remove(server).await;
        }
        Self {
            migration: *migrating.iter().max().unwrap(),
            indexing: indexing.iter().sum(),
            kills: (migrating.len() + indexing.len() - 2) as u32,
        }
    }
}

async fn released_store(server: Option<&Service>) -> Stored {
    let file = |name| fs::read(Path::new(RELEASE).join(name)).unwrap();
    let mut stored = Stored::on_sqlite("");
    match server {
        None => stored.project.write("juror.db", file("sqlite.db")),
        Some(server) => {
            let database = Database::plain(server).await;
            database.execute(&String::from_utf8(file("postgres.sql")).unwrap()).await;
            stored.project.set_env("JUROR_STORE", &database.url);
            stored.postgres = Some(database);
        }
    }
    stored
}

/// The job of a trace under a rubric. Each argument is a number, or SQL that gives one.
fn job(trace: &str, rubric: &str) -> Value {
    json!({
        "id": format!("trace-{trace}"), "rubric": format!("rubric-{rubric}"),
        "output": format!("Reply {trace}. {}", "It goes on. ".repeat(80)),
        "steps": [{"kind": "tool", "name": "added"}],
    })
}

/// Statements that store the results and samples of `traces` traces, as 0.2.0 did.
fn rows_of(traces: usize) -> String {
    let trace = format!("' || (n / {RUBRICS}) || '");
    let rubric = format!("' || (n % {RUBRICS}) || '");
    let released = fs::read_to_string(Path::new(RELEASE).join("results.jsonl")).unwrap();
    let mut result: Value = released.lines().next().unwrap().parse().unwrap();
    result["id"] = "r' || n || '".into();
    result["job_id"] = format!("trace-{trace}").into();
    result["rubric"]["name"] = format!("rubric-{rubric}").into();
    let numbers = format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < {})",
        traces * RUBRICS - 1
    );
    format!(
        "INSERT INTO results (seq, id, job_id, rubric, version, status, result, is_indexed) {numbers}
         SELECT {FIRST_SEQ} + n, 'r' || n, CAST('trace-{trace}' AS BLOB), 'rubric-{rubric}', 1,
                'scored', '{result}', TRUE FROM numbers;
         INSERT INTO samples (result_seq, job) {numbers} SELECT {FIRST_SEQ} + n, '{}' FROM numbers",
        job(&trace, &rubric)
    )
}

/// Runs a command again and again, and kills it a little later each time, until it ends by itself.
/// Returns how long each run took.
async fn runs_until_it_ends(project: &Project, words: &str) -> Vec<Duration> {
    let mut runs = Vec::new();
    let mut patience = Duration::from_millis(5);
    loop {
        let mut command = project.command(words);
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::inherit()).spawn().unwrap();
        let started = Instant::now();
        let ended = tokio::time::timeout(patience, child.wait()).await;
        runs.push(started.elapsed());
        if let Ok(status) = ended {
            assert!(status.unwrap().success());
            return runs;
        }
        child.kill().await.unwrap();
        patience = patience.mul_f64(1.5);
    }
}

/// Reads all the added results by their slice, and checks that each has the job that was stored.
async fn check_jobs(project: &Project, traces: usize) {
    let mut listing = project.command("results --samples --slice tool=added").spawn().unwrap();
    let mut lines = BufReader::new(listing.stdout.take().unwrap()).lines();
    for number in 0..traces * RUBRICS {
        let line = lines.next_line().await.unwrap().expect("a line for each result");
        let result: Value = line.parse().unwrap();
        let expected = job(&(number / RUBRICS).to_string(), &(number % RUBRICS).to_string());
        assert_eq!((&result["id"], &result["job"]), (&json!(format!("r{number}")), &expected));
    }
    assert_eq!(lines.next_line().await.unwrap(), None);
    assert!(listing.wait().await.unwrap().success());
}
