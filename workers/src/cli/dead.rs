//! `juror dead`.

use jiff::Timestamp;
use juror_core::{CauseKind, limits::clip};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    broker::{DeadLetter, DeadQueue},
    cli::{
        exit::Exit,
        terminal::{self, Format, table},
    },
    config::Config,
    model::{Result, counted},
};

const BODY_CHARS: usize = 2000;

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

#[derive(Serialize)]
struct Row {
    job_id: Option<String>,
    rubric: Option<String>,
    cause: serde_json::Value,
    attempts: Option<u32>,
    died_at: Option<Timestamp>,
    bytes: usize,
    /// Its start, as text.
    body: String,
}

/// Read without the job's own rules, since the job may be what crashes them.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Labels {
    id: serde_json::Value,
    rubric: serde_json::Value,
}

impl Row {
    fn of(letter: &DeadLetter) -> Self {
        let body = String::from_utf8_lossy(letter.body());
        let Labels { id, rubric } =
            serde_json::from_str(body.trim_start_matches('\u{feff}')).unwrap_or_default();
        let text = |value: serde_json::Value| {
            value.as_str().map(str::to_owned).or(value.as_number().map(ToString::to_string))
        };
        Self {
            job_id: text(id),
            rubric: text(rubric),
            cause: json!({"kind": letter.cause, "message": letter.message}),
            attempts: letter.attempts,
            died_at: letter.died_at,
            bytes: letter.body().len(),
            body: clip(&body, BODY_CHARS),
        }
    }

    fn cells(&self) -> [String; 5] {
        let cell = |text: Option<&str>, most| clip(text.unwrap_or("-"), most);
        [
            cell(self.job_id.as_deref(), 60),
            cell(self.rubric.as_deref(), 40),
            cell(self.attempts.map(|attempts| attempts.to_string()).as_deref(), 10),
            cell(self.cause["kind"].as_str(), 40),
            cell(self.cause["message"].as_str(), 100),
        ]
    }
}

impl Only {
    fn matches(&self, row: &Row) -> bool {
        (self.job.is_none() || self.job == row.job_id)
            && self.cause.is_none_or(|cause| row.cause["kind"] == cause.as_str())
    }
}

pub(super) async fn run(command: Command, config: Config, format: Format) -> Result<Exit> {
    let mut queue = DeadQueue::open(&config.broker).await?;
    let done = match command {
        Command::List { only, limit } => {
            let rows = read(&mut queue, &only, limit).await;
            let unread = queue.unread;
            // Before printing, which a pager can hold up.
            queue.close().await;
            return list(&rows?, unread, format);
        }
        Command::Replay(only) => take_out(&mut queue, &only, true, format).await,
        Command::Drop(only) => take_out(&mut queue, &only, false, format).await,
    };
    queue.close().await;
    done
}

async fn read(queue: &mut DeadQueue, only: &Only, limit: usize) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    while rows.len() < limit
        && let Some(letter) = queue.next().await?
    {
        rows.extend(Some(Row::of(&letter)).filter(|row| only.matches(row)));
        queue.keep(letter);
    }
    rows.sort_by_key(|row| row.died_at);
    Ok(rows)
}

fn list(rows: &[Row], unread: u32, format: Format) -> Result<Exit> {
    format.print(&rows, |rows| {
        if rows.is_empty() {
            return "No dead letters.".to_owned();
        }
        table(["JOB", "RUBRIC", "ATTEMPTS", "CAUSE", "MESSAGE"], rows.iter().map(Row::cells))
    })?;
    if unread > 0 {
        terminal::note(format_args!("The queue has {unread} more; raise --limit to see them."));
    }
    Ok(Exit::Done)
}

async fn take_out(
    queue: &mut DeadQueue,
    only: &Only,
    replay: bool,
    format: Format,
) -> Result<Exit> {
    let (mut taken, mut kept) = (0, 0);
    while let Some(letter) = queue.next().await? {
        if only.matches(&Row::of(&letter)) {
            if replay {
                queue.replay(letter).await?
            } else {
                queue.discard(letter).await?
            }
            taken += 1;
        } else {
            queue.keep(letter);
            kept += 1;
        }
    }
    let done = if replay { "Replayed" } else { "Dropped" };
    format.print(&json!({done.to_lowercase(): taken, "kept": kept}), |_| {
        format!("{done} {}, and left {kept} in the dead queue.", counted(taken, "job"))
    })?;
    Ok(if taken == 0 && only.job.is_some() { Exit::Refused } else { Exit::Done })
}
