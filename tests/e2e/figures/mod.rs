//! Means and comparisons are right for the traffic that they describe, or are withheld.

mod comparisons;
mod corrections;
mod means;

use juror_tests::{Call, Project, Reply, ScriptedJudge, budget};
use serde_json::{Value, json};

const GOAL: &str = "name: done\ncategory: binary\nrole: goal\nprompt: 'Done? {{ output }}'\n";

/// A judge that passes the output `good` and fails `bad`. It gives no verdict on `refused`.
fn by_the_word(call: &Call) -> Reply {
    match call.prompt().split(' ').nth(1) {
        Some("refused") => call.says("I will not judge that."),
        word => call.verdict(u8::from(word == Some("good"))),
    }
}

/// A project with the goal `done`.
async fn project() -> (Project, ScriptedJudge) {
    let judge = ScriptedJudge::start(by_the_word).await;
    let project =
        Project::with_config(&format!("{}max_attempts = 1\n{}", judge.config(), budget(9.0)));
    project.write("rubrics/done.yaml", GOAL);
    (project, judge)
}

/// So many jobs for each output, whose ids start with `prefix` and which all have `fields`.
fn jobs(prefix: &str, outputs: &[(&str, usize)], fields: Value) -> Vec<Value> {
    let outputs = outputs.iter().flat_map(|(output, times)| std::iter::repeat_n(output, *times));
    let job = |(n, output): (usize, &&str)| {
        let mut job = json!({"id": format!("{prefix}{n}"), "rubric": "done", "output": output});
        job.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        job
    };
    outputs.enumerate().map(job).collect()
}

fn on_day(day: usize) -> String {
    format!("2026-03-{day:02}T12:00:00Z")
}

async fn summary(project: &Project, flags: &str) -> Vec<Value> {
    serde_json::from_value(project.run(&format!("summary {flags}")).await.exits(0).json()).unwrap()
}

/// Whether an interval, as a list or as a corrected mean, holds `truth`.
fn holds(interval: &Value, truth: f64) -> bool {
    let end =
        |name: &str, at: usize| interval.get(name).or(interval.get(at)).unwrap().as_f64().unwrap();
    (end("low", 0)..=end("high", 1)).contains(&truth)
}

/// Sends the jobs through the queue, and waits for their results.
async fn serve_live(project: &Project, jobs: &[Value]) {
    let worker = project.worker().await;
    let queues = project.queues().await;
    queues.publish(jobs.iter().map(Value::to_string)).await;
    queues.results(jobs.len()).await;
    worker.stop().await;
}
