//! Finds the rubric version that a job or a command means.
//!
//! A rubric can be in three places: a file in the user's folder, the store, or the binary. For a
//! command, a bare name means the file as it stands. For a worker, it means the live version in the
//! store, so that the whole fleet scores with one wording.

mod applicable;
mod files;
mod served;

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use juror_base::{
    config::Config,
    model::{Error, ErrorCause, Result},
};
use juror_core::{
    Cause, CauseKind, InvalidJob, Job, Rollout, Rubric, RubricRef, limits::JOB_BYTES,
};
use juror_store::{Rubrics, Store, StoreError, StoredVersion};
use moka::future::Cache;

pub use self::{
    applicable::{RubricsInUse, as_written},
    files::{Written, is_rubric_file, rubric_files},
    served::ServedFiles,
};

/// How long a rubric's rollout is cached before the store is asked again.
const ROLLOUT_TTL: Duration = Duration::from_secs(1);

/// A version of a rubric that the store has numbered.
pub struct Version {
    pub number: u32,
    pub rubric: Arc<Rubric>,
}

/// A rubric that a lookup has found.
pub enum Found {
    Stored(Box<StoredVersion>),
    /// A file as it stands, which the store may or may not know.
    Written(Written),
}

impl Found {
    pub fn rubric(&self) -> &Rubric {
        match self {
            Self::Stored(stored) => &stored.rubric,
            Self::Written(written) => &written.rubric,
        }
    }

    pub fn into_rubric(self) -> Arc<Rubric> {
        match self {
            Self::Stored(stored) => stored.rubric,
            Self::Written(written) => written.rubric,
        }
    }

    pub fn source(&self) -> &str {
        match self {
            Self::Stored(stored) => &stored.source,
            Self::Written(written) => &written.source,
        }
    }
}

/// Why the catalog has no rubric for a reference.
#[derive(Clone, Debug, thiserror::Error)]
pub enum LookupError {
    /// No file, stored version or shipped rubric has that name or number.
    #[error(transparent)]
    Unknown(Cause),
    /// The store failed, so a retry may find the rubric.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<LookupError> for Error {
    fn from(error: LookupError) -> Self {
        match error {
            LookupError::Unknown(why) => Self::not_found(why).caused_by(ErrorCause::UnknownRubric),
            LookupError::Store(error) => error.into(),
        }
    }
}

impl LookupError {
    /// Keeps a store's failure recognisable, since a process that is starting retries only those.
    pub fn into_anyhow(self) -> anyhow::Error {
        match self {
            Self::Unknown(cause) => cause.into(),
            Self::Store(error) => error.into(),
        }
    }
}

/// Resolves references such as `polite` and `polite@2` to rubrics.
pub struct Catalog {
    /// Files that a bare name means, whatever the store has.
    files: BTreeMap<String, Written>,
    /// The name of the rubric that was given as a path, if any. Scoring with it makes nothing live.
    draft: Option<String>,
    stored: Option<Rubrics>,
    resolved: Cache<RubricRef, Arc<Version>>,
    rollouts: Cache<String, Arc<Rollout>>,
    followers: Cache<(), Arc<[Arc<Rubric>]>>,
}

impl Catalog {
    fn new(files: BTreeMap<String, Written>, stored: Option<Rubrics>) -> Self {
        let rollouts = Cache::builder().max_capacity(1024).time_to_live(ROLLOUT_TTL).build();
        let followers = Cache::builder().time_to_live(ROLLOUT_TTL).build();
        Self { files, draft: None, stored, resolved: Cache::new(1024), rollouts, followers }
    }

    pub fn empty() -> Self {
        Self::new(BTreeMap::new(), None)
    }

    /// Makes a command's catalog, which uses the files as they stand. `choice` is the value of
    /// `--rubric`: a name, `NAME@N` or a path. It is returned as a reference that the catalog
    /// resolves.
    pub fn of_files(folder: &Path, choice: Option<&str>) -> Result<(Self, Option<RubricRef>)> {
        let (files, reference) = match choice {
            None => (files::read_folder(folder, None)?, None),
            Some(path) if is_rubric_file(Path::new(path)) || path.contains('/') => {
                let file = Written::read(Path::new(path))?;
                let name = file.rubric.name().to_owned();
                let catalog = Self::new(BTreeMap::from([(name.clone(), file)]), None);
                let catalog = Self { draft: Some(name.clone()), ..catalog };
                return Ok((catalog, Some(RubricRef { name, version: None })));
            }
            Some(text) => {
                let reference: RubricRef = text.parse().map_err(Error::invalid)?;
                (files::read_folder(folder, Some(&reference.name))?, Some(reference))
            }
        };
        Ok((Self::new(files, None), reference))
    }

    pub fn with_store(self, store: Option<&Store>) -> Self {
        Self { stored: store.map(|store| store.rubrics.clone()), ..self }
    }

    /// Makes a worker's catalog, which follows the store. A file is published only if its rubric
    /// has no live version yet. The live version of each file's rubric is returned too.
    pub async fn of_store(
        folder: &Path,
        stored: Rubrics,
    ) -> anyhow::Result<(Self, Vec<Arc<Version>>)> {
        let files = files::read_folder(folder, None)?;
        let versions = stored.all().await?;
        let catalog = Self::new(BTreeMap::new(), Some(stored.clone()));
        let mut live = Vec::new();
        for (name, file) in files {
            let of_file = versions.iter().find(|it| it.rubric.digest() == file.rubric.digest());
            match (versions.iter().find(|it| it.live && it.rubric.name() == name), of_file) {
                (None, _) => _ = stored.publish(&file.rubric, &file.source).await?,
                (Some(_), None) => tracing::warn!(
                    "{} matches no stored version of `{name}`, so it is not in use; \
                     `juror rubric publish` makes it one",
                    file.origin()
                ),
                (Some(live), Some(own)) if own.version < live.version => tracing::warn!(
                    "{} has {name}@{}, and {name}@{} stays live; `juror rubric save {name}` \
                     writes the live version to the file",
                    file.origin(),
                    own.version,
                    live.version
                ),
                (Some(_), Some(_)) => {}
            }
            live.push(
                catalog
                    .resolve(&RubricRef { name, version: None })
                    .await
                    .map_err(LookupError::into_anyhow)?,
            );
        }
        for version in &live {
            if let Err(error) = catalog.check_leader(&version.rubric).await {
                tracing::warn!("the rubric `{}` may never run: {error}", version.rubric.name());
            }
        }
        Ok((catalog, live))
    }

    /// Looks a rubric up, and publishes nothing.
    pub async fn find(&self, reference: &RubricRef) -> Result<Found, LookupError> {
        let file = self.files.get(&reference.name).cloned();
        if let (Some(file), None) = (&file, reference.version) {
            return Ok(Found::Written(file.clone()));
        }
        if let Some(stored) = &self.stored
            && let Some(version) = stored.find(reference).await?
        {
            return Ok(Found::Stored(version.into()));
        }
        // The store lacks the rubric, so publishing the file would make it version 1. `NAME@1` may
        // therefore mean the file too.
        let first = reference.version.is_none_or(|version| version == 1);
        if let Some(written) = file.or_else(|| Written::shipped(&reference.name)).filter(|_| first)
        {
            return Ok(Found::Written(written));
        }
        Err(unknown(reference))
    }

    /// Returns the version to score with, and stores it if its wording is new. The answer is
    /// cached, so a worker asks [`Self::rollout`] which version is live now.
    pub async fn resolve(&self, reference: &RubricRef) -> Result<Arc<Version>, LookupError> {
        if let Some(version) = self.resolved.get(reference).await {
            return Ok(version);
        }
        let resolve = async {
            let version = match self.find(reference).await? {
                Found::Stored(stored) => Version { number: stored.version, rubric: stored.rubric },
                Found::Written(written) => {
                    let number = self.store(&written).await?;
                    Version { number, rubric: written.rubric }
                }
            };
            Ok::<_, LookupError>(Arc::new(version))
        };
        Box::pin(self.resolved.try_get_with_by_ref(reference, Box::pin(resolve)))
            .await
            .map_err(Arc::unwrap_or_clone)
    }

    /// Stores a file unless the store has its wording, and returns the number of its version.
    async fn store(&self, Written { rubric, source, .. }: &Written) -> Result<u32, StoreError> {
        let stored = self.stored.as_ref().expect("commands that score have a store");
        if self.draft.as_deref() != Some(rubric.name()) {
            return Ok(stored.publish(rubric, source).await?.version);
        }
        // Jobs may pin a shipped rubric as version 1, so a draft must not take that number.
        let first = RubricRef { name: rubric.name().to_owned(), version: Some(1) };
        if let Some(shipped) = Written::shipped(rubric.name())
            && stored.find(&first).await?.is_none()
        {
            stored.keep_draft(&shipped.rubric, &shipped.source).await?;
        }
        stored.keep_draft(rubric, source).await
    }

    /// Returns a rubric's live version and trial. A shipped rubric is published at the first call.
    pub async fn rollout(&self, name: &str) -> Result<Arc<Rollout>, LookupError> {
        if let Some(rollout) = self.rollouts.get(name).await {
            return Ok(rollout);
        }
        let stored = self.stored.as_ref().expect("workers have a store");
        let load = async {
            let first = RubricRef { name: name.to_owned(), version: None };
            self.resolve(&first).await?;
            let rollout = stored.rollout(name).await?;
            rollout.map(Arc::new).ok_or_else(|| unknown(&first))
        };
        Box::pin(self.rollouts.try_get_with_by_ref(name, Box::pin(load)))
            .await
            .map_err(Arc::unwrap_or_clone)
    }

    /// Lists the rubrics that follow another, each as its bare name resolves. A draft's scores are
    /// only a trial, so its catalog has none.
    pub async fn followers(&self) -> Result<Arc<[Arc<Rubric>]>, StoreError> {
        if let Some(followers) = self.followers.get(&()).await {
            return Ok(followers);
        }
        let load = async {
            let mut all = match &self.stored {
                Some(stored) => stored.followers().await?,
                None => Vec::new(),
            };
            all.retain(|live| !self.files.contains_key(live.name()));
            all.extend(self.files.values().map(|file| file.rubric.clone()));
            all.retain(|rubric| rubric.follows().is_some() && self.draft.is_none());
            Ok::<_, StoreError>(all.into())
        };
        Box::pin(self.followers.try_get_with((), Box::pin(load)))
            .await
            .map_err(Arc::unwrap_or_clone)
    }

    /// Fails if `rubric` follows one that does not exist, or that has no low scores to follow.
    pub async fn check_leader(&self, rubric: &Rubric) -> Result<()> {
        let Some(follows) = rubric.follows() else { return Ok(()) };
        let leader =
            match self.find(&RubricRef { name: follows.rubric.clone(), version: None }).await {
                Ok(found) => Some(found),
                Err(LookupError::Unknown(_)) => None,
                Err(LookupError::Store(error)) => return Err(error.into()),
            };
        follows.check(leader.as_ref().map(Found::rubric)).map_err(Error::invalid)
    }

    /// Returns the user's file for the rubric `name`, if this catalog has read one.
    pub fn file(&self, name: &str) -> Option<Written> {
        self.files.get(name).cloned()
    }

    /// Returns the user's files, and the shipped rubrics that none of them replaces.
    pub fn written(&self) -> Vec<Written> {
        files::with_shipped(self.files.clone())
    }
}

fn unknown(reference: &RubricRef) -> LookupError {
    let why = format!("there is no rubric `{reference}`; `juror rubric list` shows them all");
    LookupError::Unknown(CauseKind::UnknownRubric.because(why))
}

/// Logs each budget and rule that names an unknown rubric, since a misspelt name caps or scores
/// nothing. This is no error, because the rubric may be published later.
pub async fn warn_of_unknown_rubrics(config: &Config, store: &Store) -> anyhow::Result<()> {
    let of_budgets =
        config.budgets.iter().filter_map(|it| Some(("budget", &it.name, it.scope.rubric.clone()?)));
    let of_rules = config
        .rules
        .iter()
        .flat_map(|rule| rule.references().map(|it| ("rule", &rule.name, it.name)));
    for (kind, owner, name) in &of_budgets.chain(of_rules).collect::<Vec<_>>() {
        let stored = store.rubrics.find(&RubricRef { name: name.clone(), version: None }).await?;
        let holds_it = |path: &_| Written::read(path).is_ok_and(|file| file.rubric.name() == name);
        let known = stored.is_some()
            || files::shipped_names().any(|shipped| shipped == name)
            || rubric_files(&config.rubrics)?.iter().any(|path| holds_it(path.as_path()));
        if !known {
            tracing::warn!("the {kind} `{owner}` is for `{name}`, and there is no such rubric");
        }
    }
    Ok(())
}

/// Parses the `rubric` field of a job.
pub fn reference(job: &Job) -> Result<RubricRef, Cause> {
    let missing =
        || CauseKind::InvalidJob.because("the job has no `rubric`; add one, or pass --rubric");
    let text = job.rubric.as_deref().ok_or_else(missing)?;
    text.parse().map_err(|message| CauseKind::UnknownRubric.because(message))
}

/// Encodes a job for the broker, or says why a worker would reject it.
pub fn message(job: &Job) -> Result<String, String> {
    reference(job).map_err(|cause| cause.message)?;
    let message = job.encode_for_a_worker();
    if message.len() > JOB_BYTES { Err(InvalidJob::too_large().message) } else { Ok(message) }
}
