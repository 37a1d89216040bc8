//! `juror dead` lists, replays or drops the jobs in the dead-letter queue.

use juror_base::model::{Result, counted};
use juror_core::{CauseKind, limits::clip};

use super::{
    exit::Exit,
    terminal::{self, Format, table},
};
use crate::app::{
    App,
    dead::{self, Listed, Row, Taken},
};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show dead letters, and leave them where they are
    List {
        #[command(flatten)]
        only: Only,
        /// Show at most this many
        #[arg(long, default_value_t = 1000)]
        limit: usize,
    },
    /// Send dead letters back to the jobs queue, with all their attempts
    Replay(Only),
    /// Delete dead letters for good. Their results stay in the store
    #[command(group = clap::ArgGroup::new("which").args(["job", "cause"]).required(true).multiple(true))]
    Drop(Only),
}

#[derive(clap::Args)]
pub(super) struct Only {
    /// Only the job with this id
    #[arg(long, value_name = "ID")]
    job: Option<String>,
    /// Only those with this cause, such as judge_unavailable
    #[arg(long, value_parser = |text: &str| serde_json::from_value::<CauseKind>(text.into()))]
    cause: Option<CauseKind>,
}

impl From<Only> for dead::Only {
    fn from(Only { job, cause }: Only) -> Self {
        Self { job, cause }
    }
}

pub(super) async fn run(command: Command, app: &App, format: Format) -> Result<Exit> {
    let (only, replay): (dead::Only, _) = match command {
        Command::List { only, limit } => {
            return list(&dead::list(app, &only.into(), limit).await?, format);
        }
        Command::Replay(only) => (only.into(), true),
        Command::Drop(only) => (only.into(), false),
    };
    let done = dead::take_out(app, &only, replay).await?;
    let (verb, taken) = match done.taken {
        Taken::Replayed(count) => ("Replayed", count),
        Taken::Dropped(count) => ("Dropped", count),
    };
    format.print(&done, |done| {
        format!("{verb} {}, and left {} in the dead queue.", counted(taken, "job"), done.kept)
    })?;
    // Naming a job that is not in the queue is a mistake. An empty queue is not.
    Ok(Exit::refused_if(taken == 0 && only.job.is_some()))
}

fn list(listed: &Listed, format: Format) -> Result<Exit> {
    format.print(listed, |Listed { letters, .. }| {
        if letters.is_empty() {
            return "No dead letters.".to_owned();
        }
        table(["JOB", "RUBRIC", "ATTEMPTS", "CAUSE", "MESSAGE"], letters.iter().map(cells))
    })?;
    if let unread @ 1.. = listed.unread {
        terminal::note(format_args!("The queue has {unread} more; raise --limit to see them."));
    }
    Ok(Exit::Done)
}

fn cells(row: &Row) -> [String; 5] {
    let cell = |text: Option<&str>, most| clip(text.unwrap_or("-"), most);
    [
        cell(row.job_id.as_deref(), 60),
        cell(row.rubric.as_deref(), 40),
        cell(row.attempts.map(|attempts| attempts.to_string()).as_deref(), 10),
        cell(row.cause["kind"].as_str(), 40),
        cell(row.cause["message"].as_str(), 100),
    ]
}
