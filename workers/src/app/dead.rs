//! Lists, replays and drops dead letters: the jobs that the workers gave up on, which wait in the
//! broker's dead queue.

use jiff::Timestamp;
use juror_base::model::Result;
use juror_core::{CauseKind, limits::clip};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::App;
use crate::broker::{DeadLetter, DeadQueue};

/// How much of a letter's body a listing shows.
const BODY_CHARS: usize = 2000;

/// A filter on dead letters. A field that is `None` matches every letter.
pub struct Only {
    pub job: Option<String>,
    pub cause: Option<CauseKind>,
}

/// The dead letters that matched a filter, up to a limit.
#[derive(Serialize)]
#[serde(transparent)]
pub struct Listed {
    pub letters: Vec<Row>,
    /// How many letters of the queue were not looked at, because the limit was reached.
    #[serde(skip)]
    pub unread: u32,
}

/// What was done with the letters that matched, and how many there were.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Taken {
    Replayed(u64),
    Dropped(u64),
}

/// The report of a replay or a drop.
#[derive(Serialize)]
pub struct TakenOut {
    #[serde(flatten)]
    pub taken: Taken,
    /// How many letters did not match, and are still in the queue.
    pub kept: u64,
}

/// One dead letter, as a listing shows it.
#[derive(Serialize)]
pub struct Row {
    pub job_id: Option<String>,
    pub rubric: Option<String>,
    pub cause: serde_json::Value,
    pub attempts: Option<u32>,
    pub died_at: Option<Timestamp>,
    pub bytes: usize,
    /// The start of the job's body, as text.
    pub body: String,
}

/// The fields that identify a job. They are not read with the job's own parser, since this job may
/// be one that crashes that parser.
#[derive(Default, Deserialize)]
#[serde(default)]
struct JobIdentity {
    id: serde_json::Value,
    rubric: serde_json::Value,
}

impl Row {
    fn of(letter: &DeadLetter) -> Self {
        let body = String::from_utf8_lossy(letter.body());
        let JobIdentity { id, rubric } =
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
}

impl Only {
    fn matches(&self, row: &Row) -> bool {
        (self.job.is_none() || self.job == row.job_id)
            && self.cause.is_none_or(|cause| row.cause["kind"] == cause.as_str())
    }
}

/// Lists up to `limit` matching letters, oldest first, and leaves them all in the queue.
pub async fn list(app: &App, only: &Only, limit: usize) -> Result<Listed> {
    let mut queue = DeadQueue::open(&app.config.broker).await?;
    let letters = read(&mut queue, only, limit).await;
    let unread = queue.unread;
    queue.close().await;
    Ok(Listed { letters: letters?, unread })
}

/// Takes the matching letters out of the dead queue. With `replay` they go back to the jobs queue,
/// and without it they are deleted.
pub async fn take_out(app: &App, only: &Only, replay: bool) -> Result<TakenOut> {
    let mut queue = DeadQueue::open(&app.config.broker).await?;
    let taken = take_from(&mut queue, only, replay).await;
    queue.close().await;
    taken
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

async fn take_from(queue: &mut DeadQueue, only: &Only, replay: bool) -> Result<TakenOut> {
    let mut taken = 0;
    let mut kept = 0;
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
    Ok(TakenOut {
        taken: if replay { Taken::Replayed(taken) } else { Taken::Dropped(taken) },
        kept,
    })
}
