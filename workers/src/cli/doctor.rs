//! `juror doctor`.

use std::sync::Arc;

use super::{
    exit::Exit,
    terminal::{Format, Terminal},
};
use crate::{
    app::doctor::{self, Check},
    config::Config,
    model::Result,
};

pub(super) async fn run(config: Result<Config>, format: Format) -> Result<Exit> {
    let checks = doctor::run(config, Arc::new(Terminal::default())).await;
    let line = |Check { check, status, detail, fix }: &Check| {
        let fix = fix.map(|fix| format!("        {fix}\n")).unwrap_or_default();
        format!("{status:<7} {check}: {detail}\n{fix}")
    };
    format.print(&checks, |checks| checks.iter().map(line).collect())?;
    Ok(Exit::refused_if(checks.iter().any(|check| check.status == "failed")))
}
