//! `juror store`.

use std::path::Path;

use juror_base::{
    config::Location,
    model::{Error, Result},
};

use super::{
    exit::Exit,
    terminal::{self, Format},
};
use crate::app::{App, store};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Copy the config's SQLite store into an empty PostgreSQL database, and verify the copy
    Copy {
        /// A postgres:// URL. Its password may come from PGPASSWORD
        #[arg(value_name = "URL")]
        to: String,
    },
}

pub(super) async fn run(Command::Copy { to }: Command, app: &App, format: Format) -> Result<Exit> {
    let to = Location::parse(&to, Path::new("")).map_err(Error::invalid)?;
    let copied = store::copy(app, &to).await?;
    format.print(&copied, |copied| {
        let filled = copied.tables.iter().filter(|it| it.rows > 0);
        terminal::table(["TABLE", "ROWS"], filled.map(|it| [it.table.clone(), it.rows.to_string()]))
    })?;
    terminal::note(format_args!(
        "Every row was read back from {to} and matches. Now set `store` or JUROR_STORE to it everywhere: \
         a process that still uses {} would have a cap of its own.",
        copied.from
    ));
    Ok(Exit::Done)
}
