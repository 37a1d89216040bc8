//! Keys that expire, and a gateway's headers.

use juror_tests::{Call, Project, Reply, ScriptedJudge, budget, jobs};
use serde_json::json;

use crate::count;

/// It prints `secret-key-1`, then `secret-key-2`, and so on.
const COUNTING: &str = "api_key_command = 'echo >> runs; echo secret-key-$(wc -l < runs)'";

fn project(judge: &ScriptedJudge, settings: &str) -> Project {
    let judge = judge.config();
    Project::with_config(&format!("{judge}max_attempts = 1\n{settings}\n{}", budget(1.0)))
}

fn key(call: &Call) -> &str {
    call.headers["authorization"].to_str().unwrap()
}

#[tokio::test]
async fn an_expired_key_is_replaced_once_for_all_calls_and_costs_no_attempt() {
    let judge = ScriptedJudge::start(|call| match (key(call), call.number) {
        ("Bearer secret-key-1", 10..) => Reply::error(401, json!({"message": "Expired."})),
        _ => call.verdict(1),
    })
    .await;
    let project = project(&judge, COUNTING);
    let results = project.score(&jobs(0..100)).await.exits(0).results();
    assert_eq!((count(&results, "/attempts", 1), project.read("runs").len()), (100, 2));
}

#[tokio::test]
async fn a_key_is_fetched_again_once_its_time_is_up() {
    let judge = ScriptedJudge::approving().await;
    let project = project(&judge, &format!("{COUNTING}\napi_key_seconds = 0"));
    project.score(&jobs(0..3)).await.exits(0);
    assert_eq!(project.read("runs").len(), 3);
}

#[tokio::test]
async fn a_command_that_gives_no_good_key_stops_the_run_and_shows_none() {
    let judge = ScriptedJudge::start(|call| Reply::error(401, json!({"message": key(call)}))).await;
    for (command, said, calls) in [
        ("api_key_command = 'echo Log in first. >&2; exit 7'", "Log in first.", 0),
        ("api_key_command = ['/bin/echo', \"a\\nb\"]", "on one line", 0),
        ("api_key_command = ['no-such-program']", "cannot start `no-such-program`", 0),
        (COUNTING, "HTTP 401: Bearer [key]", 2),
    ] {
        let project = project(&judge, command);
        let run = project.score(&jobs(0..1)).await.exits(3).says(said);
        assert_eq!((run.stdout.as_str(), judge.calls()), ("", calls));
        assert_eq!(project.budget().await["spent_usd"], 0.0);
    }
}

#[tokio::test]
async fn extra_headers_reach_the_judge_and_a_secret_one_is_kept_out_of_results() {
    let judge = ScriptedJudge::start(|call| {
        let echo = call.headers["x-gateway-key"].to_str().unwrap();
        call.says(&json!({"score": 1, "reason": echo}).to_string())
    })
    .await;
    let mut with_secret =
        project(&judge, "headers = { X-Team = 'evals', X-Gateway-Key = { env = 'GATEWAY' } }");
    with_secret.run("work").await.exits(2).says("`headers.x-gateway-key`");
    with_secret.set_env("GATEWAY", "gateway-secret");
    assert_eq!(with_secret.score(&jobs(0..1)).await.exits(0).results()[0]["reason"], "[key]");
    assert_eq!(judge.log()[0].headers["x-team"], "evals");

    for header in ["Content-Length = '1'", "'a b' = 'c'", "A = \"b\\r\\nc: d\""] {
        let project = project(&judge, &format!("headers = {{ {header} }}"));
        project.score(&jobs(0..1)).await.exits(2).says("`headers.");
    }
}
