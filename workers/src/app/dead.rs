//! Lists, replays and drops dead letters.

use jiff::Timestamp;
use juror_core::{CauseKind, limits::clip};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::App;
use crate::{
    broker::{DeadLetter, DeadQueue},
    model::Result,
};

const BODY_CHARS: usize = 2000;

/// Which letters. A field that is `None` matches all.
pub struct Only {
    pub job: Option<String>,
    pub cause: Option<CauseKind>,
}

#[derive(Serialize)]
#[serde(transparent)]
pub struct Listed {
    pub letters: Vec<Row>,
    /// How many more the queue has.
    #[serde(skip)]
    pub unread: u32,
}

/// What became of the letters that matched, and how many that was.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Taken {
    Replayed(u64),
    Dropped(u64),
}

#[derive(Serialize)]
pub struct TakenOut {
    #[serde(flatten)]
    pub taken: Taken,
    pub kept: u64,
}

#[derive(Serialize)]
pub struct Row {
    pub job_id: Option<String>,
    pub rubric: Option<String>,
    pub cause: serde_json::Value,
    pub attempts: Option<u32>,
    pub died_at: Option<Timestamp>,
    pub bytes: usize,
    /// Its start, as text.
    pub body: String,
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
}

impl Only {
    fn matches(&self, row: &Row) -> bool {
        (self.job.is_none() || self.job == row.job_id)
            && self.cause.is_none_or(|cause| row.cause["kind"] == cause.as_str())
    }
}

/// Oldest first.
pub async fn list(app: &App, only: &Only, limit: usize) -> Result<Listed> {
    let mut queue = DeadQueue::open(&app.config.broker).await?;
    let (letters, unread) = (read(&mut queue, only, limit).await, queue.unread);
    queue.close().await;
    Ok(Listed { letters: letters?, unread })
}

/// Sends the letters back to the jobs queue, or without `replay` deletes them.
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
    Ok(TakenOut {
        taken: if replay { Taken::Replayed(taken) } else { Taken::Dropped(taken) },
        kept,
    })
}
