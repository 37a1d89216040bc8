//! The way from an alarm to its cause, and the pages' lists and forecasts.

use jiff::SignedDuration;
use juror_tests::{Browser, Project, Receiver, ScriptedJudge, Worker, budget, eventually};
use serde_json::{Value, json};

use super::{EXACT, FOLLOWER, hours_ago, incident, number, slices, sorting, traffic};
use crate::count;

/// A worker that has scored the incident as live traffic, and the alarm that its webhook got.
async fn alarmed() -> (Project, Worker, Value) {
    let (judge, hook) = (ScriptedJudge::start(sorting).await, Receiver::taking_all().await);
    let project =
        Project::with_config(&format!("{}{}{}", judge.config(), budget(1.0), hook.sink("webhook")));
    project.write("rubrics/exact.yaml", EXACT);
    project.write("rubrics/exact_failures.yaml", FOLLOWER);
    let (worker, queues) = (project.worker().await, project.queues().await);
    let jobs = incident();
    for part in [&jobs[..900], &jobs[900..]] {
        queues.publish(part.iter().map(Value::to_string)).await;
        queues.results(2 * part.len() - count(part, "/output", "right")).await;
    }
    (project, worker, hook.data(1).await.remove(0))
}

#[tokio::test]
async fn an_alarm_carries_its_causes_and_a_link_until_they_are_forgotten() {
    let (project, worker, alarm) = alarmed().await;
    let message = alarm["message"].as_str().unwrap();
    let named = slices(&alarm["evidence"]["causes"]);
    assert!(!named.is_empty() && named.iter().all(|slice| message.contains(slice)), "{alarm}");
    let link = alarm["evidence"]["url"].as_str().unwrap();
    assert!(message.contains(link));
    let (status, page) = worker.get(&link[link.find("/scores").unwrap()..]).await;
    assert!(
        status == 200 && page.contains("Why it fell") && page.contains("Returns take 14 days.")
    );

    // The command and the API start at the open alarm, and agree.
    let found = project.run("why exact").await.exits(0).json();
    assert_eq!((&found["after"]["since"], &found["lane"]), (&alarm["since"], &json!("live")));
    assert_eq!(slices(&found["causes"]), ["tool_error=track_parcel", "document=policy-2023"]);
    assert_eq!(worker.json("/v1/why?rubric=exact").await, found);
    assert_eq!(
        worker.json("/v1/failures?rubric=exact").await,
        project.run("failures exact").await.json()
    );
    let overview = worker.get("/").await.1;
    assert!(overview.contains("down, with an alarm") && overview.contains("score drop alarm"));

    let example = alarm["evidence"]["causes"][0]["examples"][0].as_str().unwrap();
    project.run(&format!("forget {example}")).await.exits(0);
    assert_eq!(project.run("alarms").await.json()[0]["evidence"], Value::Null);
}

#[tokio::test]
#[ignore = "needs Chromium: run `make test-browser`"]
async fn in_chromium_an_alarm_leads_to_a_cause_its_kind_and_an_example_in_three_clicks() {
    let (_project, worker, _) = alarmed().await;
    let browser = Browser::start().await;
    browser.open(&worker.url).await;
    browser.click(".problem .button").await;
    assert!(browser.text(".causes li").await.contains("tool_error=track_parcel"));
    assert_eq!(browser.text(".causes .kind").await, "guessed");
    browser.click(".causes .kind").await;
    browser.click(".samples a").await;
    let transcript = browser.text(".transcript").await;
    assert!(transcript.contains("tool failed") && transcript.contains("guessed"), "{transcript}");
    assert_eq!(browser.errors().await, json!([]));
}

#[tokio::test]
async fn lists_are_counted_sorted_filtered_and_saved_with_text_as_text() {
    let project = Project::judged_by(&ScriptedJudge::start(sorting).await);
    project.write("rubrics/exact.yaml", EXACT);
    project.write("rubrics/twin.yaml", EXACT.replace("name: exact", "name: twin"));
    let mut jobs = traffic("job", 250, hours_ago(1), true);
    jobs.reverse();
    jobs[0]["tags"]["locale"] = "=cmd()".into();
    jobs[0]["output"] = "@SUM(1)".into();
    project.score(&jobs).await.exits(0);
    project.run_on("score - -r twin", &jobs).await.exits(0);
    let worker = project.worker().await;
    let page = async |path: &str| worker.get(path).await.1;

    let all = page("/results").await;
    assert!(
        all.contains("250 samples</b>, with 500 results")
            && all.matches("Request 249 ").count() == 1
    );
    assert!(all.find("Request 249 ") < all.find("Request 248 ") && !all.contains("Request 209 "));
    assert!(page("/results?skip=40").await.contains("Request 209 "));
    assert!(page("/results?sort=oldest").await.contains("Request 0 "));
    assert!(!page("/results?sort=lowest").await.contains(">right<"));
    let stale = count(&jobs, "/output", "stale");
    assert!(page("/results?search=14+days").await.contains(&format!("{stale} samples")));
    assert!(
        page("/results?tag=country%3Dno").await.contains("the tags are locale, request, tenant")
    );
    assert!(
        page("/?tag=locale%3Dtr")
            .await
            .contains(&format!(">{} scores<", count(&jobs, "/tags/locale", "tr")))
    );
    assert_eq!(worker.get("/?colour=red").await.0, 400);

    let csv = page("/results.csv?rubric=exact").await;
    assert!(csv.lines().count() == 251 && csv.contains("\"'@SUM(1)\""));
    assert!(
        page("/scores.csv?rubric=exact&list=breakdown&by=tag:locale").await.contains("\"'=cmd()\"")
    );
    assert_eq!(worker.get("/results.csv?slice=nonsense").await.0, 400);
}

#[tokio::test]
async fn a_budget_says_what_a_day_of_todays_rules_costs_and_when_it_runs_out() {
    let judge = ScriptedJudge::approving().await;
    let config = |sample: f64| {
        format!(
            "{}{}[[rules]]\nrubrics = ['polite']\nsample = {sample}",
            judge.config(),
            budget(1.0)
        )
    };
    let project = Project::with_config(&config(1.0));
    let (worker, queues) = (project.worker().await, project.queues().await);
    assert_eq!(project.budget().await["forecast"], Value::Null);

    // A hundred jobs in six hours are 400 a day, at $0.000155 each.
    let job = |(n, job): (usize, String)| {
        let mut job: Value = job.parse().unwrap();
        job["timestamp"] = json!(hours_ago(6) + SignedDuration::from_secs(216 * n as i64));
        job.to_string()
    };
    queues.publish(juror_tests::jobs(0..100).into_iter().enumerate().map(job)).await;
    queues.results(100).await;
    eventually("the card", async || worker.get("/").await.1.contains("takes about <b>$0.062</b>"))
        .await;
    project.configure(&config(0.25));
    let forecast = project.budget().await["forecast"].take();
    assert_eq!(
        (&forecast["rubrics"][0]["rubric"], &forecast["rubrics"][0]["jobs"]),
        (&json!("polite"), &json!(100))
    );
    assert!((number(&forecast["usd_per_day"]) - 0.0155).abs() < 1e-4, "{forecast}");
    let runs_out: jiff::Timestamp = forecast["runs_out_at"].as_str().unwrap().parse().unwrap();
    assert_eq!(runs_out.duration_since(jiff::Timestamp::now()).as_hours() / 24, 63);
}
