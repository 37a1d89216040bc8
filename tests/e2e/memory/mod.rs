//! A process's peak memory, at a usual size of input and at ten times that size.

mod files;
mod intake;
mod reading;
mod rubric_files;

use std::{process::Stdio, time::Duration};

use juror_tests::{Project, Stored, Worker, eventually};
use tokio::io::AsyncReadExt;

/// It needs no judge, and gives 1 to any output that is JSON.
const ANY_JSON: &str = "name: any\ncategory: binary\nevaluators: [json-schema]\nschema: {}";

/// A command that has ended, with the most that it was seen to use.
struct Measured {
    code: i32,
    stderr: String,
    mib: u64,
    threads: u64,
}

/// Makes a project with the rubric `any`.
fn on_sqlite(config: &str) -> Stored {
    let stored = Stored::on_sqlite(config);
    stored.project.write("rubrics/any.yaml", ANY_JSON);
    stored
}

/// Makes a project with the rubric `any` on SQLite, and then one on PostgreSQL.
async fn on_both(config: &str) -> [Stored; 2] {
    let [postgres, _] = Stored::on_both(config).await;
    postgres.project.write("rubrics/any.yaml", ANY_JSON);
    [on_sqlite(config), postgres]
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
