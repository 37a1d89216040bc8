//! The audit trail: who changed what the fleet does, when and why.

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    Database, Result,
    db::{
        session::{Session, time},
        sql::Sql,
    },
};

#[derive(Clone)]
pub struct Audit(Database);

/// Who made a change, and why.
#[derive(Serialize)]
pub struct Author {
    /// The name that the process reports. The store does not verify it.
    pub actor: String,
    pub reason: Option<String>,
}

#[derive(Serialize)]
pub struct AuditEntry {
    pub at: Timestamp,
    /// The change, in the words of the command that made it.
    pub change: String,
    #[serde(flatten)]
    pub by: Author,
}

impl Audit {
    pub(super) fn new(database: Database) -> Self {
        Self(database)
    }

    /// Returns the number of the latest entry. A process polls it to notice that something has
    /// changed.
    pub async fn latest(&self) -> Result<Option<i64>> {
        let row = self
            .0
            .reader()
            .await?
            .row::<(Option<i64>,)>(Sql::new("SELECT MAX(seq) FROM audit"))
            .await?;
        Ok(row.and_then(|row| row.0))
    }

    /// Adds an entry for something that has no transaction of its own, such as a trial.
    pub async fn record(&self, change: String, by: &Author) -> Result<()> {
        commit(self.0.locked().await?, change, by).await
    }

    /// Returns the whole trail, oldest first.
    pub async fn entries(&self) -> Result<Vec<AuditEntry>> {
        let sql = Sql::new("SELECT made_at, change, actor, reason FROM audit ORDER BY seq");
        let entry = |(at, change, actor, reason)| {
            Ok(AuditEntry { at: time(at)?, change, by: Author { actor, reason } })
        };
        self.0.reader().await?.rows(sql).await?.into_iter().map(entry).collect()
    }
}

/// Adds an entry to the transaction that makes a change, and commits both together.
pub(super) async fn commit(mut transaction: Session, change: String, by: &Author) -> Result<()> {
    let sql =
        Sql::new("INSERT INTO audit (made_at, change, actor, reason) VALUES ($1, $2, $3, $4)");
    let sql = sql.bind(transaction.now().await?).bind(change);
    transaction.run(sql.bind(&by.actor).bind(by.reason.as_deref())).await?;
    transaction.commit().await
}
