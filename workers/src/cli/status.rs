//! `juror status`.

use juror_base::model::{Result, counted};

use super::{exit::Exit, terminal::Format};
use crate::app::{
    App,
    status::{self, Problem, Status},
};

pub(super) async fn run(app: &App, format: Format) -> Result<Exit> {
    let status = Box::pin(status::run(app)).await;
    format.print(&status, describe)?;
    Ok(Exit::refused_if(!status.ok))
}

fn describe(status: &Status) -> String {
    let mut text = match status.ok {
        true => "Scoring works.".to_owned(),
        false => format!("{}.", counted(status.problems.len() as u64, "problem")),
    };
    text.extend(status.last_job_at.map(|at| format!(" The last job ended at {at:.0}.")));
    for Problem { what, fix, evidence, .. } in &status.problems {
        text += &format!("\n\n! {what}");
        let lines = evidence.iter().filter_map(|it| it.text.as_deref()).flat_map(str::lines);
        text.extend(lines.map(|line| format!("\n  {line}")));
        text += &format!("\n  {fix}");
    }
    text.push('\n');
    text.extend(status.lines().map(|(part, line)| format!("\n{part:<9} {line}")));
    text
}
