//! `juror doctor` checks the setup, and prints a fix for each problem.

use std::sync::Arc;

use juror_base::{config::Config, model::Result};

use super::{
    exit::Exit,
    terminal::{Format, Terminal},
};
use crate::app::doctor::{self, Check};

/// `config` is a `Result` because a config that does not load is one of the things to report.
pub(super) async fn run(config: Result<Config>, format: Format) -> Result<Exit> {
    let checks = Box::pin(doctor::run(config, Arc::new(Terminal::default()))).await;
    let line = |Check { check, status, detail, fix }: &Check| {
        let fix = fix.map(|fix| format!("        {fix}\n")).unwrap_or_default();
        format!("{status:<7} {check}: {detail}\n{fix}")
    };
    format.print(&checks, |checks| checks.iter().map(line).collect())?;
    Ok(Exit::refused_if(checks.iter().any(|check| check.status == "failed")))
}
