//! Alarms, and what the watches that raise them keep and read.

mod traffic;
mod turns;

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

pub use self::{
    traffic::{Ended, LiveScore},
    turns::Turn,
};
use super::{Database, Result, records::parse, session::Session, sql::Sql};
use crate::model::{Alarm, Evidence};

/// How long a resolved alarm is kept, and the state of a watch that nobody runs.
const KEPT_FOR: Duration = Duration::from_secs(30 * 86_400);

#[derive(Clone)]
pub struct Alarms(pub(super) Database);

impl Alarms {
    /// Oldest first.
    pub async fn open(&self) -> Result<Vec<Alarm>> {
        let rows = read(&mut self.0.reader().await?, " WHERE resolved_at IS NULL").await?;
        Ok(rows.into_iter().map(|(alarm, _)| alarm).collect())
    }

    /// With those that are resolved, oldest first.
    pub async fn all(&self) -> Result<Vec<Alarm>> {
        Ok(read(&mut self.0.reader().await?, "").await?.into_iter().map(|it| it.0).collect())
    }

    /// Those that have news for the sinks, each with whether its raising has been told.
    pub async fn untold(&self) -> Result<Vec<(Alarm, bool)>> {
        let untold = " WHERE told = 0 OR (told = 1 AND resolved_at IS NOT NULL)";
        read(&mut self.0.reader().await?, untold).await
    }

    pub async fn mark_told(&self, alarm: &Alarm) -> Result<()> {
        let told = 1 + i64::from(alarm.resolved_at.is_some());
        let sql = Sql::new("UPDATE alarms SET told = $2 WHERE id = $1 AND told < $2");
        self.0.writer().await?.run(sql.bind(&alarm.id).bind(told)).await
    }

    /// An alarm that is still open loses its evidence to `retention`.
    pub async fn sweep(&self, retention: Option<Duration>) -> Result<()> {
        let mut session = self.0.writer().await?;
        let now = session.now().await?;
        for sql in [
            Sql::new("DELETE FROM alarms").with(" WHERE resolved_at < ", now - KEPT_FOR),
            Sql::new("DELETE FROM watches").with(" WHERE due_at < ", now - KEPT_FOR),
        ] {
            session.run(sql).await?;
        }
        let Some(age) = retention else { return Ok(()) };
        let sql = Sql::new("UPDATE alarms SET evidence = NULL WHERE evidence IS NOT NULL");
        session.run(sql.with(" AND raised_at < ", now - age)).await
    }

    /// Removes the evidence that names a job id or a tag that `is_meant`.
    pub(super) async fn forget(
        &self,
        is_meant: impl Fn(&String, &BTreeMap<String, String>) -> bool,
    ) -> Result<()> {
        for Alarm { id, evidence, .. } in self.all().await? {
            let Some(Evidence { tags, samples, .. }) = evidence else { continue };
            let mut tags = tags.into_iter().map(|tag| BTreeMap::from([tag]));
            if samples.iter().any(|sample| is_meant(&sample.job_id, &BTreeMap::new()))
                || tags.any(|tag| is_meant(&String::new(), &tag))
            {
                let sql = Sql::new("UPDATE alarms SET evidence = NULL").with(" WHERE id = ", &id);
                self.0.writer().await?.run(sql).await?;
            }
        }
        Ok(())
    }
}

async fn read(session: &mut Session, filter: &'static str) -> Result<Vec<(Alarm, bool)>> {
    let sql = Sql::new("SELECT alarm, evidence, told FROM alarms").then(filter);
    let alarm = |(json, evidence, told): (String, Option<String>, i64)| {
        Ok((Alarm { evidence: parse(evidence)?, ..serde_json::from_str(&json)? }, told > 0))
    };
    session.rows(sql.then(" ORDER BY raised_at, id")).await?.into_iter().map(alarm).collect()
}

/// Adds an alarm or resolves it. Evidence is written once, so what is forgotten stays so.
async fn write(session: &mut Session, alarm: &Alarm) -> Result<()> {
    let evidence = alarm.evidence.as_ref().map(serde_json::to_string).transpose()?;
    let json = serde_json::to_string(&Alarm { evidence: None, ..alarm.clone() })?;
    let sql = Sql::new(
        "INSERT INTO alarms (id, raised_at, resolved_at, told, alarm, evidence)
         VALUES ($1, $2, $3, 0, $4, $5)
         ON CONFLICT (id) DO UPDATE SET resolved_at = $3, alarm = $4 WHERE alarms.resolved_at IS NULL",
    );
    let sql = sql.bind(&alarm.id).bind(alarm.raised_at);
    let sql = sql.bind(alarm.resolved_at.map(Timestamp::as_millisecond)).bind(json);
    session.run(sql.bind(evidence.as_deref())).await
}
