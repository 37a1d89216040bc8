//! Who changed what the fleet does, when and why.

use jiff::Timestamp;
use serde::Serialize;

use super::{
    Database, Result,
    session::{Session, time},
    sql::Sql,
};

#[derive(Clone)]
pub struct Audit(Database);

#[derive(Serialize)]
pub struct Author {
    /// As the process reports it. The store does not verify it.
    pub actor: String,
    pub reason: Option<String>,
}

#[derive(Serialize)]
pub struct AuditEntry {
    pub at: Timestamp,
    /// In the words of the command that made it.
    pub change: String,
    #[serde(flatten)]
    pub by: Author,
}

impl Audit {
    pub(super) fn new(database: Database) -> Self {
        Self(database)
    }

    /// Changes whenever an entry is made.
    pub async fn latest(&self) -> Result<Option<i64>> {
        let row = self
            .0
            .reader()
            .await?
            .row::<(Option<i64>,)>(Sql::new("SELECT MAX(seq) FROM audit"))
            .await?;
        Ok(row.and_then(|row| row.0))
    }

    /// Oldest first.
    pub async fn entries(&self) -> Result<Vec<AuditEntry>> {
        let sql = Sql::new("SELECT made_at, change, actor, reason FROM audit ORDER BY seq");
        let entry = |(at, change, actor, reason)| {
            Ok(AuditEntry { at: time(at)?, change, by: Author { actor, reason } })
        };
        self.0.reader().await?.rows(sql).await?.into_iter().map(entry).collect()
    }
}

/// Commits a change together with its entry.
pub(super) async fn commit(mut transaction: Session, change: String, by: &Author) -> Result<()> {
    let sql =
        Sql::new("INSERT INTO audit (made_at, change, actor, reason) VALUES ($1, $2, $3, $4)");
    let sql = sql.bind(transaction.now().await?).bind(change);
    transaction.run(sql.bind(&by.actor).bind(by.reason.as_deref())).await?;
    transaction.commit().await
}
