//! `juror audit` lists the changes that people have made. The commands that make such changes take
//! their `--reason` flag and their author from here.

use juror_base::model::Result;
use juror_store::Author;

use crate::{
    app::App,
    cli::{
        exit::Exit,
        terminal::{Format, table},
    },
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

/// The author of a change that is made from this terminal, as `USER@HOST`.
pub(super) fn author(reason: Option<String>) -> Author {
    let [user, host] = [whoami::username(), whoami::hostname()]
        .map(|name| name.unwrap_or_else(|_| "unknown".to_owned()));
    Author { actor: format!("{user}@{host}"), reason }
}

pub(super) async fn run(app: &App, format: Format) -> Result<Exit> {
    let entries = app.audit_trail().await?;
    format.print(&entries, |entries| {
        if entries.is_empty() {
            return "Nothing has been changed.".to_owned();
        }
        let rows = entries.iter().map(|entry| {
            let actor = entry.by.actor.clone();
            let reason = entry.by.reason.clone();
            [format!("{:.0}", entry.at), actor, entry.change.clone(), reason.unwrap_or_default()]
        });
        table(["WHEN", "WHO", "WHAT", "WHY"], rows)
    })?;
    Ok(Exit::Done)
}
