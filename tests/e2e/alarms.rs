//! Alarms through the binary: raised once for the fleet, told to a webhook, and resolved.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use juror_tests::{
    Fleet, Project, RUBRIC, Receiver, Reply, ScriptedJudge, budget, eventually, jobs,
};
use serde_json::{Value, json};

use crate::column;

/// It needs no judge, so many scores come quickly.
const EXACT: &str = "name: exact\nrole: goal\nevaluators: [exact-match]\n";

/// Every `nth` fails. Those that fail are all one tenant's, of five.
fn exact(numbers: Range<usize>, nth: usize) -> Vec<String> {
    let job = |n: usize| {
        json!({
            "id": format!("job {n}"), "rubric": "exact", "expected": "yes",
            "output": if (n + 1).is_multiple_of(nth) { "no" } else { "yes" },
            "tags": {"tenant": format!("t{}", n % 5), "region": "north"},
        })
    };
    numbers.map(|n| job(n).to_string()).collect()
}

pub(super) fn states(alarms: &[Value]) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    alarms.iter().map(|it| format!("{} {}", text(&it["kind"]), text(&it["state"]))).collect()
}

#[track_caller]
pub(super) fn says(alarm: &Value, words: &str) {
    assert!(alarm["message"].as_str().unwrap().contains(words), "{alarm} should say {words}");
}

pub(super) async fn alarms(project: &Project) -> Vec<Value> {
    project.run("alarms --all").await.exits(0).json().as_array().unwrap().clone()
}

pub(super) async fn watched_fleet(
    judge: ScriptedJudge,
    config: &str,
    hook: &Receiver,
    workers: usize,
) -> Fleet {
    let mut fleet = Fleet::new(judge, &(config.to_owned() + &hook.sink("webhook"))).await;
    fleet.project.write("rubrics/exact.yaml", EXACT);
    fleet.project.write("rubrics/polite.yaml", format!("{RUBRIC}role: guardrail"));
    fleet.add_workers(workers).await;
    fleet
}

/// Sends the jobs, and waits until the watch has read their results.
pub(super) async fn score(fleet: &mut Fleet, jobs: Vec<String>) {
    let stored = "SELECT COUNT(*) FROM results";
    let total = fleet.database.number(stored).await + jobs.len() as i64;
    fleet.send(jobs).await;
    eventually("results", async || fleet.database.number(stored).await >= total).await;
    watch_catches_up(fleet).await;
}

/// Waits until the watch has read every result, and holds none back for its turn.
pub(super) async fn watch_catches_up(fleet: &Fleet) {
    let behind = "SELECT (SELECT MAX(seq) FROM results) - COALESCE(MAX((state::json #>> '{reading,done}')::bigint), 0)
                  + COUNT(*) FILTER (WHERE state LIKE '%waits_until%')
                  FROM watches WHERE name = 'traffic'";
    eventually("the watch", async || fleet.database.number(behind).await == 0).await;
}

pub(super) fn roomy() -> String {
    format!("JUDGE{}", budget(100.0))
}

#[tokio::test]
async fn twenty_thousand_steady_scores_raise_none_and_a_fall_raises_one_within_300() {
    let hook = Receiver::taking_all().await;
    let config = roomy() + "[alarms]\npublic_url = 'https://juror.example.com/'";
    let mut fleet = watched_fleet(ScriptedJudge::approving().await, &config, &hook, 2).await;
    let mut random = fastrand::Rng::with_seed(1);
    let steady =
        (0..20_000).flat_map(|n| exact(n..n + 1, if random.f64() < 0.01 { 1 } else { usize::MAX }));
    score(&mut fleet, steady.collect()).await;
    assert_eq!(alarms(&fleet.project).await, [] as [Value; 0]);

    score(&mut fleet, exact(20_000..20_300, 10)).await;
    let alarm = hook.data(1).await.remove(0);
    assert_eq!((&alarm["kind"], &alarm["rubric"]), (&json!("score_drop"), &json!("exact")));
    for words in
        ["The mean of exact@1 has fallen by 0.", "from 0.9", " since 20", "tag:tenant=t4 got worse"]
    {
        says(&alarm, words);
    }
    let link = alarm["evidence"]["samples"][0]["url"].as_str().unwrap();
    says(&alarm, link);
    let page = link.strip_prefix("https://juror.example.com").unwrap();
    assert!(fleet.workers[0].get(page).await.1.contains("t4"));
    for worker in &fleet.workers {
        assert_eq!(worker.metric(r#"juror_alarm{kind="score_drop",subject="exact@1"}"#).await, 1.0);
    }
    let page = async |header| fleet.workers[0].send("/", &[header], None).await.1;
    let trusted = page(("host", "localhost")).await;
    let open = page(("origin", "http://example.org")).await;
    assert!(trusted.contains("tenant=t4") && open.contains("has fallen") && !open.contains("t4"));

    // It is not raised again by more of the same, nor by workers that start anew.
    for worker in fleet.workers.drain(..) {
        worker.stop().await;
    }
    fleet.add_workers(2).await;
    score(&mut fleet, exact(21_000..22_000, 10)).await;
    fleet.project.run("forget --tag tenant=t4").await.exits(0);
    assert!(!json!(alarms(&fleet.project).await).to_string().contains("t4"));
    score(&mut fleet, exact(22_000..23_000, 100)).await;
    let told = hook.data(2).await;
    assert_eq!(states(&told), ["score_drop firing", "score_drop resolved"]);
    assert_eq!((&told[1]["id"], alarms(&fleet.project).await.len()), (&alarm["id"], 1));
}

#[tokio::test]
async fn a_session_weighs_little_and_a_new_version_or_an_accepted_level_starts_a_new_reference() {
    let hook = Receiver::taking_all().await;
    let mut fleet = watched_fleet(ScriptedJudge::approving().await, &roomy(), &hook, 1).await;
    score(&mut fleet, exact(0..400, 100)).await;
    let of_one_session = |job: String| job.replacen('{', r#"{"session": "angry","#, 1);
    score(&mut fleet, exact(400..500, 1).into_iter().map(of_one_session).collect()).await;
    assert_eq!(alarms(&fleet.project).await.len(), 0);

    score(&mut fleet, exact(500..600, 2)).await;
    hook.data(1).await;
    fleet.project.run("alarms accept missing").await.exits(2);
    fleet.project.run("alarms accept exact --reason meant").await.exits(0);
    says(&hook.data(2).await[1], "accepted the new level");
    score(&mut fleet, exact(600..1000, 2)).await;
    assert!(fleet.project.run("audit").await.stdout.contains("alarms accept exact"));

    fleet.project.write(
        "next.yaml",
        "name: exact\nrole: goal\ncategory: binary\nprompt: 'Right? {{ output }}'",
    );
    fleet.project.run("rubric publish next.yaml").await.exits(0);
    fleet.project.run("rollout promote exact@2 --force").await.exits(0);
    let subjects = async || {
        column(fleet.project.run("status").await.json()["watched"].as_array().unwrap(), "/subject")
    };
    eventually("the old reference to go", async || subjects().await == json!([])).await;
    assert_eq!(alarms(&fleet.project).await.len(), 1);
}

/// Jobs from 1000 on are rude one time in three. A harsh judge fails every third job before those too.
async fn drifting() -> (Fleet, Receiver, Arc<AtomicBool>) {
    let (is_harsh, hook) = (Arc::new(AtomicBool::new(false)), Receiver::taking_all().await);
    let harsh = is_harsh.clone();
    let judge = ScriptedJudge::start(move |call| {
        let fails = call.job() % 3 == 0 && (call.job() >= 1000 || harsh.load(SeqCst));
        call.verdict(u8::from(!fails)).edit(|body| body["model"] = json!("scripted-0501"))
    });
    let config = roomy() + "[alarms]\ndrift_samples = 60";
    let mut fleet = watched_fleet(judge.await, &config, &hook, 1).await;
    score(&mut fleet, jobs(0..300)).await;
    fleet.workers[0].logged_after("checked the judge of polite@1").await;
    (fleet, hook, is_harsh)
}

#[tokio::test]
async fn a_judge_that_turns_harsher_raises_judge_drift_on_its_schedule_and_under_the_budget() {
    let (mut fleet, hook, is_harsh) = drifting().await;
    assert_eq!(fleet.answered(300).await[0]["reply_models"], json!(["scripted-0501"]));
    is_harsh.store(true, SeqCst);
    fleet.database.advance(Duration::from_secs(25 * 3600)).await;
    let alarm = hook.data(1).await.remove(0);
    says(&alarm, "Of 60 unchanged samples it scores");
    says(&alarm, "lower and 0 higher");
    is_harsh.store(false, SeqCst);
    fleet.database.advance(Duration::from_secs(25 * 3600)).await;
    assert_eq!(states(&hook.data(2).await), ["judge_drift firing", "judge_drift resolved"]);
    let ending = fleet.finish().await;
    assert_eq!((ending.results.len(), fleet.judge.calls(), ending.excess_nanos), (300, 480, 0));
}

#[tokio::test]
async fn worse_traffic_raises_only_score_drop() {
    let (mut fleet, hook, _) = drifting().await;
    score(&mut fleet, jobs(1000..1100)).await;
    // The fall has the judge checked at once.
    fleet.judge.received(300 + 60 + 100 + 60).await;
    let checked = "SELECT COUNT(*) FROM watches WHERE name LIKE 'drift%'
                   AND due_at > EXTRACT(EPOCH FROM clock_timestamp() + '2 hours') * 1000";
    eventually("the check", async || fleet.database.number(checked).await == 1).await;
    assert_eq!(states(&hook.data(1).await), ["score_drop firing"]);
    assert_eq!(alarms(&fleet.project).await.len(), 1);
}

#[tokio::test]
async fn a_budget_is_told_of_when_it_is_on_course_to_run_out_and_when_it_has() {
    let hook = Receiver::taking_all().await;
    let config = "JUDGE[[budgets]]\nname = 'monthly'\nper = 'month'\nusd = 0.01\n\
                  [[budgets]]\nname = 'customer'\nper = 'total'\neach = 'tag:tenant'\nusd = 1\n\
                  overrides = { acme = 0 }";
    let mut fleet = watched_fleet(ScriptedJudge::approving().await, config, &hook, 0).await;
    fleet.database.set_clock("2099-01-05T00:00:00Z").await;
    fleet.add_workers(1).await;
    score(&mut fleet, jobs(0..40)).await;
    says(&hook.data(1).await[0], "% spent. At this rate it runs out at 2099-01-0");
    score(&mut fleet, jobs(40..80)).await;
    says(&hook.data(2).await[1], "is exhausted");
    fleet.workers[0].logged_after("the budget `monthly` is exhausted").await;
    fleet.project.run("budget set monthly 100").await.exits(0);
    assert_eq!(states(&hook.data(4).await)[2..], ["budget resolved"; 2]);

    score(&mut fleet, vec![jobs(80..81)[0].replacen('{', r#"{"tags": {"tenant": "acme"},"#, 1)])
        .await;
    let alarm = &hook.data(5).await[4];
    says(alarm, "exhausted for 1 value of `tenant`");
    says(alarm, "acme");
    assert!(!fleet.workers[0].get("/metrics").await.1.contains("acme"));
}

#[tokio::test]
async fn failing_tells_of_an_outage_of_jobs_without_scores_and_of_a_rule_that_is_quiet() {
    let (is_down, hook) = (Arc::new(AtomicBool::new(true)), Receiver::taking_all().await);
    let down = is_down.clone();
    let judge = ScriptedJudge::start(move |call| match down.load(SeqCst) {
        true => Reply::error(401, json!({"message": "Incorrect API key"})),
        false => call.verdict(1),
    });
    let config = roomy() + "[[rules]]\nname = 'checks'\nrubrics = ['exact']";
    let mut fleet = watched_fleet(judge.await, &config, &hook, 1).await;
    fleet.send(jobs(0..1)).await;
    says(&hook.data(1).await[0], "The judge `default` gives no verdicts: HTTP 401");
    is_down.store(false, SeqCst);
    fleet.answered(1).await;
    hook.data(2).await;

    let lacking = |job: String| job.replace("expected", "other");
    score(&mut fleet, exact(0..20, 100).into_iter().map(lacking).collect()).await;
    says(&hook.data(3).await[2], "for `exact` ended without a score, most as `invalid_job`");
    score(&mut fleet, exact(20..220, 100)).await;
    hook.data(4).await;

    let rules = "SELECT COUNT(*) FROM rule_traffic";
    eventually("the rule to be quiet", async || {
        fleet.database.advance(Duration::from_secs(3700)).await;
        fleet.database.number(rules).await == 1 && alarms(&fleet.project).await.len() == 3
    })
    .await;
    says(&hook.data(5).await[4], "The rule `checks` has matched no traffic since");
    score(&mut fleet, exact(220..221, 100)).await;
    assert_eq!(states(&hook.data(6).await), ["failing firing", "failing resolved"].repeat(3));
}
