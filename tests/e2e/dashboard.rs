//! What each panel of the dashboard shows for known traffic, asked of a real Prometheus.

use std::time::{Duration, Instant, SystemTime};

use juror_tests::{
    Fleet, Prometheus, RUBRIC, Reply, ScriptedJudge, Span, Worker, budget, eventually, jobs,
};
use serde_json::{Value, json};

use crate::why::{EXACT, FOLLOWER, sorting};

const DASHBOARD: &str = include_str!("../../deploy/grafana/dashboards/juror.json");
/// The last queries need other traffic: first those of juries, and then those of categories.
const JURY_QUERIES: usize = 4;
const CATEGORY_QUERIES: usize = 2;
const LATENCY: Duration = Duration::from_millis(110);
/// The start of February 2099.
const RESET_TIMESTAMP: f64 = 4_073_587_200.0;
const UNSCORABLE: &str = r#"{"user_input": "Hello", "response": null}"#;

/// What a query gives, leaving out series at zero.
#[derive(Debug)]
enum Shows {
    Exactly(Vec<f64>),
    /// To within a tenth, for a recorded rate.
    Near(Vec<f64>),
    /// One value that depends on the time.
    Between(f64, f64),
}

impl Shows {
    fn fits(&self, values: &[f64]) -> bool {
        let mut shown: Vec<_> = values.iter().filter(|it| it.abs() > 0.0).collect();
        shown.sort_by(|a, b| a.total_cmp(b));
        match self {
            Self::Between(low, high) => matches!(shown[..], [one] if low <= one && one <= high),
            Self::Exactly(right) | Self::Near(right) => {
                let error = if let Self::Near(_) = self { 0.1 } else { 1e-6 };
                let is_near = |(shown, right): (&&f64, &f64)| (*shown / right - 1.0).abs() < error;
                !values.is_empty()
                    && shown.len() == right.len()
                    && shown.iter().zip(right).all(is_near)
            }
        }
    }
}

/// Each panel's title, once for each of its queries.
fn queries() -> Vec<(String, String)> {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let of_panel = |panel: &Value| {
        let targets = panel["targets"].as_array().into_iter().flatten();
        targets.map(|target| (text(&panel["title"]), text(&target["expr"]))).collect::<Vec<_>>()
    };
    dashboard["panels"].as_array().unwrap().iter().flat_map(of_panel).collect()
}

/// The query as if all traffic had come in its range, and that were 100 seconds. Prometheus only
/// estimates a rate, from the moments of its scrapes.
fn exact(query: &str) -> String {
    let totals = query.replace("rate(", "(").replace("increase(", "(");
    totals.replace("[$__rate_interval]", " / 100").replace("[$__range]", "").replace("[30m]", "")
}

/// Two workers, with a guardrail in shadow. The first call fails and is charged in full. The live
/// version passes every fourth job and refuses those from 200, and the other passes every second.
async fn fleet() -> Fleet {
    let judge = ScriptedJudge::start(|call| {
        let reply = match (call.number, call.prompt().starts_with("Polite?"), call.job()) {
            (0, ..) => Reply::error(500, json!({})),
            (_, true, 200..) => {
                call.verdict(1).edit(|body| body["choices"][0]["message"]["refusal"] = json!("No."))
            }
            (_, true, job) => call.verdict(u8::from(job % 4 == 0)),
            (_, false, job) => call.verdict(job % 2),
        };
        reply.after(LATENCY)
    });
    let config = "variants = ['a']\nJUDGE timeout_seconds = 600\n\
                  [[budgets]]\nname = 'monthly'\nper = 'month'\nusd = 10\n\
                  [[rules]]\nrubrics = ['polite']\nscope = 'trace'\nidle_seconds = 3600";
    let mut fleet = Fleet::new(judge.await, config).await;
    fleet.database.set_clock("2099-01-10T00:00:00Z").await;
    fleet.project.publish("Polite?").await;
    fleet.project.write("next.yaml", RUBRIC.replace("Polite?", "Kind?") + "role: guardrail");
    fleet.project.run("rubric publish next.yaml").await.exits(0);
    fleet.project.run("rollout shadow polite@2 --percent 100").await.exits(0);
    fleet.add_workers(2).await;
    fleet
}

/// 210 jobs, then 40 from the cache, a dead letter, a call that stays in flight, and a pause.
/// The intake gets that last job, two spans of one trace, and a sample with no output.
async fn send_traffic(fleet: &mut Fleet, intake: &Worker) {
    intake.export(&[Span::root(1), Span::call(1, 2, "Hello", "Hi")]).await;
    let queues = fleet.project.queues().await;
    fleet.send(jobs(0..210)).await;
    queues.take("shadow", 210).await;
    let twin = |(number, job): (usize, String)| {
        let variant = if number % 4 == 0 { "a" } else { "free text" };
        job.replace("job-", "twin-").replacen('{', &format!(r#"{{"variant": "{variant}","#), 1)
    };
    fleet.send(jobs(0..40).into_iter().enumerate().map(twin).collect()).await;
    queues.take("shadow", 40).await;
    queues.publish(["not a job"]).await;
    fleet.judge.withhold();
    assert_eq!(intake.send("/v1/jobs", &[], Some(jobs(210..211).remove(0).into())).await.0, 202);
    assert_eq!(intake.send("/v1/jobs", &[], Some(UNSCORABLE.into())).await.0, 202);
    fleet.judge.received(422).await;
    fleet.project.run("judge pause").await.exits(0);
}

/// In the dashboard's order. No job took longer than `took`.
fn right_values(hold: f64, took: Duration) -> Vec<(&'static str, Shows)> {
    let is = |values: &[f64]| Shows::Exactly(values.to_vec());
    // A quantile is known to its bucket, whose end is at most six times its start.
    let latency = || Shows::Between(0.1, 6.0 * took.as_secs_f64());
    let (live, shadow) = (210.0 * 0.000_155 + hold, 210.0 * 0.000_154);
    let (spent, left) = (live + shadow, 10.0 - live - shadow);
    let resets_in = RESET_TIMESTAMP - SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    vec![
        ("How much is left", is(&[left])),
        ("Used", is(&[spent / 10.0])),
        ("When will it run out", Shows::Near(vec![1800.0 * left / spent])),
        ("When will it run out", Shows::Between(resets_in - 600.0, resets_in + 60.0)),
        ("Is anything stuck", is(&[])),
        ("Is anything stuck", is(&[1.0])),
        ("Is anything stuck", is(&[1.0])),
        ("Workers", is(&[2.0])),
        ("Budget left", is(&[left])),
        ("Who is spending it", is(&[shadow, live])),
        ("Is quality moving", Shows::Near(vec![0.25])),
        ("What that mean leaves out", Shows::Near(vec![10.0 / 250.0])),
        ("What that mean leaves out", is(&[])),
        ("Live beside shadow", Shows::Near(vec![0.25, 0.5])),
        ("Error rate", is(&[10.0 / 250.0])),
        ("Share of jobs", is(&[1.0, 1.0])),
        ("Mean by variant", is(&[50.0 / 230.0, 1.0])),
        ("What each variant's mean leaves out", is(&[10.0 / 240.0])),
        ("What each variant's mean leaves out", is(&[])),
        ("Spend an hour", is(&[36.0 * shadow, 36.0 * live])),
        ("Calls", is(&[0.01, 0.1, 4.1])),
        ("Latency", latency()),
        ("Latency", latency()),
        ("Tokens a second", is(&[4.2 * 20.0, 2.1 * (55.0 + 54.0)])),
        ("Held and presumed", is(&[hold])),
        ("Held and presumed", is(&[hold])),
        ("Hit rate", is(&[80.0 / 490.0])),
        ("Saved in this range", is(&[40.0 * (0.000_155 + 0.000_154)])),
        ("Saved in this range", is(&[spent])),
        ("Depth", is(&[1.0])),
        ("Depth", is(&[1.0])),
        ("Results", is(&[2.4])),
        ("Results", is(&[0.1])),
        ("From submission to result", latency()),
        ("From submission to result", latency()),
        ("Sample rate", is(&[1.0])),
        ("Taken in", is(&[0.02])),
        ("Taken in", is(&[0.01])),
        ("Taken in", is(&[])),
        ("Passed over", is(&[0.01])),
        ("Open traces", is(&[1.0])),
        ("Overdue", is(&[])),
    ]
}

#[tokio::test]
async fn every_panel_shows_the_right_value() {
    let mut fleet = fleet().await;
    let intake = fleet.project.intake().await;
    let prometheus = Prometheus::scraping(fleet.workers.iter().chain([&intake])).await;
    // Rates start from the first scrape, and from the first run of the rules after it.
    eventually("both workers", async || prometheus.query("juror:workers_up").await == [2.0]).await;
    let started = Instant::now();
    send_traffic(&mut fleet, &intake).await;

    let hold = fleet.project.one_hold().await as f64 / 1e9;
    let (queries, right) = (queries(), right_values(hold, started.elapsed()));
    check(&prometheus, &queries[..queries.len() - JURY_QUERIES - CATEGORY_QUERIES], right).await;
}

#[tokio::test]
async fn the_panels_of_batches_and_juries_show_the_right_values() {
    // `mini` fails on the first job. The strong judge differs from it on the second.
    let judge = ScriptedJudge::start(|call| {
        let label = match (call.model(), call.job()) {
            ("mini", 0) => "unknown",
            ("scripted", 0 | 1) => "rude",
            _ => "kind",
        };
        call.says(&json!({"reason": "As scripted.", "label": label}).to_string())
    });
    let judge = judge.await;
    let others = judge.config_as("mini", 1.0) + &judge.config_as("slow", 1.0) + "batch = true\n";
    let mut fleet = Fleet::new(judge, &format!("JUDGE{others}{}", budget(1.0))).await;
    let keys =
        "categorical\nlabels: {kind: 1, rude: 0}\njury: [mini]\nescalate_to: default\naudit: 1";
    fleet.project.write("rubrics/polite.yaml", RUBRIC.replace("binary", keys));
    fleet.project.write("rubrics/slow.yaml", RUBRIC.replace("polite", "slow") + "judge: slow");
    fleet.add_workers(1).await;
    let prometheus = Prometheus::scraping(fleet.workers.iter()).await;
    eventually("the worker", async || prometheus.query("juror:workers_up").await == [1.0]).await;
    let parked = jobs(5..8).into_iter().map(|job| job.replace("polite", "slow"));
    fleet.send(jobs(0..5).into_iter().chain(parked).collect()).await;
    let right = [
        ("Parked jobs", vec![3.0]),
        ("Escalated", vec![0.2]),
        ("Audits that disagree", vec![0.25]),
        ("Labels a second", vec![0.01, 0.04]),
    ];
    let (queries, right) =
        (queries(), right.map(|(title, values)| (title, Shows::Exactly(values))));
    let end = queries.len() - CATEGORY_QUERIES;
    check(&prometheus, &queries[end - JURY_QUERIES..end], right.into()).await;
}

#[tokio::test]
async fn the_panels_of_kinds_and_topics_show_shares_of_the_traffic() {
    let mut fleet =
        Fleet::new(ScriptedJudge::start(sorting).await, &format!("JUDGE{}", budget(1.0))).await;
    let topics =
        FOLLOWER.lines().filter(|line| !line.starts_with("follows") && !line.starts_with("prompt"));
    let topics = Vec::from_iter(topics).join("\n").replace("exact_failures", "topics");
    fleet.project.write("rubrics/exact.yaml", EXACT);
    fleet.project.write("rubrics/exact_failures.yaml", FOLLOWER);
    fleet.project.write("rubrics/topics.yaml", topics + "\nprompt: 'Sort {{ output }}'");
    fleet.add_workers(1).await;
    let prometheus = Prometheus::scraping(fleet.workers.iter()).await;
    eventually("the worker", async || prometheus.query("juror:workers_up").await == [1.0]).await;
    let job = |id: usize, rubric, output| {
        json!({"id": format!("job-{id}"), "rubric": rubric, "expected": "right", "output": output})
            .to_string()
    };
    let outputs = ["a stale", "b stale", "c stale", "d guessed"];
    let scored = outputs
        .into_iter()
        .chain(["right"; 6])
        .zip(0..)
        .map(|(output, id)| job(id, "exact", output));
    let sorted = outputs.into_iter().zip(10..).map(|(output, id)| job(id, "topics", output));
    fleet.project.queues().await.publish(scored.chain(sorted)).await;
    let right = vec![
        ("Each kind of failure", Shows::Exactly(vec![0.1, 0.3])),
        ("Each topic", Shows::Exactly(vec![0.25, 0.75])),
    ];
    let queries = queries();
    check(&prometheus, &queries[queries.len() - CATEGORY_QUERIES..], right).await;
}

async fn check(prometheus: &Prometheus, queries: &[(String, String)], right: Vec<(&str, Shows)>) {
    assert_eq!(queries.len(), right.len());
    for ((title, query), (start, right)) in queries.iter().zip(right) {
        assert!(title.starts_with(start), "{title}");
        let as_grafana_asks = query.replace("$__rate_interval", "1h").replace("$__range", "1h");
        eventually(&format!("{query} to show {right:?}"), async || {
            let shown = prometheus.query(&exact(query)).await;
            eprintln!("{title}: {shown:?}");
            right.fits(&shown) && prometheus.query(&as_grafana_asks).await.len() == shown.len()
        })
        .await;
    }
}
