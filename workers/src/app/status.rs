//! Whether scoring works, and if it does not, why and what to do.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use juror_base::{
    metrics::QueueDepths,
    model::{Alarm, AlarmKind, Error, ErrorKind, Evidence, Result, Vitals, counted},
};
use juror_core::{CauseKind, JobResult, Lane, Trial, Usd};
use juror_store::{BudgetStatus, Order, ResultQuery, Store};
use serde::Serialize;

use super::{
    App,
    alarms::{
        self, EXHAUSTED, FailingJobs, WatchedScores, budget_subject, judge_alarms, sink_alarms,
    },
    prices::{self, TableAge},
};
use crate::broker::Depths;

const BROKER_TIMEOUT: Duration = Duration::from_secs(10);
/// How many of the latest results are checked for failures.
const LATEST: usize = 200;
const LATELY: SignedDuration = SignedDuration::from_hours(1);
/// The share of a rubric's latest jobs that may end without a score.
const TOLERATED: f64 = 0.05;

/// What `juror status` reports.
#[derive(Default, Serialize)]
pub struct Status {
    /// Whether there is no problem.
    pub ok: bool,
    pub problems: Vec<Problem>,
    pub last_job_at: Option<Timestamp>,
    pub workers: Vec<WorkerRow>,
    /// The waiting messages by kind of queue, or `None` while the broker is out of reach.
    pub queues: Option<BTreeMap<String, u32>>,
    pub judges: Vec<JudgeRow>,
    /// The age of the price table, or `None` if no judge is priced by it.
    pub prices: Option<TableAge>,
    pub budgets: Vec<BudgetRow>,
    pub alarms: Vec<Alarm>,
    pub watched: Vec<WatchedScores>,
    pub rollouts: Vec<RolloutRow>,
}

/// Something that is wrong, and how to fix it.
#[derive(Serialize)]
pub struct Problem {
    pub subject: String,
    pub what: String,
    pub fix: String,
    /// The kind of the open alarm, if the problem comes from one.
    pub alarm: Option<AlarmKind>,
    #[serde(skip)]
    pub evidence: Option<Evidence>,
    /// The rubric that the alarm is about.
    #[serde(skip)]
    pub rubric: Option<String>,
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
    /// The spend in this window, or `None` for a budget with `each`.
    pub spent_usd: Option<Usd>,
    pub used: Option<f64>,
}

#[derive(Serialize)]
pub struct RolloutRow {
    pub rubric: String,
    pub live: u32,
    pub trial: Option<Trial>,
}

/// Reads the status from the broker and the store. Failing to read either is reported as a problem
/// like any other.
pub async fn run(app: &App) -> Status {
    let reading = async {
        let mut depths = Depths::open(&app.config.broker).await?;
        let read = depths.read(&app.config.broker).await;
        depths.close().await;
        read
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

/// Reads the status from the store, given the queues' depths or why they are unknown.
pub async fn read(app: &App, store: &Store, queues: Result<QueueDepths>) -> Result<Status> {
    let config = &app.config;
    let now = Timestamp::now();
    let workers = store.members.workers().await?;
    let open = store.alarms.open().await?;
    let blocks = store.controls.blocks().await?;
    let budgets = store.ledger.peek(&config.budgets).await?;
    let last_job_at = latest(store, None).await?.iter().map(|result| result.finished_at).max();
    let failures = failing_rubrics(store, now).await?;

    let mut problems = of_workers(&workers);
    problems.extend(of_queues(&queues));
    problems.extend(app.rubric_mistakes().iter().map(|mistake| of_rubric_file(mistake)));
    problems.extend(open.iter().map(|it| Problem { alarm: Some(it.kind), ..it.clone().into() }));
    problems.extend(judge_alarms(&workers, &blocks, now).into_iter().map(Problem::from));
    problems.extend(sink_alarms(&workers, now).into_iter().map(Problem::from));
    problems.extend(budgets.iter().filter_map(of_budget));
    problems.extend(failures.into_iter().map(Problem::from));
    // Keep every open alarm, and of the other problems only the first for each subject.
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
    let split = config.budgets.iter().filter_map(|budget| {
        let cap = format!("{} for each {}", budget.cap, budget.each.as_ref()?);
        Some(BudgetRow { name: budget.name.clone(), cap, spent_usd: None, used: None })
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
        prices: match prices::uses_the_table(config) {
            true => Some(TableAge::read(store).await?),
            false => None,
        },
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
        Self {
            subject: subject.into(),
            what,
            fix: fix.to_owned(),
            alarm: None,
            evidence: None,
            rubric: None,
        }
    }
}

impl From<Alarm> for Problem {
    fn from(Alarm { subject, summary, advice, evidence, rubric, .. }: Alarm) -> Self {
        Self { subject, what: summary, fix: advice, alarm: None, evidence, rubric }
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
    for Vitals { name, unready, refused_config, .. } in workers {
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

fn of_rubric_file(mistake: &str) -> Problem {
    let fix = "Mend the file, with the help of `juror rubric check`. Until then, a worker cannot start or reload.";
    Problem::new(
        format!("rubric file {mistake}"),
        format!("A rubric file cannot be used: {mistake}"),
        fix,
    )
}

fn of_budget(BudgetStatus { budget, account, .. }: &BudgetStatus) -> Option<Problem> {
    let name = &budget.name;
    let is_exhausted = budget.cap.share(account.spent) >= EXHAUSTED;
    let what = format!("The budget `{name}` ({}) is exhausted.", budget.cap);
    let fix = format!("`juror budget set {name} USD` raises it.");
    is_exhausted.then(|| Problem::new(budget_subject(name), what, &fix))
}

/// The latest results of one lane, or of all.
async fn latest(store: &Store, lane: Option<Lane>) -> Result<Vec<JobResult>> {
    let query = ResultQuery { lane, ..ResultQuery::default() };
    let (rows, _) = store.records.page(&query, (Order::Newest, None), LATEST, false).await?;
    rows.into_iter().map(|row| Ok(row.parse()?.0)).collect()
}

/// An alarm for each rubric whose latest jobs fail. It is worked out from stored results, so it
/// needs no worker. Files say nothing about live traffic, so they count only where there is none.
async fn failing_rubrics(store: &Store, now: Timestamp) -> Result<Vec<Alarm>> {
    for lane in [Lane::Live, Lane::Offline] {
        let mut results = latest(store, Some(lane)).await?;
        results.retain(|result| result.finished_at + LATELY > now);
        if results.is_empty() {
            continue;
        }
        let mut by_rubric = BTreeMap::<_, Vec<_>>::new();
        for result in results.iter().filter(|it| cause_of(it).is_none_or(CauseKind::is_failure)) {
            let rubric = result.rubric.version.and(result.rubric.name.as_deref());
            by_rubric.entry(rubric).or_default().push(result);
        }
        let failing = by_rubric.iter().filter_map(|(rubric, own)| failing_jobs(*rubric, lane, own));
        return Ok(failing.filter(|it| it.share >= TOLERATED).map(|it| it.alarm(now)).collect());
    }
    Ok(Vec::new())
}

/// Sums up the failures among one rubric's results, or returns `None` if there are none.
fn failing_jobs<'a>(
    rubric: Option<&'a str>,
    lane: Lane,
    results: &[&JobResult],
) -> Option<FailingJobs<'a>> {
    let mut sample_times = BTreeMap::<_, Vec<_>>::new();
    for result in results {
        if let Some(cause) = cause_of(result) {
            let time = result.timestamp.unwrap_or(result.received_at);
            sample_times.entry(cause.as_str()).or_default().push(time);
        }
    }
    let failures: usize = sample_times.values().map(Vec::len).sum();
    let (commonest_cause, times) = sample_times.into_iter().max_by_key(|(_, times)| times.len())?;
    Some(FailingJobs {
        rubric,
        lane,
        share: failures as f64 / results.len() as f64,
        commonest_cause,
        sampled_since: times.into_iter().min()?,
    })
}

fn cause_of(result: &JobResult) -> Option<CauseKind> {
    result.cause.as_ref().map(|cause| cause.kind)
}

impl Status {
    /// Each part's name, and its state in a line.
    pub fn lines(&self) -> [(&'static str, String); 7] {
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
            Some(reference) => format!("{} is watched against {reference:.3}", it.subject),
            None => format!("{} is learning its level", it.subject),
        });
        let open = format!("{} open", self.alarms.len());
        let rollouts = self.rollouts.iter().filter_map(|RolloutRow { rubric, live, trial }| {
            let Trial { version, stage, percent } = (*trial)?;
            Some(format!("{rubric}@{live}, with @{version} in {stage} at {percent}%"))
        });
        [
            ("Workers", format!("{ready} of {} ready", self.workers.len())),
            ("Queues", list(queues.collect(), "unknown")),
            ("Judges", list(judges.collect(), "none")),
            ("Prices", self.prices.as_ref().map_or("from the config".into(), TableAge::describe)),
            ("Budgets", list(budgets.collect(), "none")),
            ("Alarms", list([open].into_iter().chain(watched).collect(), "")),
            ("Rollouts", list(rollouts.collect(), "none")),
        ]
    }
}
