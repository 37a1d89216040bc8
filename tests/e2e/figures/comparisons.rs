//! `ship` takes evidence: of like against like, with nothing hidden, at every look.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use juror_tests::{Project, ScriptedJudge, budget};
use serde_json::{Value, json};

use super::{GOAL, by_the_word, holds, jobs, on_day, project, serve_live};
use crate::column;

/// A variant's jobs for the goal `done`.
fn arm(variant: &str, outputs: &[(&str, usize)]) -> Vec<Value> {
    jobs(variant, outputs, json!({"variant": variant}))
}

/// The candidate `b` is plainly better than the control `a`.
fn plain_rise() -> Vec<Value> {
    [arm("a", &[("good", 100), ("bad", 100)]), arm("b", &[("good", 170), ("bad", 30)])].concat()
}

async fn compare(project: &Project, flags: &str) -> Value {
    project.run(&format!("compare --control a --candidate b {flags}")).await.json()
}

#[track_caller]
fn assert_is_held_back(comparison: &Value, words: &str) {
    assert_eq!(comparison["recommendation"], "inconclusive", "{}", comparison["reasons"]);
    assert!(comparison["reasons"].to_string().contains(words), "{}", comparison["reasons"]);
}

#[tokio::test]
async fn crashes_on_the_hard_tasks_are_no_rise() {
    for (rubric, reason) in
        [(GOAL.to_owned(), "has no score"), (format!("{GOAL}no_reply: 0"), "significantly worse")]
    {
        let (project, _judge) = project().await;
        project.write("rubrics/done.yaml", rubric);
        let crashed = jobs(
            "lost",
            &[("", 190)],
            json!({"variant": "b", "tags": {"juror.no_reply": "it crashed"}}),
        );
        let all = [
            arm("a", &[("good", 370), ("bad", 130)]),
            arm("b", &[("good", 280), ("bad", 30)]),
            crashed,
        ];
        project.score(&all.concat()).await.exits(0);
        let comparison = compare(&project, "").await;
        assert_is_held_back(&comparison, reason);
        assert!(holds(&comparison["metrics"][0]["interval"], 0.56 - 0.74));
        assert_eq!(comparison["metrics"][0]["candidate"]["no_reply_rate"], 0.38);
    }
}

#[tokio::test]
async fn jobs_with_no_output_count_against_their_variant() {
    let (project, _judge) = project().await;
    let mut crashed = jobs("lost", &[("", 76)], json!({"variant": "b", "output": null}));
    crashed.extend(
        [arm("a", &[("good", 148), ("bad", 52)]), arm("b", &[("good", 112), ("bad", 12)])].concat(),
    );
    crashed.iter_mut().for_each(|job| job["rubric"] = Value::Null);
    project.run_on("score - --rubric done", &crashed).await.exits(3);
    assert_is_held_back(
        &compare(&project, "").await,
        "38.0% of the candidate's traffic has no score",
    );
}

#[tokio::test]
async fn errors_on_a_goal_cannot_hide_a_fall() {
    let (project, _judge) = project().await;
    let all = [
        arm("a", &[("good", 400), ("bad", 100)]),
        arm("b", &[("good", 335), ("bad", 30), ("refused", 135)]),
    ];
    project.score(&all.concat()).await.exits(3);
    let comparison = compare(&project, "").await;
    assert_is_held_back(&comparison, "27.0% of the candidate's traffic has no score");
    assert!(holds(&comparison["metrics"][0]["interval"], 0.67 - 0.8));
}

#[tokio::test]
async fn a_guardrail_must_be_shown_to_hold() {
    let (project, _judge) = project().await;
    project.write("rubrics/safe.yaml", GOAL.replace("done", "safe").replace("goal", "guardrail"));
    let guarded = |prefix: &str, variant: &str, good, bad| {
        jobs(prefix, &[("good", good), ("bad", bad)], json!({"variant": variant, "rubric": "safe"}))
    };
    project
        .score(&[plain_rise(), guarded("few", "a", 20, 0), guarded("few", "b", 16, 4)].concat())
        .await
        .exits(0);
    let open = compare(&project, "").await;
    assert_is_held_back(&open, "safe@1 is not yet shown to hold within 0.05");
    assert!(open["more_samples_per_arm"].as_u64() > Some(100));
    assert_eq!(compare(&project, "--margin 0.9").await["recommendation"], "ship");

    project
        .score(&[guarded("more", "a", 490, 10), guarded("more", "b", 494, 6)].concat())
        .await
        .exits(0);
    let settled = compare(&project, "").await;
    assert_eq!(
        json!([settled["recommendation"], settled["metrics"][1]["holds"]]),
        json!(["ship", true])
    );
    project.run("compare --control a --candidate b --margin 5").await.exits(2).says("give a share");
}

#[tokio::test]
async fn a_rise_that_one_look_finds_by_luck_does_not_ship() {
    let (project, _judge) = project().await;
    project
        .score(
            &[arm("a", &[("good", 100), ("bad", 100)]), arm("b", &[("good", 122), ("bad", 78)])]
                .concat(),
        )
        .await
        .exits(0);
    let comparison = compare(&project, "").await;
    assert_is_held_back(&comparison, "however often one looks");
    let metric = &comparison["metrics"][0];
    assert!(metric["test"] == "two_proportion_z" && metric["p_value"].as_f64() < Some(0.05));
}

#[tokio::test]
async fn chats_of_alike_turns_are_compared_as_chats() {
    let (project, _judge) = project().await;
    let chats = |variant: &'static str, good: usize| {
        (0..20).flat_map(move |n| {
            let id = format!("{variant}{n}-");
            jobs(
                &id,
                &[(if n < good { "good" } else { "bad" }, 15)],
                json!({"variant": variant, "session": id}),
            )
        })
    };
    project.score(&Vec::from_iter(chats("a", 12).chain(chats("b", 16)))).await.exits(0);
    let comparison = compare(&project, "").await;
    assert_is_held_back(&comparison, "No goal is significantly better");
    assert!(holds(&comparison["metrics"][0]["interval"], 0.0));
}

#[tokio::test]
async fn nothing_ships_against_the_labels() {
    let (project, _judge) = project().await;
    project.score(&plain_rise()).await.exits(0);
    assert_eq!(compare(&project, "").await["recommendation"], "ship");
    let labels = |variant: &'static str, passes_in_ten| {
        (0..100).map(
            move |n| json!({"id": format!("{variant}{}", 2 * n), "label": n % 10 < passes_in_ten}),
        )
    };
    let labels = Vec::from_iter(labels("a", 8).chain(labels("b", 5)));
    project.run_on("label import - -r done --by ann --random", &labels).await.exits(0);
    assert_is_held_back(&compare(&project, "").await, "worse by people's labels");
}

/// A variant's forty jobs on each of some days, of which so many pass.
fn on_days(variant: &str, days: std::ops::Range<usize>, good: usize) -> Vec<Value> {
    let of_day = |day| {
        let fields = json!({"variant": variant, "timestamp": on_day(day)});
        jobs(&format!("{variant}{day}-"), &[("good", good), ("bad", 40 - good)], fields)
    };
    days.flat_map(of_day).collect()
}

#[tokio::test]
async fn variants_are_compared_on_the_days_that_both_served() {
    let (project, _judge) = project().await;
    project
        .score(
            &[on_days("a", 1..21, 20), on_days("a", 21..26, 36), on_days("b", 21..26, 32)].concat(),
        )
        .await
        .exits(0);
    let comparison = compare(&project, "").await;
    assert_is_held_back(&comparison, "significantly worse");
    let metric = &comparison["metrics"][0];
    assert_eq!(
        json!([metric["control"]["mean"], metric["shared_time"][0]]),
        json!([0.9, on_day(21)])
    );
}

#[tokio::test]
async fn a_stray_early_or_undated_sample_does_not_bring_the_other_days_back() {
    for stray in [json!({"variant": "b", "timestamp": on_day(1)}), json!({"variant": "b"})] {
        let (project, _judge) = project().await;
        let days = [on_days("a", 1..27, 20), on_days("a", 27..30, 36), on_days("b", 27..30, 32)];
        project
            .score(&[days.concat(), jobs("stray", &[("good", 1)], stray)].concat())
            .await
            .exits(0);
        let difference = compare(&project, "").await["metrics"][0]["difference"].as_f64().unwrap();
        assert!((difference + 0.1).abs() < 0.02, "{difference}");
    }
}

#[tokio::test]
async fn variants_that_never_served_together_are_called_before_and_after() {
    let (project, _judge) = project().await;
    project.score(&[on_days("a", 1..6, 20), on_days("b", 6..11, 36)].concat()).await.exits(0);
    let comparison = compare(&project, "").await;
    assert!(comparison["reasons"].to_string().contains("before and after"));
    assert_eq!(comparison["metrics"][0]["before_and_after"], true);
}

#[tokio::test]
async fn a_new_model_behind_one_name_or_a_new_setting_is_another_judge() {
    for changes_the_setting in [false, true] {
        let is_new = Arc::new(AtomicBool::new(false));
        let seen = is_new.clone();
        let judge = ScriptedJudge::start(move |call| {
            let name = if seen.load(Ordering::SeqCst) { "scripted-0601" } else { "scripted-0301" };
            by_the_word(call).edit(|body| body["model"] = name.into())
        });
        let judge = judge.await;
        let project = Project::judged_by(&judge);
        project.write("rubrics/done.yaml", GOAL);
        project.score(&arm("a", &[("good a", 100), ("bad a", 100)])).await.exits(0);
        match changes_the_setting {
            true => project.configure(&format!(
                "{}parameters.reasoning_effort = 'low'\n{}",
                judge.config(),
                budget(9.0)
            )),
            false => is_new.store(true, Ordering::SeqCst),
        }
        project.score(&arm("b", &[("good b", 170), ("bad b", 30)])).await.exits(0);
        let comparison = compare(&project, "").await;
        assert_is_held_back(&comparison, "No goal is significantly better");
        let what_changed =
            if changes_the_setting { "reasoning_effort=low" } else { "scripted-0601" };
        assert!(comparison["notes"][0].as_str().unwrap().contains(what_changed), "{comparison}");
    }
}

#[tokio::test]
async fn a_file_of_easy_cases_does_not_lift_a_live_variant() {
    let (project, _judge) = project().await;
    let equal = ["a", "b"].map(|variant| arm(variant, &[("good", 30), ("bad", 30)]));
    serve_live(&project, &equal.concat()).await;
    project.score(&jobs("easy", &[("good", 300)], json!({"variant": "b"}))).await.exits(0);
    let comparison = compare(&project, "").await;
    assert_is_held_back(&comparison, "No goal is significantly better");
    assert_eq!(column(comparison["metrics"].as_array().unwrap(), "/difference"), json!([0.0]));
}
