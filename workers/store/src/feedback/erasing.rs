//! Deletes outside scores and held jobs: when they expire, and for `forget`.

use std::{collections::BTreeSet, time::Duration};

use juror_base::model::JobKeys;

use super::{Feedback, JOINS, ids_of};
use crate::{
    Result,
    db::sql::{MOST_KEYS, Sql},
};

impl Feedback {
    /// Deletes the scores that are older than `age`.
    pub async fn prune(&self, age: Duration) -> Result<()> {
        let mut reader = self.0.reader().await?;
        let cutoff = reader.now().await? - age;
        let old = |start| Sql::new(start).with(" FROM outside_scores WHERE received_at < ", cutoff);
        if reader.row::<(i64,)>(old("SELECT received_at").then(" LIMIT 1")).await?.is_none() {
            return Ok(());
        }
        drop(reader);
        self.0.writer().await?.without_timeout().run(old("DELETE")).await
    }

    /// Deletes the held jobs whose time is over. If the rest have more than `most_bytes`, those that
    /// would expire first go too. That does not depend on their draw, so it biases no mean.
    pub async fn expire_held_jobs(&self, most_bytes: u64) -> Result<()> {
        let mut reader = self.0.reader().await?.without_timeout();
        let sql = Sql::new(
            "SELECT MAX(expires_at) FROM (SELECT expires_at,
                SUM(bytes) OVER (ORDER BY expires_at DESC) AS bytes_from_here FROM held_jobs) AS held",
        );
        let sql = sql
            .with(" WHERE expires_at <= ", reader.now().await?)
            .with(" OR bytes_from_here > ", most_bytes);
        let Some((Some(last),)) = reader.row::<(Option<i64>,)>(sql).await? else { return Ok(()) };
        drop(reader);
        let sql = Sql::new("DELETE FROM held_jobs")
            .with(" WHERE due_at IS NULL AND expires_at <= ", last);
        self.0.writer().await?.without_timeout().run(sql).await
    }

    /// Deletes the held jobs that are meant, and the scores of those jobs and of `ids`. Returns how
    /// many of the two that was.
    pub(crate) async fn forget(
        &self,
        mut ids: BTreeSet<String>,
        is_meant: &(dyn Fn(&JobKeys) -> bool + Sync),
    ) -> Result<u64> {
        let mut job_ids = BTreeSet::new();
        let mut after = Vec::new();
        loop {
            let sql = Sql::new("SELECT job_id, job_keys FROM held_jobs")
                .with(
                    " WHERE job_id IN (SELECT DISTINCT job_id FROM held_jobs WHERE job_id > ",
                    after,
                )
                .with(" ORDER BY job_id LIMIT ", 4 * MOST_KEYS as i64)
                .then(") ORDER BY job_id");
            let page: Vec<(Vec<u8>, String)> =
                self.0.reader().await?.without_timeout().rows(sql).await?;
            let Some((last, _)) = page.last() else { break };
            after = last.clone();
            for (_, keys) in page {
                let keys: JobKeys = serde_json::from_str(&keys)?;
                if is_meant(&keys) {
                    ids.extend(ids_of(&keys).into_iter().map(String::from));
                    job_ids.insert(keys.job_id);
                }
            }
        }

        // The scores go first, since the held jobs tie them to what is forgotten.
        let mut writer = self.0.writer().await?.without_timeout();
        let mut count = 0;
        for (start, ids) in [
            ("DELETE FROM outside_scores WHERE id", ids),
            ("DELETE FROM held_jobs WHERE job_id", job_ids),
        ] {
            for some in Vec::from_iter(ids).chunks(MOST_KEYS) {
                let sql = Sql::new(start).among(some, |id| id.as_bytes()).then(" RETURNING TRUE");
                count += writer.rows::<(bool,)>(sql).await?.len() as u64;
            }
        }
        Ok(count)
    }

    /// Erases the reasons of the scores that belong to no stored result. Nothing says whose they
    /// are, so any of them may be the forgotten person's.
    pub(crate) async fn erase_loose_reasons(&self) -> Result<()> {
        let mut sql = Sql::new("UPDATE outside_scores SET reason = NULL WHERE reason IS NOT NULL");
        for join in JOINS {
            sql = sql.then(" AND NOT EXISTS (SELECT 1 FROM outside_scores AS given ").then(join);
            sql = sql.then(" WHERE given.id = outside_scores.id)");
        }
        self.0.writer().await?.without_timeout().run(sql).await
    }
}
