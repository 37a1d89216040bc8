//! `juror doctor` and `juror completions`.

use juror_tests::{Project, Reply, Run, ScriptedJudge, nanos};
use serde_json::json;

fn failed(run: &Run) -> Vec<String> {
    let checks = run.json();
    let failed = checks
        .as_array()
        .unwrap()
        .iter()
        .filter(|check| check["status"] == "failed" && check["fix"].is_string());
    failed.map(|check| check["check"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn a_sound_setup_passes_for_one_budgeted_call_and_each_fault_is_named() {
    let judge = ScriptedJudge::start(|call| {
        if call.body["model"] == "scripted" {
            call.verdict(1)
        } else {
            Reply::error(401, json!({}))
        }
    })
    .await;
    let mut project = Project::judged_by(&judge);
    project.run("doctor").await.exits(0);
    assert_eq!(
        (judge.calls(), nanos(&project.budget().await["spent_usd"])),
        (1, judge.bill_nanos())
    );

    let keyless = judge.config().replace("default", "keyless").replace("scripted", "other");
    project.configure(&format!(
        "{}{keyless}[judges.unpriced]\nbase_url = '{}'\nmodel = 'unknown'",
        judge.config(),
        judge.url()
    ));
    let wrong_password = project.broker_url().replace('@', "x@");
    project.set_env("JUROR_BROKER", &wrong_password);
    assert_eq!(
        failed(&project.run("doctor").await.exits(1)),
        ["rubrics", "broker", "price of unpriced", "judge keyless"]
    );
    project.configure("colour = 1");
    assert_eq!(failed(&project.run("doctor").await.exits(1)), ["config"]);
}

#[tokio::test]
async fn a_judge_that_passes_its_hold_or_has_no_budget_is_a_fault() {
    let verdict = r#"{"score": 1, "reason": "Long."}"#;
    let judge = ScriptedJudge::start(|call| call.says_using(verdict, 10, 90_000)).await;
    let project = Project::empty();
    project.configure(&judge.config());
    assert_eq!(failed(&project.run("doctor").await.exits(1)), ["rubrics", "judge default"]);
}

#[tokio::test]
async fn each_fault_has_the_fix_for_its_own_cause() {
    let judge = ScriptedJudge::start(|call| match call.model() {
        "scripted" => call.verdict(1),
        "poor" => Reply::error(
            429,
            json!({"code": "insufficient_quota", "message": "You exceeded your quota"}),
        ),
        "chatty" => call.says("Hello!"),
        status => Reply::error(status[1..].parse().unwrap(), json!({})),
    })
    .await;
    let (closed, mut config) = (juror_tests::closed_port(), judge.config());
    let closed = closed.local_addr().unwrap();
    config.extend(
        ["s401", "s404", "poor", "chatty", "paused"].map(|name| judge.config_as(name, 1.0)),
    );
    config += &(judge.config_as("s503", 1.0) + "fallback = 'default'\n");
    config += &(judge.config_as("keyless", 1.0) + "api_key_env = 'UNSET'\n");
    config += &judge.config_as("away", 1.0).replace(judge.url(), &format!("http://{closed}"));
    config += &(judge.config_as("capped", 1.0) + &juror_tests::budget(1.0));
    config += "[[budgets]]\nname = 'none'\nper = 'day'\nusd = 0\njudge = 'capped'\n";
    config += "[[sinks]]\nname = 'chat'\nkind = 'slack'\nurl_env = 'NO_URL'\n";
    config += "on = ['results']\nrubrics = ['polit']";
    let mut project = Project::with_config(&config);
    project.run("judge pause paused").await.exits(0);
    let fixes = async |project: &Project, expected: &[(&str, &str)]| {
        let checks = project.run("doctor").await.exits(1).json();
        for (name, words) in expected {
            let check = checks.as_array().unwrap().iter().find(|it| it["check"] == *name).unwrap();
            assert!(check["fix"].as_str().is_some_and(|fix| fix.contains(words)), "{check}");
        }
    };
    let of_judges = [
        ("judge s401", "refuses the key"),
        ("judge s404", "no such model"),
        ("judge s503", "provider is failing"),
        ("judge poor", "wants payment"),
        ("judge chatty", "not with a verdict"),
        ("judge paused", "A person has paused"),
        ("judge keyless", "Set that variable"),
        ("judge away", "Nothing answers"),
        ("judge capped", "raises a cap"),
        ("sink chat", "Set that variable"),
        ("rubrics", "`[[sinks]]`"),
    ];
    fixes(&project, &of_judges).await;

    let (broker, store) = (project.broker_url().to_owned(), &juror_tests::Service::postgres().url);
    for (broker, store, expected) in [
        (
            broker.replace('@', "x@"),
            store.replacen("://", "://nobody", 1),
            ["refuses the login"; 2],
        ),
        (
            broker.replace("%2f", "other"),
            format!("{store}-not"),
            ["no such virtual host", "no such database"],
        ),
        (format!("amqp://{closed}"), format!("postgres://{closed}/juror"), ["Nothing answers"; 2]),
    ] {
        project.set_env("JUROR_BROKER", &broker);
        project.set_env("JUROR_STORE", &store);
        fixes(&project, &[("broker", expected[0]), ("store", expected[1])]).await;
    }
}

#[tokio::test]
async fn completions_know_the_commands() {
    assert!(
        Project::empty().run("completions bash").await.exits(0).stdout.contains("--accept-shift")
    );
}
