//! A cap for each value of a tag.

use std::collections::HashMap;

use juror_tests::{Fleet, Project, ScriptedJudge, budget, jobs, nanos};
use serde_json::{Value, json};

use crate::{column, count};

const EACH: &str = "[[budgets]]\nname = 'customer'\nper = 'total'\neach = 'tag:tenant'\n";
/// `juror budget` lists a budget with `each` after this one.
const WHOLE: &str = "[[budgets]]\nname = 'whole'\nper = 'total'\nusd = 100\n";

fn of(tenant: &str, numbers: std::ops::Range<usize>) -> Vec<String> {
    let tagged = |job: String| {
        let mut job: Value = job.parse().unwrap();
        job["id"] = format!("{}-{}", tenant.len(), job["id"].as_str().unwrap()).into();
        job["tags"] = json!({"tenant": tenant});
        job.to_string()
    };
    jobs(numbers).into_iter().map(tagged).collect()
}

#[tokio::test]
async fn each_value_has_a_cap_of_its_own_and_jobs_without_the_tag_share_one() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::with_config(&format!(
        "{}{WHOLE}{EACH}calls = 3\nusd = 1\noverrides = {{ barred = 0 }}",
        judge.config()
    ));
    let odd = "a\0".repeat(200);
    let all =
        [of("acme", 0..5), of("barred", 5..7), of(&odd, 7..12), jobs(12..17), of("b", 17..19)];
    let results = project.score(&all.concat()).await.exits(3).says("`customer=").results();
    assert_eq!((count(&results, "/status", "scored"), judge.calls()), (11, 11));
    let row = project.run("budget").await.exits(0).json()[1].take();
    let values = row["values"].as_array().unwrap();
    assert_eq!(
        (column(values, "/spent_calls"), nanos(&row["spent_usd"])),
        (json!([3, 3, 3, 2, 0]), judge.bill_nanos())
    );
    assert_eq!((&values[4]["value"], nanos(&values[4]["limit_usd"])), (&json!("barred"), 0));

    project.run("budget set customer=barred 1").await.exits(0);
    project.run("budget set customer 0").await.exits(0);
    let results =
        project.score(&[of("barred", 5..6), of("b", 20..21)].concat()).await.exits(3).results();
    assert_eq!(column(&results, "/status"), json!(["scored", "skipped"]));
    project.configure(&format!("{EACH}usd = 1").replace("tag:", ""));
    project.run("budget").await.exits(2).says("tag:tenant");
}

#[tokio::test]
async fn a_cap_for_each_value_needs_a_cap_for_all_the_calls_that_it_covers() {
    let judge = ScriptedJudge::approving().await;
    for whole in [String::new(), format!("{WHOLE}rubric = 'safety'\n")] {
        let project = Project::with_config(&format!("{}{whole}{EACH}usd = 0.01", judge.config()));
        project.score(&of("acme", 0..1)).await.exits(2).says("add a budget without `each`");
    }
    assert_eq!(judge.calls(), 0);
}

#[tokio::test]
async fn a_mistyped_tag_or_value_can_be_seen() {
    let judge = ScriptedJudge::approving().await;
    let config = format!("{}{WHOLE}{EACH}usd = 0\noverrides = {{ acme = 1 }}", judge.config());
    let project = Project::with_config(&config.replace("tag:", " tag: "));
    project.score(&of("acme", 0..1)).await.exits(0);
    project.score(&jobs(1..2)).await.exits(3).says("jobs without its tag");

    let rows = project.run("budget set customer=akme 2").await.exits(0).json();
    let values = rows.as_array().unwrap().last().unwrap()["values"].as_array().unwrap();
    let akme = values.iter().find(|it| it["value"] == "akme").unwrap();
    assert_eq!(nanos(&akme["limit_usd"]), 2_000_000_000);
    project.run("budget unset customer=acme").await.exits(0).says("was not set");
}

#[tokio::test]
async fn what_the_cache_saves_is_summed_over_the_values() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::with_config(&format!("{}{WHOLE}{EACH}usd = 1", judge.config()));
    for tenant in ["a", "bb", "ccc"] {
        project.score(&of(tenant, 0..2)).await.exits(0);
    }
    let saved = nanos(&project.run("budget").await.exits(0).json()[1]["saved_usd"]["cache"]);
    assert_eq!((judge.calls(), saved), (2, 2 * judge.bill_nanos()));
}

#[tokio::test]
async fn one_customers_empty_budget_skips_no_equal_job_of_anothers() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::with_config(&format!(
        "{}{WHOLE}{EACH}usd = 1\noverrides = {{ barred = 0 }}",
        judge.config()
    ));
    let twins = (0..50).flat_map(|n| [of("barred", n..n + 1), of("acme", n..n + 1)].concat());
    let results = project.score(&Vec::from_iter(twins)).await.results();
    let paying =
        Vec::from_iter(results.into_iter().filter(|result| result["tags"]["tenant"] == "acme"));
    assert_eq!((count(&paying, "/score", 1), judge.calls()), (50, 50));
}

#[tokio::test]
async fn fifty_customers_keep_to_their_caps_through_kills_and_the_quiet_ones_are_all_scored() {
    const CAP_NANOS: u64 = 20_000_000;
    let config = format!("concurrency = 8\nJUDGE input_overhead_tokens = 0\n{}", budget(100.0));
    let mut fleet =
        Fleet::new(ScriptedJudge::approving().await, &format!("{config}{EACH}usd = 0.02")).await;
    fleet.add_workers(3).await;
    // The others' budgets bind a worker whose config lacks them.
    fleet.configure(&config);
    fleet.add_workers(1).await;
    fleet.configure(&format!("{config}{EACH}usd = 0.02"));
    let tenant =
        |job: usize| if job.is_multiple_of(3) { 2 + job / 3 % 48 } else { job % 3 - 1 }.to_string();
    fleet.send((0..720).flat_map(|job| of(&tenant(job), job..job + 1)).collect()).await;
    for moment in [50, 150, 250] {
        fleet.judge.received(moment).await;
        fleet.workers.remove(0).kill().await;
        fleet.add_workers(1).await;
    }
    // A dead worker's holds would keep the last of a cap open.
    fleet.database.advance(std::time::Duration::from_secs(100)).await;
    fleet.answered(720).await;
    assert!(!fleet.workers[3].get("/metrics").await.1.contains("customer="));
    let ending = fleet.finish().await;

    let mut bills = HashMap::<_, u64>::new();
    fleet
        .judge
        .log()
        .iter()
        .for_each(|call| *bills.entry(tenant(call.job())).or_default() += 155_000);
    assert_eq!(bills.values().sum::<u64>(), fleet.judge.bill_nanos());
    assert!(bills.len() == 50 && bills.values().all(|bill| *bill <= CAP_NANOS), "{bills:?}");
    let unscored = ending.results.iter().filter(|result| result["status"] != "scored");
    let unscored = std::collections::BTreeSet::from_iter(
        unscored.map(|it| it["tags"]["tenant"].as_str().unwrap()),
    );
    assert_eq!(Vec::from_iter(unscored), ["0", "1"]);
}

#[tokio::test]
async fn a_quiet_customers_job_goes_ahead_of_a_flood_that_came_before_it() {
    let judge = ScriptedJudge::approving().await;
    let project =
        Project::with_config(&format!("concurrency = 2\n{}{WHOLE}{EACH}usd = 1", judge.config()));
    let (worker, queues) = (project.worker().await, project.queues().await);
    judge.withhold();
    queues.publish([of("flooding", 0..600), of("quiet", 600..601)].concat()).await;
    worker.reaches("juror_jobs_received_total", 601.0).await;
    judge.release();
    assert_eq!(count(&queues.results(601).await, "/status", "scored"), 601);
    let place = judge.log().iter().position(|call| call.job() == 600).unwrap();
    assert!(place < 30, "{place}");
}

#[tokio::test]
async fn a_flood_does_not_book_a_judges_rate_limit_ahead_of_a_quiet_customer() {
    let judge = ScriptedJudge::approving().await;
    let config = format!("{}requests_per_minute = 600\n{WHOLE}{EACH}usd = 1", judge.config());
    let project = Project::with_config(&config);
    let (worker, queues) = (project.worker().await, project.queues().await);
    queues.publish([of("flooding", 0..600), of("quiet", 600..601)].concat()).await;
    worker.reaches("juror_jobs_received_total", 601.0).await;
    let before = judge.calls();
    // The line is 30 calls long.
    judge.received(before + 60).await;
    assert!(judge.log().iter().any(|call| call.job() == 600));
}
