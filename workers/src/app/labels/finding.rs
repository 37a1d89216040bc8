//! Finds the sample that a label is for.

use std::collections::{BTreeSet, HashMap};

use futures_util::TryStreamExt;
use juror_base::model::{Error, Result, ResultView};
use juror_core::{JobResult, limits::clip};
use juror_store::{SampleSource, Store};

const JOBS_AT_ONCE: usize = 256;

/// What a label says about which sample it is for.
pub(super) struct Wanted {
    pub(super) job_id: String,
    pub(super) rubric: String,
    pub(super) variant: Option<String>,
    pub(super) result_id: Option<String>,
}

/// One of a job's results, with only what it takes to choose between them.
#[derive(Clone)]
pub(super) struct Candidate {
    pub(super) source: SampleSource,
    pub(super) sample: u64,
    pub(super) variant: Option<String>,
    result_id: String,
    rubric: Option<String>,
    rank: Rank,
}

/// Orders a job's results. The fields are compared in order, and the highest result is chosen.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    revision: Option<u32>,
    has_a_score: bool,
    counts: bool,
}

/// Finds the sample for each of `wanted`, in order. It looks among the stored results, and for a
/// job that has none, among the copies that earlier labels keep.
pub(super) async fn find(store: &Store, wanted: &[Wanted]) -> Result<Vec<Result<Candidate>>> {
    let mut found = Vec::new();
    for wanted in wanted.chunks(JOBS_AT_ONCE) {
        let job_ids: Vec<_> = wanted.iter().map(|it| &*it.job_id).collect();
        let mut by_job = HashMap::<_, Vec<_>>::new();
        let mut rows = store.records.of_jobs(&job_ids).await?;
        while let Some(row) = rows.try_next().await? {
            let Ok(result) = serde_json::from_str::<JobResult>(&row.json) else { continue };
            let candidate = Candidate::new(&result, SampleSource::Result(row.cursor));
            by_job.entry(result.job_id.clone()).or_default().push(candidate);
        }
        for job_id in job_ids {
            if !by_job.contains_key(job_id) {
                let copies = store.labels.copies_of_job(job_id).await?.into_iter();
                let copies = copies.filter_map(|(source, json)| {
                    Some(Candidate::new(&serde_json::from_str(&json).ok()?, source))
                });
                by_job.insert(job_id.to_owned(), copies.collect());
            }
        }
        found.extend(wanted.iter().map(|it| it.choose(&by_job[&it.job_id]).cloned()));
    }
    Ok(found)
}

impl Candidate {
    fn new(result: &JobResult, source: SampleSource) -> Self {
        let view = ResultView::from(result);
        let has_a_score = view.verdict().is_some();
        Self {
            source,
            sample: view.sample_key(),
            rank: Rank { revision: view.revision(), has_a_score, counts: view.counts() },
            variant: view.variant,
            result_id: result.id.clone(),
            rubric: view.rubric.name,
        }
    }
}

impl Wanted {
    /// Chooses the latest result that fits. It prefers the label's own rubric, but another rubric's
    /// result will do, since it has the same sample.
    fn choose<'a>(&self, all: &'a [Candidate]) -> Result<&'a Candidate> {
        let id = clip(&self.job_id, 80);
        let mut fitting: Vec<_> = all.iter().collect();
        fitting.retain(|it| self.variant.is_none() || it.variant == self.variant);
        fitting.retain(|it| self.result_id.as_ref().is_none_or(|id| *id == it.result_id));
        let mut prefer = |is_better: &dyn Fn(&Candidate) -> bool| {
            if fitting.iter().any(|it| is_better(it)) {
                fitting.retain(|it| is_better(it));
            }
        };
        prefer(&|it| it.rubric.as_ref() == Some(&self.rubric));
        prefer(&|it| it.variant == self.variant);
        let variants: BTreeSet<_> = fitting.iter().filter_map(|it| it.variant.as_deref()).collect();
        if variants.len() > 1 {
            let variants = clip(&Vec::from_iter(variants).join(", "), 200);
            return Err(Error::conflict(format!(
                "`{id}` has a sample for each of the variants {variants}; give its `variant`"
            )));
        }
        fitting.into_iter().max_by_key(|it| it.rank).ok_or_else(|| {
            Error::not_found(match all {
                [] => format!("no result has the job id `{id}`; score the sample first"),
                _ => format!("`{id}` has no result with that `variant` or `result_id`"),
            })
        })
    }
}
