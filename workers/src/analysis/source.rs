//! Results to draw conclusions from, out of the store or a file, and what their rubrics mean.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
};

use futures_util::TryStreamExt;
use jiff::Timestamp;
use juror_core::{Role, RubricId, RubricRef, Scale, limits::JOB_BYTES};

use super::{ResultView, Sample, placing::Judged};
use crate::{
    catalog::{Written, models},
    files::{Content, Input},
    model::{Error, Result},
    store::{Filter, Store, StoredVersion},
};

/// Which results to read.
#[derive(Default)]
pub struct Selection {
    /// A file of results, in place of the store. `-` is standard input.
    pub results: Option<PathBuf>,
    /// Only scores from this judge model, alone or with others.
    pub model: Option<String>,
    /// Only samples from this time on.
    pub since: Option<Timestamp>,
}

pub struct ResultSource {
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
    /// How many different ones it asks.
    pub judges: usize,
    /// Whether it is newer than the live version, or an older one that was never live.
    pub is_candidate: bool,
}

impl ResultSource {
    /// `written` are the rubric files, which say what scores mean where the store does not.
    pub async fn open(
        store: Option<&Store>,
        written: Vec<Written>,
        selection: Selection,
    ) -> Result<Self> {
        let stored = match store {
            Some(store) => store.rubrics.all().await?,
            None => Vec::new(),
        };
        Ok(Self { selection, store: store.cloned(), stored, written })
    }

    /// All that a store has.
    pub async fn of(store: &Store) -> Result<Self> {
        Self::open(Some(store), Vec::new(), Selection::default()).await
    }

    /// Takes the place of any other file for its rubric.
    pub fn add_rubric(&mut self, file: Written) {
        self.written.insert(0, file);
    }

    pub fn is_filtered(&self) -> bool {
        self.selection.model.is_some() || self.selection.since.is_some()
    }

    /// Visits each result, oldest first. An error from `visit` is a mistake in that result.
    /// One that lacks a model passes `--model`, for the caller to place.
    pub async fn each(
        &self,
        only: Option<&RubricRef>,
        mut visit: impl FnMut(ResultView) -> Result<(), String>,
    ) -> Result<()> {
        let take = |result: ResultView, _: &[u8], _| {
            let is_by_model = self.is_by_model(&result) || self.lacks_a_model(&result);
            if is_by_model && self.is_in_time(&result) { visit(result) } else { Ok(()) }
        };
        self.read(only, take).await
    }

    /// The same for callers that group by model. Results that lack a model come last, once with
    /// each `model` that they count under.
    pub async fn each_by_model(
        &self,
        only: Option<&RubricRef>,
        mut visit: impl FnMut(ResultView) -> Result<(), String>,
    ) -> Result<()> {
        let mut visit = |result: ResultView| {
            if self.is_by_model(&result) && self.is_in_time(&result) {
                visit(result)
            } else {
                Ok(())
            }
        };
        let (mut judged, mut unplaced) = (Judged::default(), Vec::new());
        let mut meanings = HashMap::new();
        let sort = |result: ResultView, json: &[u8], position| {
            let meaning = meanings.entry(result.wording_key());
            match meaning.or_insert_with(|| self.meaning(&result.rubric).ok()) {
                Some(meaning) if result.counts() && result.lacks_a_model(meaning.judges) => {
                    // Now, while a mistake can still name its line.
                    result.score_on(meaning.scale)?;
                    unplaced.push((Box::<[u8]>::from(json), position));
                    return Ok(());
                }
                Some(_) if result.counts() => judged.add(&result, position),
                _ => {}
            }
            visit(result)
        };
        self.read(only, sort).await?;
        if !unplaced.is_empty() {
            judged.index();
        }
        let place = |(json, position): (Box<[u8]>, u64)| {
            let result = ResultView::parse(&json)?;
            let models = judged.models_for(&result, position);
            if models.is_empty() {
                return visit(result);
            }
            models.into_iter().try_for_each(|model| {
                let mut placed = result.clone();
                placed.model = Some(model.to_owned());
                visit(placed)
            })
        };
        unplaced.into_iter().try_for_each(place).map_err(Error::invalid)
    }

    /// Whether the result ended without a question to one of its rubric's judges.
    pub fn lacks_a_model(&self, result: &ResultView) -> bool {
        self.meaning(&result.rubric).is_ok_and(|meaning| result.lacks_a_model(meaning.judges))
    }

    fn is_by_model(&self, result: &ResultView) -> bool {
        let both = result.model.as_deref().zip(self.selection.model.as_deref());
        both.is_none_or(|(own, wanted)| models::includes(own, wanted))
    }

    fn is_in_time(&self, result: &ResultView) -> bool {
        self.selection.since.is_none_or(|since| result.time().is_some_and(|time| time >= since))
    }

    /// Gives `visit` each of a rubric's results, with its JSON and its position.
    async fn read(
        &self,
        only: Option<&RubricRef>,
        mut visit: impl FnMut(ResultView, &[u8], u64) -> Result<(), String>,
    ) -> Result<()> {
        let mut position = 0;
        let mut take = |json: &[u8]| {
            let result = ResultView::parse(json)?;
            let is_of = |only: &RubricRef| {
                result.rubric.name.as_ref() == Some(&only.name)
                    && (only.version.is_none() || only.version == result.rubric.version)
            };
            position += 1;
            if only.is_none_or(is_of) { visit(result, json, position) } else { Ok(()) }
        };
        if let Some(path) = &self.selection.results {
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
                    .map_err(|why| Error::invalid(format!("a stored result: {why}")))?;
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
        let was_never_live =
            stored().any(|it| id.digest.as_deref() == Some(it.rubric.digest()) && !it.was_live);
        let is_candidate =
            live.is_some_and(|live| id.version > Some(live.version) || was_never_live);
        Ok(Meaning {
            scale: rubric.scale(),
            role,
            is_candidate,
            judges: rubric.judges().collect::<HashSet<_>>().len(),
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
    pub async fn sample(&self, mut result: ResultView) -> Result<Sample> {
        if let (None, Some(store), Some(id)) = (&result.job, &self.store, &result.id) {
            result.job = store.records.job_of(id).await?;
        }
        Ok(Sample::of(result))
    }

    pub async fn samples(
        &self,
        results: impl IntoIterator<Item = ResultView>,
    ) -> Result<Vec<Sample>> {
        let results: Vec<_> = results.into_iter().collect();
        futures_util::future::try_join_all(results.into_iter().map(|result| self.sample(result)))
            .await
    }
}
