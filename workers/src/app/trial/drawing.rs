//! Picks the samples of a trial, and works out the most that it can cost.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::TryStreamExt;
use jiff::Timestamp;
use juror_analysis::{Labels, ResultSource};
use juror_base::model::{Error, Grade, Result, ResultView, counted};
use juror_core::{
    Job, JobIds, JobResult, Rubric, RubricRef, Scale, Status, Usd,
    probing::{ProbeRates, REPEATS},
};
use juror_engine::{judge::Judge, run::Run};
use juror_store::{Cursor, Order, ResultQuery, Store, StoredVersion};

use super::Kind;
use crate::app::{
    App,
    results::{self, Listed},
    rubric::Rendered,
};

const MOST_SAMPLES: usize = 10_000;
const READ_AT_ONCE: usize = 64;
/// The search for samples that the rubric can read ends after this long, with those that it has.
const LONGEST_SEARCH: Duration = Duration::from_secs(20);

/// Which stored samples a trial takes. It takes the newest that match.
#[derive(Clone)]
pub struct Choice {
    /// Without a rubric, the samples are those of the rubric on trial, or of any if it has none.
    pub query: ResultQuery,
    /// Only the samples that a person gave this label, or `any`.
    pub reviewed: Option<String>,
    pub limit: usize,
}

/// The samples of a trial, without their texts, and its cost.
pub struct Plan {
    pub kind: Kind,
    pub rubric: Arc<Rubric>,
    /// The number of the stored version that has this wording.
    pub version: Option<u32>,
    pub live: Option<StoredVersion>,
    /// The rates of the latest probes of this wording and of the live version.
    pub last_probe: Option<ProbeRates>,
    pub(super) live_probe: Option<ProbeRates>,
    pub(super) samples: Vec<Sample>,
    /// The cost with one attempt at each call, and nothing cached.
    pub worst_case_usd: Usd,
    /// The first sample's job id, and what the judge would be sent for it.
    pub preview: Option<(String, Rendered)>,
    /// How many samples match and lack what the rubric reads, and what the first one lacks.
    pub unreadable: u64,
    pub why_unreadable: Option<String>,
    pub(super) drawn_at: Timestamp,
}

#[derive(Clone)]
pub struct Sample {
    pub(super) source: Source,
    /// The live version's score of the sample.
    pub live: Option<Box<JobResult>>,
    /// What people gave the sample, on the scale of the wording on trial.
    pub reviewed: Option<Grade>,
}

#[derive(Clone)]
pub(super) enum Source {
    Stored(Stored),
    /// One of the rubric's own examples, which a probe can use too.
    Example(Box<Job>),
}

/// The stored result through which a sample was found.
#[derive(Clone)]
pub(super) struct Stored {
    pub(super) cursor: Cursor,
    /// A store may give a deleted result's position to another result, which this tells apart.
    pub(super) result_id: String,
    pub(super) key: u64,
}

impl Stored {
    /// Reads the sample as `rubric` is to get it, or returns `None` if it has been deleted.
    pub(super) async fn job_for(&self, rubric: &Rubric, store: &Store) -> Result<Option<Job>> {
        let row = store.records.rows_at(vec![self.cursor], true).try_next().await?;
        let Some((json, Some(job))) = row.map(|row| (row.json, row.job)) else { return Ok(None) };
        let result: JobResult = serde_json::from_str(&json).map_err(Error::unavailable)?;
        (result.id == self.result_id).then(|| job_for(rubric, &result, &job)).transpose()
    }
}

fn job_for(rubric: &Rubric, result: &JobResult, stored: &str) -> Result<Job> {
    let mut job =
        Job::decode(stored.as_bytes(), &mut JobIds::default()).map_err(Error::unavailable)?;
    job.set_rubric(rubric.name());
    Ok(match rubric.follows() {
        Some(_) => {
            job.following(rubric.name(), result.score, result.reason.as_deref().unwrap_or_default())
        }
        None => job,
    })
}

impl Plan {
    pub fn sample_count(&self) -> usize {
        self.samples.len()
    }

    /// Names the wording: `NAME@N` if it is stored, and otherwise as a draft.
    pub fn wording(&self) -> String {
        let name = self.rubric.name();
        self.version.map_or(format!("{name} (draft)"), |version| format!("{name}@{version}"))
    }

    /// Says in a sentence or two what the trial would do.
    pub fn describe(&self) -> String {
        let samples = counted(self.samples.len() as u64, "sample");
        let verb = if self.kind == Kind::Try { "try" } else { "probe" };
        let cost = self.worst_case_usd;
        let plan = format!(
            "{samples} to {verb} {} on, for at most {cost} with one attempt each.",
            self.wording()
        );
        [plan].into_iter().chain(self.left_out()).collect::<Vec<_>>().join(" ")
    }

    /// Says how many samples that match are left out, and why.
    pub fn left_out(&self) -> Option<String> {
        let why = self.why_unreadable.as_ref()?;
        Some(format!(
            "It passes over {} that it cannot read: {why}.",
            counted(self.unreadable, "sample")
        ))
    }
}

/// Plans a trial of `rubric`. A plan may have no samples.
pub async fn plan(app: &App, rubric: Arc<Rubric>, kind: Kind, choice: &Choice) -> Result<Plan> {
    if !(1..=MOST_SAMPLES).contains(&choice.limit) {
        return Err(Error::invalid(format!("limit: use 1 to {MOST_SAMPLES}")));
    }
    let store = app.store().await?;
    let named = |name: &str| RubricRef { name: name.to_owned(), version: None };
    let source = ResultSource::of(store).await?;
    let leader = rubric.follows().map(|it| named(&it.rubric));
    if let Some(chosen) = &choice.query.rubric {
        source.current(chosen)?;
        if let Some(leader) = leader.as_ref().filter(|leader| leader.name != chosen.name) {
            return Err(Error::invalid(format!(
                "`{}` runs only on low scores of `{leader}`",
                rubric.name()
            )));
        }
    }
    let live = store.rubrics.find(&named(rubric.name())).await?;
    let live_probe = match &live {
        Some(live) => store.rubrics.latest_probe(&live.rubric).await?,
        None => None,
    };
    let mut drawing = Drawing {
        app,
        store,
        judges: app.judges().await?,
        labels: Labels::of_store(&store.labels.all(Some(rubric.name())).await?, &rubric),
        source,
        reviewed: choice.reviewed.as_deref(),
        seen: HashSet::new(),
        began: Instant::now(),
        plan: Plan {
            kind,
            version: store.rubrics.version_of(&rubric).await?,
            last_probe: store.rubrics.latest_probe(&rubric).await?,
            live,
            live_probe,
            rubric: rubric.clone(),
            samples: Vec::new(),
            worst_case_usd: Usd::ZERO,
            preview: None,
            unreadable: 0,
            why_unreadable: None,
            drawn_at: Timestamp::now(),
        },
    };
    let own =
        choice.query.rubric.clone().or(leader.clone()).unwrap_or_else(|| named(rubric.name()));
    let is_own = own.name == rubric.name();
    let query = ResultQuery { rubric: Some(own), ..choice.query.clone() };

    // Padding and instructions can raise only a low score, so a probe begins with those.
    if kind == Kind::Probe && rubric.has_scores() {
        let half = choice.limit.div_ceil(2);
        if let Some(live) = drawing.plan.live.clone().filter(|_| is_own) {
            let Scale { min, max, .. } = live.rubric.scale();
            let max_score = Some(min.0.midpoint(max.0).min(query.max_score.unwrap_or(max.0)));
            drawing.add_stored(&ResultQuery { max_score, ..query.clone() }, half).await?;
        }
        drawing.add_examples(true, half)?;
    }
    drawing.add_stored(&query, choice.limit).await?;
    if drawing.seen.is_empty() && choice.query.rubric.is_none() && leader.is_none() {
        drawing.add_stored(&choice.query, choice.limit).await?;
    }
    if kind == Kind::Probe {
        drawing.add_examples(false, choice.limit)?;
    }
    Ok(drawing.plan)
}

/// A plan that is being filled with samples.
struct Drawing<'a> {
    app: &'a App,
    store: &'a Store,
    judges: BTreeMap<String, Judge>,
    labels: Labels,
    source: ResultSource,
    reviewed: Option<&'a str>,
    /// The keys of the stored samples that have been looked at.
    seen: HashSet<u64>,
    began: Instant,
    plan: Plan,
}

impl Drawing<'_> {
    /// Adds the newest samples that match, until the plan has `most`.
    async fn add_stored(&mut self, query: &ResultQuery, most: usize) -> Result<()> {
        let mut from = None;
        loop {
            let filters = (query.clone(), self.reviewed);
            let page = results::page(self.app, filters, (Order::Newest, from), READ_AT_ONCE, true);
            let (page, next) = Box::pin(page).await?;
            for listed in page {
                let is_searching =
                    self.plan.unreadable > 0 && self.began.elapsed() > LONGEST_SEARCH;
                if self.plan.samples.len() >= most || is_searching {
                    return Ok(());
                }
                Box::pin(self.consider(listed)).await?;
            }
            from = next;
            if from.is_none() {
                return Ok(());
            }
        }
    }

    async fn consider(&mut self, Listed { result, job, cursor }: Listed) -> Result<()> {
        let rubric = self.plan.rubric.clone();
        let key = ResultView::from(&result).sample_key();
        let is_wanted = rubric.follows().is_none_or(|follows| {
            self.source.meaning(&result.rubric).is_ok_and(|it| follows.takes(&result, it.scale))
        });
        let Some(job) = job.filter(|_| is_wanted && self.seen.insert(key)) else { return Ok(()) };
        if !self.price(&job_for(&rubric, &result, &job.0)?)? {
            return Ok(());
        }
        let reviewed = self.labels.of(&result.job_id, result.variant.as_deref(), key);
        let sample = Sample {
            reviewed: reviewed.map(|(_, grade)| grade.clone()),
            live: self.live_score(&result, key).await?.map(Box::new),
            source: Source::Stored(Stored { cursor, result_id: result.id, key }),
        };
        self.plan.samples.push(sample);
        Ok(())
    }

    /// Adds the examples that should fail, or else the others, until the plan has `most` samples.
    fn add_examples(&mut self, failing: bool, most: usize) -> Result<()> {
        let rubric = self.plan.rubric.clone();
        for (number, (example, job)) in (1..).zip(rubric.examples()) {
            let mut job = job.map_err(Error::invalid)?;
            job.id = format!("example {number}");
            let fails = example.score.is_some_and(|score| rubric.scale().is_failure(score));
            let is_planned =
                |it: &Sample| matches!(&it.source, Source::Example(own) if own.id == job.id);
            let is_wanted = (fails || !failing) && !self.plan.samples.iter().any(is_planned);
            if is_wanted && self.plan.samples.len() < most && self.price(&job)? {
                let source = Source::Example(job.into());
                self.plan.samples.push(Sample { source, live: None, reviewed: None });
            }
        }
        Ok(())
    }

    /// Adds what `job` can cost to the plan. Returns false if the rubric cannot read it.
    fn price(&mut self, job: &Job) -> Result<bool> {
        let Self { plan, judges, app, .. } = self;
        let rubric = &plan.rubric.clone();
        // A template that nobody has tried may be slow.
        tokio::task::block_in_place(|| {
            let evaluation = match rubric.evaluate(job) {
                Ok(evaluation) => evaluation,
                Err(why) => {
                    plan.unreadable += 1;
                    plan.why_unreadable.get_or_insert(why);
                    return Ok(false);
                }
            };
            let rendered = || Rendered::new(|name| app.config.api_of(name), rubric, &evaluation);
            plan.preview.get_or_insert_with(|| (job.id.clone(), rendered()));
            let (repeats, altered) = match plan.kind {
                Kind::Try => (1, Vec::new()),
                Kind::Probe => (REPEATS, rubric.altered_forms(job)),
            };
            for job in std::iter::repeat_n(job, repeats).chain(altered.iter().map(|it| &it.job)) {
                plan.worst_case_usd += Run::estimate(judges, rubric, job)?;
            }
            Ok(true)
        })
    }

    /// Finds the live version's latest verdict on the sample that `result` is of.
    async fn live_score(&self, result: &JobResult, key: u64) -> Result<Option<JobResult>> {
        let Some(live) = &self.plan.live else { return Ok(None) };
        let name = live.rubric.name().to_owned();
        let query = ResultQuery {
            rubric: Some(RubricRef { name, version: Some(live.version) }),
            status: Some(Status::Scored),
            ..ResultQuery::of_job(&result.job_id)
        };
        let mut results = self.store.records.list(query, false);
        let mut latest = None;
        while let Some((result, _)) = results.try_next().await? {
            if ResultView::from(&result).sample_key() == key {
                latest = Some(result);
            }
        }
        Ok(latest)
    }
}
