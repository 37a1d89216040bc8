//! Reads the results that an analysis works on, from the store or a file, and says what the scores
//! of each rubric version mean.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::PathBuf,
    sync::Arc,
};

use futures_util::TryStreamExt;
use jiff::Timestamp;
use juror_base::model::{Error, Result, ResultView, models};
use juror_core::{
    Lane, Role, Rubric, RubricId, RubricRef, Scale, Score, Slice, SliceKind, limits::JOB_BYTES,
};
use juror_engine::catalog::Written;
use juror_files::{Content, Rereadable};
use juror_store::{ResultKey, ResultQuery, Samples, Store, StoredVersion};
use parking_lot::Mutex;

use super::{Labels, Reviews, Sample, groups::ResultRef};

const MOST_TAGS_NOTED: usize = 1000;

/// A user's choice of results for an analysis. [`ResultSource::open`] turns it into a query.
#[derive(Clone, Default)]
pub struct Selection {
    /// A file of results, in place of the store. `-` is standard input.
    pub results: Option<PathBuf>,
    /// Only scores from this judge model, alone or with others.
    pub model: Option<String>,
    /// Only live traffic, or only files.
    pub lane: Option<Lane>,
    /// Only samples from this time on.
    pub since: Option<Timestamp>,
    /// Only samples with all of these tags.
    pub tags: Vec<(String, String)>,
    /// Only samples in all of these slices.
    pub slices: Vec<Slice>,
}

/// The chosen results, with the rubrics that give their scores a meaning.
#[derive(Clone)]
pub struct ResultSource {
    /// The time, the tags and the samples to read. Each read adds its own rubric.
    query: ResultQuery,
    /// The file to read in place of the store.
    file: Option<Rereadable>,
    /// The model and the lane are no part of the query, since the index cannot apply them: a result
    /// with no model takes its neighbours', and a backfill counts as live traffic.
    model: Option<String>,
    lane: Option<Lane>,
    /// Whether to read the copies of results that labels have kept past retention, too.
    reads_expired: bool,
    store: Option<Store>,
    /// Every rubric version in the store.
    stored: Arc<[StoredVersion]>,
    /// The rubric files, and the rubrics that ship with Juror.
    written: Vec<Written>,
    /// The names of the tags that the file of results has been seen to have.
    pub(super) tags_in_file: Arc<Mutex<BTreeSet<String>>>,
}

/// What a rubric version's scores mean.
#[derive(Clone, Copy)]
pub struct Meaning {
    pub scale: Scale,
    /// Whether the verdicts have scores, and are not labels alone.
    pub has_scores: bool,
    pub role: Role,
    /// Whether a strong judge decides what a jury cannot, and audits the rest.
    pub escalates: bool,
    /// How many different judges the version asks.
    pub judges: usize,
    /// Whether the version is newer than the live one, or is an older one that was never live.
    pub is_candidate: bool,
}

impl ResultSource {
    /// Loads the stored rubric versions. `written` are the rubric files, which say what scores mean
    /// where the store does not.
    pub async fn open(
        store: Option<&Store>,
        written: Vec<Written>,
        selection: Selection,
    ) -> Result<Self> {
        let stored = match store {
            Some(store) => store.rubrics.all().await?,
            None => Vec::new(),
        };
        let Selection { results, model, lane, since, tags, slices } = selection;
        let source = Self {
            query: ResultQuery { since, tags, slices, ..ResultQuery::default() },
            file: results.map(Rereadable::Path),
            model,
            lane,
            reads_expired: false,
            store: store.cloned(),
            stored: stored.into(),
            written,
            tags_in_file: Arc::default(),
        };
        for slice in &source.query.slices {
            match &slice.kind {
                SliceKind::Category(rubric) => source.check_category(rubric)?,
                SliceKind::Score(_) => drop(source.store_of_outside_scores()?),
                _ => {}
            }
        }
        Ok(source)
    }

    /// Returns the source in a form that can be read several times, even if its file is a pipe.
    pub(super) fn rereadable(&self) -> Result<Self> {
        Ok(Self { file: self.file.clone().map(Rereadable::kept).transpose()?, ..self.clone() })
    }

    /// Returns the source with a change to its query.
    pub(super) fn narrowed(&self, change: impl FnOnce(&mut ResultQuery)) -> Self {
        let mut source = self.clone();
        change(&mut source.query);
        source
    }

    /// Returns the source with no filter but that on time, in which to find other rubrics' results
    /// for its samples.
    pub(super) fn of_the_same_time(&self) -> Self {
        let ResultQuery { since, until, .. } = self.query;
        let query = ResultQuery { since, until, ..ResultQuery::default() };
        Self { query, model: None, lane: None, ..self.clone() }
    }

    /// Gives each stored rubric's live version, or else its newest.
    pub fn rubrics_in_use(&self) -> impl Iterator<Item = (RubricRef, &Rubric)> {
        let by_name = self.stored.chunk_by(|a, b| a.rubric.name() == b.rubric.name());
        by_name.filter_map(|versions| {
            let StoredVersion { rubric, version, .. } =
                versions.iter().max_by_key(|it| (it.live, it.version))?;
            Some((RubricRef { name: rubric.name().to_owned(), version: Some(*version) }, &**rubric))
        })
    }

    /// Adds the number of the version that [`Self::current`] finds, if that is stored.
    pub(super) fn pinned(&self, reference: &RubricRef) -> RubricRef {
        let mut in_use = self.rubrics_in_use().map(|(in_use, _)| in_use);
        let is_meant = |it: &RubricRef| it.name == reference.name && reference.version.is_none();
        in_use.find(is_meant).unwrap_or_else(|| reference.clone())
    }

    /// Opens all the results of a store.
    pub async fn of(store: &Store) -> Result<Self> {
        Self::open(Some(store), Vec::new(), Selection::default()).await
    }

    /// Adds a rubric file, which takes precedence over any other file with the same rubric name.
    pub fn add_rubric(&mut self, file: Written) {
        self.written.insert(0, file);
    }

    /// Narrows what is read from the store to these samples.
    pub(super) fn only(&self, samples: Samples) -> Self {
        let query = ResultQuery { samples: Some(samples), ..self.query.clone() };
        Self { query, ..self.clone() }
    }

    /// Narrows the source to the samples of stored labels, including the results that only those
    /// labels still keep. Labels from a file do not narrow it.
    pub fn labelled(&self, labels: &Labels) -> Self {
        let query = ResultQuery { samples: labels.samples.clone(), ..self.query.clone() };
        Self { query, reads_expired: labels.are_stored(), ..self.clone() }
    }

    /// Reads the stored labels and skips. A file of results has none.
    pub async fn reviews(&self, only: Option<&RubricRef>) -> Result<Reviews> {
        let Some(store) = self.store_to_read() else { return Ok(Reviews::default()) };
        let rubric = only.map(|rubric| &*rubric.name);
        let labels = store.labels.all(rubric).await?;
        let skips = if labels.is_empty() { Vec::new() } else { store.labels.skips(rubric).await? };
        Ok(Reviews { labels, skips })
    }

    /// Finds the version that `reference` pins. Without a pin, it takes the live version, or else
    /// the newest, or else the rubric's file.
    pub fn current(&self, reference: &RubricRef) -> Result<&Rubric> {
        let RubricRef { name, version } = reference;
        let stored = self.stored.iter().filter(|it| it.rubric.name() == name);
        let stored = stored.filter(|it| version.is_none_or(|version| version == it.version));
        let file = self.written.iter().find(|it| it.rubric.name() == name && version.is_none());
        let found = stored.max_by_key(|it| (it.live, it.version)).map(|it| &*it.rubric);
        found.or(file.map(|file| &*file.rubric)).ok_or_else(|| {
            Error::not_found(format!(
                "there is no rubric `{reference}`; `juror rubric list` shows them all"
            ))
        })
    }

    /// Returns the text of the file that a stored version was published from.
    pub fn wording(&self, id: &RubricId) -> Option<&str> {
        let stored = self.stored.iter().find(|it| id.digest.as_deref() == Some(it.rubric.digest()));
        stored.map(|stored| &*stored.source)
    }

    /// Lists the names of the stored rubrics, sorted.
    pub fn names(&self) -> Vec<&str> {
        let names = self.stored.iter().map(|stored| stored.rubric.name());
        std::collections::BTreeSet::from_iter(names).into_iter().collect()
    }

    /// Maps a score linearly from the scale of the version `id` onto the scale `to`.
    pub fn stretched(&self, id: &RubricId, score: f64, to: Scale) -> Option<f64> {
        let own = self.rubric(id).ok()?.scale();
        Some(if own == to { score } else { to.min.0 + own.normalise(Score(score)).0 * to.range() })
    }

    /// Whether the user chose results by model, time or slice.
    pub fn is_filtered(&self) -> bool {
        let ResultQuery { since, until, tags, slices, .. } = &self.query;
        self.model.is_some() || since.or(*until).is_some() || !tags.is_empty() || !slices.is_empty()
    }

    /// Visits each chosen result, oldest first. An error from `visit` is reported as a mistake in
    /// that result. A result that lacks a model passes the filter on models, and the caller decides
    /// which model it counts under.
    pub async fn each(
        &self,
        only: Option<&RubricRef>,
        mut visit: impl FnMut(ResultView) -> Result<(), String>,
    ) -> Result<()> {
        let mut take = |result: ResultView| {
            let is_by_model =
                self.is_by_model(result.model.as_deref()) || self.lacks_a_model(&result);
            if is_by_model && self.is_in_lane(&result) { visit(result) } else { Ok(()) }
        };
        let Some(store) = self.store_to_read() else {
            return self.read_file(
                only,
                |result, is_selected| if is_selected { take(result) } else { Ok(()) },
            );
        };
        if let Some(only) = only.filter(|_| self.reads_expired) {
            for result in self.expired(only).await? {
                take(result).map_err(Error::invalid)?;
            }
        }
        let mut rows = store.records.rows(self.query(only), false, None);
        while let Some(row) = rows.try_next().await? {
            take(parse_stored(&row.json)?).map_err(Error::invalid)?;
        }
        Ok(())
    }

    /// Reads the results that a rubric's labels and skips have kept past retention, oldest first.
    pub(super) async fn expired(&self, only: &RubricRef) -> Result<Vec<ResultView>> {
        let Some(store) = self.store_to_read() else { return Ok(Vec::new()) };
        let kept = store.labels.expired_results(&only.name).await?;
        // An earlier release kept only the id of a skipped sample, which is no result.
        let results = kept.iter().filter_map(|json| ResultView::parse(json.as_bytes()).ok());
        Ok(results.filter(|result| is_of(result, only) && self.is_selected(result)).collect())
    }

    /// Whether the result has the time and the slices that were asked for.
    fn is_selected(&self, result: &ResultView) -> bool {
        let ResultQuery { since, until, tags, slices, variant, .. } = &self.query;
        since.is_none_or(|since| result.time().is_some_and(|time| time >= since))
            && until.is_none_or(|until| result.time().is_some_and(|time| time < until))
            && (variant.is_none() || result.variant == *variant)
            && slices.iter().all(|slice| result.slices().contains(slice))
            && tags.iter().all(|(name, value)| result.tags.get(name) == Some(value))
    }

    /// Whether the result ended without a question to one of its rubric's judges.
    pub fn lacks_a_model(&self, result: &ResultView) -> bool {
        self.meaning(&result.rubric).is_ok_and(|meaning| result.lacks_a_model(meaning.judges))
    }

    pub(super) fn is_in_lane(&self, result: &ResultView) -> bool {
        self.lane.is_none_or(|lane| result.traffic_lane() == Some(lane))
    }

    pub(super) fn is_by_model(&self, own: Option<&str>) -> bool {
        own.zip(self.model.as_deref()).is_none_or(|(own, wanted)| models::includes(own, wanted))
    }

    /// Returns the store, unless the results are to come from a file.
    pub(super) fn store_to_read(&self) -> Option<&Store> {
        self.store.as_ref().filter(|_| self.file.is_none())
    }

    /// Returns the store's query for the chosen results, of one rubric or of all.
    pub(super) fn query(&self, only: Option<&RubricRef>) -> ResultQuery {
        ResultQuery { rubric: only.cloned(), ..self.query.clone() }
    }

    /// Gives `visit` the file's results of a rubric, and whether [`Self::query`] would match each.
    pub(super) fn read_file(
        &self,
        only: Option<&RubricRef>,
        mut visit: impl FnMut(ResultView, bool) -> Result<(), String>,
    ) -> Result<()> {
        let Some(input) = &self.file else { return Ok(()) };
        let mut take = |result: ResultView| {
            let mut tags = self.tags_in_file.lock();
            if tags.len() < MOST_TAGS_NOTED {
                tags.extend(result.tags.keys().filter(|it| !it.starts_with("juror.")).cloned());
            }
            drop(tags);
            let is_selected = self.is_selected(&result);
            if only.is_none_or(|only| is_of(&result, only)) {
                visit(result, is_selected)
            } else {
                Ok(())
            }
        };
        let mut file = input.open()?.records(&["status"], 4 * JOB_BYTES)?;
        // A result of a trace or a session is held back until the end of the file, since any later
        // line may replace it.
        let mut replaceable = BTreeMap::<_, Vec<(u64, ResultView)>>::new();
        while let Some(record) = file.next()? {
            let result = match &record.content {
                Content::Json(json) => ResultView::parse(json),
                _ => Err("it is not a result as JSON, such as `juror results` writes".to_owned()),
            };
            let result = result.map_err(|why| file.mistake(record.line, why))?;
            if result.revision().is_none() {
                take(result).map_err(|why| file.mistake(record.line, why))?;
                continue;
            }
            let others =
                replaceable.entry((result.job_id.clone(), result.rubric.name.clone())).or_default();
            others.retain(|(_, other)| !other.is_replaced_by(&result));
            if !others.iter().any(|(_, other)| result.is_replaced_by(other)) {
                others.push((record.line, result));
            }
        }
        let mut standing: Vec<_> = replaceable.into_values().flatten().collect();
        standing.sort_by_key(|(line, _)| *line);
        standing
            .into_iter()
            .try_for_each(|(line, result)| take(result).map_err(|why| file.mistake(line, why)))
    }

    /// Finds the rubric that a result was scored with. It prefers the exact wording, by its digest,
    /// and falls back on the version's number, the rubric's file and the live version, in that
    /// order.
    pub fn rubric(&self, id: &RubricId) -> Result<&Rubric, String> {
        let name = id.name.as_deref().unwrap_or_default();
        let file = self.written.iter().find(|file| file.rubric.name() == name);
        let stored = || self.stored.iter().filter(|stored| stored.rubric.name() == name);
        let mut known =
            stored().map(|stored| &*stored.rubric).chain(file.map(|file| &*file.rubric));
        known
            .find(|rubric| id.digest.as_deref() == Some(rubric.digest()))
            .or(stored().find(|stored| Some(stored.version) == id.version).map(|it| &*it.rubric))
            .or(file.map(|file| &*file.rubric))
            .or(stored().find(|stored| stored.live).map(|live| &*live.rubric))
            .ok_or_else(|| {
                format!(
                    "the scale and role of `{name}` are unknown; put its file in the rubrics folder"
                )
            })
    }

    /// Says what a version's scores mean. The scale is that of the version itself, where it is
    /// known, and the role is the rubric's present one.
    pub fn meaning(&self, id: &RubricId) -> Result<Meaning, String> {
        let rubric = self.rubric(id)?;
        let file = self.written.iter().find(|file| file.rubric.name() == rubric.name());
        let stored = || self.stored.iter().filter(|stored| stored.rubric.name() == rubric.name());
        let live = stored().find(|stored| stored.live);
        let own_role = file.filter(|file| file.path.is_some()).map(|file| file.rubric.role());
        let role = own_role.or(live.map(|live| live.role)).unwrap_or(rubric.role());
        let was_never_live =
            stored().any(|it| id.digest.as_deref() == Some(it.rubric.digest()) && !it.was_live);
        let is_candidate =
            live.is_some_and(|live| id.version > Some(live.version) || was_never_live);
        Ok(Meaning {
            scale: rubric.scale(),
            has_scores: rubric.has_scores(),
            escalates: rubric.escalates(),
            role,
            is_candidate,
            judges: rubric.judges().collect::<HashSet<_>>().len(),
        })
    }

    /// Gives the digests of the rubric's file and of its live version.
    pub fn current_digests(&self, name: &str) -> impl Iterator<Item = &str> {
        let files =
            self.written.iter().filter(|file| file.path.is_some()).map(|file| &*file.rubric);
        let live = self.stored.iter().filter(|stored| stored.live).map(|stored| &*stored.rubric);
        files.chain(live).filter(move |rubric| rubric.name() == name).map(|rubric| rubric.digest())
    }

    /// Adds its sample's text to a result, if the file or the store has that.
    pub async fn sample(&self, mut result: ResultView) -> Result<Sample> {
        if let (None, Some(store), Some(id)) = (&result.job, &self.store, &result.id) {
            result.job = store.records.job_of(ResultKey { job_id: &result.job_id, id }).await?;
        }
        Ok(Sample::of(result))
    }

    /// Reads these results with their samples, leaving out any that has been deleted meanwhile.
    pub(super) async fn samples(&self, results: Vec<ResultRef>) -> Result<Vec<Sample>> {
        let mut samples = Vec::new();
        for result in results {
            if let Some(view) = self.view_of(result, false).await? {
                samples.push(self.sample(view).await?);
            }
        }
        Ok(samples)
    }

    /// Reads a result, unless it has been deleted meanwhile. With `with_job`, it has its sample if
    /// that is kept.
    pub(super) async fn view_of(
        &self,
        result: ResultRef,
        with_job: bool,
    ) -> Result<Option<ResultView>> {
        let (cursor, store) = match (result, &self.store) {
            (ResultRef::Read(view), _) => return Ok(Some(Arc::unwrap_or_clone(view))),
            (ResultRef::Stored(cursor), Some(store)) => (cursor, store),
            (ResultRef::Stored(_), None) => return Ok(None),
        };
        let Some(row) = store.records.rows_at(vec![cursor], with_job).try_next().await? else {
            return Ok(None);
        };
        let mut view = parse_stored(&row.json)?;
        view.job = row.job.and_then(|job| serde_json::from_str(&job).ok());
        Ok(Some(view))
    }
}

fn is_of(result: &ResultView, rubric: &RubricRef) -> bool {
    let RubricId { name, version, .. } = &result.rubric;
    name.as_ref() == Some(&rubric.name) && (rubric.version.is_none() || rubric.version == *version)
}

pub(super) fn parse_stored(json: &str) -> Result<ResultView> {
    ResultView::parse(json.as_bytes())
        .map_err(|why| Error::invalid(format!("a stored result: {why}")))
}
