//! Stores and deletes reviews. Each transaction first locks its samples' rows, in one order, so
//! that processes neither deadlock nor miss each other's reviews.

use std::collections::{BTreeMap, BTreeSet};

use juror_base::model::{Review, ReviewKind};

use super::{
    KeptSample, SampleSource, StoredLabels, expiry::without_text, of_sample, review_of, sources,
};
use crate::{
    Result, StoreError,
    db::{
        session::Session,
        sql::{MOST_KEYS, Sql, runs},
    },
    results::index::entry::indexed,
    samples::{self, StoredSample},
};

/// A review, with the sample that it is of.
pub struct NewReview {
    pub review: Review,
    pub sample: SampleSource,
}

/// A review whose sample has been read.
struct WithSample<'a> {
    review: &'a Review,
    kept: &'a KeptSample,
}

/// Chooses some of one person's reviews of a rubric. A field that is `None` matches all.
pub struct ReviewSelector {
    pub rubric: String,
    pub by: String,
    pub job_id: Option<String>,
    pub sample: Option<u64>,
    pub kind: Option<ReviewKind>,
}

/// How many reviews were deleted.
#[derive(Default)]
pub struct Removed {
    pub labels: u64,
    pub skips: u64,
}

/// A rubric's name and a sample's key.
type SampleId = (String, i64);

impl StoredLabels {
    /// Stores all of these reviews or none. It also sets `random` on each label whose sample was
    /// drawn at random.
    pub async fn put(&self, reviews: &mut [NewReview]) -> Result<()> {
        let mut transaction = self.0.transaction().await?.without_timeout();
        keep_all_samples(&mut transaction, reviews).await?;
        mark_random_labels(&mut transaction, reviews).await?;

        // If two reviews have the same key, the later one is stored. The rows keep the order in
        // which they were given.
        let by_key: BTreeMap<_, _> =
            reviews.iter().enumerate().map(|(position, it)| (it.review.key(), position)).collect();
        let mut rows = Vec::new();
        for position in BTreeSet::from_iter(by_key.into_values()) {
            let review = &reviews[position].review;
            rows.push((review.key(), serde_json::to_string(review)?));
        }
        for run in runs(&rows) {
            let rows = run.iter().map(|(key, json)| {
                let sample = key.sample as i64;
                [
                    key.rubric.into(),
                    sample.into(),
                    key.by.into(),
                    key.kind.as_str().into(),
                    json.into(),
                ]
            });
            let sql = Sql::new("INSERT INTO labels (rubric, sample, author, kind, label)")
                .values(rows)
                .then(" ON CONFLICT (rubric, sample, author, kind) DO UPDATE SET label = excluded.label");
            transaction.run(sql).await?;
        }
        transaction.commit().await
    }

    /// Deletes the chosen reviews. A sample loses its text with its last label, and is deleted with
    /// its last review.
    pub async fn remove(&self, selector: &ReviewSelector) -> Result<Removed> {
        let ReviewSelector { rubric, by, job_id, sample, kind } = selector;
        let kind = kind.map(ReviewKind::as_str);
        let mut transaction = self.0.transaction().await?.without_timeout();
        let sql = Sql::new(
            "SELECT DISTINCT sample FROM labelled_samples JOIN labels USING (rubric, sample)",
        )
        .with(" WHERE rubric = ", rubric)
        .with(" AND author = ", by)
        .with_some(" AND job_id = ", job_id.as_deref().map(indexed))
        .with_some(" AND sample = ", sample.map(|sample| sample as i64));
        let samples: Vec<(i64,)> = transaction.rows(sql.then(" ORDER BY sample")).await?;

        let mut removed = Removed::default();
        for (sample,) in samples {
            let statement = |text| of_sample(Sql::new(text), rubric, sample);

            // An update that changes nothing takes the sample's lock.
            let lock = statement("UPDATE labelled_samples SET sample = sample");
            let Some((result,)) =
                transaction.row::<(String,)>(lock.then(" RETURNING result")).await?
            else {
                continue;
            };
            let own = statement("DELETE FROM labels")
                .with(" AND author = ", by)
                .with_some(" AND kind = ", kind);
            let deleted: Vec<(String,)> = transaction.rows(own.then(" RETURNING kind")).await?;
            removed.labels += count(&deleted, ReviewKind::Label);
            removed.skips += count(&deleted, ReviewKind::Skip);

            let left: Vec<(String,)> =
                transaction.rows(statement("SELECT kind FROM labels")).await?;
            if left.is_empty() {
                transaction.run(statement("DELETE FROM labelled_samples")).await?;
            } else if count(&left, ReviewKind::Label) == 0 {
                let sql = Sql::new("UPDATE labelled_samples SET job = NULL, stored_sample = NULL")
                    .with(", text_state = 'expires', result = ", without_text(&result)?);
                transaction.run(of_sample(sql, rubric, sample)).await?;
            }
        }
        self.commit_deletion(transaction).await.map(|()| removed)
    }
}

/// Counts the rows whose `kind` is `wanted`.
pub(super) fn count(kinds: &[(String,)], wanted: ReviewKind) -> u64 {
    kinds.iter().filter(|(kind,)| kind == wanted.as_str()).count() as u64
}

fn sample_id(review: &Review) -> SampleId {
    let key = review.key();
    (key.rubric.to_owned(), key.sample as i64)
}

/// Keeps the samples of these reviews, a page at a time, in the order in which they are locked.
async fn keep_all_samples(transaction: &mut Session, reviews: &[NewReview]) -> Result<()> {
    // Where a sample has several reviews, its last label decides which result is copied.
    let mut by_sample = BTreeMap::new();
    let (labels, others): (Vec<_>, Vec<_>) =
        reviews.iter().partition(|new| new.review.label().is_some());
    for new in others.into_iter().chain(labels) {
        by_sample.insert(sample_id(&new.review), new);
    }
    let in_order = Vec::from_iter(by_sample.into_values());
    let mut left = &in_order[..];
    while !left.is_empty() {
        let next = Vec::from_iter(left.iter().take(MOST_KEYS).map(|new| &new.sample));
        let samples = sources::read_first(transaction, &next).await?;
        let mut page = Vec::new();
        for new in left.iter().take(next.len()) {
            let Some(kept) = samples.get(&new.sample) else { break };
            page.push(WithSample { review: &new.review, kept });
        }
        if page.is_empty() {
            return Err(StoreError::new("a sample was deleted while it was being labelled"));
        }
        keep_samples(transaction, &page).await?;
        left = &left[page.len()..];
    }
    Ok(())
}

/// Keeps each labelled sample with its text, and of each of the others an outline, which is its
/// result without any text.
async fn keep_samples(transaction: &mut Session, reviews: &[WithSample<'_>]) -> Result<()> {
    // Insert outlines for all the samples first. That takes their locks, and replaces no copy.
    let mut outlines = BTreeMap::new();
    for new in reviews {
        outlines.insert(sample_id(new.review), (new, without_text(&new.kept.result)?));
    }
    for run in runs(&Vec::from_iter(outlines)) {
        let rows = run.iter().map(|((rubric, sample), (new, outline))| {
            let job_id = indexed(new.review.job_id());
            [
                rubric.into(),
                (*sample).into(),
                job_id.into(),
                new.kept.finished_at.into(),
                outline.into(),
            ]
        });
        // A new review may bring a note, or the sample's text again, so retention must visit the
        // row once more.
        let on_conflict = " ON CONFLICT (rubric, sample) DO UPDATE SET text_state = CASE
            WHEN labelled_samples.text_state = 'undecided' THEN 'undecided' ELSE 'expires' END";
        let insert = "INSERT INTO labelled_samples (rubric, sample, job_id, finished_at, result)";
        transaction.run(Sql::new(insert).values(rows).then(on_conflict)).await?;
    }

    // Then give the labelled samples their text.
    let labelled = reviews.iter().filter(|new| new.review.label().is_some());
    let copies: BTreeMap<_, _> = labelled.map(|new| (sample_id(new.review), new)).collect();
    let split = copies.values().map(|new| new.kept.job.as_deref().and_then(StoredSample::parse));
    let split = Vec::from_iter(split);
    let mut ids =
        samples::keep(transaction, &Vec::from_iter(split.iter().flatten())).await?.into_iter();
    for (((rubric, sample), new), split) in copies.iter().zip(&split) {
        let KeptSample { finished_at, result, job } = new.kept;
        let mut sql = Sql::new("UPDATE labelled_samples")
            .with(" SET finished_at = ", *finished_at)
            .with(", result = ", result);
        // A result without a job leaves the row with the text that it has.
        if let Some(whole) = job {
            let own_fields = split.as_ref().map_or(whole, |split| &split.own_fields);
            let stored_sample = split.as_ref().and_then(|_| ids.next());
            sql = sql.with(", job = ", own_fields).with(", stored_sample = ", stored_sample);
        }
        transaction.run(of_sample(sql, rubric, *sample)).await?;
    }
    Ok(())
}

/// Sets `random` on the labels of samples that were drawn at random, whoever labels them again. If
/// such a sample lost the mark when people came back to it, the random labels would lack just the
/// samples that draw attention. Each review also gets the weight with which its sample was drawn.
async fn mark_random_labels(transaction: &mut Session, reviews: &mut [NewReview]) -> Result<()> {
    let mut samples_by_rubric = BTreeMap::<_, BTreeSet<_>>::new();
    for (rubric, sample) in reviews.iter().map(|new| sample_id(&new.review)) {
        samples_by_rubric.entry(rubric).or_default().insert(sample);
    }
    let mut stored = Vec::new();
    for (rubric, samples) in samples_by_rubric {
        for some in Vec::from_iter(samples).chunks(MOST_KEYS) {
            let sql = Sql::new("SELECT kind, sample, label FROM labels")
                .with(" WHERE rubric = ", &rubric)
                .then(" AND sample")
                .among(some, |sample| *sample);
            for (kind, sample, json) in transaction.rows::<(String, i64, String)>(sql).await? {
                stored.push(review_of(&kind, sample, &json)?);
            }
        }
    }

    // Both the stored reviews and the new ones can show that a sample was drawn.
    let mut by_sample = BTreeMap::<_, Vec<_>>::new();
    for review in stored.iter().chain(reviews.iter().map(|new| &new.review)) {
        by_sample.entry(sample_id(review)).or_default().push(review);
    }
    let drawn_with = |new: &NewReview| {
        let reviewer = new.review.key().by;
        let mut draws =
            by_sample[&sample_id(&new.review)].iter().filter(|other| other.makes_random(reviewer));
        draws.next().map(|first| first.weight())
    };
    let weights: Vec<_> = reviews.iter().map(drawn_with).collect();
    for (new, weight) in reviews.iter_mut().zip(weights) {
        new.review.set_weight(weight.flatten());
        if let Review::Label(label) = &mut new.review {
            label.random = weight.is_some();
        }
    }
    Ok(())
}
