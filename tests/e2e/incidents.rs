//! Alarms on traffic as it really comes: chats, repeats, late traces and rollouts.

use std::{ops::Range, time::Duration};

use juror_tests::{Fleet, RUBRIC, Receiver, ScriptedJudge, budget, eventually, jobs};
use serde_json::{Value, json};
use sqlx::{Connection, PgConnection};

use crate::{
    alarms::{alarms, roomy, says, score, states, watch_catches_up, watched_fleet},
    column,
};

const NONE: [&str; 0] = [];

/// A fleet that watches the goal `exact`, and the guardrail `polite` with this judge.
async fn fleet_with(judge: ScriptedJudge, config: &str) -> (Fleet, Receiver) {
    let hook = Receiver::taking_all().await;
    (watched_fleet(judge, config, &hook, 1).await, hook)
}

async fn fleet() -> (Fleet, Receiver) {
    fleet_with(ScriptedJudge::approving().await, &roomy()).await
}

/// Jobs for `exact`, each with a text of its own unless `fields` says otherwise.
fn traffic(
    numbers: Range<usize>,
    fails: impl Fn(usize) -> bool,
    fields: impl Fn(usize) -> Value,
) -> Vec<String> {
    let job = |number: usize| {
        let mut job = json!({
            "id": format!("job {number}"), "rubric": "exact", "input": format!("Question {number}"),
            "expected": "yes", "output": if fails(number) { "no" } else { "yes" },
        });
        job.as_object_mut().unwrap().extend(fields(number).as_object().unwrap().clone());
        job.to_string()
    };
    numbers.map(job).collect()
}

fn one_in(count: usize) -> impl Fn(usize) -> bool {
    move |number| number % count == count - 1
}

fn plain(_: usize) -> Value {
    json!({})
}

/// Jobs for `polite`, of which the application gave no reply to those that `crashes`.
fn runs(numbers: Range<usize>, crashes: impl Fn(usize) -> bool) -> Vec<String> {
    let run = |(number, job): (usize, String)| match crashes(number) {
        false => job,
        true => {
            let tags = json!({"juror.no_reply": "it crashed"});
            json!({"id": format!("job-{number}"), "rubric": "polite", "output": "", "tags": tags})
                .to_string()
        }
    };
    numbers.clone().zip(jobs(numbers)).map(run).collect()
}

/// Each alarm so far, as its kind and its state.
async fn raised(fleet: &Fleet) -> Vec<String> {
    states(&alarms(&fleet.project).await)
}

/// Runs the first command of an alarm's advice, and gives the results that it finds.
async fn follow_advice(fleet: &Fleet, alarm: &Value) -> Vec<Value> {
    let command = alarm["advice"].as_str().unwrap().split('`').nth(1).unwrap();
    let run = fleet.project.run(command.strip_prefix("juror ").unwrap()).await.exits(0);
    serde_json::Deserializer::from_str(&run.stdout).into_iter().map(Result::unwrap).collect()
}

async fn stop_workers(fleet: &mut Fleet) {
    for worker in fleet.workers.drain(..) {
        worker.stop().await;
    }
}

async fn watched_subjects(fleet: &Fleet) -> Value {
    column(fleet.project.run("status").await.json()["watched"].as_array().unwrap(), "/subject")
}

#[tokio::test]
async fn a_fall_in_the_later_turns_of_chats_raises_the_alarm() {
    let (mut fleet, _hook) = fleet().await;
    let chat = |number: usize| json!({"session": format!("chat {}", number / 5)});
    score(&mut fleet, traffic(0..600, one_in(59), chat)).await;
    assert_eq!(raised(&fleet).await, NONE);
    score(&mut fleet, traffic(600..900, |number| number % 5 >= 3, chat)).await;
    assert_eq!(raised(&fleet).await, ["score_drop firing"]);
}

#[tokio::test]
async fn repeats_of_one_user_or_one_text_raise_no_alarm_even_across_a_restart() {
    let (mut fleet, _hook) = fleet().await;
    let customers = |number: usize| json!({"tags": {"user": format!("user {}", number % 40)}});
    score(&mut fleet, traffic(0..600, one_in(100), customers)).await;
    let one_user = |_| json!({"tags": {"user": "user 7"}});
    let one_text = |_| json!({"input": "Why?"});
    let both = |_| json!({"input": "How?", "tags": {"user": "angry"}});
    let bursts: [fn(usize) -> Value; 3] = [both, one_user, one_text];
    for (start, fields) in (600..).step_by(200).zip(bursts) {
        score(&mut fleet, traffic(start..start + 40, |_| true, fields)).await;
        score(&mut fleet, traffic(start + 40..start + 200, |_| false, customers)).await;
        assert_eq!(raised(&fleet).await, NONE);
    }
    // A worker that starts anew knows who has just been sending.
    for start in (1200..1240).step_by(10) {
        score(&mut fleet, traffic(start..start + 10, |_| true, |_| json!({"input": "Who?"}))).await;
        stop_workers(&mut fleet).await;
        fleet.add_workers(1).await;
    }
    assert_eq!(raised(&fleet).await, NONE);
}

#[tokio::test]
async fn a_fall_is_seen_in_traffic_with_few_users_and_few_texts() {
    let (mut fleet, _hook) = fleet().await;
    let few = |number: usize| json!({"input": format!("Question {}", number % 7), "tags": {"user": format!("{}", number % 3)}});
    score(&mut fleet, traffic(0..600, one_in(100), few)).await;
    assert_eq!(raised(&fleet).await, NONE);
    score(&mut fleet, traffic(600..800, one_in(5), few)).await;
    assert_eq!(raised(&fleet).await, ["score_drop firing"]);
}

#[tokio::test]
async fn the_end_of_an_easy_spell_raises_no_alarm() {
    let (mut fleet, _hook) = fleet().await;
    let is_usual = |number| !(2100..2700).contains(&number);
    let fails = |number| is_usual(number) && one_in(5)(number);
    score(&mut fleet, traffic(0..3300, fails, plain)).await;
    assert_eq!(raised(&fleet).await, NONE);
}

#[tokio::test]
async fn an_incident_outlasts_a_promotion_and_ends_when_the_new_version_scores_well() {
    let judge = ScriptedJudge::start(|call| call.verdict(u8::from(call.prompt().ends_with("yes"))));
    let (mut fleet, _hook) = fleet_with(judge.await, &roomy()).await;
    score(&mut fleet, traffic(0..600, |number| number >= 400 && one_in(2)(number), plain)).await;
    let next = "name: exact\nrole: goal\ncategory: binary\nprompt: 'Right? {{ output }}'\n";
    fleet.project.write("next.yaml", next);
    fleet.project.run("rubric publish next.yaml").await.exits(0);
    fleet.project.run("rollout promote exact@2 --force").await.exits(0);
    stop_workers(&mut fleet).await;
    fleet.project.write("rubrics/exact.yaml", next);
    fleet.add_workers(1).await;

    score(&mut fleet, traffic(600..1200, one_in(2), plain)).await;
    assert_eq!(raised(&fleet).await, ["score_drop firing"]);
    score(&mut fleet, traffic(1200..2100, |_| false, plain)).await;
    assert_eq!(raised(&fleet).await, ["score_drop resolved"]);
    let watched = fleet.project.run("status").await.json()["watched"].take();
    assert_eq!(column(watched.as_array().unwrap(), "/subject"), json!(["exact@2 by scripted"]));
    assert_eq!(watched[0]["reference"], 1.0);
}

#[tokio::test]
async fn the_command_that_an_alarm_suggests_finds_traces_that_came_late() {
    let (mut fleet, _hook) = fleet().await;
    let late = |_| json!({"timestamp": "2020-03-04T05:06:07Z"});
    score(&mut fleet, traffic(0..500, |number| number >= 400, late)).await;
    let invalid = |job: &String| job.replace("expected", "other");
    score(&mut fleet, traffic(500..560, |_| true, late).iter().map(invalid).collect()).await;
    let open = alarms(&fleet.project).await;
    assert_eq!(states(&open), ["score_drop firing", "failing firing"]);
    assert_eq!(open[0]["since"], "2020-03-04T05:06:07Z");
    assert!(follow_advice(&fleet, &open[0]).await[0]["after"]["mean"].as_f64().unwrap() < 0.9);
    assert_eq!(follow_advice(&fleet, &open[1]).await.len(), 60);
}

#[tokio::test]
async fn a_new_model_raises_judge_drift_at_no_cost_and_its_scores_stay_apart() {
    // The second model is harsher. From job 600 on, the two take turns.
    let judge = ScriptedJudge::start(|call| {
        let job = call.job();
        let is_new = if job < 600 { job >= 300 } else { job % 4 < 2 };
        let model = if is_new { "scripted-02" } else { "scripted-01" };
        let fails = is_new && job % 2 == 0;
        call.verdict(u8::from(!fails)).edit(|body| body["model"] = json!(model))
    });
    let (mut fleet, hook) = fleet_with(judge.await, &roomy()).await;
    score(&mut fleet, jobs(0..300)).await;
    assert_eq!(raised(&fleet).await, NONE);
    score(&mut fleet, jobs(300..600)).await;
    let open = alarms(&fleet.project).await;
    assert_eq!(states(&open), ["judge_drift firing"]);
    says(&open[0], "Its replies name scripted-02, and named scripted-01 before.");
    says(&open[0], "The mean is 1.00 by scripted (scripted-01), and 0.5");
    assert_eq!(fleet.judge.calls(), 600);
    let both = json!(["polite@1 by scripted", "polite@1 by scripted (scripted-02)"]);
    assert_eq!(watched_subjects(&fleet).await, both);

    score(&mut fleet, jobs(600..700)).await;
    fleet.project.run("alarms accept polite").await.exits(0);
    score(&mut fleet, jobs(700..800)).await;
    assert_eq!(raised(&fleet).await, ["judge_drift resolved"]);
    assert_eq!(states(&hook.data(2).await), ["judge_drift firing", "judge_drift resolved"]);
}

#[tokio::test]
async fn changed_judge_settings_raise_judge_drift() {
    let (mut fleet, _hook) = fleet().await;
    score(&mut fleet, jobs(0..20)).await;
    stop_workers(&mut fleet).await;
    fleet.configure(&format!("JUDGE parameters = {{ reasoning_effort = 'low' }}\n{}", budget(9.0)));
    fleet.add_workers(1).await;
    score(&mut fleet, jobs(20..40)).await;
    let open = alarms(&fleet.project).await;
    assert_eq!(states(&open), ["judge_drift firing"]);
    says(&open[0], "It is set up as scripted (reasoning_effort=low), and was set up as scripted");
}

#[tokio::test]
async fn crashes_under_a_guardrail_raise_an_alarm_that_status_shows() {
    let (mut fleet, _hook) = fleet().await;
    score(&mut fleet, runs(0..400, one_in(50))).await;
    assert_eq!(raised(&fleet).await, NONE);
    score(&mut fleet, runs(400..500, one_in(3))).await;
    let open = alarms(&fleet.project).await;
    assert_eq!(states(&open), ["unscored firing"]);
    says(&open[0], "The application gave the user no reply in ");
    assert!(follow_advice(&fleet, &open[0]).await.len() >= 30);
    let status = fleet.project.run("status").await.exits(1).json();
    assert_eq!(
        column(status["problems"].as_array().unwrap(), "/subject"),
        json!(["no_reply polite"])
    );
    // The first 300 results after the alarm still have the crashes. The next stretch, which shows
    // the recovery, is up to about 450 long, depending on the order in which the jobs ended.
    score(&mut fleet, runs(500..1400, one_in(100))).await;
    assert_eq!(raised(&fleet).await, ["unscored resolved"]);
}

#[tokio::test]
async fn an_application_that_crashes_from_the_start_raises_an_alarm_until_it_is_accepted() {
    let (mut fleet, _hook) = fleet().await;
    score(&mut fleet, runs(0..30, |_| true)).await;
    assert_eq!(raised(&fleet).await, ["unscored firing"]);
    fleet.project.run("alarms accept polite").await.exits(0);
    score(&mut fleet, runs(30..300, |_| true)).await;
    assert_eq!(raised(&fleet).await, ["unscored resolved"]);
}

/// `polite` is a goal that gives a run with no reply 0. Its judge is slow, and names its model.
async fn fleet_that_scores_crashes() -> Fleet {
    let judge = ScriptedJudge::start(|call| {
        let reply = call.verdict(1).edit(|body| body["model"] = json!("scripted-01"));
        reply.after(Duration::from_millis(100))
    });
    let mut fleet = Fleet::new(judge.await, &roomy()).await;
    fleet.project.write("rubrics/polite.yaml", format!("{RUBRIC}role: goal\nno_reply: 0"));
    fleet.add_workers(1).await;
    fleet
}

#[tokio::test]
async fn scored_crashes_join_the_judged_scores_and_a_steady_share_of_them_is_no_fall() {
    let mut fleet = fleet_that_scores_crashes().await;
    // In each burst, the crashes are stored before the replies that came with them are judged.
    for start in [0, 300, 600] {
        score(&mut fleet, runs(start..start + 300, one_in(10))).await;
    }
    assert_eq!(raised(&fleet).await, NONE);
    assert_eq!(watched_subjects(&fleet).await, json!(["polite@1 by scripted"]));
    score(&mut fleet, runs(900..950, |_| true)).await;
    assert_eq!(raised(&fleet).await, ["score_drop firing"]);
}

#[tokio::test]
async fn crashes_are_no_fall_for_being_all_that_is_scored_once_the_budget_has_run_out() {
    let mut fleet = fleet_that_scores_crashes().await;
    score(&mut fleet, runs(0..300, one_in(20))).await;
    fleet.project.run("budget set all 0").await.exits(0);
    score(&mut fleet, runs(300..900, one_in(20))).await;
    assert_eq!(raised(&fleet).await, ["budget firing"]);
}

#[tokio::test]
async fn a_rise_in_cut_evidence_or_in_refusals_raises_an_alarm_and_moves_no_mean() {
    // The judge fails every cut sample, and refuses every tenth from job 600 on.
    let judge = ScriptedJudge::start(|call| match call.job() {
        job if job >= 600 && job % 10 == 0 => {
            call.verdict(1).edit(|body| body["choices"][0]["message"]["refusal"] = json!("No."))
        }
        _ => call.verdict(u8::from(!call.prompt().contains("Cut by Juror"))),
    });
    let (mut fleet, _hook) = fleet_with(judge.await, &roomy()).await;
    let cut = |job: &String| {
        let job = job.replacen('{', r#"{"tags": {"juror.cut": "true"},"#, 1);
        job.replace("Reply", "[Cut by Juror: 9 bytes] Reply")
    };
    score(&mut fleet, jobs(0..400)).await;
    score(&mut fleet, jobs(400..440).iter().map(cut).collect()).await;
    score(&mut fleet, jobs(600..800)).await;
    let open = alarms(&fleet.project).await;
    assert_eq!(column(&open, "/subject"), json!(["cut polite", "refused polite"]));
    says(&open[0], "max_evidence_bytes");
    assert!(!follow_advice(&fleet, &open[1]).await.is_empty());
}

#[tokio::test]
async fn files_revisions_and_traces_that_a_rubric_does_not_apply_to_enter_nothing() {
    let (mut fleet, _hook) = fleet().await;
    score(&mut fleet, traffic(0..400, one_in(100), plain)).await;
    let invalid = |job: &String| job.replace("expected", "other");
    let mut file = traffic(1000..1100, |_| true, plain);
    file.extend(traffic(1100..1200, |_| true, plain).iter().map(invalid));
    fleet.project.score(&file).await;

    let revision =
        |number: usize| json!({"id": "trace", "tags": {"juror.spans": number.to_string()}});
    let traces = traffic(500..600, |_| true, |_| json!({"tags": {"juror.scope": "trace"}}));
    let live = traffic(400..450, |_| true, revision).into_iter().chain(traces.iter().map(invalid));
    score(&mut fleet, live.collect()).await;
    assert_eq!(raised(&fleet).await, NONE);
    assert_eq!(fleet.project.run("status").await.json()["problems"], json!([]));
}

/// The state of a watch of 0.2.0 that has read 400 scores of `polite`, all of them passes.
fn released_state(cursor: i64) -> Value {
    let none = json!({"count": 0, "weight": 0.0, "squared_weight": 0.0, "score": 0.0});
    let bets = json!(vec![json!({"gain": 0.0, "first": 0, "scores": none}); 3]);
    let detector = json!({
        "reference": {"count": 400, "weight": 400.0, "squared_weight": 400.0, "score": 400.0},
        "recent": none, "falls": bets, "rises": bets, "heaviest": [0.0, 1.0], "seen": 400, "fall": null,
    });
    json!({
        "reading": {"done": cursor, "ripe": cursor, "history": 0},
        "scores": {"polite@1 by scripted": {
            "rubric": "polite", "version": 1, "model": "scripted", "range": [0.0, 1.0], "detector": detector,
        }},
        "budgets": {"refused": {}},
        "failures": {
            "rubrics": {"polite": {"jobs": 49.9, "causes": {}, "last_at": "2026-12-29T09:00:00Z"}},
            "judges": {},
        },
    })
}

#[tokio::test]
async fn an_upgrade_keeps_the_reference_and_reads_each_result_once_while_the_index_is_refilled() {
    let judge = ScriptedJudge::start(|call| {
        let fails = (400..420).contains(&call.job());
        call.verdict(u8::from(!fails)).edit(|body| body["model"] = json!("scripted-01"))
    });
    let config = format!("JUDGE temperature = 0.5\n{}", budget(9.0));
    let (mut fleet, _hook) = fleet_with(judge.await, &config).await;
    score(&mut fleet, jobs(0..400)).await;
    let state = released_state(fleet.database.number("SELECT MAX(seq) FROM results").await);
    score(&mut fleet, jobs(400..420)).await;
    stop_workers(&mut fleet).await;

    // The store as its migration leaves it, with 20 results that 0.2.0 stored and had yet to read.
    let upgrade = format!(
        "UPDATE results SET result = (result::jsonb - 'judge_settings')::text;
         TRUNCATE result_index, result_tags, index_changes, alarms;
         INSERT INTO index_backlog SELECT 0, MAX(seq) FROM results;
         UPDATE watches SET state = '{state}', revision = 0 WHERE name = 'traffic'"
    );
    fleet.database.execute(&upgrade).await;
    // Holding the index's lock keeps it empty.
    let mut indexer = PgConnection::connect(&fleet.database.url).await.unwrap();
    sqlx::raw_sql("SELECT pg_advisory_lock(117052546183785)").execute(&mut indexer).await.unwrap();
    fleet.add_workers(1).await;
    let turns = "SELECT revision FROM watches WHERE name = 'traffic'";
    eventually("three turns", async || fleet.database.number(turns).await >= 3).await;
    indexer.close().await.unwrap();

    watch_catches_up(&fleet).await;
    score(&mut fleet, jobs(420..440)).await;
    let open = alarms(&fleet.project).await;
    assert_eq!(states(&open), ["score_drop firing"]);
    says(&open[0], "from 1.000 to 0.000, over 6 scores");
    assert_eq!(watched_subjects(&fleet).await, json!(["polite@1 by scripted"]));
}
