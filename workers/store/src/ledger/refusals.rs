//! Which tag values' budgets have refused live calls, for the alarm. Workers report whole budgets
//! in their heartbeats, but values are customers' data, so they are kept in one table that `forget`
//! can erase.

use std::collections::HashMap;

use jiff::Timestamp;
use juror_core::{Amount, Usd};

use super::{Ledger, rows::AccountKey};
use crate::{Result, session::Session, sql::Sql};

impl Ledger {
    /// Up to `most` of the latest refusals in current windows: each budget's name, and what the
    /// refused call needed.
    pub async fn refused_values(&self, most: usize) -> Result<Vec<(String, Amount)>> {
        let mut session = self.database.reader().await?;
        let now = session.now().await?;
        let sql = Sql::new("SELECT budget, period, window_start, nanos, tokens FROM refusals")
            .with(" ORDER BY refused_at DESC LIMIT ", most as u64);
        let rows: Vec<(String, String, i64, i64, i64)> = session.rows(sql).await?;
        let mut refused = Vec::new();
        for (budget, period, window_start, nanos, tokens) in rows {
            let account = AccountKey { budget, period, window_start };
            if account.is_current(now) {
                let usd = Usd::from_nanos(nanos as u64);
                refused.push((account.budget, Amount { usd, tokens: tokens as u64, calls: 1 }));
            }
        }
        Ok(refused)
    }
}

/// Records each refusal, replacing the account's previous one.
pub(super) async fn save(
    session: &mut Session,
    now: Timestamp,
    refusals: &HashMap<AccountKey, Amount>,
) -> Result<()> {
    let refusals = Vec::from_iter(refusals);
    let saving = session.over_rows::<_, (), _>(
        "INSERT INTO refusals (budget, period, window_start, refused_at, nanos, tokens)",
        &refusals,
        |&(key, needed)| {
            [
                (&key.budget).into(),
                (&key.period).into(),
                key.window_start.into(),
                now.into(),
                needed.usd.nanos().into(),
                needed.tokens.into(),
            ]
        },
        " ON CONFLICT (budget, period, window_start) DO UPDATE
          SET refused_at = excluded.refused_at, nanos = excluded.nanos, tokens = excluded.tokens",
    );
    saving.await.map(drop)
}
