//! Finds the sample that a review is of. Thousands of labels may be imported at once, so each only
//! points at its sample, and the samples are read a few megabytes at a time.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;

use super::{HAS_A_LABEL, KeptSample, StoredLabels, kept, of_sample};
use crate::{
    Cursor, Result,
    db::{session::Session, sql::Sql},
    results::{index::entry::indexed, listing::read_rows, sizes},
    samples::WHOLE_JOB,
};

/// Where the text of a sample can be read.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum SampleSource {
    /// The sample of this result.
    Result(Cursor),
    /// The copy that an earlier label keeps.
    Copy { rubric: String, sample: i64 },
}

#[derive(Deserialize)]
struct Finished {
    finished_at: Timestamp,
}

impl StoredLabels {
    /// Lists the copies that labels keep of a job's samples, oldest first, each with its result as
    /// JSON.
    pub async fn copies_of_job(&self, job_id: &str) -> Result<Vec<(SampleSource, String)>> {
        let sql = Sql::new("SELECT rubric, sample, result FROM labelled_samples")
            .with(" WHERE job_id = ", indexed(job_id))
            .then(" AND ")
            .then(HAS_A_LABEL)
            .then(" ORDER BY finished_at");
        let rows: Vec<(String, i64, String)> = self.0.reader().await?.rows(sql).await?;
        let copy = |(rubric, sample, result)| (SampleSource::Copy { rubric, sample }, result);
        Ok(rows.into_iter().map(copy).collect())
    }

    /// Reads a sample, or returns `None` if it has been deleted.
    pub async fn sample_at(&self, source: &SampleSource) -> Result<Option<KeptSample>> {
        let mut session = self.0.reader().await?.without_timeout();
        Ok(read_first(&mut session, &[source]).await?.remove(source))
    }
}

/// Reads the first of `sources`, and as many of the next as fill a page. Any that has been deleted
/// since is left out.
pub(super) async fn read_first(
    session: &mut Session,
    sources: &[&SampleSource],
) -> Result<BTreeMap<SampleSource, KeptSample>> {
    if let Some(&source @ SampleSource::Copy { rubric, sample }) = sources.first() {
        let sql =
            Sql::new("SELECT finished_at, result, ").then(WHOLE_JOB).then(" FROM labelled_samples");
        let sql = of_sample(sql, rubric, *sample).then(" AND ").then(HAS_A_LABEL);
        let copy = kept(session.rows(sql).await?)?.pop();
        return Ok(copy.map(|copy| (source.clone(), copy)).into_iter().collect());
    }
    let cursors = Vec::from_iter(sources.iter().map_while(|source| match source {
        SampleSource::Result(cursor) => Some(*cursor),
        SampleSource::Copy { .. } => None,
    }));
    let page = sizes::pages(session, &cursors, true).await?.into_iter().next().unwrap_or_default();
    let mut samples = BTreeMap::new();
    for row in read_rows(session, &page.results, true).await? {
        let Finished { finished_at } = serde_json::from_str(&row.json)?;
        let sample = KeptSample { finished_at, result: row.json, job: row.job };
        samples.insert(SampleSource::Result(row.cursor), sample);
    }
    Ok(samples)
}
