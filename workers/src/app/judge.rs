//! Pauses and resumes the whole fleet's calls to one judge, or to every judge if none is named.

use juror_base::model::{Error, Result};
use juror_store::{Author, BlockKind, Store};
use serde::Serialize;

use super::App;

#[derive(Serialize)]
pub struct Paused {
    judge: Option<String>,
    paused: bool,
}

#[derive(Serialize)]
pub struct Resumed {
    judge: Option<String>,
    /// Whether the judge is still held by a pause of every judge.
    pub paused: bool,
    was_paused: bool,
    was_halted_because: Option<String>,
    /// Whether there was any pause, halt or wait to end.
    #[serde(skip)]
    pub was_blocked: bool,
}

pub async fn pause(app: &App, judge: Option<String>, by: &Author) -> Result<Paused> {
    store_with(app, judge.as_deref()).await?.controls.pause(judge.as_deref(), by).await?;
    Ok(Paused { judge, paused: true })
}

/// Ends a pause, and also a halt or the wait after a 429.
pub async fn resume(app: &App, judge: Option<String>, by: &Author) -> Result<Resumed> {
    let controls = &store_with(app, judge.as_deref()).await?.controls;
    let lifted = controls.resume(judge.as_deref(), by).await?;
    let of_kind = |kind| lifted.iter().find(|block| block.kind == kind);
    Ok(Resumed {
        judge,
        paused: controls.blocks().await?.iter().any(|block| block.judge().is_none()),
        was_paused: of_kind(BlockKind::Pause).is_some(),
        was_halted_because: of_kind(BlockKind::Halt).map(|halt| halt.reason.clone()),
        was_blocked: !lifted.is_empty(),
    })
}

/// Opens the store, and refuses a judge that nobody knows, so that a typo does not pass for a
/// pause.
async fn store_with<'a>(app: &'a App, judge: Option<&str>) -> Result<&'a Store> {
    let store = app.store_to_change().await?;
    let Some(name) = judge else { return Ok(store) };
    let known = app.config.judges.contains_key(name)
        || store.members.shares().await?.contains_key(name)
        || store.controls.blocks().await?.iter().any(|block| block.judge() == judge);
    if !known {
        return Err(Error::not_found(format!(
            "the config has no judge `{name}`, and nor has any worker"
        )));
    }
    Ok(store)
}
