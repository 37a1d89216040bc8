//! `juror forget`.

use juror_base::model::{Error, Result, counted};
use juror_store::Forgotten;

use super::audit::Why;
use crate::{
    app::{
        App,
        results::{self, Forget},
    },
    cli::{exit::Exit, flags::pair, terminal::Format},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The jobs, traces or sessions to forget
    #[arg(required_unless_present = "tag", conflicts_with = "tag")]
    job_ids: Vec<String>,
    /// Forget every job with all of these tags
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    tag: Vec<(String, String)>,
    #[command(flatten)]
    why: Why,
}

pub(super) async fn run(
    Args { job_ids, tag, why }: Args,
    app: &App,
    format: Format,
) -> Result<Exit> {
    let jobs = if tag.is_empty() { Forget::Jobs(job_ids) } else { Forget::Tagged(tag) };
    let forgotten = results::forget(app, jobs, &why.author()).await?;
    format.print(&forgotten, describe)?;
    if !forgotten.unreached.is_empty() {
        return Err(Error::unavailable(forgotten.unreached.join("\n")));
    }
    let Forgotten { results, spans, parked_jobs, labels, messages, is_resumed, .. } = forgotten;
    let found = results + spans + parked_jobs + labels + forgotten.feedback + messages.unwrap_or(0);
    Ok(Exit::refused_if(found == 0 && forgotten.budgets.is_empty() && !is_resumed))
}

fn describe(forgotten: &Forgotten) -> String {
    let mut text = format!(
        "Forgot {}, with their samples and cached verdicts, {}, {}, and {} of suites and other runs that store no result.",
        counted(forgotten.results, "result"),
        counted(forgotten.labels, "label"),
        counted(forgotten.spans, "stored span"),
        counted(forgotten.verdicts_without_results, "verdict"),
    );
    if forgotten.parked_jobs > 0 {
        let jobs = counted(forgotten.parked_jobs, "job");
        text += &format!(" Dropped {jobs} that waited for a batch.");
    }
    if forgotten.feedback > 0 {
        text += &format!(
            " Deleted {} of feedback, or of jobs that were held for it.",
            counted(forgotten.feedback, "record")
        );
    }
    for budget in &forgotten.budgets {
        text += &format!(" Its spend in `{budget}` stays, under no name.");
    }
    if let Some(messages) = forgotten.messages {
        text += &format!(" Erased {} from the broker's queues.", counted(messages, "message"));
    }
    text
}
