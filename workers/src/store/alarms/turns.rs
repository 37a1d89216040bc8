//! A watch's turns. Any process may start one that is due, and only the first to save it counts, so
//! each score is read once and each alarm raised once.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};

use super::{Alarms, write};
use crate::{
    model::Alarm,
    store::{Author, Result, audit, session::Session, sql::Sql},
};

pub struct Turn<S> {
    name: String,
    revision: i64,
    /// By the store's clock.
    pub now: Timestamp,
    pub is_due: bool,
    pub state: S,
}

impl Alarms {
    /// A state that another release wrote, and that this one cannot read, starts afresh.
    pub async fn turn<S: Default + DeserializeOwned>(&self, name: &str) -> Result<Turn<S>> {
        let mut session = self.0.reader().await?;
        let now = session.now().await?;
        let sql = Sql::new("SELECT revision, due_at, state FROM watches WHERE name = $1");
        let (revision, due_at, state): (i64, i64, String) =
            session.row(sql.bind(name)).await?.unwrap_or_default();
        let (is_due, state) =
            (due_at <= now.as_millisecond(), serde_json::from_str(&state).unwrap_or_default());
        Ok(Turn { name: name.to_owned(), revision, now, is_due, state })
    }

    /// Saves the state together with the alarms that it has raised or resolved. Says false, and
    /// changes nothing, if another process has saved since this turn was read.
    pub async fn save<S: Serialize>(
        &self,
        turn: &mut Turn<S>,
        again_in: Duration,
        changes: &[Alarm],
    ) -> Result<bool> {
        let mut transaction = self.0.transaction().await?;
        let is_first = save(&mut transaction, turn, again_in, changes).await?;
        transaction.commit().await.map(|()| is_first)
    }

    /// The same for a change that a person makes.
    pub async fn save_audited<S: Serialize>(
        &self,
        turn: &mut Turn<S>,
        changes: &[Alarm],
        (entry, by): (String, &Author),
    ) -> Result<bool> {
        let mut transaction = self.0.locked().await?;
        match save(&mut transaction, turn, Duration::ZERO, changes).await? {
            true => audit::commit(transaction, entry, by).await.map(|()| true),
            false => transaction.commit().await.map(|()| false),
        }
    }

    /// Makes the watches whose names start so due now. With `afresh`, they lose their state.
    pub async fn hasten(&self, start: &str, afresh: bool) -> Result<()> {
        let mut session = self.0.writer().await?;
        let sql = Sql::new("UPDATE watches SET revision = revision + 1")
            .with(", due_at = ", session.now().await?)
            .then(if afresh { ", state = ''" } else { "" })
            .with(" WHERE substr(name, 1, length(", start)
            .with(")) = ", start);
        session.run(sql).await
    }
}

async fn save<S: Serialize>(
    transaction: &mut Session,
    turn: &mut Turn<S>,
    again_in: Duration,
    changes: &[Alarm],
) -> Result<bool> {
    let sql = Sql::new(
        "INSERT INTO watches (name, revision, due_at, state) VALUES ($1, $2, $3, $4)
         ON CONFLICT (name) DO UPDATE SET revision = $2, due_at = $3, state = $4
         WHERE watches.revision + 1 = $2 RETURNING revision",
    );
    let sql = sql.bind(&turn.name).bind(turn.revision + 1).bind(turn.now + again_in);
    let saved = transaction.row(sql.bind(serde_json::to_string(&turn.state)?)).await?;
    let Some((revision,)) = saved else { return Ok(false) };
    turn.revision = revision;
    for alarm in changes {
        write(transaction, alarm).await?;
    }
    Ok(true)
}
