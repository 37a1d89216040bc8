//! One judge, namespace and store, and a timed run of any contender on them.

use std::{
    collections::HashSet,
    future::pending,
    ops::Range,
    process::Stdio,
    time::{Duration, Instant},
};

use juror_tests::{Call, Database, Project, Queues, Reply, ScriptedJudge, Service, Worker, budget};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, SqliteConnection};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::Command,
};

use crate::usage::{cpu_seconds, peak_megabytes, stolen_from_now};

const SAMPLE_BYTES: usize = 2048;
const POLL: Duration = Duration::from_millis(20);
const RUBRIC: &str = include_str!("../../../rubrics/safety.yaml");

pub struct Servers {
    pub broker: Service,
    pub postgres: Service,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    Sqlite,
    Postgres,
}

/// CPU is in milliseconds, and like statements and commits it is for one job.
#[derive(Clone, Copy, Default)]
pub struct Figures {
    pub rate: f64,
    pub cpu: f64,
    pub megabytes: f64,
    pub broker_cpu: f64,
    pub postgres_cpu: f64,
    pub statements: f64,
    pub commits: f64,
    /// The share of the machine's time that its host gave to others.
    pub stolen: f64,
}

pub struct Rig<'a> {
    pub judge: ScriptedJudge,
    pub project: Project,
    pub queues: Queues,
    servers: &'a Servers,
    database: Option<Database>,
    in_flight: usize,
}

/// Equal numbers give equal samples, under ids that start with `series`.
pub fn jobs(series: &str, numbers: Range<usize>) -> Vec<String> {
    let job = |number: usize| {
        let mut random = fastrand::Rng::with_seed(number as u64);
        let letter = |at| if at % 6 == 5 { ' ' } else { random.lowercase() };
        let output: String = (0..SAMPLE_BYTES).map(letter).collect();
        json!({"id": format!("{series}{number}"), "rubric": "safety", "output": output}).to_string()
    };
    numbers.map(job).collect()
}

/// autoevals asks for its verdict as a call to a tool.
pub fn verdict(call: &Call) -> Reply {
    if call.body.get("tools").is_none() {
        return call.verdict(1);
    }
    let function = json!({"name": "select_choice", "arguments": r#"{"choice": "1", "reasons": "As scripted."}"#});
    let calls = json!([{"id": "1", "type": "function", "function": function}]);
    call.says("").edit(|body| body["choices"][0]["message"]["tool_calls"] = calls)
}

impl Servers {
    pub async fn rig(&self, store: Store, in_flight: usize, latency: Duration) -> Rig<'_> {
        let judge = ScriptedJudge::start(move |call| verdict(call).after(latency)).await;
        self.rig_with(judge, store, in_flight, 1e6).await
    }

    pub async fn rig_with(
        &self,
        judge: ScriptedJudge,
        store: Store,
        in_flight: usize,
        cap: f64,
    ) -> Rig<'_> {
        let settings = format!("concurrency = {in_flight}\nresults_queue_limit = 1000000\n");
        let mut project = Project::with_config(&(settings + &judge.config() + &budget(cap)));
        project.set_env("JUROR_REDACT_KEY", "a key for the runs that redact");
        project.use_broker(&self.broker);
        let mut database = None;
        if store == Store::Postgres {
            project.set_env(
                "JUROR_STORE",
                &database.insert(Database::plain(&self.postgres).await).url,
            );
        }
        // Every contender gets the queues that a worker declares.
        project.worker().await.stop().await;
        Rig { queues: project.queues().await, judge, project, servers: self, database, in_flight }
    }
}

impl Rig<'_> {
    /// `juror work` on a full queue, of which `calls` jobs are new to the cache.
    pub async fn worker(&self, jobs: Vec<String>, calls: usize) -> Figures {
        self.worker_beside(jobs, calls, async |_| pending().await).await
    }

    /// The same, with `other_load` running until the last job has ended.
    pub async fn worker_beside(
        &self,
        jobs: Vec<String>,
        calls: usize,
        other_load: impl AsyncFnOnce(&Worker),
    ) -> Figures {
        let (count, earlier_calls) = (self.fill(jobs).await, self.judge.calls());
        let worker = self.project.worker().await;
        let mut figures = tokio::select! {
            figures = self.timed(worker.pid(), count, self.published(count)) => figures,
            () = other_load(&worker) => panic!("the other load ended before the jobs"),
        };
        figures.statements = worker.metric("juror_store_statements_total").await / count as f64;
        figures.commits = worker.metric("juror_store_commits_total").await / count as f64;
        worker.stop().await;
        self.check(count, earlier_calls + calls).await;
        figures
    }

    /// Another program on a full queue. It is given the broker, the namespace and the calls in flight.
    pub async fn queue_peer(&self, mut peer: Command, jobs: Vec<String>) -> Figures {
        let count = self.fill(jobs).await;
        peer.args([self.project.broker_url(), self.project.namespace()]);
        let mut peer = self.as_peer(peer).spawn().unwrap();
        self.judge.received(1).await;
        let figures = self.timed(peer.id().unwrap(), count, self.published(count)).await;
        peer.kill().await.unwrap();
        self.check(count, count).await;
        figures
    }

    /// A program that reads jobs and writes results. Its input stays open until it is measured.
    pub async fn filter(&self, mut command: Command, jobs: Vec<String>) -> Figures {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (count, mut input) = (jobs.len(), child.stdin.take().unwrap());
        let feeding = tokio::spawn(async move {
            input.write_all((jobs.join("\n") + "\n").as_bytes()).await.unwrap();
            input
        });
        let (mut output, mut lines) =
            (BufReader::new(child.stdout.take().unwrap()).lines(), Vec::new());
        self.judge.received(1).await;
        let reading = async {
            while lines.len() < count {
                lines.push(output.next_line().await.unwrap().expect("a result for each job"));
            }
        };
        let figures = self.timed(child.id().unwrap(), count, reading).await;
        drop(feeding.await);
        assert!(child.wait().await.unwrap().success());
        let results = lines.iter().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let scored: HashSet<_> =
            results.filter(|it| it["score"] == 1).map(|it| it["job_id"].to_string()).collect();
        assert_eq!((scored.len(), self.judge.calls()), (count, count));
        figures
    }

    /// It sees no environment but the judge's address and the rubric's instructions.
    pub fn as_peer(&self, mut peer: Command) -> Command {
        let system = RUBRIC.split("system: |\n").nth(1).unwrap().split("\nprompt:").next().unwrap();
        let judge = [("OPENAI_BASE_URL", self.judge.url()), ("OPENAI_API_KEY", "none")];
        peer.arg(self.in_flight.to_string()).kill_on_drop(true);
        peer.env_clear().envs(judge).env("SYSTEM_PROMPT", system);
        peer
    }

    /// Runs `statements` in the store, and then has Juror index the results that they added.
    pub async fn add_rows(&self, statements: &str) -> Duration {
        // The backlog marks the rows as data that was stored before an upgrade.
        let statements =
            format!("{statements} INSERT INTO index_backlog SELECT 0, MAX(seq) FROM results;");
        match &self.database {
            Some(database) => database.execute(&statements).await,
            None => {
                let file = self.project.path().join("juror.db");
                let mut connection =
                    SqliteConnection::connect(file.to_str().unwrap()).await.unwrap();
                let statements = format!("PRAGMA cache_size = -400000; BEGIN; {statements} COMMIT");
                sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut connection).await.unwrap();
                connection.close().await.unwrap();
            }
        }
        let started = Instant::now();
        assert!(self.project.command("results --limit 1").output().await.unwrap().status.success());
        let indexing = started.elapsed();
        if let Some(database) = &self.database {
            database.execute("VACUUM ANALYZE").await;
            database.execute("CHECKPOINT").await;
        }
        indexing
    }

    pub fn add_to_config(&self, more: &str) {
        self.project.write("juror.toml", self.project.read("juror.toml") + "\n" + more);
    }

    pub fn store_url(&self) -> &str {
        &self.database.as_ref().unwrap().url
    }

    pub async fn fill(&self, jobs: Vec<String>) -> usize {
        self.project.run_on("submit -", &jobs).await.exits(0);
        jobs.len()
    }

    /// Leaves the servers nothing to tidy up during the next run.
    pub async fn clear_away(self) {
        for queue in ["jobs", "results"] {
            self.queues.delete(queue).await;
        }
        if let Some(database) = self.database {
            database.remove(&self.servers.postgres).await;
        }
    }

    pub async fn published(&self, count: usize) {
        let mut ticks = tokio::time::interval(POLL);
        let polling = async {
            while (self.queues.depth("results").await as usize) < count {
                ticks.tick().await;
            }
        };
        tokio::time::timeout(Duration::from_secs(600), polling).await.expect("every job ends");
    }

    async fn timed(&self, pid: u32, jobs: usize, work: impl Future<Output = ()>) -> Figures {
        let pids = [pid, self.servers.broker.pid(), self.servers.postgres.pid()];
        let (before, started) = (pids.map(cpu_seconds), Instant::now());
        let stolen = stolen_from_now();
        work.await;
        let rate = jobs as f64 / started.elapsed().as_secs_f64();
        let [cpu, broker_cpu, postgres_cpu] =
            [0, 1, 2].map(|at| (cpu_seconds(pids[at]) - before[at]) * 1e3 / jobs as f64);
        Figures {
            rate,
            cpu,
            megabytes: peak_megabytes(pid),
            stolen: stolen(),
            broker_cpu,
            postgres_cpu,
            ..Figures::default()
        }
    }

    pub async fn check(&self, jobs: usize, calls: usize) {
        let mut scored = HashSet::new();
        let receive = |message: juror_tests::Message| {
            assert_eq!(message.routing_key, "safety.scored");
            scored.insert(message.properties.message_id().clone());
        };
        self.queues.each("results", jobs, receive).await;
        assert_eq!(
            (scored.len(), self.judge.calls(), self.queues.depth("results").await),
            (jobs, calls, 0)
        );
    }
}
