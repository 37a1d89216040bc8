//! What becomes of calls and batches when the config or a cap changes while they wait.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use juror_base::model::JudgeTerms;

use super::{Batch, Batches, CallEnd, OpenCall, Selector, Stage, Terms};
use crate::{Claim, Result, sql::Sql};

/// The most calls in one transaction, so that the ledger's lock is never held for long.
const AT_ONCE: usize = 1024;
const IS_WAITED_FOR: &str = "EXISTS (SELECT 1 FROM parked_jobs WHERE waits_for = batch_calls.key)";

type Tags = BTreeMap<String, String>;

impl Batches {
    /// Withdraws the calls of an unsent batch whose terms are out of date or whose budgets no
    /// longer have room, so that their jobs ask again. `claim_of` gives the claim that a call would
    /// make now, or `None` if its terms are out of date.
    pub async fn withdraw_unfit(
        &self,
        judge: &str,
        batch: &Batch,
        claim_of: &(dyn Fn(&Terms, Tags) -> Option<Claim> + Sync),
    ) -> Result<()> {
        // The newest come first, so that a cap which has room for some keeps the oldest.
        let sql = Sql::new(
            "SELECT key, hold, terms, whose FROM batch_calls WHERE judge = $1 AND batch = $2
             ORDER BY since DESC",
        );
        let sql = sql.bind(judge).bind(batch.id);
        let rows: Vec<(Vec<u8>, i64, String, Option<String>)> =
            self.database.reader().await?.without_timeout().rows(sql).await?;
        for run in rows.chunks(AT_ONCE) {
            let mut calls = Vec::new();
            let mut claims = Vec::new();
            let mut unfit = HashSet::new();
            for (key, hold, terms, whose) in run {
                let terms = serde_json::from_str(terms)?;
                let whose: Option<Selector> =
                    whose.as_deref().map(serde_json::from_str).transpose()?;
                match whose.and_then(|whose| claim_of(&terms, whose.tags)) {
                    Some(claim) => claims.push((*hold, claim)),
                    None => drop(unfit.insert(*hold)),
                }
                calls.push(OpenCall { key: key.clone(), hold: *hold, terms });
            }
            let mut locked = self.database.locked().await?;
            // Another process may have taken the batch over, and sent it.
            let sql = Sql::new("SELECT id FROM batches WHERE id = $1 AND stage = $2");
            if locked.row::<(i64,)>(sql.bind(batch.id).bind(&batch.json)).await?.is_none() {
                return locked.commit().await;
            }
            unfit.extend(self.ledger.past_their_caps_in(&mut locked, &claims).await?);
            calls.retain(|call| unfit.contains(&call.hold));
            if !calls.is_empty() {
                let ends = calls.into_iter().map(CallEnd::withdrawn).collect();
                self.end_in(&mut locked, ends).await?;
            }
            locked.commit().await?;
        }
        Ok(())
    }

    /// The batch keys of the judges that have a batch, or a call that is not sent yet.
    pub async fn busy_judges(&self) -> Result<Vec<String>> {
        let sql = Sql::new(
            "SELECT judge FROM batches UNION SELECT judge FROM batch_calls WHERE batch = 0",
        );
        let rows: Vec<(String,)> = self.database.reader().await?.rows(sql).await?;
        Ok(rows.into_iter().map(|(judge,)| judge).collect())
    }

    /// The terms of any one call or batch of the judge with this batch key.
    pub async fn judge_terms(&self, judge: &str) -> Result<Option<JudgeTerms>> {
        let mut reader = self.database.reader().await?;
        let stages = Sql::new("SELECT stage FROM batches WHERE judge = $1").bind(judge);
        for (stage,) in reader.rows::<(String,)>(stages).await? {
            if let Some(terms) = serde_json::from_str::<Stage>(&stage)?.judge {
                return Ok(Some(terms));
            }
        }
        let call =
            Sql::new("SELECT terms FROM batch_calls WHERE judge = $1 AND batch >= 0 LIMIT 1");
        let Some((terms,)) = reader.row::<(String,)>(call.bind(judge)).await? else {
            return Ok(None);
        };
        Ok(serde_json::from_str::<Terms>(&terms)?.judge)
    }

    /// Takes back the calls of jobs from the queue that have been in no batch for `wait`.
    pub async fn withdraw_unsent(&self, judge: &str, wait: Duration) -> Result<()> {
        let cutoff = self.database.reader().await?.now().await? - wait;
        // A call from the queue may have no parked job, if its worker died before parking it, or if
        // the job came again and now waits for another model's call. So its lane counts too.
        let unsent = |most: usize| {
            Sql::new("SELECT key, hold, terms FROM batch_calls WHERE batch = 0")
                .with(" AND judge = ", judge)
                .with(" AND since < ", cutoff)
                .then(r#" AND (terms NOT LIKE '%"lane":"offline"%' OR "#)
                .then(IS_WAITED_FOR)
                .with(") LIMIT ", most as u64)
        };
        while self.database.reader().await?.row::<(Vec<u8>,)>(unsent(1)).await?.is_some() {
            self.withdraw_where(unsent(AT_ONCE)).await?;
        }
        Ok(())
    }

    /// Whether a job from the queue waits for one of the batch's calls.
    pub async fn has_parked_jobs(&self, judge: &str, batch: &Batch) -> Result<bool> {
        let sql = Sql::new("SELECT hold FROM batch_calls WHERE judge = $1 AND batch = $2");
        let sql = sql.bind(judge).bind(batch.id).then(" AND ").then(IS_WAITED_FOR).then(" LIMIT 1");
        Ok(self.database.reader().await?.row::<(i64,)>(sql).await?.is_some())
    }
}
