//! Scores from outside, such as users' thumbs, and the jobs that wait for them.
//!
//! A score is joined to results only when it is read, so either may come first. A result has the
//! score for its job's id, or else for its trace's, or else for its session's.

mod erasing;
mod held;

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use juror_base::model::{JobKeys, OutsideScore, tag_keys};

pub use self::held::{DueJobs, HeldJob};
use crate::{
    Database, Index, Result,
    db::{
        session::time,
        sql::{MOST_KEYS, Sql, runs},
    },
};

const TRACE_TAG: &str = "trace_id";
/// Senders choose the names, so a list of them is cut to this length.
const MOST_NAMES: i64 = 20;
/// The ways in which a score is joined to a row of the index, from the least specific.
const JOINS: [&str; 3] = [
    "JOIN result_index ON result_index.session = given.id",
    "JOIN result_tags ON tag = trace_tag JOIN result_index ON result_index.seq = result_tags.seq",
    "JOIN result_index ON result_index.job_id = given.id",
];

#[derive(Clone)]
pub struct Feedback(pub(crate) Database);

/// Appends the condition that a row of the index has this `score` under this `name`.
pub(crate) fn has_outside_score<'a>(sql: Sql<'a>, name: &'a str, score: &'a str) -> Sql<'a> {
    const GIVEN: &str = "(SELECT given.score FROM outside_scores AS given WHERE given.name = ";
    let trace_tag = tag_keys(TRACE_TAG, "")[0].to_le_bytes().to_vec();
    sql.then(" AND COALESCE(")
        .with(GIVEN, name)
        .then(" AND given.id = result_index.job_id), ")
        .with(GIVEN, name)
        .with(" AND trace_tag_in_facts = substr(result_facts, instr(result_facts, ", trace_tag)
        .then(") + 8, 8) LIMIT 1), ")
        .with(GIVEN, name)
        .with(" AND given.id = result_index.session)) = ", score)
}

/// The ids under which a job may have scores, from the most specific.
fn ids_of(keys: &JobKeys) -> Vec<&str> {
    let others = keys.tags.get(TRACE_TAG).into_iter().chain(&keys.session);
    [&keys.job_id].into_iter().chain(others).map(String::as_str).collect()
}

impl Feedback {
    /// Stores scores, each in place of any earlier one with its id and name, and makes the held jobs
    /// that waited for them due.
    pub async fn put(&self, scores: &[OutsideScore]) -> Result<()> {
        // The map keeps the last of each, in an order in which processes cannot deadlock.
        let latest = BTreeMap::from_iter(scores.iter().map(|it| ((&it.id, &it.name), it)));
        let latest = Vec::from_iter(latest.into_values());
        let mut transaction = self.0.transaction().await?;
        let now = transaction.now().await?;
        for run in runs(&latest) {
            let rows = run.iter().map(|given| {
                let [_, trace_tag] = tag_keys(TRACE_TAG, &given.id);
                let reason =
                    given.reason.as_deref().map(|it| serde_json::Value::from(it).to_string());
                [
                    given.id.as_bytes().into(),
                    (&given.name).into(),
                    (trace_tag as i64).into(),
                    trace_tag.to_le_bytes().to_vec().into(),
                    given.slice().value.into(),
                    crate::db::sql::Param::Text(reason.map(Into::into)),
                    now.into(),
                ]
            });
            let sql = Sql::new(
                "INSERT INTO outside_scores (id, name, trace_tag, trace_tag_in_facts, score, reason, received_at)",
            );
            let sql = sql.values(rows).then(
                " ON CONFLICT (id, name) DO UPDATE
                  SET score = excluded.score, reason = excluded.reason, received_at = excluded.received_at",
            );
            transaction.run(sql).await?;
        }
        transaction.commit().await?;
        // A job is held before its scores are looked up, and a score is committed before this looks
        // for its jobs. So at least one of the two finds the other.
        self.make_due(&latest).await
    }

    /// Whether the store has a result or a held job with this id.
    pub async fn knows_the_job(&self, id: &str) -> Result<bool> {
        Index(self.0.clone()).catch_up_to_read().await?;
        let sql = Sql::new("SELECT job_id FROM result_index")
            .with(" WHERE job_id = ", id.as_bytes())
            .with(" UNION ALL SELECT job_id FROM held_jobs WHERE job_id = ", id.as_bytes());
        Ok(self.0.reader().await?.row::<(Vec<u8>,)>(sql.then(" LIMIT 1")).await?.is_some())
    }

    /// Reads a job's scores, one for each name.
    pub async fn of_job(&self, keys: &JobKeys) -> Result<Vec<OutsideScore>> {
        let ids = ids_of(keys);
        let sql =
            Sql::new("SELECT id, name, score, reason, received_at FROM outside_scores WHERE id")
                .among(&ids, |id| id.as_bytes())
                .with(" ORDER BY name LIMIT ", MOST_KEYS as i64);
        type Row = (Vec<u8>, String, String, Option<String>, i64);
        let mut scores = Vec::new();
        for (id, name, score, reason, at) in self.0.reader().await?.rows::<Row>(sql).await? {
            scores.push(OutsideScore {
                id: String::from_utf8_lossy(&id).into_owned(),
                name,
                score: score.parse().unwrap_or_default(),
                reason: crate::records::parse(reason)?,
                received_at: time(at)?,
                id_as_sent: None,
            });
        }
        scores.sort_by_cached_key(|it| (it.name.clone(), ids.iter().position(|id| *id == it.id)));
        scores.dedup_by(|later, earlier| later.name == earlier.name);
        Ok(scores)
    }

    /// Lists the names that scores have, the commonest first.
    pub async fn names(&self) -> Result<Vec<String>> {
        let sql =
            Sql::new("SELECT name FROM outside_scores GROUP BY name ORDER BY COUNT(*) DESC, name")
                .with(" LIMIT ", MOST_NAMES);
        let rows = self.0.reader().await?.without_timeout().rows::<(String,)>(sql).await?;
        Ok(rows.into_iter().map(|(name,)| name).collect())
    }

    /// Gives the score under `name` of each sample that has one and is from `since` or later, by the
    /// sample's key.
    pub async fn by_sample(
        &self,
        name: &str,
        since: Option<Timestamp>,
    ) -> Result<HashMap<u64, f64>> {
        Index(self.0.clone()).catch_up_to_read().await?;
        let mut session = self.0.reader().await?.without_timeout();
        let mut by_sample = HashMap::new();
        for join in JOINS {
            // The sample's key is the fourth word of its facts.
            let sql = Sql::new("SELECT DISTINCT substr(result_facts, 25, 8), given.score FROM outside_scores AS given ")
                .then(join)
                .with(" WHERE given.name = ", name)
                .with_some(" AND sampled_at + 0 >= ", since.map(Timestamp::as_microsecond));
            let rows = session.rows::<(Vec<u8>, String)>(sql).await?.into_iter();
            by_sample.extend(rows.filter_map(|(key, score)| {
                Some((u64::from_le_bytes(key.try_into().ok()?), score.parse::<f64>().ok()?))
            }));
        }
        Ok(by_sample)
    }
}
