//! Stores, lists and deletes people's labels, and their skips of samples that were drawn at random.

mod finding;
mod import;
mod samples;

use jiff::Timestamp;
use juror_analysis::{ResultSource, Selection};
use juror_base::model::{
    DrawnSample, Error, Grade, Label, Result, Review, ReviewKind, ReviewerNames, counted,
};
use juror_core::{Rubric, Score};
use juror_store::{Cursor, NewReview, Removed, ReviewSelector, Store};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::finding::{Candidate, Wanted};
pub(super) use self::samples::rescore;
pub use self::{
    import::{Imported, import},
    samples::{LabelledSample, labelled_samples},
};
use super::{App, analyses};

const NAME_BYTES: usize = 200;
const NOTE_BYTES: usize = 4000;

/// A label to store. It takes the place of its author's earlier one for the sample.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewLabel {
    pub job_id: JobId,
    /// `NAME`, or `NAME@N` to read the label on that version's scale.
    pub rubric: String,
    /// Needed unless `skipped` is true.
    pub label: Option<Given>,
    /// True, in place of `label`, for a sample that was drawn at random and that the reviewer could
    /// not or would not label. Skips widen a corrected estimate's interval.
    pub skipped: Option<bool>,
    /// Who gives it.
    #[schemars(length(min = 1, max = NAME_BYTES))]
    pub by: String,
    #[schemars(length(max = NOTE_BYTES))]
    pub note: Option<String>,
    /// Whether the sample was drawn at random. Only such labels correct an estimate. A sample that
    /// was drawn once stays so, whatever later labels say here.
    pub random: Option<bool>,
    /// How much a random label counts, as `juror label export` gives it. 1 by default.
    pub weight: Option<f64>,
    /// Needed where several variants have the job's id.
    pub variant: Option<String>,
    /// The `id` of one of the sample's results. Without it, the job's latest sample is meant.
    pub result_id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`job_id` must be text or a whole number")]
pub enum JobId {
    Text(String),
    Number(u64),
}

/// A score, a category's name, or a word such as `pass`.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`label` must be a number, text, true or false")]
pub enum Given {
    Score(f64),
    Text(String),
    Passed(bool),
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Stored {
    /// How many labels.
    pub stored: u64,
    /// How many skips, if there were any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<u64>,
}

/// A valid label or skip, whose sample has yet to be found.
struct Checked {
    review: Review,
    wanted: Wanted,
}

/// Validates new labels against their rubrics, and spells each reviewer's name as the store does.
struct Checker<'a> {
    app: &'a App,
    source: ResultSource,
    names: ReviewerNames,
}

/// Stores all of these labels, or none if any has a mistake.
pub async fn add(app: &App, labels: Vec<NewLabel>) -> Result<Stored> {
    let store = app.store().await?;
    let mut checker = Checker::new(app).await?;
    let is_alone = labels.len() == 1;
    let at = |number: usize, error: Error| match is_alone {
        true => error,
        false => error.context(format_args!("label {}", number + 1)),
    };
    let mut checked = Vec::new();
    for (number, new) in labels.into_iter().enumerate() {
        checked.push(checker.check(new).map_err(|error| at(number, error))?);
    }
    let mut reviews = Vec::new();
    for (number, found) in with_samples(store, checked).await?.into_iter().enumerate() {
        reviews.push(found.map_err(|error| at(number, error))?);
    }
    store.labels.put(&mut reviews).await?;
    let stored = reviews.iter().filter_map(|new| new.review.label()).count() as u64;
    let skipped = Some(reviews.len() as u64 - stored).filter(|count| *count > 0);
    Ok(Stored { stored, skipped })
}

/// Lists every reviewer's skips of the samples that still have no random label.
pub async fn skips(app: &App, rubric: Option<&str>) -> Result<Vec<DrawnSample>> {
    match app.existing_store().await? {
        Some(store) => Ok(store.labels.unlabelled(rubric, ReviewKind::Skip).await?),
        None => Ok(Vec::new()),
    }
}

/// Lists up to `limit` labels after a cursor, in the order in which they were first stored.
pub async fn list(
    app: &App,
    rubric: Option<&str>,
    after: Option<Cursor>,
    limit: usize,
) -> Result<Vec<(Cursor, Label)>> {
    match app.existing_store().await? {
        Some(store) => Ok(store.labels.page(rubric, after, limit).await?),
        None => Ok(Vec::new()),
    }
}

pub async fn delete(app: &App, selector: ReviewSelector) -> Result<Removed> {
    let store = app.known_store().await?;
    let by = store.labels.reviewer_names().await?.spelling_of(selector.by.trim());
    Ok(store.labels.remove(&ReviewSelector { by, ..selector }).await?)
}

/// Returns a note for `juror doctor` if labels from an earlier release keep text past retention,
/// and the config does not yet say whether they should.
pub(super) async fn undecided_text(app: &App, store: &Store) -> Result<Option<String>> {
    if app.config.retention.is_none() || app.config.review.keep_labels.is_some() {
        return Ok(None);
    }
    let samples = store.labels.undecided().await?;
    Ok((samples > 0).then(|| {
        format!(
            "the text of {} from before the upgrade outlives `retention_days`; under [review], \
             `keep_labels = \"grades\"` lets it go and keeps the labels, and `keep_labels = true` keeps it",
            counted(samples, "labelled sample")
        )
    }))
}

/// Validates a reviewer's name, and returns it trimmed.
pub fn check_name(name: &str) -> Result<&str> {
    let name = name.trim();
    if name.is_empty() || name.len() > NAME_BYTES || name.chars().any(char::is_control) {
        return Err(Error::invalid(format!(
            "a reviewer's name is one line of 1 to {NAME_BYTES} bytes"
        )));
    }
    Ok(name)
}

impl<'a> Checker<'a> {
    async fn new(app: &'a App) -> Result<Self> {
        let names = match app.existing_store().await? {
            Some(store) => store.labels.reviewer_names().await?,
            None => ReviewerNames::default(),
        };
        Ok(Self { app, source: analyses::source(app, Selection::default()).await?, names })
    }

    fn check(&mut self, new: NewLabel) -> Result<Checked> {
        let rubric = self.source.current(&new.rubric.parse().map_err(Error::invalid)?)?;
        let note = new.note.as_deref().map(str::trim).filter(|note| !note.is_empty());
        if note.is_some_and(|note| note.len() > NOTE_BYTES) {
            return Err(Error::invalid(format!("the note is longer than {NOTE_BYTES} bytes")));
        }
        let note = note.map(|note| self.app.config.redactor.tag_value("", note).into_owned());
        let by = self.names.spelling_of(check_name(&new.by).map_err(|it| it.context("`by`"))?);
        let job_id = match new.job_id {
            JobId::Text(text) => text,
            JobId::Number(number) => number.to_string(),
        };
        let wanted = Wanted {
            job_id: job_id.clone(),
            rubric: rubric.name().to_owned(),
            variant: new.variant,
            result_id: new.result_id,
        };

        // For a sample that was drawn at random, a word that declines to grade it counts as a skip.
        let random = new.random.unwrap_or(false);
        let weight = new.weight;
        if weight.is_some_and(|weight| !(1e-6..=1e6).contains(&weight)) {
            return Err(Error::invalid("`weight` must be above 0, and at most a million"));
        }
        let is_declined = |given: &Given| matches!(given, Given::Text(text) if Grade::is_declined(text.trim(), Some(rubric)));
        let review = match (new.label, new.skipped.unwrap_or(false)) {
            (None, false) => return Err(Error::invalid("give `label`, or `\"skipped\": true`")),
            (Some(_), true) => return Err(Error::invalid("give `label` or `skipped`, not both")),
            (None, true) if new.random == Some(false) => {
                return Err(Error::invalid(
                    "only a sample that was drawn at random can be `skipped`",
                ));
            }
            (Some(given), false) if !(random && is_declined(&given)) => {
                let grade = grade(given, rubric).map_err(Error::invalid)?;
                let scale = rubric.scale();
                Review::Label(Label {
                    job_id,
                    variant: None,
                    rubric: rubric.name().to_owned(),
                    label: grade.value(),
                    score: Score(grade.score),
                    scale: [scale.min, scale.max],
                    by,
                    note,
                    random,
                    weight,
                    at: Timestamp::now(),
                    sample: 0,
                })
            }
            (None, true) | (Some(_), false) => Review::Skip(DrawnSample {
                job_id,
                variant: None,
                rubric: rubric.name().to_owned(),
                by,
                note,
                weight,
                at: Timestamp::now(),
                sample: 0,
            }),
        };
        Ok(Checked { review, wanted })
    }
}

/// Reads what a person gave as a grade on the rubric's scale.
fn grade(given: Given, rubric: &Rubric) -> Result<Grade, String> {
    let text = match given {
        Given::Score(score) => score.to_string(),
        Given::Text(text) => text,
        Given::Passed(passed) => passed.to_string(),
    };
    let grade = Grade::read(text.trim(), Some(rubric))?;
    let scale = rubric.scale();
    match scale.allows(Score(grade.score)) {
        true => Ok(grade),
        false => {
            Err(format!("the label is {}, and `{}` takes {scale}", grade.score, rubric.name()))
        }
    }
}

/// Finds the sample of each review. The list has an error for each review whose sample is not
/// found.
async fn with_samples(store: &Store, checked: Vec<Checked>) -> Result<Vec<Result<NewReview>>> {
    let (reviews, wanted): (Vec<_>, Vec<_>) =
        checked.into_iter().map(|it| (it.review, it.wanted)).unzip();
    let found = reviews.into_iter().zip(finding::find(store, &wanted).await?);
    let found = found.map(|(review, found)| {
        let Candidate { source, sample, variant, .. } = found?;
        Ok(NewReview { review: review.of_sample(sample, variant), sample: source })
    });
    Ok(found.collect())
}
