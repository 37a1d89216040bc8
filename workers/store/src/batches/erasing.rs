//! Deletes the text that batches keep in the store.

use std::{collections::HashSet, time::Duration};

use super::{Batches, Selector};
use crate::{
    Result,
    sql::{MOST_KEYS, Sql},
};

/// How long a reply waits for a run that was stopped to be started again.
const UNCLAIMED: Duration = Duration::from_secs(7 * 24 * 3600);
const PAGE: i64 = 2048;
const PARKED_JOBS: &str = "SELECT id, whose FROM parked_jobs WHERE id > $1 ORDER BY id LIMIT $2";

impl Batches {
    /// Deletes ended calls whose verdicts are stored, and those that no job has come for.
    pub async fn sweep(&self, retention: Option<Duration>) -> Result<()> {
        let mut reader = self.database.reader().await?;
        let cutoff = reader.now().await? - retention.map_or(UNCLAIMED, |age| age.min(UNCLAIMED));
        let done = |start: &'static str| {
            Sql::new(start)
                .with(" FROM batch_calls WHERE batch = -1 AND (since < ", cutoff)
                .then(" OR EXISTS (SELECT 1 FROM verdicts WHERE content_hash = key))")
        };
        if reader.row::<(i64,)>(done("SELECT hold").then(" LIMIT 1")).await?.is_some() {
            drop(reader);
            let mut locked = self.database.locked().await?.without_timeout();
            locked.run(done("DELETE")).await?;
            locked.commit().await?;
        }
        Ok(())
    }

    /// Deletes the parked jobs that `is_meant` selects, and the text of their calls. A call that
    /// the provider already has is still settled when it ends, but its reply is dropped. Returns
    /// the number of parked jobs, or of calls if no job was parked.
    pub(crate) async fn forget(
        &self,
        is_meant: &(dyn Fn(&Selector) -> bool + Sync),
    ) -> Result<u64> {
        let jobs = self.matching(PARKED_JOBS, is_meant).await?;
        for run in jobs.chunks(MOST_KEYS) {
            let mut locked = self.database.locked().await?;
            for delete in
                ["DELETE FROM parked_jobs WHERE id", "DELETE FROM parked_samples WHERE id"]
            {
                locked.run(Sql::new(delete).among(run, |id| &id[..])).await?;
            }
            locked.commit().await?;
        }
        // Ended calls are deleted, open ones lose their body and their selector, and unsent ones
        // are then withdrawn.
        let calls = self.matching("SELECT key, whose FROM batch_calls WHERE whose IS NOT NULL AND key > $1 ORDER BY key LIMIT $2", is_meant).await?;
        for run in calls.chunks(MOST_KEYS) {
            let of = |start: &'static str| Sql::new(start).among(run, |key| &key[..]);
            let mut locked = self.database.locked().await?;
            locked.run(of("DELETE FROM batch_calls WHERE batch = -1 AND key")).await?;
            locked.run(of("DELETE FROM batch_bodies WHERE hold IN (SELECT hold FROM batch_calls WHERE key").then(")")).await?;
            locked.run(of("UPDATE batch_calls SET whose = NULL WHERE key")).await?;
            locked.commit().await?;
            self.withdraw_where(of(
                "SELECT key, hold, terms FROM batch_calls WHERE batch = 0 AND key",
            ))
            .await?;
        }
        Ok(if jobs.is_empty() { calls.len() } else { jobs.len() } as u64)
    }

    /// The keys of the verdicts that parked jobs have so far, which no result names yet.
    pub(crate) async fn verdicts_of_parked_jobs(&self) -> Result<HashSet<Vec<u8>>> {
        let mut verdicts = HashSet::new();
        let note = &mut |_, whose: Selector| {
            verdicts.extend(whose.verdicts.iter().filter_map(|key| hex::decode(key).ok()));
        };
        self.visit(PARKED_JOBS, note).await?;
        Ok(verdicts)
    }

    /// The keys of the rows of `select` whose selector `is_meant`.
    async fn matching(
        &self,
        select: &'static str,
        is_meant: &(dyn Fn(&Selector) -> bool + Sync),
    ) -> Result<Vec<Vec<u8>>> {
        let mut found = Vec::new();
        self.visit(select, &mut |key, whose| found.extend(is_meant(&whose).then_some(key))).await?;
        Ok(found)
    }

    /// Calls `visit` with each row's key and selector. `select` must give up to `$2` rows whose
    /// keys follow `$1`.
    async fn visit(
        &self,
        select: &'static str,
        visit: &mut (dyn FnMut(Vec<u8>, Selector) + Send),
    ) -> Result<()> {
        let mut after = Vec::new();
        loop {
            let sql = Sql::new(select).bind(&after[..]).bind(PAGE);
            let page: Vec<(Vec<u8>, String)> = self.database.reader().await?.rows(sql).await?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            after = last.clone();
            for (key, whose) in page {
                visit(key, serde_json::from_str(&whose).unwrap_or_default());
            }
        }
    }
}
