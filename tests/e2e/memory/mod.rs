//! A process's peak memory, at a usual size of input and at ten times that size.

mod files;
mod intake;
mod reading;
mod rubric_files;

use std::{process::Stdio, time::Duration};

use juror_tests::{Database, Project, Service, Worker, eventually};
use sqlx::{AssertSqlSafe, Connection, SqliteConnection};
use tokio::io::AsyncReadExt;

/// It needs no judge, and gives 1 to any output that is JSON.
const ANY_JSON: &str = "name: any\ncategory: binary\nevaluators: [json-schema]\nschema: {}";

/// A project with the rubric `any`, on one of the two stores.
struct Stored {
    project: Project,
    postgres: Option<Database>,
}

/// A command that has ended, with the most that it was seen to use.
struct Measured {
    code: i32,
    stderr: String,
    mib: u64,
    threads: u64,
}

impl Stored {
    fn on_sqlite(config: &str) -> Self {
        let project = Project::with_config(config);
        project.write("rubrics/any.yaml", ANY_JSON);
        Self { project, postgres: None }
    }

    async fn on_both(config: &str) -> [Self; 2] {
        let database = Database::create(Service::postgres()).await;
        let mut project = Self::on_sqlite(config).project;
        project.set_env("JUROR_STORE", &database.url);
        [Self::on_sqlite(config), Self { project, postgres: Some(database) }]
    }

    async fn execute(&self, statement: &str) {
        if let Some(database) = &self.postgres {
            return database.execute(statement).await;
        }
        let url = format!("sqlite://{}", self.project.path().join("juror.db").display());
        let mut connection = SqliteConnection::connect(&url).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(statement.to_owned())).execute(&mut connection).await.unwrap();
        connection.close().await.unwrap();
    }

    /// SQL for `text`, so many times over. Scoring large jobs would take a debug build far longer.
    fn repeated(&self, text: &str, times: usize) -> String {
        match self.postgres {
            Some(_) => format!("repeat('{text}', {times})"),
            None => format!("replace(hex(zeroblob({times})), '00', '{text}')"),
        }
    }
}

/// An intake with no rules is ready before it has opened its store.
async fn server(project: &Project) -> Worker {
    let server = project.intake().await;
    eventually("the store", async || server.get("/v1/budgets").await.0 == 200).await;
    server
}

/// A number from the kernel's account of a process, while that runs.
fn status_of(pid: u32, name: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(name))?;
    value.trim().trim_end_matches(" kB").parse().ok()
}

#[track_caller]
fn assert_below(what: &str, mib: u64, limit: u64) {
    eprintln!("peak: {what}: {mib} MiB");
    assert!(mib < limit, "{what} took {mib} MiB");
}

#[track_caller]
fn assert_server_below(what: &str, server: &Worker, limit: u64) {
    assert_below(what, status_of(server.pid(), "VmHWM:").unwrap() >> 10, limit);
}

/// Runs a command, and throws its output away.
async fn measure(project: &Project, words: &str) -> Measured {
    let mut child = project.command(words).stdout(Stdio::null()).spawn().unwrap();
    let pid = child.id().unwrap();
    let mut errors = child.stderr.take().unwrap();
    let mut stderr = String::new();
    let mut mib = 0;
    let mut threads = 0;
    let watching = async {
        let mut ticks = tokio::time::interval(Duration::from_millis(5));
        // A process that has ended has no memory in its account.
        while let Some(kib) = status_of(pid, "VmHWM:") {
            mib = kib >> 10;
            threads = status_of(pid, "Threads:").unwrap_or(0).max(threads);
            ticks.tick().await;
        }
    };
    let (read, ()) = tokio::join!(errors.read_to_string(&mut stderr), watching);
    read.unwrap();
    Measured { code: child.wait().await.unwrap().code().unwrap(), stderr, mib, threads }
}
