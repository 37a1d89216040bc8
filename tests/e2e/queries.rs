//! Finding stored results, and reading the store beside the ledger.

use juror_tests::{Database, Project, ScriptedJudge, Service, budget, eventually};
use serde_json::json;

use crate::column;

#[tokio::test]
async fn results_are_found_by_session_tag_and_trace() {
    let judge = ScriptedJudge::start(|call| call.verdict(u8::from(call.job() > 0))).await;
    let project = Project::judged_by(&judge);
    let job = |n: usize| {
        let tags = json!({"tenant": if n < 2 { "acme" } else { "other" }, "trace_id": format!("trace-{}", n / 2)});
        json!({"id": format!("job-{n}"), "rubric": "polite", "output": n.to_string(), "session": format!("s{}", n % 2), "tags": tags})
    };
    project.score(&[0, 1, 2, 3].map(job)).await.exits(0);

    let mut of_session = project.run("results --session s1").await.exits(0).results();
    of_session.sort_by_key(|result| result["job_id"].to_string());
    assert_eq!(column(&of_session, "/job_id"), json!(["job-1", "job-3"]));
    let first = project.run("results --limit 3").await.exits(0);
    let cursor = first.stderr.split("--after ").nth(1).unwrap();
    let rest = project.run(&format!("results --limit 3 --after {cursor}")).await.exits(0);
    assert_eq!([first.results(), rest.results()].concat(), project.run("results").await.results());
    assert_eq!(rest.stderr, "");
    let summary = project.run("summary --tag tenant=acme").await.exits(0).json();
    assert_eq!(json!([summary[0]["n"], summary[0]["mean"], summary[1]]), json!([2, 0.5, null]));
    let explained = project.run("explain trace-1").await.exits(0).json();
    let mut jobs: Vec<_> =
        explained["results"].as_array().unwrap().iter().map(|it| it["job_id"].as_str()).collect();
    jobs.sort();
    assert_eq!(jobs, [Some("job-2"), Some("job-3")]);
    project.run("explain trace-2").await.exits(1);
}

#[tokio::test]
async fn metrics_and_the_status_page_need_no_ledger_lock() {
    let judge = ScriptedJudge::approving().await;
    let config = format!("{}{}pace = true", judge.config(), budget(5.0).replace("total", "day"));
    let (mut project, database) =
        (Project::with_config(&config), Database::create(Service::postgres()).await);
    project.set_env("JUROR_STORE", &database.url);
    let intake = project.intake().await;
    let has_the_cap = async || {
        intake.get("/metrics").await.1.contains("juror_budget_limit_usd{budget=\"all\"} 5")
    };
    eventually("the store", &has_the_cap).await;

    let _lock = database.lock_the_ledger().await;
    assert!(has_the_cap().await);
    let (status, page) = intake.get("/").await;
    assert!(status == 200 && page.contains("all is paced"), "{page}");
}
