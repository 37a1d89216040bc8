//! Moves a store from SQLite to PostgreSQL.

use juror_base::{
    config::Location,
    model::{Error, Result},
};
use juror_store::{CopiedTable, Store};
use serde::Serialize;

use super::App;

#[derive(Serialize)]
pub struct Copied {
    pub from: String,
    pub to: String,
    pub tables: Vec<CopiedTable>,
}

/// Copies the config's SQLite store into the empty PostgreSQL database `to`. The SQLite store is
/// not changed.
pub async fn copy(app: &App, to: &Location) -> Result<Copied> {
    let from = &app.config.store;
    if !matches!((from, to), (Location::Sqlite(_), Location::Postgres(_))) {
        return Err(Error::invalid(format!(
            "a copy is from the config's store, in SQLite, to PostgreSQL; this would be from {from} to {to}"
        )));
    }
    let none = || Error::not_found(format!("there is no store at {from}"));
    let store = app.existing_store().await?.ok_or_else(none)?;
    // What a running process spent after the copy would be missing from the new ledger.
    if store.members.any_is_alive().await? {
        return Err(Error::conflict(format!(
            "a worker or a command is using {from}; stop it first, or wait 15 seconds if it was killed"
        )));
    }
    let target = Store::open(to).await?;
    app.observer.begin(None);
    let tables = store.copy_to(&target, &*app.observer).await;
    app.observer.end();
    Ok(Copied { from: from.to_string(), to: to.to_string(), tables: tables? })
}
