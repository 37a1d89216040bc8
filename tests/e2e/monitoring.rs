//! Metrics, rules, logs and the overview.

use juror_tests::{
    Fleet, Project, Prometheus, RUBRIC, Reply, ScriptedJudge, budget, eventually, is_drawn, jobs,
    nanos,
};
use serde_json::{Value, json};

const RUNBOOK: &str = include_str!("../../docs/runbook.md");
const RULE_TESTS: &str = include_str!("../../deploy/prometheus/rules.test.yml");

#[tokio::test]
async fn prometheus_has_data_for_every_rule_and_shows_the_ledgers_spend_once() {
    let judge = ScriptedJudge::start(|call| match call.number {
        5 => Reply::error(503, json!({})),
        _ => call.verdict(call.job() % 2),
    });
    let config = "variants = ['a']\nJUDGE[[budgets]]\nname = 'monthly'\nper = 'month'\nusd = 10";
    let mut fleet = Fleet::new(judge.await, config).await;
    fleet.database.set_clock("2099-01-10T00:00:00Z").await;
    fleet.project.publish("Polite?").await;
    fleet.project.write("next.yaml", RUBRIC.replace("Polite?", "Kind?") + "role: guardrail");
    fleet.project.run("rubric publish next.yaml").await.exits(0);
    fleet.project.run("rollout shadow polite@2 --percent 20").await.exits(0);
    fleet.add_workers(2).await;
    let prometheus = Prometheus::scraping(&fleet.workers).await;
    eventually("both targets", async || prometheus.query("count(juror_build_info)").await == [2.0])
        .await;
    fleet.project.queues().await.publish(["not a job"]).await;
    let with_variant =
        |job: &String| job.replace("job-", "twin-").replacen('{', r#"{"variant": "free text","#, 1);
    fleet.send([jobs(0..600), jobs(0..100).iter().map(with_variant).collect()].concat()).await;
    fleet.answered(700).await;

    let rules = prometheus.rules().await;
    let mut queries = Vec::new();
    for rule in &rules {
        let (name, query) = (rule["name"].as_str().unwrap(), rule["query"].as_str().unwrap());
        if rule["type"] == "alerting" {
            assert!(
                RUNBOOK.contains(&format!("## {name}\n"))
                    && RULE_TESTS.contains(&format!("alertname: {name}")),
                "{name}"
            );
            // An alert gives data only while it fires, so this leaves its threshold out.
            queries.push(query.rsplitn(3, ' ').last().unwrap().to_owned());
        } else {
            queries.extend([name, query].map(str::to_owned));
        }
    }
    assert!(queries.len() > 30);
    // rules.test.yml has the values, and this that Juror exports the series that they come from.
    for query in &queries {
        eventually(query, async || {
            prometheus.query(query).await.iter().any(|value| value.is_finite())
        })
        .await;
    }

    let open = "sum(juror_jobs_received_total) - sum(juror_results_total) - sum(juror_jobs_unanswered_total)";
    eventually("the counts to add up", async || prometheus.query(open).await == [0.0]).await;
    for spend in
        ["juror:budget_spent_usd", "sum(juror_spend_usd_total)", "sum(juror:budget_breakdown_usd)"]
    {
        eventually(spend, async || {
            let (shown, ledger) = (prometheus.query(spend).await[0], fleet.project.budget().await);
            [nanos(&shown.into()), nanos(&ledger["spent_usd"])] == [fleet.judge.bill_nanos(); 2]
        })
        .await;
    }

    let intake = fleet.project.intake().await;
    for server in [&fleet.workers[0], &intake] {
        let (_, metrics) = server.get("/metrics").await;
        assert!(!metrics.contains("free text"));
        fleet.project.write("metrics.txt", metrics);
        assert_eq!(
            prometheus
                .promtool(&format!("check metrics {}/metrics.txt", fleet.project.path().display()))
                .await,
            "ok"
        );
    }
    assert_eq!(prometheus.promtool("test rules rules.test.yml").await, "ok");
}

#[tokio::test]
async fn a_mean_weighs_its_samples_keeps_scorers_apart_and_shows_what_it_leaves_out() {
    // Jobs from 1000 on are sampled at a half, and fail. From 2000 on, another model answers.
    let judge = ScriptedJudge::start(|call| {
        let model = if call.job() < 2000 { "scripted-01" } else { "scripted-02" };
        call.verdict(u8::from(call.job() < 1000)).edit(|body| body["model"] = json!(model))
    });
    let rules = "[[rules]]\nname = 'half'\nrubrics = ['polite']\nmatch = { tags = { plan = 'free' } }\nsample = 0.5";
    let mut fleet = Fleet::new(judge.await, &format!("JUDGE{}{rules}", budget(10.0))).await;
    fleet.project.write("rubrics/polite.yaml", format!("{RUBRIC}no_reply: 0"));
    fleet.add_workers(1).await;
    let tagged = |numbers, tags: Value| {
        let tag = |job: &String| job.replacen('{', &format!(r#"{{"tags": {tags},"#), 1);
        Vec::from_iter(jobs(numbers).iter().map(tag))
    };
    let cut = tagged(100..120, json!({"juror.cut": "true"}));
    let cut = cut.iter().map(|job| job.replace("Reply", "[Cut by Juror: 9 bytes] Reply"));
    fleet.send(jobs(0..60).into_iter().chain(cut).collect()).await;
    fleet.send(tagged(1000..1040, json!({"plan": "free"}))).await;
    fleet.answered(120).await;
    fleet.send(tagged(200..210, json!({"juror.no_reply": "it crashed"}))).await;
    fleet.answered(130).await;
    fleet.send(jobs(2000..2005)).await;
    fleet.answered(135).await;

    let drawn = (1000..1040).filter(|number| is_drawn(&format!("job-{number}"), 0.5)).count();
    let free = 2.0 * drawn as f64;
    let prometheus = Prometheus::scraping(&fleet.workers).await;
    eventually("a scrape", async || !prometheus.query("juror_build_info").await.is_empty()).await;
    let old = r#"{scorer="scripted (scripted-01)"}"#;
    for (query, right) in [
        ("sum(juror_score_count)".to_owned(), 75.0 + drawn as f64),
        (format!("sum(juror_weighted_score_total{old})"), 60.0),
        (format!("sum(juror_score_weight_total{old})"), 70.0 + free),
        (r#"sum(juror_score_weight_total{scorer="scripted (scripted-02)"})"#.to_owned(), 5.0),
        ("sum(juror_traffic_total)".to_owned(), 95.0 + free),
        (r#"sum(juror_traffic_total{outcome="cut"})"#.to_owned(), 20.0),
        (r#"sum(juror_traffic_total{outcome="scored_no_reply"})"#.to_owned(), 10.0),
        (r#"sum(juror_unscored_total{cause="no_reply"})"#.to_owned(), 0.0),
    ] {
        assert_eq!(prometheus.query(&query).await, [right], "{query}");
    }
}

#[tokio::test]
async fn the_status_page_keeps_samples_as_text_and_shows_them_only_to_the_trusted() {
    let judge = ScriptedJudge::start(|call| call.verdict(0)).await;
    let mut project = Project::judged_by(&judge);
    let worker = project.worker().await;
    assert!(worker.get("/").await.1.contains("Nothing has been scored yet"));
    project
        .score(&[json!({"rubric": "polite", "output": "<script>alert(1)</script>"})])
        .await
        .exits(0);
    let shown = "&lt;script&gt;alert(1)";
    eventually("the sample", async || worker.get("/").await.1.contains(shown)).await;
    assert!(!worker.get("/").await.1.contains("<script"));
    assert!(!worker.send("/", &[("host", "example.org")], None).await.1.contains(shown));

    project.set_env("JUROR_TOKEN", "secret");
    let guarded = project.worker().await;
    let (_, page) = guarded.get("/").await;
    assert!(
        page.contains("Mean of polite") && !page.contains(shown) && !page.contains("As scripted")
    );
    assert_eq!(guarded.get("/samples").await.0, 401);
    let password = [("authorization", "Basic eDpzZWNyZXQ=")];
    assert!(guarded.send("/samples", &password, None).await.1.contains(shown));
    assert!(guarded.send("/", &[("authorization", "Bearer secret")], None).await.1.contains(shown));
    let intake = project.intake().await;
    assert!(intake.send("/", &password, None).await.1.contains(shown));
    assert_eq!(intake.send("/v1/jobs", &password, Some(Vec::new())).await.0, 401);
}

#[tokio::test]
async fn logs_are_structured_and_name_the_job_without_quoting_it() {
    let judge = ScriptedJudge::start(|call| match call.number {
        0 => Reply::error(503, json!({"message": call.prompt()})),
        _ => call.says(call.prompt()),
    })
    .await;
    let project = Project::judged_by(&judge);
    let child = project.command("work").env("JUROR_LOG_FORMAT", "json").spawn().unwrap();
    let worker = juror_tests::Worker::watch(child).await.ready().await;
    let queues = project.queues().await;
    queues.publish(jobs(0..1)).await;
    queues.results(1).await;
    let log = worker.stop_for_its_log().await;
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let names_it = |line: &Value| line["job_id"] == "job-0" && line["cause"] == "invalid_verdict";
    assert!(lines.iter().any(names_it) && !log.contains("Reply 0"), "{log}");
}
