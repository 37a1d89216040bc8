//! Opens the results that an analysis is to read, and runs it.

use juror_analysis::{
    CalibrateRequest, Calibration, CompareRequest, Comparison, LabelFile, Labels, ResultSource,
    Selection, Summary, SummaryRequest,
};
use juror_base::model::{Error, Result};
use juror_core::{RubricId, Slice, SliceKind, Usd};
use juror_engine::catalog::Catalog;

use super::App;

pub async fn summary(app: &App, from: Selection, request: SummaryRequest) -> Result<Summary> {
    app.check_slices_are_kept(request.by.iter().filter_map(|by| by.parse().ok()), &from)?;
    Box::pin(juror_analysis::summarise(&source(app, from).await?, request)).await
}

pub async fn compare(app: &App, from: Selection, request: CompareRequest) -> Result<Comparison> {
    juror_analysis::compare(&source(app, from).await?, request).await
}

/// What `juror calibrate` asks for.
pub struct Calibrate {
    /// A file of labels. Without one, the stored labels are used.
    pub labels: Option<LabelFile>,
    /// Whether to first score the labelled samples that the version has not scored.
    pub rescore: bool,
    pub max_usd: Option<Usd>,
    pub variant: Option<String>,
    pub min_kappa: Option<f64>,
    pub limit: usize,
}

/// Measures how well a rubric version agrees with people's labels. `choice` is `NAME`, `NAME@N` or
/// the path of a rubric file.
pub async fn calibrate(
    app: &App,
    from: Selection,
    choice: &str,
    request: Calibrate,
) -> Result<Calibration> {
    let Calibrate { labels, rescore, max_usd, variant, min_kappa, limit } = request;

    // Find the version. A file is known by its digest, since it may have no number yet.
    let mut source = source(app, from.clone()).await?;
    let (catalog, reference) = Catalog::of_files(&app.config.rubrics, Some(choice))?;
    let mut reference = reference.expect("a choice gives a reference");
    let named_file = catalog
        .file(&reference.name)
        .filter(|_| choice != reference.to_string() && reference.version.is_none());
    let digest = named_file.as_ref().map(|file| file.rubric.digest().to_owned());
    named_file.into_iter().for_each(|file| source.add_rubric(file));
    let id = RubricId {
        name: Some(reference.name.clone()),
        version: reference.version,
        digest: digest.clone(),
    };

    // Read the labels on that version's scale.
    let labels = match &labels {
        Some(file) => Labels::of_file(file, source.rubric(&id).ok())?,
        None => {
            let store = app.known_store().await?;
            let stored = store.labels.all(Some(&reference.name)).await?;
            if stored.is_empty() {
                return Err(Error::invalid(format!(
                    "`{}` has no stored labels; pass --labels FILE, run `juror label import`, or review some in a browser",
                    reference.name
                )));
            }
            let skips = store.labels.skips(Some(&reference.name)).await?;
            let rubric = source.rubric(&id).map_err(Error::not_found)?;
            Labels::of_store_with_skips(&stored, &skips, rubric)
        }
    };

    // Rescoring adds results, and perhaps a version, so the source is opened again afterwards.
    if rescore {
        let (version, rescored) =
            Box::pin(super::labels::rescore(app, choice, &labels, max_usd)).await?;
        if let Some(why) = rescored.stopped_by {
            return Err(Error::unavailable(why).context("not all the labelled samples are scored"));
        }
        (reference, source) = (version, self::source(app, from).await?);
    }
    let request = CalibrateRequest {
        labels,
        variant,
        min_kappa,
        limit,
        takes_main_model: false,
        checks_labelled_time: true,
    };
    juror_analysis::calibrate(&source, &reference, digest.as_deref(), request).await
}

impl App {
    /// Refuses a kind of slice that the store cannot know, since an empty list would pass for an answer.
    pub(super) fn check_slices_are_kept(
        &self,
        mut kinds: impl Iterator<Item = SliceKind>,
        from: &Selection,
    ) -> Result<()> {
        let lacks_samples = !self.config.store_samples && from.results.is_none();
        match kinds.find(|kind| lacks_samples && SliceKind::IN_SAMPLES.contains(kind)) {
            Some(kind) => Err(Error::invalid(format!(
                "slices by `{kind}` are read from stored samples, and the config has `store_samples = false`"
            ))),
            None => Ok(()),
        }
    }
}

/// Opens the chosen results. Tags are looked for in the form that redaction stores them in.
pub(super) async fn source(app: &App, mut selection: Selection) -> Result<ResultSource> {
    app.check_slices_are_kept(selection.slices.iter().map(|slice| slice.kind.clone()), &selection)?;
    for Slice { kind, value } in std::mem::take(&mut selection.slices) {
        match kind {
            SliceKind::Tag(name) => selection.tags.push((name, value)),
            kind => selection.slices.push(Slice { kind, value }),
        }
    }
    selection.tags = app.as_stored(&selection.tags);
    let store = app.existing_store().await?;
    if store.is_none() && selection.results.is_none() {
        return Err(Error::not_found(format!(
            "there is no store at {}; score some jobs, or pass --results FILE",
            app.config.store
        )));
    }
    ResultSource::open(store, app.written_rubrics()?, selection).await
}
