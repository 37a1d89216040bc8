//! The saved state of each watch. Any process may run a watch that is due, and only the first to
//! save its run counts. So the fleet needs no leader, and still reads each score once and raises
//! each alarm once.

use std::time::Duration;

use jiff::Timestamp;
use juror_base::model::Alarm;
use serde::{Serialize, de::DeserializeOwned};

use super::{Alarms, write};
use crate::{
    Author, Result, audit,
    db::{session::Session, sql::Sql},
};

/// One run of a watch: the state that it began with, which it changes and then saves.
pub struct Cycle<S> {
    name: String,
    /// How often the watch had been saved. A save succeeds only if that has not changed.
    revision: i64,
    /// When the state was read, by the store's clock.
    pub now: Timestamp,
    pub is_due: bool,
    pub state: S,
}

impl Alarms {
    /// Reads the state of the watch called `name`. It starts from the default if there is none, or
    /// if another release wrote a state that this one cannot read.
    pub async fn begin_cycle<S: Default + DeserializeOwned>(&self, name: &str) -> Result<Cycle<S>> {
        let mut session = self.0.reader().await?;
        let now = session.now().await?;
        let sql = Sql::new("SELECT revision, due_at, state FROM watches WHERE name = $1");
        let (revision, due_at, state): (i64, i64, String) =
            session.row(sql.bind(name)).await?.unwrap_or_default();
        let is_due = due_at <= now.as_millisecond();
        let state = serde_json::from_str(&state).unwrap_or_default();
        Ok(Cycle { name: name.to_owned(), revision, now, is_due, state })
    }

    /// Saves the state, together with the alarms that the run has raised or resolved. Returns
    /// false, and changes nothing, if another process has saved since the state was read.
    pub async fn save<S: Serialize>(
        &self,
        cycle: &mut Cycle<S>,
        again_in: Duration,
        changes: &[Alarm],
    ) -> Result<bool> {
        let mut transaction = self.0.transaction().await?;
        let is_first = save(&mut transaction, cycle, again_in, changes).await?;
        transaction.commit().await.map(|()| is_first)
    }

    /// Saves as [`Self::save`] does, for a change that a person makes, with an entry in the audit
    /// trail. The watch is due again at once.
    pub async fn save_audited<S: Serialize>(
        &self,
        cycle: &mut Cycle<S>,
        changes: &[Alarm],
        (entry, by): (String, &Author),
    ) -> Result<bool> {
        let mut transaction = self.0.locked().await?;
        match save(&mut transaction, cycle, Duration::ZERO, changes).await? {
            true => audit::commit(transaction, entry, by).await.map(|()| true),
            false => transaction.commit().await.map(|()| false),
        }
    }

    /// Makes the watches whose names start with `prefix` due now. With `afresh`, they also lose
    /// their state.
    pub async fn hasten(&self, prefix: &str, afresh: bool) -> Result<()> {
        let mut session = self.0.writer().await?;
        let sql = Sql::new("UPDATE watches SET revision = revision + 1")
            .with(", due_at = ", session.now().await?)
            .then(if afresh { ", state = ''" } else { "" })
            .with(" WHERE substr(name, 1, length(", prefix)
            .with(")) = ", prefix);
        session.run(sql).await
    }
}

async fn save<S: Serialize>(
    transaction: &mut Session,
    cycle: &mut Cycle<S>,
    again_in: Duration,
    changes: &[Alarm],
) -> Result<bool> {
    let sql = Sql::new(
        "INSERT INTO watches (name, revision, due_at, state) VALUES ($1, $2, $3, $4)
         ON CONFLICT (name) DO UPDATE SET revision = $2, due_at = $3, state = $4
         WHERE watches.revision + 1 = $2 RETURNING revision",
    );
    let sql = sql.bind(&cycle.name).bind(cycle.revision + 1).bind(cycle.now + again_in);
    let saved = transaction.row(sql.bind(serde_json::to_string(&cycle.state)?)).await?;
    let Some((revision,)) = saved else { return Ok(false) };
    cycle.revision = revision;
    for alarm in changes {
        write(transaction, alarm).await?;
    }
    Ok(true)
}
