//! Workers on one PostgreSQL, and the guarantees that every test of them ends by checking.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use futures_util::future::join_all;
use serde_json::Value;

use crate::{Database, Project, ScriptedJudge, Service, Worker, eventually, nanos};

pub struct Fleet {
    pub judge: ScriptedJudge,
    pub project: Project,
    pub database: Database,
    pub workers: Vec<Worker>,
    sent: HashSet<String>,
    published: Vec<Value>,
}

/// How a fleet ended.
pub struct Ending {
    /// Each result that was published, once.
    pub results: Vec<Value>,
    /// How many messages that took.
    pub messages: usize,
    /// What the first budget charged beyond the judge's bill.
    pub excess_nanos: u64,
    pub presumed_nanos: u64,
}

impl Fleet {
    /// On the shared servers, with no workers yet.
    pub async fn new(judge: ScriptedJudge, config: &str) -> Self {
        Self::on(Service::postgres(), judge, config).await
    }

    pub async fn on(postgres: &Service, judge: ScriptedJudge, config: &str) -> Self {
        let (mut project, database) = (Project::empty(), Database::create(postgres).await);
        project.write("rubrics/polite.yaml", crate::RUBRIC);
        project.set_env("JUROR_STORE", &database.url);
        let (workers, sent, published) = Default::default();
        let fleet = Self { judge, project, database, workers, sent, published };
        fleet.configure(config);
        fleet
    }

    /// For the workers that start from now on. `JUDGE` stands for the judge's table.
    pub fn configure(&self, config: &str) {
        self.project.configure(&config.replace("JUDGE", &self.judge.config()));
    }

    /// Starts them together, and waits until all consume.
    pub async fn add_workers(&mut self, count: usize) {
        self.workers.extend(join_all((0..count).map(|_| self.project.worker())).await);
    }

    /// Adds a worker with one variable of its own.
    pub async fn add_worker_with(&mut self, name: &str, value: &str) {
        let child = self.project.command("work").env(name, value).spawn().unwrap();
        self.workers.push(Worker::watch(child).await.ready().await);
    }

    /// Each job needs an `id`.
    pub async fn send(&mut self, jobs: Vec<String>) {
        let id = |job: &String| text(&serde_json::from_str(job).unwrap(), "id");
        self.sent.extend(jobs.iter().map(id));
        self.project.queues().await.publish(jobs).await;
    }

    /// Waits until this many jobs have a published result, and returns all that came.
    pub async fn answered(&mut self, jobs: usize) -> &[Value] {
        let queues = self.project.queues().await;
        eventually("results", async || {
            let ready = queues.depth("results").await as usize;
            if ready > 0 {
                self.published.extend(queues.results(ready).await);
            }
            let answered = self.published.iter().map(|result| result["job_id"].as_str());
            answered.collect::<HashSet<_>>().len() >= jobs
        })
        .await;
        &self.published
    }

    /// Like [`Fleet::finish`], for jobs that would cost more than the cap. Only then does staying
    /// under it prove anything, so this checks that it was reached, to within one hold.
    pub async fn finish_at_the_cap(&mut self) -> Ending {
        let ending = self.finish().await;
        let unscored = ending.results.iter().filter(|result| result["status"] != "scored");
        let causes: HashSet<_> = unscored.map(|result| text(&result["cause"], "kind")).collect();
        assert_eq!(causes, HashSet::from(["budget_exhausted".to_owned()]));
        let (budget, hold) = (self.project.budget().await, self.project.one_hold().await);
        let left = nanos(&budget["limit_usd"]) - nanos(&budget["spent_usd"]);
        assert!(left < hold, "{left} nano-dollars are left, and a call needs {hold}");
        ending
    }

    /// Waits for every job, stops the workers, and checks the guarantees against the first budget.
    pub async fn finish(&mut self) -> Ending {
        self.answered(self.sent.len()).await;
        join_all(self.workers.drain(..).map(Worker::stop)).await;
        self.answered(0).await;
        let answered = self.published.iter().map(|result| text(result, "job_id"));
        assert!(answered.collect::<HashSet<_>>() == self.sent, "every job has a result");

        let stored = self.project.run("results").await.exits(0).results();
        let stored: HashMap<_, _> = stored.iter().map(|it| (text(it, "id"), it)).collect();
        let mut results = HashMap::new();
        for result in &self.published {
            let id = text(result, "id");
            if result["status"] == "scored" {
                assert_eq!(result, stored[&id], "a scored result never changes");
            }
            results.insert(id.clone(), stored[&id].clone());
        }

        // The holds of workers that died are open until their calls would have timed out.
        self.database.advance(Duration::from_secs(700)).await;
        let budget = self.project.budget().await;
        let [spent, cap, presumed_nanos] =
            ["spent_usd", "limit_usd", "presumed_usd"].map(|field| nanos(&budget[field]));
        let bill = self.judge.bill_nanos();
        assert!(bill <= spent && spent <= cap, "billed {bill}, charged {spent}, capped at {cap}");
        let open = "SELECT (SELECT COUNT(*) FROM holds WHERE NOT expired) + COUNT(*)
                    FROM account_lines WHERE held_nanos + held_tokens + held_calls > 0";
        assert_eq!(self.database.number(open).await, 0, "no hold is left open");
        Ending {
            results: results.into_values().collect(),
            messages: self.published.len(),
            excess_nanos: spent - bill,
            presumed_nanos,
        }
    }
}

fn text(value: &Value, name: &str) -> String {
    value[name].as_str().unwrap().to_owned()
}
