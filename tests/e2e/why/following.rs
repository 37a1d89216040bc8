//! A rubric that follows another's low scores, and `juror failures`.

use std::{collections::BTreeSet, time::Duration};

use juror_tests::{Call, Project, Reply, ScriptedJudge, Stored, budget, eventually, is_drawn};
use serde_json::{Value, json};

use super::{EXACT, FOLLOWER, hours_ago, incident, number, sorting, traffic};
use crate::{column, count};

fn with_rubrics(project: &Project) {
    project.write("rubrics/exact.yaml", EXACT);
    project.write("rubrics/exact_failures.yaml", FOLLOWER);
}

/// Every third job fails, each with an output of its own that ends in its kind.
fn jobs(numbers: std::ops::Range<usize>) -> Vec<String> {
    let job = |n: usize| {
        let output = if n.is_multiple_of(3) {
            format!("{n} {}", ["stale", "guessed"][n % 2])
        } else {
            "right".into()
        };
        json!({"id": format!("job-{n}"), "rubric": "exact", "expected": "right", "output": output})
            .to_string()
    };
    numbers.map(job).collect()
}

fn kind<'a>(failures: &'a Value, name: &str) -> &'a Value {
    failures["kinds"].as_array().unwrap().iter().find(|kind| kind["name"] == name).unwrap()
}

#[tokio::test]
async fn each_failure_is_paid_for_once_through_repeats_and_kills() {
    let judge = ScriptedJudge::start(|call| sorting(call).after(Duration::from_millis(5))).await;
    let config = format!("concurrency = 4\n{}{}", judge.config(), budget(10.0));
    for stored in Stored::on_both(&config).await {
        let (project, calls_before) = (&stored.project, judge.calls());
        with_rubrics(project);
        let mut worker = project.worker().await;
        let queues = project.queues().await;
        let kills = 3;
        for round in 0..kills {
            queues.publish(jobs(round * 90..(round + 1) * 90)).await;
            judge.received(calls_before + round * 30 + 10).await;
            worker.kill().await;
            worker = project.worker().await;
        }
        let sorted =
            "SELECT COUNT(*) FROM results WHERE rubric = 'exact_failures' AND status = 'scored'";
        eventually("every failure", async || stored.number(sorted).await == 90).await;
        queues.publish(jobs(0..270)).await;
        let is_empty = async || {
            queues.depth("jobs").await == 0 && worker.metric("juror_jobs_in_progress").await == 0.0
        };
        worker.reaches("juror_jobs_received_total", 360.0).await;
        eventually("the repeats", is_empty).await;
        worker.stop().await;

        let calls = &judge.log()[calls_before..];
        assert_eq!(BTreeSet::from_iter(calls.iter().map(Call::prompt)).len(), 90);
        // A call that was in flight at a kill has left its hold open.
        let in_flight = stored.number("SELECT COUNT(*) FROM holds").await as usize;
        assert!(calls.len() <= 90 + in_flight, "{} calls, {in_flight} in flight", calls.len());
        assert!(calls[0].prompt().starts_with("Sort 0 | Output"), "{}", calls[0].prompt());
        let results = project.run("results -r exact_failures").await.exits(0).results();
        assert_eq!((results.len(), count(&results, "/score", Value::Null)), (90, 90));
        let failures = project.run("failures exact").await.exits(0).json();
        assert_eq!(
            (&kind(&failures, "stale")["n"], &failures["unsorted"]),
            (&json!(45), &json!(0))
        );
    }
}

#[tokio::test]
async fn a_follower_keeps_its_leaders_weight_and_is_forgotten_with_it() {
    let judge = ScriptedJudge::start(sorting).await;
    let rules = "[[rules]]\nrubrics = ['exact']\nsample = 0.5\n";
    let stored = Stored::on_sqlite(&format!("{}{}{rules}", judge.config(), budget(1.0)));
    let project = &stored.project;
    with_rubrics(project);
    let (worker, queues) = (project.worker().await, project.queues().await);
    let drawn = Vec::from_iter((0..60).step_by(3).filter(|n| is_drawn(&format!("job-{n}"), 0.5)));
    let direct = json!({"id": "direct", "rubric": "exact_failures", "output": "stale", "reason": "", "score": 0});
    queues.publish(jobs(0..60).into_iter().chain([direct.to_string()])).await;
    let results = queues.results(61 + drawn.len()).await;
    let labelled = Vec::from_iter(results.iter().filter(|it| it["label"].is_string()).cloned());
    assert_eq!((count(&labelled, "/sample_rate", 0.5), judge.calls()), (drawn.len(), drawn.len()));
    assert_eq!(count(&results, "/cause/kind", "not_applicable"), 1);
    let series = r#"juror_label_weight_total{follows="exact",label="stale",lane="live",rubric="exact_failures",version="1"}"#;
    assert_eq!(worker.metric(series).await, 2.0 * count(&labelled, "/label", "stale") as f64);

    let id = format!("job-{}", drawn[1]);
    let explained = project.run(&format!("explain {id}")).await.exits(0).json();
    assert!(
        explained["results"][1]["prompt"].to_string().contains("Sort 0 | Output"),
        "{explained}"
    );
    let output = labelled
        .iter()
        .find(|it| it["job_id"] == *id)
        .map(|it| format!("{} {}", drawn[1], it["label"].as_str().unwrap()));
    let output = format!("\"{}\"", output.unwrap());
    assert!(stored.has_text(&output).await);
    project.run(&format!("forget {id}")).await.exits(0);
    assert!(!stored.has_text(&output).await);
}

#[tokio::test]
async fn shadow_scores_and_drafts_are_not_followed_and_a_dry_run_counts_the_follower() {
    let judge = ScriptedJudge::start(sorting).await;
    let project = Project::judged_by(&judge);
    with_rubrics(&project);
    let worst_case = project.run_on("score - --dry-run", &jobs(0..1)).await.exits(0).json();
    project.score(&jobs(0..1)).await.exits(0);
    assert!(
        juror_tests::nanos(&worst_case["worst_case_usd"]) >= judge.bill_nanos()
            && judge.calls() == 1
    );

    project.write("strict.yaml", EXACT.replace("[exact-match]", "[contains]\ncontains: never"));
    project.run_on("score - --rubric strict.yaml", &jobs(1..3)).await.exits(0);
    project.run("rollout shadow exact@2 --percent 100").await.exits(0);
    let (worker, queues) = (project.worker().await, project.queues().await);
    queues.publish(jobs(4..6)).await;
    eventually("the shadow scores", async || {
        project.run("results --lane shadow").await.lines().len() == 2
    })
    .await;
    worker.stop().await;
    project.run("backfill exact_failures@1 --max-usd 1").await.exits(0);
    assert_eq!(judge.calls(), 1);
}

#[tokio::test]
async fn shares_are_of_all_traffic_and_say_what_is_new_and_when_to_draft_again() {
    let judge = ScriptedJudge::start(sorting).await;
    let project = Project::judged_by(&judge);
    project.write("rubrics/exact.yaml", EXACT);
    let mut jobs = incident();
    jobs[0]["tags"]["juror.no_reply"] = "it crashed".into();
    project.score(&jobs[..900]).await.exits(0);
    project.run("failures exact").await.exits(2).says("`juror discover failures exact` drafts one");

    // Until the earlier failures are sorted too, the shares claim only the later traffic.
    with_rubrics(&project);
    project.score(&jobs[900..]).await.exits(0);
    let later = project.run("failures exact").await.exits(0).json();
    assert!(
        later["since"].is_string() && number(&kind(&later, "stale")["share"]) > 0.07,
        "{later}"
    );
    project.run("backfill exact_failures@1 --max-usd 1").await.exits(0);

    let failures = project.run("failures exact").await.exits(0).json();
    for (name, state) in [("stale", "new"), ("guessed", "growing")] {
        let (found, n) = (kind(&failures, name), count(&jobs, "/output", name));
        assert_eq!((&found["n"], &found["share"]), (&json!(n), &json!(n as f64 / 1400.0)));
        assert_eq!(found["state"], state);
        assert!(number(&found["interval"][0]) < number(&found["share"]));
        let example = jobs.iter().find(|job| job["id"] == found["examples"][0]).unwrap();
        assert_eq!(example["output"], name);
    }
    assert_eq!(
        (&kind(&failures, "other")["state"], &failures["draft_again"]),
        (&json!("steady"), &json!(false))
    );
    assert_eq!((&kind(&failures, "no_reply")["n"], &failures["since"]), (&json!(1), &Value::Null));

    let unheard_of = |n| json!({"id": format!("odd-{n}"), "rubric": "exact", "expected": "right", "output": format!("{n} rude")});
    project.score(&Vec::from_iter((0..60).map(unheard_of))).await.exits(0);
    assert_eq!(project.run("failures exact").await.exits(0).json()["draft_again"], true);
}

#[tokio::test]
async fn failures_that_the_follower_could_not_sort_widen_each_interval() {
    let refusing = |call: &Call| match call.prompt().ends_with("guessed") {
        true => Reply::error(400, json!({"message": "refused"})),
        false => sorting(call),
    };
    let project = Project::judged_by(&ScriptedJudge::start(refusing).await);
    with_rubrics(&project);
    let jobs = traffic("job", 400, hours_ago(1), true);
    project.score(&jobs).await.exits(0);
    let failures = project.run("failures exact").await.exits(0).json();
    let unsorted = count(&jobs, "/output", "guessed");
    assert_eq!(failures["unsorted"], unsorted);
    assert!(number(&kind(&failures, "guessed")["interval"][1]) > unsorted as f64 / 400.0);
}

#[tokio::test]
async fn a_candidate_followers_labels_move_no_share_and_a_leaders_new_scale_is_pointed_out() {
    let judge = ScriptedJudge::start(|call| match call.prompt().starts_with("Again") {
        true => call.says(r#"{"label": "other", "reason": "As scripted."}"#),
        false => sorting(call),
    });
    let project = Project::judged_by(&judge.await);
    with_rubrics(&project);
    project.write(
        "rubrics/exact_failures.yaml",
        FOLLOWER.replace("rubric: exact", "rubric: exact, max_score: 0"),
    );
    project.score(&jobs(0..90)).await.exits(0);
    let figures = async || {
        let by_kind =
            project.run("summary -r exact --by category:exact_failures").await.exits(0).json();
        (project.run("failures exact").await.exits(0).json()["kinds"].take(), by_kind)
    };
    let before = figures().await;
    project.write("next.yaml", FOLLOWER.replace("Sort", "Again"));
    project.run("rubric publish next.yaml").await.exits(0);
    project.run("backfill exact_failures@2 --max-usd 1").await.exits(0);
    assert_eq!(figures().await, before);
    assert_eq!(
        project.run("rollout status exact_failures@2").await.exits(0).json()["agreement"],
        0.0
    );

    project.write(
        "next.yaml",
        "name: exact\ncategory: ordinal\nscale: [1, 5]\nprompt: '{{ output }}'",
    );
    project.run("rubric publish next.yaml").await.exits(0);
    let notes = project.run("rollout status exact@2").await.exits(0).json()["notes"].to_string();
    assert!(notes.contains("`exact_failures` needs a new version"), "{notes}");
}

#[tokio::test]
async fn a_follower_that_cannot_run_is_refused_with_its_cause() {
    let judge = ScriptedJudge::start(sorting).await;
    let project = Project::judged_by(&judge);
    with_rubrics(&project);
    let other = FOLLOWER.replace("name: exact_failures", "name: more");
    for (text, cause) in [
        (other.replace("rubric: exact", "rubric: more"), "a rubric cannot follow itself"),
        (other.replace("rubric: exact", "rubric: exakt"), "there is no rubric `exakt`"),
        (other.replace("rubric: exact", "rubric: exact_failures"), "follows a rubric itself"),
        (other.replace("rubric: exact", "rubric: exact, max_score: 1"), "from 0 to under 1"),
        (
            other.replace("Anything else", "0"),
            "give each label a number as its score, or each a description",
        ),
        (other.clone() + "role: goal", "`role`"),
    ] {
        project.write("next.yaml", text);
        project.run("rubric check next.yaml").await.exits(1).says(cause);
        project.run("rubric publish next.yaml").await.exits(2).says(cause);
    }
    assert_eq!(judge.calls(), 0);

    let examples = "examples: [{job: {output: stale, reason: Old, score: 0}, label: stale}, {job: {output: x, reason: '', score: 0}, label: stale}]";
    project.write("next.yaml", other + examples);
    let tested = project.run("rubric test next.yaml").await.exits(1).json();
    assert_eq!(column(tested["examples"].as_array().unwrap(), "/status"), json!(["pass", "fail"]));
}

/// Each draw samples one tenant, whose failures are all of one kind, at a quarter of the others' rate.
#[tokio::test]
async fn intervals_hold_each_kinds_share_under_unequal_sampling() {
    const DRAWS: usize = 60;
    let judge = ScriptedJudge::start(sorting).await;
    let stored = Stored::on_sqlite(&(judge.config() + &budget(1.0)));
    let project = &stored.project;
    with_rubrics(project);
    let mut random = fastrand::Rng::with_seed(1);
    let mut jobs = Vec::new();
    for (draw, n) in (0..DRAWS).flat_map(|draw| (0..200).map(move |n| (draw, n))) {
        let (is_rare, luck) = (random.bool(), random.f64());
        let output = match is_rare {
            true if luck < 0.3 => "stale",
            false if luck < 0.2 => "guessed",
            _ => "right",
        };
        let tags = json!({"draw": draw, "tenant": if is_rare { "rare" } else { "usual" }});
        if !is_rare || random.f64() < 0.25 {
            jobs.push(json!({"id": format!("{draw}-{n}"), "rubric": "exact", "expected": "right", "output": output, "tags": tags}));
        }
    }
    project.score(&jobs).await.exits(0);
    let weigh = r#"UPDATE results SET result = replace(result, '"sample_rate":1.0', '"sample_rate":0.25') WHERE result LIKE '%"rare"%'"#;
    stored.execute(weigh).await;
    let mut held = 0;
    for draw in 0..DRAWS {
        let failures =
            project.run(&format!("failures exact --tag draw={draw}")).await.exits(0).json();
        for (name, share) in [("stale", 0.15), ("guessed", 0.1)] {
            let [low, high] = [0, 1].map(|end| number(&kind(&failures, name)["interval"][end]));
            held += usize::from((low..=high).contains(&share));
        }
    }
    println!("{held} of {} intervals hold", 2 * DRAWS);
    assert!(held as f64 >= 0.93 * 2.0 * DRAWS as f64, "{held}");
}
