//! `juror suite add`.

use std::{io::Write, path::PathBuf};

use juror_base::{
    config::read_text,
    model::{Error, Result, counted},
};
use juror_core::suite::Suite;
use juror_files::write_text;
use juror_store::ResultQuery;

use crate::{
    app::{
        App,
        suite::{self, Added},
    },
    cli::{exit::Exit, filters::FilterFlags, terminal},
};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// A job whose sample is stored. Leave it out to take all that the filters match
    job_id: Option<String>,
    /// The suite to add to, which need not exist yet [default: print the cases]
    file: Option<PathBuf>,
    /// The case's id, for one job [default: the job's]
    #[arg(long)]
    id: Option<String>,
    /// At most this many new cases, from the newest samples
    #[arg(long, value_name = "N")]
    limit: Option<std::num::NonZeroUsize>,
    #[command(flatten)]
    filters: FilterFlags,
}

pub(super) async fn run(
    Args { job_id, file, id, limit, filters }: Args,
    app: &App,
) -> Result<Exit> {
    let is_filtered = !filters.are_unset() || limit.is_some();
    let (job_id, file) = match (job_id, file) {
        (Some(only), None) if is_filtered && !suite::has_job(app, &only).await? => {
            (None, Some(PathBuf::from(only)))
        }
        both => both,
    };
    let source = match &file {
        Some(path) if path.exists() => read_text(path)?,
        Some(_) => suite::NEW_SUITE.to_owned(),
        None => String::new(),
    };
    if let Some(path) = file.as_ref().filter(|_| !Suite::has_no_cases(&source)) {
        Suite::from_yaml(&source).map_err(|why| Error::invalid(why).context(path.display()))?;
    }
    let added = match (job_id, id) {
        (Some(job_id), id) if !is_filtered => {
            suite::add_job(app, &source, &job_id, id.as_deref().unwrap_or(&job_id)).await?
        }
        (None, _) if !is_filtered => {
            return Err(Error::invalid(
                "name a job, or give filters such as --rubric NAME --max-score 0",
            ));
        }
        (_, Some(_)) => {
            return Err(Error::invalid(
                "--id is for one job; with filters, a case has its job's id",
            ));
        }
        (job_id, None) => {
            let mut query = ResultQuery::from(filters);
            query.job_id = job_id.or(query.job_id);
            Box::pin(suite::add_matches(app, &source, (query, None), limit.map(Into::into))).await?
        }
    };

    let Added { text, added, known, unfit, why_unfit } = added;
    match (&file, &added[..]) {
        (None, _) => terminal::Stdout.write_all(text.as_bytes())?,
        (Some(_), []) => {}
        (Some(path), new) => {
            write_text(path, &text)?;
            let what =
                if let [id] = new { format!("`{id}`") } else { counted(new.len() as u64, "case") };
            terminal::note(format_args!(
                "Added {what} to {}. It holds a customer's text, so read it before you commit it.",
                path.display()
            ));
        }
    }
    if known > 0 {
        terminal::note(format_args!("The suite had {} already.", counted(known as u64, "sample")));
    }
    if let Some(why) = why_unfit {
        terminal::note(format_args!(
            "No case is made of {}: {why}",
            counted(unfit as u64, "sample")
        ));
    }
    Ok(Exit::incomplete_if(unfit > 0))
}
