//! Users' feedback, through `POST /v1/scores`.

use juror_tests::{Project, Span, Stored, Worker, eventually};
use serde_json::{Value, json};

use super::{number, post_scores, without_a_judge};
use crate::{column, why::EXACT};

async fn intake_of(project: &Project) -> Worker {
    project.write("rubrics/exact.yaml", EXACT);
    without_a_judge(project);
    project.intake().await
}

fn job(id: &str, passes: bool) -> Value {
    json!({"id": id, "rubric": "exact", "expected": "right", "output": if passes { "right" } else { "wrong" }})
}

fn thumbs(id: &str, score: impl Into<Value>) -> Value {
    json!({"id": id, "name": "thumbs", "score": score.into()})
}

async fn ids_in(project: &Project, slice: &str) -> Vec<String> {
    let results = project.run(&format!("results --slice {slice}")).await.exits(0).results();
    let mut ids =
        Vec::from_iter(results.iter().map(|it| it["job_id"].as_str().unwrap().to_owned()));
    ids.sort();
    ids
}

#[tokio::test]
async fn a_score_finds_its_job_trace_or_session_before_or_after_and_the_latest_stands() {
    for Stored { project, .. } in Stored::on_both("").await {
        let intake = intake_of(&project).await;
        let early = json!([thumbs("early", 0), thumbs("chat", false), thumbs("changed", 0)]);
        assert_eq!(post_scores(&intake, &early).await, (202, json!({"accepted": 3})));
        let mut jobs = ["early", "late", "turn", "span", "changed", "silent"]
            .map(|id| job(id, id == "changed"));
        jobs[2]["session"] = "chat".into();
        jobs[3]["tags"] = json!({"trace_id": Span::trace_id(1)});
        project.score(&jobs).await.exits(0);
        for score in [thumbs("late", 0), thumbs(&Span::trace_id(1), 0.0), thumbs("changed", true)] {
            assert_eq!(post_scores(&intake, &score).await.0, 202);
        }

        assert_eq!(ids_in(&project, "score:thumbs=0").await, ["early", "late", "span", "turn"]);
        let rows = project.run("summary --by score:thumbs").await.exits(0).json();
        let of = |value: Value| {
            rows.as_array()
                .unwrap()
                .iter()
                .find(|it| it["score:thumbs"] == value)
                .map(|it| json!([it["n"], it["mean"]]))
        };
        assert_eq!(
            [of(json!("0")), of(json!("1"))],
            [Some(json!([4, 0.0])), Some(json!([1, 1.0]))],
            "{rows}"
        );
        project.run("summary --by score:thumb").await.exits(2).says("thumbs");
        assert_eq!(project.run("explain turn").await.exits(0).json()["feedback"][0]["id"], "chat");
        assert_eq!(project.run("label export").await.exits(0).stdout, "");
    }
}

#[tokio::test]
async fn a_bad_score_is_named_and_the_rest_of_its_request_is_kept() {
    let mut project = Project::with_config("");
    let intake = intake_of(&project).await;
    let sent = json!([
        {"name": "thumbs", "score": 0},
        thumbs("good", 0),
        thumbs("a", "down"),
        {"id": "a", "name": "x".repeat(500), "score": 0},
        thumbs(&"x".repeat(5000), 0),
        {"id": "a", "name": "thumbs", "score": 1, "reason": "x".repeat(5000)},
    ]);
    let (status, answer) = post_scores(&intake, &sent).await;
    assert_eq!((status, &answer["accepted"], &answer["invalid"]), (400, &json!(1), &json!(5)));
    let causes = [
        "score 1: it needs an `id`",
        "score 3: its `score`",
        "score 4: its `name`",
        "score 5: its `id`",
        "score 6: its `reason`",
    ];
    for (at, cause) in causes.iter().enumerate() {
        assert!(answer["errors"][at].as_str().unwrap().starts_with(cause), "{answer}");
    }
    assert_eq!(post_scores(&intake, &json!(vec![thumbs("a", 0); 10_001])).await.0, 413);
    project.score(&[job("good", true), job("a", true)]).await.exits(0);
    assert_eq!(ids_in(&project, "score:thumbs=0").await, ["good"]);

    project.set_env("JUROR_TOKEN", "secret");
    let intake = project.intake().await;
    let body = || Some(thumbs("a", 1).to_string().into_bytes());
    let headers = [("content-type", "application/json"), ("authorization", "Bearer secret")];
    assert_eq!(intake.send("/v1/scores", &headers[..1], body()).await.0, 401);
    assert_eq!(intake.send("/v1/scores", &headers, body()).await.0, 202);
}

#[tokio::test]
async fn feedback_is_redacted_and_goes_with_forget_and_with_retention() {
    for stored in Stored::on_both("retention_days = 2\n[redact]\nbuiltin = ['email']").await {
        let project = &stored.project;
        let intake = intake_of(project).await;
        let mut jobs = [job("one", false), job("two", false), job("three", false)];
        jobs[1]["tags"] = json!({"user": "ann"});
        jobs[1]["session"] = "chat".into();
        project.score(&jobs).await.exits(0);
        let said = |id, reason| json!({"id": id, "name": "thumbs", "score": 0, "reason": reason});
        let scores = [
            said("one", "Useless, mail bob@example.com"),
            said("chat", "Dreadful"),
            said("three", "Sluggish"),
        ];
        assert_eq!(post_scores(&intake, &json!(scores)).await.0, 202);
        assert!(stored.has_text("Useless").await && !stored.has_text("bob@").await);

        project.run("forget one").await.exits(0);
        assert!(!stored.has_text("Useless").await && stored.has_text("Dreadful").await);
        project.run("forget --tag user=ann").await.exits(0);
        assert!(!stored.has_text("Dreadful").await && stored.has_text("Sluggish").await);

        stored.execute("UPDATE outside_scores SET received_at = received_at - 3 * 86400000").await;
        let _worker = project.worker().await;
        let left = "SELECT COUNT(*) FROM outside_scores";
        eventually("retention", async || stored.number(left).await == 0).await;
    }
}

#[tokio::test]
async fn an_id_that_looks_like_personal_data_finds_its_job_or_its_redacted_session() {
    for stored in Stored::on_both("[redact]\nbuiltin = ['email', 'phone']").await {
        let intake = intake_of(&stored.project).await;
        let mut jobs = [job("415-555-0135", false), job("turn", false)];
        jobs[1]["session"] = "ann@example.com".into();
        stored.project.score(&jobs).await.exits(0);
        post_scores(&intake, &json!([thumbs("415-555-0135", 0), thumbs("ann@example.com", 0)]))
            .await;
        assert_eq!(ids_in(&stored.project, "score:thumbs=0").await, ["415-555-0135", "turn"]);
    }
}

/// Each variant has 1,500 replies, which the rubric scores alike. Users dislike fewer of the new one's.
#[tokio::test]
async fn thumbs_down_for_each_reply_can_be_the_goal_of_an_experiment() {
    let project = Project::with_config("");
    let intake = intake_of(&project).await;
    project.write("rubrics/exact.yaml", EXACT.replace("goal", "guardrail"));
    let (mut jobs, mut scores) = (Vec::new(), Vec::new());
    for (variant, every) in [("old", 10), ("new", 25)] {
        for n in 0..1500 {
            let id = format!("{variant}-{n}");
            jobs.push(job(&id, n % 50 != 1));
            jobs.last_mut().unwrap()["variant"] = variant.into();
            scores.extend((n % every == 0).then(|| thumbs(&id, 0)));
        }
    }
    project.score(&jobs).await.exits(0);
    assert_eq!(post_scores(&intake, &json!(scores)).await.0, 202);
    let compared = project
        .run("compare --control old --candidate new --fewer score:thumbs=0")
        .await
        .exits(0)
        .json();
    let rates = ["control_rate", "candidate_rate"]
        .map(|it| format!("{:.3}", number(&compared["feedback"][0][it])));
    assert_eq!(
        (&compared["recommendation"], json!(rates)),
        (&json!("ship"), json!(["0.100", "0.040"]))
    );
    let reversed =
        project.run("compare --control new --candidate old --fewer score:thumbs=0").await.json();
    assert!(reversed["reasons"][0].as_str().unwrap().contains("significantly worse"), "{reversed}");
    project
        .run("compare --control old --candidate new --fewer tag:a=b")
        .await
        .exits(2)
        .says("is no outside score");
}

#[tokio::test]
async fn feedback_stands_beside_a_fall_and_is_never_its_cause_and_pages_say_if_scores_predict_it() {
    let project = Project::with_config("");
    let intake = intake_of(&project).await;
    let now = jiff::Timestamp::now();
    let (mut jobs, mut scores) = (Vec::new(), Vec::new());
    for (hours_ago, every) in [(50, 20), (1, 4)] {
        for n in 0..400 {
            let (id, fails) = (format!("{hours_ago}-{n}"), n % every == 0);
            jobs.push(job(&id, !fails));
            jobs.last_mut().unwrap()["timestamp"] =
                json!(now - jiff::SignedDuration::from_hours(hours_ago));
            scores.extend((fails || n % 7 == 0).then(|| thumbs(&id, !fails)));
        }
    }
    project.score(&jobs).await.exits(0);
    assert_eq!(post_scores(&intake, &json!(scores)).await.0, 202);
    let why = project.run("why exact").await.exits(0).json();
    assert_eq!(why["causes"], json!([]));
    let feedback = why["feedback"].as_array().unwrap();
    assert_eq!(
        [column(feedback, "/share_before"), column(feedback, "/share")],
        [json!([0.05]), json!([0.25])]
    );

    let worker = project.worker().await;
    for path in ["/scores?rubric=exact", "/rubric?name=exact"] {
        let page = worker.get(path).await.1;
        let (_, section) = page.split_once("Do the scores predict feedback?").expect(path);
        assert!(section.contains(">Yes<"), "{section}");
    }
    assert!(worker.get("/sample?id=1-0").await.1.contains("thumbs"));
}
