//! Turns stored samples into cases of a suite, for `juror suite add` and a list's download.

use std::collections::{BTreeMap, HashMap, HashSet};

use futures_util::TryStreamExt;
use juror_base::model::{Error, Result, ResultView};
use juror_core::{
    CauseKind, JobResult, RubricRef,
    limits::{FILE_BYTES, clip},
    suite::{Case, Reply, Suite, add_cases},
};
use juror_store::{Order, ResultQuery, Store};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::app::{
    App,
    results::{self, Listed},
};

const READ_AT_ONCE: usize = 64;
/// The text that a new file starts from. Keys such as `target` can be added beside `cases`.
pub const NEW_SUITE: &str = "cases:\n";

/// A suite's text with the cases that were added to it.
#[derive(Default)]
pub struct Added {
    pub text: String,
    /// The ids of the new cases.
    pub added: Vec<String>,
    /// How many samples the suite had already.
    pub known: usize,
    /// How many samples make no case, and why the first does not.
    pub unfit: usize,
    pub why_unfit: Option<String>,
}

pub async fn has_job(app: &App, job_id: &str) -> Result<bool> {
    let Some(store) = app.existing_store().await? else { return Ok(false) };
    Ok(store.records.list(ResultQuery::of_job(job_id), false).try_next().await?.is_some())
}

/// Adds the job's latest sample to the suite `source`, as the case `id`.
pub async fn add_job(app: &App, source: &str, job_id: &str, id: &str) -> Result<Added> {
    let none = || {
        Error::not_found(format!(
            "{} has no scored sample for the job `{job_id}`",
            app.config.store
        ))
    };
    let store = app.existing_store().await?.ok_or_else(none)?;
    let mut results = store.records.list(ResultQuery::of_job(job_id), true);
    let mut latest = None;
    while let Some((result, job)) = results.try_next().await? {
        latest =
            job.filter(|_| result.rubric.version.is_some()).map(|job| (result, job)).or(latest);
    }
    let (result, job) = latest.ok_or_else(none)?;
    let mut case = case_of(store, &result, &job, None).await?.map_err(Error::invalid)?;
    id.clone_into(&mut case.id);
    let text = with_cases(source, &[case])?;
    Ok(Added { text, added: vec![id.to_owned()], ..Added::default() })
}

/// Adds each sample that the filters match and the suite `source` lacks, the newest `limit` of them.
pub async fn add_matches(
    app: &App,
    source: &str,
    (query, reviewed): (ResultQuery, Option<&str>),
    limit: Option<usize>,
) -> Result<Added> {
    let none = || Error::not_found(format!("there is no store at {}", app.config.store));
    let store = app.existing_store().await?.ok_or_else(none)?;
    let mut new = NewCases::beside(source)?;
    let mut seen = HashSet::new();
    let mut from = None;
    'pages: loop {
        let filters = (query.clone(), reviewed);
        let page = results::page(app, filters, (Order::Newest, from), READ_AT_ONCE, true);
        let (page, next) = Box::pin(page).await?;
        for Listed { result, job, .. } in page {
            if Some(new.cases.len()) == limit {
                break 'pages;
            }
            let key = ResultView::from(&result).sample_key();
            let Some(job) = job.filter(|_| seen.insert(key)) else { continue };
            let job = job.parse().map_err(Error::unavailable)?;
            let only = query.rubric.as_ref().map(|it| &*it.name);
            new.take(case_of(store, &result, &job, only).await?)?;
        }
        from = next;
        if from.is_none() {
            break;
        }
    }
    let NewCases { mut cases, report, .. } = new;
    if cases.is_empty() && report.known == 0 {
        let why = match report.why_unfit {
            Some(why) => Some(why),
            None => results::why_nothing_matches(app, &query).await?,
        };
        let why = why.unwrap_or("no stored sample matches".to_owned());
        return Err(Error::not_found(format!("there is no case to add: {why}")));
    }
    cases.reverse();
    let text = if cases.is_empty() { source.to_owned() } else { with_cases(source, &cases)? };
    Ok(Added { text, added: cases.into_iter().map(|case| case.id).collect(), ..report })
}

/// The cases that are about to be added to a suite.
struct NewCases {
    cases: Vec<Case>,
    /// Every case, old or new, by its id.
    by_id: HashMap<String, Case>,
    bytes: usize,
    report: Added,
}

impl NewCases {
    fn beside(source: &str) -> Result<Self> {
        let old = match Suite::has_no_cases(source) {
            true => Vec::new(),
            false => Suite::from_yaml(source).map_err(Error::invalid)?.cases,
        };
        let by_id = old.into_iter().map(|it| (it.case.id.clone(), it.case)).collect();
        Ok(Self { cases: Vec::new(), by_id, bytes: source.len(), report: Added::default() })
    }

    /// A case has its job's id. If another case has that, a hash of its content is added.
    fn take(&mut self, case: Result<Case, String>) -> Result<()> {
        let mut case = match case {
            Ok(case) => case,
            Err(why) => {
                self.report.unfit += 1;
                self.report.why_unfit.get_or_insert(why);
                return Ok(());
            }
        };
        if self.by_id.get(&case.id).is_some_and(|other| !other.covers(&case)) {
            let mut content = json!(case);
            content["description"].take();
            case.id =
                format!("{}-{}", case.id, hex::encode(&Sha256::digest(content.to_string())[..4]));
        }
        if self.by_id.contains_key(&case.id) {
            self.report.known += 1;
            return Ok(());
        }
        // This is only the least that the case takes, so that a search for too many ends early.
        self.bytes += json!(case).to_string().len() / 2;
        self.by_id.insert(case.id.clone(), case.clone());
        self.cases.push(case);
        check_size(self.bytes)
    }
}

fn with_cases(source: &str, cases: &[Case]) -> Result<String> {
    let text = tokio::task::block_in_place(|| add_cases(source, cases)).map_err(Error::invalid)?;
    check_size(text.len()).map(|()| text)
}

fn check_size(bytes: usize) -> Result<()> {
    if bytes > FILE_BYTES {
        return Err(Error::invalid(format!(
            "the suite would pass the limit of {} MiB, so nothing is added; narrow the filters, set a limit, or start another file",
            FILE_BYTES >> 20
        )));
    }
    Ok(())
}

/// Makes a case from a result's sample, or says why it makes none. The case is graded by the rubrics
/// that scored the sample, or by `only` alone if that is one of them.
async fn case_of(
    store: &Store,
    result: &JobResult,
    job: &Value,
    only: Option<&str>,
) -> Result<Result<Case, String>> {
    let job_id = &result.job_id;
    let mut results: Vec<_> = store
        .records
        .list(ResultQuery::of_job(job_id), false)
        .map_ok(|it| it.0)
        .try_collect()
        .await?;
    let could_not_read = |it: &JobResult| {
        let kind = it.cause.as_ref().map(|cause| cause.kind);
        matches!(kind, Some(CauseKind::InvalidJob | CauseKind::NotApplicable))
    };
    results.retain(|it| {
        it.sample == result.sample && it.rubric.version.is_some() && !could_not_read(it)
    });

    // Name each rubric without a version, so that the case follows the live one. A rubric that has
    // only drafts has to be named with the version that scored last.
    let used = results.iter().filter_map(|it| Some((it.rubric.name.clone()?, it.rubric.version)));
    let mut rubrics = Vec::new();
    for (name, version) in used.collect::<BTreeMap<_, _>>() {
        for version in [None, version] {
            let reference = RubricRef { name: name.clone(), version };
            if let Some(stored) = store.rubrics.find(&reference).await? {
                rubrics.push((reference.to_string(), stored.rubric));
                break;
            }
        }
    }

    // A kind of failure is tested by the rubric that failed it. A rubric that only sorts grades nothing.
    let chosen = rubrics.iter().map(|it| &it.1).find(|it| Some(it.name()) == only);
    let only = chosen.map(|it| it.follows().map_or(it.name(), |it| &it.rubric).to_owned());
    rubrics.retain(|(_, rubric)| rubric.has_scores() && rubric.follows().is_none());
    if rubrics.iter().any(|(_, rubric)| Some(rubric.name()) == only.as_deref()) {
        rubrics.retain(|(_, rubric)| Some(rubric.name()) == only.as_deref());
    }
    if rubrics.is_empty() {
        return Ok(Err(format!("no rubric with scores has had the job `{job_id}`")));
    }

    let grades =
        |it: &JobResult| rubrics.iter().any(|own| it.rubric.name.as_deref() == Some(own.1.name()));
    results.retain(|it| grades(it) || it.id == result.id);
    let scores = results.iter().filter_map(|result| {
        let reason = clip(result.reason.as_ref()?, 200);
        let verdict = result.score.map(|score| score.to_string()).or(result.label.clone())?;
        Some(format!(" {} gave {verdict}: {reason}", result.rubric))
    });
    let description = format!("From the job {job_id}.{}", scores.collect::<String>());
    let names = rubrics.iter().map(|(name, _)| name.clone()).collect();
    let case = Case::of_job(job_id, &with_plain_messages(job), names, description);

    // A case has fewer fields than a job can have, so check that each rubric can still read it.
    Ok(case.and_then(|case| {
        for (name, rubric) in rubrics {
            let job = case.job_for(&rubric, &Reply::plain("A reply.".to_owned()), None);
            rubric
                .evaluate(&job)
                .map_err(|why| format!("a case cannot hold all that `{name}` reads: {why}"))?;
        }
        Ok(case)
    }))
}

/// A case holds messages only as text, while a job has them as its application sent them.
fn with_plain_messages(job: &Value) -> Value {
    let mut job = job.clone();
    if job["input"][0].get("role").is_some() {
        job["input"] = juror_traffic::plain_input(&job["input"]);
    }
    job
}
