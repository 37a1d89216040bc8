//! The queues that may hold copies of what the store has.

use juror_base::model::DeclaredQueue;

use super::Erasure;
use crate::{Result, db::sql::Sql};

impl Erasure {
    /// Notes a config's queues, so that they are searched even after their judge or sink is removed.
    pub async fn note_queues(&self, queues: &[DeclaredQueue]) -> Result<()> {
        let mut writer = self.database.writer().await?;
        let inserting = writer.over_rows::<_, (), _>(
            "INSERT INTO declared_queues (name, contents)",
            queues,
            |queue| [(&queue.name).into(), <&'static str>::from(queue.contents).into()],
            " ON CONFLICT DO NOTHING",
        );
        inserting.await.map(drop)
    }

    /// Lists every queue that any config has declared with this store.
    pub async fn noted_queues(&self) -> Result<Vec<DeclaredQueue>> {
        let sql = Sql::new("SELECT name, contents FROM declared_queues");
        let rows: Vec<(String, String)> = self.database.reader().await?.rows(sql).await?;
        let queue = |(name, contents): (String, String)| {
            Some(DeclaredQueue { name, contents: contents.parse().ok()? })
        };
        Ok(rows.into_iter().filter_map(queue).collect())
    }

    /// Whether a worker or an intake has ever used this store. Earlier releases noted no queues, so
    /// traces and live results count as signs of one too.
    pub(super) async fn has_had_queues(&self) -> Result<bool> {
        let sql = Sql::new(
            "SELECT EXISTS (SELECT 1 FROM declared_queues) OR EXISTS (SELECT 1 FROM traces)
             OR EXISTS (SELECT 1 FROM result_index WHERE lane IN ('live', 'shadow'))",
        );
        Ok(self.database.reader().await?.without_timeout().row(sql).await? == Some((true,)))
    }
}
