//! The fleet's processes and servers, and what can befall them.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use nix::sys::signal::Signal;
use tokio::{sync::watch, time::sleep};

use super::{forgetting::forget_a_user, judge::Script, traffic::RUBRICS};
use crate::{Database, Project, Proxy, RUBRIC, Service, Worker, eventually};

const WORKERS: usize = 3;
const INTAKES: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    KillWorker,
    KillIntake,
    FreezeWorker,
    FreezeIntake,
    CloseConnections,
    CutNetwork,
    JudgeErrors,
    RestartStore,
    RestartBroker,
    /// To other prices and models.
    Reload,
    Forget,
}

/// With how many of a thousand each is.
const MIX: [(Fault, usize); 11] = [
    (Fault::RestartBroker, 8),
    (Fault::Forget, 10),
    (Fault::RestartStore, 12),
    (Fault::CutNetwork, 60),
    (Fault::FreezeIntake, 80),
    (Fault::FreezeWorker, 100),
    (Fault::Reload, 100),
    (Fault::CloseConnections, 100),
    (Fault::KillIntake, 150),
    (Fault::JudgeErrors, 150),
    (Fault::KillWorker, 230),
];

/// A short plan has the rare ones too.
pub(super) fn plan(faults: usize, random: &mut Rng) -> Vec<Fault> {
    let each = MIX.map(|(fault, share)| vec![fault; (share * faults / 1000).max(1)]).concat();
    let mut plan =
        Vec::from_iter(each.into_iter().chain([Fault::KillWorker].repeat(faults)).take(faults));
    random.shuffle(&mut plan);
    plan
}

pub(super) fn describe(plan: &[Fault]) -> String {
    let count = |fault| plan.iter().filter(|it| **it == fault).count();
    MIX.map(|(fault, _)| format!("{} {fault:?}", count(fault))).join(", ")
}

pub(super) struct Servers {
    pub(super) project: Project,
    pub(super) database: Database,
    broker: Service,
    postgres: Service,
    /// Before the broker and the store, for the first worker and the first intake.
    proxies: [Proxy; 2],
    /// The workers, and then the intakes.
    processes: Vec<Worker>,
    intake_urls: watch::Sender<Vec<String>>,
    script: Arc<Script>,
    /// The first is the one in force.
    configs: Vec<String>,
    collector_is_away: watch::Sender<bool>,
    forgotten_users: usize,
}

impl Servers {
    pub(super) async fn start(configs: Vec<String>, script: Arc<Script>) -> Self {
        let (broker, postgres) =
            tokio::join!(Service::own_broker(1, None), Service::own_postgres(None));
        let (mut project, database) =
            (Project::with_config(&configs[0]), Database::create(&postgres).await);
        project.use_broker(&broker);
        project.set_env("JUROR_STORE", &database.url);
        for (name, more) in RUBRICS {
            project.write(&format!("rubrics/{name}.yaml"), RUBRIC.replace("polite", name) + more);
        }
        project.worker().await.stop().await;
        project.publish("Kindly?").await;
        let proxies = [Proxy::before(&broker.url).await, Proxy::before(&database.url).await];
        let (processes, intake_urls) = Default::default();
        let (collector_is_away, forgotten_users) = Default::default();
        let mut servers = Self {
            project,
            database,
            broker,
            postgres,
            proxies,
            processes,
            intake_urls,
            script,
            configs,
            collector_is_away,
            forgotten_users,
        };
        for number in 0..WORKERS + INTAKES {
            servers.launch(number).await;
        }
        servers
    }

    pub(super) fn queue_names(&self) -> [String; 2] {
        [self.broker.url.clone(), format!("{}.results", self.project.namespace())]
    }

    pub(super) fn intake_urls(&self) -> watch::Receiver<Vec<String>> {
        self.intake_urls.subscribe()
    }

    pub(super) fn collector_is_away(&self) -> watch::Receiver<bool> {
        self.collector_is_away.subscribe()
    }

    async fn launch(&mut self, number: usize) {
        let server = if number < WORKERS { "work" } else { "serve" };
        let mut command = self.project.command(&format!("{server} --config juror.toml"));
        if number.is_multiple_of(WORKERS) {
            command
                .env("JUROR_BROKER", &self.proxies[0].url)
                .env("JUROR_STORE", &self.proxies[1].url);
        }
        self.processes.insert(number, Worker::watch(command.spawn().unwrap()).await);
        let intakes = self.processes.iter().skip(WORKERS);
        self.intake_urls.send_replace(intakes.map(|intake| intake.url.clone()).collect());
    }

    /// Takes the next step at each quarter of the way.
    pub(super) async fn roll_out(&self, done: usize, all: usize) {
        let steps = [
            "shadow polite@2 --percent 5",
            "canary polite@2 --percent 20",
            "promote polite --force",
        ];
        if let Some((step, _)) =
            steps.iter().zip(1..).find(|(_, quarter)| all * quarter / 4 == done)
        {
            self.project.run(&format!("rollout {step}")).await.exits(0);
        }
    }

    pub(super) async fn suffer(&mut self, fault: Fault, random: &mut Rng) {
        assert!(self.processes.iter_mut().all(Worker::is_running), "no process ends by itself");
        let number = match fault {
            Fault::KillWorker | Fault::FreezeWorker => random.usize(..WORKERS),
            _ => WORKERS + random.usize(..INTAKES),
        };
        // One in twenty outlasts the store's patience with a transaction.
        let time =
            Duration::from_millis(if random.u8(..20) == 0 { 7000 } else { random.u64(50..800) });
        let proxy = &self.proxies[random.usize(..2)];
        match fault {
            Fault::KillWorker | Fault::KillIntake => {
                self.processes.remove(number).kill().await;
                self.launch(number).await;
            }
            Fault::FreezeWorker | Fault::FreezeIntake => {
                self.processes[number].signal(Signal::SIGSTOP);
                sleep(time).await;
                self.processes[number].signal(Signal::SIGCONT);
            }
            Fault::CloseConnections => proxy.close_all(),
            Fault::CutNetwork => {
                proxy.cut();
                sleep(time).await;
                proxy.mend();
            }
            Fault::JudgeErrors => self.script.fail(random),
            Fault::Reload => {
                self.configs.rotate_left(1);
                self.project.configure(&self.configs[0]);
            }
            Fault::Forget => {
                self.collector_is_away.send_replace(true);
                let queues = self.project.queues().await;
                eventually("the collector to leave", async || {
                    queues.consumers("results").await == 0
                })
                .await;
                self.forgotten_users += 1;
                forget_a_user(&self.project, &self.intake_urls(), self.forgotten_users).await;
                self.collector_is_away.send_replace(false);
            }
            Fault::RestartStore => {
                self.postgres.command("crash").await;
                self.postgres.command("start").await;
            }
            Fault::RestartBroker => {
                self.broker.command(if random.bool() { "kill 0" } else { "stop 0" }).await;
                self.broker.command("start 0").await;
            }
        }
    }

    pub(super) async fn stop(&mut self) {
        for process in self.processes.drain(..) {
            process.ready().await.stop().await;
        }
    }
}
