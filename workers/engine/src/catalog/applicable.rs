//! Finds the traces and sessions that lack a field which their rubric reads, so that they are
//! passed over before they become jobs. A job whose rubric is unknown goes on, and the pipeline
//! decides.

use std::{path::Path, sync::Arc};

use juror_core::{Job, Rubric, RubricRef, tags::SCOPE_TAG};
use juror_store::{Rubrics, StoreError};
use juror_traffic::{NoJob, lacks_what_is_read};
use moka::future::Cache;

use super::{ROLLOUT_TTL, ServedFiles, Written, files};

/// Knows which versions of a rubric a worker might score a job with.
#[derive(Clone)]
pub struct RubricsInUse {
    files: Arc<ServedFiles>,
    stored: Rubrics,
    known: Cache<RubricRef, Arc<[Arc<Rubric>]>>,
}

impl RubricsInUse {
    pub fn new(files: Arc<ServedFiles>, stored: Rubrics) -> Self {
        let known = Cache::builder().max_capacity(1024).time_to_live(ROLLOUT_TTL).build();
        Self { files, stored, known }
    }

    /// Says for each job of a trace or a session why it cannot be scored, if every version in use
    /// reads a field that the job lacks.
    pub async fn why_not_applicable(&self, jobs: &[&Job]) -> Vec<Option<NoJob>> {
        let mut in_use = Vec::new();
        for job in jobs {
            in_use.push(self.versions_for(job).await.unwrap_or_default());
        }
        let why_not = |(job, versions): (&&Job, Arc<[Arc<Rubric>]>)| {
            let lacks = versions.iter().map(|rubric| lacks_what_is_read(job, rubric));
            lacks.collect::<Option<Vec<_>>>()?.into_iter().next()
        };
        // Templates can be slow, so they are rendered off the runtime's threads. One call serves
        // all the jobs, since a quick run of calls starts many threads, and each keeps memory.
        tokio::task::block_in_place(|| jobs.iter().zip(in_use).map(why_not).collect())
    }

    /// Returns the versions that might score `job`, if it is the job of a trace or a session.
    async fn versions_for(&self, job: &Job) -> Option<Arc<[Arc<Rubric>]>> {
        let reference = super::reference(job).ok().filter(|_| job.tags.contains_key(SCOPE_TAG))?;
        let load = async {
            let versions = self.versions(&reference).await;
            let log =
                |error: &StoreError| tracing::debug!("`{reference}` is not looked up: {error}");
            versions.inspect_err(log).unwrap_or_default().into()
        };
        Some(self.known.get_with_by_ref(&reference, load).await)
    }

    /// Returns the live version and any version on trial. For a rubric that is not stored yet, it
    /// returns the file that a worker would publish.
    async fn versions(&self, reference: &RubricRef) -> Result<Vec<Arc<Rubric>>, StoreError> {
        let Some(found) = self.stored.find(reference).await? else {
            // While a file has a mistake, the wording in memory may be an old one. Passing a trace
            // over cannot be undone, so its job is sent instead.
            let is_certain = reference.version.is_none() && self.files.mistakes().is_empty();
            let file = self.files.named(&reference.name).filter(|_| is_certain);
            return Ok(Vec::from_iter(file.map(|file| file.rubric)));
        };
        let mut versions = vec![found.rubric];
        if reference.version.is_none()
            && let Some(trial) = self.stored.rollout(&reference.name).await?.and_then(|it| it.trial)
        {
            let candidate =
                RubricRef { name: reference.name.clone(), version: Some(trial.version) };
            versions.extend(self.stored.find(&candidate).await?.map(|it| it.rubric));
        }
        Ok(versions)
    }
}

/// Reads the user's file for this rubric, or else the shipped rubric. It returns `None` for
/// `NAME@N`, since only the store knows numbered versions.
pub fn as_written(folder: &Path, reference: &RubricRef) -> Option<Arc<Rubric>> {
    if reference.version.is_some() {
        return None;
    }
    let own = files::read_folder(folder, Some(&reference.name)).ok()?.remove(&reference.name);
    own.or_else(|| Written::shipped(&reference.name)).map(|written| written.rubric)
}
