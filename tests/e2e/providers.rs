//! Providers that refuse one kind of request: log-probabilities, ordinary calls, or batches.

use juror_tests::{
    BatchStep, Call, Fate, Project, RUBRIC, Received, Receiver, Reply, ScriptedJudge, budget, jobs,
};
use serde_json::{Value, json};

use crate::{batches::batching, column, count};

fn check(checks: &Value, name: &str) -> Value {
    checks.as_array().unwrap().iter().find(|it| it["check"] == name).unwrap().clone()
}

#[tokio::test]
async fn a_juror_that_refuses_logprobs_is_asked_without_and_its_jobs_escalate() {
    for (status, message, in_batches) in [
        (400, "Logprobs is not supported for this model", false),
        (403, "You are not allowed to request logprobs from this model", false),
        (400, "Request contains an invalid argument.", false),
        (400, "Logprobs is not supported for this model", true),
    ] {
        let judge = ScriptedJudge::start(move |call| match call.body["logprobs"] == true {
            true => Reply::error(status, json!({"message": message})),
            false => call.verdict(1),
        })
        .await;
        let more = if in_batches { batching("openai") } else { "max_attempts = 1\n".to_owned() };
        let judges = judge.config_as("cheap", 1.0) + &more + &judge.config_as("strong", 1.0);
        let project = Project::with_config(&(judges + &budget(1.0)));
        let jury = "jury: [cheap]\nescalate_to: strong\nmin_confidence: 0.9\n";
        project.write("rubrics/polite.yaml", format!("{RUBRIC}{jury}"));
        let results = project.score(&jobs(0..10)).await.exits(0).results();
        assert_eq!(count(&results, "/escalated", true), 10, "{message}");
        assert_eq!(count(&results, "/votes/0/model", "cheap"), 10, "{message}");
    }
}

/// As Azure does, the deployment `for-batches` takes only batches, and any other takes none. Job 1
/// fails for a cause that its reply does not give.
fn two_deployments(call: &Call) -> Reply {
    if call.in_batch != (call.model() == "for-batches") {
        let message = "The chatCompletion operation does not work with the specified model.";
        return Reply::error(400, json!({"code": "OperationNotSupported", "message": message}));
    }
    match call.in_batch && call.job() == 1 {
        true => Reply::error(400, json!({"message": "Not this."})),
        false => call.verdict(1),
    }
}

#[tokio::test]
async fn one_bad_line_stops_no_run_at_a_batch_deployment_and_doctor_passes() {
    for models in ["model = 'for-batches'", "model = 'ordinary'\nbatch_model = 'for-batches'"] {
        let judge = ScriptedJudge::start(two_deployments).await;
        let config = judge.config().replace("model = 'scripted'", models);
        let project = Project::with_config(&(config + &batching("openai") + &budget(1.0)));
        let results = project.score(&jobs(0..4)).await.results();
        assert_eq!(column(&results, "/cause/kind"), json!([null, "judge_rejected", null, null]));
        let checks = project.run("doctor").await.exits(0).json();
        assert_eq!(check(&checks, "batches of default")["status"], "ok");
    }
}

#[tokio::test]
async fn doctor_fails_a_judge_whose_server_has_no_batches() {
    let judge = ScriptedJudge::approving().await;
    judge.script_batches(|_, _| Fate::Refused(Reply::error(404, json!({}))));
    let project = Project::with_config(&(judge.config() + &batching("openai") + &budget(1.0)));
    let failed = check(&project.run("doctor").await.exits(1).json(), "batches of default");
    assert!(failed["fix"].as_str().unwrap().contains("Remove `batch`"), "{failed}");
    assert_eq!(judge.batch_steps(), [BatchStep::List]);
}

#[tokio::test]
async fn azure_is_told_to_expire_a_batchs_files_unless_it_refuses_that() {
    let text = |request: &Received| String::from_utf8_lossy(&request.body).into_owned();
    for takes_an_expiry in [true, false] {
        let azure = Receiver::start(move |request| {
            match !takes_an_expiry && text(request).contains("expires_after") {
                true => (400, json!({"error": {"message": "Unknown: expires_after"}}).to_string()),
                false => (200, json!({"id": "a", "status": "in_progress"}).to_string()),
            }
        })
        .await;
        let project = Project::with_config(&format!(
            "[judges.default]\nbase_url = '{}/openai/deployments/d?api-version=2025-04-01-preview'\n\
             model = 'd'\nusd_per_million = {{ input = 1, output = 5 }}\n{}{}",
            azure.url,
            batching("openai"),
            budget(1.0)
        ));
        project.write("jobs.jsonl", jobs(0..1).concat());
        let _scoring = project.command("score jobs.jsonl").spawn().unwrap();
        let requests = azure.taken(2).await;
        let field = "name=\"expires_after.seconds\"\r\n\r\n1209600";
        assert_eq!(text(&requests[0]).contains(field), takes_an_expiry);
        let output = &requests[1].json()["output_expires_after"];
        assert_eq!(output["seconds"].as_u64(), takes_an_expiry.then_some(1_209_600));
    }
}
