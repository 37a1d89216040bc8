//! Looks up one job id, with its samples, results and labels.

use juror_base::model::{Error, JsonText, Label, Result, ResultView, memory};
use juror_core::{JobResult, limits::clip};
use juror_store::{Order, ResultQuery, SampleSource, StoredResult};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::{App, results::bytes_to_show};

/// The most results that are read for one id. The limits exist because an id that is used again and
/// again can have any number of results and samples.
const MOST_RESULTS: usize = 200;
const MOST_RESULT_BYTES: usize = 16 << 20;
const MOST_SAMPLE_BYTES: usize = 32 << 20;

/// One sample, with all its results and labels.
pub struct Case {
    /// The hash that tells this sample from others with the same job id.
    pub key: u64,
    /// Where the copies of the sample that its labels keep are stored, the oldest first.
    copies: Vec<SampleSource>,
    /// The sample's results, the oldest first. There is always at least one.
    pub results: Vec<JobResult>,
    pub labels: Vec<Label>,
}

#[derive(Serialize, JsonSchema)]
pub struct JobRecord {
    job_id: String,
    /// The job as it was scored, or null if the store does not keep it. Of several, the latest.
    #[schemars(with = "Option<Value>")]
    sample: Option<JsonText>,
    /// Other samples with the same id: of other variants, or from before a trace's late spans.
    #[schemars(with = "Vec<Value>")]
    other_samples: Vec<JsonText>,
    /// How many older samples are left out, once those above have 32 MiB. `/v1/results` has them all.
    #[serde(skip_serializing_if = "Option::is_none")]
    samples_left_out: Option<usize>,
    results: Vec<JobResult>,
    labels: Vec<Label>,
}

/// Returns the samples that have this job id, the latest first. A labelled sample is found even
/// after its results have expired, since its labels keep a copy.
pub async fn cases(app: &App, job_id: &str) -> Result<Vec<Case>> {
    let store = app.known_store().await?;
    let mut cases = Vec::<Case>::new();
    let mut add = |json: &str, copy: Option<SampleSource>| {
        let result: JobResult = serde_json::from_str(json).map_err(Error::unavailable)?;
        let key = ResultView::from(&result).sample_key();
        let at = cases.iter().position(|case| case.key == key).unwrap_or_else(|| {
            cases.push(Case { key, copies: Vec::new(), results: Vec::new(), labels: Vec::new() });
            cases.len() - 1
        });
        cases[at].copies.extend(copy);
        if cases[at].results.iter().all(|known| known.id != result.id) {
            cases[at].results.insert(0, result);
        }
        Ok::<_, Error>(())
    };
    for row in latest_results(app, job_id).await? {
        add(&row.json, None)?;
    }
    for (copy, result) in store.labels.copies_of_job(job_id).await? {
        add(&result, Some(copy))?;
    }
    if cases.is_empty() {
        return Err(Error::not_found(format!("no result has the job id `{}`", clip(job_id, 80))));
    }
    let labels = store.labels.of_job(job_id).await?;
    for case in &mut cases {
        case.labels = labels.iter().filter(|label| label.sample == case.key).cloned().collect();
    }
    Ok(cases)
}

/// Reads the job's results, the newest first, up to the limits on their number and size.
async fn latest_results(app: &App, job_id: &str) -> Result<Vec<StoredResult>> {
    let records = &app.known_store().await?.records;
    let query = ResultQuery::of_job(job_id);
    let mut rows = Vec::new();
    let mut from = None;
    loop {
        let wanted = MOST_RESULTS - rows.len();
        let (page, next) = records.page(&query, (Order::Newest, from), wanted, false).await?;
        rows.extend(page);
        memory::need(bytes_to_show(&rows)).await?;
        let bytes: usize = rows.iter().map(|row| row.json.len()).sum();
        if next.is_none() || rows.len() == MOST_RESULTS || bytes >= MOST_RESULT_BYTES {
            return Ok(rows);
        }
        from = next;
    }
}

impl Case {
    /// Parses the sample, or returns `None` if the store does not keep it.
    pub async fn job(&self, app: &App) -> Result<Option<Value>> {
        let Some(text) = self.job_text(app).await? else { return Ok(None) };
        memory::need(JsonText::bytes_to_show([&*text.0])).await?;
        text.parse().map(Some).map_err(Error::unavailable)
    }

    async fn job_text(&self, app: &App) -> Result<Option<JsonText>> {
        let store = app.known_store().await?;
        for copy in self.copies.iter().rev() {
            if let Some(job) = store.labels.sample_at(copy).await?.and_then(|kept| kept.job) {
                return Ok(Some(JsonText(job)));
            }
        }
        for result in self.results.iter().rev() {
            if let Some(job) = store.records.job_text_of(result.into()).await? {
                return Ok(Some(job));
            }
        }
        Ok(None)
    }
}

/// Returns all that is stored under a job id, as `GET /v1/jobs/ID` gives it.
pub async fn record(app: &App, job_id: String) -> Result<JobRecord> {
    let cases = cases(app, &job_id).await?;
    // Memory is reserved as the samples are read. All their texts are held at once, but only one is
    // parsed at a time.
    let mut samples = Vec::new();
    let mut sample_bytes = 0;
    let mut bytes_to_parse = 0;
    for case in &cases {
        if sample_bytes >= MOST_SAMPLE_BYTES {
            break;
        }
        let sample = case.job_text(app).await?;
        let text = sample.as_ref().map_or("", |sample| &sample.0);
        bytes_to_parse = JsonText::bytes_to_show([text]).max(bytes_to_parse);
        sample_bytes += text.len();
        memory::need(sample_bytes * JsonText::COPIES + bytes_to_parse).await?;
        samples.push(sample);
    }
    let samples_left_out = Some(cases.len() - samples.len()).filter(|count| *count > 0);
    let mut samples = samples.into_iter();
    let (results, labels): (Vec<_>, Vec<_>) =
        cases.into_iter().rev().map(|case| (case.results, case.labels)).unzip();
    Ok(JobRecord {
        job_id,
        sample: samples.next().flatten(),
        other_samples: samples.flatten().collect(),
        samples_left_out,
        results: results.into_iter().flatten().collect(),
        labels: labels.concat(),
    })
}
