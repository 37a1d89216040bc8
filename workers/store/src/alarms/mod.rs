//! Stores alarms, and the state of the watches that raise them. A watch is a periodic check, such
//! as the one on live traffic.

mod traffic;
mod watches;

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use juror_base::model::{Alarm, Evidence};

pub use self::{
    traffic::{Ended, LiveResult},
    watches::Cycle,
};
use crate::{
    Database, Result,
    db::{session::Session, sql::Sql},
    results::records::parse,
};

/// How long a resolved alarm is kept, and the state of a watch that nobody runs.
const KEPT_FOR: Duration = Duration::from_secs(30 * 86_400);

#[derive(Clone)]
pub struct Alarms(pub(super) Database);

impl Alarms {
    /// Lists the alarms that are not resolved, oldest first.
    pub async fn open(&self) -> Result<Vec<Alarm>> {
        let rows = read(&mut self.0.reader().await?, " WHERE resolved_at IS NULL").await?;
        Ok(rows.into_iter().map(|(alarm, _)| alarm).collect())
    }

    /// Lists the alarms, including resolved ones, oldest first.
    pub async fn all(&self) -> Result<Vec<Alarm>> {
        Ok(read(&mut self.0.reader().await?, "").await?.into_iter().map(|it| it.0).collect())
    }

    /// Lists the alarms whose raising or resolution has not been sent to the sinks. Each comes with
    /// whether its raising has been sent.
    pub async fn unsent_to_sinks(&self) -> Result<Vec<(Alarm, bool)>> {
        let unsent_to_sinks = " WHERE told = 0 OR (told = 1 AND resolved_at IS NOT NULL)";
        read(&mut self.0.reader().await?, unsent_to_sinks).await
    }

    /// Records that the alarm has been sent to the sinks in its present state. The column `told` is
    /// 0 at first, 1 once the raising is sent, and 2 once the resolution is.
    pub async fn mark_sent_to_sinks(&self, alarm: &Alarm) -> Result<()> {
        let told = 1 + i64::from(alarm.resolved_at.is_some());
        let sql = Sql::new("UPDATE alarms SET told = $2 WHERE id = $1 AND told < $2");
        self.0.writer().await?.run(sql.bind(&alarm.id).bind(told)).await
    }

    /// Deletes alarms that were resolved long ago, and abandoned watches. An alarm that is older
    /// than `retention` loses its evidence, even if it is still open.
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

    /// Removes an alarm's evidence if `is_meant` accepts any job id or tag that it names.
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

/// Reads the alarms that pass `filter`, each with whether its raising has been sent.
async fn read(session: &mut Session, filter: &'static str) -> Result<Vec<(Alarm, bool)>> {
    let sql = Sql::new("SELECT alarm, evidence, told FROM alarms").then(filter);
    let alarm = |(json, evidence, told): (String, Option<String>, i64)| {
        Ok((Alarm { evidence: parse(evidence)?, ..serde_json::from_str(&json)? }, told > 0))
    };
    session.rows(sql.then(" ORDER BY raised_at, id")).await?.into_iter().map(alarm).collect()
}

/// Adds an alarm, rewords it or resolves it. Evidence is written only with a new alarm, so an
/// update cannot bring back what `forget` has removed.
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
