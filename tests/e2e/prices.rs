//! Listed prices: the built-in table, regions, and refreshing from a server of the test's own.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use juror_tests::{
    BatchStep, Database, Project, Receiver, ScriptedJudge, Service, budget, eventually, jobs, nanos,
};
use serde_json::{Value, json};

use crate::{batches::batching, cost_nanos};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// The scripted judge counts 55 tokens in and 20 out, and `gpt-5` is built in at $1.25 and $10.
const BUILT_IN_NANOS: u64 = 268_750;
/// The same call at $2 and $20.
const RAISED_NANOS: u64 = 510_000;

/// A table in which OpenAI has these models, at these dollars for a million tokens of input, and
/// ten times that for output.
fn table(models: &[(&str, f64)]) -> String {
    let model = |(id, usd): &(&str, f64)| {
        let prices = json!({"input_mtok": usd, "output_mtok": usd * 10.0});
        json!({"id": id, "match": {"equals": id}, "prices": prices})
    };
    let models = Vec::from_iter(models.iter().map(model));
    json!([{"id": "openai", "name": "OpenAI", "api_pattern": "none", "models": models}]).to_string()
}

/// A judge that is off the machine by its name, though its proxy is the scripted judge itself.
struct Remote {
    judge: ScriptedJudge,
    project: Project,
    database: Option<Database>,
    mirror: Receiver,
    served: Arc<Mutex<String>>,
}

impl Remote {
    async fn start(on_postgres: bool, model: &str, more: &str, first: String) -> Self {
        let judge = ScriptedJudge::approving().await;
        let served = Arc::new(Mutex::new(first));
        let shared = served.clone();
        let mirror = Receiver::start(move |_| (200, shared.lock().unwrap().clone())).await;
        let mut project = Project::with_config(&format!(
            "[judges.default]\nbase_url = 'http://judge.test/v1'\nmodel = '{model}'\n\
             priced_as = 'openai'\n{more}{}",
            budget(1.0)
        ));
        project.set_env("HTTP_PROXY", judge.url().trim_end_matches("/v1"));
        project.set_env("JUROR_PRICES_URL", &mirror.url);
        let mut database = None;
        if on_postgres {
            let created = database.insert(Database::create(Service::postgres()).await);
            project.set_env("JUROR_STORE", &created.url);
        }
        Self { judge, project, database, mirror, served }
    }

    /// Makes a refresh due, which will get this text. SQLite's clock cannot be moved, so there the
    /// mirror gets a new address.
    async fn next_day(&mut self, text: String) {
        *self.served.lock().unwrap() = text;
        match &self.database {
            Some(database) => database.advance(DAY).await,
            None => {
                let url = format!("{}/{}", self.mirror.url, self.downloads().await);
                self.project.set_env("JUROR_PRICES_URL", &url);
            }
        }
    }

    async fn downloads(&self) -> usize {
        self.mirror.taken(0).await.len()
    }

    /// What `doctor`, which waits for a download, says of the table.
    async fn doctor(&self) -> Value {
        let checks = self.project.run("doctor").await.exits(0).json();
        checks.as_array().unwrap().iter().find(|it| it["check"] == "price table").unwrap().clone()
    }

    async fn cost_of(&self, job: usize) -> u64 {
        cost_nanos(&self.project.score(&jobs(job..job + 1)).await.exits(0).results())
    }
}

#[tokio::test]
async fn the_built_in_table_has_the_latest_prices_and_models() {
    let judge = ScriptedJudge::approving().await;
    for (model, provider, input, output) in [
        ("gpt-5.6-sol", "openai", 5000, 30_000),
        ("openai/gpt-oss-120b", "groq", 330, 710),
        ("claude-sonnet-5-6", "anthropic", 2000, 10_000),
        ("claude-opus-5-6", "anthropic", 4000, 20_000),
        ("gpt-6.2-sol", "openai", 2000, 10_000),
    ] {
        let project = Project::with_config(&format!(
            "[judges.default]\nbase_url = '{}'\nmodel = '{model}'\npriced_as = '{provider}'\n{}",
            judge.url(),
            budget(1.0)
        ));
        let results = project.score(&jobs(0..1)).await.exits(0).results();
        assert_eq!(cost_nanos(&results), 55 * input + 20 * output, "{model}");
    }
}

/// A dry run makes no call.
#[tokio::test]
async fn a_region_has_its_own_price_and_an_unknown_one_has_the_worst() {
    let hold = async |address: &str| {
        let judge = format!("[judges.default]\nmodel = 'openai.gpt-oss-120b-1:0'\n{address}\n");
        Project::with_config(&(judge + &budget(1.0))).one_hold().await as f64
    };
    let bedrock =
        |region| format!("base_url = 'https://bedrock-runtime.{region}.amazonaws.com/v1'");
    let listed = hold(&bedrock("us-east-1")).await;
    for (address, factor) in [
        (bedrock("eu-west-1"), 1.2),
        (bedrock("eu-west-2"), 1.55),
        (bedrock("xx-new-1"), 1.55),
        ("base_url = 'https://gateway.test/v1'\npriced_as = 'aws'".to_owned(), 1.55),
    ] {
        assert!((hold(&address).await / listed - factor).abs() < 1e-4, "{address}");
    }
    let of_gpt_5 = async |base_url: &str| {
        let judge = format!("[judges.default]\nmodel = 'gpt-5'\nbase_url = '{base_url}'\n");
        Project::with_config(&(judge + "priced_as = 'openai'\n" + &budget(1.0))).one_hold().await
            as f64
    };
    let at_azure = of_gpt_5("https://acme.openai.azure.com/openai/v1").await;
    assert!((at_azure / of_gpt_5("https://gateway.test/v1").await - 1.1).abs() < 1e-4);
    let unknown = "[judges.default]\nmodel = 'gpt-5'\nbase_url = 'https://reseller.test/v1'";
    let project = Project::with_config(unknown);
    project.run_on("score - --dry-run", &jobs(0..1)).await.exits(2).says("no price is known");
}

#[tokio::test]
async fn a_daily_refresh_raises_a_price_and_never_lowers_one_unasked() {
    for on_postgres in [false, true] {
        let mut remote = Remote::start(on_postgres, "gpt-5", "", table(&[("gpt-5", 0.5)])).await;
        assert_eq!(remote.doctor().await["detail"], "the downloaded table is 0 days old");
        assert_eq!(remote.cost_of(0).await, BUILT_IN_NANOS);
        assert_eq!(remote.downloads().await, 1);
        let request = &remote.mirror.taken(1).await[0];
        let mut headers = Vec::from_iter(request.headers.keys().map(|name| name.as_str()));
        headers.sort_unstable();
        assert_eq!((&*request.path, headers), ("/", vec!["accept", "host", "user-agent"]));

        for (job, models) in [(1, ("gpt-5", 2.0)), (2, ("gpt-5", 1.5))] {
            remote.next_day(table(&[models])).await;
            remote.doctor().await;
            assert_eq!(remote.cost_of(job).await, RAISED_NANOS);
        }
        assert_eq!(remote.downloads().await, 3);
        let config = remote.project.read("juror.toml") + "[prices]\naccept_lower = true\n";
        remote.project.write("juror.toml", config);
        assert_eq!(remote.cost_of(3).await, RAISED_NANOS * 3 / 4);
    }
}

#[tokio::test]
async fn a_refresh_adds_a_model_which_then_stays() {
    for on_postgres in [false, true] {
        let mut remote = Remote::start(on_postgres, "novel", "", table(&[("novel", 2.0)])).await;
        assert_eq!(remote.cost_of(0).await, RAISED_NANOS);
        remote.next_day(table(&[("other", 1.0)])).await;
        remote.doctor().await;
        let worker = remote.project.worker().await;
        let queues = remote.project.queues().await;
        queues.publish(jobs(1..2)).await;
        queues.results(1).await;
        let results = remote.project.run("results").await.exits(0).lines();
        assert_eq!(cost_nanos(&results), 2 * RAISED_NANOS);
        assert_eq!(remote.downloads().await, 2);
        assert!(worker.metric("juror_price_table_age_seconds").await < DAY.as_secs_f64());
    }
}

#[tokio::test]
async fn a_damaged_or_huge_download_changes_nothing_and_is_not_tried_again_that_day() {
    let raised = table(&[("gpt-5", 2.0)]);
    let mut remote = Remote::start(false, "gpt-5", "", String::new()).await;
    let texts = [
        raised[..raised.len() - 1].to_owned(),
        "[]".to_owned(),
        table(&[("gpt-5", 1e9)]),
        raised.replace(r#""none""#, r#""(""#),
        raised.clone() + &" ".repeat(9 << 20),
    ];
    let tries = texts.len();
    for text in texts {
        remote.next_day(text).await;
        let check = remote.doctor().await;
        assert!(check["detail"].as_str().unwrap().contains("the last refresh failed"), "{check}");
    }
    assert_eq!((remote.cost_of(0).await, remote.downloads().await), (BUILT_IN_NANOS, tries));
}

#[tokio::test]
async fn work_goes_on_beside_a_source_that_never_answers() {
    let mut remote = Remote::start(false, "gpt-5", "", String::new()).await;
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    remote.project.set_env("JUROR_PRICES_URL", &url);
    assert_eq!(remote.cost_of(0).await, BUILT_IN_NANOS);
    silent.accept().await.unwrap();
}

#[tokio::test]
async fn only_a_listed_judge_off_the_machine_brings_a_download_and_the_age_shows() {
    let mut remote = Remote::start(true, "gpt-5", "", table(&[("gpt-5", 2.0)])).await;
    let config = remote.project.read("juror.toml");
    let own_rates = "usd_per_million = { input = 1, output = 5 }";
    for (job, other) in [
        (0, config.replace("http://judge.test/v1", remote.judge.url())),
        (1, config.replace("priced_as = 'openai'", own_rates)),
    ] {
        remote.project.write("juror.toml", other);
        remote.cost_of(job).await;
    }
    remote.project.write("juror.toml", config);
    remote.project.set_env("JUROR_PRICES_URL", "off");
    remote.database.as_ref().unwrap().advance(30 * DAY).await;
    assert_eq!((&remote.doctor().await["status"], remote.downloads().await), (&json!("stale"), 0));
    let status = remote.project.run("status").await.json();
    assert!(status["prices"]["age_seconds"].as_u64().unwrap() >= 30 * DAY.as_secs());
}

#[tokio::test]
async fn a_call_in_flight_keeps_its_price_and_the_next_has_the_new_one() {
    let first = table(&[("gpt-5", 1.0)]);
    let mut remote = Remote::start(false, "gpt-5", "timeout_seconds = 900\n", first).await;
    remote.doctor().await;
    let mut worker = remote.project.worker().await;
    let queues = remote.project.queues().await;
    remote.judge.withhold();
    queues.publish(jobs(0..1)).await;
    remote.judge.received(2).await;

    remote.next_day(table(&[("gpt-5", 2.0)])).await;
    let checking = remote.project.command("doctor").spawn().unwrap();
    remote.judge.received(3).await;
    let status = remote.project.run("status").await.json();
    let refreshed_at = status["prices"]["refreshed_at"].as_str().unwrap();
    worker.logged_after(&format!("prices that were downloaded at {refreshed_at}")).await;
    remote.judge.release();
    juror_tests::Run::of(checking).await.exits(0);
    queues.results(1).await;
    queues.publish(jobs(1..2)).await;
    let costs = async || {
        let results = remote.project.run("results").await.exits(0).lines();
        let mut costs = Vec::from_iter(results.iter().map(|it| nanos(&it["cost_usd"])));
        costs.sort_unstable();
        costs
    };
    eventually("both results", async || costs().await.len() == 2).await;
    assert_eq!(costs().await, [BUILT_IN_NANOS, RAISED_NANOS]);
}

#[tokio::test]
async fn a_batch_keeps_its_price_through_a_refresh() {
    for on_postgres in [false, true] {
        let first = table(&[("gpt-5", 1.0)]);
        let mut remote = Remote::start(on_postgres, "gpt-5", &batching("openai"), first).await;
        remote.doctor().await;
        remote.judge.slow_batches();
        let worker = remote.project.worker().await;
        let queues = remote.project.queues().await;
        queues.publish(jobs(0..1)).await;
        remote.judge.has_had(|steps| steps.contains(&BatchStep::Poll)).await;
        worker.stop().await;

        remote.next_day(table(&[("gpt-5", 2.0)])).await;
        remote.doctor().await;
        remote.judge.end_batches(usize::MAX);
        let _worker = remote.project.worker().await;
        queues.results(1).await;
        let results = remote.project.run("results").await.exits(0).lines();
        assert_eq!(cost_nanos(&results), BUILT_IN_NANOS / 2);
    }
}
