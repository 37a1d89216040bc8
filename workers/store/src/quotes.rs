//! Finds the rubric versions that quote a sample. A stored version never changes, so `forget`
//! cannot erase such a quote, and reports it. The search must run before the sample is deleted.

use std::collections::BTreeSet;

use jiff::Timestamp;
use juror_base::model::quotes::{RubricText, SampleText};
use juror_core::RubricId;
use serde::Deserialize;

use crate::{
    Cursor, Database, Result,
    db::{session::time, sql::Sql},
    samples::WHOLE_JOB,
};

/// Samples may be large, so few are read together.
const SAMPLES_AT_ONCE: usize = 16;

/// The text of every stored rubric version, to compare samples with.
pub(super) struct QuoteSearch {
    database: Database,
    versions: Vec<Version>,
    /// The versions that quote any sample so far, each as `NAME@N`.
    pub(super) found: BTreeSet<String>,
}

struct Version {
    name: String,
    number: i64,
    published_at: Timestamp,
    text: RubricText,
}

/// The fields of a result that say when its sample arrived, and which version scored it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Arrival {
    received_at: Option<Timestamp>,
    rubric: RubricId,
}

impl QuoteSearch {
    pub(super) async fn new(database: &Database) -> Result<Self> {
        let sql =
            Sql::new("SELECT name, version, published_at, definition, source FROM rubric_versions");
        let rows: Vec<(String, i64, i64, String, String)> =
            database.reader().await?.without_timeout().rows(sql).await?;
        let mut versions = Vec::new();
        for (name, number, published_at, definition, source) in rows {
            let text = RubricText::new(&definition, &source);
            versions.push(Version { name, number, published_at: time(published_at)?, text });
        }
        Ok(Self { database: database.clone(), versions, found: BTreeSet::new() })
    }

    /// Describes each version that has been found, for the user.
    pub(super) fn unreached(&self) -> Vec<String> {
        let sentence = |version| {
            format!(
                "The rubric version `{version}` quotes what was forgotten, and a stored version never changes."
            )
        };
        self.found.iter().map(sentence).collect()
    }

    /// Adds the versions that quote the samples of these results to `found`.
    pub(super) async fn look_at_results(&mut self, results: &[Cursor]) -> Result<()> {
        for some in results.chunks(SAMPLES_AT_ONCE) {
            let sql = Sql::new("SELECT result, ")
                .then(WHOLE_JOB)
                .then(" FROM results JOIN samples ON result_seq = seq WHERE seq");
            let sql = sql.among(some, |cursor| cursor.0);
            let rows: Vec<(String, String)> =
                self.database.reader().await?.without_timeout().rows(sql).await?;
            for (result, job) in rows {
                let quoting = self.versions_quoting(&result, Some(&job), None);
                self.found.extend(quoting);
            }
        }
        Ok(())
    }

    /// Lists the versions that quote one sample, each as `NAME@N`. `notes` are the reviewers'
    /// notes, and are `None` for a sample that has no labels.
    pub(super) fn versions_quoting(
        &self,
        result: &str,
        job: Option<&str>,
        notes: Option<&[String]>,
    ) -> Vec<String> {
        // A version that is older than the sample can only share its words by chance.
        let Arrival { received_at, rubric } = serde_json::from_str(result).unwrap_or_default();
        let is_later = |version: &&Version| Some(version.published_at) >= received_at;
        if !self.versions.iter().any(|version| is_later(&version)) {
            return Vec::new();
        }
        // A passage that an earlier version has too did not come from the sample. The version that
        // scored the sample counts as earlier, though it may have been stored a moment later.
        let was_written_before = |version: &&Version| {
            !is_later(version)
                || (rubric.name.as_ref() == Some(&version.name)
                    && rubric.version.map(i64::from) == Some(version.number))
        };
        let earlier =
            Vec::from_iter(self.versions.iter().filter(was_written_before).map(|it| &it.text));

        let job = job.and_then(|job| serde_json::from_str(job).ok()).unwrap_or_default();
        let sample = SampleText::new(&job, notes.unwrap_or_default().iter().map(String::as_str));
        let quotes = |Version { text, .. }: &&Version| {
            text.shows(&sample)
                || (notes.is_some() && text.has_learnt_from(&sample))
                || text.has_a_passage_of(&sample, &earlier)
        };
        let quoting = self.versions.iter().filter(is_later).filter(quotes);
        quoting.map(|version| format!("{}@{}", version.name, version.number)).collect()
    }
}
