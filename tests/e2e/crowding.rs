//! Floods, large jobs and equal jobs that wait for a judge hold up nobody who could be served now.

use std::{ops::Range, time::Duration};

use juror_tests::{
    Database, Project, RUBRIC, ScriptedJudge, Service, Worker, budget, eventually, jobs,
};
use serde_json::{Value, json};

use crate::{column, count};

const EACH: &str =
    "[[budgets]]\nname = 'customer'\nper = 'total'\neach = 'tag:tenant'\nusd = 100000\n";
/// The judge answers no job with a number below this.
const QUIET: usize = 900_000;
const NEARLY_THE_LIMIT: usize = 3_900_000;

async fn judge_that_ignores_floods() -> ScriptedJudge {
    let delay = |job| Duration::from_secs(if job < QUIET { 3600 } else { 0 });
    ScriptedJudge::start(move |call| call.verdict(1).after(delay(call.job()))).await
}

/// With the judges `default` and `other`, and a rubric `other` for the second.
fn project(judge: &ScriptedJudge, settings: &str, budgets: &str) -> Project {
    let judges = [judge.config(), judge.config_as("other", 1.0)];
    let judges = judges.map(|table| table + "timeout_seconds = 900\n").concat();
    let project = Project::with_config(&format!("{settings}\n{judges}{}{budgets}", budget(1e6)));
    project.write("rubrics/other.yaml", RUBRIC.replace("polite", "other") + "judge: other");
    project
}

fn job(rubric: &str, tenant: &str, bytes: usize, number: usize) -> String {
    let output = format!("{} {number}", "x".repeat(bytes));
    json!({"id": number, "rubric": rubric, "tags": {"tenant": tenant}, "output": output})
        .to_string()
}

fn flood(tenant: &str, bytes: usize, numbers: Range<usize>) -> Vec<String> {
    numbers.map(|number| job("polite", tenant, bytes, number)).collect()
}

fn ids(results: &[Value]) -> Vec<usize> {
    let mut ids = Vec::from_iter(
        results.iter().map(|result| result["job_id"].as_str().unwrap().parse::<usize>().unwrap()),
    );
    ids.sort_unstable();
    ids
}

fn peak_mib(worker: &Worker) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", worker.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim().trim_end_matches(" kB").parse::<u64>().unwrap() >> 10
}

#[tokio::test]
async fn a_quiet_customer_is_scored_before_any_call_of_a_flood_has_ended() {
    let database = Database::create(Service::postgres()).await;
    for store in [None, Some(&database.url)] {
        let judge = judge_that_ignores_floods().await;
        let mut project = project(&judge, "", EACH);
        if let Some(url) = store {
            project.set_env("JUROR_STORE", url);
        }
        let (worker, queues) = (project.worker().await, project.queues().await);
        queues.publish(flood("loud", 10, 0..400)).await;
        judge.received(58).await;
        queues.publish(flood("quiet", 10, QUIET..QUIET + 3)).await;
        assert_eq!(ids(&queues.results(3).await), [QUIET, QUIET + 1, QUIET + 2]);
        assert_eq!(judge.calls(), 58 + 3, "a lone customer has nine tenths of the 64 calls");
        worker.kill().await;
    }
}

#[tokio::test]
async fn a_quiet_customer_passes_several_floods_and_jobs_that_no_customer_pays_for() {
    let judge = judge_that_ignores_floods().await;
    let project = project(&judge, "", &format!("{EACH}rubric = 'polite'\n"));
    project.write("rubrics/house.yaml", RUBRIC.replace("polite", "house"));
    let (worker, queues) = (project.worker().await, project.queues().await);
    let loud = (0..600).map(|number| match number % 4 {
        0 => job("house", "", 10, number),
        tenant => job("polite", &tenant.to_string(), 10, number),
    });
    queues.publish(loud.chain(flood("quiet", 10, QUIET..QUIET + 1))).await;
    assert_eq!(ids(&queues.results(1).await), [QUIET]);
    assert!(judge.calls() <= 64 + 1, "{} calls", judge.calls());
    worker.kill().await;
}

#[tokio::test]
async fn a_large_job_passes_those_of_another_judge_and_those_of_a_flood() {
    // The larger jobs use up their part of a worker's memory, and the smaller ones their places.
    for (bytes, jobs) in [(200_000, 60), (2_000_000, 18)] {
        let judge = judge_that_ignores_floods().await;
        let project = project(&judge, "", EACH);
        let (worker, queues) = (project.worker().await, project.queues().await);
        queues.publish(flood("loud", bytes, 0..jobs)).await;
        judge.received(6).await;
        queues.publish([job("other", "loud", bytes, QUIET)]).await;
        assert_eq!(ids(&queues.results(1).await), [QUIET]);
        queues.publish([job("polite", "quiet", bytes, QUIET + 1)]).await;
        assert_eq!(ids(&queues.results(1).await), [QUIET + 1]);
        worker.kill().await;
    }
}

#[tokio::test]
async fn large_jobs_that_wait_for_their_second_juror_leave_the_first_ones_queue() {
    let delay = |model: &str| Duration::from_secs(if model == "other" { 3600 } else { 0 });
    let judge = ScriptedJudge::start(move |call| call.verdict(1).after(delay(call.model()))).await;
    let project = project(&judge, "", "");
    project.write("rubrics/both.yaml", RUBRIC.replace("polite", "both") + "jury: [default, other]");
    let (worker, queues) = (project.worker().await, project.queues().await);
    let for_the_jury = (0..30).map(|number| job("both", "", 200_000, number));
    queues.publish(for_the_jury.chain(flood("", 200_000, QUIET..QUIET + 1))).await;
    assert_eq!(ids(&queues.results(1).await), [QUIET]);
    worker.kill().await;
}

#[tokio::test]
async fn jobs_that_wait_for_an_equal_one_hold_up_no_other_judge_and_pay_nothing() {
    let with_own_id = |number| jobs(0..1)[0].replace("job-0", &format!("twin-{number}"));
    for twins in [Vec::from_iter((0..200).map(with_own_id)), vec![with_own_id(0); 200]] {
        let (slow, quick) = (ScriptedJudge::approving().await, ScriptedJudge::approving().await);
        let project = project(&slow, "", "");
        project.configure(&format!(
            "{}timeout_seconds = 900\n{}{}",
            slow.config(),
            quick.config_as("other", 1.0),
            budget(1.0)
        ));
        let (_worker, queues) = (project.worker().await, project.queues().await);
        slow.withhold();
        queues.publish(twins.into_iter().chain([job("other", "", 10, QUIET)])).await;
        assert_eq!(column(&queues.results(1).await, "/rubric/name"), json!(["other"]));
        slow.release();
        assert_eq!((count(&queues.results(200).await, "/score", 1), slow.calls()), (200, 1));
    }
}

#[tokio::test]
async fn a_job_with_too_many_values_is_dead_before_it_has_taken_memory() {
    let project = project(&judge_that_ignores_floods().await, "", "");
    let (worker, queues) = (project.worker().await, project.queues().await);
    let dense = format!(r#"{{"rubric": "polite", "output": [{}0]}}"#, "[[0]],".repeat(250_000));
    queues.publish([dense]).await;
    let why = queues.take("dead", 1).await[0].header("juror-cause-message");
    assert!(why.contains("limit of 2500000 JSON values"), "{why}");
    assert!(peak_mib(&worker) < 200, "it took {} MiB", peak_mib(&worker));
}

#[tokio::test]
#[ignore = "slow: run `make test-slow`"]
async fn no_job_waits_in_a_worker_for_long_for_memory_or_for_an_equal_job() {
    let judge = judge_that_ignores_floods().await;
    let project = project(&judge, "", "");
    let (worker, queues) = (project.worker().await, project.queues().await);
    queues.publish(flood("", NEARLY_THE_LIMIT, 0..8)).await;
    queues.publish(vec![job("other", "", 10, 8); 2]).await;
    // Eight large jobs and a twin move to their judges' queues. Later the twin goes back, and so do
    // the two large jobs that found no memory.
    worker.postpones(9).await;
    worker.postpones(9 + 3).await;
    assert_eq!(judge.calls(), 6 + 1);
    worker.kill().await;
}

#[tokio::test]
#[ignore = "slow: run `make test-slow`"]
async fn at_scale_the_largest_jobs_leave_a_worker_under_a_gibibyte() {
    for backlog in [130, 1300] {
        let (judge, broker) =
            (judge_that_ignores_floods().await, Service::own_broker(1, None).await);
        let mut project = project(&judge, "", "");
        project.use_broker(&broker);
        project.worker().await.stop().await;
        let queues = project.queues().await;
        for first in (0..backlog).step_by(10) {
            queues.publish(flood("", NEARLY_THE_LIMIT, first..first + 10)).await;
        }
        let worker = project.worker().await;
        for moved in (10..=backlog).step_by(10) {
            worker.postpones(moved as u32).await;
        }
        eventually("the backlog to move", async || queues.depth("jobs").await == 0).await;
        judge.received(6).await;
        assert!(peak_mib(&worker) < 1024, "{backlog} jobs took {} MiB", peak_mib(&worker));
        worker.kill().await;
    }
}
