//! What an operator changes for the whole fleet. Every hold that follows a change obeys it.

use juror_core::Usd;

use super::blocks::{self, ALL_JUDGES, BlockKind, JudgeBlock};
use crate::{Author, Database, Result, audit, sql::Sql};

/// Changes caps and blocks, and writes each change to the audit trail in the same transaction.
#[derive(Clone)]
pub struct Controls(Database);

impl Controls {
    pub(crate) fn new(database: Database) -> Self {
        Self(database)
    }

    /// Overrides the dollar cap of every budget with this name.
    pub async fn set_budget(&self, name: &str, usd: Usd, by: &Author) -> Result<()> {
        let mut transaction = self.0.locked().await?;
        let sql = Sql::new(
            "INSERT INTO budget_overrides (budget, nanos) VALUES ($1, $2)
             ON CONFLICT (budget) DO UPDATE SET nanos = $2",
        );
        transaction.run(sql.bind(name).bind(usd.nanos())).await?;
        audit::commit(transaction, format!("budget set {name} {}", f64::from(usd)), by).await
    }

    /// Removes a budget's override, and returns whether it had one.
    pub async fn unset_budget(&self, name: &str, by: &Author) -> Result<bool> {
        let mut transaction = self.0.locked().await?;
        let sql = Sql::new("DELETE FROM budget_overrides WHERE budget = $1 RETURNING nanos");
        if transaction.row::<(i64,)>(sql.bind(name)).await?.is_none() {
            return transaction.commit().await.map(|()| false);
        }
        audit::commit(transaction, format!("budget unset {name}"), by).await.map(|()| true)
    }

    /// Pauses one judge, or all judges if `judge` is `None`.
    pub async fn pause(&self, judge: Option<&str>, by: &Author) -> Result<()> {
        let why = by.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        let block = JudgeBlock {
            judge: judge.unwrap_or(ALL_JUDGES).to_owned(),
            kind: BlockKind::Pause,
            reason: format!("paused by {}{why}", by.actor),
            ends_at: None,
        };
        let mut transaction = self.0.locked().await?;
        block.save(&mut transaction).await?;
        audit::commit(transaction, change("judge pause", judge), by).await
    }

    /// Lifts the blocks on one judge, or all blocks if `judge` is `None`, and returns what it
    /// lifted.
    pub async fn resume(&self, judge: Option<&str>, by: &Author) -> Result<Vec<JudgeBlock>> {
        let mut transaction = self.0.locked().await?;
        let now = transaction.now().await?;
        let mut lifted = blocks::in_force(&mut transaction, now).await?;
        lifted.retain(|block| judge.is_none_or(|judge| block.judge == judge));
        if lifted.is_empty() {
            return transaction.commit().await.map(|()| lifted);
        }
        let sql = Sql::new("DELETE FROM judge_stops WHERE $1 IS NULL OR judge = $1");
        transaction.run(sql.bind(judge)).await?;
        audit::commit(transaction, change("judge resume", judge), by).await.map(|()| lifted)
    }

    /// The blocks that are in force now.
    pub async fn blocks(&self) -> Result<Vec<JudgeBlock>> {
        let mut session = self.0.reader().await?;
        let now = session.now().await?;
        blocks::in_force(&mut session, now).await
    }
}

/// A command as the audit trail spells it.
fn change(command: &str, judge: Option<&str>) -> String {
    judge.map_or(command.to_owned(), |judge| format!("{command} {judge}"))
}
