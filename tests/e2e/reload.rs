//! A change to the config, taken up with no restart.

use juror_tests::{
    Fleet, Project, RUBRIC, Receiver, Reply, ScriptedJudge, Span, Worker, budget, eventually, jobs,
};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::count;

async fn has(server: &Worker, outcome: &str, count: f64) {
    server.reaches(&format!(r#"juror_config_reloads_total{{outcome="{outcome}"}}"#), count).await;
}

#[tokio::test]
async fn reloads_under_load_lose_no_job_pay_for_none_twice_and_pass_no_limit() {
    let config = |judge: &ScriptedJudge, turn: usize| {
        format!(
            "concurrency = 4\nJUDGE max_attempts = {}\n{}{}",
            2 + turn,
            judge.config_as(&format!("j{turn}"), 1.0),
            budget(100.0)
        )
    };
    let mut fleet = Fleet::new(ScriptedJudge::approving().await, "").await;
    fleet.configure(&config(&fleet.judge, 0));
    fleet.workers.push(fleet.project.reloading("work").await);
    fleet.send(jobs(0..600)).await;
    for turn in 1..=3 {
        fleet.judge.received(turn * 100).await;
        fleet.judge.withhold();
        let before = fleet.judge.calls();
        fleet.configure(&config(&fleet.judge, turn));
        has(&fleet.workers[0], "applied", turn as f64).await;
        assert!(fleet.judge.calls() <= before + 4, "the old calls still have their slots");
        fleet.judge.release();
    }
    let ending = fleet.finish().await;
    assert_eq!((count(&ending.results, "/status", "scored"), fleet.judge.calls()), (600, 600));
    assert_eq!((ending.messages, ending.excess_nanos), (600, 0));
}

#[tokio::test]
async fn budgets_judges_rules_and_sinks_change_in_a_worker_and_an_intake() {
    let (judge, hook) = (ScriptedJudge::approving().await, Receiver::taking_all().await);
    let deferring =
        |usd| format!("{}{}when_exhausted = 'defer'\ncalls = {usd}\n", judge.config(), budget(1.0));
    let project = Project::with_config(&deferring(1));
    let (worker, intake) = (project.reloading("work").await, project.reloading("serve").await);
    let queues = project.queues().await;
    queues.publish(jobs(0..2)).await;
    queues.results(1).await;
    worker.postpones(1).await;

    project.write("rubrics/kind.yaml", RUBRIC.replace("polite", "kind") + "judge: other");
    let rule = "[[rules]]\nrubrics = ['kind']\nscope = 'trace'\nidle_seconds = 0.2\n";
    let sink = hook.sink("webhook") + "on = ['results']\nrubrics = ['kind']";
    project.configure(&format!("{}{}{rule}{sink}", deferring(9), judge.config_as("other", 1.0)));
    for server in [&worker, &intake] {
        has(server, "applied", 1.0).await;
        assert_eq!(server.metric(r#"juror_budget_limit_calls{budget="all"}"#).await.max(9.0), 9.0);
    }
    intake.export(&[Span::root(1), Span::call(1, 2, "Hello", "Reply 1")]).await;
    assert_eq!(count(&queues.results(2).await, "/status", "scored"), 2);
    assert_eq!(hook.data(1).await[0]["model"], "other");
    assert_eq!(intake.metric(r#"juror_budget_limit_calls{budget="all"}"#).await, 9.0);

    project
        .configure(&(deferring(3).replace("'defer'", "'skip'") + &judge.config_as("other", 1.0)));
    has(&worker, "applied", 2.0).await;
    queues.publish(jobs(2..3)).await;
    assert_eq!((&queues.results(1).await[0]["status"], judge.calls()), (&json!("skipped"), 3));
}

#[tokio::test]
async fn a_summary_finds_a_tag_by_the_redaction_in_force() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    project.write(".juror-key/redact.key", "a key");
    let intake = project.reloading("serve").await;
    project.write("juror.toml", project.read("juror.toml") + "\n[redact]\nbuiltin = ['email']\n");
    has(&intake, "applied", 1.0).await;
    let mut job: serde_json::Value = jobs(0..1)[0].parse().unwrap();
    job["tags"] = json!({"user": "ann@example.com"});
    project.score(&[job]).await.exits(0);
    let tagged = intake.json("/v1/summary?tag=user=ann@example.com").await;
    assert_eq!(tagged, intake.json("/v1/summary").await);
    assert_ne!(tagged, intake.json("/v1/summary?tag=user=bob@example.com").await);
}

#[tokio::test]
async fn a_bad_file_is_refused_logged_and_counted_and_the_old_settings_stay() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    let (mut worker, good) = (project.reloading("work").await, project.read("juror.toml"));
    let queues = project.queues().await;
    for (number, (text, cause)) in (1..).zip([
        (good.replace("usd = 100", "usd = "), "juror.toml: line"),
        (String::new(), "is empty"),
        (good.replace(&budget(100.0), ""), "no budget covers"),
        (good.replace("judges.default", "judges.renamed"), "needs a model"),
        (good.replace("model =", "api_key_env = 'UNSET'\nmodel ="), "set UNSET"),
        (good.clone() + "[[sinks]]\nname = 'a'\nkind = 'slack'\nurl_env = 'NONE'", "needs NONE"),
    ]) {
        project.write("juror.toml", text);
        has(&worker, "refused", number as f64).await;
        worker.logged_after(cause).await;
        queues.publish(jobs(number..number + 1)).await;
        assert_eq!(queues.results(1).await[0]["score"], 1);
    }
    assert_eq!(worker.metric("juror_config_refused").await, 1.0);
    eventually("the status", async || {
        project.run("status").await.stdout.contains("refused its changed config")
    })
    .await;
    project.write("juror.toml", good.replace("juror.db", "other.db"));
    worker.logged_after("a change to `store` takes a restart").await;
    has(&worker, "applied", 1.0).await;
    assert_eq!(
        (worker.metric("juror_config_refused").await, project.path().join("other.db").exists()),
        (0.0, false)
    );
}

#[tokio::test]
async fn sighup_takes_a_new_key() {
    let judge =
        ScriptedJudge::start(|call| match call.headers["authorization"].to_str().unwrap() {
            "Bearer first" if call.job() == 0 => call.verdict(0),
            "Bearer second" => call.verdict(1),
            _ => Reply::error(400, json!({})),
        })
        .await;
    let command = "api_key_command = ['/bin/cat', 'key']\napi_key_seconds = 86400\n";
    let project = Project::with_config(&format!("{}{command}{}", judge.config(), budget(1.0)));
    project.write("key", "first");
    let (worker, queues) = (project.reloading("work").await, project.queues().await);
    queues.publish(jobs(0..1)).await;
    queues.results(1).await;
    project.write("key", "second");
    worker.signal(Signal::SIGHUP);
    has(&worker, "applied", 1.0).await;
    queues.publish(jobs(1..2)).await;
    assert_eq!((&queues.results(1).await[0]["score"], judge.calls()), (&json!(1), 2));
}

#[tokio::test]
async fn a_file_that_loses_a_cap_or_its_redaction_is_refused_until_a_person_asks_for_it() {
    let judge = ScriptedJudge::approving().await;
    let start = format!("{}{}", judge.config(), budget(100.0));
    let few = "[[budgets]]\nname = 'few'\nper = 'total'\nusd = 1\n";
    let redact = "[redact]\nbuiltin = ['email']\n";
    let project = Project::with_config(&format!("{start}{few}calls = 2\n{redact}"));
    let (mut worker, queues) = (project.reloading("work").await, project.queues().await);
    for (number, (end, cause)) in (1..).zip([
        (format!("{few}calls = 2\n"), "turns `[redact]` off"),
        (format!("{few}calls = 2\n{redact}secrets = false\n"), "turns `[redact]` off"),
        (format!("{few}calls = 2\nrubric = 'safety'\n{redact}"), "leaves some of them out"),
        (few.to_owned(), "has lost its `usd`, `tokens` or `calls`"),
        (String::new(), "calls as `few` did, since it is gone"),
    ]) {
        project.configure(&format!("{start}{end}"));
        let outcomes = async |outcome: &str| {
            worker.metric(&format!(r#"juror_config_reloads_total{{outcome="{outcome}"}}"#)).await
        };
        eventually("the reload", async || {
            outcomes("applied").await + outcomes("refused").await == f64::from(number)
        })
        .await;
        assert_eq!(outcomes("applied").await, 0.0, "{cause}");
        worker.logged_after(cause).await;
    }
    queues.publish(jobs(0..5)).await;
    assert_eq!(count(&queues.results(5).await, "/status", "scored"), 2);

    worker.signal(Signal::SIGHUP);
    has(&worker, "applied", 1.0).await;
    queues.publish(jobs(5..8)).await;
    assert_eq!(count(&queues.results(3).await, "/status", "scored"), 3);
}
