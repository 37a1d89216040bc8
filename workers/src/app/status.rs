//! Whether scoring works, and if it does not, why and what to do.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use juror_core::{CauseKind, Lane, Trial, Usd};
use serde::Serialize;

use super::{
    App,
    alarms::{self, EXHAUSTED, WatchedScores, budget_subject, judge_alarms, rubric_alarm},
};
use crate::{
    broker::Depths,
    metrics::QueueDepths,
    model::{Alarm, AlarmKind, Error, ErrorKind, Evidence, Result, Vitals, counted},
    store::{BudgetStatus, Order, ResultQuery, Store},
};

const BROKER_TIMEOUT: Duration = Duration::from_secs(10);
const LATEST: usize = 200;
const LATELY: SignedDuration = SignedDuration::from_hours(1);
/// The share of a rubric's latest jobs that may end without a score.
const TOLERATED: f64 = 0.05;

#[derive(Default, Serialize)]
pub struct Status {
    /// Whether there is no problem.
    pub ok: bool,
    pub problems: Vec<Problem>,
    pub last_job_at: Option<Timestamp>,
    pub workers: Vec<WorkerRow>,
    /// Absent while the broker is out of reach.
    pub queues: Option<BTreeMap<String, u32>>,
    pub judges: Vec<JudgeRow>,
    pub budgets: Vec<BudgetRow>,
    pub alarms: Vec<Alarm>,
    pub watched: Vec<WatchedScores>,
    pub rollouts: Vec<RolloutRow>,
}

#[derive(Serialize)]
pub struct Problem {
    pub subject: String,
    pub what: String,
    pub fix: String,
    /// The kind of the alarm that is open for it.
    pub alarm: Option<AlarmKind>,
    #[serde(skip)]
    pub evidence: Option<Evidence>,
}

#[derive(Serialize)]
pub struct WorkerRow {
    pub name: String,
    pub version: String,
    pub ready: bool,
}

#[derive(Serialize)]
pub struct JudgeRow {
    pub name: String,
    pub model: Option<String>,
    pub ok: bool,
}

#[derive(Serialize)]
pub struct BudgetRow {
    pub name: String,
    pub cap: String,
    /// Absent for a budget with `each`.
    pub spent_usd: Option<Usd>,
    pub used: Option<f64>,
}

#[derive(Serialize)]
pub struct RolloutRow {
    pub rubric: String,
    pub live: u32,
    pub trial: Option<Trial>,
}

/// Asks the broker too. A store that cannot be read is a problem like any other.
pub async fn run(app: &App) -> Status {
    let reading = async {
        let mut depths = Depths::open(&app.config.broker).await?;
        let read = depths.read(&app.config.broker).await;
        depths.close().await;
        anyhow::Ok(read?)
    };
    let queues = match tokio::time::timeout(BROKER_TIMEOUT, reading).await {
        Ok(read) => read.map_err(Error::from),
        Err(_) => Err(Error::unavailable("the broker does not answer")),
    };
    let read = async {
        let none = || Error::not_found(format!("there is no store at {}", app.config.store));
        read(app, app.existing_store().await?.ok_or_else(none)?, queues).await
    };
    read.await.unwrap_or_else(|error| {
        let fix = match error.kind() {
            ErrorKind::NotFound => "`juror work` or `juror score` creates it. If workers run, set `store` or JUROR_STORE as they have it.",
            _ => "Start it, or set `store` or JUROR_STORE as the workers have it. Jobs wait in the broker meanwhile.",
        };
        let problems = vec![Problem::new("store", format!("The store cannot be read: {error}."), fix)];
        Status { problems, ..Status::default() }
    })
}

pub async fn read(app: &App, store: &Store, queues: Result<QueueDepths>) -> Result<Status> {
    let (config, now) = (&app.config, Timestamp::now());
    let (workers, open) = (store.members.workers().await?, store.alarms.open().await?);
    let (blocks, budgets) =
        (store.controls.blocks().await?, store.ledger.peek(&config.budgets).await?);
    let (last_job_at, failures) = latest_jobs(store, now).await?;

    let mut problems = of_workers(&workers);
    problems.extend(of_queues(&queues));
    problems.extend(open.iter().map(|it| Problem { alarm: Some(it.kind), ..it.clone().into() }));
    problems.extend(judge_alarms(&workers, &blocks, now).into_iter().map(Problem::from));
    problems.extend(budgets.iter().filter_map(of_budget));
    problems.extend(failures.into_iter().map(Problem::from));
    // What an alarm tells of is not told twice.
    let mut seen = BTreeSet::new();
    problems.retain(|it| seen.insert(it.subject.clone()) || it.alarm.is_some());

    let names = store.members.shares().await?.into_keys().chain(config.judges.keys().cloned());
    let judge = |name: String| JudgeRow {
        model: config.judges.get(&name).map(|judge| judge.model.clone()),
        ok: !seen.contains(&format!("judge {name}")) && !seen.contains("judge *"),
        name,
    };
    let whole = budgets.iter().map(|BudgetStatus { budget, account, .. }| BudgetRow {
        name: budget.name.clone(),
        cap: budget.cap.to_string(),
        spent_usd: Some(account.spent.usd),
        used: Some(budget.cap.share(account.spent).min(1.0)),
    });
    let split = config.split_budgets.iter().map(|split| BudgetRow {
        name: split.budget.name.clone(),
        cap: format!("{} for each {}", split.budget.cap, split.tag),
        spent_usd: None,
        used: None,
    });
    let live = store.rubrics.in_use().await?.into_iter().filter(|(version, _)| version.live);
    let worker = |Vitals { name, version, unready, .. }| WorkerRow {
        name,
        version,
        ready: unready.is_none(),
    };
    Ok(Status {
        ok: problems.is_empty(),
        problems,
        last_job_at,
        workers: workers.into_iter().map(worker).collect(),
        queues: queues.ok().map(BTreeMap::from_iter),
        judges: BTreeSet::from_iter(names).into_iter().map(judge).collect(),
        budgets: whole.chain(split).collect(),
        alarms: open,
        watched: alarms::watched_scores(store).await?,
        rollouts: live
            .map(|(it, trial)| RolloutRow {
                rubric: it.rubric.name().to_owned(),
                live: it.version,
                trial,
            })
            .collect(),
    })
}

impl Problem {
    fn new(subject: impl Into<String>, what: String, fix: &str) -> Self {
        Self { subject: subject.into(), what, fix: fix.to_owned(), alarm: None, evidence: None }
    }
}

impl From<Alarm> for Problem {
    fn from(Alarm { subject, summary, advice, evidence, .. }: Alarm) -> Self {
        Self { subject, what: summary, fix: advice, alarm: None, evidence }
    }
}

fn of_workers(workers: &[Vitals]) -> Vec<Problem> {
    let mut problems = Vec::new();
    if workers.is_empty() {
        let fix = "`juror work` starts one, and jobs wait in the broker until then. `juror score` needs none.";
        problems.push(Problem::new(
            "workers",
            "No worker is running on this store.".to_owned(),
            fix,
        ));
    }
    for Vitals { name, unready, refused_config, failing_sinks, .. } in workers {
        problems.extend(unready.iter().map(|why| {
            let fix =
                "`juror doctor` checks the broker and the store, and the worker's log has more.";
            Problem::new(
                format!("worker {name}"),
                format!("The worker {name} takes no jobs: {why}."),
                fix,
            )
        }));
        problems.extend(refused_config.iter().map(|why| {
            let fix = "Mend the file. Until then the old settings stay, and a restart would fail.";
            Problem::new(
                "config",
                format!("The worker {name} refused its changed config: {why}."),
                fix,
            )
        }));
        problems.extend(failing_sinks.iter().map(|(queue, why)| {
            let fix = "Check its `url` and its secret. Its messages wait in the broker.";
            Problem::new(queue, format!("The service behind the queue `{queue}` {why}."), fix)
        }));
    }
    problems
}

fn of_queues(queues: &Result<QueueDepths>) -> Option<Problem> {
    let depths = match queues {
        Ok(depths) => depths,
        Err(error) => {
            let fix = "Start RabbitMQ, or set `broker` or JUROR_BROKER as the workers have it.";
            return Some(Problem::new(
                "broker",
                format!("The queues cannot be read: {error}."),
                fix,
            ));
        }
    };
    let (_, dead) = depths.iter().find(|(kind, depth)| kind == "dead" && *depth > 0)?;
    let what = format!("The dead queue has {}.", counted((*dead).into(), "job"));
    Some(Problem::new(
        "dead",
        what,
        "`juror dead list` gives the causes, and `replay` or `drop` empties it.",
    ))
}

fn of_budget(BudgetStatus { budget, account, .. }: &BudgetStatus) -> Option<Problem> {
    let (name, is_exhausted) = (&budget.name, budget.cap.share(account.spent) >= EXHAUSTED);
    let what = format!("The budget `{name}` ({}) is exhausted.", budget.cap);
    let fix = format!("`juror budget set {name} USD` raises it.");
    is_exhausted.then(|| Problem::new(budget_subject(name), what, &fix))
}

/// When the last job ended, and the rubrics whose latest jobs fail. It needs no worker.
async fn latest_jobs(store: &Store, now: Timestamp) -> Result<(Option<Timestamp>, Vec<Alarm>)> {
    let (rows, _) =
        store.records.page(&ResultQuery::default(), (Order::Newest, None), LATEST, false).await?;
    let (mut last, mut rubrics) = (None, BTreeMap::<_, (usize, BTreeMap<_, usize>)>::new());
    for row in rows {
        let (result, _) = row.parse()?;
        last = last.max(Some(result.finished_at));
        let cause = result.cause.as_ref().map(|cause| cause.kind);
        if result.lane != Lane::Shadow
            && cause != Some(CauseKind::SampledOut)
            && result.finished_at + LATELY > now
        {
            let name = result.rubric.version.and(result.plain.rubric.name);
            let (jobs, causes) = rubrics.entry(name).or_default();
            *jobs += 1;
            cause.into_iter().for_each(|cause| *causes.entry(cause.as_str()).or_default() += 1);
        }
    }
    let failing = rubrics.iter().filter_map(|(rubric, (jobs, causes))| {
        let (cause, _) = causes.iter().max_by_key(|(_, count)| **count)?;
        let share = causes.values().sum::<usize>() as f64 / *jobs as f64;
        (share >= TOLERATED).then(|| rubric_alarm(rubric.as_deref(), cause, share, now))
    });
    Ok((last, failing.collect()))
}

impl Status {
    /// Each part's name, and its state in a line.
    pub fn lines(&self) -> [(&'static str, String); 6] {
        let list = |items: Vec<String>, none: &str| {
            if items.is_empty() { none.to_owned() } else { items.join(" · ") }
        };
        let ready = self.workers.iter().filter(|worker| worker.ready).count();
        let queues = self.queues.iter().flatten().map(|(kind, depth)| format!("{kind} {depth}"));
        let judges = self.judges.iter().map(|JudgeRow { name, model, ok }| {
            let model = model.as_ref().map(|model| format!(" ({model})")).unwrap_or_default();
            format!("{name}{model} {}", if *ok { "ok" } else { "NOT OK" })
        });
        let budgets = self.budgets.iter().map(|BudgetRow { name, cap, used, .. }| match used {
            Some(used) => format!("{name} {:.0}% of {cap}", used * 100.0),
            None => format!("{name} {cap}"),
        });
        let watched = self.watched.iter().map(|it| match it.reference.filter(|_| it.is_testing) {
            Some(reference) => format!("{} against {reference:.3}", it.subject),
            None => format!("{} is learning its level", it.subject),
        });
        let open = format!("{} open", self.alarms.len());
        let rollouts = self.rollouts.iter().map(|RolloutRow { rubric, live, trial }| match trial {
            Some(it) => {
                format!("{rubric}@{live}, with @{} in {} at {}%", it.version, it.stage, it.percent)
            }
            None => format!("{rubric}@{live}"),
        });
        [
            ("Workers", format!("{ready} of {} ready", self.workers.len())),
            ("Queues", list(queues.collect(), "unknown")),
            ("Judges", list(judges.collect(), "none")),
            ("Budgets", list(budgets.collect(), "none")),
            ("Alarms", list([open].into_iter().chain(watched).collect(), "")),
            ("Rollouts", list(rollouts.collect(), "no rubric is live")),
        ]
    }
}
