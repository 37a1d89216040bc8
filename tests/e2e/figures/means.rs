//! What a mean covers, and what it keeps apart.

use juror_tests::{Database, Project, ScriptedJudge, Service, budget};
use serde_json::{Value, json};

use super::{GOAL, by_the_word, holds, jobs, project, serve_live, summary};
use crate::column;

#[tokio::test]
async fn a_run_with_no_reply_counts_and_calls_no_judge() {
    let (project, judge) = project().await;
    project.write("rubrics/scored.yaml", GOAL.replace("done", "scored") + "no_reply: 0\n");
    for rubric in ["done", "scored"] {
        let crashed = json!({"rubric": rubric, "tags": {"juror.no_reply": "it crashed"}});
        let all = [
            jobs("ok", &[("good", 60)], json!({"rubric": rubric})),
            jobs("lost", &[("", 40)], crashed),
        ];
        let results = project.score(&all.concat()).await.exits(0).results();
        assert_eq!(results[99]["cause"]["kind"], "no_reply");
    }
    assert_eq!(judge.calls(), 2);
    let rows = summary(&project, "").await;
    let figures = |row: &Value| {
        json!([row["mean"], row["unscored_share"], row["no_reply_rate"], row["errors"]])
    };
    assert_eq!(
        Vec::from_iter(rows.iter().map(figures)),
        [json!([1.0, 0.4, 0.4, 0]), json!([0.6, 0.0, 0.4, 0])]
    );
    assert!(rows.iter().all(|row| holds(&row["interval"], 0.6)));
    assert_eq!(project.run("retry --dry-run").await.exits(0).json()["samples"], 0);

    project.write("off.yaml", format!("{GOAL}no_reply: 2\n"));
    let checked = project.run("rubric check off.yaml").await.exits(1);
    assert!((checked.stdout + &checked.stderr).contains("`no_reply`: it must be 0 or 1"));
}

#[tokio::test]
async fn the_interval_allows_for_the_traffic_that_came_after_the_budget_ran_out() {
    let (project, judge) = project().await;
    let distinct = |prefix, outputs: &[(&str, usize)]| {
        let mut jobs = jobs(prefix, outputs, json!({}));
        for job in &mut jobs {
            job["output"] = format!("{} {}", job["output"].as_str().unwrap(), job["id"]).into();
        }
        jobs
    };
    project.configure(&format!("{}{}calls = 100\n", judge.config(), budget(9.0)));
    serve_live(&project, &distinct("early", &[("good", 90), ("bad", 10)])).await;
    serve_live(&project, &distinct("late", &[("good", 60), ("bad", 40)])).await;
    let [row] = &summary(&project, "").await[..] else { panic!("there is one row") };
    assert_eq!(json!([row["mean"], row["skipped"], row["unscored_share"]]), json!([0.9, 100, 0.5]));
    assert!(holds(&row["interval"], 0.75), "{row}");
    let overview = project.intake().await.get("/").await.1;
    assert!(overview.contains("50.0% not scored"), "{overview}");
}

#[tokio::test]
async fn a_failure_counts_in_the_row_of_the_scores_beside_it() {
    let named = |call: &juror_tests::Call| {
        by_the_word(call).edit(|body| body["model"] = "scripted-0301".into())
    };
    let judge = ScriptedJudge::start(named).await;
    let project = Project::judged_by(&judge);
    project.write("rubrics/done.yaml", GOAL.replace("}}'", "}} {{ input }}'"));
    let all = [
        jobs("whole", &[("good", 6), ("refused", 2)], json!({"input": "Why?"})),
        jobs("lacking", &[("good", 1)], json!({})),
        jobs("unreadable", &[("good", 1)], json!({"tags": "none"})),
    ];
    project.score(&all.concat()).await.exits(3);
    let [row] = &summary(&project, "").await[..] else { panic!("there is one row") };
    assert_eq!(json!([row["n"], row["errors"], row["unscored_share"]]), json!([6, 4, 0.4]));
}

#[tokio::test]
async fn a_score_on_cut_evidence_is_unscored_and_a_trace_without_the_evidence_is_in_no_figure() {
    let (project, _judge) = project().await;
    project.write(
        "rubrics/grounded.yaml",
        GOAL.replace("done", "grounded").replace("}}'", "}} {{ context }}'"),
    );
    for rubric in ["done", "grounded"] {
        let trace = |context: Value, tags: Value| json!({"rubric": rubric, "context": context, "tags": tags});
        let cut = json!(["Returns [Cut by Juror: 9000 bytes are omitted here] days."]);
        let all = [
            jobs(
                "whole",
                &[("good", 3)],
                trace(json!(["Returns"]), json!({"juror.scope": "trace"})),
            ),
            jobs(
                "cut",
                &[("bad", 1)],
                trace(cut, json!({"juror.scope": "trace", "juror.cut": "truncated"})),
            ),
            jobs("chat", &[("good", 4)], trace(Value::Null, json!({"juror.scope": "trace"}))),
        ];
        project.score(&all.concat()).await.exits(0);
    }
    let figures = |row: &Value| {
        json!([row["n"], row["mean"], row["cut"], row["unscored_share"], row["errors"]])
    };
    let rows = Vec::from_iter(summary(&project, "").await.iter().map(figures));
    assert_eq!(rows, [json!([8, 0.875, 0, 0.0, 0]), json!([3, 1.0, 1, 0.25, 0])]);
}

#[tokio::test]
async fn a_file_is_never_pooled_with_live_traffic_and_a_backfill_is_live_traffic() {
    let (project, _judge) = project().await;
    serve_live(&project, &jobs("live", &[("good", 49), ("bad", 1)], json!({}))).await;
    project.score(&jobs("hard", &[("good", 20), ("bad", 60)], json!({}))).await.exits(0);
    let rows = summary(&project, "").await;
    assert_eq!(
        json!([column(&rows, "/lane"), column(&rows, "/mean")]),
        json!([["live", "offline"], [0.98, 0.25]])
    );
    assert_eq!(column(&summary(&project, "--lane offline").await, "/n"), json!([80]));
    let intake = project.intake().await;
    assert_eq!(intake.json("/v1/summary?lane=live").await, json!([rows[0]]));
    let overview = intake.get("/").await.1;
    assert!(overview.contains("0.980") && !overview.contains("0.250"), "{overview}");

    project.write("next.yaml", GOAL.replace("Done?", "Finished?"));
    project.run("rubric publish next.yaml").await.exits(0);
    project.run("backfill done@2 --since 1d --max-usd 1").await.exits(0);
    let rows = summary(&project, "--rubric done@2").await;
    assert_eq!(
        json!([column(&rows, "/lane"), column(&rows, "/n")]),
        json!([["live", "offline"], [50, 80]])
    );
}

#[tokio::test]
async fn turns_of_one_chat_and_repeats_of_one_user_say_less_than_independent_samples() {
    let (project, _judge) = project().await;
    let mut widths = Vec::new();
    for variant in ["alone", "session", "user"] {
        let of_one = |n: usize| {
            let mut fields = json!({"variant": variant, "tags": {}});
            match variant {
                "session" => fields["session"] = n.into(),
                "user" => fields["tags"]["user"] = n.into(),
                _ => {}
            }
            jobs(
                &format!("{variant}{n}-"),
                &[(if n.is_multiple_of(4) { "bad" } else { "good" }, 9)],
                fields,
            )
        };
        project.score(&Vec::from_iter((0..40).flat_map(of_one))).await.exits(0);
    }
    for row in summary(&project, "").await {
        assert_eq!(json!([row["n"], row["mean"]]), json!([360, 0.75]));
        widths.push(row["interval"][1].as_f64().unwrap() - row["interval"][0].as_f64().unwrap());
    }
    // Nine equal scores say as much as one, so the interval is three times as wide.
    assert!(
        widths[1..].iter().all(|width| (2.8..3.3).contains(&(width / widths[0]))),
        "{widths:?}"
    );
}

#[tokio::test]
async fn redaction_that_is_turned_on_later_changes_no_samples_name() {
    let database = Database::plain(Service::postgres()).await;
    for store in [None, Some(&database.url)] {
        let (mut project, judge) = project().await;
        store.into_iter().for_each(|url| project.set_env("JUROR_STORE", url));
        let outputs =
            [("good for ann@example.com", 6), ("bad for ORD-7 of bob@example.com", 6), ("good", 8)];
        let samples = jobs("job", &outputs, json!({}));
        project.score(&samples).await.exits(0);
        let labels = samples
            .iter()
            .map(|job| json!({"id": job["id"], "label": job["output"] != outputs[1].0}));
        project
            .run_on("label import - -r done --by ann --random", &Vec::from_iter(labels))
            .await
            .exits(0);

        for (version, redact) in
            [(2, "builtin = ['email']"), (3, "builtin = ['email']\npatterns.order = 'ORD-7'")]
        {
            project.configure(&format!("{}{}[redact]\n{redact}\n", judge.config(), budget(9.0)));
            project.write("next.yaml", GOAL.replace("Done?", &format!("Done{version}?")));
            project.run("rubric publish next.yaml").await.exits(0);
            let calibrate = format!("calibrate -r done@{version} --rescore --max-usd 1");
            assert_eq!(project.run(&calibrate).await.exits(0).json()["n"], 20);
            let backfill = format!("backfill done@{version} --since 1d --max-usd 1");
            for left in [20, 0] {
                assert_eq!(project.run(&backfill).await.exits(0).json()["samples"], left);
            }
            project.score(&samples).await.exits(0);
        }
        assert_eq!(column(&summary(&project, "").await, "/n"), json!([20, 20, 20]));
    }
}
