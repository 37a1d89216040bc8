//! Results to draw conclusions from, out of the store or a file, and what their rubrics mean.

mod seen;

use std::path::PathBuf;

use futures_util::TryStreamExt;
use jiff::Timestamp;
use juror_core::{Role, RubricId, RubricRef, Scale, limits::JOB_BYTES};

pub use self::seen::{Sample, Seen, excerpt};
use crate::{
    catalog::{Catalog, Written},
    config::Config,
    exit::bad_input,
    files::{Content, Input},
    store::{Filter, Store, StoredVersion},
};

/// Which results to read.
#[derive(clap::Args, Default)]
pub struct Selection {
    /// Read this file of results, or - for standard input, in place of the store
    #[arg(long, value_name = "FILE")]
    results: Option<PathBuf>,
    /// Only scores from this judge model
    #[arg(long)]
    model: Option<String>,
    /// Only samples from this time on: 2026-12-01, 2026-12-01T10:00:00Z, 36h or 7d
    #[arg(long, value_name = "TIME", value_parser = crate::time::moment)]
    since: Option<Timestamp>,
}

pub struct Evidence {
    selection: Selection,
    store: Option<Store>,
    stored: Vec<StoredVersion>,
    written: Vec<Written>,
}

/// What a rubric version's scores mean.
#[derive(Clone, Copy)]
pub struct Meaning {
    pub scale: Scale,
    pub role: Role,
    pub model_judged: bool,
    /// Whether it is newer than the live version.
    pub is_candidate: bool,
}

impl Evidence {
    pub async fn open(config: &Config, selection: Selection) -> anyhow::Result<Self> {
        let store = Store::open_existing(&config.store).await?;
        if store.is_none() && selection.results.is_none() {
            let store = &config.store;
            return Err(bad_input(format!(
                "there is no store at {store}; score some jobs, or pass --results FILE"
            )));
        }
        let written = Catalog::of_files(&config.rubrics, None)?.0.written();
        Ok(Self { selection, written, ..Self::of(store).await? })
    }

    /// All that a store has.
    pub async fn of(store: Option<Store>) -> anyhow::Result<Self> {
        let stored = match &store {
            Some(store) => store.rubrics.all().await?,
            None => Vec::new(),
        };
        Ok(Self { selection: Selection::default(), store, stored, written: Vec::new() })
    }

    /// Takes the place of any other file for its rubric.
    pub fn add_rubric(&mut self, file: Written) {
        self.written.insert(0, file);
    }

    pub fn is_filtered(&self) -> bool {
        self.selection.model.is_some() || self.selection.since.is_some()
    }

    /// Visits each result, oldest first. An error from `visit` is a mistake in that result.
    pub async fn each(
        &self,
        only: Option<&RubricRef>,
        mut visit: impl FnMut(Seen) -> Result<(), String>,
    ) -> anyhow::Result<()> {
        let Selection { results, model, since } = &self.selection;
        let mut take = |json: &[u8]| {
            let seen = Seen::parse(json)?;
            let is_of = |only: &RubricRef| {
                seen.rubric.name.as_ref() == Some(&only.name)
                    && (only.version.is_none() || only.version == seen.rubric.version)
            };
            let wanted = only.is_none_or(is_of)
                && (model.is_none() || seen.model.is_none() || *model == seen.model)
                && since.is_none_or(|since| seen.time().is_some_and(|time| time >= since));
            if wanted { visit(seen) } else { Ok(()) }
        };
        if let Some(path) = results {
            let mut file = Input::open(path)?.records(&["status"], 4 * JOB_BYTES)?;
            while let Some(record) = file.next()? {
                let taken = match &record.content {
                    Content::Json(json) => take(json),
                    _ => {
                        Err("it is not a result as JSON, such as `juror results` writes".to_owned())
                    }
                };
                taken.map_err(|why| file.mistake(record.line, why))?;
            }
        } else if let Some(store) = &self.store {
            let mut rows = store.records.rows(Filter::of(only));
            while let Some((result, _)) = rows.try_next().await? {
                take(result.as_bytes())
                    .map_err(|why| bad_input(format!("a stored result: {why}")))?;
            }
        }
        Ok(())
    }

    /// The scale is that of the very wording, where it is known. The role is today's.
    pub fn meaning(&self, id: &RubricId) -> Result<Meaning, String> {
        let name = id.name.as_deref().unwrap_or_default();
        let file = self.written.iter().find(|file| file.rubric.name() == name);
        let stored = || self.stored.iter().filter(|stored| stored.rubric.name() == name);
        let live = stored().find(|stored| stored.live);
        let mut known = stored().map(|stored| &stored.rubric).chain(file.map(|file| &*file.rubric));
        let rubric = known
            .find(|rubric| id.digest.as_deref() == Some(rubric.digest()))
            .or(stored().find(|stored| Some(stored.version) == id.version).map(|it| &it.rubric))
            .or(file.map(|file| &*file.rubric))
            .or(live.map(|live| &live.rubric))
            .ok_or_else(|| {
                format!(
                    "the scale and role of `{name}` are unknown; put its file in the rubrics folder"
                )
            })?;
        let own_role = file.filter(|file| file.path.is_some()).map(|file| file.rubric.role());
        let role = own_role.or(live.map(|live| live.role)).unwrap_or(rubric.role());
        let is_candidate = live.is_some_and(|live| id.version > Some(live.version));
        Ok(Meaning {
            scale: rubric.scale(),
            role,
            is_candidate,
            model_judged: rubric.judges().next().is_some(),
        })
    }

    /// The digests of the rubric's file and of its live version.
    pub fn current_digests(&self, name: &str) -> impl Iterator<Item = &str> {
        let files =
            self.written.iter().filter(|file| file.path.is_some()).map(|file| &*file.rubric);
        let live = self.stored.iter().filter(|stored| stored.live).map(|stored| &stored.rubric);
        files.chain(live).filter(move |rubric| rubric.name() == name).map(|rubric| rubric.digest())
    }

    /// The result with its sample's text, if the file or the store has that.
    pub async fn sample(&self, mut seen: Seen) -> anyhow::Result<Sample> {
        if let (None, Some(store), Some(id)) = (&seen.job, &self.store, &seen.id) {
            seen.job = store.records.job_of(id).await?;
        }
        Ok(Sample::of(seen))
    }

    pub async fn samples(
        &self,
        results: impl IntoIterator<Item = Seen>,
    ) -> anyhow::Result<Vec<Sample>> {
        let results: Vec<_> = results.into_iter().collect();
        futures_util::future::try_join_all(results.into_iter().map(|seen| self.sample(seen))).await
    }
}
