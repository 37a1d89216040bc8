//! Applies retention to reviews. By default their grades stay, and their text is deleted.
//!
//! A sample's `text_state` is `expires` while it has text to delete, and `gone` afterwards. It is
//! `undecided` for a sample from before labels lost their text, which waits for `keep_labels` to be
//! set.

use std::{collections::BTreeSet, time::Duration};

use juror_base::{config::KeepLabels, model::EMPTY_OUTPUT};
use juror_core::JobResult;
use serde_json::{Map, Value};

use super::{HAS_A_LABEL, PAGE, StoredLabels, of_sample};
use crate::{
    Result,
    db::{session::Session, sql::Sql},
    quotes::QuoteSearch,
    samples::WHOLE_JOB,
};

/// The fields by which `forget` finds a result. They are all that is kept of a result that cannot
/// be parsed.
const IDENTITY: [&str; 4] = ["job_id", "session", "tags", "finished_at"];

/// Whether a row of `labelled_samples` is a skip that must outlive retention. Figures need the
/// skips beside a rubric's labels, or they would flatter the judge. A skip from an earlier release
/// kept no result, and is of no use to them.
const IS_A_USEFUL_SKIP: &str = r#"(result LIKE '%"sample_rate":%'
    AND EXISTS (SELECT 1 FROM labels WHERE kind = 'skip'
        AND labels.rubric = labelled_samples.rubric AND labels.sample = labelled_samples.sample)
    AND EXISTS (SELECT 1 FROM labels WHERE kind = 'label' AND labels.rubric = labelled_samples.rubric))"#;

impl StoredLabels {
    /// Applies retention to the reviewed samples whose results are older than `age`. `keep` says
    /// how much of them stays. If it is not set, their grades stay, and so does the text of samples
    /// that an earlier release labelled, about which no person has decided yet.
    pub async fn prune(&self, age: Duration, keep: Option<KeepLabels>) -> Result<()> {
        let mut session = self.0.reader().await?.without_timeout();
        let cutoff = session.now().await? - age;
        let old = || {
            Sql::new("SELECT rubric, sample FROM labelled_samples")
                .with(" WHERE finished_at < ", cutoff)
        };

        // 1. Delete the samples that no figure needs, with their reviews.
        let to_delete = match keep {
            Some(KeepLabels::Nothing) => old(),
            _ => old().then(" AND NOT ").then(HAS_A_LABEL).then(" AND NOT ").then(IS_A_USEFUL_SKIP),
        };
        let to_delete = match session.rows(to_delete).await {
            // A user with no rights on these tables has put nothing there.
            Err(error) if error.is_refusal && keep != Some(KeepLabels::Nothing) => return Ok(()),
            rows => rows?,
        };
        drop(session);
        self.erase(to_delete).await?;

        // 2. Delete the text of those that stay, unless it is to be kept.
        let with_text = match keep {
            Some(KeepLabels::Nothing) => return Ok(()),
            Some(KeepLabels::WithText) => {
                old().then(" AND text_state <> 'gone' AND NOT ").then(HAS_A_LABEL)
            }
            Some(KeepLabels::Grades) => old().then(" AND text_state <> 'gone'"),
            None => old().then(" AND text_state = 'expires'"),
        };
        let mut with_text: Vec<(String, i64)> =
            self.0.reader().await?.without_timeout().rows(with_text).await?;
        if with_text.is_empty() {
            return Ok(());
        }
        with_text.sort_unstable();
        let quotes = QuoteSearch::new(&self.0).await?;
        for page in with_text.chunks(PAGE as usize) {
            let mut transaction = self.0.transaction().await?.without_timeout();
            for (rubric, sample) in page {
                delete_text(&mut transaction, &quotes, rubric, *sample).await?;
            }
            self.commit_deletion(transaction).await?;
        }
        Ok(())
    }

    /// Counts the samples that an earlier release labelled, whose text stays until `keep_labels` is
    /// set.
    pub async fn undecided(&self) -> Result<u64> {
        let sql = Sql::new("SELECT COUNT(*) FROM labelled_samples WHERE text_state = 'undecided'");
        let count = self.0.reader().await?.without_timeout().row::<(i64,)>(sql).await?;
        Ok(count.map_or(0, |(count,)| count as u64))
    }

    /// Reads the results that survive only as the copies of a rubric's reviews, oldest first.
    /// Retention deletes by age, so those are the copies that are older than every stored result.
    pub async fn expired_results(&self, rubric: &str) -> Result<Vec<String>> {
        let sql = Sql::new("SELECT result FROM labelled_samples")
            .with(" WHERE rubric = ", rubric)
            .with(" AND finished_at < COALESCE((SELECT MIN(finished_at) FROM results), ", i64::MAX)
            .then(") ORDER BY finished_at");
        let rows: Vec<(String,)> = self.0.reader().await?.without_timeout().rows(sql).await?;
        Ok(rows.into_iter().map(|(result,)| result).collect())
    }
}

/// Strips a result of all that could quote its sample. Its scores, ids and tags stay.
pub(super) fn without_text(json: &str) -> Result<String> {
    let Ok(mut result) = serde_json::from_str::<JobResult>(json) else {
        let mut fields: Map<String, Value> = serde_json::from_str(json).unwrap_or_default();
        fields.retain(|name, _| IDENTITY.contains(&name.as_str()));
        return Ok(Value::Object(fields).to_string());
    };
    result.reason = None;
    result.raw_reply = None;
    if let Some(cause) = &mut result.cause {
        cause.message = cause.kind.as_str().to_owned();
    }
    // `EMPTY_OUTPUT` quotes nothing, and tells the statistics that no model was asked.
    for part in result.parts.iter_mut().filter(|part| part.reason != EMPTY_OUTPUT) {
        part.reason.clear();
    }
    Ok(serde_json::to_string(&result)?)
}

/// Lists the rubric versions that quote a sample or its notes. That includes the versions that were
/// found to when its text was deleted.
pub(super) async fn versions_quoting(
    session: &mut Session,
    quotes: &QuoteSearch,
    rubric: &str,
    sample: i64,
) -> Result<BTreeSet<String>> {
    let sql = Sql::new("SELECT result, ").then(WHOLE_JOB).then(", quoted_in FROM labelled_samples");
    let sql = of_sample(sql, rubric, sample);
    let Some((result, job, quoted_in)) =
        session.row::<(String, Option<String>, String)>(sql).await?
    else {
        return Ok(BTreeSet::new());
    };
    let reviews = reviews(session, rubric, sample).await?;
    let note = |(_, review): &(i64, Value)| review["note"].as_str().map(str::to_owned);
    let notes = Vec::from_iter(reviews.iter().filter_map(note));
    let mut versions: BTreeSet<String> = serde_json::from_str(&quoted_in)?;
    versions.extend(quotes.versions_quoting(&result, job.as_deref(), Some(&notes)));
    Ok(versions)
}

/// Deletes a sample's job, reasons and notes. It first records which rubric versions quote them, so
/// that a later `forget` can still name those.
async fn delete_text(
    transaction: &mut Session,
    quotes: &QuoteSearch,
    rubric: &str,
    sample: i64,
) -> Result<()> {
    // This takes the sample's lock, as every writer of reviews does first.
    let lock =
        of_sample(Sql::new("UPDATE labelled_samples SET text_state = 'gone'"), rubric, sample);
    let Some((result,)) = transaction.row::<(String,)>(lock.then(" RETURNING result")).await?
    else {
        return Ok(());
    };
    let quoted_in = versions_quoting(transaction, quotes, rubric, sample).await?;
    let sql = Sql::new("UPDATE labelled_samples SET job = NULL, stored_sample = NULL")
        .with(", result = ", without_text(&result)?)
        .with(", quoted_in = ", serde_json::to_string(&quoted_in)?);
    transaction.run(of_sample(sql, rubric, sample)).await?;
    for (id, mut review) in reviews(transaction, rubric, sample).await? {
        if review.get_mut("note").is_some_and(|note| !note.take().is_null()) {
            let sql = Sql::new("UPDATE labels").with(" SET label = ", review.to_string());
            transaction.run(sql.with(" WHERE id = ", id)).await?;
        }
    }
    Ok(())
}

/// Reads a sample's labels, skips and offers as JSON, each with its id.
async fn reviews(session: &mut Session, rubric: &str, sample: i64) -> Result<Vec<(i64, Value)>> {
    let sql = of_sample(Sql::new("SELECT id, label FROM labels"), rubric, sample);
    let rows = session.rows::<(i64, String)>(sql).await?;
    rows.into_iter().map(|(id, json)| Ok((id, serde_json::from_str(&json)?))).collect()
}
