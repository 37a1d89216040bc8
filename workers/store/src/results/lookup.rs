//! Looks up results and cached verdicts by their keys. A job needs one of each before it calls a
//! judge, so one statement reads both, for all the jobs that are waiting.

use juror_core::{Answer, Digest, JobResult, Usd};

use super::{
    key::{ResultKey, start_of},
    records::parse,
};
use crate::{Records, Result, db::session::Session};

/// What one job wants from the store. A key that is `None` finds nothing.
#[derive(Clone, Default)]
pub(super) struct Lookup {
    job_id_start: Option<Vec<u8>>,
    result_id: Option<String>,
    content_hash: Option<Digest>,
}

/// What a [`Lookup`] found, as JSON.
#[derive(Default)]
pub(super) struct Found {
    pub(super) result: Option<String>,
    /// An array of the verdict, and its cost in nano-dollars.
    verdict: Option<String>,
}

/// What the store has of a job from before.
pub struct Earlier {
    pub result: Option<JobResult>,
    /// A cached verdict, with what its call cost.
    pub verdict: Option<(Answer, Usd)>,
}

impl From<ResultKey<'_>> for Lookup {
    fn from(ResultKey { job_id, id }: ResultKey<'_>) -> Self {
        Self {
            job_id_start: Some(start_of(job_id).to_vec()),
            result_id: Some(id.to_owned()),
            content_hash: None,
        }
    }
}

impl Records {
    pub async fn result(&self, key: ResultKey<'_>) -> Result<Option<JobResult>> {
        Ok(self.look_up(key.into()).await?.result)
    }

    /// Looks up a cached verdict, with what its call cost.
    pub async fn verdict(&self, content_hash: Digest) -> Result<Option<(Answer, Usd)>> {
        let lookup = Lookup { content_hash: Some(content_hash), ..Lookup::default() };
        Ok(self.look_up(lookup).await?.verdict)
    }

    /// Looks up a result and a cached verdict at once.
    pub async fn earlier(&self, key: ResultKey<'_>, content_hash: Digest) -> Result<Earlier> {
        self.look_up(Lookup { content_hash: Some(content_hash), ..key.into() }).await
    }

    async fn look_up(&self, lookup: Lookup) -> Result<Earlier> {
        let found = self.lookups.ask(lookup).await?;
        let verdict = parse::<(Answer, u64)>(found.verdict)?;
        Ok(Earlier {
            result: parse(found.result)?,
            verdict: verdict.map(|(answer, nanos)| (answer, Usd::from_nanos(nanos))),
        })
    }
}

/// Answers each of `lookups`, in order.
///
/// Each key has a subquery, which always goes through its index. Given a join or a list of keys,
/// PostgreSQL may plan to scan a table while it is small, and keep that plan as the table grows.
pub(super) async fn find(session: &mut Session, lookups: &[Lookup]) -> Result<Vec<Found>> {
    let numbered = Vec::from_iter((0_i64..).zip(lookups));
    let finding = session.over_rows::<_, (i64, Option<String>, Option<String>), _>(
        "WITH wanted (ordinal, job_id_start, result_id, wanted_hash) AS (",
        &numbered,
        |(ordinal, lookup)| {
            [
                (*ordinal).into(),
                lookup.job_id_start.as_deref().into(),
                lookup.result_id.as_deref().into(),
                lookup.content_hash.as_ref().map(Digest::as_bytes).into(),
            ]
        },
        ") SELECT ordinal,
            (SELECT result FROM results WHERE substr(job_id, 1, 64) = job_id_start AND id = result_id),
            (SELECT '[' || verdict || ',' || nanos || ']' FROM verdicts WHERE content_hash = wanted_hash)
           FROM wanted",
    );
    let mut rows = finding.await?;
    rows.sort_unstable_by_key(|(ordinal, ..)| *ordinal);
    Ok(rows.into_iter().map(|(_, result, verdict)| Found { result, verdict }).collect())
}
