//! Samples of a budget's spend through its window, for the chart on the overview page.

use std::time::Duration;

use jiff::Timestamp;
use juror_core::Usd;

use super::{BudgetStatus, Ledger};
use crate::{Result, session::time, sql::Sql};

/// A window is divided into this many steps, and one sample is kept for each.
const STEPS: i64 = 240;
const KEPT_FOR: Duration = Duration::from_secs(32 * 86_400);

impl Ledger {
    /// Records the spend in the current step, and deletes the samples of earlier windows.
    pub async fn note_spend(
        &self,
        BudgetStatus { budget, window, now, account, .. }: &BudgetStatus,
    ) -> Result<()> {
        let length =
            window.end.map_or(KEPT_FOR, |end| end.duration_since(window.start).unsigned_abs());
        let step = length.as_millis() as i64 / STEPS;
        let sql = Sql::new(
            "INSERT INTO spend_history (budget, step_start, seen_at, nanos) VALUES ($1, $2, $3, $4)
             ON CONFLICT (budget, step_start) DO UPDATE SET seen_at = $3, nanos = $4",
        );
        let sql = sql.bind(&budget.name).bind(now.as_millisecond() / step * step).bind(*now);
        let mut session = self.database.writer().await?;
        session.run(sql.bind(account.spent.usd.nanos())).await?;
        let sql = Sql::new("DELETE FROM spend_history WHERE budget = $1 AND step_start < $2");
        session.run(sql.bind(&budget.name).bind(window.start.max(*now - KEPT_FOR))).await
    }

    /// The recorded spend in the current window, oldest first, ending with the spend now.
    pub async fn spend_history(&self, status: &BudgetStatus) -> Result<Vec<(Timestamp, Usd)>> {
        let sql = Sql::new(
            "SELECT seen_at, nanos FROM spend_history WHERE budget = $1 AND seen_at >= $2 ORDER BY 1",
        );
        let sql = sql.bind(&status.budget.name).bind(status.window.start);
        let rows = self.database.reader().await?.rows::<(i64, i64)>(sql).await?;
        let noted =
            rows.into_iter().map(|(at, nanos)| Ok((time(at)?, Usd::from_nanos(nanos as u64))));
        noted.chain([Ok((status.now, status.account.spent.usd))]).collect()
    }
}
