//! Juror beside its peers and the limit, with the ledger, stored results and confirms all on.
//! Arguments name the parts to run. CPU and memory come from `/proc`, so this runs on Linux.

mod distance;
mod features;
mod growth;
mod queries;
mod readers;
mod relay;
mod rig;
mod spans;
mod table;
mod usage;

use std::{
    collections::HashMap,
    ops::RangeInclusive,
    sync::LazyLock,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use juror_tests::{ScriptedJudge, Service, nanos};
use tokio::process::Command;

use self::{
    rig::{Figures, Rig, Servers, Store, jobs},
    table::{median, medians, target},
};

static RUNS: LazyLock<usize> =
    LazyLock::new(|| std::env::var("RUNS").map_or(3, |runs| runs.parse().unwrap()));
const JOBS: usize = 30_000;
/// The Python peers take as long over these.
const FEWER_JOBS: usize = 4000;
const IN_FLIGHT: usize = 1000;
const SLOW: Duration = Duration::from_millis(500);
const STORES: [(Store, &str); 2] = [(Store::Sqlite, "SQLite"), (Store::Postgres, "PostgreSQL")];
const PARTS: [&str; 17] = [
    "peers",
    "cache",
    "in-flight",
    "latency",
    "workers",
    "features",
    "distance",
    "backlog",
    "growth-sqlite",
    "growth-postgres",
    "queries-sqlite",
    "queries-postgres",
    "pages-sqlite",
    "pages-postgres",
    "readers",
    "spans",
    "upgrade",
];

fn main() {
    rlimit::increase_nofile_limit(8192).unwrap();
    let arguments: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [word, broker, namespace, in_flight] = &arguments[..]
        && word == "relay"
    {
        let relaying = relay::run(broker, namespace, in_flight.parse().unwrap());
        return tokio::runtime::Runtime::new().unwrap().block_on(relaying);
    }
    assert!(arguments.iter().all(|word| PARTS.contains(&&**word)), "the parts are {PARTS:?}");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let (broker, postgres) =
            tokio::join!(Service::own_broker(1, None), Service::own_postgres(None));
        let servers = Servers { broker, postgres };
        println!("Medians of {} runs. CPU, statements and commits are for one job.", *RUNS);
        for part in PARTS
            .iter()
            .filter(|part| arguments.is_empty() || arguments.iter().any(|it| it == *part))
        {
            match *part {
                "peers" => peers(&servers).await,
                "cache" => cache(&servers).await,
                "in-flight" => in_flight(&servers).await,
                "features" => features::run(&servers).await,
                "distance" => distance::run(&servers).await,
                "latency" => latency(&servers).await,
                "backlog" => growth::backlog(&servers).await,
                "upgrade" => growth::upgrade(&servers).await,
                "growth-sqlite" => growth::stored_results(&servers, STORES[0]).await,
                "growth-postgres" => growth::stored_results(&servers, STORES[1]).await,
                "queries-sqlite" => queries::run(&servers, STORES[0]).await,
                "queries-postgres" => queries::run(&servers, STORES[1]).await,
                "pages-sqlite" => queries::pages(&servers, STORES[0]).await,
                "pages-postgres" => queries::pages(&servers, STORES[1]).await,
                "readers" => readers::run(&servers).await,
                "spans" => spans::run(&servers).await,
                _ => workers(&servers).await,
            }
        }
    });
}

fn at_least(figure: f64) -> RangeInclusive<f64> {
    figure..=f64::INFINITY
}

fn at_most(figure: f64) -> RangeInclusive<f64> {
    f64::NEG_INFINITY..=figure
}

async fn repeated<T>(mut run: impl AsyncFnMut() -> T) -> Vec<T> {
    let mut runs = Vec::new();
    for _ in 0..*RUNS {
        runs.push(run().await);
    }
    runs
}

impl Servers {
    /// One run on a rig of its own, with an instant judge.
    async fn once<T>(
        &self,
        store: Store,
        in_flight: usize,
        run: impl AsyncFnOnce(&Rig<'_>) -> T,
    ) -> T {
        let rig = self.rig(store, in_flight, Duration::ZERO).await;
        let outcome = run(&rig).await;
        rig.clear_away().await;
        outcome
    }
}

/// The contenders take turns, so that a change in the machine's speed meets them all.
async fn peers(servers: &Servers) {
    let python = |script: &str| {
        let mut command =
            Command::new(std::env::var("JUROR_TEST_PYTHON").expect("run `make bench`"));
        command.arg(format!("{}/benches/speed/{script}", env!("CARGO_MANIFEST_DIR")));
        command
    };
    let relay = || {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.arg("relay");
        command
    };
    let (many, fewer, file) = (|| jobs("", 0..JOBS), || jobs("", 0..FEWER_JOBS), Store::Sqlite);
    let runs = repeated(async || {
        [
            servers.once(file, IN_FLIGHT, async |rig| rig.queue_peer(relay(), many()).await).await,
            servers.once(file, IN_FLIGHT, async |rig| rig.worker(many(), JOBS).await).await,
            servers
                .once(Store::Postgres, IN_FLIGHT, async |rig| rig.worker(many(), JOBS).await)
                .await,
            servers
                .once(file, IN_FLIGHT, async |rig| {
                    rig.filter(rig.project.command("score -"), many()).await
                })
                .await,
            servers
                .once(file, 64, async |rig| {
                    rig.queue_peer(python("queue_worker.py"), fewer()).await
                })
                .await,
            servers
                .once(file, 20, async |rig| {
                    rig.filter(rig.as_peer(python("file_scorer.py")), fewer()).await
                })
                .await,
        ]
    });
    let rows @ [relay, sqlite, postgres, score, python, autoevals] = medians(&runs.await);
    let names = [
        "Bare relay",
        "Juror, SQLite",
        "Juror, PostgreSQL",
        "`juror score`",
        "Python worker",
        "autoevals",
    ];
    table::print("Instant judge", names, rows);
    for ((_, store), juror) in STORES.iter().zip([sqlite, postgres]) {
        target(
            &format!("{store}, jobs/s to the Python worker's"),
            juror.rate / python.rate,
            at_least(10.0),
        );
        target(&format!("{store}, jobs/s to the relay's"), juror.rate / relay.rate, at_least(0.65));
        target(
            &format!("{store}, the Python worker's CPU to Juror's"),
            python.cpu / juror.cpu,
            at_least(10.0),
        );
    }
    println!("       `juror score`, jobs/s to autoevals's: {:.2}", score.rate / autoevals.rate);
}

/// The second worker is new, so each verdict comes from the store and not from memory.
async fn cache(servers: &Servers) {
    for (store, name) in STORES {
        let both = async |rig: &Rig<'_>| {
            [
                rig.worker(jobs("", 0..JOBS), JOBS).await,
                rig.worker(jobs("again-", 0..JOBS), 0).await,
            ]
        };
        let rows @ [uncached, cached] =
            medians(&repeated(async || servers.once(store, IN_FLIGHT, both).await).await);
        table::print(name, ["Uncached", "All cache hits"], rows);
        target(
            &format!("{name}, cached jobs/s to uncached"),
            cached.rate / uncached.rate,
            at_least(1.5),
        );
    }
}

async fn in_flight(servers: &Servers) {
    let run = async |store| {
        let rig = servers.rig(store, IN_FLIGHT, SLOW).await;
        let figures = rig.worker(jobs("", 0..JOBS), JOBS).await;
        rig.clear_away().await;
        figures
    };
    let rows =
        medians(&repeated(async || [run(Store::Sqlite).await, run(Store::Postgres).await]).await);
    table::print("1,000 in flight, 500 ms judge", STORES.map(|store| store.1), rows);
    for ((_, store), Figures { rate, megabytes, .. }) in STORES.iter().zip(rows) {
        target(&format!("{store}, share of the ideal 2,000 jobs/s"), rate / 2000.0, at_least(0.9));
        target(&format!("{store}, peak MB"), megabytes, at_most(150.0));
    }
}

/// From before a job is published until its result is consumed, at 100 jobs a second.
async fn latency(servers: &Servers) {
    const JUDGE: Duration = Duration::from_millis(100);
    const COUNT: usize = 1600;
    /// While these run, the worker opens its connections.
    const WARM_UP: usize = 100;
    println!();
    for (store, name) in STORES {
        let runs = repeated(async || {
            let rig = servers.rig(store, 64, JUDGE).await;
            let (worker, sender) = (rig.project.worker().await, rig.project.queues().await);
            let (start, mut arrived, stolen) =
                (Instant::now(), HashMap::new(), usage::stolen_from_now());
            let sending = join_all((0..).zip(jobs("", 0..COUNT)).map(async |(number, job)| {
                tokio::time::sleep_until((start + Duration::from_millis(10) * number).into()).await;
                let sent = Instant::now();
                sender.publish([job]).await;
                sent
            }));
            let receive = |message: juror_tests::Message| {
                assert_eq!(message.routing_key, "safety.scored");
                arrived
                    .insert(message.json()["job_id"].as_str().unwrap().to_owned(), Instant::now());
            };
            let (sent, ()) = tokio::join!(sending, rig.queues.each("results", COUNT, receive));
            let added =
                |(number, sent): (usize, &Instant)| arrived[&number.to_string()] - *sent - JUDGE;
            let mut added: Vec<_> = sent.iter().enumerate().skip(WARM_UP).map(added).collect();
            added.sort();
            worker.stop().await;
            assert_eq!(rig.judge.calls(), COUNT);
            rig.clear_away().await;
            let percentile =
                |percent: usize| added[added.len() * percent / 100].as_secs_f64() * 1e3;
            [percentile(50), percentile(99), stolen() * 100.0]
        })
        .await;
        let [p50, p99, stolen] = [0, 1, 2].map(|at| median(runs.iter().map(|run| run[at])));
        target(
            &format!("{name}, p99 of added ms (p50 {p50:.1}, {stolen:.0}% stolen)"),
            p99,
            at_most(25.0),
        );
    }
}

/// The cap pays for 20 of 24 rounds of calls. The rate is that of rounds 3 to 14, when it is still far off.
async fn workers(servers: &Servers) {
    const EACH: usize = 64;
    const CALL_USD: f64 = 0.004;
    let run = async |workers: usize| {
        let verdict = r#"{"score": 1, "reason": "As scripted."}"#;
        let judge =
            ScriptedJudge::start(|call| call.says_using(verdict, 3000, 200).after(SLOW)).await;
        let round = EACH * workers;
        let rig =
            servers.rig_with(judge, Store::Postgres, EACH, (20 * round) as f64 * CALL_USD).await;
        let count = rig.fill(jobs("", 0..24 * round)).await;
        let fleet = join_all((0..workers).map(|_| rig.project.worker())).await;
        rig.judge.received(3 * round).await;
        let (started, calls) = (Instant::now(), rig.judge.calls());
        rig.judge.received(calls + 12 * round).await;
        let rate = (12 * round) as f64 / started.elapsed().as_secs_f64();
        rig.published(count).await;
        join_all(fleet.into_iter().map(juror_tests::Worker::stop)).await;
        let (budget, bill) = (rig.project.budget().await, rig.judge.bill_nanos());
        assert!(
            bill == nanos(&budget["spent_usd"]) && bill <= nanos(&budget["limit_usd"]),
            "{budget}"
        );
        let results = rig.queues.results(count).await;
        assert_eq!(
            results.iter().filter(|result| result["status"] == "scored").count(),
            rig.judge.calls()
        );
        rig.clear_away().await;
        [rate, bill as f64 / nanos(&budget["limit_usd"]) as f64]
    };
    println!();
    let mut alone = None;
    for workers in [1, 2, 4, 8] {
        let runs = repeated(async || run(workers).await).await;
        let [rate, used] = [0, 1].map(|at| median(runs.iter().map(|run| run[at])));
        let measure = format!(
            "{workers} of 8 workers, {rate:.0} jobs/s, billed {:.1}% of the cap, share of linear",
            used * 100.0
        );
        target(&measure, rate / *alone.get_or_insert(rate) / workers as f64, at_least(0.9));
    }
}
