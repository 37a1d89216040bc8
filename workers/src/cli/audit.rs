//! `juror audit`, and what the audited commands share.

use crate::{
    cli::{
        exit::Exit,
        terminal::{self, Format, table},
    },
    config::Config,
    model::{Error, Result},
    store::{Author, Store},
};

#[derive(clap::Args)]
pub(super) struct Why {
    /// Why, for `juror audit`
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl Why {
    pub(super) fn author(self) -> Author {
        author(self.reason)
    }
}

pub(super) fn author(reason: Option<String>) -> Author {
    let [user, host] = [whoami::username(), whoami::hostname()]
        .map(|name| name.unwrap_or_else(|_| "unknown".to_owned()));
    Author { actor: format!("{user}@{host}"), reason }
}

/// In an incident, a change to a store that was made up on the spot must not pass for done.
pub(super) async fn known_store(config: &Config) -> Result<Store> {
    match Store::open_existing(&config.store).await? {
        Some(store) => Ok(store),
        None if config.store_is_named => Ok(Store::open(&config.store).await?),
        None => Err(Error::invalid(
            "there is no store here; set JUROR_STORE, or --config, as the workers have it",
        )),
    }
}

/// For a change that workers are meant to follow.
pub(super) async fn store_to_change(config: &Config) -> Result<Store> {
    let store = known_store(config).await?;
    if store.members.shares().await?.is_empty() {
        terminal::note(format_args!("No worker with a judge uses {} now.", config.store));
    }
    Ok(store)
}

pub(super) async fn run(config: Config, format: Format) -> Result<Exit> {
    let entries = match Store::open_existing(&config.store).await? {
        Some(store) => store.audit.entries().await?,
        None => Vec::new(),
    };
    format.print(&entries, |entries| {
        if entries.is_empty() {
            return "Nothing has been changed.".to_owned();
        }
        let rows = entries.iter().map(|entry| {
            let (actor, reason) = (entry.by.actor.clone(), entry.by.reason.clone());
            [format!("{:.0}", entry.at), actor, entry.change.clone(), reason.unwrap_or_default()]
        });
        table(["WHEN", "WHO", "WHAT", "WHY"], rows)
    })?;
    Ok(Exit::Done)
}
