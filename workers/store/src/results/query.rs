//! Says which stored results a command or an analysis wants, and writes that as SQL over the index.

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
    ops::Range,
    str::FromStr,
    sync::Arc,
};

use jiff::Timestamp;
use juror_base::model::{DrawnSample, Label, Skip, tag_keys};
use juror_core::{CauseKind, Job, Lane, RubricRef, Slice, SliceKind, Status};
use serde_json::{Map, Value};

use super::index::entry::{IS_SAME_SAMPLE, indexed, packed_keys, sortable};
use crate::{Order, StoredResult, db::sql::Sql};

/// Keeps the rows of the index that are part of their rubric's traffic. It leaves out the causes
/// for which `CauseKind::is_outside_figures` is true.
pub(crate) const IS_TRAFFIC: &str =
    " AND COALESCE(cause, '') NOT IN ('sampled_out', 'not_applicable', 'replaced')";

/// Whether a newer revision of the same trace or session has replaced a row of the index. It must
/// agree with `ResultView::is_replaced_by`, which decides that for results in files.
const REPLACED: &str = "(revision IS NOT NULL AND EXISTS (SELECT 1 FROM result_index AS newer
    WHERE newer.job_id = result_index.job_id AND newer.rubric = result_index.rubric
    AND newer.revision > result_index.revision
    AND newer.lane <> 'shadow' AND COALESCE(newer.cause, '') NOT IN ('sampled_out', 'replaced')
    AND (result_index.variant IS NULL OR newer.variant = result_index.variant)))";

/// Filters on stored results. A result must pass them all, and the default query matches every
/// result that has not been replaced.
#[derive(Clone, Default)]
pub struct ResultQuery {
    pub rubric: Option<RubricRef>,
    pub status: Option<Status>,
    pub cause: Option<CauseKind>,
    /// Whether to match only errors and skips.
    pub unscored: bool,
    pub lane: Option<Lane>,
    pub job_id: Option<String>,
    pub session: Option<String>,
    pub variant: Option<String>,
    /// The names and values of tags that a result must all have.
    pub tags: Vec<(String, String)>,
    /// The slices that a result must all be in.
    pub slices: Vec<Slice>,
    /// Other stored forms of a session or a tag's value, which match as that value does.
    /// Redaction may have stored it as a hash, for instance.
    pub other_forms: BTreeMap<String, Vec<String>>,
    pub min_score: Option<f64>,
    pub max_score: Option<f64>,
    /// The earliest time of a sample, which is its job's `timestamp`, or else its arrival.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Matches only the results that were stored after this one.
    pub after: Option<Cursor>,
    /// Matches only the results that were stored before this one.
    pub before: Option<Cursor>,
    /// Whether to include results that a later revision of their trace or session has replaced.
    pub with_replaced: bool,
    /// Matches only the results of these samples.
    pub samples: Option<Samples>,
    /// The category that the judge chose. The index lacks it, so [`Self::admits`] checks it.
    pub label: Option<String>,
    /// Text to find in the reason, the cause's message or the sample, ignoring case. The index lacks
    /// those, so [`Self::admits`] checks it.
    pub search: Option<String>,
}

/// A result's position in the store, which is its `seq` column. A score that replaces an error
/// keeps the error's position, so a cursor cannot be used to follow changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor(pub i64);

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let seq = text.parse().ok().filter(|seq| (0..i64::MAX).contains(seq));
        seq.map(Self).ok_or("give the cursor that the page before ended with")
    }
}

/// A set of samples, each under one rubric, to which a query can be limited.
#[derive(Clone)]
pub struct Samples {
    /// The ids by which the index finds candidates.
    pub(super) job_ids: Arc<[String]>,
    /// The rubric's name and the sample's key, which a candidate must have.
    pub(super) keys: Arc<HashSet<(String, u64)>>,
}

impl Samples {
    /// Collects the samples of these labels and skips.
    pub fn of<'a>(
        labels: impl IntoIterator<Item = &'a Label>,
        skips: impl IntoIterator<Item = &'a Skip>,
    ) -> Self {
        let labelled = labels.into_iter().map(|it| (&it.job_id, &it.rubric, it.sample));
        let skipped = skips.into_iter().map(|it| (&it.job_id, &it.rubric, it.sample));
        Self::of_keys(labelled.chain(skipped))
    }

    /// Each key is a job's id, a rubric's name and a sample's key.
    fn of_keys<'a>(keys: impl Iterator<Item = (&'a String, &'a String, u64)>) -> Self {
        let keys = keys.map(|(job_id, rubric, sample)| (job_id.clone(), (rubric.clone(), sample)));
        let (job_ids, samples): (HashSet<_>, _) = keys.unzip();
        Self { job_ids: job_ids.into_iter().collect(), keys: Arc::new(samples) }
    }
}

impl<'a> FromIterator<&'a Label> for Samples {
    fn from_iter<T: IntoIterator<Item = &'a Label>>(labels: T) -> Self {
        Self::of(labels, [])
    }
}

impl<'a> FromIterator<&'a DrawnSample> for Samples {
    fn from_iter<T: IntoIterator<Item = &'a DrawnSample>>(drawn: T) -> Self {
        Self::of_keys(drawn.into_iter().map(|it| (&it.job_id, &it.rubric, it.sample)))
    }
}

impl ResultQuery {
    pub fn of_rubric(rubric: Option<&RubricRef>) -> Self {
        Self { rubric: rubric.cloned(), ..Self::default() }
    }

    /// Matches all the results of a job, including those that have been replaced.
    pub fn of_job(job_id: &str) -> Self {
        Self { job_id: Some(job_id.to_owned()), with_replaced: true, ..Self::default() }
    }

    /// Whether the query has a filter that needs each result's JSON.
    pub(super) fn reads_text(&self) -> bool {
        self.label.is_some() || self.search.is_some()
    }

    /// Whether [`Self::admits`] needs each result's sample.
    pub fn reads_samples(&self) -> bool {
        self.search.is_some()
    }

    /// Whether a result passes the filters that the index cannot apply.
    pub fn admits(&self, row: &StoredResult) -> bool {
        #[derive(serde::Deserialize)]
        struct Text {
            label: Option<String>,
            reason: Option<String>,
            cause: Option<juror_core::Cause>,
        }
        let fits = |Text { label, reason, cause }| {
            let text = reason.or(cause.map(|cause| cause.message)).unwrap_or_default();
            let is_found = |words: String| {
                text.to_lowercase().contains(&words)
                    || row.job.as_ref().is_some_and(|job| sample_has(job, &words))
            };
            (self.label.is_none() || self.label == label)
                && self.search.as_deref().map(str::to_lowercase).is_none_or(is_found)
        };
        !self.reads_text() || serde_json::from_str(&row.json).is_ok_and(fits)
    }

    /// Writes the statement that selects the `seq` of each match in `stretch`, in order.
    ///
    /// Left to choose, a planner reads along `seq` and hopes for early matches, which may be a
    /// million rows away. So the statement has a form for each index, which allows only that one.
    /// The most selective filter picks the form: the job or session, then a tag, then the rubric.
    pub(super) fn select_seqs(
        &self,
        stretch: &Range<i64>,
        order: Order,
        is_sqlite: bool,
    ) -> Sql<'_> {
        let direction = if order == Order::Newest { " DESC" } else { "" };
        let within = |sql: Sql<'static>| {
            sql.with(" seq >= ", stretch.start).with(" AND seq < ", stretch.end)
        };
        let rubric = self.rubric.as_ref().map(|rubric| &rubric.name);
        let selective_key = match (&self.job_id, &self.session) {
            (Some(job_id), _) => Some(("job_id IN", job_id)),
            (None, session) => session.as_ref().map(|session| ("session IN", session)),
        };
        let first_tag = self.tag_keys().next().filter(|_| selective_key.is_none());
        let (sql, end) = match (selective_key, &first_tag, rubric) {
            (Some((column, value)), ..) => {
                let sql = Sql::new("WITH few AS MATERIALIZED (SELECT * FROM result_index WHERE ");
                let sql = sql
                    .then(column)
                    .list(self.forms(value).map(indexed))
                    .then(") SELECT seq FROM few AS result_index WHERE");
                (
                    sql.with(" seq >= ", stretch.start).with(" AND seq < ", stretch.end),
                    " ORDER BY seq",
                )
            }
            (_, Some(tag), _) => {
                let sql = within(Sql::new("SELECT seq FROM result_tags AS tagged WHERE"))
                    .then(" AND tag IN")
                    .list(tag.iter().map(|key| *key as i64));
                (
                    sql.then(" AND (SELECT TRUE FROM result_index WHERE seq = tagged.seq"),
                    ") ORDER BY seq",
                )
            }
            (.., Some(_)) if is_sqlite => (
                within(Sql::new(
                    "SELECT seq FROM result_index INDEXED BY result_index_by_rubric WHERE",
                )),
                " ORDER BY seq",
            ),
            (.., Some(name)) => {
                let sql = Sql::new("SELECT seq FROM result_index")
                    .with(" WHERE (rubric, seq) >= (", name)
                    .with(", ", stretch.start);
                let sql = sql.with(") AND rubric <= ", name).with(" AND seq + 0 < ", stretch.end);
                return self
                    .other_conditions(sql)
                    .then(" ORDER BY rubric")
                    .then(direction)
                    .then(", seq")
                    .then(direction);
            }
            _ => (within(Sql::new("SELECT seq FROM result_index WHERE")), " ORDER BY seq"),
        };

        // Add the filters that did not pick the index.
        let mut sql = self.conditions(sql);
        for tag in self.tag_keys().skip(first_tag.iter().len()) {
            sql = sql
                .then(" AND (SELECT TRUE FROM result_tags WHERE seq = result_index.seq AND tag IN")
                .list(tag.iter().map(|key| *key as i64))
                .then(")");
        }
        sql.then(end).then(direction)
    }

    /// Appends the conditions for every filter that the index's own row can answer. Tags are in a
    /// table of their own, and are left to the caller.
    pub(super) fn conditions<'a>(&'a self, sql: Sql<'a>) -> Sql<'a> {
        self.other_conditions(
            sql.with_some(" AND rubric = ", self.rubric.as_ref().map(|it| &it.name)),
        )
    }

    /// Appends what [`Self::conditions`] does, except for the rubric's name.
    fn other_conditions<'a>(&'a self, sql: Sql<'a>) -> Sql<'a> {
        let sql = match &self.session {
            Some(session) => sql.then(" AND session IN").list(self.forms(session).map(indexed)),
            None => sql,
        };
        let bytes = |text: &'a Option<String>| text.as_deref().map(indexed);
        let sql = self.slices.iter().fold(sql, |sql, slice| match &slice.kind {
            SliceKind::Tag(_) => sql,
            // The sample's latest label stands, unless it is a candidate's. The expressions allow only the index by job id.
            SliceKind::Category(rubric) => sql
                .with(" AND (SELECT instr(sorted.result_facts, ", packed_keys(slice))
                .then(") FROM result_index AS sorted WHERE sorted.job_id = result_index.job_id")
                .with(" AND sorted.rubric || '' = ", rubric)
                .then(" AND sorted.status = 'scored' AND sorted.lane <> 'shadow'")
                .with(" AND sorted.version <= COALESCE((SELECT live_version FROM rubrics WHERE name = ", rubric)
                .then("), sorted.version)")
                .then(IS_SAME_SAMPLE)
                .then(" ORDER BY sorted.seq + 0 DESC LIMIT 1) > 0"),
            SliceKind::Score(name) => crate::feedback::has_outside_score(sql, name, &slice.value),
            SliceKind::Variant => sql.with(" AND variant = ", indexed(&slice.value)),
            SliceKind::Tool | SliceKind::ToolError | SliceKind::Document => {
                sql.with(" AND instr(result_facts, ", packed_keys(slice)).then(") > 0")
            }
        });
        let sql = if self.with_replaced { sql } else { sql.then(" AND NOT ").then(REPLACED) };
        sql.with_some(
            " AND version = ",
            self.rubric.as_ref().and_then(|it| it.version).map(i64::from),
        )
        .with_some(" AND status = ", self.status.map(Status::as_str))
        .with_some(" AND cause = ", self.cause.map(CauseKind::as_str))
        .then(if self.unscored { " AND status <> 'scored'" } else { "" })
        .with_some(" AND lane = ", self.lane.map(Lane::as_str))
        .with_some(" AND job_id = ", bytes(&self.job_id))
        .with_some(" AND variant = ", bytes(&self.variant))
        .with_some(" AND score >= ", self.min_score.map(sortable))
        .with_some(" AND score <= ", self.max_score.map(sortable))
        .with_some(" AND sampled_at >= ", self.since.map(Timestamp::as_microsecond))
        .with_some(" AND sampled_at < ", self.until.map(Timestamp::as_microsecond))
    }

    /// Gives `value`, and then its other stored forms.
    fn forms<'a>(&'a self, value: &'a str) -> impl Iterator<Item = &'a str> {
        let others = self.other_forms.get(value).into_iter().flatten();
        [value].into_iter().chain(others.map(String::as_str))
    }

    /// Gives the name and the value of each tag that a result must have, as a tag or as a slice.
    pub fn wanted_tags(&self) -> impl Iterator<Item = (&str, &str)> {
        let of_slices = self.slices.iter().filter_map(|slice| match &slice.kind {
            SliceKind::Tag(name) => Some((name.as_str(), slice.value.as_str())),
            _ => None,
        });
        self.tags.iter().map(|(name, value)| (name.as_str(), value.as_str())).chain(of_slices)
    }

    /// Gives, for each tag, the keys under which the index has its forms.
    pub(super) fn tag_keys(&self) -> impl Iterator<Item = Vec<u64>> {
        self.wanted_tags()
            .map(|(name, value)| self.forms(value).map(|form| tag_keys(name, form)[1]).collect())
    }
}

/// Whether a text of a job's sample has these lower-case words. Names of fields do not count.
fn sample_has(job: &str, words: &str) -> bool {
    fn has(value: &Value, words: &str) -> bool {
        match value {
            Value::String(text) => text.to_lowercase().contains(words),
            Value::Array(items) => items.iter().any(|item| has(item, words)),
            Value::Object(fields) => fields.values().any(|field| has(field, words)),
            other => other.is_number() && other.to_string().contains(words),
        }
    }
    // Few samples have the words anywhere in their JSON, and only those need to be parsed.
    let quoted = Value::from(words).to_string();
    let in_sample = |fields: Map<String, Value>| {
        fields.iter().any(|(name, value)| !Job::is_metadata(name) && has(value, words))
    };
    job.to_lowercase().contains(&quoted[1..quoted.len() - 1])
        && serde_json::from_str(job).is_ok_and(in_sample)
}
