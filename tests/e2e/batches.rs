//! Batches for a file. `fleet::batches` has those of workers.

use juror_tests::{
    BatchStep, Call, Fate, Project, RUBRIC, Reply, Run, ScriptedJudge, budget, jobs, nanos,
};
use serde_json::json;

use crate::{column, cost_nanos, count};

pub const APIS: [&str; 2] = ["openai", "anthropic"];
/// What the scripted judge bills for one of `jobs` in a batch.
pub const HALF_NANOS: u64 = 77_500;

/// The keys that put a judge on an API's batches, with little waiting.
pub fn batching(api: &str) -> String {
    let waits = "batch_wait_seconds = 0.3\nbatch_poll_seconds = 0.05\n";
    format!("api = '{api}'\nbatch = true\nbatch_discount = 0.5\n{waits}")
}

fn project(judge: &ScriptedJudge, api: &str, more: &str, usd: f64) -> Project {
    Project::with_config(&format!("{}{}{more}\n{}", judge.config(), batching(api), budget(usd)))
}

fn refuses_the_second(call: &Call) -> Reply {
    match call.is_probe() || call.job() != 1 {
        true => call.verdict(1),
        false => {
            Reply::error(400, json!({"type": "invalid_request_error", "message": "Not this."}))
        }
    }
}

#[tokio::test]
async fn a_file_costs_half_and_each_verdict_finds_its_job() {
    for api in APIS {
        let judge = ScriptedJudge::start(|call| call.verdict(call.job() % 2)).await;
        let project = project(&judge, api, "batch_max_calls = 25", 1.0);
        let results = project.score(&jobs(0..60)).await.exits(0).results();
        assert_eq!(column(&results, "/score"), json!(Vec::from_iter((0..60).map(|n| n % 2))));
        assert!(judge.batch_sizes().iter().all(|size| *size <= 25) && judge.calls() == 60);
        assert_eq!([cost_nanos(&results), judge.bill_nanos()], [60 * HALF_NANOS; 2]);
        judge.keeps_no_samples().await;

        project.score(&jobs(0..10)).await.exits(0);
        let ledger = project.budget().await;
        let amounts = ["/spent_usd", "/held_usd", "/saved_usd/batches", "/saved_usd/cache"];
        let amounts = amounts.map(|field| nanos(ledger.pointer(field).unwrap()) / HALF_NANOS);
        assert_eq!((amounts, judge.calls()), ([60, 0, 60, 10], 60), "{api}");
    }
}

#[tokio::test]
async fn a_line_that_fails_is_an_error_and_spoils_no_other() {
    for api in APIS {
        let judge = ScriptedJudge::start(refuses_the_second).await;
        let results = project(&judge, api, "", 1.0).score(&jobs(0..3)).await.exits(3).results();
        assert_eq!(column(&results, "/cause/kind"), json!([null, "judge_rejected", null]), "{api}");
    }
}

#[tokio::test]
async fn calls_that_expire_go_in_another_batch_and_are_paid_once() {
    for api in APIS {
        let judge = ScriptedJudge::approving().await;
        let (project, jobs) = (project(&judge, api, "", 1.0), jobs(0..10));
        judge.slow_batches();
        let (run, ()) = tokio::join!(project.score(&jobs), async {
            judge.has_had(|steps| steps.contains(&BatchStep::Poll)).await;
            judge.end_batches(1);
        });
        assert_eq!(count(&run.exits(0).results(), "/score", 1), 10);
        assert!(judge.batch_sizes().iter().sum::<usize>() > 10);
        assert_eq!(
            [nanos(&project.budget().await["spent_usd"]), judge.bill_nanos()],
            [10 * HALF_NANOS; 2]
        );
    }
}

#[tokio::test]
async fn past_the_deadline_what_has_not_run_goes_to_the_ordinary_api() {
    for api in APIS {
        let judge = ScriptedJudge::approving().await;
        judge.slow_batches();
        let project = project(&judge, api, "batch_deadline_seconds = 5", 1.0);
        let results = project.score(&jobs(0..5)).await.exits(0).results();
        let batched = judge.log().iter().filter(|call| call.in_batch).count() as u64;
        assert!(judge.calls() == 5 && (1..5).contains(&batched), "{batched} of {}", judge.calls());
        assert_eq!([cost_nanos(&results), judge.bill_nanos()], [(10 - batched) * HALF_NANOS; 2]);
        judge.keeps_no_samples().await;
    }
}

#[tokio::test]
async fn a_submission_without_an_answer_is_found_and_not_sent_again() {
    for api in APIS {
        let judge = ScriptedJudge::approving().await;
        judge.script_batches(
            |step, _| if step == BatchStep::Submit { Fate::Garbled } else { Fate::Served },
        );
        let project = project(&judge, api, "", 1.0);
        project.score(&jobs(0..10)).await.exits(0);
        assert_eq!(
            (judge.calls(), nanos(&project.budget().await["spent_usd"])),
            (10, 10 * HALF_NANOS)
        );
    }
}

#[tokio::test]
async fn a_batch_past_the_providers_limit_is_halved_at_no_cost() {
    let judge = ScriptedJudge::approving().await;
    judge.script_batches(|step, before| match (step, before) {
        (BatchStep::Submit, 0) => Fate::FailsAs("token_limit_exceeded"),
        (BatchStep::Submit, 1) => Fate::Refused(Reply::error(429, json!({"message": "Later."}))),
        _ => Fate::Served,
    });
    let project = project(&judge, "openai", "max_attempts = 1", 1.0);
    assert_eq!(cost_nanos(&project.score(&jobs(0..16)).await.exits(0).results()), 16 * HALF_NANOS);
    let sizes = judge.batch_sizes();
    assert!(sizes[1] < sizes[0] && judge.calls() == 16, "{sizes:?}");
    judge.keeps_no_samples().await;
}

#[tokio::test]
async fn a_server_without_batches_stops_the_run_and_says_what_to_do() {
    let judge = ScriptedJudge::approving().await;
    judge.script_batches(|_, _| Fate::Refused(Reply::raw(404, "Not found")));
    let project = project(&judge, "openai", "", 1.0);
    project.score(&jobs(0..3)).await.exits(3).says("remove `batch`");
    let ledger = project.budget().await;
    assert_eq!(["spent_usd", "held_usd"].map(|field| nanos(&ledger[field])), [0, 0]);
}

#[tokio::test]
async fn the_bill_for_batches_stays_under_the_cap() {
    let judge = ScriptedJudge::approving().await;
    let project = project(&judge, "openai", "", 0.004);
    let results = project.score(&jobs(0..80)).await.exits(3).results();
    let scored = count(&results, "/status", "scored");
    assert_eq!(scored + count(&results, "/cause/kind", "budget_exhausted"), 80);
    assert!(scored > 40 && judge.bill_nanos() <= 4_000_000, "{scored}");
}

#[tokio::test]
async fn a_server_whose_discount_is_not_known_is_charged_in_full() {
    let judge = ScriptedJudge::approving().await;
    let project = project(&judge, "openai", "", 1.0);
    project.write("juror.toml", project.read("juror.toml").replace("batch_discount = 0.5", ""));
    let results = project.score(&jobs(0..3)).await.exits(0).results();
    let spent = nanos(&project.budget().await["spent_usd"]);
    assert_eq!([cost_nanos(&results), spent], [6 * HALF_NANOS; 2]);
}

#[tokio::test]
async fn a_model_that_has_no_batches_stops_the_run_and_fails_no_job() {
    let judge = ScriptedJudge::approving().await;
    judge.script_batches(|step, _| match step {
        BatchStep::Submit => Fate::FailsAs("model_not_found"),
        _ => Fate::Served,
    });
    let run = project(&judge, "openai", "", 1.0).score(&jobs(0..4)).await;
    assert!(run.exits(3).says("`model` and `batch` settings").results().is_empty());
    assert_eq!(judge.batch_sizes().len(), 1);
}

#[tokio::test]
async fn a_line_with_the_status_0_is_asked_again() {
    let judge = ScriptedJudge::start(|call| match call.number {
        0 => Reply::raw(0, "null"),
        _ => call.verdict(1),
    });
    let judge = judge.await;
    let results = project(&judge, "openai", "", 1.0).score(&jobs(0..2)).await.exits(0).results();
    assert_eq!((count(&results, "/score", 1), judge.calls()), (2, 3));
}

#[tokio::test]
async fn a_run_that_is_killed_leaves_its_batch_to_the_next() {
    let judge = ScriptedJudge::approving().await;
    let project = project(&judge, "anthropic", "", 1.0);
    project.write("jobs.jsonl", jobs(0..10).join("\n"));
    judge.slow_batches();
    let mut first = project.command("score jobs.jsonl").spawn().unwrap();
    judge.has_had(|steps| steps.contains(&BatchStep::Poll)).await;
    first.kill().await.unwrap();
    judge.end_batches(usize::MAX);
    let second = Run::of(project.command("score jobs.jsonl").spawn().unwrap()).await;
    assert_eq!((count(&second.exits(0).results(), "/score", 1), judge.calls()), (10, 10));
}

#[tokio::test]
async fn escalation_and_a_backfill_go_through_batches_too() {
    let script = |call: &Call| call.sure(1, if call.job() < 2 { 0.6 } else { 0.99 });
    let judge = ScriptedJudge::start(script).await;
    let judges = ["default", "mini"].map(|name| judge.config_as(name, 1.0) + &batching("openai"));
    let project = Project::with_config(&(judges.concat() + &budget(1.0)));
    project.score(&jobs(0..1)).await.exits(0);
    project.write(
        "rubrics/polite.yaml",
        format!("{RUBRIC}jury: [mini]\nescalate_to: default\nmin_confidence: 0.9\n"),
    );
    let results = project.score(&jobs(1..5)).await.exits(0).results();
    assert_eq!(
        (column(&results, "/escalated"), judge.calls()),
        (json!([true, false, false, false]), 6)
    );
    let backfill = project.run("backfill polite@2 --since 1d --max-usd 1").await.exits(0).json();
    assert_eq!(
        (&backfill["scored"], judge.calls()),
        (&json!(1), 7),
        "the strong verdict is cached"
    );
    assert!(judge.log().iter().all(|call| call.in_batch));
}

#[tokio::test]
#[ignore = "needs Python: run `make test-clients`"]
async fn the_official_clients_accept_the_scripted_batch_server() {
    let judge = ScriptedJudge::start(refuses_the_second).await;
    let python = std::env::var("JUROR_TEST_PYTHON").expect("run `make test-clients`");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/clients/batches.py");
    let status =
        tokio::process::Command::new(python).args([script, judge.url()]).env_clear().status();
    assert!(status.await.unwrap().success());
    judge.keeps_no_samples().await;
}
