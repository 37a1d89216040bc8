//! Stores people's reviews. A review is a label, a skip, or an offer, which records that a sample
//! was drawn at random for a reviewer.
//!
//! The table `labels` has all three kinds. `labelled_samples` has a copy of one result of each
//! reviewed sample, and points to its stored text, so that results can be pruned without losing what
//! a label is about.

mod expiry;
mod sources;
mod writing;

use std::collections::HashSet;

use jiff::Timestamp;
use juror_base::model::{DrawnSample, Label, Review, ReviewKind, ReviewerNames, Skip};

pub use self::{
    sources::SampleSource,
    writing::{NewReview, Removed, ReviewSelector},
};
use crate::{
    Cursor, Database, Index, Result,
    db::{session::Session, sql::Sql},
    quotes::QuoteSearch,
    results::index::entry::indexed,
    samples::WHOLE_JOB,
};

/// Whether a row of `labelled_samples` has a label. Only such a row ever has text.
const HAS_A_LABEL: &str = "EXISTS (SELECT 1 FROM labels WHERE kind = 'label'
    AND labels.rubric = labelled_samples.rubric AND labels.sample = labelled_samples.sample)";
const PAGE: i64 = 64;

#[derive(Clone)]
pub struct StoredLabels(pub(super) Database);

/// A sample as it was when it was labelled: its job and one of its results, both as JSON.
#[derive(Clone)]
pub struct KeptSample {
    pub finished_at: Timestamp,
    pub result: String,
    pub job: Option<String>,
}

/// The columns `finished_at`, `result` and `job`.
type KeptRow = (i64, String, Option<String>);

impl StoredLabels {
    /// Reads up to `limit` labels after a cursor, in the order in which they were first stored.
    pub async fn page(
        &self,
        rubric: Option<&str>,
        after: Option<Cursor>,
        limit: usize,
    ) -> Result<Vec<(Cursor, Label)>> {
        let sql = Sql::new("SELECT id, sample, label FROM labels")
            .with(" WHERE kind = 'label' AND id > ", after.map_or(0, |after| after.0))
            .with_some(" AND rubric = ", rubric)
            .with(" ORDER BY id LIMIT ", limit as u64);
        read(self.0.reader().await?.without_timeout().rows(sql).await?)
    }

    pub async fn all(&self, rubric: Option<&str>) -> Result<Vec<Label>> {
        Ok(self.page(rubric, None, usize::MAX).await?.into_iter().map(|(_, it)| it).collect())
    }

    /// Lists the samples that were drawn at random and skipped, and that have no random label. Each
    /// is listed once, with its first skip.
    pub async fn skips(&self, rubric: Option<&str>) -> Result<Vec<Skip>> {
        let skipped = self.unlabelled(rubric, ReviewKind::Skip).await?;
        let skip = |DrawnSample { rubric, job_id, sample, weight, at, .. }| Skip {
            rubric,
            job_id,
            sample,
            weight,
            at,
        };
        let mut skips: Vec<_> = skipped.into_iter().map(skip).collect();
        skips.sort_by_key(|skip| skip.at);
        let mut seen = HashSet::new();
        skips.retain(|skip| seen.insert((skip.rubric.clone(), skip.sample)));
        Ok(skips)
    }

    /// Lists every reviewer's skips, or offers, of the samples that have no random label, in the
    /// order in which they were first stored.
    pub async fn unlabelled(
        &self,
        rubric: Option<&str>,
        kind: ReviewKind,
    ) -> Result<Vec<DrawnSample>> {
        // `LIKE` is safe here: a quote inside a JSON string is escaped, so no note can match it.
        let sql = Sql::new("SELECT sample, label FROM labels AS drawn")
            .with(" WHERE kind = ", kind.as_str())
            .with_some(" AND rubric = ", rubric)
            .then(
                r#" AND NOT EXISTS (SELECT 1 FROM labels WHERE rubric = drawn.rubric
                AND sample = drawn.sample AND kind = 'label' AND label LIKE '%"random":true%')
                ORDER BY id"#,
            );
        let rows: Vec<(i64, String)> = self.0.reader().await?.without_timeout().rows(sql).await?;
        let drawn = |(sample, json): (i64, String)| {
            Ok(DrawnSample { sample: sample as u64, ..serde_json::from_str(&json)? })
        };
        rows.into_iter().map(drawn).collect()
    }

    pub async fn reviewer_names(&self) -> Result<ReviewerNames> {
        let sql = Sql::new("SELECT DISTINCT author FROM labels ORDER BY author");
        let names: Vec<(String,)> = self.0.reader().await?.without_timeout().rows(sql).await?;
        Ok(ReviewerNames::of_store(names.into_iter().map(|(name,)| name).collect()))
    }

    pub async fn of_job(&self, job_id: &str) -> Result<Vec<Label>> {
        let sql = Sql::new(
            "SELECT id, sample, label FROM labelled_samples JOIN labels USING (rubric, sample)
             WHERE job_id = $1 AND kind = 'label' ORDER BY id",
        );
        let labels = read(self.0.reader().await?.rows(sql.bind(indexed(job_id))).await?)?;
        Ok(labels.into_iter().map(|(_, label)| label).collect())
    }

    /// Reads the copies of a rubric's labelled samples, in the order of their keys.
    pub async fn samples(&self, rubric: &str, with_jobs: bool) -> Result<Vec<KeptSample>> {
        let sql = Sql::new("SELECT finished_at, result,")
            .with(" CASE WHEN ", with_jobs)
            .then(" THEN ")
            .then(WHOLE_JOB)
            .with(" END FROM labelled_samples WHERE rubric = ", rubric)
            .then(" AND ")
            .then(HAS_A_LABEL);
        kept(self.0.reader().await?.without_timeout().rows(sql.then(" ORDER BY sample")).await?)
    }

    /// Deletes the samples that `is_meant` accepts, given each one's result and job, with their
    /// reviews. Returns how many labels that was. The rubric versions that quote those samples are
    /// added to `quotes`.
    pub(super) async fn forget(
        &self,
        quotes: &mut QuoteSearch,
        is_meant: &mut (dyn FnMut(&str, Option<&str>) -> bool + Send),
    ) -> Result<u64> {
        let mut meant = Vec::new();
        let mut last = (String::new(), i64::MIN);
        loop {
            let sql = Sql::new("SELECT rubric, sample, result, ").then(WHOLE_JOB).then(
                " FROM labelled_samples
                 WHERE (rubric, sample) > ($1, $2) ORDER BY rubric, sample LIMIT $3",
            );
            let sql = sql.bind(last.0).bind(last.1).bind(PAGE);
            let page: Vec<(String, i64, String, Option<String>)> =
                self.0.reader().await?.rows(sql).await?;
            meant.extend(
                page.iter()
                    .filter(|row| is_meant(&row.2, row.3.as_deref()))
                    .map(|it| (it.0.clone(), it.1)),
            );
            match page.into_iter().nth(PAGE as usize - 1) {
                Some((rubric, sample, ..)) => last = (rubric, sample),
                None => break,
            }
        }
        for (rubric, sample) in &meant {
            let mut reader = self.0.reader().await?;
            let quoting = expiry::versions_quoting(&mut reader, quotes, rubric, *sample).await?;
            quotes.found.extend(quoting);
        }
        self.erase(meant).await
    }

    /// Deletes samples, each given by its rubric and key, and returns how many labels went with
    /// them. It sorts them first, since every writer locks samples in that order.
    async fn erase(&self, mut samples: Vec<(String, i64)>) -> Result<u64> {
        if samples.is_empty() {
            return Ok(0);
        }
        samples.sort_unstable();
        let mut transaction = self.0.transaction().await?.without_timeout();
        let mut count = 0;
        for (rubric, sample) in &samples {
            count += erase(&mut transaction, rubric, *sample).await?;
        }
        self.commit_deletion(transaction).await.map(|()| count)
    }

    /// Commits, and then deletes the text of the samples that nothing needs any more.
    async fn commit_deletion(&self, transaction: Session) -> Result<()> {
        transaction.commit().await?;
        Index(self.0.clone()).apply_changes().await
    }
}

/// Deletes one sample and its reviews, and returns how many of those were labels.
async fn erase(transaction: &mut Session, rubric: &str, sample: i64) -> Result<u64> {
    transaction.run(of_sample(Sql::new("DELETE FROM labelled_samples"), rubric, sample)).await?;
    let labels = of_sample(Sql::new("DELETE FROM labels"), rubric, sample).then(" RETURNING kind");
    Ok(writing::count(&transaction.rows(labels).await?, ReviewKind::Label))
}

/// Ends a statement with the `WHERE` that picks one sample of one rubric.
pub(crate) fn of_sample<'a>(sql: Sql<'a>, rubric: &'a str, sample: i64) -> Sql<'a> {
    sql.with(" WHERE rubric = ", rubric).with(" AND sample = ", sample)
}

/// Parses a row of `labels`, of any kind.
fn review_of(kind: &str, sample: i64, json: &str) -> Result<Review> {
    let sample = sample as u64;
    if kind == ReviewKind::Label.as_str() {
        return Ok(Review::Label(Label { sample, ..serde_json::from_str(json)? }));
    }
    let drawn = DrawnSample { sample, ..serde_json::from_str(json)? };
    Ok(if kind == ReviewKind::Skip.as_str() { Review::Skip(drawn) } else { Review::Offer(drawn) })
}

/// Parses rows of `id`, `sample` and `label`.
fn read(rows: Vec<(i64, i64, String)>) -> Result<Vec<(Cursor, Label)>> {
    let label = |(id, sample, json): (i64, i64, String)| {
        Ok((Cursor(id), Label { sample: sample as u64, ..serde_json::from_str(&json)? }))
    };
    rows.into_iter().map(label).collect()
}

fn kept(rows: Vec<KeptRow>) -> Result<Vec<KeptSample>> {
    let sample = |(at, result, job)| {
        Ok(KeptSample { finished_at: crate::db::session::time(at)?, result, job })
    };
    rows.into_iter().map(sample).collect()
}
