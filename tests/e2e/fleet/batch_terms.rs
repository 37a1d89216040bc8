//! A batch keeps the terms that it was sent under, and a call that is not sent yet obeys today's.

use std::time::Duration;

use juror_tests::{
    BatchStep, Database, Fate, Project, Queues, ScriptedJudge, Service, Worker, budget, eventually,
    jobs, nanos,
};

use crate::{
    batches::{HALF_NANOS, batching},
    count,
};

const JOBS: usize = 4;

/// A worker that follows its config, with jobs that are parked for a batch.
struct Parked {
    judge: ScriptedJudge,
    project: Project,
    database: Option<Database>,
    worker: Worker,
    queues: Queues,
}

impl Parked {
    /// The calls are gathered for `wait` seconds, and their batch runs until the test ends it.
    async fn start(on_postgres: bool, wait: &str) -> Self {
        let judge = ScriptedJudge::approving().await;
        judge.slow_batches();
        let batching = batching("openai").replace("0.3", wait);
        let key = "api_key_env = 'FIRST_KEY'\n";
        let mut project =
            Project::with_config(&format!("{}{key}{batching}{}", judge.config(), budget(1.0)));
        project.set_env("FIRST_KEY", "the-first-key");
        let mut database = None;
        if on_postgres {
            let created = database.insert(Database::create(Service::postgres()).await);
            project.set_env("JUROR_STORE", &created.url);
        }
        let worker = project.reloading("work").await;
        let queues = project.queues().await;
        queues.publish(jobs(0..JOBS)).await;
        worker.reaches("juror_parked_jobs", JOBS as f64).await;
        Self { judge, project, database, worker, queues }
    }

    async fn unsent(on_postgres: bool) -> Self {
        Self::start(on_postgres, "3600").await
    }

    /// All the calls are in one batch.
    async fn sent(on_postgres: bool) -> Self {
        let parked = Self::unsent(on_postgres).await;
        parked.reload(&[("= 3600", "= 0.1")]).await;
        parked.judge.has_had(|steps| steps.contains(&BatchStep::Poll)).await;
        parked
    }

    /// Replaces each text in the config, and waits until the worker has taken that up.
    async fn reload(&self, changes: &[(&str, &str)]) {
        const APPLIED: &str = r#"juror_config_reloads_total{outcome="applied"}"#;
        let before = self.worker.metric(APPLIED).await;
        let config = self.project.read("juror.toml");
        let config = changes.iter().fold(config, |text, (from, to)| text.replace(from, to));
        self.project.write("juror.toml", config);
        self.worker.reaches(APPLIED, before + 1.0).await;
    }

    /// Lets every batch run, and says how many jobs then have this status.
    async fn ended_as(&self, status: &str) -> usize {
        self.judge.end_batches(usize::MAX);
        count(&self.queues.results(JOBS).await, "/status", status)
    }

    /// What the ledger has charged and what it holds, in calls at half the first price.
    async fn charged_and_held(&self) -> [u64; 2] {
        let ledger = self.project.budget().await;
        ["spent_usd", "held_usd"].map(|field| nanos(&ledger[field]).div_ceil(HALF_NANOS))
    }
}

const CHEAPER: (&str, &str) = ("input = 1.0, output = 5.0", "input = 0.25, output = 1.25");
const DEARER: (&str, &str) = ("input = 1.0, output = 5.0", "input = 4.0, output = 20.0");

#[tokio::test]
async fn a_batch_is_charged_at_the_price_that_it_was_sent_under() {
    for (on_postgres, price) in [(false, CHEAPER), (true, DEARER)] {
        let parked = Parked::sent(on_postgres).await;
        parked.reload(&[price]).await;
        assert_eq!(parked.ended_as("scored").await, JOBS);
        assert_eq!(parked.charged_and_held().await, [JOBS as u64, 0]);
    }
}

#[tokio::test]
async fn a_call_that_is_not_sent_yet_takes_a_new_price_or_model() {
    let cases = [(false, DEARER, 4), (true, ("'scripted'", "'newer'"), 1)];
    for (on_postgres, change, price) in cases {
        let parked = Parked::unsent(on_postgres).await;
        parked.reload(&[change, ("= 3600", "= 0.1")]).await;
        assert_eq!(parked.ended_as("scored").await, JOBS);
        assert_eq!(parked.charged_and_held().await, [price * JOBS as u64, 0]);
        assert_eq!(parked.judge.calls(), JOBS);
    }
}

#[tokio::test]
async fn a_batch_of_a_model_or_an_address_that_is_gone_is_cancelled_paid_for_and_deleted() {
    let elsewhere = ScriptedJudge::approving().await;
    for on_postgres in [false, true] {
        let parked = Parked::sent(on_postgres).await;
        match on_postgres {
            false => parked.reload(&[("'scripted'", "'newer'")]).await,
            true => parked.reload(&[(parked.judge.url(), elsewhere.url())]).await,
        }
        parked.judge.has_had(|steps| steps.contains(&BatchStep::Cancel)).await;
        assert_eq!(parked.ended_as("scored").await, JOBS);
        parked.judge.keeps_no_samples().await;
        // The scripted judge runs one call of a batch that is cancelled.
        assert_eq!(parked.charged_and_held().await, [JOBS as u64 + 1, 0]);
    }
}

#[tokio::test]
async fn an_unsent_call_that_no_job_waits_for_is_released_once_its_model_is_gone() {
    let parked = Parked::unsent(true).await;
    // As if the worker had been killed between making each call and parking its job.
    let database = parked.database.as_ref().unwrap();
    database.execute("DELETE FROM parked_samples; DELETE FROM parked_jobs").await;
    assert_ne!(parked.charged_and_held().await[1], 0);

    parked.reload(&[("'scripted'", "'newer'"), ("= 3600", "= 0.1")]).await;
    eventually("the holds to go", async || parked.charged_and_held().await == [0, 0]).await;
    assert_eq!(database.number("SELECT COUNT(*) FROM batch_bodies").await, 0);
}

#[tokio::test]
async fn a_call_that_is_not_sent_yet_obeys_a_lower_cap() {
    for on_postgres in [false, true] {
        let parked = Parked::unsent(on_postgres).await;
        parked.project.run("budget set all 0").await.exits(0);
        parked.reload(&[("= 3600", "= 0.1")]).await;
        assert_eq!(parked.ended_as("skipped").await, JOBS);
        assert_eq!((parked.judge.calls(), parked.charged_and_held().await), (0, [0, 0]));
    }
}

#[tokio::test]
async fn a_call_that_is_not_sent_yet_obeys_a_new_budget() {
    let parked = Parked::unsent(false).await;
    let added = "usd = 1\n[[budgets]]\nname = 'few'\nper = 'total'\ncalls = 1\n";
    parked.reload(&[("usd = 1\n", added), ("= 3600", "= 0.1")]).await;
    assert_eq!((parked.ended_as("scored").await, parked.judge.calls()), (1, 1));
}

#[tokio::test]
async fn a_budget_that_refuses_a_batched_call_raises_the_alarm() {
    let judge = ScriptedJudge::approving().await;
    let config = format!("{}{}{}", judge.config(), batching("openai"), budget(0.0001));
    let project = Project::with_config(&config);
    let (_worker, queues) = (project.worker().await, project.queues().await);
    queues.publish(jobs(0..1)).await;
    assert_eq!(queues.results(1).await[0]["status"], "skipped");
    eventually("the alarm", async || project.run("alarms").await.stdout.contains("`all`")).await;
}

#[tokio::test]
async fn a_batch_that_has_not_ended_in_three_days_is_cancelled_before_it_is_asked_again() {
    let parked = Parked::sent(true).await;
    parked.database.as_ref().unwrap().advance(Duration::from_secs(73 * 3600)).await;
    let is_dealt_with = |step: &BatchStep| matches!(step, BatchStep::Cancel | BatchStep::Delete);
    parked.judge.has_had(|steps| steps.iter().any(is_dealt_with)).await;
    assert!(parked.judge.batch_steps().contains(&BatchStep::Cancel));
    assert_eq!((parked.ended_as("scored").await, parked.judge.calls()), (JOBS, JOBS));
    parked.judge.keeps_no_samples().await;
    assert_eq!(parked.charged_and_held().await, [JOBS as u64, 0]);
}

#[tokio::test]
async fn a_model_that_has_no_batches_shows_in_the_status_and_its_jobs_wait_for_another() {
    let parked = Parked::unsent(false).await;
    parked.judge.script_batches(|step, before| match (step, before) {
        (BatchStep::Submit, 0) => Fate::FailsAs("model_not_found"),
        _ => Fate::Served,
    });
    parked.reload(&[("= 3600", "= 0.1")]).await;
    eventually("the status", async || {
        parked.project.run("status").await.stdout.contains("it takes no batches")
    })
    .await;
    parked.reload(&[("'scripted'", "'newer'")]).await;
    assert_eq!(parked.ended_as("scored").await, JOBS);
}
