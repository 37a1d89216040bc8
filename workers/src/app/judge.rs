//! Stops and starts the fleet's calls to one judge, or with no name to every judge.

use serde::Serialize;

use super::App;
use crate::{
    model::{Error, Result},
    store::{Author, BlockKind, Store},
};

#[derive(Serialize)]
pub struct Paused {
    judge: Option<String>,
    paused: bool,
}

#[derive(Serialize)]
pub struct Resumed {
    judge: Option<String>,
    /// Whether a pause of every judge still holds it.
    pub paused: bool,
    was_paused: bool,
    was_halted_because: Option<String>,
    #[serde(skip)]
    pub was_blocked: bool,
}

pub async fn pause(app: &App, judge: Option<String>, by: &Author) -> Result<Paused> {
    store_with(app, judge.as_deref()).await?.controls.pause(judge.as_deref(), by).await?;
    Ok(Paused { judge, paused: true })
}

/// Also ends a halt, and the wait after a 429.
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
