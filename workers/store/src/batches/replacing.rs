//! Takes back the calls of a trace or a session that a newer revision replaces before they are sent.

use juror_core::tags::SPANS_TAG;

use super::{Batches, Selector};
use crate::{Result, sql::Sql};

impl Selector {
    /// A trace's or a session's revision, which is its number of spans.
    fn revision(&self) -> Option<u64> {
        self.tags.get(SPANS_TAG)?.parse().ok()
    }
}

impl Batches {
    /// Whether one of the job's calls is in a batch, or has its reply from one.
    pub async fn has_sent_a_call(&self, job: &Selector) -> Result<bool> {
        let sql = Sql::new("SELECT hold FROM batch_calls WHERE batch <> 0 AND whose = $1 LIMIT 1");
        let sql = sql.bind(serde_json::to_string(job)?);
        Ok(self.database.reader().await?.row::<(i64,)>(sql).await?.is_some())
    }

    /// Withdraws the unsent calls of the revisions before `newer`. Their parked jobs go back to the
    /// queue, where they end as replaced.
    pub async fn withdraw_earlier_revisions(&self, newer: &Selector) -> Result<()> {
        let Some(newer_revision) = newer.revision() else { return Ok(()) };
        let sql = Sql::new(
            "SELECT parked_jobs.whose FROM parked_jobs JOIN batch_calls ON key = waits_for
             WHERE job_id = $1 AND batch = 0",
        );
        let parked: Vec<(String,)> =
            self.database.reader().await?.rows(sql.bind(newer.job_id.as_bytes())).await?;
        for (whose,) in parked {
            let earlier = Selector { verdicts: Vec::new(), ..serde_json::from_str(&whose)? };
            if earlier.revision().is_none_or(|revision| revision >= newer_revision) {
                continue;
            }
            let unsent =
                Sql::new("SELECT key, hold, terms FROM batch_calls WHERE batch = 0 AND whose = $1");
            self.withdraw_where(unsent.bind(serde_json::to_string(&earlier)?)).await?;
        }
        Ok(())
    }
}
