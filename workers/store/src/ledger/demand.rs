//! The demand on each paced budget. All workers add to one stored pacer, and sample by it.

use juror_core::sampling::{Demand, Pacer};

use super::{BudgetStatus, Ledger};
use crate::{Result, session::Session, sql::Sql};

impl Ledger {
    /// A budget's pacer, as the workers last left it.
    pub async fn pacer(&self, budget: &str) -> Result<Pacer> {
        Ok(load(&mut self.database.reader().await?, budget).await?.1)
    }

    /// Adds the demand that one worker has seen since its last report, and returns the fleet's
    /// pacer.
    pub async fn pace(&self, status: &BudgetStatus, new_demand: Demand) -> Result<Pacer> {
        let BudgetStatus { budget, window, account, .. } = status;
        let mut transaction = self.database.locked().await?;
        let now = transaction.now().await?;
        let (since, mut pacer) = load(&mut transaction, &budget.name).await?;
        let [now, start, end] =
            [now, window.start, window.end.unwrap_or(now)].map(|time| time.as_millisecond());
        // The pacer counts time as a share of the window.
        let share = |milliseconds: i64| milliseconds as f64 / (end - start) as f64;
        pacer.update(
            new_demand,
            share(now - since),
            share(end - now),
            budget.cap.share(account.spent),
        );
        let sql = Sql::new(
            "INSERT INTO pacers (budget, updated_at, pacer) VALUES ($1, $2, $3)
             ON CONFLICT (budget) DO UPDATE SET updated_at = $2, pacer = $3",
        );
        transaction
            .run(sql.bind(&budget.name).bind(now).bind(serde_json::to_string(&pacer)?))
            .await?;
        transaction.commit().await.map(|()| pacer)
    }
}

/// The time of a pacer's last update in milliseconds, and the pacer.
async fn load(session: &mut Session, budget: &str) -> Result<(i64, Pacer)> {
    let sql = Sql::new("SELECT updated_at, pacer FROM pacers WHERE budget = $1").bind(budget);
    Ok(match session.row::<(i64, String)>(sql).await? {
        Some((since, json)) => (since, serde_json::from_str(&json)?),
        None => (0, Pacer::default()),
    })
}
