//! The labels and skips of samples that were drawn at random. Only those can correct a mean, since
//! samples that someone chose do not represent the traffic.

use std::sync::Arc;

use foldhash::HashMap;
use juror_base::model::{Label, Skip};
use juror_core::{Rubric, RubricId};
use juror_store::Samples;

use super::{
    ResultSource,
    placing::{Wording, wording},
};

/// Stored labels and skips, which may be under several rubrics.
#[derive(Default)]
pub struct Reviews {
    pub(super) labels: Vec<Label>,
    pub(super) skips: Vec<Skip>,
}

/// The outcome of reviewing one sample that was drawn at random.
#[derive(Clone, Copy)]
pub(super) struct RandomReview {
    /// The mean of the sample's labels, or `None` if it was only skipped.
    pub(super) label: Option<f64>,
    /// The time of the sample's last label or skip, in Unix microseconds.
    pub(super) given_at: i64,
    pub(super) weight: f64,
}

/// The random reviews by sample key, with their labels on the scale of one rubric version.
pub(super) type RandomReviews = Arc<HashMap<u64, RandomReview>>;

/// Caches the [`RandomReviews`] of each rubric version, since many rows share one version.
pub(super) struct ReviewsByWording<'a> {
    source: &'a ResultSource,
    reviews: &'a Reviews,
    known: HashMap<Wording, Option<RandomReviews>>,
}

impl Reviews {
    /// The samples that were drawn at random.
    pub(super) fn random_samples(&self) -> Samples {
        Samples::of(self.labels.iter().filter(|label| label.random), &self.skips)
    }

    /// The random reviews in the terms of `rubric`, or `None` if it has no labels of any kind.
    fn under(&self, rubric: &Rubric) -> Option<RandomReviews> {
        let mut labels = self.labels.iter().filter(|it| it.rubric == rubric.name()).peekable();
        labels.peek()?;
        let mut by_sample = HashMap::<u64, Vec<(f64, &Label)>>::default();
        for label in labels.filter(|label| label.random) {
            let Some(grade) = label.grade_under(rubric) else { continue };
            by_sample.entry(label.sample).or_default().push((grade.score, label));
        }
        let labelled = by_sample.into_iter().map(|(sample, given)| {
            let mean = given.iter().map(|(score, _)| score).sum::<f64>() / given.len() as f64;
            let given_at =
                given.iter().map(|(_, it)| it.at.as_microsecond()).max().unwrap_or_default();
            let weight = given[0].1.weight.unwrap_or(1.0);
            (sample, RandomReview { label: Some(mean), given_at, weight })
        });
        let skips = self.skips.iter().filter(|skip| skip.rubric == rubric.name());
        let skipped = skips.map(|skip| {
            (
                skip.sample,
                RandomReview {
                    label: None,
                    given_at: skip.at.as_microsecond(),
                    weight: skip.weight.unwrap_or(1.0),
                },
            )
        });
        // A label comes later in the chain, so it replaces a skip of the same sample.
        Some(Arc::new(skipped.chain(labelled).collect()))
    }
}

impl<'a> ReviewsByWording<'a> {
    pub(super) fn new(source: &'a ResultSource, reviews: &'a Reviews) -> Self {
        Self { source, reviews, known: HashMap::default() }
    }

    /// The random reviews for a rubric version, or `None` if it is unknown or has no labels.
    pub(super) fn of(&mut self, id: &RubricId) -> Option<RandomReviews> {
        let rubric = self.source.rubric(id).ok()?;
        self.known.entry(wording(id)).or_insert_with(|| self.reviews.under(rubric)).clone()
    }
}
